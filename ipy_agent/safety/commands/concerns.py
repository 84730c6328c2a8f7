"""Which of the files that a command touches are worth a question in any mode."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ipy_agent.safety.commands.files import Use
from ipy_agent.safety.commands.ruin import is_harmless_device
from ipy_agent.safety.commands.words import UNKNOWN, literal
from ipy_agent.safety.paths import PathRules, holds_secrets, resolve

_PUBLIC = "/usr /bin /sbin /lib /lib64 /etc /opt /proc /sys /dev /nix /System /Library /Applications"
_ROOT_IF_EMPTY = re.compile(rf"{UNKNOWN}/+\**")


class Concerns:
    def __init__(self, rules: PathRules) -> None:
        self._rules = rules
        self._public = [resolve(folder) for folder in (*_PUBLIC.split(), sys.prefix, sys.base_prefix)]
        self._temporary = {resolve(folder) for folder in ("/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir())}
        self._home = resolve(Path.home())

    def of(self, use: Use) -> Iterator[str]:
        if use.how == "remove" and use.recursive and _ROOT_IF_EMPTY.fullmatch(use.word):
            yield "If its variable is empty, this removes everything from the root folder down."
        elif use.how != "name" and use.word.startswith(UNKNOWN) and holds_secrets(name := Path(literal(use.word))):
            yield f"{name.name} may hold secrets."
        for named, path in use.paths():
            if not is_harmless_device(named) and not is_harmless_device(path):
                yield self._of_path(use, Path(os.path.normpath(named)), path)

    def _of_path(self, use: Use, named: Path, path: Path) -> str:
        rules, writing = self._rules, use.how not in ("name", "read")
        if rules.is_private(path):
            return rules.concern(path, writing=writing)
        # To an unknown program, a word such as `credentials` is a file only if there is one.
        if (holds_secrets(named) or holds_secrets(path)) and (use.how != "name" or os.path.lexists(path)):
            return f"{(named if holds_secrets(named) else path).name} may hold secrets."
        if use.how == "name" or self._is_scratch(path):
            return ""
        if not writing and any(path.is_relative_to(folder) for folder in self._public):
            return ""
        if use.how == "remove" and rules.workspace.is_relative_to(path):
            return "This removes the whole workspace."
        if writing and rules.grants_control(named):
            return f"{named.name} can decide what runs on this machine."
        below = rules.guarded_below(path) if use.how == "remove" and use.recursive else []
        return rules.concern(below[0] if below else path, writing=writing)

    def _is_scratch(self, path: Path) -> bool:
        """In a temporary folder, away from the workspace, the home folder and our own programs there."""
        for folder in self._temporary:
            if folder in path.parents and not path.is_relative_to(self._rules.workspace):
                top = folder / path.relative_to(folder).parts[0]
                taken = any(place.is_relative_to(top) for place in (self._rules.workspace, self._home))
                return not taken and not top.name.startswith("ipy-agent-")
        return False
