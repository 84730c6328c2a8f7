"""`ipy-agent export`: writing a copy of a notebook that runs without this package."""

import json
import os
from pathlib import Path
from typing import Any

from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.fileio import write_atomically
from ipy_agent.core.text import count, fenced, some
from ipy_agent.notebook.agent_code import AgentCodeStripper, FoundPrompt, StrippedCell
from ipy_agent.notebook.ipynb import NotebookFile

_MAX_NAMED = 10


def export(source: Path, target: Path) -> str:
    """Write the copy, and return a one-line summary. Cells are numbered as they are in `source`."""
    try:
        notebook = NotebookFile.load(source)
        real = Path(os.path.realpath(target))  # `gone/../a` does not exist, yet writing it would replace `a`.
        if real.exists() and real.samefile(source):
            raise AgentError(f"{target} is the notebook itself. Give the copy another name.")
        if real.exists() and not real.is_file():
            raise AgentError(f"{target} is not a file. Give the copy a name such as {source.stem}-plain.ipynb.")
        document, summary = _without_agent(notebook)
        text = json.dumps(document, indent=1, ensure_ascii=False, sort_keys=True)
        write_atomically(target, f"{text}\n".encode("utf-8", "backslashreplace"))
    except ToolError as error:
        raise AgentError(str(error)) from None
    except OSError as error:
        raise AgentError(f"{target} cannot be written: {error.strerror}. Choose another place.") from None
    return f"Wrote {target}: {summary}"


def _without_agent(notebook: NotebookFile) -> tuple[dict[str, Any], str]:
    stripper, cells = AgentCodeStripper(), []
    prompts = cleaned = 0
    unanswered, dependent = [], []
    for position, (cell, stored) in enumerate(zip(notebook.cells, notebook.document["cells"], strict=True), 1):
        if notebook.has_cell_ids:
            stored = {**stored, "id": cell.id}
        is_python = cell.cell_type == "code" and "python" in notebook.language
        stripped = stripper.without_agent(cell.source) if is_python else StrippedCell(cell.source)
        if stripped.needs:
            dependent.append(f"cell {position} ({', '.join(sorted(stripped.needs))})")
        if not all(prompt.answered for prompt in stripped.prompts):
            unanswered.append(f"cell {position}")
        if stripped.source == cell.source:
            cells.append(stored)
        elif stripped.prompts and not stripped.source:
            prompts += len(stripped.prompts)
            kept = {key: value for key, value in stored.items() if key not in ("outputs", "execution_count")}
            text = "\n\n".join(map(_as_markdown, stripped.prompts))
            cells.append(kept | {"cell_type": "markdown", "source": text.splitlines(True)})
        else:
            cleaned += 1
            if stripped.source:
                cells.append(stored | {"source": stripped.source.splitlines(True)})
            elif cell.tags:  # papermill looks for its `parameters` cell, even an empty one.
                cells.append(stored | {"source": [], "outputs": [], "execution_count": None})
    summary = f"{count(prompts, 'prompt')} as Markdown, the agent's code removed from {count(cleaned, 'cell')}."
    if unanswered:
        summary += " Not marked as answered, so any work that left no cell is missing: "
        summary += f"{some(unanswered, _MAX_NAMED)}."
    if dependent:
        summary += f" Still in need of the agent, to be mended by hand: {some(dependent, _MAX_NAMED)}."
    return {**notebook.document, "cells": cells}, summary


def _as_markdown(prompt: FoundPrompt) -> str:
    """The prompt goes in a code block, where nothing is typeset, linked or fetched."""
    return f"**Prompt**\n\n{fenced(prompt.text, 'text')}"
