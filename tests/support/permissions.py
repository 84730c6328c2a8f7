"""The permission decision and a user, with no tool behind them: nothing that is judged here can run."""

import pytest

from ipy_agent.core.events import Action
from ipy_agent.safety.paths import PathRules
from ipy_agent.safety.permissions import Ask, Policy, Refuse, decide
from ipy_agent.safety.shell_rules import CommandRules

FILES = (
    "project/.env project/.env.example project/.git/config project/.git/hooks/pre-commit project/.gitignore "
    "project/notes.txt project/a.csv project/b.csv project/data/a.csv project/keys/server.pem project/run.py "
    ".ssh/id_rsa .aws/credentials .bashrc diary.txt other/file.txt"
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The workspace, which is the current folder, in a made-up home folder."""
    home = tmp_path.resolve() / "home"
    for name in FILES.split():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("text")
    workspace = home / "project"
    (workspace / "out").symlink_to(home / "other")
    (workspace / "house").symlink_to(home)
    (workspace / "innocent.txt").symlink_to(home / ".ssh/id_rsa")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(workspace)
    return workspace


def command(text):
    return Action("command", "Run", text, "bash", command=text)


def code(text):
    return Action("code", "Python", text, "python", code=text)


class Guarded:
    def __init__(self, workspace, mode="auto", **rules):
        self._policy, self._always = Policy(mode, PathRules(workspace), CommandRules(**rules)), set()
        self.question, self.refusal = None, ""

    def verdict(self, action, answer="y"):
        """`answer` is what the user says if they are asked: y, n or a."""
        self.question = None
        match decide(command(action) if isinstance(action, str) else action, self._policy, self._always):
            case Refuse(reason):
                self.refusal = reason
                return "refused"
            case Ask(question, scopes):
                self.question = question
                self._always.update(scopes if answer == "a" else ())
                return "declined" if answer == "n" else "asks"
        return "runs"
