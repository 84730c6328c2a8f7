"""The baseline: a loop with one tool that runs code. It shares only the model's adapter with the agent."""

import io
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from benchmarks.evaluation.console import Console
from ipy_agent import AgentError, providers
from ipy_agent.core.messages import Message, Prompt, ToolCall, ToolResult
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.core.text import clip
from ipy_agent.safety.redaction import RESULT_LIMIT
from ipy_agent.turn import SMALL_RESULT_LIMIT

SYSTEM = "You are a data analyst. Answer the question by running Python code."
RUN_CODE = ToolSpec(
    "run_code",
    "Run Python code, and get what it prints.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)


def ask(model_name: str, prompt: str, max_steps: int) -> None:
    model = providers.open_model(model_name, providers.Connection({}, Path.cwd()))
    limit = SMALL_RESULT_LIMIT if model.profile.small else RESULT_LIMIT
    messages: list[Message] = [Prompt(prompt)]
    namespace: dict[str, object] = {"__name__": "__main__"}
    for _ in range(max_steps):
        reply = model.reply(Request(SYSTEM, [RUN_CODE], messages), Console())
        if not reply.calls:
            return
        messages += [reply, *(_run(call, namespace, limit) for call in reply.calls)]
    raise AgentError(f"Stopped at the limit of {max_steps} steps.")


def _run(call: ToolCall, namespace: dict[str, object], limit: int) -> ToolResult:
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        try:
            exec(call.arguments["code"], namespace)
        except (Exception, SystemExit) as error:
            traceback.print_exception(error, limit=0)
            return ToolResult(call.id, clip(printed.getvalue(), limit), "failed")
    return ToolResult(call.id, clip(printed.getvalue(), limit) or "[Nothing was printed.]")
