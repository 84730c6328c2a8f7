"""A model's price and context window, from the data bundled with genai-prices."""

import re
from dataclasses import replace
from typing import Any

from ipy_agent.core.messages import Usage
from ipy_agent.providers.registry import Endpoint

FREE = ("ollama", "local")
PRICE_LISTS = {"anthropic": "anthropic", "openai": "openai", "gemini": "google", "groq": "groq"}
# These models are newer than the bundled data, and cost the same as their predecessors.
PRICED_LIKE = {"claude-opus-5-6": "claude-opus-5-5", "claude-sonnet-5-6": "claude-sonnet-5-5"}
# OpenAI's windows include 128,000 tokens that only the output may use.
INPUT_SHARE_OF_WINDOW = {1_050_000: 922_000, 400_000: 272_000}


def priced(usage: Usage, endpoint: Endpoint, cache_ttl: str = "5m") -> Usage:
    if endpoint.provider in FREE:
        return replace(usage, cost=0.0)
    if not usage.input_tokens:  # The provider reported no usage, so the cost is unknown rather than zero.
        return replace(usage, cost=None)
    calculation = _calculate(
        endpoint,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_tokens if cache_ttl == "1h" else 0,
    )
    return replace(usage, cost=float(calculation.total_price) if calculation else None)


def context_window(endpoint: Endpoint) -> int | None:
    """The most tokens that a request may hold, if that is known."""
    calculation = _calculate(endpoint, input_tokens=0)
    window: int | None = calculation.model.context_window if calculation else None
    return INPUT_SHARE_OF_WINDOW.get(window, window) if window and endpoint.provider == "openai" else window


def _calculate(endpoint: Endpoint, **tokens: int) -> Any:
    if endpoint.provider not in PRICE_LISTS:
        return None
    import genai_prices

    usage = genai_prices.Usage(**{name: count for name, count in tokens.items() if count})
    model_id = re.sub(r"^.*anthropic\.|-v\d+:\d+$", "", endpoint.model_id)  # Bedrock adds these to the id.
    for name in (model_id, PRICED_LIKE.get(model_id, model_id)):
        try:
            return genai_prices.calc_price(usage, name, provider_id=PRICE_LISTS[endpoint.provider])
        except (LookupError, ValueError):
            continue
    return None
