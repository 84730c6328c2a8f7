import pytest

from ipy_agent.core.events import Notice
from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult, Usage
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.providers.local.made_up import checked_step, unfounded_figure
from ipy_agent.providers.local.steps import step_schema

TOOLS = [ToolSpec("run_python", "Run.", {})]
CALL = Reply(calls=(ToolCall("1", "run_python", {"code": "total(year=2019)"}),), usage=Usage(10, 1))
GUESS = Reply("It is 777.5.", usage=Usage(20, 2))


def after(output):
    return [Prompt("Sum the last 365 days"), CALL, ToolResult("1", output)]


@pytest.mark.parametrize(
    ("output", "answer", "figure"),
    [
        ("KeyError", "It is 777.5.", "777.5"),
        ("1234.5678", "1,234.57, or about 1235", None),
        ("1234.5678", "1234.9", "1234.9"),
        ("1,234", "1234", None),
        ("a,120,340", "120 and 340", None),
        ("0.4567", "45.7%", None),
        ("1.5e+06", "1,500,000", None),
        ("", "1. There are 12 files, for 365 days of 2019.", None),
    ],
)
def test_a_figure_needs_a_source_but_may_be_rounded(output, answer, figure):
    assert unfounded_figure(answer, after(output)) == figure


def test_the_models_own_earlier_answer_is_no_source():
    assert unfounded_figure("777.5", [Prompt("Sum"), GUESS, *after("")]) == "777.5"


def step(user, messages, *replies, tools=TOOLS):
    """The step that is taken, and the actions on offer in each request."""
    offers, pending = [], list(replies)

    def take_step(request, may_answer):
        schema = step_schema(request, may_answer=may_answer)
        offers.append([action["properties"]["action"]["const"] for action in schema["anyOf"]])
        return pending.pop(0)

    return checked_step(take_step, Request("", tools, messages), user), offers


def notices(user):
    return [event.text for event in user.events if isinstance(event, Notice)]


def test_a_made_up_figure_is_sent_back_once_in_a_turn_and_then_flagged(user):
    history = after("KeyError")
    second, offers = step(user, history, GUESS, Reply(calls=(ToolCall("2", "run_python", {}),), usage=Usage(10, 1)))
    assert offers == [["run_python", "final_answer"], ["run_python"]]
    assert (second.calls[0].id, second.usage) == ("2", Usage(30, 3))

    assert step(user, [*history, second, ToolResult("2", "KeyError")], GUESS)[0] == GUESS
    assert notices(user) == [
        "No tool gave the figure 777.5, so the model is asked to compute it.",
        "No tool gave the figure 777.5, so the model may have made it up.",
    ]


def test_with_nothing_to_compute_with_it_is_only_flagged(user):
    assert step(user, after(""), GUESS, tools=[ToolSpec("read_file", "Read.", {})])[0] == GUESS
    assert "made it up" in notices(user)[0]


@pytest.mark.parametrize("history", [after("777.5"), [*after(""), Reply("Done."), Prompt("Guess a number")]])
def test_a_computed_figure_and_plain_conversation_pass(user, history):
    assert step(user, history, GUESS)[0] == GUESS
    assert not notices(user)
