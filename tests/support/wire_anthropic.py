"""Anthropic's Messages API, with its history rules, signed thinking and prompt cache."""

import hashlib
import json
import re
from dataclasses import replace

from tests.support import wire
from tests.support.wire import Result, named_event, only_keys, parts_of, require

# Anthropic itself takes `cache_control` here too, but Bedrock may refuse it.
PARAMETERS = "model max_tokens messages system tools tool_choice stream thinking output_config metadata stop_sequences"
BLOCK_FIELDS = {
    "text": "type text citations cache_control",
    "image": "type source cache_control",
    "thinking": "type thinking signature",
    "redacted_thinking": "type data",
    "tool_use": "type id name input caller cache_control",
    "tool_result": "type tool_use_id content is_error cache_control",
}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
NO_ADAPTIVE_THINKING = re.compile(r"claude-(3|\w+-4-[015]\b|\w+-4-\d{8})")
NOTES_BETA = "thinking-display-updates-2026-08-18"
NOTES_AS_THINKING = re.compile(r"claude-((opus|sonnet)-5-5|fable-5(-[12])?|mythos-5-[12])$")
REFUSAL = {"type": "refusal", "category": "cyber", "explanation": "This request could enable cyber harm."}
MIN_CACHED_TOKENS = 512
CACHE_LOOK_BACK = 20  # how many blocks before a breakpoint are searched for a cached prefix


class PrefixHash:
    """A hash of the request up to each block. The prompt cache and the signatures of thinking both depend on it."""

    def __init__(self):
        self._hash = hashlib.sha256()
        self._characters = 0
        self.marks = []  # (digest, tokens so far), one for each block
        self.breakpoints = []  # for each `cache_control`, the number of blocks that it covers

    def add(self, role, block):
        text = json.dumps([role, {k: v for k, v in block.items() if k != "cache_control"}], sort_keys=True)
        self._hash.update(text.encode())
        self._characters += len(text)
        self.marks.append((self._hash.hexdigest(), wire.tokens(self._characters)))
        if "cache_control" in block:
            self.breakpoints.append(len(self.marks))

    def sign(self, thinking):
        return hashlib.sha256((self._hash.hexdigest() + thinking).encode()).hexdigest()[:24]


class AnthropicWire:
    def __init__(self, received, cache):
        self.received, self.body, self.cache = received, received.body, cache
        self.prefix = PrefixHash()

    def read(self):
        body = self.body
        only_keys(body, PARAMETERS, "request")
        require(self.received.headers.get("anthropic-version"), "anthropic-version: header is required")
        require(len(self.received.raw) <= 32_000_000, "request exceeds 32 MB")
        require(0 < body["max_tokens"] <= 128_000, "max_tokens is out of range")
        wire.check_tool_choice(body.get("tool_choice"))
        if thinking := body.get("thinking"):
            old = NO_ADAPTIVE_THINKING.search(body["model"])
            require((thinking["type"] == "adaptive") != bool(old), "this model does not take that thinking type")
            betas = self.received.headers.get("anthropic-beta", "").replace(",", " ").split()
            displays = ["summarized", "omitted", *(["updates"] if NOTES_BETA in betas else [])]
            require(thinking.get("display", "omitted") in displays, f"thinking.display: Input should be {displays}")
        if "output_config" in body:
            self._check_effort(body["output_config"]["effort"])
        for tool in body.get("tools", []):
            wire.add_tool(self.received, tool["name"], tool["input_schema"])
            self.prefix.add("tool", tool)
        system = parts_of(body.get("system", []))
        for block in system:
            self._check_block(block)
            self.prefix.add("system", block)
        self.received.system = "\n".join(block["text"] for block in system)
        self._read_messages(body["messages"])
        require(len(self.prefix.breakpoints) <= 4, "at most 4 blocks may have cache_control")
        self._check_images()

    def _check_effort(self, effort):
        model, levels = self.body["model"], ["low", "medium", "high"]
        if "opus-4-5" not in model:
            require(not NO_ADAPTIVE_THINKING.search(model), "This model does not support the effort parameter.")
            levels.append("max")
        require(effort in levels, f"This model does not support effort level {effort!r}.")

    def _read_messages(self, messages):
        require(messages and messages[0]["role"] == "user", "the first message must be the user's")
        require(messages[-1]["role"] == "user", "this model does not support assistant prefill")
        open_calls, seen = [], set()
        for message in messages:
            only_keys(message, "role content", "message")
            role, blocks = message["role"], parts_of(message["content"])
            require(blocks, "all messages must have non-empty content")
            for block in blocks:
                self._check_block(block)
            answered = [block.get("tool_use_id", "") for block in blocks[: len(open_calls)]]
            require(
                sorted(answered) == sorted(open_calls),
                f"tool_use ids were found without tool_result blocks immediately after: {open_calls}",
            )
            extra = any(block["type"] == "tool_result" for block in blocks[len(open_calls) :])
            require(not extra, "unexpected tool_use_id found in tool_result blocks")
            open_calls = []
            for block in blocks:
                if role == "user":
                    self._read_user_block(block)
                else:
                    self._read_assistant_block(block, open_calls, seen)
                self.prefix.add(role, block)

    def _check_block(self, block):
        only_keys(block, BLOCK_FIELDS[block["type"]], f"{block['type']} block")
        require(block.get("cache_control", {}).get("ttl", "5m") in ("5m", "1h"), "cache_control.ttl")
        if block["type"] == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")

    def _read_user_block(self, block):
        if block["type"] == "text":
            self.received.prompts.append(block["text"])
        elif block["type"] == "image":
            self._read_image(block)
        else:
            require(block["type"] == "tool_result", f"a user message may not hold {block['type']}")
            parts = parts_of(block.get("content") or [])
            require(parts or not block.get("is_error"), "content cannot be empty if is_error is true")
            for part in parts:
                self._check_block(part)
            text = "\n".join(part["text"] for part in parts if part["type"] == "text")
            images = [self._read_image(part) for part in parts if part["type"] == "image"]
            self.received.results.append(Result(block["tool_use_id"], text, bool(block.get("is_error")), images))

    def _read_assistant_block(self, block, open_calls, seen):
        if block["type"] == "tool_use":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id does not match the pattern")
            require(block["id"] not in seen, "tool_use ids must be unique")
            require(isinstance(block["input"], dict), "tool_use.input must be an object")
            wire.check_name(block["name"])
            seen.add(block["id"])
            open_calls.append(block["id"])
        elif block["type"] == "text":
            require(not open_calls, "text may not follow a tool_use block")
            self.received.replies.append(block["text"])
        elif block["type"] == "thinking":
            require(
                block["signature"] == self.prefix.sign(block["thinking"]),
                "Invalid `signature` in `thinking` block: it is bound to a different conversation",
            )

    def _read_image(self, block):
        source = block["source"]
        require(len(source["data"]) <= 5 * 2**20, "image exceeds 5 MB maximum")
        return wire.add_image(self.received, source["media_type"], source["data"])

    def _check_images(self):
        limit = 2000 if len(self.received.images) > 20 else 8000
        for image in self.received.images:
            require(wire.longest_side(image) <= limit, f"image dimensions exceed {limit} pixels")

    def _input_usage(self):
        """Count input tokens as Anthropic's prompt cache would, and add this request's prefixes to the cache."""
        marks, model = self.prefix.marks, self.body["model"]
        read = cached = 0
        for end in self.prefix.breakpoints:
            recent = marks[max(0, end - CACHE_LOOK_BACK) : end]
            read = max([read, *(count for digest, count in recent if (model, digest) in self.cache)])
        for digest, count in (marks[end - 1] for end in self.prefix.breakpoints):
            if count >= MIN_CACHED_TOKENS:
                self.cache.add((model, digest))
                cached = count
        return {
            "input_tokens": max(1, wire.tokens(len(self.received.raw)) - cached),
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
        }

    def _blocks(self, answer):
        """Yield each block of the reply, as its opening form and the deltas that fill it."""
        settings = self.body.get("thinking") or {}
        # Think before every call, as real models do, so that any test of history also tests signatures.
        if answer.thinking or (answer.calls and settings):
            yield self._thinking(answer.thinking if settings.get("display") == "summarized" else "")
        if answer.text and answer.calls and NOTES_AS_THINKING.search(self.body["model"]):
            yield self._thinking(answer.text if settings.get("display") in ("summarized", "updates") else "")
        elif answer.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in wire.chunks(answer.text)]
            yield {"type": "text", "text": ""}, deltas
        for name, arguments in answer.calls:
            pieces = wire.chunks(wire.arguments_text(arguments, cut=answer.stop == "max_tokens"))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield {"type": "tool_use", "id": wire.new_id("toolu"), "name": name, "input": {}}, deltas

    def _thinking(self, shown):
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in wire.chunks(shown)]
        block = {"type": "thinking", "thinking": "", "signature": ""}
        deltas.append({"type": "signature_delta", "signature": self.prefix.sign(shown)})
        self.prefix.add("assistant", block | {"thinking": shown, "signature": deltas[-1]["signature"]})
        return block, deltas

    def _unless_declined(self, answer):
        """A model keeps declining a conversation that holds a request which it has declined."""
        keys = [("declined", self.body["model"], digest) for digest, _ in self.prefix.marks]
        if answer.stop == "refusal":
            self.cache.add(keys[-1])
        elif not self.cache.isdisjoint(keys):
            return replace(answer, text="", calls=(), thinking="", stop="refusal")
        return answer

    def stream(self, answer):
        answer = self._unless_declined(answer)
        message = {"id": wire.new_id("msg"), "type": "message", "role": "assistant", "content": []}
        message |= {"model": self.body["model"], "usage": {**self._input_usage(), "output_tokens": 1}}
        events = [named_event("message_start", message=message), named_event("ping")]
        for index, (block, deltas) in enumerate(self._blocks(answer)):
            events.append(named_event("content_block_start", index=index, content_block=block))
            events += [named_event("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(named_event("content_block_stop", index=index))
        stop = {"stop_reason": answer.stop or ("tool_use" if answer.calls else "end_turn")}
        if answer.stop == "refusal":
            stop["stop_details"] = REFUSAL
        usage = {"output_tokens": wire.output_tokens(answer)}
        return events, [named_event("message_delta", delta=stop, usage=usage), named_event("message_stop")]

    def error(self, status, message, type=""):
        return {
            "type": "error",
            "error": {"type": type or ERROR_TYPES.get(status, "api_error"), "message": message},
        }

    def error_event(self, message, type):
        return named_event(**self.error(529, message, type))

    def overflow(self, size, limit):
        return self.error(400, f"prompt is too long: {size} tokens > {limit} maximum")
