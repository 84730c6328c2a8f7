"""Expanding shell words as Bash would (quotes, braces, variables, `~`, wildcards), without running anything.

A word is held as a glob pattern, so that a wildcard stays distinct from a quoted star: `*` against `[*]`.
"""

import glob
import itertools
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

UNKNOWN = "…"  # stands for any part of a word that is only known once the command runs
MAX_EXPANSIONS = 1_000  # of one word, through braces and loop variables
MAX_MATCHES = 10_000  # files that one wildcard is followed to
_MAX_WILD_LEVELS = 3  # A pattern with wildcards in more folder levels can take minutes to match nothing.
_BREAK = "\0"  # marks where an unquoted value is split into words
_QUOTED_COMMA = "\1"  # stands for a quoted comma until braces have been expanded
_SUBSTITUTION = re.compile(r"\\.|`((?:\\.|[^`\\])*)`|(\$\()(?!\()", re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?\?[^}]*|:?[-=]([^}]*))?\}")
_ESCAPED = re.compile(r"\[([*?[])\]")
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")


class Unreadable(Exception):
    """The command cannot be followed any further. The message completes "because …"."""


def quoted(text: str) -> str:
    """The word that means exactly `text`."""
    return glob.escape(text)


def literal(word: str) -> str:
    """The text of `word`, with no wildcard expanded. The inverse of `quoted`."""
    return _ESCAPED.sub(r"\1", word)


def is_wild(word: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", _ESCAPED.sub("", word)))


def matches(word: str, folder: Path | None) -> list[str]:
    """The file names that the shell puts in place of `word`, or the word itself if none match."""
    if 0 < sum(map(is_wild, word.split("/"))) <= _MAX_WILD_LEVELS and (folder or word.startswith("/")):
        found = sorted(itertools.islice(glob.iglob(word, root_dir=folder), MAX_MATCHES))  # noqa: PTH207  (Path.glob also matches dot files.)
        return found or [literal(word)]
    return [literal(word)]


def located(name: str, folder: Path | None) -> Path | None:
    """`name` as an absolute path, with links not yet resolved. None if it starts in an unknown folder."""
    if name.startswith("/"):
        return Path(name)
    return folder / name if folder and name and not name.startswith(UNKNOWN) else None


def text_of(node: "Node") -> str:
    return (node.text or b"").decode("utf-8", "replace")


@dataclass
class Expander:
    """Expands words with one shell's folder and variables."""

    substitute: Callable[[str, "Expander"], str]  # records the command in a `$(…)`, and returns what it would print
    folder: Path | None
    variables: dict[str, list[str]] = field(default_factory=dict)  # A loop variable has several values.

    def subshell(self) -> "Expander":
        return Expander(self.substitute, self.folder, dict(self.variables))

    def words(self, parts: Sequence["Node"]) -> list[str]:
        """Expand one written word, given as its adjacent `parts`. It may become several words, or none."""
        spellings = _joined([self._part(part) for part in parts])
        words = [word for spelling in spellings for each in _expand_braces(spelling) for word in each.split(_BREAK)]
        if text_of(parts[0]).startswith(("~", "{")):
            words = [self._with_home(word) for word in words]
        elif assigned := re.match(r"\w+=(?=~)", text_of(parts[0])):
            words = [assigned[0] + self._with_home(word[assigned.end() :]) for word in words]
        kept = [word for word in words if word or text_of(parts[0]).startswith(("'", '"'))]
        return [word.replace(_QUOTED_COMMA, ",") for word in kept]

    def note_substitutions(self, text: str) -> None:
        """Record each `$(…)` and backtick command in `text`. The grammar misses some in here-documents and `${…}`."""
        position = 0
        while found := _SUBSTITUTION.search(text, position):
            position = _closing(text, found.end()) if found[2] else found.end()
            if inner := text[found.end() : position - 1] if found[2] else found[1]:
                self.substitute(inner, self.subshell())

    def _part(self, node: "Node", in_quotes: bool = False) -> list[str]:
        """Every text that this part of a word may stand for."""
        text = text_of(node)
        match node.type:
            case "concatenation" | "command_name" | "translated_string":
                return _joined([self._part(child) for child in node.children if child.type != "$"])
            case "raw_string":
                return [_protected(text[1:-1])]
            case "ansi_c_string":
                return [_protected(_ansi_c(text[2:-1]))]
            case "string":
                return self._string(node)
            case "simple_expansion" | "expansion":
                self.note_substitutions(text)
                values = self._value(text.strip())
            case "command_substitution" | "process_substitution":
                text = text.strip()
                inner = re.sub(r"\\([`\\$])", r"\1", text[1:-1]) if text.startswith("`") else text[2:-1]
                output = self.substitute(inner, self.subshell())
                values = [quoted(output.strip()) if node.type == "command_substitution" else UNKNOWN]
            case "arithmetic_expansion" | "brace_expression" | "array":
                self.note_substitutions(text)
                return [UNKNOWN]
            case _:
                return [re.sub(r"\\(.)", lambda found: _protected(found[1].strip("\n")), text, flags=re.DOTALL)]
        return [value.replace(",", _QUOTED_COMMA) if in_quotes else re.sub(r"\s+", _BREAK, value) for value in values]

    def _string(self, node: "Node") -> list[str]:
        source, position, pieces = node.text or b"", 1, []
        for child in node.named_children:
            if child.type != "string_content":
                written = child.text or b""
                start = child.end_byte - node.start_byte - len(written.lstrip())
                pieces += [[_double_quoted(source[position:start])], self._part(child, in_quotes=True)]
                position = child.end_byte - node.start_byte
        return _joined([*pieces, [_double_quoted(source[position:-1])]])

    def _value(self, expansion: str) -> list[str]:
        if not (found := _VARIABLE.fullmatch(expansion)):
            return [UNKNOWN]
        name = found[1] or found[2]
        if name in self.variables:
            return self.variables[name]
        if name == "PWD":
            return [quoted(str(self.folder or UNKNOWN))]
        if name == "IFS":
            return [" "]
        value = str(Path.home()) if name == "HOME" else os.environ.get(name, "")
        # Only paths and the user's name are filled in: any other value may be a secret, and a warning would show it.
        if value.startswith("/") or (value and name == "USER"):
            return [quoted(value)]
        return [self._with_home(found[3]) if not value and re.fullmatch(r"[\w/.~*-]+", found[3] or "") else UNKNOWN]

    def _with_home(self, word: str) -> str:
        first, slash, rest = word.partition("/")
        if not re.fullmatch(r"~[\w.-]*", first):
            return word
        return quoted(os.path.expanduser(literal(first))) + slash + rest  # noqa: PTH111  (Path.expanduser raises for an unknown user.)


def _joined(pieces: list[list[str]]) -> list[str]:
    """Every word that can be made by taking one choice from each piece."""
    _limit_expansions(math.prod(map(len, pieces)))
    if sum(len(piece) for choices in pieces for piece in choices) > 1_000_000:
        raise Unreadable("one word grows to over a million characters")
    return ["".join(choice) for choice in itertools.product(*pieces)]


def _expand_braces(word: str) -> list[str]:
    """`a{b,c}` as `ab` and `ac`."""
    done, waiting = [], [word]
    while waiting:
        word = waiting.pop()
        if found := _BRACES.search(word):
            waiting += [word[: found.start()] + choice + word[found.end() :] for choice in found[1].split(",")[::-1]]
        else:
            done.append(word)
        _limit_expansions(len(done) + len(waiting))
    return done


def _limit_expansions(number: int) -> None:
    if number > MAX_EXPANSIONS:
        raise Unreadable(f"one word has over {MAX_EXPANSIONS:,} expansions")


def _closing(text: str, start: int) -> int:
    """The position just after the `)` that closes the `(` before `start`."""
    depth = 1
    for found in re.compile(r"""\\.|'[^']*'|"[^"$`]*"|[()]""", re.DOTALL).finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return found.end()
    raise Unreadable("a substitution in it is left open")


def _protected(text: str) -> str:
    """Quoted text, in which neither wildcards nor braces expand."""
    return quoted(text).replace(",", _QUOTED_COMMA)


def _double_quoted(source: bytes) -> str:
    return _protected(re.sub(r'\\([$`"\\])|\\\n', r"\1", source.decode("utf-8", "replace")))


def _ansi_c(text: str) -> str:
    """The inside of `$'…'`, with its backslash escapes decoded."""

    def character(found: re.Match[str]) -> str:
        if found[3]:
            return {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}.get(found[3], UNKNOWN)
        code = int(found[1][1:], 16) if found[1] else int(found[2], 8)
        return chr(code) if 0 < code < 0xD800 else UNKNOWN

    return re.sub(r"\\(?:(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4})|([0-7]{1,3})|(.))", character, text)
