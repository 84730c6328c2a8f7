"""What a reply costs, and how large a model's context is."""

import pytest

from tests.support.model_server import calls, says

READING = calls("read_file", path="a.txt")


@pytest.mark.parametrize(("ttl", "write_price"), [("5m", 5), ("1h", 8)])
def test_a_growing_conversation_is_read_from_the_cache_and_priced(server, chat_with, ttl, write_price):
    server.always(READING)
    chat = chat_with("anthropic", cache_ttl=ttl)

    first, second = chat.send("word " * 4000).usage, chat.answer("one").usage

    assert server.requests[0].body["messages"][-1]["content"][-1]["cache_control"].get("ttl", "5m") == ttl
    assert second.cache_read_tokens == first.cache_write_tokens > 5000
    fresh = second.input_tokens - second.cache_read_tokens - second.cache_write_tokens
    cached = 0.2 * second.cache_read_tokens + write_price * second.cache_write_tokens
    assert second.cost == pytest.approx((4 * fresh + cached + 20 * second.output_tokens) / 1e6)


@pytest.mark.parametrize(
    ("name", "cost", "window"),
    [("ollama:qwen3", 0, 32_768), ("compatible:gpt-6.2-sol", None, None), ("anthropic:unheard-of", None, None)],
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
