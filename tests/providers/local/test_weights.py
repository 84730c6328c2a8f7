import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Waiting
from ipy_agent.providers.local import download, weights
from ipy_agent.providers.local.hub import choose_gguf, look_up
from ipy_agent.providers.local.source import HubModel, parse_source
from ipy_agent.providers.local.weights import obtain

MODEL = HubModel("acme/tiny")
MEGABYTE = 2**20


class InProcess:
    """Runs the real jobs without the second that a child process takes to start."""

    def __init__(self, job, **arguments):
        self.run = lambda show: {"hub.look_up": look_up, "download.fetch": download.fetch}[job](show, **arguments)

    def result(self, frontend, failure, patience):
        return self.run(frontend.show)

    def close(self):
        pass


@pytest.fixture
def quick_hub(hub, monkeypatch):
    monkeypatch.setattr(weights, "Child", InProcess)
    hub.repositories["acme/tiny"] = {"README.md": b"hello", "tiny.gguf": b"GGUF" + bytes(2_000_000)}
    return hub


def test_an_interrupted_download_carries_on_from_where_it_stopped(hub, user, monkeypatch):
    content = b"GGUF" + random.Random(0).randbytes(12 * MEGABYTE)
    hub.repositories["acme/tiny"] = {"tiny.gguf": content}
    hub.stall_at = 11 * MEGABYTE
    user.stop_when = lambda event: isinstance(event, Waiting) and event.done > 0
    with pytest.raises(KeyboardInterrupt):
        obtain(MODEL, user)
    assert MODEL.cached() is None
    assert all("acme/tiny" in path for path in hub.paths), "telemetry asks the hub for a list of agents"

    hub.stall_at = None
    monkeypatch.setattr(weights, "Child", InProcess)
    assert obtain(MODEL, user).read_bytes() == content
    assert hub.downloads == [("tiny.gguf", 0), ("tiny.gguf", 10 * MEGABYTE)]
    assert user.questions[1].title.startswith("Download the rest of acme/tiny (2.1 MB)")


def test_smollm3_is_converted_and_only_the_result_is_kept(quick_hub, tiny_repository, tiny_gguf, user, cache):
    quick_hub.repositories["acme/tiny"] = tiny_repository
    path = obtain(MODEL, user)
    assert path.read_bytes() == tiny_gguf.read_bytes()
    assert [file for file in cache.rglob("*") if file.is_file() and file.stat().st_size] == [path]
    assert any(event.label == "Converting the model" and event.done for event in user.events)


def test_files_in_the_users_own_hub_cache_are_used_and_left_there(quick_hub, tiny_repository, user, tmp_path):
    quick_hub.repositories["acme/tiny"] = tiny_repository
    snapshot = tmp_path / "hf" / "hub" / "models--acme--tiny" / "snapshots" / quick_hub.revision
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").write_bytes(tiny_repository["model.safetensors"])
    assert obtain(MODEL, user).exists()
    assert ("model.safetensors", 0) not in quick_hub.downloads
    assert (snapshot / "model.safetensors").exists()


def test_a_cached_model_needs_neither_the_hub_nor_consent(quick_hub, user):
    path = obtain(MODEL, user)
    quick_hub.repositories.clear()
    assert obtain(MODEL, user) == path
    assert len(user.questions) == 1


def test_a_model_file_deleted_to_free_space_is_fetched_again(quick_hub, user):
    obtain(MODEL, user).unlink()
    assert obtain(MODEL, user).exists()


@pytest.mark.parametrize("answer", ["", "n", "what is it?"])
def test_nothing_is_downloaded_without_a_yes(quick_hub, user, cache, answer):
    user.answer = answer
    with pytest.raises(AgentError, match="was not downloaded"):
        obtain(MODEL, user)
    assert "(2.0 MB)" in user.questions[0].title
    assert "2.0 MB of free disk" in user.questions[0].detail
    assert not quick_hub.downloads
    assert not cache.exists()


def test_where_nobody_can_answer_a_variable_agrees_beforehand(quick_hub, user, monkeypatch):
    user.answer = None
    with pytest.raises(AgentError, match="IPY_AGENT_DOWNLOAD=yes"):
        obtain(MODEL, user)
    monkeypatch.setenv("IPY_AGENT_DOWNLOAD", "yes")
    assert obtain(MODEL, user).exists()
    assert len(user.questions) == 1


def test_a_full_disk_is_reported_before_the_question(quick_hub, user, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1_000_000))
    with pytest.raises(AgentError, match=r"needs 2\.0 MB .* only 1\.0 MB is free"):
        obtain(MODEL, user)
    assert not user.questions


def test_a_damaged_download_is_never_used_and_the_next_try_starts_afresh(quick_hub, user):
    quick_hub.damage = True
    with pytest.raises(AgentError, match="damaged"):
        obtain(MODEL, user)
    quick_hub.damage = False
    assert obtain(MODEL, user).read_bytes().startswith(b"GGUF")


def test_a_part_of_an_older_revision_is_not_resumed(quick_hub, user):
    stale = MODEL.folder / "unfinished" / ("b" * 40) / "tiny.gguf"
    stale.parent.mkdir(parents=True)
    stale.write_bytes(b"old")
    obtain(MODEL, user)
    assert quick_hub.downloads == [("tiny.gguf", 0)]
    assert not stale.exists()


def test_two_downloads_at_once_fetch_the_file_once(quick_hub):
    plan = look_up(print, "acme/tiny", "")
    quick_hub.stall_at = 10

    def carry_on_once_one_waits(waiting):
        if "another kernel" in waiting.label:
            quick_hub.carry_on.set()

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(download.fetch, [carry_on_once_one_waits] * 2, [plan] * 2)
    assert first == second
    assert quick_hub.carry_on.is_set()
    assert quick_hub.downloads == [("tiny.gguf", 0)]


def test_a_repository_that_cannot_be_used_is_refused_before_the_question(quick_hub, tiny_repository, user):
    quick_hub.repositories["acme/other"] = tiny_repository | {"config.json": b'{"model_type": "bert"}'}
    with pytest.raises(AgentError, match="only SmolLM3 can be converted"):
        obtain(HubModel("acme/other"), user)
    with pytest.raises(AgentError, match="acme/missing is not on the hub"):
        obtain(HubModel("acme/missing"), user)
    assert not user.questions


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
def test_a_file_is_chosen_by_name_or_quantisation(choice, expected):
    assert choose_gguf(FILES, HubModel("acme/m", choice)) == expected


@pytest.mark.parametrize("choice", ["Q2_K", "m"])
def test_a_choice_that_fits_no_file_or_several_lists_the_files(choice):
    with pytest.raises(AgentError, match=r"m-Q4_K_M\.gguf"):
        choose_gguf(FILES, HubModel("acme/m", choice))


def test_a_file_name_is_never_taken_for_a_repository():
    assert parse_source("acme/m:sub/m.gguf") == HubModel("acme/m", "sub/m.gguf")
    assert parse_source("models/missing.gguf") == Path("models/missing.gguf").absolute()
    assert parse_source("~/m.gguf") == Path.home() / "m.gguf"


def test_a_path_must_hold_a_gguf_file(tmp_path, user):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(AgentError, match="is not a GGUF file"):
        obtain(tmp_path / "notes.txt", user)
    with pytest.raises(AgentError, match="No such file"):
        obtain(tmp_path / "missing.gguf", user)
