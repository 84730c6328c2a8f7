"""Where our own files live. Those who write there and the gate that guards it must agree."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs


def settings_folder() -> Path:
    return _own_folder("XDG_CONFIG_HOME", platformdirs.user_config_path)


def state_folder() -> Path:
    """Where records live that belong to no workspace's files."""
    return _own_folder("XDG_STATE_HOME", platformdirs.user_state_path)


def state_fault() -> str:
    """Why the state folder cannot be written, or ""."""
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=state_folder()).close()
    except OSError as error:
        return (
            f"The agent's state folder, {state_folder()}, cannot be written ({error.strerror}). It holds the trash, "
            "undo's copies and the logs. Make it writable, or start the kernel with XDG_STATE_HOME set elsewhere."
        )
    return ""


def _own_folder(variable: str, usual: Callable[..., Path]) -> Path:
    # Older versions of platformdirs ignore the variable on macOS, and elsewhere follow even a relative one.
    chosen = Path(os.environ.get(variable, ""))
    folder = chosen / "ipy_agent" if chosen.is_absolute() else usual("ipy_agent", appauthor=False)
    return Path(os.path.expanduser("~"), folder).resolve()  # noqa: PTH111  (Path's raises for a user with no home.)
