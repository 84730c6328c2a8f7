"""The way from the session to the user: secrets are masked, and other open front ends hear of it too."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from ipy_agent.core import interrupts
from ipy_agent.core.events import Answer, Event, Host, Question, T, TextDelta, ThinkingDelta, ToolOutput
from ipy_agent.core.text import bounded

Onlooker = Callable[[Event], None]
Mask = Callable[[str], str]

_MAX_PIECE = 100_000  # characters of running output. Views show far fewer.
_SHORTEST_SECRET = 6
_UNFINISHED_WORD = re.compile(r"(?<!\S)\S{1,4000}\Z")


class Relay:
    def __init__(self, host: Host, onlookers: Sequence[Onlooker], mask: Mask, mask_question: Mask) -> None:
        self._host, self._mask, self._mask_question = host, mask, mask_question
        self._shows = [host.show] if host.show in onlookers else [host.show, *onlookers]
        self._held = ""

    def show(self, event: Event) -> None:
        held, self._held = self._held, ""
        if isinstance(event, ToolOutput):
            # A secret may come in two pieces, so the last word waits for the next.
            text = held + event.text
            word = _UNFINISHED_WORD.search(text, max(len(text) - 4000, 0))
            if word and any(map(str.isalnum, word[0])):
                text, self._held = text[: word.start()], word[0]
            event = ToolOutput(bounded(text, _MAX_PIECE))
        if not isinstance(event, TextDelta | ThinkingDelta):  # The model has seen no secret.
            event = _masked(event, self._mask)
        for show in self._shows:
            show(event)

    def ask(self, question: Question) -> Answer:
        with interrupts.allowed():
            return self._host.ask(_masked(question, self._mask_question))

    def tick(self) -> None:
        interrupts.deliver()
        self._host.tick()

    def on_main(self, job: Callable[[], T]) -> T:
        return self._host.on_main(job)

    def take_queued(self) -> list[str]:
        return self._host.take_queued()


def _masked(value: Any, mask: Mask) -> Any:
    if value is None:
        return None
    if isinstance(value, str):
        return mask(value) if len(value) >= _SHORTEST_SECRET else value
    if isinstance(value, tuple | list):
        return type(value)(_masked(item, mask) for item in value)
    if isinstance(value, dict):
        return {key: _masked(item, mask) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        shown = {name: getattr(value, name) for name in _shown_fields(value.__class__)}
        changed = {name: new for name, old in shown.items() if (new := _masked(old, mask)) != old}
        return replace(value, **changed) if changed else value
    return value


@functools.cache
def _shown_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.repr]
