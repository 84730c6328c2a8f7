"""/allow."""

import re
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.text import inline_code
from ipy_agent.safety.allowed import read_allowed, save_allowed
from ipy_agent.safety.paths import resolve
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session


def allow(session: Session, arguments: str, _caller: Caller) -> str:
    workspace = Path(session.settings.workspace)
    opened = read_allowed(workspace)
    if not arguments:
        return _listing(opened)
    if closing := re.fullmatch(r"--remove(?:\s+(.*))?", arguments, re.DOTALL):
        return _close(workspace, opened, closing[1] or "")
    folder = resolve(_unquoted(arguments))
    shown = inline_code(str(folder))
    if not folder.exists():
        raise AgentError(f"There is nothing at {folder}. Check the path, and try again.")
    if folder.is_relative_to(workspace):
        return f"{shown} is in the workspace, so the agent can already read it."
    save_allowed(workspace, [*opened, folder])
    return f"From this workspace, the agent may now read {shown}. Writing there, and secret files, still ask."


def _listing(opened: list[Path]) -> str:
    if not opened:
        return "No folder outside the workspace is open. Open one for reading with `/allow PATH`."
    rows = [f"- {inline_code(str(folder))}" for folder in opened]
    return "\n".join(["The agent may also read these. Close one with `/allow --remove PATH`.\n", *rows])


def _close(workspace: Path, opened: list[Path], typed: str) -> str:
    if not typed:
        raise AgentError("Name the folder to close: `/allow --remove PATH`. `/allow` lists them.")
    path = _unquoted(typed)
    folder = Path(path) if Path(path) in opened else resolve(path)
    if folder not in opened:
        raise AgentError(f"{folder} is not on the list. `/allow` shows what is.")
    rest = [other for other in opened if other != folder]
    save_allowed(workspace, rest)
    if around := next((other for other in rest if folder.is_relative_to(other)), None):
        return f"{inline_code(str(folder))} is off the list, but lies in {inline_code(str(around))}, which is open."
    return f"The agent must ask again before it reads {inline_code(str(folder))}."


def _unquoted(typed: str) -> str:
    return typed[1:-1] if len(typed) > 2 and typed[0] == typed[-1] and typed[0] in "'\"" else typed
