"""The other tests mean little unless the server really refuses."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.providers.helpers import png
from tests.support.model_server import ModelServer, says

MESSAGES, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
HELLO = {"role": "user", "content": "Hello"}
TEXT = {"type": "text", "text": "Also"}
USE = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "seen"}
FORGED = {"type": "thinking", "thinking": "", "signature": "from elsewhere"}
CALL = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
VALID = {
    MESSAGES: {"max_tokens": 10, "messages": [HELLO]},
    CHAT: {"messages": [HELLO]},
    RESPONSES: {"input": [HELLO]},
}


def exchange(assistant, user):
    return {"messages": [HELLO, {"role": "assistant", "content": assistant}, {"role": "user", "content": user}]}


def image(side):
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": png(side, 1).base64},
    }


def chat_call(arguments, *following):
    call = {"id": "a", "type": "function", "function": {"name": "look", "arguments": arguments}}
    return {"messages": [HELLO, {"role": "assistant", "tool_calls": [call]}, *following]}


def post(server, path, changes, key="k"):
    body = json.dumps({"model": "m", "stream": True, **VALID[path], **changes})
    with closing(HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", path, body, {"authorization": f"Bearer {key}", "anthropic-version": "1"})
        return connection.getresponse().status


@pytest.mark.parametrize(
    ("path", "changes", "reason"),
    [
        (MESSAGES, exchange([USE], [TEXT]), "without tool_result"),
        (MESSAGES, exchange([USE], [TEXT, RESULT]), "without tool_result"),
        (MESSAGES, exchange([TEXT], [RESULT]), "unexpected tool_use_id"),
        (MESSAGES, exchange([USE, TEXT], [RESULT]), "may not follow"),
        (MESSAGES, exchange([USE, USE], [RESULT, RESULT]), "unique"),
        (MESSAGES, exchange([FORGED, USE], [RESULT]), "different conversation"),
        (MESSAGES, exchange(" ", "Hello"), "non-whitespace"),
        (MESSAGES, exchange("Hi", [image(8001)]), "8000 pixels"),
        (MESSAGES, exchange("Hi", [image(2001)] * 21), "2000 pixels"),
        (MESSAGES, {"messages": [HELLO, {"role": "assistant", "content": "Well"}]}, "prefill"),
        (MESSAGES, {"temperature": 0}, "temperature"),
        (MESSAGES, {"tool_choice": {"type": "any"}}, "forced"),
        (MESSAGES, {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}, "thinking"),
        (MESSAGES, {"tools": [{"name": "a.b", "input_schema": {"type": "object"}}]}, "pattern"),
        (MESSAGES, {"tools": [{"name": "a", "input_schema": {"type": "object", "oneOf": []}}]}, "oneOf"),
        (CHAT, chat_call("{}", HELLO), "without tool messages"),
        (CHAT, chat_call("{", {"role": "tool", "tool_call_id": "a", "content": ""}), "not valid JSON"),
        (CHAT, chat_call("{}", {"role": "tool", "tool_call_id": "a", "content": [TEXT]}), "text only"),
        (CHAT, {"model": "gemini", **chat_call("{}", HELLO)}, "thought_signature"),
        (CHAT, {"model": "mistral", **chat_call("{}", HELLO)}, "id 'a'"),
        (CHAT, {"model": "deepseek", **chat_call("{}", HELLO)}, "reasoning_content"),
        (RESPONSES, {"input": [HELLO, CALL]}, "No tool output"),
        (RESPONSES, {"input": [HELLO, {"type": "reasoning", "id": "rs_1"}, HELLO]}, "following item"),
        (RESPONSES, {"tools": [{"name": "a", "parameters": {"type": "object"}}]}, "strict"),
    ],
)
def test_what_a_real_api_refuses_is_refused(path, changes, reason):
    with ModelServer() as server:
        server.always(says("ok"))
        assert [post(server, path, {}), post(server, path, changes)] == [200, 400]
        [refusal] = server.refusals
        assert reason in refusal


def test_a_missing_key_and_an_empty_script_are_refused():
    with ModelServer() as server:
        assert [post(server, CHAT, {}, key=""), post(server, CHAT, {})] == [400, 400]
        assert server.refusals == ["no API key", "the script has no step left for request 2"]
