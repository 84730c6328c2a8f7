"""How requests travel: headers, proxies, threads, stopping, and the user's own SDK client."""

import asyncio
import base64
import gc
import json
import socket
import struct
import sys
import threading
import time
import zlib

import anthropic
import httpx2
import openai
import psutil
import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.providers import Connection, open_model
from tests.providers.helpers import KEY, Chat, Screen
from tests.support.model_server import fails, hangs, says


def test_an_admin_key_in_the_environment_is_not_sent(server, chat_with, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "hush")
    server.script(says("ok"))
    chat_with("openai").send("hi")

    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(("name", "key"), [("groq", KEY), ("ollama:qwen3", KEY), ("compatible:any", "")])
def test_nothing_of_openais_goes_to_another_provider(server, chat_with, monkeypatch, name, key):
    for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "hush")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: hush\nAuthorization: Bearer hush")
    server.script(says("ok"))

    chat_with(name, key=key).send("Hello")

    assert "hush" not in str(server.requests[0].headers)
    assert key in server.requests[0].headers["authorization"]


@pytest.mark.parametrize("name", ["anthropic", "ollama:qwen3"])
def test_a_proxy_is_not_used_for_this_machine(server, chat_with, closed_url, monkeypatch, name):
    for variable in ("http_proxy", "all_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(variable, closed_url)
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    server.script(says("Direct."))
    assert chat_with(name).send("Hello").text == "Direct."


def test_a_model_that_is_closed_or_forgotten_leaves_no_thread(server, tmp_path):
    def threads():
        return {thread for thread in threading.enumerate() if thread.name.startswith("ipy_agent")} - before

    before = set(threading.enumerate())
    server.always(says("ok"))
    chat = Chat(open_model("ollama:qwen3", Connection({"ollama": server.url}, tmp_path)))
    chat.send("Hello")
    assert threads()
    chat.model.close()
    chat.model.close()
    assert not threads()

    chat.send("Again")
    del chat
    gc.collect()
    assert not threads()


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux treats a full backlog")
def test_a_stop_closes_a_socket_that_is_still_connecting(chat_with):
    def is_connecting(*_):
        return any(c.status == psutil.CONN_SYN_SENT and c.raddr == address for c in psutil.Process().net_connections())

    # One connection fills the backlog, so the next is never answered.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            chat = chat_with("anthropic", endpoints={"anthropic": f"http://127.0.0.1:{address[1]}"})
            chat.screen = Screen(stop_when=is_connecting)
            with pytest.raises(KeyboardInterrupt):
                chat.send("Hello")

            deadline = time.monotonic() + 5  # well short of the timeout for connecting
            while is_connecting() and time.monotonic() < deadline:
                time.sleep(0.01)
            assert not is_connecting()


CLIENTS = {
    "Anthropic": ("anthropic", lambda url: anthropic.Anthropic(api_key="theirs", base_url=url)),
    "AsyncAnthropic": ("anthropic", lambda url: anthropic.AsyncAnthropic(api_key="theirs", base_url=url)),
    "AnthropicFoundry": ("anthropic", lambda url: anthropic.AnthropicFoundry(api_key="theirs", base_url=url)),
    "AsyncOpenAI": ("openai", lambda url: openai.AsyncOpenAI(api_key="theirs", base_url=url)),
    "AzureOpenAI": (
        "compatible:any",
        lambda url: openai.AzureOpenAI(api_key="theirs", api_version="1", azure_endpoint=url),
    ),
}


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_ready_client_is_used_with_our_retries_and_left_open(server, chat_with, kind):
    name, make = CLIENTS[kind]
    client = make(server.url)
    server.script(fails(503), says("First."), says("Second."))

    for text in ("First.", "Second."):
        chat = chat_with(name, client=client)
        assert chat.send("Hello").text == text
        assert len(chat.screen.warnings) == (text == "First.")
        chat.model.close()

    assert f"your {kind} client" in chat.model.profile.destination
    assert "theirs" in str(server.requests[-1].headers)
    assert not client.is_closed()
    if closing := client.close():
        asyncio.run(closing)


def test_a_blocking_client_can_be_stopped(server, chat_with):
    server.script(hangs())
    chat = chat_with("anthropic", client=anthropic.Anthropic(api_key="theirs", base_url=server.url))
    chat.screen = Screen(stop_when=lambda _: server.hanging.is_set())
    with pytest.raises(KeyboardInterrupt):
        chat.send("Hello")


def test_a_stop_drops_the_connection_of_the_users_async_client(server, chat_with):
    server.script(hangs())
    chat = chat_with("anthropic", client=anthropic.AsyncAnthropic(api_key="theirs", base_url=server.url))
    chat.screen = Screen(stop_when=lambda _: server.hanging.is_set())
    with pytest.raises(KeyboardInterrupt):
        chat.send("Hello")
    assert server.abandoned.wait(30)


# The SDK's Bedrock and Vertex clients rewrite each request. Here their HTTP goes to a mock transport.
EVENTS = [
    {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": {"input_tokens": 1000}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}},
    {"type": "message_stop"},
]


def server_sent(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def aws_frame(event):
    """Two lengths, the headers and the payload, with a checksum after the lengths and at the end."""
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    headers = b"".join(bytes([len(n)]) + n + struct.pack(">BH", 7, len(v)) + v for n, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


CLOUDS = {
    "AnthropicVertex": (
        {"region": "global", "project_id": "mine", "access_token": "theirs"},
        "claude-opus-5-6",
        "text/event-stream",
        server_sent,
    ),
    "AnthropicBedrock": (
        {"aws_region": "us-east-1", "api_key": "theirs"},
        "global.anthropic.claude-opus-5-6",
        "application/vnd.amazon.eventstream",
        aws_frame,
    ),
}


@pytest.fixture
def chat_through(chat_with, closed_url):
    def start(kind, sent, model=None):
        credentials, model_id, content_type, encode = CLOUDS[kind]

        def answer(request):
            sent.append(request)
            return httpx2.Response(200, headers={"content-type": content_type}, content=map(encode, EVENTS))

        http = httpx2.Client(transport=httpx2.MockTransport(answer))
        client = getattr(anthropic, kind)(**credentials, base_url=closed_url, http_client=http)
        return chat_with(f"anthropic:{model or model_id}", client=client)

    return start


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_cloud_client_carries_the_whole_request_with_its_own_credentials(chat_through, kind):
    sent = []

    reply = chat_through(kind, sent).send("Hi")

    assert (reply.text, reply.usage.cost) == ("Hello.", pytest.approx(0.006))
    [request] = sent
    body = json.loads(request.content)
    assert CLOUDS[kind][1] in request.url.path
    assert (request.headers["authorization"], request.headers.get("x-api-key")) == ("Bearer theirs", None)
    block = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    assert body["messages"] == [{"role": "user", "content": [block]}]
    assert "cache_control" not in body
    assert (len(body["tools"]), body["thinking"]["type"]) == (2, "adaptive")


def test_bedrock_gets_a_beta_in_the_body(chat_through):
    sent = []
    chat_through("AnthropicBedrock", sent, "global.anthropic.claude-opus-5-5").send("Hi")
    assert json.loads(sent[0].content)["anthropic_beta"] == ["thinking-display-updates-2026-08-18"]


def test_a_client_without_its_extra_says_what_to_install(chat_through, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.eventstream", None)
    with pytest.raises(AgentError, match=r"botocore.*anthropic\[bedrock\]"):
        chat_through("AnthropicBedrock", []).send("Hi")
