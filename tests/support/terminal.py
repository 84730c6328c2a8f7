"""A program on a real pseudo-terminal."""

import io
import os
import re

import pexpect


def spawn(command, server, folder, **variables):
    """Run a shell command that talks to `server`. All that it prints is kept in `logfile_read`."""
    variables = os.environ | server.env() | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | variables
    terminal = pexpect.spawn("sh", ["-c", command], cwd=folder, env=variables, encoding="utf-8", timeout=60)
    terminal.logfile_read = io.StringIO()
    return terminal


def screen_until(terminal, text):
    """Wait for `text`, and return what was printed before it, without escape sequences and overwritten lines."""
    terminal.expect_exact(text)
    lines = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", terminal.before).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
