"""What goes to the model with a prompt: what changed in the kernel since the last, and what the user attached.

None of it belongs in the system prompt, which must stay the same to be cached.
"""

import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from ipy_agent import data
from ipy_agent.core.messages import Prompt, ToolCall
from ipy_agent.core.text import clip, shorten, size
from ipy_agent.kernel.activity import Ran, activity
from ipy_agent.kernel.notebook.cell import Cell
from ipy_agent.kernel.notebook.place import SETUP
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.modes import MODES
from ipy_agent.session.session import Session
from ipy_agent.tools.context import Context
from ipy_agent.tools.toolbox import Toolbox
from ipy_agent.tools.withholding import without_prose

MAX_ATTACHMENTS = 10
_MAX_CELLS = 8
_MENTION = re.compile(r"""(?<![\w@/])@(?:"([^"\n]{1,500})"|([\w~./-]{1,500}))""")
_TWO_PYTHONS = "commands use the project's. Cells and run_python use the agent's own, which may lack its packages."
_SHARING = {
    True: "",
    False: "schema only. You get names, types, shapes and kinds of error, but no values, printed output or plots. "
    "The user sees everything. Use inspect_variable, write cells that show the result, and say how to read it.",
}


def news(context: Context, told: dict[str, Any], cells: list[Cell], *, brief: bool) -> str:
    """`told` holds what the model already knows, and is brought up to date. `brief` is for small models."""
    now, sharing = context.frontend.on_main(lambda: (data.survey(context.shell), context.sharing()))
    changed = data.news(told.get("variables"), now, sharing)
    told["variables"] = now
    lines = [] if brief else _surroundings(context, told, cells)
    if changed:
        lines += (
            ["Variables:", changed] if brief else [f"Variables ({size(data.free_memory())} of memory free):", changed]
        )
    lines += _users_work(context, told, brief=brief)
    return "\n".join(["<kernel>", *lines, "</kernel>"]) if lines else ""


def with_attachments(prompt: str, toolbox: Toolbox, session: Session) -> Prompt:
    """Each `@name` is read by the tool that the model would use, and so passes the same gate and filter."""
    session.known_names.saw_prompt(prompt)
    calls: dict[str, ToolCall] = {}
    for quoted, bare in _MENTION.findall(prompt)[:1000]:
        name = quoted or bare.rstrip(".-")
        if name and len(calls) < MAX_ATTACHMENTS and (call := _reading_call(name, session.shell)):
            calls[name] = call
    results = {name: session.outbound.result(toolbox.attach(call)) for name, call in calls.items()}
    text = "\n".join(f"<attached @{name}>\n{result.text}\n</attached>" for name, result in results.items())
    return Prompt(prompt, text, tuple(image for result in results.values() for image in result.images))


def _failure(failure: Ran, context: Context) -> str:
    cause = clip(context.mask(failure.message), 1500) if context.values else failure.error_name
    source = clip(context.mask(failure.source), 1500)
    return f"{_label(failure)}:\n{source}\nIt failed:\n{failure.frames}{cause.strip()}"


def _reading_call(name: str, shell: Shell) -> ToolCall | None:
    path = os.path.expanduser(name)  # noqa: PTH111 (unlike Path's, it leaves an unknown ~user alone)
    if os.path.isfile(path):  # noqa: PTH113 (false for a name too long to be one)
        return ToolCall("", "read_file", {"path": name})
    if name.partition(".")[0] in shell.user_ns:
        return ToolCall("", "inspect_variable", {"name": name})
    return ToolCall("", "list_files", {"path": name}) if os.path.isdir(path) else None  # noqa: PTH112


def _surroundings(context: Context, told: dict[str, Any], cells: list[Cell]) -> list[str]:
    desk = context.desk
    facts = {
        "Current folder": str(Path.cwd()),
        "Workspace": str(context.paths.workspace),
        "Python": _TWO_PYTHONS if context.python != sys.executable else "",
        "Mode": f"{context.mode}: the agent {MODES[context.mode].meaning}",
        "Sharing": _SHARING[context.values] or ("values again" if "Sharing" in told else ""),
        "Date": time.strftime("%Y-%m-%d"),
        "Notebook": desk.limits.removesuffix(SETUP).strip() or f"{desk.own.name}, open in the page",
    }
    fresh = {name: fact for name, fact in facts.items() if fact and told.get(name) != fact}
    told |= fresh
    lines = [f"{name}: {fact}" for name, fact in fresh.items()]
    if (
        desk.page
        and (position := next((n for n, cell in enumerate(cells) if cell.id == desk.anchor), None)) is not None
    ):
        what = "The prompt is" if desk.place.cell_id else "The user has selected"
        lines.append(f"{what} cell {position + 1} of {len(cells)}, id {desk.anchor}. Your cells go below it.")
        if position and desk.place.cell_id:
            above = cells[position - 1] if context.values else without_prose(cells[position - 1])
            lines.append(f"Above it is cell {above.id}: {shorten(context.mask(above.source))}")
    return lines


def _users_work(context: Context, told: dict[str, Any], *, brief: bool) -> list[str]:
    known = told.get("cells", 0)
    fresh = [ran for ran in list(activity.cells) if ran.number > known]
    if not fresh:
        return []
    told["cells"] = fresh[-1].number
    lines = [
        f"- {_label(ran)}: {shorten(context.mask(ran.source), 100)}{ran.error_name and f' → {ran.error_name}'}"
        for ran in fresh[-_MAX_CELLS:]
    ]
    lines = [] if brief else ["The user last ran:", *lines]
    if (failure := activity.last_failure) and failure.number > known:
        lines.append(f"The last error was in {_failure(failure, context)}")
    return lines


def _label(ran: Ran) -> str:
    usable_id = ran.cell_id and "/" not in ran.cell_id  # VS Code sends an address.
    return " ".join(filter(None, [f"In[{ran.count}]" if ran.count else "", f"cell {ran.cell_id}" if usable_id else ""]))
