"""How a tool is declared: as a typed generator function that yields what it is about to do, and then does it.

The code after the `yield` runs only if the executor lets that action through. The docstring is what the model
reads, and the signature is the schema. The positional-only first parameter is the `Context`, hidden from the model.
"""

import inspect
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pydantic

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action, Host, Todo
from ipy_agent.core.messages import Image
from ipy_agent.core.model import ToolSpec
from ipy_agent.data import EVERYTHING, KnownNames, Sharing
from ipy_agent.kernel.scratch import Scratch
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import KernelNotebook
from ipy_agent.safety.paths import PathRules
from ipy_agent.safety.redaction import Redactor
from ipy_agent.safety.sandbox import Sandbox
from ipy_agent.tools.text_files import SeenFiles
from ipy_agent.undo.files.trash import Trash
from ipy_agent.undo.recorder import Recorder


@dataclass(frozen=True)
class CellOutcome:
    """How the agent's latest run of a cell ended."""

    source: str
    error: str = ""  # its name
    line: int = 0  # where the cell stopped, or 0 if that is not known


@dataclass(frozen=True)
class Context:
    """What a tool is given to work with. `Session.executor` makes one for each turn."""

    frontend: Host
    shell: Shell
    scratch: Scratch  # the names that run_python has bound in this turn
    notebook: KernelNotebook
    mode: str
    paths: PathRules
    redactor: Redactor
    known_names: KnownNames
    recorder: Recorder
    trash: Trash
    python: str  # the one that commands use
    environment: Callable[[], dict[str, str]]  # of commands
    sandbox: Sandbox
    check_command: str
    seen_files: SeenFiles
    seen_cells: dict[tuple[tuple[Path, ...], str], str]  # each cell's source when the model last saw all of it
    todos: list[Todo]
    last_inserted: dict[str, str] = field(default_factory=dict)  # by `path`, once the model has placed a cell itself
    cells_run: dict[str, CellOutcome] = field(default_factory=dict)  # in this turn, by id, the latest last
    small_model: bool = False
    pending: tuple[Action, ...] = ()  # while a call is planned for a question: those that will run before it

    @property
    def values(self) -> bool:
        """Whether data values may reach the model."""
        return self.redactor.shares_values

    @property
    def room(self) -> int:
        """How many characters of a result may be content, with the rest left for notes."""
        return self.redactor.result_limit - 400

    def mask(self, text: str) -> str:
        """The executor masks every result. A tool must also mask text before it cuts it, which could split a secret."""
        return self.redactor.text(text)

    def sharing(self) -> Sharing:
        """What the model may be told of the variables as they are now. Call it on the main thread."""
        return EVERYTHING if self.values else self.known_names.sharing()


@dataclass(frozen=True)
class Output:
    """`text` and `images` are for the model; `summary` (a few words) and `findings` are for the user.

    `schema_text` is what the model gets instead when no data values may be shared. Without it, it gets nothing.
    """

    text: str
    summary: str = ""
    images: tuple[Image, ...] = ()
    failed: bool = False
    schema_text: str | None = None
    findings: tuple[str, ...] = ()
    cell_id: str = ""  # as in ToolResult

    @classmethod
    def plain(cls, text: str, summary: str = "") -> "Output":
        """For text that holds no data values."""
        return cls(text, summary, schema_text=text)

    def headed(self, line: str) -> "Output":
        return replace(
            self, text=f"{line}\n{self.text}", schema_text=self.schema_text and f"{line}\n{self.schema_text}"
        )

    def noting(self, note: str) -> "Output":
        if not note:
            return self
        return replace(
            self, text=f"{self.text}\n[{note}]", schema_text=self.schema_text and f"{self.schema_text}\n[{note}]"
        )

    def reporting(self, *notes: str) -> "Output":
        """Like `noting`, but the user sees the notes too."""
        return replace(self.noting(" ".join(notes)), findings=(*self.findings, *notes))


Steps = Generator[Action, None, Output]


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    start: Callable[[Any, dict[str, Any]], Steps]  # takes the context and the model's arguments
    # For a call that stands for several, which are judged, shown and recorded one by one: their arguments, by name.
    split: Callable[[Any, dict[str, Any]], dict[str, dict[str, Any]]] = lambda _context, _arguments: {}


def tool_from(function: Callable[..., Steps], split: Callable[..., dict[str, dict[str, Any]]] | None = None) -> Tool:
    spec, validate = describe(function)
    tool = Tool(spec, lambda context, arguments: function(context, **validate(arguments)))
    return replace(tool, split=lambda context, arguments: split(context, **validate(arguments))) if split else tool


def finish(steps: Steps) -> Output:
    """Run a tool from its `yield` to its end."""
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
    return ToolSpec(name, description, _trimmed(model.model_json_schema())), validate


def _trimmed(schema: Any) -> Any:
    """Leave out what costs tokens and tells the model nothing: titles, empty defaults and "or null"."""
    if isinstance(schema, list):
        return [_trimmed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            plain[key] = {name: _trimmed(member) for name, member in value.items()}
        elif key == "anyOf" and len(value) == 2 and value[1] == {"type": "null"}:
            plain |= _trimmed(value[0])
        elif key in ("default", "enum"):
            if value not in (None, ""):
                plain[key] = value
        elif key != "title" and (key, value) != ("additionalProperties", False):
            plain[key] = _trimmed(value)
    return plain
