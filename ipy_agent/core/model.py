"""What the loop needs of a model. Each provider implements `Model`."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ipy_agent.core.events import Frontend
from ipy_agent.core.messages import Message, Reply


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    schema: dict[str, Any]

    @functools.cached_property
    def size(self) -> int:
        """The characters that the tool adds to a request."""
        return len(self.name) + len(self.description) + len(json.dumps(self.schema))


@dataclass(frozen=True)
class Request:
    """`messages` starts with a prompt, may hold several prompts in a row, and answers every call in order."""

    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]


@dataclass(frozen=True)
class Profile:
    """What the rest of the product needs to know about a model."""

    name: str  # as in the `model` setting, in full
    destination: str  # who gets the data and where the key came from, as a sentence for the user
    context_window: int | None = None
    small: bool = False  # slow and easily confused: give it few tools, a short prompt and short results


class Model(Protocol):
    @property
    def profile(self) -> Profile: ...

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        """Stream one reply, retrying what is worth it. Raises AgentError, or KeyboardInterrupt on a stop."""

    def close(self) -> None:
        """End the threads, connections and processes that this model holds."""
