"""How the local model calls tools. It is too small to write native calls reliably.

A JSON schema forces each reply to be one object, called a step: a short thought, an action, and its arguments.
Answering the user is one more action. The server sees only plain chat.
"""

import json
import re
import secrets
from dataclasses import replace

import jiter

from ipy_agent.core.events import Event, Forwarding, Frontend, Notice, TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.core.text import is_json
from ipy_agent.providers.tool_json import Json, with_references_inlined

MAX_THOUGHT_CHARACTERS = 300
# A tool's own argument must not collide with the step's keys.
KEY_OF_ARGUMENT = {"action": "which_action", "thought": "which_thought"}
ARGUMENT_OF_KEY = {key: argument for argument, key in KEY_OF_ARGUMENT.items()}
FINAL_ANSWER = ToolSpec(
    "final_answer",
    "Reply to the user, once the whole task is done.",
    {"properties": {"answer": {"type": "string"}}, "required": ["answer"]},
)
INSTRUCTIONS = """\
Each reply is one JSON object: a short thought, then one action with its arguments.
Format: {{"thought": "...", "action": "...", ...}}
Actions:
{actions}"""
# The model otherwise takes a tool that runs Python for the way to run a Python file, and passes it a file name.
ABOUT_SCRIPTS = "Save a script with write_file and run it with run_command. {tool} takes code, never a file name."


def as_chat(request: Request) -> Request:
    """The request as plain chat. An earlier message always converts to the same text, so the server's cache holds."""
    system = request.system
    if request.tools:
        actions = "\n".join(map(_one_line, (*request.tools, FINAL_ANSWER)))
        system = f"{system}\n{INSTRUCTIONS.format(actions=actions)}".strip()
        names = {tool.name for tool in request.tools}
        if {"write_file", "run_command"} <= names and (python := names & {"insert_cell", "run_code", "run_python"}):
            system += f"\n{ABOUT_SCRIPTS.format(tool=max(python))}"
    messages: list[Message] = []
    for message in request.messages:
        if isinstance(message, Reply):
            messages.append(Reply(_as_model_text(message, as_step=bool(request.tools))))
        elif messages and isinstance(previous := messages[-1], Prompt):
            # Chat templates want roles to alternate.
            messages[-1] = Prompt(f"{previous.text}\n\n{_as_user_text(message)}")
        else:
            messages.append(Prompt(_as_user_text(message)))
    return Request(system, (), messages)


def step_schema(request: Request) -> Json:
    return {"anyOf": [_action_schema(tool) for tool in (*request.tools, FINAL_ANSWER)]}


def _parse_partial(text: str) -> Json:
    """As much of a step as has arrived in `text`."""
    try:
        step = jiter.from_json(text.encode(), partial_mode="trailing-strings")
    except ValueError:
        return {}
    return step if isinstance(step, dict) else {}


def as_reply(chat: Reply) -> Reply:
    """Turn the chat message that holds a step into an answer or a call."""
    arguments = _parse_partial(chat.text)
    native = {"local_step": chat.text}
    arguments.pop("thought", None)
    action = arguments.pop("action", None)
    if action == FINAL_ANSWER.name:
        return replace(chat, text=str(arguments.get("answer", "")), native=native)
    if chat.stop != "done" or action is None or not is_json(chat.text):
        return replace(chat, text="", stop="cut_off", native=native)
    arguments = {ARGUMENT_OF_KEY.get(key, key): value for key, value in arguments.items()}
    call = ToolCall(f"call_{secrets.token_hex(8)}", action, arguments)
    return replace(chat, text="", calls=(call,), native=native)


def _one_line(tool: ToolSpec) -> str:
    first_sentence = re.split(r"(?<=[.!?]) (?=[A-Z`])", " ".join(tool.description.split()))[0]
    return f"- {tool.name}({', '.join(map(_key, _arguments(tool)))}): {first_sentence}"


def _arguments(tool: ToolSpec) -> Json:
    """The required arguments, and any cell's source. A tool with none keeps its first, as `list_files` its folder."""
    properties = tool.schema.get("properties", {})
    names = [*(tool.schema.get("required") or list(properties)[:1]), *({"source"} & properties.keys())]
    return {name: properties[name] for name in names}


def _action_schema(tool: ToolSpec) -> Json:
    # Keys are generated in this order, so the model thinks before it chooses.
    keys = {
        "thought": {"type": "string", "maxLength": MAX_THOUGHT_CHARACTERS},
        "action": {"const": tool.name},
        **{_key(name): with_references_inlined(schema, tool.schema) for name, schema in _arguments(tool).items()},
    }
    return {"type": "object", "properties": keys, "required": list(keys), "additionalProperties": False}


def _as_model_text(reply: Reply, as_step: bool) -> str:
    """A reply in the form of a step, even if another model made it."""
    if not reply.calls and not as_step:
        return reply.text
    original: str = (reply.native or {}).get("local_step", "")
    thought = _parse_partial(original).get("thought", reply.text if reply.calls else "")
    steps = [
        {"action": call.name, **{_key(name): value for name, value in call.arguments.items()}} for call in reply.calls
    ] or [{"action": FINAL_ANSWER.name, "answer": reply.text}]
    if is_json(original) and json.loads(original) == {"thought": thought, **steps[0]}:
        return original  # Even a changed space would make the server read the text again.
    return "\n".join(json.dumps({"thought": thought, **step}, ensure_ascii=False) for step in steps)


def _key(argument: str) -> str:
    return KEY_OF_ARGUMENT.get(argument, argument)


def _as_user_text(message: Prompt | ToolResult) -> str:
    if isinstance(message, Prompt):
        text = "\n\n".join(filter(None, (message.context, message.text)))
    else:
        text = f"{'Result' if message.status == 'ok' else 'Error'}:\n{message.text}"
    return text + ("\n[An image is left out: you cannot see images.]" if message.images else "")


class StepDisplay(Forwarding):
    """Shows a step as it streams in: the thought as thinking, the answer as text, and none of the JSON."""

    def __init__(self, frontend: Frontend) -> None:
        super().__init__(frontend)
        self._start_over()

    def show(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._json += event.text
            self._show_what_is_new()
            return
        if isinstance(event, Notice):  # The request is being retried.
            self._start_over()
        self._frontend.show(event)

    def _start_over(self) -> None:
        self._json = self._thought = self._answer = ""
        self._is_writing_a_call = False

    def _show_what_is_new(self) -> None:
        step = _parse_partial(self._json)
        if thought := step.get("thought", "")[len(self._thought) :]:
            self._thought += thought
            self._frontend.show(ThinkingDelta(thought))
        if step.get("action") == FINAL_ANSWER.name:
            if answer := step.get("answer", "")[len(self._answer) :]:
                self._answer += answer
                self._frontend.show(TextDelta(answer))
        elif step.keys() - {"thought", "action"} and not self._is_writing_a_call:
            self._is_writing_a_call = True
            self._frontend.show(Waiting(f"Writing a call to {step.get('action')}"))
