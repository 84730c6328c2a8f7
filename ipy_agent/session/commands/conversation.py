"""/history and /reset."""

import json

from ipy_agent.core.events import ConversationChanged
from ipy_agent.core.messages import Prompt, Reply, ToolResult
from ipy_agent.core.text import inline_code, shorten
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session


def history(session: Session, _arguments: str, _caller: Caller) -> str:
    messages = session.conversation.history.messages
    statuses = iter([message.status for message in messages if isinstance(message, ToolResult)])
    parts = []
    for message in messages:
        if isinstance(message, Prompt) and message.text:
            parts.append("**You**\n\n" + "\n".join(f"> {line}" for line in message.text.split("\n")))
        elif isinstance(message, Reply):
            if message.text.strip():
                parts.append(f"**Agent**\n\n{message.text}")
            for call in message.calls:
                arguments = shorten(json.dumps(call.arguments, ensure_ascii=False), 120)
                parts.append(f"- {inline_code(f'{call.name} {arguments}')}: {next(statuses, 'running')}")
    return "\n\n".join(parts) or "The conversation is empty."


def reset(session: Session, _arguments: str, caller: Caller) -> str:
    with session.exclusively():
        session.conversation = session.new_conversation()
    caller.frontend.show(ConversationChanged())
    return "Started a new conversation. Variables, cells and files are as they were."
