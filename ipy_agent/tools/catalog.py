"""The built-in tools."""

import functools

from ipy_agent.core.tool import Tool, tool_from
from ipy_agent.tools.cells import delete_cell, edit_cell, insert_cell, read_notebook, run_cell
from ipy_agent.tools.checking import check_project
from ipy_agent.tools.editing import delete_file, edit_file, write_file
from ipy_agent.tools.finding import list_files, search_files
from ipy_agent.tools.planning import delegate, update_todos
from ipy_agent.tools.python import inspect_variable, run_python
from ipy_agent.tools.reading import read_file
from ipy_agent.tools.running import run_command
from ipy_agent.tools.tasks import tasks
from ipy_agent.tools.verifying import verify_notebook

FOR_SMALL_MODELS = (
    *("read_file", "list_files", "write_file", "edit_file", "delete_file"),
    *("run_command", "insert_cell", "edit_cell"),
)


@functools.cache
def built_in_tools() -> dict[str, Tool]:
    functions = (
        *(read_file, list_files, search_files, write_file, edit_file, delete_file),
        *(run_command, run_python, inspect_variable),
        *(read_notebook, insert_cell, edit_cell, delete_cell, run_cell, verify_notebook),
        *(update_todos, tasks, check_project, delegate),
    )
    return {function.__name__: tool_from(function) for function in functions}
