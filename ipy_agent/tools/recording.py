"""Keeping what each action changes, so that its turn can be undone."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from ipy_agent.core.events import Action, Host
from ipy_agent.core.tool import Output
from ipy_agent.safety.commands import overwritten_paths
from ipy_agent.undo.files import FileRecord
from ipy_agent.undo.folder import FolderRecord
from ipy_agent.undo.variables import VariableRecord


@dataclass(frozen=True)
class Recorder:
    files: FileRecord
    variables: VariableRecord
    frontend: Host
    folder: FolderRecord = field(default_factory=FolderRecord)
    open_notebooks: set[Path] = field(default_factory=set)

    def leave_to_the_page(self, notebooks: Collection[Path]) -> None:
        """Jupyter saves these files whenever it likes, and their cells are recorded one by one."""
        self.open_notebooks.update(notebooks)
        self.files.ignore(notebooks)

    def warned(self, action: Action) -> Action:
        """`action`, with a warning if it is plain beforehand that it will be beyond undo."""
        if action.effect in ("read", "add_cell", "delete"):  # delete_file knows what the trash can hold.
            return action
        paths = [path for path in action.paths if path not in self.open_notebooks] or overwritten_paths(action)
        warnings = [action.warning, self.files.beyond_undo(paths, by_file_tool=bool(action.paths)) if paths else ""]
        if action.effect == "code":
            warnings.append(self.frontend.on_main(lambda: self.variables.beyond_undo(action.code)))
        return replace(action, warning=" ".join(filter(None, warnings)))

    def perform(self, action: Action, finish: Callable[[], Output]) -> Output:
        def run_code() -> Output:
            with self.files.step(None, self.frontend.tick), self.variables.step(action.code), self.folder.step():
                return finish()

        if action.effect == "code":
            # All in one visit to the main thread, so that no cell of the user's falls inside the step.
            return self.frontend.on_main(run_code)
        if action.effect == "read" or not (action.effect == "command" or action.paths):
            return finish()
        to_the_trash = action.effect == "delete" and not action.warning  # The record learns of it there.
        paths = None if action.effect == "command" else () if to_the_trash else action.paths
        with self.files.step(paths, self.frontend.tick):
            return finish()
