"""A workspace with an agent in it, and helpers for reading what undo reports about files."""

import builtins
import errno
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ipy_agent.core.fileio import state_folder, write_atomically
from tests.support.model_server import calls, says
from tests.support.talk import say

LINES = "".join(f"line {number}\n" for number in range(20))
BIG = os.urandom(300_000)
GIT = "git -c user.name=a -c user.email=a@example.com -c protocol.file.allow=always"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


class Project:
    """A workspace, with an agent in the default mode whose every step is approved."""

    def __init__(self, agent, server, root, monkeypatch):
        self.agent, self.server, self.root, self.monkeypatch = agent, server, root, monkeypatch
        self.variables = agent.parent.user_ns

    def __truediv__(self, name):
        return self.root / name

    def put(self, name, data):
        write_atomically(self / name, data.encode() if isinstance(data, str) else data)
        return self / name

    def turn(self, *steps, line="Go on."):
        self.server.script(*steps, says("Done."))
        return say(self.agent, line, ["y"] * len(steps))

    def run(self, *commands):
        return self.turn(*[calls("run_command", command=command) for command in commands])

    def cell(self, source):
        return self.turn(calls("insert_cell", source=source))

    def meanwhile(self, action, source=""):
        """A step during which `action` happens, as if done by someone else."""
        self.monkeypatch.setattr(builtins, "meanwhile", action, raising=False)
        return calls("insert_cell", source=f"{source}\nmeanwhile()".strip())

    def undo(self, *answers):
        return say(self.agent, "/undo", answers).text.replace("\\", "")

    def redo(self):
        return say(self.agent, "/redo").text.replace("\\", "")

    def names(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*"))


def stored():
    return sum(path.stat().st_size for path in state_folder().glob("undo/*/[0-9]*"))


def in_trash(report, kind="removed or overwrote"):
    return Path(re.search(rf"{kind} is kept for 7 days in `(\S+)`", report)[1])


def changes(screen):
    return {item.name: item for block in screen.blocks for item in getattr(block, "differences", ())}


def files_left(report):
    return [line for line in report.splitlines() if "Not restored" in line]


@contextmanager
def program(code, folder):
    """Another process, which runs `code` and then each line that it is given."""
    loop = "\nimport sys\nprint(flush=True)\nfor line in sys.stdin: exec(line); print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", code + loop], cwd=folder, **pipes) as process:

        def tell(line):
            process.stdin.write(line + "\n")
            assert process.stdout.readline() == "\n"

        process.stdout.readline()
        yield tell


def save_in_jupyter(project, name):
    """The two requests that JupyterLab's Save makes, answered by the real server's code."""
    from jupyter_server.services.contents.filemanager import FileContentsManager

    contents = FileContentsManager(root_dir=str(project.root))
    contents.save({"type": "file", "format": "text", "content": "mine"}, name)
    contents.create_checkpoint(name)


@contextmanager
def full_disk(monkeypatch):
    def fsync(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        yield
