"""Searching the user's secret files and variables for values that `Secrets` should mask.

The search runs after every cell and every tool call, which is why it is limited and remembers what it has read.
"""

import functools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ipy_agent.core.fileio import parse_dotenv, read_settings_file
from ipy_agent.core.introspection import ancestry, instance_dict, members, module_name
from ipy_agent.safety.paths import holds_secrets, resolve
from ipy_agent.safety.secret_names import Suspicion, secret_file_names, suspicion_of

MAX_FOLDERS, MAX_ENTRIES, MAX_FILES = 2_000, 50_000, 200  # in the workspace, shallowest first
MAX_ITEMS = 200  # of one dict, object or file
_MAX_NESTED = 3_000  # items of all the dicts and objects in the kernel
_MAX_DEPTH = 4  # of dicts and objects inside each other


# Secret files

# A name and its value, double-quoted, single-quoted or bare, as JSON, YAML, TOML, INI and Python write them.
SETTING = re.compile(
    r"""(?<![\w.-])([A-Za-z_][\w.-]{0,100})(?:["']\]?|: str)?[ \t]*[=:][ \t]*"""
    r"""(?:"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)'|(?![\w.]+[(\[])([^\s{\[(]++))"""
)
_NETRC = re.compile(r"\b(password)[ \t]+([^\s=:]\S*)")
_PGPASS = re.compile(r"^(?:[^:\s]+:){4}(.+)", re.M)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*")
_PUBLIC = re.compile(r"known_hosts|authorized_keys|\.pub$")
_NOT_THE_USERS = frozenset(".git node_modules site-packages __pycache__ .cache".split())
_PATH = re.compile(r"[\w~./\\-]{4,500}")


class _SearchedFolder(NamedTuple):
    changed: int  # its modification time when it was listed
    folders: list[str]
    secret_files: list[Path]
    entries: int


class SecretFiles:
    """Finds and reads secret files. A folder is listed again, and a file read again, only after it has changed."""

    def __init__(self) -> None:
        self._listings: dict[str, _SearchedFolder] = {}
        self._noticed: list[Path] = []
        self._states: dict[Path, tuple[int, int]] = {}

    def notice(self, text: str) -> None:
        """Also search the secret files that `text` (code, a command or its output) names, wherever they are."""
        paths = {path: re.split(r"[/\\]", path)[-1] for path in _PATH.findall(text)}
        names = set(secret_file_names(paths.values()))
        for path, name in paths.items():
            may_be_in_secret_folder = "/." in path or "\\." in path or path.startswith(".")
            if name in names or (may_be_in_secret_folder and holds_secrets(Path(path))):
                file = resolve(path)
                if os.path.isfile(file) and file not in self._noticed:  # noqa: PTH113 (Path.is_file can raise.)
                    self._noticed = [*self._noticed[-MAX_FILES:], file]

    def changed(self, workspace: Path) -> Iterator[tuple[list[tuple[str, str]], str]]:
        """For each secret file that is new or changed: its names and values, and text that may hold further keys."""
        for file in [*self._noticed, *self._under(str(workspace))]:
            with suppress(OSError):
                status = file.stat()
                if self._states.get(file) != (state := (status.st_mtime_ns, status.st_size)):
                    self._states[file] = state
                    yield _contents(file)

    def _under(self, workspace: str) -> list[Path]:
        """The secret files directly in the current folder, then those of the workspace, shallowest first."""
        listings: dict[str, _SearchedFolder] = {}
        folders, entries = [workspace], 0
        for folder in folders:  # Subfolders are appended as they are found.
            if len(listings) >= MAX_FOLDERS or entries >= MAX_ENTRIES:
                break
            with suppress(OSError):
                listings[folder] = listing = self._listing(folder)
                folders += listing.folders
                entries += listing.entries
        with suppress(OSError):
            here = str(Path.cwd())
            listings = {here: listings.get(here) or self._listing(here), **listings}
        self._listings = listings
        return [file for listing in listings.values() for file in listing.secret_files][:MAX_FILES]

    def _listing(self, folder: str) -> _SearchedFolder:
        changed = os.stat(folder).st_mtime_ns  # noqa: PTH116 (a Path for each folder doubles the time)
        if (known := self._listings.get(folder)) and known.changed == changed:
            return known
        with os.scandir(folder) as scan:
            entries = list(islice(scan, MAX_ENTRIES // 2))
        names = [entry.name for entry in entries]
        is_environment = "pyvenv.cfg" in names or "conda-meta" in names
        folders = [] if is_environment else [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
        secret: Iterable[str] = names if holds_secrets(Path(folder, "any")) else secret_file_names(names)
        return _SearchedFolder(
            changed,
            [entry.path for entry in folders if entry.name not in _NOT_THE_USERS],
            [Path(folder, name) for name in secret if not _PUBLIC.search(name)],
            len(entries),
        )


def _contents(file: Path) -> tuple[list[tuple[str, str]], str]:
    text = read_settings_file(file)
    if "\0" in text:
        return [], ""
    if ".env" in file.name.lower():
        return list(parse_dotenv(text).items()), ""
    text = _CERTIFICATE.sub("", text)
    settings = [(name, "".join(spellings)) for name, *spellings in SETTING.findall(text)] + _NETRC.findall(text)
    if file.name == ".pgpass":
        settings += [("password", password) for password in _PGPASS.findall(text)]
    elif len(text.split()) == 1 and not settings:  # The whole file is one key.
        settings = [("secret", text)]
    return settings, text.replace("\\n", "\n")


# The user's variables

# Matches `name = getpass(` and the like in a cell, after which `name` holds a secret whatever it is called.
FROM_A_VAULT = re.compile(
    r"\b(\w{1,100}) *= *[\w.]{0,100}(?:getpass|get_password|get_secret|(?:secrets|userdata)\.get)\("
)
# Only objects and classes from these modules are looked into: the user's own, and those that may hold settings.
_HOLDS_SETTINGS = re.compile(r"__main__|^(types|argparse)$|config|settings|secret|cred|keys")


def suspect_variables(variables: Mapping[str, object]) -> Iterator[tuple[Suspicion, object]]:
    """The values whose names suggest a secret: first the variables, newest first, then the items inside them."""
    waiting: deque[tuple[list[tuple[Any, object]], Suspicion, int]] = deque()
    waiting.append((list(variables.items())[::-1], Suspicion.NONE, 0))
    room = _MAX_NESTED
    while waiting:
        items, inherited, depth = waiting.popleft()
        for name, value in items:
            suspicion = suspicion_of(name) or inherited
            if type(value) is str or type(value) is bytes or type(value) is int:
                if suspicion:
                    yield suspicion, value
            elif (room > 0 or (suspicion and not depth)) and depth < _MAX_DEPTH and (inner := _items(value)):
                room -= len(inner)
                waiting.append((inner, min(suspicion, Suspicion.LIKELY), depth + 1))


def _items(value: Any) -> list[tuple[Any, object]]:
    """The names and values inside a container or settings object, read without running any of the user's code."""
    cls = type(value)
    if cls is list or cls is tuple:
        return [(None, item) for item in value[:3]]
    if issubclass(cls, dict):
        return list(islice(dict.items(value), MAX_ITEMS))
    if issubclass(cls, type):  # such as `class Config: PASSWORD = …`
        bases = [base for base in ancestry(value) if _holds_settings(module_name(base))]
        return list(islice((item for base in bases for item in members(base).items()), MAX_ITEMS))
    module = instance_dict(value).get("__name__") if cls is ModuleType else module_name(cls)
    if type(module) is str and _holds_settings(module):
        return list(islice(instance_dict(value).items(), MAX_ITEMS))
    return []


@functools.lru_cache(maxsize=1024)
def _holds_settings(module: str) -> bool:
    return bool(_HOLDS_SETTINGS.search(module))
