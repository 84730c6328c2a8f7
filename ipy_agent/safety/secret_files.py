"""Finding and reading secret files, so that their values can be masked wherever they turn up."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ipy_agent.core.fileio import parse_dotenv, read_settings_file
from ipy_agent.safety.paths import holds_secrets, resolve, secret_file_names

MAX_FOLDERS, MAX_ENTRIES, MAX_FILES = 2_000, 50_000, 200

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


class _Listing(NamedTuple):
    changed: int
    folders: list[str]
    secret_files: list[Path]
    entries: int


class SecretFiles:
    """A folder is listed again, and a file read again, only after it has changed."""

    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}
        self._noticed: list[Path] = []
        self._states: dict[Path, tuple[int, int]] = {}

    def notice(self, text: str) -> None:
        """Adds the secret files that code, a command or its output names, wherever they are."""
        paths = {path: re.split(r"[/\\]", path)[-1] for path in _PATH.findall(text)}
        names = set(secret_file_names(paths.values()))
        for path, name in paths.items():
            may_be_in_secret_folder = "/." in path or "\\." in path or path.startswith(".")
            if name in names or (may_be_in_secret_folder and holds_secrets(Path(path))):
                file = resolve(path)
                if os.path.isfile(file) and file not in self._noticed:  # noqa: PTH113 (false for a name too long)
                    self._noticed = [*self._noticed[-MAX_FILES:], file]

    def changed(self, workspace: Path) -> Iterator[tuple[list[tuple[str, str]], str]]:
        """Of each file that is new or changed: its named values, and the text in which to look for others."""
        for file in [*self._noticed, *self._under(str(workspace))]:
            with suppress(OSError):
                status = file.stat()
                if self._states.get(file) != (state := (status.st_mtime_ns, status.st_size)):
                    self._states[file] = state
                    yield _contents(file)

    def _under(self, workspace: str) -> list[Path]:
        """Nearest first. The current folder counts too, though not what is below it."""
        listings: dict[str, _Listing] = {}
        folders, entries = [workspace], 0
        for folder in folders:  # The list grows.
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

    def _listing(self, folder: str) -> _Listing:
        changed = os.stat(folder).st_mtime_ns  # noqa: PTH116 (a Path for each folder doubles the time)
        if (known := self._listings.get(folder)) and known.changed == changed:
            return known
        with os.scandir(folder) as scan:
            entries = list(islice(scan, MAX_ENTRIES // 2))
        names = [entry.name for entry in entries]
        is_environment = "pyvenv.cfg" in names or "conda-meta" in names
        folders = [] if is_environment else [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
        secret: Iterable[str] = names if holds_secrets(Path(folder, "any")) else secret_file_names(names)
        return _Listing(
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
    elif len(text.split()) == 1 and not settings:  # The file is the key.
        settings = [("secret", text)]
    return settings, text.replace("\\n", "\n")
