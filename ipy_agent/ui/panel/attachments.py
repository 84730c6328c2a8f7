"""Saving the files that the user pastes or drops into the chat, where the agent and its cells can read them."""

import base64
import itertools
import os
import re
from pathlib import Path

from ipy_agent.core.errors import AgentError
from ipy_agent.core.fileio import write_atomically
from ipy_agent.core.text import size
from ipy_agent.mentions import MAX_ATTACHMENTS
from ipy_agent.notebook.page_link import Json

FOLDER = "attachments"
MAX_BYTES = 50_000_000  # of the files of one message


def mentions_of(files: list[Json], workspace: Path) -> list[str]:
    """Save each file, which has a `name` and base64 `data`, and return the @mentions that attach them."""
    if len(files) > MAX_ATTACHMENTS or sum(len(file["data"]) for file in files) * 3 // 4 > MAX_BYTES + 100:
        raise AgentError(f"A message takes {MAX_ATTACHMENTS} files and {size(MAX_BYTES)}. Upload others in Jupyter.")
    folder = (Path.cwd() if Path.cwd().is_relative_to(workspace) else workspace) / FOLDER
    try:
        paths = [_save(folder, file["name"], base64.b64decode(file["data"])) for file in files]
    except OSError as error:
        raise AgentError(
            f"The files cannot be saved in {folder}: {error.strerror}. Mend that, and attach them again."
        ) from None
    return [f'@"{os.path.relpath(path)}"' for path in paths]


def _save(folder: Path, name: str, data: bytes) -> Path:
    """No file is overwritten: one with the same name and other contents gets a number."""
    wanted = Path(re.sub(r'[/\\":\x00-\x1f]|^\.*$', "_", name[-100:]))
    folder.mkdir(exist_ok=True)
    for number in itertools.count(1):
        path = folder / (wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}"))
        if not os.path.lexists(path):
            write_atomically(path, data)
            break
        if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
            break
    return path
