"""Compaction, budgets, the checklist and subagents."""

import itertools
import random

import pytest

from ipy_agent import AgentError
from ipy_agent.compaction import compacted, size_of
from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult
from tests.support.model_server import calls, says
from tests.support.talk import say


def summarising(step):
    """Only the request for a summary comes with no tools."""
    return lambda request: step(request) if request.tool_names else says("SUMMARY of the work so far.")


def test_a_long_history_is_shortened_until_the_newest_prompt_is_answered(agent, server, tmp_path):
    server.window = 20_000
    (tmp_path / "notes.txt").write_text("word " * 600)
    answered = lambda request: "tool_result" in str(request.body["messages"][-1])  # noqa: E731
    server.always(summarising(lambda r: says("Read.") if answered(r) else calls("read_file", path="notes.txt")))
    shown = [say(agent, f"Read it, time {number}.").text for number in range(12)]
    assert all("Read." in text for text in shown)
    assert any("Compacted the conversation" in text for text in shown)
    assert not any("SUMMARY" in text for text in shown)
    assert "time 11" in server.requests[-1].raw
    assert "SUMMARY" in server.requests[-1].raw


def test_a_turn_of_300_steps_finishes_in_a_small_window(agent, server, tmp_path):
    server.window, steps = 16_000, itertools.count(1)
    (tmp_path / "log.txt").write_text("".join(f"line {n} {'x' * 200}\n" for n in range(400)))

    def step(_request):
        number = next(steps)
        return calls("read_file", path="log.txt", offset=number, limit=1) if number < 300 else says("All read.")

    agent.tools = ["read_file"]
    server.always(summarising(step))
    turn = agent.ask("Read the log a line at a time.", max_steps=300)
    assert (turn.text, turn.steps) == ("All read.", 300)
    assert "Read the log a line at a time." in server.requests[-1].raw
    assert sum(len(request.raw) > server.window for request in server.requests) <= 3  # It learns the size.


def test_compact_works_when_the_history_is_already_too_long_to_send(agent, server):
    server.always(summarising(lambda _: says("An answer. " * 500)))
    for number in range(8):
        say(agent, f"Question {number}")
    server.window = 14_000
    assert "Compacted" in say(agent, "/compact").text
    assert "An answer." in say(agent, "And now?").text
    assert "Question 0" in server.requests[-1].raw or "SUMMARY" in server.requests[-1].raw


def test_one_result_larger_than_the_window_is_cut_to_fit(agent, server):
    server.window = 20_000
    server.script(calls("run_python", code="print('abc ' * 7000)"))
    server.always(summarising(lambda _: says("Seen.")))
    assert agent.ask("Print a lot.").text == "Seen."
    assert "characters left out" in server.requests[-1].results[0].text


def test_a_prompt_that_can_never_fit_fails_and_costs_no_history(agent, server):
    server.always(summarising(lambda _: says("Noted. " * 300)))
    for name in ("Ada", "Grace", "Edsger"):
        agent.ask(f"Remember {name}.")
    before, server.window = agent.history, 30_000
    with pytest.raises(AgentError, match="too long"):
        agent.ask("word " * 10_000)
    assert agent.history == before


@pytest.mark.parametrize("seed", range(40))
def test_compaction_keeps_calls_with_results_and_the_latest_prompt(seed):
    chance, ids, messages = random.Random(seed), itertools.count(), []
    for turn in range(chance.randint(1, 6)):
        messages.append(Prompt(f"prompt {turn}", "c" * chance.randint(0, 3000)))
        for _ in range(chance.randint(0, 8)):
            made = tuple(ToolCall(f"id{next(ids)}", "t", {"a": "x" * 900}) for _ in range(chance.randint(1, 3)))
            messages += [Reply("", made), *(ToolResult(c.id, "r" * chance.randint(0, 30_000)) for c in made)]
    shorter = compacted(messages, 12_000, lambda text, most: text * chance.randint(0, 3))
    assert isinstance(shorter[0], Prompt)
    assert f"prompt {turn}" in [message.text for message in shorter]
    asked = [call.id for message in shorter if isinstance(message, Reply) for call in message.calls]
    assert asked == [message.call_id for message in shorter if isinstance(message, ToolResult)]
    assert size_of(shorter) <= 12_000


def test_max_cost_stops_a_turn_before_the_next_request_subagents_included(agent, server):
    def spend(_request):
        return calls("list_files", path="/".join("." * 40_000))  # far dearer than the request before it

    agent.max_cost = 0.1
    server.script(calls("delegate", task="Look around."), spend)
    with pytest.raises(AgentError, match="max_cost"):
        agent.ask("Go.")
    assert len(server.requests) == 2


def test_cost_counts_the_subagent_and_names_an_unknown_price(agent, server):
    server.script(calls("delegate", task="Look."), says("Report."), says("Done."))
    turn = agent.ask("Go.")
    assert turn.steps == 3
    assert f"{turn.usage.input_tokens:,} tokens in" in say(agent, "/cost").text
    agent.model, agent.endpoints = "compatible:nobody-knows", {"compatible": f"{server.url}/v1"}
    server.script(says("Hello."))
    agent.ask("Hi.")
    assert "unknown price" in say(agent, "/cost").text


def test_a_subagent_has_a_fresh_context_no_more_rights_and_only_reports(agent, server, tmp_path):
    (tmp_path / "a.txt").write_text("long contents")
    server.script(
        calls("delegate", task="Read a.txt."),
        calls("read_file", path="a.txt"),
        calls("write_file", path="b.txt", content="x"),
        calls("delegate", task="Deeper."),
        says("It is short."),
        says("Done."),
    )
    screen = say(agent, "--mode ask My private wording.", answers=["n"])
    first, parent = server.requests[1], server.requests[-1]
    assert "My private wording" not in first.raw
    assert "delegate" not in first.tool_names
    assert [question.title for question in screen.questions] == ["Create b.txt"]
    assert not (tmp_path / "b.txt").exists()
    assert [result.text for result in parent.results] == ["It is short."]
    assert "long contents" not in parent.raw
    assert "  ✓ Read a.txt" in screen.text


def test_a_subagent_that_runs_out_of_steps_fails_its_call_and_not_the_turn(agent, server):
    numbers = itertools.count()
    server.script(calls("delegate", task="Count."))
    server.always(lambda r: says("Oh.") if "delegate" in r.tool_names else calls("run_python", code=f"{next(numbers)}"))
    assert agent.ask("Go.", max_steps=3).text == "Oh."
    assert server.requests[-1].results[0].is_error
    assert "limit of 3 steps" in server.requests[-1].results[0].text


def test_the_checklist_is_drawn_with_its_status_icons(agent, server):
    todos = [{"text": "Load", "status": "done"}, {"text": "Plot", "status": "in_progress"}, {"text": "Say"}]
    server.script(calls("update_todos", todos=todos), says("Done."))
    assert "  ✓ Load\n  ◐ Plot\n  ○ Say" in say(agent, "Go.").text


def test_a_message_typed_during_a_turn_reaches_the_next_step(agent, server):
    server.script(calls("list_files"), says("Both done."))
    say(agent, "List.", queued=["Also count them."])
    assert server.requests[1].raw.index("tool_result") < server.requests[1].raw.index("Also count them.")
