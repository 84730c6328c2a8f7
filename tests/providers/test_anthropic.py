"""What is particular to Anthropic's Messages API."""

from dataclasses import replace

import anthropic
import pytest

from tests.providers.helpers import KEY, png
from tests.support.model_server import calls, fails, reply, says

READING = calls("read_file", path="a.txt")
NOTE = "The header is on line 3, so I read it again."
NOTING = reply(NOTE, READING.calls, thinking="Hm.")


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


@pytest.mark.parametrize(
    ("model_id", "effort", "sent"),
    [
        ("claude-opus-5-6", "", None),
        ("claude-opus-5-6", "max", "max"),
        ("global.anthropic.claude-sonnet-4-6", "low", "low"),
        ("claude-opus-4-5-20251101", "medium", "medium"),
        ("claude-opus-4-5", "max", "high"),
        ("claude-haiku-4-5", "high", None),
        ("team-alias", "high", None),
    ],
)
def test_effort_is_sent_as_the_model_takes_it(server, chat_with, model_id, effort, sent):
    server.script(says("ok"))
    chat_with(f"anthropic:{model_id}", effort=effort).send("Hello")
    assert server.requests[0].body.get("output_config") == (sent and {"effort": sent})


@pytest.mark.parametrize("model_id", ["claude-opus-5-5", "claude-sonnet-5-5", "claude-fable-5", "claude-fable-5-2"])
def test_a_note_between_calls_is_shown_as_text_and_sent_back_as_thinking(server, chat_with, model_id):
    server.script(NOTING, says("Done."))
    chat = chat_with(f"anthropic:{model_id}")

    assert chat.send("Read").text == NOTE
    assert (chat.screen.text, chat.screen.thinking) == (NOTE, "")
    chat.answer("one")
    assert (thinking_sent(server.requests[1]), server.requests[1].replies) == (2, [])


def test_a_model_whose_notes_are_text_still_shows_its_reasoning(server, chat_with):
    server.script(NOTING)
    chat = chat_with("anthropic:claude-opus-5-6")
    chat.send("Read")
    assert (chat.screen.text, chat.screen.thinking) == (NOTE, "Hm.")
    assert "anthropic-beta" not in server.requests[0].headers


def test_notes_are_asked_for_through_the_users_client_beside_its_own_betas(server, chat_with):
    server.script(NOTING)
    with anthropic.Anthropic(api_key=KEY, base_url=server.url, default_headers={"anthropic-beta": "theirs"}) as client:
        assert chat_with("anthropic:claude-opus-5-5", client=client).send("Read").text == NOTE
    assert "theirs" in server.requests[0].headers["anthropic-beta"]


def test_a_gateway_without_the_beta_for_notes_is_asked_for_it_once(server, chat_with):
    server.script(fails(400, "thinking.adaptive.display: Input should be 'summarized' or 'omitted'"), NOTING, NOTING)
    chat = chat_with("anthropic:claude-opus-5-5")
    chat.send("Read")
    chat.answer("one")
    assert [sent.body["thinking"]["display"] for sent in server.requests] == ["updates", "summarized", "summarized"]
