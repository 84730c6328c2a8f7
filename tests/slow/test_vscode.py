"""Real VS Code. Screenshots are left in the test's temporary folder."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from jupyter_client import BlockingKernelClient

from tests.support.addresses import refusing_url
from tests.support.lab import browser_profile
from tests.support.model_server import ModelServer, calls, reply, says
from tests.support.page import WIDGET
from tests.support.vscode import CodeServer, Window

pytestmark = pytest.mark.slow

LOAD = "%load_ext ipy_agent"
TOTAL = "import sys\ntotal = sum(prices)\nprint('adding')\nprint('careful', file=sys.stderr)\ntotal"
PLOT = "import matplotlib.pyplot as plt\nplt.figure(figsize=(4, 1.5))\nplt.plot(prices);"


@pytest.fixture(scope="module")
def model():
    with ModelServer() as running:
        yield running
        assert not running.refusals


@pytest.fixture(scope="module")
def code_server(tmp_path_factory, model):
    if not (prefix := os.environ.get("CODE_SERVER_PREFIX")):
        if not shutil.which("micromamba"):
            pytest.skip("needs micromamba, to install code-server from conda-forge")
        prefix = tmp_path_factory.mktemp("conda") / "env"
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, *channel, "code-server=4.114.0"], check=True)
    variables = model.env() | {"IPY_AGENT_OLLAMA_URL": refusing_url()}
    with CodeServer(Path(prefix), tmp_path_factory.mktemp("vscode"), variables) as running:
        assert "Installed the extension with code-server" in running.setup_report
        yield running


@pytest.fixture(scope="module")
def browser():
    with browser_profile(1400, 1000) as profile:
        yield profile


@pytest.fixture(scope="module")
def window(code_server, browser):
    return Window(browser, code_server, "first")


@pytest.fixture(scope="module")
def old_notebook(code_server, browser):
    """In a second window. Its format has no cell ids, and each save is checked against that format."""
    return Window(browser, code_server, "second").new_notebook("two.ipynb", LOAD, "%agent Name it.", has_ids=False)


def sources(cells):
    return [cell.source for cell in cells]


def text_of(cell):
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in cell.outputs)


def test_a_turn_is_approved_saved_replayed_and_undone(window, model, tmp_path):
    book = window.new_notebook("sales.ipynb", LOAD, "%%agent\nAdd up the prices, and plot them.")
    book.do("type", index=1, text="prices = [3, 9, 4]  # not saved")
    both = reply(calls=[("insert_cell", {"source": TOTAL}), ("insert_cell", {"source": PLOT})])
    model.script(calls("read_notebook"), both, says("The total is **16**."))
    ended = book.begin("runAll")
    card = window.card()
    assert "total = sum(prices)" in card.inner_text()
    assert "plt.plot(prices)" in card.inner_text()
    assert "# not saved" in model.requests[-1].results[-1].text
    window.page.screenshot(path=tmp_path / "question.png")
    card.get_by_role("button", name="Approve all").click()
    ended()

    _, _, prompt, total, plot, answer = cells = book.saved()
    book.do("reveal", index=2)
    window.page.wait_for_timeout(1000)
    window.page.screenshot(path=tmp_path / "answered.png")
    assert prompt.source.startswith("%%agent --answered ")
    assert (total.source, plot.source, total.execution_count, plot.execution_count) == (TOTAL, PLOT, 4, 5)
    assert {o.name: o.text for o in total.outputs if "name" in o} == {"stdout": "adding\n", "stderr": "careful\n"}
    assert [o.data["text/plain"] for o in total.outputs if o.output_type == "execute_result"] == ["16"]
    assert plot.outputs[0].data["image/png"].startswith("iVBOR")
    assert (answer.cell_type, answer.source) == ("markdown", "The total is **16**.")
    assert (total.metadata.ipy_agent.id, total.metadata.ipy_agent.prompt) == (total.id, prompt.id)
    assert not [o for o in prompt.outputs if o.output_type == "stream" or "image/png" in o.data]

    asked = len(model.requests)
    book.do("runAll")
    again = book.saved()
    assert len(model.requests) == asked
    assert [(cell.id, cell.source) for cell in again] == [(cell.id, cell.source) for cell in cells]
    assert "Answered below" in text_of(again[2])
    assert again[4].execution_count > 5

    book.enter("%agent --mode auto /verify")()
    assert "runs from the top" in text_of(book.saved()[-1])

    book.enter("%agent /undo")()
    undone = book.saved()
    window.page.screenshot(path=tmp_path / "undone.png")
    assert sources(undone[2:]) == [
        "%%agent\nAdd up the prices, and plot them.",
        "# %agent --mode auto /verify",
        "# %agent /undo",
    ]
    book.enter("%agent /redo")()
    redone = book.saved()
    assert [(c.id, c.source, c.get("outputs")) for c in redone[3:6]] == [
        (c.id, c.source, c.get("outputs")) for c in again[3:]
    ]


def test_fix_rerun_move_delete_and_the_panel_change_real_cells(window, model, request):
    book = window.new_notebook("mend.ipynb", f"{LOAD}\n%config Agent.mode = 'auto'", "a = 2", "b = aa * 2\nb")
    book.do("runAll")
    model.script(
        calls("read_notebook"), calls("edit_cell", cell_id="c2", old_str="aa", new_str="a"), says("A misspelt name.")
    )
    book.enter("%agent /fix")()
    cells = book.saved()
    assert "Cell c2 failed" in json.dumps(model.requests[-1].body)
    assert (cells[2].id, cells[2].source, text_of(cells[2])) == ("c2", "b = a * 2\nb", "4")
    assert cells[3].source == "# %agent /fix"

    model.script(calls("edit_cell", cell_id="c1", old_str="2", new_str="5"), says(""))
    book.enter("%agent Make it five.")()
    book.enter("%agent /rerun")()
    assert text_of(book.saved()[2]) == "10"

    book.enter("%agent /panel")()
    before = book.saved()
    slow = "print('so far')\ninput('Name?')"
    model.script(
        calls("read_notebook"),
        calls("move_cells", cell_ids=["c2"], after=before[4].id),
        calls("delete_cell", cell_id=before[3].id),
        calls("insert_cell", source=slow),
        says("Tidied."),
    )
    client = BlockingKernelClient(connection_file=str(book.file.with_suffix(".kernel")))
    client.load_connection_file()
    request.addfinalizer(lambda: client.context.destroy(linger=0))

    def say(text):
        """The stand-in draws no widgets, so this sends what the panel's would."""
        data = {"method": "custom", "content": {"kind": "send", "text": text}}
        comm_id = before[-1].outputs[0].data[WIDGET]["model_id"]
        client.shell_channel.send(client.session.msg("comm_msg", {"comm_id": comm_id, "data": data}))

    say("Tidy up.")
    window.until(lambda: "so far\n" in book.do("look"), "the output of a cell that is still running")
    window.page.locator(".quick-input-box input").fill("Ada")
    window.page.keyboard.press("Enter")
    window.until(lambda: "so far\n'Ada'" in book.do("look"), "the cell's result")
    after = [cell for cell in book.saved() if cell.source != slow]
    assert [cell.id for cell in after] == [before[n].id for n in (0, 1, 4, 2, 5, 6)]
    assert text_of(after[3]) == "10"
    window.until(lambda: "Ada" in model.requests[-1].raw, "the last request")
    say("/undo")
    window.until(lambda: book.saved() == before, "the notebook as it was")


def test_a_new_cell_is_known_by_the_id_that_vs_code_saves(window, model):
    book = window.new_notebook("ids.ipynb", LOAD, "a = 1")
    book.do("runAll")
    # Removing a cell that has run makes the extension read all cells at once, before the new one has its id.
    book.do("type", index=1, text="a = 2", replaces=1)
    model.script(calls("read_notebook"), says("Read."))
    book.enter("%agent Read it.")()
    _, new, prompt, answer = book.saved()
    assert re.findall(r"--- cell (\w+)", model.requests[-1].results[-1].text) == ["c0", new.id, prompt.id]
    assert answer.metadata.ipy_agent.prompt == prompt.id


def test_two_notebooks_at_once_each_get_their_own_cells_also_if_two_windows_show_one(
    window, old_notebook, model, tmp_path
):
    one = window.new_notebook("one.ipynb", LOAD, "%agent Name this one.")
    two, other_window = old_notebook, old_notebook.window
    other_window.order("look", one.file)()

    model.script(calls("insert_cell", source="'one'"), calls("insert_cell", source="'two'"), *[says("Named.")] * 2)
    one_ended, first_card = one.begin("runAll"), window.card()
    two_ended, second_card = two.begin("runAll"), other_window.card()
    other_window.page.screenshot(path=tmp_path / "second window.png")
    assert "'one'" in first_card.inner_text()
    second_card.get_by_role("button", name="Approve").click()
    first_card.get_by_role("button", name="Approve").click()
    one_ended()
    two_ended()
    assert len(other_window.order("look", one.file)()) == 2
    for book, name in (one, "'one'"), (two, "'two'"):
        cells = book.saved()
        assert (sources(cells[2:]), text_of(cells[2])) == ([name, "Named."], name)


def test_run_all_skips_an_edit_that_was_not_to_run(old_notebook, model):
    def edit(request):
        cell_id = re.findall(r"--- cell (\w+)", request.results[-1].text)[-2]
        return calls("edit_cell", cell_id=cell_id, old_str="old", new_str="new", run=False)

    old_notebook.do("run", start=0, end=1)
    start = len(old_notebook.saved())
    for text in "%agent --mode auto Change a cell below.", "print('old')", "print('last')":
        old_notebook.do("type", text=text)
    model.script(calls("read_notebook"), edit, says("Changed."))
    old_notebook.do("run", start=start)
    *_, edited, last = old_notebook.saved()
    assert (edited.source, edited.outputs, text_of(last)) == ("print('new')", [], "last\n")


def test_an_answer_is_marked_while_its_cell_gives_another_figure_and_is_still_undone(window, model):
    book = window.new_notebook("months.ipynb", f"{LOAD}\nmonth = 3", "%agent --mode auto How did we do?")
    model.script(calls("insert_cell", source="print(month * 1001)"), says("It took 3,003."))
    book.do("run", start=0)

    def answer_in(month):
        book.enter(f"month = {month}")()
        book.do("run", start=2, end=3)
        window.until(lambda: ("Out of date" in book.saved()[3].source) == (month != 3))
        return book.saved()[3]

    marked = answer_in(4)
    assert marked.source == "> ⚠ **Out of date:** the cells no longer give 3,003.\n\nIt took 3,003."
    assert marked.metadata.ipy_agent.figures.out_of_date == ["3,003"]
    assert answer_in(3).source == "It took 3,003."
    answer_in(5)
    book.enter("%agent /undo")()
    assert "It took" not in str(sources(book.saved()))
