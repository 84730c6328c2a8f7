"""What is particular to one provider."""

from dataclasses import replace
from typing import Literal

import pydantic
import pytest

from ipy_agent.core.messages import Image, Prompt
from ipy_agent.core.model import Profile, ToolSpec
from ipy_agent.providers.chat_completions import ChatCompletions
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.remote import RemoteModel
from tests.providers.helpers import KEY, Chat, png
from tests.support.model_server import calls, fails, reply, says

READING = calls("read_file", path="a.txt")


def thinking_sent(request):
    return request.raw.count('"signature"')


def test_claude_gets_its_thinking_back_until_the_prefix_changes(server, chat_with):
    server.always(READING)
    chat = chat_with("anthropic")
    chat.send("Read")
    chat.answer("one")
    chat.answer("two")
    chat.system = "Changed."
    chat.answer("three")
    chat.answer("four")
    del chat.history[-4:]
    chat.system = "Be brief."
    chat.answer("three again")

    assert [thinking_sent(request) for request in server.requests] == [0, 1, 2, 0, 1, 3]


def test_a_history_sent_step_by_step_is_the_one_that_would_be_sent_at_once(server, chat_with):
    server.always(READING)
    chat, other = chat_with("anthropic"), chat_with("anthropic")
    chat.send("Read", "both")
    chat.answer("one \udce9", images=(png(),), then=["And this."])
    chat.history[2:] = [replace(chat.history[2], text="Rewritten."), *chat.history[3:]]
    chat.answer("two")
    chat.answer("three", status="failed")
    other.send(*chat.history[:-1])

    assert "Rewritten." in server.requests[-1].raw
    assert server.requests[-1].raw == server.requests[-2].raw


def test_an_admin_key_in_the_environment_is_not_sent(server, chat_with, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "hush")
    server.script(says("ok"))
    chat_with("openai").send("hi")

    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_thinking_that_is_refused_anyway_is_left_out_from_then_on(server, chat_with):
    server.script(READING, fails(400, "thinking block is bound to a different conversation"), READING, says("ok"))
    chat = chat_with("anthropic")
    chat.send("Read")
    chat.answer("one")
    chat.answer("two")

    assert [thinking_sent(request) for request in server.requests] == [0, 1, 0, 1]
    assert len(chat.screen.warnings) == 1


@pytest.mark.parametrize(
    ("model_id", "thinks"),
    [
        ("claude-sonnet-4-6", True),
        ("claude-fable-5", True),
        ("global.anthropic.claude-opus-5-6", True),
        ("claude-haiku-4-5-20251001", False),
        ("claude-sonnet-4-20250514", False),
        ("team-alias", False),
    ],
)
def test_adaptive_thinking_is_asked_only_of_models_that_have_it(server, chat_with, model_id, thinks):
    server.script(says("ok"))
    chat_with(f"anthropic:{model_id}").send("Hello")
    assert ("thinking" in server.requests[0].body) == thinks


@pytest.mark.parametrize(("ttl", "write_price"), [("5m", 5), ("1h", 8)])
def test_a_growing_conversation_is_read_from_the_cache_and_priced(server, chat_with, ttl, write_price):
    server.always(READING)
    chat = chat_with("anthropic", cache_ttl=ttl)

    first, second = chat.send("word " * 4000).usage, chat.answer("one").usage

    assert server.requests[0].body["cache_control"].get("ttl", "5m") == ttl
    assert second.cache_read_tokens == first.cache_write_tokens > 5000
    fresh = second.input_tokens - second.cache_read_tokens - second.cache_write_tokens
    cached = 0.2 * second.cache_read_tokens + write_price * second.cache_write_tokens
    assert second.cost == pytest.approx((4 * fresh + cached + 20 * second.output_tokens) / 1e6)


@pytest.mark.parametrize(
    ("name", "cost", "window"),
    [("ollama:qwen3", 0, None), ("compatible:gpt-6.2-sol", None, None), ("anthropic:unheard-of", None, None)],
)
def test_a_price_is_never_guessed(server, chat_with, name, cost, window):
    server.script(says("ok"))
    chat = chat_with(name)
    assert (chat.send("Hello").usage.cost, chat.model.profile.context_window) == (cost, window)


@pytest.mark.parametrize(
    ("provider", "window"),
    [("anthropic", 1_000_000), ("openai", 922_000), ("gemini", 1_000_000), ("groq", 131_072)],
)
def test_each_default_model_has_a_price_and_a_window(server, chat_with, provider, window):
    server.script(says("ok"))
    chat = chat_with(provider)
    assert chat.send("Hello").usage.cost > 0
    assert chat.model.profile.context_window == window


@pytest.mark.parametrize("name", ["anthropic", "groq"])
def test_a_call_that_is_announced_and_missing_is_retried(server, chat_with, name):
    server.script(reply(stop="tool_use" if name == "anthropic" else "tool_calls"), says("ok"))
    assert chat_with(name).send("Hello").text == "ok"


def test_openai_stores_nothing_and_gets_its_items_back(server, chat_with):
    server.script(reply("Looking.", [("list_files", {})]), reply("", thinking="In vain."), says("ok"))
    chat = chat_with("openai")
    chat.send("Look")
    chat.answer("one")
    chat.send("Well?")

    body = server.requests[-1].body
    assert body["store"] is False
    assert [item.get("type") for item in body["input"][1:4]] == ["reasoning", "message", "function_call"]
    assert body["input"][2]["phase"] == "commentary"


@pytest.mark.parametrize(
    ("name", "complaint", "field"),
    [
        ("openai", "Your organization must be verified to generate reasoning summaries.", "reasoning"),
        ("compatible:any", "Extra inputs are not permitted: stream_options", "stream_options"),
    ],
)
def test_an_optional_field_that_is_refused_is_dropped(server, chat_with, name, complaint, field):
    server.script(fails(400, complaint), says("ok"))
    assert chat_with(name).send("Hello").text == "ok"
    assert [field in request.body for request in server.requests] == [True, False]


def test_a_refusal_part_from_openai_is_the_explanation(server, chat_with, raw_stream):
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    ending = {"type": "response.completed", "response": {"status": "completed"}}
    server.script(raw_stream({"type": "response.output_item.done", "item": item}, ending))
    answer = chat_with("openai").send("Hello")
    assert (answer.stop, answer.text, answer.usage.cost) == ("refused", "I cannot.", None)


def test_gemini_gets_its_signature_back(server, chat_with):
    server.script(reply(calls=[("read_file", {"path": "a"}), ("read_file", {"path": "b"})]), says("ok"))
    chat = chat_with("gemini")

    assert [call.arguments["path"] for call in chat.send("Read").calls] == ["a", "b"]
    chat.answer("one", "two")

    first, _ = server.requests[-1].body["messages"][2]["tool_calls"]
    assert first["extra_content"]["google"]["thought_signature"].startswith("sig_")


def test_deepseek_gets_its_reasoning_back(server, chat_with):
    server.script(reply(calls=[("list_files", {})], thinking="I should look."), says("ok"))
    chat = chat_with("compatible:deepseek-reasoner")
    chat.send("Look")
    chat.answer("one")
    assert server.requests[-1].body["messages"][2]["reasoning_content"] == "I should look."


def test_calls_that_share_an_index_or_lack_an_id_stay_apart(server, chat_with, raw_stream):
    def chunk(call_id, index, arguments):
        call = {"id": call_id, "index": index, "function": {"name": "read_file", "arguments": arguments}}
        return {"choices": [{"delta": {"tool_calls": [call]}}]}

    chunks = [
        chunk("a", 0, '{"n": 1}'),
        chunk("b", 0, {"n": 2}),
        chunk("", None, None),
        chunk("", None, "[NaN]"),
    ]
    server.script(raw_stream(*chunks, {"choices": [{"finish_reason": "stop"}]}))

    made = chat_with("ollama:qwen3").send("Read").calls

    assert [call.arguments for call in made] == [{"n": 1}, {"n": 2}, {}, {}]
    assert [bool(call.problem) for call in made] == [False, False, False, True]
    assert len({call.id for call in made} - {""}) == 4


def test_running_usage_does_not_make_an_unfinished_reply_whole(server, chat_with, raw_stream):
    server.script(raw_stream({"choices": [{"delta": {"content": "Ha"}}], "usage": {"prompt_tokens": 5}}), says("ok"))
    assert chat_with("gemini").send("Hello").text == "ok"


class Step(pydantic.BaseModel):
    title: str
    kind: Literal["step"]
    size: int = pydantic.Field(gt=0)
    after: list["Step"] | None = None


def test_gemini_gets_a_plain_schema_that_keeps_every_argument(server, chat_with):
    server.script(says("ok"))
    chat = chat_with("gemini")
    chat.tools = [ToolSpec("plan", "Plan.", pydantic.create_model("plan", first=(Step, ...)).model_json_schema())]
    chat.send("Hello")

    step = server.requests[0].body["tools"][0]["function"]["parameters"]["properties"]["first"]
    assert list(step["properties"]) == ["title", "kind", "size", "after"]
    assert step["properties"]["kind"]["enum"] == ["step"]


def test_alternatives_at_the_root_of_a_schema_are_merged(server, chat_with):
    server.script(says("ok"))
    chat = chat_with("anthropic")
    chat.tools = [ToolSpec("find", "Find.", {"oneOf": [{"properties": {name: {}}} for name in ("id", "url")]})]
    chat.send("Hello")
    assert list(server.requests[0].body["tools"][0]["input_schema"]["properties"]) == ["id", "url"]


def test_a_model_without_vision_gets_a_line(server, chat_with):
    server.script(says("ok"))
    chat_with("groq").send(Prompt("See", images=(png(),)))
    assert server.requests[0].prompts == ["[An image is left out here: this model cannot see images.]", "See"]
    assert not server.requests[0].images


def test_an_image_that_is_refused_is_left_out_from_then_on(server, chat_with):
    server.script(fails(500, "image input is not supported"), says("ok"), says("ok"))
    chat = chat_with("compatible:any")
    chat.send(Prompt("See", images=(png(),)))
    chat.send("Again")
    assert [len(request.images) for request in server.requests] == [1, 0, 0]
    assert "did not take the images" in chat.screen.warnings[0]


def test_images_are_kept_within_the_limits(server, chat_with):
    server.script(says("ok"))
    plots = [png(2001 + number, 1) for number in range(25)]
    unfit = [png(8001, 1), Image("image/svg+xml", "PHN2Zy8+"), replace(png(), base64="A" * (5 * 2**20 + 4))]

    chat_with("anthropic").send(Prompt("See", images=(*plots, *unfit)))

    assert [image.base64 for image in server.requests[0].images] == [plot.base64 for plot in plots[10:]]
    assert server.requests[0].prompts[0].count("left out") == 13


def test_ollama_dropping_the_conversation_is_reported_once(server, chat_with, raw_stream):
    choice = {"delta": {"content": "Eh?"}, "finish_reason": "stop"}
    server.script(says("ok"))
    server.always(raw_stream({"choices": [choice], "usage": {"prompt_tokens": 4096}}))
    chat = chat_with("ollama:qwen3")

    chat.send("word " * 10_000)
    assert not chat.screen.warnings
    chat.send("Well?")
    chat.send("Well?")

    [warning] = chat.screen.warnings
    assert "OLLAMA_CONTEXT_LENGTH" in warning


def test_extra_fields_are_merged_into_the_request(server):
    server.script(says("ok"))
    endpoint = Endpoint("local", "small", f"{server.url}/v1", "k")
    adapter = ChatCompletions(endpoint, lambda request: {"max_tokens": len(request.messages)})
    chat = Chat(RemoteModel(adapter, Profile("local", "Here.")))

    assert chat.send("Hello").usage.cost == 0
    assert server.requests[0].body["max_tokens"] == 1
    chat.model.close()
