"""The user's modules that a turn reloaded. Once their files are back, they are reloaded again."""

from __future__ import annotations

from dataclasses import dataclass, field

from ipy_agent.core.events import Difference
from ipy_agent.kernel.shell import Shell
from ipy_agent.kernel.user_modules import ReloadFailed, user_modules
from ipy_agent.undo.journal import Reverted


@dataclass
class ModuleRecord:
    shell: Shell
    reloaded_before: dict[str, float] = field(default_factory=dict)  # by name, the time of the reload before the turn

    def reload_edited(self) -> list[str]:
        """Reload the edited modules, and return the names of their files. Raises ReloadFailed."""
        user_modules.notice_imports()
        return self._reload(user_modules.edited())

    def note_imports(self) -> None:
        """Note the modules that the turn was the first to import, since they may hold an edit that undo takes back."""
        before = set(user_modules.watched)
        user_modules.notice_imports()
        for name in user_modules.watched.keys() - before:
            self.reloaded_before.setdefault(name, 0.0)

    def differences(self) -> list[Difference]:
        return []

    def uncertain(self) -> list[Difference]:
        return []

    def revert(self, *, uncertain: bool = False) -> Reverted:
        inverse = ModuleRecord(self.shell)
        user_modules.notice_imports()
        ours = [name for name in user_modules.edited() if name in self.reloaded_before]
        try:
            files = inverse._reload(ours)
        except ReloadFailed:
            return Reverted(inverse, left=[f"The module {ours[0]} would not load again, and keeps the turn's code."])
        for name in ours:
            user_modules.watched[name].reloaded = self.reloaded_before[name]
        return Reverted(inverse, notes=[f"Reloaded {', '.join(files)}."] if files else [])

    def _reload(self, names: list[str]) -> list[str]:
        for name in names:
            self.reloaded_before.setdefault(name, user_modules.watched[name].reloaded)
        return user_modules.reload(self.shell, names)
