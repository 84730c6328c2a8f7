"""Taking the agent's own code out of a notebook, and leaving the code around it whole."""

import ast
import re
from dataclasses import dataclass

from ipy_agent.core import magics
from ipy_agent.core.diff import lines_of
from ipy_agent.kernel.analysis import own_magics
from ipy_agent.kernel.analysis.own_magics import Prompt
from ipy_agent.kernel.analysis.own_statements import PACKAGE, Finder
from ipy_agent.kernel.analysis.syntax import indentation, logical_lines, parsed

_CELL_MAGIC = re.compile(r"(\s*%%(\w+)[^\n]*\n?)(.*)", re.DOTALL)
_TIMED = re.compile(r"\s*%time(?:it)?\s+(.*)")
_MENTION = re.compile(rf"\b{PACKAGE}\b|=\s*%agent\b")
_NOTHING_MORE = re.compile(r"\s*;?\s*(#.*)?\s*")


@dataclass(frozen=True)
class Stripped:
    source: str
    prompts: tuple[Prompt, ...] = ()
    needs: frozenset[str] = frozenset()  # the names of the agent's that the remaining code still reads


class Stripper:
    """Give it a notebook's code cells in order: it remembers which names stand for the agent or its answers."""

    def __init__(self) -> None:
        self._names = {PACKAGE: PACKAGE}

    def without_agent(self, source: str) -> Stripped:
        """Prompts that stand among other code stay as comments."""
        headers = ""
        body = source
        while (magic := _CELL_MAGIC.match(body)) and magic[2] in magics.WRAPPERS:
            headers, body = headers + magic[1], magic[3]
        if whole := magics.CELL.match(body):
            return Stripped("", tuple(own_magics.prompts_in(whole[1], whole[2])))
        if magic:  # The body is not Python.
            return Stripped(source, needs=frozenset([PACKAGE] if re.search(r"ipy[-_]agent", body) else []))
        stripped = self._strip_python(body)
        if stripped.source == body:
            return Stripped(source, needs=stripped.needs)
        return Stripped(stripped.source and headers + stripped.source, stripped.prompts, stripped.needs)

    def _strip_python(self, source: str) -> Stripped:
        lines: list[str] = []
        python: list[str] = []  # the same, line for line, with Python in place of each magic
        prompts: dict[int, Prompt] = {}
        needs: set[str] = set()
        for text, escaped in logical_lines(source):
            if own_magics.is_spent_command(text):
                continue
            if (magic := magics.LINE.match(text)) and (found := own_magics.prompts_in(magic[1])):
                prompts[len(lines)] = found[0]
            pieces = [text] if escaped else lines_of(text)
            lines += pieces
            python += [f"{indentation(text)}{_stand_in(text)}\n"] if escaped else pieces
            if escaped and python[-1].strip() == "pass" and _MENTION.search(text) and "install" not in text:
                needs.add(PACKAGE)

        finder = Finder(self._names)
        if finder.search(parsed("".join(python))):
            for node, replacement in reversed(finder.changes):
                _replace(lines, python, node, replacement)
            needs |= finder.needs
        else:  # It cannot run as it is, but the magics can still go.
            for index, line in enumerate(python):
                if line.strip() == PACKAGE:
                    lines[index] = indentation(line) and f"{indentation(line)}pass\n"
            needs |= {PACKAGE} if _MENTION.search("".join(lines)) else set()

        if "".join(lines) == source:
            return Stripped(source, needs=frozenset(needs))
        if "".join(lines).strip():
            for index, kept in prompts.items():
                lines[index] = f"{indentation(python[index])}# Prompt: {' '.join(kept.text.split())}\n{lines[index]}"
        return Stripped("".join(lines).lstrip("\r\n").rstrip(), tuple(prompts.values()), frozenset(needs))


def _stand_in(magic: str) -> str:
    timed = _TIMED.match(magic)
    if any(ours.match(timed[1] if timed else magic) for ours in (magics.LINE, own_magics.SET_UP)):
        return PACKAGE  # A statement that the finder will take for ours.
    if timed and (tree := parsed(timed[1])) and len(tree.body) == 1:
        return timed[1].strip()
    return "pass"


def _replace(lines: list[str], python: list[str], node: ast.stmt | ast.expr, replacement: str) -> None:
    """An empty replacement takes the node's lines away, if it has them to itself."""
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    before = python[first].encode()[: node.col_offset].decode()
    after = python[last].encode()[node.end_col_offset :].decode()
    if not replacement and before.strip() in ("", "@") and _NOTHING_MORE.fullmatch(after):
        new = ""
    else:
        new = f"{before}{replacement or 'pass'}{after}"
    lines[first : last + 1] = [new] + [""] * (last - first)
    if new:  # Another statement on this line may be replaced next.
        python[first] = new
