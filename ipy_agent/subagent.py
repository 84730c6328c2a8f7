"""The `delegate` tool: a second loop with a conversation of its own, which sends back only its report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from ipy_agent.conversation import SentToModel
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Action, Event, Forwarding, Host, Notice, T, ToolFinished, ToolOutput, ToolStarted
from ipy_agent.core.messages import Prompt
from ipy_agent.core.model import Request
from ipy_agent.core.text import GLYPHS, count, shorten
from ipy_agent.loop import History, run_loop
from ipy_agent.model_requests import ModelRequests
from ipy_agent.prompt import kernel_note
from ipy_agent.tools.base import Output, Steps, Tool, tool_from
from ipy_agent.tools.executor import Executor

MAX_STEPS = 25
_SHOWN_LINES = 30
_NOT_OFFERED = ("delegate", "update_todos")
_BRIEF = (
    "Another agent gave you this task, and will see only your last message. "
    "Do just this task, then report what you found or changed, with exact names and figures."
)


@dataclass(frozen=True)
class Subagent:
    """What a subagent shares with the turn that starts it: the model and its budget, the permissions and the tools."""

    requests: ModelRequests
    executor: Executor
    tools: dict[str, Tool]
    system_prompt: str
    max_steps: int
    histories: list[History]  # Each subagent adds its own, as a source for the figures in the turn's answer.

    def as_tool(self) -> Tool:
        return Tool(DELEGATE.spec, lambda _context, arguments: DELEGATE.start(self, arguments))

    def run(self, task: str) -> Output:
        frontend = _LinesInTheCall(self.executor.context.frontend)
        executor = self.executor.for_subagent(frontend)
        tools = {name: tool for name, tool in self.tools.items() if name not in _NOT_OFFERED}
        request = Request(self.system_prompt, [tool.spec for tool in tools.values()], messages=())
        history, steps_before, failed = History(), self.requests.steps, False
        self.histories.append(history)
        note = kernel_note(executor.context, SentToModel(), [])
        history.add(executor.context.redactor.prompt(Prompt(task, f"{note}\n{_BRIEF}")))
        try:
            report = run_loop(
                history,
                next_reply=lambda: self.requests.reply(history, request, frontend),
                run_calls=lambda calls: executor.run_all(calls, tools),
                queued_prompts=list,
                max_steps=min(MAX_STEPS, self.max_steps),
            )
        except AgentError as error:
            lines = frontend.lines[-_SHOWN_LINES:]
            report, failed = "\n".join([f"The subagent did not finish. {error}\nIt did:", *lines]), True
        report = report or "The subagent gave no report."
        steps = count(self.requests.steps - steps_before, "step")
        return Output(report, steps, failed=failed, schema_text=report, findings=tuple(frontend.lines[-_SHOWN_LINES:]))


def delegate(subagent: Subagent, /, task: Annotated[str, Field(min_length=1)]) -> Steps:
    """Give a subagent a self-contained task that needs much reading. It sees only `task`; you get only its report."""
    yield Action("read", f"Delegate: {shorten(task)}", task)  # Each of the subagent's own calls is judged by itself.
    return subagent.run(task)


DELEGATE = tool_from(delegate)  # `Subagent.as_tool` binds it to a turn.


class _LinesInTheCall(Forwarding):
    """Shows each call of a subagent as one line in the output of the `delegate` call."""

    def __init__(self, parent: Host) -> None:
        super().__init__(parent)
        self.lines: list[str] = []
        self._parent = parent
        self._title = ""

    def show(self, event: Event) -> None:
        match event:
            case ToolStarted(call, action):
                self._title = action.title if action else call.title
            case ToolFinished(result, summary):
                self._add(f"{GLYPHS[result.status]} {self._title}  {summary}".rstrip())
            case Notice(text):
                self._add(text)

    def on_main(self, job: Callable[[], T]) -> T:
        return self._parent.on_main(job)

    def take_queued(self) -> list[str]:
        return []  # The user is talking to the main agent.

    def _add(self, line: str) -> None:
        self.lines.append(line)
        self._parent.show(ToolOutput(f"{line}\n"))
