"""/doctor live: a short real conversation with the model in use. It holds made-up text only, and none of the user's."""

import base64
import platform
import secrets
import struct
import time
import zlib
from collections.abc import Callable
from importlib import metadata

from ipy_agent import providers
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Event, Forwarding, Frontend, Notice, Question, TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Image, Prompt, Reply, ToolResult, Usage
from ipy_agent.core.model import Model, Request, ToolSpec
from ipy_agent.core.text import dollars, fenced, shorten
from ipy_agent.loop import History
from ipy_agent.model_requests import ContextWindow, ModelRequests
from ipy_agent.session import Caller, Session

_SYSTEM = "This is a test of the connection. Do exactly as you are asked, in as few words as you can."
_LOOK_UP = ToolSpec(
    "look_up",
    "Get the number of a shelf.",
    {"type": "object", "properties": {"shelf": {"type": "string"}}, "required": ["shelf"]},
)
# Lines of about ten tokens. Hosted caches ignore less than 4,096 tokens, and other servers may have no room for that.
_FILLER_HOSTED, _FILLER_ELSEWHERE = 520, 40
_PACKAGES = ("ipy_agent", "anthropic", "openai", "ipython")


class _Shortfall(Exception):
    """The requests worked, but the model or its server did not do what the step looks for."""


class _Stop(KeyboardInterrupt):
    """Our own interrupt, told apart from the user's."""


def try_live(session: Session, caller: Caller) -> str:
    """The report, or "" if the user says no."""
    with session.exclusively():
        model = session.open_model(caller)
        detail = (
            "About eight short requests, with some 13,000 tokens of made-up text and a small picture. "
            f"Nothing of yours is in them.\n{model.profile.destination}"
        )
        answer = caller.frontend.ask(Question(f"Try {model.profile.name}, which may cost a few cents?", detail))
        if answer.choice == "nobody":
            raise AgentError("`/doctor live` asks before it spends anything, and nobody can answer here.")
        if not answer.approved:
            return ""
        lines = _Trial(session, model, caller.frontend).run()
    effort = f", effort {session.settings.effort}" if session.settings.effort else ""
    report = "\n".join(
        [f"{model.profile.name}, {session.settings.tool_protocol} tools{effort}", _versions(), "", *lines]
    )
    return f"This holds no key, so you can paste it into a bug report.\n\n{fenced(session.mask(report))}"


def _versions() -> str:
    installed = [
        f"{name} {found.version}"
        for name in _PACKAGES
        if (found := next(iter(metadata.distributions(name=name)), None))
    ]
    return ", ".join([*installed, f"Python {platform.python_version()}", platform.system()])


class _Trial:
    def __init__(self, session: Session, model: Model, frontend: Frontend) -> None:
        self._requests = ModelRequests(model, ContextWindow(None), session.conversation, session.settings.max_cost)
        self._is_hosted = model.profile.name.partition(":")[0] in providers.HOSTED
        self._frontend = _Quiet(frontend)

    def run(self) -> list[str]:
        steps: dict[str, Callable[[], str]] = {
            "text": self._text,
            "two calls": self._two_calls,
            "image": self._image,
            "cache": self._cache,
            "interrupt": self._interrupt,
        }
        lines, total = [], Usage()
        for name, step in steps.items():
            self._frontend.begin(f"Trying: {name}")
            self._requests.usage, started = Usage(), time.monotonic()
            try:
                mark, finding = "ok", step()
            except _Shortfall as shortfall:
                mark, finding = "partly", str(shortfall)
            except AgentError as error:
                mark, finding = "FAILED", str(error)
            total += (usage := self._requests.usage)
            lines.append(f"{mark:<7}{name}: {_spent(usage)}, {time.monotonic() - started:.1f} s")
            lines += [f"       {shorten(text, 500)}" for text in (finding, *self._frontend.notices)]
            if (name, mark) == ("text", "FAILED"):
                lines.append("       The other steps were not tried.")
                break
        return [*lines, "", f"In all: {_spent(total)}"]

    def _text(self) -> str:
        reply = self._reply(_history("Say the word: ready"))
        if not reply.text.strip():
            raise _Shortfall("The reply was empty.")
        return f"It said {shorten(reply.text, 60)!r}."

    def _two_calls(self) -> str:
        history = _history("Call look_up for shelf A and for shelf B, both in this one reply. Then give both numbers.")
        calls = self._reply(history, tools=(_LOOK_UP,)).calls
        if not calls:
            raise _Shortfall('It called no tool. `%config Agent.tool_protocol = "text"` may help.')
        numbers = [str(1000 + secrets.randbelow(9000)) for _ in calls]
        for call, number in zip(calls, numbers, strict=True):
            history.add(ToolResult(call.id, number))
        answer = self._reply(history, tools=(_LOOK_UP,))
        if len(calls) < 2:
            raise _Shortfall("It made one call in its reply, and the result was accepted.")
        if not all(number in answer.text.replace(",", "") for number in numbers):
            raise _Shortfall(
                f"It made {len(calls)} calls, but its answer lacks a result: {shorten(answer.text, 60)!r}."
            )
        return f"It made {len(calls)} calls in one reply, and read their results."

    def _image(self) -> str:
        reply = self._reply(_history("Which colour is this picture? Answer in one word.", _green_square()))
        if "green" not in reply.text.lower():
            raise _Shortfall(f"It did not name the picture's colour: {shorten(reply.text, 60)!r}.")
        return "It named the picture's colour."

    def _cache(self) -> str:
        lines = range(_FILLER_HOSTED if self._is_hosted else _FILLER_ELSEWHERE)
        system = "\n".join([_SYSTEM, *(f"Line {number} of the filler has nothing to say." for number in lines)])
        history = _history("Say the word: one")
        self._reply(history, system)
        history.add(Prompt("Say the word: two"))
        usage = self._reply(history, system).usage
        if not usage.cache_read_tokens:
            raise _Shortfall("The server reported no cached tokens for a request that repeated the one before.")
        return f"{usage.cache_read_tokens:,} of {usage.input_tokens:,} tokens came from the cache."

    def _interrupt(self) -> str:
        history = _history("Count from 1 to 300, with one number on each line.")
        self._frontend.stops_at_first_word = True
        try:
            self._reply(history)
        except _Stop:
            stopped_in = time.monotonic() - self._frontend.stopped_at
        else:
            raise _Shortfall("The reply was not streamed, so there was nothing to stop.")
        finally:
            self._frontend.stops_at_first_word = False
        history.add(Prompt("Never mind. Say the word: done"))
        self._reply(history)
        return f"It stopped in {stopped_in * 1000:.0f} ms, and the next request worked. The stopped one is not counted."

    def _reply(self, history: History, system: str = _SYSTEM, tools: tuple[ToolSpec, ...] = ()) -> Reply:
        reply = self._requests.reply(history, Request(system, tools, ()), self._frontend)
        if reply.stop != "done":
            raise _Shortfall("The model declined." if reply.stop == "refused" else "The reply was cut off.")
        history.add(reply)
        return reply


class _Quiet(Forwarding):
    """Hides the model's words, and keeps the notices, such as those of retries, for the report."""

    stops_at_first_word = False
    stopped_at = 0.0

    def begin(self, label: str) -> None:
        self.notices: list[str] = []
        self._frontend.show(Waiting(label))

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.notices.append(event.text)
        elif isinstance(event, TextDelta | ThinkingDelta):
            if self.stops_at_first_word:
                self.stopped_at = time.monotonic()
                raise _Stop
        elif event != Waiting():
            self._frontend.show(event)


def _history(text: str, *images: Image) -> History:
    history = History()
    history.add(Prompt(text, images=images))
    return history


def _spent(usage: Usage) -> str:
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {dollars(usage.cost)}"


def _green_square(side: int = 64) -> Image:
    """A PNG, written by hand since Pillow is not a dependency."""
    rows = (b"\0" + b"\x00\xc0\x00" * side) * side
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return Image("image/png", base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode())
