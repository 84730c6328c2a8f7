"""How `%agent` and its options are written, and likewise the magics such as `%time` that wrap Python code."""

import re

from ipy_agent.core.errors import AgentError

MAX_PROMPT = 1_000_000

ABOVE = r"(?:\s*+#[^\n]*+\n)*+\s*+"  # the comments and blank lines that may stand above a prompt
CELL = re.compile(rf"{ABOVE}%%agent(?!\S)([^\n]*)\n?(.*)", re.DOTALL)
LINE = re.compile(r"\s*%agent(?!\S)(.*)", re.DOTALL)
COMMENTED_LINE = re.compile(r"\s*#\s*%agent\s+(.*)", re.DOTALL)
OPTION = re.compile(r"""\s*--([a-z][\w-]*)(?:(?:=|[ \t]+)("[^"]*"|'[^']*'|\S+))?""")
CELL_MENTION = re.compile(r"(?<!\S)@cell:([\w-]{1,64})")
# The names in `slash_commands.COMMANDS`, for the layers below that table. Anything else after a slash is a prompt.
COMMAND_NAMES = (
    "help panel fix undo redo retry refresh history cells report reset resume compact cost model mode share allow "
    "context tasks verify rerun pair setkey doctor"
).split()
COMMAND = re.compile(rf"\s*/({'|'.join(COMMAND_NAMES)})(?!\S)")

# The magics whose line, after any options, is Python, as is the body of their cell.
WRAPPERS = ("time", "timeit", "prun", "capture", "debug", "memit", "lprun")
# An option's value may hold no bracket. Otherwise `os.system(...)` could pass for a value, and escape the check.
_WRAPPER_OPTIONS = re.compile(
    r"[ \t]*(?:(?:-[nrpti][ \t]*[\d.${][^\s(]*|-[slTDfb][ \t]*[^\s(]+|--?[a-zA-Z][\w-]*)(?:[ \t]+|$))*", re.MULTILINE
)


def is_ours(source: str) -> bool:
    """Whether it starts with `%agent` or `%%agent`."""
    return bool(CELL.match(source) or LINE.match(source))


def is_or_was_ours(source: str) -> bool:
    """Like `is_ours`, but also true once a command such as `/undo` has commented itself out."""
    return is_ours(source) or (not has_code(source) and is_ours(source.lstrip("# ")))


def has_code(source: str) -> bool:
    """False for a cell that is blank or holds only comments."""
    return any(line.lstrip()[:1] not in ("", "#") for line in source.split("\n"))


def wrapped_code(name: str, line: str) -> str:
    """The Python on the line of one of the `WRAPPERS`. That of `%%capture` only names a variable."""
    return "" if name == "capture" else _WRAPPER_OPTIONS.sub("", line, count=1)


def require_short(prompt: str) -> None:
    if len(prompt) > MAX_PROMPT:
        raise AgentError(f"The prompt is over {MAX_PROMPT:,} characters. Put the text in a file, and name the file.")


def leading_options(line: str) -> tuple[list[tuple[str, str | None]], str]:
    """Each option's name and value, and the rest of the line. `--` ends the options."""
    options = []
    while option := OPTION.match(line):
        options.append((option[1], option[2]))
        line = line[option.end() :]
    return options, line.strip().removeprefix("-- ")
