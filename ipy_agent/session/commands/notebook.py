"""/fix."""

from ipy_agent.core.errors import AgentError
from ipy_agent.kernel.activity import activity
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session
from ipy_agent.session.turn import take_turn


def fix(session: Session, hint: str, caller: Caller) -> str:
    if not (failure := activity.last_failure):
        raise AgentError("No cell has failed since the agent was loaded. Run the failing cell again, then /fix.")
    told = session.conversation.told
    # The error goes with this prompt, even if it went with an earlier one.
    told["cells"] = min(told.get("cells", 0), failure.number - 1)
    if caller.place.kind == "live" and failure.cell_id:
        task = (
            f"Cell {failure.cell_id} failed. Read it, find the cause, and mend it in place with the smallest change "
            "that keeps its intent. Then name the later cells that are now stale, without running them."
        )
    else:
        task = "My last cell failed. Find the cause, and give me the mended cell, with the smallest change."
    take_turn(session, f"{task}\n{hint}".strip(), caller)
    return ""
