"""The panel's kernel side, driven with the messages that its page sends."""

import json
import os
from pathlib import Path

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from ipy_agent import AgentError
from tests.support.model_server import calls, fails, hangs, says
from tests.support.page import Page


@pytest.fixture
def page(warm_kernel):
    warm_kernel.run("%config Agent.mode = 'auto'")
    return Page(warm_kernel)


def test_outside_a_notebook_the_panel_says_what_to_use_instead(agent):
    with pytest.raises(AgentError, match="needs a notebook"):
        agent.panel()


def test_a_notebook_that_shows_the_panel_runs_headless(server, tmp_path, monkeypatch):
    for name, value in server.env().items():
        monkeypatch.setenv(name, value)
    server.script(says("Answered headless."))
    cells = [new_code_cell(source) for source in ["%load_ext ipy_agent", "%agent /panel", "%agent Hello"]]
    notebook = NotebookClient(new_notebook(cells=cells), resources={"metadata": {"path": tmp_path}}).execute()
    assert "Answered headless." in notebook.cells[1].outputs[-1].data["text/html"]


def test_over_plain_widget_messages_it_shows_earlier_turns_and_keeps_a_transcript_in_the_output(warm_kernel, server):
    server.script(says("First answer."), calls("insert_cell", source="print(6 * 7)"), says("Second answer."))
    warm_kernel.run("%config Agent.mode = 'auto'\n%agent First prompt")
    page = Page(warm_kernel, "comm")
    assert "First prompt" in page.html
    assert "First answer." in page.html
    page.say("Second prompt")
    assert "42</pre>" in page.html
    copies = [content["data"]["text/html"] for content in page.others if "transient" in content]
    assert "Second answer." in copies[-1]
    again = Page(warm_kernel)
    assert (again.id, again.entries) == (page.id, page.entries)


@pytest.mark.parametrize("route", ["control", "comm"])
def test_the_users_thread_prints_under_its_own_cell_all_through_a_turn(warm_kernel, server, route):
    page = Page(warm_kernel, route)
    server.script(calls("insert_cell", source="time.sleep(0.2)"), calls("run_python", code="time.sleep(0.1)"))
    server.script(says("Done."))
    thread = """
import threading, time
stop, printed = threading.Event(), []
def count():
    while not stop.wait(0.01):
        print("line", flush=True)
        printed.append(1)
    print(f"{len(printed)} in all", flush=True)
threading.Thread(target=count).start()
"""
    cell = warm_kernel.client.execute(thread)
    page.say("--mode auto Go.")
    server.script(calls("run_python", code="stop.set()"), says("Done."))
    page.say("--mode auto Stop it.")
    page.until(lambda: "in all" in "".join(page.printed.values()))
    *lines, total = page.printed[cell].splitlines()
    assert total == f"{len(lines)} in all"
    assert not any("line" in result.text for result in server.requests[-1].results)


def test_the_agents_code_waits_for_the_users_cell_and_outlives_its_failure(page, server, tmp_path):
    code = "import threading; print('main', threading.current_thread() is threading.main_thread(), finished)"
    server.script(calls("run_python", code=code), says("Done."))
    cell = "import os, time\nprint('begun', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)"
    page.kernel.client.execute(f"{cell}\nfinished = True\n1 / 0", stop_on_error=True)
    page.until(lambda: any("begun" in content.get("text", "") for content in page.others))
    page.send("send", text="Stopped while it waits")
    page.until(lambda: page.state.get("held"))
    page.send("stop")
    page.until(lambda: not page.state["busy"] or "Interrupted" in page.html)
    page.rest()
    page.send("send", text="Go")
    page.until(lambda: page.state.get("held"))
    (tmp_path / "go").touch()
    page.rest()
    assert "main True True" in server.requests[-1].results[-1].text
    assert [content["ename"] for content in page.others if "ename" in content] == ["ZeroDivisionError"]


def test_stop_ends_the_turn_even_where_the_code_swallows_the_interrupt(page, server):
    code = "import time\ntry:\n    print('asleep'.upper())\n    time.sleep(600)\nexcept KeyboardInterrupt:\n    pass"
    server.script(calls("run_python", code=code), calls("run_python", code="input()"), says("Going on."))
    page.send("send", text="Sleep")
    page.until(lambda: "ASLEEP" in page.html)
    page.send("stop")
    page.rest()
    assert len(server.requests) == 1
    page.say("Next")
    assert "StdinNotImplementedError" in server.requests[-1].results[-1].text
    assert "Going on." in page.html


def test_a_queued_command_waits_for_the_turns_end_and_a_withdrawn_message_is_never_sent(page, server):
    page.say("/mode ask")
    server.script(calls("run_python", code="1"), says("One."), says("Two."))
    page.send("send", text="Begin")
    page.until(lambda: page.state.get("question"))
    for text in ["withdrawn", "steer", "/mode edits", "later"]:
        page.send("send", text=text)
    page.until(lambda: len(page.state.get("queue", ())) == 4)
    page.send("withdraw", id=page.state["queue"][0]["id"])
    page.send("answer", id=page.state["question"]["id"], choice="approve", text="")
    page.rest()
    assert ["steer" in request.raw for request in server.requests] == [False, True, True]
    assert ['"later"' in request.raw for request in server.requests] == [False, False, True]
    assert "withdrawn" not in server.requests[-1].raw
    assert page.html.index("One.") < page.html.index("/mode edits") < page.html.index("Two.")
    assert page.state["mode"] == "edits"


def test_failures_show_once_and_a_typed_key_is_never_shown(page, server):
    server.script(fails(401, "bad key"))
    page.say("Hello")
    assert page.html.count("ipa-failure") == 1
    assert "<code>/setkey anthropic</code>" in page.html
    page.say("/setkey groq gsk_0123456789abcdefghij")
    assert "Saved the groq key" in page.html
    for line in ("%agent /setkey groq", "--mode ask /setkey groq", "/setky groq"):
        page.say(f"{line} odd-0123456789")
    assert "0123456789" not in json.dumps(page.heard)
    assert len(server.requests) == 1


def test_a_message_sent_during_a_cells_turn_comes_back_and_stop_leaves_that_turn_alone(page, server):
    server.script(hangs())
    page.kernel.client.execute("%agent From a cell", stop_on_error=False)
    page.until(server.hanging.is_set)
    page.send("stop")
    page.send("send", text="Me too")
    page.until(lambda: page.heard[-1]["kind"] == "returned")
    assert page.heard[-1]["texts"] == ["Me too"]
    assert "From a cell" in page.html
    assert server.hanging.is_set()
    page.kernel.manager.interrupt_kernel()
    page.until(lambda: "Interrupted" in page.html)


def test_unloading_in_mid_turn_ends_the_turn_and_leaves_nothing_in_the_kernel(page, server):
    server.script(hangs())
    page.send("send", text="Think")
    page.until(server.hanging.is_set)
    assert page.kernel.run("%unload_ext ipy_agent").ok
    assert server.abandoned.wait(60)
    handlers = "[*get_ipython().kernel.shell_handlers, *get_ipython().kernel.control_handlers]"
    assert not [name for name in page.kernel.value(handlers) if "ipy_agent" in name]


def test_the_traffic_for_a_message_does_not_grow_with_the_history(page):
    def traffic():
        page.heard.clear()
        page.say("/mode")
        return len(json.dumps(page.heard))

    traffic()
    early = traffic()
    for _ in range(30):
        traffic()
    assert traffic() < early * 1.05


@pytest.mark.parametrize(
    ("path", "choice", "text", "written", "asks_again"),
    [
        ("a.txt", "decline", " Yes", False, True),
        ("a.txt", "always", "", True, False),
        (".env", "always", "", True, True),  # Its question has a warning, so it offers no Always.
    ],
)
def test_an_answer_means_no_more_than_the_button_that_was_pressed(
    warm_kernel, server, tmp_path, path, choice, text, written, asks_again
):
    page = Page(warm_kernel)
    server.script(calls("write_file", path=path, content="a"), calls("write_file", path="b.txt", content="b"))
    server.script(says("Done."))
    page.send("send", text="Go")
    question = page.question()
    page.send("answer", id="stale", choice="approve", text="")
    page.send("answer", id=question["id"], choice=choice, text=text)
    if asks_again:
        page.send("answer", id=page.question()["id"], choice="decline", text="")
    page.rest()
    assert ((tmp_path / path).exists(), (tmp_path / "b.txt").exists()) == (written, not asks_again)


@pytest.mark.parametrize(("answers", "size"), [(1600, 1), (21, 1_000_000)], ids=["entries", "characters"])
def test_the_oldest_entries_leave_a_full_transcript_which_says_so(page, tmp_path, answers, size):
    lines = [{"version": 1}, {"origin": {"workspace": str(tmp_path.resolve())}}]
    for number in range(answers):
        lines += [{"prompt": {"text": f"Question {number}."}}, {"reply": {"text": f"    {'a' * size}"}}]
    log = Path(os.environ["XDG_STATE_HOME"], "ipy_agent/conversations/long.jsonl")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    page.say("/resume 1")
    assert "Question 0.</span>" not in page.html
    assert f"Question {answers - 1}.</span>" in page.html
    assert len(page.entries) <= 3000
    assert len(page.html) <= 20_000_000
    assert page.state["trimmed"]
    page.say("/reset")
    assert not page.state["trimmed"]


def test_mentions_offer_variables_then_files_quoted_where_they_must_be(page, tmp_path):
    page.kernel.run("import json as daemon\ndata, _hidden = [1], 1")
    (tmp_path / "Data sets").mkdir()
    for name in ["data.csv", ".dotted", "Data sets/a.csv"]:
        (tmp_path / name).touch()
    assert page.offers("da") == ["@data", '@"Data sets/', "@data.csv"]
    assert page.offers("Data sets/") == ['@"Data sets/a.csv"']
    assert not {"@_hidden", "@.dotted"} & set(page.offers(""))
    assert page.offers("absent/") == page.offers("\0/") == []
