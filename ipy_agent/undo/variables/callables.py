"""Functions, classes, closures, and the wrappers that only point at something else."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import sysconfig
import types
from itertools import chain
from typing import Any

from ipy_agent.core.static import members, module_name
from ipy_agent.undo.variables.state import Part, State

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))
# Python adds these to a class when it is merely inspected or copied.
_BOOKKEEPING = {"__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__", "_abc_impl"}


@functools.lru_cache(maxsize=4096)
def is_users(name: str) -> bool:
    """Whether the module is the notebook or a file of the user's, rather than an installed library."""
    module = sys.modules.get(name)
    if name == "__main__" or type(module) is not types.ModuleType:
        return name == "__main__"
    file = vars(module).get("__file__") or ""
    return file.endswith(".py") and not file.startswith(_LIBRARY_FOLDERS) and "-packages" not in file


def is_users_function(function: types.FunctionType) -> bool:
    return is_users(str(function.__globals__.get("__name__", "__main__")))


class Function(Part):
    has_attributes = False

    def read(self, state: State, most: int) -> None:
        function = state.obj
        if is_users_function(function):
            own = (function.__code__, function.__defaults__, function.__kwdefaults__, function.__dict__)
            state.items = (*own, *(function.__closure__ or ()))
        else:  # A library's decorator may stand in front of a function of the user's.
            inside = (function.__dict__.get("__wrapped__"), *gc.get_referents(*function.__closure__ or ()))
            state.children = [found for found in inside if type(found) is types.FunctionType]

    def write(self, state: State) -> None:
        function = state.obj
        function.__code__, function.__defaults__, function.__kwdefaults__, function.__dict__ = state.items[:4]


class Cell(Part):
    def read(self, state: State, most: int) -> None:
        with contextlib.suppress(ValueError):
            state.items = (state.obj.cell_contents,)

    def write(self, state: State) -> None:
        if state.items:
            state.obj.cell_contents = state.items[0]
        else:
            del state.obj.cell_contents


class Class(Part):
    has_attributes = False

    def read(self, state: State, most: int) -> None:
        if is_users(module_name(state.obj)):
            own = self._members(state.obj)
            state.items = tuple(chain.from_iterable((sys.intern(name), own[name]) for name in sorted(own)))

    def write(self, state: State) -> None:
        wanted, now = dict(zip(state.items[::2], state.items[1::2], strict=True)), self._members(state.obj)
        for name in now.keys() - wanted.keys():
            type.__delattr__(state.obj, name)
        for name, value in wanted.items():
            if name not in now or now[name] is not value:
                type.__setattr__(state.obj, name, value)

    def _members(self, cls: type) -> dict[str, Any]:
        return {name: value for name, value in members(cls).items() if name not in _BOOKKEEPING}


class Pointer(Part):
    """Cannot change, but leads to things that can."""

    has_attributes = False

    def read(self, state: State, most: int) -> None:
        state.children = gc.get_referents(state.obj)


class Cached(Part):
    has_attributes = False

    def read(self, state: State, most: int) -> None:
        state.children = [vars(state.obj).get("__wrapped__")]


class MemoryView(Part):
    def read(self, state: State, most: int) -> None:
        with contextlib.suppress(ValueError):  # released
            state.children = [state.obj.obj]


_POINTERS: tuple[type, ...] = (
    *(types.MethodType, types.BuiltinMethodType, types.MethodWrapperType, types.MappingProxyType),
    *(staticmethod, classmethod, property, functools.partial),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
CALLABLES: dict[type, Part] = {
    types.FunctionType: Function(),
    types.CellType: Cell(),
    type: Class(),
    type(is_users): Cached(),
    memoryview: MemoryView(),
    **dict.fromkeys(_POINTERS, Pointer()),
}
