"""Random turns, undone and redone, against a plain reading of the whole tree."""

import builtins
import os
import random
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from ipy_agent.undo.files import filesystem, snapshot
from tests.support.model_server import calls, says
from tests.support.talk import say
from tests.undo.seeds import seeds

LARGE = 100


def tree(root):
    """Each path's kind, mode and contents, and for a file all its names."""
    facts = {Path(top, name): None for top, folders, files in os.walk(root) for name in folders + files}
    facts = {path: path.lstat() for path in facts}
    found = {}
    for path, fact in facts.items():
        if stat.S_ISREG(fact.st_mode):
            names = sorted(str(other.relative_to(root)) for other in facts if facts[other].st_ino == fact.st_ino)
            contents = path.read_bytes(), names
        else:
            contents = path.readlink() if path.is_symlink() else None
        found[str(path.relative_to(root))] = stat.filemode(fact.st_mode), contents
    return found


class Mischief:
    def __init__(self, root, seed):
        self.root, self.random = root, random.Random(seed)

    def existing(self):
        return self.root / self.random.choice(sorted(tree(self.root)) or ["a"])

    def anywhere(self):
        folders = [name for name, (mode, _) in sorted(tree(self.root).items()) if mode[0] == "d"]
        return self.root / self.random.choice(["", *folders]) / self.random.choice("abcd")

    def data(self):
        return self.random.choice([b"", b"same\n", self.random.randbytes(5), self.random.randbytes(5)])

    def can_write(self, path):
        return not path.is_symlink() and not (path.is_file() and path.stat().st_size > LARGE)

    def command(self):
        old, new = self.existing(), self.anywhere()
        with suppress(OSError):
            match self.random.choice(
                ["write"] * 3 + ["move", "mkdir"] * 2 + ["large", "rm", "ln", "ln -s", "chmod", "swap"]
            ):
                case "write" if self.can_write(new):
                    new.write_bytes(self.data())
                case "large":
                    new.unlink(missing_ok=True)
                    new.write_bytes(self.random.randbytes(LARGE + 1))
                case "move":
                    old.replace(new)
                case "mkdir":
                    new.mkdir()
                case "rm":
                    shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
                case "ln" if old.is_file() and not old.is_symlink() and old != new:
                    new.unlink(missing_ok=True)
                    new.hardlink_to(old)
                case "ln -s":
                    new.symlink_to(self.random.choice("abcd"))
                case "chmod" if not old.is_symlink():
                    old.chmod(self.random.choice([0o700, 0o750, 0o755]))
                case "swap" if old.parent == new.parent and old != new and os.path.lexists(new):
                    aside = old.rename(old.with_name("aside"))
                    new.rename(old)
                    aside.rename(new)

    def step(self):
        """What the model does next. The tools may refuse it, since it is chosen before the turn."""
        kind = self.random.random()
        if kind < 0.15:
            path = self.anywhere() / self.random.choice(["", "new/deep"])
            return calls("write_file", path=str(path), content=self.data().hex())
        if kind < 0.3:
            return calls("delete_file", path=str(self.existing()))
        return calls("run_python", code=f"[mischief() for _ in range({self.random.randint(1, 5)})]")


@pytest.mark.parametrize("seed", seeds(12, fast=range(4)))
def test_random_turns_are_undone_and_redone_exactly(agent, server, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(snapshot, "COPY_BYTES", LARGE)
    if not filesystem.is_local(tmp_path.stat().st_dev):
        pytest.skip("large files are held only on local file systems")
    mischief = Mischief(tmp_path, seed)
    monkeypatch.setattr(builtins, "mischief", mischief.command, raising=False)
    for _ in range(30):
        mischief.command()
    trees = [tree(tmp_path)]
    for _ in range(2):
        server.script(*[mischief.step() for _ in range(mischief.random.randint(1, 4))], says("Done."))
        say(agent, "Go on.", ["y"] * 4)
        trees.append(tree(tmp_path))

    for command, expected in [("/undo", 1), ("/undo", 0), ("/redo", 1), ("/redo", 2), ("/undo", 1), ("/undo", 0)]:
        lines = say(agent, command, ["y"]).text.splitlines()
        assert [line for line in lines if "Not restored" in line and "been rewritten" not in line] == []
        assert tree(tmp_path) == trees[expected]
