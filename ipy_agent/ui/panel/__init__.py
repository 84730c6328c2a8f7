"""The chat panel's side in the kernel: the messages from its page, and the state of its header.

The page's side is in labextension/static/chat/, starting at main.js.
"""

import math
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from ipy_agent.core import events
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Answer, Event, Question
from ipy_agent.core.magic_syntax import MAX_PROMPT
from ipy_agent.core.text import dollars, shorten, visible
from ipy_agent.data import suggestions, summarize_variables
from ipy_agent.kernel import compat
from ipy_agent.kernel.outputs import PANEL_MIME
from ipy_agent.kernel.widgets import WIDGET_VIEW
from ipy_agent.mentions import MAX_ATTACHMENTS
from ipy_agent.message_queue import MessageQueue
from ipy_agent.notebook.base import FrontendInfo
from ipy_agent.notebook.frontends import frontend_of_request, frontend_of_widget
from ipy_agent.notebook.page_link import Json, Page, page_link
from ipy_agent.resume import earlier_conversation
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Caller, Session
from ipy_agent.settings import Options
from ipy_agent.slash_commands import as_shown
from ipy_agent.ui.html import IN_PANEL
from ipy_agent.ui.live_prompt import show_edits_at_their_cells
from ipy_agent.ui.panel import attachments, completions
from ipy_agent.ui.panel.transcript import PanelView, Transcript
from ipy_agent.ui.question_card import take_answer
from ipy_agent.ui.view import Note, UserMessage, respell_commands

if TYPE_CHECKING:
    from ipy_agent.ui.panel.widget import ChatWidget

_MAX_IN_OUTPUT = 60_000  # characters of the transcript that the kernel puts in a cell's output
_OUTSIDE_PATIENCE = 30.0  # seconds that an outside agent's question waits for a page that was closed
_PLACEHOLDER = "The agent's chat panel. Run this cell in a notebook to use it."
_SETUP_HINT = "To dock the panel and have the agent add real cells, run `ipy-agent setup`, then reload the page."
_NOT_DRAWN = "If no chat shows above, the page could not fetch anywidget's script from the web. Use %%agent in a cell."
_EVENTS_THAT_CHANGE_THE_HEADER = (
    events.TurnStarted,
    events.ToolStarted,
    events.Checklist,
    events.Report,
    events.TurnEnded,
    events.MessageEnded,
)


class Panel:
    """A front end whose messages run through the agent's queue. It also shows the turns that are made in cells."""

    def __init__(self, session: Session, queue: MessageQueue, *, is_default: bool) -> None:
        """`is_default` is true for the kernel's own agent, whose chat the dock shows."""
        self._session, self._shell, self._queue = session, session.shell, queue
        self._transcript = Transcript(self._send_to_pages)
        self.id = self._transcript.id
        self._widget: ChatWidget | None = None  # only for pages without our extension
        self._has_live_pages = self._widget_is_drawn = False
        self._can_ask = True  # False during an outside agent's call, if no page could show a question
        self._shown_in = FrontendInfo("no page")  # where the widget was last displayed
        self._own_turns = PanelView(self._transcript, queue.raise_if_stopped)
        self._cell_turns = PanelView(self._transcript)
        self._copy_display = ""  # Without our extension, a second display holds the transcript. This is its id.
        self._transcript.set_state(
            commands=completions.commands(),
            modes={name: mode.meaning for name, mode in MODES.items()},
            limits={"characters": MAX_PROMPT, "files": MAX_ATTACHMENTS, "bytes": attachments.MAX_BYTES},
        )
        self._show_conversation()
        session.onlookers[self] = self._show_cell_turn
        session.settings.observe(self._update_header, ["model", "mode"])
        self._shell.events.register("post_run_cell", self._after_cell)
        self._restore_threads = compat.leave_threads_alone(self._shell, self._is_ours)
        page_link.listen(self.id, self._receive)
        page_link.start(self._shell)
        page_link.set_state(**{f"chat {self.id}": True} | ({"default_chat": self.id} if is_default else {}))

    def display(self) -> None:
        """Show the panel in the output of the running cell."""
        info = self._shown_in = frontend_of_request(self._shell)
        if info.needs_setup:
            self._transcript.put(IN_PANEL.render(Note(_SETUP_HINT, "warning")))
        self._update_header()
        self._suggest_prompts()
        html = self._transcript.latest(_MAX_IN_OUTPUT) if info.has_page_link else ""
        bundle: Json = {"text/html": html or f"<p>{_PLACEHOLDER}</p>", "text/plain": _PLACEHOLDER}
        if info.has_page_link:
            self._shell.display_pub.publish(bundle | {PANEL_MIME: {"version": 1, "id": self.id}})
            return
        widget = self._open_widget()
        bundle[WIDGET_VIEW] = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
        self._shell.display_pub.publish(bundle, widget._repr_mimebundle_()[1])  # type: ignore[index]
        self._copy_display = secrets.token_hex(8)
        self._publish_copy(update=False)
        if info.kind in ("Colab", "VS Code", "live VS Code"):
            self._shell.display_pub.publish({"text/plain": _NOT_DRAWN})

    def close(self) -> None:
        del self._session.onlookers[self]
        self._session.settings.unobserve(self._update_header, ["model", "mode"])
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._restore_threads()
        page_link.listen(self.id, None)
        self._transcript.send("closed")
        page_link.set_state(**{f"chat {self.id}": False})
        if self._widget:
            self._widget.close()

    def show(self, event: Event) -> None:
        match event:
            case events.MessageStarted(text):
                self._own_turns.add(UserMessage(text, "chat"))
            case events.MessageEnded(error):
                self._own_turns.finish(error)
                self._can_ask, self._own_turns.patience = True, math.inf
            case events.MessagesReturned(texts):
                self._transcript.send("returned", texts=texts, reason="")
            case events.QueueChanged(busy, stopping, behind_a_cell, waiting):
                queue = [{"id": key, "text": visible(shorten(text, 200))} for key, text in waiting.items()]
                self._transcript.set_state(busy=busy, stopping=stopping, held=behind_a_cell, queue=queue)
                running = self.id if busy and self._own_turns.page else ""
                # Jupyter's Interrupt acts as Stop, unless it is needed for the user's cell or for a stop that hangs.
                page_link.set_state(busy_chat=running, stoppable_chat="" if stopping or behind_a_cell else running)
            case _:
                self._own_turns.show(event)
        self._after_event(event)

    def ask(self, question: Question) -> Answer:
        return self._own_turns.ask(question) if self._can_ask else Answer("nobody")

    def tick(self) -> None:
        self._own_turns.tick()

    def begin_outside_call(self, info: FrontendInfo) -> None:
        self._transcript.set_state(fresh=False)
        self._own_turns.page, self._own_turns.patience = _page_of(info), _OUTSIDE_PATIENCE
        self._can_ask = info.has_page_link or bool(self._widget and self._widget_is_drawn)

    def answer_in(self, info: FrontendInfo) -> None:
        """Have the next message's questions go to this page."""
        if not self._transcript.state.get("busy"):
            self._own_turns.page = _page_of(info)

    def _show_cell_turn(self, event: Event) -> None:
        if isinstance(event, events.TurnStarted):
            self._cell_turns.add(UserMessage(as_shown(event.prompt), event.place))
        elif isinstance(event, events.TurnEnded) and event.error:
            self._cell_turns.finish(event.error)
        self._cell_turns.show(event)
        self._after_event(event)

    def _open_widget(self) -> "ChatWidget":
        from ipy_agent.ui.panel.widget import ChatWidget

        if not (self._widget and self._widget.comm):  # `ipywidgets.Widget.close_all()` may have closed it.
            self._widget = ChatWidget(panel_id=self.id)
            self._widget.on_msg(lambda _widget, message, _buffers: self._receive(message, ""))
        return self._widget

    def _send_to_pages(self, message: Json) -> None:
        if self._has_live_pages:
            page_link.send(self.id, **message)
        if self._widget and self._widget.comm:
            self._widget.send(message | {"chat": self.id})

    def _is_ours(self, request: Json) -> bool:
        """Whether a request in the kernel's queue comes from the panel, and so has no cell to show its output."""
        comm_id = request.get("content", {}).get("comm_id")
        return self._queue.main_thread.is_job(request) or bool(self._widget and comm_id == self._widget.model_id)

    def _receive(self, message: Json, client: str) -> None:
        info = FrontendInfo("live", client) if message.get("live") else frontend_of_widget(self._shown_in)
        self._has_live_pages |= info.has_page_link
        self._widget_is_drawn |= not info.has_page_link
        match message:
            case {"kind": "hello"}:
                self._update_header()
                self._transcript.send_all()
                if self._transcript.state.get("fresh"):
                    _in_background(lambda: self._welcome(info))
            case {"kind": "send", "text": str(text)} if text.strip() or message.get("files"):
                self._submit(text, message.get("files", []), info)
            case {"kind": "undo", "turn": str(turn)}:  # It names the turn, so a double click undoes only that one.
                if not self._transcript.state.get("busy") and turn == self._session.status().undoable:
                    self._submit("/undo", [], info)
            case {"kind": "stop"}:
                self._queue.stop()
            case {"kind": "answer"}:
                take_answer(message)
            case {"kind": "withdraw", "id": str(key)}:
                self._queue.withdraw(key)
            case {"kind": "complete", "start": str(start)}:
                _in_background(lambda: self._send_completions(start))

    def _submit(self, text: str, files: list[Json], info: FrontendInfo) -> None:
        text = text.removeprefix("%agent ")  # A command may be copied from the manual, where it has this prefix.
        try:
            if files:
                text = f"{text}\n{' '.join(attachments.mentions_of(files, self._session.workspace))}".strip()
            self.answer_in(info)
            self._queue.send(text, self, info)
        except AgentError as error:
            self._transcript.send("returned", texts=[text], reason=str(error))

    def _welcome(self, info: FrontendInfo) -> None:
        """Fill an empty chat with the offer to go on with an earlier conversation, and with prompts to try."""
        if "earlier" not in self._transcript.state:
            with suppress(ToolError):
                label = earlier_conversation(self._session, Caller(PanelView(self._transcript), info, Options()))
                self._transcript.set_state(earlier=visible(self._session.mask(label)))
        self._queue.main_thread.run(self._suggest_prompts, lambda: None)

    def _send_completions(self, start: str) -> None:
        self._transcript.send("offers", start=start, offers=completions.mentions(self._shell, start))

    def _after_event(self, event: Event) -> None:
        if isinstance(event, events.ConversationChanged) and self._conversation is not self._session.conversation:
            # /reset and /resume start another conversation. /undo and /compact do not, so what was said stays in view.
            self._transcript.set_state(earlier="")
            self._show_conversation()
            _in_background(lambda: self._queue.main_thread.run(self._suggest_prompts, lambda: None))
        elif isinstance(event, events.TurnStarted):
            self._transcript.set_state(fresh=False)
        elif isinstance(event, events.TurnChanged):
            show_edits_at_their_cells(event)
        elif isinstance(event, events.TurnEnded):
            self._publish_copy(update=True)
        if isinstance(event, _EVENTS_THAT_CHANGE_THE_HEADER):
            self._update_header()

    def _show_conversation(self) -> None:
        self._conversation = self._session.conversation
        with self._transcript.rewriting():
            PanelView(self._transcript).replay(messages := list(self._conversation.history.messages))
            self._transcript.set_state(fresh=not messages)

    def _update_header(self, _change: object = None) -> None:
        status = self._session.status()
        self._transcript.set_state(
            **asdict(status) | {"cost": dollars(status.cost), "problem": respell_commands(status.problem, "chat")},
            mode=self._session.settings.mode,
            keyless=not self._session.settings.model and status.model == "local",
            todos=[{"text": visible(todo.text), "status": todo.status} for todo in self._session.conversation.todos],
        )

    def _after_cell(self, _result: object) -> None:
        if self._transcript.state.get("problem") or self._transcript.state.get(
            "keyless"
        ):  # The cell may have set a key.
            self._update_header()
        self._suggest_prompts()

    def _suggest_prompts(self) -> None:
        if self._transcript.state.get("fresh"):
            prompts = suggestions(summarize_variables(self._shell))
            self._transcript.set_state(suggestions=[visible(prompt) for prompt in prompts])

    def _publish_copy(self, *, update: bool) -> None:
        if self._copy_display:
            html = self._transcript.latest(_MAX_IN_OUTPUT)
            data = {"text/html": html and f"<details><summary>Transcript</summary>{html}</details>", "text/plain": ""}
            self._shell.display_pub.publish(data, transient={"display_id": self._copy_display}, update=update)


def _page_of(info: FrontendInfo) -> Page | None:
    return page_link.page(info.client) if info.has_page_link else None


def _in_background(job: Callable[[], None]) -> None:
    """Run a job that may wait for a disk or a cell, so that it does not hold up the page's next message."""

    def run() -> None:
        with suppress(KeyboardInterrupt):  # The panel was closed meanwhile.
            job()

    threading.Thread(target=run, name="ipy_agent panel", daemon=True).start()
