"""Turns a name such as `anthropic:claude-opus-5-6` into a model, picks the default, and lists the usable ones.

The code for each kind of model is imported only when one is opened, which keeps `%load_ext` quick.
"""

from dataclasses import replace
from importlib.util import find_spec

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.model import Model, Profile
from ipy_agent.core.text import capitalised
from ipy_agent.providers.keys import KEY_PATTERN, find_key, require_own_address, where_to_set
from ipy_agent.providers.registry import CATALOG, ApiKey, Connection, Endpoint, host_of, is_loopback, local_is_installed

LISTING_SECONDS = 3.0
GLANCE_SECONDS = 1.0  # for a listing that the user did not ask for. A server that hangs is waited for only once.
MAX_MODELS_NAMED = 5
SMALL_WINDOW = 16_384  # Below this, the full prompt and tools would leave little room.
HOSTED = [name for name, provider in CATALOG.items() if provider.needs_key]
PROVIDER_BY_PREFIX = {"claude": "anthropic", "gpt": "openai", "gemini": "gemini"}
NO_MODEL = f"""No model is set up yet. Any one of these will do:
{{running}}  • Run `%agent /setkey` and paste an Anthropic key (or `/setkey openai`, `gemini` or `groq`).
  • {{variable}}.
{{ollama}}  • For a small model on this machine, with no key, {install_hint("local")}."""
START_OLLAMA = "  • Start Ollama and pull a model that can call tools. `%agent /model` then offers it.\n"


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
    """The key is read now, and Ollama is asked about its model. Nothing else happens until the first reply."""
    provider, _, model_id = resolve_model(full_name, connection).partition(":")
    if provider == "local":  # It has its own way to call tools, so `tool_protocol` does not apply.
        from ipy_agent.providers.local_model import LocalModel

        return LocalModel(model_id)
    endpoint = replace(_endpoint(provider, model_id, connection), effort=connection.effort)
    model, has_tools = _ollama_model(endpoint) if provider == "ollama" else (_remote_model(endpoint, connection), True)
    if connection.tool_protocol == "text" or not has_tools:
        from ipy_agent.providers.text_tools import TextTools

        return TextTools(model)
    return model


def require_usable(full_name: str, connection: Connection) -> None:
    """Raise AgentError if the model's key or package is missing. Unlike `open_model`, this imports nothing."""
    provider, _, model_id = full_name.partition(":")
    if provider != "local":
        _endpoint(provider, model_id, connection)


def usable_models(connection: Connection, *, at_a_glance: bool = False) -> list[str]:
    """Names to offer: those with a key or a client, those that a server lists, and the local model.

    With `at_a_glance`, only servers on this machine are asked, and a slow one is not waited for.
    """
    names = [
        f"{provider}:{model_id}"
        for provider in HOSTED
        if connection.client_for(provider) or find_key(provider, connection)
        for model_id in CATALOG[provider].models
    ]
    usable = [name for name in names if find_spec(CATALOG[name.partition(":")[0]].sdk)]
    usable += _served_models(connection, at_a_glance=at_a_glance)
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
    served = _served_models(connection, at_a_glance=True)
    commands = " or ".join(f"`%agent /model {name}`" for name in served[:MAX_MODELS_NAMED])
    running = f"  • Choose a model that is already served on this machine: {commands}.\n" if served else ""
    has_ollama = any(name.startswith("ollama:") for name in served)
    ollama, hint = "" if has_ollama else START_OLLAMA, where_to_set("ANTHROPIC_API_KEY")
    raise AgentError(NO_MODEL.format(running=running, ollama=ollama, variable=capitalised(hint)))


def _served_models(connection: Connection, *, at_a_glance: bool) -> list[str]:
    from ipy_agent.providers.served_models import served_models

    names = []
    for provider in ("ollama", "compatible"):
        try:
            server = _endpoint(provider, "", replace(connection, client=None))
        except AgentError:
            continue
        if at_a_glance and not is_loopback(server.base_url):
            continue
        seconds = GLANCE_SECONDS if at_a_glance else LISTING_SECONDS
        names += [f"{provider}:{name}" for name in served_models(server, seconds, wait_again=not at_a_glance)]
    return names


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
            f"or {where_to_set(known.key_variables[0])}."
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


def _ollama_model(endpoint: Endpoint) -> tuple[Model, bool]:
    """The model, and whether Ollama can give it tools."""
    from ipy_agent.providers.ollama import OllamaChat
    from ipy_agent.providers.served_models import describe_ollama_model

    facts, destination = describe_ollama_model(endpoint), _destination(endpoint)
    if facts.cloud_host:
        destination += f" This is a cloud model: Ollama sends them on to {facts.cloud_host}."
    profile = Profile(f"ollama:{endpoint.model_id}", destination, facts.window, small=facts.window < SMALL_WINDOW)
    return OllamaChat(endpoint, profile, facts), "tools" in facts.capabilities


def _destination(endpoint: Endpoint) -> str:
    """The sentence that tells the user who gets their data, and with which key."""
    known = CATALOG[endpoint.provider]
    usual = known.needs_key and endpoint.host == host_of(known.base_url)
    place = known.label if usual else f"{known.label} at {endpoint.host}"
    sentence = f"Your prompts and what the agent reads go to {place} ({endpoint.model_id})"
    if endpoint.client:
        return f"{sentence}, through your {type(endpoint.client).__name__} client."
    return f"{sentence}, with the key from {endpoint.key.origin}." if endpoint.key.value else f"{sentence}."
