"""Finds the local model's GGUF file, or downloads it from Hugging Face once the user agrees.

The look-up and the download run in child processes, and only those import `huggingface_hub`.
"""

import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import platformdirs
from pydantic import BaseModel

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Frontend, Notice, Question, Waiting
from ipy_agent.core.fileio import nearest_existing
from ipy_agent.core.text import size
from ipy_agent.providers.local_process import Child, Progress

DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\S+))?", re.ASCII)
USAGE = (
    "After `local:` give the path of a GGUF file, or a Hugging Face repository as OWNER/NAME, "
    "OWNER/NAME:QUANTISATION or OWNER/NAME:FILE.gguf."
)
PREFERRED_QUANTISATIONS = ("Q4_K_M", "Q8_0")
PART_NUMBER = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")  # A large model is split over several GGUF files.
CONVERSION_INPUTS = ("config.json", "tokenizer.json", "chat_template.jinja")
CONVERTED_SHARE = 0.54  # of the download: Q8_0 takes 34 bytes for 32 weights of 2 bytes, and the tokenizer is added
MAX_NAMES_SHOWN = 30
LOOKUP_SECONDS = 60
SILENCE_SECONDS = 900  # Progress is reported every 10 MB, so this allows for 12 kB/s.
LOCK_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class HubModel:
    """A model on Hugging Face, and its place in our cache."""

    repository: str
    choice: str = ""  # a quantisation or a file name, where the repository holds several GGUF files

    @property
    def folder(self) -> Path:
        name = self.repository.replace("/", "--") + (f"@{quote(self.choice, safe='')}" if self.choice else "")
        return platformdirs.user_cache_path("ipy_agent", appauthor=False) / "models" / name

    @property
    def ready_folder(self) -> Path:
        """Made by renaming a finished download, so it never holds a partial file."""
        return self.folder / "ready"

    def cached(self) -> Path | None:
        """The file to load. For a model in several parts, that is the first part."""
        return min(self.ready_folder.glob("*.gguf"), default=None)


class RemoteFile(BaseModel):
    name: str
    size: int
    sha256: str = ""  # The hub gives one only for large files.
    existing_copy: Path | None = None  # in the user's own Hugging Face cache, which is read but never changed


class DownloadPlan(BaseModel):
    """The files that make up a model, and how much disk they need."""

    model: HubModel
    revision: str
    files: list[RemoteFile]
    needs_conversion: bool

    @property
    def download_folder(self) -> Path:
        """Named for the revision, so that a resumed file is never half one version and half another."""
        return self.model.folder / "unfinished" / self.revision

    def path_of(self, file: RemoteFile) -> Path:
        return file.existing_copy or self.download_folder / Path(file.name).name

    @property
    def total_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def kept_bytes(self) -> int:
        return round(self.total_bytes * CONVERTED_SHARE) if self.needs_conversion else self.total_bytes

    def missing_bytes(self) -> int:
        return sum(max(0, file.size - _size_on_disk(self.path_of(file))) for file in self.files)

    def needed_bytes(self) -> int:
        return self.missing_bytes() + (self.kept_bytes if self.needs_conversion else 0)


def model_file(source: str, frontend: Frontend) -> Path:
    """The GGUF file for `source`, which is what follows `local:` in the model's name."""
    match = HUB_ID.fullmatch(source or DEFAULT_REPOSITORY)
    # A mistyped file name must not be sent to the hub as though it were a repository.
    if match and not match[1].endswith(".gguf") and not Path(source).is_file():
        model = HubModel(match[1], match[2] or "")
        return model.cached() or _download(model, frontend)
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 - Path.expanduser raises for an unknown ~user.
    try:
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return path
    except OSError as error:
        raise AgentError(f"Cannot read a model at {path}: {error.strerror}. {USAGE}") from None
    raise AgentError(f"{path} is not a GGUF file. {USAGE}")


def _download(model: HubModel, frontend: Frontend) -> Path:
    frontend.show(Waiting(f"Looking up {model.repository}"))
    with closing(Child(_look_up, repository=model.repository, choice=model.choice)) as child:
        plan_json = child.result(frontend, f"Could not look up {model.repository}", SILENCE_SECONDS)
    plan = DownloadPlan.model_validate_json(plan_json)
    _require_room(plan)
    if plan.missing_bytes():
        _require_consent(plan, frontend)
    with closing(Child(_fetch, plan_json=plan_json)) as child:
        return Path(child.result(frontend, f"Could not get {model.repository}", SILENCE_SECONDS))


def _require_room(plan: DownloadPlan) -> None:
    folder = plan.model.folder
    free = shutil.disk_usage(nearest_existing(folder)).free
    if free < plan.needed_bytes():
        raise AgentError(
            f"{plan.model.repository} needs {size(plan.needed_bytes())} in {folder}, and only "
            f"{size(free)} is free. Make room, or use a GGUF file on another disk: /model local:PATH"
        )


def _require_consent(plan: DownloadPlan, frontend: Frontend) -> None:
    name, amount = plan.model.repository, size(plan.missing_bytes())
    detail = (
        f"It needs {size(plan.needed_bytes())} of free disk now, and keeps {size(plan.kept_bytes)} "
        f"in {plan.model.folder}."
    )
    if os.environ.get("IPY_AGENT_DOWNLOAD", "").strip().lower() in ("y", "yes"):
        frontend.show(Notice(f"Downloading {name} ({amount}). {detail}"))
        return
    verb = "Download" if plan.missing_bytes() == plan.total_bytes else "Download the rest of"
    answer = frontend.ask(Question(f"{verb} {name} ({amount}) from Hugging Face?", detail))
    if answer.choice == "nobody":
        raise AgentError(
            f"The local model {name} is a download of {amount}, and nobody is here to agree to it. {detail} "
            "Set IPY_AGENT_DOWNLOAD=yes to agree beforehand."
        )
    if not answer.approved:
        raise AgentError(
            f"{name} was not downloaded. Run the prompt again to be asked again, give a key with "
            "`%agent /setkey`, or use a GGUF file that you have: `%agent /model local:PATH`."
        )


def _look_up(progress: Progress, repository: str, choice: str) -> str:
    """Runs in a child process. Returns the `DownloadPlan` as JSON."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    try:
        return _plan(HubModel(repository, choice)).model_dump_json()
    except AgentError:
        raise
    except GatedRepoError:
        raise AgentError(f"{repository} is gated. Accept its terms on huggingface.co and set HF_TOKEN.") from None
    except RepositoryNotFoundError:
        raise AgentError(f"{repository} is not on the hub, or is private (set HF_TOKEN). {USAGE}") from None
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between versions.
        raise AgentError(
            f"Could not look up {repository} on the hub: {error}\n"
            "Check the connection, or use a GGUF file that you have: /model local:PATH"
        ) from None


def _plan(model: HubModel) -> DownloadPlan:
    import huggingface_hub as hf

    info = hf.HfApi().model_info(model.repository, timeout=LOOKUP_SECONDS)
    revision = info.sha or ""
    if not re.fullmatch(r"[0-9a-f]+", revision):  # The revision becomes a folder's name.
        raise ValueError(f"{revision!r} is not a revision")
    names = [sibling.rfilename for sibling in info.siblings or ()]
    # An mmproj file is the image encoder that goes with a model, not a model.
    ggufs = [name for name in names if name.endswith(".gguf") and "mmproj" not in name.lower()]
    if ggufs or model.choice:
        files = [_describe(model, revision, name) for name in _choose_gguf(ggufs, model)]
        return DownloadPlan(model=model, revision=revision, files=files, needs_conversion=False)

    shards = [name for name in names if name.endswith(".safetensors") and "/" not in name]
    if not (shards and set(CONVERSION_INPUTS) <= set(names) and _is_smollm3(model, revision)):
        raise AgentError(
            f"{model.repository} has no GGUF file, and only SmolLM3 can be converted to one. "
            "Name a repository that has GGUF files: such names usually end in -GGUF."
        )
    files = [_describe(model, revision, name) for name in (*CONVERSION_INPUTS, *shards)]
    for file in files:
        if isinstance(copy := hf.try_to_load_from_cache(model.repository, file.name, revision=revision), str):
            file.existing_copy = Path(copy)
    return DownloadPlan(model=model, revision=revision, files=files, needs_conversion=True)


def _is_smollm3(model: HubModel, revision: str) -> bool:
    config = io.BytesIO()
    _get(model, revision, "config.json", config)
    return bool(json.loads(config.getvalue()).get("model_type") == "smollm3")


def _describe(model: HubModel, revision: str, name: str) -> RemoteFile:
    import huggingface_hub as hf

    url = hf.hf_hub_url(model.repository, name, revision=revision)
    metadata = hf.get_hf_file_metadata(url, timeout=LOOKUP_SECONDS)
    if metadata.size is None:
        raise ValueError(f"it gave no size for {name}")
    etag = metadata.etag or ""
    return RemoteFile(name=name, size=metadata.size, sha256=etag if re.fullmatch("[0-9a-f]{64}", etag) else "")


def _choose_gguf(names: Sequence[str], model: HubModel) -> list[str]:
    """The GGUF file that the user chose or that we prefer, or all its parts."""
    parts: dict[str, list[str]] = {}
    for name in sorted(names):
        parts.setdefault(PART_NUMBER.sub("", name), []).append(name)
    if len(parts) == 1 and not model.choice:
        return sorted(names)
    for wanted in [PART_NUMBER.sub("", model.choice)] if model.choice else PREFERRED_QUANTISATIONS:
        as_a_word = re.compile(rf"(^|[-./]){re.escape(wanted)}($|[-./])", re.IGNORECASE)
        matches = [wanted] if wanted in parts else [whole for whole in parts if as_a_word.search(whole)]
        if len(matches) == 1:
            return parts[matches[0]]
    shown = ", ".join(list(parts)[:MAX_NAMES_SHOWN]) or "none"
    raise AgentError(f"Name one GGUF file, as in local:{model.repository}:FILE.gguf. It has: {shown}.")


def _fetch(progress: Progress, plan_json: str) -> str:
    """Runs in a child process. Downloads, checks and converts the model, and returns the path of its GGUF file."""
    plan = DownloadPlan.model_validate_json(plan_json)
    try:
        with _locked(plan.model.folder, progress):
            if not plan.model.cached():  # Another kernel may have finished it while we waited for the lock.
                _build(plan, progress)
    except AgentError:
        raise
    except Exception as error:  # The hub's HTTP library, and so its errors, differ between versions.
        raise AgentError(
            f"Could not get {plan.model.repository}: {error}\n"
            f"What has arrived is kept in {plan.model.folder}. Run the prompt again to carry on."
        ) from None
    return str(plan.model.cached())


@contextmanager
def _locked(folder: Path, progress: Progress) -> Iterator[None]:
    import filelock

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


def _build(plan: DownloadPlan, progress: Progress) -> None:
    finished = plan.download_folder
    finished.mkdir(parents=True, exist_ok=True)
    for other_revision in set(finished.parent.iterdir()) - {finished}:
        shutil.rmtree(other_revision, ignore_errors=True)
    for file in plan.files:
        if not file.existing_copy:
            _download_file(plan, file, progress)
            _verify(plan.path_of(file), file, progress)
    if plan.needs_conversion:
        from ipy_agent.providers.local_convert import convert

        finished = plan.download_folder / "converted"
        finished.mkdir(exist_ok=True)
        convert({file.name: plan.path_of(file) for file in plan.files}, finished / "model-Q8_0.gguf", progress)
    shutil.rmtree(plan.model.ready_folder, ignore_errors=True)  # The user may have emptied it to free space.
    finished.rename(plan.model.ready_folder)
    shutil.rmtree(plan.download_folder.parent)


def _download_file(plan: DownloadPlan, file: RemoteFile, progress: Progress) -> None:
    label = f"Downloading {plan.model.repository} ({size(plan.total_bytes)})"

    def report() -> None:
        progress(Waiting(label, plan.total_bytes - plan.missing_bytes(), plan.total_bytes))

    path = plan.path_of(file)
    if _size_on_disk(path) > file.size:
        path.unlink()
    report()
    with _ReportingFile(path, report) as target:
        _get(plan.model, plan.revision, file.name, target, resume_size=target.tell(), expected_size=file.size)


def _get(model: HubModel, revision: str, name: str, target: BinaryIO, **options: Any) -> None:
    """`hf_hub_download` throws a partial file away, so this uses the call beneath it, which can resume."""
    from huggingface_hub import hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    http_get(hf_hub_url(model.repository, name, revision=revision), target, headers=build_hf_headers(), **options)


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
    """A file opened for appending, which calls `report` after each write."""

    def __init__(self, path: Path, report: Callable[[], None]) -> None:
        super().__init__(io.FileIO(path, "a"))
        self._report = report

    def write(self, data: Any, /) -> int:
        written = super().write(data)
        self.flush()
        self._report()
        return written


def _size_on_disk(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
