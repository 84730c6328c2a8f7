"""Fixtures for undo of files."""

import pytest

from ipy_agent.undo.files import filesystem, snapshot
from tests.undo.files.project import BIG, Project


@pytest.fixture
def project(agent, server, tmp_path, monkeypatch):
    # No setting lowers this limit, and real files above it would take seconds each.
    monkeypatch.setattr(snapshot, "COPY_BYTES", 200_000)
    agent.mode = "ask"
    return Project(agent, server, tmp_path, monkeypatch)


@pytest.fixture
def big(project):
    if not filesystem.is_local(project.root.stat().st_dev):
        pytest.skip("large files are held only on local file systems")
    return project.put("big.bin", BIG)


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")
