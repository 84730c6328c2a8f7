"""Keeping the chosen model open from one turn to the next."""

from pathlib import Path

from ipy_agent import providers
from ipy_agent.core.model import Model
from ipy_agent.session.settings import Settings


def connection_of(settings: Settings) -> providers.Connection:
    return providers.Connection(
        endpoints=dict(settings.endpoints),
        workspace=Path(settings.workspace),
        tool_protocol=settings.tool_protocol,
        cache_ttl=settings.cache_ttl,
        client=settings.client,
    )


class OpenModel:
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
