"""Noticing a figure that the model made up. When its code fails, a small model often answers with one anyway."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal

from ipy_agent.core.events import Frontend, Notice, Waiting
from ipy_agent.core.messages import Message, Prompt, Reply
from ipy_agent.core.model import Request
from ipy_agent.providers.local.steering import PYTHON_TOOLS, this_turn

FEWEST_DIGITS = 3  # a shorter number is usually a count or the mark of a list item
_NUMBER = re.compile(r"\d{1,40}(?:\.\d{1,40})?(?:e[+-]?\d{1,2}(?!\d))?", re.ASCII)
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))", re.ASCII)


def checked_step(take_step: Callable[[Request, bool], Reply], request: Request, frontend: Frontend) -> Reply:
    """The next step. Once in a turn, an answer with a made-up figure is sent back; after that the user is warned.

    `take_step` is told whether the model may answer. A turn that used no tool is conversation, and is not checked.
    """
    reply, earlier = take_step(request, True), this_turn(request.messages)
    if not earlier or reply.stop != "done" or not (figure := unfounded_figure(reply.text, request.messages)):
        return reply
    can_compute = any(tool.name in PYTHON_TOOLS for tool in request.tools)
    if not can_compute or any((step.native or {}).get("second_try") for step in earlier):
        frontend.show(Notice(f"No tool gave the figure {figure}, so the model may have made it up.", "warning"))
        return reply
    frontend.show(Notice(f"No tool gave the figure {figure}, so the model is asked to compute it.", "warning"))
    frontend.show(Waiting())
    objection = Prompt(f"Error:\nNo result shows {figure}. Compute the answer with code, and print it.")
    second = take_step(replace(request, messages=[*request.messages, reply, objection]), False)
    return replace(second, usage=reply.usage + second.usage, native={**(second.native or {}), "second_try": True})


def unfounded_figure(answer: str, messages: Sequence[Message]) -> str | None:
    """The first number in `answer` that neither the user nor a tool gave, allowing for rounding and percentages."""
    given = {Decimal(number) for message in messages for number in _numbers_in(message)}
    given |= {number * 100 for number in given if number <= 1}
    figures: list[str] = _NUMBER.findall(_THOUSANDS_COMMA.sub("", answer))
    return next((figure for figure in figures if not _is_among(figure, given)), None)


def _is_among(written: str, given: set[Decimal]) -> bool:
    figure = Decimal(written)
    _, digits, exponent = figure.as_tuple()
    last_place = Decimal(10) ** int(exponent)
    return len(digits) < FEWEST_DIGITS or any(abs(figure - number) < last_place for number in given)


def _numbers_in(message: Message) -> list[str]:
    if isinstance(message, Reply):  # What it wrote in a file or in code it may describe, but its prose proves nothing.
        text = " ".join(str(value) for call in message.calls for value in call.arguments.values())
    else:
        text = f"{message.context} {message.text}" if isinstance(message, Prompt) else message.text
    return _NUMBER.findall(f"{text} {_THOUSANDS_COMMA.sub('', text)}")  # "120,340" may be one number or two
