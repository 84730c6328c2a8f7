"""From what the user typed to a command, a turn, or nothing at all. Every front end comes through here."""

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Notice
from ipy_agent.session import answered
from ipy_agent.session.caller import Caller
from ipy_agent.session.commands import command_in, misspelt_command, run_command
from ipy_agent.session.session import Session
from ipy_agent.session.turn import take_turn


def submit(session: Session, text: str, caller: Caller) -> None:
    caller = session.relayed(caller)
    if command := command_in(text):
        run_command(session, *command, caller)
    elif caller.options.answered == answered.digest(text):
        marker = f"--answered {caller.options.answered}"
        caller.frontend.show(Notice(f"Answered below. To ask again, edit the prompt or remove {marker}."))
    elif meant := misspelt_command(text):
        raise AgentError(f"Did you mean /{meant}? To send this as a prompt, start it with another word.")
    else:
        alone = answered.holds_only_a_prompt(caller.place)
        take_turn(session, text, caller, answers_cell=alone)
        if caller.place.kind == "live" and caller.place.cell_id and not alone:
            caller.frontend.show(
                Notice("Run All will ask this again. In a cell of its own, a prompt is answered once.")
            )
