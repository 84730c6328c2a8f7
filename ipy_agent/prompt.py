"""What the model is told: the system prompt, the note on the kernel, and what the user attached with @name.

The system prompt stays the same from turn to turn, so that providers can cache it. All news goes with the prompt.
"""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from ipy_agent import data
from ipy_agent.conversation import SentToModel
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.magic_syntax import CELL_MENTION
from ipy_agent.core.messages import Prompt, ToolCall
from ipy_agent.core.text import clip, shorten, size, some
from ipy_agent.kernel.cell_history import CellRun, cell_history
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import Cell
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import PathRules, resolve
from ipy_agent.tools.base import Context
from ipy_agent.tools.catalog import built_in_tools
from ipy_agent.tools.cells import without_prose
from ipy_agent.tools.executor import Executor
from ipy_agent.tools.read_files import not_ignored
from ipy_agent.tools.text_files import TextFile, shown

MAX_INSTRUCTION_BYTES = 100_000
MAX_ATTACHMENTS = 10
_MAX_MENTIONS = 1000
_MAX_USERS_CELLS = 8
SLOW_SECONDS = 5
_MAX_SLOW_CELLS = 5
_MAX_NEW_FILES, _MAX_CHECKED_FILES = 10, 200
_MAX_ERROR = 1500  # characters of a failed cell's source, and of its message
# Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean, which put no space around an @name.
_UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff\uac00-\ud7af\uff66-\uff9f]"
_MENTION = re.compile(rf"""@(?:(?<![\w@/]@)|(?<={_UNSPACED}@))(?:"([^"\n]{{1,500}})"|([\w~./-]{{1,500}}))""")
_TWO_PYTHONS = "commands use the project's. Cells and run_python use the agent's own, which may lack its packages."
_SCHEMA_ONLY = (
    "schema only. You get names, types, shapes and kinds of error, but no values, printed output or plots. "
    "Column labels that may be values are only counted: reach those by position, or ask the user for their names. "
    "The user sees everything. Use inspect_variable, write cells that show the result, and say how to read it."
)


def system_prompt(paths: PathRules, *, small: bool) -> str:
    """Ours, then the user's instructions for the project."""
    ours = files("ipy_agent").joinpath("system_prompt_small.md" if small else "system_prompt.md")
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


def instructions_file(paths: PathRules) -> Path | None:
    for name in ("AGENTS.md", "CLAUDE.md"):
        file = resolve(paths.workspace / name)
        # In a cloned folder this could be a link to something private.
        if file.is_file() and not paths.concern(file, writing=False):
            return file
    return None


def build_prompt(text: str, executor: Executor, notes: Sequence[str] = ()) -> Prompt:
    """The message for what the user typed, with `notes` and the attachments before it, redacted.

    Each @name is read by the tool that the model would use, and so needs the same permission.
    """
    calls: dict[str, ToolCall] = {}
    if cell_ids := list(dict.fromkeys(CELL_MENTION.findall(text))):
        calls["cells"] = ToolCall("", "read_notebook", {"cell_ids": cell_ids})
    for quoted, unquoted in _MENTION.findall(CELL_MENTION.sub("", text))[:_MAX_MENTIONS]:
        names = [quoted] if quoted else _possible_names(unquoted)
        if len(calls) < MAX_ATTACHMENTS + bool(cell_ids) and (found := _call_that_reads(names, executor.context.shell)):
            calls[found[0]] = found[1]
    results = {name: executor.run(call, built_in_tools()).result for name, call in calls.items()}
    attachments = [f"<attached @{name}>\n{result.text}\n</attached>" for name, result in results.items()]
    images = tuple(image for result in results.values() for image in result.images)
    return executor.context.redactor.prompt(Prompt(text, "\n".join(filter(None, [*notes, *attachments])), images))


def _possible_names(mention: str) -> list[str]:
    """Longest first. In a script without spaces the name may end at any letter."""
    ends = [len(mention), *(found.start() for found in re.finditer(_UNSPACED, mention[:100]))]
    return [name for end in sorted(ends, reverse=True) if (name := mention[:end].rstrip(".-"))]


def _call_that_reads(names: list[str], shell: Shell) -> tuple[str, ToolCall] | None:
    """The first of `names` that is a file, else a variable, else a folder, and the call that reads it."""
    paths = {name: os.path.expanduser(name) for name in names}  # noqa: PTH111 (Path's raises for an unknown ~user)
    for name in names:
        if os.path.isfile(paths[name]):  # noqa: PTH113 (Path's raises for too long a name)
            return name, ToolCall("", "read_file", {"path": name})
    for name in names:
        if name.partition(".")[0] in shell.user_ns and not re.search(rf"\.[ -~]+{_UNSPACED}", name):
            return name, ToolCall("", "inspect_variable", {"name": name})
    for name in names:
        if os.path.isdir(paths[name]):  # noqa: PTH112
            return name, ToolCall("", "list_files", {"path": name})
    return None


def kernel_note(context: Context, sent: SentToModel, cells: list[Cell], *, brief: bool) -> str:
    """What has changed since the model was last told, which updates `sent`. `brief` is for small models."""
    variables, sharing = context.frontend.on_main(lambda: (data.summarize_variables(context.shell), context.sharing()))
    changes = data.variables_note(sent.variables, variables, sharing)
    sent.variables = variables
    lines = [] if brief else [*_new_facts(context, sent), *_position(context, cells)]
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
    """Where in the notebook the model's cells will go."""
    notebook = context.notebook
    position = next((n for n, cell in enumerate(cells) if cell.id == notebook.anchor), None)
    if position is None:
        return []
    subject = "The prompt is" if notebook.prompt_id else "The user has selected"
    lines = [f"{subject} cell {position + 1} of {len(cells)}, id {notebook.anchor}. Your cells go below it."]
    if position and notebook.prompt_id:
        above = cells[position - 1] if context.values else without_prose(cells[position - 1])
        lines.append(f"Above it is cell {above.id}: {shorten(context.mask(above.source))}")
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
