"""The agent loop: ask the model, run its calls, and go on until it answers or goes round in circles."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ipy_agent.core.errors import AgentError, Refusal
from ipy_agent.core.messages import INTERRUPTED, FinishedCall, Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.text import count, shorten

MAX_SAME_FAILURES = 3
MAX_FAILED_STEPS_IN_A_ROW = 8
MAX_IDENTICAL_STEPS = 6
MAX_CUT_OFFS = 3
_STEPS_TO_MEND = 2  # With fewer left, sending an answer back would end the turn with none.
_CUT_OFF = "Your reply was cut off at the output limit, and no call in it ran. Go on from there, in smaller pieces."
_SKIPPED = "Not run: the turn ended before this call."


class History:
    """The messages of a conversation. They are sent as they are, so only redacted ones may be added."""

    def __init__(self, on_change: Callable[[Sequence[Message]], None] = lambda _: None) -> None:
        self.messages: list[Message] = []
        self._on_change = on_change

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self._on_change(self.messages)

    def replace(self, messages: Sequence[Message]) -> None:
        self.messages = list(messages)
        self._on_change(self.messages)

    def answer_open_calls(self) -> None:
        """Add a result for each call that an interrupt or a crash left without one, as providers require."""
        for answered, message in enumerate(reversed(self.messages)):
            if isinstance(message, Prompt):
                return
            if isinstance(message, Reply):
                for position, call in enumerate(message.calls[answered:]):
                    if position == 0:
                        self.add(ToolResult(call.id, INTERRUPTED, "interrupted"))
                    else:
                        self.add(ToolResult(call.id, _SKIPPED, "skipped"))
                return


def run_loop(
    history: History,
    next_reply: Callable[[], Reply],
    run_calls: Callable[[Sequence[ToolCall]], Iterable[FinishedCall]],
    queued_prompts: Callable[[], list[Prompt]],
    max_steps: int,
    objection: Callable[[str], str] = lambda _answer: "",
) -> str:
    """Extend `history`, which ends with a prompt, and return the closing answer. An `objection` sends one back."""
    limits = RepeatLimits()
    cut_off_texts: list[str] = []  # the start of the answer, if it came in replies that were cut off
    try:
        for steps_left in reversed(range(max_steps)):
            reply = next_reply()
            if reply.stop == "refused":
                raise Refusal(f"The model declined to answer. {shorten(reply.text, 400)}".strip())
            if reply.stop == "cut_off":
                history.add(replace(reply, calls=(), native=None))
                history.add(Prompt("", context=_CUT_OFF))
                limits.count_cut_off()
                cut_off_texts.append(reply.text)
                continue
            history.add(reply)
            finished = []
            for each in run_calls(reply.calls):
                finished.append(each)
                history.add(each.result)
            limits.count_step(finished)
            queued = queued_prompts()
            for prompt in queued:
                history.add(prompt)
            if not reply.calls and not queued:
                answer = "\n\n".join(filter(None, [*cut_off_texts, reply.text]))
                if steps_left < _STEPS_TO_MEND or not (fault := objection(answer)):
                    return answer
                history.add(Prompt("", context=fault))
            cut_off_texts.clear()
    finally:
        history.answer_open_calls()
    raise AgentError(
        f"Stopped at the limit of {count(max_steps, 'step')}. The work so far is kept: "
        "ask the agent to continue, or raise the limit with --max-steps."
    )


class RepeatLimits:
    """Raises AgentError when the model repeats itself or keeps failing. A call that did not run is not counted."""

    def __init__(self) -> None:
        self._failures: Counter[int] = Counter()
        self._successes: set[int] = set()
        self._last_step: list[tuple[int, int]] = []
        self._identical_steps = self._failed_steps = self._cut_offs = 0

    def count_cut_off(self) -> None:
        self._cut_offs += 1
        if self._cut_offs >= MAX_CUT_OFFS:
            raise AgentError(
                f"Stopped: {MAX_CUT_OFFS} replies in a row hit the model's output limit. Ask for a smaller piece."
            )

    def count_step(self, calls: Sequence[FinishedCall]) -> None:
        self._cut_offs = 0
        tried = [each for each in calls if each.result.status not in ("declined", "skipped")]
        if not tried:
            return
        for each in tried:
            key = _hash_of(each.call)
            if each.result.status == "failed":
                self._failures[key] += 1
                if self._failures[key] >= MAX_SAME_FAILURES:
                    raise _stuck(f"the same {each.call.name} call failed {MAX_SAME_FAILURES} times", each)
            elif key not in self._successes:
                # Something new worked, such as an edit, so running a failing test again is fair.
                self._successes.add(key)
                self._failures.clear()

        last = tried[-1]
        all_failed = all(each.result.status == "failed" for each in tried)
        self._failed_steps = self._failed_steps + 1 if all_failed else 0
        if self._failed_steps >= MAX_FAILED_STEPS_IN_A_ROW:
            raise _stuck(f"{MAX_FAILED_STEPS_IN_A_ROW} steps in a row failed", last)

        step = [(_hash_of(each.call), each.output_hash) for each in tried]
        self._identical_steps = self._identical_steps + 1 if step == self._last_step else 1
        self._last_step = step
        if self._identical_steps >= MAX_IDENTICAL_STEPS:
            raise _stuck(f"the model repeated the same {last.call.name} call {MAX_IDENTICAL_STEPS} times", last)


def _hash_of(call: ToolCall) -> int:
    return hash((call.name, json.dumps(call.arguments, sort_keys=True)))


def _stuck(why: str, last: FinishedCall) -> AgentError:
    quote = shorten(last.result.text, 200)
    return AgentError(f"Stopped because {why}. The last result: {quote}\nGive the agent a hint, and ask again.")
