"""Reading answers out of what the agent drew: the log under a prompt, and the transcript that a panel saved."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from html import unescape

from bs4 import BeautifulSoup, Tag
from pydantic import TypeAdapter, ValidationError

from ipy_agent.core import magic_syntax
from ipy_agent.core.figures import CheckedFigure
from ipy_agent.core.messages import Place
from ipy_agent.notebook.answers import EARLIER_NOTICE, SENT_BACK_NOTICE, UNCHECKED_NOTICE
from ipy_agent.notebook.report.chat import REFRESHED, Exchange

_FOOTER = re.compile(rf"(?P<answered>[\d,]+ steps? · |{EARLIER_NOTICE})|(Interrupted|Stopped) · ")
_UNDONE = re.compile(r"<p>(Undid|Redid) <code>(.*?)…?</code>")
_REFRESH_IN_CHAT = re.compile(r"/refresh [^@]+@cell:")  # what the button under an answer in the chat sends
_RETRY = re.compile(r"\s*/retry(?!\S)\s*(.*)", re.DOTALL)


@dataclass
class TurnLog:
    """Follows a turn's log, in which the answer is the last of the model's text."""

    pieces: list[str] = field(default_factory=list)
    figures: list[CheckedFigure] = field(default_factory=list)
    unchecked: str = ""

    def note(self, text: str) -> bool:
        """Take in a notice. True if it ends the turn: text after that is a command's, such as that of /cost."""
        footer = _FOOTER.match(text)
        if text.startswith(SENT_BACK_NOTICE) or (footer and not footer["answered"]):
            self.pieces = []
        elif text.startswith(UNCHECKED_NOTICE):
            self.unchecked = text.removeprefix(UNCHECKED_NOTICE)
        return bool(footer)


def exchanges_in_panel(saved: str) -> list[Exchange]:
    """The answered questions in a saved transcript. It still shows the turns that were undone, which do not count."""
    done, undone = list[Exchange](), list[Exchange]()
    asked, log = Exchange(""), TurnLog()
    transcript = BeautifulSoup(saved, "html.parser")
    for entry in transcript.select(".ipa-user, .ipa-answer, .ipa-call:not(.ipa-changed), .ipa-note"):
        classes = entry.get_attribute_list("class")
        if "ipa-user" in classes:
            place: Place = "cell" if "ipa-in-cell" in classes else "chat" if "ipa-in-chat" in classes else ""
            asked, log = Exchange(entry.get_text().removeprefix("You: "), place, is_html=True), TurnLog()
        elif "ipa-call" in classes:
            log = TurnLog()
        elif "ipa-note" in classes:
            if log.note(entry.get_text()):
                answer = "".join(log.pieces)
                done.append(replace(_meant(asked, undone), answer=answer, unchecked=log.unchecked, figures=log.figures))
                asked = Exchange("")
        elif _UNDONE.match(html := entry.decode_contents()):
            for verb, title in _UNDONE.findall(html):
                source, target = (done, undone) if verb == "Undid" else (undone, done)
                if (position := _position_of(unescape(title), source)) is not None:
                    target.append(source.pop(position))
        else:
            log.figures += _take_figures(entry)
            log.pieces.append(entry.decode_contents())
    # A prompt from a cell is either among the cells, or the user has deleted it.
    answered = [each for each in done if each.question and each.answer and each.place != "cell"]
    return [each for each in answered if not magic_syntax.COMMAND.match(each.question)]


def _position_of(title: str, exchanges: Sequence[Exchange]) -> int | None:
    """The exchange that undo calls `title`. None for a step that asked nothing, such as /rerun."""
    for position, exchange in reversed(list(enumerate(exchanges))):
        if exchange.question.strip().startswith(title.strip()):
            return position
    # Undo names a command's turn by the task that it gave the model, which the transcript does not show.
    last = exchanges[-1].question if exchanges else ""
    return -1 if title != "/rerun" and (last == REFRESHED or magic_syntax.COMMAND.match(last)) else None


def _meant(asked: Exchange, undone: Sequence[Exchange]) -> Exchange:
    """The question that a command in the chat stands for."""
    if undone and (retry := _RETRY.match(asked.question)):
        return replace(undone[-1], question=f"{undone[-1].question}\n{retry[1]}".rstrip())
    return replace(asked, question=REFRESHED) if _REFRESH_IN_CHAT.match(asked.question) else asked


def _take_figures(answer: Tag) -> list[CheckedFigure]:
    """The figures that `ui/html.py` marked in an answer. Their marks are taken out, as the report draws its own."""
    figures, reader = [], TypeAdapter(CheckedFigure)
    for mark in answer.select(".ipa-figure"):
        with suppress(ValidationError):
            stored = str(mark.get("data-figure", ""))
            figures.append(reader.validate_json(stored) if stored else CheckedFigure(mark.get_text(), "none"))
        mark.unwrap()
    return figures
