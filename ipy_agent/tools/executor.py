"""Running one tool call: plan it, decide, ask, record it for undo, run it, and redact its result. Needs no model."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Action, Checklist, Host, Question, ToolFinished, ToolStarted
from ipy_agent.core.messages import INTERRUPTED, FinishedCall, Status, ToolCall, ToolResult
from ipy_agent.core.text import bounded, clip
from ipy_agent.safety.permissions import Ask, Policy, Refuse, decide
from ipy_agent.safety.redaction import learn_secrets
from ipy_agent.safety.secrets import MASK
from ipy_agent.tools.base import Context, Output, Steps, Tool, finish
from ipy_agent.tools.text_files import SeenFiles

_MAX_RESULT = 2_100_000  # characters that are kept, and searched for secrets. A command's output and its notes fit.
_MAX_SEARCHED_FOR_PATHS = 100_000  # characters
_PATH_OF_A_MATCH = re.compile(r"^([^\s:]{4,500}):", re.MULTILINE)


@dataclass(frozen=True)
class Executor:
    context: Context
    policy: Policy
    always_allowed: set[str]  # the session's own set, which an answer of "always" adds to
    unanswered: list[Question] = field(default_factory=list)  # the approvals that nobody was there to give

    def run(self, call: ToolCall, tools: Mapping[str, Tool]) -> FinishedCall:
        """Whatever happens becomes a result that is fit to send to the model. Only an interrupt is raised."""
        context, frontend = self.context, self.context.frontend
        todos = tuple(context.todos)
        action: Action | None = None
        status: Status = "interrupted"
        output = Output(INTERRUPTED)
        try:
            frontend.tick()
            steps, action = self._plan(call, tools)
            frontend.show(ToolStarted(call, action))
            if refusal := self._refusal(action):
                status, output = "declined", Output(refusal)
            else:
                output = context.recorder.record(action, lambda: _perform(action, steps))
                status = "failed" if output.failed else "ok"
        except ToolError as error:
            status, output = "failed", Output.plain(str(error))
        except Exception as error:
            kind = f"{call.name} failed. {type(error).__name__}"
            status, output = "failed", Output(f"{kind}: {error}", schema_text=kind)
        finally:
            text = bounded(output.text, _MAX_RESULT)
            result = ToolResult(call.id, text, status, output.images, output.cell_id, output.paging_hint)
            self._learn_secrets(call, result)
            if action is None:
                frontend.show(ToolStarted(call, None))
            frontend.show(ToolFinished(result, output.summary, output.findings))
        if todos != tuple(context.todos):
            frontend.show(Checklist(tuple(context.todos)))
        return FinishedCall(call, context.redactor.result(result, output.schema_text), hash(result.text))

    def for_subagent(self, frontend: Host) -> "Executor":
        """The same permissions and undo record, but the subagent must read files and cells for itself."""
        return replace(self, context=replace(self.context, frontend=frontend, seen_files=SeenFiles(), seen_cells={}))

    def require_questions_answered(self) -> None:
        """Raise AgentError if a call needed an approval that nobody could give, so that a batch run fails."""
        if not self.unanswered:
            return
        first = self.unanswered[0]
        remedy = "Allow it beforehand with --mode edits or --mode auto."
        if first.warning:
            remedy = f"{first.warning} That asks whatever --mode says, so run it where you can answer."
        raise AgentError(f"“{first.title}” needed approval, and nobody can answer here. {remedy}")

    def _plan(self, call: ToolCall, tools: Mapping[str, Tool]) -> tuple[Steps, Action]:
        """Run the tool up to its `yield`, which says what it is about to do. Nothing has changed by then."""
        if call.name not in tools:
            raise ToolError(f"There is no tool called {call.name}. The tools are: {', '.join(tools)}.")
        if call.problem:
            raise ToolError(f"{call.problem}\nSend the call again as valid JSON.")
        steps = tools[call.name].start(self.context, call.arguments)
        action = next(steps)
        # Code that holds the mask would write it, or send it, in place of the real value.
        if MASK in str(call.arguments) and MASK in f"{action.command}{action.code}":
            raise ToolError(
                f"{MASK} stands for a value that you cannot see. Have the code read it from where it is kept."
            )
        return steps, self.context.recorder.with_warnings(action, self.policy.paths)

    def _refusal(self, action: Action) -> str:
        """Why `action` may not run, in words for the model, or "" if it may. Asks the user at most once."""
        match decide(action, self.policy, self.always_allowed):
            case Refuse(reason):
                return reason
            case Ask() as ask:
                return self._ask(ask)
        return ""

    def _ask(self, ask: Ask) -> str:
        answer = self.context.frontend.ask(ask.question)
        if answer.choice == "always":
            self.always_allowed.update(ask.scopes)
        if answer.approved:
            return ""
        if answer.choice == "nobody":
            self.unanswered.append(ask.question)
            return (
                "Not run: it needs the user's approval, and nobody can answer here. "
                "Do not try another way to the same effect. Say what you would have done."
            )
        if answer.text:
            return f"Not run: the user declined, and said: {answer.text}"
        return "Not run: the user declined. Do not repeat it or work around it; ask what they want."

    def _learn_secrets(self, call: ToolCall, result: ToolResult) -> None:
        """The call may have set a secret, or read a secret file that its arguments or grep's `path:` lines name."""
        context, mentions = self.context, []
        if result.status in ("ok", "failed"):
            mentions = [str(argument)[:_MAX_SEARCHED_FOR_PATHS] for argument in call.arguments.values()]
            mentions += set(_PATH_OF_A_MATCH.findall(clip(result.text, _MAX_SEARCHED_FOR_PATHS)))
        secrets, workspace = context.redactor.secrets, context.paths.workspace
        learn_secrets(secrets, context.shell, workspace, "\n".join(mentions), context.scratch.values)


def _perform(action: Action, steps: Steps) -> Output:
    """An interrupt can stop reading and Python code anywhere. It stops a file change or a command only at a tick."""
    with interrupts.stoppable() if action.effect in ("read", "code") else nullcontext():
        return finish(steps)
