"""What a call from an outside agent costs beyond the same call in our own turn, in a real page."""

import tempfile
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.harness import Row
from ipy_agent.pair.pairing import BURST_SECONDS
from tests.support.chat import Chat
from tests.support.lab import Jupyter, Tab, browser_profile, text_of, write_notebook
from tests.support.model_server import ModelServer, reply, says
from tests.support.outside_agent import OutsideAgent, server_command

ROUNDS, CALLS_IN_A_ROUND = 5, 10
CALLS = {"inspect_variable": {"name": "sizes"}, "run_python": {"code": "len(sizes)"}, "insert_cell": {"source": "1"}}


def _in_our_turn(chat: Chat, tool: str) -> float:
    """Seconds for each call of one reply, from the reply until the next request."""
    times: list[float] = []

    def timed(step: object) -> object:
        return lambda _request: times.append(time.perf_counter()) or step

    done = f"Done {time.monotonic_ns():b}".translate(str.maketrans("01", "ab"))
    chat.server.script(timed(reply(calls=[(tool, CALLS[tool])] * CALLS_IN_A_ROUND)), timed(says(done)))
    chat.say("Go on.")
    chat.rests(done)
    return (times[1] - times[0]) / CALLS_IN_A_ROUND


def _from_outside(outside: OutsideAgent, tool: str, calls: int = CALLS_IN_A_ROUND, pause: float = 0) -> float:
    time.sleep(pause)
    started = time.perf_counter()
    for _ in range(calls):
        assert not outside.call(tool, **CALLS[tool]).failed
    return (time.perf_counter() - started) / calls


def _row(what: str, theirs: float, ours: float) -> Row:
    detail = f"{theirs * 1000:.0f} ms / {ours * 1000:.0f} ms = {theirs / ours:.2f}×"
    return Row(what, (theirs - ours) * 1000, "{:.0f} ms", detail, at_most=50)


def pair() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as home, Jupyter(home) as jupyter, ModelServer() as server:
        write_notebook(file := jupyter.new_folder() / "pair.ipynb", ["sizes = [1, 2]", "%agent /pair"])
        with browser_profile(1280, 720) as browser:
            tab = Tab(browser, jupyter, file)
            tab.use_model(server)
            with OutsideAgent(server_command(text_of(tab.run("c0", "c1")))) as outside:
                chat = Chat(tab, server).open()
                for tool in CALLS:
                    rounds = [(_in_our_turn(chat, tool), _from_outside(outside, tool)) for _ in range(1 + ROUNDS)]
                    ours, theirs = map(median, zip(*rounds[1:], strict=True))
                    yield _row(f"{tool} from outside, beyond our own", theirs, ours)
                    alone = median(_from_outside(outside, tool, 1, BURST_SECONDS + 0.2) for _ in range(ROUNDS))
                    yield _row("  one call, after a pause", alone, ours)
