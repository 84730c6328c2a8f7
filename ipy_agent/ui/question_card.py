"""Asking in a page: the card that `labextension/static/chat/question.js` draws, and the answer that comes back."""

from collections.abc import Callable
from concurrent.futures import Future

from ipy_agent.core.events import Answer, Proposal, Question
from ipy_agent.core.text import visible
from ipy_agent.notebook.page_link import Json, page_link
from ipy_agent.ui.html import code_html

_open: dict[str, tuple[Question, Future[Answer]]] = {}  # by id


def ask_with_card(
    question: Question, publish: Callable[..., None], wait: Callable[[Future[Answer]], Answer], chat: str = ""
) -> Answer:
    """`publish(question=…)` sets what pages show. `chat` is the id of the chat that asks, if it is not a cell."""
    answer = Future[Answer]()
    page_link.listen("question", take_answer)
    card = {
        "id": question.id,
        "chat": chat,
        "title": visible(question.title),
        "rows": [_row(row) for row in question.rows],
        "always": visible(question.always),
        "secret": question.secret,
        "asks_for": question.asks_for,
        "takes_advice": question.takes_advice,
    }
    try:
        _open[question.id] = question, answer
        publish(question=card)
        return wait(answer)
    finally:
        _open.pop(question.id, None)
        publish(question=None)


def take_answer(message: Json, _client: str = "") -> None:
    """An answer names its question, so a click that was meant for an earlier one approves nothing."""
    if not (asked := _open.pop(message["id"], None)):
        return
    question, answer = asked
    choice, text = message["choice"], str(message.get("text", "")).strip()
    if choice not in ("approve", "turn", "always"):
        answer.set_result(Answer("decline", "" if question.secret else text))
        return
    left_out = frozenset(message.get("left_out", ()))
    amended = {int(row): str(code) for row, code in message.get("amended", {}).items()}
    key = text if question.secret else ""
    answer.set_result(Answer(choice if question.always else "approve", key, left_out, amended))


def _row(row: Proposal) -> Json:
    return {
        "title": visible(row.title),
        "title_repeats_code": row.language in ("python", "bash") or bool(row.cell_id),
        "html": code_html(row.detail, row.language),
        "warning": visible(row.warning),
        "remark": row.remark,
        # A text box cannot spell out hidden characters.
        "editable": row.editable if row.editable is None or visible(row.editable) == row.editable else None,
        "cell": row.cell_id,
    }
