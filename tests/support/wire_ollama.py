"""Ollama's own API, after its server/routes.go and server/prompt.go."""

import json
from dataclasses import dataclass, field

from tests.support import wire
from tests.support.wire import only_keys, require
from tests.support.wire_chat import keywords

DEFAULT_WINDOW = 4096


@dataclass
class Pulled:
    capabilities: tuple = ("completion", "tools", "vision", "thinking")
    trained_window: int = 131_072
    parameters: str = ""
    remote_host: str = ""
    think_levels: tuple = ("low", "medium", "high", "max")


@dataclass
class Ollama:
    """What the server holds. Like the real one, it drops the oldest messages in silence unless told not to."""

    models: dict = field(default_factory=lambda: {"qwen3": Pulled()})
    version: str = "0.24.0"
    loaded: dict = field(default_factory=dict)  # the window of each model in memory
    memory: int = 10**9  # the largest window that can be loaded
    dropped: list = field(default_factory=list)  # the messages that no model saw
    asked: list = field(default_factory=list)  # the routes, other than for chat

    def answer(self, path, body=None):
        """The status and body for any route but chat."""
        self.asked.append(path)
        if path == "/api/version":
            return 200, {"version": self.version}
        if path == "/api/ps":
            return 200, {"models": [{"name": name, "context_length": size} for name, size in self.loaded.items()]}
        if path == "/api/tags":
            rows = [{"name": n, "digest": repr(m), "remote_host": m.remote_host} for n, m in self.models.items()]
            return 200, {"models": rows}
        if path != "/api/show" or not (model := self.models.get(body["model"])):
            return 404, {"error": "not found"}
        facts = {"general.architecture": "llama", "llama.context_length": model.trained_window}
        shown = {"capabilities": model.capabilities, "parameters": model.parameters, "remote_host": model.remote_host}
        return 200, shown | {"model_info": facts}

    def admit(self, path, body):
        """Fit a chat request to the window, in place. Returns the status and text of an error, or None."""
        if not (model := self.models.get(name := body.get("model"))):
            return None
        native = body if path == "/api/chat" else {}  # Under /v1, these fields are ignored.
        if body.get("tools") and "tools" not in model.capabilities:
            return 400, f"{name} does not support tools"
        if (think := native.get("think")) and "thinking" not in model.capabilities:
            return 400, f'"{name}" does not support thinking'
        if isinstance(think, str) and think not in model.think_levels:
            return 400, f'think value "{think}" is not supported for this model'
        window = min(native.get("options", {}).get("num_ctx", DEFAULT_WINDOW), model.trained_window)
        if window > self.memory:
            return 500, "model requires more system memory (9.1 GiB) than is available (7.6 GiB)"
        self.loaded[name] = window
        messages = body["messages"]
        if "vision" not in model.capabilities:
            self.dropped += [image for message in messages for image in message.pop("images", [])]
        while wire.tokens(len(json.dumps([body.get("tools"), [m.get("content") for m in messages]]))) > window:
            if native.get("truncate") is False:
                return 400, "the input length exceeds the context length"
            oldest = next((index for index, m in enumerate(messages[:-1]) if m["role"] != "system"), None)
            if oldest is None:
                break
            self.dropped.append(messages.pop(oldest))
        return None


class OllamaWire:
    def __init__(self, received, cache):
        self.received, self.body = received, received.body

    def read(self):
        body, received = self.body, self.received
        only_keys(body, "model messages stream tools options think truncate shift", "request")
        require(body.get("shift") is False, "a full window would be shifted during the reply")
        for tool in body.get("tools", []):
            schema = tool["function"]["parameters"]
            require(not {"$ref", "oneOf", "allOf", "const"} & set(keywords(schema)), "a keyword would be dropped")
            wire.add_tool(received, tool["function"]["name"], schema)
        for message in body["messages"]:
            only_keys(message, "role content thinking images tool_calls tool_name tool_call_id", "message")
            require(isinstance(text := message["content"], str), "cannot unmarshal content of type string")
            for data in message.get("images", []):
                require(not data.startswith("data:"), "illegal base64 data")
                wire.add_image(received, "image/png", data)
            for call in message.get("tool_calls", []):
                require(isinstance(call["function"]["arguments"], dict), "cannot unmarshal arguments")
            if message["role"] == "system":
                received.system = text
            elif message["role"] == "tool":
                require(message["tool_name"], "templates name a result by tool_name")
                received.results.append(wire.openai_result(message["tool_call_id"], text))
            elif text:
                (received.prompts if message["role"] == "user" else received.replies).append(text)

    def _line(self, message, **fields):
        line = {"model": self.body["model"], "message": {"role": "assistant", "content": ""} | message, "done": False}
        return json.dumps(line | fields, ensure_ascii=False) + "\n"

    def stream(self, answer):
        messages = [{"thinking": piece} for piece in wire.chunks(answer.thinking)]
        messages += [{"content": piece} for piece in wire.chunks(answer.text)]
        for index, (name, arguments) in enumerate(answer.calls):
            function = {"index": index, "name": name, "arguments": arguments}
            messages.append({"tool_calls": [{"id": wire.new_id("call"), "function": function}]})
        counts = {"prompt_eval_count": wire.tokens(len(self.received.raw)), "eval_count": wire.output_tokens(answer)}
        reason = "length" if answer.stop == "max_tokens" else answer.stop or "stop"
        return [self._line(message) for message in messages], [self._line({}, done=True, done_reason=reason, **counts)]

    @staticmethod
    def error(status, message, type=""):
        return {"error": message}

    def error_event(self, message, type):
        return json.dumps({"error": message}) + "\n"

    def overflow(self, size, limit):
        return {"error": "the input length exceeds the context length"}
