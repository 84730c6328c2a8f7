"""Asks Ollama or a compatible server which models it has, and what they can do. Uses no SDK, to be quick."""

import functools
import json
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from ipy_agent.core.errors import AgentError
from ipy_agent.providers.errors_and_retries import ollama_is_down
from ipy_agent.providers.registry import OLLAMA_WINDOW_VARIABLE, Endpoint, is_loopback, url_variable

ANSWER_SECONDS = 10
MAX_ANSWER_BYTES = 5_000_000
MAX_MODELS_LISTED = 50  # A router serves hundreds.
# Ollama's own default is as little as 4,096 tokens. A model's full window can take tens of gigabytes.
OLLAMA_WINDOW = 32_768
OLDEST_OLLAMA = (0, 12, 6)  # the first that obeys `truncate: false`
MALFORMED = (HTTPException, ValueError, LookupError, TypeError, AttributeError, RecursionError)

_listed: dict[Endpoint, list[str]] = {}
_listing: dict[Endpoint, threading.Thread] = {}


def served_models(server: Endpoint, seconds: float, *, wait_again: bool) -> list[str]:
    """The server's models; Ollama's only if they run on it and can call tools.

    If it takes longer than `seconds`, its last answer is returned, and the new one is kept for the next call.
    Only with `wait_again` does a call wait for a listing that an earlier call began.
    """
    thread = _listing.get(server)
    if not thread or not thread.is_alive():
        thread = threading.Thread(target=_list, args=[server], name="ipy_agent-listing", daemon=True)
        thread.start()
        _listing[server] = thread
    elif not wait_again:
        seconds = 0
    thread.join(seconds)
    return _listed.get(server, [])


def _list(server: Endpoint) -> None:
    names = []
    with suppress(OSError, *MALFORMED):
        if server.provider == "ollama":
            names = [model["name"] for model in _ask_ollama(server, "tags")["models"] if _is_offered(server, model)]
        else:
            names = [model["id"] for model in _ask(server, f"{server.base_url}/models")["data"]]
    _listed[server] = sorted(name for name in names if isinstance(name, str) and name.isprintable())[:MAX_MODELS_LISTED]


def _is_offered(server: Endpoint, model: dict[str, Any]) -> bool:
    if _cloud_host(model["name"], model):  # People choose Ollama to keep their data on the machine.
        return False
    try:
        return "tools" in (model.get("capabilities") or _capabilities(server, model["name"], model.get("digest")))
    except HTTPError:  # One damaged model must not hide the others.
        return False


@functools.lru_cache(maxsize=512)
def _capabilities(server: Endpoint, name: str, _digest: str) -> list[str]:
    """Cached by the model's digest, since Ollama reads the model's file to answer."""
    return list(_ask_ollama(server, "show", model=name).get("capabilities") or [])


@dataclass(frozen=True)
class OllamaModel:
    capabilities: tuple[str, ...]  # such as "tools", "vision" and "thinking"
    window: int  # the tokens to ask for
    cloud_host: str  # where Ollama forwards the requests, or "" if it runs the model itself


def describe_ollama_model(endpoint: Endpoint) -> OllamaModel:
    """Raises AgentError unless a recent enough Ollama is running and has the model."""
    name, version = endpoint.model_id, ""
    try:
        version = _ask_ollama(endpoint, "version")["version"]
        numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
        if (0, 0, 0) < numbers < OLDEST_OLLAMA:  # A build from source calls itself 0.0.0.
            raise AgentError(
                f"Ollama {'.'.join(map(str, numbers))} drops the start of a long conversation without saying so. "
                f"Update it to {'.'.join(map(str, OLDEST_OLLAMA))} or later."
            )
        shown = _ask_ollama(endpoint, "show", model=name)
        cloud_host = _cloud_host(name, shown)
        return OllamaModel(tuple(shown.get("capabilities") or ()), _window(endpoint, shown, cloud_host), cloud_host)
    except HTTPError as error:
        if error.code == 404 and version:
            raise AgentError(
                f"Ollama has no model {name}. Fetch it with `ollama pull {name}`, "
                "or see the choices with `%agent /model`."
            ) from None
        if error.code in (401, 403):
            raise AgentError(
                f"Ollama at {endpoint.host} refused the request ({error.code}). "
                "Give it a valid key with `%agent /setkey ollama`, or run `ollama signin` for a cloud model."
            ) from None
        if version:
            raise AgentError(
                f"Ollama could not read the model {name} (error {error.code}). `ollama show {name}` says why."
            ) from None
    except OSError:
        raise ollama_is_down(endpoint) from None
    except MALFORMED:
        pass
    raise AgentError(
        f"What answers at {endpoint.host} is not Ollama's own API. Check {url_variable('ollama')} and OLLAMA_HOST. "
        "For a server that has only OpenAI's API, use the provider `compatible`."
    )


def _window(endpoint: Endpoint, shown: dict[str, Any], cloud_host: str) -> int:
    facts = shown.get("model_info") or {}
    trained = int(facts.get(f"{facts.get('general.architecture')}.context_length") or 0)
    if cloud_host:
        return trained or OLLAMA_WINDOW
    chosen = os.environ.get(OLLAMA_WINDOW_VARIABLE, "").strip() or "0"
    if not re.fullmatch(r"[0-9]{1,9}", chosen):
        raise AgentError(f"{OLLAMA_WINDOW_VARIABLE} must be a number of tokens, such as 64000. Correct or unset it.")
    # A larger window that the user has given the model, in its Modelfile or by loading it, is kept.
    in_modelfile = re.findall(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
    names, loaded = (endpoint.model_id, f"{endpoint.model_id}:latest"), []
    with suppress(HTTPError):  # ollama.com, and some proxies, do not tell what is loaded.
        running = _ask_ollama(endpoint, "ps")["models"] or []
        loaded = [model.get("context_length") or 0 for model in running if model["name"] in names]
    wanted = int(chosen) or max(OLLAMA_WINDOW, *map(int, in_modelfile), *map(int, loaded), 0)
    return min(wanted, trained or wanted)


def _cloud_host(name: str, facts: dict[str, Any]) -> str:
    if remote := facts.get("remote_host"):
        return str(urlsplit(remote).hostname or remote)
    return "ollama.com" if re.search(r":([^:/]*-)?cloud$", name, re.IGNORECASE) else ""


def ollama_url(server: Endpoint, route: str) -> str:
    """The address of a route of Ollama's own API, which lies beside /v1."""
    parts = urlsplit(server.base_url)
    return f"{parts.scheme}://{server.host}{parts.path.removesuffix('/v1')}/api/{route}"


def _ask_ollama(server: Endpoint, route: str, **body: str) -> Any:
    return _ask(server, ollama_url(server, route), json.dumps(body).encode() if body else None)


def _ask(server: Endpoint, url: str, body: bytes | None = None) -> Any:
    request = Request(url, body, {"Content-Type": "application/json"} if body else {})
    if server.key.value:
        request.add_unredirected_header("Authorization", f"Bearer {server.key.value}")
    opener = build_opener(ProxyHandler({} if is_loopback(url) else None))
    with opener.open(request, timeout=ANSWER_SECONDS) as response:
        return json.loads(response.read(MAX_ANSWER_BYTES))
