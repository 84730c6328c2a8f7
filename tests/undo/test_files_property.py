"""Random turns, undone and redone, against a plain reading of the whole tree."""

import os
import random
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import pytest

from ipy_agent.core.files import write_atomically
from ipy_agent.undo.files import FileKeeper, limits, system
from ipy_agent.undo.trash import Trash

LARGE = 100
TANGLED_LINKS = [40, 56, 61, 108, 197, 252, 364, 380, 530, 586, 611]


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
    def __init__(self, root, trash, seed):
        self.root, self.trash, self.random = root, trash, random.Random(seed)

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

    def step(self, record):
        kind = self.random.random()
        if kind < 0.15:
            path = self.anywhere() / self.random.choice(["", "new/deep"])
            if path == Path(os.path.realpath(path)) and self.can_write(path) and not path.is_dir():
                with record.step([path], lambda: None), suppress(OSError):
                    write_atomically(path, self.data())
        elif kind < 0.3:
            if os.path.lexists(path := self.existing()) and self.trash.can_hold(path, 0):
                with record.step([path], lambda: None):
                    self.trash.put(path)
        else:
            with record.step(None, lambda: None):
                for _ in range(self.random.randint(1, 5)):
                    self.command()


@pytest.mark.parametrize("seed", [*range(int(os.environ.get("UNDO_SEEDS", "15"))), *TANGLED_LINKS])
def test_random_turns_are_undone_and_redone_exactly(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(limits, "COPY_BYTES", LARGE)
    root = tmp_path / "work"
    root.mkdir()
    if not system.is_local(root.stat().st_dev):
        pytest.skip("large files are held only on local file systems")
    keeper = FileKeeper(root, tmp_path / "store", lambda: 10**9, lambda: False, lambda path: True)
    mischief = Mischief(root, Trash(tmp_path / "trash"), seed)
    for _ in range(30):
        mischief.command()
    trees, records = [tree(root)], []
    for _ in range(2):
        records.append(keeper.record())
        for _ in range(mischief.random.randint(1, 4)):
            mischief.step(records[-1])
        records[-1].differences()
        trees.append(tree(root))

    for expected in (trees[1::-1], trees[1:], trees[1::-1]):
        inverses = []
        for record, wanted in zip(reversed(records), expected, strict=True):
            reverted = record.revert()
            assert [sentence for sentence in reverted.left if "may have been rewritten" not in sentence] == []
            assert tree(root) == wanted
            inverses.append(reverted.inverse)
        records = inverses
    keeper.close()
