import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from ipy_agent.ui.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_an_exported_notebook_runs_under_papermill_without_the_package(tmp_path):
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if uv is None:
        pytest.skip("uv builds the environment")
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--native-tls", "--python", python, "papermill", "ipykernel"], check=True
    )
    cells = [
        new_code_cell("%load_ext ipy_agent\n%config Agent.mode = 'auto'\nimport math, ipy_agent"),
        new_code_cell("price = 1", metadata={"tags": ["parameters"]}),
        new_code_cell("@ipy_agent.tool\ndef double(x: float) -> int:\n    'Double it.'\n    return math.floor(2 * x)"),
        new_code_cell("%%agent --answered 1a2b\nDouble the $price."),
        new_code_cell("if price:\n    %agent /cost\nipy_agent.current().panel()\nprint(double(price))"),
        new_code_cell("# %agent /undo"),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), tmp_path / "in.ipynb")

    def papermill(name):
        environment = {**os.environ, "PATH": f"{python.parent}{os.pathsep}{os.defpath}", "PYTHONPATH": ""}
        command = [python, "-m", "papermill", name, "ran.ipynb", "-p", "price", "21"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert "No module named 'ipy_agent'" in papermill("in.ipynb").stderr
    assert main(["export", str(tmp_path / "in.ipynb"), str(tmp_path / "out.ipynb")]) == 0
    result = papermill("out.ipynb")

    assert result.returncode == 0, result.stderr
    assert nbformat.read(tmp_path / "ran.ipynb", 4).cells[-1].outputs[0].text == "42\n"
