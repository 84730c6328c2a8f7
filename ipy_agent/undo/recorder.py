"""Keeping what each action changes, so that its turn can be undone."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ipy_agent.core.events import Action, Host, T
from ipy_agent.core.fileio import state_fault
from ipy_agent.kernel.effects import only_reads_files
from ipy_agent.safety.paths import PathRules
from ipy_agent.undo.files.named_paths import NamedPaths, named_paths, writes_only_named_files
from ipy_agent.undo.files.record import FileRecord
from ipy_agent.undo.global_state import FolderRecord, GlobalStateRecord
from ipy_agent.undo.variables import VariableRecord


@dataclass
class Recorder:
    files: FileRecord
    variables: VariableRecord  # Its steps are taken by the tools that run code, which report what they find.
    frontend: Host
    folder: FolderRecord = field(default_factory=FolderRecord)
    settings: GlobalStateRecord = field(default_factory=GlobalStateRecord)
    open_notebooks: set[Path] = field(default_factory=set)
    namespace: Callable[[], Mapping[str, object]] = dict  # the variables that the agent's code sees

    def leave_to_the_page(self, notebooks: Collection[Path]) -> None:
        """Jupyter saves these files whenever it likes, and their cells are recorded one by one."""
        self.open_notebooks.update(notebooks)
        self.files.ignore(notebooks)

    def warned(self, action: Action, rules: PathRules) -> Action:
        """`action`, with a warning if it will plainly be beyond undo, and the guarded files that its code destroys."""
        if action.effect in ("read", "add_cell", "delete"):  # delete_file knows what the trash can hold.
            return action
        if paths := [path for path in action.paths if path not in self.open_notebooks]:
            about_files = self.files.beyond_undo(NamedPaths.of_file_tool(paths))
        else:
            named = NamedPaths() if self._is_tame(action) else self._named(action)
            about_files = self.files.beyond_undo(named)
            if action.code:
                action = replace(action, paths=(*action.paths, *rules.guarded_among(map(Path, named.overwritten))))
        warnings = [action.warning, "" if about_files in action.warning else about_files, about_files and state_fault()]
        if action.effect == "code":
            warnings.append(self.frontend.on_main(lambda: self.variables.beyond_undo(action.code)))
        return replace(action, warning=" ".join(filter(None, warnings)))

    def perform(self, action: Action, finish: Callable[[], T]) -> T:
        def run_code() -> T:
            if self._is_tame(action):  # A scan of the workspace can cost more than the step itself.
                with self.settings.step(action.code, plain=True):
                    return finish()
            with self._files_step(action), self.settings.step(action.code), self.folder.step():
                return finish()

        if action.effect == "code":
            # All in one visit to the main thread, so that no cell of the user's falls inside the step.
            return self.frontend.on_main(run_code)
        if action.effect == "read" or not (action.effect == "command" or action.paths):
            return finish()
        to_the_trash = action.effect == "delete" and not action.warning  # The record learns of it there.
        named = NamedPaths.of_file_tool(() if to_the_trash else action.paths)
        with self.files.step(self._named(action) if action.effect == "command" else named, self.frontend.tick):
            return finish()

    def _is_tame(self, action: Action) -> bool:
        """Whether it is code that calls only known functions, and writes no file."""
        return bool(action.code) and only_reads_files(action.code, self.namespace())

    @contextmanager
    def _files_step(self, action: Action) -> Iterator[None]:
        named = self._named(action)
        named.complete = bool(action.code) and writes_only_named_files(action.code, self.namespace())
        with self.files.step(named, self.frontend.tick):
            try:
                yield
            finally:
                named.update(self._named(action, ran=True))

    def _named(self, action: Action, *, ran: bool = False) -> NamedPaths:
        with suppress(FileNotFoundError):  # The current folder may have been deleted.
            if action.code or action.command:
                return named_paths(action, self.namespace(), Path.cwd(), ran=ran)
        return NamedPaths()
