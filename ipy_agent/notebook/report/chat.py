"""The questions and answers of a conversation, for a report. Those of the chat are in no cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ipy_agent.core.figures import CheckedFigure
from ipy_agent.core.messages import Message, Place, Prompt, Reply, ToolResult
from ipy_agent.notebook.base import Cell

REFRESHED = "The answer again, from the new outputs"  # stands for the question of a /refresh


@dataclass
class Exchange:
    question: str
    place: Place = ""
    answer: str = ""
    is_html: bool = False  # A saved panel keeps its answers only as HTML. Otherwise they are Markdown.
    unchecked: str = ""  # the words that name the unchecked figures, where `figures` lacks them
    figures: Sequence[CheckedFigure] = ()
    cell_ids: set[str] = field(default_factory=set)  # the cells that the turn ran
    loose_cells: dict[str, Cell] = field(default_factory=dict)  # those of them that no notebook holds, with their plots


def exchanges_in(messages: Sequence[Message], loose_cells: Sequence[Cell]) -> list[Exchange]:
    """Each prompt that got a closing answer. One that was sent while a turn ran is joined to that turn's."""
    loose = {cell.id: cell for cell in loose_cells}
    exchanges: list[Exchange] = []
    was_working = was_cut_off = False
    for message in messages:
        match message:
            case Prompt(text) if text and was_working and exchanges:
                exchanges[-1].question += f"\n\n{text}"
            case Prompt(text) if text:
                exchanges.append(Exchange(text, message.place))
            case Reply(text, calls, stop) if exchanges:  # A later reply replaces an answer that was sent back.
                start = f"{exchanges[-1].answer}\n\n" if was_cut_off else ""
                exchanges[-1].answer, was_cut_off = "" if calls else start + text, stop == "cut_off"
                exchanges[-1].figures = message.figures
            case ToolResult(cell_id=cell_id, images=images) if exchanges and cell_id:
                exchanges[-1].cell_ids.add(cell_id)
                if cell_id in loose:
                    plots = [{"output_type": "display_data", "data": {i.media_type: i.base64}} for i in images]
                    exchanges[-1].loose_cells[cell_id] = replace(loose[cell_id], outputs=plots)
        was_working = isinstance(message, ToolResult) and message.status == "ok"
    return [exchange for exchange in exchanges if exchange.answer.strip()]
