"""`ipy-agent export`."""

import json
import warnings

import nbformat
from markdown_it import MarkdownIt
from nbformat.v4 import new_code_cell, new_markdown_cell

from ipy_agent.ui.cli import main

KEEP_THEIR_FAULTS = ("invalid.", "invalid_cell", "no_min_version", "v4_5_invalid")


def read_valid(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nbformat.validate(json.loads(path.read_bytes()))
    return nbformat.read(path, 4)


def test_prompts_become_markdown_and_everything_else_is_kept(export, tmp_path):
    output = nbformat.v4.new_output("stream", text="1\n")
    kept = [new_code_cell("print(1)\n", execution_count=3, outputs=[output]), new_markdown_cell("%agent hi")]
    prompt = new_code_cell("%%agent --model m --answered 1a2b\nWhy?", metadata={"tags": ["q"]}, outputs=[output])
    parameters = new_code_cell("%config Agent.mode = 'auto'", metadata={"tags": ["parameters"]})

    copy, summary = export(
        new_code_cell("%load_ext ipy_agent"), parameters, prompt, *kept, new_code_cell("# %agent /undo")
    )

    read_valid(tmp_path / "out.ipynb")
    assert (copy.cells[0].source, copy.cells[0].metadata.tags) == ("", ["parameters"])
    text = "**Prompt**\n\n```text\nWhy?\n```"
    assert copy.cells[1] == {"cell_type": "markdown", "id": prompt.id, "metadata": {"tags": ["q"]}, "source": text}
    assert copy.cells[2:] == kept and copy.metadata == {"title": "T"}
    assert summary.endswith("out.ipynb: 1 prompt as Markdown, the agent's code removed from 3 cells.")


def test_a_prompt_stays_literal_text(export):
    prompt = "Is $5 < $10?\n```\n![x](https://example.org/x.png) <img src=y>\n````"

    copy, _ = export(new_code_cell(f"%%agent\n{prompt}"))

    last = MarkdownIt().parse(copy.cells[0].source)[-1]
    assert (last.type, last.content) == ("fence", prompt + "\n")


def test_the_summary_names_what_the_copy_lacks(export):
    cells = [
        "%agent --max-steps=3 Plot it",
        "import ipy_agent\nturn = ipy_agent.current().ask('q')",
        "n = int(turn.text)",
    ]

    copy, summary = export(*map(new_code_cell, cells))

    assert [cell.source for cell in copy.cells] == ["**Prompt**\n\n```text\nPlot it\n```", "n = int(turn.text)"]
    assert "left no cell is missing: cell 1." in summary and "by hand: cell 3 (turn)." in summary
    assert "\n" not in summary


def test_faults_are_named_and_the_source_is_never_overwritten(export, tmp_path, capsys):
    export(new_code_cell("%agent hi"))
    source = tmp_path / "in.ipynb"
    before = source.read_bytes()
    (tmp_path / "link.ipynb").symlink_to(source)
    (tmp_path / "hard.ipynb").hardlink_to(source)

    def refusal(source, target):
        assert main(["export", str(source), str(target)]) == 1
        return capsys.readouterr().err

    for target in ("in.ipynb", "link.ipynb", "hard.ipynb", "missing/../in.ipynb"):
        assert "the notebook itself" in refusal(source, tmp_path / target)
    assert "not a file" in refusal(source, tmp_path)
    assert "cannot be written" in refusal(source, source / "out.ipynb")
    assert "does not exist" in refusal(tmp_path / "none.ipynb", tmp_path / "out.ipynb")
    assert source.read_bytes() == before


def test_public_notebooks_come_through_unchanged_and_valid(shared_data, tmp_path):
    def cells_of(path):
        """Without ids, which the copy mends where they are missing or used twice."""
        notebook = json.loads(path.read_bytes())
        cells = notebook["cells"] if notebook["nbformat"] == 4 else nbformat.read(path, 4).cells
        return [{**cell, "id": None} for cell in cells]

    copy, copied = tmp_path / "out.ipynb", 0
    for path in (shared_data / "notebooks").rglob("*.ipynb"):
        if main(["export", str(path), str(copy)]) == 0:
            if not path.name.startswith(KEEP_THEIR_FAULTS):
                read_valid(copy)
            assert cells_of(copy) == cells_of(path)
            copied += 1
    assert copied == 28
