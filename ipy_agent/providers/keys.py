"""Where a provider's API key comes from (/setkey, a variable, the saved keys, a .env or Colab), and saving one."""

import importlib
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Frontend, Notice, Question
from ipy_agent.core.fileio import dotenv_files, read_dotenv, settings_folder, write_atomically
from ipy_agent.providers.registry import (
    CATALOG,
    KEY_VARIABLES,
    WORKSPACE_VARIABLE,
    ApiKey,
    Connection,
    digest,
    host_of,
    url_in,
    url_variable,
)

FORMAT_VERSION = 1
KEY_PATTERN = re.compile(r"[!-~]{1,8192}")  # what an HTTP header can carry
WORKSPACE_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,100}")
MAX_WORKSPACE_QUESTIONS = 3
SAVED = "your saved keys"
COLAB = "Colab's Secrets"

# Keys saved in this kernel. They outrank the variables, which a user cannot easily change without a restart.
_saved_here: dict[tuple[Path, str], str] = {}
_from_colab: dict[str, str] = {}  # by variable


@dataclass(frozen=True)
class FromDotenv:
    """A key or an address from a .env file. The user must agree to it, since the file may have come with a clone."""

    file: Path
    what: str  # a description for the user, which never holds a whole key
    digest: str


def find_key(provider: str, connection: Connection) -> ApiKey | None:
    usable = (
        key for key in _candidates(provider, connection) if not (key.dotenv and digest(key.value) in connection.refused)
    )
    return (key := next(usable, None)) and with_workspace(provider, key)


def read_colab_secrets(model_name: str, connection: Connection, frontend: Frontend) -> None:
    """If no other key serves this model, ask Colab's page for one. That can take 10 seconds, so only a turn calls it.

    It asks at each turn, since the user may have corrected the secret or withdrawn the notebook's access.
    """
    named = model_name.partition(":")[0].strip().lower()
    wanted = [name for name, known in CATALOG.items() if known.needs_key and named in ("", name)]
    for provider in wanted:
        if connection.client_for(provider) or ((key := find_key(provider, connection)) and key.origin != COLAB):
            return
    userdata = importlib.import_module("google.colab.userdata")
    for variable in (variable for provider in wanted for variable in CATALOG[provider].key_variables):
        value = ""
        try:
            with interrupts.allowed():
                value = userdata.get(variable).strip()
        except userdata.SecretNotFoundError:
            pass
        except userdata.NotebookAccessError:
            frontend.show(Notice(f"{variable} is in {COLAB}. To use it, turn on its notebook access.", "warning"))
        except Exception:  # The page timed out or sent an error. A key that it gave earlier still serves.
            if not any(_from_colab.values()):
                frontend.show(Notice(f"{COLAB} could not be read, since the page did not give them.", "warning"))
            return
        _from_colab[variable] = value
        if value:
            return


def where_to_set(variable: str) -> str:
    """Where the user can set a key's variable, completing "you can ..."."""
    if "google.colab" in sys.modules:
        return f"add {variable} to {COLAB}, which are read when you send a prompt"
    return f"set {variable} before you start Jupyter"


def with_workspace(provider: str, key: ApiKey) -> ApiKey:
    """`key` with its workspace id. One saved with this key outranks the variable, which may be for another key."""
    if provider != "anthropic":
        return key
    sources = [os.environ, read_dotenv(key.dotenv) if key.dotenv else {}]
    ids = [source.get(WORKSPACE_VARIABLE, "").strip() for source in sources]
    with suppress(AgentError):
        ids.insert(0, _read_saved(keys_path(), "workspaces").get(digest(key.value), ""))
    return replace(key, workspace=next(filter(WORKSPACE_PATTERN.fullmatch, ids), ""))


def ask_for_workspace(frontend: Frontend, refused: str) -> str:
    """Ask for a workspace id. Empty unless the answer has the form of one, since anything else might be a key."""
    why = "Anthropic did not take that workspace id" if refused else "This key is tied to a person, not to a workspace"
    title = f"{why}. Paste the id (wrkspc_…) from Settings → Workspaces in the Claude Console"
    text = frontend.ask(Question(title, secret=True, asks_for="Workspace id")).text.strip()
    return text if WORKSPACE_PATTERN.fullmatch(text) and not text.startswith("sk-") else ""


def save_workspace(key: str, workspace: str) -> None:
    """Save the workspace id under the key's digest, so that a key from a variable is not written down."""
    _save("workspaces", digest(key), workspace, WORKSPACE_VARIABLE)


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


def require_own_address(provider: str, key: ApiKey, connection: Connection) -> None:
    """Raise if the address is from a .env file and the key is not. A cloned folder must not redirect the user's key."""
    file = _dotenv_of_address(provider, connection) if key.value else None
    if file and key.value not in read_dotenv(file).values():
        raise AgentError(
            f"{file} would send the key from {key.origin} to {host_of(connection.base_url(provider))}. If you trust "
            f'that address, name it in Agent.endpoints["{provider}"]. Otherwise unset its variable.'
        )


def known_keys(connection: Connection) -> set[str]:
    """Every key that can be found, whether in use or not, so that each can be masked."""
    dotenv = read_dotenv(connection.workspace / ".env")
    values = [source.get(variable, "") for source in (os.environ, dotenv) for variable in KEY_VARIABLES]
    values += [*_saved_here.values(), *_from_colab.values()]
    values += [getattr(connection.client, name, "") for name in ("api_key", "auth_token")]
    with suppress(AgentError):
        values += _read_saved(keys_path()).values()
    return {value.strip() for value in values if isinstance(value, str)} - {""}


def checked_spelling(provider: str, value: str) -> str:
    """The key without the blanks around it. Raises AgentError if it cannot be a key of that provider's."""
    providers = [name for name, known in CATALOG.items() if known.key_variables]
    if provider not in providers:  # The message leaves it out, since it may be a key typed in the wrong place.
        raise AgentError(f"A key can be saved for one of these: {', '.join(providers)}.")
    if not KEY_PATTERN.fullmatch(value.strip()):
        raise AgentError("Nothing was saved: a key is one word of plain ASCII. Copy it again.")
    return value.strip()


def save_key(provider: str, value: str) -> Path:
    """Use this key from now on, here and in later kernels. Returns the file that holds it."""
    value = checked_spelling(provider, value)
    _save("keys", provider, value, CATALOG[provider].key_variables[0])
    _saved_here[keys_path(), provider] = value
    return keys_path()


def _save(section: str, name: str, value: str, variable: str) -> None:
    path = keys_path()
    sections = {each: _read_saved(path, each) for each in ("keys", "workspaces")}
    sections[section][name] = value
    if not sections["workspaces"]:
        del sections["workspaces"]
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            path.chmod(0o600)
        write_atomically(path, f"{json.dumps({'version': FORMAT_VERSION, **sections}, indent=2)}\n".encode(), 0o600)
    except OSError as error:
        raise AgentError(f"Could not write {path} ({error.strerror}). Set {variable} instead.") from None


def keys_path() -> Path:
    return settings_folder() / "keys.json"


def _candidates(provider: str, connection: Connection) -> Iterator[ApiKey]:
    """The provider's keys, in order of precedence."""
    variables, path = CATALOG[provider].key_variables, keys_path()
    if value := _saved_here.get((path, provider)):
        yield ApiKey(value, SAVED)
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            yield ApiKey(value, variable, variable, _dotenv_of_key(variable, value, connection.workspace))
    if value := _read_saved(path).get(provider):
        yield ApiKey(value, SAVED)
    file = connection.workspace / ".env"
    dotenv = read_dotenv(file)
    for variable in variables:
        if value := dotenv.get(variable):
            yield ApiKey(value, f"{variable} in {file}", variable, file)
    for variable in variables:
        if value := _from_colab.get(variable):
            yield ApiKey(value, COLAB, variable)


def _dotenv_of_address(provider: str, connection: Connection) -> Path | None:
    """The .env file from which `load_dotenv()` may have set the provider's address."""
    known, host = CATALOG[provider], host_of(connection.base_url(provider))
    if connection.endpoints.get(provider) or host == host_of(known.base_url):
        return None
    for file in dotenv_files(connection.workspace):
        dotenv = read_dotenv(file)
        for name in (url_variable(provider), known.url_variable):
            # `load_dotenv()` expands ${NAME}, so a value that holds one could have become any address.
            if host == host_of(url_in(name, value := dotenv.get(name, ""))) or "${" in value:
                return file
    return None


def _dotenv_of_key(variable: str, value: str, workspace: Path) -> Path | None:
    """The .env file from which `load_dotenv()` may have set this variable."""
    for file in dotenv_files(workspace):
        if (written := read_dotenv(file).get(variable, "")) == value or "${" in written:
            return file
    return None


def _read_saved(path: Path, section: str = "keys") -> dict[str, str]:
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
        case {"version": int(), "keys": dict()} if isinstance(found := document.get(section, {}), dict):
            if all(isinstance(value, str) for value in found.values()):
                return found
    raise AgentError(f"{path} is damaged. Mend it, or delete it and run `%agent /setkey` again.")
