"""One turn, from the prompt to the footer."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from ipy_agent import providers, retry
from ipy_agent.core import interrupts, magic_syntax
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import (
    Event,
    Forwarding,
    Frontend,
    Host,
    Notice,
    T,
    ToolFinished,
    ToolOutput,
    ToolStarted,
    Turn,
    TurnEnded,
    TurnStarted,
    Waiting,
)
from ipy_agent.core.fileio import state_folder
from ipy_agent.core.messages import Prompt, Reply, Usage
from ipy_agent.core.model import Request
from ipy_agent.core.text import GLYPHS, count
from ipy_agent.kernel import subprocesses
from ipy_agent.kernel.scratch import Scratch
from ipy_agent.loop import History, run_turn
from ipy_agent.model_requests import Requests, Window
from ipy_agent.notebook import markers
from ipy_agent.prompt import news as news_for
from ipy_agent.prompt import system_prompt, with_attachments
from ipy_agent.safety.permissions import Gate
from ipy_agent.safety.redaction import RESULT_LIMIT
from ipy_agent.session import Caller, Session
from ipy_agent.tools import custom
from ipy_agent.tools.base import Context, Output, Tool
from ipy_agent.tools.catalog import FOR_SMALL_MODELS, built_in_tools
from ipy_agent.tools.executor import Toolbox
from ipy_agent.tools.text_files import SeenFiles
from ipy_agent.undo.files.trash import Trash
from ipy_agent.undo.journal import Entry


class Worker:
    def __init__(self, session: Session, caller: Caller) -> None:
        settings, options, frontend = session.settings, caller.options, caller.frontend
        paths, conversation = session.path_rules(), session.conversation
        model = session.open_model(caller)
        self.profile = model.profile
        session.outbound.result_limit = SMALL_RESULT_LIMIT if self.profile.small else RESULT_LIMIT
        window = session.windows.setdefault(self.profile.name, Window(self.profile.context_window))
        self.requests = Requests(model, window, conversation, settings.max_cost)
        self.gate = session.gate(options.mode or settings.mode, frontend)
        self.record = session.undoing.open(frontend)
        notebooks = session.notebooks(caller, self.record.cells.saw)
        self.record.recorder.leave_to_the_page([*notebooks.own_files, *notebooks.other_files])
        scratch = Scratch(session.shell)
        self.context = Context(
            frontend=frontend,
            shell=session.shell,
            scratch=scratch,
            paths=paths,
            seen_files=conversation.seen_files,
            trash=Trash(state_folder() / "trash"),
            environment=functools.partial(
                subprocesses.for_commands, session.python, session.private_folder / "bin", providers.KEY_VARIABLES
            ),
            python=session.python,
            sandbox=session.sandbox(),
            recorder=self.record.recorder,
            learn_secrets=session.learn_secrets,
            check_command=settings.check_command,
            result_limit=session.outbound.result_limit,
            notebooks=notebooks,
            cells_seen=conversation.cells_seen,
            mode=self.gate.mode,
            values=conversation.values,
            known_names=session.known_names,
            mask=session.outbound.text,
            todos=conversation.todos,
            delegate=self._delegate,
        )
        self.record.recorder.namespace = lambda: session.shell.user_ns | scratch.values
        self._tools = offered_tools(session, frontend, small=self.profile.small)
        self.toolbox = Toolbox(self._tools, self.context, self.gate)
        system = session.outbound.text(system_prompt(paths, small=self.profile.small))
        self.bare_request = Request(system, self.toolbox.specs, ())
        self._session = session
        self._max_steps = options.max_steps or settings.max_steps

    def answer(self) -> str:
        """Carry the conversation, which ends with a prompt, on to the model's closing answer."""
        return self._loop(self._session.conversation.history, self.toolbox, self.context.frontend, self._max_steps)

    def _loop(self, history: History, toolbox: Toolbox, frontend: Host, max_steps: int) -> str:
        bare = replace(self.bare_request, tools=toolbox.specs)

        def queued() -> list[Prompt]:
            return [with_attachments(text, toolbox, self._session) for text in frontend.take_queued()]

        def reply() -> Reply:
            return self.requests.reply(history, bare, frontend)

        with interrupts.held():
            return run_turn(history, reply, toolbox.run, queued, max_steps)

    def _delegate(self, task: str) -> Output:
        frontend = Nested(self.context.frontend)
        # What it reads, the parent has not seen; and what it changes, the parent must read again.
        context = replace(self.context, frontend=frontend, seen_files=SeenFiles(), cells_seen={})
        tools = {name: tool for name, tool in self._tools.items() if name not in _PARENTS_ONLY}
        history, steps_before = History(self._session.outbound), self.requests.steps
        news = news_for(context, {}, [], brief=self.profile.small)
        history.add(Prompt(task, f"{news}\n{BRIEF}"))
        try:
            limit = min(MAX_STEPS, self._max_steps)
            report, failed = self._loop(history, Toolbox(tools, context, self.gate), frontend, limit), False
        except AgentError as error:
            report, failed = "\n".join([f"The subagent did not finish. {error}\nIt did:", *frontend.lines[-30:]]), True
        report = report or "The subagent gave no report."
        steps = count(self.requests.steps - steps_before, "step")
        return Output(report, steps, failed=failed, schema_text=report, findings=tuple(frontend.lines[-30:]))


def take_turn(
    session: Session, prompt: str, caller: Caller, *, answers_cell: bool = False, is_retry: bool = False
) -> Turn:
    """With `answers_cell`, the prompt is all that its cell holds, and the cell is marked as answered."""
    if not prompt.strip():
        raise AgentError("There is no prompt. Write one after %agent or below %%agent, or try `%agent /help`.")
    magic_syntax.require_short(prompt)
    try:
        Path.cwd()
    except FileNotFoundError:
        raise AgentError("The kernel's current folder has been deleted. Move to another with %cd.") from None
    with session.exclusively():
        if answers_cell and not is_retry:
            retry.before_prompt(session, prompt, caller)
        return _take(session, prompt, caller, answers_cell)


def _take(session: Session, prompt: str, caller: Caller, answers_cell: bool) -> Turn:
    started, frontend = time.monotonic(), caller.frontend
    worker: Worker | None = None
    text = error = ""
    outcome: Literal["answered", "failed", "interrupted"] = "failed"
    try:
        frontend.show(TurnStarted(prompt))
        frontend.show(Waiting())  # The first turn imports an SDK, which takes a second.
        worker = Worker(session, caller)
        entry = Entry(prompt, caller.place.cell_id if answers_cell else "", asdict(caller.options), {})
        with _recorded(session, worker, entry):
            text = _answer(session, worker, prompt, answers_cell)
        outcome = "answered"
    except KeyboardInterrupt:
        outcome = "interrupted"
        raise
    except AgentError as failure:
        failure.args = (error := session.outbound.text(str(failure)),)
        raise
    except ToolError as failure:  # The page went away before the first request.
        raise AgentError(error := str(failure)) from None
    finally:
        turn = Turn(text, Usage(), 0, time.monotonic() - started, "")
        if worker:
            turn = replace(turn, usage=worker.requests.usage, steps=worker.requests.steps, model=worker.profile.name)
        frontend.show(TurnEnded(turn, outcome, error))
    return turn


@contextmanager
def _recorded(session: Session, worker: Worker, entry: Entry) -> Iterator[None]:
    """Enter the turn in the log and in the undo journal, however it ends."""
    conversation, notebooks = session.conversation, worker.context.notebooks
    conversation.history.settle()
    conversation.log.enabled = session.settings.log_conversations
    conversation.log.origins.append(session.origin(notebooks))
    before, failed = conversation.bookmark(), False
    try:
        yield
    except Exception:
        failed = True
        raise
    finally:
        notebooks.hand_over()
        earlier = set(map(id, before.messages))
        replied = any(isinstance(m, Reply) and id(m) not in earlier for m in conversation.history.messages)
        if not (worker.requests.steps and replied):
            before.revert()  # Nothing came of it, and running the cell again must not send the prompt twice.
        else:
            session.undoing.close(worker.record, replace(entry, records={"conversation": before}, failed=failed))
        if conversation.log.fault:
            worker.context.frontend.show(Notice(conversation.log.fault, "warning"))


def _answer(session: Session, worker: Worker, prompt: str, answers_cell: bool) -> str:
    conversation, frontend, notebooks = session.conversation, worker.context.frontend, worker.context.notebooks
    _say_what_is_new(session, worker, frontend)
    cells = notebooks.own.cells() if notebooks.page else []
    earlier = markers.earlier_cells(cells, notebooks.place.cell_id) if answers_cell else []
    if answers_cell:
        markers.unmark(notebooks)
    session.known_names.saw_prompt(prompt)
    news = news_for(worker.context, conversation.told, cells, brief=worker.profile.small)
    asked = with_attachments(prompt, worker.toolbox, session)
    context = "\n".join(filter(None, [news, markers.revise(notebooks, earlier), asked.context]))
    conversation.history.add(replace(asked, context=context))
    try:
        text = worker.answer()
    except AgentError:
        _require_answered_questions(worker.gate)  # That is then the cause, and a limit only its effect.
        raise
    if not text.strip():
        frontend.show(Notice("The model ended its turn without an answer."))
    _require_answered_questions(worker.gate)
    if answers_cell:
        markers.mark(notebooks, prompt, text, earlier, frontend)
    return text


def _say_what_is_new(session: Session, worker: Worker, frontend: Frontend) -> None:
    """Who gets the data, and what this front end cannot do: each once, and before any token is spent."""
    for topic, line in {"destination": worker.profile.destination, "limits": worker.context.notebooks.limits}.items():
        if line and session.said.get(topic) != line:
            frontend.show(Notice(line))
        session.said[topic] = line


def _require_answered_questions(gate: Gate) -> None:
    if not gate.unanswered:
        return
    first = gate.unanswered[0]
    remedy = f"{first.warning} That asks whatever --mode says, so run it where you can answer."
    raise AgentError(
        f"“{first.title}” needed approval, and nobody can answer here. "
        + (remedy if first.warning else "Allow it beforehand with --mode edits or --mode auto.")
    )


# The model, the tools and the gate, put together for one turn.

SMALL_RESULT_LIMIT = 2_000
_PARENTS_ONLY = ("delegate", "update_todos")


# How a subagent's turn reaches the user: as lines inside the call that started it.

MAX_STEPS = 25
BRIEF = (
    "Another agent gave you this task, and will see only your last message. "
    "Do just this task, then report what you found or changed, with exact names and figures."
)


class Nested(Forwarding):
    def __init__(self, parent: Host) -> None:
        super().__init__(parent)
        self.lines: list[str] = []
        self._parent = parent
        self._title = ""

    def show(self, event: Event) -> None:
        match event:
            case ToolStarted(call, action):
                self._title = action.title if action else call.name
            case ToolFinished(result, summary):
                self._add(f"{GLYPHS[result.status]} {self._title}  {summary}".rstrip())
            case Notice(text):
                self._add(text)

    def on_main(self, job: Callable[[], T]) -> T:
        return self._parent.on_main(job)

    def take_queued(self) -> list[str]:
        return []  # The user is talking to the parent.

    def _add(self, line: str) -> None:
        self.lines.append(line)
        self._parent.show(ToolOutput(f"{line}\n"))


# Which tools a turn is offered.

MAX_TOOLS = 128  # OpenAI refuses a request with more.


def offered_tools(session: Session, frontend: Frontend, *, small: bool) -> dict[str, Tool]:
    tools = built_in_tools() | custom.declared
    names = session.settings.tools or ([*FOR_SMALL_MODELS, *custom.declared] if small else [])
    if not names or not tools.keys() >= set(names):
        tools |= {name: tool for name, tool in _from_servers(session, frontend).items() if name not in tools}
    # A server that did not start has had its notice, and the turn goes on without its tools.
    prefixes = [f"{server}__" for server in session.settings.mcp_servers]
    absent = tuple(prefix for prefix in prefixes if not any(name.startswith(prefix) for name in tools))
    if unknown := [name for name in names if name not in tools and not name.startswith(absent)]:
        raise AgentError(f"The `tools` setting names {unknown[0]}, but the tools are: {', '.join(tools)}.")
    names = [name for name in names or tools if name in tools]
    if len(names) > MAX_TOOLS:
        line = f"Only the first {MAX_TOOLS} of {len(names):,} tools are offered. Choose with the `tools` setting."
        if session.said.get("tools") != line:
            frontend.show(Notice(line, "warning"))
        session.said["tools"] = line
    return {name: tools[name] for name in names[:MAX_TOOLS]}


def _from_servers(session: Session, frontend: Frontend) -> dict[str, Tool]:
    for entry in session.settings.mcp_servers.values():
        if isinstance(variables := entry.get("env"), dict):  # A server may echo its own token.
            session.outbound.secrets.learn_variables({str(name): str(value) for name, value in variables.items()})
    return session.mcp.tools(session.settings.mcp_servers, frontend)
