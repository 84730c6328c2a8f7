"""Tool schemas that a provider would refuse as they are."""

from ipy_agent.core.model import ToolSpec
from tests.support.model_server import says


def test_alternatives_at_the_root_of_a_schema_are_merged(server, chat_with):
    server.script(says("ok"))
    chat = chat_with("anthropic")
    chat.tools = [ToolSpec("find", "Find.", {"oneOf": [{"properties": {name: {}}} for name in ("id", "url")]})]
    chat.send("Hello")
    assert list(server.requests[0].body["tools"][0]["input_schema"]["properties"]) == ["id", "url"]
