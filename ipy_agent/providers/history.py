"""Prepares the conversation for a provider, whichever models wrote it. All three wire formats use this.

It repairs call ids, decides which replies keep their reasoning, and leaves out images that the model cannot take.
"""

import base64
import binascii
import hashlib
import json
import math
import re
import struct
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ipy_agent.core.messages import Image, Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.model import Request
from ipy_agent.providers.errors_and_retries import Failure
from ipy_agent.providers.registry import Endpoint

# Anthropic's limits, which are the tightest of the large providers.
IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
MAX_IMAGE_CHARACTERS = 5 * 2**20
MAX_IMAGE_SIDE = 8000
MAX_IMAGES = 20
MAX_CHARACTERS_OF_IMAGES = 20 * 2**20
DROPPED_TOGETHER = 10  # Old images go in batches, because each change to the history empties the prompt cache.

# No provider has an error code for a refused image or refused reasoning, so its text is searched.
REFUSED_IMAGE = r"image|multimodal|vision\b|content.? must be a string"
REFUSED_REASONING = r"signature|different conversation|encrypted.content|of type 'reasoning'"


def with_native(reply: Reply, endpoint: Endpoint, **native: Any) -> Reply:
    """Attach the provider's own form of the reply, which holds its reasoning, to be sent back in later requests.

    The "seal" is a digest of the model, text and calls. The native form is dropped once it no longer matches, as when
    a secret in the text has been masked or another model is in use.
    """
    return replace(reply, native={"provider": endpoint.provider, "seal": _seal(reply, endpoint), **native})


class HistoryRepair:
    """Drops empty replies and stale native forms, and makes call ids unique and fit for the provider's `id_pattern`.

    What a message becomes depends only on the messages before it, so the prompt cache stays valid as history grows.
    """

    def __init__(self, endpoint: Endpoint, id_pattern: str) -> None:
        self._endpoint, self._id_pattern = endpoint, id_pattern
        self._used: set[str] = set()
        self._unanswered: deque[str] = deque()

    def repaired(self, messages: Sequence[Message]) -> Iterator[Message]:
        """The messages as they may be sent. It may be called again with the messages that follow these."""
        for message in messages:
            if isinstance(message, ToolResult):
                call_id = self._unanswered.popleft() if self._unanswered else message.call_id
                yield message if call_id == message.call_id else replace(message, call_id=call_id)
            elif isinstance(message, Prompt):
                yield message
            elif message.calls or message.text.strip():
                yield self._reply(message)

    def _reply(self, reply: Reply) -> Reply:
        is_intact = reply.native and reply.native.get("seal") == _seal(reply, self._endpoint)
        calls = tuple(_repaired_call(call, ".+" if is_intact else self._id_pattern, self._used) for call in reply.calls)
        self._unanswered = deque(call.id for call in calls)
        return reply if is_intact and calls == reply.calls else replace(reply, calls=calls, native=None)


def prompt_texts(prompt: Prompt) -> list[str]:
    """The prompt's blocks of text. Providers refuse a blank block, and a message with no block."""
    texts = [text for text in (prompt.context, prompt.text) if text.strip()]
    return texts if texts or prompt.images else ["(empty message)"]


def result_text(result: ToolResult) -> str:
    return result.text if result.text.strip() else "(no output)"


def marked_result_text(result: ToolResult) -> str:
    """The result's text with a mark if it is an error, for the wire formats that have no error flag."""
    return result_text(result) if result.status == "ok" else f"[Tool error] {result_text(result)}"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


class Omissions:
    """Leaves out the images and reasoning that a model refuses, so that one of them cannot fail every later request."""

    def __init__(self, endpoint: Endpoint, *, has_vision: bool = True) -> None:
        self._endpoint = endpoint
        self._has_vision = has_vision and endpoint.provider != "local" and "gpt-oss" not in endpoint.model_id
        self._refused_images: set[Image] = set()
        self._refused_seals: set[object] = set()

    def applied_to(self, request: Request) -> Request:
        reasons = iter(self._reasons_to_omit(_images(request)))
        messages: list[Message] = []
        for message in request.messages:
            if isinstance(message, Reply):
                if message.native and message.native.get("seal") in self._refused_seals:
                    message = replace(message, native=None)
            elif message.images:
                judged = [(image, next(reasons)) for image in message.images]
                kept = tuple(image for image, reason in judged if not reason)
                notes = [f"[An image is left out here: {reason}.]" for _, reason in judged if reason]
                if isinstance(message, Prompt):
                    message = replace(message, context=_joined(message.context, *notes), images=kept)
                else:
                    message = replace(message, text=_joined(message.text, *notes), images=kept)
            messages.append(message)
        return replace(request, messages=messages)

    def learn_from(self, failure: Failure, sent: Request) -> str:
        """If the failure blames images or reasoning, leave them out from now on. Returns a notice, or else ""."""
        if failure.status not in (0, 400, 404, 415, 422, 500) or failure.cause == "too_long":
            return ""
        model, reason = self._endpoint.model_id, failure.quote(self._endpoint)
        if failure.mentions(REFUSED_IMAGE) and (images := _images(sent)):
            self._refused_images.update(images)
            return f"{model} did not take the images ({reason}), so it gets a line in place of each."
        seals = {m.native.get("seal") for m in sent.messages if isinstance(m, Reply) and m.native}
        if failure.mentions(REFUSED_REASONING) and seals:
            self._refused_seals |= seals
            return f"{model} did not take its earlier reasoning back, so it goes on without that."
        return ""

    def _reasons_to_omit(self, images: list[Image]) -> list[str]:
        """For each image, why it is left out, or "" if it is sent."""
        reasons = [self._why_unusable(image) for image in images]
        usable = [index for index, reason in enumerate(reasons) if not reason]
        too_old = math.ceil(max(0, len(usable) - MAX_IMAGES) / DROPPED_TOGETHER) * DROPPED_TOGETHER
        size = sum(len(images[index].base64) for index in usable)
        for position, index in enumerate(usable):
            if position < too_old or size > MAX_CHARACTERS_OF_IMAGES:
                reasons[index] = "only the latest images are kept"
                size -= len(images[index].base64)
        return reasons

    def _why_unusable(self, image: Image) -> str:
        if not self._has_vision:
            return "this model cannot see images"
        if image in self._refused_images or image.media_type not in IMAGE_TYPES:
            return "this model cannot read it"
        if len(image.base64) > MAX_IMAGE_CHARACTERS or _png_side(image) > MAX_IMAGE_SIDE:
            return "it is too large, so look at a smaller copy"
        return ""


def _repaired_call(call: ToolCall, id_pattern: str, used: set[str]) -> ToolCall:
    call_id = call.id
    while call_id in used or not re.fullmatch(id_pattern, call_id):
        call_id = _digest([call_id, len(used)])[:9]  # Nine letters or digits suit every provider.
    used.add(call_id)
    # A model may have invented a name that providers refuse.
    return replace(call, id=call_id, name=re.sub(r"[^a-zA-Z0-9_-]", "_", call.name)[:64] or "unnamed")


def _seal(reply: Reply, endpoint: Endpoint) -> str:
    calls = [(call.id, call.name, call.arguments) for call in reply.calls]
    return _digest([endpoint.provider, endpoint.model_id, endpoint.host, reply.text, calls])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _images(request: Request) -> list[Image]:
    return [image for message in request.messages if not isinstance(message, Reply) for image in message.images]


def _joined(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _png_side(image: Image) -> int:
    """The longer side of a PNG, such as a plot, in pixels. 0 for other formats, which the provider is left to judge."""
    try:
        signature, width, height = struct.unpack(">4s12xII", base64.b64decode(image.base64[:32]))
    except (binascii.Error, struct.error):
        return 0
    return int(max(width, height)) if signature == b"\x89PNG" else 0
