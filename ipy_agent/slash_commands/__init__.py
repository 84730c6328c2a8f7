"""The slash commands: one table for every front end."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Notice, Report
from ipy_agent.notebook import markers
from ipy_agent.notebook.markers import comment_out
from ipy_agent.session import Caller, Session
from ipy_agent.slash_commands import conversation, doctor, fix_verify, resume, settings, undo_retry
from ipy_agent.turn import take_turn


@dataclass(frozen=True)
class Command:
    arguments: str
    help: str
    run: Callable[[Session, str, Caller], str]  # returns Markdown
    once: bool = False  # Run All must not do it again
    lists: str | None = None  # with these arguments it only shows something, and may be repeated


def _help(_session: Session, _arguments: str, _caller: Caller) -> str:
    rows = [f"| `{f'/{name} {command.arguments}'.strip()}` | {command.help} |" for name, command in COMMANDS.items()]
    return "\n".join(
        [
            "Write a prompt below `%%agent`, or after `%agent`. Before it, `--model M`, `--mode MODE` and "
            "`--max-steps N` apply to that turn only. Lasting settings: `%config Agent`.\n",
            "| Command | What it does |\n| --- | --- |",
            *rows,
        ]
    )


def _panel(session: Session, _arguments: str, caller: Caller) -> str:
    caller.frontend.on_main(session.show_panel)
    return ""


COMMANDS = {
    "help": Command("", "Show this list.", _help),
    "panel": Command("", "Show the chat panel.", _panel),
    "fix": Command("[HINT]", "Mend the cell that last failed.", fix_verify.fix, once=True),
    "undo": Command(
        "[N]", "Take back the last turn: files, cells, variables and conversation.", undo_retry.undo, once=True
    ),
    "redo": Command("[N]", "Bring back what /undo took.", undo_retry.redo, once=True),
    "retry": Command("[CORRECTION]", "Undo the last turn, and ask again.", undo_retry.retry, once=True),
    "history": Command(
        "[FILE.md]", "Show the conversation so far, or save it as Markdown.", conversation.history, once=True, lists=""
    ),
    "reset": Command("", "Start a new conversation. Variables and files stay.", conversation.reset, once=True),
    "resume": Command(
        "[list or N]", "Bring the conversation back after a restart.", resume.resume, once=True, lists="list"
    ),
    "compact": Command("[FOCUS]", "Shorten the conversation to a summary.", conversation.compact, once=True),
    "cost": Command("", "Show this conversation's tokens and cost.", conversation.cost),
    "model": Command("[NAME]", "Show the usable models, or switch to one.", settings.model),
    "mode": Command("[MODE]", "Show the modes, or switch to one.", settings.mode),
    "share": Command("[LEVEL]", "Show or set what the model gets: `samples` or `schema`.", settings.share),
    "allow": Command("[PATH]", "Open a folder outside the workspace for reading.", settings.allow, once=True, lists=""),
    "context": Command("", "Show all that the next request would send.", settings.context),
    "tasks": Command("", "Show the lasting task list.", conversation.tasks),
    "verify": Command("", "Run the notebook from the top in a fresh kernel.", fix_verify.verify, once=True),
    "setkey": Command("[PROVIDER]", "Enter an API key, and save it for later kernels.", settings.setkey, once=True),
    "doctor": Command("", "Check the set-up, and say how to mend it.", doctor.doctor),
}


def command_in(text: str) -> tuple[str, str] | None:
    """The command's name and arguments. Only exact words count, so `/data/a.csv looks odd` is a prompt."""
    match = re.fullmatch(r"\s*/([a-z]+)(?:\s+(.*))?", text, re.DOTALL)
    return (match[1], (match[2] or "").strip()) if match and match[1] in COMMANDS else None


def misspelt_command(text: str) -> str | None:
    """The command that was probably meant. Sent as a prompt, it would cost money, and might hold a key."""
    match = re.match(r"\s*/([\w-]{1,12})(?:\s|$)", text, re.ASCII)
    if not match or match[1] in COMMANDS or Path("/", match[1]).exists():
        return None
    return next(iter(difflib.get_close_matches(match[1].lower(), COMMANDS, cutoff=0.75)), None)


def without_key(text: str) -> str:
    """What may be shown of a line that was typed in a chat."""
    rest = magic_syntax.leading_options(text)[1]
    return "/setkey" if rest.startswith("/setkey") or misspelt_command(rest) == "setkey" else text


def run_command(session: Session, name: str, arguments: str, caller: Caller) -> None:
    command = COMMANDS[name]
    if arguments and not command.arguments:
        raise AgentError(f"/{name} takes nothing after it. To send this as a prompt, leave out the slash.")
    # Beforehand, and so also if it fails: an /undo with nothing to undo must not find something at the next Run All.
    if command.once and arguments != command.lists and caller.place.cell_id:
        comment_out(session.notebooks(caller), name)
    try:
        report = command.run(session, arguments, caller)
    except ToolError as error:  # from the page, or a notebook's file
        raise AgentError(str(error)) from None
    if report:
        caller.frontend.show(Report(report))


# From what the user typed to a command, a turn, or nothing at all. Every front end comes through here.


def submit(session: Session, text: str, caller: Caller) -> None:
    caller = session.relayed(caller)
    if command := command_in(text):
        run_command(session, *command, caller)
    elif caller.options.answered == markers.digest(text):
        marker = f"--answered {caller.options.answered}"
        caller.frontend.show(Notice(f"Answered below. To ask again, edit the prompt or remove {marker}."))
    elif meant := misspelt_command(text):
        raise AgentError(f"Did you mean /{meant}? To send this as a prompt, start it with another word.")
    else:
        alone = markers.holds_only_a_prompt(caller.place)
        take_turn(session, text, caller, answers_cell=alone)
        if caller.place.kind == "live" and caller.place.cell_id and not alone:
            caller.frontend.show(
                Notice("Run All will ask this again. In a cell of its own, a prompt is answered once.")
            )
