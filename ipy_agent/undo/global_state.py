"""Undo for what is global to the kernel: libraries' options, the environment, random state and the current folder."""

from __future__ import annotations

import decimal
import importlib
import os
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ipy_agent.core.events import Difference
from ipy_agent.core.introspection import ABSENT
from ipy_agent.core.text import capitalised
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.random_streams import GENERATORS
from ipy_agent.undo.journal import Reverted
from ipy_agent.undo.variables.savers import is_users, users_modules


class ItemList(tuple[Any, ...]):
    """The value of a list such as `sys.path`. Undo takes back the turn's items, and keeps the user's later ones."""


@dataclass(frozen=True)
class Setting:
    """A group of named values that a library keeps. Each function is given the library's module."""

    title: str
    library: str
    pattern: str  # a pattern that matches code which sets it, to tell that from what a library sets when it is imported
    read: Callable[[Any], dict[str, Any]]
    write: Callable[[Any, str, Any], object]
    initial: Callable[[Any], dict[str, Any]] | None = None  # the defaults, in case the step itself imports the library


def _pandas_options(pandas: Any) -> dict[str, Any]:
    def flat(options: dict[str, Any], start: str) -> Iterator[tuple[str, Any]]:
        for name, value in options.items():
            yield from flat(value, f"{start}{name}.") if type(value) is dict else [(start + name, value)]

    return dict(flat(pandas._config.config._global_config, ""))


def _pandas_defaults(pandas: Any) -> dict[str, Any]:
    return {name: option.defval for name, option in pandas._config.config._registered_options.items()}


def _set_pandas_option(pandas: Any, name: str, value: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a deprecated option is set.
        pandas.set_option(name, value)


def _printing(numpy: Any) -> dict[str, Any]:
    return dict(numpy.get_printoptions())


def _set_printing(numpy: Any, name: str, value: Any) -> None:
    # Every call resets the formatter.
    numpy.set_printoptions(**{"formatter": _printing(numpy)["formatter"], name: value})


def _set_errors(numpy: Any, name: str, value: str) -> None:
    numpy.seterr(**{name: value})


def _plot_style(matplotlib: Any, which: str = "rcParams") -> dict[str, Any]:
    """The rcParams without the backend, which the first plot sets by itself."""
    style = dict.items(getattr(matplotlib, which))
    return {name: value for name, value in style if not name.startswith(("backend", "interactive"))}


def _first_plot_style(matplotlib: Any) -> dict[str, Any]:
    return _plot_style(matplotlib, "rcParamsOrig")


def _set_plot_style(matplotlib: Any, name: str, value: Any) -> None:
    dict.__setitem__(matplotlib.rcParams, name, value)


def _polars_config(polars: Any) -> dict[str, Any]:
    return {"": polars.Config.save()}


def _set_polars_config(polars: Any, _: str, saved: str) -> None:
    polars.Config.load(saved)


def _set_sklearn_config(sklearn: Any, name: str, value: Any) -> None:
    sklearn.set_config(**{name: value})


def _decimal(_: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    found = {name: getattr(context, name) for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")}
    return found | {"traps": dict(context.traps)}


def _set_decimal(_: Any, name: str, value: Any) -> None:
    setattr(decimal.getcontext(), name, value)


def _set_filters(module: Any, _: str, filters: ItemList) -> None:
    module.resetwarnings()  # This also makes Python forget which warnings it has already shown.
    module.filters.extend(filters)


def _set_environment(_: Any, name: str, value: Any) -> None:
    _put(os.environ, name, value)


def _set_path(_: Any, __: str, folders: ItemList) -> None:
    sys.path[:] = folders


def _log_levels(logging: Any) -> dict[str, Any]:
    loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
    return {logger.name: logger.level for logger in loggers if getattr(logger, "level", 0)}


def _set_log_level(logging: Any, name: str, level: Any) -> None:
    logging.getLogger(name).setLevel(logging.NOTSET if level is ABSENT else level)


def _set_recursion_limit(_: Any, __: str, limit: int) -> None:
    sys.setrecursionlimit(limit)


def _set_module(_: Any, name: str, module: Any) -> None:
    _put(sys.modules, name, module)
    package, _, last = name.rpartition(".")
    if package in sys.modules:
        _put(vars(sys.modules[package]), last, module)
    importlib.invalidate_caches()


def _put(mapping: Any, name: str, value: Any) -> None:
    if value is ABSENT:
        mapping.pop(name, None)
    else:
        mapping[name] = value


_NUMPY_PRINTING = {"precision": 8, "threshold": 1000, "edgeitems": 3, "linewidth": 75, "suppress": False}
_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_PLOT_PATTERN = r"\brc|style|\bset(_theme|_context|_palette)?\b|xkcd|set_cmap|reset_"
SETTINGS = (
    Setting("pandas option", "pandas", "option", _pandas_options, _set_pandas_option, _pandas_defaults),
    Setting("numpy print option", "numpy", "printoptions", _printing, _set_printing, lambda _: _NUMPY_PRINTING),
    Setting("numpy error handling", "numpy", "seterr", lambda np: np.geterr(), _set_errors, lambda _: _NUMPY_ERRORS),
    Setting("matplotlib setting", "matplotlib", _PLOT_PATTERN, _plot_style, _set_plot_style, _first_plot_style),
    Setting("polars setting", "polars", "Config", _polars_config, _set_polars_config),
    Setting("scikit-learn setting", "sklearn", "set_config", lambda sklearn: sklearn.get_config(), _set_sklearn_config),
    Setting("decimal setting", "decimal", "context", _decimal, _set_decimal),
    Setting("warning filters", "warnings", "warnings|filter", lambda _: {"": ItemList(warnings.filters)}, _set_filters),
    Setting("environment variable", "os", "env", lambda _: dict(os.environ), _set_environment),
    Setting("sys.path", "sys", "path|addsitedir", lambda _: {"": ItemList(sys.path)}, _set_path),
    Setting("log level", "logging", "logg|setLevel", _log_levels, _set_log_level),
    Setting("recursion limit", "sys", "recursionlimit", lambda _: {"": sys.getrecursionlimit()}, _set_recursion_limit),
    # Any code may change the rest, so they have no pattern, and the turn's summary leaves them out.
    Setting("the import of", "sys", "", lambda _: dict(users_modules()), _set_module),
    *(Setting(f"the state of {each.title}", each.module, "", each.read, each.write) for each in GENERATORS),
)

_SET_BY_IMPORTS = ("warnings", "os", "sys", "logging", "matplotlib")  # Libraries set these on import, and need them.
_MAX_NAMED = 3  # If more values of one setting changed, only the setting is named.
_Key = tuple[Setting, str]


def _read(setting: Setting) -> dict[str, Any] | None:
    with suppress(Exception):  # The library may be absent, half imported, or of a release that stores it elsewhere.
        return setting.read(sys.modules[setting.library])
    return None


def _same(first: Any, second: Any) -> bool:
    try:
        return first is second or (type(first) is type(second) and bool(first == second))
    except Exception:
        return False


@dataclass
class GlobalStateRecord:
    """The settings that one turn changed. It is a `Record`, as `journal.py` describes."""

    changed: dict[_Key, tuple[Any, Any]] = field(default_factory=dict)  # the values before and after the turn
    _made: float = field(default_factory=time.monotonic)

    @contextmanager
    def step(self, code: str, *, plain: bool = False) -> Iterator[None]:
        """Record the code that runs inside the block.

        `plain` code calls only known functions, so it can change only the random states and the settings it mentions.
        """
        watched = [s for s in SETTINGS if not plain or (re.search(s.pattern, code) and s.write is not _set_module)]
        before, loaded = {setting: _read(setting) for setting in watched}, set(() if plain else sys.modules)
        try:
            yield
        finally:
            has_imported = not plain and not all(map(is_users, sys.modules.keys() - loaded))
            for setting, old in before.items():
                may_be_set_by_import = has_imported and (old is None or setting.library in _SET_BY_IMPORTS)
                if (new := _read(setting)) is None or (may_be_set_by_import and not re.search(setting.pattern, code)):
                    continue
                if old is None:
                    old = new | setting.initial(sys.modules[setting.library]) if setting.initial else new
                for name in old.keys() | new.keys():
                    if not _same(was := old.get(name, ABSENT), now := new.get(name, ABSENT)):
                        self.changed[setting, name] = (self.changed.get((setting, name), [was])[0], now)
            self._made = time.monotonic()

    def _net_changes(self) -> dict[_Key, tuple[Any, Any]]:
        return {key: values for key, values in self.changed.items() if not _same(*values)}

    def differences(self) -> list[Difference]:
        return [
            Difference(title, "changed") for title in _titles([key for key in self._net_changes() if key[0].pattern])
        ]

    def groups(self) -> list[str]:
        """The kinds of setting among the differences, such as "pandas option"."""
        return list(dict.fromkeys(setting.title for setting, _ in self._net_changes() if setting.pattern))

    def uncertain(self) -> list[Difference]:
        return []

    def revert(self, *, uncertain: bool = False) -> Reverted:
        reverted = Reverted(inverse := GlobalStateRecord())
        for key, (before, after) in self._net_changes().items():
            setting, name = key
            now = (_read(setting) or {}).get(name, ABSENT)
            # It is already back: by the user's hand, or with `os.environ`, where polars keeps its settings.
            if _same(now, before):
                continue
            if isinstance(before, ItemList) and not _same(now, after):
                kept = [item for item in now if item in before or item not in after]
                before, after = (
                    ItemList(kept + [item for item in before if item not in after and item not in kept]),
                    now,
                )
            is_new_import = before is ABSENT and setting.write is _set_module
            if is_new_import and cell_history.users_cells(self._made, naming=name.partition(".")[0]):
                continue  # The user has since used the module that the turn imported.
            try:
                if not _same(now, after):
                    raise ValueError("it has been changed since")
                setting.write(sys.modules[setting.library], name, before)
            except Exception as error:
                reverted.left.append(f"{capitalised(_title(key))} stays as it is: {error}.")
            else:
                inverse.changed[key] = (now, before)
        reverted.restored = _titles(list(inverse.changed))
        return reverted


def _title(key: _Key) -> str:
    return f"{key[0].title} {key[1]}".strip()


def _titles(keys: list[_Key]) -> list[str]:
    """The names to report. Many values of one setting get one name, since a plot style sets dozens at once."""
    counts = Counter(setting for setting, _ in keys)
    is_many = {setting for setting, number in counts.items() if number > _MAX_NAMED and setting.pattern}
    return list(dict.fromkeys(f"{key[0].title}s" if key[0] in is_many else _title(key) for key in keys))


@dataclass
class FolderRecord:
    """A change of the kernel's current folder, on which all of the user's relative paths depend."""

    before: Path | None = None
    after: Path | None = None

    @contextmanager
    def step(self) -> Iterator[None]:
        start = _current()
        try:
            yield
        finally:
            if _current() != start:
                self.before, self.after = self.before or start, _current()

    def differences(self) -> list[Difference]:
        return [] if self.before == self.after else [Difference("The current folder", f"is now {self.after}")]

    def uncertain(self) -> list[Difference]:
        return []

    def revert(self, *, uncertain: bool = False) -> Reverted:
        if self.before is None or self.before == self.after:
            return Reverted(FolderRecord())
        with suppress(OSError):
            if _current() in (self.after, None):  # Undo may just have removed it.
                os.chdir(self.before)
                return Reverted(FolderRecord(self.after, self.before), [str(self.before)])
        return Reverted(FolderRecord(), left=[f"The current folder, which was {self.before}, stays as it is now."])


@contextmanager
def never_stranded(moved_to: list[str]) -> Iterator[None]:
    """If the block removes the current folder, move to the nearest one above it, and add that to `moved_to`."""
    start = _current()
    yield
    if start and _current() is None:
        os.chdir(nearest := next(folder for folder in (start, *start.parents) if folder.is_dir()))
        moved_to.append(str(nearest))


def _current() -> Path | None:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return None
