"""The guard, told that the shell is cmd.exe. Commands are judged by verdict alone: nothing here reaches a shell."""

import pytest

from ipy_agent.safety.paths import without_windows_endings
from tests.support.permissions import Guarded, code


@pytest.fixture
def guard(tmp_path, monkeypatch):
    (workspace := tmp_path.resolve() / "me" / "project").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(workspace.parent))
    monkeypatch.chdir(workspace)
    return lambda mode="auto", **rules: Guarded(workspace, mode, shell="cmd", **rules)


ESCAPES = [
    "!COMMAND",
    "x = !COMMAND",
    "%sx COMMAND",
    "%%cmd\necho start\nCOMMAND",
    "%%script cmd\nCOMMAND",
    "%%script powershell\nCOMMAND",
    "%%script pwsh -NoProfile\nCOMMAND",
    "%%bash\nCOMMAND",
    "%%time\n!COMMAND",
    "%echo hi & COMMAND",
    "%copy a b & COMMAND",
    "import os\nos.system(r'COMMAND')",
    "from os import popen as p\np(r'COMMAND')",
    "subprocess.run(r'COMMAND', shell=True)",
    "subprocess.run(r'COMMAND'.split(), shell=True)",
    "subprocess.run(['cmd', '/c', r'COMMAND'])",
    "from subprocess import *\nrun(r'COMMAND', shell=True)",
]


@pytest.mark.parametrize("mode", ["ask", "edits", "auto"])
@pytest.mark.parametrize("command", ["dir", "git status", "rd /s /q build", "type a.txt & del a.txt", '"', "^"])
def test_every_command_asks_each_time_whatever_was_allowed(guard, mode, command):
    guarded = guard(mode, allow=["dir", "git status"])
    assert [guarded.verdict(command, "a") for _ in range(2)] == ["asks", "asks"]
    assert "cannot be checked on Windows" in guarded.question.warning
    assert not guarded.question.always


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_shell_escape_is_judged_as_a_command_is(guard, escape):
    guarded = guard(deny=["git push"])
    verdicts = {
        command: guarded.verdict(code(escape.replace("COMMAND", command)), "a")
        for command in ("dir", "git push", r"rd /s /q C:\users\me")
    }
    assert list(verdicts.values()) == ["asks", "refused", "refused"]


@pytest.mark.parametrize(
    "escape", ["os.system(text)", "!{text}", "subprocess.run(**options)", "os.startfile('a.bat')", "%pip install x"]
)
def test_always_for_python_covers_no_command(guard, escape):
    guarded = guard("ask")
    assert [guarded.verdict(code("1 + 1"), "a"), guarded.verdict(code("2 + 2"))] == ["asks", "runs"]
    assert [guarded.verdict(code(escape), "a"), guarded.verdict(code(escape))] == ["asks", "asks"]


def test_code_that_starts_no_shell_is_left_to_the_mode_and_the_path_rules(guard):
    cells = ["copy = 1", "%cd sub", "%%writefile a.py\n1", "%%writefile .ENV\nA=1"]
    assert [guard().verdict(code(cell)) for cell in cells] == ["runs", "runs", "runs", "asks"]


@pytest.mark.parametrize(
    "command",
    [
        r"del /s /q C:\Users\me\*",
        r"RMDIR /S/Q %USERPROFILE%",
        "rd/s/q C:\\",
        r'rd /s /q "C:\Program Files (x86)"',
        r"del /q %SystemRoot%\*.*",
        "rd /s /q ..",
        r"if exist x (r^d /s /q c:/windows)",
        "powershell Remove-Item -Recurse -Force $HOME",
        'powershell.exe -Command "ls; rm -r $env:USERPROFILE"',
        "format D: /q",
        "shutdown /r",
        "runas /user:admin cmd",
    ],
)
def test_grave_harm_is_refused(guard, command):
    assert guard().verdict(command) == "refused"


@pytest.mark.parametrize(
    "command",
    [r"rd /s /q C:\Users\me\project\build", "del /q *", "del *.tmp", "ruff format .", "pytest -k shutdown", "dir C:\\"],
)
def test_everyday_commands_are_not_taken_for_grave_harm(guard, command):
    assert guard().verdict(command) == "asks"


@pytest.mark.parametrize(
    ("rule", "command", "verdict"),
    [
        ("git push", "GIT.EXE push", "refused"),
        ("git push", r'"C:\Program Files\Git\cmd\git.exe" -C repo push', "refused"),
        ("git push", 'dir&@g^it "push"', "refused"),
        ("git push", ">log 2>&1 git push", "refused"),
        ("git push", 'cmd /c "call git push"', "refused"),
        ("git push", 'start "" /b git push', "refused"),
        ("git push", "for %d in (a b) do git -C %d push", "refused"),
        ("git push", "echo it's & git push & echo it's", "refused"),
        ("git push", "echo 'a & git push & echo b'", "refused"),
        ("git push", "echo git push", "asks"),
        ("git push", "git status", "asks"),
        ("pip install", r"C:\env\python.exe -m pip install x", "refused"),
        ("pip install", "py -3 -m pip install x", "refused"),
        ("rd /s", "rmdir /Q /S build", "refused"),
        ("rd /s", "rd build", "asks"),
        ("Remove-Item", "powershell -c remove-item a", "refused"),
    ],
)
def test_deny_rules_still_refuse(guard, rule, command, verdict):
    assert guard(deny=[rule]).verdict(command) == verdict


def test_a_secret_file_is_pointed_out(guard):
    assert (guarded := guard()).verdict(code(r"!type conf\.ENV")) == "asks"
    assert ".env may hold secrets" in guarded.question.warning


def test_a_huge_command_is_still_judged(guard):
    assert guard().verdict("cmd /c start python -m " * 500) == "asks"


@pytest.mark.parametrize("name", [".env.", ".env . ", ".env::$DATA", ".env:other", ".env.:other"])
def test_other_spellings_of_a_name_are_that_name(name):
    assert without_windows_endings(rf"C:\a.\..\b/{name}") == r"C:\a\..\b/.env"
