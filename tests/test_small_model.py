"""What a small model is given. An Ollama with a short window stands in for the local one."""

import pytest

from tests.support.model_server import calls, says
from tests.support.talk import say
from tests.support.wire_ollama import Pulled

LOAD = "import csv\nrows = list(csv.DictReader(open('pears.csv')))"


@pytest.fixture
def agent(agent, server, tmp_path, monkeypatch):
    server.ollama.models["tiny"] = Pulled()
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "8192")
    agent.endpoints, agent.model = {"ollama": server.url}, "ollama:tiny"
    (tmp_path / "pears.csv").write_text("kind,weight\nbosc,200\ncomice,217\n")
    (tmp_path / "notes.log").write_text("ripe")
    return agent


def cells(agent):
    return [cell.source for cell in agent.session.conversation.loose_cells.values()]


def test_a_question_about_a_table_gets_a_short_prompt_its_columns_and_one_tool(agent, server):
    server.script(says("Soon."))
    say(agent, "Total the weights in pears.csv, e.g. with df.sum().")
    [request] = server.requests
    assert request.tool_names == ["run_code"]
    assert len(request.system) < 80
    assert '"kind" text; "weight" integer' in "".join(request.prompts)
    assert "comice" not in request.raw


@pytest.mark.parametrize("prompt", ["What is here?", "Write sum.py for pears.csv", "Compare pears.csv with notes.log"])
def test_a_task_about_files_keeps_the_tools_for_them(agent, server, prompt):
    server.script(says("Soon."))
    say(agent, prompt)
    assert {"read_file", "write_file", "run_command", "run_code"} <= set(server.requests[0].tool_names)


def test_a_loaded_table_makes_a_question_one_about_data(agent, server):
    agent.parent.run_cell("import pandas\ndf = pandas.read_csv('pears.csv')")
    server.script(says("Soon."))
    say(agent, "Which kind is heaviest?")
    assert server.requests[0].tool_names == ["run_code"]


def test_the_next_attempt_replaces_a_failed_cell_and_keeps_the_lines_that_it_builds_on(agent, server):
    total = "print(sum(int(row['weight']) for row in rows))"
    first = f"\n{LOAD}\nprint(rows)\nunused = 1\nrows[0]['Weight']\nrows = None"
    steps = [calls("run_code", code=code) for code in (first, "rows[0]['WEIGHT']", total, "print(len(rows))")]
    server.script(*steps, says("417"))
    say(agent, "--mode ask Total pears.csv", answers="yyyy")
    assert cells(agent) == [f"{LOAD}\n{total}", "print(len(rows))"]
    assert "417" in server.requests[-1].results[2].text


def test_a_function_that_is_kept_keeps_its_decorator(agent, server):
    defined = "import functools\n@functools.cache\ndef one():\n    return 1"
    server.script(calls("run_code", code=f"{defined}\n1 / 0"), calls("run_code", code="one()"), says("Done."))
    say(agent, "Call it")
    assert cells(agent) == [f"{defined}\none()"]


def test_an_older_variable_is_not_changed_a_second_time(agent, server):
    attempts = ["sizes = [1]", "sizes.append(2)\nsizes[5]", "print(sizes)"]
    server.script(*(calls("run_code", code=code) for code in attempts), says("Done."))
    say(agent, "Grow it")
    assert agent.parent.user_ns["sizes"] == [1, 2]
