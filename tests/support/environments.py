"""Throwaway Python environments, for the slow tests."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def uv(*arguments):
    program = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    if not program:
        pytest.skip("needs uv")
    subprocess.run([program, "--quiet", "--native-tls", *map(str, arguments)], check=True)


def install(python, *packages):
    uv("pip", "install", "--python", python, *packages)


def environment(folder, *packages):
    """Make an environment that holds only `packages`, and return its Python."""
    uv("venv", "--python", sys.executable, folder)
    install(folder / "bin/python", *packages)
    return folder / "bin/python"


def run_tests(python, *arguments):
    """Run some of this suite with another Python, and fail if that does."""
    command = [python, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", *arguments]
    finished = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout[-8000:] + finished.stderr[-2000:]
