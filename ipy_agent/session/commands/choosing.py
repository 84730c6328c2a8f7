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

_ASK_INSTEAD = "`/setkey` alone asks without showing it."
_KEY_IN_HISTORY = f"Your key has been taken out of the cell, but IPython's history now holds it. {_ASK_INSTEAD}"
_KEY_IN_CELL = (
    "The cell and IPython's history now hold your key. Delete the cell before you save or share this notebook. "
    + _ASK_INSTEAD
)


def model(session: Session, name: str, _caller: Caller) -> str:
    connection = connection_of(session.settings)
    if name:
        session.settings.model = providers.resolve_model(name, connection)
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
        session.settings.mode = name
        session.always.clear()
        return f"The mode is now `{name}`: the agent {MODES[name].meaning}."
    rows = [
        f"| {'●' if name == session.settings.mode else ''} | `{name}` | {mode.meaning} |"
        for name, mode in MODES.items()
    ]
    return "\n".join(["| Now | Mode | The agent |\n| --- | --- | --- |", *rows])


def setkey(session: Session, arguments: str, caller: Caller) -> str:
    words = arguments.split()
    chosen = session.settings.model.partition(":")[0]
    provider = chosen if chosen in providers.PROVIDERS and chosen != "local" else "anthropic"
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
        caller.frontend.show(Notice(_KEY_IN_HISTORY if caller.place.kind == "live" else _KEY_IN_CELL, "warning"))
    return f"Saved the {provider} key in {inline_code(str(file))}, which only you can read."
