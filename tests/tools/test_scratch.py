"""run_python, and insert_cell where there is no notebook."""

import sys

import pytest

from tests.support.model_server import calls, says


def test_code_sees_the_users_variables_and_gives_its_output_and_last_value(use, agent):
    agent.parent.user_ns["prices"] = [3, 4]
    code = "scale = 2\nprint('hi')\nsum(price * scale for price in prices)"
    assert use("run_python", code=code).text == "hi\n14"


def test_names_last_for_the_turn_and_never_reach_the_user(agent, server):
    users = agent.parent.user_ns
    users["kept"] = "mine"
    server.script(calls("run_python", code="kept = new = 1\n%time timed = 1"), calls("run_python", code="kept + new"))
    server.script(says("Done."), calls("run_python", code="new"), says("Done."))
    agent.ask("Go.")
    agent.ask("Again.")
    _, same_turn, next_turn = server.requests[-1].results
    assert same_turn.text == "2"
    assert "NameError" in next_turn.text
    assert users["kept"] == "mine"
    assert not {"new", "timed"} & set(users)


@pytest.mark.parametrize(("tool", "argument"), [("run_python", "code"), ("insert_cell", "source")])
@pytest.mark.parametrize(("code", "error"), [("print('before')\n1 / 0", "ZeroDivisionError"), ("f(", "SyntaxError")])
def test_an_error_comes_back_plain_without_our_frames(use, tool, argument, code, error):
    streams = sys.stdout.write, sys.stderr.write
    result = use(tool, **{argument: code})
    assert result.is_error
    assert error in result.text
    assert "ipy_agent" not in result.text
    assert "\x1b" not in result.text
    assert (sys.stdout.write, sys.stderr.write) == streams


@pytest.mark.parametrize(("tool", "argument"), [("run_python", "code"), ("insert_cell", "source")])
def test_a_kernel_survives_exit_and_runs_await_and_shell_lines(warm_kernel, server, tool, argument):
    codes = ["exit()", "import asyncio\nawait asyncio.sleep(0, 42)", "!echo shell"]
    server.script(*[calls(tool, **{argument: code}) for code in codes], says("Done."))
    ran = warm_kernel.run("%agent --mode auto Go.")
    exited, awaited, shell = (result.text.split("\n") for result in server.requests[-1].results)
    assert "SystemExit" in exited[-1]
    assert (awaited[-1], shell[-1]) == ("42", "shell")
    assert ran.reply["payload"] == []
    assert warm_kernel.value("1 + 1") == 2


@pytest.mark.parametrize(("tool", "argument"), [("run_python", "code"), ("insert_cell", "source")])
def test_help_goes_to_the_model_and_opens_no_pager(warm_kernel, server, tool, argument):
    server.script(calls(tool, **{argument: "len?"}), says("Done."))
    assert warm_kernel.run("%agent --mode auto Go.").reply["payload"] == []
    assert "number of items" in server.requests[-1].results[0].text


def test_a_cell_runs_as_the_users_own_and_shows_in_place(warm_kernel, server):
    server.script(calls("insert_cell", source="answer = 6 * 7\nprint(answer)"), says("Done."))
    count = warm_kernel.run("pass").reply["execution_count"]
    ran = warm_kernel.run("%agent --mode auto Go.")
    assert ran.text.index("answer = 6 * 7") < ran.text.index("42\n") < ran.text.index("Done.")
    assert ran.reply["execution_count"] == count + 1
    assert warm_kernel.value("answer, In[-2]") == (42, "answer = 6 * 7\nprint(answer)")


def test_a_mended_error_leaves_no_error_output_to_fail_the_notebook(warm_kernel, server):
    server.script(calls("insert_cell", source="1 / 0"), says("Done."))
    ran = warm_kernel.run("%agent --mode auto Go.")
    assert ran.ok
    assert "ZeroDivisionError" in ran.text
    assert "error" not in [output["output_type"] for output in ran.outputs]
