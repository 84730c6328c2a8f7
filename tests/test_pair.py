"""`/pair` and `ipy-agent mcp`, with the official MCP client and real kernels that have no key."""

import json
import os
import stat
import subprocess
import sys
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client
from pathlib import Path

import psutil
import pytest

from tests.support.kernel import Kernel, eventually
from tests.support.outside_agent import OutsideAgent, server_command
from tests.support.page import Page

SLEEP = """import pathlib, time
try:
    pathlib.Path('began').touch()
    time.sleep(80)
finally:
    pathlib.Path('ended').touch()"""


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def command(state):
    return [str(Path(sys.executable).with_name("ipy-agent")), "mcp", str(state / "ipy_agent" / "pairs")]


@pytest.fixture(scope="module")
def _outside(command):
    with OutsideAgent(command) as agent:
        yield agent


@pytest.fixture
def kernel(warm_kernel, state):
    warm_kernel.run(f"%env XDG_STATE_HOME={state}\ndel __import__('os').environ['ANTHROPIC_API_KEY']")
    yield warm_kernel
    warm_kernel.run("%agent /pair off")


@pytest.fixture
def outside(_outside, kernel, command, tmp_path):
    """It has chosen the paired `kernel`, which is in the default mode."""
    assert server_command(kernel.run("%agent /pair").text) == command
    assert not _outside.call("kernel_note", notebook=str(tmp_path)).failed
    return _outside


def test_the_default_mode_reads_freely_and_with_nobody_to_ask_refuses_the_rest(outside, kernel, tmp_path):
    (tmp_path / "pears.csv").write_text("kind,weight\nbosc,200\n")
    kernel.run("prices = [3, 5]; api_token = 'made-up-Zq81x7Lw3Vb6'")
    assert "prices" in outside.call("kernel_note").text
    assert "[1] 5" in outside.call("inspect_variable", name="prices").text
    assert '"weight" integer' in outside.call("profile_table", path="pears.csv").text
    assert "Zq81x7" not in outside.call("inspect_variable", name="api_token").text
    refused = outside.call("insert_cell", source="prices.clear()")
    assert refused.failed
    assert "nobody can answer" in refused.text
    assert "%agent /panel" in refused.text
    assert kernel.value("prices") == [3, 5]
    assert "There is no tool called run_command" in outside.call("run_command", command="true").text
    assert "nothing to undo" in kernel.run("%agent /undo").error


def test_the_user_answers_in_the_chat_which_shows_the_work_under_its_name(outside, kernel):
    page = Page(kernel)
    outside.call("begin_work", title="Set <b>x</b>")
    for choice, source in [("approve", "x = 1"), ("decline", "x = 2")]:
        running = outside.start("insert_cell", source=source)
        page.send("answer", id=page.question()["id"], choice=choice, text="" if choice == "approve" else "Leave it")
        result = running.result(60)
    assert (result.failed, "Leave it" in result.text, kernel.value("x")) == (True, True, 1)
    page.send("hello")
    page.until(lambda: "<strong>Scripted Agent</strong>: Set &lt;b&gt;x&lt;/b&gt;" in page.html)


def test_under_schema_no_value_goes_out_also_in_the_middle_of_a_piece_of_work(outside, kernel, tmp_path):
    (tmp_path / "pears.csv").write_text("kind,weight\nbosc,73219\n")
    kernel.run("%config Agent.mode = 'auto'\nweights = [73218 + 1]")
    assert "73219" in outside.call("run_python", code="weights").text
    kernel.run("%config Agent.share = 'schema'")
    results = [
        outside.call("run_python", code="print(weights); raise ValueError(weights)"),
        outside.call("insert_cell", source="more = weights * 2\nmore"),
        outside.call("inspect_variable", name="weights"),
        outside.call("profile_table", path="pears.csv"),
        outside.call("kernel_note"),
        outside.call("undo"),
    ]
    assert [result.failed for result in results] == [True, False, False, False, False, False]
    assert not [result.text for result in results if "73219" in result.text]


def test_schema_also_holds_for_a_call_that_was_waiting_when_it_was_set(outside, kernel):
    page = Page(kernel)
    running = outside.start("run_python", code="weights")
    question = page.question()
    kernel.run("%config Agent.share = 'schema'\nweights = [73218 + 1]")
    page.send("answer", id=question["id"], choice="approve")
    assert "result is withheld" in running.result(60).text
    assert "73219" not in running.result().text


def test_a_piece_of_work_is_one_step_of_undo_and_spares_the_users_own_cells(outside, kernel, tmp_path):
    kernel.run("%config Agent.mode = 'auto'\nsizes = [1]")
    outside.call("begin_work", title="Grow")
    outside.call("insert_cell", source="sizes.append(2)")
    outside.call("begin_work", title="Grow more, and save")
    outside.call("run_python", code="step = 3")
    kernel.run("mine = 7")
    assert "mine" in outside.call("run_python", code="sizes.append(step)").text  # It is told what the user ran.
    outside.call("insert_cell", source="open('out.txt', 'w').close()")
    assert "no prompt to ask again" in kernel.run("%agent /retry").error

    assert "Undid `Scripted Agent: Grow more, and save`" in kernel.run("%agent /undo").text
    assert (kernel.value("sizes, mine"), (tmp_path / "out.txt").exists()) == (([1, 2], 7), False)
    assert not outside.call("undo").failed
    assert kernel.value("sizes") == [1]
    assert "only the user can undo" in outside.call("undo").text


def test_the_tools_setting_and_a_mode_that_refuses_hold(outside, kernel):
    kernel.run("%agent /mode read-only")
    assert "in read-only mode" in outside.call("run_python", code="1").text
    kernel.run("%config Agent.tools = ['read_file']")
    assert "leaves out inspect_variable" in outside.call("inspect_variable", name="In").text


@pytest.mark.parametrize("ending", ["cancelled", "stopped", "unpaired", "client dies"])
def test_a_call_that_is_given_up_stops_its_code(outside, kernel, command, tmp_path, ending):
    kernel.run("%config Agent.mode = 'auto'")
    page = Page(kernel)
    if ending == "client dies":
        program = "import sys; from tests.support.outside_agent import OutsideAgent as A\n"
        program += "A(sys.argv[2:]).__enter__().call('run_python', code=sys.argv[1])"
        client = subprocess.Popen([sys.executable, "-c", program, SLEEP, *command], cwd=Path(__file__).parents[1])
    else:
        running = outside.start("insert_cell", source=SLEEP)
    assert eventually((tmp_path / "began").exists, 60)
    if ending == "client dies":
        [server] = psutil.Process(client.pid).children()
        client.kill()
        client.wait()
        assert eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    elif ending == "cancelled":
        running.cancel()
    else:
        page.send("stop") if ending == "stopped" else page.send("send", text="/pair off")
        assert "may have done part of its work" in running.result(60).text
    assert eventually((tmp_path / "ended").exists)
    assert kernel.value("1 + 1") == 2
    assert eventually(lambda: outside.call("run_python", code="1").failed == (ending == "unpaired"))


def test_a_cancelled_question_is_taken_away_and_approves_nothing_later(outside, kernel):
    page = Page(kernel)
    running = outside.start("insert_cell", source="x = 1")
    question = page.question()
    running.cancel()
    page.until(lambda: not page.state["question"])
    page.send("answer", id=question["id"], choice="approve")
    assert kernel.value("'x' in globals()") is False


@pytest.mark.parametrize("ending", ["stopped", "cancelled"])
def test_giving_up_a_call_ends_what_was_allowed_for_the_rest_of_the_turn(outside, kernel, tmp_path, ending):
    page = Page(kernel)
    running = outside.start("run_python", code=SLEEP)
    page.send("answer", id=page.question()["id"], choice="turn")
    assert eventually((tmp_path / "began").exists, 60)
    if ending == "stopped":
        page.send("stop")
        running.result(60)  # A call that is sent before this result counts as waiting behind it, and is stopped too.
    else:
        running.cancel()
    page.rest()
    running = outside.start("run_python", code="1")
    page.until(lambda: running.done() or "Python: 1" in str(page.state["question"]))
    assert not running.done()
    running.cancel()


def test_what_was_allowed_for_the_rest_of_the_turn_lapses_though_the_agent_keeps_calling(outside, kernel):
    page, limit = Page(kernel), "__import__('sys').modules['ipy_agent.pair.pairing'].APPROVAL_SECONDS"
    running, seconds = outside.start("run_python", code="1"), kernel.value(limit)
    page.send("answer", id=page.question()["id"], choice="turn")
    assert not running.result(60).failed
    assert not outside.call("run_python", code="2").failed
    kernel.run(f"{limit} = 0")
    running = outside.start("run_python", code="3")
    page.until(lambda: running.done() or "Python: 3" in str(page.state["question"]))
    kernel.run(f"{limit} = {seconds}")
    assert not running.done()
    running.cancel()


def test_calls_that_are_sent_together_run_in_order_and_stop_ends_them_all(outside, kernel, tmp_path):
    kernel.run("%config Agent.mode = 'auto'\nimport time; seen = []")
    together = [outside.start("run_python", code=f"time.sleep(0.05); seen.append({n})") for n in range(8)]
    assert not any(running.result(60).failed for running in together)
    assert kernel.value("seen") == list(range(8))

    page = Page(kernel)
    together = [outside.start("run_python", code=code) for code in (SLEEP, "seen.clear()")]
    assert eventually((tmp_path / "began").exists, 60)
    page.send("stop")
    assert all("The user stopped" in running.result(60).text for running in together)
    assert kernel.value("len(seen)") == 8


def test_a_message_that_waits_behind_a_call_is_shown_once(outside, kernel):
    page = Page(kernel)
    running = outside.start("run_python", code="1")
    question = page.question()
    page.send("send", text="/history")
    page.until(lambda: page.state["queue"])
    page.send("answer", id=question["id"], choice="approve")
    running.result(60)
    page.rest()
    assert page.html.count("The conversation is empty") == 1


def test_work_that_follows_its_own_undo_is_a_piece_of_its_own(outside, kernel):
    kernel.run("%config Agent.mode = 'auto'")
    outside.call("insert_cell", source="first = 1")
    outside.call("undo")
    outside.call("insert_cell", source="second = 2")
    assert "second = 2" in outside.call("read_notebook").text
    assert "second = 2" in kernel.run("%agent /cells").text
    kernel.run("%agent /undo")
    assert "first = 1" not in kernel.run("%agent /cells").text


def test_a_change_to_an_object_that_no_variable_holds_is_a_step_of_undo(outside, kernel, tmp_path):
    (tmp_path / "pear_prices.py").write_text("KNOWN = [1]\ndef add(): KNOWN.append(2)")
    kernel.run("%config Agent.mode = 'auto'\nimport sys; sys.path.append('.'); from pear_prices import add")
    kernel.run("sys.path.pop()")
    outside.call("run_python", code="add()")
    assert kernel.run("%agent /undo").ok
    assert kernel.value("sys.modules['pear_prices'].KNOWN") == [1]


def test_a_client_of_the_older_protocol_is_served_under_its_name(outside, kernel, command):
    kernel.run("%config Agent.mode = 'auto'")
    with OutsideAgent(command, "Older Agent", mode="legacy") as older:
        assert "run_python" in older.tools()
        assert "Wrong arguments" in older.call("run_python", code=["x"]).text
        assert not older.call("insert_cell", source="x = 1").failed
    assert "Undid `Older Agent`" in kernel.run("%agent /undo").text


def test_with_none_one_or_two_notebooks_and_after_a_restart_it_is_told_what_to_do(kernel, command, state, tmp_path):
    (other := tmp_path / "other").mkdir()
    with OutsideAgent(command) as outside:
        assert {"run_python", "insert_cell", "verify_notebook", "undo", "list_notebooks"} <= outside.tools().keys()
        assert "%agent /pair" in outside.call("kernel_note").text
        with Kernel(other, {"XDG_STATE_HOME": str(state)}) as second:
            assert second.run("%load_ext ipy_agent\nplace = 'second'\n%agent /pair").ok
            kernel.run("place = 'first'\n%agent /pair")
            assert "Give `notebook`" in outside.call("inspect_variable", name="place").text
            assert len(outside.call("list_notebooks").text.splitlines()) == 2
            assert "first" in outside.call("inspect_variable", name="place", notebook=str(tmp_path)).text
            assert "second" in outside.call("inspect_variable", name="place", notebook="other").text
            assert "second" in outside.call("inspect_variable", name="place").text
            kernel.run("%agent /pair off\n%config Agent.workspace = 'other'\n%agent /pair")  # Now both have one name.
        gone = outside.call("inspect_variable", name="place")  # It must not fall to the notebook that is left.
        assert (gone.failed, "no longer paired" in gone.text, "'first'" in gone.text) == (True, True, False)


def test_the_link_is_private_and_ends_with_the_pairing(outside, kernel, state):
    [file] = (state / "ipy_agent" / "pairs").iterdir()
    address = json.loads(file.read_text())["address"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, Path(address).parent)] == [0o600, 0o700]
    with pytest.raises(AuthenticationError):
        Client(address, authkey=b"made up")
    assert not outside.call("kernel_note").failed

    assert "Pairing has ended" in kernel.run("%agent /pair off").text
    assert not file.exists()
    assert eventually(lambda: not os.path.lexists(address))
    assert eventually(lambda: "ipy_agent pair" not in kernel.value("str(__import__('threading').enumerate())"))
    assert "no longer paired" in outside.call("kernel_note").text


def test_a_pairing_of_another_machine_that_shares_the_home_is_left_alone(outside, kernel, state):
    [ours] = (state / "ipy_agent" / "pairs").iterdir()
    theirs = ours.with_name("another-machine-0a1b2c3d.json")
    theirs.write_bytes(ours.read_bytes())
    kernel.run("%agent /pair off\n%agent /pair")
    assert len(outside.call("list_notebooks").text.splitlines()) == 1
    theirs.unlink()
