import difflib
import json
import warnings

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipy_agent.core.errors import ToolError
from ipy_agent.notebook import ipynb
from ipy_agent.notebook.ipynb import NotebookFile

INVALID = {  # Jupyter cannot open these either.
    "test3_no_metadata.ipynb": "cannot be converted",
    "test3_no_worksheets.ipynb": "worksheets",
    "test3_worksheet_with_no_cells.ipynb": "cells",
}
OLD = {"test2.ipynb": 21, "test3.ipynb": 9, "test3_no_min_version.ipynb": 0}


def document(minor=4, source=("a = 'α'\n", "b = 2\n", "c = 'β'")):
    output = {"name": "stdout", "output_type": "stream", "text": ["é\n"]}
    cells = [
        {"cell_type": "markdown", "metadata": {}, "source": ["# Tïtle"]},
        {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": [], "source": list(source)},
        {"cell_type": "code", "execution_count": 7, "metadata": {}, "outputs": [output], "source": ["print('é')"]},
    ]
    if minor >= 5:
        cells = [dict(sorted({**cell, "id": f"c{index}"}.items())) for index, cell in enumerate(cells)]
    return {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": minor}


def jupyter(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def backwards(value):
    cells = [dict(reversed(cell.items())) for cell in value["cells"]]
    return dict(reversed({**value, "cells": cells}.items()))


STYLES = {
    "jupyter": jupyter,
    "four spaces and no final newline": lambda value: json.dumps(value, indent=4, ensure_ascii=False),
    "tabs": lambda value: json.dumps(value, indent="\t", ensure_ascii=False),
    "no indentation": lambda value: json.dumps(value, indent=0, ensure_ascii=False),
    "escaped": lambda value: json.dumps(value, indent=2),
    "one line": lambda value: json.dumps(value, ensure_ascii=False),
    "minified": lambda value: json.dumps(value, separators=(",", ":")),
    "windows": lambda value: "\ufeff" + jupyter(value).replace("\n", "\r\n"),
    "other key order": lambda value: jupyter(backwards(value)),
}


def parse(data):
    return NotebookFile.parse(data if isinstance(data, bytes) else data.encode(), "n.ipynb")


def validate(data):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nbformat.validate(json.loads(data))


def changed_lines(before, after):
    lines = difflib.unified_diff(before.decode().split("\n"), after.decode().split("\n"), n=0)
    return [line[0] + line[1:].strip() for line in list(lines)[2:] if line[0] in "+-"]


def test_a_new_notebook_gets_distinct_ids_and_the_bytes_that_jupyter_would_write():
    data, first = NotebookFile.new().inserted("x = 1\nx", "code", None)
    data, second = parse(data).inserted("# Title", "markdown", "top")

    validate(data)
    notebook = parse(data)
    assert [(cell.id, cell.source) for cell in notebook.cells] == [(second, "# Title"), (first, "x = 1\nx")]
    assert first != second and all(cell.by_agent for cell in notebook.cells)
    assert notebook.language == "python" and notebook.metadata["kernelspec"]["name"] == "python3"
    assert json.loads(nbformat.writes(nbformat.reads(data, 4))) == json.loads(data)
    assert data.decode() == jupyter(json.loads(data))


def test_changing_one_line_changes_one_line():
    before = jupyter(document()).encode()
    notebook = parse(before)

    after, _ = notebook.edited(notebook.cells[1].id, "a = 'α'\nb = 3\nc = 'β'")

    assert changed_lines(before, after) == ['-"b = 2\\n",', '+"b = 3\\n",']


@pytest.mark.parametrize("minor", [0, 5])
@pytest.mark.parametrize("write", STYLES.values(), ids=STYLES)
def test_every_change_is_written_in_the_style_of_the_file(write, minor):
    notebook = parse(write(document(minor)))
    ids = [cell.id for cell in notebook.cells]

    expected = document(minor)
    expected["cells"][2] |= {"source": ["γ = 1\n", "γ"], "outputs": [], "execution_count": None}
    data, new_id = notebook.edited(ids[2], "γ = 1\nγ")
    assert data.decode() == write(expected)
    assert parse(data).cells[2].id == new_id

    for index, after in enumerate(["top", ids[0], ids[1], None]):
        data, new_id = notebook.inserted("δ = 1\nδ", "code", after)
        validate(data)
        expected = document(minor)
        expected["cells"].insert(index, dict(sorted(json.loads(data)["cells"][index].items())))
        assert data.decode() == write(expected)
        assert [cell.id for cell in parse(data).cells] == [*ids[:index], new_id, *ids[index:]]
        assert ("id" in expected["cells"][index]) == (minor == 5)

    for index, cell_id in enumerate(ids):
        expected = document(minor)
        del expected["cells"][index]
        assert notebook.deleted(cell_id).decode() == write(expected)


def test_a_source_kept_as_one_string_stays_one_string():
    value = document(5)
    for cell in value["cells"]:
        cell["source"] = "".join(cell["source"])

    data, _ = parse(jupyter(value)).edited("c1", "a\nb")
    data, _ = parse(data).inserted("c\nd", "raw", "c1")

    assert [cell["source"] for cell in json.loads(data)["cells"][1:3]] == ["a\nb", "c\nd"]


@pytest.mark.parametrize("first, last", [("a = 1 / 2\n", "c"), ("a = 1 / 2\r\n", "c")])
def test_untouched_lines_keep_their_escapes_and_line_ends(first, last):
    before = jupyter(document(5, [first, first.replace("a =", "b ="), last])).replace(" / ", " \\/ ").encode()

    after, _ = parse(before).edited("c1", "a = 1 / 2\nb = 1 / 2\nd")

    assert changed_lines(before, after) == ['-"c"', '+"d"']


def test_an_edit_that_changes_nothing_keeps_the_outputs():
    before = jupyter(document(5)).encode()
    assert parse(before).edited("c2", "print('é')") == (before, "c2")


def test_twin_cells_have_distinct_ids_that_survive_the_insertion_of_a_third():
    value = document(0)
    value["cells"] *= 2
    notebook = parse(jupyter(value))
    ids = [cell.id for cell in notebook.cells]

    data, new_id = notebook.inserted("# Tïtle", "markdown", "top")

    assert [cell.id for cell in parse(data).cells] == [new_id, *ids]
    assert len({new_id, *ids}) == 7


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(STYLES)), st.text(), st.text(alphabet='a"\\\n\r\x0c\u2028]},\ud800'))
def test_any_source_is_read_back_as_it_was_given(style, first, second):
    before = STYLES[style](document(5)).encode()
    data, cell_id = parse(before).inserted(second, "code", "c0")
    assert parse(data).cells[1].source == second
    data, _ = parse(data).edited(cell_id, first)
    assert parse(data).cells[1].source.replace("\r\n", "\n") == first.replace("\r\n", "\n")
    assert parse(data).deleted(cell_id) == before


@pytest.mark.parametrize(
    "data, fault",
    [
        (b"", "it is empty"),
        (b'{"cells": [', "not JSON"),
        (b'{\n<<<<<<< HEAD\n"cells": []}', "line 2 starts a merge conflict"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"[1]", '"nbformat"'),
        (b'{"nbformat": 5}', '"nbformat"'),
        (b'{"nbformat": 4, "nbformat_minor": "5"}', "nbformat_minor"),
        (b'{"nbformat": 2, "worksheets": 3}', "cannot be converted"),
        (b'{"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [3]}', "cell 1"),
        (b'{"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [{"cell_type": 3}]}', "cell_type"),
        (b"[" * 200_000, "nested too deeply"),
        (jupyter(document()).encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_notebook_is_refused_with_its_fault(data, fault):
    with pytest.raises(ToolError, match=f"n.ipynb is not a valid notebook: .*{fault}"):
        parse(data)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(ToolError, match="does not exist"):
        NotebookFile.load(tmp_path / "a.ipynb")
    with (tmp_path / "a.ipynb").open("wb") as stream:
        stream.truncate(ipynb.MAX_BYTES + 1)
    with pytest.raises(ToolError, match="limit for a notebook is 250 MB"):
        NotebookFile.load(tmp_path / "a.ipynb")


def test_locked_cells_unknown_ids_and_unknown_types_are_refused():
    value = document(5)
    value["cells"][1]["metadata"] = {"editable": False, "deletable": False}
    notebook = parse(jupyter(value))

    with pytest.raises(ToolError, match="not editable"):
        notebook.edited("c1", "x")
    with pytest.raises(ToolError, match="not deletable"):
        notebook.deleted("c1")
    with pytest.raises(ToolError, match="no cell 'c9'"):
        notebook.inserted("x", "code", "c9")
    with pytest.raises(ToolError, match="no cell type 'heading'"):
        notebook.inserted("x", "heading", None)


def test_every_public_notebook_is_edited_without_loss_or_refused_with_its_cause(shared_data):
    paths = sorted((shared_data / "notebooks").rglob("*.ipynb"))
    assert len(paths) == 31
    for path in paths:
        if path.name in INVALID:
            with pytest.raises(nbformat.ValidationError):
                nbformat.read(path, 4)
            with pytest.raises(ToolError, match=INVALID[path.name]):
                NotebookFile.load(path)
            continue
        notebook = NotebookFile.load(path)
        ids = [cell.id for cell in notebook.cells]
        assert len(set(ids)) == len(ids)
        assert ids == [cell.id for cell in NotebookFile.load(path).cells]
        if path.name in OLD:
            assert len(ids) == OLD[path.name]
            with pytest.raises(ToolError, match=r"format [23].*nbconvert"):
                notebook.inserted("x", "code", None)
        else:
            check_edits(notebook, path.read_bytes())


def check_edits(notebook, before):
    data, new_id = notebook.inserted("x = 'λ'", "code", notebook.cells[0].id)
    assert all(line.startswith("+") for line in changed_lines(before, data))
    assert parse(data).deleted(new_id) == before
    for index, cell in enumerate(notebook.cells[:12]):
        if cell.metadata.get("editable") is False or cell.cell_type not in ("code", "markdown", "raw"):
            with pytest.raises(ToolError, match="user"):
                notebook.edited(cell.id, "x")
            continue
        data, cell_id = notebook.edited(cell.id, "λ" + cell.source)
        assert parse(data).cells[index].id == cell_id
        expected, found = json.loads(before), json.loads(data)
        assert "".join(found["cells"][index]["source"]) == "λ" + cell.source
        expected["cells"][index]["source"] = found["cells"][index]["source"]
        if cell.cell_type == "code":
            expected["cells"][index] |= {"outputs": [], "execution_count": None}
        elif cell.source:
            assert len(changed_lines(before, data)) == 2
        assert found == expected
