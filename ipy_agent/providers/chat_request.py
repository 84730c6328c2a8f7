"""A request in the Chat Completions format, with each provider's own rules."""

import json
import re
from itertools import groupby

from ipy_agent.core.messages import Image, Prompt, Reply, ToolResult
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.replay import Replay, data_url, marked_result_text, prompt_texts
from ipy_agent.providers.schemas import for_gemini, with_object_root
from ipy_agent.providers.transport import Json

CALL_ID = r"\S{1,40}"
MISTRAL_CALL_ID = r"[a-zA-Z0-9]{9}"
MISTRAL_NAMES = r"(mi[sx]|magis|minis|codes|devs|pix)tral"
# Gemini wants its signature on every step's first call, and takes this one for calls that it did not make.
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatFormat:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        served = f"{endpoint.model_id} {endpoint.host}".lower() if endpoint.provider == "compatible" else ""
        self._gemini = endpoint.provider == "gemini" or "generativelanguage" in served
        self._mistral = bool(re.search(MISTRAL_NAMES, served))
        self._deepseek = served.startswith("deepseek-") or "api.deepseek" in served

    def body(self, request: Request) -> Json:
        messages = [{"role": "system", "content": request.system}] if request.system.strip() else []
        history = Replay(self._endpoint, MISTRAL_CALL_ID if self._mistral else CALL_ID).of(request.messages)
        for _, run in groupby(history, lambda message: isinstance(message, Reply)):
            group = list(run)
            messages += [self._assistant(message) for message in group if isinstance(message, Reply)]
            messages += self._user_side([message for message in group if not isinstance(message, Reply)])
        tools = [self._tool(tool) for tool in request.tools]
        return {"messages": messages, "tools": tools} if tools else {"messages": messages}

    def _tool(self, tool: ToolSpec) -> Json:
        schema = with_object_root(tool.schema)
        parameters = for_gemini(schema) if self._gemini else schema
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def _assistant(self, reply: Reply) -> Json:
        native = reply.native or {}
        message: Json = {"role": "assistant", "content": reply.text, **native.get("message", {})}
        if not reply.calls:
            return message
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
                **native.get("calls", {}).get(call.id, {}),
            }
            for call in reply.calls
        ]
        if self._gemini:
            message["tool_calls"][0].setdefault("extra_content", message.get("extra_content", UNSIGNED))
        if self._deepseek:
            message.setdefault("reasoning_content", "")
        return message

    def _user_side(self, group: list[Prompt | ToolResult]) -> list[Json]:
        """The results, which cannot hold images, then one user message: some servers refuse two."""
        messages: list[Json] = []
        parts: list[Json] = []
        for message in group:
            if isinstance(message, Prompt):
                parts += [*map(_text, prompt_texts(message)), *map(_image, message.images)]
                continue
            content = marked_result_text(message)
            messages.append({"role": "tool", "tool_call_id": message.call_id, "content": content})
            if message.images:
                parts += [_text(f"[Image from tool call {message.call_id}]"), *map(_image, message.images)]
        if not parts:
            return messages
        if messages and self._mistral:  # It refuses a user message straight after a result.
            messages.append({"role": "assistant", "content": "I have the results."})
        is_plain = len(parts) == 1 and parts[0]["type"] == "text"
        return [*messages, {"role": "user", "content": parts[0]["text"] if is_plain else parts}]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}
