"""What the model is told: the system prompt, and the note on the kernel.

The system prompt stays the same from turn to turn, so that providers can cache it. All news goes with the prompt.
"""

import json
import sys
import time
from importlib.resources import files
from pathlib import Path

from ipy_agent import data
from ipy_agent.conversation import SentToModel
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.text import clip, count, shorten, size, some
from ipy_agent.kernel.cell_history import CellRun, cell_history
from ipy_agent.kernel.outputs import without_blobs
from ipy_agent.kernel.subprocesses import SHELL
from ipy_agent.notebook.base import Cell
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import PathRules, resolve
from ipy_agent.tools.base import Context
from ipy_agent.tools.read_cells import mark_as_seen, short_ids, source_for_model
from ipy_agent.tools.read_files import not_ignored
from ipy_agent.tools.stale_cells import dependencies
from ipy_agent.tools.text_files import TextFile, shown

MAX_INSTRUCTION_BYTES = 100_000
_MAX_USERS_CELLS = 8
SLOW_SECONDS = 5
_MAX_SLOW_CELLS = 5
_MAX_NEW_FILES, _MAX_CHECKED_FILES = 10, 200
_MAX_ERROR = 1500  # characters of a failed cell's source, and of its message
_FOR_CODE_ALONE = "You are a data analyst. Answer the question by running Python code."
_TWO_PYTHONS = "commands use the project's. Cells and run_python use the agent's own, which may lack its packages."
_CMD = "Shell: cmd.exe on Windows, not Bash or PowerShell. Commands are one line, and each needs the user's approval."
_MAX_SELECTED, _MAX_SELECTION = 20, 4000  # cells, and characters of them all
_SCHEMA_ONLY = (
    "schema only. You get names, types, shapes and kinds of error, but no values, printed output or plots. "
    "Column labels that may be values are only counted: reach those by position, or ask the user for their names. "
    "The user sees everything. Use inspect_variable, write cells that show the result, and say how to read it."
)


def system_prompt(paths: PathRules, *, small: bool = False, only_code: bool = False) -> str:
    """Ours, then the user's instructions for the project. `only_code` is for a small model with no file tools."""
    ours = files("ipy_agent").joinpath("system_prompt_small.md" if small else "system_prompt.md")
    prompt = _FOR_CODE_ALONE if only_code else ours.read_text("utf-8").strip()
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


def instructions_file(paths: PathRules) -> Path | None:
    for name in ("AGENTS.md", "CLAUDE.md"):
        file = resolve(paths.workspace / name)
        # In a cloned folder this could be a link to something private.
        if file.is_file() and not paths.concern(file, writing=False):
            return file
    return None


def kernel_note(context: Context, sent: SentToModel, cells: list[Cell]) -> str:
    """What has changed since the model was last told, which updates `sent`."""
    brief = context.small_model
    variables, sharing = context.frontend.on_main(lambda: (data.summarize_variables(context.shell), context.sharing()))
    changes = data.variables_note(sent.variables, variables, sharing)
    sent.variables = variables
    lines = [] if brief else [*_new_facts(context, sent), *_position(context, cells)]
    if SHELL == "cmd" and "Shell" not in sent.facts:  # A small model needs this too.
        sent.facts = {**sent.facts, "Shell": SHELL}
        lines.insert(0, _CMD)
    if changes:
        lines += ["Variables:" if brief else f"Variables ({size(data.free_memory())} of memory free):", changes]
    last_sent, runs = sent.last_cell, [*cell_history.cells, *cell_history.runs]
    sent.last_cell = max((run.number for run in runs), default=last_sent)
    lines += _users_cells(context, last_sent, brief=brief)
    if not brief:
        lines += [*_slow_cells(context, last_sent, cells), *_new_files(context, sent)]
    return "\n".join(["<kernel>", *lines, "</kernel>"]) if lines else ""


def _new_facts(context: Context, sent: SentToModel) -> list[str]:
    sharing = "values again" if "Sharing" in sent.facts else ""
    facts = {
        "Current folder": str(Path.cwd()),
        "Workspace": str(context.paths.workspace),
        "Python": _TWO_PYTHONS if context.python != sys.executable else "",
        "Mode": f"{context.mode}: the agent {MODES[context.mode].meaning}",
        "Sharing": sharing if context.values else _SCHEMA_ONLY,
        "Date": time.strftime("%Y-%m-%d"),
        "Notebook": context.notebook.limits or f"{context.notebook.name}, open in the page",
    }
    new = {name: fact for name, fact in facts.items() if fact and sent.facts.get(name) != fact}
    sent.facts = {**sent.facts, **new}  # A new dict, since undo's bookmark holds the old one.
    lines = [f"{name}: {fact}" for name, fact in new.items()]
    versions = data.versions(context.shell)
    if news := [f"{name} {version}" for name, version in versions.items() if sent.versions.get(name) != version]:
        lines.append(f"Versions: {', '.join(news)}")
    sent.versions = {**sent.versions, **versions}
    return lines


def _new_files(context: Context, sent: SentToModel) -> list[str]:
    """The files that have appeared since the last note, apart from secret and ignored ones."""
    rules, notebook = context.paths, context.notebook
    now = data.list_folders(root for root in (resolve("."), rules.workspace) if not rules.concern(root, writing=False))
    new, sent.folders = data.new_paths(sent.folders, now), now
    allowed = (path for path in new[:_MAX_CHECKED_FILES] if not rules.concern(path, writing=False))
    paths = [path for path in not_ignored(allowed, rules.workspace) if path not in notebook.own_files]
    if not paths:
        return []
    more = ", and perhaps more" if len(new) > _MAX_CHECKED_FILES else ""
    if not context.values:  # Code that writes a file for each group makes names out of values.
        return [f"New files or folders: {len(paths)}{more}"]
    names = [json.dumps(shown(path) + ("/" if path.is_dir() else ""), ensure_ascii=False) for path in paths]
    return [f"New files: {some(names, _MAX_NEW_FILES)}{more}"]


def _slow_cells(context: Context, last_sent: int, cells: list[Cell]) -> list[str]:
    """The slowest cells since the last note. One of the agent's that is gone, as after an undo, is left out."""
    present = {cell.id for cell in cells}
    slow = {
        run.cell_id or run.source: run
        for run in list(cell_history.runs)
        if run.number > last_sent and run.seconds >= SLOW_SECONDS and (run.cell_id in present or not run.by_agent)
    }
    slowest = sorted(slow.values(), key=lambda run: -run.seconds)[:_MAX_SLOW_CELLS]
    lines = [f"- {_label(run)} took {run.seconds:,.0f} s: {shorten(context.mask(run.source), 60)}" for run in slowest]
    return ["Slow cells:", *lines] if lines else []


def _position(context: Context, cells: list[Cell]) -> list[str]:
    """Where in the notebook the model's cells will go, what the user has selected, and which cells are stale."""
    if not cells:
        return []
    notebook, ids, lines = context.notebook, short_ids(cells), list[str]()
    position = next((n for n, cell in enumerate(cells) if cell.id == notebook.anchor), None)
    if position is not None:
        place = f"cell {position + 1} of {len(cells)}, id {ids[notebook.anchor]}"
        lines.append(
            f"The prompt is {place}. Your cells go below it." if notebook.prompt_id else f"Your cells go below {place}."
        )
    if not notebook.prompt_id:
        lines += _selection(context, [cell for cell in cells if cell.id in notebook.selected], ids)
    elif position:
        above = cells[position - 1]
        lines.append(f"Above it is cell {ids[above.id]}: {shorten(source_for_model(context, above))}")
    if stale := dependencies(context, cells).stale():
        lines.append(f"Stale cells: {some([f'{ids[cell_id]} ({why})' for cell_id, why in stale.items()], 12)}.")
    return lines


def _selection(context: Context, selected: list[Cell], ids: dict[str, str]) -> list[str]:
    lines = [f"The user has selected {count(len(selected), 'cell')}:" if selected else "The user has selected no cell."]
    shown = selected[:_MAX_SELECTED]
    for cell in shown:
        source, room = without_blobs(source_for_model(context, cell)), _MAX_SELECTION // len(shown)
        lines.append(f"--- cell {ids[cell.id]} ({cell.cell_type})\n{clip(source, room)}")
        if len(source) <= room:
            mark_as_seen(context, context.notebook, cell)
    return lines


def _users_cells(context: Context, last_sent: int, *, brief: bool) -> list[str]:
    """The cells that the user has run since the last note, and their last error."""
    runs = [run for run in list(cell_history.cells) if run.number > last_sent]
    if not runs:
        return []
    lines = []
    if not brief:
        lines.append("The user last ran:")
        for run in runs[-_MAX_USERS_CELLS:]:
            error = f" → {run.error_name}" if run.error_name else ""
            lines.append(f"- {_label(run)}: {shorten(context.mask(run.source), 100)}{error}")
    if (failure := cell_history.last_failure) and failure.number > last_sent:
        cause = clip(context.mask(failure.message), _MAX_ERROR) if context.values else failure.error_name
        source = clip(context.mask(failure.source), _MAX_ERROR)
        lines.append(f"The last error was in {_label(failure)}:\n{source}\nIt failed:\n{failure.frames}{cause.strip()}")
    return lines


def _label(run: CellRun) -> str:
    has_id = run.cell_id and "/" not in run.cell_id  # VS Code sends a URI in place of the id.
    return " ".join(filter(None, [f"In[{run.count}]" if run.count else "", f"cell {run.cell_id}" if has_id else ""]))
