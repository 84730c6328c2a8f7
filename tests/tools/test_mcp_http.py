"""Against a real Streamable HTTP server, made with the official SDK."""

import json
import logging
import select
import socket

import pytest

import ipy_agent
from tests.support.kernel import eventually
from tests.support.mcp_server import TEAM, TOKEN, HttpShop
from tests.support.model_server import calls, says
from tests.support.talk import say
from tests.tools.test_mcp_client import interrupt_once_there_is

EITHER_PROTOCOL = pytest.mark.parametrize("sessions", [False, pytest.param(True, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with HttpShop(tmp_path_factory.mktemp("shop")) as running:
        yield running


def notices(agent, server):
    server.script(says("Fine."))
    shown = say(agent, "Hi.").text
    assert "Fine." in shown
    return shown


def test_the_question_names_the_host_and_no_argument_leaves_without_a_yes(agent, server, shop):
    agent.mcp_servers, agent.mode = {"shop": shop.entry}, "ask"
    server.script(calls("shop__add", a=404, b=1), says("Left it."))
    [question] = say(agent, "Add.", answers=["n"]).questions
    assert question.rows[0].title == f"Call add on shop, sending the arguments to {shop.origin}"
    assert json.loads(question.rows[0].detail) == {"a": 404, "b": 1}
    assert {"a": 404, "b": 1} not in shop.calls

    server.script(calls("shop__add", a=2, b=3), calls("shop__add", a=4, b=5), says("Done."))
    assert len(say(agent, "Add.", answers=["a"]).questions) == 1
    assert [result.text for result in server.requests[-1].results[-2:]] == ["5", "9"]

    agent.mcp_servers["shop"] = shop.entry | {"url": f"http://localhost:{shop.port}/mcp"}
    server.script(calls("shop__add", a=2, b=3), says("Left it."))
    assert len(say(agent, "Add.", answers=["n"]).questions) == 1, "Always does not carry over to another host"


def test_header_values_reach_neither_screen_nor_model_nor_logs(agent, server, shop, private_home, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    agent.mcp_servers = {"shop": shop.entry}
    server.script(calls("shop__whoami"), says("Done."))
    shown = say(agent, "Who am I?").text + agent.ask("/context").text
    assert server.requests[-1].results[-1].text == "You hold [secret hidden] for [secret hidden]."
    assert "Says that you are [secret hidden]" in shown
    logged = "".join(file.read_text() for file in private_home.rglob("*.jsonl"))
    assert "You hold" in logged
    everything = "".join([shown, logged, caplog.text, *(request.raw for request in server.requests)])
    assert TOKEN not in everything
    assert TEAM not in everything


def test_an_entry_is_masked_even_where_its_server_is_not_used(agent, use, shop, tmp_path):
    entry = {"url": f"{shop.origin}/mcp?api_key=q1-made-up", "headers": {"Cookie": "a=crumb-one; b=crumb-two"}}
    agent.mcp_servers, agent.tools = {"shop": entry}, ["read_file"]
    (tmp_path / "notes.txt").write_text("Try q1-made-up or crumb-two.")
    assert "Try [secret hidden] or [secret hidden]." in use("read_file", path="notes.txt").text


def test_a_malformed_variable_is_not_quoted(monkeypatch):
    monkeypatch.setenv("IPY_AGENT_MCP_SERVERS", '{"shop": {"headers": {"X-Team": "quiet orchard"')
    with pytest.raises(ipy_agent.AgentError, match="IPY_AGENT_MCP_SERVERS is malformed, but must be a dict"):
        ipy_agent.Agent()


def test_a_large_result_arrives_and_schema_withholds_results_and_errors(agent, use, shop):
    agent.mcp_servers = {"shop": shop.entry}
    assert use("shop__catalogue").text.startswith("item\nitem")
    agent.share = "schema"
    assert use("shop__add", a=1, b=1).text.startswith("[Only the user")
    assert use("shop__add", a="x", b=1).text.startswith("[Only the user")


@pytest.mark.parametrize(
    ("path", "headers", "cause"),
    [
        ("/mcp", {"Authorization": "Bearer wrong-guess"}, "HTTP 401: it wants a valid token in `headers`"),
        ("/wrong-guess", {}, "HTTP 404: `url` must be a Streamable HTTP endpoint"),
        ("/mcp", {"Authorization": "wrong-guess\nHost: x"}, "`headers.Authorization`: String should match"),
        (":wrong-guess", {}, "`url`: Input should be a valid URL"),
    ],
)
def test_a_wrong_entry_gets_one_notice_that_does_not_quote_it(agent, server, shop, path, headers, cause):
    agent.mcp_servers = {"shop": {"url": shop.origin + path, "headers": shop.entry["headers"] | headers}}
    shown = notices(agent, server)
    assert cause in shown
    assert "wrong-guess" not in shown
    assert "MCP" not in notices(agent, server)
    agent.mcp_servers = {"shop": shop.entry}
    assert "offers 5 tools" in notices(agent, server)


def test_a_redirect_is_followed_only_within_the_origin(agent, server, shop):
    agent.mcp_servers = {"shop": shop.entry | {"url": f"{shop.origin}/old?to=/mcp"}}
    assert "offers 5 tools" in notices(agent, server)
    with socket.create_server(("127.0.0.1", 0)) as other:
        for target in (f"127.0.0.1:{other.getsockname()[1]}", f"localhost:{shop.port}"):
            agent.mcp_servers = {"shop": shop.entry | {"url": f"{shop.origin}/old?to=http://{target}/mcp"}}
            assert "HTTP 307, a redirect that is not followed" in notices(agent, server)
        assert not select.select([other], [], [], 0)[0]


def test_a_server_on_this_machine_is_not_reached_through_a_proxy(agent, server, shop, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        agent.mcp_servers = {"shop": shop.entry}
        assert "offers 5 tools" in notices(agent, server)


@EITHER_PROTOCOL
def test_an_interrupt_cancels_the_call_on_the_server_too(agent, use, server, tmp_path, sessions):
    mark = tmp_path / "mark"
    with HttpShop(tmp_path, sessions=sessions) as shop:
        agent.mcp_servers = {"shop": shop.entry}
        interrupt_once_there_is(mark)
        server.script(calls("shop__linger", mark=str(mark)))
        with pytest.raises(KeyboardInterrupt):
            agent.ask("Wait.")
        assert eventually(lambda: not mark.exists())
        assert use("shop__add", a=1, b=1).text == "2"


@EITHER_PROTOCOL
def test_a_server_that_dies_in_a_call_is_reported_once_and_used_again_when_back(agent, use, server, tmp_path, sessions):
    with HttpShop(tmp_path, sessions=sessions) as shop:
        agent.mcp_servers = {"shop": shop.entry}
        assert "may or may not have run" in use("shop__crash").text
        shop.stop()
        shown = notices(agent, server)
        assert f"did not start ({shop.origin}: " in shown
        assert "left out until it answers" in shown
        assert "MCP" not in notices(agent, server)
        assert "shop__add" not in server.requests[-1].tool_names
        shop.start()
        assert use("shop__add", a=1, b=1).text == "2"
        assert shop.calls == [{}, {"a": 1, "b": 1}]


@pytest.mark.parametrize("sessions", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_restart_between_calls_goes_unnoticed(agent, use, tmp_path, sessions):
    with HttpShop(tmp_path, sessions=sessions) as shop:
        agent.mcp_servers = {"shop": shop.entry}
        assert use("shop__add", a=1, b=1).text == "2"
        shop.stop()
        shop.start()
        assert [use("shop__add", a=n, b=n).text for n in (2, 3)] == ["4", "6"]
        assert shop.calls.count({"a": 2, "b": 2}) == (2 if sessions else 1)  # The first is refused with its session.
