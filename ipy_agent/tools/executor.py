"""Taking a call through validation, the gate and the tool, and turning whatever happens into a result."""

import re
from collections.abc import Mapping
from contextlib import nullcontext

from ipy_agent.core import interrupts
from ipy_agent.core.errors import Refused, ToolError
from ipy_agent.core.events import Action, Checklist, ToolFinished, ToolStarted
from ipy_agent.core.messages import INTERRUPTED, ToolCall, ToolResult
from ipy_agent.core.text import bounded, clip
from ipy_agent.safety.permissions import Gate
from ipy_agent.safety.secrets import MASK
from ipy_agent.tools.base import Context, Output, Steps, Tool, finish
from ipy_agent.tools.catalog import built_in_tools

_KEPT = 2_100_000  # characters of a result, all searched for secrets. A command's output and its notes fit.
_SEARCHED = 100_000  # characters
_PATH_OF_A_MATCH = re.compile(r"^([^\s:]{4,500}):", re.MULTILINE)


class Toolbox:
    def __init__(self, tools: Mapping[str, Tool], context: Context, gate: Gate) -> None:
        self.specs = [tool.spec for tool in tools.values()]
        self._tools = tools
        self._context = context
        self._gate = gate

    def run(self, call: ToolCall) -> ToolResult:
        return self._run(call, self._tools)

    def attach(self, call: ToolCall) -> ToolResult:
        """Read what the user attached, whichever tools the model is offered."""
        return self._run(call, built_in_tools())

    def _run(self, call: ToolCall, tools: Mapping[str, Tool]) -> ToolResult:
        frontend = self._context.frontend
        action: Action | None = None
        output, todos = Output(""), tuple(self._context.todos)
        result = ToolResult(call.id, INTERRUPTED, "interrupted")
        try:
            frontend.tick()
            steps = self._start(call, tools)
            action = self._context.recorder.warned(_without_masks(next(steps), call), self._context.paths)
            frontend.show(ToolStarted(call, action))
            self._gate.check(action)
            output = self._context.recorder.perform(action, lambda: _perform(action, steps))
            text = bounded(output.text, _KEPT)
            result = ToolResult(call.id, text, "failed" if output.failed else "ok", output.images, output.schema_text)
        except Refused as refusal:
            result = ToolResult(call.id, str(refusal), "declined")
        except ToolError as error:
            result = ToolResult(call.id, str(error), "failed", schema_text=str(error))
        except Exception as error:
            kind = f"{call.name} failed. {type(error).__name__}"
            result = ToolResult(call.id, f"{kind}: {error}", "failed", schema_text=kind)
        finally:
            # The call may have set, written or read a new secret.
            self._context.learn_secrets(_mentions(call, result), self._context.scratch.values)
            if action is None:
                frontend.show(ToolStarted(call, None))
            frontend.show(ToolFinished(result, output.summary, output.findings))
        if todos != tuple(self._context.todos):
            frontend.show(Checklist(tuple(self._context.todos)))
        return result

    def _start(self, call: ToolCall, tools: Mapping[str, Tool]) -> Steps:
        if call.name not in tools:
            raise ToolError(f"There is no tool called {call.name}. The tools are: {', '.join(tools)}.")
        if call.problem:
            raise ToolError(f"{call.problem}\nSend the call again as valid JSON.")
        return tools[call.name].start(self._context, call.arguments)


def _perform(action: Action, steps: Steps) -> Output:
    """Reading and the user's code can be stopped anywhere. A change to a file, or a command, stops at a tick."""
    with interrupts.stoppable() if action.effect in ("read", "code") else nullcontext():
        return finish(steps)


def _mentions(call: ToolCall, result: ToolResult) -> str:
    """Where a call may name a secret file that it has read: its arguments, and the `path:` of a match by grep."""
    if result.status not in ("ok", "failed"):
        return ""
    matches = _PATH_OF_A_MATCH.findall(clip(result.text, _SEARCHED))
    return "\n".join([*(str(argument)[:_SEARCHED] for argument in call.arguments.values()), *set(matches)])


def _without_masks(action: Action, call: ToolCall) -> Action:
    """Code that holds the mask would write it, or send it, in place of the real value."""
    if MASK in str(call.arguments) and MASK in f"{action.command}{action.code}":
        raise ToolError(f"{MASK} stands for a value that you cannot see. Have the code read it from where it is kept.")
    return action
