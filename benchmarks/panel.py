"""The chat panel in Chromium: the delay of typing and the traffic of a turn, and how soon Stop ends a turn."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Row
from tests.support.chat import Chat
from tests.support.lab import Jupyter, Tab, browser_profile, write_notebook
from tests.support.model_server import ModelServer, calls, says

MESSAGES = 500
ANSWER = "Prices **rose** in March.\n\n| month | price |\n| - | - |\n| 3 | 2.5 |\n\n```python\nsales.describe()\n```"
# Each shows "RUNNING" once it is under way. The commands and code spell it in lower case, since they are shown too.
ENDLESS_STEPS = {
    "a stream": says("RUNNING " * 2000, delay=0.05),
    "a command": calls("run_command", command="echo running | tr a-z A-Z; sleep 600"),
    "Python": calls("run_python", code="print('running'.upper())\nwhile True: pass"),
}
# Records the time from each key press to the end of the frame that shows it.
WATCH_KEYS = """(box) => {
    window.delays = [];
    box.onkeydown = ({ timeStamp }) =>
        requestAnimationFrame(() => setTimeout(() => delays.push(performance.now() - timeStamp)));
}"""
# Adds up our messages that the kernel sends.
COUNT_BYTES = """window.bytes = 0;
    kernel.iopubMessage.connect((_, { content }) => {
        if (content.comm_id === "ipy_agent") window.bytes += JSON.stringify(content).length;
    });"""
# Clicks Stop, and waits for the button to hide, which it does when the turn has ended.
TIME_STOP = """(stop) => new Promise((done) => {
    const start = performance.now();
    new MutationObserver(() => stop.hidden && done(performance.now() - start)).observe(stop, { attributes: true });
    stop.click();
})"""


def panel() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as home, Jupyter(home) as jupyter, ModelServer() as server:
        file = jupyter.new_folder() / "chat.ipynb"
        write_notebook(file, ["%agent /panel"])
        with browser_profile(1280, 720) as browser:
            tab = Tab(browser, jupyter, file)
            tab.use_model(server)
            tab.js(COUNT_BYTES)
            tab.run("c0")
            chat = Chat(tab, server)
            chat.button("Dock").click()
            yield from _typing_and_traffic(chat, "at first")
            for name, step in ENDLESS_STEPS.items():
                delays = [_stop_delay(chat, step) for _ in range(5)]
                yield Row(f"Stop, {name}", median(delays), "{:.0f} ms", f"worst of 5: {max(delays):.0f} ms")
            _resume_long_conversation(chat)
            yield from _typing_and_traffic(chat, f"after {MESSAGES} messages")


def _typing_and_traffic(chat: Chat, when: str) -> Iterator[Row]:
    _bytes_for_a_turn(chat)  # A conversation's first turn shows extra notices, so it is not counted.
    chat.box.evaluate(WATCH_KEYS)
    chat.box.press_sequentially("the quick brown fox " * 5, delay=40)
    yield Row(f"from a key to its frame, {when}", median(chat.page.evaluate("delays")), "{:.0f} ms")
    yield Row(f"traffic for one turn, {when}", _bytes_for_a_turn(chat), "{:,} B")


def _bytes_for_a_turn(chat: Chat) -> int:
    last_word = f"end{time.monotonic_ns()}"
    chat.server.script(says(f"{ANSWER}\n\n{last_word}"))
    chat.page.evaluate("window.bytes = 0")
    chat.say("And April?")
    chat.rests(last_word)
    return chat.page.evaluate("bytes")


def _stop_delay(chat: Chat, step: object) -> float:
    chat.server.script(step)
    chat.say("Go on")
    chat.log.locator(".ipa-entry:last-child", has_text="RUNNING").wait_for()
    return chat.button("Stop").evaluate(TIME_STOP)


def _resume_long_conversation(chat: Chat) -> None:
    """Write a conversation log in its stored format, and have the panel bring it back."""
    lines = [{"version": 1}, {"origin": {"workspace": str(chat.tab.folder.resolve())}}]
    for number in range(MESSAGES // 2):
        lines += [{"prompt": {"text": f"Question {number}"}}, {"reply": {"text": ANSWER}}]
    state = Path(chat.tab.quietly("print(__import__('os').environ['XDG_STATE_HOME'])"))
    (state / "ipy_agent/conversations/long.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    chat.say("/resume 1")
    chat.tab.until(lambda: chat.log.locator(".ipa-entry").count() >= MESSAGES)
    chat.rests(f"Question {MESSAGES // 2 - 1}")
