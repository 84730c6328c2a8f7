"""A conversation in the form of Anthropic's Messages API. Each message is converted once, however often it is sent."""

import hashlib
import json

from ipy_agent.core.messages import Image, Message, Prompt, Reply, ToolResult
from ipy_agent.core.model import Request
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.replay import Replay, prompt_texts, result_text
from ipy_agent.providers.schemas import with_object_root
from ipy_agent.providers.transport import Json, encoded

CALL_ID = r"[a-zA-Z0-9_-]{1,64}"


class EncodedHistory:
    """A thinking block's signature binds the system prompt, the tools and every earlier block.

    So each reply remembers the `fingerprint` that it followed, and its thinking is sent back only while that matches.
    """

    def __init__(self, request: Request, endpoint: Endpoint) -> None:
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": with_object_root(tool.schema)}
            for tool in request.tools
        ]
        self.tools = encoded(tools)
        self._begun_with = request.system, tuple(request.tools)
        self._messages: list[Message] = []
        self._replay = Replay(endpoint, CALL_ID)
        self._hash = hashlib.sha256(json.dumps([request.system, tools or None]).encode())
        self._role, self._json = "", bytearray()  # the latest message is left open

    @property
    def fingerprint(self) -> str:
        return self._hash.hexdigest()

    @property
    def messages(self) -> bytes:
        return b"".join([b"[", self._json, b"]}]"]) if self._role else b"[]"

    def leads_to(self, request: Request) -> bool:
        same_start = self._begun_with == (request.system, tuple(request.tools))
        return same_start and self._messages == list(request.messages[: len(self._messages)])

    def extend_to(self, request: Request) -> None:
        added = request.messages[len(self._messages) :]
        self._messages += added
        for message in self._replay.of(added):
            if not isinstance(message, Reply):
                self._add("user", _user_blocks(message))
            elif message.native and message.native["prefix"] == self.fingerprint:
                self._add("assistant", message.native["blocks"])
            else:
                self._add("assistant", _assistant_blocks(message))

    def _add(self, role: str, blocks: list[Json]) -> None:
        self._hash.update(json.dumps([role, blocks], sort_keys=True).encode())
        if role == self._role:
            self._json += b","
        else:
            self._json += b'%b{"role":%b,"content":[' % (b"]}," if self._role else b"", encoded(role))
        self._json += b",".join(map(encoded, blocks))
        self._role = role


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _user_blocks(message: Prompt | ToolResult) -> list[Json]:
    images = [_image(image) for image in message.images]
    if isinstance(message, Prompt):
        return images + [text_block(text) for text in prompt_texts(message)]
    result = {"type": "tool_result", "tool_use_id": message.call_id}
    return [{**result, "content": [text_block(result_text(message)), *images], "is_error": message.status != "ok"}]


def _assistant_blocks(reply: Reply) -> list[Json]:
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in reply.calls]
    return [text_block(reply.text), *uses] if reply.text.strip() else uses


def _image(image: Image) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
