import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.undo.mutations import MUTATIONS

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not UV, reason="uv builds the environment")]


def run(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pandas2")
    run(UV, "venv", "--python", sys.executable, folder)
    packages = ("pandas>=2,<3", "polars", "scikit-learn", "xarray", "pytest", "pytest-timeout")
    run(UV, "pip", "install", "--native-tls", "--python", folder, "-r", "pyproject.toml", *packages)
    return folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"


def test_on_pandas_2_every_mutation_is_restored_or_else_reported(python):
    found = json.loads(run(python, "-m", "tests.undo.mutations"))
    print(found["pandas"], Counter(found["verdicts"].values()))
    assert found["pandas"].startswith("2.")
    assert found["verdicts"] == {each.name: "restored" if each.restorable else "reported" for each in MUTATIONS}


def test_on_pandas_2_conflicts_limits_and_random_turns_behave_as_on_pandas_3(python):
    files = [f"tests/undo/test_variables{topic}.py" for topic in ("", "_limits", "_random_turns")]
    assert " passed" in run(python, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", *files)
