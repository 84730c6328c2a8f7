"""Telling what is secret, hiding it in text, and never writing the mask back in its place."""

import functools
import json
import os
import re
import string
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote, quote_plus

from ipy_agent.core.errors import ToolError
from ipy_agent.core.introspection import ancestry, instance_dict, members, module_name
from ipy_agent.safety.secret_files import SETTING, SecretFiles

MASK = "[secret hidden]"
MAX_KNOWN = 1_000  # spellings of each kind; past that, the one that was seen longest ago is forgotten

_SHORTEST = 6  # A shorter secret is hidden only after a secret's name.
_LONGEST = 20_000


# What counts as a secret


class _Suspicion(IntEnum):
    """How strongly a name says that its value is secret."""

    NONE = 0
    RELATED = 1  # `secret_name` or `key_file`: only a random value counts
    DOUBTFUL = 2  # `key` is often a column to join on, so in the kernel the value must look random
    LIKELY = 3  # `token` is often a word of a text, so the value must be no ordinary word
    CERTAIN = 4
    PASSWORD = 5  # Even an ordinary word is then hidden everywhere.


# These match a name as lower-case words with spaces between them.
_PASSWORD = r"\w*pass(word|wd|phrase|code)"
_CERTAIN = (
    r"\w*secret|pwd?|credential|authorization|\w*(api|access|private|secret|account|license) ?key"
    r"|(api|access|auth|bearer|refresh|session|bot) ?token"
    r"|(db|database|user|admin|root|smtp|e?mail|s?ftp|ssh|\w*sql|pg|postgres|redis|mongo|proxy) ?pass"
)
_DOUBTFUL = r"\w*keys?|pass|auth|creds|credentials|secrets|dsn|conn|conn(ection)? ?str\w*|webhook|cookie|pat|salt"
_DESCRIBES = re.compile(
    r" (files?|path|dir|name|ur[li]|cols?|columns?|field|type|method|ids?|env|var|prompt|label|pattern|regex|policy"
    r"|len|length|count|size|strength)$|^(has|is|use|n|num|min|max) "
)
_SUSPICIONS = {
    _Suspicion.PASSWORD: re.compile(rf"\b{_PASSWORD}\b"),
    _Suspicion.CERTAIN: re.compile(rf"\b({_CERTAIN})$"),
    _Suspicion.LIKELY: re.compile(rf"\b({_CERTAIN})\b|passwords$|token\b|(^pass|\bauth)$"),
    _Suspicion.DOUBTFUL: re.compile(rf"\b({_DOUBTFUL})\b"),
}
_ANY_SUSPICION = re.compile("pass|pw|secret|cred|auth|key|token|dsn|conn|webhook|cookie|pat|salt")
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_COLUMN_NAME = re.compile(r"(^|_)(SORT|PRIMARY|PARTITION|FOREIGN|JOIN|GROUP|MERGE|INDEX)_KEY$", re.IGNORECASE)

_PLACEHOLDER = re.compile(r"(?i:true|false|none|null)|<.*>|\[.*\]|\$?\{.*\}|\$[A-Z_]+|%(\(\w+\))?s|[\W_]*")
_LOCATION = re.compile(r"(~|\.{1,2})?(/[\w.@ -]+)+/?|[A-Z]:\\.*|[\w+]+://.*")
_PLAIN = re.compile(r"[^\W\d_]{1,11}|[a-z]+(_[a-z]+)+|[A-Z]+(_[A-Z]+)+|.{1,5}")
_ORDINARY = re.compile(r"\D{1,19}|[^\W\d]+\d{0,2}|.{1,7}|\d+|.*\s.*", re.S)  # as a word of a text may be
_IDENTIFIER = re.compile(r"(?:[a-z]+\d?|\d+)(?:[_/-](?:[a-z]+\d?|\d{1,8}[a-z]?))+")  # such as orders_2024_raw
_RUN = re.compile(r"[\w+/!#%^*-]{12,}=*", re.ASCII)
_WORD_OR_NUMBER = re.compile(r"[A-Za-z]{1,20}\d{0,8}|\d{1,14}[A-Za-z]{0,2}|")
# Stock passwords, which are also everyday words of code.
_STOCK = frozenset(
    "password passwd secret postgres postgresql mariadb mongodb oracle airflow jupyter docker default example testing "
    "required optional hidden string object".split()
)


def is_secret_name(name: object) -> bool:
    """Whether a value under this name can be a secret at all."""
    return _suspicion(name) > _Suspicion.NONE


def is_secret(name: object, value: object) -> bool:
    """Whether the value of a variable, key or column must not be shown."""
    return _is_secret(_suspicion(name), value)


def _suspicion(name: object) -> _Suspicion:
    return _suspicion_of_text(name[-100:]) if type(name) is str else _Suspicion.NONE


@functools.lru_cache(maxsize=32_768)
def _suspicion_of_text(name: str) -> _Suspicion:
    if not _ANY_SUSPICION.search(name.lower()):
        return _Suspicion.NONE
    words = " ".join(_NAME_WORD.findall(name)).lower()
    found = next((level for level, pattern in _SUSPICIONS.items() if pattern.search(words)), _Suspicion.NONE)
    return _Suspicion.RELATED if found and _DESCRIBES.search(words) else found


def _is_secret(suspicion: _Suspicion, value: object) -> bool:
    text = _as_text(value, suspicion) if suspicion else ""
    if _is_harmless(text):
        return False
    if suspicion >= _Suspicion.CERTAIN or (suspicion is _Suspicion.LIKELY and not _ORDINARY.fullmatch(text)):
        return True
    return any(len(run) >= 16 for run in _random_runs(text))


def _as_text(value: object, suspicion: _Suspicion) -> str:
    if type(value) is bytes:
        return value[:_LONGEST].decode("latin-1").strip()
    if type(value) is int and suspicion is _Suspicion.PASSWORD and value.bit_length() < 256:
        return str(value)
    return value[:_LONGEST].strip() if type(value) is str else ""


def _is_harmless(value: str) -> bool:
    if _LOCATION.fullmatch(value):  # A webhook's address holds a key, and one key in 64 starts with a slash.
        return not any(_random_runs(value)) or os.path.lexists(value)
    return bool(_PLACEHOLDER.fullmatch(value))


def _random_runs(text: str) -> Iterator[str]:
    """The stretches that are not made of words and numbers, as sales/Report2024_final is."""
    for run in _RUN.findall(text):
        is_words = all(map(_WORD_OR_NUMBER.fullmatch, re.split("[_/-]", run)))
        if not is_words and (_mixes_letters_and_digits(run) or (len(run) >= 32 and "_" not in run)):
            yield run


def _may_be_a_password(value: str) -> bool:
    is_mixed = _RUN.fullmatch(value) and _mixes_letters_and_digits(value)
    return bool(is_mixed) and not (_IDENTIFIER.fullmatch(value) or _is_harmless(value))


def _mixes_letters_and_digits(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= 2 and any(map(str.isalpha, text))


# Secrets among the user's variables

_MAX_ITEMS = 200  # of one dict, object or file
_MAX_NESTED = 3_000  # items of all the dicts and objects in the kernel
_MAX_DEPTH = 4
_FROM_A_VAULT = re.compile(
    r"\b(\w{1,100}) *= *[\w.]{0,100}(?:getpass|get_password|get_secret|(?:secrets|userdata)\.get)\("
)
_HOLDS_SETTINGS = re.compile(r"__main__|^(types|argparse)$|config|settings|secret|cred|keys")  # names of modules


def _suspects(variables: Mapping[str, object]) -> Iterator[tuple[_Suspicion, object]]:
    """The values under suspect names: variables first, the newest first, and then what they hold."""
    waiting: deque[tuple[list[tuple[Any, object]], _Suspicion, int]] = deque()
    waiting.append((list(variables.items())[::-1], _Suspicion.NONE, 0))
    room = _MAX_NESTED
    while waiting:
        items, inherited, depth = waiting.popleft()
        for name, value in items:
            suspicion = _suspicion(name) or inherited
            if type(value) is str or type(value) is bytes or type(value) is int:
                if suspicion:
                    yield suspicion, value
            elif (room > 0 or (suspicion and not depth)) and depth < _MAX_DEPTH and (inner := _items(value)):
                room -= len(inner)
                waiting.append((inner, min(suspicion, _Suspicion.LIKELY), depth + 1))


def _items(value: Any) -> list[tuple[Any, object]]:
    """Runs none of the user's code."""
    cls = type(value)
    if cls is list or cls is tuple:
        return [(None, item) for item in value[:3]]
    if issubclass(cls, dict):
        return list(islice(dict.items(value), _MAX_ITEMS))
    if issubclass(cls, type):  # such as `class Config: PASSWORD = …`
        bases = [base for base in ancestry(value) if _holds_settings(module_name(base))]
        return list(islice((item for base in bases for item in members(base).items()), _MAX_ITEMS))
    module = instance_dict(value).get("__name__") if cls is ModuleType else module_name(cls)
    if type(module) is str and _holds_settings(module):
        return list(islice(instance_dict(value).items(), _MAX_ITEMS))
    return []


@functools.lru_cache(maxsize=1024)
def _holds_settings(module: str) -> bool:
    return bool(_HOLDS_SETTINGS.search(module))


# Secrets that text gives away by their shape, or by the name before them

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
_STEMS = b"passw passphrase pwd _pw _pass secret token api_key apikey api-key access_key accountkey".split()
_AFTER_A_STEM = (
    rb"""(\w{0,40})(?:\\?["']\]?)?([ \t]{0,20}[=:][ \t]{0,20})"""
    rb"""(?:\\?["']([^\s"'\\+,)][^\s"'\\]{2,500})\\?["']|([^\s;,"'()\\\[=][^\s;,"'()\\]{2,500}+)(?!\())"""
)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_VARIABLE_NAME = re.compile(r"[A-Z]+(_[A-Z]+)+")
_IN_CONNECTION_STRING = re.compile(r"[;?&]| [^\s,;]+=\w")  # matches what comes before a name, read backwards
_SYNTAX = re.compile(r"""[\s;&|()$`<>'"\\]""")


def _assigned_secrets(text: str, weak: Mapping[str, None]) -> list[tuple[int, int]]:
    """The spans of values as in `password = "x"`, `"api_key": "x"` and `;PWD=x`, from first to last."""
    if "=" not in text and ":" not in text:
        return []
    spans = set()
    lowered = text.encode("ascii", "replace").lower()  # One byte for each character, so positions agree.
    for stem in _STEMS:
        for found in re.finditer(stem + _AFTER_A_STEM, lowered) if stem in lowered else ():
            is_quoted = found[3] is not None
            start, end = found.span(3 if is_quoted else 4)
            if stem == b"token" and end - start < 8:  # A tokenized text has one on each line.
                continue
            lead = text[max(found.start() - 80, 0) : found.end(1)]
            before = lead.rstrip(_NAME_CHARACTERS)
            name = lead[len(before) :]
            suspicion = _suspicion(name)
            if not is_quoted and before.endswith(("?", "&")):
                end = start + len(text[start:end].partition("&")[0])
            value = text[start:end]
            if suspicion < _Suspicion.LIKELY or not _is_secret(suspicion, value):
                continue
            if _VARIABLE_NAME.fullmatch(value) and is_secret_name(value):  # as in KEY_VARIABLE = "OPENAI_API_KEY"
                continue
            if is_quoted:  # With a colon, a plain word may be a column's type or its new name.
                is_literal = b"=" in found[2] or not _PLAIN.fullmatch(value)
            else:  # Otherwise it may be code, as in `password=args.password`.
                is_setting = found[2] == b"=" and _IN_CONNECTION_STRING.match(before[::-1])
                is_literal = bool(is_setting) or value in _random_runs(value)
            if is_literal or (value in weak and value.lower() not in name.lower()):
                spans.add((start, end))
    return sorted(spans)


class Secrets:
    """A value stays hidden once it has been learnt, even after its variable is gone."""

    def __init__(self) -> None:
        # Dicts serve as sets that keep the most recently seen last.
        self._named: dict[str, None] = {}
        self._guessed: dict[str, None] = {}  # Kept apart, so that a file of checksums cannot push out a password.
        self._weak: dict[str, None] = {}  # too like ordinary words to hide anywhere but after a secret's name
        self._longest_first: list[str] = []
        self._files = SecretFiles()
        self._environment: object = None
        self._sources: set[int] = set()
        self._typed: list[str] = []  # variables that a new cell has set from getpass() or a vault
        self._lock = threading.Lock()  # The user's cells end on one thread, and the panel's calls on another.

    def learn(self, values: Iterable[str]) -> None:
        self._keep(self._named, values)

    def learn_variables(self, variables: Mapping[str, str], *, from_secret_file: bool = False) -> None:
        """From settings such as the environment, where `KEY` is seldom anything but a secret."""
        self._learn_settings(variables.items(), from_secret_file)

    def learn_kernel(self, variables: Mapping[str, object]) -> None:
        """From the user's variables and the environment."""
        typed, self._typed = self._typed, []
        for name in typed:
            self._learn_value(_Suspicion.PASSWORD, variables.get(name))
        for suspicion, value in _suspects(variables):
            self._learn_value(suspicion, value)
        if (undecoded := vars(os.environ)["_data"]) != self._environment:
            self._environment = dict(undecoded)
            self.learn_variables(dict(os.environ))

    def learn_cells(self, sources: Iterable[str]) -> None:
        """From each cell that is new since the last call."""
        for source in sources:
            if hash(source) not in self._sources:
                self.learn_cell(source)

    def learn_cell(self, source: str) -> None:
        """From its literals, whose variables may be gone, and the secret files it names. Call `learn_kernel` next."""
        self._sources.add(hash(source.rstrip("\n")))  # IPython's history drops the line ends.
        start = source[:100_000]
        self._files.notice(start)
        self._typed += _FROM_A_VAULT.findall(start)
        for name, double_quoted, single_quoted, _ in SETTING.findall(start):
            value = double_quoted or single_quoted
            if _suspicion(name) >= _Suspicion.LIKELY and not _PLAIN.fullmatch(value) and value == value.strip():
                self._learn_value(_suspicion(name), value)

    def learn_files(self, workspace: Path, mentions: str = "") -> None:
        """From the secret files in the workspace, and any others that the text `mentions` names."""
        self._files.notice(mentions)
        for settings, text in self._files.changed(workspace):
            self._learn_settings(islice(settings, 50 * _MAX_ITEMS), from_secret_file=True)
            self._keep(self._guessed, islice(_random_runs(text), _MAX_ITEMS))

    def masked(self, text: str, *, keep_syntax: bool = False) -> str:
        """With `keep_syntax`, for an approval, no mask covers anything that could be a call or a command."""
        is_cut = "…" in text or "..." in text
        for value in self._longest_first:
            if value[:_SHORTEST] not in text or (keep_syntax and _SYNTAX.search(value)):
                continue
            if value.isalpha() or value.isdigit():
                text = re.sub(rf"{value}(?<![A-Za-z\d]{value})(?![A-Za-z\d])", MASK, text)
            else:
                text = _without_start(text.replace(value, MASK), value) if is_cut else text.replace(value, MASK)
        pieces, done = [], 0
        for start, end in _assigned_secrets(text, self._weak):
            if start >= done and not (keep_syntax and _SYNTAX.search(text, start, end)):
                pieces += [text[done:start], MASK]
                done = end
        text = "".join([*pieces, text[done:]])
        text = _TOKEN.sub(MASK, _URL_PASSWORD.sub(rf"\1{MASK}", text) if "://" in text else text)
        return _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(lambda line: line[1] or MASK, key[2]), text)

    def _learn_settings(self, settings: Iterable[tuple[str, str]], from_secret_file: bool) -> None:
        for name, value in settings:
            value, suspicion = value.strip(), _suspicion(name)
            if (url := _URL_PASSWORD.search(value)) and not _PLAIN.fullmatch(url[2]):
                self.learn([url[2]])
            if suspicion >= _Suspicion.DOUBTFUL and not _COLUMN_NAME.search(name):
                self._learn_value(max(suspicion, _Suspicion.CERTAIN), value)
            elif suspicion:
                self._learn_value(suspicion, value)
            elif from_secret_file and _may_be_a_password(value):
                self._keep(self._guessed, [value])

    def _learn_value(self, suspicion: _Suspicion, value: object) -> None:
        if not _is_secret(suspicion, value):
            return
        text = _as_text(value, suspicion)
        is_word = suspicion is not _Suspicion.PASSWORD or "_" in text or text.lower() in _STOCK
        if len(text) < _SHORTEST or (is_word and _PLAIN.fullmatch(text)):
            with self._lock:
                _remember(self._weak, [text])
        elif "\n" in text or "://" in text or (" " in text and suspicion < _Suspicion.CERTAIN):
            self._keep(self._guessed, islice(_random_runs(text), _MAX_ITEMS))
        elif suspicion < _Suspicion.LIKELY:
            self._keep(self._guessed, [text])
        else:
            self.learn([text, text.removeprefix("Bearer ").removeprefix("Basic ")])

    def _keep(self, store: dict[str, None], values: Iterable[str]) -> None:
        spellings = [
            spelling
            for value in values
            if len(value) >= _SHORTEST and value not in MASK
            for spelling in _spellings(value)
        ]
        with self._lock:
            is_news = any(spelling not in store for spelling in spellings)
            _remember(store, spellings)
            if is_news:
                self._longest_first = sorted(self._named | self._guessed, key=len, reverse=True)


def _spellings(value: str) -> set[str]:
    """As typed, and as repr, JSON and URLs spell it."""
    in_urls = quote(value, safe="", errors="replace"), quote_plus(value, errors="replace")
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], *in_urls}


def _remember(store: dict[str, None], values: Iterable[str]) -> None:
    for value in values:
        store.pop(value, None)
        store[value] = None
    for oldest in list(islice(store, max(len(store) - MAX_KNOWN, 0))):
        del store[oldest]


def _without_start(text: str, value: str) -> str:
    """Masks a secret that was cut short, as pandas does with a long cell."""

    def masked(found: re.Match[str]) -> str:
        return MASK if value.startswith(found[0]) else found[0]

    return re.sub(rf"{re.escape(value[:_SHORTEST])}[^\n…]{{0,{len(value)}}}?(?=…|\.\.\.)", masked, text)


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
