"""Noticing that a turn is going round in circles."""

import json
from collections import Counter
from collections.abc import Sequence

from ipy_agent.core.errors import AgentError
from ipy_agent.core.messages import Message, ToolCall, ToolResult
from ipy_agent.core.text import shorten

SAME_FAILURES = 3
FAILED_STEPS_IN_A_ROW = 8
IDENTICAL_STEPS = 6
CUT_OFFS = 3


class RepeatWatch:
    """Raises AgentError once more steps would be wasted. A refused call counts toward nothing."""

    def __init__(self) -> None:
        self._failures: Counter[int] = Counter()
        self._successes: set[int] = set()
        self._last_step: list[tuple[int, int]] = []
        self._identical_steps = self._failed_steps = self._cut_offs = 0

    def saw_cut_off(self) -> None:
        self._cut_offs += 1
        if self._cut_offs >= CUT_OFFS:
            raise AgentError(
                f"Stopped: {CUT_OFFS} replies in a row hit the model's output limit. Ask for a smaller piece."
            )

    def saw(self, calls: Sequence[ToolCall], results: Sequence[ToolResult], filtered: Sequence[Message]) -> None:
        """Results are compared as they came, and quoted only as `filtered` for the model."""
        quotes = {call.id: message.text for call, message in zip(calls, filtered, strict=True)}
        self._cut_offs = 0
        tried = [pair for pair in zip(calls, results, strict=True) if pair[1].status != "declined"]
        if not tried:
            return
        for call, result in tried:
            if result.status == "failed":
                self._failures[_identity(call)] += 1
                if self._failures[_identity(call)] >= SAME_FAILURES:
                    raise _stuck(f"the same {call.name} call failed {SAME_FAILURES} times", quotes[call.id])
            elif _identity(call) not in self._successes:
                # Something new worked, so running a failing test again is fair.
                self._successes.add(_identity(call))
                self._failures.clear()

        call, result = tried[-1]
        all_failed = all(result.status == "failed" for _, result in tried)
        self._failed_steps = self._failed_steps + 1 if all_failed else 0
        if self._failed_steps >= FAILED_STEPS_IN_A_ROW:
            raise _stuck(f"{FAILED_STEPS_IN_A_ROW} steps in a row failed", quotes[call.id])

        step = [(_identity(call), hash(result.text)) for call, result in tried]
        self._identical_steps = self._identical_steps + 1 if step == self._last_step else 1
        self._last_step = step
        if self._identical_steps >= IDENTICAL_STEPS:
            raise _stuck(f"the model repeated the same {call.name} call {IDENTICAL_STEPS} times", quotes[call.id])


def _identity(call: ToolCall) -> int:
    return hash((call.name, json.dumps(call.arguments, sort_keys=True)))


def _stuck(why: str, last: str) -> AgentError:
    return AgentError(
        f"Stopped because {why}. The last result: {shorten(last, 200)}\nGive the agent a hint, and ask again."
    )
