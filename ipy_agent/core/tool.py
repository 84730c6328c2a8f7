"""A tool is a typed generator function: it yields what it is about to do, then does it.

The code after the `yield` runs only if the gate lets that action through. The docstring is what the model
reads, and the signature is the schema. Positional-only parameters are ours to supply, and stay hidden.
"""

import inspect
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import Any

import pydantic

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.messages import Image
from ipy_agent.core.model import ToolSpec


@dataclass(frozen=True)
class Output:
    """`text` and `images` are for the model; `summary` (a few words) and `findings` are for the user.

    `bare` is what the model gets instead when no data values may be shared. Without it, it gets nothing.
    """

    text: str
    summary: str = ""
    images: tuple[Image, ...] = ()
    failed: bool = False
    bare: str | None = None
    findings: tuple[str, ...] = ()

    @classmethod
    def plain(cls, text: str, summary: str = "") -> "Output":
        """For text that holds no data values."""
        return cls(text, summary, bare=text)

    def headed(self, line: str) -> "Output":
        return replace(self, text=f"{line}\n{self.text}", bare=self.bare and f"{line}\n{self.bare}")

    def noting(self, note: str) -> "Output":
        if not note:
            return self
        return replace(self, text=f"{self.text}\n[{note}]", bare=self.bare and f"{self.bare}\n[{note}]")


Steps = Generator[Action, None, Output]


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    start: Callable[[Any, dict[str, Any]], Steps]  # takes the context and the model's arguments


def tool_from(function: Callable[..., Steps]) -> Tool:
    spec, validate = describe(function)
    return Tool(spec, lambda context, arguments: function(context, **validate(arguments)))


def finish(steps: Steps) -> Output:
    """Let a tool do what it has announced."""
    try:
        next(steps)
    except StopIteration as done:
        output: Output = done.value
        return output
    raise AssertionError("A tool announces exactly one action.")


def describe(function: Callable[..., Any]) -> tuple[ToolSpec, Callable[[dict[str, Any]], dict[str, Any]]]:
    """Return what the model is told about `function`, and a check of the arguments that it sends."""
    name = function.__name__
    parameters = [
        parameter
        for parameter in inspect.signature(function, eval_str=True).parameters.values()
        if parameter.kind is not parameter.POSITIONAL_ONLY
    ]
    # Aliases, because a parameter may be called `schema` or `copy`, which pydantic keeps for itself.
    fields: dict[str, Any] = {
        f"p{index}": (p.annotation, pydantic.Field(... if p.default is p.empty else p.default, alias=p.name))
        for index, p in enumerate(parameters)
    }
    model = pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
    usage = ", ".join(p.name + ("" if p.default is p.empty else "?") for p in parameters)

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            valid = model.model_validate(arguments)
        except pydantic.ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise ToolError(f"Wrong arguments ({faults}). Call it as {name}({usage}).") from None
        return {p.name: getattr(valid, f"p{index}") for index, p in enumerate(parameters)}

    description = " ".join((inspect.getdoc(function) or "").split())
    return ToolSpec(name, description, _plain(model.model_json_schema())), validate


def _plain(schema: Any) -> Any:
    """Leave out what costs tokens and tells the model nothing: titles, empty defaults and "or null"."""
    if isinstance(schema, list):
        return [_plain(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            plain[key] = {name: _plain(member) for name, member in value.items()}
        elif key == "anyOf" and len(value) == 2 and value[1] == {"type": "null"}:
            plain |= _plain(value[0])
        elif key in ("default", "enum"):
            if value not in (None, ""):
                plain[key] = value
        elif key != "title" and (key, value) != ("additionalProperties", False):
            plain[key] = _plain(value)
    return plain
