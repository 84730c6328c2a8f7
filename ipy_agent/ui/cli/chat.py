"""`ipy-agent` alone: a chat."""

from collections.abc import Sequence
from importlib import metadata

from rich.console import RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text as Styled

from ipy_agent.agent import Agent
from ipy_agent.core.errors import AgentError, with_commands_as
from ipy_agent.core.text import visible
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Session
from ipy_agent.settings import split_options
from ipy_agent.slash_commands import COMMANDS
from ipy_agent.ui.cli.boxes import BoxedView
from ipy_agent.ui.cli.signals import told_to_exit
from ipy_agent.ui.cli.typed import line_reader, without_secrets
from ipy_agent.ui.cli.view import console, echoing

_KEYS = {
    "help, exit": "Show this list; leave (also Ctrl+D).",
    "Ctrl+C": "Stop the turn. The conversation goes on.",
    "Alt+Enter": "Start a new line.",
    "↑, Ctrl+R": "Bring back or search earlier prompts.",
    "@name": "Attach a file, a folder or a variable.",
    "--mode MODE": "Before a prompt, for that turn only. Also --model M and --max-steps N.",
}


def chat(agent: Agent, imports: Sequence[str]) -> None:
    session = agent.session
    screen, read = console(), line_reader(session)
    session.learn_secrets()  # before the first line is shown or enters the history
    screen.print(_banner(session))
    while not told_to_exit.is_set():
        try:
            line = read().strip()
            word = line.lower().removeprefix("/")
            if word in ("exit", "quit"):
                return
            if word == "help":
                screen.print(_help())
            elif line:
                _send(agent, line, BoxedView(screen, imports))
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
    raise KeyboardInterrupt


def _send(agent: Agent, line: str, view: BoxedView) -> None:
    view.say("You", without_secrets(line, agent.session.mask))
    try:
        options, text = split_options(line.removeprefix("%agent "))
        with echoing(False):
            agent.submit(text, view, options)
    except AgentError as error:
        view.say("Error", with_commands_as("", agent.session.mask(str(error))))
    finally:
        view.close_box()
        view.console.print()


def _banner(session: Session) -> RenderableType:
    status, settings = session.status(), session.settings
    facts = {
        "Model": status.model or with_commands_as("", status.problem),
        "Mode": f"{settings.mode}: {MODES[settings.mode].meaning}",
        "Folder": settings.workspace,
        "Python": session.python,
    }
    return Panel(
        _two_columns(facts, "dim"),
        title=Styled(f"ipy-agent {metadata.version('ipy-agent')}", "bold"),
        title_align="left",
        subtitle=Styled("help · exit · Ctrl+C stops a turn"),
        subtitle_align="left",
        border_style="blue",
    )


def _help() -> RenderableType:
    commands = {
        f"/{name} {command.arguments}": command.help.replace("`", "")
        for name, command in COMMANDS.items()
        if name not in ("help", "panel")
    }
    return Panel(_two_columns(_KEYS | commands, "bold"), title="Help", title_align="left", border_style="blue")


def _two_columns(rows: dict[str, str], style: str) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style=style)
    table.add_column(overflow="fold")
    for name, text in rows.items():
        table.add_row(Styled(name), Styled(visible(text)))
    return table
