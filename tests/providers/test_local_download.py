"""Downloading the local model from a hub on loopback.

These go through `model_file`, since a download through `open_model` would also start llama.cpp each time.
"""

import contextlib
import hashlib
import json
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import platformdirs
import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Answer, Waiting
from ipy_agent.providers.local_download import model_file
from tests.providers.tiny_model import tiny_repository

MODEL = "acme/tiny"
MEGABYTE = 2**20
URL_TEMPLATE = "/{repo_id}/resolve/{revision}/{filename}"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.revision = "a" * 40
        self.downloads = []  # (file name, first byte)
        self.paths = []
        self.stall_at = None  # a download stops at this byte until `carry_on` is set
        self.carry_on = threading.Event()
        self.damage = False


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.paths.append(self.path)
        owner, name, *rest = self.path.removeprefix("/api/models").split("?")[0].strip("/").split("/")
        files = hub.repositories.get(f"{owner}/{name}")
        if files is None:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"}, b"")
        if not rest:
            info = {
                "id": f"{owner}/{name}",
                "sha": hub.revision,
                "siblings": [{"rfilename": n} for n in files],
            }
            return self.answer(200, {}, json.dumps(info).encode())
        file = "/".join(rest[2:])
        content = files[file]
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Repo-Commit": hub.revision}
        start = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        if self.command == "GET":
            hub.downloads.append((file, start))
        body = content[start:]
        return self.answer(206 if start else 200, headers, body[::-1] if hub.damage else body, hub.stall_at)

    do_HEAD = do_GET

    def answer(self, status, headers, body, stall_at=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stall_at])
            if stall_at is not None:
                self.server.carry_on.wait(60)
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(body[stall_at:])

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # where macOS keeps its caches
    return platformdirs.user_cache_path("ipy_agent")


@pytest.fixture
def hub(cache, screen, tmp_path, monkeypatch):
    """This process and its children are pointed at it, and the user agrees to downloads."""
    from huggingface_hub import constants

    screen.answer = Answer("approve")
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + URL_TEMPLATE)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield hub
        hub.carry_on.set()
        hub.shutdown()


class InProcess:
    """Runs the real jobs without the second that a child process takes to start."""

    def __init__(self, job, **arguments):
        self.run = lambda show: job(show, **arguments)

    def result(self, frontend, failure, patience):
        return self.run(frontend.show)

    def close(self):
        pass


@pytest.fixture
def quick_hub(hub, monkeypatch):
    monkeypatch.setattr("ipy_agent.providers.local_download.Child", InProcess)
    hub.repositories["acme/tiny"] = {"README.md": b"hello", "tiny.gguf": b"GGUF" + bytes(2_000_000)}
    return hub


def test_an_interrupted_download_carries_on_from_where_it_stopped(hub, screen, cache, monkeypatch):
    content = b"GGUF" + random.Random(0).randbytes(12 * MEGABYTE)
    hub.repositories["acme/tiny"] = {"tiny.gguf": content}
    hub.stall_at = 11 * MEGABYTE
    screen.stop_when = lambda _: any(event.done for event in screen.of(Waiting))
    with pytest.raises(KeyboardInterrupt):
        model_file(MODEL, screen)
    assert not list(cache.rglob("ready"))
    assert all("acme/tiny" in path for path in hub.paths), "telemetry asks the hub for a list of agents"

    hub.stall_at = None
    monkeypatch.setattr("ipy_agent.providers.local_download.Child", InProcess)
    assert model_file(MODEL, screen).read_bytes() == content
    assert hub.downloads == [("tiny.gguf", 0), ("tiny.gguf", 10 * MEGABYTE)]
    assert screen.questions[1].title.startswith("Download the rest of acme/tiny (2.1 MB)")


def test_smollm3_is_converted_and_only_the_result_is_kept(quick_hub, tiny_gguf, screen, cache):
    quick_hub.repositories["acme/tiny"] = tiny_repository()
    path = model_file(MODEL, screen)
    assert path.read_bytes() == tiny_gguf.read_bytes()
    assert [file for file in cache.rglob("*") if file.is_file() and file.stat().st_size] == [path]
    assert any(event.label == "Converting the model" and event.done for event in screen.events)


def test_files_in_the_users_own_hub_cache_are_used_and_left_there(quick_hub, screen, tmp_path):
    quick_hub.repositories["acme/tiny"] = tiny_repository()
    snapshot = tmp_path / "hf" / "hub" / "models--acme--tiny" / "snapshots" / quick_hub.revision
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").write_bytes(tiny_repository()["model.safetensors"])
    assert model_file(MODEL, screen).exists()
    assert ("model.safetensors", 0) not in quick_hub.downloads
    assert (snapshot / "model.safetensors").exists()


def test_a_cached_model_needs_neither_the_hub_nor_consent(quick_hub, screen):
    path = model_file(MODEL, screen)
    quick_hub.repositories.clear()
    assert model_file(MODEL, screen) == path
    assert len(screen.questions) == 1


def test_a_model_file_deleted_to_free_space_is_fetched_again(quick_hub, screen):
    model_file(MODEL, screen).unlink()
    assert model_file(MODEL, screen).exists()


@pytest.mark.parametrize("answer", [Answer("dismiss"), Answer("decline"), Answer("decline", "what is it?")])
def test_nothing_is_downloaded_without_a_yes(quick_hub, screen, cache, answer):
    screen.answer = answer
    with pytest.raises(AgentError, match="was not downloaded"):
        model_file(MODEL, screen)
    assert "(2 MB)" in screen.questions[0].title
    assert "2 MB of free disk" in screen.questions[0].detail
    assert not quick_hub.downloads
    assert not cache.exists()


def test_where_nobody_can_answer_a_variable_agrees_beforehand(quick_hub, screen, monkeypatch):
    screen.answer = Answer("nobody")
    with pytest.raises(AgentError, match="IPY_AGENT_DOWNLOAD=yes"):
        model_file(MODEL, screen)
    monkeypatch.setenv("IPY_AGENT_DOWNLOAD", "yes")
    assert model_file(MODEL, screen).exists()
    assert len(screen.questions) == 1


def test_a_full_disk_is_reported_before_the_question(quick_hub, screen, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1_000_000))
    with pytest.raises(AgentError, match=r"needs 2 MB .* only 1 MB is free"):
        model_file(MODEL, screen)
    assert not screen.questions


def test_a_damaged_download_is_never_used_and_the_next_try_starts_afresh(quick_hub, screen):
    quick_hub.damage = True
    with pytest.raises(AgentError, match="damaged"):
        model_file(MODEL, screen)
    quick_hub.damage = False
    assert model_file(MODEL, screen).read_bytes().startswith(b"GGUF")


def test_a_part_of_an_older_revision_is_not_resumed(quick_hub, screen, cache):
    stale = cache / "models" / "acme--tiny" / "unfinished" / ("b" * 40) / "tiny.gguf"
    stale.parent.mkdir(parents=True)
    stale.write_bytes(b"old")
    model_file(MODEL, screen)
    assert quick_hub.downloads == [("tiny.gguf", 0)]
    assert not stale.exists()


def test_two_downloads_at_once_fetch_the_file_once(quick_hub, screen):
    quick_hub.stall_at = 10

    def carry_on_once_one_waits(event):
        if "another kernel" in event.label:
            quick_hub.carry_on.set()

    screen.show = carry_on_once_one_waits
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(model_file, [MODEL] * 2, [screen] * 2)
    assert first == second
    assert quick_hub.carry_on.is_set()
    assert quick_hub.downloads == [("tiny.gguf", 0)]


def test_a_repository_that_cannot_be_used_is_refused_before_the_question(quick_hub, screen):
    quick_hub.repositories["acme/other"] = tiny_repository() | {"config.json": b'{"model_type": "bert"}'}
    with pytest.raises(AgentError, match="only SmolLM3 can be converted"):
        model_file("acme/other", screen)
    with pytest.raises(AgentError, match="acme/missing is not on the hub"):
        model_file("acme/missing", screen)
    assert not screen.questions


PARTS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
FILES = ["m-IQ4_K.gguf", "m-Q4_K.gguf", "m-Q4_K_M.gguf", *PARTS]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        ("q4_k", ["m-Q4_K.gguf"]),
        ("m-IQ4_K.gguf", ["m-IQ4_K.gguf"]),
        ("Q8_0", PARTS),
        (PARTS[0], PARTS),
    ],
)
def test_a_file_is_chosen_by_name_or_quantisation(quick_hub, screen, choice, expected):
    quick_hub.repositories["acme/m"] = dict.fromkeys(FILES, b"GGUF")
    path = model_file(f"acme/m:{choice}".rstrip(":"), screen)
    assert [name for name, _ in quick_hub.downloads] == expected
    assert path.name == Path(expected[0]).name


@pytest.mark.parametrize("choice", ["Q2_K", "m"])
def test_a_choice_that_fits_no_file_or_several_lists_the_files(quick_hub, screen, choice):
    quick_hub.repositories["acme/m"] = dict.fromkeys(FILES, b"GGUF")
    with pytest.raises(AgentError, match=r"m-Q4_K_M\.gguf"):
        model_file(f"acme/m:{choice}", screen)


def test_a_file_name_is_never_taken_for_a_repository(quick_hub, screen):
    with pytest.raises(AgentError, match="No such file"):
        model_file("models/missing.gguf", screen)
    Path.home().mkdir()
    (Path.home() / "m.gguf").write_bytes(b"GGUF")
    assert model_file("~/m.gguf", screen) == Path.home() / "m.gguf"
    assert not quick_hub.paths


def test_a_path_must_hold_a_gguf_file(tmp_path, screen):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(AgentError, match="is not a GGUF file"):
        model_file(str(tmp_path / "notes.txt"), screen)
    with pytest.raises(AgentError, match="No such file"):
        model_file(str(tmp_path / "missing.gguf"), screen)
