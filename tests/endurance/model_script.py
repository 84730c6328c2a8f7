"""What the model does in each turn, and which of its replies fail, all drawn from one seed."""

from collections import Counter, deque

from tests.support.model_server import calls, drops, ends_early, fails, hangs, reply, says

WAITING = "WAITING"  # Each of LONG_WAITS but the last prints this once it is waiting.
FILES = 6
RETRY_AT_ONCE = {"retry-after": "0"}
LONG_WAITS = [
    calls("run_command", command="sleep 600 & echo waiting | tr a-z A-Z; sleep 600"),
    calls("run_python", code="import time\nprint('waiting'.upper())\ntime.sleep(600)"),
    calls("insert_cell", source="import time\nledger.append(0)\nprint('waiting'.upper(), flush=True)\ntime.sleep(600)"),
    hangs(),
]


class ModelScript:
    """Give it to `server.always`, and call `plan` before each turn."""

    def __init__(self, chance):
        self.counts = Counter()
        self._chance, self._steps = chance, deque()

    def plan(self, *, waits=False):
        """Draw the next turn's replies. With `waits`, the turn does not end unless it is interrupted."""
        chance, steps = self._chance, []
        for _ in range(chance.randint(1, 3)):
            step = reply("Next.", [self._call() for _ in range(chance.randint(1, 2))], thinking="Hm.")
            steps += [*self._failed_tries(step), step]
        last = chance.choice(LONG_WAITS) if waits else says("It is **done**.\n\n" * chance.randint(1, 40))
        self._steps = deque([*steps, last])

    def __call__(self, request):
        if not request.tool_names:  # Only compaction offers no tools.
            self.counts["summaries"] += 1
            return says("Files were written, and code was run.")
        step, name = self._steps.popleft(), None
        if isinstance(step, tuple):
            name, step = step
        self.counts[name or "replies"] += 1
        return step

    def _failed_tries(self, step):
        """Failed tries to come before `step`, each with the name that it is counted under."""
        faults = [
            ("dropped streams", drops(step)),
            ("dropped streams", ends_early(step)),
            ("429 replies", fails(429, headers=RETRY_AT_ONCE)),
            ("529 replies", fails(529, headers=RETRY_AT_ONCE)),
            ("529 replies", fails(200, type="overloaded_error")),
        ]
        return self._chance.choices(faults, k=self._chance.choices([0, 1, 2, 9], [70, 20, 8, 2])[0])

    def _call(self):
        chance = self._chance
        path, number = f"{chance.randrange(FILES)}.txt", chance.randrange(10**6)
        lines = [f"first {number}", *[f"{number:>99}"] * chance.choice([1, 20, 120])]
        content = "\n".join([*lines, f"{len(lines) + 1} lines"])
        return chance.choice(
            [
                ("write_file", {"path": path, "content": content}),
                ("write_file", {"path": path, "content": content}),
                ("edit_file", {"path": path, "old_str": "first", "new_str": f"first {number}"}),
                ("read_file", {"path": path}),
                ("delete_file", {"path": path}),
                ("run_command", {"command": f"seq {number % 9000} | tee out.log"}),
                ("run_python", {"code": f"print(len(ledger), 'x' * {number % 40_000})"}),
                ("insert_cell", {"source": f"ledger[:] = [*ledger[-9:], {number}]\nbulk = bytearray(10**6)\nledger"}),
                ("insert_cell", {"source": f"ledger.append({number})\n1 / 0"}),
            ]
        )
