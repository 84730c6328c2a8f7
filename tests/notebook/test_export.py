import json
import warnings

import nbformat
import pytest
from markdown_it import MarkdownIt
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.notebook.export import export
from ipy_agent.notebook.ipynb import NotebookFile


def exported(folder, *cells):
    nbformat.write(new_notebook(cells=list(cells), metadata={"title": "T"}), folder / "in.ipynb")
    summary = export(folder / "in.ipynb", folder / "out.ipynb")
    return read_valid(folder / "out.ipynb"), summary


def read_valid(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nbformat.validate(json.loads(path.read_bytes()))
    return nbformat.read(path, 4)


def test_prompts_become_markdown_and_everything_else_is_kept(tmp_path):
    output = nbformat.v4.new_output("stream", text="1\n")
    kept = [new_code_cell("print(1)\n", execution_count=3, outputs=[output]), new_markdown_cell("%agent hi")]
    prompt = new_code_cell("%%agent --model m --answered 1a2b\nWhy?", metadata={"tags": ["q"]}, outputs=[output])
    parameters = new_code_cell("%config Agent.mode = 'auto'", metadata={"tags": ["parameters"]})

    copy, summary = exported(
        tmp_path, new_code_cell("%load_ext ipy_agent"), parameters, prompt, *kept, new_code_cell("# %agent /undo")
    )

    assert (copy.cells[0].source, copy.cells[0].metadata.tags) == ("", ["parameters"])
    text = "**Prompt**\n\n```text\nWhy?\n```"
    assert copy.cells[1] == {"cell_type": "markdown", "id": prompt.id, "metadata": {"tags": ["q"]}, "source": text}
    assert copy.cells[2:] == kept and copy.metadata == {"title": "T"}
    assert summary.endswith("out.ipynb: 1 prompt as Markdown, the agent's code removed from 3 cells.")


def test_a_prompt_stays_literal_text(tmp_path):
    prompt = "Is $5 < $10?\n```\n![x](https://example.org/x.png) <img src=y>\n````"

    copy, _ = exported(tmp_path, new_code_cell(f"%%agent\n{prompt}"))

    last = MarkdownIt().parse(copy.cells[0].source)[-1]
    assert (last.type, last.content) == ("fence", prompt + "\n")


def test_the_summary_names_what_the_copy_lacks(tmp_path):
    cells = [
        "%agent --max-steps=3 Plot it",
        "import ipy_agent\nturn = ipy_agent.current().ask('q')",
        "n = int(turn.text)",
    ]

    copy, summary = exported(tmp_path, *map(new_code_cell, cells))

    assert [cell.source for cell in copy.cells] == ["**Prompt**\n\n```text\nPlot it\n```", "n = int(turn.text)"]
    assert "left no cell is missing: cell 1." in summary and "by hand: cell 3 (turn)." in summary
    assert "\n" not in summary


def test_faults_are_named_and_the_source_is_never_overwritten(tmp_path):
    exported(tmp_path, new_code_cell("%agent hi"))
    source = tmp_path / "in.ipynb"
    before = source.read_bytes()
    (tmp_path / "link.ipynb").symlink_to(source)
    (tmp_path / "hard.ipynb").hardlink_to(source)

    for target in ("in.ipynb", "link.ipynb", "hard.ipynb", "missing/../in.ipynb"):
        with pytest.raises(AgentError, match="the notebook itself"):
            export(source, tmp_path / target)
    with pytest.raises(AgentError, match="not a file"):
        export(source, tmp_path)
    with pytest.raises(AgentError, match="cannot be written"):
        export(source, source / "out.ipynb")
    with pytest.raises(AgentError, match="does not exist"):
        export(tmp_path / "none.ipynb", tmp_path / "out.ipynb")
    assert source.read_bytes() == before


def test_public_notebooks_come_through_unchanged_and_valid(shared_data, tmp_path):
    copied = 0
    for path in (shared_data / "notebooks").rglob("*.ipynb"):
        try:
            cells = NotebookFile.load(path).cells
        except ToolError:
            continue
        export(path, tmp_path / "out.ipynb")
        if not path.name.startswith(
            ("invalid.", "invalid_cell", "no_min_version", "v4_5_invalid")
        ):  # A copy keeps their faults.
            read_valid(tmp_path / "out.ipynb")
        assert NotebookFile.load(tmp_path / "out.ipynb").cells == cells
        copied += 1
    assert copied == 28
