"""A failed request: what went wrong, whether to retry it (as after a 429), and what to tell the user if not."""

import json
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from ipy_agent.core.errors import AgentError, ContextOverflow, PlanLimit, Refusal
from ipy_agent.core.events import TICK, Frontend, Notice, Waiting
from ipy_agent.core.text import capitalised
from ipy_agent.providers.registry import Endpoint, is_loopback, url_variable

MAX_ATTEMPTS = 6
MAX_ATTEMPTS_AFTER_SILENCE = 2  # Each of these has already cost the whole timeout.
MAX_ATTEMPTS_UNREACHABLE = 3
FIRST_DELAY_SECONDS = 1.0  # doubled after each attempt
MAX_RETRY_AFTER_SECONDS = 60
MAX_QUOTED_CHARACTERS = 400
KEY_FRAGMENT = 8  # A word that shares this many characters in a row with the key is masked.
_JITTER = random.SystemRandom()  # The `random` module's own generator is the user's, who may have seeded it.

# The causes that no retry can mend. Many servers answer 400, 429 or 500 to all of these, and one status may have
# several causes, so the error's code or text decides first.
Cause = Literal[
    "too_long",
    "plan_limit",
    "daily_quota",
    "spend_limit",
    "bad_key",
    "no_credit",
    "retention",
    "declined",
    "no_workspace",
    "no_model",
    "no_tools",
    "unparsable",
]
CAUSE_BY_STATUS: dict[int, Cause] = {413: "too_long", 401: "bad_key", 402: "no_credit"}
# One request that exceeds a whole minute's tokens. Groq answers 413, and OpenAI 429.
PLAN_LIMIT = r"request too large.{0,300}tokens per min.{0,20}limit (\d{1,12}), requested (\d{1,12})"
CAUSE_PATTERNS: dict[Cause, str] = {
    "plan_limit": PLAN_LIMIT,
    "daily_quota": r"PerDayPer",  # Gemini may ask for a wait of seconds even then.
    "spend_limit": r"spend_limit_(reached|exceeded)|reached your .{0,30}usage limits",
    "too_long": (
        r"prompt (is )?too long|context_length_exceeded|maximum context length|exceed_context_size"
        r"|exceeds? (the )?(available )?context|exceeds the maximum number of tokens|context size has been exceeded"
    ),
    "no_workspace": r"anthropic-workspace-id",
    "bad_key": r"authentication_error|invalid_api_key|api key not valid|valid api key",
    "no_credit": r"insufficient_quota|billing_error|credit balance",
    "retention": r"data retention|requires data sharing",  # The second is Google Cloud's wording.
    "declined": r"content_filter|content filtering policy",
    "no_model": r"model_not_found|model_decommissioned",
    "no_tools": r"does not support tools|enable-auto-tool-choice|--jinja|support tool use|tool calling. is not",
    "unparsable": r"failed to parse|output that does not match the expected",  # llama.cpp's, with a 500 every time
}
# An error in the middle of a stream has no status, so its type says whether it is temporary.
TEMPORARY = r"overloaded|api_error|server_error|rate_limit|timeout|unavailable"
POINTS_AT_HISTORY = r"\b(messages|input|contents)[.\[]\d"  # such as "messages.3.content.0: …"
LARGER_CONTEXT = {
    "ollama": "ask for a larger window, if the model has one, with `%env OLLAMA_CONTEXT_LENGTH=64000`",
    "compatible": "start the server with a larger context",
}

Kind = Literal[
    "rejected",  # The provider said what was wrong.
    "unreachable",  # No connection was made.
    "silent",  # The provider stopped sending.
    "broken",  # The reply ended early or was garbled.
    "wrong_address",  # What answered is not this API.
    "missing_package",  # The user's client needs a package that is not installed.
    "unexpected",
]


@dataclass(eq=False)
class Failure(Exception):
    """One failed attempt, in the same form for every provider and SDK."""

    kind: Kind
    message: str = ""
    status: int = 0  # the HTTP status; 0 for an error in the middle of a stream
    details: Mapping[str, Any] = field(default_factory=dict, repr=False)  # the provider's error object
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def mentions(self, pattern: str) -> bool:
        """Whether the provider's own error codes or text match. Messages that we wrote never do."""
        if self.kind != "rejected":
            return False
        codes = self.values("type", "code", "error_code", "status", "quotaId")
        return bool(re.search(pattern, " ".join([*codes, self.message]), re.IGNORECASE))

    def values(self, *names: str) -> list[str]:
        """What the error object holds under these names, itself or in its details, which Google sends as a list."""
        inner = _objects(self.details.get("details"))
        sources = [self.details, *inner, *(each for detail in inner for each in _objects(detail.get("violations")))]
        return [str(source[name]) for source in sources for name in names if source.get(name)]

    @property
    def cause(self) -> Cause | None:
        named = (cause for cause, pattern in CAUSE_PATTERNS.items() if self.mentions(pattern))
        if cause := next(named, None) or CAUSE_BY_STATUS.get(self.status):
            return cause
        return "no_model" if self.status == 404 and self.mentions("model") else None

    def quote(self, endpoint: Endpoint) -> str:
        """The message on one short line, without the key or any piece of it."""
        words = self.message[: 4 * MAX_QUOTED_CHARACTERS].split()
        text = " ".join("[key]" if _shows_key(word, endpoint.key.value) else word for word in words).rstrip(".")
        return text if len(text) <= MAX_QUOTED_CHARACTERS else text[:MAX_QUOTED_CHARACTERS] + "…"


def from_error_body(body: object, status: int = 0, headers: Mapping[str, str] | None = None) -> Failure:
    """Read a provider's error, which may be wrapped in a list, in "error", or in both."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    details = body if isinstance(body, dict) else {"message": body}
    message = str(details.get("message") or details.get("detail") or "")
    if not message and any(details.values()):  # A body of unknown shape is quoted whole.
        message = json.dumps(details, ensure_ascii=False, default=str)
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"  # OpenRouter puts the upstream provider's message here.
    if status < 300:
        codes = (details.get("status_code"), details.get("code"))
        status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), 0)
    return Failure("rejected", message, status, details, headers or {})


def from_exception(error: Exception) -> Failure:
    """The failure for an SDK's exception. Each SDK has its own copy of the classes, so they are told by name."""
    if isinstance(error, Failure):
        return error
    classes = {kind.__name__ for raised in (error, error.__cause__) for kind in type(raised).__mro__}
    if classes & {"ConnectError", "ConnectTimeout", "ProxyError"}:
        return Failure("unreachable", str(error.__cause__ or error) or "no answer")
    if classes & {"APITimeoutError", "TimeoutException"}:
        return Failure("silent")
    if classes & {"APIConnectionError", "TransportError"}:
        return Failure("broken", "the connection broke")
    if "JSONDecodeError" in classes:
        return Failure("broken", "the reply was garbled")
    if "APIError" in classes:
        response = getattr(error, "response", None)
        status, headers = (response.status_code, response.headers) if response is not None else (0, {})
        return from_error_body(getattr(error, "body", None), status, headers)
    kind: Kind = "missing_package" if isinstance(error, ModuleNotFoundError) else "unexpected"
    return Failure(kind, f"{type(error).__name__}: {error}")


def ended_early() -> Failure:
    return Failure("broken", "the reply ended early")


def missing_call() -> Failure:
    return Failure("broken", "the reply announced a call and held none")


def malformed_call() -> Failure:
    return Failure("broken", "the model wrote a malformed call")


def unknown_stop(reason: object) -> Failure:
    return Failure("unexpected", f"the reply stopped for an unexpected reason, {reason}")


def wait_to_retry(failure: Failure, attempt: int, endpoint: Endpoint, frontend: Frontend) -> None:
    """Tell the user why, and wait until the next attempt is due. Raises AgentError if there is to be none."""
    attempts = _attempts_allowed(failure, endpoint)
    if attempt >= attempts:
        raise _error_for_user(failure, endpoint)
    delay = _retry_after(failure)
    if delay is None:
        delay = FIRST_DELAY_SECONDS * 2 ** (attempt - 1) * _JITTER.uniform(0.75, 1)
    elif delay > MAX_RETRY_AFTER_SECONDS:
        raise AgentError(
            f"{summary(failure, endpoint)}. It asks for a wait of {delay:,.0f} s: try again then, "
            "or choose another model with `%agent /model`."
        )
    plan = f"Retrying in {math.ceil(delay)} s (attempt {attempt + 1} of {attempts})."
    frontend.show(Notice(f"{summary(failure, endpoint)}. {plan}", "warning"))
    frontend.show(Waiting("Waiting to retry"))
    deadline = time.monotonic() + delay
    while (left := deadline - time.monotonic()) > 0:
        frontend.tick()
        time.sleep(min(TICK, left))


def _attempts_allowed(failure: Failure, endpoint: Endpoint) -> int:
    match failure.kind:
        case "unreachable":
            return 1 if is_loopback(endpoint.base_url) else MAX_ATTEMPTS_UNREACHABLE
        case "silent":
            return MAX_ATTEMPTS_AFTER_SILENCE
        case "broken":
            return MAX_ATTEMPTS
    if failure.cause or failure.headers.get("x-should-retry") == "false":
        return 1
    if failure.status in (408, 409, 429) or failure.status >= 500:
        return MAX_ATTEMPTS
    return MAX_ATTEMPTS if not failure.status and failure.mentions(TEMPORARY) else 1


def _retry_after(failure: Failure) -> float | None:
    """The seconds that the provider asks us to wait."""
    headers = failure.headers
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    # Gemini sends no header. Its `retryDelay` is rounded down, and its message has the exact wait.
    waits = [*failure.values("retryDelay"), *re.findall(r"retry in (\S+)", failure.message)]
    return max((float(match[1]) for wait in waits if (match := re.match(r"(\d{1,9}(\.\d+)?)s", wait))), default=None)


def _error_for_user(failure: Failure, endpoint: Endpoint) -> AgentError:
    who, provider, model = capitalised(endpoint.label), endpoint.provider, endpoint.model_id
    quote = f" ({failure.quote(endpoint)})" if failure.message else ""
    match failure.cause:
        case "plan_limit" if counts := re.search(PLAN_LIMIT, failure.message, re.IGNORECASE):
            return PlanLimit(
                f"Your plan with {endpoint.label} allows {model} {int(counts[1]):,} tokens a minute, and one request "
                f"needed {int(counts[2]):,}.\nUpgrade the plan, offer fewer tools with the `tools` setting, "
                "or choose another model with `%agent /model`."
            )
        case "declined":
            return Refusal(f"{summary(failure, endpoint)}.")
        case "too_long":
            limit = failure.details.get("n_ctx")
            reason = f"the limit is {limit} tokens" if limit else failure.quote(endpoint)
            larger = LARGER_CONTEXT.get(provider, "choose a model with a larger context")
            return ContextOverflow(
                f"The conversation is too long for {model} ({reason}). Start afresh with `%agent /reset`, or {larger}."
            )
        case "bad_key" if endpoint.client:
            return AgentError(f"{who} did not accept your client's credentials. Renew them and try again.")
        case "bad_key":  # The provider's message is not quoted, because it may echo part of the key.
            problem = f"did not accept the key from {endpoint.key.origin}" if endpoint.key.origin else "wants a key"
            return AgentError(f"{who} {problem}. Give it a valid one with `%agent /setkey {provider}`.")
        case "no_workspace":
            client = "Give your client the header `anthropic-workspace-id`"
            remedy = client if endpoint.client else "Set ANTHROPIC_WORKSPACE_ID to the id of yours"
            return AgentError(f"{summary(failure, endpoint)}. {remedy}, from Settings → Workspaces in the Console.")
        case "no_credit":
            return AgentError(
                f"Your account with {endpoint.label} is out of credit{quote}. "
                "Top it up, or choose another provider with `%agent /model`."
            )
        case "spend_limit":  # The provider's words say which limit it is, and when it lifts.
            return AgentError(
                f"Your account with {endpoint.label} is at its spending limit{quote}. "
                "Have the limit raised, wait until it lifts, or choose another provider with `%agent /model`."
            )
        case "daily_quota":
            return AgentError(
                f"Your plan with {endpoint.label} has no quota left for {model} today{quote}. "
                "Upgrade the plan, or choose another model with `%agent /model`."
            )
        case "no_model":
            remedy = f"Fetch it with `ollama pull {model}`" if provider == "ollama" else "Check the name"
            return AgentError(
                f"{who} has no model {model} for you{quote}. {remedy}, or see the choices with `%agent /model`."
            )
    if failure.kind == "unreachable" and provider == "ollama":
        return ollama_is_down(endpoint)
    return AgentError(". ".join(filter(None, [summary(failure, endpoint), _remedy(failure, endpoint)])) + ".")


def ollama_is_down(endpoint: Endpoint) -> AgentError:
    return AgentError(f"Ollama is not answering at {endpoint.host}. Start it with `ollama serve`.")


def summary(failure: Failure, endpoint: Endpoint) -> str:
    """What happened, as a sentence without its full stop."""
    who, message = capitalised(endpoint.label), failure.quote(endpoint)
    match failure.kind:
        case "rejected":
            status = f" {failure.status}" if failure.status else ""
            return f"{who} answered with error{status}" + (f": {message}" if message else "")
        case "unreachable":
            return f"Could not reach {endpoint.label} at {endpoint.host} ({message})"
        case "silent":
            return f"{who} stopped answering"
    return f"The request to {endpoint.label} failed: {message}"


def _remedy(failure: Failure, endpoint: Endpoint) -> str:
    """The next step, or "" if none is known to help."""
    address = "its address" if endpoint.client else f"its address ({url_variable(endpoint.provider)})"
    if failure.kind == "missing_package":
        return "Install what the client needs, such as `anthropic[bedrock]`, with this kernel's Python"
    if failure.cause == "no_tools":
        return 'Teach it to call tools in its text with `%config Agent.tool_protocol = "text"`'
    if failure.cause == "retention":
        example = ", such as claude-opus-5-5," if endpoint.provider == "anthropic" else ""
        return f"Have that setting changed, or choose a model without this rule{example} with `%agent /model`"
    if failure.kind == "unreachable":
        return f"Check {'that it is running' if is_loopback(endpoint.base_url) else 'your network'}, and {address}"
    if failure.kind == "wrong_address" or failure.status in (404, 405) or 300 <= failure.status < 400:
        return f"Check the model's name, and {address}"
    if _attempts_allowed(failure, endpoint) > 1:
        return "Try again later, or choose another model with `%agent /model`"
    if failure.cause == "unparsable":
        return 'If it happens again, try `%config Agent.tool_protocol = "text"`, or start afresh with `%agent /reset`'
    if failure.mentions(POINTS_AT_HISTORY):
        return "If it happens again, start afresh with `%agent /reset`"
    return ""


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _shows_key(word: str, key: str) -> bool:
    if len(key) < KEY_FRAGMENT:  # So short a key is a placeholder, and would match ordinary words.
        return False
    pieces = (word[start : start + KEY_FRAGMENT] for start in range(len(word) - KEY_FRAGMENT + 1))
    return any(piece in key for piece in pieces) or key[-4:] in re.findall(r"[*.…]([\w-]{4})\b", word)
