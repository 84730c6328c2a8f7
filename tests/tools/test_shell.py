"""run_command and check_project. A hang would end as a timeout, so no test here needs a clock."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.kernel import has_ended
from tests.support.model_server import calls

needs_setsid = pytest.mark.skipif(not shutil.which("setsid"), reason="needs setsid")


def test_both_streams_and_the_exit_code_come_back_as_they_would_look(use):
    result = use("run_command", command=r"printf '\033[31mout\033[0m\n10%%\r100%%\n\351\n'; echo err >&2; exit 3")
    assert (result.text, result.is_error) == ("out\n100%\n\ufffd\nerr\n[exit code 3]", True)


def test_a_command_that_reads_its_input_finds_it_ended(use):
    assert use("run_command", command="sort", timeout=30).text == "[No output.]"
    asked = use("run_command", command='python -c "input()"', timeout=30).text
    assert "EOFError" in asked
    assert asked.endswith("[exit code 1]")


def test_git_starts_no_pager_and_no_editor(use):
    commits = "commit refs/heads/main\ncommitter A <a@example.org> 1 +0000\ndata 4\nstep\n" * 200
    subprocess.run(["git", "init", "-qb", "main"], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], input=commits, text=True, check=True)
    for name, value in {"core.pager": "touch paged; less", "user.name": "A", "user.email": "a@example.org"}.items():
        subprocess.run(["git", "config", name, value], check=True)
    assert use("run_command", command="git log", timeout=30).text.count("    step") == 200
    assert not Path("paged").exists()
    assert use("run_command", command="git commit --allow-empty", timeout=30).text.endswith("[exit code 1]")


@pytest.mark.parametrize("job", ["sleep 100", pytest.param("setsid sleep 100", marks=needs_setsid)])
def test_a_background_job_is_not_waited_for_and_lives_on(use, job):
    result = use("run_command", command=f"{job} & echo $! > pid; echo started", timeout=30)
    pid = int(Path("pid").read_text())
    assert psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    os.kill(pid, signal.SIGKILL)
    assert result.text == "started"


@needs_setsid
def test_a_timeout_keeps_the_output_and_ends_every_child(use):
    result = use("run_command", command="sleep 100 & echo $!; setsid sleep 100 & echo $!; wait", timeout=1.5)
    *children, note = result.text.split("\n")
    assert "Timed out after 1.5 s" in note
    assert [has_ended(int(pid)) for pid in children] == [True, True]


def test_long_output_keeps_its_start_and_end_and_the_rest_can_be_read(use):
    text = use("run_command", command="seq 1 100000").text
    assert len(text) <= 30_000
    assert text.startswith("1\n2\n")
    assert text.endswith("\n100000")
    whole = re.search(r"left out.* on (\S+)\]", text)[1]
    assert use("read_file", path=whole, offset=50_000, limit=1).text.startswith("50000\n")


def test_python_is_the_kernels_own_and_has_no_key(use, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    code = "import os, sys; print(sys.prefix, os.environ.get('ANTHROPIC_API_KEY'))"
    assert use("run_command", command=f'python -c "{code}"').text == f"{sys.prefix} None"


def test_commands_follow_the_kernels_folder(use, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir("sub")
    assert use("run_command", command="pwd -P").text == str(tmp_path / "sub")


def test_a_command_runs_in_a_kernel_with_many_open_files(use):
    resource = pytest.importorskip("resource")
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2000:
        pytest.skip("this process may not open that many files")
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
    try:
        assert use("run_command", command="echo hi").text == "hi"
    finally:
        for descriptor in held:
            os.close(descriptor)


def test_output_shows_while_the_command_runs(warm_kernel, server):
    server.script(calls("run_command", command="echo $((6 * 7))nd; sleep 60"))
    assert "KeyboardInterrupt" in warm_kernel.run("%agent --mode auto Go.", None, lambda ran: "42nd" in ran.html).error


# check_project


@pytest.fixture
def declining(agent, user):
    agent.mode, user.answer = "ask", "n"
    return user


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"tests/test_a.py": ""}, "python -m pytest -q --tb=short"),
        ({"pyproject.toml": "[tool.pytest.ini_options]", "Makefile": "all:\n"}, "python -m pytest -q --tb=short"),
        ({"Makefile": "\ufefflint test: a\r\n\ttrue\r\n", "test_a.py": ""}, "make test"),
        ({"Makefile": "test := 1\ndeploy:\nbuild:\n"}, "make build"),
        ({"package.json": '\ufeff{"scripts": {"test": "jest"}}'}, "npm run test"),
        (
            {"package.json": '{"scripts": {"test": "no test specified", "build": "x"}}', "yarn.lock": ""},
            "yarn run build",
        ),
    ],
)
def test_the_usual_check_is_found_and_shown_exactly(use, declining, tmp_path, files, command):
    make(tmp_path, files)
    use("check_project")
    assert [question.rows[0].detail for question in declining.questions] == [command]


def test_the_configured_check_comes_first_and_runs_in_the_workspace(agent, use, tmp_path, monkeypatch):
    make(tmp_path, {"deep/Makefile": "test:\n", "here.txt": "found"})
    monkeypatch.chdir(tmp_path / "deep")
    agent.check_command = "cat here.txt"
    assert use("check_project").text == f"Passed: cd {tmp_path} && cat here.txt\nfound"


@pytest.mark.parametrize(
    ("files", "cause"), [({"Makefile": "deploy:"}, "No check"), ({"package.json": "[1"}, "damaged")]
)
def test_nothing_runs_where_no_check_is_known(use, declining, tmp_path, files, cause):
    make(tmp_path, files)
    assert cause in use("check_project").text
    assert not declining.questions


def test_failures_come_before_a_flood_of_output(use, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    make(tmp_path, {"test_a.py": "def test_sum():\n    print('noise\\n' * 20_000)\n    assert 1 + 1 == 3\n"})
    result = use("check_project")
    assert result.is_error
    assert result.text.startswith("Failed (exit code 1): python -m pytest -q --tb=short\nFAILED test_a.py::test_sum")


def test_without_values_only_the_verdict_is_shared(agent, use, tmp_path):
    make(tmp_path, {"salary.txt": "ERROR 81234"})
    agent.share, agent.check_command = "schema", "cat salary.txt; exit 3"
    text = use("check_project").text
    assert "Failed (exit code 3)" in text
    assert "81234" not in text
