"""From the arguments to the part that does the work."""

import argparse
import os
import sys
from contextlib import redirect_stdout, suppress
from typing import TextIO

from ipy_agent.core.errors import AgentError
from ipy_agent.settings import Options


def run(asked: argparse.Namespace) -> int:
    match asked.subcommand:
        case "setup":
            from ipy_agent.ui.setup import install_for_user

            print(install_for_user())
        case "export":
            from ipy_agent.notebook.export import export

            print(export(asked.source, asked.target))
        case "verify":
            from ipy_agent.ui.cli.verifying import verify_file

            return 0 if verify_file(asked.notebook) else 1
        case _:
            _converse(" ".join(asked.task) if asked.task else None, Options(asked.model, asked.mode, asked.max_steps))
    return 0


def _converse(task: str | None, options: Options) -> None:
    from ipy_agent.ui.cli.start import started

    if task is None and os.isatty(0):
        if not os.isatty(1):
            raise AgentError('A chat needs a terminal. To keep an answer, give a task: ipy-agent "task" > file')
        from ipy_agent.ui.cli.chat import chat

        with started(options) as (agent, imports):
            chat(agent, imports)
        return
    from ipy_agent.ui.cli.task import do_task

    # The reader may leave early, as `head` does.
    with suppress(BrokenPipeError), _reserve_stdout() as answer, redirect_stdout(sys.stderr):  # noqa: SIM117
        with started(options) as (agent, imports):
            do_task(agent, imports, task, answer)


def _reserve_stdout() -> TextIO:
    """From here to the process's end, whatever else prints (code, its children, exit handlers) goes to stderr."""
    answer = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    return answer
