"""Settings for one turn only, and reading them off the front of a line."""

from dataclasses import dataclass
from typing import Any

from ipy_agent.core import magics
from ipy_agent.core.errors import AgentError
from ipy_agent.safety.modes import MODES

_NAMES = ("model", "mode", "max-steps", "answered")


@dataclass(frozen=True)
class Options:
    model: str | None = None
    mode: str | None = None
    max_steps: int | None = None
    answered: str | None = None

    def __post_init__(self) -> None:
        if self.mode is not None and self.mode not in MODES:
            raise AgentError(f"There is no mode called {self.mode!r}. The modes are: {', '.join(MODES)}.")
        if self.max_steps is not None and not (isinstance(self.max_steps, int) and self.max_steps >= 1):
            raise AgentError(f"--max-steps must be a whole number from 1, not {self.max_steps}.")


def without_marker(line: str) -> str:
    """`line` less any --answered among its leading options."""
    position = 0
    while match := magics.OPTION.match(line, position):
        if match[1] == "answered":
            line = line[:position] + line[match.end() :]
        else:
            position = match.end()
    return line


def split_options(line: str) -> tuple[Options, str]:
    """Return the leading options, and the rest of the line untouched. `--` ends the options."""
    found: dict[str, Any] = {}
    options, rest = magics.leading_options(line)
    for name, value in options:
        if name not in _NAMES:
            raise AgentError(
                f"There is no option --{name}. The options are --model, --mode and --max-steps. "
                "To start a prompt with two dashes, put `-- ` before it."
            )
        if value is None or value.startswith("--"):
            raise AgentError(f"--{name} needs a value after it.")
        found[name.replace("-", "_")] = int(value) if name == "max-steps" and value.isdecimal() else value.strip("\"'")
    return Options(**found), rest
