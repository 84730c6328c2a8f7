"""What a failure means: whether to try again, and what to tell the user if not."""

from ipy_agent.core.errors import AgentError, ContextOverflow
from ipy_agent.providers.connection import Endpoint, is_loopback, url_variable
from ipy_agent.providers.failure import Failure

MAX_ATTEMPTS = 6
MAX_ATTEMPTS_AFTER_SILENCE = 2  # Each of these has already cost the whole timeout.
MAX_ATTEMPTS_UNREACHABLE = 3

OVERFLOW = (
    r"prompt (is )?too long|context_length_exceeded|maximum context length|exceed_context_size"
    r"|exceeds? (the )?(available )?context|exceeds the maximum number of tokens"
    r"|context size has been exceeded"
)
NO_CREDIT = r"insufficient_quota|spend_limit_reached|billing_error|credit balance"
BAD_KEY = r"authentication_error|invalid_api_key|api key not valid|valid api key"
NO_TOOLS = r"does not support tools|enable-auto-tool-choice|--jinja|support tool use|tool calling. is not"
# llama.cpp answers 500 to what it cannot parse, and would do so every time.
HOPELESS = f"{OVERFLOW}|{NO_CREDIT}|{NO_TOOLS}|failed to parse"
PASSING = r"overloaded|api_error|server_error|rate_limit|timeout|unavailable"
LARGER_CONTEXT = {
    "ollama": "restart Ollama with OLLAMA_CONTEXT_LENGTH=64000",
    "compatible": "start the server with a larger context",
}


def attempts_for(failure: Failure, endpoint: Endpoint) -> int:
    """How many times a request that fails this way is worth sending."""
    match failure.kind:
        case "unreachable":
            return 1 if is_loopback(endpoint.base_url) else MAX_ATTEMPTS_UNREACHABLE
        case "silent":
            return MAX_ATTEMPTS_AFTER_SILENCE
        case "broken":
            return MAX_ATTEMPTS
    if failure.mentions(HOPELESS) or failure.headers.get("x-should-retry") == "false":
        return 1
    passing = failure.status in (408, 409, 429) or failure.status >= 500
    return MAX_ATTEMPTS if passing or (not failure.status and failure.mentions(PASSING)) else 1


def summary(failure: Failure, endpoint: Endpoint) -> str:
    """What happened, as a sentence without its full stop."""
    who, said = _sentence(endpoint.label), failure.quote(endpoint.api_key)
    match failure.kind:
        case "unreachable":
            return f"Could not reach {endpoint.label} at {endpoint.host} ({said})"
        case "silent":
            return f"{who} stopped answering"
        case "broken" | "unusable":
            return f"The request to {endpoint.label} failed: {said}"
    status = f" {failure.status}" if failure.status else ""
    return f"{who} answered with error{status}" + (f": {said}" if said else "")


def explain(failure: Failure, endpoint: Endpoint) -> AgentError:
    """The error for the user: the cause, then the remedy."""
    who, provider, model = _sentence(endpoint.label), endpoint.provider, endpoint.model_id
    if failure.status == 413 or failure.mentions(OVERFLOW):
        limit = failure.details.get("n_ctx")
        said = f"the limit is {limit} tokens" if limit else failure.quote(endpoint.api_key)
        larger = LARGER_CONTEXT.get(provider, "choose a model with a larger context")
        return ContextOverflow(
            f"The conversation is too long for {model} ({said}). Start afresh with `%agent /reset`, or {larger}."
        )
    if failure.status == 401 or failure.mentions(BAD_KEY):  # Not quoted: providers echo part of the key.
        if endpoint.client:
            return AgentError(f"{who} did not accept your client's credentials. Renew them and try again.")
        problem = f"did not accept the key from {endpoint.key_origin}" if endpoint.key_origin else "wants a key"
        return AgentError(f"{who} {problem}. Give it a valid one with `%agent /setkey {provider}`.")
    if failure.status == 402 or failure.mentions(NO_CREDIT):
        return AgentError(
            f"Your account with {endpoint.label} is out of credit or at its spending limit. "
            "Top it up, or choose another provider with `%agent /model`."
        )
    if failure.kind == "unreachable" and provider == "ollama":
        return AgentError(f"Ollama is not answering at {endpoint.host}. Start it with `ollama serve`.")
    if failure.mentions(r"model_not_found|model_decommissioned") or (
        failure.status == 404 and failure.mentions("model")
    ):
        remedy = f"Fetch it with `ollama pull {model}`" if provider == "ollama" else "Check the name"
        return AgentError(f"{who} has no model {model} for you. {remedy}, or see the choices with `%agent /model`.")
    return AgentError(f"{summary(failure, endpoint)}. {_remedy(failure, endpoint)}.")


def _remedy(failure: Failure, endpoint: Endpoint) -> str:
    address = "its address" if endpoint.client else f"its address ({url_variable(endpoint.provider)})"
    if failure.kind == "unusable" and failure.message.startswith("ModuleNotFoundError"):
        return "Install what the client needs, such as `anthropic[bedrock]`, with this kernel's Python"
    if failure.mentions(NO_TOOLS):
        return 'Teach it to call tools in its text with `%config Agent.tool_protocol = "text"`'
    if "opus-5-6" in endpoint.model_id and (failure.status == 403 or failure.mentions("retention")):
        return "This model needs 30-day data retention; `%agent /model anthropic:claude-opus-5-5` does not"
    if failure.kind == "unreachable":
        return f"Check {'that it is running' if is_loopback(endpoint.base_url) else 'your network'}, and {address}"
    if failure.status in (404, 405) or 300 <= failure.status < 400:
        return f"Check the model's name, and {address}"
    if attempts_for(failure, endpoint) > 1:
        return "Try again later, or choose another model with `%agent /model`"
    return "If it happens again, start afresh with `%agent /reset`, or try another `%agent /model`"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
