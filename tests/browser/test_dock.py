"""Starting with no cell, and the one docked chat, in the default mode."""

import base64
import io
import shutil

import nbformat
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.chat import Chat
from tests.support.lab import Tab, text_of, write_notebook
from tests.support.model_server import API_KEY, calls, hangs, says

pytestmark = pytest.mark.timeout(300)

SLOW = "import time\nprint('begun', flush=True)\ntime.sleep(600)"
HIDE_THE_PACKAGE = """
class Hide:
    def find_spec(name, *_):
        if name == "ipy_agent":
            raise ModuleNotFoundError(f"No module named {name!r}")
__import__("sys").meta_path.insert(0, Hide)
"""
GIVE_FILE = """(box, [kind, name, data]) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0))], name));
    const how = { bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer };
    box.dispatchEvent(kind === "paste" ? new ClipboardEvent(kind, how) : new DragEvent(kind, how));
}"""


def cell(source):
    return calls("insert_cell", source=source)


def turn(chat, prompt, source):
    """A turn of one approved cell."""
    chat.server.script(cell(source), says(answer := f"Did {len(chat.server.requests)}."))
    chat.say(prompt)
    chat.button("Approve").click()
    chat.rests(answer)


def test_one_click_reaches_the_first_prompt_and_buttons_ask_about_cells_and_mend_them(open_notebook, server):
    tab = open_notebook("rate = 5", "total = rate * hours", mode="ask", load=False)
    names = tab.quietly("print(dir())")
    tab.run("c0", "c1")
    server.script(calls("edit_cell", cell_id="c1", source="total = rate * 8"), says("Mended."))
    tab.button("Fix with agent").click()
    chat = Chat(tab, server)
    chat.button("Approve").click()
    chat.rests("Mended.")
    assert "name 'hours' is not defined" in server.requests[0].raw
    expect(tab.button("Fix with agent")).to_have_count(0)

    server.script(says("Both are fine."))
    tab.node("c0").locator(".jp-InputPrompt").click()
    tab.page.keyboard.press("Shift+ArrowDown")
    tab.button("Ask agent").click()
    expect(chat.root.get_by_role("list", name="Attached").get_by_role("listitem")).to_have_count(2)
    expect(chat.box).to_be_focused()
    tab.page.keyboard.type("Are these right?\n")
    chat.rests("Both are fine.")
    assert "rate = 5" in server.requests[-1].raw.partition("Mended.")[2]

    chat.button("Hide the chat").click()
    expect(chat.root).to_be_hidden()
    tab.button("Agent").click()
    expect(chat.box).to_be_focused()
    saved = tab.save().cells
    assert [(cell.source, cell.execution_count) for cell in saved] == [("rate = 5", 1), ("total = rate * 8", 3)]
    added = set(eval(tab.quietly("print(dir())"))) - set(eval(names))
    assert {name for name in added if not name.startswith("_")} == {"rate", "total"}


@pytest.mark.slow
def test_a_kernel_without_the_package_says_what_to_install_and_later_set_up_still_counts(open_notebook, server):
    tab = open_notebook("%env IPY_AGENT_SHARE=schema\n%load_ext ipy_agent", mode="ask", load=False)
    tab.quietly(HIDE_THE_PACKAGE)
    chat = Chat(tab, server)
    tab.node("c0").locator(".cm-content").click()
    tab.page.keyboard.press("Control+k")
    chat.sees("This kernel lacks the package ipy-agent")
    chat.say("Kept for later")
    expect(chat.box).to_have_value("Kept for later")
    tab.quietly("del __import__('sys').meta_path[0]")
    chat.button("Try again").click()
    chat.sees("What shall we look at?")
    assert "already loaded" not in text_of(tab.run("c0"))
    chat.say("/share")
    chat.rests("Sharing is schema")


@pytest.mark.slow
def test_the_chat_follows_the_notebook_in_front_and_says_when_another_waits(open_notebook, server):
    tab = open_notebook("first = 1", mode="ask", load=False)
    write_notebook(tab.folder / "other.ipynb", ["other = 1"])
    chat, dock = Chat(tab, server).open(), tab.page.locator(".ipy-agent-dock")
    server.script(cell("'in the first'"))
    chat.say("One")
    tab.card.wait_for()
    chat.box.fill("A draft for the first")
    chat.button("Hide the chat").click()
    expect(tab.page.locator(".jp-NotebookPanel").get_by_role("button", name="Approve")).to_be_in_viewport()

    tab.open_beside("other.ipynb")
    tab.use_model(server, "ask", load=False)
    expect(tab.page.get_by_text("analysis.ipynb waits for your answer.").locator("visible=true")).to_be_in_viewport()
    chat.open()
    expect(dock.locator(".ipa-notebook-name")).to_have_text("other.ipynb")
    expect(dock).to_contain_text("analysis.ipynb waits for your answer.")
    expect(chat.box).to_have_value("")
    turn(chat, "Two", "'in the other'")
    assert [cell.source for cell in tab.save().cells] == ["other = 1", "'in the other'"]

    server.script(says("First done."))
    dock.get_by_role("button", name="Show").click()
    expect(dock.locator(".ipa-notebook-name")).to_have_text("analysis.ipynb")
    expect(chat.box).to_have_value("A draft for the first")
    chat.button("Approve").click()
    chat.rests("First done.")
    assert [cell.source for cell in tab.save().cells] == ["first = 1", "'in the first'"]


@pytest.mark.slow
def test_a_copy_of_a_notebook_has_a_chat_of_its_own(open_notebook, server):
    tab = open_notebook("%agent /panel", mode="ask")
    chat = Chat(tab, server)
    tab.run("c0")
    turn(chat, "In the original", "1")
    tab.save()
    shutil.copy(tab.file, tab.folder / "copy.ipynb")
    tab.open_beside("copy.ipynb")
    tab.use_model(server, "ask", load=False)
    expect(tab.node("c0").locator(".ipy-agent-transcript")).to_contain_text("In the original")
    tab.button("Open the chat").click()
    turn(chat, "In the copy", "2")
    assert "In the original" not in server.requests[-1].raw
    assert [cell.source for cell in tab.save().cells[1:]] == ["1", "2"]
    tab.switch_to("analysis.ipynb")
    assert [cell.source for cell in tab.save().cells[1:]] == ["1"]


@pytest.mark.slow
def test_after_reopening_cells_land_below_what_they_need_and_a_running_turn_can_be_stopped(
    open_notebook, jupyter, browser, server
):
    tab = open_notebook("import math", "data = [1, 2]", "data.append(3)", "unrelated = 1", mode="ask")
    tab.run("c0", "c1", "c2", "c3")
    tab.save()
    tab.page.close()
    tab = Tab(browser, jupyter, tab.file)
    chat = Chat(tab, server).open()
    turn(chat, "With nothing selected", "len(data)")
    tab.node("c0").locator(".jp-InputPrompt").click()
    turn(chat, "With the first selected", "sum(data)")
    assert [cell.source for cell in tab.save().cells[2:]] == [
        "data.append(3)",
        "sum(data)",
        "unrelated = 1",
        "len(data)",
    ]

    server.script(cell(SLOW))
    chat.say("Sleep")
    chat.button("Approve").click()
    tab.until(lambda: "begun" in "".join(map(text_of, tab.cells())))
    tab.page.close()
    tab = Tab(browser, jupyter, tab.file)
    chat = Chat(tab, server)
    chat.sees("Sleep")
    chat.button("Stop").click()
    chat.rests("Interrupted")
    (stopped,) = [cell for cell in tab.save().cells if cell.source == SLOW]
    assert "KeyboardInterrupt" in text_of(stopped)


@pytest.mark.slow
def test_after_a_restart_the_chat_offers_to_go_on_and_a_save_keeps_the_transcript(open_notebook, server):
    tab = open_notebook("%agent /panel", mode="ask")
    chat = Chat(tab, server)
    tab.run("c0")
    turn(chat, "Before the restart", "1")
    tab.js("await panel.sessionContext.restartKernel()")
    tab.use_model(server, "ask", load=False)
    chat.open()
    chat.button("Go on with the conversation").wait_for()
    saved = tab.save()
    nbformat.validate(saved)
    assert "Before the restart" in saved.cells[0].outputs[0].data["text/html"]
    chat.button("Go on with the conversation").click()
    chat.rests("Brought back 1 prompt")

    tab.js("await panel.sessionContext.restartKernel()")
    chat.sees("The kernel has stopped")
    tab.use_model(server, "ask", load=False)
    chat.button("Go on with the conversation").click()
    expect(chat.root.get_by_text("The kernel has stopped")).to_be_hidden()
    turn(chat, "After it", "2")
    assert "Before the restart" in server.requests[-1].raw


@pytest.mark.slow
def test_small_things_in_the_chat_are_as_users_expect(open_notebook, server):
    tab = open_notebook("x = 1", mode="ask")
    chat, keys = Chat(tab, server).open(), tab.page.keyboard
    mode = chat.root.get_by_label("Mode", exact=True)
    for key in ["ArrowDown", "a"]:
        mode.focus()
        keys.press(key)
        keys.press("Escape")
    expect(mode).to_have_value("ask")

    server.script(hangs())
    chat.say("Think")
    tab.until(server.hanging.is_set)
    for text in ["First queued", "Second queued"]:
        chat.say(text)
        chat.sees(text)
    tab.command("notebook:interrupt-kernel")
    chat.rests("Interrupted")
    expect(chat.box).to_have_value("First queued")
    tab.reload()
    expect(chat.box).to_have_value("First queued")
    expect(chat.root.get_by_role("listitem").filter(has_text="Not sent")).to_contain_text("Second queued")

    wide = "| " + " | ".join(f"column{n}" for n in range(14)) + " |\n" + "| - " * 14 + "|\n" + "| 1 " * 14 + "|"
    server.script(cell("x = 2"), says(wide))
    chat.say("Change it")
    tab.card.get_by_label("What to do instead").fill("Leave x alone.")
    keys.press("Enter")
    chat.rests("column13")
    expect(chat.log.get_by_text("You said: Leave x alone.")).to_be_visible()
    assert "\n" not in chat.box.input_value()
    last_column = chat.log.get_by_role("columnheader").last
    last_column.scroll_into_view_if_needed()
    expect(last_column).to_be_in_viewport(ratio=0.95)
    assert tab.quietly("print(__import__('ipy_agent').current().mode)") == "ask"

    tab.set_source("c0", "x = 'saved from the chat'")
    chat.box.press("Control+s")
    tab.until(lambda: "saved from the chat" in tab.file.read_text())
    expect(chat.box).to_be_focused()
    chat.box.press("Escape")
    tab.until(lambda: tab.js("return panel.content.node.contains(document.activeElement)"))


@pytest.mark.slow
def test_pasted_and_dropped_files_are_attached_and_overwrite_nothing(open_notebook, server):
    tab = open_notebook("", mode="ask")
    chat, picture = Chat(tab, server).open(), io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(picture, "PNG")
    (tab.folder / "attachments").mkdir()
    (tab.folder / "attachments" / "my table.csv").write_text("mine")
    table = b"region,price\n" + b"north,1.5\n" * 1_200_000  # more than Jupyter's server takes in one message
    for kind, name, data in [
        ("paste", "image.png", picture.getvalue()),
        ("drop", "my table.csv", table),
        ("drop", "no.txt", b"no"),
    ]:
        chat.box.evaluate(GIVE_FILE, [kind, name, base64.b64encode(data).decode()])
    chat.button("Remove no.txt").click()
    server.script(says("I see both."))
    chat.say("What are these?")
    chat.rests("I see both.")
    assert "north | 1.5" in server.requests[0].raw
    assert "image/png" in server.requests[0].raw
    saved = {file.name: file.read_bytes() for file in (tab.folder / "attachments").iterdir()}
    assert saved == {"image.png": picture.getvalue(), "my table.csv": b"mine", "my table-2.csv": table}


@pytest.mark.slow
@pytest.mark.parametrize("local_model", ["absent", "installed"])
def test_in_notebook_7_the_first_screen_takes_a_key_that_stays_out_of_the_notebook(open_notebook, server, local_model):
    tab = open_notebook("", mode="ask", app="notebook", load=False)
    tab.quietly(
        "import os, sys\ndel os.environ['ANTHROPIC_API_KEY']\nos.environ['XDG_CONFIG_HOME'] = os.path.abspath('c')"
    )
    if local_model == "absent":
        tab.quietly("sys.modules['xllamacpp'] = None")
    else:
        pytest.importorskip("xllamacpp")
    chat = Chat(tab, server).open()
    expect(chat.root).to_be_in_viewport(ratio=0.99)
    chat.sees("Ollama" if local_model == "absent" else "a small model runs on this machine")
    chat.root.get_by_label("API key").click()
    tab.page.keyboard.type(f"{API_KEY}\n")
    chat.rests("Saved the anthropic key")
    expect(chat.root.get_by_label("API key")).to_have_count(0)
    turn(chat, "Multiply", "6 * 7")

    assert sorted(map(text_of, tab.cells())) == ["", "42"]  # No typed letter became a shortcut.
    stored = tab.page.evaluate("dispatchEvent(new Event('pagehide')) && JSON.stringify([sessionStorage, localStorage])")
    assert API_KEY not in stored + tab.page.content() + str(tab.save())


@pytest.mark.slow
def test_with_no_key_the_first_screen_offers_a_running_ollama(open_notebook, server):
    tab = open_notebook("", mode="ask", load=False)
    tab.quietly(f"import os\ndel os.environ['ANTHROPIC_API_KEY']\nos.environ['IPY_AGENT_OLLAMA_URL'] = {server.url!r}")
    tab.quietly("os.environ['XDG_CONFIG_HOME'] = os.path.abspath('c')")
    chat = Chat(tab, server).open()
    chat.button("Use ollama:qwen3").click()
    chat.rests("The model is now")
    turn(chat, "Multiply", "6 * 7")
    assert server.requests[-1].path == "/api/chat"
