"""The one line that adds `ipy-agent mcp` to each outside agent."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from shutil import which

from ipy_agent.core.text import fenced
from ipy_agent.pair.link import pairs_folder

_NAME = "ipy-agent"


def set_up_lines() -> str:
    """Markdown. The lines hold no secret, and serve every notebook that is paired later."""
    program, *arguments = server_command()
    before_options = ["--"] if any(word.startswith("-") for word in arguments) else []
    commands = {
        "Claude Code": ["claude", "mcp", "add", "--scope", "user", _NAME, "--", program, *arguments],
        "Codex": ["codex", "mcp", "add", _NAME, "--", program, *arguments],
        "Gemini CLI": ["gemini", "mcp", "add", "--scope", "user", _NAME, program, *before_options, *arguments],
        "Copilot CLI": ["copilot", "mcp", "add", _NAME, "--", program, *arguments],
        "Copilot in VS Code": ["code", "--add-mcp", json.dumps({"name": _NAME, "command": program, "args": arguments})],
    }
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return "\n\n".join(f"{client}:\n\n{fenced(join(words))}" for client, words in commands.items())


def server_command() -> list[str]:
    """With whole paths, since a client has its own PATH, and passes few variables on to a server."""
    script = which(_NAME, path=sysconfig.get_path("scripts"))
    folder = [str(pairs_folder())] if Path(os.environ.get("XDG_STATE_HOME", "")).is_absolute() else []
    return [*([script] if script else [sys.executable, "-P", "-m", "ipy_agent"]), "mcp", *folder]
