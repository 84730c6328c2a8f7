"""The settings that say how a provider is reached."""

import hashlib
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ipy_agent.core.errors import AgentError
from ipy_agent.providers.catalog import CATALOG


@dataclass(frozen=True)
class Connection:
    """`client` is a ready SDK client, sync or async. It stays its owner's, and we never close it."""

    endpoints: Mapping[str, str]
    workspace: Path
    tool_protocol: str = "native"
    cache_ttl: str = "5m"
    client: object | None = None
    refused: frozenset[str] = frozenset()  # digests of the keys and hosts from a .env that must not be used

    def client_for(self, provider: str) -> object | None:
        """The ready client, if it is of the kind that serves this provider."""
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
        names = [*map(url_variable, CATALOG), *(known.url_variable for known in CATALOG.values())]
        return [os.environ.get(name) for name in names]

    def base_url(self, provider: str) -> str:
        known = CATALOG[provider]
        from_variables = [os.environ.get(name, "") for name in (url_variable(provider), known.url_variable)]
        usable = [url for url in from_variables if url and digest(host_of(url.strip())) not in self.refused]
        url = (self.endpoints.get(provider) or next(iter(usable), known.base_url)).strip().rstrip("/")
        if not url.startswith(("http://", "https://")) or not host_of(url):
            raise AgentError(
                f"There is no valid address for {known.label}. Set {url_variable(provider)}, or "
                f'Agent.endpoints["{provider}"], to a URL such as {known.base_url or "http://localhost:8000/v1"}.'
            )
        # People know Ollama by its root address, where this API is not served.
        return f"{url}/v1" if provider == "ollama" and not urlsplit(url).path else url


def digest(value: str) -> str:
    return hashlib.sha256(value.encode("utf-8", "replace")).hexdigest()


def url_variable(provider: str) -> str:
    return f"IPY_AGENT_{provider.upper()}_URL"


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


@dataclass(frozen=True)
class Endpoint:
    """One model at one address, with all that is needed to call it."""

    provider: str
    model_id: str
    base_url: str
    api_key: str = field(default="", repr=False)
    key_origin: str = ""
    client: object | None = None
    timeout: float | None = None  # seconds of silence

    @property
    def label(self) -> str:
        return CATALOG[self.provider].label

    @property
    def host(self) -> str:
        return host_of(self.base_url)
