"""The providers that we know, with their default models and key variables, and the address of each."""

import hashlib
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ipy_agent.core.errors import AgentError


@dataclass(frozen=True)
class Provider:
    label: str
    base_url: str = ""
    url_variable: str = ""  # the SDK's own variable for the address
    key_variables: tuple[str, ...] = ()
    models: tuple[str, ...] = ()  # The first is the default. Users may name any other id too.
    needs_key: bool = False
    sdk: str = "openai"


# With no model set, the first provider here that has a key is used.
CATALOG = {
    "anthropic": Provider(
        "Anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("claude-opus-5-6", "claude-opus-5-5", "claude-sonnet-5-6", "claude-haiku-5-5", "claude-fable-5-2"),
        needs_key=True,
        sdk="anthropic",
    ),
    "openai": Provider(
        "OpenAI",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        ("gpt-6.2-sol", "gpt-6.3-astra", "gpt-6.1-terra", "gpt-6-luna"),
        needs_key=True,
    ),
    "gemini": Provider(
        "Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        models=("gemini-3.8-flash",),
        needs_key=True,
    ),
    "groq": Provider(
        "Groq",
        "https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        models=("openai/gpt-oss-120b", "openai/gpt-oss-20b"),
        needs_key=True,
    ),
    "ollama": Provider("Ollama", "http://localhost:11434/v1", "OLLAMA_HOST", ("OLLAMA_API_KEY",), sdk="httpx2"),
    "compatible": Provider("the compatible server", key_variables=("IPY_AGENT_COMPATIBLE_KEY",)),
    "local": Provider("the local model"),
}

WORKSPACE_VARIABLE = "ANTHROPIC_WORKSPACE_ID"
OLLAMA_WINDOW_VARIABLE = "OLLAMA_CONTEXT_LENGTH"
PROVIDERS = tuple(CATALOG)
KEY_VARIABLES = tuple(variable for provider in CATALOG.values() for variable in provider.key_variables)


@dataclass(frozen=True)
class Connection:
    """The user's settings that say how providers are reached."""

    endpoints: Mapping[str, str]
    workspace: Path
    tool_protocol: str = "native"
    cache_ttl: str = "5m"
    effort: str = ""
    client: object | None = None  # the user's own SDK client, sync or async, which we never close
    refused: frozenset[str] = frozenset()  # digests of the keys and hosts in a .env that the user refused

    def client_for(self, provider: str) -> object | None:
        """The user's own client, if it is from the SDK that serves this provider."""
        if self.client is None:
            return None
        packages = {base.__module__.partition(".")[0] for base in type(self.client).__mro__}
        if "anthropic" in packages:
            return self.client if provider == "anthropic" else None
        if "openai" in packages:
            return self.client if provider in ("openai", "compatible") else None
        kind = type(self.client).__name__
        raise AgentError(f"The client must come from the anthropic or the openai package, not be a {kind}.")

    def address_variables(self) -> list[str | None]:
        """The current values of the variables that say where requests go. A change opens the model again."""
        names = [*map(url_variable, CATALOG), *(known.url_variable for known in CATALOG.values())]
        return [os.environ.get(name) for name in [*names, OLLAMA_WINDOW_VARIABLE, WORKSPACE_VARIABLE]]

    def base_url(self, provider: str) -> str:
        known = CATALOG[provider]
        names = (url_variable(provider), known.url_variable)
        from_variables = [url_in(name, os.environ.get(name, "")) for name in names]
        usable = [url for url in from_variables if url and digest(host_of(url.strip())) not in self.refused]
        url = (self.endpoints.get(provider) or next(iter(usable), known.base_url)).strip().rstrip("/")
        if not url.startswith(("http://", "https://")) or not host_of(url):
            raise AgentError(
                f"There is no valid address for {known.label}. Set {url_variable(provider)}, or "
                f'Agent.endpoints["{provider}"], to a URL such as {known.base_url or "http://localhost:8000/v1"}.'
            )
        # Ollama's address may be given with or without /v1.
        return f"{url.removesuffix('/v1')}/v1" if provider == "ollama" else url


@dataclass(frozen=True)
class ApiKey:
    value: str = field(default="", repr=False)
    origin: str = ""  # for the user; it completes "the key from ..."
    variable: str = ""  # its name in the environment or in a .env file
    dotenv: Path | None = None  # the .env file that holds it, even if `load_dotenv()` has copied it to the environment
    workspace: str = ""  # the id of the Anthropic workspace to act in, for a key that is tied to a person


@dataclass(frozen=True)
class Endpoint:
    """One model at one address, with all that is needed to call it."""

    provider: str
    model_id: str
    base_url: str
    key: ApiKey = ApiKey()
    client: Any = None  # the user's own SDK client, which replaces the address and the key
    silence_seconds: float | None = None  # how long to wait for the next event, if not the usual time
    effort: str = ""  # the `effort` setting, which each adapter maps to what its model takes

    @property
    def label(self) -> str:
        return CATALOG[self.provider].label

    @property
    def host(self) -> str:
        return host_of(self.base_url)


def local_is_installed() -> bool:
    return all(find_spec(name) for name in ("xllamacpp", "gguf", "huggingface_hub", "openai"))


def digest(value: str) -> str:
    return hashlib.sha256(value.encode("utf-8", "replace")).hexdigest()


def url_variable(provider: str) -> str:
    return f"IPY_AGENT_{provider.upper()}_URL"


def url_in(variable: str, value: str) -> str:
    """The URL that an address variable stands for. Ollama lets OLLAMA_HOST leave out the scheme, host or port."""
    if variable != "OLLAMA_HOST" or not (value := value.strip().strip("\"'")):
        return value
    if "://" not in value:
        host, slash, path = value.partition("/")
        if host.count(":") > 1 and "[" not in host:
            host = f"[{host}]"
        port = "" if re.search(r":\d+$", host) else ":11434"
        value = "https://ollama.com" if value == "ollama.com" else f"http://{host}{port}{slash}{path}"
    # The variable also tells the server where to listen. "Everywhere" is not an address that Windows can connect to.
    return re.sub(r"://(0\.0\.0\.0|\[::\])?(?=[:/]|$)", "://localhost", value, count=1)


def host_of(url: str) -> str:
    """The host and port, without any password in the URL. Empty if the URL is malformed."""
    try:
        parts = urlsplit(url)
        return parts.netloc.rpartition("@")[2] if parts.hostname and parts.port != 0 else ""
    except ValueError:
        return ""


def is_loopback(url: str) -> bool:
    name = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return address.is_loopback or address.is_unspecified
