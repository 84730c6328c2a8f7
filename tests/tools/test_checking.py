import pytest

from ipy_agent.ui.terminal_view import TerminalView
from ipy_agent.ui.view import typed_answer


@pytest.fixture
def asked(agent, monkeypatch):
    """The commands that the user is asked about, and declines."""
    seen = []
    agent.mode = "ask"
    monkeypatch.setattr(
        TerminalView, "read", lambda _, question: typed_answer(question, seen.append(question.detail) or "n")
    )
    return seen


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
def test_the_usual_check_is_found_and_shown_exactly(use, asked, tmp_path, files, command):
    make(tmp_path, files)
    use("check_project")
    assert asked == [command]


def test_the_configured_check_comes_first_and_runs_in_the_workspace(agent, use, tmp_path, monkeypatch):
    make(tmp_path, {"deep/Makefile": "test:\n", "here.txt": "found"})
    monkeypatch.chdir(tmp_path / "deep")
    agent.check_command = "cat here.txt"
    assert use("check_project").text == f"Passed: cd {tmp_path} && cat here.txt\nfound"


@pytest.mark.parametrize(
    ("files", "cause"), [({"Makefile": "deploy:"}, "No check"), ({"package.json": "[1"}, "damaged")]
)
def test_nothing_runs_where_no_check_is_known(use, asked, tmp_path, files, cause):
    make(tmp_path, files)
    assert cause in use("check_project").text
    assert not asked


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
