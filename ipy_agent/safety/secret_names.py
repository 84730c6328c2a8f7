"""The package's one list of secret names: of files, and of variables, dict keys and columns.

A variable's name often leaves doubt (`key` may be a column to join on), so its value is judged here too.
The providers' key variables are not listed: `providers` knows them, and passes their values to `Secrets.learn`.
"""

import fnmatch
import functools
import os
import re
from collections.abc import Collection, Iterator
from enum import IntEnum
from pathlib import Path


def name_pattern(globs: str) -> re.Pattern[str]:
    """Matches a file name against space-separated globs. Case is ignored, because macOS opens `.ENV` as `.env`."""
    return re.compile("|".join(map(fnmatch.translate, globs.split())), re.IGNORECASE)


# Names of files

_FILE_GLOBS = (
    ".env .env.* *.env .envrc .netrc .pgpass .pypirc .npmrc .git-credentials .my.cnf .databrickscfg .s3cfg .boto "
    "id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.keystore *.tfstate kaggle.json "
    "credentials credentials.json client_secret*.json *service?account*.json secrets.toml secrets.y*ml secrets.json"
)
_FOLDER_GLOBS = ".ssh .aws .azure .gnupg .kube .docker"
_SECRET_FILES = name_pattern(_FILE_GLOBS)
_SECRET_FILE_PIECES = [max(re.split("[*?]", glob), key=len) for glob in _FILE_GLOBS.split()]
_NOT_SECRET = name_pattern("*.example *.sample *.template *.pub")
_SECRET_FOLDERS = name_pattern(_FOLDER_GLOBS)
_GCLOUD = re.compile(r"/(\.config|Roaming)/gcloud(/|$)", re.IGNORECASE)
SECRET_NAMES = name_pattern(f"{_FILE_GLOBS} {_FOLDER_GLOBS} gcloud")  # a quick first test for `has_secret_name`


def has_secret_name(path: Path) -> bool:
    """Whether the name of `path`, or of a folder above it, marks it as secret."""
    if _SECRET_FILES.match(path.name) and not _NOT_SECRET.match(path.name):
        return True
    if path.name == "environ" and path.is_relative_to("/proc"):
        return True
    return any(map(_SECRET_FOLDERS.match, path.parts)) or bool(_GCLOUD.search(path.as_posix()))


def secret_file_names(names: Collection[str]) -> list[str]:
    """The secret ones among `names`. A substring search rules out most long lists before any pattern is tried."""
    joined = "\n".join(names).lower()
    if not any(piece in joined for piece in _SECRET_FILE_PIECES):
        return []
    return [name for name in names if _SECRET_FILES.match(name) and not _NOT_SECRET.match(name)]


# Names of variables, dict keys and columns


class Suspicion(IntEnum):
    """How strongly a name says that its value is secret."""

    NONE = 0
    RELATED = 1  # `secret_name` or `key_file`: only a random value counts
    DOUBTFUL = 2  # `key` is often a column to join on, so in the kernel the value must look random
    LIKELY = 3  # `token` often holds a word of a text, so an ordinary word does not count
    CERTAIN = 4  # `api_key`: any value counts
    PASSWORD = 5  # `password`: even an ordinary word is hidden wherever it appears


# These patterns match a name that has been split into lower-case words: `dbPassword` is "db password".
_PASSWORD = r"\w*pass(word|wd|phrase|code)"
_CERTAIN = (
    r"\w*secret|pwd?|credential|authorization|\w*(api|access|private|secret|account|license) ?key"
    r"|(api|access|auth|bearer|refresh|session|bot) ?token"
    r"|(db|database|user|admin|root|smtp|e?mail|s?ftp|ssh|\w*sql|pg|postgres|redis|mongo|proxy) ?pass"
)
_DOUBTFUL = r"\w*keys?|pass|auth|creds|credentials|secrets|dsn|conn|conn(ection)? ?str\w*|webhook|cookie|pat|salt"
_DESCRIBES = re.compile(  # names such as `password_file`, which are about a secret but do not hold it
    r" (files?|path|dir|name|ur[li]|cols?|columns?|field|type|method|ids?|env|var|prompt|label|pattern|regex|policy"
    r"|len|length|count|size|strength)$|^(has|is|use|n|num|min|max) "
)
_SUSPICIONS = {
    Suspicion.PASSWORD: re.compile(rf"\b{_PASSWORD}\b"),
    Suspicion.CERTAIN: re.compile(rf"\b({_CERTAIN})$"),
    Suspicion.LIKELY: re.compile(rf"\b({_CERTAIN})\b|passwords$|token\b|(^pass|\bauth)$"),
    Suspicion.DOUBTFUL: re.compile(rf"\b({_DOUBTFUL})\b"),
}
# Two quick tests before those patterns: every name that they match holds one of the first pieces, and the second are
# the pieces that are looked for in free text, where a bare `pw` or `pass` is too often something else.
_ANY_SUSPICION = re.compile("pass|pw|secret|cred|auth|key|token|dsn|conn|webhook|cookie|pat|salt")
NAME_PIECES_IN_TEXT = b"passw passphrase pwd _pw _pass secret token key".split()
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
TABLE_KEY = re.compile(r"(^|_)(SORT|PRIMARY|PARTITION|FOREIGN|JOIN|GROUP|MERGE|INDEX)_KEY$", re.IGNORECASE)


def is_secret_name(name: object) -> bool:
    """Whether a value under this name can be a secret at all."""
    return suspicion_of(name) > Suspicion.NONE


def is_secret(name: object, value: object) -> bool:
    """Whether the value of a variable, key or column must not be shown."""
    return is_secret_under(suspicion_of(name), value)


def suspicion_of(name: object) -> Suspicion:
    """How strongly `name` suggests a secret. A subclass of str counts as no name, so that no user's code runs."""
    return _suspicion_of_text(name[-100:]) if type(name) is str else Suspicion.NONE


@functools.lru_cache(maxsize=32_768)
def _suspicion_of_text(name: str) -> Suspicion:
    if not _ANY_SUSPICION.search(name.lower()):
        return Suspicion.NONE
    words = " ".join(_NAME_WORD.findall(name)).lower()
    found = next((level for level, pattern in _SUSPICIONS.items() if pattern.search(words)), Suspicion.NONE)
    return Suspicion.RELATED if found and _DESCRIBES.search(words) else found


# Values

_LONGEST = 20_000  # characters of a value that are looked at
_PLACEHOLDER = re.compile(r"(?i:true|false|none|null)|<.*>|\[.*\]|\$?\{.*\}|\$[A-Z_]+|%(\(\w+\))?s|[\W_]*")
_LOCATION = re.compile(r"(~|\.{1,2})?(/[\w.@ -]+)+/?|[A-Z]:\\.*|[\w+]+://.*")
PLAIN_WORD = re.compile(r"[^\W\d_]{1,11}|[a-z]+(_[a-z]+)+|[A-Z]+(_[A-Z]+)+|.{1,5}")
_ORDINARY = re.compile(r"\D{1,19}|[^\W\d]+\d{0,2}|.{1,7}|\d+|.*\s.*", re.S)  # what `token` may hold in a text
_IDENTIFIER = re.compile(r"(?:[a-z]+\d?|\d+)(?:[_/-](?:[a-z]+\d?|\d{1,8}[a-z]?))+")  # such as orders_2024_raw
_RUN = re.compile(r"[\w+/!#%^*-]{12,}=*", re.ASCII)
_WORD_OR_NUMBER = re.compile(r"[A-Za-z]{1,20}\d{0,8}|\d{1,14}[A-Za-z]{0,2}|")
# Stock passwords, which are also everyday words of code.
STOCK_PASSWORDS = frozenset(
    "password passwd secret postgres postgresql mariadb mongodb oracle airflow jupyter docker default example testing "
    "required optional hidden string object".split()
)


def is_secret_under(suspicion: Suspicion, value: object) -> bool:
    """Whether `value` is a secret under a name of that `suspicion`."""
    text = as_text(value, suspicion) if suspicion else ""
    if _is_harmless(text):
        return False
    if suspicion >= Suspicion.CERTAIN or (suspicion is Suspicion.LIKELY and not _ORDINARY.fullmatch(text)):
        return True
    return any(len(run) >= 16 for run in random_runs(text))


def as_text(value: object, suspicion: Suspicion) -> str:
    """The value as it would be printed, or "" if its type holds no secret. A number counts only as a password."""
    if type(value) is bytes:
        return value[:_LONGEST].decode("latin-1").strip()
    if type(value) is int and suspicion is Suspicion.PASSWORD and value.bit_length() < 256:
        return str(value)
    return value[:_LONGEST].strip() if type(value) is str else ""


def _is_harmless(value: str) -> bool:
    """Whether the value is a placeholder such as `<your key>`, or only the place where a secret is kept."""
    if _LOCATION.fullmatch(value):
        # A random part makes it a secret after all: a webhook's URL holds a key, and a base64 key may start with `/`.
        return not any(random_runs(value)) or os.path.lexists(value)
    return bool(_PLACEHOLDER.fullmatch(value))


def random_runs(text: str) -> Iterator[str]:
    """The parts of `text` that look random. One made of words and numbers, like sales/Report2024_final, does not."""
    for run in _RUN.findall(text):
        is_words = all(map(_WORD_OR_NUMBER.fullmatch, re.split("[_/-]", run)))
        if not is_words and (_mixes_letters_and_digits(run) or (len(run) >= 32 and "_" not in run)):
            yield run


def may_be_a_password(value: str) -> bool:
    """Whether a value looks like a password. It is for a setting in a secret file whose name gives no hint."""
    is_mixed = _RUN.fullmatch(value) and _mixes_letters_and_digits(value)
    return bool(is_mixed) and not (_IDENTIFIER.fullmatch(value) or _is_harmless(value))


def _mixes_letters_and_digits(text: str) -> bool:
    return sum(map(str.isdigit, text)) >= 2 and any(map(str.isalpha, text))
