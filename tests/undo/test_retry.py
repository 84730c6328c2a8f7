"""/retry where there is no page. tests/browser/test_attempts.py has the rest."""

import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, reply, says


def retry(notebook, source):
    notebook.server.script(calls("insert_cell", source=source), says("Done."))
    notebook.command("/retry", ["y"])


def test_retry_after_undo_asks_the_undone_prompt_and_the_turn_before_stays(notebook, server):
    notebook.run("rows = []").turn("rows.append(1)")
    notebook.turn("rows.append(2)")
    notebook.undo()
    retry(notebook, "rows.append(3)")
    assert notebook["rows"] == [1, 3]
    assert (server.requests[-1].raw.count("Turn 2."), "append(2)" in server.requests[-1].raw) == (1, False)


@pytest.mark.parametrize("undone", [False, True])
@pytest.mark.parametrize(
    ("setup", "step", "mine"),
    [("rows = [1]", "rows[0] *= 5", "rows.append(0)"), ("rows = iter([1, 2])", "first = next(rows)", "pass")],
)
def test_retry_stops_at_what_cannot_go_back_until_the_user_has_made_it_afresh(
    setup, step, mine, undone, notebook, server
):
    notebook.run(setup).turn(step)
    notebook.run(mine)
    if undone:
        notebook.undo()
    history, asked = notebook.agent.history, len(server.requests)
    with pytest.raises(AgentError, match=r"Nothing was asked again.*`rows`.*Rerun the cells above"):
        notebook.command("/retry")
    assert (notebook.agent.history, len(server.requests)) == (history, asked)
    retry(notebook.run(setup), "first = 7 * next(iter(rows))")
    assert notebook["first"] == 7


@pytest.mark.parametrize("undone", [False, True])
def test_retry_stops_at_a_file_that_cannot_go_back_until_the_user_has_put_it_back(notebook, tmp_path, undone):
    (file := tmp_path / "n.txt").write_text("1")
    notebook.turn("open('n.txt', 'w').write('5');")
    file.write_text("5, says the user")
    if undone:
        notebook.undo()
    with pytest.raises(AgentError, match=r"Nothing was asked again.*n\.txt"):
        notebook.command("/retry")
    file.write_text("1")
    retry(notebook, "n = 7 * int(open('n.txt').read())")
    assert notebook["n"] == 7


def test_random_draws_and_work_on_what_the_turn_made_do_not_stop_a_retry(notebook):
    notebook.run("import random").turn("made = [random.random()]")
    retry(notebook.run("random.random(); made.append(1)"), "made = []")
    assert notebook["made"] == []


def test_retry_after_a_refusal_undoes_its_work_and_asks_afresh(notebook, server, agent):
    notebook.run("rows = []")
    agent.mode = "auto"
    server.script(calls("insert_cell", source="rows.append(1)"), reply(stop="refusal"))
    with pytest.raises(AgentError, match="declined"):
        agent.ask("Add a row.")
    assert notebook["rows"] == [1]
    agent.model = "anthropic:claude-opus-5-5"
    retry(notebook, "rows.append(2)")
    assert notebook["rows"] == [2]
    assert "Add a row." in server.requests[-1].prompts
    assert "rows.append(1)" not in server.requests[-1].raw
