"""These tests need Python for Windows. Elsewhere `./dev test --windows` runs them under Wine."""

import sys
from contextlib import contextmanager

import pytest

from tests.tools.conftest import use, user

__all__ = ["use", "user"]
collect_ignore_glob = [] if sys.platform == "win32" else ["test_*.py"]


@pytest.fixture
def ollama(server, monkeypatch):
    """A model that needs no SDK, which a new process is slow to import under Wine."""
    monkeypatch.setenv("IPY_AGENT_OLLAMA_URL", server.url)
    monkeypatch.setenv("IPY_AGENT_MODEL", "ollama:qwen3")


@pytest.fixture
def locked():
    """Holds a file open as Excel does: others may at most read it."""
    import _winapi

    @contextmanager
    def hold(path, *, readable=True):
        access, sharing = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, int(readable)
        handle = _winapi.CreateFile(str(path), access, sharing, 0, _winapi.OPEN_EXISTING, 0, 0)
        try:
            yield
        finally:
            _winapi.CloseHandle(handle)

    return hold
