"""/share and /context."""

import json
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.messages import Message, Prompt, Reply
from ipy_agent.core.text import fenced, inline_code, size
from ipy_agent.safety.allowed import save_sharing
from ipy_agent.session import briefing
from ipy_agent.session.caller import Caller
from ipy_agent.session.session import Session
from ipy_agent.session.worker import Worker

_MEANINGS = {
    "samples": "the model gets outputs, plots and samples of your data",
    "schema": "the model gets code, names, types, shapes and kinds of error, and no values. Your prompts, literals "
    "in code, the names of files, and the column labels that are known to be names still go",
}


def share(session: Session, level: str, caller: Caller) -> str:
    if level and level not in _MEANINGS:
        raise AgentError("Use `/share samples` or `/share schema`.")
    if level:
        with session.exclusively():
            session.settings.share = level
            session.align_sharing(caller.frontend)
            save_sharing(Path(session.settings.workspace), schema=level == "schema")
    return f"Sharing is `{session.settings.share}`: {_MEANINGS[session.settings.share]}."


def context(session: Session, _arguments: str, caller: Caller) -> str:
    if not caller.options.model and (problem := session.status().problem):
        return problem  # No error, so that a notebook that holds this command still runs with no key.
    with session.exclusively():
        worker, conversation = Worker(session, caller), session.conversation
        desk = worker.context.desk
        cells = desk.own.cells() if desk.page else []
        news = briefing.news(worker.context, dict(conversation.told), cells, brief=worker.profile.small)
    request = worker.bare_request
    tools = [f"{tool.name}: {tool.description}\n  {json.dumps(tool.schema)}" for tool in request.tools]
    sections = [
        ("System prompt", request.system),
        ("Tools", "\n".join(tools)),
        *map(_section, conversation.history.messages),
        ("Before your next prompt", session.outbound.text(news)),
    ]
    heading = f"The next request goes to {inline_code(worker.profile.name)}. {worker.profile.destination}"
    return "\n\n".join([heading, *(f"**{title}**\n\n{fenced(text)}" for title, text in sections if text)])


def _section(message: Message) -> tuple[str, str]:
    if isinstance(message, Reply):
        calls = [f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in message.calls]
        reasoning = ["[with the model's own record of its reasoning]"] * bool(message.native)
        return "Model", "\n".join(filter(None, [*reasoning, message.text, *calls]))
    images = [f"[{image.media_type}, {size(len(image.base64) * 3 // 4)}]" for image in message.images]
    if isinstance(message, Prompt):
        return "You", "\n".join(filter(None, [message.context, message.text, *images]))
    return f"Result ({message.status})", "\n".join([message.text, *images])
