"""Which failures are retried, and what the user is told about the rest."""

import json
import re
import traceback

import pytest

from ipy_agent.core.errors import AgentError, ContextOverflow
from tests.providers.helpers import KEY, Screen
from tests.support import accounts
from tests.support.model_server import ModelServer, Rejects, fails, hangs, recorded, reply, says

LIFTS = "2027-01-01 at 00:00 UTC"


def error_of(chat):
    with pytest.raises(AgentError) as caught:
        chat.send("Hello")
    return caught.value


@pytest.mark.parametrize(
    ("name", "step", "remedy"),
    [
        (
            "anthropic",
            fails(401),
            "from ANTHROPIC_API_KEY. Give it a valid one with `%agent /setkey anthropic`",
        ),
        ("anthropic", fails(400, "Your credit balance is too low"), "out of credit"),
        ("anthropic", fails(400, "messages.3.content.0: Field required"), "/reset"),
        ("openai", fails(404, "Your organization must be verified to use the model"), "must be verified"),
        ("openai", fails(429, type="project_spend_limit_exceeded"), "spending limit"),
        ("anthropic:claude-nine", fails(404, "model: claude-nine"), "has no model claude-nine"),
        ("anthropic", fails(429, headers={"retry-after": "3600"}), "a wait of 3,600 s"),
        (
            "anthropic",
            fails(429, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}),
            "asks for a wait",
        ),
        ("anthropic", fails(500, headers={"x-should-retry": "false"}), "error 500"),
        ("openai", fails(429, type="insufficient_quota"), "out of credit"),
        ("ollama:qwen3", fails(404, "model 'qwen3' not found"), "`ollama pull qwen3`"),
        ("compatible:gemma", fails(400, "gemma does not support tools"), 'tool_protocol = "text"'),
        ("compatible:any", fails(404, "Not Found"), "IPY_AGENT_COMPATIBLE_URL"),
        ("compatible:any", fails(500, "Failed to parse tool call arguments"), "Failed to parse"),
    ],
)
def test_a_final_error_is_not_retried_and_gives_the_remedy(server, chat_with, name, step, remedy):
    server.always(step)
    assert remedy in str(error_of(chat_with(name)))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "body", "kind", "words"),
    [
        (400, [{"error": {"code": 400, "message": "API key not valid."}}], AgentError, "/setkey"),
        (
            500,
            {"error": {"type": "exceed_context_size_error", "n_ctx": 4096}},
            ContextOverflow,
            "4096 tokens",
        ),
        (
            429,
            {"error": {"details": {"error_code": "org_spend_limit_reached"}}},
            AgentError,
            "spending limit",
        ),
        (200, {"error": {"message": "No credit", "code": 402}}, AgentError, "out of credit"),
    ],
)
def test_odd_error_bodies_are_understood(server, chat_with, tmp_path, status, body, kind, words):
    (tmp_path / "error.json").write_text(json.dumps(body))
    server.script(recorded(tmp_path / "error.json", status))
    error = error_of(chat_with("compatible:any"))
    assert type(error) is kind
    assert words in str(error)


def test_a_web_page_in_place_of_the_api_points_at_the_address(server, chat_with, tmp_path):
    (tmp_path / "page").write_text("<html>Sign in</html>")
    server.script(recorded(tmp_path / "page"))
    assert "IPY_AGENT_COMPATIBLE_URL" in str(error_of(chat_with("compatible:any")))


@pytest.mark.parametrize("status", [401, 403, 503])
def test_no_piece_of_the_key_is_shown(server, chat_with, status):
    server.always(fails(status, f"Bad: {KEY}, ({KEY[:12]}...), sk-****{KEY[-4:]}."))
    chat = chat_with("openai")

    shown = "".join([*traceback.format_exception(error_of(chat)), *chat.screen.warnings])

    assert KEY[-4:] not in shown
    assert KEY[:12] not in shown


def test_retries_are_bounded(server, chat_with):
    server.always(fails(529))
    assert "Overloaded. Try again later" in str(error_of(chat_with("anthropic")))
    assert len(server.requests) == 6


@pytest.mark.parametrize("name", ["anthropic", "groq"])
def test_a_call_that_is_announced_and_missing_is_retried(server, chat_with, name):
    server.script(reply(stop="tool_use" if name == "anthropic" else "tool_calls"), says("ok"))
    assert chat_with(name).send("Hello").text == "ok"


def test_the_wait_before_a_retry_is_the_providers_and_can_be_stopped(server, chat_with):
    server.script(fails(429, headers={"retry-after": "55"}))
    chat = chat_with("anthropic")
    chat.screen = Screen(stop_when=lambda screen: screen.warnings)

    with pytest.raises(KeyboardInterrupt):
        chat.send("Hello")

    assert "Retrying in 55 s" in chat.screen.warnings[0]


def test_a_silent_server_is_tried_twice(server, chat_with, monkeypatch):
    monkeypatch.setattr("ipy_agent.providers.client.SILENCE_SECONDS", 0.1)
    server.always(hangs())
    chat = chat_with("groq")
    assert "stopped answering" in str(error_of(chat))
    assert len(chat.screen.warnings) == 1


def test_a_stopped_ollama_is_reported_at_once(chat_with):
    with ModelServer() as stopping:
        chat = chat_with("ollama:qwen3", endpoints={"ollama": stopping.url})
    assert "`ollama serve`" in str(error_of(chat))
    assert not chat.screen.warnings


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-fable-5-2"])
@pytest.mark.parametrize("status", [400, 403])
def test_a_model_that_needs_data_retention_names_one_that_works(server, chat_with, model, status):
    server.always(accounts.zero_retention(says("ok"), status))

    message = str(error_of(chat_with(f"anthropic:{model}")))

    assert accounts.RETENTION[status] in message
    assert "/reset" not in message
    assert chat_with("anthropic:" + re.search(r"such as ([\w-]+)", message)[1]).send("Hello").text == "ok"


@pytest.mark.parametrize(
    ("step", "limit"),
    [
        (accounts.own_spend_limit(LIFTS), "your specified API usage limits"),
        (accounts.own_spend_limit(LIFTS, "workspace "), "workspace API usage limits"),
        (accounts.tier_spend_limit(LIFTS), "your API usage limits"),
    ],
)
def test_a_spend_limit_is_named_with_the_time_when_it_lifts(server, chat_with, step, limit):
    server.always(step)

    message = str(error_of(chat_with("anthropic")))

    assert all(words in message for words in ("at its spending limit", limit, LIFTS))
    assert "/reset" not in message
    assert len(server.requests) == 1


def test_gemini_is_asked_again_only_when_it_said(server, chat_with):
    server.always(accounts.gemini_quota(0.4, says("ok")))
    assert chat_with("gemini").send("Hello").text == "ok"
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        (accounts.gemini_quota(47.1, says("ok")), 48),
        (Rejects(429, [{"error": {"message": "Quota", "details": [{"retryDelay": "31s"}]}}]), 31),
    ],
)
def test_geminis_wait_is_read_from_its_message_or_its_details(server, chat_with, step, seconds):
    server.script(step)
    chat = chat_with("gemini")
    chat.screen = Screen(stop_when=lambda screen: screen.warnings)

    with pytest.raises(KeyboardInterrupt):
        chat.send("Hello")

    assert f"Retrying in {seconds} s" in chat.screen.warnings[0]


def test_geminis_daily_quota_is_not_waited_for(server, chat_with):
    server.always(accounts.gemini_quota(20, says("ok"), period="Day"))
    assert re.search(r"no quota left for \S+ today", str(error_of(chat_with("gemini"))))
    assert len(server.requests) == 1


@pytest.mark.parametrize(("name", "status"), [("groq", 413), ("openai", 429)])
def test_a_request_above_the_plans_tokens_a_minute_names_the_plan(server, chat_with, name, status):
    server.always(accounts.tokens_per_minute(8000, says("ok"), status))
    chat = chat_with(name)
    chat.system = "word " * 8000

    message = str(error_of(chat))

    assert re.search(r"Your plan .* 8,000 tokens a minute, and one request needed 10,\d\d\d", message)
    assert "context" not in message
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (fails(403, "Request not allowed"), "403: Request not allowed."),
        (fails(400, "This organization has been disabled."), "400: This organization has been disabled."),
        (Rejects(400, {"errors": ["No such region"]}), '400: {"errors": ["No such region"]}.'),
        (Rejects(422, {"error": {"details": [None, {"violations": 3}], "message": "Odd"}}), "422: Odd."),
    ],
)
def test_an_unknown_error_is_given_in_the_providers_words_with_no_advice(server, chat_with, step, words):
    server.script(step)
    assert str(error_of(chat_with("anthropic"))) == f"Anthropic answered with error {words}"


def test_a_call_that_llama_cpp_cannot_parse_is_not_asked_for_six_times(server, chat_with):
    server.always(fails(500, "The model produced output that does not match the expected peg-native format"))
    assert "tool_protocol" in str(error_of(chat_with("compatible:smol")))
    assert len(server.requests) == 1
