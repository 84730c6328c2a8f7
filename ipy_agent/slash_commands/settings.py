"""/model, /mode and /setkey."""

import json
import re
from pathlib import Path

from ipy_agent import prompt, providers
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Answer, Notice, Question
from ipy_agent.core.messages import Message, Prompt, Reply
from ipy_agent.core.text import fenced, inline_code, size
from ipy_agent.model_choice import connection_of
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import resolve
from ipy_agent.safety.saved_choices import read_allowed, save_allowed, save_sharing
from ipy_agent.session import Caller, Session
from ipy_agent.settings import Options
from ipy_agent.turn import Worker

_KEY_IN_CELL = (
    "The cell and IPython's history now hold your key. Delete the cell before you save or share this notebook."
)
_WHERE_THE_KEY_IS = {
    "live": "Your key has been taken out of the cell, but IPython's history now holds it.",
    "terminal": "The screen, and the history of your shell or of IPython, may now hold your key.",
}


def model(session: Session, name: str, _caller: Caller) -> str:
    connection = connection_of(session.settings)
    if name:
        session.settings.model = providers.resolve_model(name, connection)
        session.windows.pop(session.settings.model, None)  # Its server may have a larger context by now.
        return f"The model is now {inline_code(session.settings.model)}. The conversation carries on."
    try:
        current = providers.resolve_model(session.settings.model, connection)
        heading = f"The model is {inline_code(current)}. Switch with `/model PROVIDER:ID`."
    except AgentError as error:
        current, heading = "", str(error)
    others = [f"- {inline_code(other)}" for other in providers.usable_models(connection) if other != current]
    return "\n".join([f"{heading}\n", *others])


def mode(session: Session, name: str, _caller: Caller) -> str:
    if name:
        Options(mode=name)  # Checks the name.
        with session.exclusively():  # A running turn would keep its mode, whatever we reported.
            session.settings.mode = name
            session.always.clear()
            for entry in [*session.undoing.journal.done, *session.undoing.journal.undone]:
                entry.options["mode"] = None  # /retry follows the later wish.
        return f"The mode is now `{name}`: the agent {MODES[name].meaning}."
    rows = [
        f"| {'●' if name == session.settings.mode else ''} | `{name}` | {mode.meaning} |"
        for name, mode in MODES.items()
    ]
    return "\n".join(["| Now | Mode | The agent |\n| --- | --- | --- |", *rows])


def setkey(session: Session, arguments: str, caller: Caller) -> str:
    words = arguments.split()
    provider = _provider_in_use(session)
    if words and words[0].lower() in providers.PROVIDERS:
        provider = words.pop(0).lower()
    # A misspelt provider must not be saved as a key; and the words are not quoted, since one may be a key.
    if len(words) > 1 or (words and words[0].isalpha() and len(words[0]) < 16):
        raise AgentError(f"Use `/setkey [PROVIDER]`, with one of: {', '.join(providers.PROVIDERS)}.")
    question = Question(f"API key for {provider}", secret=True)
    answer = Answer("approve", words[0]) if words else caller.frontend.ask(question)
    if answer.choice == "nobody":
        raise AgentError("Nobody can type a key here. Set the provider's variable, such as ANTHROPIC_API_KEY.")
    if not answer.text:
        return "No key was entered, so nothing changed."
    file = providers.save_key(provider, answer.text)
    session.outbound.secrets.learn([answer.text])
    if words and (caller.place.source or caller.place.kind == "terminal"):  # The panel keeps no such line.
        where = _WHERE_THE_KEY_IS.get(caller.place.kind, _KEY_IN_CELL)
        caller.frontend.show(Notice(f"{where} `/setkey` alone asks without showing it.", "warning"))
    return f"Saved the {provider} key in {inline_code(str(file))}, which only you can read."


def _provider_in_use(session: Session) -> str:
    try:
        name = session.settings.model or providers.resolve_model("", connection_of(session.settings))
    except AgentError:
        name = ""
    provider = name.partition(":")[0].strip().lower()
    return provider if provider in providers.PROVIDERS and provider != "local" else "anthropic"


# /allow.


def allow(session: Session, arguments: str, _caller: Caller) -> str:
    workspace = Path(session.settings.workspace)
    opened = read_allowed(workspace)
    if not arguments:
        return _listing(opened)
    if closing := re.fullmatch(r"--remove(?:\s+(.*))?", arguments, re.DOTALL):
        return _close(workspace, opened, closing[1] or "")
    folder = resolve(_unquoted(arguments))
    shown = inline_code(str(folder))
    if not folder.exists():
        raise AgentError(f"There is nothing at {folder}. Check the path, and try again.")
    if folder.is_relative_to(workspace):
        return f"{shown} is in the workspace, so the agent can already read it."
    save_allowed(workspace, [*opened, folder])
    return f"From this workspace, the agent may now read {shown}. Writing there, and secret files, still ask."


def _listing(opened: list[Path]) -> str:
    if not opened:
        return "No folder outside the workspace is open. Open one for reading with `/allow PATH`."
    rows = [f"- {inline_code(str(folder))}" for folder in opened]
    return "\n".join(["The agent may also read these. Close one with `/allow --remove PATH`.\n", *rows])


def _close(workspace: Path, opened: list[Path], typed: str) -> str:
    if not typed:
        raise AgentError("Name the folder to close: `/allow --remove PATH`. `/allow` lists them.")
    path = _unquoted(typed)
    folder = Path(path) if Path(path) in opened else resolve(path)
    if folder not in opened:
        raise AgentError(f"{folder} is not on the list. `/allow` shows what is.")
    rest = [other for other in opened if other != folder]
    save_allowed(workspace, rest)
    if around := next((other for other in rest if folder.is_relative_to(other)), None):
        return f"{inline_code(str(folder))} is off the list, but lies in {inline_code(str(around))}, which is open."
    return f"The agent must ask again before it reads {inline_code(str(folder))}."


def _unquoted(typed: str) -> str:
    return typed[1:-1] if len(typed) > 2 and typed[0] == typed[-1] and typed[0] in "'\"" else typed


# /share and /context.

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
        notebooks = worker.context.notebooks
        cells = notebooks.own.cells() if notebooks.page else []
        news = prompt.news(worker.context, dict(conversation.told), cells, brief=worker.profile.small)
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
