"""Reading the calls that a model wrote."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import replace

from ipy_agent.core.messages import Reply, ToolCall
from ipy_agent.core.model import Request

QUOTED_CHARACTERS = 200


def read_call(call_id: str, name: str, arguments: str) -> ToolCall:
    """Unreadable arguments are stored as {}, because some servers refuse a history that holds them."""
    try:
        # Not strict, since models put real line breaks inside strings.
        value = json.loads(arguments.strip() or "{}", strict=False)
        if isinstance(value, str):  # encoded twice
            value = json.loads(value, strict=False)
        json.dumps(value, allow_nan=False)  # Python reads NaN, but it could never be sent back.
    except (ValueError, RecursionError) as error:
        problem = f"The arguments are not valid JSON ({error}). They began: {arguments[:QUOTED_CHARACTERS]}"
        return ToolCall(call_id, name, {}, problem)
    if value is None or isinstance(value, dict):
        return ToolCall(call_id, name, value or {})
    return ToolCall(call_id, name, {}, "The arguments must be a JSON object that maps names to values.")


def with_unique_ids(calls: Iterable[ToolCall], request: Request) -> tuple[ToolCall, ...]:
    """Some servers leave ids empty, or number the calls of every reply from zero."""
    used = {""} | {call.id for m in request.messages if isinstance(m, Reply) for call in m.calls}
    unique = []
    for call in calls:
        unique.append(replace(call, id=secrets.token_hex(5)[:9]) if call.id in used else call)
        used.add(unique[-1].id)
    return tuple(unique)
