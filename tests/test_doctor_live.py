"""/doctor live, against the loopback server. tests/slow/test_llama_server.py runs it against llama.cpp."""

import re

import pytest

from ipy_agent import AgentError
from tests.support.model_server import API_KEY, fails, reply, says
from tests.support.talk import say

BOTH = reply(calls=[("look_up", {"shelf": "A"}), ("look_up", {"shelf": "B"})], thinking="Both at once.")


def capable(request):
    prompt = request.prompts[-1]
    if request.results:
        return says(" and ".join(result.text for result in request.results))
    if prompt.startswith("Count"):
        return says("1\n2\n3\n" * 100, delay=0.05)
    return BOTH if request.tool_names else says("Green." if request.images else prompt.split()[-1])


def marks(report):
    return dict(map(reversed, re.findall(r"^(ok|partly|FAILED) +([\w ]+):", report, re.MULTILINE)))


def test_it_asks_first_and_reports_each_step_with_its_cost_and_nothing_of_the_users(warm_kernel, server):
    warm_kernel.run("private = 'Zanzibar'")
    server.always(capable)
    assert "Nothing was sent." in warm_kernel.run("%agent /doctor live", answers=["n"]).text
    assert not server.requests
    report = warm_kernel.run("%agent /doctor live", answers=["y"]).text
    assert marks(report) == dict.fromkeys(["text", "two calls", "image", "cache", "interrupt"], "ok")
    assert len(re.findall(r"out, \$\d", report)) == 6
    sent = "".join(request.raw for request in server.requests)
    assert (API_KEY in report, "private" in sent, len(server.requests)) == (False, False, 8)
    assert warm_kernel.value("len(__import__('ipy_agent').current().history)") == 0


@pytest.mark.parametrize("provider", ["openai", "gemini"])
def test_the_other_wire_formats_take_every_request(agent, server, monkeypatch, provider):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", API_KEY)
    server.always(capable)
    found = marks(say(agent, f"--model {provider} /doctor live", answers="y").text)
    assert [found[step] for step in ("text", "two calls", "image", "interrupt")] == ["ok"] * 4


def test_a_weak_model_and_a_failing_step_are_told_apart(agent, server):
    server.script(says("ready"), says("I cannot."), fails(403, f"Not with {API_KEY}."))
    server.always(capable)
    report = say(agent, "/doctor live", answers="y").text
    assert marks(report) == {"text": "ok", "two calls": "partly", "image": "FAILED", "cache": "ok", "interrupt": "ok"}
    assert ("Not with" in report, API_KEY in report) == (True, False)


def test_it_ends_at_a_refused_key_and_never_runs_unasked(agent, server):
    with pytest.raises(AgentError, match="nobody can answer"):
        say(agent, "/doctor live")
    server.script(fails(401))
    assert marks(say(agent, "/doctor live", answers="y").text) == {"text": "FAILED"}
