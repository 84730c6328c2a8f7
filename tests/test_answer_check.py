"""What goes back to the model before a turn ends, and what the user is told of the rest."""

import re

import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.core.figures import CheckedFigure
from ipy_agent.core.messages import Prompt, ToolResult
from ipy_agent.figure_sources import without_source
from ipy_agent.notebook.answers import as_cell
from ipy_agent.notebook.ipynb import NotebookFile
from ipy_agent.settings import Options
from tests.support.model_server import calls, reply, says
from tests.support.talk import Screen, say

MEAN = calls("insert_cell", source="print(sum(range(1000)) / 7)")  # 71357.14…
GUESS = says("The mean is 48,213.7.")
UNCHECKED = "Unchecked: no output gives 48,213.7."


@pytest.fixture(autouse=True)
def scripted_to_the_end(server):
    server.stands_by_answers = False


def test_an_answer_whose_figures_have_sources_costs_no_further_request(agent, server, tmp_path):
    (tmp_path / "note.txt").write_text("Rent: 1875.50")
    server.script(MEAN, calls("read_file", path="note.txt"), says("71.4k, a rent of $1,876, and your 7,250."))
    shown = say(agent, "Compare it with 7250").text
    assert len(server.requests) == 3
    assert "Unchecked" not in shown


def test_an_invented_figure_goes_back_and_is_computed(agent, server):
    server.script(GUESS, MEAN, says("The mean is 71,357.1."))
    shown = say(agent, "What is the mean?").text
    assert "No output gives 48,213.7" in server.requests[1].prompts[-1]
    assert "The answer goes back to the model: no output gives 48,213.7." in shown
    assert "Unchecked" not in shown
    assert agent.history[-1].text == "The mean is 71,357.1."


def test_it_goes_back_only_once_and_is_then_marked_also_in_the_next_turn(agent, server):
    server.always(GUESS)
    assert UNCHECKED in say(agent, "What is the mean?").text
    assert len(server.requests) == 2
    assert UNCHECKED in say(agent, "Are you sure?").text


def test_a_guess_that_a_cell_then_bears_out_is_accepted(agent, server):
    typed, right = calls("insert_cell", source="print(71357.1)"), says("The mean is 71,357.1.")
    server.script(typed, right, calls("insert_cell", source="print(round(sum(range(1000)) / 7, 1))"), right)
    assert "Unchecked" not in say(agent, "What is the mean?").text
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    "steps",
    [
        [calls("insert_cell", source="print('Mean: 48213.7')")],
        [calls("insert_cell", source="mean = 48213.7"), calls("run_python", code="print(f'{mean:,}')")],
        [calls("insert_cell", source="mean = 482.137; print(f'{mean:.1%}')")],
        [calls("write_file", path="a.txt", content="48,213.7"), calls("read_file", path="a.txt")],
        [calls("delegate", task="Find 48213.7"), GUESS],
    ],
    ids=["printed", "assigned", "formatted", "written", "reported"],
)
def test_a_number_that_a_model_only_typed_is_no_source(agent, server, steps):
    server.script(*steps, GUESS, GUESS)
    assert UNCHECKED in say(agent, "What is the mean?").text


def test_a_typed_number_is_no_source_when_the_next_turns_note_or_the_notebook_repeats_it(agent, server):
    server.script(calls("insert_cell", source="mean = 48213.7"), says("Set."), calls("read_notebook"), GUESS, GUESS)
    say(agent, "Set it")
    assert UNCHECKED in say(agent, "What is @mean?").text


@pytest.mark.parametrize("look", [calls("run_python", code="mean"), calls("inspect_variable", name="mean")])
def test_a_typed_number_is_no_source_when_a_later_turn_reads_its_variable(agent, server, look):
    server.script(calls("insert_cell", source="mean = 48213.7"), says("Set."), look, GUESS, GUESS)
    say(agent, "Set it")
    assert UNCHECKED in say(agent, "What is the mean?").text


def test_a_date_in_the_code_does_not_make_its_day_a_typed_number(agent, server):
    days = "import pandas as pd\nprint(len(pd.date_range('2024-02-01', '2024-02-29')))"
    server.script(calls("insert_cell", source=days), says("February had sales on 29 days."))
    assert "goes back" not in say(agent, "On how many days?").text


def test_a_variable_that_held_a_guess_is_a_source_once_it_is_computed(agent, server):
    guess, computed = (calls("insert_cell", source=f"mean = {code}") for code in ("71357.1", "round(499500 / 7, 1)"))
    server.script(guess, computed, says("Set."), calls("run_python", code="mean"), says("It is 71,357.1."))
    say(agent, "Set it")
    assert "goes back" not in say(agent, "What is the mean?").text


def test_a_summary_is_a_source_only_of_the_figures_that_had_one(agent, server):
    both = says("It is 71,357.1, or else 48,213.7.")
    server.script(MEAN, both, both, says("Fine."))
    say(agent, "What is the mean? " + "Please. " * 2000)
    say(agent, "Thanks")
    server.always(both)
    assert "Compacted" in say(agent, "/compact").text
    assert UNCHECKED in say(agent, "Once more?").text


def test_an_unchecked_figure_in_a_saved_answer_is_no_source(agent, server, tmp_path):
    answer = as_cell("The mean is 48,213.7, of 7,250 rows.", [CheckedFigure("48,213.7", "none")])
    (tmp_path / "old.ipynb").write_bytes(NotebookFile.holding([answer]))
    server.script(calls("read_notebook", path="old.ipynb"), *[says("48,213.7, of 7,250 rows.")] * 2)
    assert UNCHECKED in say(agent, "What is the mean?").text


def test_a_cells_id_and_position_are_no_source():
    result = ToolResult("1", "Added and ran cell 58ab12cd at position 34 of 77.\nIn[41]\n96")
    assert without_source("58, 34, 77, 41 and 96", [Prompt("How many?"), result]) == ["58", "34", "77", "41"]


def test_if_the_model_then_says_nothing_its_first_answer_is_kept_and_marked(agent, server):
    server.script(GUESS, says(""), says(""))
    shown = say(agent, "What is the mean?").text
    assert UNCHECKED in shown
    assert "The mean is 48,213.7." in shown.partition("goes back to the model")[2]
    assert "without an answer" not in shown


def test_if_the_turn_then_fails_the_first_answer_is_shown_again_and_marked(agent, server):
    server.script(GUESS, MEAN, MEAN)
    with pytest.raises(AgentError, match="limit of 3 steps"):
        agent.submit("What is the mean?", screen := Screen(), Options(max_steps=3))
    assert f"The mean is 48,213.7.\n{UNCHECKED}" in screen.text.partition("goes back to the model")[2]


@pytest.mark.parametrize(
    ("code", "is_a_setting"),
    [
        ("sorted(range(5), key=lambda n: n > 4200)", True),
        ("limit = 4200\nlen(range(limit))", True),
        ("limit = 4200\nprint(limit)", False),
        ("dict(total=4200, mean=2)", False),
    ],
)
def test_a_number_that_the_code_computes_with_is_a_setting_and_needs_no_output(agent, server, code, is_a_setting):
    server.script(calls("insert_cell", source=code))
    server.always(says("It is 4,200."))
    assert ("Unchecked" not in say(agent, "Go").text) == is_a_setting


def test_what_a_subagent_computed_is_a_source(agent, server):
    server.script(calls("delegate", task="Find it"), MEAN, says("71357"), says("The mean is 71,357."))
    assert "Unchecked" not in say(agent, "What is the mean?").text


def test_with_no_steps_left_the_answer_is_kept_and_marked(agent, server):
    server.script(MEAN, GUESS)
    assert UNCHECKED in say(agent, "--max-steps 3 What is the mean?").text


def test_under_schema_a_right_guess_and_a_wrong_one_get_the_same_reply(agent, server):
    agent.share = "schema"
    both = says("It is 71,357.1 or 48,213.7.")
    server.script(MEAN, both, both)
    say(agent, "What is the mean?")
    assert "No output gives 71,357.1, 48,213.7." in server.requests[-1].prompts[-1]


def mend(request):
    return calls("edit_cell", cell_id=re.search(r"Cell (\w+) failed", request.prompts[-1])[1], source="x = 1")


def test_a_failed_cell_below_which_a_corrected_one_was_added_goes_back(agent, server):
    failing, corrected = calls("insert_cell", source="x = 1 / 0"), calls("insert_cell", source="x = 1")
    server.script(failing, corrected, says("Done."), mend, says("Done."))
    assert "still fails" not in say(agent, "Set x").text
    assert len(server.requests) == 5


def test_a_failed_cell_that_stays_is_named_and_fix_finds_it(agent, server):
    server.script(calls("insert_cell", source="x = 1 / 0"), says("Done."), says("Done."), says("Later."))
    assert "The cell “x = 1 / 0” still fails, with ZeroDivisionError." in say(agent, "Set x").text
    say(agent, "/fix")
    assert re.search(r"(?s)<attached @cells>.*x = 1 / 0.*Cell \w+ failed", "".join(server.requests[-1].prompts[-2:]))


def test_after_the_user_declines_the_mend_the_model_is_not_sent_back_to_it(agent, server):
    server.script(calls("insert_cell", source="1 / 0"), calls("insert_cell", source="1"), says("As you wish."))
    assert "still fails" in say(agent, "--mode ask Divide", answers=["y", "n"]).text
    assert len(server.requests) == 3


def test_both_faults_go_back_in_one_message(agent, server):
    server.script(reply(calls=[("insert_cell", {"source": "1 / 0"})]), GUESS, GUESS)
    say(agent, "What is the mean?")
    assert re.search(r"Cell \w+ failed.*No output gives", server.requests[-1].prompts[-1])


def test_refresh_says_when_there_is_nothing_to_refresh(agent):
    with pytest.raises(Exception, match="No answer is out of date"):
        say(agent, "/refresh")
