"""/fix and /verify."""

from ipy_agent.core.errors import AgentError, Refused
from ipy_agent.core.events import ToolFinished, ToolStarted
from ipy_agent.core.messages import ToolCall, ToolResult
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.session import Caller, Session
from ipy_agent.tools.base import finish
from ipy_agent.tools.verify import verification
from ipy_agent.turn import take_turn


def fix(session: Session, hint: str, caller: Caller) -> str:
    if not (failure := cell_history.last_failure):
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


def verify(session: Session, _arguments: str, caller: Caller) -> str:
    frontend, call = caller.frontend, ToolCall("", "verify_notebook", {})
    # The modes that forbid running code bind the agent. This is the user's own wish, so it asks.
    mode = "auto" if (caller.options.mode or session.settings.mode) == "auto" else "ask"
    result, summary = ToolResult("", "", "interrupted"), ""
    findings: tuple[str, ...] = ()
    with session.exclusively():
        steps = verification(session.notebooks(caller), session.shell, frontend, session.undoing.file_record())
        action = next(steps)
        frontend.show(ToolStarted(call, action))
        try:
            session.gate(mode, frontend).check(action)
            output = finish(steps)
            result, summary = ToolResult("", "", "failed" if output.failed else "ok"), output.summary
            findings = output.findings
        except Refused as refusal:
            result = ToolResult("", str(refusal), "declined")
            raise AgentError("The notebook was not run, as the line above explains.") from None
        finally:
            frontend.show(ToolFinished(result, summary, findings))
    return output.text
