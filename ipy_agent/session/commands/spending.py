"""/cost."""

from ipy_agent.core.text import dollars
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session


def cost(session: Session, _arguments: str, _caller: Caller) -> str:
    conversation, limit = session.conversation, session.settings.max_cost
    usage = conversation.usage
    cached = usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else 0
    price = dollars(usage.cost)
    if usage.cost is None and conversation.priced:
        price = f"{dollars(conversation.priced)}, and more at an unknown price"
    budget = "" if limit is None else f" (max_cost is {dollars(limit)})"
    return (
        f"This conversation: {usage.input_tokens:,} tokens in ({cached:.0%} cached), {usage.output_tokens:,} out, "
        f"{price}{budget}."
    )
