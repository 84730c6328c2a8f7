"""What the model server's three wire formats share.

Each format is a class that handles one request, with these methods:

    read()                        check the request as the real API would, and fill in its `Received`
    stream(answer)                the events that carry a reply's content, and the events that close the reply
    error(status, message, type)  the body of an HTTP error
    error_event(message, type)    an error inside the stream
    overflow(size, limit)         the body of the error for a request that exceeds the context window
"""

import base64
import functools
import io
import json
import re
import time
import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

CHUNK_CHARACTERS = 12
MAX_CHUNKS = 400
IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
EFFORT_LEVELS = {
    "gpt-6": "low medium high xhigh max",
    "gpt-5.2": "none low medium high xhigh",
    "gpt-oss": "low medium high",
    "gemini": "low medium high",
    "qwen/": "none default",
}
# The OpenAI formats have no error flag on a result, so our adapters say it in the text.
ERROR_MARK = "[Tool error] "


class BadRequest(Exception):
    """The request is one that a real API would answer with status 400."""


class Picture(NamedTuple):
    media_type: str
    base64: str


@dataclass
class Result:
    """A tool's result, as the model receives it."""

    call_id: str
    text: str
    is_error: bool = False
    images: list = field(default_factory=list)


@dataclass
class Received:
    """One request, as it was sent and in fields that are the same for every wire format."""

    path: str
    headers: object  # looked up without regard to case
    raw: str = field(repr=False)
    body: dict = field(default_factory=dict, repr=False)
    system: str = field(default="", repr=False)
    tool_names: list = field(default_factory=list)
    prompts: list = field(default_factory=list)
    results: list = field(default_factory=list)
    replies: list = field(default_factory=list)  # every assistant text block
    images: list = field(default_factory=list, repr=False)  # of prompts and results alike
    arrived: float = field(default_factory=time.perf_counter, repr=False)


def require(condition, reason):
    if not condition:
        raise BadRequest(reason)


def only_keys(mapping, allowed, where):
    """Refuse any key that is not among the space-separated names in `allowed`."""
    extra = sorted(set(mapping) - set(allowed.split()))
    require(not extra, f"{where}: {extra}: Extra inputs are not permitted")


def check_name(name):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"tool name {name!r} does not match the pattern")


@functools.cache
def _is_json_schema(text):
    from jsonschema import Draft202012Validator

    return Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(json.loads(text))


def add_tool(received, name, schema):
    check_name(name)
    require(name not in received.tool_names, f"tool names must be unique: {name}")
    require(schema.get("type") == "object", f"{name}: the schema's root must be an object")
    require(not {"oneOf", "anyOf", "allOf"} & set(schema), f"{name}: oneOf, anyOf or allOf at the top level")
    require(_is_json_schema(json.dumps(schema)), "JSON schema is invalid. It must match JSON Schema draft 2020-12")
    received.tool_names.append(name)


def check_tool_choice(choice):
    require(choice in (None, "auto", "none", {"type": "auto"}, {"type": "none"}), "tool_choice is forced")


def unsupported_effort(body):
    """The status and text with which OpenAI's formats refuse a level of effort, or None. A client may probe for it."""
    level = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    taken = next((levels for name, levels in EFFORT_LEVELS.items() if name in body.get("model", "")), "")
    if not level or level in taken.split():
        return None
    return 400, f"reasoning effort must be one of: {taken}" if taken else "Extra inputs are not permitted"


def check_arguments(text):
    try:
        require(isinstance(json.loads(text), dict), "past arguments are not a JSON object")
    except ValueError:
        raise BadRequest("past arguments are not valid JSON") from None


def add_image(received, media_type, data):
    require(media_type in IMAGE_TYPES, f"unsupported image type {media_type}")
    received.images.append(Picture(media_type, data))
    return received.images[-1]


def add_image_url(received, url):
    match = re.match(r"data:([^;]+);base64,", url)
    require(match, "an image must be a data URL")
    return add_image(received, match[1], url[match.end() :])


def longest_side(picture):
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(base64.b64decode(picture.base64, validate=True)))
    except (ValueError, OSError):
        raise BadRequest("Could not process image") from None
    require(image.get_format_mimetype() == picture.media_type, "image does not match its media type")
    return max(image.size)


def openai_result(call_id, text, images=()):
    return Result(call_id, text.removeprefix(ERROR_MARK), text.startswith(ERROR_MARK), list(images))


def parts_of(content, kind="text"):
    """A message's content as a list of parts. The APIs also accept a plain string."""
    return [{"type": kind, "text": content}] if isinstance(content, str) else content


def chunks(text):
    size = max(CHUNK_CHARACTERS, len(text) // MAX_CHUNKS)
    return [text[start : start + size] for start in range(0, len(text), size)]


def arguments_text(arguments, cut=False):
    """A call's arguments as JSON. With `cut`, the end is missing, as when a reply reaches its token limit."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[:-2] if cut else text


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def tokens(characters):
    return max(1, characters // 4)


def output_tokens(answer):
    calls = sum(len(name) + len(arguments_text(arguments)) for name, arguments in answer.calls)
    return tokens(len(answer.text) + len(answer.thinking) + calls)


def named_event(type, **fields):
    """A server-sent event with an `event:` line, as Anthropic's API and the Responses API send them."""
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"


def openai_error(status, message, type="", code=None):
    type = type or ("server_error" if status >= 500 else "")
    return {"error": {"message": message, "type": type or "invalid_request_error", "code": code or type or None}}
