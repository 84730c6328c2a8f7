"""Sends the `effort` setting, and falls back to a lower level, or to none, on a model that refuses it."""

from collections.abc import Callable

from ipy_agent.core.events import Frontend, Notice
from ipy_agent.core.messages import Reply
from ipy_agent.providers.errors_and_retries import Failure
from ipy_agent.providers.registry import Endpoint


class EffortFallback:
    """Learns from a model's refusals which effort levels it takes, since no API lists them."""

    def __init__(self, endpoint: Endpoint, for_max: tuple[str, ...]) -> None:
        """`for_max` has the API's levels that may stand for "max", from the highest down."""
        self._model_id = endpoint.model_id
        self._levels = [*(for_max if endpoint.effort == "max" else filter(None, [endpoint.effort])), ""]

    def attempt(self, send: Callable[[str], Reply], frontend: Frontend) -> Reply:
        """Call `send` with a level, or with "" for none. A lower level is kept only if it mends the request."""
        levels = self._levels
        while True:
            try:
                reply = send(levels[0])
                break
            except Failure as failure:
                # Some servers refuse an unknown field without naming it.
                is_suspect = failure.status in (400, 422) or failure.mentions("effort")
                if not levels[0] or failure.cause or not is_suspect:
                    raise
                levels = levels[1:] if failure.mentions("effort|think") else [""]
        if self._levels[0] and not levels[0]:
            frontend.show(Notice(f"{self._model_id} does not take this effort setting, so it uses its own default."))
        self._levels = levels
        return reply
