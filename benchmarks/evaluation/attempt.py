"""One question, asked one way, in a kernel and a folder of its own."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from benchmarks.evaluation.limit import OUT_OF_TIME, Limit, OutOfTime
from benchmarks.evaluation.questions import Question
from benchmarks.evaluation.replay import NO_ANSWER, replay
from benchmarks.evaluation.results import Arm, Result, Setup
from benchmarks.evaluation.trace import Trace
from ipy_agent import AgentError
from ipy_agent.notebook.verify.fresh_kernel import FreshKernel, KernelDied

ROOT = Path(__file__).parents[2]
NO_INSTALLS = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "CONDA_OFFLINE": "true"}


def attempt(question: Question, arm: Arm, setup: Setup, local_address: dict[str, str] | None) -> tuple[Result, str]:
    """The result and the transcript. Raises AgentError if the model could not be asked, so that nothing is scored."""
    with tempfile.TemporaryDirectory(prefix="ipy-agent-eval-", ignore_cleanup_errors=True) as scratch:
        private, folder = Path(scratch), Path(scratch, "work")
        folder.mkdir()
        shutil.copyfile(setup.data / "tables" / question.file_name, folder / question.file_name)
        trace_file, environment = private / "trace.json", _environment(private, folder, setup.model)
        limit: Limit | None = None
        with _kernel(private, folder, environment, lambda: limit.check() if limit else None) as kernel:
            probe = _call("probe", "install", str(trace_file), local_address)
            # In this order, or the agent would report the probe as a cell that the user ran.
            if error := _run(kernel, probe) or _run(kernel, "%load_ext ipy_agent"):
                raise AgentError(f"The kernel could not be prepared. {error}")
            started, limit = time.monotonic(), Limit(setup.seconds)
            error = _run(kernel, _cell(question, arm, setup))
            seconds, processor_seconds = time.monotonic() - started, limit.used()
        trace = Trace.load(trace_file)
        if trace.outage or (error != OUT_OF_TIME and not trace.transcript):
            raise AgentError(trace.outage or error)
        answer = "" if error else trace.answer
        again, why = NO_ANSWER if error else replay(trace.cells, folder, environment, setup.seconds)
    result = Result(
        id=question.id,
        arm=arm,
        right=question.is_answered_by(answer),
        answer=answer,
        error=error,
        replay=again,
        steps=trace.steps,
        usage=trace.usage,
        seconds=round(seconds, 1),
        processor_seconds=round(processor_seconds, 1),
    )
    labels = " ".join(f"@{name}[{value}]" for name, value in question.answers)
    ending = [f"--- {'right' if result.right else 'wrong'}; expected {labels}", error, why]
    return result, "\n\n".join(filter(None, [*trace.transcript, *ending])) + "\n"


def _cell(question: Question, arm: Arm, setup: Setup) -> str:
    if arm == "agent":
        return f"%%agent --mode auto --max-steps {setup.max_steps}\n{question.prompt}"
    return _call("bare", "ask", setup.model, question.prompt, setup.max_steps)


def _call(module: str, function: str, *arguments: object) -> str:
    """Code that leaves no name in the kernel."""
    return f"__import__('importlib').import_module('{__package__}.{module}').{function}(*{arguments!r})"


def _run(kernel: FreshKernel, source: str) -> str:
    """What went wrong, if anything did."""
    try:
        reply = kernel.execute(source, lambda _: None)
    except OutOfTime:
        return OUT_OF_TIME
    except KernelDied as death:
        return f"The kernel ended ({death})."
    return "" if reply["status"] == "ok" else f"{reply.get('ename')}: {reply.get('evalue')}"


def _environment(private: Path, folder: Path, model: str) -> dict[str, str]:
    return {
        **os.environ,
        **NO_INSTALLS,
        "IPY_AGENT_MODEL": model,
        "IPY_AGENT_WORKSPACE": str(folder),
        "IPYTHONDIR": str(private / "ipython"),  # no start-up files, and no history left behind
        "XDG_STATE_HOME": str(private / "state"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }


@contextmanager
def _kernel(
    private: Path, folder: Path, environment: dict[str, str], tick: Callable[[], None]
) -> Iterator[FreshKernel]:
    # With no folders to search, the only kernel is this Python's own.
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    if os.name == "posix":
        manager.transport, manager.ip = "ipc", str(private / "s")
    manager.start_kernel(cwd=str(folder), env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    client = manager.blocking_client()
    try:
        client.start_channels(stdin=False, hb=False)
        kernel = FreshKernel(manager.provisioner.process, client, tick)  # type: ignore[union-attr]
        try:
            kernel.wait_until_ready()
        except KernelDied as death:
            raise AgentError(f"A kernel did not start ({death}). Check that this Python has ipykernel.") from None
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
