"""tree-sitter's Bash grammar, with the places where it and Bash disagree mended or flagged."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# To Bash these are parts of a word, and to the grammar white space, after which `#` would hide the rest.
_FALSE_SPACE = re.compile(r"[\x00-\x08\x0b-\x1f]")
_TRUE_SPACE = re.compile(rb"(?:[ \t\n]|\\\n)*")
_HOLDS_TEXT = ("string", "heredoc_body", "heredoc_redirect", "expansion")


@functools.cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def parse(command: str) -> tuple["Node", bool]:
    """The tree, and whether Bash can be trusted to read the command the same way."""
    from tree_sitter import Parser

    parser = Parser(_bash())
    source = command.encode("utf-8", "replace")
    root = parser.parse(source).root_node
    if cuts := sorted(cut for node in _all(root) for cut in _stumbles(node, source)):
        source = b"''".join(source[a:b] for a, b in zip([0, *cuts], [*cuts, len(source)], strict=True))
        root = parser.parse(source).root_node
    sound = not (root.has_error or _FALSE_SPACE.search(command) or any(_misread(n, source) for n in _all(root)))
    return root, sound and bool(_TRUE_SPACE.fullmatch(source[: root.start_byte] + source[root.end_byte :]))


def text_of(node: "Node") -> str:
    return (node.text or b"").decode("utf-8", "replace")


def _all(root: "Node") -> Iterator["Node"]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += node.children[::-1]


def _stumbles(node: "Node", source: bytes) -> Iterator[int]:
    """Where empty quotes, which mean nothing to Bash, set the grammar right."""
    if node.type == "word" and re.match(r"\n\s*\\", text_of(node)):
        yield source.index(b"\\", node.start_byte)  # It joins a line that starts with a backslash to the one before.
    elif node.type == "redirected_statement":
        for before, after in itertools.pairwise(node.children):
            if source[before.end_byte : after.start_byte].strip() == b"-":  # It drops the dash in `python - <<END`.
                yield source.index(b"-", before.end_byte)


def _misread(node: "Node", source: bytes) -> bool:
    if node.type == "``" or (node.type == "simple_expansion" and "\n" in text_of(node).strip()):
        return True
    if node.type == "word":
        return bool(re.search(r"(?<!\\)\n", text_of(node)))
    if node.type == "comment":
        before = source[max(node.start_byte - 200, 0) : node.start_byte].replace(b"\\\n", b"")
        return not re.search(rb"(?:\A|(?<!\\)[ \t\n;&|(])\Z", before)
    if node.type in _HOLDS_TEXT:
        return False
    gaps = [source[a.end_byte : b.start_byte] for a, b in itertools.pairwise(node.children)]
    if node.type in ("command", "file_redirect") and any(b"\n" in gap.replace(b"\\\n", b"") for gap in gaps):
        return True
    return not all(map(_TRUE_SPACE.fullmatch, gaps))
