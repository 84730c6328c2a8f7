"""What the panel shows. Pages get each change alone, and the whole only when they load."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

MAX_ENTRIES = 3000
MAX_CHARACTERS = 20_000_000

Json = dict[str, Any]


class Transcript:
    """Entries are HTML, by id. `state` is all the rest: the header, the open question, the queue."""

    def __init__(self, send: Callable[[Json], None]) -> None:
        self.lock = threading.RLock()
        self.state: Json = {}
        self._send = send
        self._entries: dict[int, str] = {}
        self._ids = itertools.count(1)
        self._size = 0
        self._muted = False

    def put(self, html: str, entry_id: int | None = None) -> int:
        """Add an entry, or replace one. Past the limits, the oldest leave the screen."""
        with self.lock:
            if entry_id not in self._entries:
                entry_id = next(self._ids)
            assert entry_id is not None
            if self._entries.get(entry_id) == html:
                return entry_id
            self._size += len(html) - len(self._entries.get(entry_id, ""))
            self._entries[entry_id] = html
            dropped = []
            while len(self._entries) > MAX_ENTRIES or (self._size > MAX_CHARACTERS and len(self._entries) > 1):
                dropped.append(next(iter(self._entries)))
                self._size -= len(self._entries.pop(dropped[-1]))
            self.tell("entry", id=entry_id, html=html, dropped=dropped)
            return entry_id

    def set(self, **state: Any) -> None:
        with self.lock:
            if changed := {name: value for name, value in state.items() if self.state.get(name) != value}:
                self.state |= changed
                self.tell("state", state=changed)

    def tell(self, kind: str, **content: Any) -> None:
        with self.lock:
            if not self._muted:
                self._send({"kind": kind, **content})

    def tell_all(self) -> None:
        with self.lock:
            self.tell("all", entries=list(self._entries.items()), state=self.state)

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        with self.lock:
            self._entries, self._size, self._muted = {}, 0, True
            try:
                yield
            finally:
                self._muted = False
                self.tell_all()

    def latest(self, characters: int) -> str:
        """The newest entries that fit, as one piece of HTML."""
        kept: list[str] = []
        with self.lock:
            for html in reversed(self._entries.values()):
                if (characters := characters - len(html)) < 0:
                    kept.append("<p><i>Earlier messages are left out.</i></p>")
                    break
                kept.append(html)
        return "".join(reversed(kept))
