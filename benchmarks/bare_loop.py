"""The baseline for a whole turn: the smallest loop over the SDK that runs tools and shows its work.

It runs inside the measured kernel, so it imports nothing from the other benchmarks.
"""

import contextlib
import io
from pathlib import Path

import anthropic


class BareLoop:
    """`request` is one that the agent sent, so the model, system prompt, tools and first message are the same."""

    def __init__(self, request: dict, namespace: dict) -> None:
        self._client, self._namespace = anthropic.Anthropic(), namespace
        self._first = request["messages"][0]
        self._settings = {name: value for name, value in request.items() if name not in ("messages", "stream")}

    def turn(self) -> None:
        messages = [self._first]
        while True:
            with self._client.messages.stream(messages=messages, **self._settings) as stream:
                for text in stream.text_stream:
                    print(text, end="")
                blocks = stream.get_final_message().content
            if not (results := [self._run(block) for block in blocks if block.type == "tool_use"]):
                return
            messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]

    def _run(self, call) -> dict:
        print(f"\n{call.name} {call.input}")
        if call.name == "read_file":
            text = Path(call.input["path"]).read_text()
        else:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(call.input["source"], self._namespace)
            print(text := output.getvalue())
        return {"type": "tool_result", "tool_use_id": call.id, "content": text}
