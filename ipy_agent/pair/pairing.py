"""Running an outside agent's calls, with the same executor, queue and chat as a turn that starts in the chat.

Calls are grouped into pieces of work, each of which is one step of undo. Between two calls the session is free.
"""

import secrets
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from ipy_agent.conversation import SentToModel
from ipy_agent.core.errors import AgentError, ToolError, install_hint
from ipy_agent.core.events import Frontend, Host, Report
from ipy_agent.core.fileio import cause_of
from ipy_agent.core.messages import ToolCall
from ipy_agent.core.text import literal, shorten, visible
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.message_queue import MessageQueue
from ipy_agent.notebook.base import FrontendInfo
from ipy_agent.notebook.frontends import frontend_of_chat
from ipy_agent.notebook.page_link import page_link
from ipy_agent.pair.clients import set_up_lines
from ipy_agent.pair.link import KernelListener, OutsideCall, OutsideResult
from ipy_agent.pair.tools import BEGIN_WORK, BUILT_IN, CELL_TOOLS, offered_tools
from ipy_agent.prompt import kernel_note
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Caller, Session
from ipy_agent.settings import Options
from ipy_agent.submit import entered
from ipy_agent.tools.base import Output, Tool
from ipy_agent.tools.executor import Executor
from ipy_agent.tools.text_files import SeenFiles
from ipy_agent.undo.journal import Entry, Record

IDLE_SECONDS = 120.0  # After this long with no call, a piece of work has ended.
APPROVAL_SECONDS = 600.0  # The agent decides how long a piece is, so "the rest of this turn" needs its own end.
PAGE_SECONDS = 5.0  # how long a call waits to learn whether the notebook's page is still open
BURST_SECONDS = 1.0
_MAX_CLIENTS = 8  # that are remembered
_NO_PAGE = "The notebook is not open in a browser. Ask the user to open it, or if it is, to run `%agent /pair` again."
_NO_CHAT = "The notebook's chat is not open. Ask the user to run `%agent /panel` in it, and try again."
_STOPPED = "The user stopped this call, which may have done part of its work. Do not go on: ask them what they want."
_WITHHELD = "The user stopped sharing values during this call, so its result is withheld. Look before you repeat it."
_ENDED = "The user has ended the pairing. This call may have done part of its work."


class Chat(Frontend, Protocol):
    """The chat panel, which shows the calls and asks the questions."""

    def answer_in(self, info: FrontendInfo) -> None:
        """Name the page that the next message is for, unless one is running."""

    def begin_outside_call(self, info: FrontendInfo) -> None:
        """The message that is starting is an outside agent's call, so its questions wait for no closed page."""


@dataclass
class _Client:
    """What one outside agent has been shown."""

    sent: SentToModel = field(default_factory=SentToModel)
    seen_files: SeenFiles = field(default_factory=SeenFiles)
    seen_cells: dict[tuple[tuple[Path, ...], str], str] = field(default_factory=dict)


@dataclass
class _Work:
    """A piece of work. Its executor holds what a turn's does: undo's records, and the names that run_python bound."""

    conditions: tuple[object, ...]  # When these change, the executor no longer fits.
    executor: Executor
    entry: Entry
    is_in_journal: bool = False
    last_asked: float = 0.0  # by `time.monotonic`: the last call that began with nothing allowed for the turn


class Pairing:
    def __init__(self, session: Session, queue: MessageQueue, chat: Chat) -> None:
        self._session, self._queue, self._chat = session, queue, chat
        self._info = FrontendInfo("no page")
        self._listener: KernelListener | None = None
        self._clients: dict[str, _Client] = {}
        self._work: _Work | None = None
        self._timer: threading.Timer | None = None
        self._timing = threading.Lock()
        self._stops = 0
        self._page_answered = 0.0  # by `time.monotonic`, or 0 if it did not

    def start(self, caller: Caller) -> str:
        """Returns the report. A second call only moves the pairing to the caller's page."""
        session = self._session
        self._info = frontend_of_chat(caller.info)
        name = self._notebook_name(session.notebook(caller).own_files)
        try:
            self._listener = self._listener or KernelListener(name, self._handle)
        except OSError as error:
            raise AgentError(f"The kernel could not be paired: {cause_of(error)}. `/doctor` may say more.") from None
        mode, share = session.settings.mode, session.settings.share
        parts = [
            "**Paired.** Add this server to your agent once, in a terminal, and then ask it about the notebook.",
            "" if find_spec("mcp") else f"The server needs the `mcp` package: first {install_hint('mcp')}.",
            set_up_lines(),
            f"The mode is `{mode}`: the agent {MODES[mode].meaning}. Sharing is `{share}`. "
            "Its own file and shell tools are beyond both. `/pair off` ends this.",
            "" if self._info.has_page_link else "Its calls and questions show in the chat: run `%agent /panel`.",
        ]
        return "\n\n".join(filter(None, parts))

    def stop(self) -> bool:
        """False if the kernel was not paired. A running call is stopped."""
        listener, self._listener = self._listener, None
        if listener:
            listener.close()
            self._end_work_later()
        return bool(listener)

    def _handle(self, call: OutsideCall, is_abandoned: Callable[[], bool]) -> OutsideResult:
        stops, info = self._stops, self._info
        needs_page = call.tool in (*CELL_TOOLS, "undo")  # Undo would take back the variables, and leave the cells.
        if info.has_page_link and not self._is_page_there(surely=needs_page or call.tool == BEGIN_WORK.name):
            if needs_page:
                return OutsideResult(f"Not run. {_NO_PAGE}", failed=True)
            info = FrontendInfo("no page")
        self._chat.answer_in(info)

        def run(host: Host) -> OutsideResult:
            self._chat.begin_outside_call(info)
            with (
                entered(self._session, Caller(host, info, Options()), sender=self._chat) as caller,
                self._session.exclusively(ends_outside_work=False),
            ):
                try:
                    result = self._run(call, caller)
                except KeyboardInterrupt:
                    self._stops += not is_abandoned()  # Stop also cancels the calls that wait behind this one.
                    self._end_work()  # As with a turn, what was allowed for the rest of it ends here.
                    raise
                if self._session.conversation.shares_values and self._session.settings.share != "samples":
                    return OutsideResult(_WITHHELD, result.failed)  # A cell of the user's has set that meanwhile.
                return result

        try:
            return self._queue.run(run, self._chat, lambda: is_abandoned() or stops != self._stops)
        except KeyboardInterrupt:
            return OutsideResult(_STOPPED if self._listener else _ENDED, failed=True, stopped=True)
        except (AgentError, ToolError) as error:
            return OutsideResult(self._session.mask(str(error)), failed=True)
        except Exception as error:  # A thread's traceback would land under one of the user's cells.
            place = traceback.extract_tb(error.__traceback__)[-1]
            return OutsideResult(f"This is a fault in ipy_agent: {type(error).__name__} in {place.name}.", failed=True)
        finally:
            self._end_work_later()

    def _is_page_there(self, *, surely: bool) -> bool:
        """In a burst of calls the page is not asked each time, since it is slow to answer while it draws the last."""
        if surely or not self._work or time.monotonic() - self._page_answered > BURST_SECONDS:
            is_there = page_link.page(self._info.client).is_there(PAGE_SECONDS)
            self._page_answered = time.monotonic() if is_there else 0
        return bool(self._page_answered)

    def _run(self, call: OutsideCall, caller: Caller) -> OutsideResult:
        session, tools = self._session, offered_tools()
        session.apply_sharing(caller.frontend)  # `entered` leaves this out if the idle timer has the session just then.
        if (allowed := session.settings.tools) and BUILT_IN.get(call.tool, allowed[0]) not in allowed:
            raise AgentError(f"The user's `tools` setting leaves out {BUILT_IN[call.tool]}.")
        if call.tool == "undo":
            tools = {"undo": self._undo_tool(caller)}
        client = self._clients[call.client] = self._clients.pop(call.client, _Client())
        self._clients = dict(list(self._clients.items())[-_MAX_CLIENTS:])
        conditions = call.client, caller.info, repr(session.settings.trait_values(config=True)), session.path_rules()
        work = self._work
        if is_new := not work or work.conditions != conditions or call.tool in (BEGIN_WORK.name, "undo"):
            work = self._begin_work(call, caller, client, conditions)
        assert work
        context, news = work.executor.context, ""
        user_has_worked = any(run.number > client.sent.last_cell for run in list(cell_history.cells)[-1:])
        if is_new or user_has_worked:
            news = session.mask(kernel_note(context, client.sent, context.notebook.live_cells()))
        if call.tool == BEGIN_WORK.name:
            return OutsideResult("Begun.", news=news)
        if time.monotonic() - work.last_asked > APPROVAL_SECONDS:
            work.executor.allowed_this_turn.clear()
        if not work.executor.allowed_this_turn:
            work.last_asked = time.monotonic()
        asked = len(work.executor.unanswered)
        try:
            result = work.executor.run(ToolCall(secrets.token_hex(4), call.tool, call.arguments), tools).result
        finally:
            work.is_in_journal = work.is_in_journal or context.recorder.has_changes()
            if work.is_in_journal:  # It can be undone at once, and its records go on growing.
                records = context.recorder.by_kind() | work.entry.records
                session.undo_history.journal.add(replace(work.entry, records=records))
        if call.tool == "undo":  # The executor's notebook and the entry's bookmark date from before the undo.
            self._end_work()
        why = f"\n{_NO_PAGE if self._info.has_page_link else _NO_CHAT}" if work.executor.unanswered[asked:] else ""
        news = "" if call.tool == "kernel_note" else news
        return OutsideResult(result.text + why, result.status != "ok", result.images, news)

    def _begin_work(self, call: OutsideCall, caller: Caller, client: _Client, conditions: tuple[object, ...]) -> _Work:
        session = self._session
        self._end_work()
        name = visible(shorten(call.name, 40)) or "An outside agent"
        title = visible(shorten(session.mask(str(call.arguments.get("title", ""))), 120))
        caller.frontend.show(Report(f"**{literal(name)}**{title and ':'} {literal(title)}"))
        executor = session.executor(caller)
        context = replace(executor.context, seen_files=client.seen_files, seen_cells=client.seen_cells)
        if self._listener and context.notebook.own_files:  # The user may have renamed it.
            self._listener.name_notebook(self._notebook_name(context.notebook.own_files))
        records: dict[str, Record] = {"conversation": session.conversation.bookmark()}
        entry = Entry(f"{name}: {title}" if title else name, "", asdict(caller.options), records, origin="outside")
        self._work = _Work(conditions, replace(executor, context=context), entry)
        session.end_outside_work = self._end_work
        return self._work

    def _undo_tool(self, caller: Caller) -> Tool:
        session, tool = self._session, offered_tools()["undo"]
        self._end_work()
        if not (done := session.undo_history.journal.done) or done[-1].origin != "outside":
            raise AgentError("The last step is not an outside agent's work, so only the user can undo it.")

        def take_back() -> Output:
            caller.frontend.show(Report(report := session.undo(caller, 1)))
            return Output(report, schema_text="Undone. The user sees what came back, and anything that did not.")

        return Tool(tool.spec, lambda _context, arguments: tool.start(take_back, arguments))

    def _end_work(self) -> None:
        """Call it inside `session.exclusively()`."""
        work, self._work, self._session.end_outside_work = self._work, None, None
        if work and work.is_in_journal:
            self._session.undo_history.add(work.entry, work.executor.context.recorder)

    def _end_work_if_free(self) -> None:
        if self._work:
            with suppress(AgentError), self._session.exclusively(ends_outside_work=False):
                self._end_work()

    def _end_work_later(self) -> None:
        with self._timing:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(IDLE_SECONDS if self._listener else 0, self._end_work_if_free)
            self._timer.name, self._timer.daemon = "ipy_agent pair", True
            self._timer.start()

    def _notebook_name(self, files: set[Path]) -> str:
        return str(min(files, default=self._session.workspace))
