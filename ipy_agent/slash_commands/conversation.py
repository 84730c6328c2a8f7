"""/history, /compact and /reset."""

import json
import os
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import ConversationChanged
from ipy_agent.core.fileio import write_atomically
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult
from ipy_agent.core.text import TODO_GLYPHS, count, dollars, encodable, fenced, inline_code, literal, shorten
from ipy_agent.notebook.markdown import inert
from ipy_agent.session import Caller, Session
from ipy_agent.tools import tasks as task_file
from ipy_agent.turn import Worker

_HEADING = "# A conversation with ipy_agent"


def history(session: Session, name: str, _caller: Caller) -> str:
    markdown = _as_markdown(session.conversation.history.messages)
    if not name:
        return markdown
    if not session.conversation.history.messages:
        return "The conversation is empty, so nothing was saved."
    file = Path(os.path.expanduser(name.strip("\"'")))  # noqa: PTH111 (Path's own raises for an unknown user)
    if file.suffix != ".md":
        raise AgentError("To save the conversation, name a Markdown file: `/history chat.md`.")
    try:
        if file.exists() and not file.read_bytes().startswith(_HEADING.encode()):
            raise AgentError(f"{file} exists, and is not a saved conversation. Choose another name.")
        write_atomically(file, encodable(f"{_HEADING}\n\n{inert(markdown)}\n").encode())
    except OSError as error:
        raise AgentError(f"{file} cannot be written: {error.strerror}. Choose another name.") from None
    return f"Saved the conversation in {inline_code(str(file))}."


def _as_markdown(messages: list[Message]) -> str:
    statuses = iter([message.status for message in messages if isinstance(message, ToolResult)])
    parts = []
    for message in messages:
        if isinstance(message, Prompt) and message.text:
            parts.append("**You**\n\n" + "\n".join(f"> {line}" for line in message.text.split("\n")))
        elif isinstance(message, Prompt) and message.context.startswith("<summary>"):
            parts.append(f"**Summary**\n\n{fenced(message.context)}")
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
        session.windows.clear()
    caller.frontend.show(ConversationChanged())
    return "Started a new conversation. Variables, cells and files are as they were."


def compact(session: Session, focus: str, caller: Caller) -> str:
    with session.exclusively():
        history = session.conversation.history
        history.settle()
        if history.messages:
            worker = Worker(session, caller)
            if worker.requests.compact(history, worker.bare_request, caller.frontend, session.outbound.text(focus)):
                caller.frontend.show(ConversationChanged())
                return ""
    return "The conversation is too short to compact."


# /cost.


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


# /task_file.


def tasks(session: Session, _arguments: str, _caller: Caller) -> str:
    found = task_file.load(task_file.path_in(session.path_rules().workspace)).tasks
    if not found:
        return f"There are no tasks. Ask the agent to note some, and it keeps them in `{task_file.NAME}`."
    done = sum(task.status == "done" for task in found)
    rows = [
        f"| {task.id} | {TODO_GLYPHS[task.status]} {task.status.replace('_', ' ')} | {literal(task.text)} |"
        for task in found
    ]
    headline = f"{done:,} of {count(len(found), 'task')} done, in `{task_file.NAME}`.\n"
    return "\n".join([headline, "| Id | Status | Task |\n| --- | --- | --- |", *rows])
