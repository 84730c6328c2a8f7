"""Telling what kind of object a value is, and reading it, without running the user's code or importing a library."""

import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from ipy_agent.core.introspection import (
    ABSENT,
    ancestry,
    as_base,
    attributes,
    class_name,
    instance_dict,
    members,
    package,
)
from ipy_agent.kernel.shell import Shell

# A value's kind is told by the names of its classes, so that no library has to be imported.


class Kind(Enum):
    SCALAR = auto()
    TEXT = auto()
    SEQUENCE = auto()
    SET = auto()
    MAPPING = auto()
    TABLE = auto()
    SERIES = auto()
    ARRAY = auto()
    TENSOR = auto()
    SPARSE = auto()
    XARRAY = auto()
    LAZY = auto()
    DATABASE = auto()
    ESTIMATOR = auto()
    NETWORK = auto()
    MODULE = auto()
    FUNCTION = auto()
    CLASS = auto()
    FIGURE = auto()
    OTHER = auto()


_CLASSES = {
    Kind.SCALAR: {
        "builtins": "NoneType bool int float complex range",
        "datetime": "date time timedelta",
        "decimal": "Decimal",
        "fractions": "Fraction",
        "pathlib": "PurePath",
        "uuid": "UUID",
        "numpy": "number bool bool_ datetime64 str_",
        "pandas": "Timestamp Timedelta Period Interval NAType NaTType",
    },
    Kind.TEXT: {"builtins": "str bytes bytearray"},
    Kind.SEQUENCE: {"builtins": "list tuple", "collections": "deque"},
    Kind.SET: {"builtins": "set frozenset"},
    Kind.MAPPING: {"builtins": "dict"},
    Kind.TABLE: {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table RecordBatch"},
    Kind.SERIES: {"pandas": "Series Index", "polars": "Series", "pyarrow": "Array ChunkedArray"},
    Kind.ARRAY: {"numpy": "ndarray"},
    Kind.TENSOR: {"torch": "Tensor"},
    Kind.SPARSE: {"scipy": "_spbase spmatrix"},
    Kind.XARRAY: {"xarray": "DataArray Dataset"},
    Kind.LAZY: {
        "dask": "DataFrame Series Array Bag Delayed Scalar",
        "dask_expr": "DataFrame Series Scalar",
        "distributed": "Future",
        "duckdb": "DuckDBPyRelation",
        "polars": "LazyFrame",
        "pyspark": "DataFrame Series",
    },
    Kind.DATABASE: {"duckdb": "DuckDBPyConnection", "sqlite3": "Connection", "sqlalchemy": "Engine Connection Session"},
    Kind.ESTIMATOR: {"sklearn": "BaseEstimator"},
    Kind.NETWORK: {"torch": "Module"},
    Kind.MODULE: {"builtins": "module"},
    Kind.FUNCTION: {
        "builtins": "function builtin_function_or_method method method_descriptor cython_function_or_method",
        "functools": "partial _lru_cache_wrapper",
        "numpy": "ufunc _ArrayFunctionDispatcher",
    },
    Kind.CLASS: {"builtins": "type"},
    Kind.FIGURE: {
        "matplotlib": "Artist Colorbar Container GridSpecBase",
        "seaborn": "_BaseGrid Plot",
        "plotly": "BaseFigure",
        "altair": "TopLevelMixin",
        "bokeh": "Plot",
    },
}
_KINDS = {
    (library, name): kind
    for kind, libraries in _CLASSES.items()
    for library, names in libraries.items()
    for name in names.split()
}


class TypeInfo(NamedTuple):
    kind: Kind
    name: str  # the name of the value's own class
    library: str  # the library whose class it is, or derives from
    known_as: str  # the name of that library's class
    depth: int  # how many subclasses from elsewhere lie between; 0 if the value is the library's own


_seen: dict[int, tuple[TypeInfo, object]] = {}


def type_of(value: object) -> TypeInfo:
    """The value's kind and library. They are cached for as long as its class lives."""
    cls = type(value)
    key = id(cls)
    if seen := _seen.get(key):
        return seen[0]
    found = _classify(cls)
    _seen[key] = found, weakref.ref(cls, lambda _: _seen.pop(key, None))
    return found


def own_library(value: object) -> str:
    """The library that defines the value's very class, or "" for a subclass from elsewhere."""
    found = type_of(value)
    return "" if found.depth else found.library


def library_class(value: object) -> type:
    """The nearest of the value's classes whose methods are its library's, and so safe to call."""
    depth = type_of(value).depth
    return ancestry(type(value))[depth] if depth else type(value)


def without_subclass(value: object) -> Any:
    """An object of `library_class(value)` over the same data, whose methods are safe to call."""
    return as_base(value, library_class(value))


def declared_names(cls: type) -> set[str]:
    """The attribute names that appear in the class's own code, and so cannot have been made from data."""
    names: set[str] = set()
    for base in ancestry(cls):
        for name, member in members(base).items():
            if type(member) is FunctionType:
                names.update(member.__code__.co_names)
            elif type(member) is MemberDescriptorType:
                names.add(name)
            elif name in ("__annotations__", "__dataclass_fields__") and type(member) is dict:
                names.update(key for key in member if type(key) is str)
    return names


def _classify(cls: type) -> TypeInfo:
    names = [(package(base), class_name(base)) for base in ancestry(cls)]
    for library, name in names:
        if kind := _KINDS.get((library, name)):
            depth = [owner for owner, _ in names].index(library)
            return TypeInfo(kind, class_name(cls), library, name, depth)
    return TypeInfo(Kind.OTHER, class_name(cls), package(cls), class_name(cls), 0)


# The user's variables, apart from those that IPython adds

_BOOKKEEPING = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")


def user_variables(shell: Shell) -> dict[str, object]:
    hidden = shell.user_ns_hidden
    return {
        name: value
        for name, value in list(shell.user_ns.items())  # A copy, since the user's threads may be binding names.
        if type(name) is str
        and hidden.get(name, ABSENT) is not value
        and not (name.startswith("_") and _BOOKKEEPING.fullmatch(name))
    }


# Lists, sets and dicts, read through the built-in class

_WINDOWS = 32


def length_of(container: object) -> int:
    base: Any = library_class(container)
    return int(base.__len__(container))


def first_items(container: Any, limit: int) -> list[Any]:
    """The first items, which for a dict are pairs."""
    base: Any = library_class(container)
    items: Iterator[Any] = iter(dict.items(container)) if base is dict else base.__iter__(container)
    return list(islice(items, limit))


def windows(total: int, limit: int) -> list[slice]:
    """Slices that cover all `total` positions or, past `limit`, about that many, spread from the first to the last."""
    if total <= limit:
        return [slice(0, total)]
    width = max(limit // _WINDOWS, 1)
    starts = ((total - width) * step // (_WINDOWS - 1) for step in range(_WINDOWS))
    return [slice(start, start + width) for start in starts]


# Single values and labels as text

_TIME_ZONE_PACKAGES = ("datetime", "zoneinfo", "pytz", "dateutil")
_LAST_WORD = re.compile(r"[\w+/=.-]+\Z")
_MAX_INT_BITS = 256
_MAX_LABEL = 80


def scalar_text(value: Any, limit: int = 60) -> str | None:
    """A scalar or a string as text. None for any other value, or if showing it would run the user's code."""
    found = type_of(value)
    if found.kind is Kind.TEXT:
        return _quoted(value, limit)
    if found.kind is not Kind.SCALAR or found.depth:
        return None
    if found.known_as == "str_":
        return _quoted(str(value), limit)
    if found.known_as == "int" and value.bit_length() > _MAX_INT_BITS:
        return f"<int of {value.bit_length():,} bits>"
    if found.library in ("datetime", "pandas") and not is_standard_zone(getattr(value, "tzinfo", None)):
        return None
    return cut(str(value), max(limit, 80))


def is_standard_zone(zone: object) -> bool:
    """Whether the time zone is a library's. Showing a time in a zone of the user's own would run their code."""
    return zone is None or own_library(zone) in _TIME_ZONE_PACKAGES


def label(value: Any) -> str:
    """A column's name, quoted if it would otherwise hide something, such as a space at its start."""
    if type(value) is str and len(value) <= _MAX_LABEL and value.isprintable() and value == value.strip():
        return value
    if type(value) is tuple:
        return "(" + ", ".join(scalar_text(part) or f"<{type_of(part).name}>" for part in value[:8]) + ")"
    return scalar_text(value, _MAX_LABEL) or f"<{type_of(value).name}>"


def cut(text: str, limit: int) -> str:
    """Shorten `text` between words, since half of a secret key would not be recognised and masked."""
    return text if len(text) <= limit else _LAST_WORD.sub("", text[:limit]) + "…"


def listed(items: Sequence[str], room: int, total: int | None = None) -> str:
    """Join as many items as fit in `room` characters, and say how many of the `total` are left out."""
    shown = []
    for item in items:
        room -= len(item) + 2
        if room < 0:
            break
        shown.append(item)
    if (rest := (total or len(items)) - len(shown)) > 0:
        shown.append(f"… {rest:,} more")
    return ", ".join(shown)


def _quoted(value: Any, limit: int) -> str:
    base: Any = library_class(value)
    start = base.__getitem__(value, slice(limit + 1))
    if base is str:
        return repr(cut(str.__str__(start), limit))
    return "b" + ascii(cut(start.decode("latin-1"), limit))


# Arrays and tensors


def plain_array(value: object) -> Any:
    ndarray = sys.modules["numpy"].ndarray
    return value if type(value) is ndarray else ndarray.view(value, ndarray)


def mask_of(value: object) -> Any:
    """Where a masked array has no value, or None."""
    mask = instance_dict(value).get("_mask")
    return mask if type(mask) is sys.modules["numpy"].ndarray else None


def is_on_disk(value: object) -> bool:
    """Whether the array is mapped from a file."""
    return instance_dict(value).get("_mmap") is not None


def tensor_property(tensor: object, name: str) -> Any:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunctionSubclass():
        return getattr(torch.Tensor, name).__get__(tensor)


def plain_tensor(tensor: Any) -> Any:
    """The tensor apart from its gradients, or None unless it is dense, holds data and is of torch's own class."""
    if type_of(tensor).depth or type_of(tensor).name not in ("Tensor", "Parameter"):
        return None
    is_dense = tensor.layout is sys.modules["torch"].strided and not (tensor.is_quantized or tensor.is_nested)
    return tensor.detach() if is_dense and not tensor.is_meta else None


def xarray_variables(value: object) -> dict[Any, Any]:
    """Every variable of a Dataset, coordinates included; for a DataArray, its own data under the name ""."""
    stored = attributes(value)
    return dict(stored["_variables"]) if "_variables" in stored else {"": stored["_variable"], **stored["_coords"]}


def loaded_data(variable: object) -> Any:
    """The numpy array of an xarray variable, or None while it is in a file or a Dask graph."""
    data = attributes(variable)["_data"]
    while type_of(data).name in ("MemoryCachedArray", "CopyOnWriteArray", "NumpyIndexingAdapter"):
        data = data.array
    return data if type(data) is sys.modules["numpy"].ndarray else None


# scikit-learn estimators

STEP_LISTS = ("steps", "transformers_", "transformers", "transformer_list", "estimators")
_MAX_STEPS = 50


def steps(estimator: object) -> list[tuple[Any, ...]]:
    """The (name, estimator, …) entries of a pipeline, column transformer, union or ensemble."""
    stored = instance_dict(estimator)
    for name in STEP_LISTS:
        if type_of(stored.get(name)).kind is Kind.SEQUENCE:
            entries = first_items(stored[name], _MAX_STEPS)
            return [entry for entry in entries if type(entry) is tuple and len(entry) > 1 and type(entry[0]) is str]
    return []


def is_fitted(estimator: object) -> bool:
    """Whether the estimator is fitted. In scikit-learn, fitting adds attributes whose names end in an underscore."""
    if "steps" in instance_dict(estimator):
        models = [model for _, model, *_ in steps(estimator) if type_of(model).kind is Kind.ESTIMATOR]
        return bool(models) and is_fitted(models[-1])
    return any(type(name) is str and name.endswith("_") and name[0] != "_" for name in instance_dict(estimator))
