"""Keeping the agent's work where no cell can be inserted: VS Code without our extension, and /cells."""

import re
from functools import partial

import nbformat
import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, says


class VsCode:
    """Carries out `set_next_input` payloads as Microsoft's Jupyter extension does."""

    def __init__(self, kernel, *sources):
        self.kernel, self.cells = kernel, [[f"W{number}", source] for number, source in enumerate(sources)]

    @property
    def sources(self):
        return [source for _, source in self.cells]

    def run(self, index, **options):
        session, (handle, source) = self.kernel.client.session, self.cells[index]
        session.msg = partial(session.msg, metadata={"cellId": f"vscode-notebook-cell:/a.ipynb#{handle}"})
        try:
            ran = self.kernel.run(source, **options)
        finally:
            del session.msg
        for payload in ran.reply["payload"]:
            if payload["replace"]:
                self.cells[index][1] = payload["text"]
            else:
                self.cells.insert(index + 1, [f"W{len(self.cells)}", payload["text"]])
        return ran


def cell(source):
    return calls("insert_cell", source=source)


def test_each_cell_and_the_answer_arrive_in_order_and_run_all_asks_nothing(warm_kernel, server):
    page = VsCode(warm_kernel, "%%agent --mode auto\nCount.", "c = b + 1")
    server.script(cell("a = 1"), cell("never_mended"), cell("b = a + 1"), says("It is **2**."))
    assert "ipy-agent setup --vscode" in page.run(0).text
    assert re.fullmatch(r"%%agent --answered \w{8} --mode auto\nCount\.", page.sources[0])
    assert page.sources[1:] == ["a = 1", "b = a + 1", "%%markdown\nIt is **2**.", "c = b + 1"]

    before, requests = page.sources, len(server.requests)
    warm_kernel.run("del a, b")
    assert all(page.run(index).ok for index in range(5))
    assert (page.sources, len(server.requests), warm_kernel.value("c")) == (before, requests, 3)


def test_an_edited_prompt_undoes_its_first_attempt(warm_kernel, server):
    page = VsCode(warm_kernel, "%agent --mode auto Add 1.")
    warm_kernel.run("items = []")
    server.script(cell("items.append(1)"), says(""), cell("items.append(2)"), says(""))
    page.run(0)
    page.cells[0][1] = page.sources[0].replace("Add 1.", "Add 2.")
    assert "Delete the cells that it added then" in page.run(0).text
    assert (warm_kernel.value("items"), page.sources[1:]) == ([2], ["items.append(2)", "items.append(1)"])
    assert page.sources[0].count("--answered") == 1
    assert "Answered below" in page.run(0).text


def test_another_prompt_that_got_the_same_id_after_a_reopening_undoes_nothing(warm_kernel, server):
    warm_kernel.run("items = []")
    server.script(cell("items.append(1)"), says(""), cell("items.append(2)"), says(""))
    VsCode(warm_kernel, "%agent --mode auto Add 1.").run(0)
    (reopened := VsCode(warm_kernel, "%agent --mode auto Add 2.")).run(0)
    assert (warm_kernel.value("items"), reopened.sources[1:]) == ([1, 2], ["items.append(2)"])


def test_a_failed_turn_is_not_marked_and_its_cells_come_again_with_the_rest(warm_kernel, server):
    page = VsCode(warm_kernel, prompt := "%agent --mode auto --max-steps 1 Count.")
    server.script(cell("a = 1"), cell("b = a + 1"), says(""))
    assert not page.run(0).ok
    assert page.sources == [prompt, "a = 1"]
    page.cells[0][1] = "%agent --mode auto Count."
    assert "Delete the cells" in page.run(0).text
    assert page.sources[1:] == ["a = 1", "b = a + 1", "a = 1"]


def test_commands_that_must_not_run_again_are_commented_out(warm_kernel, server):
    page = VsCode(warm_kernel, "%agent --mode auto Go.", "x = 1\n%agent /undo\n%agent /reset")
    server.script(cell("a = 1"), says(""))
    page.run(0)
    page.run(2)
    assert page.sources[2] == "x = 1\n# %agent /undo\n# %agent /reset"


def test_cells_shows_and_saves_what_worked_and_overwrites_nothing(agent, server, tmp_path):
    assert "no cells" in agent.ask("/cells").text
    note = calls("insert_cell", source="# Counts", cell_type="markdown")
    server.script(note, cell("a = 1"), cell("never_mended"), says("Done."), cell("b = 2"), says("Done."))
    agent.ask("Go.")
    agent.ask("Go on.")
    assert re.findall(r"```python\n(.*)\n", agent.ask("/cells").text) == ["a = 1", "b = 2"]

    agent.ask("/undo")
    assert "Saved 2 cells" in agent.ask("/cells work.ipynb").text
    nbformat.validate(saved := nbformat.read(tmp_path / "work.ipynb", 4))
    assert [(each.cell_type, each.source) for each in saved.cells] == [("markdown", "# Counts"), ("code", "a = 1")]
    for name, why in [("work.ipynb", "exists"), ("work.py", "name a notebook"), ("work.ipynb/a.ipynb", "be written")]:
        with pytest.raises(AgentError, match=why):
            agent.ask(f"/cells {name}")
