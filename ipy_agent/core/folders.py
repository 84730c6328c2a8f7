"""Where our own files live. Those who write there and the gate that guards it must agree."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs


def settings_folder() -> Path:
    return _own_folder("XDG_CONFIG_HOME", platformdirs.user_config_path)


def state_folder() -> Path:
    """Where records live that belong to no workspace's files."""
    return _own_folder("XDG_STATE_HOME", platformdirs.user_state_path)


def _own_folder(variable: str, usual: Callable[..., Path]) -> Path:
    # Older versions of platformdirs ignore the variable on macOS, and elsewhere follow even a relative one.
    chosen = Path(os.environ.get(variable, ""))
    folder = chosen / "ipy_agent" if chosen.is_absolute() else usual("ipy_agent", appauthor=False)
    return Path(os.path.expanduser("~"), folder).resolve()  # noqa: PTH111  (Path's raises for a user with no home.)
