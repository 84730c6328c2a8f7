import pytest


@pytest.fixture
def python_in():
    """Makes a stand-in for an environment's Python, which runs a shell script, and returns its path."""

    def make(prefix, script="echo the project Python"):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin/python").write_text(f"#!/bin/sh\n{script}\n")
        (prefix / "bin/python").chmod(0o755)
        return str(prefix / "bin/python")

    return make
