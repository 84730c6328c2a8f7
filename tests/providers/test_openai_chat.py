"""What is particular to Chat Completions, and to each server of it."""

from typing import Literal

import pydantic
import pytest

from ipy_agent.core.model import ToolSpec
from tests.support.model_server import fails, reply, says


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

    made = chat_with("compatible:any").send("Read").calls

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


def test_gemini_gets_no_empty_list_of_arguments(server, chat_with):
    server.script(says("ok"))
    chat = chat_with("gemini")
    chat.tools.append(ToolSpec("set", "Set.", {"properties": {"options": {"type": "object", "properties": {}}}}))
    chat.send("Hello")
    assert ["parameters" in tool["function"] for tool in server.requests[0].body["tools"]] == [True, False, True]


@pytest.mark.parametrize("reason", ["MALFORMED_FUNCTION_CALL", "function_call_filter: MALFORMED_FUNCTION_CALL"])
def test_a_call_that_gemini_could_not_read_is_asked_for_again(server, chat_with, reason):
    server.script(reply(stop=reason), reply(calls=[("list_files", {})]))
    chat = chat_with("gemini")
    assert [call.name for call in chat.send("Look").calls] == ["list_files"]
    assert "malformed call" in chat.screen.warnings[0]


def test_geminis_content_filter_is_a_refusal(server, chat_with):
    server.script(reply(stop="content_filter: PROHIBITED_CONTENT"))
    assert chat_with("gemini").send("Hello").stop == "refused"


def test_the_request_for_usage_is_dropped_if_it_is_refused(server, chat_with):
    server.script(fails(400, "Extra inputs are not permitted: stream_options"), says("ok"))
    assert chat_with("compatible:any").send("Hello").text == "ok"
    assert ["stream_options" in request.body for request in server.requests] == [True, False]
