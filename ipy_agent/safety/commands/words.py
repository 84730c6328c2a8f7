"""Shell words, held as glob patterns so that a wildcard stays distinct from a quoted star."""

import glob
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

UNKNOWN = "…"  # stands for whatever only running the command would tell
MAX_SPELLINGS = 1_000  # of one word, through braces and loop variables
MAX_MATCHES = 10_000
_MAX_WILD_LEVELS = 3  # Deeper patterns can take minutes to match nothing.
_ESCAPED = re.compile(r"\[([*?[])\]")
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_VERSION = re.compile(r"(?<=python)[\d.]+$|(?<=pip)[\d.]+$")


class Unreadable(Exception):
    """The command cannot be followed any further. The message completes "because …"."""


@dataclass(frozen=True)
class Call:
    """One program with its arguments."""

    words: Sequence[str]
    folder: Path | None  # None after a `cd` to somewhere unknown
    stdin: str | None = None  # what it is fed, if anything

    @property
    def program(self) -> str:
        """Whatever its path, version or case (macOS runs `RM` as `rm`)."""
        return _VERSION.sub("", literal(self.words[0]).rpartition("/")[2].lower())

    @property
    def arguments(self) -> Sequence[str]:
        return self.words[1:]

    def operands(self, valued: str = "") -> list[str]:
        """The arguments that are neither options nor the values of the `valued` options."""
        found, arguments = [], iter(self.arguments)
        for word in arguments:
            if word == "--":
                found += list(arguments)
            elif takes_value(word, valued):
                next(arguments, None)
            elif not word.startswith("-"):
                found.append(word)
        return found

    def has(self, options: str) -> bool:
        """Whether one of `options` is given, also in a cluster such as `-rf` or shortened such as `--recur`."""
        given = itertools.takewhile("--".__ne__, self.arguments)
        return any(_is_option(word, option) for word in given for option in options.split())

    def values(self, options: str) -> list[str]:
        """What is given to `options`, as `-o X`, `-so X`, `-oX`, `--output X` or `--output=X`."""
        found = []
        for word, following in itertools.pairwise([*self.arguments, ""]):
            if takes_value(word, options):
                found.append(following)
                continue
            for option in options.split():
                if word.startswith(prefix := option if len(option) == 2 else f"{option}="):
                    found.append(word.removeprefix(prefix))
        return [value for value in found if value]


def takes_value(word: str, options: str) -> bool:
    names = options.split()
    if word in names:
        return True
    return bool(re.fullmatch("-[A-Za-z0]+", word)) and f"-{word[-1]}" in names and word[:2] not in names


def _is_option(word: str, option: str) -> bool:
    if option.startswith("--"):
        return word.startswith("--") and option.startswith(word.partition("=")[0])
    if len(option) > 2:
        return word == option
    cluster = re.match(r"-(\w+)", word)
    return cluster is not None and option[1:] in cluster[1]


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
