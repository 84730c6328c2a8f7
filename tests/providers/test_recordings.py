"""Real traffic, served to our adapters through the real SDKs."""

import json

import pytest

from ipy_agent.core.errors import AgentError, ContextOverflow
from ipy_agent.core.messages import Usage
from tests.conftest import SHARED_DATA
from tests.support.model_server import recorded, says

MODELS = {
    "anthropic-messages": "anthropic:claude-opus-5-6",
    "openai-responses": "openai:gpt-6.2-sol",
    "chat-completions": "compatible:any",
}
INDEX = SHARED_DATA / "streams" / "expected.json"
EXPECTED = json.loads(INDEX.read_text())["files"] if INDEX.exists() else {}
REJECTED_CALL = "chat-completions/groq-error-in-stream.sse"
ANSWERS = [name for name, entry in EXPECTED.items() if not entry["error"]]
ERRORS = [name for name, entry in EXPECTED.items() if entry["error"] and name != REJECTED_CALL]


@pytest.fixture
def serve(server, shared_data, chat_with):
    def start(name, **settings):
        server.always(recorded(shared_data / "streams" / name, EXPECTED[name]["status"]))
        return chat_with(MODELS[name.partition("/")[0]], **settings)

    return start


def expected_tokens(usage):
    """Input with the cached part, output with the thinking, and the cached part."""
    if "prompt_tokens" in usage:
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
        return usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"], cached
    if "total_tokens" in usage:
        return usage["input_tokens"], usage["output_tokens"], usage["input_tokens_details"]["cached_tokens"]
    passes = usage.get("iterations", [usage])
    sent = sum(count for one in passes for name, count in one.items() if name.endswith("input_tokens"))
    return sent, *(sum(one[name] for one in passes) for name in ("output_tokens", "cache_read_input_tokens"))


@pytest.mark.parametrize("name", ANSWERS)
def test_a_recorded_answer_gives_its_expected_reply(serve, name):
    entry, chat = EXPECTED[name], serve(name)

    reply = chat.send("Hello")

    stop = {"max_tokens": "cut_off", "refusal": "refused"}.get(entry["stop_reason"], "done")
    calls = entry["tool_calls"] if stop == "done" else []
    assert (reply.stop, chat.screen.text, chat.screen.warnings) == (stop, entry["text"], [])
    assert reply.text == ("" if stop == "refused" else entry["text"])
    assert [(c.name, c.arguments, c.problem) for c in reply.calls] == [(c["name"], c["arguments"], "") for c in calls]
    assert all(ours.id and theirs["id"] in ("", ours.id) for ours, theirs in zip(reply.calls, calls, strict=True))
    usage = reply.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == expected_tokens(entry["usage"])
    assert usage.cost == entry["usage"].get("cost", usage.cost)
    assert json.loads(json.dumps(reply.native)) == reply.native


@pytest.mark.parametrize("name", ERRORS)
def test_a_recorded_error_is_explained(server, serve, name):
    entry = EXPECTED[name]
    with pytest.raises(AgentError) as caught:
        serve(name, key="invalid-key").send("Hello")

    message = str(caught.value)
    assert isinstance(caught.value, ContextOverflow) == ("overflow" in name)
    assert len(server.requests) == (6 if entry["status"] == 429 else 1)
    if entry["status"] == 401:
        assert "/setkey" in message
        assert "invalid-key" not in message
    else:
        body = entry["error"]["body"]
        assert body.get("error", body)["message"][:60] in message


def test_a_call_that_groq_rejects_becomes_a_problem_for_the_model(serve):
    reply = serve(REJECTED_CALL).send("Hello")
    assert [(call.name, call.arguments) for call in reply.calls] == [("get_something_by_name", {})]
    assert "missing properties: 'name'" in reply.calls[0].problem
    assert reply.usage == Usage()


@pytest.mark.parametrize("name", [name for name in ANSWERS if "reasoning" in name and name.startswith("chat")])
def test_recorded_reasoning_is_shown(serve, name):
    chat = serve(name)
    chat.send("Hello")
    assert len(chat.screen.thinking) > 20


def test_signed_reasoning_goes_back_to_openrouter_in_one_piece(server, serve):
    chat = serve("chat-completions/openrouter-signed-reasoning-tool-call.sse")
    chat.send("Weather?")
    server.script(says("Mild."))
    chat.answer("15 degrees")

    [detail] = server.requests[-1].body["messages"][2]["reasoning_details"]
    assert detail["text"] == chat.screen.thinking
    assert detail["signature"].startswith("EvsC")


def test_redacted_thinking_goes_back_to_anthropic(server, serve):
    name = "anthropic-messages/anthropic-redacted-thinking.sse"
    chat = serve(name)
    chat.send("Hello")
    chat.send("Again")
    assert [block["type"] for block in server.requests[-1].body["messages"][1]["content"]] == EXPECTED[name]["blocks"]
