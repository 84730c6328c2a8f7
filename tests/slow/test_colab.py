"""Our wheel on the versions that Colab ships, with a stand-in for its page."""

import re
import subprocess
from pathlib import Path

import nbformat
import pytest

from tests.support.colab import colab
from tests.support.environments import CHECKOUT, environment, install, uv
from tests.support.model_server import API_KEY, calls, says
from tests.support.page import WIDGET, Page

pytestmark = pytest.mark.slow

PINS = Path(__file__).with_name("colab-pins.txt")
LIST_VERSIONS = "import importlib.metadata as m; print(*(f'{d.name}=={d.version}' for d in m.distributions()))"


def versions(python):
    listed = subprocess.run([python, "-I", "-c", LIST_VERSIONS], capture_output=True, text=True, check=True)
    return set(listed.stdout.lower().replace("_", "-").split())


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The Python, and its packages before ours came. Our wheel is installed with no constraint, as a user does."""
    folder = tmp_path_factory.mktemp("colab")
    python = environment(folder / "venv", "-r", PINS)
    before = versions(python)
    uv("build", "--wheel", "--out-dir", folder, CHECKOUT)
    install(python, f"{next(folder.glob('*.whl'))}[verify]")
    return python, before


@pytest.fixture(scope="module")
def lasting(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("content")
    with colab(folder, {"IPYTHONDIR": str(folder / ".ipython"), "PYTHONDONTWRITEBYTECODE": ""}, installed[0]) as both:
        yield both


@pytest.fixture
def session(lasting, server, tmp_path, private_home):
    """A new agent in the one kernel. Every provider's address is our server, and there is no key but the Secrets."""
    kernel, page = lasting
    page.__init__()
    page.secrets = {"ANTHROPIC_API_KEY": API_KEY}
    variables = {f"IPY_AGENT_{name}_URL": f"{server.url}/v1" for name in ("OPENAI", "GEMINI", "GROQ")}
    variables |= {name: str(private_home) for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")}
    run(
        kernel,
        f"""
import importlib, os, ipy_agent
get_ipython().extension_manager.unload_extension("ipy_agent")
ipy_agent.current.cache_clear()
importlib.import_module("ipy_agent.providers.keys")._from_colab.clear()
os.environ.update({variables | server.env()!r})
for name in [name for name in os.environ if name.endswith(("_API_KEY", "_AUTH_TOKEN"))]:
    del os.environ[name]
os.chdir({str(tmp_path)!r})
%reset -f
%load_ext ipy_agent
""",
    )
    return kernel, page


def run(kernel, code):
    ran = kernel.run(code)
    assert ran.ok, ran.error
    return ran


def test_installing_moves_no_pin_and_requests_does_not_warn(installed):
    python, before = installed
    assert {line for line in PINS.read_text().splitlines() if not line.startswith("#")} <= before <= versions(python)
    subprocess.run([python, "-I", "-W", "error", "-c", "import requests"], check=True)


def test_a_turn_with_failing_cells_is_kept_verified_and_undone(session, server, tmp_path):
    kernel, page = session
    menu = "Le café coûte 3 €.\r\n".encode("cp1252")
    (tmp_path / "menu.txt").write_bytes(menu)
    page.cells = ["prices = [7]", "%agent Add a price."]
    run(kernel, page.cells[0])
    server.script(
        calls("read_notebook"),
        calls("insert_cell", source="import not_installed"),
        lambda r: calls("delete_cell", cell_id=re.search(r"cell (\w+)", r.results[-1].text)[1]),
        calls("insert_cell", source="print(sum(prices) / 0)"),
        lambda r: calls("edit_cell", cell_id=re.search(r"cell (\w+)", r.results[-1].text)[1], source="prices += [4]"),
        calls("run_python", code="sum(prices)"),
        calls("edit_file", path="menu.txt", old_str="coûte 3 €", new_str="coûte 4 €"),
        says("Done."),
    )
    assert "/cells FILE.ipynb" in run(kernel, "%agent --mode auto Add a price.").text
    read, missing, _, failed, _, total, _ = (result.text for result in server.requests[-1].results)
    assert "prices = [7]" in read
    assert "No module named 'not_installed'" in missing
    assert "ZeroDivisionError" in failed and "print(sum(prices) / 0)" in failed and "interactiveshell" not in failed
    assert total.startswith("11")
    assert (tmp_path / "menu.txt").read_bytes() == menu.replace(b"3", b"4")

    run(kernel, "%agent /cells work.ipynb")
    assert [cell.source for cell in nbformat.read(tmp_path / "work.ipynb", 4).cells] == ["prices += [4]"]
    page.cells += ["prices += [4]", "assert prices == [7, 4]"]  # The user has pasted the agent's cell.
    assert "runs from the top. 3 " in run(kernel, "%agent --mode auto /verify").text.replace("*", "")
    assert kernel.value("hasattr(__import__('asyncio'), '_nest_patched')") is False

    run(kernel, "%agent /undo")
    assert (kernel.value("prices"), (tmp_path / "menu.txt").read_bytes()) == ([7], menu)


def test_the_panel_asks_runs_keeps_its_cells_and_undoes(session, server, tmp_path):
    kernel, page = session
    shown = run(kernel, "%agent /panel")
    assert shown.outputs[0]["metadata"][WIDGET]["colab"]["custom_widget_manager"]["url"]
    assert "If no chat shows above" in shown.text
    chat = Page(kernel, "comm")
    assert "Colab's Secrets" in chat.state["problem"]
    assert page.asked == []

    server.script(calls("insert_cell", source="total = 6 * 7\nprint(total)"), says("**Done.**"))
    chat.send("send", text="Add up.")
    chat.send("answer", id=chat.question()["id"], choice="approve", text="")
    chat.rest()
    assert ("42</pre>" in chat.html, "<strong>Done.</strong>" in chat.html, chat.state["problem"]) == (True, True, "")
    chat.say("/cells chat.ipynb")
    assert nbformat.read(tmp_path / "chat.ipynb", 4).cells[0].source == "total = 6 * 7\nprint(total)"
    chat.say("/undo")
    assert kernel.value("'total' in globals()") is False


def test_an_interrupt_stops_the_cell_and_the_turn(session, server):
    kernel, _ = session
    server.script(
        calls("insert_cell", source="import asyncio\nprint('wait' + 'ing', flush=True)\nawait asyncio.sleep(99)")
    )
    ran = kernel.run("%agent --mode auto Wait.", interrupt_when=lambda ran: "waiting" in ran.text)
    assert "the turn was stopped" in ran.error
    assert kernel.value("1 + 1") == 2


def test_the_key_from_secrets_is_masked_and_only_sought_when_there_is_no_other(session, server):
    kernel, page = session
    run(kernel, "%agent /model")
    assert page.asked == []

    server.script(
        calls("run_python", code=f"print({API_KEY[::-1]!r}[::-1])"), says("Done."), says("Yes."), says("Yes.")
    )
    assert "with the key from Colab's Secrets" in (ran := run(kernel, "%agent --mode auto Go.")).text
    assert API_KEY not in server.requests[-1].raw + ran.text
    assert page.asked == ["ANTHROPIC_API_KEY"]

    page.is_silent = True
    assert "Yes." in run(kernel, "%agent Is the key kept when the page has gone?").text
    page.asked.clear()
    run(kernel, f"%env ANTHROPIC_API_KEY={API_KEY}")
    run(kernel, "%agent Again.")
    assert page.asked == []


def test_a_secret_that_cannot_be_read_is_explained(session):
    kernel, page = session
    page.secrets = {"ANTHROPIC_API_KEY": None}
    ran = kernel.run("%agent Go.")
    assert "turn on its notebook access" in ran.text
    assert "Add ANTHROPIC_API_KEY to Colab's Secrets" in ran.error

    page.is_silent, page.asked = True, []
    assert "could not be read" in kernel.run("%agent Go.").text
    assert len(page.asked) == 1


@pytest.mark.parametrize("model", ["", "--model openai"])
def test_colabs_own_openai_package_serves_the_other_providers(session, server, model):
    kernel, page = session
    page.secrets = {"OPENAI_API_KEY" if model else "GOOGLE_API_KEY": API_KEY}
    server.script(calls("insert_cell", source="print(6 * 7)"), says("Done."))
    assert ("OpenAI" if model else "Gemini") in run(kernel, f"%agent --mode auto {model} Go.").text
    assert "42" in server.requests[-1].results[-1].text
