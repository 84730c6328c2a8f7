"""Tool calling for a model too small to be trusted with it.

Each reply is forced to be one JSON object, a step: a short thought, an action, and its arguments.
The answer to the user is one more action. The server sees only plain chat.
"""

import json
import re
import secrets
from dataclasses import replace
from typing import Any

import jiter

from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.providers.local.steering import PYTHON_TOOLS, must_load_table, offered_tools, with_glances_explained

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
# These tools' own first sentences speak of arguments that a step does not have.
PLAINER = {
    "insert_cell": "Run Python code in a new notebook cell, and see what it prints.",
    "edit_cell": "Replace all the code of a cell that failed, and run it again.",
}


def as_chat(request: Request) -> Request:
    """The request with no tools in it. Earlier messages always come out the same, so they stay cached."""
    system = request.system
    if request.tools:
        actions = "\n".join(map(_one_line, (*request.tools, FINAL_ANSWER)))
        system = f"{system}\n{INSTRUCTIONS.format(actions=actions)}".strip()
        names = {tool.name for tool in request.tools}
        if {"write_file", "run_command"} <= names and (python := names & {"insert_cell", "run_python"}):
            system += f"\n{ABOUT_SCRIPTS.format(tool=max(python))}"
    messages: list[Message] = []
    for message in with_glances_explained(request.messages):
        if isinstance(message, Reply):
            messages.append(Reply(_written_out(message, as_step=bool(request.tools))))
        elif messages and isinstance(previous := messages[-1], Prompt):
            messages[-1] = Prompt(f"{previous.text}\n\n{_said(message)}")  # many templates insist on turns
        else:
            messages.append(Prompt(_said(message)))
    return Request(system, (), messages)


def step_schema(request: Request, *, may_answer: bool = True) -> dict[str, Any]:
    """What the next step may be. A model that may not answer is to compute."""
    offered = offered_tools(request)
    if not may_answer:
        offered = [tool for tool in offered if tool.name in PYTHON_TOOLS] or offered
    if (may_answer and not must_load_table(request)) or not offered:
        offered.append(FINAL_ANSWER)
    return {"anyOf": [_action_schema(tool) for tool in offered]}


def read_step(text: str) -> dict[str, Any]:
    """As much of a step as `text` holds so far."""
    try:
        step = jiter.from_json(text.encode(), partial_mode="trailing-strings")
    except ValueError:
        return {}
    return step if isinstance(step, dict) else {}


def as_reply(chat: Reply) -> Reply:
    """Turn the chat message that holds a step into an answer or a call."""
    arguments = read_step(chat.text)
    native = {"local_step": chat.text}
    arguments.pop("thought", None)
    action = arguments.pop("action", None)
    if action == FINAL_ANSWER.name:
        return replace(chat, text=str(arguments.get("answer", "")), native=native)
    if chat.stop != "done" or action is None or not _is_whole(chat.text):
        return replace(chat, text="", stop="cut_off", native=native)
    arguments = {ARGUMENT_OF_KEY.get(key, key): value for key, value in arguments.items()}
    call = ToolCall(f"call_{secrets.token_hex(8)}", action, arguments)
    return replace(chat, text="", calls=(call,), native=native)


def _is_whole(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _one_line(tool: ToolSpec) -> str:
    first_sentence = re.split(r"(?<=[.!?]) (?=[A-Z`])", " ".join(tool.description.split()))[0]
    return f"- {tool.name}({', '.join(map(_key, _arguments(tool)))}): {PLAINER.get(tool.name, first_sentence)}"


def _arguments(tool: ToolSpec) -> dict[str, Any]:
    """The required arguments. A tool with none keeps its first, so `list_files` can name a folder."""
    properties = tool.schema.get("properties", {})
    names = tool.schema.get("required") or list(properties)[:1]
    return {name: properties[name] for name in names}


def _action_schema(tool: ToolSpec) -> dict[str, Any]:
    # Keys are generated in this order, so the model thinks before it chooses.
    keys = {
        "thought": {"type": "string", "maxLength": MAX_THOUGHT_CHARACTERS},
        "action": {"const": tool.name},
        **{_key(name): _inlined(schema, tool.schema.get("$defs", {})) for name, schema in _arguments(tool).items()},
    }
    return {"type": "object", "properties": keys, "required": list(keys), "additionalProperties": False}


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """Put definitions in place of references, which point to a root that the step's schema does not have."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(schema.get("$ref"), str):
        name = schema["$ref"].rpartition("/")[2]
        others = {other: value for other, value in definitions.items() if other != name}
        return _inlined(definitions.get(name, {}), others)  # within itself, a recursive type may be anything
    return {key: _inlined(value, definitions) for key, value in schema.items()}


def _written_out(reply: Reply, as_step: bool) -> str:
    """A reply as the model would have written it, though another model may have."""
    if not reply.calls and not as_step:
        return reply.text
    original: str = (reply.native or {}).get("local_step", "")
    thought = read_step(original).get("thought", reply.text if reply.calls else "")
    steps = [
        {"action": call.name, **{_key(name): value for name, value in call.arguments.items()}} for call in reply.calls
    ] or [{"action": FINAL_ANSWER.name, "answer": reply.text}]
    if _is_whole(original) and json.loads(original) == {"thought": thought, **steps[0]}:
        return original  # down to its spaces, or the server reads it again
    return "\n".join(json.dumps({"thought": thought, **step}, ensure_ascii=False) for step in steps)


def _key(argument: str) -> str:
    return KEY_OF_ARGUMENT.get(argument, argument)


def _said(message: Prompt | ToolResult) -> str:
    if isinstance(message, Prompt):
        text = "\n\n".join(filter(None, (message.context, message.text)))
    else:
        text = f"{'Result' if message.status == 'ok' else 'Error'}:\n{message.text}"
    return text + ("\n[An image is left out: you cannot see images.]" if message.images else "")
