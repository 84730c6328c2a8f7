"""From a model's name to a model. Adapters are imported only when one is opened."""

from importlib.util import find_spec

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.model import Model, Profile
from ipy_agent.providers.catalog import CATALOG
from ipy_agent.providers.connection import Connection, Endpoint, host_of
from ipy_agent.providers.keys import KEY_PATTERN, Key, find_key, require_own_address
from ipy_agent.providers.listing import served_models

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
    if provider == "local":  # It has a tool protocol of its own.
        from ipy_agent.providers.local import LocalModel

        return LocalModel(model_id)
    model = _remote_model(_endpoint(provider, model_id, connection), connection)
    if connection.tool_protocol == "text":
        from ipy_agent.providers.text_protocol import TextProtocol

        return TextProtocol(model)
    return model


def require_usable(full_name: str, connection: Connection) -> None:
    """Raises AgentError for a missing key or package, at no cost in imports."""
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
        names += [f"{provider}:{model_id}" for model_id in served_models(provider, connection)]
    usable = [name for name in names if find_spec(CATALOG[name.partition(":")[0]].sdk)]
    return [*usable, "local"] if _local_is_installed() else usable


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
    if _local_is_installed():
        return "local"
    raise AgentError(NO_MODEL)


def _local_is_installed() -> bool:
    from ipy_agent.providers.local import is_installed

    return is_installed()


def _endpoint(provider: str, model_id: str, connection: Connection) -> Endpoint:
    known = CATALOG[provider]
    if client := connection.client_for(provider):
        return Endpoint(provider, model_id, str(getattr(client, "base_url", "")), client=client)
    if not find_spec(known.sdk):
        raise AgentError(f"{provider}:{model_id} needs the {known.sdk} package: {install_hint(known.sdk)}.")
    key = find_key(provider, connection) or Key("", "")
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
    return Endpoint(provider, model_id, connection.base_url(provider), key.value, key.origin)


def _remote_model(endpoint: Endpoint, connection: Connection) -> Model:
    from ipy_agent.providers.anthropic import Messages
    from ipy_agent.providers.chat_completions import ChatCompletions
    from ipy_agent.providers.prices import context_window
    from ipy_agent.providers.remote import Adapter, RemoteModel
    from ipy_agent.providers.responses import Responses

    adapter: Adapter
    if endpoint.provider == "anthropic":
        adapter = Messages(endpoint, connection.cache_ttl)
    elif endpoint.provider == "openai":
        adapter = Responses(endpoint)
    else:
        adapter = ChatCompletions(endpoint)
    name = f"{endpoint.provider}:{endpoint.model_id}"
    return RemoteModel(adapter, Profile(name, _destination(endpoint), context_window(endpoint)))


def _destination(endpoint: Endpoint) -> str:
    known = CATALOG[endpoint.provider]
    usual = known.needs_key and endpoint.host == host_of(known.base_url)
    place = known.label if usual else f"{known.label} at {endpoint.host}"
    sentence = f"Your prompts and what the agent reads go to {place} ({endpoint.model_id})"
    if endpoint.client:
        return f"{sentence}, through your {type(endpoint.client).__name__} client."
    return f"{sentence}, with the key from {endpoint.key_origin}." if endpoint.api_key else f"{sentence}."
