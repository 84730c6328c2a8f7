import json
import os
import socket

import pytest

from ipy_agent.providers import Connection, open_model
from tests.providers.helpers import KEY, Chat, LocalChat, Screen
from tests.providers.tiny_model import tiny_repository
from tests.support.model_server import ModelServer, recorded


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("ipy_agent.providers.errors_and_retries.FIRST_DELAY_SECONDS", 0.001)


@pytest.fixture
def chat_with(server, tmp_path, monkeypatch, quick_retries):
    """Starts a conversation with a model by its name. Every provider's address is the test server."""
    opened = []

    def start(name, key=KEY, **settings):
        provider = name.partition(":")[0]
        monkeypatch.setenv(
            "IPY_AGENT_COMPATIBLE_KEY" if provider == "compatible" else f"{provider.upper()}_API_KEY", key
        )
        url = server.url if provider == "anthropic" else f"{server.url}/v1"
        opened.append(open_model(name, Connection(**{"endpoints": {provider: url}, **settings}, workspace=tmp_path)))
        return Chat(opened[-1])

    yield start
    for model in opened:
        model.close()


@pytest.fixture
def closed_url():
    """The address of a port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def raw_stream(tmp_path):
    """A step that sends exactly these events."""

    def step(*events):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.sse"
        names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
        path.write_text("".join(f"{name}data: {json.dumps(e)}\n\n" for name, e in zip(names, events, strict=True)))
        return recorded(path)

    return step


@pytest.fixture
def screen():
    return Screen()


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    from ipy_agent.providers.local_convert import convert

    folder, files = tmp_path_factory.mktemp("tiny"), tiny_repository()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    convert({name: folder / name for name in files}, folder / "tiny.gguf", lambda waiting: None)
    return folder / "tiny.gguf"


# Stands in for llama.cpp in the local model's child process, and gives the test server's address as its own.
FAKE_LLAMA = """
from types import SimpleNamespace as Fields

def CommonParams():
    return Fields(model=Fields(), cpuparams=Fields(), cpuparams_batch=Fields())

def Server(options):
    return Fields(listening_address={url!r})
"""


@pytest.fixture(scope="module")
def _scripted_local_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    (folder / "any.gguf").write_bytes(b"GGUF")
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        (folder / "xllamacpp.py").write_text(FAKE_LLAMA.format(url=server.url))
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        model = open_model(f"local:{folder / 'any.gguf'}", Connection({}, folder))
        yield model, server
        model.close()


@pytest.fixture
def local(_scripted_local_model):
    """The local model, with a script in place of llama.cpp. A test file shares one, as it takes a second to start."""
    model, server = _scripted_local_model
    server.refusals.clear()
    yield LocalChat(model, server)
    assert not server.refusals
