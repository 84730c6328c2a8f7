"""Turns a name such as `anthropic:claude-opus-5-6` into a model, picks the default, and lists the usable ones.

The code for each kind of model is imported only when one is opened, which keeps `%load_ext` quick.
"""

import json
from dataclasses import replace
from importlib.util import find_spec

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.model import Model, Profile
from ipy_agent.providers.keys import KEY_PATTERN, find_key, require_own_address
from ipy_agent.providers.registry import CATALOG, ApiKey, Connection, Endpoint, host_of, is_loopback, local_is_installed

LISTING_SECONDS = 1.0
MAX_LISTING_BYTES = 5_000_000
MAX_MODELS_LISTED = 50  # A router serves hundreds.
HOSTED = [name for name, provider in CATALOG.items() if provider.needs_key]
PROVIDER_BY_PREFIX = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini"}
NO_MODEL = f"""No model is set up yet. Any one of these will do:
  • Run `%agent /setkey` and paste an Anthropic key (or `/setkey openai`, `gemini` or `groq`).
  • Set ANTHROPIC_API_KEY before you start Jupyter.
  • With Ollama running, choose one of its models: `%agent /model ollama:NAME`.
  • For a small model on this machine, with no key, {install_hint("local")}."""


def resolve_model(name: str, connection: Connection) -> str:
    """The full name for what the user wrote: nothing, a provider, or `provider:id`."""
    provider, _, model_id = (name.strip() or _default_provider(connection)).partition(":")
    provider, model_id = provider.lower(), model_id.strip()
    if provider not in CATALOG:
        guess = PROVIDER_BY_PREFIX.get(provider.partition("-")[0])
        raise AgentError(
            f"{name!r} does not name a model. Write PROVIDER:ID, with one of {', '.join(CATALOG)}."
            + (f" Did you mean {guess}:{name.strip()}?" if guess else "")
        )
    if model_id:
        return f"{provider}:{model_id}"
    if provider == "local":
        return provider
    if not CATALOG[provider].models:
        raise AgentError(f"Say which model {CATALOG[provider].label} is to run, as {provider}:ID.")
    return f"{provider}:{CATALOG[provider].models[0]}"


def open_model(full_name: str, connection: Connection) -> Model:
    """Nothing is contacted or started until the first reply. The key is read now."""
    provider, _, model_id = resolve_model(full_name, connection).partition(":")
    if provider == "local":  # It has its own way to call tools, so `tool_protocol` does not apply.
        from ipy_agent.providers.local_model import LocalModel

        return LocalModel(model_id)
    model = _remote_model(replace(_endpoint(provider, model_id, connection), effort=connection.effort), connection)
    if connection.tool_protocol == "text":
        from ipy_agent.providers.text_tools import TextTools

        return TextTools(model)
    return model


def require_usable(full_name: str, connection: Connection) -> None:
    """Raise AgentError if the model's key or package is missing. Unlike `open_model`, this imports nothing."""
    provider, _, model_id = full_name.partition(":")
    if provider != "local":
        _endpoint(provider, model_id, connection)


def usable_models(connection: Connection, *, ask_servers: bool = True) -> list[str]:
    """Names to offer: those with a key or a client, those that a server lists, and the local model."""
    names = [
        f"{provider}:{model_id}"
        for provider in HOSTED
        if connection.client_for(provider) or find_key(provider, connection)
        for model_id in CATALOG[provider].models
    ]
    for provider in ("ollama", "compatible") if ask_servers else ():
        names += [f"{provider}:{model_id}" for model_id in _served_models(provider, connection)]
    usable = [name for name in names if find_spec(CATALOG[name.partition(":")[0]].sdk)]
    return [*usable, "local"] if local_is_installed() else usable


def _default_provider(connection: Connection) -> str:
    for provider in HOSTED:
        if connection.client_for(provider):
            return provider
    # A key in a cloned folder's .env must not draw requests away from the user's own provider.
    from_workspace = []
    for provider in HOSTED:
        if key := find_key(provider, connection):
            if not key.dotenv:
                return provider
            from_workspace.append(provider)
    if from_workspace:
        return from_workspace[0]
    if local_is_installed():
        return "local"
    raise AgentError(NO_MODEL)


def _served_models(provider: str, connection: Connection) -> list[str]:
    """The models that a server lists, or none if it does not answer at once. Asks without an SDK, to be quick."""
    from http.client import HTTPException
    from urllib.request import ProxyHandler, Request, build_opener

    try:
        url = connection.base_url(provider)
        request = Request(f"{url}/models")
        if key := find_key(provider, connection):
            require_own_address(provider, key, connection)
            request.add_unredirected_header("Authorization", f"Bearer {key.value}")
        opener = build_opener(ProxyHandler({} if is_loopback(url) else None))
        with opener.open(request, timeout=LISTING_SECONDS) as response:
            listing = json.loads(response.read(MAX_LISTING_BYTES))
        return sorted(model["id"] for model in listing["data"])[:MAX_MODELS_LISTED]
    except (AgentError, OSError, HTTPException, ValueError, LookupError, TypeError):
        return []


def _endpoint(provider: str, model_id: str, connection: Connection) -> Endpoint:
    known = CATALOG[provider]
    if client := connection.client_for(provider):
        return Endpoint(provider, model_id, str(getattr(client, "base_url", "")), client=client)
    if not find_spec(known.sdk):
        raise AgentError(f"{provider}:{model_id} needs the {known.sdk} package: {install_hint(known.sdk)}.")
    key = find_key(provider, connection) or ApiKey()
    if known.needs_key and not key.value:
        raise AgentError(
            f"There is no key for {known.label}. Run `%agent /setkey {provider}`, "
            f"or set {known.key_variables[0]} before you start Jupyter."
        )
    if key.value and not KEY_PATTERN.fullmatch(key.value):
        raise AgentError(
            f"The key from {key.origin} holds a space or a special character. "
            f"Correct it, or run `%agent /setkey {provider}`."
        )
    require_own_address(provider, key, connection)
    return Endpoint(provider, model_id, connection.base_url(provider), key)


def _remote_model(endpoint: Endpoint, connection: Connection) -> Model:
    from ipy_agent.providers.anthropic import AnthropicMessages
    from ipy_agent.providers.openai_chat import ChatCompletions
    from ipy_agent.providers.openai_responses import OpenAIResponses
    from ipy_agent.providers.prices import context_window

    profile = Profile(f"{endpoint.provider}:{endpoint.model_id}", _destination(endpoint), context_window(endpoint))
    if endpoint.provider == "anthropic":
        return AnthropicMessages(endpoint, profile, connection.cache_ttl)
    if endpoint.provider == "openai":
        return OpenAIResponses(endpoint, profile)
    return ChatCompletions(endpoint, profile)


def _destination(endpoint: Endpoint) -> str:
    """The sentence that tells the user who gets their data, and with which key."""
    known = CATALOG[endpoint.provider]
    usual = known.needs_key and endpoint.host == host_of(known.base_url)
    place = known.label if usual else f"{known.label} at {endpoint.host}"
    sentence = f"Your prompts and what the agent reads go to {place} ({endpoint.model_id})"
    if endpoint.client:
        return f"{sentence}, through your {type(endpoint.client).__name__} client."
    return f"{sentence}, with the key from {endpoint.key.origin}." if endpoint.key.value else f"{sentence}."
