"""Finding and saving API keys."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.fileio import dotenv_files, read_dotenv, settings_folder, write_atomically
from ipy_agent.providers.catalog import CATALOG, KEY_VARIABLES
from ipy_agent.providers.connection import Connection, digest, host_of, url_variable

FORMAT_VERSION = 1
KEY_PATTERN = re.compile(r"[!-~]{1,8192}")  # what an HTTP header can carry
SAVED = "your saved keys"

# A key given to this process outranks its variable, which the user cannot change without a restart.
_saved_here: dict[tuple[Path, str], str] = {}


@dataclass(frozen=True)
class Key:
    value: str = field(repr=False)
    origin: str  # completes "the key from ..."
    dotenv: Path | None = None  # the .env that holds it, also if `load_dotenv()` has put it in a variable


@dataclass(frozen=True)
class FromDotenv:
    """A key or an address that a folder supplied, which may be a stranger's."""

    file: Path
    what: str  # for the user; it never holds a whole key
    digest: str


def find_key(provider: str, connection: Connection) -> Key | None:
    usable = (
        key for key in _candidates(provider, connection) if not (key.dotenv and digest(key.value) in connection.refused)
    )
    return next(usable, None)


def from_dotenv(full_name: str, connection: Connection) -> list[FromDotenv]:
    """What a request to this model would take from a .env file."""
    provider = full_name.partition(":")[0]
    if provider == "local" or connection.client_for(provider):
        return []
    found, key = [], find_key(provider, connection)
    if key and key.dotenv:
        ending = f" that ends in {key.value[-4:]}" if len(key.value) >= 16 else ""
        found.append(FromDotenv(key.dotenv, f"a key for {CATALOG[provider].label}{ending}", digest(key.value)))
    if file := _dotenv_of_address(provider, connection):
        host = host_of(connection.base_url(provider))
        found.append(FromDotenv(file, f"the address {host}", digest(host)))
    return found


def require_own_address(provider: str, key: Key, connection: Connection) -> None:
    """Call before a key is sent. After a `load_dotenv()`, a cloned folder could say where the user's own key goes."""
    file = _dotenv_of_address(provider, connection) if key.value else None
    if file and key.value not in read_dotenv(file).values():
        raise AgentError(
            f"{file} would send the key from {key.origin} to {host_of(connection.base_url(provider))}. If you trust "
            f'that address, name it in Agent.endpoints["{provider}"]. Otherwise unset its variable.'
        )


def known_keys(connection: Connection) -> set[str]:
    """Every key that we can see, in use or not, so that none is shown or sent."""
    values = [os.environ.get(variable, "") for variable in KEY_VARIABLES]
    values += [*_saved_here.values(), *_read_dotenv(connection.workspace).values()]
    values += [getattr(connection.client, name, "") for name in ("api_key", "auth_token")]
    with suppress(AgentError):
        values += _read_saved(keys_path()).values()
    return {value.strip() for value in values if isinstance(value, str)} - {""}


def save_key(provider: str, value: str) -> Path:
    """Use this key from now on, here and in later kernels. Returns the file that holds it."""
    takers = [name for name, known in CATALOG.items() if known.key_variables]
    if provider not in takers:  # Not quoted: it may be a key, typed in the wrong place.
        raise AgentError(f"A key can be saved for one of these: {', '.join(takers)}.")
    value = value.strip()
    if not KEY_PATTERN.fullmatch(value):
        raise AgentError("Nothing was saved: a key is one word of plain ASCII. Copy it again.")
    path = keys_path()
    document = {"version": FORMAT_VERSION, "keys": _read_saved(path) | {provider: value}}
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            path.chmod(0o600)
        write_atomically(path, f"{json.dumps(document, indent=2)}\n".encode(), 0o600)
    except OSError as error:
        variable = CATALOG[provider].key_variables[0]
        raise AgentError(f"Could not write {path} ({error.strerror}). Set {variable} instead.") from None
    _saved_here[path, provider] = value
    return path


def keys_path() -> Path:
    return settings_folder() / "keys.json"


def _candidates(provider: str, connection: Connection) -> Iterator[Key]:
    variables = CATALOG[provider].key_variables if provider in CATALOG else ()
    if not variables:
        return
    path = keys_path()
    if value := _saved_here.get((path, provider)):
        yield Key(value, SAVED)
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            yield Key(value, variable, _dotenv_of_key(variable, value, connection.workspace))
    if value := _read_saved(path).get(provider):
        yield Key(value, SAVED)
    dotenv = _read_dotenv(connection.workspace)
    for variable in variables:
        if value := dotenv.get(variable):
            yield Key(value, f"{variable} in {connection.workspace / '.env'}", connection.workspace / ".env")


def _dotenv_of_address(provider: str, connection: Connection) -> Path | None:
    known, host = CATALOG[provider], host_of(connection.base_url(provider))
    if connection.endpoints.get(provider) or host == host_of(known.base_url):
        return None
    for file in dotenv_files(connection.workspace):
        dotenv = read_dotenv(file)
        for name in (url_variable(provider), known.url_variable):
            # `load_dotenv()` expands ${NAME}, so such an address cannot be told from what it became.
            if host == host_of(url := dotenv.get(name, "")) or "${" in url:
                return file
    return None


def _dotenv_of_key(variable: str, value: str, workspace: Path) -> Path | None:
    for file in dotenv_files(workspace):
        if (written := read_dotenv(file).get(variable, "")) == value or "${" in written:
            return file
    return None


def _read_saved(path: Path) -> dict[str, str]:
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise AgentError(f"Could not read {path} ({error.strerror}). Check its permissions.") from None
    except ValueError:
        document = None
    match document:
        case {"version": int(version)} if version > FORMAT_VERSION:
            raise AgentError(f"{path} was written by a newer ipy_agent. Upgrade, or move the file away.")
        case {"version": int(), "keys": dict(keys)} if all(isinstance(key, str) for key in keys.values()):
            return keys
    raise AgentError(f"{path} is damaged. Mend it, or delete it and run `%agent /setkey` again.")


def _read_dotenv(workspace: Path) -> dict[str, str]:
    return {name: value for name, value in read_dotenv(workspace / ".env").items() if name in KEY_VARIABLES}
