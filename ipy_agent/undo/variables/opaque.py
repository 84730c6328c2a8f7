"""What cannot be put back. Its state holds just enough to notice some changes."""

from __future__ import annotations

import gc
import io
import sys
import types

from ipy_agent.undo.variables.state import Part, State


class Opaque(Part):
    uncertain = True
    has_attributes = False

    def __init__(self, noun: str) -> None:
        self.noun = noun


class _Iterator(Opaque):
    def read(self, state: State, most: int) -> None:
        iterator = state.obj
        if state.cls is types.GeneratorType:
            state.facts = iterator.gi_frame and iterator.gi_frame.f_lasti
        elif type(state.cls) is type and state.cls.__module__ == "builtins":
            state.facts = iterator.__length_hint__() if hasattr(iterator, "__length_hint__") else None
        # Advancing it can change whatever it holds.
        state.children = [held for held in gc.get_referents(iterator) if type(held) is not types.FrameType]


class _File(Opaque):
    def read(self, state: State, most: int) -> None:
        if any(state.cls is known for known in (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter)):
            state.facts = state.obj.closed


class _Connection(Opaque):
    def read(self, state: State, most: int) -> None:
        sqlite3 = sys.modules.get("sqlite3")
        if sqlite3 and state.cls is sqlite3.Connection:
            try:
                state.facts = state.obj.total_changes
            except sqlite3.Error:
                state.facts = "closed"


ITERATOR = _Iterator("an iterator")
FILE = _File("an open file")
CONNECTION = _Connection("a connection")
FOREIGN = Opaque("an object that undo cannot look into")
# Undo leaves these out too, but nearly any object may hold one, and using it changes nothing of note.
FIXTURE = Opaque(FOREIGN.noun)
