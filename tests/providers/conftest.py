import json
import socket

import pytest

from ipy_agent.providers import Connection, open_model, remote
from ipy_agent.providers.catalog import CATALOG
from tests.providers.helpers import KEY, Chat
from tests.support.model_server import recorded


@pytest.fixture
def chat_with(server, tmp_path, monkeypatch):
    """Starts a conversation with a model by its name. Every provider's address is the test server."""
    monkeypatch.setattr(remote, "FIRST_DELAY_SECONDS", 0.001)
    opened = []

    def start(name, key=KEY, **settings):
        provider = name.partition(":")[0]
        monkeypatch.setenv(CATALOG[provider].key_variables[0], key)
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
