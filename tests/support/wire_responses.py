"""OpenAI's Responses API, without stored state."""

import re

from tests.support import wire
from tests.support.wire import named_event, only_keys, parts_of, require

PARAMETERS = (
    "model input instructions tools tool_choice stream store include reasoning max_output_tokens "
    "prompt_cache_key parallel_tool_calls"
)
INCOMPLETE_REASONS = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


class ResponsesWire:
    error = staticmethod(wire.openai_error)

    def __init__(self, received, cache):
        self.received, self.body = received, received.body

    def read(self):
        body = self.body
        only_keys(body, PARAMETERS, "request")
        wire.check_tool_choice(body.get("tool_choice"))
        require(not ("reasoning" in body and body["model"].startswith("gpt-4")), "reasoning is not supported")
        self.received.system = body.get("instructions", "")
        for tool in body.get("tools", []):
            require(tool.get("strict") is False, "strict mode needs every property to be required")
            wire.add_tool(self.received, tool["name"], tool["parameters"])
        items, open_calls, seen = body["input"], [], set()
        require(items, "input may not be empty")
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind = item.get("type", "message")
            if kind == "message":
                require(item["role"] != "user" or not open_calls, f"No tool output found for {open_calls}")
                self._read_message(item)
            elif kind == "reasoning":
                self._check_reasoning(item, following)
            elif kind == "function_call":
                only_keys(item, "type id call_id name arguments status", "function_call")
                require(re.fullmatch(r"\S{1,64}", item["call_id"]), "call_id is not valid")
                require(item["call_id"] not in seen, "duplicate call_id")
                require(item.get("id", "fc").startswith("fc"), "expected an id that begins with 'fc'")
                wire.check_name(item["name"])
                wire.check_arguments(item["arguments"])
                seen.add(item["call_id"])
                open_calls.append(item["call_id"])
            else:
                require(kind == "function_call_output", f"unknown item type {kind}")
                require(item["call_id"] in open_calls, f"No tool call found for {item['call_id']}")
                open_calls.remove(item["call_id"])
                texts, images = self._read_parts(item["output"], "input_text")
                self.received.results.append(wire.openai_result(item["call_id"], "\n".join(texts), images))
        require(not open_calls, f"No tool output found for {open_calls}")

    def _read_parts(self, content, text_type):
        texts, images = [], []
        for part in parts_of(content, text_type):
            if part["type"] == "input_image":
                images.append(wire.add_image_url(self.received, part["image_url"]))
            else:
                require(part["type"] == text_type, f"expected {text_type}, not {part['type']}")
                texts.append(part["text"])
        return texts, images

    def _read_message(self, item):
        if item["role"] == "user":
            self.received.prompts += self._read_parts(item["content"], "input_text")[0]
        else:
            self.received.replies += self._read_parts(item["content"], "output_text")[0]

    def _check_reasoning(self, item, following):
        require(
            following.get("id", "").startswith(("msg", "fc", "rs")),
            f"Item '{item['id']}' of type 'reasoning' was provided without its required following item.",
        )
        valid = item.get("encrypted_content") == self._encrypted(item["id"])
        require(valid, f"The encrypted content for item {item['id']} could not be verified.")

    def _encrypted(self, item_id):
        """A stand-in for encrypted reasoning, which is valid only for the same model and item."""
        return f"sealed:{self.body['model']}:{item_id}"

    def _items(self, answer):
        """Yield each output item: its opening form, the kind and text of its deltas, and its final fields."""
        if answer.thinking or (answer.calls and "reasoning" in self.body):
            item = {
                "type": "reasoning",
                "id": wire.new_id("rs"),
                "summary": [],
                "encrypted_content": "unfinished",
            }
            shown = answer.thinking if self.body.get("reasoning", {}).get("summary") else ""
            summary = [{"type": "summary_text", "text": shown}] if shown else []
            end = {"summary": summary, "encrypted_content": self._encrypted(item["id"])}
            yield item, "reasoning_summary_text", shown, end
        if answer.text:
            item = {"type": "message", "id": wire.new_id("msg"), "role": "assistant", "content": []}
            item["phase"] = "commentary" if answer.calls else "final_answer"
            content = [{"type": "output_text", "text": answer.text, "annotations": []}]
            yield item, "output_text", answer.text, {"content": content, "status": "completed"}
        for name, arguments in answer.calls:
            text = wire.arguments_text(arguments, cut=answer.stop == "max_tokens")
            item = {"type": "function_call", "id": wire.new_id("fc"), "call_id": wire.new_id("call")}
            item |= {"name": name, "arguments": ""}
            yield item, "function_call_arguments", text, {"arguments": text, "status": "completed"}

    def stream(self, answer):
        response = {
            "id": wire.new_id("resp"),
            "object": "response",
            "model": self.body["model"],
            "output": [],
        }
        events, output = [named_event("response.created", response={**response, "status": "in_progress"})], []
        for index, (item, kind, text, end) in enumerate(self._items(answer)):
            events.append(named_event("response.output_item.added", output_index=index, item=item))
            for piece in wire.chunks(text):
                events.append(named_event(f"response.{kind}.delta", output_index=index, delta=piece))
            output.append(item | end)
            events.append(named_event("response.output_item.done", output_index=index, item=output[-1]))
        usage = {
            "input_tokens": wire.tokens(len(self.received.raw)),
            "output_tokens": wire.output_tokens(answer),
        }
        status = "incomplete" if answer.stop else "completed"
        response |= {"status": status, "output": output, "usage": usage}
        if answer.stop:
            response["incomplete_details"] = {"reason": INCOMPLETE_REASONS.get(answer.stop, answer.stop)}
        return events, [named_event(f"response.{status}", response=response)]

    def error_event(self, message, type):
        error = {"code": type or "server_error", "message": message}
        return named_event("response.failed", response={"status": "failed", "error": error})

    def overflow(self, size, limit):
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return wire.openai_error(400, message, code="context_length_exceeded")
