"""All that the gate needs to know about the shell commands in an action."""

from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.events import Action
from ipy_agent.safety.commands.concerns import Concerns
from ipy_agent.safety.commands.escapes import Escape, escapes_in
from ipy_agent.safety.commands.reading import Reading
from ipy_agent.safety.commands.ruin import ruin_in
from ipy_agent.safety.commands.rules import CommandRules
from ipy_agent.safety.commands.scopes import scope_of
from ipy_agent.safety.paths import PathRules

_MAX_WARNINGS = 5
_NO_DETOUR = "Do not try another way to the same effect. If it is needed, tell the user, who can run it themselves."


@dataclass(frozen=True)
class Verdict:
    refusal: str = ""  # for the model
    warnings: tuple[str, ...] = ()  # reasons to ask in any mode
    scopes: tuple[str, ...] = ()  # for each command that no rule allows, what "always" would cover; "" if nothing


def judge(action: Action, paths: PathRules, rules: CommandRules) -> Verdict:
    reading, commands = _read(action.command, action.code)
    if not (commands or reading.uses):
        return Verdict()
    if ruin := ruin_in(reading):
        return Verdict(f"Not run: it would {ruin}, which is refused in every mode. {_NO_DETOUR}")
    if rule := rules.denying(reading.calls):
        return Verdict(f"Not run: the user's settings forbid `{rule}`. {_NO_DETOUR}")
    if rules.sandboxed and len(commands) > bool(action.command):
        return Verdict(
            "Not run: the sandbox is on, and a command that Python starts (`!`, `%%bash`, `%pip`, subprocess) "
            "would run outside it. Use run_command for the command, and keep it out of the code."
        )
    warnings = [f"This command could not be checked, because {doubt}." for doubt in reading.doubts]
    if rule := rules.denying(reading.calls, perhaps=True):
        warnings.append(f"This may turn out to be `{rule}`, which your settings forbid.")
    concerns = Concerns(paths)
    warnings += [concern for use in dict.fromkeys(reading.uses) for concern in concerns.of(use) if concern]
    scopes = [scope_of(each.command, folder) if each.kind == "exact" else None for each, folder in commands]
    needed = [f"`{scope}`" if scope else "" for scope in scopes if not (scope and rules.allows(scope))]
    return Verdict("", _few(warnings), tuple(needed))


def commands_in(command: str, code: str, folder: Path) -> Reading:
    """The programs that `command` and the Python `code` visibly start, and the files that they give them."""
    return _read(command, code, folder)[0]


def _read(command: str, code: str, folder: Path | None = None) -> tuple[Reading, list[tuple[Escape, Path | None]]]:
    """What the commands do, and each of them with the folder that it starts in."""
    escapes = [Escape(command)] * bool(command) + (escapes_in(code) if code else [])
    reading, commands = Reading(), []
    folder = (folder or Path.cwd()) if escapes else None
    for escape in escapes:
        end = reading.read(escape.command, folder)
        if escape.kind == "cd":
            folder = end
        elif escape.kind in ("exact", "filled in"):
            commands.append((escape, folder))
    return reading, commands


def _few(warnings: list[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(warnings))
    more = len(distinct) - _MAX_WARNINGS
    return (*distinct[:_MAX_WARNINGS], *[f"And {more:,} more of the kind."] * (more > 0))
