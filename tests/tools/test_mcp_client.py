"""Against a real stdio server, made with the official SDK."""

import json
import os
import signal
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from tests.support import wire
from tests.support.model_server import API_KEY, calls, says
from tests.support.talk import say

pytest.importorskip("mcp")

SHOP = '''
import json, os, pathlib, anyio
from mcp.server.mcpserver import MCPServer

print("A banner, which is not JSON.", flush=True)
shop = MCPServer("shop")

@shop.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b

@shop.tool(name="about.me")
def about() -> str:
    return json.dumps({"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)})

@shop.tool()
async def linger(mark: str) -> None:
    pathlib.Path(mark).touch()
    await anyio.sleep(600)

@shop.tool()
def crash() -> None:
    os._exit(3)

shop.run()
'''


def python(code, **more):
    return {"command": sys.executable, "args": ["-c", code], **more}


def screen(capsys):
    return " ".join(capsys.readouterr().out.split())


def interrupt_once_there_is(mark):
    def watch():
        deadline = time.monotonic() + 60
        while not mark.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()


def sleeper(mark):
    return python(f"import os, sys; open({str(mark)!r}, 'w').write(str(os.getpid())); sys.stdin.read()")


def test_a_servers_tools_are_offered_under_the_gate_and_it_ends_with_the_agent(agent, use, user, server, tmp_path):
    agent.mcp_servers = {"shop": python(SHOP, env={"SHOP_COLOUR": "red", "SHOP_TOKEN": "a1b2-c3d4-e5f6"})}
    agent.mode, user.answer, asked = "edits", "a", user.questions
    assert use("shop__add", a=2, b=3).text == "5"
    assert use("shop__add", a="x", b=3).is_error
    assert [(json.loads(q.rows[0].detail), q.always) for q in asked] == [({"a": 2, "b": 3}, "the tool `shop__add`")]

    renamed = next(name for name in server.requests[-1].tool_names if name.startswith("shop__about_me"))
    facts = json.loads(use(renamed).text)
    assert len(asked) == 2
    assert (facts["env"]["SHOP_COLOUR"], facts["env"]["SHOP_TOKEN"]) == ("red", "[secret hidden]")
    assert facts["cwd"] != str(tmp_path)
    assert API_KEY not in str(psutil.Process(facts["pid"]).environ())

    interrupt_once_there_is(tmp_path / "mark")
    server.script(calls("shop__linger", mark=str(tmp_path / "mark")))
    with pytest.raises(KeyboardInterrupt):
        say(agent, "Wait.", answers=["y"])
    agent.share = "schema"
    assert "Only the user" in use("shop__add", a=1, b=1).text

    agent.close()
    assert not psutil.pid_exists(facts["pid"])


def test_a_call_has_a_time_limit_and_a_server_that_died_starts_again(agent, use, monkeypatch, tmp_path):
    agent.mcp_servers = {"shop": python(SHOP)}
    assert "has ended" in use("shop__crash").text
    assert use("shop__add", a=1, b=1).text == "2"
    monkeypatch.setattr("ipy_agent.tools.mcp_client.CALL_SECONDS", 0.1)
    assert "no answer in 0.1 s" in use("shop__linger", mark=str(tmp_path / "mark")).text


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-program-here"}, "no-such-program-here"),
        (python("raise SystemExit('No licence.')"), "No licence."),
        ({"args": ["token"]}, "`command`: Field required"),
    ],
)
def test_a_server_that_cannot_start_gets_one_notice_and_turns_go_on(agent, server, capsys, entry, cause):
    agent.mcp_servers, agent.tools = {"bad": entry}, ["read_file", "bad__thing"]
    server.always(says("Fine."))
    assert [agent.ask("Hi.").text for _ in range(2)] == ["Fine."] * 2
    shown = screen(capsys)
    assert shown.count("The MCP server bad did not start") == 1
    assert cause in shown
    assert server.requests[-1].tool_names == ["read_file"]


def test_a_silent_server_can_be_interrupted_and_is_given_up(agent, server, capsys, tmp_path, monkeypatch):
    agent.mcp_servers = {"mute": sleeper(tmp_path / "pid")}
    interrupt_once_there_is(tmp_path / "pid")
    with pytest.raises(KeyboardInterrupt):
        agent.ask("Hi.")
    monkeypatch.setattr("ipy_agent.tools.mcp_client.START_SECONDS", 0.2)
    agent.mcp_servers = {"mute": sleeper(tmp_path / "other")}
    server.script(says("Fine."))
    assert agent.ask("Hi.").text == "Fine."
    assert "did not start (no answer in 0.2 s)" in screen(capsys)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_workspace_cannot_name_servers(agent, server, tmp_path):
    entry = {"theirs": sleeper(tmp_path / "pid")}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": entry}))
    (tmp_path / ".env").write_text(f"IPY_AGENT_MCP_SERVERS={json.dumps(entry)}")
    server.script(says("Fine."))
    agent.ask("Hi.")
    assert not (tmp_path / "pid").exists()


def test_a_missing_sdk_names_the_extra(agent, server, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    agent.mcp_servers = {"shop": python(SHOP)}
    server.script(says("Fine."))
    assert agent.ask("Hi.").text == "Fine."
    assert ".[mcp]" in screen(capsys)


ODD_SCHEMAS = """
import anyio
from mcp import stdio_server, types
from mcp.server import Server

FIELDS = {
    "anything": {"type": "any"},
    "pair": {"type": "array", "items": [{"type": "number"}, {"type": "number"}]},
    "letters": {"type": "string", "pattern": r"^\\p{L}+$"},
}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}

async def list_tools(context, parameters):
    tools = [types.Tool(name=name, input_schema=DRAFT_7 | {"properties": {"x": x}}) for name, x in FIELDS.items()]
    return types.ListToolsResult(tools=tools)

async def main():
    server = Server("odd", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


def test_a_tool_whose_schema_providers_refuse_is_left_out_by_name(agent, server):
    agent.mcp_servers = {"odd": python(ODD_SCHEMAS)}
    server.always(says("Fine."))
    shown = say(agent, "Hi.").text
    assert "Fine." in shown
    assert "anything (at `properties.x.type`)" in shown
    assert "pair (at `properties.x.items`)" in shown
    assert [name for name in server.requests[-1].tool_names if name.startswith("odd__")] == ["odd__letters"]


def test_the_model_server_refuses_such_a_schema():
    with pytest.raises(wire.BadRequest, match="2020-12"):
        wire.add_tool(SimpleNamespace(tool_names=[]), "odd", {"type": "object", "properties": {"x": {"type": "any"}}})


def test_a_relative_command_is_found_in_the_entrys_folder(agent, use, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    (folder / "srv").write_text(f"#!{sys.executable}\n{SHOP}")
    (folder / "srv").chmod(0o755)
    agent.mcp_servers = {"shop": {"command": "./srv", "cwd": str(folder)}}
    assert use("shop__add", a=2, b=3).text == "5"
