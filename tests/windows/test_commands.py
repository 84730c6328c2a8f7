"""Commands in cmd.exe. A hang would end as a timeout, so no test here needs a clock."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.kernel import eventually
from tests.support.model_server import calls, says

# The middle process ends at once, so nothing but a job still ties the last one to the command.
FAMILY = """
import os, subprocess, sys, time
role = sys.argv[1]
if role == "middle":
    last = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"], env={"SYSTEMROOT": "C:/windows"})
    open("ids", "w").write(f"{sys.argv[2]} {last.pid}")
else:
    subprocess.run([sys.executable, __file__, "middle", str(os.getpid())], check=True)
    os.rename("ids", "pids")
    print("started")
    time.sleep(200 if role == "stay" else 0)
"""


@pytest.fixture(autouse=True)
def agreeing(user, tmp_path):
    user.answer = "y"
    (tmp_path / "family.py").write_text(FAMILY)


def family_has_ended(folder):
    first, last = map(int, (folder / "pids").read_text().split())
    return eventually(lambda: not {first, last} & set(psutil.pids()))


def test_the_model_is_told_of_the_shell_that_runs_its_commands(use, server, user):
    assert use("run_command", command="echo %OS%").text == "Windows_NT"
    assert "Shell: cmd.exe" in str(server.requests[0].body)
    assert "cannot be checked on Windows" in user.questions[0].rows[0].warning


def test_a_declined_command_or_escape_does_not_run_in_auto_mode(use, user):
    user.answer = "n"
    use("run_command", command="echo x> made.txt")
    use("run_python", code="!echo x> made.txt")
    assert len(user.questions) == 2
    assert not Path("made.txt").exists()


def test_both_streams_and_the_exit_code_come_back(use):
    result = use("run_command", command="echo out& echo err>&2& exit 3")
    assert (result.text, result.is_error) == ("out\nerr\n[exit code 3]", True)


def test_quotes_and_letters_arrive_as_typed(use):
    command = '''python -c "import sys; print(sys.argv[1:])" "a & b" "é 日本"'''
    assert use("run_command", command=command).text == "['a & b', 'é 日本']"
    assert use("run_command", command="echo café").text == "café"


@pytest.mark.parametrize("python", ["python", "python3"])
def test_python_is_the_kernels_own_and_has_no_key_and_no_input(use, monkeypatch, python):
    monkeypatch.setenv("PATH", r"C:\windows\system32")
    code = "import os, sys; print(sys.prefix, os.environ.get('ANTHROPIC_API_KEY'), repr(sys.stdin.read()))"
    assert use("run_command", command=f'{python} -c "{code}"').text == f"{sys.prefix} None ''"


def test_several_lines_are_not_cut_to_the_first(use, user):
    assert "one line" in use("run_command", command="echo a\necho b").text
    assert not user.questions


def test_long_output_keeps_its_start_and_end(use):
    text = use("run_command", command='python -c "print(chr(10).join(map(str, range(100000))))"').text
    assert text.startswith("0\n1\n")
    assert text.endswith("\n99999")


def test_a_timeout_keeps_the_output_and_ends_every_child(ollama, use, tmp_path):
    assert use("run_command", command="python family.py stay", timeout=15).text.startswith("started\n[Timed out")
    assert family_has_ended(tmp_path)


def test_a_background_job_is_not_waited_for_and_lives_on(ollama, use):
    assert use("run_command", command="python family.py leave").text == "started"
    job = psutil.Process(int(Path("pids").read_text().split()[1]))
    assert job.pid in psutil.pids()
    job.kill()


def test_the_check_runs_in_the_workspace(agent, use, tmp_path, monkeypatch):
    (tmp_path / "deep").mkdir()
    (tmp_path / "here.txt").write_text("found")
    monkeypatch.chdir("deep")
    agent.check_command = "type here.txt"
    assert use("check_project").text == f'Passed: cd /d "{tmp_path}" && type here.txt\nfound'


def test_in_a_real_kernel_an_interrupt_ends_every_child(ollama, kernel, server, tmp_path):
    server.script(calls("run_command", command="python family.py stay"))
    ran = kernel.run("%agent Go.", ["y"], lambda _: (tmp_path / "pids").exists(), timeout=200)
    assert "KeyboardInterrupt" in ran.error
    assert family_has_ended(tmp_path)


def test_a_killed_kernel_leaves_no_command(ollama, kernel, server, tmp_path):
    server.script(calls("run_command", command="python family.py stay"), says("Done."))
    pid = kernel.value("__import__('os').getpid()")
    kernel.client.execute("%agent Go.", allow_stdin=True)
    kernel.client.get_stdin_msg(timeout=200)
    kernel.client.input("y")
    assert eventually((tmp_path / "pids").exists, 100)
    os.kill(pid, 9)
    assert family_has_ended(tmp_path)


def test_commands_are_not_offered_while_the_sandbox_is_on(agent, server):
    agent.sandbox = "workspace"
    server.script(says("Done."))
    agent.ask("Go on.")
    offered = {tool["name"] for tool in server.requests[-1].body["tools"]}
    assert offered & {"run_command", "check_project", "run_python"} == {"run_python"}
