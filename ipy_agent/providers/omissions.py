"""Leaving out what a provider will not take, so that one image or signature cannot spoil a conversation."""

import base64
import binascii
import math
import struct
from dataclasses import replace

from ipy_agent.core.messages import Image, Message, Prompt, Reply
from ipy_agent.core.model import Request
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.diagnosis import OVERFLOW
from ipy_agent.providers.failure import Failure

# Anthropic's limits, which are the tightest of the large providers.
IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
MAX_IMAGE_CHARACTERS = 5 * 2**20
MAX_IMAGE_SIDE = 8000
MAX_IMAGES = 20
MAX_CHARACTERS_OF_IMAGES = 20 * 2**20
DROPPED_TOGETHER = 10  # Each change to the history costs the prompt cache, so make few.

REFUSED_IMAGE = r"image|multimodal|vision\b|content.? must be a string"
REFUSED_REASONING = r"signature|different conversation|encrypted.content|of type 'reasoning'"


class Omissions:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._has_vision = endpoint.provider != "local" and "gpt-oss" not in endpoint.model_id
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
                    message = replace(message, context=_lines(message.context, *notes), images=kept)
                else:
                    message = replace(message, text=_lines(message.text, *notes), images=kept)
            messages.append(message)
        return replace(request, messages=messages)

    def learn_from(self, failure: Failure, sent: Request) -> str:
        """If the failure blames something that can be left out, do so from now on, and say so."""
        if failure.status not in (0, 400, 404, 415, 422, 500) or failure.mentions(OVERFLOW):
            return ""
        model, said = self._endpoint.model_id, failure.quote(self._endpoint.api_key)
        if failure.mentions(REFUSED_IMAGE) and (images := _images(sent)):
            self._refused_images.update(images)
            return f"{model} did not take the images ({said}), so it gets a line in place of each."
        seals = {m.native.get("seal") for m in sent.messages if isinstance(m, Reply) and m.native}
        if failure.mentions(REFUSED_REASONING) and seals:
            self._refused_seals |= seals
            return f"{model} did not take its earlier reasoning back, so it goes on without that."
        return ""

    def _reasons_to_omit(self, images: list[Image]) -> list[str]:
        reasons = [self._fault(image) for image in images]
        sound = [index for index, reason in enumerate(reasons) if not reason]
        too_old = math.ceil(max(0, len(sound) - MAX_IMAGES) / DROPPED_TOGETHER) * DROPPED_TOGETHER
        size = sum(len(images[index].base64) for index in sound)
        for position, index in enumerate(sound):
            if position < too_old or size > MAX_CHARACTERS_OF_IMAGES:
                reasons[index] = "only the latest images are kept"
                size -= len(images[index].base64)
        return reasons

    def _fault(self, image: Image) -> str:
        if not self._has_vision:
            return "this model cannot see images"
        if image in self._refused_images or image.media_type not in IMAGE_TYPES:
            return "this model cannot read it"
        if len(image.base64) > MAX_IMAGE_CHARACTERS or _png_side(image) > MAX_IMAGE_SIDE:
            return "it is too large, so look at a smaller copy"
        return ""


def _images(request: Request) -> list[Image]:
    return [image for message in request.messages if not isinstance(message, Reply) for image in message.images]


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _png_side(image: Image) -> int:
    """Plots are PNG, which gives its size up front. Other kinds are left for the provider to judge."""
    try:
        signature, width, height = struct.unpack(">4s12xII", base64.b64decode(image.base64[:32]))
    except (binascii.Error, struct.error):
        return 0
    return int(max(width, height)) if signature == b"\x89PNG" else 0
