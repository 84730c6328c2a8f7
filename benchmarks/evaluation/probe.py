"""Runs in the question's kernel, and keeps the trace. It changes nothing that the model is sent."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks.evaluation.trace import Trace, written_out
from ipy_agent import AgentError, current, providers
from ipy_agent.agent import session_of
from ipy_agent.core.errors import ContextOverflow
from ipy_agent.core.events import Frontend
from ipy_agent.core.messages import Reply
from ipy_agent.core.model import Model, Request
from ipy_agent.kernel.execute import Execution
from ipy_agent.notebook.detached import DetachedNotebook


def install(trace_file: str, local_address: dict[str, str] | None) -> None:
    """The patches last as long as the kernel, which is one question."""
    trace, file = Trace(), Path(trace_file)
    open_model, run = providers.open_model, DetachedNotebook.run

    def run_keeping_outputs(notebook: DetachedNotebook, cell_id: str, source: str) -> Execution:
        """As a page would, so that a fresh kernel's outputs can be compared with them."""
        execution, cells = run(notebook, cell_id, source), session_of(current()).conversation.loose_cells
        cells[cell_id] = replace(cells[cell_id], outputs=list(execution.outputs), keeps_outputs=True)
        return execution

    mock.patch.object(DetachedNotebook, "run", run_keeping_outputs).start()
    mock.patch.object(providers, "open_model", lambda *given: _Watched(open_model(*given), trace, file)).start()
    if local_address:
        mock.patch("ipy_agent.providers.local.model.Child", lambda *_, **__: _RunningServer(local_address)).start()


class _Watched:
    def __init__(self, model: Model, trace: Trace, file: Path) -> None:
        self.profile, self.close = model.profile, model.close
        self._model, self._trace, self._file = model, trace, file

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        trace = self._trace
        trace.transcript = [written_out(message) for message in request.messages]
        trace.cells = list(session_of(current()).conversation.loose_cells.values())
        trace.save(self._file)
        try:
            reply = self._model.reply(request, frontend)
        except AgentError as error:
            trace.outage = "" if isinstance(error, ContextOverflow) else str(error)
            raise
        else:
            trace.transcript.append(written_out(reply))
            trace.answer = reply.text
            trace.steps += 1
            trace.usage += reply.usage
            return reply
        finally:
            trace.save(self._file)


class _RunningServer:
    """Stands for the local model's process, which the run has started once for all its kernels."""

    is_running = True

    def __init__(self, address: dict[str, str]) -> None:
        self._address = address

    def result(self, *_: object) -> dict[str, str]:
        return self._address

    def close(self) -> None:
        pass
