"""Running tool calls: plan, decide, ask, record for undo, run, and redact the result. Needs no model."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Action, Checklist, Host, Question, ToolFinished, ToolStarted
from ipy_agent.core.messages import INTERRUPTED, FinishedCall, Status, ToolCall, ToolResult
from ipy_agent.core.text import bounded, clip
from ipy_agent.safety.permissions import Ask, Decision, Policy, Refuse, decide
from ipy_agent.safety.redaction import WITHHELD, learn_secrets
from ipy_agent.safety.secrets import MASK
from ipy_agent.tools.approvals import MAX_IN_ONE_QUESTION, Approvals, Plan
from ipy_agent.tools.base import Context, Output, Steps, Tool, finish
from ipy_agent.tools.text_files import SeenFiles

_MAX_RESULT = 2_100_000  # characters that are kept, and searched for secrets. A command's output and its notes fit.
_MAX_SEARCHED_FOR_PATHS = 100_000  # characters
_PATH_OF_A_MATCH = re.compile(r"^([^\s:]{4,500}):", re.MULTILINE)
_AFTER_A_FAILURE = "Not run: an earlier call in this reply failed. Mend that, and send this again if it still fits."


class _NotRun(Exception):
    def __init__(self, status: Status, output: Output) -> None:
        self.status, self.output = status, output


@dataclass
class _Batch:
    """The calls of one reply, while they run."""

    approvals: Approvals
    tools: Mapping[str, Tool]
    has_failed: bool = False


@dataclass(frozen=True)
class Executor:
    context: Context
    policy: Policy
    always_allowed: set[str]  # the session's own set, which an answer of "always" adds to
    allowed_this_turn: set[str] = field(default_factory=set)
    unanswered: list[Question] = field(default_factory=list)  # the approvals that nobody was there to give

    def run(self, call: ToolCall, tools: Mapping[str, Tool]) -> FinishedCall:
        return next(self.run_all([call], tools))

    def run_all(self, calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> Iterator[FinishedCall]:
        """Run the calls of one reply in order, with one question for them all. After a failure, only reads run."""
        batch = _Batch(Approvals(calls, lambda call: self._preview(call, tools)), tools)
        for position in range(len(calls)):
            finished = self._run(batch, position)
            batch.has_failed |= finished.result.status == "failed"
            yield finished

    def _run(self, batch: _Batch, position: int) -> FinishedCall:
        """Whatever happens becomes a result that is fit to send to the model. Only an interrupt is raised."""
        context, frontend, call = self.context, self.context.frontend, batch.approvals.calls[position]
        todos = tuple(context.todos)
        status: Status = "interrupted"
        output, is_shown = Output(INTERRUPTED), False

        def show(action: Action | None) -> None:
            nonlocal is_shown
            is_shown = True
            frontend.show(ToolStarted(call, action))

        try:
            frontend.tick()
            steps, action = self._permitted(batch, position, show)
            output = context.recorder.record(action, lambda: _perform(action, steps))
            status = "failed" if output.failed else "ok"
        except _NotRun as stopped:
            status, output = stopped.status, stopped.output
        except ToolError as error:
            status, output = "failed", Output.plain(str(error))
        except Exception as error:
            kind = f"{call.name} failed. {type(error).__name__}"
            status, output = "failed", Output(f"{kind}: {error}", schema_text=kind)
        finally:
            if (review := batch.approvals.reviews.get(position)) and review.amendment:
                output = replace(output, schema_text=output.schema_text or WITHHELD).headed(review.amendment)
                output = replace(output, findings=("You edited this.", *output.findings))
            text = bounded(output.text, _MAX_RESULT)
            result = ToolResult(call.id, text, status, output.images, output.cell_id, output.paging_hint)
            self._learn_secrets(batch.approvals.calls[position], result)
            if not is_shown:
                show(None)
            frontend.show(ToolFinished(result, output.summary, output.findings, is_withheld=not context.values))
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

    def _permitted(self, batch: _Batch, position: int, show: Callable[[Action], None]) -> tuple[Steps, Action]:
        """Plan the call, and ask if that is needed. Raises _NotRun if it may not run."""
        approvals = batch.approvals
        if (review := approvals.reviews.get(position)) and review.refusal:
            show(review.action)
            raise _NotRun("declined", review.refusal)
        call = approvals.calls[position]
        steps, action = self._plan(call, batch.tools)
        show(action)
        if batch.has_failed and action.effect != "read":
            raise _NotRun("skipped", Output(_AFTER_A_FAILURE))
        match self._decide(action):
            case Refuse(reason):
                raise _NotRun("declined", Output(reason))
            case Ask() as ask if not (review and review.covers(action, ask.question.warning)):
                self._ask(batch, position, action, ask)
                if approvals.reviews[position].refusal or approvals.calls[position] is not call:
                    return self._permitted(batch, position, show)
        return steps, action

    def _decide(self, action: Action) -> Decision:
        return decide(action, self.policy, self.always_allowed | self.allowed_this_turn)

    def _ask(self, batch: _Batch, position: int, action: Action, ask: Ask) -> None:
        """Ask about this call, and about the later ones that have no answer yet."""
        approvals = batch.approvals
        plans: dict[int, Plan] = {position: (action, ask)}
        for later in range(position + 1, len(approvals.calls))[: MAX_IN_ONE_QUESTION - 1]:
            if later not in approvals.reviews and not batch.has_failed:
                plans[later] = approvals.plan(approvals.calls[later])
        answer = self.context.frontend.ask(approvals.question(plans))
        scopes = approvals.take(answer, plans)
        if answer.choice == "always":
            self.always_allowed.update(scopes)
        elif answer.choice == "turn":
            self.allowed_this_turn.update(scopes)
        elif answer.choice == "nobody":
            self.unanswered.append(ask.question)

    def _preview(self, call: ToolCall, tools: Mapping[str, Tool]) -> Plan:
        try:
            action = self._plan(call, tools)[1]
        except Exception:  # The call is planned again when its turn comes, and fails then if it must.
            return None
        return action, self._decide(action)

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
