"""The package as a user gets it: in a new environment, away from the checkout."""

import pytest

from tests.support.environments import CHECKOUT, environment, install, uv
from tests.support.kernel import Kernel
from tests.support.model_server import calls, says

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def bytes_in(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")


def assert_runs_a_turn(python, folder, server):
    folder.mkdir()
    (folder / "a.txt").write_text("needle")
    server.script(calls("search_files", pattern="needle"), calls("insert_cell", source="x = 6 * 7"), says("**Done.**"))
    with Kernel(folder, server.env() | {"PYTHONPATH": ""}, python) as kernel:
        assert kernel.run("%load_ext ipy_agent").ok
        assert kernel.value("__import__('ipy_agent').__file__").startswith(str(python.parents[1]))
        ran = kernel.run("%%agent --mode auto\nGo.")
        assert ran.ok, ran.error
        assert "<strong>Done.</strong>" in ran.html
        assert server.requests[-1].results[0].text == "a.txt:1: needle"
        assert kernel.value("x") == 42


def test_a_built_wheel_runs_a_turn_and_adds_at_most_70_mb_to_ipykernel(server, tmp_path):
    uv("build", "--out-dir", tmp_path / "dist", CHECKOUT)  # By way of the source archive, which must be whole too.
    python = environment(tmp_path / "env", "ipykernel")
    before = bytes_in(tmp_path / "env")
    install(python, *tmp_path.glob("dist/*.whl"))
    added = bytes_in(tmp_path / "env") - before
    print(f"The base install adds {added / 1e6:.1f} MB.")
    assert 0 < added <= 70_000_000
    assert_runs_a_turn(python, tmp_path / "work", server)


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="this copy is not a git repository")
def test_an_install_from_a_git_url_runs_a_turn(server, tmp_path):
    python = environment(tmp_path / "env", "ipykernel", f"git+{CHECKOUT.as_uri()}")
    assert_runs_a_turn(python, tmp_path / "work", server)
