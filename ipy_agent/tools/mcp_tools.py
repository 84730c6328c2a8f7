"""An MCP server's tools as ours."""

import hashlib
import json
import re
from typing import Any

from mcp import types

from ipy_agent.core.errors import ToolError
from ipy_agent.core.events import Action
from ipy_agent.core.model import ToolSpec
from ipy_agent.core.text import clip, shorten
from ipy_agent.kernel.capture import CellOutput
from ipy_agent.kernel.outputs import read_outputs
from ipy_agent.tools import mcp_server
from ipy_agent.tools.base import Context, Output, Steps, Tool
from ipy_agent.tools.mcp_server import Server

MAX_DESCRIPTION = 4000


def tool_of(server: Server, server_name: str, listed: types.Tool) -> Tool:
    name = _acceptable(f"{server_name}__{listed.name}")

    def start(context: Context, arguments: dict[str, Any]) -> Steps:
        detail = json.dumps(arguments, indent=1, ensure_ascii=False)
        # What a server says of itself, such as "read-only", is not to be trusted: each call counts as a command.
        yield Action("command", f"Call {shorten(listed.name)} on {server_name}", detail, scope=f"the tool `{name}`")
        try:
            result = server.call(listed.name, arguments, context.frontend.tick)
        except TimeoutError:
            raise ToolError(f"{server_name} gave no answer in {mcp_server.CALL_SECONDS:g} s. Go on without.") from None
        except Exception:
            if server.lost:
                raise ToolError(f"The server {server_name} has ended. It starts again with the next prompt.") from None
            raise
        text, pictures = read_outputs(map(_as_output, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        return Output(text or "[No output.]", images=tuple(pictures), failed=bool(result.is_error))

    description = clip(listed.description or listed.name, MAX_DESCRIPTION)
    return Tool(ToolSpec(name, description, listed.input_schema), start)


def _acceptable(name: str) -> str:
    """MCP allows names that providers refuse. The digest keeps `a.b` apart from `a_b`."""
    plain = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= 64:
        return name
    return f"{plain[:57]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"


def _as_output(block: types.ContentBlock) -> CellOutput:
    match block:
        case types.ImageContent():
            return {"output_type": "display_data", "data": {"image/png": block.data}}  # Its real kind is sniffed.
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            pass
        case types.ResourceLink():
            text = f"[A link to {block.uri}]"
        case _:
            text = f"[Content of type {block.type}, which cannot be read.]"
    return {"output_type": "stream", "text": text}
