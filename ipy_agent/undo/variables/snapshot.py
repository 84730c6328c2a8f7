"""Saving the variables before a step. `comparison.py` then finds what the step did to them.

A variable that the code may change is *protected*: the state of every object in it is saved. If that does not fit, only
its fingerprint is taken, so that a change can at least be reported. If the code calls anything unknown, the other
variables get the same treatment, within small limits.

A *name* is a variable's name or, for an object that has none, a phrase such as "module helpers".
"""

from __future__ import annotations

import asyncio
import gc
import sys
import threading
import types
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ipy_agent import data
from ipy_agent.core.introspection import ABSENT, ancestry, class_attribute, class_name, module_name
from ipy_agent.core.text import size
from ipy_agent.kernel import compat
from ipy_agent.kernel.effects import Effects, effects_of_function
from ipy_agent.undo.variables import savers
from ipy_agent.undo.variables.graph import QUICK, THOROUGH, UNKNOWN, Fingerprint, Graph, Walker, WalkLimits, saver_of
from ipy_agent.undo.variables.library_savers import ArraySaver, BufferSaver, FrameSaver, owner_of
from ipy_agent.undo.variables.savers import ObjectState, WeakPart, dereference, is_users, users_modules

NOT_KEPT: Any = object()
TOO_MANY = f"holds more than undo follows in a step ({THOROUGH.objects:,} objects, {THOROUGH.items:,} items)"
LET_GO = "held something open, such as a file or a cursor, which had to be let go"
SPARE_BYTES = 8_000_000  # copied in case of need: variables that the code does not name, and frames under copy-on-write
SPARE_OBJECTS = 10_000  # walked in total, in the variables that the code does not name
ALWAYS_FITS = 100_000  # bytes that are saved without asking how much memory is free
_KERNELS_OWN = ("ipykernel", "IPython", "ipy_agent", "debugpy", "zmq", "tqdm", "asyncio")  # packages that run threads


class ObjectName(str):
    """Stands in for a variable's name where an object has none. It includes the address, so as to be unique."""

    shown: str
    is_reported: bool  # in the list of what undo restored

    def __new__(cls, shown: str, obj: object, is_reported: bool = True) -> ObjectName:
        name = super().__new__(cls, f"{shown} at {id(obj):#x}")
        name.shown, name.is_reported = shown, is_reported
        return name


@dataclass
class SavedVariable:
    """One variable before the step."""

    identity: int  # the id of its value
    value: Any = NOT_KEPT  # a weak reference if it holds something open
    ids: set[int] = field(default_factory=set)  # of the objects in it, if it is protected
    why_not: str = ""  # why it is not protected
    limits: WalkLimits | None = None  # those that its fingerprint was taken with, if it has one
    fingerprint: Fingerprint = UNKNOWN
    opaque: savers.Saver | None = None  # of the first object in it that can change unseen, such as an iterator
    outline: data.Outline | None = None

    def is_value(self, obj: object) -> bool:
        """Whether the variable is still bound to `obj`. Equal ids prove that only while the old value is alive."""
        return id(obj) == self.identity and (self.value is NOT_KEPT or dereference(self.value) is obj)


class VariableSnapshot:
    """The variables before one step: the saved states of their objects, or else their fingerprints."""

    def __init__(
        self,
        effects: Effects,
        namespace: dict[str, Any],
        variables: dict[str, Any],
        scratch: Mapping[str, object],
        room_for: Callable[[int], bool],
    ) -> None:
        """`scratch` is what `run_python` has bound. `room_for` says whether so many bytes may be kept."""
        self.effects, self.namespace, self._room_for = effects, namespace, room_for
        self.names = set(variables)
        self.saved: dict[str, SavedVariable] = {}  # by name
        self.states: dict[int, ObjectState] = {}  # by id
        self.samples: dict[int, int] = {}  # by id, checksums of the arrays that only copy-on-write protects
        self._bytes_taken = 0

        jobs = _background_jobs(namespace, tasks=effects.awaits)
        self.others_may_run = bool(jobs) or effects.awaits
        self.written_by_others = _written_by(jobs, variables, namespace) if jobs else set()

        # The walkers refer to all that they have seen, so they must not outlive this call.
        walker, quick = Walker(namespace, THOROUGH), Walker(namespace, QUICK)
        from_scratch = _scratch_roots(effects, scratch)
        effects.deep |= from_scratch.keys()
        reach = Reach(effects, variables | from_scratch, walker)
        self.named = reach.graphs.keys() | effects.shallow | effects.binds  # what the code may change
        self.written = effects.written()  # what it visibly changes
        self._nameless = {name: root for name, root in reach.roots.items() if name not in variables}

        # The variables that the code visibly writes to get the memory first.
        for name in sorted(self.named & reach.roots.keys(), key=lambda name: (name not in self.written, name)):
            self._save_variable(name, reach.roots[name], reach.graphs.get(name), walker, quick)
        if not effects.plain or any(saved.limits for saved in self.saved.values()):
            self._save_unnamed({name: root for name, root in reach.roots.items() if name not in self.saved}, quick)
        for name, saved in self.saved.items():
            if saved.limits:
                chosen = walker if saved.limits is THOROUGH else quick
                saved.fingerprint = self.fingerprint(reach.roots[name], chosen)
        self._keep_contents(reach.roots, walker, quick)
        self._let_go_of_open_things()

    def value(self, name: str) -> Any:
        """What the name is bound to now."""
        return self._nameless.get(name, self.namespace.get(name, ABSENT))

    def fingerprint(self, obj: object, walker: Walker) -> Fingerprint:
        """A fingerprint without the objects that `obj` shares with a protected variable, which can be restored."""
        return walker.walk([obj], with_fingerprint=True, skipping=self.states).fingerprint

    def _save_variable(self, name: str, obj: Any, deep: Graph | None, walker: Walker, quick: Walker) -> None:
        """Protect a variable that the code may change, or else fingerprint it.

        `deep` is its graph, given if the code may change anything inside it.
        """
        saved = self.saved[name] = SavedVariable(id(obj))
        # `held` is what keeping the variable would keep alive, and `changeable` what may change in place.
        held = deep or (quick.walk([obj]) if name in self.effects.binds else Graph())
        changeable = deep
        if deep is None and name in self.effects.shallow:
            state = walker.state(obj)
            changeable = Graph({id(obj): state}, complete=state.stride == 1)
        top = held.states.get(id(obj))

        self._keep_value(name, obj, held)
        if changeable:
            saved.opaque = _first_opaque(changeable, obj)
            if not saved.why_not and not changeable.complete:
                saved.why_not, saved.limits = TOO_MANY, QUICK
            elif saved.why_not:
                saved.limits = THOROUGH if name in self.written else QUICK
            else:
                self._protect(saved, changeable)
        elif saved.value is NOT_KEPT:
            saved.limits = QUICK  # A new value may get the id of this one, once it is freed.
        if name.isidentifier():
            is_opaque = bool(top and top.saver.opaque_name)
            holding = saved.value is obj and not is_opaque
            saved.outline = data.outline(obj, holding=holding, counting=bool(changeable) and name in self.written)

    def _keep_value(self, name: str, obj: Any, held: Graph) -> None:
        """Keep a reference to the value, unless that would change what the step does or take too much memory."""
        saved, top = self.saved[name], held.states.get(id(obj))
        needed = held.size - sum(self.states[key].size for key in held.states.keys() & self.states.keys())
        if self._may_be_resized(name, obj, held):
            saved.why_not = "was resized"
        elif name in self.effects.binds and top and (top.saver.is_open(obj) or open_things(held)):
            saved.why_not, saved.value = LET_GO, _weakly(obj)
        elif needed > ALWAYS_FITS and not self._room_for(self._bytes_taken + needed):
            saved.why_not = f"is too large for undo's memory ({size(held.size)})"
        else:
            saved.value = obj
            self._bytes_taken += needed

    def _may_be_resized(self, name: str, obj: Any, held: Graph) -> bool:
        """Whether the code resizes this array under any name, or an array inside this variable."""
        if any(is_resized(self.effects, alias, obj) and self.value(alias) is obj for alias in self.written):
            return True
        resizes_a_part = any(
            use.name == name and use.method == "resize" and not use.direct for use in self.effects.uses
        )
        return resizes_a_part and any(isinstance(state.saver, ArraySaver) for state in held.states.values())

    def _protect(self, saved: SavedVariable, graph: Graph) -> None:
        """Save the states of the graph's objects. An object that is already saved keeps its earlier state."""
        if len(graph.states) > len(self.states):  # Merge the smaller dict into the larger, which is quicker.
            self.states = graph.states | self.states
        else:
            self.states.update((key, graph.states[key]) for key in graph.states.keys() - self.states.keys())
        saved.ids = set(graph.states)

    def _save_unnamed(self, others: dict[str, Any], quick: Walker) -> None:
        """Save the variables that the code does not name, which a callback may still change. The newest go first."""
        objects_left, bytes_left = SPARE_OBJECTS, SPARE_BYTES
        modules_first = sorted(others.items(), key=lambda item: item[0] not in self._nameless)
        for name, obj in reversed(modules_first):
            saved = self.saved[name] = SavedVariable(id(obj), obj, why_not="was changed by code that does not name it")
            if objects_left <= 0:
                continue
            graph = quick.walk([obj])
            objects_left -= len(graph.states)
            if graph.complete and graph.size <= bytes_left:
                bytes_left -= graph.size
                saved.why_not = ""
                self._protect(saved, graph)
            else:
                saved.limits = QUICK

    def _keep_contents(self, roots: dict[str, Any], walker: Walker, quick: Walker) -> None:
        """Copy the memory of arrays, except where pandas can be relied on to copy before it writes."""
        buffers = {
            key: state for key, state in self.states.items() if state.size and isinstance(state.saver, BufferSaver)
        }
        may_bypass_pandas = self.effects.anything or (self.effects.raw and self.effects.writes)
        if not may_bypass_pandas and sum(state.size for state in buffers.values()) > SPARE_BYTES:
            for key in self._use_copy_on_write(buffers, roots, walker, quick):
                self.samples[key] = buffers[key].saver.checksum(buffers[key], whole=False)
        for key in buffers.keys() - self.samples.keys():
            buffers[key].saver.keep(buffers[key])

    def _use_copy_on_write(
        self, buffers: dict[int, ObjectState], roots: dict[str, Any], walker: Walker, quick: Walker
    ) -> set[int]:
        """Protect frames by copy-on-write instead of copying. Returns the ids of the arrays that this makes safe."""
        frames = [(state, state.saver) for state in self.states.values() if isinstance(state.saver, FrameSaver)]
        if not frames:
            return set()
        # If the user also holds a frame's array, a write must reach that array, so the frame cannot use this.
        named = [root for name, root in roots.items() if name in self.named]
        exposed = {id(owner_of(root)) for root in roots.values()}
        exposed.update(walker.walk(named, past_frames=False).states)
        exposed.update(key for root in roots.values() for key in quick.walk([root], past_frames=False).states)
        safe: set[int] = set()
        for frame, saver in frames:
            columns = _memory_in(frame.items, self.states) & buffers.keys()
            if exposed.isdisjoint(columns) and saver.use_copy_on_write(frame):
                safe |= columns
            else:
                exposed |= columns
        return safe - exposed

    def _let_go_of_open_things(self) -> None:
        """Refer to files and the like only weakly, so that they close when the step drops them."""
        opaque = ((key, state) for key, state in self.states.items() if state.saver.opaque_name)
        found = {key: _weakly(state.obj) for key, state in opaque if state.saver.is_open(state.obj)}
        if not (weak := {key: reference for key, reference in found.items() if reference is not NOT_KEPT}):
            return
        for key, state in self.states.items():
            if key in weak:
                state.obj, state.referents = weak[key], ()
            state.items = tuple(weak.get(id(part), part) for part in state.items)
            state.attributes = tuple(weak.get(id(part), part) for part in state.attributes)
        for saved in self.saved.values():
            saved.value = weak.get(id(saved.value), saved.value)


def is_resized(effects: Effects, name: str, obj: object) -> bool:
    """Whether the code calls `resize` on this array, which numpy refuses while undo holds a reference to it."""
    is_array = type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return is_array and any(use.name == name and use.method == "resize" and use.direct for use in effects.uses)


def open_things(graph: Graph) -> set[int]:
    """The ids of the objects that undo must not keep alive: those that are open, or have a `__del__`."""
    suspects = {
        saver
        for saver in {state.saver for state in graph.states.values()}
        if isinstance(saver, savers.FileSaver | savers.ConnectionSaver | savers.IteratorSaver)
        or class_attribute(saver.cls, "__del__") is not ABSENT
    }
    if not suspects:
        return set()
    found = (
        (key, state.saver, dereference(state.obj)) for key, state in graph.states.items() if state.saver in suspects
    )
    return {key for key, saver, obj in found if obj is not ABSENT and (not saver.opaque_name or saver.is_open(obj))}


def _scratch_roots(effects: Effects, scratch: Mapping[str, object]) -> dict[str, object]:
    """The values that `run_python` has bound and the code may change. Each may be a part of a user's variable."""
    return {
        ObjectName(f"what `{name}` stood for", value, is_reported=False): value
        for name, value in scratch.items()
        if effects.may_change(name) or not effects.plain
        if (saver := saver_of(type(value))) and not saver.opaque_name
    }


def _first_opaque(graph: Graph, top: object) -> savers.Saver | None:
    """The saver of the first object that cannot be restored. Closed files, and locks or loggers in it, do not count."""
    for state in (state for state in graph.states.values() if state.saver.opaque_name):
        is_closed = isinstance(state.saver, savers.FileSaver) and state.saver.is_closed(state.obj)
        if not is_closed and (state.obj is top or not isinstance(state.saver, savers.HarmlessSaver)):
            return state.saver
    return None


def _weakly(obj: object) -> Any:
    try:
        return WeakPart(obj)
    except TypeError:
        return NOT_KEPT


def _memory_in(parts: tuple[Any, ...], states: dict[int, ObjectState]) -> set[int]:
    """The ids of the arrays that make up a frame's columns, but not of the objects in their cells."""
    found: set[int] = set()
    waiting = list(parts)
    while waiting:
        key = id(owner_of(waiting.pop()))
        if key in states and key not in found:
            found.add(key)
            waiting += states[key].items + states[key].attributes
    return found


# What a step's code can reach, and what other threads are working on


class Reach:
    """Finds all that a step's code may change, by following the user's functions, classes and modules that it uses.

    It adds what it finds to `effects`. `roots` are the variables, with those classes and modules.
    """

    def __init__(self, effects: Effects, variables: dict[str, Any], walker: Walker) -> None:
        self.effects, self.roots = effects, dict(variables)
        self.graphs: dict[str, Graph] = {}  # for each root in which the code may change anything, at any depth
        self._followed: set[int] = set()
        if not effects.plain:
            for name, module in users_modules().items():
                self.roots[f"module {name}"] = module
                if name.rpartition(".")[2] in effects.words or "reload" in effects.words:
                    effects.deep.add(f"module {name}")
        # A graph may hold functions that name more variables.
        while pending := sorted(self._deep() - self.graphs.keys()):
            for name in pending:
                self.graphs[name] = walker.walk([self.roots[name]])
                if not effects.plain:
                    self._follow(self.graphs[name])

    def _deep(self) -> set[str]:
        return set(self.roots) if self.effects.anything else self.effects.deep & self.roots.keys()

    def _follow(self, graph: Graph) -> None:
        effects = self.effects
        classes = {id(state.saver.cls): state.saver.cls for state in graph.states.values()}
        for state in graph.states.values():
            if state.saver.cls is types.FunctionType and state.items:
                self._follow_function(state.obj)
            elif state.saver.base is type:
                classes[id(state.obj)] = state.obj
        for cls in (base for found in classes.values() for base in ancestry(found)):
            if id(cls) not in self._followed and is_users(module_name(cls)):
                self._followed.add(id(cls))
                name = class_name(cls)
                if self.roots.get(name) is not cls:
                    name = ObjectName(f"class {name}", cls)
                self.roots[name] = cls
                effects.deep.add(name)

    def _follow_function(self, function: types.FunctionType) -> None:
        effects, inner = self.effects, effects_of_function(function.__code__)
        effects.words |= inner.words
        effects.writes |= inner.writes
        if function.__globals__.get("__name__", "__main__") != "__main__":
            effects.deep.add(f"module {function.__globals__.get('__name__')}")
            effects.anything |= "__main__" in inner.reads or "get_ipython" in inner.reads
        elif id(function) not in self._followed:
            self._followed.add(id(function))
            effects.deep |= inner.reads | {f"module {name}" for name in inner.reads}
            effects.binds |= inner.binds
            effects.uses += inner.uses
            effects.anything |= inner.anything


@dataclass(frozen=True)
class BackgroundJob:
    """A thread or a task that may run code of the user's during a step."""

    running: list[types.CodeType]  # the notebook's functions that are on its stack
    given: list[Any]  # its target and arguments


def _background_jobs(namespace: dict[str, Any], *, tasks: bool) -> list[BackgroundJob]:
    """The threads that are not the kernel's own and, with `tasks`, the asyncio tasks that run notebook code."""

    def job(frames: list[types.FrameType], given: Iterable[Any]) -> BackgroundJob:
        return BackgroundJob([frame.f_code for frame in frames if frame.f_globals is namespace], list(given))

    found, stacks = [], compat.other_thread_stacks()
    for thread in set(threading.enumerate()) - {threading.current_thread(), threading.main_thread()}:
        frames = stacks.get(thread.ident or 0, [])
        modules = (str(frame.f_globals.get("__name__")) for frame in reversed(frames))
        outermost = next((name for name in modules if name != "threading"), "")
        if outermost.partition(".")[0] not in _KERNELS_OWN and not thread.name.startswith("asyncio_"):
            found.append(job(frames, vars(thread).values()))
    with suppress(RuntimeError):  # There is no loop.
        for task in asyncio.all_tasks() - {asyncio.current_task()} if tasks else ():
            if (of_task := job(task.get_stack(), gc.get_referents(task.get_coro()))).running:
                found.append(of_task)
    return found


def _written_by(jobs: list[BackgroundJob], variables: dict[str, Any], namespace: dict[str, Any]) -> set[str]:
    """The variables that the jobs' code sets or may change, and those that the jobs were given."""
    effects = Effects(plain=False, deep={"background jobs"})
    for running in (effects_of_function(code) for job in jobs for code in job.running):
        effects.deep |= running.reads
        effects.uses += running.uses
    given = [job.given for job in jobs]
    reach = Reach(effects, variables | {"background jobs": given}, Walker(namespace, QUICK))
    held = reach.graphs["background jobs"].states
    return effects.written() | {name for name, value in variables.items() if id(value) in held and not callable(value)}
