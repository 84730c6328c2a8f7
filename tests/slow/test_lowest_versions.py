"""The lowest versions that pyproject.toml allows, in a real kernel."""

import subprocess

import nbformat
import pytest

from tests.support.environments import CHECKOUT, environment, install
from tests.support.kernel import Kernel
from tests.support.mcp_server import HttpShop
from tests.support.model_server import API_KEY, calls, reply, says
from tests.support.page import Page

pytestmark = pytest.mark.slow

MENU = "Le café coûte 3 €, la crème brûlée coûte 7 €.\r\nC’est très bon marché à Besançon.\r\n".encode("cp1252")
ANSWER = "**Fini.**\n\n| plat | prix |\n| --- | --- |\n| café | 4 € |\n\n```python\nprix = 4\n```"
MODELS = ["anthropic:claude-opus-5-5", "openai:gpt-5", "compatible:any"]


def lowest(folder, extras=""):
    return environment(folder, "--resolution", "lowest-direct", f"{CHECKOUT}{extras}")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return lowest(tmp_path_factory.mktemp("lowest") / "venv", "[openai,mcp,verify]")


@pytest.fixture(autouse=True)
def workspace(server, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    (tmp_path / "menu.txt").write_bytes(MENU)
    (tmp_path / ".gitignore").write_text("*.log\n")
    (tmp_path / ".env").write_text("DB_PASSWORD=made-up-4711\n")
    address = f"{server.url}/v1"
    variables = server.env() | {
        "OPENAI_API_KEY": API_KEY,
        "OPENAI_BASE_URL": address,
    }
    variables |= {"IPY_AGENT_COMPATIBLE_URL": address, "IPY_AGENT_COMPATIBLE_KEY": API_KEY}
    variables |= {"IPY_AGENT_OLLAMA_URL": address}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def run(kernel, code):
    ran = kernel.run(code)
    assert ran.ok, ran.error
    return ran


def take_a_turn_and_undo_it(kernel, server, menu, model):
    server.script(
        calls("list_files"),
        calls("search_files", pattern="cr.me"),
        calls("read_file", path="menu.txt"),
        calls("edit_file", path="menu.txt", old_str="café coûte 3 €", new_str="café coûte 4 €"),
        calls("insert_cell", source="prices.append(4)\nprint(sum(prices), '€')"),
        calls("run_command", command="echo né | tee made.txt"),
        says(ANSWER),
    )
    run(kernel, "%load_ext ipy_agent\nprices = [7]")
    assert "<table>" in run(kernel, f"%agent --mode auto --model {model} Raise the price.").html
    results = server.requests[-1].results
    assert not [result.text for result in results if result.is_error]
    listed, found, read, _, cell, command = (result.text for result in results)
    assert ("menu.txt" in listed, "crème" in found, "C’est très" in read) == (True, True, True)
    assert ("11 €" in cell, "né" in command) == (True, True)
    assert menu.read_bytes() == MENU.replace(b"3", b"4")

    run(kernel, "%agent /undo")
    assert (menu.read_bytes(), kernel.value("prices"), menu.with_name("made.txt").exists()) == (MENU, [7], False)


@pytest.mark.parametrize("model", MODELS)
def test_a_turn_with_a_cp1252_file_a_cell_and_a_command_is_taken_and_undone(python, server, tmp_path, model):
    with Kernel(tmp_path, python=python) as kernel:
        take_a_turn_and_undo_it(kernel, server, tmp_path / "menu.txt", model)


def test_so_it_is_without_the_extras_which_ask_for_newer_versions(server, tmp_path, tmp_path_factory):
    bare = lowest(tmp_path_factory.mktemp("bare") / "venv")
    install(bare, "ipykernel<7")
    with Kernel(tmp_path, python=bare) as kernel:
        take_a_turn_and_undo_it(kernel, server, tmp_path / "menu.txt", MODELS[0])


@pytest.mark.parametrize("route", ["control", "comm"])
def test_the_panel_asks_runs_and_undoes(python, server, tmp_path, route):
    server.script(calls("insert_cell", source="total = 6 * 7\nprint(total)"), says(ANSWER))
    with Kernel(tmp_path, python=python) as kernel:
        run(kernel, "%load_ext ipy_agent")
        page = Page(kernel, route)
        page.send("send", text="Add up.")
        page.until(lambda: page.state.get("question"))
        page.send("answer", id=page.state["question"]["id"], choice="approve", text="")
        page.rest()
        assert "42</pre>" in page.html
        assert "<table>" in page.html
        page.say("/undo")
        assert kernel.value("'total' in globals()") is False


def test_an_mcp_server_is_called_over_http(python, server, tmp_path):
    server.script(calls("shop__catalogue"), says("Done."))
    with HttpShop(tmp_path) as shop, Kernel(tmp_path, python=python) as kernel:
        entries = {"shop": shop.entry}
        run(kernel, f"%load_ext ipy_agent\n%config Agent.mcp_servers = {entries}")
        run(kernel, "%agent --mode auto List them.")
    assert server.requests[-1].results[-1].text.startswith("item\nitem")


def test_the_program_draws_markdown_and_verifies_a_notebook(python, server, tmp_path):
    def program(*arguments):
        command = [python.with_name("ipy-agent"), *arguments]
        return subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    server.script(reply(ANSWER, [("read_file", {"path": "menu.txt"})]), says("Read."))
    task = program("Read the menu.")
    assert (task.returncode, task.stdout.strip()) == (0, "Read."), task.stderr
    assert "4 €" in task.stderr

    cells = [nbformat.v4.new_code_cell(source) for source in ("n = 0", "1 / n")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "n.ipynb")
    verified = program("verify", "n.ipynb")
    assert verified.returncode == 1
    assert "ZeroDivisionError" in verified.stdout, verified.stderr
