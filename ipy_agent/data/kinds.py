"""Sorting values into the kinds that we can read, by the names of their classes, so that nothing is imported."""

import weakref
from enum import Enum, auto
from typing import NamedTuple

from ipy_agent.core.static import ancestry, class_name, package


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
        "duckdb": "DuckDBPyRelation",
        "polars": "LazyFrame",
        "pyspark": "DataFrame",
    },
    Kind.DATABASE: {"duckdb": "DuckDBPyConnection"},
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


class Type(NamedTuple):
    kind: Kind
    name: str  # of the value's own class
    library: str  # whose class it is, or derives from
    known_as: str  # the name of that class
    depth: int  # how many classes from elsewhere come before the library's


_seen: dict[int, tuple[Type, object]] = {}


def type_of(value: object) -> Type:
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


def _classify(cls: type) -> Type:
    names = [(package(base), class_name(base)) for base in ancestry(cls)]
    for library, name in names:
        if kind := _KINDS.get((library, name)):
            depth = [owner for owner, _ in names].index(library)
            return Type(kind, class_name(cls), library, name, depth)
    return Type(Kind.OTHER, class_name(cls), package(cls), class_name(cls), 0)
