"""Which actions the local model is offered at each step, and what happens to a number that it invents."""

import pytest

from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult
from tests.providers.helpers import actions_in, did, final_answer, tool

READ, LIST, EDIT = tool("read_file", path=(str, ...), limit=(int, 9)), tool("list_files"), tool("edit_file")
PYTHON = tool("run_python")
GO = Prompt("Go")
PREVIEW = did("read_file", path="a.csv", limit=4)


def test_editing_is_offered_only_after_a_file_has_been_seen(local):
    assert "edit_file" not in local.offered([READ, EDIT], GO, *did("list_files"))
    assert "edit_file" in local.offered([READ, EDIT], GO, *did("read_file", path="a"), Prompt("Now edit"))


def test_a_table_that_the_prompt_names_is_previewed_before_any_code(local, tmp_path, monkeypatch):
    def limits(*messages, tools=(READ, PYTHON)):
        return {action: keys.get("limit") for action, keys in local.offered(tools, *messages).items()}

    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.csv").touch()
    asked, free = Prompt("Sum up `sales.csv`."), {"read_file": None, "run_python": None, "final_answer": None}
    assert limits(asked) == {"read_file": {"const": 4}, "final_answer": None}
    assert limits(asked, *did("read_file", path="other.txt")) == free
    assert limits(asked, *did("read_file", path="sales.csv"), asked) == free
    assert limits(Prompt("Make new.csv")) == free
    assert "run_python" in limits(asked, tools=[PYTHON])
    for name in ("a=+1.csv", "last year (2).CSV"):
        (tmp_path / name).touch()
        assert "run_python" not in limits(Prompt(f"The data is in {name}. Sum it up."))


def test_the_step_after_a_preview_cannot_page_through_the_table(local):
    tools = [READ, LIST, PYTHON]
    assert list(local.offered(tools, GO, *PREVIEW)) == ["run_python", "final_answer"]
    assert "read_file" in local.offered(tools, GO, *PREVIEW, *did("run_python"))
    assert "read_file" in local.offered(tools, GO, *did("read_file", path="a.txt", limit=4))
    assert "read_file" in local.offered([READ, LIST], GO, *PREVIEW)


@pytest.mark.parametrize(("prompt", "may_write"), [("Find outliers", False), ("Write sum.py for it", True)])
def test_the_step_after_a_preview_writes_a_file_only_if_a_script_is_wanted(local, prompt, may_write):
    offered = local.offered([READ, tool("write_file"), tool("insert_cell")], Prompt(prompt), *PREVIEW)
    assert ("write_file" in offered) == may_write


def test_a_preview_says_to_load_the_file_and_not_to_page_through_it(local, agent, use, tmp_path):
    (tmp_path / "a.csv").write_text("n\n" + "1\n" * 20)
    use("read_file", path="a.csv", limit=4)
    previewed = agent.history[:-1]

    result = local.sent([READ], *previewed).prompts[-1]

    assert result.endswith("from its path: a.csv]\n[Work out the whole answer in that same cell, and print it.]")
    assert "offset" not in result
    assert list(local.offered([READ, tool("insert_cell")], *previewed)) == ["insert_cell"]
    assert "final_answer" in local.offered([READ, LIST], *previewed)


def test_a_preview_of_a_table_is_no_ground_for_editing_it(local):
    assert "edit_file" not in local.offered([READ, EDIT], GO, *PREVIEW, *did("insert_cell"))
    assert "edit_file" in local.offered([READ, EDIT], GO, *PREVIEW, *did("read_file", path="a.csv"))


CELL_TOOLS = [tool("insert_cell", source=(str, ...)), tool("edit_cell", cell_id=(str, ...), source=(str, ...))]


def test_a_cell_that_failed_is_mended_before_another_is_added(local):
    failed = [GO, did("insert_cell")[0], ToolResult("1", "KeyError", "failed", cell_id="0a1b")]
    mended = [Reply(calls=(ToolCall("2", "edit_cell", {}),)), ToolResult("2", "7", cell_id="0a1b")]

    assert list(local.offered(CELL_TOOLS, *failed)) == ["edit_cell", "final_answer"]
    assert list(local.offered(CELL_TOOLS, *failed, *mended)) == ["insert_cell", "final_answer"]
    assert list(local.offered(CELL_TOOLS, *failed, Prompt("Something else"))) == ["insert_cell", "final_answer"]


def test_the_cell_to_mend_is_the_one_that_really_failed(local, agent, use):
    def cell_to_mend():
        return local.offered(CELL_TOOLS, *agent.history[:-1])["edit_cell"]["cell_id"]["const"]

    inserted = use("insert_cell", source="1 / 0").text
    cell_id = cell_to_mend()
    assert f"cell {cell_id}." in inserted
    assert "KeyError" in use("edit_cell", cell_id=cell_id, source="{}[0]").text
    assert cell_to_mend() == cell_id


def test_a_repeated_call_withholds_its_tool_for_one_step(local):
    tools, twice = [READ, LIST], [GO, *did("list_files", path="."), *did("list_files", path=".")]
    assert list(local.offered(tools, *twice)) == ["read_file", "final_answer"]
    assert "list_files" in local.offered(tools, *twice, *did("read_file", path="a"))
    assert "list_files" in local.offered(tools, *twice, Prompt("Again"))
    assert "list_files" in local.offered(tools, *twice[:3], *did("list_files", path="src"))


GUESS = final_answer("It is 777.5.")
COMPUTE = {"thought": "", "action": "run_python"}


def after(output):
    return [Prompt("Sum the last 365 days"), did("run_python", code="total(year=2019)")[0], ToolResult("1", output)]


def doubt_about(number):
    return f"No tool gave the figure {number}, so the model may have made it up."


@pytest.mark.parametrize(
    ("output", "answer", "invented"),
    [
        ("KeyError", "It is 777.5.", ["777.5"]),
        ("1234.5678", "1,234.57, or about 1235", []),
        ("1234.5678", "1234.9", ["1234.9"]),
        ("1,234", "1234", []),
        ("a,120,340", "120 and 340", []),
        ("0.4567", "45.7%", []),
        ("1.5e+06", "1,500,000", []),
        ("", "1. There are 12 files, for 365 days of 2019.", []),
    ],
)
def test_a_number_needs_a_source_but_may_be_rounded(local, output, answer, invented):
    local.step([READ], after(output), final_answer(answer))
    assert local.screen.warnings == [doubt_about(number) for number in invented]


def test_the_models_own_earlier_answer_is_no_source(local):
    local.step([READ], [Prompt("Sum"), Reply("It is 777.5."), *after("")], GUESS)
    assert local.screen.warnings == [doubt_about("777.5")]


def test_a_model_that_invented_a_number_must_compute(local):
    local.step([READ, LIST, PYTHON], after("KeyError"), GUESS, COMPUTE)
    offers = [list(actions_in(request)) for request in local.server.requests]
    assert offers == [["read_file", "list_files", "run_python", "final_answer"], ["run_python"]]


def test_an_invented_number_is_sent_back_once_in_a_turn_and_then_flagged(local):
    second = local.step([PYTHON], after("KeyError"), GUESS, COMPUTE)
    assert second.usage.input_tokens == sum(len(request.raw) // 4 for request in local.server.requests)

    third = local.step([PYTHON], [*after("KeyError"), second, ToolResult(second.calls[0].id, "KeyError")], GUESS)

    assert third.text == "It is 777.5."
    assert local.screen.warnings == [
        "No tool gave the figure 777.5, so the model is asked to compute it.",
        doubt_about("777.5"),
    ]


def test_with_nothing_to_compute_with_the_answer_stands(local):
    assert local.step([READ], after(""), GUESS).text == "It is 777.5."
    assert len(local.server.requests) == 1


@pytest.mark.parametrize("history", [after("777.5"), [*after(""), Reply("Done."), Prompt("Guess a number")]])
def test_a_computed_number_and_plain_conversation_pass(local, history):
    assert local.step([PYTHON], history, GUESS).text == "It is 777.5."
    assert not local.screen.warnings
