"""The one way in: whatever the user typed, in any front end, becomes a slash command or a turn here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ipy_agent.core import interrupts, log_filter
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Answer, Event, Frontend, Host, Notice, Question, T, Turn
from ipy_agent.notebook import markers
from ipy_agent.notebook.page_link import page_link
from ipy_agent.retry import undo_earlier_attempt
from ipy_agent.safety.redaction import ScreenMask
from ipy_agent.session import Caller, Session
from ipy_agent.slash_commands import command_in, misspelt_command, run_command
from ipy_agent.turn import require_sendable, take_turn


def submit(session: Session, text: str, caller: Caller, sender: Frontend | None = None) -> Turn:
    """Run `text` to its end."""
    with entered(session, caller, sender) as caller:
        if command := command_in(text):
            return run_command(session, *command, caller)
        return _prompt(session, text, caller)


@contextmanager
def entered(session: Session, caller: Caller, sender: Frontend | None) -> Iterator[Caller]:
    """Yields `caller` with its secrets masked. `sender` is the front end behind it, which is then no onlooker."""
    with interrupts.held(), log_filter.our_work():
        session.learn_secrets()
        onlookers = [show for frontend, show in session.onlookers.items() if frontend is not sender]
        caller = replace(caller, frontend=_Relay(caller.frontend, onlookers, ScreenMask(session.secrets)))
        if not session.busy:
            session.apply_sharing(caller.frontend)
        try:
            yield caller
        finally:
            if caller.info.has_page_link and not session.busy:
                page_link.page(caller.info.client).settle()
                page_link.set_state(undoable=[entry.turn for entry in session.undo_history.journal.done])


def _prompt(session: Session, text: str, caller: Caller) -> Turn:
    if caller.options.answered == markers.digest(text):
        marker = f"--answered {caller.options.answered}"
        caller.frontend.show(Notice(f"Answered below. To ask again, edit the prompt or remove {marker}."))
        return Turn()
    if meant := misspelt_command(text):
        raise AgentError(f"Did you mean /{meant}? To send this as a prompt, start it with another word.")
    require_sendable(text)
    answers_cell = markers.can_mark(caller.info)
    with session.exclusively():
        if answers_cell:
            undo_earlier_attempt(session, text, caller)
        turn = take_turn(session, text, caller, answers_cell=answers_cell)
    if markers.shares_its_cell(caller.info):
        caller.frontend.show(Notice("Run All will ask this again. In a cell of its own, a prompt is answered once."))
    return turn


class _Relay:
    """Stands between a turn and its front end. It masks secrets, and copies each event to the onlookers."""

    def __init__(self, host: Host, onlookers: Sequence[Callable[[Event], None]], mask: ScreenMask) -> None:
        self._host, self._onlookers, self._mask = host, onlookers, mask

    def show(self, event: Event) -> None:
        event = self._mask.event(event)
        for show in (self._host.show, *self._onlookers):
            show(event)

    def ask(self, question: Question) -> Answer:
        with interrupts.allowed():
            return self._host.ask(self._mask.question(question))

    def tick(self) -> None:
        interrupts.deliver()
        self._host.tick()

    def on_main(self, job: Callable[[], T]) -> T:
        return self._host.on_main(job)

    def take_queued(self) -> list[str]:
        return self._host.take_queued()
