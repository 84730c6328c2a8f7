"""The `ipy-agent` program."""

import io
import sys
from collections.abc import Sequence

from ipy_agent.core.errors import AgentError, with_commands_as
from ipy_agent.core.text import visible
from ipy_agent.ui.cli import arguments, signals

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    asked = arguments.parse(sys.argv[1:] if argv is None else argv)
    from ipy_agent.ui.cli import program  # After --help and --version, which need none of it.

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every locale can spell a report.
    try:
        with signals.as_interrupts():
            return program.run(asked)
    except AgentError as error:
        message = with_commands_as("ipy-agent ", str(error).replace("`%agent /model ", "`--model "))
        print(f"ipy-agent: {visible(message)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
