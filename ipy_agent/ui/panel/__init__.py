"""The chat panel's side in the kernel: the widget, the messages from its page, and the state of its header.

The page's side is in static/, starting at main.js.
"""

import re
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import anywidget
from traitlets import Unicode

from ipy_agent.core import events
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Answer, Event, Question
from ipy_agent.core.magic_syntax import MAX_PROMPT
from ipy_agent.core.text import dollars, shorten, visible
from ipy_agent.data import suggestions, summarize_variables
from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import Shell
from ipy_agent.message_queue import MessageQueue
from ipy_agent.notebook.base import FrontendInfo
from ipy_agent.notebook.frontends import frontend_of_request
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Session
from ipy_agent.ui.html import IN_PANEL
from ipy_agent.ui.panel import completions
from ipy_agent.ui.panel.transcript import Json, PanelView, Transcript
from ipy_agent.ui.view import Note, UserMessage, respell_commands

_STATIC = Path(__file__).with_name("static")
_PANEL_MIME = "application/vnd.ipy-agent.panel+json"  # drawn by labextension/static/dock.js
_WIDGET_MIME = "application/vnd.jupyter.widget-view+json"
_MAX_IN_OUTPUT = 60_000  # characters of the transcript that the kernel puts in a cell's output
_PLACEHOLDER = "The agent's chat panel. Run this cell in a notebook to use it."
_SETUP_HINT = "To dock the panel and have the agent add real cells, run `ipy-agent setup`, then reload the page."
_EVENTS_THAT_CHANGE_THE_HEADER = (
    events.TurnStarted,
    events.ToolStarted,
    events.Checklist,
    events.Report,
    events.TurnEnded,
    events.MessageEnded,
)


def _static_files(pattern: str) -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(_STATIC.glob(pattern)))


class ChatWidget(anywidget.AnyWidget):
    """Carries the page's code and the messages to and from it. `receive` also gets the id of the page that sent each.

    The conversation is never part of the widget's synced state, which Jupyter may save in the notebook.
    """

    # anywidget takes one JavaScript module, so ours are joined. Their top-level names must differ, and each import
    # must fit on one line.
    _esm = re.sub(r'^import .* from "\./\w+\.js";$', "", _static_files("*.js"), flags=re.MULTILINE)
    _css = _static_files("*.css")
    panel_id = Unicode().tag(sync=True)

    def __init__(self, shell: Shell, receive: Callable[[Json, str], None]) -> None:
        panel_id = secrets.token_hex(16)
        super().__init__(model_id=panel_id, panel_id=panel_id)

        def on_comm_message(_widget: object, content: Json, _buffers: object) -> None:
            receive(content, compat.running_request(shell)["header"]["session"])

        def on_control_message(message: Json) -> None:
            receive(message["content"], message["header"]["session"])

        self.on_msg(on_comm_message)
        # A comm message waits while a cell runs, and Stop must not, so JupyterLab's pages use the control channel.
        self.stop_listening = compat.handle_requests(shell, "control", f"ipy_agent_{panel_id}", on_control_message)


class Panel:
    """A front end whose messages run through the agent's queue. It also shows the turns that are made in cells."""

    def __init__(self, session: Session, queue: MessageQueue) -> None:
        self._session, self._shell, self._queue = session, session.shell, queue
        self._widget = ChatWidget(self._shell, self._receive)
        self._id = self._widget.model_id
        self._info = FrontendInfo("no page")
        self._transcript = Transcript(self._widget.send)
        self._own_turns = PanelView(self._transcript, queue.raise_if_stopped)
        self._cell_turns = PanelView(self._transcript)
        self._copy_display = ""  # Without our extension, a second display holds the transcript. This is its id.
        self._transcript.set_state(
            commands=completions.commands(),
            modes={name: mode.meaning for name, mode in MODES.items()},
            longest=MAX_PROMPT,
        )
        self._show_conversation()
        session.onlookers[self] = self._show_cell_turn
        session.settings.observe(self._update_header, ["model", "mode"])
        self._shell.events.register("post_run_cell", self._after_cell)
        self._restore_threads = compat.leave_threads_alone(self._shell, self._is_ours)

    @property
    def closed(self) -> bool:
        return self._widget.comm is None

    def display(self) -> None:
        """Show the panel in the output of the running cell."""
        info = frontend_of_request(self._shell)
        live = info.is_live
        self._info = FrontendInfo("live", info.client) if live else FrontendInfo("no page")
        if info.needs_setup:
            self._transcript.put(IN_PANEL.render(Note(_SETUP_HINT, "warning")))
        self._update_header()
        self._suggest_prompts()
        view = {"version_major": 2, "version_minor": 0, "model_id": self._id}
        ours = {_PANEL_MIME: {"version": 1, "id": self._id}} if live else {}
        html = self._transcript.latest(_MAX_IN_OUTPUT) if live else ""
        bundle = {**ours, _WIDGET_MIME: view, "text/html": html or f"<p>{_PLACEHOLDER}</p>", "text/plain": _PLACEHOLDER}
        self._shell.display_pub.publish(bundle, self._widget._repr_mimebundle_()[1])  # type: ignore[index]
        self._copy_display = "" if live else secrets.token_hex(8)
        self._publish_copy(update=False)

    def close(self) -> None:
        del self._session.onlookers[self]
        self._session.settings.unobserve(self._update_header, ["model", "mode"])
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._restore_threads()
        self._widget.stop_listening()
        self._transcript.send("closed")
        self._widget.close()

    def show(self, event: Event) -> None:
        match event:
            case events.MessageStarted(text):
                self._own_turns.add(UserMessage(text))
            case events.MessageEnded(error):
                self._own_turns.finish(error)
            case events.MessagesReturned(texts):
                self._transcript.send("refused", text="\n".join(texts), reason="")
            case events.QueueChanged(busy, stopping, behind_a_cell, waiting):
                queue = [{"id": key, "text": visible(shorten(text, 200))} for key, text in waiting.items()]
                self._transcript.set_state(busy=busy, stopping=stopping, held=behind_a_cell, queue=queue)
            case _:
                self._own_turns.show(event)
        self._after_event(event)

    def ask(self, question: Question) -> Answer:
        return self._own_turns.ask(question)

    def tick(self) -> None:
        self._own_turns.tick()

    def _show_cell_turn(self, event: Event) -> None:
        if isinstance(event, events.TurnStarted):
            self._cell_turns.add(UserMessage(event.prompt))
        elif isinstance(event, events.TurnEnded) and event.error:
            self._cell_turns.finish(event.error)
        self._cell_turns.show(event)
        self._after_event(event)

    def _submit(self, text: str, client: str) -> None:
        text = text.removeprefix("%agent ")  # A command may be copied from the manual, where it has this prefix.
        try:
            self._queue.send(text, self, replace(self._info, client=client))
        except AgentError as error:
            self._transcript.send("refused", text=text, reason=str(error))

    def _is_ours(self, request: Json) -> bool:
        """Whether a request in the kernel's queue comes from the panel, and so has no cell to show its output."""
        return self._queue.main_thread.is_job(request) or request.get("content", {}).get("comm_id") == self._id

    def _receive(self, message: Json, client: str) -> None:
        match message:
            case {"kind": "hello"}:
                self._transcript.send_all()
            case {"kind": "send", "text": str(text)} if text.strip():
                self._submit(text, client)
            case {"kind": "stop"}:
                self._queue.stop()
            case {"kind": "answer", "id": str(key), "choice": str(choice), "text": str(text)}:
                self._own_turns.answer(key, choice, text)
            case {"kind": "withdraw", "id": str(key)}:
                self._queue.withdraw(key)
            case {"kind": "complete", "start": str(start)}:
                _in_background(lambda: self._send_completions(start))

    def _send_completions(self, start: str) -> None:
        self._transcript.send("offers", start=start, offers=completions.mentions(self._shell, start))

    def _after_event(self, event: Event) -> None:
        if isinstance(event, events.ConversationChanged) and self._conversation is not self._session.conversation:
            # /reset and /resume start another conversation. /undo and /compact do not, so what was said stays in view.
            self._show_conversation()
            _in_background(lambda: self._queue.main_thread.run(self._suggest_prompts, lambda: None))
        elif isinstance(event, events.TurnStarted):
            self._transcript.set_state(fresh=False)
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
            todos=[{"text": visible(todo.text), "status": todo.status} for todo in self._session.conversation.todos],
        )

    def _after_cell(self, _result: object) -> None:
        if self._transcript.state.get("problem"):  # No model could be used so far, and the cell may have set a key.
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


def _in_background(job: Callable[[], None]) -> None:
    """Run a job that may wait for a disk or a cell, so that it does not hold up the page's next message."""

    def run() -> None:
        with suppress(KeyboardInterrupt):  # The panel was closed meanwhile.
            job()

    threading.Thread(target=run, name="ipy_agent panel", daemon=True).start()
