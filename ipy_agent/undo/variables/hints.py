"""What a piece of code might touch, judged from its text. It errs towards too much."""

from __future__ import annotations

import ast
import dis
import functools
import re
import types
import warnings
from dataclasses import dataclass, field

from ipy_agent.core import magics

MAX_CODE = 200_000  # characters; longer code is taken to touch everything
MUTATORS = re.compile(
    r"append(left)?|extend(left)?|insert|remove|pop(left|item)?|clear|sort|reverse|rotate|update|setdefault|add|discard"
    r"|\w+_update|move_to_end|fill|put|resize|partition|setfield|insert_column|replace_column|drop_in_place|scatter"
    r"|(partial_)?fit(_transform|_predict)?|setdiag|eliminate_zeros|__(set|del)(item|attr)__"
)
MUTATING_FUNCTIONS = re.compile(r"shuffle|copyto|put(mask|_along_axis)?|place|fill_diagonal|heap(ify|push|pop)|insort")
SQL_WRITE = re.compile(
    r"(?:^|;|\))\s*(?:insert\s+(?:or\s+\w+\s+)?into|update\s+\S+\s+set|delete\s+from|(?:replace|merge)\s+into"
    r"|(?:create|drop|alter)\s+(?:\w+\s+){0,3}(?:table|view|index|schema|database|trigger)|truncate\s)",
    re.IGNORECASE,
)
_OTHER_WRITES = re.compile(
    r"inplace|in_place|out|copy|overwrite\w*|at|set\w*|delattr|i(add|sub|mul)|byteswap|write\w*|commit|to_sql|[a-z]\w*[a-z]_"
)
_RAW_ACCESS = frozenset({"array", "values", "to_numpy", "asarray", "_values", "_mgr", "__array__"})
_ANY_NAME = re.compile(r"globals|locals|eval|exec|get_ipython|__main__|Out|_oh|_{1,3}|_\d+")
_WRITING_OPERATIONS = frozenset({"STORE_SUBSCR", "STORE_ATTR", "STORE_SLICE", "DELETE_SUBSCR", "DELETE_ATTR"})
_WRAPPER = re.compile(rf"^([ \t]*)%%?(?:{'|'.join(magics.WRAPPERS)})\b{magics.WRAPPER_OPTIONS.pattern}", re.M)
_OTHER_MAGIC = re.compile(r"^([ \t]*(?:\w+[ \t]*=[ \t]*)?)[%!].*", re.M)
_MAGIC_ON_NAMES = re.compile(r"^[ \t]*%(?:run|reset\w*|xdel|store|rerun)\b", re.M)


@dataclass
class Hint:
    used: set[str] = field(default_factory=set)  # global names
    bound: set[str] = field(default_factory=set)  # global names that are assigned or deleted
    writes: bool = False  # it shows some sign of changing an object
    raw: bool = False  # it may get at a frame's arrays, behind the back of copy-on-write
    anything: bool = False  # it can reach variables without naming them

    def add(self, other: Hint) -> None:
        self.used |= other.used
        self.bound |= other.bound
        self.writes |= other.writes
        self.raw |= other.raw
        self.anything |= other.anything


def parse(code: str) -> ast.Module | None:
    """The Python in a cell, without its magics and shell commands."""
    if len(code) > MAX_CODE:
        return None
    for text in (code, _OTHER_MAGIC.sub(r"\1None", _WRAPPER.sub(r"\1", code))):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def hint_of_cell(code: str) -> Hint:
    hint = Hint(anything=len(code) > MAX_CODE or bool(_MAGIC_ON_NAMES.search(code)))
    try:
        with warnings.catch_warnings(action="ignore"):
            hint.add(hint_of(compile(parse(code) or "?", "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)))
        unread = " ".join(found[0] for found in _OTHER_MAGIC.finditer(code))
    except (SyntaxError, ValueError, RecursionError):
        unread, hint.writes, hint.raw = code[:MAX_CODE], True, True
    hint.used.update(re.findall(r"\w+", unread))
    return hint


@functools.lru_cache(maxsize=2048)
def hint_of(code: types.CodeType) -> Hint:
    hint = Hint(raw=not _RAW_ACCESS.isdisjoint(code.co_names))
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS", "IMPORT_NAME"):
            hint.used.add(step.argval)
        elif step.opname in ("STORE_NAME", "STORE_GLOBAL", "DELETE_NAME", "DELETE_GLOBAL"):
            hint.bound.add(step.argval)
        elif step.opname in _WRITING_OPERATIONS or (step.opname == "BINARY_OP" and step.argrepr.endswith("=")):
            hint.writes = True
    words = [name for name in code.co_names if name != "copy"]  # As a keyword it may be `copy=False`.
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            hint.add(hint_of(constant))
        elif isinstance(constant, tuple):  # Keywords of a call are stored so.
            words += [word for word in constant if isinstance(word, str)]
        elif isinstance(constant, str) and SQL_WRITE.search(constant):
            hint.writes = True
    hint.anything |= any(map(_ANY_NAME.fullmatch, hint.used - hint.bound))
    patterns = (MUTATORS, MUTATING_FUNCTIONS, _OTHER_WRITES)
    hint.writes |= any(pattern.fullmatch(word) for pattern in patterns for word in words)
    return hint
