"""The JSON of tools: schemas in the forms that providers accept, and the calls that a model writes.

A schema that is simplified here only guides the model. Arguments are still validated against the original.
"""

import json
import secrets
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ipy_agent.core.messages import Reply, ToolCall
from ipy_agent.core.model import Request

Json = dict[str, Any]

COMBINERS = ("anyOf", "oneOf", "allOf")
QUOTED_CHARACTERS = 200


def with_object_root(schema: Json) -> Json:
    """The schema with a plain object at its root, as providers want. Alternatives there are merged into one."""
    properties: Json = {}
    for branch in (branch for combiner in COMBINERS for branch in schema.get(combiner, [])):
        properties |= _dereferenced(branch, schema).get("properties", {})
    root = {key: value for key, value in schema.items() if key not in COMBINERS}
    return root | {"type": "object", "properties": properties | schema.get("properties", {})}


def with_references_inlined(node: Any, root: Json, inside: tuple[str, ...] = ()) -> Any:
    """`node`, a part of the schema `root`, with each `$ref` replaced by the definition that it names."""
    if isinstance(node, list):
        return [with_references_inlined(item, root, inside) for item in node]
    if not isinstance(node, dict):
        return node
    if not isinstance(reference := node.get("$ref"), str):
        return {key: with_references_inlined(value, root, inside) for key, value in node.items()}
    if reference in inside:  # A recursive type cannot be written out.
        return {"type": "object"}
    return with_references_inlined(_dereferenced(node, root), root, (*inside, reference))


def _dereferenced(node: Json, root: Json) -> Json:
    definitions = root.get("$defs") or root.get("definitions") or {}
    definition: Json = definitions.get(node.get("$ref", "").rpartition("/")[2], {})
    return definition | {key: value for key, value in node.items() if key != "$ref"}


def read_call(call_id: str, name: str, arguments: str) -> ToolCall:
    """Parse a call's arguments. Unreadable ones become {}, because some servers refuse a history that holds them."""
    try:
        # Not strict, since models put real line breaks inside strings.
        value = json.loads(arguments.strip() or "{}", strict=False)
        if isinstance(value, str):  # The model encoded them twice.
            value = json.loads(value, strict=False)
        json.dumps(value, allow_nan=False)  # Python parses NaN, but a history that held it could not be sent.
    except (ValueError, RecursionError) as error:
        problem = f"The arguments are not valid JSON ({error}). They began: {arguments[:QUOTED_CHARACTERS]}"
        return ToolCall(call_id, name, {}, problem)
    if value is None or isinstance(value, dict):
        return ToolCall(call_id, name, value or {})
    return ToolCall(call_id, name, {}, "The arguments must be a JSON object that maps names to values.")


def with_unique_ids(calls: Iterable[ToolCall], request: Request) -> tuple[ToolCall, ...]:
    """Give the calls unique ids. Some servers leave ids empty, or number the calls of every reply from zero."""
    used = {""} | {call.id for m in request.messages if isinstance(m, Reply) for call in m.calls}
    unique = []
    for call in calls:
        unique.append(replace(call, id=secrets.token_hex(5)[:9]) if call.id in used else call)
        used.add(unique[-1].id)
    return tuple(unique)
