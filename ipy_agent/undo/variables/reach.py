"""Which variables a step can get at, through the user's functions too, and which another thread is at work on."""

from __future__ import annotations

import asyncio
import gc
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ipy_agent.core.introspection import ancestry, class_name, module_name
from ipy_agent.kernel.effects import Effects, effects_of_function
from ipy_agent.undo.variables.graph import GLANCE, Graph, Walker
from ipy_agent.undo.variables.savers import is_users, users_modules

_KERNELS_OWN = ("ipykernel", "IPython", "ipy_agent", "debugpy", "zmq", "tqdm", "asyncio")


class Reach:
    """`roots` are by label: a variable's name, or words for what has none, such as a module of the user's."""

    def __init__(self, effects: Effects, variables: dict[str, Any], walker: Walker) -> None:
        self.effects, self.roots = effects, dict(variables)
        self.graphs: dict[str, Graph] = {}  # of all that the code may change deep inside
        self._followed: set[int] = set()
        if not effects.plain:
            for name, module in users_modules().items():
                self.roots[f"module {name}"] = module
                if name.rpartition(".")[2] in effects.words or "reload" in effects.words:
                    effects.deep.add(f"module {name}")
        while pending := sorted(self._deep() - self.graphs.keys()):  # Each may bring functions that name further ones.
            for label in pending:
                self.graphs[label] = walker.walk([self.roots[label]])
                if not effects.plain:
                    self._follow(self.graphs[label])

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
                label = name if self.roots.get(name) is cls else f"class {name} at {id(cls):#x}"
                self.roots[label] = cls
                effects.deep.add(label)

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
class Worker:
    """A thread or a task that may run code of the user's during a step."""

    running: list[types.CodeType]  # of the notebook's functions
    given: list[Any]  # its target and arguments


def other_workers(namespace: dict[str, Any], *, tasks: bool) -> list[Worker]:
    def worker(frames: list[types.FrameType], given: Iterable[Any]) -> Worker:
        return Worker([frame.f_code for frame in frames if frame.f_globals is namespace], list(given))

    found = []
    for thread in set(threading.enumerate()) - {threading.current_thread(), threading.main_thread()}:
        frames = list(_stack(thread))
        modules = (str(frame.f_globals.get("__name__")) for frame in reversed(frames))
        outermost = next((name for name in modules if name != "threading"), "")
        if outermost.partition(".")[0] not in _KERNELS_OWN and not thread.name.startswith("asyncio_"):
            found.append(worker(frames, vars(thread).values()))
    with suppress(RuntimeError):  # There is no loop.
        for task in asyncio.all_tasks() - {asyncio.current_task()} if tasks else ():
            if (of_task := worker(task.get_stack(), gc.get_referents(task.get_coro()))).running:
                found.append(of_task)
    return found


def written_by(workers: list[Worker], variables: dict[str, Any], namespace: dict[str, Any]) -> set[str]:
    """The variables that their code sets or may change, and those that they were given."""
    effects = Effects(plain=False, deep={"the workers"})
    for running in (effects_of_function(code) for worker in workers for code in worker.running):
        effects.deep |= running.reads
        effects.uses += running.uses
    given = [worker.given for worker in workers]
    held = Reach(effects, variables | {"the workers": given}, Walker(namespace, GLANCE)).graphs["the workers"].states
    return effects.written() | {name for name, value in variables.items() if id(value) in held and not callable(value)}


def _stack(thread: threading.Thread) -> Iterator[types.FrameType]:
    # Keeping our own frame as well would make a cycle, and so keep the user's objects alive.
    frame = sys._current_frames().get(thread.ident or 0)
    while frame:
        yield frame
        frame = frame.f_back
