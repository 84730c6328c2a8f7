"""Hiding secrets in text, and never writing the mask back in their place."""

import functools
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from urllib.parse import quote

from ipy_agent.core.dotenv import read_dotenv
from ipy_agent.core.errors import ToolError

MASK = "[secret hidden]"
MAX_KNOWN = 2000

_DOTENV_NAMES = (".env", ".env.local", ".env.development", ".env.production", ".envrc")
_SECRET_NAME = re.compile(
    r"(^|_)(KEY|APIKEY|PASS|PW|AUTH|DSN|SALT|COOKIE|PAT)(_|\d|$)|[A-Z]KEY$|_PWD$|TOKEN(?!S|IZ)|SECRET|PASSW|PASSPHRASE"
    r"|CREDENTIAL|CONN(ECTION)?_?STR|WEBHOOK",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r"\d{1,5}|true|false|none|null|(~|\.{1,2})?(/[\w.@-]+){2,}/?|[A-Z]:\\.*", re.IGNORECASE)
_RANDOM_LOOKING = re.compile(r"(?=.*[a-zA-Z])(?=(?:.*\d){2})[\w+=!#%^*-]{12,}")
_IDENTIFIER = re.compile(r"(?:[a-z]+\d?|\d+)(?:[_-](?:[a-z]+\d?|\d{1,8}))+")  # such as orders_2024_raw
_COLUMN_NAME = re.compile(r"(^|_)(SORT|PRIMARY|PARTITION|FOREIGN|JOIN|GROUP|MERGE|INDEX)_KEY$", re.IGNORECASE)
_WORD = re.compile(r"[a-zA-Z_]{1,11}|.{1,5}")
# Each shape is made of token characters alone, so that a mask can never hide code from an approval.
_TOKEN = re.compile(
    r"(?<![\w-])(?=[sgAxhpnredS])(?:sk-(?=[\w-]{0,60}[A-Z\d])[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{30,}"
    r"|github_pat_\w{30,}|glpat-[\w-]{20,}|gsk_\w{30,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}|xox[abeprs]-[\w-]{10,}"
    r"|xai-\w{40,}|hf_[a-zA-Z\d]{30,}|pypi-[\w-]{50,}|npm_[a-zA-Z\d]{36}|dapi[a-f\d]{32}|SG\.[\w-]{16,}\.[\w-]{16,}"
    r"|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,8000}\.[\w-]{10,})",
    re.ASCII,
)
_URL_PASSWORD = re.compile(r"(://[\w.%+~-]{0,100}:)([\w.%+~!*=^,-]{3,200})(?=@)")
_KEY_BEGINS = re.compile(r"BEGIN [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_KEY_BODY = re.compile(r"^([ \t]*)[A-Za-z\d+/=]{1,200}")
_PRIVATE_KEY = re.compile(rf"({_KEY_BEGINS.pattern})((?:[ \t]*(?:\r?\n|\\n)[ \t]*[A-Za-z\d+/=]{{0,200}})+)")
_KEY_LINE = re.compile(r"(\\n)|[A-Za-z\d+/=]+")


_LONGEST = 20_000

# What counts as a secret


class _Suspicion(IntEnum):
    """How strongly a name says that its value is secret."""

    NONE = 0
    DOUBTFUL = 1  # `key` is often a column to join on, so the value must look random
    LIKELY = 2  # `token` is often a word of a text, so the value must be no plain word
    CERTAIN = 3


# These match a name as lower-case words with spaces between them.
_CERTAIN = (
    r"\w*(?:password|passwd|passphrase|passcode|secret)|pwd?|credential|authorization"
    r"|\w*(?:api|access|private|secret|account|license) ?key"
    r"|(?:db|database|user|admin|root|smtp|e?mail|s?ftp|ssh|\w*sql|pg|postgres|redis|mongo|proxy) ?pass"
)
_SUSPICIONS = [
    (
        _Suspicion.DOUBTFUL,
        rf"({_CERTAIN}|token|auth)s? (.* )?(file|path|dir|name|url|uri|col|column|field|type|id|ids)$",
    ),
    (_Suspicion.CERTAIN, rf"\b({_CERTAIN})$"),
    (_Suspicion.LIKELY, rf"\b({_CERTAIN})\b|passwords$|token\b|(^pass|\bauth)$"),
    (
        _Suspicion.DOUBTFUL,
        r"keys?\b|\b(pass|auth|creds|credentials|secrets|dsn|conn|conn(ection)? ?str\w*|webhook|cookie|pat|salt)\b",
    ),
]
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NOT_A_SECRET = re.compile(
    r"\d{1,5}|(?i:true|false|none|null)|[A-Z]:\\.*|<.*>|\[.*\]|\$?\{.*\}|\$[A-Z_]+|%\(\w+\)s|[\W_]*|\w+://.*", re.S
)
_PATH = re.compile(r"(~|\.{1,2})?(/[\w.@ -]+)+/?")
_PLAIN = re.compile(r"[^\W\d]{1,11}|[a-z]+(_[a-z]+)+|.{1,5}|.*\s.*", re.S)
_RUN = re.compile(r"[\w+/!#%^*-]{12,}=*", re.ASCII)
_WORD_OR_NUMBER = re.compile(r"[A-Za-z]{1,20}\d{0,8}|\d{1,14}[A-Za-z]{0,2}|")
# Stock passwords, which are also everyday words of code.
_STOCK = frozenset(
    "password passwd secret postgres postgresql mariadb mongodb oracle airflow jupyter docker default example testing "
    "required optional hidden string object bearer".split()
)


def is_secret_name(name: object) -> bool:
    """Whether a value under this name can be a secret at all."""
    return type(name) is str and _suspicion(name) > _Suspicion.NONE


def is_secret(name: object, value: object) -> bool:
    """Whether the value of a variable, key or column must not be shown."""
    return type(name) is str and _is_secret(_suspicion(name), value)


@functools.lru_cache(maxsize=32_768)
def _suspicion(name: str) -> _Suspicion:
    name = name[-100:]
    if not re.search("pass|pw|secret|cred|auth|key|token|dsn|conn|webhook|cookie|pat|salt", name.lower()):
        return _Suspicion.NONE
    words = " ".join(_NAME_WORD.findall(name)).lower()
    return next((level for level, pattern in _SUSPICIONS if re.search(pattern, words)), _Suspicion.NONE)


def _is_secret(suspicion: _Suspicion, value: object) -> bool:
    text = _as_text(value) if suspicion else ""
    if not text or _is_harmless(text):
        return False
    if suspicion is _Suspicion.CERTAIN or (suspicion is _Suspicion.LIKELY and not _PLAIN.fullmatch(text)):
        return type(value) is not int or suspicion is _Suspicion.CERTAIN
    return any(len(run) >= 16 for run in _random_runs(text))


def _as_text(value: object) -> str:
    if type(value) is bytes:
        return value[:_LONGEST].decode("latin-1").strip()
    if type(value) is int and value.bit_length() < 256:
        return str(value)
    return value[:_LONGEST].strip() if type(value) is str else ""


def _is_harmless(value: str) -> bool:
    if _PATH.fullmatch(value):  # One key in 64 starts with a slash too.
        return not any(_random_runs(value)) or os.path.lexists(value)
    return bool(_NOT_A_SECRET.fullmatch(value)) and not ("://" in value and any(_random_runs(value)))


def _random_runs(text: str) -> Iterator[str]:
    """The stretches that are not made of words and numbers, as sales/Report2024_final is."""
    for run in _RUN.findall(text):
        pieces = re.split("[_/-]", run)
        if (_mixes_letters_and_digits(run) and not all(map(_WORD_OR_NUMBER.fullmatch, pieces))) or (
            len(run) >= 32 and run.isalnum()
        ):
            yield run


def _mixes_letters_and_digits(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= 2 and any(map(str.isalpha, text))


class Secrets:
    """A value stays hidden once it has been learnt, even after its variable is gone."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._longest_first: list[str] = []
        self._weak: set[tuple[str, str]] = set()  # too like ordinary words to hide anywhere but after their name
        self._files: dict[Path, tuple[int, int]] = {}
        self._environment: object = None

    def learn(self, values: Iterable[str]) -> None:
        # As typed, and as repr and URLs spell them.
        forms = {f for v in values if len(v) >= 6 for f in (v, repr(v)[1:-1], quote(v, safe="", errors="replace"))}
        if not forms <= self._values and len(self._values) < MAX_KNOWN:
            self._values |= forms - {MASK}
            self._longest_first = sorted(self._values, key=len, reverse=True)

    def learn_variables(self, variables: Mapping[str, str], *, from_dotenv: bool = False) -> None:
        found = []
        for name, value in variables.items():
            value = value.strip()
            if not value or _HARMLESS.fullmatch(value):
                continue
            if _IDENTIFIER.fullmatch(value) and (_COLUMN_NAME.search(name) or not _SECRET_NAME.search(name)):
                continue
            if _SECRET_NAME.search(name) and _WORD.fullmatch(value):
                self._weak.add((name, value))
            elif _SECRET_NAME.search(name) or (from_dotenv and _RANDOM_LOOKING.fullmatch(value)):
                found += [value] if "\n" not in value else [line for line in value.split() if len(line) >= 16]
            elif (url := _URL_PASSWORD.search(value)) and not _WORD.fullmatch(url[2]):
                found.append(url[2])
        self.learn(found)

    def learn_surroundings(self, folders: Iterable[Path]) -> None:
        """From the environment, and from the .env files in `folders`."""
        for file in _dotenv_files(*folders):
            if not os.access(file, os.F_OK):  # This runs after every call, and an exception is dear.
                continue
            with suppress(OSError):
                facts = file.stat()
                if self._files.get(file) != (state := (facts.st_mtime_ns, facts.st_size)):
                    self._files[file] = state
                    self.learn_variables(read_dotenv(file), from_dotenv=True)
        if (undecoded := vars(os.environ)["_data"]) != self._environment:
            self._environment = dict(undecoded)
            self.learn_variables(dict(os.environ))

    def masked(self, text: str) -> str:
        for value in self._longest_first:
            text = text.replace(value, MASK)
        for name, value in self._weak:
            if name in text:
                text = re.sub(rf"""({re.escape(name)}['"]?\s*[=:]\s*['"]?){re.escape(value)}\b""", rf"\1{MASK}", text)
        text = _TOKEN.sub(MASK, _URL_PASSWORD.sub(rf"\1{MASK}", text) if "://" in text else text)
        return _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(lambda line: line[1] or MASK, key[2]), text)


@functools.lru_cache(maxsize=4)
def _dotenv_files(*folders: Path) -> list[Path]:
    return [folder / name for folder in folders for name in _DOTENV_NAMES]


def without_private_keys(lines: Iterable[str]) -> Iterator[str]:
    """For a file that is searched or read in parts: a key's body cannot be told without the line above it."""
    inside = False
    for line in lines:
        if inside:
            yield _KEY_BODY.sub(rf"\1{MASK}", line)
            inside = not _KEY_BODY.sub("", line).strip()
        else:
            yield line
        if "PRIVATE KEY" in line and (begun := _KEY_BEGINS.search(line)):
            inside = not line[begun.end() :].strip()


def unmasked(new: str, old: str, mask: Callable[[str], str]) -> str:
    """`new`, with each line that the model copied from a masked reading of `old` as it really is."""
    if MASK not in new:
        return new
    real: dict[str, deque[str]] = defaultdict(deque)
    for shown, line in zip(mask(old).split("\n"), old.split("\n"), strict=True):
        if MASK in shown:
            real[shown].append(line)
    lines = [real[line].popleft() if real.get(line) else line for line in new.split("\n")]
    result, new_lines = "\n".join(lines), set(new.split("\n"))
    # If only some of several like lines are kept, nothing says which.
    if result.count(MASK) > old.count(MASK) or any(left and shown in new_lines for shown, left in real.items()):
        raise ToolError(
            f"{MASK} stands for a value that you cannot see. Keep each line that holds it exactly as it is."
        )
    return result
