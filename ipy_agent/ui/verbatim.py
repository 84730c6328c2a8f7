"""Input transformers that get a prompt past IPython exactly as it was typed, and let nothing else pass for one."""

import tokenize
from typing import Any

from IPython.core.inputtransformer2 import EscapedCommand
from IPython.core.prefilter import PrefilterChecker
from traitlets import Integer

from ipy_agent.core import magic_syntax


def whole_cell(lines: list[str]) -> list[str]:
    """Runs first, because IPython would strip `>>>` and indentation from the body, and refuse an empty one."""
    source = "".join(lines)
    if not (match := magic_syntax.CELL.fullmatch(source)):
        if len(source) > magic_syntax.MAX_PROMPT and (found := magic_syntax.LINE.match(max(lines, key=len))):
            magic_syntax.require_short(found[1].strip())
        return lines
    magic_syntax.require_short(match[2].strip() or match[1])  # IPython would take seconds to tokenize it.
    line, body = match[1].strip(), match[2]
    return [f"get_ipython().run_cell_magic('agent', {line!r}, {body or chr(10)!r})\n"]


# This keeps it out of the terminal's "is the input complete?" check, so Enter still opens the body.
whole_cell.has_side_effects = True  # type: ignore[attr-defined]


class AgentLine(EscapedCommand):
    """Claims a `%agent` line before IPython takes its closing `?` as a request for help."""

    priority = 0

    @classmethod
    def find(cls, tokens_by_line: list[list[tokenize.TokenInfo]]) -> Any:
        for tokens in tokens_by_line:
            first = next((t for t in tokens if t.type not in (tokenize.INDENT, tokenize.DEDENT)), None)
            if first and first.string == "%" and magic_syntax.LINE.match(first.line):
                return cls(first.start)
        return None

    def transform(self, lines: list[str]) -> list[str]:
        line = lines[self.start_line]
        indent, text = line[: self.start_col], line[self.start_col :].removeprefix("%agent").strip()
        call = f"{indent}get_ipython().run_line_magic('agent', {text!r})\n"
        return [*lines[: self.start_line], call, *lines[self.start_line + 1 :]]


class NoAutomagic(PrefilterChecker):
    """IPython would take `agent("Why?")` for the magic while no variable has that name, and so send it to the model."""

    shell: Any
    prefilter_manager: Any
    priority = Integer(699)  # just before IPython's check for a magic without its %

    def check(self, line_info: Any) -> Any:
        if line_info.ifun == "agent" and "agent" not in self.shell.user_ns:
            return self.prefilter_manager.get_handler_by_name("normal")
        return None
