"""Tool schemas in the forms that providers take. Arguments are still validated against the original."""

from typing import Any

COMBINERS = ("anyOf", "oneOf", "allOf")
BASIC_KEYWORDS = {
    "type",
    "description",
    "enum",
    "required",
    "default",
    "minimum",
    "maximum",
    "minItems",
    "maxItems",
}


def with_object_root(schema: dict[str, Any]) -> dict[str, Any]:
    """The root must be a plain object, so alternatives there are merged into one that allows them all."""
    properties: dict[str, Any] = {}
    for branch in (branch for combiner in COMBINERS for branch in schema.get(combiner, [])):
        properties |= _resolved(branch, schema).get("properties", {})
    root = {key: value for key, value in schema.items() if key not in COMBINERS}
    return root | {"type": "object", "properties": properties | schema.get("properties", {})}


def for_gemini(schema: dict[str, Any]) -> dict[str, Any]:
    """Only the basic keywords, with references written out."""

    def simplify(node: Any, inside: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(node, dict):
            return {}
        if reference := node.get("$ref"):
            if reference in inside:  # A recursive type cannot be written out.
                return {"type": "object"}
            node, inside = _resolved(node, schema), (*inside, reference)
        simple = {key: value for key, value in node.items() if key in BASIC_KEYWORDS}
        if "const" in node:
            simple["enum"] = [node["const"]]
        if "properties" in node:
            simple["properties"] = {name: simplify(child, inside) for name, child in node["properties"].items()}
        if node.get("type") == "array":
            simple["items"] = simplify(node.get("items"), inside)
        if branches := [simplify(branch, inside) for combiner in COMBINERS for branch in node.get(combiner, [])]:
            simple["anyOf"] = branches
        return simple

    return simplify(schema, ())


def _resolved(node: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    definitions = root.get("$defs") or root.get("definitions") or {}
    target: dict[str, Any] = definitions.get(node.get("$ref", "").rpartition("/")[2], {})
    return target | node
