"""The tools that an outside agent is offered. It has its own for files and commands, so ours are left out."""

import functools
from collections.abc import Callable

from ipy_agent.conversation import SentToModel
from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.model import ToolSpec
from ipy_agent.prompt import kernel_note as note_on
from ipy_agent.tools.base import Context, Output, Steps, Tool, tool_from
from ipy_agent.tools.catalog import built_in_tools
from ipy_agent.tools.data_files import is_data_file
from ipy_agent.tools.read_files import read_file
from ipy_agent.tools.text_files import locate

CELL_TOOLS = ("read_notebook", "insert_cell", "edit_cell", "delete_cell", "move_cells", "run_cell", "verify_notebook")
ONLY_READ = ("kernel_note", "inspect_variable", "profile_table", "read_notebook", "begin_work")
# The built-in tool that the user's `tools` setting must name for each of these to be offered.
BUILT_IN = {name: name for name in ("inspect_variable", "run_python", *CELL_TOOLS)} | {"profile_table": "read_file"}
BEGIN_WORK = ToolSpec(  # It only groups the calls that follow, so the executor never sees it.
    "begin_work",
    "Call this first for each request of the user's, with a few words on it. All until the next is one step of undo.",
    {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]},
)


def kernel_note(context: Context, /) -> Steps:
    """Describe the live kernel: its variables, mode, libraries, the selected and stale cells, and the last error."""
    yield Action("read", "Look at the kernel")
    return Output.plain(note_on(context, SentToModel(), context.notebook.live_cells()))


def profile_table(context: Context, /, path: str, encoding: str = "") -> Steps:
    """Profile a data file (CSV, Excel, Parquet, JSONL, SQLite, DuckDB): its size, layout, columns and types."""
    if not is_data_file(locate(path)):
        raise ToolError("That is not the name of a data file. Load it with run_python.")
    return (yield from read_file(context, path, encoding=encoding))


def undo(take_back: Callable[[], Output], /) -> Steps:
    """Take back your last piece of work: its cells, variables and the files that its code wrote."""
    yield Action("edit", "Undo the last piece of work", also="delete")
    return take_back()


@functools.cache
def offered_tools() -> dict[str, Tool]:
    ours = {function.__name__: tool_from(function) for function in (kernel_note, profile_table, undo)}
    return ours | {name: tool for name, tool in built_in_tools().items() if name in BUILT_IN}
