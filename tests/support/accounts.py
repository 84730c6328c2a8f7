"""The rules of a provider's account or plan, in the provider's own words and format.

Each wraps a step of the model server's script, and performs it only for a request that the account allows:

    server.always(zero_retention(says("Hello.")))
"""

import re
import time

from tests.support import wire
from tests.support.model_server import Rejects, fails

NEEDS_RETENTION = re.compile(r"claude-(opus-5-6|fable|mythos)")
RETENTION = {
    400: "In order to access this model, your organization or workspace must have data retention enabled.",
    403: "Access to this model requires data sharing to be enabled for publisher 'anthropic'.",
}
GOOGLE = "type.googleapis.com/google.rpc"


def zero_retention(step, status=400):
    """An Anthropic organisation that retains no data. Google's cloud answers with 403, in other words."""
    message = RETENTION[status]
    return lambda request: fails(status, message) if NEEDS_RETENTION.search(request.body["model"]) else step


def own_spend_limit(lifts, scope=""):
    """An Anthropic organisation at a limit that it set. `scope` is "workspace " for a workspace's limit."""
    return fails(400, f"You have reached your specified {scope}API usage limits. You will regain access on {lifts}.")


def tier_spend_limit(lifts):
    """An Anthropic organisation at its tier's monthly cap."""
    error = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    message = f"You have reached your API usage limits. You will regain access on {lifts}."
    return Rejects(429, {"type": "error", "error": error | {"message": message}})


def tokens_per_minute(limit, step, status=413):
    """A plan that rejects any one request above a minute's tokens: Groq with 413, and OpenAI with 429."""

    def check(request):
        if (size := wire.tokens(len(request.raw))) <= limit:
            return step
        message = (
            f"Request too large for model `{request.body['model']}` in organization `org_1` service tier `on_demand` "
            f"on tokens per minute (TPM): Limit {limit}, Requested {size}, please reduce your message size."
        )
        return Rejects(status, wire.openai_error(status, message, "tokens", "rate_limit_exceeded"))

    return check


def gemini_quota(seconds, step, period="Minute"):
    """A quota that is used up until `seconds` after the first request. No header says so."""
    times = []

    def check(_request):
        times.append(time.monotonic())
        if (left := seconds - (times[-1] - times[0])) <= 0:
            return step
        violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier", "quotaValue": "20"}
        details = [
            {"@type": f"{GOOGLE}.QuotaFailure", "violations": [violation]},
            {"@type": f"{GOOGLE}.RetryInfo", "retryDelay": f"{int(left)}s"},
        ]
        message = (
            f"You exceeded your current quota, please check your plan and billing details.\nPlease retry in {left}s."
        )
        error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}
        return Rejects(429, [{"error": error}])

    return check
