import asyncio
import math
import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest

import ipy_agent
from ipy_agent.tools import custom
from tests.support.model_server import calls, reply, says


@pytest.fixture(autouse=True)
def no_tool_is_left():
    """A declared tool lasts as long as the process, and users have no way to take one back."""
    yield
    custom.declared.clear()


def stock(sku: str, limit: float = math.inf) -> int:
    """How many are in stock."""
    return 4711


def test_a_function_stays_itself_and_is_replaced_when_defined_again(use, server):
    assert ipy_agent.tool(globals()["stock"]) is globals()["stock"]
    assert use("stock", sku="a").text == "4711"
    assert "Wrong arguments (sku" in use("stock", sku=1).text

    @ipy_agent.tool
    def stock(sku: str) -> str:
        """In words."""
        return f"no {sku}"

    assert use("stock", sku="a").text == "no a"
    assert server.requests[-1].tool_names.count("stock") == 1


def test_adding_one_in_mid_conversation_does_not_get_signed_thinking_refused(agent, server):
    server.script(reply(calls=[("list_files", {})], thinking="Hmm."), says("Nothing.", thinking="So."))
    agent.ask("Look.")
    assert '"signature"' in server.requests[-1].raw
    ipy_agent.tool(stock)
    server.script(calls("stock", sku="a"), says("Many."))
    assert agent.ask("Count.").text == "Many."
    assert "Nothing." in server.requests[-1].replies


def test_the_user_sees_the_exact_call_and_always_covers_that_tool_alone(agent, use, user):
    ipy_agent.tool(stock)
    agent.mode, user.answer = "edits", "a"
    use("stock", sku="a'\nb")
    use("stock", sku="c")
    use("run_python", code="1")
    asked = [(question.rows[0].detail, question.always) for question in user.questions]
    assert asked == [('stock(sku="a\'\\nb")', "the tool `stock`"), ("1", "Python code")]
    agent.mode = "read-only"
    assert "Not run" in use("stock", sku="c").text


def test_what_a_function_did_to_the_data_can_be_undone(agent, use):
    names = agent.parent.user_ns
    exec("rows = [1]\ndef grow(n: int):\n 'Add a row.'\n rows.append(n)", names)
    ipy_agent.tool(names["grow"])
    use("grow", n=2)
    assert names["rows"] == [1, 2]
    agent.ask("/undo")
    assert names["rows"] == [1]


def test_async_functions_printed_output_and_structured_values_work(use):
    @dataclass
    class Point:
        x: int

    @ipy_agent.tool
    async def double(point: Point) -> dict:
        """Double it."""
        await asyncio.sleep(0)
        print("working")
        return {"x": point.x * 2, "main": threading.current_thread() is threading.main_thread()}

    assert use("double", point={"x": 4}).text == "working\n{'x': 8, 'main': True}"


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_an_exception_is_a_failed_result_whose_message_is_a_value(agent, use, error):
    secret = "81234"

    @ipy_agent.tool
    def fail() -> None:
        """Fail."""
        raise error(secret)

    result = use("fail")
    assert result.is_error
    assert result.text.endswith(f"raise error(secret)\n{error.__name__}: 81234")
    agent.share = "schema"
    assert use("fail").text.endswith(f"{error.__name__} (its message is withheld)")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(a): 'Doc.'", "`a` has no type hint"),
        ("def f(a: int): pass", "no docstring"),
        ("def f(*a: int): 'Doc.'", "by name"),
        ("def f(a: 'Missing'): 'Doc.'", "Missing"),
        ("def f(a: range): 'Doc.'", "range"),
        ("def f():\n 'Doc.'\n yield", "generator"),
        ("def read_file(): 'Doc.'\nf = read_file", "built-in"),
        ("f = lambda: 1", "its name"),
        ("f = 'name'", "above a `def`"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_when_it_is_declared(source, cause):
    names = {}
    exec(source, names)
    with pytest.raises(ipy_agent.AgentError, match=cause):
        ipy_agent.tool(names["f"])
    assert not custom.declared


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, ipy_agent; print(*{'pydantic', 'anthropic', 'openai', 'mcp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_a_greeting_with_every_built_in_tool_is_under_10_kb(agent, server):
    server.script(says("Hello."))
    agent.ask("hi")
    assert {"tasks", "check_project", "verify_notebook"} <= set(server.requests[0].tool_names)
    assert len(server.requests[0].raw.encode()) < 10_000


def test_ipythons_exit_in_a_tool_spares_the_kernel(kernel, server):
    kernel.run('import ipy_agent\n@ipy_agent.tool\ndef leave():\n    "Leave."\n    exit()')
    server.script(calls("leave"), says("It failed."))
    assert kernel.run("%agent --mode auto Go.").ok
    assert "SystemExit" in server.requests[-1].results[-1].text
