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

from tests.endurance.model_script import WAITING, ModelScript
from tests.support.kernel import Kernel, eventually
from tests.support.model_server import ModelServer

ROOT = Path(__file__).parents[2]
WINDOW = 70_000  # the most characters in a request; a few turns fill it, and force a compaction
CALLS_IN_A_TURN = 25_000  # about how many Python functions the main thread calls in one turn
FAULTS = {"none": 3, "interrupt anywhere": 5, "interrupt a wait": 1, "full disk": 2}  # with their weights
SAMPLES = 5
# IPython's history keeps each cell, so some growth is allowed. A leaked turn would hold a megabyte (`bulk`).
MAX_GROWTH = {"bytes": 20_000_000, "objects": 60_000, "descriptors": 5, "threads": 1}
PYTHON_WARNING = re.compile("Exception ignored|never awaited|never retrieved|was destroyed|Error in callback")
# In any other `%xmode`, IPython parses and keeps the source of every file in a traceback, which looks like a leak.
START = """
%xmode Plain
%load_ext ipy_agent
%config Agent.mode = "auto"
from tests.endurance.in_kernel import Probe as _Probe
_probe, ledger = _Probe(get_ipython()), []
"""


@dataclass
class Outcome:
    counts: Counter  # how often each thing happened
    resources: list  # memory, descriptors and threads after each fifth of the turns
    disk: str  # how a full disk was made

    def growth(self, name):
        """From the second sample to the last. Before that, caches are still filling."""
        return self.resources[-1][name] - self.resources[1][name]


def endure(folder, turns, seed):
    """Run the trial. Raises AssertionError at the first turn that breaks something."""
    python, disk = _python_with_a_small_disk(folder)
    places = {"XDG_STATE_HOME": "disk/state", "TMPDIR": "disk", "XDG_CONFIG_HOME": "config", "IPYTHONDIR": "ipython"}
    variables = {name: str(folder / place) for name, place in places.items()} | {"PYTHONPATH": str(ROOT)}
    with ModelServer() as server, Kernel(folder, server.env() | variables, python) as kernel:
        trial, resources = _Trial(kernel, server, random.Random(seed)), []
        for number in range(1, turns + 1):
            trial.turn(number)
            if number % (turns // SAMPLES) == 0:
                resources.append(trial.probe("resources()"))
        trial.finish()
    return Outcome(trial.counts, resources, disk)


def _python_with_a_small_disk(folder):
    """Write a launcher that gives the kernel a private tmpfs for all its files, if the system allows one."""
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
        self._script = ModelScript(chance)
        self.counts = self._script.counts
        server.window = WINDOW
        server.always(self._script)
        started = kernel.run(START)
        assert started.ok, started.error
        self._threads = self.probe("threads()")

    def probe(self, expression, comment=""):
        """Evaluate `_probe.<expression>` in a cell of the user's."""
        ran = self._kernel.run(f"print(repr(_probe.{expression}))  # {comment}")
        assert ran.ok and {output["name"] for output in ran.outputs} == {"stdout"}, ran.text + ran.error
        return ast.literal_eval(ran.text)

    def turn(self, number):
        users_words = f"typed before turn {number}."
        chance, before = self._chance, self.probe("state()", users_words)
        [fault] = chance.choices(list(FAULTS), list(FAULTS.values()))
        self._script.plan(waits=fault == "interrupt a wait")
        self._run(f"%%agent\nTurn {number}.", fault)
        # An earlier fault must not leave the agent refusing turns, or taking the user's cells for its own.
        requests = [request for request in self._server.requests if request.tool_names]
        assert requests or fault == "interrupt anywhere", f"turn {number} never reached the model"
        assert not requests or users_words in requests[0].raw, f"turn {number} did not mention the user's cell"
        command = chance.choices(["", "/undo", "/compact"], [70, 27, 3])[0]
        if command == "/compact":
            self._run("%agent /compact", chance.choice(["none", "interrupt anywhere", "full disk"]))
        elif command:
            self._undo(number, before)
        self._server.requests.clear()

    def finish(self):
        self.counts["interrupts anywhere"] = self.probe("interrupts")
        self._kernel.run("%unload_ext ipy_agent")
        assert eventually(lambda: self.probe("threads()") == self._threads), self.probe("threads()")

    def _undo(self, number, before):
        fault, after = self._chance.choice(["none", "none", "interrupt anywhere", "full disk"]), self.probe("state()")
        undone = self._run("%agent /undo", fault)
        # A turn that did nothing is not recorded, so /undo takes an earlier one. And undo may fail if it says so.
        if f"Turn {number}." in undone.text and "Not restored" not in undone.text:
            assert self.probe("state()") == before, f"turn {number} was not undone:\n{undone.text}"
            self.counts["undos checked"] += 1
            if self._chance.random() < 0.5 and "Not restored" not in self._run("%agent /redo", "none").text:
                assert self.probe("state()") == after, f"turn {number} was not redone"

    def _run(self, cell, fault):
        chance, server = self._chance, self._server
        if fault == "interrupt anywhere":
            first = chance.randrange(1, CALLS_IN_A_TURN if "%%" in cell else CALLS_IN_A_TURN // 10)
            second = first + chance.randrange(1, 300)  # as when an impatient user clicks again
            self.probe(f"interrupt_at({first}, {second})" if chance.random() < 0.3 else f"interrupt_at({first})")
        elif fault == "full disk":
            self.probe(f"fill_disk({chance.choice([0, 0, 1, 2, 5])})")
            self.counts["full disks"] += 1

        def is_waiting(ran):
            return WAITING in ran.text + ran.html or server.hanging.is_set()

        answers = ["y"] * 10 if fault == "full disk" else None  # Undo has no room, and asks whether to go on.
        ran = self._kernel.run(cell, answers, is_waiting if fault == "interrupt a wait" else None, timeout=60)
        if fault == "full disk":
            self.probe("free_disk()")
            self.counts["writes refused"] += "No space left" in ran.html or "File too large" in ran.html
        ending = ran.reply.get("ename", "answered")
        self.counts["interrupts in a wait"] += fault == "interrupt a wait" and ending == "Interrupted"
        self.counts[ending] += "%%" in cell
        self._check(cell, fault, ran, ending)
        return ran

    def _check(self, cell, fault, ran, ending):
        expected = {"answered", "AgentError"}
        if fault.startswith("interrupt"):
            expected |= {"Interrupted", "KeyboardInterrupt"}
        damage = [*self._server.refusals, *self.probe("damage()")]
        if ending not in expected:
            damage.append(f"it ended in {ending}")
        if "animateTransform" in ran.html:
            damage.append("a spinner was left turning")
        if PYTHON_WARNING.search(ran.text):
            damage.append("Python warned of an ignored exception or a lost task")
        assert not damage, (
            f"{cell!r} with fault {fault!r} ({self.probe('interrupted_in')}): {damage}\n{ran.text[-1500:]}\n{ran.error}"
        )
        assert eventually(lambda: not self._server.hanging.is_set()), "a request was left open"
