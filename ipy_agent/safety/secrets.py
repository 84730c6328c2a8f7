"""Masking secrets in text, and putting the real values back when the model edits masked text.

A secret is masked either because its value was learnt from the user's variables, cells or files, or because the text
gives it away: by its shape, as a GitHub token does, or by the name before it, as in `password = "…"`.
"""

import json
import os
import re
import string
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path
from urllib.parse import quote, quote_plus

from ipy_agent.core.errors import ToolError
from ipy_agent.safety.secret_names import (
    NAME_PIECES_IN_TEXT,
    PLAIN_WORD,
    STOCK_PASSWORDS,
    TABLE_KEY,
    Suspicion,
    as_text,
    is_secret_name,
    is_secret_under,
    may_be_a_password,
    random_runs,
    suspicion_of,
)
from ipy_agent.safety.secret_search import FROM_A_VAULT, MAX_ITEMS, SETTING, SecretFiles, suspect_variables

MASK = "[secret hidden]"
MAX_KNOWN = 1_000  # spellings of learnt secrets, and as many of guessed ones. The least recently seen is forgotten.
_SHORTEST = 6  # A shorter secret is hidden only after a secret's name.


class Secrets:
    """Learns secret values, and masks them in text. A value stays masked even after its variable is gone."""

    def __init__(self) -> None:
        # Dicts serve as sets that keep the most recently seen last.
        self._named: dict[str, None] = {}  # values that were found under a secret's name
        # Values that only look random. They are kept apart, so that a file of checksums cannot push out a password.
        self._guessed: dict[str, None] = {}
        self._weak: dict[str, None] = {}  # too like ordinary words to hide anywhere but after a secret's name
        self._longest_first: list[str] = []
        self._files = SecretFiles()
        self._environment: object = None  # as it was when last searched
        self._sources: set[int] = set()  # hashes of the cells that have been searched
        self._typed: list[str] = []  # variables that a new cell has set from getpass() or a vault
        self._lock = threading.Lock()  # The user's cells and the panel's tool calls learn on different threads.

    def learn(self, values: Iterable[str]) -> None:
        """Learn values that are known to be secret, such as the providers' keys."""
        self._keep(self._named, values)

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        """Learn from settings such as the environment, where a doubtful name like `KEY` almost always is a secret."""
        self._learn_settings(variables.items(), from_secret_file=False)

    def learn_kernel(self, variables: Mapping[str, object]) -> None:
        """Learn from the user's variables and the environment."""
        typed, self._typed = self._typed, []
        for name in typed:
            self._learn_value(Suspicion.PASSWORD, variables.get(name))
        for suspicion, value in suspect_variables(variables):
            self._learn_value(suspicion, value)
        # Comparing the raw dict is much quicker than decoding every variable after every cell.
        if (undecoded := vars(os.environ)["_data"]) != self._environment:
            self._environment = dict(undecoded)
            self.learn_variables(dict(os.environ))

    def learn_cells(self, sources: Iterable[str]) -> None:
        """Learn from the cells that have not been searched yet."""
        for source in sources:
            if hash(source) not in self._sources:
                self.learn_cell(source)

    def learn_cell(self, source: str) -> None:
        """Learn from a cell's literals, since its variables may be gone by now.

        It also notes the secret files that the cell names, for `learn_files`, and the variables that it sets from
        `getpass()` or a vault, for the next `learn_kernel`.
        """
        self._sources.add(hash(source.rstrip("\n")))  # IPython's history drops the line ends.
        start = source[:100_000]
        self._files.notice(start)
        self._typed += FROM_A_VAULT.findall(start)
        for name, double_quoted, single_quoted, _ in SETTING.findall(start):
            value = double_quoted or single_quoted
            if suspicion_of(name) >= Suspicion.LIKELY and not PLAIN_WORD.fullmatch(value) and value == value.strip():
                self._learn_value(suspicion_of(name), value)

    def learn_files(self, workspace: Path, mentions: str = "") -> None:
        """Learn from the secret files in the workspace, and from any others that the text `mentions` names."""
        self._files.notice(mentions)
        for settings, text in self._files.changed(workspace):
            self._learn_settings(islice(settings, 50 * MAX_ITEMS), from_secret_file=True)
            self._keep(self._guessed, islice(random_runs(text), MAX_ITEMS))

    def masked(self, text: str, *, keep_syntax: bool = False) -> str:
        """`text` with MASK in place of each secret.

        `keep_syntax` is for approvals: a secret that holds shell or Python syntax then stays, since it could run.
        """
        is_cut = "…" in text or "..." in text
        for value in self._longest_first:
            if value[:_SHORTEST] not in text or (keep_syntax and _SYNTAX.search(value)):
                continue
            if value.isalpha() or value.isdigit():  # Such a value is not masked inside a longer word or number.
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
        return without_private_keys(text)

    def _learn_settings(self, settings: Iterable[tuple[str, str]], from_secret_file: bool) -> None:
        for name, value in settings:
            value, suspicion = value.strip(), suspicion_of(name)
            if (url := _URL_PASSWORD.search(value)) and not PLAIN_WORD.fullmatch(url[2]):
                self.learn([url[2]])
            if suspicion >= Suspicion.DOUBTFUL and not TABLE_KEY.search(name):
                self._learn_value(max(suspicion, Suspicion.CERTAIN), value)
            elif suspicion:
                self._learn_value(suspicion, value)
            elif from_secret_file and may_be_a_password(value):
                self._keep(self._guessed, [value])

    def _learn_value(self, suspicion: Suspicion, value: object) -> None:
        """Keep a secret as weak, guessed or named. Of a URL or a longer text, only the random parts are kept."""
        if not is_secret_under(suspicion, value):
            return
        text = as_text(value, suspicion)
        is_word = suspicion is not Suspicion.PASSWORD or "_" in text or text.lower() in STOCK_PASSWORDS
        if len(text) < _SHORTEST or (is_word and PLAIN_WORD.fullmatch(text)):
            with self._lock:
                _remember(self._weak, [text])
        elif "\n" in text or "://" in text or (" " in text and suspicion < Suspicion.CERTAIN):
            self._keep(self._guessed, islice(random_runs(text), MAX_ITEMS))
        elif suspicion < Suspicion.LIKELY:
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
    """The value as it was typed, and as repr, JSON and URLs escape it."""
    in_urls = quote(value, safe="", errors="replace"), quote_plus(value, errors="replace")
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], *in_urls}


def _remember(store: dict[str, None], values: Iterable[str]) -> None:
    for value in values:
        store.pop(value, None)
        store[value] = None
    for oldest in list(islice(store, max(len(store) - MAX_KNOWN, 0))):
        del store[oldest]


def _without_start(text: str, value: str) -> str:
    """Mask the start of `value` where it was cut short with an ellipsis, as pandas does with a long cell."""

    def masked(found: re.Match[str]) -> str:
        return MASK if value.startswith(found[0]) else found[0]

    return re.sub(rf"{re.escape(value[:_SHORTEST])}[^\n…]{{0,{len(value)}}}?(?=…|\.\.\.)", masked, text)


# Secrets that text gives away by their shape, or by the name before them

_TOKEN = re.compile(
    r"(?<![\w-])(?=[sgAxhpnredS])(?:sk-(?=[\w-]{0,60}[A-Z\d])[\w-]{20,}|[sr]k_(?:live|test)_\w{16,}|gh[pousr]_\w{30,}"
    r"|github_pat_\w{30,}|glpat-[\w-]{20,}|gsk_\w{30,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}|xox[abeprs]-[\w-]{10,}"
    r"|xai-\w{40,}|hf_[a-zA-Z\d]{30,}|pypi-[\w-]{50,}|npm_[a-zA-Z\d]{36}|dapi[a-f\d]{32}|SG\.[\w-]{16,}\.[\w-]{16,}"
    r"|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,8000}\.[\w-]{10,})",
    re.ASCII,
)
_URL_PASSWORD = re.compile(r"(://[\w.%+~-]{0,100}:)([\w.%+~!*=^,-]{3,200})(?=@)")
_PRIVATE_KEY = re.compile(  # the BEGIN line, and the lines of base64 below it
    r"(BEGIN [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?-----)((?:[ \t]*(?:\r?\n|\\n)[ \t]*[A-Za-z\d+/=]{0,200})+)"
)
_KEY_LINE = re.compile(r"(\\n)|[A-Za-z\d+/=]+")
# The rest of a name, then `=` or `:`, then a quoted or a bare value.
_ASSIGNMENT = (
    rb"""(\w{0,40})(?:\\?["']\]?)?([ \t]{0,20}[=:][ \t]{0,20})"""
    rb"""(?:\\?["']([^\s"'\\+,)][^\s"'\\]{2,500})\\?["']|([^\s;,"'()\\\[=][^\s;,"'()\\]{2,500}+)(?!\())"""
)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_VARIABLE_NAME = re.compile(r"[A-Z]+(_[A-Z]+)+")
_IN_CONNECTION_STRING = re.compile(r"[;?&]| [^\s,;]+=\w")  # matches what comes before a name, read backwards
_SYNTAX = re.compile(r"""[\s;&|()$`<>'"\\]""")


def _assigned_secrets(text: str, weak: Mapping[str, None]) -> list[tuple[int, int]]:
    """The spans of the values in `password = "x"`, `"api_key": "x"`, `;PWD=x` and the like, in order.

    `weak` holds known secrets that look like ordinary words, which count here even where they could be code.
    """
    if "=" not in text and ":" not in text:
        return []
    spans = set()
    lowered = text.encode("ascii", "replace").lower()  # One byte for each character, so positions agree.
    for piece in NAME_PIECES_IN_TEXT:
        for found in re.finditer(piece + _ASSIGNMENT, lowered) if piece in lowered else ():
            is_quoted = found[3] is not None
            start, end = found.span(3 if is_quoted else 4)
            if piece == b"token" and end - start < 8:  # For speed: a tokenized text has a short one on every line.
                continue
            lead = text[max(found.start() - 80, 0) : found.end(1)]
            before = lead.rstrip(_NAME_CHARACTERS)
            name = lead[len(before) :]
            suspicion = suspicion_of(name)
            if not is_quoted and before.endswith(("?", "&")):
                end = start + len(text[start:end].partition("&")[0])
            value = text[start:end]
            if suspicion < Suspicion.LIKELY or not is_secret_under(suspicion, value):
                continue
            if _VARIABLE_NAME.fullmatch(value) and is_secret_name(value):  # as in KEY_VARIABLE = "OPENAI_API_KEY"
                continue
            if is_quoted:  # After a colon, a plain word may be a column's type or its new name.
                is_literal = b"=" in found[2] or not PLAIN_WORD.fullmatch(value)
            else:  # A bare value may be code, as in `password=args.password`.
                is_setting = found[2] == b"=" and _IN_CONNECTION_STRING.match(before[::-1])
                is_literal = bool(is_setting) or value in random_runs(value)
            if is_literal or (value in weak and value.lower() not in name.lower()):
                spans.add((start, end))
    return sorted(spans)


def without_private_keys(text: str) -> str:
    """Mask each line of every private key. Call it before a file is cut into parts, which lose the BEGIN line."""
    return _PRIVATE_KEY.sub(lambda key: key[1] + _KEY_LINE.sub(lambda line: line[1] or MASK, key[2]), text)


# Editing masked text


def unmasked(new: str, old: str, mask: Callable[[str], str]) -> str:
    """Put the secrets back into `new`, the model's edit of the masked `old`.

    Only a line that was copied unchanged can be traced to its secret. Any other line with a mask raises ToolError.
    """
    if MASK not in new:
        return new
    real: dict[str, deque[str]] = defaultdict(deque)
    for shown, line in zip(mask(old).split("\n"), old.split("\n"), strict=True):
        if MASK in shown:
            real[shown].append(line)
    lines = [real[line].popleft() if real.get(line) else line for line in new.split("\n")]
    result, new_lines = "\n".join(lines), set(new.split("\n"))
    # If several lines look the same when masked and only some are kept, there is no telling which ones.
    if result.count(MASK) > old.count(MASK) or any(left and shown in new_lines for shown, left in real.items()):
        raise ToolError(
            f"{MASK} stands for a value that you cannot see. Keep each line that holds it exactly as it is."
        )
    return result
