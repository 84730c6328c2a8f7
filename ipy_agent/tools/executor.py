"""Running tool calls: plan, decide, ask, record for undo, run, and redact the result. Needs no model."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Action, Checklist, Host, Question, ToolFinished, ToolStarted
from ipy_agent.core.fileio import cause_of, may_be_locked
from ipy_agent.core.messages import INTERRUPTED, FinishedCall, Status, ToolCall, ToolResult
from ipy_agent.core.text import bounded, clip, joined, some
from ipy_agent.kernel.outputs import MAX_IMAGES
from ipy_agent.kernel.user_modules import ReloadFailed, user_modules
from ipy_agent.safety.permissions import Ask, Decision, Policy, Refuse, decide
from ipy_agent.safety.redaction import WITHHELD, Redactor, learn_secrets
from ipy_agent.safety.secrets import MASK
from ipy_agent.tools.approvals import MAX_IN_ONE_QUESTION, Approvals, Plan, Step, actions_of
from ipy_agent.tools.base import Context, Output, Steps, Tool, finish
from ipy_agent.tools.text_files import SeenFiles

_MAX_RESULT = 2_100_000  # characters that are kept, and searched for secrets. A command's output and its notes fit.
_MAX_SEARCHED_FOR_PATHS = 100_000  # characters
_LEAST_FOR_A_PART = 600  # characters for each cell's result, when one call runs several cells
_PATH_OF_A_MATCH = re.compile(r"^([^\s:]{4,500}):", re.MULTILINE)
_AFTER_A_FAILURE = "Not run: an earlier call in this reply failed. Mend that, and send this again if it still fits."


class _NotRun(Exception):
    def __init__(self, status: Status, output: Output) -> None:
        self.status, self.output = status, output


@dataclass
class _Batch:
    """The calls of one reply, while they run."""

    calls: Sequence[ToolCall]
    approvals: Approvals
    tools: Mapping[str, Tool]
    has_failed: bool = False
    parts: dict[Step, ToolCall] = field(default_factory=dict)  # those of the running call that are still to come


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
        batch = _Batch(calls, Approvals(lambda call, pending: self._preview(call, tools, pending)), tools)
        for position, call in enumerate(calls):
            batch.parts = self._parts(batch, position)
            limit = max(self.context.redactor.result_limit // len(batch.parts), _LEAST_FOR_A_PART)
            is_split = (position, "") not in batch.parts
            redactor = replace(self.context.redactor, result_limit=limit) if is_split else self.context.redactor
            finished: dict[str, FinishedCall] = {}
            while batch.parts and not (finished and batch.has_failed):
                step = next(iter(batch.parts))
                batch.approvals.calls.setdefault(step, batch.parts.pop(step))
                finished[step[1]] = self._run(batch, step, redactor)
                batch.has_failed |= finished[step[1]].result.status == "failed"
            yield _joined(call, finished, [name for _, name in batch.parts]) if is_split else finished[""]

    def _parts(self, batch: _Batch, position: int, pending: Sequence[Action] = ()) -> dict[Step, ToolCall]:
        """The calls that this one stands for, or else itself. If splitting it fails, planning it will say why."""
        call, parts = batch.calls[position], {}
        with suppress(Exception):
            parts = batch.tools[call.name].split(replace(self.context, pending=tuple(pending)), call.arguments)
        split = {(position, name): replace(call, arguments=arguments) for name, arguments in parts.items()}
        return split or {(position, ""): call}

    def _run(self, batch: _Batch, step: Step, redactor: Redactor) -> FinishedCall:
        """Whatever happens becomes a result that is fit to send to the model. Only an interrupt is raised."""
        context, frontend, call = self.context, self.context.frontend, batch.approvals.calls[step]
        todos = tuple(context.todos)
        status: Status = "interrupted"
        output, is_shown = Output(INTERRUPTED), False

        def show(action: Action | None) -> None:
            nonlocal is_shown
            is_shown = True
            frontend.show(ToolStarted(call, action))

        try:
            frontend.tick()
            steps, action = self._permitted(batch, step, show)
            output = context.recorder.record(action, lambda: _perform(context, action, steps))
            status = "failed" if output.failed else "ok"
        except _NotRun as stopped:
            status, output = stopped.status, stopped.output
        except ReloadFailed as error:
            status, output = "failed", Output(str(error), schema_text=error.without_values)
        except ToolError as error:
            status, output = "failed", Output.plain(str(error))
        except Exception as error:
            kind = f"{call.name} failed. {type(error).__name__}"
            if isinstance(error, OSError) and may_be_locked(error):
                kind = f"{call.name} could not use a file: {cause_of(error)}. {type(error).__name__}"
            status, output = "failed", Output(f"{kind}: {error}", schema_text=kind)
        finally:
            if (review := batch.approvals.reviews.get(step)) and review.amendment:
                output = replace(output, schema_text=output.schema_text or WITHHELD).headed(review.amendment)
                output = replace(output, findings=("You edited this.", *output.findings))
            text = bounded(output.text, _MAX_RESULT)
            result = ToolResult(call.id, text, status, output.images, output.cell_id)
            self._learn_secrets(batch.approvals.calls[step], result)
            if not is_shown:
                show(None)
            frontend.show(ToolFinished(result, output.summary, output.findings, is_withheld=not context.values))
        if todos != tuple(context.todos):
            frontend.show(Checklist(tuple(context.todos)))
        return FinishedCall(call, redactor.result(result, output.schema_text), hash(result.text))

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

    def _permitted(self, batch: _Batch, step: Step, show: Callable[[Action], None]) -> tuple[Steps, Action]:
        """Plan the call, and ask if that is needed. Raises _NotRun if it may not run."""
        approvals = batch.approvals
        if (review := approvals.reviews.get(step)) and review.refusal:
            show(review.action)
            raise _NotRun("declined", review.refusal)
        call = approvals.calls[step]
        steps, action = self._plan(call, batch.tools)
        show(action)
        if batch.has_failed and action.effect != "read":
            raise _NotRun("skipped", Output(_AFTER_A_FAILURE))
        match self._decide(action):
            case Refuse(reason):
                raise _NotRun("declined", Output(reason))
            case Ask() as ask if not (review and review.covers(action, ask.question.warning)):
                self._ask(batch, step, action, ask)
                if approvals.reviews[step].refusal or approvals.calls[step] is not call:
                    return self._permitted(batch, step, show)
        return steps, action

    def _decide(self, action: Action) -> Decision:
        return decide(action, self.policy, self.always_allowed | self.allowed_this_turn)

    def _ask(self, batch: _Batch, step: Step, action: Action, ask: Ask) -> None:
        """Ask about this call, and about the later ones that have no answer yet."""
        approvals = batch.approvals
        plans: dict[Step, Plan] = {step: (_naming_reloads(action, self.context.pending), ask)}

        def later_steps() -> Iterator[tuple[Step, ToolCall]]:
            yield from batch.parts.items()
            for position in range(step[0] + 1, len(batch.calls)):
                yield from self._parts(batch, position, actions_of(plans.values())).items()

        for later, call in () if batch.has_failed else later_steps():
            if len(plans) == MAX_IN_ONE_QUESTION:
                break
            if later not in approvals.reviews:
                approvals.calls[later] = call
                plans[later] = self._preview(call, batch.tools, actions_of(plans.values()))
        answer = self.context.frontend.ask(approvals.question(plans))
        scopes = approvals.take(answer, plans)
        if answer.choice == "always":
            self.always_allowed.update(scopes)
        elif answer.choice == "turn":
            self.allowed_this_turn.update(scopes)
        elif answer.choice == "nobody":
            self.unanswered.append(ask.question)

    def _preview(self, call: ToolCall, tools: Mapping[str, Tool], pending: Sequence[Action]) -> Plan:
        try:
            action = replace(self, context=replace(self.context, pending=tuple(pending)))._plan(call, tools)[1]
            action = _naming_reloads(action, pending)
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


def _perform(context: Context, action: Action, steps: Steps) -> Output:
    """An interrupt can stop reading and Python code anywhere. It stops a file change or a command only at a tick."""
    with interrupts.stoppable() if action.effect in ("read", "code") else nullcontext():
        if action.effect != "code":
            return finish(steps)
        reloaded = context.recorder.modules.reload_edited()
        broken = [known.file.name for known in user_modules.watched.values() if known.is_broken]
        try:
            output = finish(steps)
        finally:
            context.recorder.modules.note_imports()
    notes = [f"Reloaded {joined(reloaded)} first, since it had been edited."] if reloaded else []
    notes += [f"{name} would not reload, and still has its old code." for name in broken]
    return output.reporting(*notes)


def _naming_reloads(action: Action, pending: Sequence[Action]) -> Action:
    """Reloading runs a module's code, so the question says so, at the first step that will do it."""
    if action.effect != "code":
        return action
    since_code = list(itertools.takewhile(lambda earlier: earlier.effect != "code", reversed(pending)))
    changing = {path for earlier in since_code if earlier.effect == "edit" for path in earlier.paths}
    if len(since_code) < len(pending) and not changing:
        return action
    files = [user_modules.watched[name].file.name for name in user_modules.edited(changing)]
    return replace(action, beforehand=f"First reloads {some(files, 10)}, to run the edited code.") if files else action


def _joined(call: ToolCall, parts: Mapping[str, FinishedCall], not_run: Sequence[str]) -> FinishedCall:
    """One result for a call that stood for several."""
    results = [part.result for part in parts.values()]
    lines = [f"--- {name}\n{part.result.text}" for name, part in parts.items()]
    if not_run:
        lines.append(f"[Not run, after the failure: {some(not_run, 30)}.]")
    statuses = [result.status for result in results]
    status: Status = "failed" if "failed" in statuses else "ok" if "ok" in statuses else statuses[0]
    images = tuple(image for result in results for image in result.images)
    if len(images) > MAX_IMAGES:
        lines.append(f"[Only the last {MAX_IMAGES} images are attached. read_notebook gives the others.]")
    result = ToolResult(call.id, "\n".join(lines), status, images[-MAX_IMAGES:], results[-1].cell_id)
    return FinishedCall(call, result, hash(tuple(part.output_hash for part in parts.values())))
