import itertools

import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, drops, fails, reply, says

WRITE = ("write_file", {"path": "c.txt", "content": "one two three four"})


def test_the_calls_of_one_reply_run_in_order(agent, server):
    read = ("read_file", {"path": "c.txt"})
    server.script(reply(calls=[WRITE, read]), says("Done."))
    turn = agent.ask("Go.")
    results = server.requests[-1].results
    assert [result.is_error for result in results] == [False, False]
    assert results[1].text == "one two three four"
    assert (turn.text, turn.steps) == ("Done.", 2)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (("open_file", {"path": "a"}), "read_file"),
        (("write_file", {"path": "c.txt"}), "content: Field required"),
        (("read_file", {"file": "a"}), "Call it as read_file(path"),
        (("read_file", {"path": "a", "limit": "many"}), "limit: Input should be a valid integer"),
        (("write_file", '{"path": "c.txt", "content": "x'), "valid JSON"),
    ],
)
def test_a_wrong_call_tells_the_model_how_to_mend_it(agent, server, tmp_path, call, advice):
    server.script(reply(calls=[call]), says("Sorry."))
    agent.ask("Go.")
    [result] = server.requests[-1].results
    assert result.is_error
    assert advice in result.text
    assert not (tmp_path / "c.txt").exists()


def test_the_same_call_over_and_over_ends_the_turn_and_the_next_prompt_works(agent, server):
    server.always(calls("list_files"))
    with pytest.raises(AgentError, match="repeated the same list_files call"):
        agent.ask("Go.")
    assert len(server.requests) == 6
    server.always(says("Hello."))
    assert agent.ask("Say hi.").text == "Hello."


def test_the_same_failing_call_ends_the_turn_sooner(agent, server):
    server.always(calls("read_file", path="gone.txt"))
    with pytest.raises(AgentError, match=r"failed 3 times.*gone\.txt does not exist"):
        agent.ask("Go.")


def test_an_edit_that_never_matches_shows_the_nearest_line_and_ends_the_turn(agent, server, tmp_path):
    (tmp_path / "calc.py").write_text("total = 0\n")
    numbers = itertools.count(1)
    server.always(lambda _: calls("edit_file", path="calc.py", old_str="total  = 0", new_str=f"t = {next(numbers)}"))
    with pytest.raises(AgentError, match="steps in a row failed"):
        agent.ask("Go.")
    results = server.requests[-1].results
    assert len(results) == 7
    assert all("not found" in result.text and result.text.endswith("line 1:\ntotal = 0") for result in results)
    assert (tmp_path / "calc.py").read_text() == "total = 0\n"


def test_a_failing_test_may_be_run_again_after_each_new_edit(agent, server):
    for attempt in range(4):
        server.script(calls("write_file", path="a.txt", content=str(attempt)), calls("run_command", command="false"))
    server.script(says("I give up."))
    assert agent.ask("Go.").text == "I give up."


def test_refused_calls_are_not_failures(agent, server):
    server.script(*[reply(calls=[WRITE])] * 9, says("I may not."))
    assert agent.ask("Go.", mode="read-only").text == "I may not."


def test_the_step_limit_keeps_the_work_and_holds_for_one_turn(agent, server, tmp_path):
    server.script(*[calls("write_file", path=f"{n}.txt", content="x") for n in range(5)], says("Done."))
    with pytest.raises(AgentError, match=r"limit of 2 steps.*--max-steps"):
        agent.ask("Go.", max_steps=2)
    assert sorted(path.name for path in tmp_path.glob("*.txt")) == ["0.txt", "1.txt"]
    assert agent.ask("Continue.").steps == 4


def test_no_call_of_a_cut_off_reply_runs(agent, server, tmp_path, capsys):
    server.script(reply("Writing.", [WRITE, WRITE], thinking="Hm.", stop="max_tokens"), says("Shorter."))
    assert agent.ask("Go.").text == "Writing.\n\nShorter."
    assert not (tmp_path / "c.txt").exists()
    assert "cut off" in server.requests[-1].prompts[-1]
    assert "output limit" in capsys.readouterr().out


def test_an_answer_that_came_in_pieces_is_whole(agent, server):
    server.script(reply("Aside.", stop="max_tokens"), calls("list_files"))
    server.script(reply("One.", stop="max_tokens"), says("Two."))
    assert agent.ask("Count.").text == "One.\n\nTwo."


def test_replies_that_are_always_cut_off_end_the_turn_and_the_next_prompt_works(agent, server):
    server.script(*[reply(calls=[WRITE], stop="max_tokens")] * 3, says("Hello."))
    with pytest.raises(AgentError, match="3 replies in a row"):
        agent.ask("Go.")
    assert agent.ask("Say hi.").text == "Hello."


def test_a_call_from_a_broken_connection_never_runs(agent, server, tmp_path):
    server.script(drops(reply(calls=[WRITE])), says("Hello."))
    assert agent.ask("Go.").text == "Hello."
    assert not (tmp_path / "c.txt").exists()


@pytest.mark.parametrize(("ending", "kept"), [(reply("No.", [WRITE], stop="refusal"), 0), (fails(400, "It is off"), 1)])
def test_the_conversation_goes_on_after_a_turn_that_failed_halfway(agent, server, tmp_path, ending, kept):
    server.script(calls("list_files"), ending, says("Hello."))
    with pytest.raises(AgentError):
        agent.ask("Go.")
    assert agent.ask("Say hi.").text == "Hello."
    assert len(server.requests[-1].results) == kept
    assert not (tmp_path / "c.txt").exists()


def test_the_conversation_goes_on_after_an_empty_reply(agent, server, capsys):
    server.script(reply(), says("Hello."))
    assert agent.ask("Go.").text == ""
    assert "without an answer" in capsys.readouterr().out
    assert agent.ask("Say hi.").text == "Hello."
