"""The real llama.cpp server, in its real child process, on made-up weights."""

import contextlib
import http.client
import os
import subprocess
import sys
import time

import psutil
import pytest

from ipy_agent.core.errors import AgentError, ContextOverflow
from ipy_agent.core.events import Notice, Waiting
from ipy_agent.core.messages import Prompt
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.providers.local import LocalModel, is_installed

READ_FILE = ToolSpec("read_file", "Read.", {"properties": {"path": {"type": "string"}}, "required": ["path"]})
REQUEST = Request("Be brief.", [READ_FILE], [Prompt("Hello")])

# Stands in for a kernel, with a fork that outlives it and so keeps the server's stdin open.
OWNER = """
import os, sys
from ipy_agent.providers.local.child import Child

class Nobody:
    def tick(self): pass

server = Child("serve.start", path=sys.argv[1], context_window=256)
server.result(Nobody(), "failed", 60)
if os.fork():
    print(sorted({"numpy", "xllamacpp", "huggingface_hub", "openai"} & set(sys.modules)), flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("IPY_AGENT_LOCAL_THREADS", "1")


def servers(parent=None):
    return [child for child in psutil.Process(parent).children() if "local.worker" in " ".join(child.cmdline())]


def wait_until_ended(process):
    """A zombie counts: in a container there may be nobody to reap an orphan."""
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            time.sleep(0.02)


def test_one_private_server_answers_is_restarted_if_it_dies_and_ends_on_close(tiny_gguf, user, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:0")  # the conversation must not go through a proxy
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with contextlib.closing(LocalModel(str(tiny_gguf))) as model:
        assert not servers()
        reply = model.reply(REQUEST, user)
        assert [(call.name, call.arguments) for call in reply.calls] == [("read_file", {"path": ""})]
        assert reply.usage.input_tokens > 0
        assert reply.usage.cost == 0

        assert not model.reply(Request("Summarise.", (), [Prompt("Hello")]), user).calls
        with pytest.raises(ContextOverflow):
            model.reply(Request("", [READ_FILE], [Prompt("word " * 2000)]), user)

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
        assert model.reply(REQUEST, user).calls
        assert any(isinstance(event, Notice) and "starting again" in event.text for event in user.events)
    assert not servers()


def test_the_server_ends_when_its_owner_is_killed_and_the_owner_imports_nothing_large(tiny_gguf):
    command = [sys.executable, "-c", OWNER, tiny_gguf]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        assert owner.stdout.readline() == "[]\n"
        [server] = servers(owner.pid)
        owner.kill()
        wait_until_ended(server)


def test_a_file_that_will_not_load_gives_the_servers_reason(tiny_gguf, tmp_path, user):
    broken = tmp_path / "broken.gguf"
    broken.write_bytes(tiny_gguf.read_bytes()[:-2000])
    with pytest.raises(AgentError, match=r"(?s)Could not load .*broken\.gguf.*corrupted or incomplete"):
        LocalModel(str(broken)).reply(REQUEST, user)
    assert not servers()


def test_a_server_that_dies_during_a_request_is_reported_as_such(tiny_gguf, user):
    def kill_once_loaded(event):
        if event == Waiting():
            [server] = servers()
            server.kill()
            wait_until_ended(server)

    user.show = kill_once_loaded
    with (
        contextlib.closing(LocalModel(str(tiny_gguf))) as model,
        pytest.raises(AgentError, match="stopped while"),
    ):
        model.reply(REQUEST, user)


def test_a_stop_while_loading_leaves_no_server(tiny_gguf, user):
    user.stop_when = lambda event: "Loading" in event.label
    model = LocalModel(str(tiny_gguf))
    with pytest.raises(KeyboardInterrupt):
        model.reply(REQUEST, user)
    assert not servers()


def test_without_the_extra_the_error_says_how_to_install_it(user, monkeypatch):
    assert is_installed()
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(AgentError, match=r'pip install "\.\[local\]"'):
        LocalModel("").reply(REQUEST, user)
