"""The variables as they are before a step.

A variable is protected, which means that the state of everything in it is kept, or else only watched for changes.
Those that the code names, directly or through the user's functions, come first. The others can hardly change, so
they share a small effort.
"""

from __future__ import annotations

import random
import sys
import types
from dataclasses import dataclass, field, replace
from typing import Any

from ipy_agent.core.static import ancestry, class_name, module_name
from ipy_agent.core.text import size
from ipy_agent.undo.variables.budget import Scope
from ipy_agent.undo.variables.callables import is_users, is_users_function
from ipy_agent.undo.variables.graph import GLANCE, THOROUGH, Effort, Graph, walk
from ipy_agent.undo.variables.hints import Hint, hint_of, hint_of_cell
from ipy_agent.undo.variables.marks import Mark, Marker
from ipy_agent.undo.variables.opaque import FIXTURE
from ipy_agent.undo.variables.reader import Reader
from ipy_agent.undo.variables.state import State
from ipy_agent.undo.variables.uses import Use, uses_in

UNNAMED = Effort(objects=2_000, items=50_000, data=0)
SPARE_BYTES = 8_000_000  # copied just in case: variables that the code does not name, and copy-on-write frames
TOO_MANY = f"holds more than undo follows in a step ({THOROUGH.objects:,} objects, {THOROUGH.items:,} items)"
ABSENT: Any = object()  # what an unbound name is bound to
NOT_KEPT: Any = object()


@dataclass
class Variable:
    identity: int
    value: Any = NOT_KEPT
    keys: set[int] = field(default_factory=set)  # of its states, if it is protected
    mark: Mark | None = None  # if it is watched
    why_watched: str = ""
    noun: str = ""  # for the first thing in it that can change unseen


def is_resized(use: Use, obj: object) -> bool:
    """numpy refuses to resize an array to which anything else refers, so we must not."""
    return use.method == "resize" and use.direct and type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)


def random_states() -> dict[str, Any]:
    found: dict[str, Any] = {"the state of random": vars(random)["_inst"]}
    if numpy_random := sys.modules.get("numpy.random.mtrand"):
        found["the state of numpy.random"] = numpy_random._rand
    return found


class Snapshot:
    def __init__(self, scope: Scope, code: str, scratch: Hint) -> None:
        """`scratch` is of the earlier steps whose names are not among the variables, and may be aliases of them."""
        self.scope, self.reader = scope, Reader(scope.namespace)
        self.hint, self.uses = hint_of_cell(code), uses_in(code)
        if self.hint.used & scratch.bound and (self.hint.writes or scratch.writes):
            self.hint.add(replace(scratch, bound=set(), writes=True))
        self.variables: dict[str, Variable] = {}
        self.states: dict[int, State] = {}
        self.samples: dict[int, int] = {}  # digests of the bulk contents that were not copied
        self.nameless: dict[str, Any] = random_states()  # state that no variable holds, by a label
        self.other_names = set(scope.namespace)
        self._taken, self._spare = 0, SPARE_BYTES
        self._room = scope.budget.allowance()
        self._counted: set[int] = set()
        self._effort, self._marker = THOROUGH, Marker(self.reader)
        self._by_identity: dict[int, Variable] = {}
        self._take_all({name for name in scope.names() if name in scope.namespace})
        del self._marker

    def value(self, name: str) -> Any:
        return self.nameless.get(name, self.scope.namespace.get(name, ABSENT))

    def touches(self, name: str) -> bool:
        return self.hint.anything or name in self.hint.used

    def _take_all(self, names: set[str]) -> None:
        self.other_names -= names
        written = {use.name for use in self.uses if use.how in ("writes", "rebinds")}
        while True:  # Each variable may bring functions that name further ones.
            named = names & (self.hint.used | self.hint.bound) or (names if self.hint.anything else set())
            if not (pending := (named | self.nameless.keys()) - self.variables.keys()):
                break
            for name in sorted(pending, key=lambda name: (name not in written, name)):
                self._take(name, named=True)
            names = names - pending
        if (self.hint.raw and self.hint.writes) or self.hint.anything:
            self._copy_shielded(spare_only=False)
        self._copy_shielded(spare_only=True)
        self._effort = UNNAMED
        for name in sorted(names):
            self._take(name, named=False)
        self._copy_shielded(spare_only=True)

    def _take(self, name: str, named: bool) -> None:
        obj = self.value(name)
        if id(obj) not in self._by_identity:
            variable = self._by_identity[id(obj)] = Variable(id(obj))
            try:
                variable.why_watched = self._protect(variable, obj, named)
            except Exception as error:
                variable.why_watched = f"could not be copied ({class_name(type(error))})"
            if variable.why_watched:
                thorough = named and (self.hint.writes or self.hint.anything)
                variable.mark = self._marker.mark(obj, None if thorough else GLANCE)
        self.variables[name] = self._by_identity[id(obj)]

    def _protect(self, variable: Variable, obj: Any, named: bool) -> str:
        """Say why not, if it cannot be done."""
        if any(is_resized(use, obj) and self.value(use.name) is obj for use in self.uses):
            return "was resized"
        graph = walk(self.reader, [obj], self._effort if self._effort.objects > GLANCE.objects else GLANCE)
        self._effort = self._effort.less(graph)
        uncertain = (state for state in graph.states.values() if state.part.uncertain)
        variable.noun = next((s.part.noun for s in uncertain if s.obj is obj or s.part is not FIXTURE), "")
        needed = sum(bytes_ for key, bytes_ in graph.sizes.items() if key not in self._counted)
        if named:
            self._follow_code(graph)
            if self._taken + needed > self._room:
                self._room = max(self._room, self.scope.budget.allowance_for(self._taken + needed))
            if self._taken + needed > self._room and needed > GLANCE.data:
                return f"is too large for undo's memory ({size(sum(graph.sizes.values()))})"
        variable.value = obj
        if not named:
            if not graph.complete or needed > min(self._spare, self._room - self._taken):
                return "was changed by code that does not name it"
            self._spare -= needed
        self._taken += needed
        self._counted.update(graph.sizes)  # `|=` with a dict's keys would copy the set.
        if not graph.complete:
            return TOO_MANY
        for key, fresh in graph.states.items():
            state = self.states.setdefault(key, fresh)
            if state.data is not None and not state.copied:
                if key in graph.exposed:
                    state.part.copy_data(state)
                else:
                    self.samples[key] = state.part.digest(state, whole=False)
        variable.keys = set(graph.states)
        return ""

    def _copy_shielded(self, spare_only: bool) -> None:
        """Copy-on-write does not notice a write through `.array`, so a copy is still the safer thing."""
        for state in sorted((self.states[key] for key in self.samples), key=lambda state: state.size):
            room = self._room - self._taken
            if not state.copied and state.size <= (min(self._spare, room) if spare_only else self._room):
                try:
                    state.part.copy_data(state)
                except MemoryError:
                    return
                self._spare -= state.size if spare_only else 0

    def _follow_code(self, graph: Graph) -> None:
        classes: dict[int, type] = {}
        for state in graph.states.values():
            if state.cls is types.FunctionType and is_users_function(state.obj):
                hint = hint_of(state.obj.__code__)
                if state.obj.__globals__ is self.scope.namespace:
                    self.hint.add(hint)
                else:
                    self.hint.writes |= hint.writes
                    self.hint.raw |= hint.raw
            elif issubclass(state.cls, type):
                classes |= {id(base): base for base in ancestry(state.obj)}
            if (layout := self.reader.layout(state.obj)) and layout.users_classes:
                classes |= {id(base): base for base in layout.users_classes}
        for cls in (cls for cls in classes.values() if is_users(module_name(cls))):
            name = class_name(cls)
            if self.scope.namespace.get(name) is cls and name not in self.other_names:
                self.hint.used.add(name)
            else:
                label = f"class {name} at {id(cls):#x}"
                self.nameless[label] = cls
                self.hint.used.add(label)
