"""Where the objects of a class keep their state, worked out without running any of the class's code."""

from __future__ import annotations

import random
import struct
import sys
import types
from dataclasses import dataclass
from typing import Any

from ipy_agent.core.static import ancestry, class_field, class_name, members, module_name
from ipy_agent.undo.variables import arrays, opaque, tables
from ipy_agent.undo.variables.callables import CALLABLES, is_users
from ipy_agent.undo.variables.containers import CONTAINERS
from ipy_agent.undo.variables.state import Part, State


class _Random(Part):
    def read(self, state: State, most: int) -> None:
        state.facts = state.payload = random.Random.getstate(state.obj)

    def write(self, state: State) -> None:
        random.Random.setstate(state.obj, state.payload)


class _Exception(Part):
    def read(self, state: State, most: int) -> None:
        state.items = vars(BaseException)["args"].__get__(state.obj)

    def write(self, state: State) -> None:
        vars(BaseException)["args"].__set__(state.obj, state.items)


class _Tree(Part):
    """A fitted scikit-learn tree, which fitting again replaces rather than changes."""

    def read(self, state: State, most: int) -> None:
        tree = state.obj
        state.size = int(tree.node_count * (64 + 8 * tree.n_outputs * tree.max_n_classes))


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PLAIN, _WITH_CACHES = Part(), tables.WithCaches()
_BY_CLASS = {id(cls): part for cls, part in {**CONTAINERS, **CALLABLES, random.Random: _Random()}.items()}
# Classes are named by their top package, since libraries move them between modules.
_BY_NAME: dict[str, Part] = {
    "builtins.BaseException": _Exception(),
    "numpy.ndarray": arrays.Array(),
    "numpy.MaskedArray": arrays.MaskedArray(),
    "scipy._cs_matrix": arrays.CompressedSparse(),
    "numpy.void": arrays.Record(),
    "numpy.Generator": arrays.Generator(),
    "numpy.BitGenerator": arrays.BitGenerator(),
    "numpy.RandomState": arrays.RandomState(),
    "numpy.SeedSequence": arrays.SeedSequence(),
    "pandas.NDFrame": tables.Frame(),
    "pandas.NDArrayBacked": tables.BackedArray(),
    "polars.DataFrame": tables.Polars("DataFrame", "_df"),
    "polars.Series": tables.Polars("Series", "_s"),
    "sklearn.Tree": _Tree(),
    **dict.fromkeys(("pyarrow.Array", "pyarrow.ChunkedArray", "pyarrow.Table", "pyarrow.RecordBatch"), tables.Arrow()),
    **dict.fromkeys(_words("logging.Logger _thread.lock _thread.RLock IPython.InteractiveShell"), opaque.FIXTURE),
    "_io._IOBase": opaque.FILE,
}
_HELD_BY_PART = _words("_mgr _df _s")
_VALUES = _words("""
    builtins.int builtins.float builtins.complex builtins.str builtins.bytes builtins.NoneType builtins.range
    builtins.slice builtins.ellipsis builtins.NotImplementedType builtins.code builtins.module builtins.traceback
    builtins.getset_descriptor builtins.member_descriptor builtins.method_descriptor builtins.wrapper_descriptor
    builtins.cython_function_or_method collections._tuplegetter _collections._tuplegetter types.GenericAlias
    types.UnionType datetime.date datetime.time datetime.timedelta datetime.tzinfo decimal.Decimal fractions.Fraction
    pathlib.PurePath re.Pattern re.Match uuid.UUID enum.Enum weakref.ReferenceType dataclasses.Field
    numpy.generic numpy.dtype numpy.ufunc numpy._ArrayFunctionDispatcher numpy.MaskedConstant pandas.ExtensionDtype
    polars.LazyFrame polars.Expr polars.DataType pyarrow.DataType pyarrow.Schema pyarrow.Scalar shapely.Geometry
""")
_VALUE_PACKAGES = _words("typing typing_extensions operator")
# Their compiled objects are built once and then only read.
_SETTLED_PACKAGES = _words("pandas sklearn pydantic_core")
# Their objects mirror something outside, so that turning their attributes back would only break them.
_FOREIGN_PACKAGES = _words("""
    IPython ipykernel ipy_agent ipywidgets anywidget traitlets comm zmq tornado matplotlib seaborn bokeh plotly panel
    logging threading queue asyncio concurrent multiprocessing subprocess socket ssl os unittest tkinter
    sqlalchemy requests httpx urllib3 botocore boto3 dask distributed pyspark ray ibis h5py zarr tensorflow
""")
_POINTER_BYTES = struct.calcsize("P")
_MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE


@dataclass(frozen=True, slots=True)
class Layout:
    cls: type
    part: Part
    users_classes: tuple[type, ...]
    dictionary: Any = None  # the descriptor that gives `__dict__`
    slots: tuple[Any, ...] = ()  # descriptors
    skipped: frozenset[str] = frozenset()


_of_libraries: dict[int, tuple[type, Layout | None]] = {}  # by id, since hashing a class can run its metaclass's code


def layout_of(cls: type) -> Layout | None:
    """None for values, which never change."""
    if known := _of_libraries.get(id(cls)):
        return known[1]
    layout = _work_out(cls)
    if _lives_for_good(cls) and not (layout and layout.users_classes):
        _of_libraries[id(cls)] = cls, layout
    return layout


def _lives_for_good(cls: type) -> bool:
    """Then remembering it keeps nothing alive."""
    module = sys.modules.get(name := module_name(cls))
    if name == "builtins" or type(module) is not types.ModuleType:
        return not class_field(cls, "__flags__") & _MADE_AT_RUN_TIME
    return not is_users(name) and vars(module).get(class_name(cls)) is cls


def _work_out(cls: type) -> Layout | None:
    lineage = ancestry(cls)
    packages = [module_name(base).partition(".")[0] for base in lineage]
    names = [f"{package}.{class_name(base)}" for package, base in zip(packages, lineage, strict=True)]
    users = tuple(base for base in lineage if is_users(module_name(base)) and "ipy_agent" not in packages)
    dicts = [members(base) for base in lineage]
    slots = tuple(
        slot for own in dicts if "__slots__" in own for slot in own.values() if type(slot) is types.MemberDescriptorType
    )
    known = (_BY_CLASS.get(id(base)) or _BY_NAME.get(name) for base, name in zip(lineage, names, strict=True))
    part = next(filter(None, known), None)
    if (part is None and packages[0] in _VALUE_PACKAGES) or "numpy.MaskedConstant" in names:
        return None
    if part is None and not _VALUES.isdisjoint(names):
        if not users or "enum.Enum" in names:
            return None
        part = _PLAIN
    if part is None:
        hidden = _has_hidden_fields(cls, len(slots))
        if hidden and packages[0] in _SETTLED_PACKAGES:
            return None
        libraries = [own for base, own in zip(lineage, dicts, strict=True) if not is_users(module_name(base))]
        part = _unknown_part(packages, {name for own in libraries for name in own}, hidden)
    if not part.has_attributes:
        return Layout(cls, part, users)
    skipped = part.caches | _HELD_BY_PART if isinstance(part, tables.Frame | tables.Polars) else part.caches
    if "collections.defaultdict" in names:
        slots += (dicts[names.index("collections.defaultdict")]["default_factory"],)
    descriptors = (own.get("__dict__") for own in dicts)
    real = [d for d in descriptors if type(d) is types.GetSetDescriptorType or type(d) is types.MemberDescriptorType]
    if not real and class_field(cls, "__dictoffset__") and part is _PLAIN:
        return Layout(cls, opaque.FOREIGN, users)
    slots = tuple(slot for slot in slots if slot.__name__ not in skipped)
    return Layout(cls, part, users, real[0] if real else None, slots, skipped)


def _unknown_part(packages: list[str], library_methods: set[str], hidden: bool) -> Part:
    closes = not library_methods.isdisjoint(("close", "__exit__", "__aexit__", "__del__"))
    if not hidden and packages[0] in ("pandas", "xarray") and (not closes or "isel" in library_methods):
        return _WITH_CACHES
    if not hidden and not closes and _FOREIGN_PACKAGES.isdisjoint(packages):
        return _PLAIN
    if not library_methods.isdisjoint(("execute", "cursor", "raw_connection", "sendall")):
        return opaque.CONNECTION
    if "__next__" in library_methods:
        return opaque.ITERATOR if hidden else opaque.Opaque(opaque.ITERATOR.noun)
    return opaque.FOREIGN


def _has_hidden_fields(cls: type, slot_count: int) -> bool:
    """Whether instances are larger than their slots, `__dict__` and `__weakref__` explain, as compiled types are."""
    pointers = slot_count + sum(class_field(cls, offset) > 0 for offset in ("__dictoffset__", "__weakrefoffset__"))
    explained = object.__basicsize__ + pointers * _POINTER_BYTES
    return bool(class_field(cls, "__basicsize__") > explained or class_field(cls, "__itemsize__"))
