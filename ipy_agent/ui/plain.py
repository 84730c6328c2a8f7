"""Blocks as plain text, for readers of a notebook that draw no HTML."""

from ipy_agent.core.events import Checklist, Question, TurnChanged, Waiting
from ipy_agent.core.text import GLYPHS, TODO_GLYPHS, shorten, visible
from ipy_agent.ui.blocks import Block, Call, Note, Text, Thinking


def render(block: Block) -> str:
    match block:
        case Text(markdown):
            lines = [markdown.strip()]
        case Thinking(text):
            lines = [f"({shorten(text, 110)})"]
        case Call(question=Question() as question):
            return render(question)
        case Call():
            lines = [
                f"{GLYPHS[block.status]} {block.title}  {block.summary}".strip(),
                block.detail * block.in_place,
                *(f"  {line}" for line in block.findings),
            ]
        case Note(text):
            lines = [text]
        case Waiting(label, done, total):
            lines = [f"{label}… {done / total:.0%}" if total else f"{label}…"]
        case Question():
            lines = [block.title, block.warning, block.detail]
        case Checklist(items):
            lines = [f"  {TODO_GLYPHS[todo.status]} {todo.text}" for todo in items]
        case TurnChanged(summary):
            lines = [summary]
    return visible("\n".join(filter(None, lines)))
