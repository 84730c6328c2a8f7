"""The `ipy-agent` program: its command line, and the way to one task, the chat or a subcommand.

Each of those is imported only once it is chosen, so that --help and --version are quick.
"""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.text import visible
from ipy_agent.safety.modes import MODES
from ipy_agent.settings import Options

_USAGE = """\
ipy-agent [options] ["task"]
       ipy-agent verify NB.ipynb | export IN.ipynb OUT.ipynb | setup [--vscode]
       ipy-agent report NB.ipynb [FILE.html] | mcp"""
_ABOUT = """\
An AI agent for this folder. With a task, it prints the answer and exits (0 done,
1 failed); piped input goes with the task. With none, it opens a chat."""
_SUBCOMMANDS = {
    "verify": "Run a notebook from the top in a fresh kernel, with no model.",
    "export": "Write a copy of a notebook that runs without ipy_agent.",
    "report": "Write a notebook as one HTML page for a colleague.",
    "mcp": "Serve an outside agent over MCP, for notebooks that have run /pair.",
    "setup": "Install the extensions for JupyterLab or VS Code, for this user.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the program, and return its exit status."""
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The locale's encoding may lack a character that a report uses.
    try:
        with _signals_as_interrupts() as told_to_exit:
            return _run(arguments, told_to_exit)
    except AgentError as error:
        from ipy_agent.ui.view import respell_commands

        print(f"ipy-agent: {visible(respell_commands(str(error), 'shell'))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run(arguments: argparse.Namespace, told_to_exit: threading.Event) -> int:
    if arguments.subcommand:
        from ipy_agent.ui.cli.subcommands import run_subcommand

        return run_subcommand(arguments)
    options = Options(arguments.model, arguments.mode, arguments.max_steps)
    if arguments.task or not os.isatty(0):
        from ipy_agent.ui.cli.task import run_task

        run_task(" ".join(arguments.task) if arguments.task else None, options)
    elif os.isatty(1):
        from ipy_agent.ui.cli.chat import run_chat

        run_chat(options, told_to_exit)
    else:
        raise AgentError('A chat needs a terminal. To keep an answer, give a task: ipy-agent "task" > file')
    return 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    """Only an exact first argument is a subcommand, so "verify the totals", in quotes, is a task."""
    if argv and argv[0] in _SUBCOMMANDS:
        return _subcommand_parser(argv[0]).parse_args(argv[1:])
    listed = "\n".join(f"  {name:8}{about}" for name, about in _SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="ipy-agent",
        usage=_USAGE,
        description=_ABOUT,
        epilog=f"subcommands:\n{listed}\n\nSettings come from your ipython_config.py and IPY_AGENT_* variables.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(subcommand=None)
    parser.add_argument("task", nargs="*", help="what to do, or a command such as /doctor")
    parser.add_argument("--model", metavar="M", help="PROVIDER:ID, or `local`")
    parser.add_argument(
        "--mode", choices=list(MODES), metavar="MODE", help=f"what it may do unasked: {', '.join(MODES)}"
    )
    parser.add_argument("--max-steps", type=int, metavar="N", help="the most model requests in a turn")
    parser.add_argument("--version", action="version", version=f"ipy-agent {metadata.version('ipy-agent')}")
    # parse_intermixed_args loses the meaning of `--` before Python 3.13.
    return parser.parse_args(argv) if "--" in argv else parser.parse_intermixed_args(argv)


def _subcommand_parser(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"ipy-agent {name}", description=_SUBCOMMANDS[name])
    parser.set_defaults(subcommand=name)
    if name == "verify":
        parser.add_argument("notebook", type=Path, metavar="NB.ipynb")
    elif name == "export":
        parser.add_argument("source", type=Path, metavar="IN.ipynb")
        parser.add_argument("target", type=Path, metavar="OUT.ipynb")
    elif name == "report":
        parser.add_argument("notebook", type=Path, metavar="NB.ipynb")
        parser.add_argument("target", type=Path, nargs="?", metavar="FILE.html", help="default: NB.html, beside it")
    elif name == "mcp":
        parser.add_argument("folder", type=Path, nargs="?", metavar="FOLDER", help="only as /pair prints it")
    elif name == "setup":
        parser.add_argument("--vscode", action="store_true", help="for VS Code, Cursor or code-server")
    return parser


@contextmanager
def _signals_as_interrupts() -> Iterator[threading.Event]:
    """Make `kill` or a closed window stop the turn as Ctrl+C does, so that its commands and servers end too.

    The event is set by such a signal. It lets the chat, which goes on after Ctrl+C, know that it must exit.
    """
    told_to_exit = threading.Event()

    def stop(_number: int, _frame: object) -> None:
        told_to_exit.set()
        raise KeyboardInterrupt

    with ExitStack() as restore:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, SIGHUP stays ignored.
                restore.callback(signal.signal, number, signal.signal(number, stop))
        yield told_to_exit
