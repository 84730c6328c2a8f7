"""The loop: ask the model, run its calls, and go on until it answers."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ipy_agent.core.errors import AgentError
from ipy_agent.core.messages import INTERRUPTED, Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.text import count, shorten


class History:
    """A new message enters through `add`, and so through the one filter for what goes to the model."""

    def __init__(self, outbound: Callable[[Message], Message]) -> None:
        self.messages: list[Message] = []
        self.on_change: Callable[[Sequence[Message]], None] = lambda _: None
        self._outbound = outbound

    def add(self, message: Message) -> None:
        self.messages.append(self._outbound(message))
        self.on_change(self.messages)

    def replace(self, messages: Sequence[Message]) -> None:
        """Go on with messages that have passed the filter before, or were made from such."""
        self.messages = list(messages)
        self.on_change(self.messages)

    def settle(self) -> None:
        """Answer the calls that an interrupt or a crash left open. Safe to call at any time."""
        for answered, message in enumerate(reversed(self.messages)):
            if isinstance(message, Prompt):
                return
            if isinstance(message, Reply):
                for position, call in enumerate(message.calls[answered:]):
                    if position == 0:
                        self.add(ToolResult(call.id, INTERRUPTED, "interrupted"))
                    else:
                        self.add(ToolResult(call.id, SKIPPED, "skipped"))
                return


CUT_OFF = "Your reply was cut off at the output limit, and no call in it ran. Go on from there, in smaller pieces."


def run_turn(
    history: History,
    next_reply: Callable[[], Reply],
    run_call: Callable[[ToolCall], ToolResult],
    queued_prompts: Callable[[], list[Prompt]],
    max_steps: int,
) -> str:
    """Extend `history`, which ends with a prompt, and return the closing answer."""
    watch, begun = RepeatWatch(), list[str]()  # `begun` is the part of the answer that came in cut-off replies
    try:
        for _ in range(max_steps):
            reply = next_reply()
            if reply.stop == "refused":
                raise AgentError(
                    f"The model declined to answer. {reply.text[:300]}".strip()
                    + "\nReword the request, or start afresh with `%agent /reset`."
                )
            if reply.stop == "cut_off":
                history.add(replace(reply, calls=(), native=None))
                history.add(Prompt("", context=CUT_OFF))
                watch.saw_cut_off()
                begun.append(reply.text)
                continue
            history.add(reply)
            results = []
            for call in reply.calls:
                results.append(run_call(call))
                history.add(results[-1])
            watch.saw(reply.calls, results, history.messages[len(history.messages) - len(results) :])
            queued = queued_prompts()
            for prompt in queued:
                history.add(prompt)
            if not reply.calls and not queued:
                return "\n\n".join(filter(None, [*begun, reply.text]))
            begun.clear()
    finally:
        history.settle()
    raise AgentError(
        f"Stopped at the limit of {count(max_steps, 'step')}. The work so far is kept: "
        "ask the agent to continue, or raise the limit with --max-steps."
    )


# The conversation, kept in a state that a provider will accept.

SKIPPED = "Not run: the turn ended before this call."


# Noticing that a turn is going round in circles.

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
