"""/resume: finding this notebook's conversation among the logs, and bringing it back after a restart."""

import time
from enum import IntEnum
from pathlib import Path

from ipy_agent.conversation import Conversation
from ipy_agent.conversation_log import Origin, messages_in, origins_in, saved_logs
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import ConversationChanged
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult, Usage
from ipy_agent.core.text import count, inline_code, shorten
from ipy_agent.session import Caller, Session

_MAX_LISTED = 20
_LOST = "The log has no result for this call: it may have been interrupted, and may have done all, part or none of it."
_LOST_PROMPT = "The log lacks the start of this conversation."
_RESUMED = (
    "This conversation was brought back from a log. The kernel has restarted since, so its variables are gone, "
    "except those that the next <kernel> note lists. Files and cells may have changed: read them again."
)


class _Match(IntEnum):
    """How surely a log belongs to this notebook."""

    NONE = 0
    WORKSPACE = 1
    PATH = 2
    CELL_OR_KERNEL = 3


def resume(session: Session, which: str, caller: Caller) -> str:
    with session.exclusively():
        here, logs, matches = _candidates(session, caller)
        listed = [file for file, match in matches.items() if match][:_MAX_LISTED]
        if which == "list":
            return "\n".join(f"{n}. {_label(file, logs[file])}" for n, file in enumerate(listed, 1)) or _none(session)
        if which and not (which.isdecimal() and 1 <= int(which) <= len(listed)):
            raise AgentError("Use `/resume`, or `/resume list` and then `/resume N`.")
        file = listed[int(which) - 1] if which else max(matches, key=matches.__getitem__, default=None)
        if file is None or (not which and matches[file] < _Match.PATH):
            others = " `/resume list` shows the others in this workspace." if listed else ""
            raise AgentError(_none(session) + others)
        if not which and file == session.conversation.resumed_from:  # The log lacks the turns since then.
            return "The conversation is already back. `/resume list` shows the others."
        if not here.values and any(origin.values for origin in logs[file]):
            raise AgentError(
                "That conversation holds data values, and `share` is `schema`. Use `/share samples` first."
            )
        sharing = ""
        if here.values and not logs[file][-1].values:
            session.settings.share = "schema"
            sharing = " It shared no values, so `share` is `schema` again."
        prompts = count(_bring_back(session, file, logs[file]), "prompt")
    caller.frontend.show(ConversationChanged())
    return f"Brought back {prompts}: {_label(file, logs[file])}. Variables are not restored.{sharing}"


def earlier_conversation(session: Session, caller: Caller) -> str:
    """Words for the conversation that `/resume` would bring back, or "" if there is none."""
    _, logs, matches = _candidates(session, caller)
    file = max(matches, key=matches.__getitem__, default=None)
    return _label(file, logs[file]) if file and matches[file] >= _Match.PATH else ""


def _candidates(session: Session, caller: Caller) -> tuple[Origin, dict[Path, list[Origin]], dict[Path, _Match]]:
    """Where we are, where each saved conversation was held, and how well those agree. The newest comes first."""
    notebook = session.notebook(caller)
    here, cell_ids = session.origin(notebook), {cell.id for cell in notebook.live_cells()}
    logs = {file: origins_in(file) for file in saved_logs() if file != session.conversation.log.file}
    matches = {file: max(_match(o, here, cell_ids) for o in origins) for file, origins in logs.items() if origins}
    return here, logs, matches


def _match(origin: Origin, here: Origin, cell_ids: set[str]) -> _Match:
    same_workspace = origin.workspace == here.workspace
    # Some programs number their cells 1, 2, 3, so only a long id identifies a notebook.
    if (origin.cell in cell_ids and len(origin.cell) >= 8) or (origin.kernel and origin.kernel == here.kernel):
        return _Match.CELL_OR_KERNEL
    if origin.notebook == here.notebook and (origin.notebook or same_workspace):
        return _Match.PATH
    return _Match.WORKSPACE if same_workspace else _Match.NONE


def _bring_back(session: Session, file: Path, origins: list[Origin]) -> int:
    """Returns the number of prompts. The conversation gets a new log, so that two kernels never write one file."""
    messages = messages_in(file)
    conversation = session.conversation = Conversation.new(session.settings)
    conversation.log.origins += origins
    conversation.resumed_from = file
    conversation.history.replace(_mended(messages))
    conversation.history.add(Prompt("", _RESUMED))
    usages = [message.usage for message in messages if isinstance(message, Reply)]
    conversation.usage, conversation.known_cost = sum(usages, Usage()), sum(usage.cost or 0 for usage in usages)
    return sum(isinstance(message, Prompt) and bool(message.text) for message in messages)


def _mended(messages: list[Message]) -> list[Message]:
    """A provider wants a prompt first, and after each call exactly one result. A log may have lost any line."""
    mended: list[Message] = [] if messages and isinstance(messages[0], Prompt) else [Prompt("", _LOST_PROMPT)]
    for position, message in enumerate(messages):
        if not isinstance(message, ToolResult):
            mended.append(message)
        if isinstance(message, Reply):
            following = messages[position + 1 : position + 1 + len(message.calls)]
            results = {result.call_id: result for result in following if isinstance(result, ToolResult)}
            mended += [results.get(call.id) or ToolResult(call.id, _LOST, "interrupted") for call in message.calls]
    return mended


def _label(file: Path, origins: list[Origin]) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(file.stat().st_mtime))
    try:
        first = next((m.text for m in messages_in(file) if isinstance(m, Prompt) and m.text), "")
    except AgentError:
        first = "(cannot be read)"
    where = f" in {inline_code(Path(origins[-1].notebook).name)}" if origins[-1].notebook else ""
    return f"{inline_code(shorten(first, 60))}{where}, {when}"


def _none(session: Session) -> str:
    off = "" if session.settings.log_conversations else " The `log_conversations` setting is off."
    return f"There is no earlier conversation from here.{off}"
