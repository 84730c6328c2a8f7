"""What the model server can be told to do with one request, in no provider's format."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple = ()
    thinking: str = ""
    stop: str | None = None
    delay: float = 0.0


@dataclass(frozen=True)
class Fails:
    status: int
    message: str = ""
    type: str = ""
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Unfinished:
    answer: Answer
    cleanly: bool


@dataclass(frozen=True)
class Hangs:
    pass


@dataclass(frozen=True)
class Recorded:
    path: Path
    status: int


def says(text, thinking="", delay=0.0):
    """Stream `text` in small chunks, `delay` seconds apart."""
    return Answer(text, thinking=thinking, delay=delay)


def calls(name, /, **arguments):
    return Answer(calls=((name, arguments),))


def reply(text="", calls=(), thinking="", stop=None, delay=0.0):
    """`calls` holds (name, arguments); arguments given as a string are sent as they are, broken or not.

    `stop` is "max_tokens", "refusal", or any other word to send as the stop reason.
    """
    return Answer(text, tuple(calls), thinking, stop, delay)


def fails(status, message="", type="", headers=None):
    """An HTTP error. With status 200, the error arrives inside the stream."""
    return Fails(status, message, type, dict(headers or {}))


def drops(step):
    """Break the connection before `step` has ended."""
    return Unfinished(step, cleanly=False)


def ends_early(step):
    """End the response properly, but before `step` has ended."""
    return Unfinished(step, cleanly=True)


def hangs():
    """Send nothing until the client goes away or the server closes."""
    return Hangs()


def recorded(path, status=200):
    return Recorded(Path(path), status)
