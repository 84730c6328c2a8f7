"""Chat Completions. A model whose name holds gemini, deepseek or mistral gets that provider's rules too."""

import json
import re

from tests.support import wire
from tests.support.wire import only_keys, parts_of, require

GEMINI_REFUSES = {"$schema", "$ref", "const", "title", "examples", "format"}
GEMINI_REFUSES |= {"exclusiveMinimum", "exclusiveMaximum"}
IMAGE_LABEL = re.compile(r"\[Image from tool call (\S+)\]")
FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter"}


def keywords(schema):
    """The JSON Schema keywords that `schema` uses, at any depth."""
    yield from schema
    nested = [*schema.get("properties", {}).values(), *schema.get("anyOf", []), schema.get("items", {})]
    for child in nested:
        if child:
            yield from keywords(child)


def data_event(payload):
    return f"data: {json.dumps(payload)}\n\n"


class ChatWire:
    error = staticmethod(wire.openai_error)

    def __init__(self, received, cache):
        self.received, self.body = received, received.body
        model = self.body.get("model", "")
        self.gemini, self.deepseek, self.mistral = (name in model for name in ("gemini", "deepseek", "mistral"))
        self.results = {}

    def read(self):
        body = self.body
        wire.check_tool_choice(body.get("tool_choice"))
        require(body.get("tools") != [], "tools: [] is too short")
        for tool in body.get("tools", []):
            require(tool["type"] == "function", "a tool's type must be function")
            schema = tool["function"].get("parameters", {"type": "object"})
            wire.add_tool(self.received, tool["function"]["name"], schema)
            if self.gemini:
                require(not GEMINI_REFUSES & set(keywords(schema)), "unknown name in function_declarations")
                require('"properties": {}' not in json.dumps(schema), "properties: should be non-empty for OBJECT type")
        require(body["messages"][-1]["role"] in ("user", "tool"), "the last message must be a user's or a tool's")
        open_calls, previous = [], None
        for message in body["messages"]:
            role = message["role"]
            require(role == "tool" or not open_calls, f"tool_calls without tool messages: {open_calls}")
            if role == "system":
                require(previous is None, "the system message must come first")
                self.received.system = message["content"]
            elif role == "user":
                require(not (self.mistral and previous == "tool"), "unexpected role 'user' after role 'tool'")
                self._read_user(message)
            elif role == "assistant":
                open_calls = self._read_assistant(message)
            else:
                self._read_result(message, open_calls)
            previous = role
        require(not open_calls, f"tool_calls without tool messages: {open_calls}")

    def _read_user(self, message):
        require(message["content"], "a user message may not be empty")
        owner = None  # A tool message cannot hold images, so they follow here, after a label that names their result.
        for part in parts_of(message["content"]):
            if part["type"] == "image_url":
                image = wire.add_image_url(self.received, part["image_url"]["url"])
                if owner:
                    owner.images.append(image)
            elif label := IMAGE_LABEL.fullmatch(part["text"]):
                owner = self.results[label[1]]
            else:
                require(part["text"], "a text part may not be empty")
                self.received.prompts.append(part["text"])
                owner = None

    def _read_assistant(self, message):
        signature = "extra_content" if self.gemini else ""
        reasoning = "reasoning_content" if self.deepseek else ""
        only_keys(message, f"role content tool_calls reasoning_details {signature} {reasoning}", "assistant message")
        calls = message.get("tool_calls", [])
        require(message.get("tool_calls") != [], "tool_calls: [] is too short")
        require(calls or message.get("content"), "an assistant message needs content or tool_calls")
        if message.get("content"):
            self.received.replies.append(message["content"])
        for call in calls:
            only_keys(call, f"id type function {signature}", "tool call")
            pattern = r"[a-zA-Z0-9]{9}" if self.mistral else r"\S{1,40}"
            require(re.fullmatch(pattern, call["id"]), f"tool call id {call['id']!r} is not valid")
            wire.check_name(call["function"]["name"])
            wire.check_arguments(call["function"]["arguments"])
        if calls and self.gemini:
            require("extra_content" in calls[0], "function call is missing a thought_signature")
        if calls and self.deepseek:
            require("reasoning_content" in message, "reasoning_content must be passed back")
        return [call["id"] for call in calls]

    def _read_result(self, message, open_calls):
        call_id = message["tool_call_id"]
        require(call_id in open_calls, f"tool message {call_id} answers no open call")
        require(isinstance(message["content"], str), "a tool message is text only")
        open_calls.remove(call_id)
        self.results[call_id] = wire.openai_result(call_id, message["content"])
        self.received.results.append(self.results[call_id])

    def _call_deltas(self, index, name, arguments):
        call_id = wire.new_id("call")[-9:] if self.mistral else wire.new_id("call")
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        if self.gemini:  # Each call comes whole and without an index, and only the first is signed.
            call["function"]["arguments"] = arguments
            signed = {"extra_content": {"google": {"thought_signature": wire.new_id("sig")}}}
            return [call | signed if index == 0 else call]
        pieces = [{"index": index, "function": {"arguments": piece}} for piece in wire.chunks(arguments)]
        return [call | {"index": index}, *pieces]

    def _chunk(self, choices, **fields):
        head = {
            "id": "chatcmpl-1",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": self.body["model"],
        }
        return data_event({**head, "choices": choices, **fields})

    def stream(self, answer):
        reasoning = "reasoning_content" if self.deepseek else "reasoning"
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{reasoning: piece} for piece in wire.chunks(answer.thinking)]
        deltas += [{"content": piece} for piece in wire.chunks(answer.text)]
        for index, (name, arguments) in enumerate(answer.calls):
            text = wire.arguments_text(arguments, cut=answer.stop == "max_tokens")
            deltas += [{"tool_calls": [call]} for call in self._call_deltas(index, name, text)]
        finish = FINISH_REASONS.get(answer.stop, answer.stop) or ("tool_calls" if answer.calls else "stop")
        closing = [self._chunk([{"index": 0, "delta": {}, "finish_reason": finish}])]
        if self.body.get("stream_options", {}).get("include_usage"):
            sent, made = wire.tokens(len(self.received.raw)), wire.output_tokens(answer)
            usage = {"prompt_tokens": sent, "completion_tokens": made, "total_tokens": sent + made}
            closing.append(self._chunk([], usage=usage))
        events = [self._chunk([{"index": 0, "delta": delta, "finish_reason": None}]) for delta in deltas]
        return events, [*closing, "data: [DONE]\n\n"]

    def error_event(self, message, type):
        return data_event(self.error(500, message, type))

    def overflow(self, size, limit):
        message = f"This model's maximum context length is {limit} tokens. However, you sent {size} tokens."
        return wire.openai_error(400, message, code="context_length_exceeded")
