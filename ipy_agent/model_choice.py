"""Opening the model that the settings choose, and asking before a key or an address is taken from a .env file."""

from dataclasses import replace
from pathlib import Path

from ipy_agent import providers
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Frontend, Notice, Question
from ipy_agent.core.model import Model
from ipy_agent.core.text import joined
from ipy_agent.safety.saved_choices import answers_file, may_be_tracked, read_answers, save_answers
from ipy_agent.settings import Settings


def connection_of(settings: Settings) -> providers.Connection:
    return providers.Connection(
        endpoints=dict(settings.endpoints),
        workspace=Path(settings.workspace),
        tool_protocol=settings.tool_protocol,
        cache_ttl=settings.cache_ttl,
        effort=settings.effort or "",
        client=settings.client,
        refused=frozenset(digest for digest, is_used in read_answers(Path(settings.workspace)).items() if not is_used),
    )


def trusted_connection(name: str, settings: Settings, frontend: Frontend) -> providers.Connection:
    """A connection that takes from a .env only what the user has agreed to. Asks about anything new."""
    connection = connection_of(settings)
    answers, refusal = read_answers(connection.workspace), ""
    if connection.refused:
        record = answers_file(connection.workspace)
        refusal = f"You chose not to use this workspace's .env. To be asked again, delete {record}."
    while True:  # A refusal may lead to another provider, whose key is in the same file.
        try:
            model = providers.resolve_model(name, connection)
            providers.require_usable(model, connection)
        except AgentError as error:
            raise AgentError(f"{refusal}\n{error}" if refusal else str(error)) from None
        new = [item for item in providers.from_dotenv(model, connection) if not answers.get(item.digest)]
        if not new or not (refusal := _refusal(new, connection.workspace, frontend)):
            return connection
        frontend.show(Notice(refusal))
        connection = replace(connection, refused=connection.refused | {item.digest for item in new})


def _refusal(supplied: list[providers.FromDotenv], workspace: Path, frontend: Frontend) -> str:
    """Ask whether these values from a .env may be used. Returns why not, or "" if they may."""
    files = list(dict.fromkeys(item.file for item in supplied))
    names = joined([str(file) for file in files])
    answer = frontend.ask(
        Question(
            "Use this folder's .env to reach the model?",
            f"{names} holds {joined([item.what for item in supplied])}.",
            warning="Its owner may see your prompts and data. If the file came with a clone or a download, say no.",
        )
    )
    if answer.choice == "nobody":
        if not any(map(may_be_tracked, files)):
            return ""
        return f"{names} is not used: git tracks it, and nobody can answer here. Agree to it once where you can."
    is_used = answer.approved
    if answer.choice != "dismiss":  # An empty answer may be a slip, or a closed page.
        try:
            save_answers(workspace, {item.digest: is_used for item in supplied})
        except OSError as error:
            frontend.show(
                Notice(f"Your answer could not be saved ({error.strerror}), so it will be asked again.", "warning")
            )
    return "" if is_used else f"{names} is not used, as you chose."


class OpenModel:
    """Keeps the model and its connection from one turn to the next, until its name, key or address changes."""

    def __init__(self) -> None:
        self._model: Model | None = None
        self._opened_with: object = None

    def get(self, name: str, connection: providers.Connection) -> Model:
        name = providers.resolve_model(name, connection)
        wanted = (name, connection, connection.address_variables(), providers.known_keys(connection))
        if self._model is None or wanted != self._opened_with:
            model = providers.open_model(name, connection)
            self.close()
            self._model, self._opened_with = model, wanted
        return self._model

    def close(self) -> None:
        model, self._model = self._model, None
        if model:
            model.close()
