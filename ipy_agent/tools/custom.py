"""`@ipy_agent.tool`: checking a user's function when it is declared, and calling it for the model.

`import ipy_agent` loads this file and must stay quick, so the kernel code and pydantic are imported on first use.
"""

from __future__ import annotations

import inspect
import json
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from ipy_agent.core.errors import AgentError

if TYPE_CHECKING:
    from ipy_agent.kernel.capture import Capture, CellOutput
    from ipy_agent.tools.base import Context, Output, Steps, Tool

F = TypeVar("F", bound=Callable[..., Any])

declared: dict[str, Tool] = {}  # by name, for every agent in the process


def tool(function: F) -> F:
    """Offer a function to the model from the next turn on, under the same approvals as Python code.

    It needs a docstring and a type hint on each parameter. Declaring the name again replaces it.
    """
    made = _as_tool(function)
    declared[made.spec.name] = made
    return function


def _as_tool(function: Callable[..., Any]) -> Tool:
    from ipy_agent.core.events import Action
    from ipy_agent.core.text import shorten
    from ipy_agent.tools.base import Tool, describe

    if not inspect.isroutine(function):
        raise AgentError("Put @ipy_agent.tool directly above a `def`, with no arguments.")
    name = function.__name__
    if fault := _fault(function):
        raise AgentError(f"{name} cannot be a tool: {fault}")
    try:
        with warnings.catch_warnings(action="ignore"):  # pydantic warns of a default that JSON cannot hold.
            spec, validate = describe(function)
    except Exception as error:  # Evaluating the user's type hints can raise anything.
        raise AgentError(
            f"{name} cannot be a tool: a model sends JSON, so hints must be such as str, int, float, bool, list, "
            f"dict, Literal or a dataclass. {shorten(str(error).partition('. ')[0], 200)}."
        ) from None

    def start(context: Context, arguments: dict[str, Any]) -> Steps:
        valid = validate(arguments)
        call = f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
        yield Action("code", f"Call {shorten(call)}", call, "python", code=call, scope=f"the tool `{name}`")
        return _run(context, function, valid)

    # A default such as math.inf is not JSON, and would get every request refused.
    return Tool(replace(spec, schema=json.loads(json.dumps(spec.schema), parse_constant=lambda _: None)), start)


def _fault(function: Callable[..., Any]) -> str:
    """Why `function` cannot be a tool, or "" if it can."""
    from ipy_agent.tools.catalog import built_in_tools

    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", function.__name__):
        return "its name must be at most 64 ASCII letters, digits and underscores. Rename it."
    if function.__name__ in (*built_in_tools(), "delegate"):
        return "a built-in tool has that name. Rename it."
    if not (inspect.getdoc(function) or "").strip():
        return "it has no docstring. Write one: it tells the model what the tool is for."
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return "it is a generator. Return a list instead."
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            return f"a model passes arguments by name, which `{parameter.name}` does not allow. Make it a plain one."
        if parameter.annotation is parameter.empty:
            return f"`{parameter.name}` has no type hint. Add one, such as `{parameter.name}: str`."
    return ""


def _run(context: Context, function: Callable[..., Any], arguments: dict[str, Any]) -> Output:
    """Call `function` on the kernel's main thread. The result is what it prints, then what it returns."""
    from ipy_agent.core.events import ToolOutput
    from ipy_agent.kernel.execute import run_nested
    from ipy_agent.kernel.outputs import error_name, read_outputs, without_values
    from ipy_agent.kernel.scratch import run_unrecorded
    from ipy_agent.tools.base import Output

    shell = context.shell

    def call(capture: Capture) -> None:
        value = function(**arguments)
        if inspect.iscoroutine(value):
            value = run_nested(value)
        if isinstance(value, str):
            capture.add({"output_type": "stream", "text": value})
        elif value is not None and (data := shell.display_formatter.format(value)[0]):
            capture.add({"output_type": "display_data", "data": data})

    def call_with_undo() -> list[CellOutput]:
        source = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", "")
        with context.recorder.variables.step("tool()", {"tool": function}):
            return run_unrecorded(
                shell, call, source, lambda text: context.frontend.show(ToolOutput(text)), shell.user_ns
            )

    outputs = context.frontend.on_main(call_with_undo)
    text, pictures = read_outputs(outputs)
    error, nothing = error_name(outputs), "[It returned nothing.]"
    return Output(text or nothing, error, tuple(pictures), bool(error), without_values(outputs) or nothing)
