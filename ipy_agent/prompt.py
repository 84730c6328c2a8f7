"""What goes to the model with a prompt: what changed in the kernel since the last, and what the user attached.

None of it belongs in the system prompt, which must stay the same to be cached.
"""

import os
import re
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

from ipy_agent import data
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.messages import Prompt, ToolCall
from ipy_agent.core.text import clip, shorten, size
from ipy_agent.kernel.cell_history import CellRun, cell_history
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.frontends import SETUP
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import PathRules, resolve
from ipy_agent.session import Session
from ipy_agent.tools.base import Context
from ipy_agent.tools.cells import without_prose
from ipy_agent.tools.executor import Toolbox
from ipy_agent.tools.text_files import TextFile

MAX_ATTACHMENTS = 10
_MAX_CELLS = 8
_UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\uac00-\ud7af\uff66-\uff9f]"  # Thai to Korean
_MENTION = re.compile(rf"""@(?:(?<![\w@/]@)|(?<={_UNSPACED}@))(?:"([^"\n]{{1,500}})"|([\w~./-]{{1,500}}))""")
_TWO_PYTHONS = "commands use the project's. Cells and run_python use the agent's own, which may lack its packages."
_SHARING = {
    True: "",
    False: "schema only. You get names, types, shapes and kinds of error, but no values, printed output or plots. "
    "Column labels that may be values are only counted: reach those by position, or ask the user for their names. "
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
    calls: dict[str, ToolCall] = {}
    for quoted, bare in _MENTION.findall(prompt)[:1000]:
        names = [quoted] if quoted else _readings(bare)
        if len(calls) < MAX_ATTACHMENTS and (found := _reading_call(names, session.shell)):
            calls[found[0]] = found[1]
    results = {name: session.outbound.result(toolbox.attach(call)) for name, call in calls.items()}
    text = "\n".join(f"<attached @{name}>\n{result.text}\n</attached>" for name, result in results.items())
    return Prompt(prompt, text, tuple(image for result in results.values() for image in result.images))


def _failure(failure: CellRun, context: Context) -> str:
    cause = clip(context.mask(failure.message), 1500) if context.values else failure.error_name
    source = clip(context.mask(failure.source), 1500)
    return f"{_label(failure)}:\n{source}\nIt failed:\n{failure.frames}{cause.strip()}"


def _readings(mention: str) -> list[str]:
    """The names that a mention may mean, longest first. Japanese, Chinese, Korean and Thai put no space after one."""
    ends = [len(mention), *(found.start() for found in re.finditer(_UNSPACED, mention[:100]))]
    return [name for end in sorted(ends, reverse=True) if (name := mention[:end].rstrip(".-"))]


def _reading_call(names: list[str], shell: Shell) -> tuple[str, ToolCall] | None:
    """A file comes before a variable, and a variable before a folder."""
    paths = {name: os.path.expanduser(name) for name in names}  # noqa: PTH111 (it leaves an unknown ~user alone)
    files = [name for name in names if os.path.isfile(paths[name])]  # noqa: PTH113 (false for too long a name)
    variables = [
        name
        for name in names
        if name.partition(".")[0] in shell.user_ns and not re.search(rf"\.[ -~]+{_UNSPACED}", name)
    ]
    folders = [name for name in names if os.path.isdir(paths[name])]  # noqa: PTH112
    if files:
        return files[0], ToolCall("", "read_file", {"path": files[0]})
    if variables:
        return variables[0], ToolCall("", "inspect_variable", {"name": variables[0]})
    return (folders[0], ToolCall("", "list_files", {"path": folders[0]})) if folders else None


def _surroundings(context: Context, told: dict[str, Any], cells: list[Cell]) -> list[str]:
    notebooks = context.notebooks
    facts = {
        "Current folder": str(Path.cwd()),
        "Workspace": str(context.paths.workspace),
        "Python": _TWO_PYTHONS if context.python != sys.executable else "",
        "Mode": f"{context.mode}: the agent {MODES[context.mode].meaning}",
        "Sharing": _SHARING[context.values] or ("values again" if "Sharing" in told else ""),
        "Date": time.strftime("%Y-%m-%d"),
        "Notebook": notebooks.limits.removesuffix(SETUP).strip() or f"{notebooks.own.name}, open in the page",
    }
    fresh = {name: fact for name, fact in facts.items() if fact and told.get(name) != fact}
    told |= fresh
    lines = [f"{name}: {fact}" for name, fact in fresh.items()]
    if (
        notebooks.page
        and (position := next((n for n, cell in enumerate(cells) if cell.id == notebooks.anchor), None)) is not None
    ):
        what = "The prompt is" if notebooks.place.cell_id else "The user has selected"
        lines.append(f"{what} cell {position + 1} of {len(cells)}, id {notebooks.anchor}. Your cells go below it.")
        if position and notebooks.place.cell_id:
            above = cells[position - 1] if context.values else without_prose(cells[position - 1])
            lines.append(f"Above it is cell {above.id}: {shorten(context.mask(above.source))}")
    return lines


def _users_work(context: Context, told: dict[str, Any], *, brief: bool) -> list[str]:
    known = told.get("cells", 0)
    fresh = [ran for ran in list(cell_history.cells) if ran.number > known]
    if not fresh:
        return []
    told["cells"] = fresh[-1].number
    lines = [
        f"- {_label(ran)}: {shorten(context.mask(ran.source), 100)}{ran.error_name and f' → {ran.error_name}'}"
        for ran in fresh[-_MAX_CELLS:]
    ]
    lines = [] if brief else ["The user last ran:", *lines]
    if (failure := cell_history.last_failure) and failure.number > known:
        lines.append(f"The last error was in {_failure(failure, context)}")
    return lines


def _label(ran: CellRun) -> str:
    usable_id = ran.cell_id and "/" not in ran.cell_id  # VS Code sends an address.
    return " ".join(filter(None, [f"In[{ran.count}]" if ran.count else "", f"cell {ran.cell_id}" if usable_id else ""]))


# The system prompt: ours, then the user's own.

MAX_INSTRUCTION_BYTES = 100_000


def instructions_file(paths: PathRules) -> Path | None:
    for name in ("AGENTS.md", "CLAUDE.md"):
        file = resolve(paths.workspace / name)
        # In a cloned folder this could be a link to something private.
        if file.is_file() and not paths.concern(file, writing=False):
            return file
    return None


def system_prompt(paths: PathRules, *, small: bool) -> str:
    ours = files("ipy_agent").joinpath("small_prompt.md" if small else "system_prompt.md")
    prompt = ours.read_text("utf-8").strip()
    if not (file := instructions_file(paths)):
        return prompt
    if file.stat().st_size > MAX_INSTRUCTION_BYTES:
        raise AgentError(f"{file} is over {MAX_INSTRUCTION_BYTES:,} bytes, and goes with every request. Shorten it.")
    try:
        theirs = TextFile.load(file)
    except (ToolError, OSError) as error:
        raise AgentError(f"{file} cannot be read as text. Save it again as UTF-8, or remove it.") from error
    doubt = f"\n[{theirs.doubt} read_file takes it.]" if theirs.guessed else ""
    return f"{prompt}\n\nThe user's instructions for this project, from {file.name}:\n{theirs.text.strip()}{doubt}"
