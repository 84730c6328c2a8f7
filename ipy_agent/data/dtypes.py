"""The names of data types, without the values that some of them carry."""

import re
import sys
from functools import lru_cache
from typing import Any

from ipy_agent.data.kinds import own_library, type_of
from ipy_agent.data.scalars import cut, is_standard_zone

_SQL_ENUM = re.compile(r"ENUM\((?:'(?:[^']|'')*'|[, ])*\)")
_MAX_LENGTH = 200
_MAX_FIELDS = 20


def dtype_name(dtype: Any) -> str:
    library, name = own_library(dtype), type_of(dtype).name
    if library == "numpy":
        if dtype.names:
            fields = ", ".join(f"{field}: {dtype_name(dtype[field])}" for field in dtype.names[:_MAX_FIELDS])
            return cut(f"record({fields})", _MAX_LENGTH)
        return "StringDType" if dtype.kind == "T" else _numpy_name(dtype.str)
    if library == "polars":
        return cut(_polars_name(dtype), _MAX_LENGTH)
    if library == "duckdb":
        return without_members(str(dtype))
    if name == "SparseDtype":
        return f"Sparse[{dtype_name(dtype.subtype)}]"
    if name == "DatetimeTZDtype" and not is_standard_zone(dtype.tz):
        return f"datetime64[{dtype.unit}, {type_of(dtype.tz).name}]"
    if library in ("pandas", "pyarrow", "torch"):
        return cut(str(dtype), _MAX_LENGTH).removeprefix("torch.")
    return name


def without_members(sql_type: str) -> str:
    return cut(_SQL_ENUM.sub("ENUM", sql_type), _MAX_LENGTH)


@lru_cache(maxsize=256)
def _numpy_name(code: str) -> str:
    return str(sys.modules["numpy"].dtype(code))


def _polars_name(dtype: Any) -> str:
    match type_of(dtype).name:
        case "Enum":
            return "Enum"
        case "List":
            return f"List({_polars_name(dtype.inner)})"
        case "Array":
            return f"Array({_polars_name(dtype.inner)}, {dtype.size})"
        case "Struct":
            fields = (f"{field.name}: {_polars_name(field.dtype)}" for field in dtype.fields[:_MAX_FIELDS])
            return f"Struct({', '.join(fields)})"
        case name if "Enum(" in str(dtype):
            return name
    return str(dtype)
