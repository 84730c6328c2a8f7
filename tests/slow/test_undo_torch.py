"""Undo's cases for real torch, which is too large to be among the development dependencies."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support.environments import CHECKOUT, environment, run_tests

TORCH = "torch==2.13.0"


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_undo_restores_tensors_models_and_generators(tmp_path):
    python = sys.executable
    if not importlib.util.find_spec("torch"):
        python = environment(tmp_path / "torch", CHECKOUT, "numpy", "pip", "pytest", "pytest-timeout")
        # Unlike uv, pip follows its own configuration, which may point at a small build for the processor.
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", TORCH], check=True)
    run_tests(python, "tests/undo/variables/torch_cases.py")
