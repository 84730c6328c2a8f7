"""Asking Ollama or a compatible server which models it has, quickly and without an SDK."""

import json

from ipy_agent.core.errors import AgentError
from ipy_agent.providers.connection import Connection, is_loopback
from ipy_agent.providers.keys import find_key, require_own_address

LOOK_SECONDS = 1.0
MAX_LISTING_BYTES = 5_000_000
MAX_MODELS = 50  # a router serves hundreds


def served_models(provider: str, connection: Connection) -> list[str]:
    """Empty if the provider has no address that its key may go to, or does not answer at once."""
    from http.client import HTTPException
    from urllib.request import ProxyHandler, Request, build_opener

    try:
        url = connection.base_url(provider)
        request = Request(f"{url}/models")
        if key := find_key(provider, connection):
            require_own_address(provider, key, connection)
            request.add_unredirected_header("Authorization", f"Bearer {key.value}")
        opener = build_opener(ProxyHandler({} if is_loopback(url) else None))
        with opener.open(request, timeout=LOOK_SECONDS) as response:
            listing = json.loads(response.read(MAX_LISTING_BYTES))
        return sorted(model["id"] for model in listing["data"])[:MAX_MODELS]
    except (AgentError, OSError, HTTPException, ValueError, LookupError, TypeError):
        return []
