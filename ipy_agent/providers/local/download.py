"""Carry out a `Plan`: download, check, convert, and move into the cache. Runs in a child process."""

import hashlib
import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from huggingface_hub import hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Waiting
from ipy_agent.providers.local.plan import Plan, RemoteFile, in_units, size_on_disk
from ipy_agent.providers.local.worker import Progress

LOCK_REPORT_SECONDS = 0.5


def fetch(progress: Progress, plan_json: str) -> str:
    """Return the path of the GGUF file."""
    plan = Plan.model_validate_json(plan_json)
    try:
        with _alone_in(plan.model.folder, progress):
            if not plan.model.cached():  # another kernel may have done it while we waited
                _build(plan, progress)
    except AgentError:
        raise
    except Exception as error:  # the hub's HTTP library, and so its errors, differ between versions
        raise AgentError(
            f"Could not get {plan.model.repository}: {error}\n"
            f"What has arrived is kept in {plan.model.folder}. Run the prompt again to carry on."
        ) from None
    return str(plan.model.cached())


@contextmanager
def _alone_in(folder: Path, progress: Progress) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=LOCK_REPORT_SECONDS)
        except filelock.Timeout:
            progress(Waiting("Waiting for another kernel that is downloading this model"))
    try:
        yield
    finally:
        lock.release()


def _build(plan: Plan, progress: Progress) -> None:
    finished = plan.download_folder
    finished.mkdir(parents=True, exist_ok=True)
    for other_revision in set(finished.parent.iterdir()) - {finished}:
        shutil.rmtree(other_revision, ignore_errors=True)
    for file in plan.files:
        if not file.existing_copy:
            _download(plan, file, progress)
            _verify(plan.path_of(file), file, progress)
    if plan.needs_conversion:
        from ipy_agent.providers.local.convert import convert

        finished = plan.download_folder / "converted"
        finished.mkdir(exist_ok=True)
        convert({file.name: plan.path_of(file) for file in plan.files}, finished / "model-Q8_0.gguf", progress)
    shutil.rmtree(plan.model.ready_folder, ignore_errors=True)  # left empty by someone freeing space
    finished.rename(plan.model.ready_folder)
    shutil.rmtree(plan.download_folder.parent)


def _download(plan: Plan, file: RemoteFile, progress: Progress) -> None:
    """`hf_hub_download` throws a partial file away, so this uses the call beneath it, which can resume."""
    label = f"Downloading {plan.model.repository} ({in_units(plan.total_bytes)})"

    def report() -> None:
        progress(Waiting(label, plan.total_bytes - plan.missing_bytes(), plan.total_bytes))

    path = plan.path_of(file)
    if size_on_disk(path) > file.size:
        path.unlink()
    report()
    with _ReportingFile(path, report) as target:
        url = hf_hub_url(plan.model.repository, file.name, revision=plan.revision)
        http_get(url, target, resume_size=target.tell(), expected_size=file.size, headers=build_hf_headers())


def _verify(path: Path, file: RemoteFile, progress: Progress) -> None:
    if not file.sha256:
        return
    progress(Waiting(f"Checking {path.name}"))
    with path.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    if digest != file.sha256:
        path.unlink()
        raise AgentError(f"{file.name} arrived damaged and was removed. Run the prompt again to fetch it afresh.")


class _ReportingFile(io.BufferedWriter):
    def __init__(self, path: Path, report: Callable[[], None]) -> None:
        super().__init__(io.FileIO(path, "a"))
        self._report = report

    def write(self, data: Any, /) -> int:
        written = super().write(data)
        self.flush()
        self._report()
        return written
