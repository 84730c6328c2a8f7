"""Noticing that a module of the user's has been edited since it was imported, and reloading it.

`%load_ext` imports this file, so it imports nothing heavy.
"""

import os
import struct
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ipy_agent.core.errors import ToolError
from ipy_agent.core.fileio import is_installed
from ipy_agent.core.text import shorten
from ipy_agent.kernel.analysis import imports_in
from ipy_agent.kernel.shell import Shell

_NOT_THE_USERS = tuple(f"{folder}{os.sep}" for folder in (Path(os.__file__).parent, Path(__file__).parents[1]))
_SET_BY_IMPORT = ("__file__", "__spec__", "__package__", "__path__", "__cached__")


@dataclass
class Watched:
    module: ModuleType
    file: Path
    spec: object  # `importlib.reload` makes a new one, which shows that the user has reloaded it
    version: tuple[int, int] | None  # of the file whose code is loaded
    refused: tuple[int, int] | None = None  # the version that would not load
    reloaded: float = 0.0  # by `time.time`
    earlier: dict[Any, Any] = field(default_factory=dict)  # its old functions and classes, held weakly

    @property
    def is_edited(self) -> bool:
        return _version(self.file) not in (self.version, self.refused, None)

    @property
    def is_broken(self) -> bool:
        return self.refused is not None and _version(self.file) == self.refused


class ReloadFailed(ToolError):
    """An edited module would not load. The message quotes its error, which may hold data, unlike `without_values`."""

    def __init__(self, file: Path, error: BaseException) -> None:
        advice = "Nothing was run. Mend it, or send this again to run with its old code."
        kind = f"{file.name} has been edited, and reloading it failed with {type(error).__name__}"
        super().__init__(f"{kind}: {shorten(str(error), 500)}\n{advice}")
        self.without_values = f"{kind}. {advice}"


class UserModules:
    def __init__(self) -> None:
        self.watched: dict[str, Watched] = {}  # by name, each after those that it imports
        self._seen: set[str] = set()

    def notice_imports(self, _result: object = None) -> None:
        """Watch the newly imported modules. Call it after code has run, to learn each file's version before an edit."""
        for name, known in list(self.watched.items()):
            if sys.modules.get(name) is not known.module or known.module.__spec__ is not known.spec:
                del self.watched[name]
                self._seen.discard(name)
        if new := sys.modules.keys() - self._seen:
            for name, module in list(sys.modules.items()):
                if name in new and (found := _watch(module)):
                    self.watched[name] = found
            self._seen |= new

    def edited(self, about_to_change: Collection[Path] = ()) -> list[str]:
        """The modules whose files differ from their loaded code, and those that import them, in the order to reload."""
        watched = dict(self.watched)
        found = [name for name, known in watched.items() if known.is_edited or known.file in about_to_change]
        if not found:
            return []
        imported = {name: _imported_words(known.file) for name, known in watched.items()}
        for name in found:  # The list grows during the loop.
            users = (other for other in watched if name.rpartition(".")[2] in imported[other])
            found += [other for other in users if other not in found and not watched[other].is_broken]
        # An edit may have added an import, so the order in which they were first imported only breaks cycles.
        waiting, ordered = [name for name in watched if name in found], list[str]()
        while waiting:
            last_parts = {name: name.rpartition(".")[2] for name in waiting}
            pending = set(last_parts.values())
            ready = (name for name in waiting if not (imported[name] & pending) - {last_parts[name]})
            ordered.append(next(ready, waiting[0]))
            waiting.remove(ordered[-1])
        return ordered

    def reload(self, shell: Shell, names: Iterable[str]) -> list[str]:
        """Reload the modules, and return their files' names. A version that fails raises ReloadFailed, only once."""
        done = []
        waiting = [self.watched[name] for name in names]
        for position, known in enumerate(waiting):
            version = _version(known.file)
            try:
                self._reload(shell, known)
            except (Exception, SystemExit) as error:
                known.refused = version
                for later in waiting[position + 1 :]:  # They are still due, though their files may be unchanged.
                    later.version = None
                raise ReloadFailed(known.file, error) from None
            known.version, known.refused, known.reloaded = version, None, time.time()
            done.append(known.file.name)
        return done

    def _reload(self, shell: Shell, known: Watched) -> None:
        """Reload one module. IPython's `superreload` gives the old functions, classes and instances the new code."""
        from IPython.extensions.autoreload import superreload

        module, old = known.module, dict(vars(known.module))

        def run_source(_: ModuleType) -> ModuleType:
            # `importlib.reload` would trust a .pyc file from the same second, if the size is the same.
            vars(module).update({name: old[name] for name in _SET_BY_IMPORT if name in old})
            prefix = f"{old['__name__']}."
            vars(module).update({name: value for name, value in old.items() if sys.modules.get(prefix + name) is value})
            exec(compile(known.file.read_bytes(), old["__file__"], "exec", dont_inherit=True), vars(module))
            return module

        try:
            superreload(module, run_source, known.earlier)
        except BaseException:  # After an interrupt too, the module must not stay half empty.
            vars(module).update(old)
            raise
        _import_again(shell, module, old)


def _import_again(shell: Shell, module: ModuleType, old: dict[str, Any]) -> None:
    """Rebind the names that cells took with `from module import …`, unless they have been given other values since."""
    name, new, namespace = module.__name__, vars(module), shell.user_ns
    for source in {source for source in shell.history_manager.input_hist_raw if name in source}:
        for alias, (origin, member) in imports_in(source).items():
            if origin != name or not member:
                continue
            public = new.get("__all__", [each for each in new if not each.startswith("_")])
            for bound, taken in zip(public, public, strict=True) if member == "*" else [(alias, member)]:
                is_new = taken not in old and bound not in namespace
                is_untouched = taken in old and bound in namespace and namespace[bound] is old[taken]
                if taken in new and (is_new or is_untouched):
                    namespace[bound] = new[taken]


def _watch(module: Any) -> Watched | None:
    if type(module) is not ModuleType or type(vars(module).get("__loader__")) is not SourceFileLoader:
        return None
    file, spec = vars(module).get("__file__"), vars(module).get("__spec__")
    if not spec or not isinstance(file, str) or is_installed(file) or file.startswith(_NOT_THE_USERS):
        return None
    if module.__name__ == "__main__" or (version := _version(path := Path(os.path.realpath(file)))) is None:
        return None
    return Watched(module, path, spec, version if _is_as_compiled(path, spec.cached) else None)


def _is_as_compiled(file: Path, cached: str | None) -> bool:
    """Whether `file` still matches the time and size in its .pyc file, which shows an edit from before we watched."""
    with suppress(OSError, struct.error):
        if cached and not sys.dont_write_bytecode:
            with open(cached, "rb") as stream:  # noqa: PTH123
                by_hash, seconds, size = struct.unpack("<4xIII", stream.read(16))
            now = file.stat()
            return bool(by_hash) or (seconds, size) == (int(now.st_mtime) & 0xFFFFFFFF, now.st_size)
    return True


def _version(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = file.stat()
        return found.st_mtime_ns, found.st_size
    return None


def _imported_words(file: Path) -> set[str]:
    """Each part of each name that `file` imports. A relative import shows only the last part of a module's name."""
    with suppress(OSError):
        imports = imports_in(file.read_text("utf-8", "replace")).values()
        return {word for origin, member in imports for word in (*origin.split("."), member)}
    return set()


user_modules = UserModules()
