"""One agent's panel: its parts put together, its header, and its place in a cell's output."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace

from ipy_agent.core import events
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Answer, Event, Question
from ipy_agent.core.magic_syntax import MAX_PROMPT
from ipy_agent.core.text import dollars, shorten, visible
from ipy_agent.data import suggestions, summarize_variables
from ipy_agent.kernel import compat
from ipy_agent.message_queue import MessageQueue
from ipy_agent.notebook.base import FrontendInfo
from ipy_agent.notebook.frontends import frontend_of_request
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Session
from ipy_agent.ui.blocks import Note
from ipy_agent.ui.panel import cards, completions
from ipy_agent.ui.panel.asking import Asking
from ipy_agent.ui.panel.transcript import Json, Transcript
from ipy_agent.ui.panel.view import PanelView
from ipy_agent.ui.panel.widget import ChatWidget

MIME = "application/vnd.ipy-agent.panel+json"  # drawn by labextension/static/dock.js
_WIDGET_MIME = "application/vnd.jupyter.widget-view+json"
_IN_AN_OUTPUT = 60_000  # characters of the transcript, where the kernel must send them to have them saved
_PLAIN = "The agent's chat panel. Run this cell in a notebook to use it."
_SETUP = "To dock the panel and have the agent add real cells, run `ipy-agent setup`, then reload the page."
_NEWS_FOR_THE_HEADER = (
    events.TurnStarted,
    events.ToolStarted,
    events.Checklist,
    events.Report,
    events.TurnEnded,
    events.MessageEnded,
)


class Panel:
    """A front end whose messages go through the agent's queue. As an onlooker it also shows the turns made in cells."""

    def __init__(self, session: Session, queue: MessageQueue) -> None:
        self._session, self._shell, self._queue = session, session.shell, queue
        self._widget = ChatWidget(self._shell, self._receive)
        self._id = self._widget.model_id
        self._info = FrontendInfo("no page")
        self._transcript = Transcript(self._widget.send)
        self._asking = Asking(self._transcript, self._tick_while_asking)
        self._own_turns = PanelView(self._transcript, self._asking.read)
        self._cell_turns = PanelView(self._transcript)
        self._copy_id = ""  # of the output that holds the transcript, where no page saves it
        self._transcript.set(
            commands=completions.commands(),
            modes={name: mode.meaning for name, mode in MODES.items()},
            longest=MAX_PROMPT,
        )
        self._rewrite()
        session.onlookers[self] = self._show_cell_turn
        session.settings.observe(self._refresh, ["model", "mode"])
        self._shell.events.register("post_run_cell", self._cell_ran)
        self._restore_threads = compat.leave_threads_alone(self._shell, self._is_ours)

    @property
    def closed(self) -> bool:
        return self._widget.comm is None

    def display(self) -> None:
        info = frontend_of_request(self._shell)
        live = info.is_live
        self._info = FrontendInfo("live", info.client) if live else FrontendInfo("no page")
        if info.needs_setup:
            self._transcript.put(cards.note(Note(_SETUP, "warning")))
        self._refresh()
        self._suggest()
        view = {"version_major": 2, "version_minor": 0, "model_id": self._id}
        ours = {MIME: {"version": 1, "id": self._id}} if live else {}
        html = self._transcript.latest(_IN_AN_OUTPUT) if live else ""
        bundle = {**ours, _WIDGET_MIME: view, "text/html": html or f"<p>{_PLAIN}</p>", "text/plain": _PLAIN}
        self._shell.display_pub.publish(bundle, self._widget._repr_mimebundle_()[1])  # type: ignore[index]
        self._copy_id = "" if live else secrets.token_hex(8)
        self._copy(update=False)

    def close(self) -> None:
        del self._session.onlookers[self]
        self._session.settings.unobserve(self._refresh, ["model", "mode"])
        self._shell.events.unregister("post_run_cell", self._cell_ran)
        self._restore_threads()
        self._widget.stop_listening()
        self._transcript.tell("closed")
        self._widget.close()

    def show(self, event: Event) -> None:
        match event:
            case events.MessageStarted(text):
                self._own_turns.add(cards.prompt(text))
            case events.MessageEnded(error):
                if error:
                    self._own_turns.add(cards.failure(error))
                self._own_turns.settle()
            case events.MessagesReturned(texts):
                self._transcript.tell("refused", text="\n".join(texts), reason="")
            case events.QueueChanged(busy, stopping, behind_a_cell, waiting):
                queue = [{"id": key, "text": visible(shorten(text, 200))} for key, text in waiting.items()]
                self._transcript.set(busy=busy, stopping=stopping, held=behind_a_cell, queue=queue)
            case _:
                self._own_turns.show(event)
        self._changed(event)

    def ask(self, question: Question) -> Answer:
        return self._own_turns.ask(question)

    def tick(self) -> None:
        self._own_turns.tick()

    def _tick_while_asking(self) -> None:
        self.tick()
        self._queue.raise_if_stopped()

    def _show_cell_turn(self, event: Event) -> None:
        if isinstance(event, events.TurnStarted):
            self._cell_turns.add(cards.prompt(event.prompt))
        elif isinstance(event, events.TurnEnded) and event.error:
            self._cell_turns.add(cards.failure(event.error))
        self._cell_turns.show(event)
        self._changed(event)

    def _send(self, text: str, client: str) -> None:
        text = text.removeprefix("%agent ")  # The manual and the error messages spell commands with it.
        try:
            self._queue.send(text, self, replace(self._info, client=client))
        except AgentError as error:
            self._transcript.tell("refused", text=text, reason=str(error))

    def _is_ours(self, request: Json) -> bool:
        return self._queue.main_thread.is_job(request) or request.get("content", {}).get("comm_id") == self._id

    def _receive(self, message: Json, client: str) -> None:
        match message:
            case {"kind": "hello"}:
                self._transcript.tell_all()
            case {"kind": "send", "text": str(text)} if text.strip():
                self._send(text, client)
            case {"kind": "stop"}:
                self._queue.stop()
            case {"kind": "answer", "id": str(key), "choice": str(choice), "text": str(text)}:
                self._asking.answer(key, choice, text)
            case {"kind": "withdraw", "id": str(key)}:
                self._queue.withdraw(key)
            case {"kind": "complete", "start": str(start)}:
                _aside(lambda: self._offer(start))

    def _offer(self, start: str) -> None:
        self._transcript.tell("offers", start=start, offers=completions.mentions(self._shell, start))

    def _changed(self, event: Event) -> None:
        if isinstance(event, events.ConversationChanged) and self._conversation is not self._session.conversation:
            self._rewrite()  # After /undo or /compact, what was said stays in view.
            _aside(lambda: self._queue.main_thread.run(self._suggest, lambda: None))
        elif isinstance(event, events.TurnStarted):
            self._transcript.set(fresh=False)
        elif isinstance(event, events.TurnEnded):
            self._copy(update=True)
        if isinstance(event, _NEWS_FOR_THE_HEADER):
            self._refresh()

    def _rewrite(self) -> None:
        self._conversation = self._session.conversation
        with self._transcript.rewriting():
            PanelView(self._transcript).replay(messages := list(self._conversation.history.messages))
            self._transcript.set(fresh=not messages)

    def _refresh(self, _change: object = None) -> None:
        status = self._session.status()
        self._transcript.set(
            **asdict(status) | {"cost": dollars(status.cost)},
            mode=self._session.settings.mode,
            todos=[{"text": visible(todo.text), "status": todo.status} for todo in self._session.conversation.todos],
        )

    def _cell_ran(self, _result: object) -> None:
        if self._transcript.state.get("problem"):  # The cell may have set a key.
            self._refresh()
        self._suggest()

    def _suggest(self) -> None:
        if self._transcript.state.get("fresh"):
            self._transcript.set(
                suggestions=[visible(prompt) for prompt in suggestions(summarize_variables(self._shell))]
            )

    def _copy(self, *, update: bool) -> None:
        if self._copy_id:
            html = self._transcript.latest(_IN_AN_OUTPUT)
            data = {"text/html": html and f"<details><summary>Transcript</summary>{html}</details>", "text/plain": ""}
            self._shell.display_pub.publish(data, transient={"display_id": self._copy_id}, update=update)


def _aside(job: Callable[[], None]) -> None:
    """For what may wait on a disk or a cell, which must not hold up the next message."""

    def run() -> None:
        with suppress(KeyboardInterrupt):  # The panel was closed meanwhile.
            job()

    threading.Thread(target=run, name="ipy_agent panel aside", daemon=True).start()
