"""A cell gives the same result, and leaves the same kernel, whether the agent or the user runs it."""

import pytest

from tests.kernel.helpers import CODE_TOOLS, TICKER, by_hand, cell, scratch, turn
from tests.support.model_server import calls, fails, hangs, says

ECHO = """
import asyncio
async def echo(reader, writer):
    while line := await reader.readline():
        writer.write(line)
listener = await asyncio.start_server(echo, "127.0.0.1", 0)
reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
"""
PING = "writer.write(b'ping\\n')\nawait asyncio.wait_for(reader.readline(), 20)"


def test_a_retried_request_leaves_the_users_random_stream_alone(warm_kernel, server):
    by_hand(warm_kernel, "import random; random.seed(1); before = random.getstate()")
    turn(warm_kernel, server, fails(500, "Try again."), cell("1"))
    assert warm_kernel.value("random.getstate() == before")


def test_a_task_made_in_the_agents_cell_runs_between_its_steps_and_after_the_turn(warm_kernel, server):
    start = cell(f"{TICKER}task = asyncio.create_task(tick())\nawait asyncio.sleep(0)")
    quick = cell("quick = asyncio.create_task(asyncio.sleep(0, 'finished'))")
    _, results = turn(warm_kernel, server, start, quick, cell("quick.result()"))
    assert "'finished'" in results[-1]
    by_hand(warm_kernel, "seen = len(ticks)\nawait asyncio.sleep(0.05)\ntask.cancel()\nassert len(ticks) > seen")


def test_a_connection_works_whoever_opened_it(warm_kernel, server):
    turn(warm_kernel, server, cell(ECHO))
    assert "ping" in by_hand(warm_kernel, PING).text
    by_hand(warm_kernel, f"writer.close()\nlistener.close(){ECHO}")
    _, results = turn(warm_kernel, server, cell(PING), scratch(PING))
    assert ["b'ping\\n'" in result for result in results] == [True, True]
    by_hand(warm_kernel, "writer.close()\nlistener.close()")


def test_in_a_terminal_a_connection_works_whoever_opened_it(use, agent):
    shell = agent.parent
    assert shell.run_cell(ECHO).success
    assert "ping" in use("insert_cell", source=PING).text
    assert shell.run_cell(PING).result == b"ping\n"
    assert shell.run_cell("writer.close()\nlistener.close()\nawait asyncio.sleep(0.01)").success


def test_cells_queued_behind_the_prompt_wait_in_order_while_the_agent_awaits(warm_kernel, server, tmp_path):
    wait = "import asyncio, os\nwhile not os.path.exists('queued'): await asyncio.sleep(0.01)\nawait asyncio.sleep(0.2)"
    by_hand(warm_kernel, "order = []")
    server.script(cell(f"{wait}\norder.append('agent')"), says("Done."))
    for code in ["%agent --mode auto Go.", "order.append(1)", "order.append(2)"]:
        warm_kernel.client.execute(code)
    (tmp_path / "queued").touch()
    assert warm_kernel.value("order") == ["agent", 1, 2]


def test_cells_queued_behind_a_prompt_that_fails_do_not_run(warm_kernel, server):
    server.script(cell("import asyncio\nawait asyncio.sleep(0.2)"), fails(401, "No such key."))
    requests = [warm_kernel.client.execute(code) for code in ["%agent --mode auto Go.", "ran = 1", "ran = 2"]]
    replies = [warm_kernel.client.get_shell_msg(timeout=60) for _ in requests]
    assert [reply["content"]["status"] for reply in replies] == ["error", "aborted", "aborted"]


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_an_interrupt_stops_the_agents_await_and_spares_the_users_task(warm_kernel, server, tmp_path, tool, argument):
    by_hand(warm_kernel, f"{TICKER}task = asyncio.create_task(tick())")
    server.script(calls(tool, **{argument: "open('begun', 'w').close()\nawait asyncio.sleep(80)"}))
    ran = warm_kernel.run("%agent Go.", ["y"], lambda _: (tmp_path / "begun").exists())
    assert "the turn was stopped" in ran.error
    assert "never retrieved" not in ran.text
    by_hand(warm_kernel, "assert not task.done()\ntask.cancel()")


def test_a_widgets_message_that_comes_during_a_turn_is_handled_after_it(warm_kernel, server):
    by_hand(warm_kernel, "import ipywidgets\nslider = ipywidgets.IntSlider()")
    move = {"comm_id": warm_kernel.value("slider.model_id"), "data": {"method": "update", "state": {"value": 7}}}

    def moving(_request):
        warm_kernel.client.shell_channel.send(warm_kernel.client.session.msg("comm_msg", move))
        return cell("import asyncio\nawait asyncio.sleep(0.1)")

    turn(warm_kernel, server, moving)
    assert warm_kernel.value("slider.value") == 7


def test_with_pdb_on_an_error_does_not_hold_up_the_turn(warm_kernel, server):
    try:
        _, results = turn(warm_kernel, server, cell("%pdb on"), cell("1 / 0"), scratch("%%capture\n1 / 0"))
        assert "ZeroDivisionError" in results[1]
        broken_hook = "def hook():\n    get_ipython().events.unregister('post_execute', hook)\n    1 / 0\n"
        turn(warm_kernel, server, scratch(f"{broken_hook}get_ipython().events.register('post_execute', hook)"))
        assert "ipdb>" in warm_kernel.run("1 / 0", answers=["q"]).questions[0][0]["prompt"]
    finally:
        warm_kernel.run("%pdb off")


def test_the_users_log_gets_their_records_and_none_of_ours(kernel, server, tmp_path):
    by_hand(kernel, "import logging\nlogging.basicConfig(level=logging.DEBUG, filename='log', format='%(message)s')")
    mine = "logging.getLogger('httpx2').info('from the cell')"
    turn(kernel, server, cell(mine), calls("read_file", path="log"))
    by_hand(kernel, "logging.info('by hand')\n%unload_ext ipy_agent")
    assert (tmp_path / "log").read_text().splitlines() == ["from the cell", "by hand"]
    assert kernel.value("logging.getLogRecordFactory() is logging.LogRecord")


def test_python_that_starts_with_the_word_agent_is_python(warm_kernel, server):
    for code in ['agent("Where is it?")', "agent", "agent .ask('Why?')", "agent [0]"]:
        assert "NameError" in warm_kernel.run(code).error
    by_hand(warm_kernel, 'agent: str = "Ann"')
    assert warm_kernel.value("agent") == "Ann"
    assert server.requests == []


def test_load_fills_the_agents_cell_and_leaves_the_prompt(warm_kernel, server, tmp_path):
    (tmp_path / "clean.py").write_text("cleaned = True\n")
    below = cell("get_ipython().set_next_input('below = 1')")
    ran, results = turn(
        warm_kernel, server, cell("%load clean.py"), below, scratch("%load clean.py"), calls("read_notebook")
    )
    assert ran.reply["payload"] == []
    assert "has not run" in results[0]
    assert "cleaned = True" in results[2]
    assert results[3].index("# %load clean.py") < results[3].index("set_next_input") < results[3].rindex("below = 1")
    assert not warm_kernel.value("'cleaned' in globals()")


def test_a_hook_that_the_cell_installs_stays(warm_kernel, server):
    install = "shell = get_ipython()\nusual = shell.system\nshell.system = lambda line: print('hooked', line)"
    turn(warm_kernel, server, cell(install))
    assert by_hand(warm_kernel, "!true\nshell.system = usual").text == "hooked true\n"


def test_the_turn_can_be_stopped_after_a_cell_has_ignored_interrupts(warm_kernel, server):
    server.script(cell("import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"), hangs())
    ran = warm_kernel.run("%agent Go.", ["y"], lambda _: len(server.requests) == 2, timeout=30)
    assert "the turn was stopped" in ran.error


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_a_kernel_survives_exit_and_runs_await_and_shell_lines(warm_kernel, server, tool, argument):
    codes = ["exit()", "import asyncio\nawait asyncio.sleep(0, 42)", "!echo shell"]
    server.script(*[calls(tool, **{argument: code}) for code in codes], says("Done."))
    ran = warm_kernel.run("%agent --mode auto Go.")
    exited, awaited, shell = (result.text.split("\n") for result in server.requests[-1].results)
    assert "SystemExit" in exited[-1]
    assert (awaited[-1], shell[-1]) == ("42", "shell")
    assert ran.reply["payload"] == []
    assert warm_kernel.value("1 + 1") == 2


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
