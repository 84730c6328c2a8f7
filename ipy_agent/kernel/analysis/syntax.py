"""Just enough of IPython's syntax to take a cell apart without moving any of its lines."""

import ast
import functools
import re
import warnings
from collections.abc import Iterator

from IPython.core.inputtransformer2 import TransformerManager

from ipy_agent.core import magic_syntax

_ESCAPED = re.compile(r"[ \t]*+(?:(?:[\w.,*()\[\] \t]++=[ \t]*)?(?:%(?=[a-zA-Z_%])|!(?!=))|\?|[\w.*]+\?+\s*$)")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_PIECE = re.compile(
    r"""
    \#[^\n]*
    | \"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\\?\Z) | '''(?:\\.|[^\\])*?(?:'''|\\?\Z)
    | "(?:\\.|[^\\"\n])*"? | '(?:\\.|[^\\'\n])*'?
    | \\\r?\n | [][(){}\n]
    """,
    re.VERBOSE | re.DOTALL,
)


def logical_lines(source: str) -> Iterator[tuple[str, bool]]:
    """Each statement's text, which may span lines, and whether it is a magic, a shell command or a call for help."""
    start = 0
    while line := _LINE.match(source, start):
        end, escaped = line.end(), bool(_ESCAPED.match(line[0]))
        if not escaped:
            end = _end_of_statement(source, start)
        elif not magic_syntax.LINE.match(line[0]):
            while source.endswith(("\\\n", "\\\r\n"), start, end) and (line := _LINE.match(source, end)):
                end = line.end()
        yield source[start:end], escaped
        start = end


def _end_of_statement(source: str, start: int) -> int:
    depth = 0
    for piece in _PIECE.finditer(source, start):
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
        if piece[0] == "\n" and depth <= 0:
            return piece.end()
    return len(source)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def parsed(python: str) -> ast.Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as for an invalid escape: the user has seen it already.
        try:
            return ast.parse(python)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


@functools.lru_cache(maxsize=16)
def parse_cell(source: str) -> ast.Module | None:
    """A cell's syntax tree, with magics as calls. None if it cannot run. The tree is shared: do not change it."""
    try:
        return parsed(_as_python(source))
    except Exception:  # IPython's tokenizer fails in many ways on broken code.
        return None


def _as_python(source: str) -> str:
    transform = TransformerManager().transform_cell
    if source.lstrip().startswith("%%"):
        return transform(source)
    lines = []
    for line, escaped in logical_lines(source):
        if magic_syntax.LINE.match(line):  # IPython would take one that ends in `?` for a call for help.
            line = f"{indentation(line)}pass\n"
        elif escaped:  # One at a time, or IPython reads the whole cell again for each.
            line = indentation(line) + transform(line.lstrip())
        lines.append(line)
    return transform("".join(lines))
