"""The real llama.cpp server, in its real child process, on made-up weights."""

import contextlib
import http.client
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from ipy_agent.core.errors import AgentError, ContextOverflow
from ipy_agent.core.events import Waiting
from ipy_agent.core.messages import Prompt
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.providers import Connection, open_model

READ_FILE = ToolSpec("read_file", "Read.", {"properties": {"path": {"type": "string"}}, "required": ["path"]})
REQUEST = Request("Be brief.", [READ_FILE], [Prompt("Hello")])

# Stands in for a kernel, with a fork that outlives it and so keeps the server's stdin open.
OWNER = """
import os, pathlib, sys
from ipy_agent.core.messages import Prompt
from ipy_agent.core.model import Request
from ipy_agent.providers import Connection, open_model

class Nobody:
    def show(self, event): pass
    def tick(self): pass

model = open_model(f"local:{sys.argv[1]}", Connection({}, pathlib.Path()))
model.reply(Request("", (), [Prompt("Hello")]), Nobody())
if os.fork():
    print(sorted({"numpy", "xllamacpp", "huggingface_hub"} & set(sys.modules)), flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("IPY_AGENT_LOCAL_THREADS", "1")


def local_model(path):
    return open_model(f"local:{path}", Connection({}, Path()))


def servers(parent=None):
    return [child for child in psutil.Process(parent).children() if "local_process" in " ".join(child.cmdline())]


def wait_until_ended(process):
    """A zombie counts: in a container there may be nobody to reap an orphan."""
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            time.sleep(0.02)


def test_one_private_server_answers_is_restarted_if_it_dies_and_ends_on_close(tiny_gguf, screen, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:0")  # the conversation must not go through a proxy
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with contextlib.closing(local_model(tiny_gguf)) as model:
        assert not servers()
        reply = model.reply(REQUEST, screen)
        assert [(call.name, call.arguments) for call in reply.calls] == [("read_file", {"path": ""})]
        assert reply.usage.input_tokens > 0
        assert reply.usage.cost == 0

        assert not model.reply(Request("Summarise.", (), [Prompt("Hello")]), screen).calls
        with pytest.raises(ContextOverflow):
            model.reply(Request("", [READ_FILE], [Prompt("word " * 2000)]), screen)

        [server] = servers()
        assert os.getpgid(server.pid) != os.getpgid(0)
        assert server.environ()["OMP_WAIT_POLICY"] == os.environ.get("OMP_WAIT_POLICY", "passive")
        [address] = [socket.laddr for socket in server.net_connections() if socket.status == "LISTEN"]
        assert address.ip == "127.0.0.1"
        with contextlib.closing(http.client.HTTPConnection(*address)) as keyless:
            keyless.request("POST", "/v1/chat/completions", "{}")
            assert keyless.getresponse().status == 401

        server.kill()
        wait_until_ended(server)
        assert model.reply(REQUEST, screen).calls
        assert "starting again" in screen.warnings[-1]
    assert not servers()


def test_the_server_ends_when_its_owner_is_killed_and_the_owner_imports_nothing_large(tiny_gguf):
    command = [sys.executable, "-c", OWNER, tiny_gguf]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        assert owner.stdout.readline() == "[]\n"
        [server] = servers(owner.pid)
        owner.kill()
        wait_until_ended(server)


def test_a_file_that_will_not_load_gives_the_servers_reason(tiny_gguf, tmp_path, screen):
    broken = tmp_path / "broken.gguf"
    broken.write_bytes(tiny_gguf.read_bytes()[:-2000])
    with pytest.raises(AgentError, match=r"(?s)Could not load .*broken\.gguf.*corrupted or incomplete"):
        local_model(broken).reply(REQUEST, screen)
    assert not servers()


def test_a_server_that_dies_during_a_request_is_reported_as_such(tiny_gguf, screen):
    def kill_once_loaded(event):
        if event == Waiting():
            [server] = servers()
            server.kill()
            wait_until_ended(server)

    screen.show = kill_once_loaded
    with (
        contextlib.closing(local_model(tiny_gguf)) as model,
        pytest.raises(AgentError, match="stopped while"),
    ):
        model.reply(REQUEST, screen)


def test_a_stop_while_loading_leaves_no_server(tiny_gguf, screen):
    screen.stop_when = lambda _: Waiting("Loading the local model") in screen.events
    model = local_model(tiny_gguf)
    with pytest.raises(KeyboardInterrupt):
        model.reply(REQUEST, screen)
    assert not servers()


def test_without_the_extra_the_error_says_how_to_install_it(screen, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(AgentError, match=r'pip install "\.\[local\]"'):
        local_model("").reply(REQUEST, screen)
