"""Compaction: shortening a conversation to a summary and its latest steps. All sizes are in characters."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult
from ipy_agent.core.text import clip

_IMAGE = 5000  # about as many tokens as the largest image that we send
_FRAMING = 80  # what the wire format adds to a message or a call
_MAX_SUMMARY = 20_000
_SUMMARY_TAG = "<summary>"

Summarise = Callable[[str, int], str]  # takes a transcript and the most characters wanted; "" if it cannot


def size_of(messages: Sequence[Message]) -> int:
    total = 0
    for message in messages:
        total += len(message.text) + _FRAMING
        if isinstance(message, Reply):
            total += sum(len(str(call.arguments)) + _FRAMING for call in message.calls)
        else:
            total += len(message.images) * _IMAGE + (len(message.context) if isinstance(message, Prompt) else 0)
    return total


def is_summary(prompt: Prompt) -> bool:
    return prompt.context.startswith(_SUMMARY_TAG)


def compacted(messages: Sequence[Message], room: int, summarise: Summarise, reminder: str = "") -> list[Message]:
    """A summary, the user's latest prompt word for word, and the latest whole steps, in about half of `room`."""
    start, size = len(messages), 0
    for position in reversed(range(len(messages))):
        size += size_of(messages[position : position + 1])
        if not isinstance(messages[position], ToolResult):  # A cut here leaves every call with its result.
            if size > room // 4 and start < len(messages):
                break
            start = position
    recent = _fitted(messages[start:], room // 4)
    latest = next((n for n in reversed(range(len(messages))) if _is_from_user(messages[n])), start)
    prompt = _fitted(messages[latest : latest + 1], room // 4) if latest < start else []
    older = [message for position, message in enumerate(messages[:start]) if position != latest]
    if not older:
        return [*prompt, *recent]
    most = min(room // 6, _MAX_SUMMARY)
    summary = summarise(transcript(messages[:start], room * 3 // 4), most) or transcript(older, most)
    note = (
        f"{_SUMMARY_TAG}\nEarlier parts of this conversation, shortened:\n{clip(summary, most)}\n{reminder}</summary>"
    )
    return [Prompt("", note), *prompt, *recent]


def transcript(messages: Sequence[Message], limit: int) -> str:
    """The messages as text within `limit`. Calls and results are shortened first, and then the middle is cut."""
    for width in (3000, 600, 150, 40):
        text = "\n".join(filter(None, (_as_text(message, width, limit // 3) for message in messages)))
        if len(text) <= limit:
            break
    return clip(text, limit)


def _as_text(message: Message, width: int, most: int) -> str:
    if isinstance(message, ToolResult):
        return f"Result ({message.status}): {_cut(message.text, width)}"
    if isinstance(message, Prompt):
        context = message.context if is_summary(message) else _cut(message.context, width)
        return clip(f"{context}\nUser: {message.text}".strip() if message.text else context, most)
    calls = [f"Call {c.name} {_cut(json.dumps(c.arguments, ensure_ascii=False), width)}" for c in message.calls]
    text = f"Agent: {_cut(message.text, 4 * width)}" if message.text else ""
    return "\n".join(filter(None, [text, *calls]))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width * 2 // 3]}…{text[-width // 3 :]}"


def _is_from_user(message: Message) -> bool:
    return isinstance(message, Prompt) and bool(message.text)


def _fitted(messages: Sequence[Message], room: int) -> list[Message]:
    """Shorten each message if together they exceed `room`, as one step can. What the user typed is never cut."""
    if size_of(messages) <= room:
        return list(messages)
    share = max(room // len(messages), 300)
    return [_shortened(message, share) for message in messages]


def _shortened(message: Message, limit: int) -> Message:
    if isinstance(message, Reply):
        calls = tuple(
            replace(call, arguments={k: clip(v, limit) if isinstance(v, str) else v for k, v in call.arguments.items()})
            for call in message.calls
        )
        return replace(message, text=clip(message.text, limit), calls=calls, native=None)
    images = message.images[: limit // _IMAGE]
    if isinstance(message, Prompt):
        return replace(message, context=clip(message.context, limit), images=images)
    return replace(message, text=clip(message.text, limit, "The context is small: ask for less."), images=images)
