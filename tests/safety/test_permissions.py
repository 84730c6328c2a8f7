from dataclasses import replace

import pytest

from ipy_agent import AgentError
from ipy_agent.core.events import Action
from ipy_agent.safety.shell_rules import CommandRules
from tests.support.permissions import Guarded, code, command

RIDERS = [
    "git status && touch x",
    "git status; touch x",
    "git status | touch x",
    "git status & touch x",
    "git status\ntouch x",
    "git status $(touch x)",
    'git status "`touch x`"',
    "git status <(touch x)",
    "git status > x",
    "git status < x",
    "git status $OPTIONS",
    "git status '\u202e'",
    "GIT_PAGER=x git status",
    "env git status",
    "./git status",
    "/tmp/git status",
    "git -c core.fsmonitor=x status",
    "git --exec-path=. status",
    "git statuses",
    "git push",
]


def having_said_always(project, action):
    user = Guarded(project, "ask")
    assert user.verdict(action, "a") == "asks"
    return user


@pytest.mark.parametrize("by_rule", [False, True])
def test_leave_for_a_command_covers_its_arguments_and_nothing_that_rides_along(project, by_rule):
    user = Guarded(project, "ask", allow=["git status"]) if by_rule else having_said_always(project, "git status")
    assert {user.verdict(text) for text in ["git status", " git  status -s 'a; b' *.csv\n"]} == {"runs"}
    assert [text for text in RIDERS if user.verdict(text) != "asks"] == []


@pytest.mark.parametrize(
    ("first", "offered", "covered", "other"),
    [
        ("ls -la", "ls", "ls data", "lsof"),
        ("pytest -q", "pytest", "pytest tests/a.py::b -k 'x or y'", "pytest 2>&1"),
        ("find . -name x", "find", "find data -type f", "find . -exec touch x ';'"),
        ("rg x", "rg", "rg -n y", "rg --pre=./x y"),
        ("tar tf a.tar", "tar", "tar -tvf b.tar", "tar -xf a.tar --to-com=x"),
        ("pip install x", "pip install", "pip install -U y", "pip uninstall x"),
        ("python run.py", "python run.py", "python run.py -c 3", "python -c 1"),
        ("python -m pip list", "python -m pip list", "python -m pip list -o", "python -m pip install x"),
        ("uv run pytest", "uv run pytest", "uv run pytest -x", "uv run python x.py"),
        ("npm run test", "npm run test", "npm run test -- -u", "npm run deploy"),
        ("make test", "make test", "make test -j2", "make test SHELL=./x"),
        ("git stash list", "git stash list", "git stash list -3", "git stash drop"),
        ("git -C data status", "git -C data status", "git -C data status", "git -C data push"),
        ("git rebase main", "git rebase", "git rebase other", "git rebase -ix ./x main"),
        ("git fetch", "git fetch", "git fetch origin", "git fetch --upload-p=./x ."),
        ("git log", "git log", "git log -c", "git log --output=../x"),
        ("cat notes.txt", "cat", "cat a.csv", "cat .env"),
        ("cp a.csv c.csv", "cp", "cp b.csv d.csv", "cp run.py .git/hooks/pre-commit"),
    ],
)
def test_always_says_what_it_covers(project, first, offered, covered, other):
    user = having_said_always(project, first)
    assert user.question.always == f"`{offered}`"
    assert (user.verdict(covered), user.verdict(other), user.verdict(other)) == ("runs", "asks", "asks")


def test_always_is_not_offered_for_what_runs_its_arguments_or_carries_a_warning(project):
    (project / "--pre=x").touch()
    for text in [
        *("python -c 1", "bash -c ls", "xargs ls", "awk 1", "sed 1e", "ssh host ls", "docker run x", "node -e 1"),
        *("uv run --with x y", "python -m timeit 1", "git config a b", "rg x *", "cat .env", "ls | wc", " ", ""),
    ]:
        user = having_said_always(project, text)
        assert (user.question.always, user.verdict(text)) == ("", "asks"), text


def test_a_short_rule_covers_subcommands_but_never_code(project):
    user = Guarded(project, "ask", allow=["git", "python", "uv run", "bash", "bash check.sh"])
    assert {user.verdict(text) for text in ["git log", "git -C data diff", "bash check.sh -v"]} == {"runs"}
    others = ["git -c a=b log", "git bisect run x", "python -c 1", "python x.py", "uv run x", "bash other.sh"]
    assert {user.verdict(text) for text in others} == {"asks"}


@pytest.mark.parametrize("mode", ["read-only", "suggest"])
def test_a_rule_does_not_open_a_mode_that_runs_nothing(project, mode):
    assert Guarded(project, mode, allow=["ls"]).verdict("ls") == "refused"


def test_a_deny_rule_holds_in_any_spelling_and_outranks_an_allow_rule(project):
    user = Guarded(project, allow=["git push"], deny=["git push", "pip install", "rm -rf", "curl"])
    denied = [
        *("git push", "/usr/bin/git -C . --no-pager push -f", "ls && env git 'push'", "git -c alias.p=push p"),
        *("python3 -m pip -q install x", "pip3 install x", "rm -f -r data", "echo $(curl x)"),
        *(code("!git push"), code("%pip install x"), code("subprocess.run(['curl', url])")),
    ]
    assert [action for action in denied if user.verdict(action) != "refused"] == []
    assert "`curl`" in user.refusal
    others = ["git stash push", "git commit -m push", "echo git push", "pip list", "rm -r data", "git log $X"]
    assert {user.verdict(text) for text in others} == {"runs"}
    assert user.verdict("git $(cat notes.txt)") == "asks"


@pytest.mark.parametrize("rule", ["", "git 'push", "git *", "ls && pwd"])
def test_a_rule_that_could_never_match_is_an_error(rule):
    with pytest.raises(AgentError, match="first words of one command"):
        CommandRules(deny=[rule])


def test_always_for_python_does_not_cover_the_commands_in_it(project):
    user = having_said_always(project, code("x = 1"))
    assert user.verdict(code("y = 2")) == "runs"
    for text in ["!touch x", "%%bash\ntouch x", "%rm x", "os.system('touch x')", "subprocess.run(words)"]:
        assert user.verdict(code(text)) == "asks", text
    user.verdict(code("!git status"), "a")
    assert user.question.always == "`git status`"
    assert (user.verdict(code("x = !git status -s")), user.verdict("git status")) == ("runs", "runs")
    for text in ["!git status '{x!s:>1}'", "!git status '$x'", "subprocess.run(['git', 'status'], executable='x')"]:
        assert user.verdict(code(text)) == "asks", text


def test_always_for_a_tool_covers_neither_others_nor_the_commands_in_its_code(project):
    tool = Action("command", "Call", scope="the tool `a`")
    user = having_said_always(project, tool)
    actions = [tool, replace(tool, scope="the tool `b`"), replace(tool, code="!touch x")]
    assert [user.verdict(action) for action in actions] == ["runs", "asks", "asks"]


def test_under_the_sandbox_code_may_start_no_command(project):
    user = Guarded(project, sandboxed=True)
    for text in ["!ls", "%%bash\nls", "%pip list", "subprocess.run(words)", "os.execv(a, b)"]:
        assert user.verdict(code(text)) == "refused"
        assert "run_command" in user.refusal
    assert {user.verdict(action) for action in [command("ls"), code("x = 1"), code("%cd data")]} == {"runs"}
