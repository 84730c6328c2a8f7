"""Recording what each call of a turn changes, and warning beforehand of what undo could not take back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ipy_agent.core.events import Action, Host, T
from ipy_agent.core.fileio import state_fault
from ipy_agent.kernel.effects import only_reads_files
from ipy_agent.kernel.user_modules import user_modules
from ipy_agent.safety.paths import PathRules
from ipy_agent.undo.cells import CellRecord
from ipy_agent.undo.files.named_paths import NamedPaths, named_paths, writes_only_named_files
from ipy_agent.undo.files.record import FileRecord
from ipy_agent.undo.global_state import FolderRecord, GlobalStateRecord
from ipy_agent.undo.journal import Record
from ipy_agent.undo.modules import ModuleRecord
from ipy_agent.undo.variables import VariableRecord


@dataclass
class Recorder:
    """One turn's records, one for each kind of thing that it can change."""

    cells: CellRecord
    files: FileRecord
    variables: VariableRecord  # The tools that run code take its steps themselves, since they report the changes.
    modules: ModuleRecord
    frontend: Host
    open_notebooks: set[Path]  # Jupyter saves these files whenever it likes, so they are recorded as cells instead.
    namespace: Callable[[], Mapping[str, object]]  # the variables that the agent's code sees
    folder: FolderRecord = field(default_factory=FolderRecord)
    settings: GlobalStateRecord = field(default_factory=GlobalStateRecord)

    def __post_init__(self) -> None:
        self.files.ignore(self.open_notebooks)

    def by_kind(self) -> dict[str, Record]:
        """The records, in the order in which they are undone."""
        return {
            "cells": self.cells,
            "files": self.files,
            "variables": self.variables,
            "modules": self.modules,
            "settings": self.settings,
            "folder": self.folder,
        }

    def has_changes(self) -> bool:
        """Whether undo has anything to do or to warn of. A cell's outputs or a nameless object is no `difference`."""
        unlisted = self.cells.changes or self.files.uncertain() or self.variables.changes or self.variables.notes()
        return bool(unlisted) or any(record.differences() for record in self.by_kind().values())

    def with_warnings(self, action: Action, rules: PathRules) -> Action:
        """Add a warning if `action` is plainly beyond undo, and the guarded files that its code would overwrite."""
        if action.effect in ("read", "add_cell", "delete"):  # delete_file itself warns of what the trash cannot hold.
            return action
        if paths := [path for path in action.paths if path not in self.open_notebooks]:
            about_files = self.files.beyond_undo(NamedPaths.of_file_tool(paths))
        else:
            named = NamedPaths() if self._writes_no_file(action) else self._named_paths(action)
            about_files = self.files.beyond_undo(named)
            if action.code:
                action = replace(action, paths=(*action.paths, *rules.guarded_among(map(Path, named.overwritten))))
        warnings = [action.warning]
        if about_files:
            warnings += ["" if about_files in action.warning else about_files, state_fault()]
        if action.effect == "code":
            warnings.append(self.frontend.on_main(lambda: self.variables.beyond_undo(action.code)))
        return replace(action, warning=" ".join(filter(None, warnings)))

    def record(self, action: Action, perform: Callable[[], T]) -> T:
        """Call `perform` between the snapshots that `action` needs."""
        if action.effect == "code":
            # One visit to the main thread holds the whole step, so that no cell of the user's can fall inside it.
            return self.frontend.on_main(lambda: self._record_code(action, perform))
        if action.effect == "read" or not (action.effect == "command" or action.paths):
            return perform()
        if action.effect == "command":
            named = self._named_paths(action)
        elif action.effect == "delete" and not action.warning:
            named = NamedPaths.of_file_tool(())  # The file goes to the trash, where undo finds it without a copy.
        else:
            named = NamedPaths.of_file_tool(action.paths)
        with self.files.step(named, self.frontend.tick):
            return perform()

    def _record_code(self, action: Action, perform: Callable[[], T]) -> T:
        # A scan of the workspace can cost more than the code itself. A module that is reloaded may do anything.
        if self._writes_no_file(action) and not user_modules.edited():
            with self.settings.step(action.code, plain=True):
                return perform()
        with self._files_step(action), self.settings.step(action.code), self.folder.step():
            return perform()

    @contextmanager
    def _files_step(self, action: Action) -> Iterator[None]:
        named = self._named_paths(action)
        named.complete = bool(action.code) and writes_only_named_files(action.code, self.namespace())
        with self.files.step(named, self.frontend.tick):
            try:
                yield
            finally:
                named.update(self._named_paths(action, ran=True))

    def _writes_no_file(self, action: Action) -> bool:
        """True for code that calls only functions that are known not to write."""
        return bool(action.code) and only_reads_files(action.code, self.namespace())

    def _named_paths(self, action: Action, *, ran: bool = False) -> NamedPaths:
        with suppress(FileNotFoundError):  # The current folder may have been deleted.
            if action.code or action.command:
                return named_paths(action, self.namespace(), Path.cwd(), ran=ran)
        return NamedPaths()
