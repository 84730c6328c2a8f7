"""Closed notebooks, through the cell tools. The two tests of hundreds of edits call `NotebookFile` itself."""

import difflib
import json
import re
import warnings
from pathlib import Path

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipy_agent.core.errors import ToolError
from ipy_agent.notebook.ipynb import NotebookFile

INVALID = {  # Jupyter cannot open these either.
    "test3_no_metadata.ipynb": "cannot be converted",
    "test3_no_worksheets.ipynb": "worksheets",
    "test3_worksheet_with_no_cells.ipynb": "cells",
}
OLD = {"test2.ipynb": 21, "test3.ipynb": 9, "test3_no_min_version.ipynb": 0}


def document(minor=4, source=("a = 'α'\n", "b = 2\n", "c = 'β'")):
    output = {"name": "stdout", "output_type": "stream", "text": ["é </b>\n"]}
    cells = [
        {"cell_type": "markdown", "metadata": {"step": 1e-7}, "source": ["# Tïtle"]},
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
    "escaped slashes and tags": lambda value: jupyter(value).replace("/", "\\/").replace("<", "\\u003c"),
    "javascript's numbers": lambda value: jupyter(value).replace("1e-07", "1e-7"),
    "other key order": lambda value: jupyter(backwards(value)),
}


@pytest.fixture
def change(use, read_ids):
    """Have the model read a notebook with this text, then make one call on it. Returns the result and the new bytes."""

    def call(text, tool, **arguments):
        Path("n.ipynb").write_bytes(text.encode())
        read_ids("n.ipynb")
        return use(tool, path="n.ipynb", **arguments), Path("n.ipynb").read_bytes()

    return call


def id_in(result):
    return re.search(r"(?:Added|Changed) cell ([\w-]+)", result.text)[1]


def load(folder, data):
    (folder / "n.ipynb").write_bytes(data)
    return NotebookFile.load(folder / "n.ipynb")


def validate(data):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nbformat.validate(json.loads(data))


def changed_lines(before, after):
    lines = difflib.unified_diff(before.decode().split("\n"), after.decode().split("\n"), n=0)
    return [line[0] + line[1:].strip() for line in list(lines)[2:] if line[0] in "+-"]


def test_a_new_notebook_gets_distinct_ids_and_the_bytes_that_jupyter_would_write(use):
    first = id_in(use("insert_cell", path="n.ipynb", source="x = 1\nx"))
    second = id_in(use("insert_cell", path="n.ipynb", source="# Title", cell_type="markdown", after="top"))

    data = Path("n.ipynb").read_bytes()
    validate(data)
    notebook = nbformat.reads(data, 4)
    assert [(cell.id, cell.source) for cell in notebook.cells] == [(second, "# Title"), (first, "x = 1\nx")]
    assert first != second and all(cell.metadata.ipy_agent.author == "agent" for cell in notebook.cells)
    assert (notebook.metadata.kernelspec.language, notebook.metadata.kernelspec.name) == ("python", "python3")
    assert json.loads(nbformat.writes(notebook)) == json.loads(data)
    assert data.decode() == jupyter(json.loads(data))


def test_changing_one_line_changes_one_line(change):
    before = jupyter(document(5))

    _, after = change(before, "edit_cell", cell_id="c1", source="a = 'α'\nb = 3\nc = 'β'")

    assert changed_lines(before.encode(), after) == ['-"b = 2\\n",', '+"b = 3\\n",']


@pytest.mark.parametrize("minor", [0, 5])
@pytest.mark.parametrize("write", STYLES.values(), ids=STYLES)
def test_every_change_is_written_in_the_style_of_the_file(use, read_ids, write, minor):
    path, expected = Path("n.ipynb"), document(minor)
    path.write_bytes(write(expected).encode())
    ids = read_ids(path.name)

    for index, after in [(2, ids[1]), (0, "top"), (5, "")]:
        ids.insert(index, id_in(use("insert_cell", path=path.name, source=f"δ = {index}\nδ", after=after)))
        validate(path.read_bytes())
        added = json.loads(path.read_bytes())["cells"][index]
        assert ("id" in added) == (minor == 5)
        expected["cells"].insert(index, dict(sorted(added.items())))
        assert path.read_bytes().decode() == write(expected)

    ids[4] = id_in(use("edit_cell", path=path.name, cell_id=ids[4], source="γ = 1\nγ"))
    expected["cells"][4] |= {"source": ["γ = 1\n", "γ"], "outputs": [], "execution_count": None}
    assert path.read_bytes().decode() == write(expected)
    assert read_ids(path.name) == ids

    for index in (5, 2, 0):
        use("delete_cell", path=path.name, cell_id=ids[index])
        del expected["cells"][index]
        assert path.read_bytes().decode() == write(expected)


def test_in_a_file_laid_out_by_hand_the_other_cells_keep_their_lines(change):
    lines = [json.dumps(cell) for cell in document(5)["cells"]]
    before = '{\n  "cells": [\n    ' + ",\n    ".join(lines) + '\n  ],\n  "nbformat": 4, "nbformat_minor": 5\n}\n'

    _, after = change(before, "edit_cell", cell_id="c1", source="x")

    assert [line for line in changed_lines(before.encode(), after) if line[0] == "-"] == [f"-{lines[1]},"]
    assert len(changed_lines(before.encode(), after)) == 2
    assert json.loads(after)["cells"][1]["source"] == ["x"]


def test_the_only_cell_can_be_deleted(change):
    value = document(5)
    _, after = change(jupyter(value | {"cells": value["cells"][:1]}), "delete_cell", cell_id="c0")
    assert after.decode() == jupyter(value | {"cells": []})


def test_a_source_kept_as_one_string_stays_one_string(change):
    value = document(5)
    for cell in value["cells"]:
        cell["source"] = "".join(cell["source"])

    _, data = change(jupyter(value), "edit_cell", cell_id="c1", source="a\nb")
    _, data = change(data.decode(), "insert_cell", source="c\nd", after="c1")

    assert [cell["source"] for cell in json.loads(data)["cells"][1:3]] == ["a\nb", "c\nd"]


@pytest.mark.parametrize("first", ["a = 1 / 2\n", "a = 1 / 2\r\n"])
def test_untouched_lines_keep_their_escapes_and_line_ends(change, first):
    before = jupyter(document(5, [first, first.replace("a =", "b ="), "c"])).replace(" / ", " \\/ ")

    _, after = change(before, "edit_cell", cell_id="c1", source="a = 1 / 2\nb = 1 / 2\nd")

    assert changed_lines(before.encode(), after) == ['-"c"', '+"d"']


def test_an_edit_that_changes_nothing_keeps_the_outputs(change):
    before = jupyter(document(5))
    result, after = change(before, "edit_cell", cell_id="c2", source="print('é')")
    assert (id_in(result), after.decode()) == ("c2", before)


def test_twin_cells_have_distinct_ids_that_survive_the_insertion_of_a_third(use, read_ids):
    value = document(0)
    value["cells"] *= 2
    Path("n.ipynb").write_bytes(jupyter(value).encode())
    ids = read_ids("n.ipynb")

    new_id = id_in(use("insert_cell", path="n.ipynb", source="# Tïtle", cell_type="markdown", after="top"))

    assert read_ids("n.ipynb") == [new_id, *ids]
    assert len({new_id, *ids}) == 7


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(STYLES)), st.text(), st.text(alphabet='a"\\\n\r\x0c\u2028]},\ud800'))
def test_any_source_is_read_back_as_it_was_given(tmp_path_factory, style, first, second):
    folder, before = tmp_path_factory.mktemp("notebook"), STYLES[style](document(5)).encode()
    data, cell_id = load(folder, before).inserted(second, "code", "c0")
    assert load(folder, data).cells[1].source == second
    data, _ = load(folder, data).edited(cell_id, first)
    assert load(folder, data).cells[1].source.replace("\r\n", "\n") == first.replace("\r\n", "\n")
    assert load(folder, data).deleted(cell_id) == before


@pytest.mark.parametrize(
    "data, fault",
    [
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
def test_an_invalid_notebook_is_refused_with_its_fault(use, data, fault):
    Path("n.ipynb").write_bytes(data)
    result = use("read_notebook", path="n.ipynb")
    assert result.is_error and re.search(f"n.ipynb is not a valid notebook: .*{fault}", result.text)


def test_an_empty_file_is_read_as_a_notebook_but_the_model_may_not_write_one(use):
    assert "it is empty" in use("write_file", path="n.ipynb", content="").text
    Path("n.ipynb").touch()
    assert "0 cells" in use("read_notebook", path="n.ipynb").text


def test_a_missing_or_huge_file_is_refused(use):
    assert "does not exist" in use("read_notebook", path="a.ipynb").text
    with Path("a.ipynb").open("wb") as stream:
        stream.truncate(250_000_001)
    assert "limit for a notebook is 250 MB" in use("read_notebook", path="a.ipynb").text


@pytest.mark.parametrize(
    "tool, arguments, refusal",
    [
        ("edit_cell", {"cell_id": "c1", "source": "x"}, "not editable"),
        ("delete_cell", {"cell_id": "c1"}, "not deletable"),
        ("insert_cell", {"source": "x", "after": "c9"}, "c9"),
        ("insert_cell", {"source": "x", "cell_type": "heading"}, "cell_type"),
    ],
)
def test_locked_cells_unknown_ids_and_unknown_types_are_refused(change, tool, arguments, refusal):
    value = document(5)
    value["cells"][1]["metadata"] = {"editable": False, "deletable": False}

    result, after = change(jupyter(value), tool, **arguments)

    assert result.is_error and refusal in result.text
    assert after.decode() == jupyter(value)


def test_every_public_notebook_is_edited_without_loss_or_refused_with_its_cause(shared_data, tmp_path):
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
            check_edits(tmp_path, notebook, path.read_bytes())


def check_edits(folder, notebook, before):
    data, new_id = notebook.inserted("x = 'λ'", "code", notebook.cells[0].id)
    assert all(line.startswith("+") for line in changed_lines(before, data))
    assert load(folder, data).deleted(new_id) == before
    for index, cell in enumerate(notebook.cells[:12]):
        if cell.metadata.get("editable") is False or cell.cell_type not in ("code", "markdown", "raw"):
            with pytest.raises(ToolError, match="user"):
                notebook.edited(cell.id, "x")
            continue
        data, cell_id = notebook.edited(cell.id, "λ" + cell.source)
        assert load(folder, data).cells[index].id == cell_id
        expected, found = json.loads(before), json.loads(data)
        assert "".join(found["cells"][index]["source"]) == "λ" + cell.source
        expected["cells"][index]["source"] = found["cells"][index]["source"]
        if cell.cell_type == "code":
            expected["cells"][index] |= {"outputs": [], "execution_count": None}
        elif cell.source:
            assert len(changed_lines(before, data)) == 2
        assert found == expected
