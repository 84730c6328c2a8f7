"""Gathering a Chat Completions stream, which every server writes a little differently."""

import json
from dataclasses import dataclass, field
from typing import Any

from ipy_agent.core.events import TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Usage
from ipy_agent.providers.remote import Emit
from ipy_agent.providers.transport import Json

CONTENT_FIELDS = ("content", "tool_calls", "reasoning", "reasoning_content", "refusal")


@dataclass
class Draft:
    """A call that is still arriving."""

    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)


class ChatAnswer:
    def __init__(self, emit: Emit) -> None:
        self.text: list[str] = []
        self.refusal: list[str] = []
        self.drafts: list[Draft] = []
        self._emit = emit
        self._finish_reason: str | None = None
        self._ends_with_usage = False
        self._usage: Json = {}
        self._extra_content: Any = None
        self._reasoning_content: list[str] = []
        self._reasoning_details: dict[tuple[object, object], list[Json]] = {}

    def read(self, chunk: Json) -> None:
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or choice.get("message") or {}
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self._usage = chunk.get("usage") or self._usage
        self._ends_with_usage = bool(chunk.get("usage")) and not any(map(delta.get, CONTENT_FIELDS))
        self._read_reasoning(delta)
        self._read_content(delta.get("content") or "")
        self.refusal += filter(None, [delta.get("refusal")])
        for fragment in delta.get("tool_calls") or []:
            self._read_call(fragment)

    @property
    def finish_reason(self) -> str | None:
        """Some servers give none, and show that the reply is whole only by closing it with its usage."""
        return self._finish_reason or ("stop" if self._ends_with_usage else None)

    def usage(self) -> Usage:
        """The cost is the provider's own figure, or None."""
        counts, details = self._usage, self._usage.get("prompt_tokens_details") or {}
        sent = counts.get("prompt_tokens") or 0
        # Gemini counts its thinking in the total alone.
        made = max(counts.get("completion_tokens") or 0, (counts.get("total_tokens") or 0) - sent)
        cost = counts["cost"] if isinstance(counts.get("cost"), int | float) else None
        return Usage(sent, made, details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0, cost)

    def fields_to_echo(self) -> Json:
        """What the provider wants back on this message in later requests."""
        fields = {
            "extra_content": self._extra_content,
            "reasoning_content": "".join(self._reasoning_content) if self.drafts else "",
            "reasoning_details": [_merged(fragments) for fragments in self._reasoning_details.values()],
        }
        return {name: value for name, value in fields.items() if value}

    def _read_reasoning(self, delta: Json) -> None:
        if thought := delta.get("reasoning") or delta.get("reasoning_content"):
            self._emit(ThinkingDelta(thought))
        self._reasoning_content += filter(None, [delta.get("reasoning_content")])
        self._extra_content = delta.get("extra_content") or self._extra_content
        for detail in delta.get("reasoning_details") or []:
            self._reasoning_details.setdefault((detail.get("index"), detail.get("type")), []).append(detail)

    def _read_content(self, content: str | list[Json]) -> None:
        parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            for thought in part.get("thinking") or []:
                self._emit(ThinkingDelta(thought.get("text", "")))
            if text := part.get("text"):
                self.text.append(text)
                self._emit(TextDelta(text))

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), fragment.get("id") or "", function.get("name") or ""
        draft = next((draft for draft in reversed(self.drafts) if index in (None, draft.index)), None)
        # With no index, or the same one on every call, only a new id or name marks the next call.
        if draft is None or (name and draft.name and (call_id != draft.id if call_id else index is None)):
            draft = Draft(index)
            self.drafts.append(draft)
        if name and not draft.name:
            self._emit(Waiting(f"Writing {name}"))
        draft.id, draft.name = draft.id or call_id, draft.name or name
        arguments = function.get("arguments") or ""
        draft.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        if fragment.get("extra_content"):
            draft.extra = {"extra_content": fragment["extra_content"]}


def _merged(fragments: list[Json]) -> Json:
    merged = {name: value for fragment in fragments for name, value in fragment.items() if value not in (None, "")}
    for name in {"text", "summary"} & set(merged):
        merged[name] = "".join(fragment.get(name) or "" for fragment in fragments)
    return merged
