"""Many turns in one real kernel with seeded faults. After each, nothing may be broken or left behind."""

import ast
import random
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.endurance.script import WAITING, Script
from tests.support.kernel import Kernel, eventually
from tests.support.model_server import ModelServer

ROOT = Path(__file__).parents[2]
WINDOW = 70_000  # characters in a request: a few turns fill it
CALLS_IN_A_TURN = 25_000  # about as many functions as the main thread enters
FAULTS = {"none": 3, "interrupt anywhere": 5, "interrupt a wait": 1, "full disk": 2}
SAMPLES = 5
# IPython's own history keeps each cell. A turn that we never let go of would hold a megabyte.
GROWTH = {"bytes": 20_000_000, "objects": 60_000, "descriptors": 5, "threads": 1}
COMPLAINT = re.compile("Exception ignored|never awaited|never retrieved|was destroyed|Error in callback")
# Other tracebacks make IPython parse, and keep, the source of every file in them.
START = """
%xmode Plain
%load_ext ipy_agent
%config Agent.mode = "auto"
from tests.endurance.probe import Probe as _Probe
_probe, ledger = _Probe(get_ipython()), []
"""


@dataclass
class Outcome:
    seen: Counter  # how often each thing happened
    holdings: list  # memory, descriptors and threads after each fifth of the turns
    disk: str

    def leaks(self):
        """What grew by more than its allowance, from the second sample to the last."""
        return [name for name, most in GROWTH.items() if self.holdings[-1][name] - self.holdings[1][name] > most]


def endure(folder, turns, seed):
    python, disk = _python_with_a_small_disk(folder)
    places = {"XDG_STATE_HOME": "disk/state", "TMPDIR": "disk", "XDG_CONFIG_HOME": "config", "IPYTHONDIR": "ipython"}
    variables = {name: str(folder / place) for name, place in places.items()} | {"PYTHONPATH": str(ROOT)}
    with ModelServer() as server, Kernel(folder, server.env() | variables, python) as kernel:
        trial, holdings = _Trial(kernel, server, random.Random(seed)), []
        for number in range(1, turns + 1):
            trial.turn(number)
            if number % (turns // SAMPLES) == 0:
                holdings.append(trial.ask("holdings()"))
        trial.finish()
    return Outcome(trial.seen, holdings, disk)


def _python_with_a_small_disk(folder):
    """The workspace, state and temporary files share a tmpfs that only the kernel sees, if one is allowed."""
    (folder / "disk").mkdir()
    private, mount = "unshare --map-root-user --mount", "mount -t tmpfs -o size=24m tmpfs disk"
    tried = shutil.which("unshare") and subprocess.run(
        f"{private} {mount}", shell=True, cwd=folder, capture_output=True
    )
    start = f'mkdir disk/work && cd disk/work && exec {shlex.quote(sys.executable)} "$@"'
    python, mounts = folder / "python", tried and tried.returncode == 0
    line = f'exec {private} sh -c {shlex.quote(f"{mount} && {start}")} sh "$@"' if mounts else start
    python.write_text(f"#!/bin/sh\n{line}\n")
    python.chmod(0o755)
    return python, "a 24 MB tmpfs" if mounts else "RLIMIT_FSIZE"


class _Trial:
    def __init__(self, kernel, server, chance):
        self._kernel, self._server, self._chance = kernel, server, chance
        self._script = Script(chance)
        self.seen = self._script.seen
        server.window = WINDOW
        server.always(self._script)
        started = kernel.run(START)
        assert started.ok, started.error
        self._threads = self.ask("threads()")

    def ask(self, question):
        ran = self._kernel.run(f"print(repr(_probe.{question}))")
        assert ran.ok and {output["name"] for output in ran.outputs} == {"stdout"}, ran.text + ran.error
        return ast.literal_eval(ran.text)

    def turn(self, number):
        chance, before = self._chance, self.ask("state()")
        [fault] = chance.choices(list(FAULTS), list(FAULTS.values()))
        self._script.plan(waits=fault == "interrupt a wait")
        self._run(f"%%agent\nTurn {number}.", fault)
        command = chance.choices(["", "/undo", "/compact"], [70, 27, 3])[0]
        if command == "/compact":
            self._run("%agent /compact", chance.choice(["none", "interrupt anywhere", "full disk"]))
        elif command:
            self._undo(number, before)
        self._server.requests.clear()

    def finish(self):
        self.seen["interrupts anywhere"] = self.ask("interrupts")
        self._kernel.run("%unload_ext ipy_agent")
        assert eventually(lambda: self.ask("threads()") == self._threads), self.ask("threads()")

    def _undo(self, number, before):
        fault, after = self._chance.choice(["none", "none", "interrupt anywhere", "full disk"]), self.ask("state()")
        undone = self._run("%agent /undo", fault)
        # A turn that came to nothing is not kept, and what undo says it could not restore is no fault.
        if f"Turn {number}." in undone.text and "Not restored" not in undone.text:
            assert self.ask("state()") == before, f"turn {number} was not undone:\n{undone.text}"
            self.seen["undos checked"] += 1
            if self._chance.random() < 0.5 and "Not restored" not in self._run("%agent /redo", "none").text:
                assert self.ask("state()") == after, f"turn {number} was not redone"

    def _run(self, cell, fault):
        chance, server = self._chance, self._server
        if fault == "interrupt anywhere":
            first = chance.randrange(1, CALLS_IN_A_TURN if "%%" in cell else CALLS_IN_A_TURN // 10)
            impatient = [first + chance.randrange(1, 300)] * (chance.random() < 0.3)
            self.ask(f"interrupt_at(*{[first, *impatient]})")
        elif fault == "full disk":
            self.ask(f"fill_disk({chance.choice([0, 0, 1, 2, 5])})")
            self.seen["full disks"] += 1

        def is_waiting(ran):
            return WAITING in ran.text + ran.html or server.hanging.is_set()

        answers = ["y"] * 10 if fault == "full disk" else None  # Undo has no room, and asks whether to go on.
        ran = self._kernel.run(cell, answers, is_waiting if fault == "interrupt a wait" else None, timeout=60)
        if fault == "full disk":
            self.ask("free_disk()")
            self.seen["writes refused"] += "No space left" in ran.html or "File too large" in ran.html
        ending = ran.reply.get("ename", "answered")
        self.seen["interrupts in a wait"] += fault == "interrupt a wait" and ending == "Interrupted"
        self.seen[ending] += "%%" in cell
        expected = {"answered", "AgentError", *["Interrupted", "KeyboardInterrupt"] * fault.startswith("interrupt")}
        faults = [*server.refusals, *self.ask("faults()"), *[f"it ended in {ending}"] * (ending not in expected)]
        faults += ["a spinner was left turning"] * ("animateTransform" in ran.html)
        faults += ["something complained"] * bool(COMPLAINT.search(ran.text))
        landed = self.ask("landed") if faults else ""
        assert not faults, f"{cell!r} with fault {fault!r} ({landed}): {faults}\n{ran.text[-1500:]}\n{ran.error}"
        assert eventually(lambda: not server.hanging.is_set()), "a request was left open"
        return ran
