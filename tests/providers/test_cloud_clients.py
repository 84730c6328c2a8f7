"""The SDK's own Bedrock and Vertex clients, which rewrite each request. Their HTTP goes nowhere."""

import base64
import json
import struct
import sys
import zlib

import anthropic
import httpx2
import pytest

from ipy_agent.core.errors import AgentError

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
    def start(kind, sent):
        credentials, model_id, content_type, encode = CLOUDS[kind]

        def answer(request):
            sent.append(request)
            return httpx2.Response(200, headers={"content-type": content_type}, content=map(encode, EVENTS))

        http = httpx2.Client(transport=httpx2.MockTransport(answer))
        client = getattr(anthropic, kind)(**credentials, base_url=closed_url, http_client=http)
        return chat_with(f"anthropic:{model_id}", client=client)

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
    assert body["messages"] == [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    assert (len(body["tools"]), body["thinking"]["type"]) == (2, "adaptive")


def test_a_client_without_its_extra_says_what_to_install(chat_through, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.eventstream", None)
    with pytest.raises(AgentError, match=r"botocore.*anthropic\[bedrock\]"):
        chat_through("AnthropicBedrock", []).send("Hi")
