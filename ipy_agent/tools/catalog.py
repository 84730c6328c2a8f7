"""The list of built-in tools. `delegate` needs a model, so it is in `subagent.py`, and a turn adds it."""

import functools
import sys

from ipy_agent.tools.base import Tool, tool_from
from ipy_agent.tools.cells import cells_to_run, delete_cell, edit_cell, insert_cell, move_cells, run_cell, run_code
from ipy_agent.tools.code import inspect_variable, run_python
from ipy_agent.tools.edit_files import delete_file, edit_file, write_file
from ipy_agent.tools.read_cells import read_notebook
from ipy_agent.tools.read_files import list_files, read_file, search_files
from ipy_agent.tools.shell import check_project, run_command
from ipy_agent.tools.tasks import tasks, update_todos
from ipy_agent.tools.verify import verify_notebook

# A small model has this one way to run code: a real cell, which replaces the one before it if that failed.
RUN_CODE = tool_from(run_code)
FILE_TOOLS = ("read_file", "list_files", "write_file", "edit_file", "delete_file", "run_command")


def can_work(name: str, sandbox: str) -> bool:
    """False for a tool that could only fail here. The sandbox needs Linux, and no command runs outside it."""
    return sys.platform == "linux" or sandbox == "off" or name not in ("run_command", "check_project")


@functools.cache
def built_in_tools() -> dict[str, Tool]:
    functions = (
        *(read_file, list_files, search_files, write_file, edit_file, delete_file),
        *(run_command, run_python, inspect_variable),
        *(read_notebook, insert_cell, edit_cell, delete_cell, move_cells, run_cell, verify_notebook),
        *(update_todos, tasks, check_project),
    )
    splitters = {"run_cell": cells_to_run}
    return {function.__name__: tool_from(function, splitters.get(function.__name__)) for function in functions}
