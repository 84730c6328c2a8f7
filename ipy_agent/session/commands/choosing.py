"""/model, /mode and /setkey."""

from ipy_agent import providers
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Notice, Question
from ipy_agent.core.text import inline_code
from ipy_agent.safety.modes import MODES
from ipy_agent.session.caller import Caller
from ipy_agent.session.models import connection_of
from ipy_agent.session.options import Options
from ipy_agent.session.session import Session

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
    key = words[0] if words else caller.frontend.ask(Question(f"API key for {provider}", secret=True))
    if key is None:
        raise AgentError("Nobody can type a key here. Set the provider's variable, such as ANTHROPIC_API_KEY.")
    if not key.strip():
        return "No key was entered, so nothing changed."
    file = providers.save_key(provider, key.strip())
    session.outbound.secrets.learn([key.strip()])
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
