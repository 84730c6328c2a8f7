"""What is particular to Anthropic's Messages API."""

from dataclasses import replace

import pytest

from tests.providers.helpers import png
from tests.support.model_server import calls, fails, says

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
