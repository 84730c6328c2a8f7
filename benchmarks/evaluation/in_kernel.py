"""The parts of the evaluation that run in a question's kernel: the trace of the turn, and the bare loop."""

import io
import json
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from pydantic import BaseModel

from ipy_agent import AgentError, current, providers
from ipy_agent.core.errors import ContextOverflow
from ipy_agent.core.events import Answer, Event, Frontend, Notice, Question
from ipy_agent.core.figures import figures_in
from ipy_agent.core.fileio import write_atomically
from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall, ToolResult, Usage
from ipy_agent.core.model import Model, Request, ToolSpec
from ipy_agent.core.text import clip
from ipy_agent.figure_sources import without_source
from ipy_agent.kernel.execute import Execution
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.detached import DetachedNotebook
from ipy_agent.safety.redaction import RESULT_LIMIT, SMALL_RESULT_LIMIT

# The trace


class Trace(BaseModel):
    """What the turn has done so far. It is saved at every step, since the kernel may be killed at any time."""

    transcript: list[str] = []
    answer: str = ""
    figures: int = 0  # in the answer
    sourced: int = 0  # those of them that the prompt or a result gives
    steps: int = 0
    usage: Usage = Usage()
    cells: list[Cell] = []
    outage: str = ""  # why the model could not be reached; the question is then not scored

    def save(self, file: Path) -> None:
        write_atomically(file, json.dumps(self.model_dump(), default=repr).encode())

    @classmethod
    def load(cls, file: Path) -> "Trace":
        return cls.model_validate(json.loads(file.read_bytes())) if file.exists() else cls()


def _as_text(message: Message) -> str:
    if isinstance(message, Prompt):
        return "\n".join(filter(None, ["--- user", message.context, message.text]))
    if isinstance(message, Reply):
        calls = [
            "\n".join([f"> {call.name}", *(f"{name}: {value}" for name, value in call.arguments.items())])
            for call in message.calls
        ]
        return "\n".join(filter(None, [f"--- model ({message.stop})", message.text, *calls]))
    return f"--- result ({message.status})\n{message.text}"


def start_tracing(trace_file: str, local_address: dict[str, str] | None) -> None:
    """Record each request to the model, without changing it. The patches end with the kernel."""
    trace, file = Trace(), Path(trace_file)
    open_model, run = providers.open_model, DetachedNotebook.run

    def run_keeping_outputs(notebook: DetachedNotebook, cell_id: str, source: str) -> Execution:
        """Keep the cell's outputs, as a notebook page would, to compare them with those of a fresh kernel."""
        execution, cells = run(notebook, cell_id, source), current().session.conversation.loose_cells
        cells[cell_id] = replace(cells[cell_id], outputs=list(execution.outputs), keeps_outputs=True)
        return execution

    mock.patch.object(DetachedNotebook, "run", run_keeping_outputs).start()
    mock.patch.object(providers, "open_model", lambda *given: _TracedModel(open_model(*given), trace, file)).start()
    if local_address:
        mock.patch("ipy_agent.providers.local_model.start_server", lambda *_: (_RunningServer(), local_address)).start()


class _TracedModel:
    def __init__(self, model: Model, trace: Trace, file: Path) -> None:
        self.profile, self.close = model.profile, model.close
        self._model, self._trace, self._file = model, trace, file

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        trace = self._trace
        trace.transcript = [_as_text(message) for message in request.messages]
        trace.cells = list(current().session.conversation.loose_cells.values())
        trace.save(self._file)
        try:
            reply = self._model.reply(request, frontend)
        except AgentError as error:
            trace.outage = "" if isinstance(error, ContextOverflow) else str(error)
            raise
        else:
            trace.transcript.append(_as_text(reply))
            trace.answer, trace.figures = reply.text, len(figures_in(reply.text))
            trace.sourced = trace.figures - len(without_source(reply.text, request.messages))
            trace.steps += 1
            trace.usage += reply.usage
            return reply
        finally:
            trace.save(self._file)


class _RunningServer:
    """Replaces the process that would load the local model, since the runner has loaded it once for all kernels."""

    is_running = True

    def close(self) -> None:
        pass


# The bare loop

BARE_SYSTEM_PROMPT = "You are a data analyst. Answer the question by running Python code."
RUN_CODE = ToolSpec(
    "run_code",
    "Run Python code, and get what it prints.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)


def ask_bare_loop(model_name: str, prompt: str, max_steps: int) -> None:
    """The baseline: a loop with one tool, which runs code. It shares only the model's adapter with the agent."""
    model = providers.open_model(model_name, providers.Connection({}, Path.cwd()))
    limit = SMALL_RESULT_LIMIT if model.profile.small else RESULT_LIMIT
    messages: list[Message] = [Prompt(prompt)]
    namespace: dict[str, object] = {"__name__": "__main__"}
    for _ in range(max_steps):
        reply = model.reply(Request(BARE_SYSTEM_PROMPT, [RUN_CODE], messages), Console())
        if not reply.calls:
            return
        messages += [reply, *(_run_code(call, namespace, limit) for call in reply.calls)]
    raise AgentError(f"Stopped at the limit of {max_steps} steps.")


def _run_code(call: ToolCall, namespace: dict[str, object], limit: int) -> ToolResult:
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        try:
            exec(call.arguments["code"], namespace)
        except (Exception, SystemExit) as error:
            traceback.print_exception(error, limit=0)
            return ToolResult(call.id, clip(printed.getvalue(), limit), "failed")
    return ToolResult(call.id, clip(printed.getvalue(), limit) or "[Nothing was printed.]")


@dataclass
class Console:
    """A front end that prints notices and answers no question, for work outside the agent's turn."""

    tick: Callable[[], None] = lambda: None

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            print(event.text, flush=True)

    def ask(self, question: Question) -> Answer:
        return Answer("nobody")
