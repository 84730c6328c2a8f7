"""Checking a key as it is entered, with a request that costs nothing: the provider's list of models."""

from dataclasses import replace
from importlib.util import find_spec

from ipy_agent.core.errors import AgentError, install_hint
from ipy_agent.core.events import Frontend, Waiting
from ipy_agent.providers.client import list_models
from ipy_agent.providers.errors_and_retries import Failure, summary
from ipy_agent.providers.keys import MAX_WORKSPACE_QUESTIONS, ask_for_workspace, require_own_address, with_workspace
from ipy_agent.providers.registry import CATALOG, ApiKey, Connection, Endpoint

CHECK_SECONDS = 10


def check_key(provider: str, value: str, connection: Connection, frontend: Frontend) -> tuple[str, str]:
    """A sentence on how it went, and any workspace id that the user gave. Raises AgentError if the key is refused."""
    known, key = CATALOG[provider], with_workspace(provider, ApiKey(value, "/setkey"))
    if not find_spec(known.sdk):
        return f"It was not checked, and needs the {known.sdk} package: {install_hint(known.sdk)}.", ""
    try:
        require_own_address(provider, key, connection)
        endpoint = Endpoint(provider, "", connection.base_url(provider), key, silence_seconds=CHECK_SECONDS)
    except AgentError as error:
        return f"It was not checked. {error}", ""
    given = ""
    for questions_left in range(MAX_WORKSPACE_QUESTIONS, -1, -1):
        frontend.show(Waiting("Checking the key"))
        try:
            list_models(endpoint, frontend)
        except Failure as raised:
            failure = raised  # Handled outside, so that no traceback shows the provider's text, key included.
        else:  # Some compatible servers list their models for anyone.
            return "It works." if known.needs_key else "", given
        if failure.cause != "no_workspace" or not questions_left or not (given := ask_for_workspace(frontend, given)):
            break
        endpoint = replace(endpoint, key=replace(key, workspace=given))
    # A restricted key may call a model without being allowed to list them.
    if failure.cause == "bad_key" and not failure.mentions("scope|permission"):
        raise AgentError(f"Nothing was saved: {known.label} refused that key. Copy it again, or make a new one.")
    if failure.cause == "no_workspace":
        return "It also needs the id of a workspace, which the first prompt will ask for.", ""
    return f"It could not be checked. {summary(failure, endpoint)}.", ""
