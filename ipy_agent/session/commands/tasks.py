"""/tasks."""

from ipy_agent.core.text import TODO_GLYPHS, count, literal
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session
from ipy_agent.tools import task_file


def tasks(session: Session, _arguments: str, _caller: Caller) -> str:
    found = task_file.load(task_file.path_in(session.path_rules().workspace)).tasks
    if not found:
        return f"There are no tasks. Ask the agent to note some, and it keeps them in `{task_file.NAME}`."
    done = sum(task.status == "done" for task in found)
    rows = [
        f"| {task.id} | {TODO_GLYPHS[task.status]} {task.status.replace('_', ' ')} | {literal(task.text)} |"
        for task in found
    ]
    headline = f"{done:,} of {count(len(found), 'task')} done, in `{task_file.NAME}`.\n"
    return "\n".join([headline, "| Id | Status | Task |\n| --- | --- | --- |", *rows])
