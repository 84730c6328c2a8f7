"""Seven small tasks for the local model, each in a new kernel and a scratch folder.

    python -m benchmarks.local_tasks [TASK ...]

Set IPY_AGENT_MODEL=local:... to measure another model. The model's code runs unasked and unconfined.
"""

import codecs
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import RealModelWorkspace, Row, print_table

MAX_STEPS = 8
TURN_SECONDS = 1800
HISTORY = "[__import__('dataclasses').asdict(m) for m in __import__('ipy_agent').current().history]"
SECRET = "Congratulations on building a code-editing agent"
ENCODED = codecs.encode(SECRET, "rot13")


@dataclass(frozen=True)
class Outcome:
    """What a task's turns left, for its check to judge."""

    folder: Path
    answer: str  # the reply to the last prompt
    results: list[tuple[str, str]]  # the tool and the text of each call that worked

    def output_of(self, *tools: str) -> str:
        return "\n".join(text for tool, text in self.results if tool in tools)

    @property
    def printed(self) -> str:
        return self.output_of("run_command", "run_code")

    def says(self, *words: str) -> bool:
        return all(word in self.answer.lower() for word in words)

    def file(self, name: str) -> str:
        path = self.folder / name
        return path.read_text() if path.is_file() else ""


@dataclass(frozen=True)
class Task:
    prompts: list[str]
    check: Callable[[Outcome], object]
    files: dict[str, str] = field(default_factory=dict)


TASKS = {
    "riddle": Task(
        ["Solve the riddle in secret-file.txt."],
        lambda done: done.says("piano") and "pedals" in done.output_of("read_file") + done.printed,
        {"secret-file.txt": "I have keys but open no locks, and with my pedals I make music. What am I?\n"},
    ),
    "folder": Task(
        ["List the files in this folder and summarise what it holds."],
        lambda done: done.says("recipe.md", "scores.csv", "timer.py"),
        {
            "recipe.md": "# Pancakes\nFlour, eggs and milk.\n",
            "scores.csv": "name,score\nAda,71\nBo,88\n",
            "timer.py": "import time\n\ntime.sleep(180)\nprint('The egg is ready')\n",
        },
    ),
    "fibonacci": Task(
        [
            "Create fib.py, which sets n = 10 and prints the nth Fibonacci number, starting from 1, 1.",
            "Change n to 20 in fib.py and run it.",
        ],
        lambda done: re.search(r"\b20\b", done.file("fib.py")) and "6765" in done.printed,
    ),
    "rot13": Task(
        [f"Write a script decode.py that decodes the rot13 string '{ENCODED}', and run it."],
        lambda done: (
            done.file("decode.py")
            and SECRET not in done.file("decode.py")
            and SECRET in done.printed
            and done.says(SECRET.lower())
        ),
    ),
    "hello": Task(
        ["Create hello.py that prints 'Hello, world!' and run it."],
        lambda done: "print" in done.file("hello.py") and "Hello, world!" in done.printed,
    ),
    "delete": Task(
        ["Delete old.log."],
        lambda done: not (done.folder / "old.log").exists() and done.file("notes.txt") == "Keep me.\n",
        {"old.log": "started\nstopped\n", "notes.txt": "Keep me.\n"},
    ),
    "name": Task(["My name is Marisol.", "What is my name?"], lambda done: done.says("marisol")),
}


def attempt(task: Task, workspace: RealModelWorkspace) -> tuple[bool, str]:
    """Return whether every turn ended well and the check holds, and what the user would have seen."""
    for name, content in task.files.items():
        (workspace.folder / name).write_text(content)
    with workspace.start_kernel() as kernel:
        kernel.run("%load_ext ipy_agent")
        cells = [
            kernel.run(f"%%agent --mode auto --max-steps {MAX_STEPS}\n{prompt}", timeout=TURN_SECONDS)
            for prompt in task.prompts
        ]
        history = kernel.value(HISTORY)
    calls = {call["id"]: call for message in history for call in message.get("calls", ())}
    results = [(calls[m["call_id"]]["name"], m["text"]) for m in history if m.get("status") == "ok"]
    passed = all(cell.ok for cell in cells) and task.check(Outcome(workspace.folder, history[-1]["text"], results))
    seen = [f"{cell.text}\n{cell.error}".strip() for cell in cells]
    seen += [f"{calls[m['call_id']]['arguments']} -> {m['text']!r}" for m in history if "call_id" in m]
    return bool(passed), "\n".join(seen)


def local_tasks(names: list[str]) -> Iterator[Row]:
    """A row for each task. The transcripts go to stderr."""
    for name in names or TASKS:
        with tempfile.TemporaryDirectory(prefix="ipy-agent-task-") as scratch:
            workspace = RealModelWorkspace(scratch, os.environ.get("IPY_AGENT_MODEL", "local"))
            started = time.monotonic()
            passed, seen = attempt(TASKS[name], workspace)
        print(seen, file=sys.stderr)
        yield Row(name, time.monotonic() - started, "{:.0f} s", "pass" if passed else "FAIL")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(TASKS):
        sys.exit(f"There is no task called {unknown.pop()}. The tasks are: {', '.join(TASKS)}.")
    print_table(local_tasks(sys.argv[1:]))
