"""The `effort` setting on OpenAI's two formats and on Ollama."""

import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Notice
from tests.support.model_server import fails, says
from tests.support.wire_ollama import Pulled


def levels_sent(server):
    bodies = [request.body for request in server.requests]
    return [b.get("reasoning_effort") or b.get("reasoning", {}).get("effort") or b.get("think") for b in bodies]


@pytest.mark.parametrize(
    ("name", "effort", "level"),
    [
        ("openai", "", None),
        ("openai", "low", "low"),
        ("openai", "max", "max"),
        ("openai:gpt-5.2", "max", "xhigh"),
        ("openai:gpt-4.1", "high", None),
        ("gemini", "medium", "medium"),
        ("gemini", "max", "high"),
        ("groq", "max", "high"),
        ("groq:qwen/qwen3-32b", "low", None),
        ("compatible:gpt-oss", "max", "high"),
        ("compatible:any", "high", None),
        ("ollama:qwen3", "max", "max"),
        ("ollama:older", "max", "high"),
        ("ollama:on-or-off", "low", None),
    ],
)
def test_a_model_gets_the_nearest_level_that_it_takes(server, chat_with, name, effort, level):
    server.ollama.models |= {"older": Pulled(think_levels=("high",)), "on-or-off": Pulled(think_levels=())}
    server.always(says("ok"))
    chat = chat_with(name, effort=effort)

    assert [chat.send("Hello").text, chat.send("Again").text] == ["ok", "ok"]

    assert levels_sent(server) == [level, level]
    assert len(chat.screen.of(Notice)) == (1 if effort and not level else 0)


def test_another_fault_does_not_cost_the_setting(server, chat_with):
    server.script(fails(400, "Bad day"), fails(400, "Bad day"), says("ok"))
    chat = chat_with("gemini", effort="low")
    with pytest.raises(AgentError, match="Bad day"):
        chat.send("Hello")
    chat.send()
    assert levels_sent(server) == ["low", None, "low"]


def test_effort_outlasts_a_refusal_of_summaries(server, chat_with):
    server.script(fails(400, "Your organization must be verified to generate reasoning summaries."), says("ok"))
    chat_with("openai", effort="high").send("Hello")
    assert server.requests[-1].body["reasoning"] == {"effort": "high"}
