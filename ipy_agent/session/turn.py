"""One turn, from the prompt to the footer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from ipy_agent.core import magics
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Frontend, Notice, Turn, TurnEnded, TurnStarted, Waiting
from ipy_agent.core.messages import Reply, Usage
from ipy_agent.safety.gate import Gate
from ipy_agent.session import answered, attempts, briefing
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session
from ipy_agent.session.worker import Worker
from ipy_agent.undo.journal import Entry


def take_turn(
    session: Session, prompt: str, caller: Caller, *, answers_cell: bool = False, is_retry: bool = False
) -> Turn:
    """With `answers_cell`, the prompt is all that its cell holds, and the cell is marked as answered."""
    if not prompt.strip():
        raise AgentError("There is no prompt. Write one after %agent or below %%agent, or try `%agent /help`.")
    magics.require_short(prompt)
    try:
        Path.cwd()
    except FileNotFoundError:
        raise AgentError("The kernel's current folder has been deleted. Move to another with %cd.") from None
    with session.exclusively():
        if answers_cell and not is_retry:
            attempts.before_prompt(session, prompt, caller)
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
    conversation, desk = session.conversation, worker.context.desk
    conversation.history.settle()
    conversation.log.enabled = session.settings.log_conversations
    conversation.log.origins.append(session.origin(desk))
    before, failed = conversation.bookmark(), False
    try:
        yield
    except Exception:
        failed = True
        raise
    finally:
        desk.hand_over()
        earlier = set(map(id, before.messages))
        replied = any(isinstance(m, Reply) and id(m) not in earlier for m in conversation.history.messages)
        if not (worker.requests.steps and replied):
            before.revert()  # Nothing came of it, and running the cell again must not send the prompt twice.
        else:
            session.undoing.close(worker.record, replace(entry, records={"conversation": before}, failed=failed))
        if conversation.log.fault:
            worker.context.frontend.show(Notice(conversation.log.fault, "warning"))


def _answer(session: Session, worker: Worker, prompt: str, answers_cell: bool) -> str:
    conversation, frontend, desk = session.conversation, worker.context.frontend, worker.context.desk
    _say_what_is_new(session, worker, frontend)
    cells = desk.own.cells() if desk.page else []
    earlier = answered.earlier_cells(cells, desk.place.cell_id) if answers_cell else []
    if answers_cell:
        answered.unmark(desk)
    session.known_names.saw_prompt(prompt)
    news = briefing.news(worker.context, conversation.told, cells, brief=worker.profile.small)
    asked = briefing.with_attachments(prompt, worker.toolbox, session)
    context = "\n".join(filter(None, [news, answered.revise(desk, earlier), asked.context]))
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
        answered.mark(desk, prompt, text, earlier, frontend)
    return text


def _say_what_is_new(session: Session, worker: Worker, frontend: Frontend) -> None:
    """Who gets the data, and what this front end cannot do: each once, and before any token is spent."""
    for topic, line in {"destination": worker.profile.destination, "limits": worker.context.desk.limits}.items():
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
