"""The panel in Chromium with a scripted model: typing and traffic with a long history, and how soon Stop acts.

Run from the repository: python -m benchmarks.panel
"""

import statistics
import tempfile
import time

from playwright.sync_api import sync_playwright

from tests.support.lab import Jupyter, Tab, launch_chromium, write_notebook
from tests.support.model_server import ModelServer, calls, says

MESSAGES = 500
ANSWER = "Prices **rose** in March.\n\n| month | price |\n| - | - |\n| 3 | 2.5 |\n\n```python\nsales.describe()\n```"
FILL = f"""
from ipy_agent import current
from ipy_agent.core.messages import Prompt, Reply
from ipy_agent.ui.agent import session_of
%unload_ext ipy_agent
for number in range({MESSAGES // 2}):
    session_of(current()).conversation.history.add(Prompt(f"Question {{number}}"))
    session_of(current()).conversation.history.add(Reply({ANSWER!r}))
%load_ext ipy_agent
"""
# From each key to the end of the frame that shows it.
WATCH_KEYS = """(box) => {
    window.delays = [];
    box.onkeydown = ({ timeStamp }) =>
        requestAnimationFrame(() => setTimeout(() => delays.push(performance.now() - timeStamp)));
}"""
COUNT_BYTES = """window.bytes = 0;
    kernel.iopubMessage.connect((_, { content }) => {
        if (content.data?.method) window.bytes += JSON.stringify(content).length;
    });"""
TIME_STOP = """(stop) => new Promise((done) => {
    const start = performance.now();
    new MutationObserver(() => stop.hidden && done(performance.now() - start)).observe(stop, { attributes: true });
    stop.click();
})"""


def say(tab, text):
    tab.page.get_by_role("textbox", name="Message").fill(text)
    tab.page.keyboard.press("Enter")


def typing_delay(tab):
    box = tab.page.get_by_role("textbox", name="Message")
    box.evaluate(WATCH_KEYS)
    box.press_sequentially("the quick brown fox " * 5, delay=40)
    return statistics.median(tab.page.evaluate("delays"))


def traffic(tab, server):
    word = f"end{time.monotonic_ns()}"
    server.script(says(f"{ANSWER}\n\n{word}"))
    tab.page.evaluate("window.bytes = 0")
    say(tab, "And April?")
    tab.page.get_by_text(word).wait_for()
    tab.page.locator(".ipa-stop").wait_for(state="hidden")
    return tab.page.evaluate("bytes")


def stop_delay(tab, server, step):
    server.script(step)
    say(tab, "Go on")
    tab.page.locator(".ipa-entry:last-child", has_text="RUNNING").wait_for()
    return tab.page.locator(".ipa-stop").evaluate(TIME_STOP)


def main():
    with tempfile.TemporaryDirectory() as home, Jupyter(home) as jupyter, ModelServer() as server:
        file = jupyter.new_folder() / "chat.ipynb"
        write_notebook(file, ["%agent /panel", FILL])
        with sync_playwright() as playwright:
            tab = Tab(launch_chromium(playwright).new_context(), jupyter, file)
            tab.use_model(server)
            tab.js(COUNT_BYTES)
            tab.run("c0")
            tab.page.get_by_role("button", name="Dock").click()
            traffic(tab, server)  # The first turn says more.
            short = typing_delay(tab), traffic(tab, server)
            for name, step in {
                "a stream": says("RUNNING " * 2000, delay=0.05),
                "a command": calls("run_command", command="echo running | tr a-z A-Z; sleep 600"),
                "Python": calls("run_python", code="print('running'.upper())\nwhile True: pass"),
            }.items():
                delays = [stop_delay(tab, server, step) for _ in range(5)]
                print(f"Stop, {name}: median {statistics.median(delays):.0f} ms, worst {max(delays):.0f} ms")
            tab.run("c1", "c0")
            tab.until(lambda: tab.page.locator(".ipy-agent-dock .ipa-entry").count() >= MESSAGES)
            traffic(tab, server)
            long = typing_delay(tab), traffic(tab, server)
    for name, few, many in zip(["Key to frame, ms", "Bytes for a turn"], short, long, strict=True):
        print(f"{name}: {few:,.0f} at first, {many:,.0f} after {MESSAGES} messages (×{many / few:.2f})")


if __name__ == "__main__":
    main()
