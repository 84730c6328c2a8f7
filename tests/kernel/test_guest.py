"""A cell gives the same result, and leaves the same kernel, whether the agent or the user runs it."""

import os
import shutil
import signal
import textwrap

import pytest

from tests.support.kernel import Kernel, eventually, has_ended
from tests.support.lab import write_notebook
from tests.support.model_server import calls, fails, hangs, says

CODE_TOOLS = [("run_python", "code"), ("insert_cell", "source")]
TICKER = """
import asyncio
ticks = []
async def tick():
    while True:
        ticks.append(1)
        print("tock")
        await asyncio.sleep(0.005)
"""
ECHO = """
import asyncio
async def echo(reader, writer):
    while line := await reader.readline():
        writer.write(line)
listener = await asyncio.start_server(echo, "127.0.0.1", 0)
reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
"""
PING = "writer.write(b'ping\\n')\nawait asyncio.wait_for(reader.readline(), 20)"


def by_hand(kernel, code):
    ran = kernel.run(textwrap.dedent(code))
    assert ran.ok, ran.error
    return ran


def turn(kernel, server, *steps):
    """The user approves each step. Returns what the prompt's cell shows, and the text of each result."""
    server.script(*steps, says("Done."))
    ran = kernel.run("%agent Go.", answers=["y"] * len(steps))
    assert ran.ok, ran.error
    return ran, [result.text for result in server.requests[-1].results[-len(steps) :]]


def cell(source):
    return calls("insert_cell", source=source)


def scratch(code):
    return calls("run_python", code=code)


def test_a_retried_request_leaves_the_users_random_stream_alone(warm_kernel, server):
    by_hand(warm_kernel, "import random; random.seed(1); before = random.getstate()")
    turn(warm_kernel, server, fails(500, "Try again."), cell("1"))
    assert warm_kernel.value("random.getstate() == before")


def test_run_python_draws_from_the_users_seed_and_leaves_their_streams_alone(agent, server):
    shell = agent.parent
    seed, draw = "random.seed(1); np.random.seed(1)", "random.random(), float(np.random.rand())"
    shell.run_cell(f"import random, numpy as np\n{seed}")
    first, second, third = (repr(shell.run_cell(draw).result) for _ in range(3))
    shell.run_cell(seed)
    server.script(scratch(draw), scratch(draw), cell(draw), scratch(draw), scratch(draw), says("Done."))
    agent.ask("Go.")
    drawn = [result.text.split("\n")[-1] for result in server.requests[-1].results]
    assert drawn == [first, second, first, second, third]
    assert repr(shell.run_cell(draw).result) == second


@pytest.mark.slow
def test_run_python_leaves_torchs_stream_alone(use):
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    drawn = use("run_python", code="import torch\nfloat(torch.rand(1))").text
    assert drawn == repr(float(torch.rand(1)))


def test_run_python_never_rewinds_a_stream_that_the_users_thread_draws_from(use, agent):
    drawing = """
        import random, threading, time
        drawn, stop = [], threading.Event()
        def draw():
            while not stop.wait(0.002):
                drawn.append(random.random())
        threading.Thread(target=draw).start()
    """
    agent.parent.run_cell(textwrap.dedent(drawing))
    use("run_python", code="time.sleep(0.05)")
    drawn = agent.parent.run_cell("time.sleep(0.05)\nstop.set()\nlist(drawn)").result
    assert len(drawn) == len(set(drawn)) > 1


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


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_the_users_task_prints_nothing_to_the_model_and_a_cancelled_one_is_an_error(
    warm_kernel, server, tool, argument
):
    by_hand(warm_kernel, f"{TICKER}task = asyncio.create_task(tick())")
    code = "await asyncio.sleep(0.05)\nprint('mine')\ntask.cancel()\nawait task"
    _, [result] = turn(warm_kernel, server, calls(tool, **{argument: code}))
    assert "mine\n" in result
    assert "CancelledError" in result
    assert "tock" not in result


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_a_timer_that_sets_the_next_prints_nothing_to_the_model(warm_kernel, server, tool, argument):
    timer = """
        import threading, time
        beats, going = [], [True]
        def beat(going=going, beats=beats):
            print("beat")
            beats.append(1)
            if going:
                threading.Timer(0.005, beat).start()
        beat()
    """
    by_hand(warm_kernel, timer)
    code = "seen = len(beats)\nwhile len(beats) < seen + 5: time.sleep(0.01)\nprint('mine')"
    _, [result] = turn(warm_kernel, server, calls(tool, **{argument: code}))
    by_hand(warm_kernel, "going.clear()\ntime.sleep(0.05)")
    assert "mine" in result
    assert "beat" not in result.split("\n")


def test_a_widgets_message_that_comes_during_a_turn_is_handled_after_it(warm_kernel, server):
    by_hand(warm_kernel, "import ipywidgets\nslider = ipywidgets.IntSlider()")
    move = {"comm_id": warm_kernel.value("slider.model_id"), "data": {"method": "update", "state": {"value": 7}}}

    def moving(_request):
        warm_kernel.client.shell_channel.send(warm_kernel.client.session.msg("comm_msg", move))
        return cell("import asyncio\nawait asyncio.sleep(0.1)")

    turn(warm_kernel, server, moving)
    assert warm_kernel.value("slider.value") == 7


def test_run_python_sees_at_once_what_the_users_functions_set(use, agent):
    agent.parent.run_cell("n = 0\ndef bump():\n    global n, fresh\n    n += 1\n    fresh = 'new'")
    code = "bump()\nprint(n, fresh, [(bump(), n)[1] for _ in 'ab'], 'n' in globals())\nmine = n"
    assert use("run_python", code=code).text.startswith("1 new [2, 3] True")
    assert agent.parent.user_ns["n"] == 3
    assert "mine" not in agent.parent.user_ns


def test_run_python_follows_autoreload(kernel, server, tmp_path):
    (tmp_path / "feat.py").write_text("def version():\n    return 1\n")
    by_hand(kernel, "%load_ext autoreload\n%autoreload 2\nimport feat\nfrom feat import version")
    edit = calls("edit_file", path="feat.py", old_str="return 1", new_str="return 2")
    _, results = turn(kernel, server, calls("read_file", path="feat.py"), edit, scratch("feat.version(), version()"))
    assert results[-1] == "(2, 2)"


def test_the_users_plots_still_draw_after_run_python_chose_a_backend(kernel, server):
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"
    # The first time, matplotlib has not been imported.
    for choice in ["import matplotlib\nmatplotlib.use('Agg')"] * 2 + ["%matplotlib agg"]:
        _, [result] = turn(kernel, server, scratch(f"{choice}\n{plot}"))
        assert "[image]" in result
        assert [list(output["data"]) for output in by_hand(kernel, plot).outputs] == [["text/plain", "image/png"]]
    _, [result] = turn(kernel, server, cell("plt.title(r'$\\nonsense$');"))
    assert "Unknown symbol" in result


def test_with_pdb_on_an_error_does_not_hold_up_the_turn(warm_kernel, server):
    try:
        _, results = turn(warm_kernel, server, cell("%pdb on"), cell("1 / 0"), scratch("%%capture\n1 / 0"))
        assert "ZeroDivisionError" in results[1]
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


def test_a_thread_pool_or_bash_that_was_started_earlier_prints_for_the_agents_cell(warm_kernel, server):
    by_hand(warm_kernel, "import concurrent.futures as cf\npool = cf.ThreadPoolExecutor(1)\npool.submit(int).result()")
    by_hand(warm_kernel, "%%bash\ntrue")
    ran, results = turn(
        warm_kernel, server, cell("pool.submit(print, 6 * 7).result()"), cell("%%bash\necho $((7 * 7))")
    )
    assert [result.split("\n")[-1] for result in results] == ["42", "49"]
    assert [output["text"] for output in ran.outputs if "text" in output] == ["42\n", "49\n"]


@pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")
def test_a_killed_kernel_leaves_no_command_and_no_results(server, tmp_path):
    temporary, pids = tmp_path / "tmp", tmp_path / "pids"
    temporary.mkdir()
    variables = server.env() | {"TMPDIR": str(temporary)}
    command = "sleep 100 & echo $! > ids; setsid sleep 100 & echo $! $$ >> ids; mv ids pids; wait"
    server.script(calls("run_command", command="seq 100000"), calls("run_command", command=command), says("Hello."))
    with Kernel(tmp_path, variables) as killed:
        by_hand(killed, "%load_ext ipy_agent")
        killed.client.execute("%agent --mode auto Go.")
        assert eventually(pids.exists)
        [results] = temporary.glob("*/results/*")
        os.killpg(killed.manager.provisioner.pgid, signal.SIGKILL)
        assert [has_ended(int(pid)) for pid in pids.read_text().split()] == [True] * 3
    with Kernel(tmp_path, variables) as following:
        by_hand(following, "%load_ext ipy_agent\n%agent Hello.")
        assert not results.parents[1].exists()


@pytest.mark.slow
def test_a_killed_kernel_leaves_nothing_of_a_verification_running(server, tmp_path):
    start = "import os, subprocess\njob = subprocess.Popen(['sleep', '100'], start_new_session=True)"
    report = "open('ids', 'w').write(f'{os.getpid()} {job.pid}')\nos.rename('ids', 'pids')\njob.wait()"
    write_notebook(tmp_path / "a.ipynb", [start, report])
    with Kernel(tmp_path, server.env() | {"JPY_SESSION_NAME": "a.ipynb"}) as killed:
        by_hand(killed, "%load_ext ipy_agent")
        killed.client.execute("%agent --mode auto /verify")
        assert eventually((tmp_path / "pids").exists)
        os.killpg(killed.manager.provisioner.pgid, signal.SIGKILL)
        assert [has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split()] == [True] * 2


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_an_error_that_ipython_shows_and_does_not_raise_reaches_the_model(
    warm_kernel, server, tmp_path, tool, argument
):
    (tmp_path / "script.py").write_text("{}['absent']\n")
    codes = {
        "class Odd:\n    def __repr__(self): return 1 / 0\nOdd()": "ZeroDivisionError",
        "%run script.py": "KeyError: 'absent'",
    }
    _, results = turn(warm_kernel, server, *[calls(tool, **{argument: code}) for code in codes])
    for result, error in zip(results, codes.values(), strict=True):
        assert error in result
    assert results[-1].count("KeyError") == 1


def test_the_current_figure_is_the_one_that_the_cell_left(use):
    plt = pytest.importorskip("matplotlib.pyplot")
    try:
        result = use("insert_cell", source="import matplotlib.pyplot as plt\nfor n in (5, 6, 5): plt.figure(n)")
        assert (len(result.images), plt.gcf().number) == (2, 5)
    finally:
        plt.close("all")


def test_a_hook_that_the_cell_installs_stays(warm_kernel, server):
    install = "shell = get_ipython()\nusual = shell.system\nshell.system = lambda line: print('hooked', line)"
    turn(warm_kernel, server, cell(install))
    assert by_hand(warm_kernel, "!true\nshell.system = usual").text == "hooked true\n"


def test_the_turn_can_be_stopped_after_a_cell_has_ignored_interrupts(warm_kernel, server):
    server.script(cell("import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"), hangs())
    ran = warm_kernel.run("%agent Go.", ["y"], lambda _: len(server.requests) == 2, timeout=30)
    assert "the turn was stopped" in ran.error
