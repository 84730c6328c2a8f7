"""The chat panel in a real page. Opening one is slow, so most of these share a JupyterLab tab."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import Tab, text_of, write_notebook
from tests.support.model_server import ModelServer, calls, hangs, reply, says

pytestmark = pytest.mark.timeout(300)

DATA = "import pandas as pd\nsales = pd.DataFrame({'region': ['n', 's'], 'price': [1.5, 2.0]})"
UNTIL_RELEASED = "import os, time\nprint('mine')\nwhile not os.path.exists('release'): time.sleep(0.02)"


@pytest.fixture(scope="module")
def shared_chat(jupyter, browser):
    file = jupyter.new_folder() / "analysis.ipynb"
    write_notebook(file, [DATA, "%agent /panel"])
    (file.parent / "sales notes.txt").write_text("March was a short month.")
    browser.grant_permissions(["clipboard-read", "clipboard-write"])
    with ModelServer() as server:
        tab = Tab(browser, jupyter, file)
        tab.use_model(server, "ask")
        tab.run("c0", "c1")
        yield Chat(tab, server)
        tab.page.close()


@pytest.fixture
def chat(shared_chat):
    shared_chat.say("/reset")
    shared_chat.rests("Started a new conversation")
    (shared_chat.tab.folder / "release").unlink(missing_ok=True)
    yield shared_chat
    assert not shared_chat.server.refusals


def test_the_keyboard_completes_sends_and_recalls_and_never_reaches_the_notebook(chat):
    keys, cells = chat.page.keyboard, chat.tab.cells()
    chat.server.script(says("A summary."), says("Noted."))
    chat.button("Summarise sales").press("Enter")
    chat.rests("A summary.")
    expect(chat.box).to_be_focused()
    expect(chat.root.get_by_text("The oldest messages have left the screen")).to_be_hidden()

    keys.type("ab dd @sal")
    expect(chat.root.get_by_role("listbox").get_by_role("option")).to_have_text(
        ["@sales DataFrame", '@"sales notes.txt" file']
    )
    keys.press("Tab")
    keys.press("Shift+Enter")
    keys.type("@sal")
    chat.sees("notes.txt")
    for key in ["ArrowDown", "Enter"]:
        keys.press(key)
    typed = 'ab dd @sales \n@"sales notes.txt"'
    expect(chat.box).to_have_value(f"{typed} ")
    keys.press("Enter")
    chat.rests("Noted.")
    assert "March was a short month." in chat.server.requests[-1].raw
    keys.press("ArrowUp")
    expect(chat.box).to_have_value(typed)

    chat.say("%agent /cost")
    expect(chat.log.locator(".ipa-user").last).to_have_text("You: /cost")
    chat.box.fill("/hel")
    keys.press("Enter")
    keys.press("Enter")
    chat.rests("What it does")
    chat.button("Send").focus()
    for key in ["a", "b", "d", "d", "m", "x", "Control+Enter", "Escape"]:
        keys.press(key)
    assert chat.tab.cells() == cells


def test_answers_are_rich_and_can_run_no_script_and_fetch_nothing(chat):
    trap = f"{chat.server.url}/trap"
    hostile = (
        f"<img src={trap} onerror=window.ran=1><script>window.ran=1</script> ![a]({trap}) [b](javascript:window.ran=1) "
        rf"$\href{{javascript:window.ran=1}}{{c}}$ $\style{{background:url({trap})}}{{d}}$"
    )
    (chat.tab.folder / "page.html").write_text(hostile)
    answer = f"$5 and $10, $x^2$\n\n| a |\n| - |\n| 1 |\n\n```python\nimport math\n```\n\n{hostile}\n\nThe end."
    chat.set_mode("auto")
    chat.server.script(
        calls("read_file", path="page.html"),
        calls("update_todos", todos=[{"text": hostile, "status": "in_progress"}]),
        calls("insert_cell", source="sales.plot();"),
        reply(answer, thinking=hostile, delay=0.01),
    )
    chat.say(hostile)
    chat.rests("The end.")

    chat.sees("$5 and $10")
    expect(chat.log.locator("mjx-container")).to_have_count(1)
    expect(chat.log.get_by_role("cell")).to_have_text("1")
    expect(chat.log.locator(".ipa-answer pre .kn")).to_have_text("import")
    assert chat.log.locator("img").evaluate_all("(all) => all.map((img) => img.naturalWidth > 100)") == [True]
    expect(chat.root.locator("header")).to_contain_text(re.compile(r"\d+%\s*\$0\.\d+.*0/1"))
    assert not chat.log.locator("a, script, details[open]").count()
    assert not chat.page.evaluate("window.ran")
    home = chat.page.url.partition("/lab/")[0]
    assert [url for url in chat.tab.requested if not url.startswith((home, "blob:", "data:"))] == []

    chat.button("Copy").click()
    chat.sees("Copied")
    assert chat.page.evaluate("navigator.clipboard.readText()") == "import math"
    chat.button("Insert as cell").click()
    assert chat.tab.sources()[-2:] == ["sales.plot();", "import math"]
    chat.button("Undo").click()
    chat.tab.until(lambda: "sales.plot();" not in chat.tab.sources())
    expect(chat.button("Stop")).to_be_hidden()


def test_an_approval_shows_exactly_what_will_happen_and_a_stale_click_approves_nothing(chat):
    folder, question = chat.tab.folder, chat.root.get_by_role("group", name="The agent asks")
    chat.set_mode("ask")
    chat.server.script(
        calls("run_command", command="touch first"),
        calls("run_command", command="touch second"),
        calls("write_file", path="third", content="one\n"),
        calls("write_file", path="fourth", content="two\n"),
        says("All asked."),
    )
    chat.say("Go")
    expect(question.locator("pre")).to_have_text("touch first")
    expect(chat.button("Approve")).to_be_enabled()
    stale = chat.button("Approve").element_handle()
    chat.page.keyboard.press("Control+k")
    expect(chat.button("Approve")).to_be_focused()
    chat.page.keyboard.press("Enter")
    expect(question.locator("pre")).to_have_text("touch second")
    stale.evaluate("(button) => button.click()")
    question.get_by_label("What to do instead").fill("Write a file.")
    chat.button("Decline").click()
    expect(question.locator("pre")).to_have_text("+one")
    chat.button("Always").click()
    chat.rests("All asked.")

    assert [(folder / name).exists() for name in ["first", "second", "third", "fourth"]] == [True, False, True, True]
    assert "declined, and said: Write a file." in chat.server.requests[-3].results[-1].text
    colours = "(cards) => cards.slice(0, 2).map((card) => getComputedStyle(card).borderLeftColor)"
    assert len(set(chat.log.locator(".ipa-call").evaluate_all(colours))) == 2


def test_the_kernel_stays_free_and_stop_ends_only_the_agents_work(chat):
    tab, server = chat.tab, chat.server
    chat.set_mode("auto")
    server.script(hangs())
    chat.say("Think")
    tab.until(server.hanging.is_set)
    assert "middle of a turn" in text_of(tab.run(tab.append("%agent Me too")))
    mine = tab.append(UNTIL_RELEASED)
    tab.start(mine)
    tab.until(lambda: "mine" in text_of(tab.cell(mine)))
    chat.say("Never sent")
    chat.sees("Queued")
    chat.button("Stop").click()
    tab.until(server.abandoned.is_set)
    (tab.folder / "release").touch()
    tab.finish()
    chat.rests("Interrupted")
    expect(chat.box).to_have_value("Never sent")
    assert text_of(tab.cell(mine)) == "mine\n"

    for number, step in enumerate(
        [
            calls("run_command", command="echo live$((1+0)); sleep 600"),
            calls("run_python", code="print('live' + '2'); time.sleep(600)"),
        ],
        1,
    ):
        server.script(step)
        chat.say("Wait")
        expect(chat.log.locator(".ipa-running .ipa-output")).to_contain_text(f"live{number}")
        chat.button("Stop").click()
        expect(chat.log.get_by_role("img", name="interrupted")).to_have_count(number)
        expect(chat.button("Stop")).to_be_hidden()

    server.script(calls("insert_cell", source="print(input('Name? ') * 2)"), says("Both heard."), says("From a cell."))
    chat.say("Ask me")
    tab.page.locator(".jp-Stdin-input").wait_for()
    chat.say("Also this")
    chat.sees("Queued")
    tab.page.locator(".jp-Stdin-input").fill("Ada")
    tab.page.keyboard.press("Enter")
    chat.rests("Both heard.")
    assert "Also this" in server.requests[-1].raw
    assert "AdaAda" in text_of(tab.cells()[-1])
    assert text_of(tab.cell(mine)) == "mine\n"
    tab.run(tab.append("%agent And now?"))
    chat.sees("And now?")
    chat.sees("From a cell.")
    assert "Both heard." in text_of(tab.run(tab.append("%agent /history")))


@pytest.mark.slow
def test_it_docks_follows_the_theme_survives_a_reload_and_leaves_a_transcript(open_notebook, server, jupyter):
    tab = open_notebook("%agent /panel", mode="ask")
    chat = Chat(tab, server)
    tab.run("c0", "c0")
    chat.button("Dock").click()
    expect(tab.page.locator("#jp-right-stack .ipa-chat")).to_be_visible()
    brightness = "(chat) => Number(getComputedStyle(chat).backgroundColor.match(/\\d+/)[0])"
    assert chat.root.evaluate(brightness) > 200
    tab.js("await jupyterapp.commands.execute('apputils:change-theme', { theme: 'JupyterLab Dark' })")
    tab.until(lambda: chat.root.evaluate(brightness) < 60)
    tab.js("await jupyterapp.commands.execute('apputils:change-theme', { theme: 'JupyterLab Light' })")

    server.script(reply("Before the reload.", [("insert_cell", {"source": "6 * 7"})]), says("After the reload."))
    chat.say("Work it out")
    chat.button("Approve").wait_for()
    chat.root.evaluate("(chat) => chat.style.width = '320px'")
    cut_off = """(chat) => [...chat.querySelectorAll("button, select, input, textarea")]
        .filter((part) => part.getBoundingClientRect().right > chat.getBoundingClientRect().right).length"""
    assert chat.root.evaluate(cut_off) == 0
    tab.reload()  # with nothing saved
    chat.sees("Before the reload.")
    chat.button("Approve").click()
    chat.rests("After the reload.")
    assert text_of(tab.cells()[-1]) == "42"

    chat.button("Undock").click()
    expect(tab.page.locator(".jp-OutputArea .ipa-chat")).to_be_visible()
    saved = tab.save()
    nbformat.validate(saved)
    (output,) = saved.cells[0].outputs
    assert output.data.keys() == {"application/vnd.ipy-agent.panel+json", "text/html", "text/plain"}
    assert output.data["application/vnd.ipy-agent.panel+json"]["version"] == 1
    assert re.search("Work it out.*6.*7.*After the reload", output.data["text/html"], re.DOTALL)
    jupyter.end_kernels()
    transcript = tab.page.locator(".ipy-agent-transcript")
    expect(transcript).to_contain_text("After the reload.")
    tab.js("await panel.context.revert()")
    expect(transcript).to_contain_text("Work it out")
    expect(chat.root).to_have_count(0)


@pytest.mark.slow
def test_without_the_extension_it_is_a_widget_that_asks_with_the_same_card(open_notebook, server):
    tab = open_notebook("%agent /panel", mode="ask")
    tab.page.route("**/ipy-agent/**", lambda route: route.abort())
    tab.reload()
    tab.run("c0")
    chat = Chat(tab, server)
    server.script(reply(calls=[("insert_cell", {"source": f"print(6 * {n})"}) for n in (7, 8)]), says("Both ran."))
    chat.sees("ipy-agent setup")
    chat.say("Multiply")
    chat.button("Approve all").click()
    chat.rests("Both ran.")
    assert ["42" in result.text for result in server.requests[-1].results] == [True, False]
    chat.say("/setkey groq")
    expect(chat.root.get_by_label("API key")).to_be_focused()
    tab.page.keyboard.type("gsk_0123456789abcdefghij\n")
    chat.rests("Saved the groq key")
    state = tab.quietly("import ipywidgets; print(ipywidgets.Widget.get_manager_state())")
    assert "panel_id" in state
    assert "gsk_0123456789" not in state + tab.page.content() + str(tab.save())
