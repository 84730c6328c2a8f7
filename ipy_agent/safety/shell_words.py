"""Shell words, held as glob patterns so that a wildcard stays distinct from a quoted star."""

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

UNKNOWN = "…"  # stands for whatever only running the command would tell
MAX_SPELLINGS = 1_000  # of one word, through braces and loop variables
MAX_MATCHES = 10_000
_MAX_WILD_LEVELS = 3  # Deeper patterns can take minutes to match nothing.
_ESCAPED = re.compile(r"\[([*?[])\]")
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")


class Unreadable(Exception):
    """The command cannot be followed any further. The message completes "because …"."""


def quoted(text: str) -> str:
    return glob.escape(text)


def literal(word: str) -> str:
    return _ESCAPED.sub(r"\1", word)


def is_wild(word: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", _ESCAPED.sub("", word)))


def without_braces(word: str) -> list[str]:
    """`a{b,c}` as `ab` and `ac`."""
    done, waiting = [], [word]
    while waiting:
        word = waiting.pop()
        if found := _BRACES.search(word):
            waiting += [word[: found.start()] + choice + word[found.end() :] for choice in found[1].split(",")[::-1]]
        else:
            done.append(word)
        if len(done) + len(waiting) > MAX_SPELLINGS:
            raise Unreadable(f"one word has over {MAX_SPELLINGS:,} expansions")
    return done


def matches(word: str, folder: Path | None) -> list[str]:
    """What the shell would hand the program for `word`."""
    if 0 < sum(map(is_wild, word.split("/"))) <= _MAX_WILD_LEVELS and (folder or word.startswith("/")):
        found = sorted(itertools.islice(glob.iglob(word, root_dir=folder), MAX_MATCHES))  # noqa: PTH207  (Path's matches dot files.)
        return found or [literal(word)]
    return [literal(word)]


def located(name: str, folder: Path | None) -> Path | None:
    """`name` as an absolute path with its links still in it, or None if its start is unknown."""
    if name.startswith("/"):
        return Path(name)
    return folder / name if folder and name and not name.startswith(UNKNOWN) else None


# From a word as it is written to what the program would get, as far as that shows without running anything.


_BREAK = "\0"  # where an unquoted value falls apart into words
_QUOTED_COMMA = "\1"
_SUBSTITUTION = re.compile(r"\\.|`((?:\\.|[^`\\])*)`|(\$\()(?!\()", re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?\?[^}]*|:?[-=]([^}]*))?\}")


@dataclass
class Expander:
    """One shell's folder and variables. `run` takes note of a substituted command, and returns its output."""

    run: Callable[[str, "Expander"], str]
    folder: Path | None
    variables: dict[str, list[str]] = field(default_factory=dict)  # A loop variable has several values.

    def subshell(self) -> "Expander":
        return Expander(self.run, self.folder, dict(self.variables))

    def words(self, parts: Sequence["Node"]) -> list[str]:
        """The words that come of `parts`, which touch each other."""
        spellings = self._joined([self._part(part) for part in parts])
        words = [word for spelling in spellings for each in without_braces(spelling) for word in each.split(_BREAK)]
        if text_of(parts[0]).startswith(("~", "{")):
            words = [self._with_home(word) for word in words]
        elif assigned := re.match(r"\w+=(?=~)", text_of(parts[0])):
            words = [assigned[0] + self._with_home(word[assigned.end() :]) for word in words]
        kept = [word for word in words if word or text_of(parts[0]).startswith(("'", '"'))]
        return [word.replace(_QUOTED_COMMA, ",") for word in kept]

    def note_substitutions(self, text: str) -> None:
        """For here-documents and `${…}`, in which the grammar overlooks some."""
        position = 0
        while found := _SUBSTITUTION.search(text, position):
            position = _closing(text, found.end()) if found[2] else found.end()
            if inner := text[found.end() : position - 1] if found[2] else found[1]:
                self.run(inner, self.subshell())

    def _part(self, node: "Node", in_quotes: bool = False) -> list[str]:
        text = text_of(node)
        match node.type:
            case "concatenation" | "command_name" | "translated_string":
                return self._joined([self._part(child) for child in node.children if child.type != "$"])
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
                output = self.run(inner, self.subshell())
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
        return self._joined([*pieces, [_double_quoted(source[position:-1])]])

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
        # Other values may be secrets, and must not turn up in a message.
        if value.startswith("/") or (value and name == "USER"):
            return [quoted(value)]
        return [self._with_home(found[3]) if not value and re.fullmatch(r"[\w/.~*-]+", found[3] or "") else UNKNOWN]

    def _with_home(self, word: str) -> str:
        first, slash, rest = word.partition("/")
        if not re.fullmatch(r"~[\w.-]*", first):
            return word
        return quoted(os.path.expanduser(literal(first))) + slash + rest  # noqa: PTH111  (Path's raises.)

    @staticmethod
    def _joined(pieces: list[list[str]]) -> list[str]:
        if math.prod(map(len, pieces)) > MAX_SPELLINGS:
            raise Unreadable(f"one word has over {MAX_SPELLINGS:,} expansions")
        if sum(len(piece) for choices in pieces for piece in choices) > 1_000_000:
            raise Unreadable("one word grows to over a million characters")
        return ["".join(choice) for choice in itertools.product(*pieces)]


def _closing(text: str, start: int) -> int:
    """Just past the bracket that closes the one before `start`."""
    depth = 1
    for found in re.compile(r"""\\.|'[^']*'|"[^"$`]*"|[()]""", re.DOTALL).finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return found.end()
    raise Unreadable("a substitution in it is left open")


def _protected(text: str) -> str:
    return quoted(text).replace(",", _QUOTED_COMMA)


def _double_quoted(source: bytes) -> str:
    return _protected(re.sub(r'\\([$`"\\])|\\\n', r"\1", source.decode("utf-8", "replace")))


def _ansi_c(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        if found[3]:
            return {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}.get(found[3], UNKNOWN)
        code = int(found[1][1:], 16) if found[1] else int(found[2], 8)
        return chr(code) if 0 < code < 0xD800 else UNKNOWN

    return re.sub(r"\\(?:(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4})|([0-7]{1,3})|(.))", character, text)


def text_of(node: "Node") -> str:
    return (node.text or b"").decode("utf-8", "replace")
