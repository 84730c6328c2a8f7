"""Ollama with no set-up: its models are offered, and it drops nothing unseen."""

import json
import socket
import sys
import urllib.request
from pathlib import Path

import pytest

from ipy_agent.core.errors import AgentError, ContextOverflow
from ipy_agent.core.model import ToolSpec
from ipy_agent.providers import Connection, from_dotenv, open_model, resolve_model, usable_models
from tests.providers.helpers import KEY, Screen, png, tool
from tests.providers.test_openai_chat import Step
from tests.support.model_server import calls, drops, ends_early, fails, hangs, reply, says
from tests.support.wire_ollama import Pulled

QWEN = "ollama:qwen3"


@pytest.fixture
def ollama(server, monkeypatch):
    """A running Ollama, on an install with no extras."""
    monkeypatch.setenv("IPY_AGENT_OLLAMA_URL", server.url)
    for package in ("openai", "xllamacpp"):
        monkeypatch.setitem(sys.modules, package, None)
    return server.ollama


def test_the_imitation_drops_the_oldest_messages_as_ollama_does(server):
    server.script(says("Eh?"))
    messages = [{"role": "user", "content": text} for text in ("First", "x" * 17_000, "Last")]
    body = {"model": "qwen3", "stream": True, "messages": messages, "truncate": False, "options": {"num_ctx": 64_000}}
    post = urllib.request.Request(f"{server.url}/v1/chat/completions", json.dumps(body).encode(), {"api-key": KEY})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(post) as response:
        response.read()
    assert server.requests[0].prompts == ["Last"]


def test_a_long_turn_keeps_its_prompt_and_is_compacted_in_the_open(agent, server, ollama, tmp_path):
    steps = iter(range(20))
    for number in range(20):
        (tmp_path / f"{number}.txt").write_text(f"line of file {number}, to fill the window\n" * 200)

    def step(request):
        if not request.tool_names:
            return says("The user wants the heron found.")
        return says("Done.") if (number := next(steps, None)) is None else calls("read_file", path=f"{number}.txt")

    server.always(step)
    agent.model = QWEN
    agent.ask("Find the heron.")

    assert not ollama.dropped
    assert len(server.requests[6].results) == 6
    assert all("heron" in "".join(request.prompts) for request in server.requests)
    assert any(not request.tool_names for request in server.requests)


def test_a_request_beyond_the_window_is_an_error_with_a_remedy(server, ollama, chat_with):
    server.always(says("ok"))
    with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH=64000"):
        chat_with(QWEN).send("First", "word " * 30_000)
    assert not ollama.dropped


def test_a_larger_window_applies_from_the_next_turn(agent, server, ollama, monkeypatch):
    server.always(says("ok"))
    agent.model = QWEN
    agent.ask("First")
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "64000")
    agent.ask("word " * 26_000)
    assert ollama.loaded["qwen3"] == 64_000
    assert len(server.requests) == 2  # Nothing was compacted.


@pytest.mark.parametrize(
    ("model", "loaded", "variable", "window"),
    [
        (Pulled(), 4096, "", 32_768),
        (Pulled(), 100_000, "", 100_000),
        (Pulled(trained_window=8192), 0, "64000", 8192),
        (Pulled(parameters='stop "x"\nnum_ctx       65536'), 0, "", 65_536),
        (Pulled(), 100_000, "20000", 20_000),
    ],
)
def test_the_window_is_the_users_choice_within_the_models_own(
    server, ollama, chat_with, monkeypatch, model, loaded, variable, window
):
    ollama.models["qwen3"], ollama.loaded["qwen3"] = model, loaded
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    server.script(says("ok"))
    chat = chat_with(QWEN)
    chat.send("Hello")
    assert ollama.loaded["qwen3"] == chat.model.profile.context_window == window
    assert chat.model.profile.small == (window == 8192)


def test_a_window_that_does_not_fit_in_memory_is_halved(server, ollama, chat_with):
    server.always(says("ok"))
    ollama.memory = 20_000
    chat = chat_with(QWEN)
    assert chat.send("Hello").text == "ok"
    assert chat.screen.warnings == ["Ollama is short of memory. Trying a window of 16,384 tokens."]
    ollama.memory = 1000
    with pytest.raises(AgentError, match=r"too little memory.*9\.1 GiB.*smaller model"):
        chat.send("Again")


def test_text_thinking_calls_and_images_go_both_ways(server, ollama, chat_with):
    made = [("read_file", {"path": "é.txt"}), ("list_files", {})]
    server.script(reply("A\x85line\u2028é", made, thinking="I should look."), says("ok"))
    chat = chat_with(QWEN, key="")
    chat.tools += [tool("plan", first=(Step, ...)), ToolSpec("any", "Any.", {"properties": {"value": True}})]

    first = chat.send("Read")
    chat.answer("one", "two", images=(png(),))

    assert [(call.name, call.arguments) for call in first.calls] == made
    assert (first.text, chat.screen.thinking, first.usage.cost) == ("A\x85line\u2028é", "I should look.", 0)
    sent = server.requests[-1]
    assert [m.get("tool_name") for m in sent.body["messages"][3:]] == ["read_file", "list_files", None]
    assert (sent.body["messages"][2]["thinking"], len(sent.images)) == ("I should look.", 2)
    assert "authorization" not in sent.headers


def test_a_model_without_tools_vision_or_thinking_still_works(server, ollama, chat_with):
    ollama.models["gemma"] = Pulled(capabilities=("completion",))
    server.script(says('<tool_call>{"name": "list_files", "input": {}}</tool_call>'), says("ok"))
    chat = chat_with("ollama:gemma", effort="high")

    assert [call.name for call in chat.send("Look").calls] == ["list_files"]
    chat.answer("a plot", images=(png(),))

    assert "cannot see images" in server.requests[-1].prompts[-1]
    assert not ollama.dropped


@pytest.mark.parametrize("step", [drops(says("Ha")), ends_early(says("Ha")), fails(200, "error parsing tool call: x")])
def test_a_broken_reply_is_asked_for_again(server, chat_with, step):
    server.script(step, says("Whole."))
    assert chat_with(QWEN).send("Hello").text == "Whole."


def test_a_reply_that_fills_the_window_runs_nothing(server, chat_with):
    server.script(reply("So", [("list_files", {})], stop="max_tokens"))
    answer = chat_with(QWEN).send("Hello")
    assert (answer.stop, answer.calls) == ("cut_off", ())


def test_stop_drops_the_connection(server, chat_with):
    server.script(hangs())
    chat = chat_with(QWEN)
    chat.screen = Screen(lambda _: server.hanging.is_set())
    with pytest.raises(KeyboardInterrupt):
        chat.send("Hello")
    assert server.abandoned.wait(30)


def test_only_models_that_run_here_and_call_tools_are_offered(ollama, tmp_path):
    ollama.models |= {
        "gemma": Pulled(capabilities=("completion",)),
        "embed": Pulled(capabilities=("embedding",)),
        "big:120b-cloud": Pulled(),
        "renamed": Pulled(remote_host="https://cloud.invalid:443"),
    }
    connection = Connection({}, tmp_path)

    assert usable_models(connection) == usable_models(connection) == [QWEN]
    assert ollama.asked.count("/api/show") == 3
    with pytest.raises(AgentError, match=f"already served on this machine: `%agent /model {QWEN}`"):
        resolve_model("", connection)
    assert "sends them on to cloud.invalid" in open_model("ollama:renamed", connection).profile.destination
    assert "sends them on to ollama.com" in open_model("ollama:big:120b-cloud", connection).profile.destination
    assert "cloud" not in open_model(QWEN, connection).profile.destination


def test_model_lists_them_in_a_kernel(warm_kernel, server):
    warm_kernel.run(f"import os; os.environ['IPY_AGENT_OLLAMA_URL'] = {server.url!r}")
    assert QWEN in warm_kernel.run("%agent /model").text


def test_the_chats_status_offers_them_when_there_is_no_key(agent, ollama, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    usable_models(Connection({}, Path(agent.workspace)))  # On a busy machine, the first glance may find nothing.
    status = agent.session.status()
    assert status.models == [QWEN]
    assert QWEN in status.problem


def test_a_glance_does_not_wait_for_a_server_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr("ipy_agent.providers.served_models.ANSWER_SECONDS", 3600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        connection = Connection({"ollama": f"http://127.0.0.1:{silent.getsockname()[1]}"}, tmp_path)
        assert QWEN not in usable_models(connection, at_a_glance=True)


def test_what_keeps_a_model_from_opening_is_named(server, ollama, closed_url, tmp_path, monkeypatch):
    def problem(name=QWEN, url=server.url):
        with pytest.raises(AgentError) as caught:
            open_model(name, Connection({"ollama": url}, tmp_path))
        return str(caught.value)

    assert "`ollama serve`" in problem(url=closed_url)
    assert "`ollama pull absent`" in problem("ollama:absent")
    assert "not Ollama's own API" in problem(url=f"{server.url}/other")
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "64k")
    assert "must be a number" in problem()
    ollama.version = "0.12.5"
    assert "Update it to 0.12.6" in problem()


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("0.0.0.0", "http://localhost:11434/v1"),
        (":8000", "http://localhost:8000/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ("[::]:9", "http://localhost:9/v1"),
        ('"box.invalid:9/ollama"', "http://box.invalid:9/ollama/v1"),
        ("https://box.invalid/", "https://box.invalid/v1"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(tmp_path, monkeypatch, value, url):
    monkeypatch.delenv("IPY_AGENT_OLLAMA_URL")  # Nothing is contacted here.
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert Connection({}, tmp_path).base_url("ollama") == url


def test_an_ollama_host_from_a_dotenv_needs_consent(server, tmp_path, monkeypatch):
    host = server.url.removeprefix("http://")
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.delenv("IPY_AGENT_OLLAMA_URL")
    (tmp_path / ".env").write_text(f"OLLAMA_HOST={host}\n")
    assert [item.what for item in from_dotenv(QWEN, Connection({}, tmp_path))] == [f"the address {host}"]
