"""/doctor: what is set up, what is wrong, and how to mend it. It sends nothing to a model."""

import platform
import sys
from collections.abc import Callable
from importlib import metadata

from ipy_agent import providers
from ipy_agent.core.errors import AgentError
from ipy_agent.core.text import inline_code
from ipy_agent.model_choice import connection_of
from ipy_agent.prompt import instructions_file, system_prompt
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Caller, Session


def doctor(session: Session, caller: Caller) -> str:
    checks: dict[str, Callable[[Session], str]] = {
        "Python": _python,
        "Model": _model,
        "Mode": lambda s: f"`{s.settings.mode}`: the agent {MODES[s.settings.mode].meaning}.",
        "Workspace": _workspace,
        "Sandbox": lambda s: s.sandbox().state(),
        "Sharing": lambda s: f"`{s.settings.share}`.",
        "Notebook": lambda s: _notebook(s, caller),
    }
    lines = []
    for name, check in checks.items():
        try:
            mark, finding = "✓", check(session)
        except AgentError as error:
            mark, finding = "✗", str(error)
        lines.append(f"- {mark} **{name}.** " + finding.replace("\n", "\n  "))
    return "\n".join(lines)


def _python(_session: Session) -> str:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("ipy_agent", "ipython", "anthropic"))
    return f"{platform.python_version()} at {inline_code(sys.executable)}, with {versions}."


def _model(session: Session) -> str:
    connection = connection_of(session.settings)
    model = providers.open_model(providers.resolve_model(session.settings.model, connection), connection)
    model.close()
    return f"{inline_code(model.profile.name)}. {model.profile.destination}"


def _notebook(session: Session, caller: Caller) -> str:
    notebook = session.notebook(caller)
    if not notebook.limits:
        return f"{inline_code(notebook.name)} is live: the agent can read it, and add, change and run cells."
    if caller.info.is_live:
        raise AgentError("The page has the extension but does not answer. Reload the page, and try again.")
    if caller.info.needs_setup:
        check = "`jupyter labextension list` should then show ipy-agent as enabled."
        raise AgentError(f"{notebook.limits} {notebook.remedy} {check}")
    return f"{notebook.limits} {notebook.remedy}".strip()


def _workspace(session: Session) -> str:
    paths = session.path_rules()
    system_prompt(paths)  # Raises if the instructions cannot be used.
    file = instructions_file(paths)
    instructions = (
        f"Your instructions come from {file.name}." if file else "An `AGENTS.md` there would add your own instructions."
    )
    return f"{inline_code(str(paths.workspace))}. {instructions}"
