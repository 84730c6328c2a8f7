"""The loop: ask the model, run its calls, and go on until it answers."""

from collections.abc import Callable
from dataclasses import replace

from ipy_agent.core.errors import AgentError
from ipy_agent.core.history import History
from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.repeats import RepeatWatch
from ipy_agent.core.text import count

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
