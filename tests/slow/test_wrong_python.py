"""`pip install` means the kernel's environment, even when another one is first on PATH and activated."""

import os
import zipfile

import pytest

from tests.support.environments import CHECKOUT, environment
from tests.support.kernel import Kernel
from tests.support.model_server import calls, says

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

WHEEL = "tiny-1.0-py3-none-any.whl"
CONTENTS = {
    "tiny.py": "",
    "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
    "tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tiny-1.0.dist-info/RECORD": "",
}


@pytest.mark.parametrize("has_pip", [True, False])
def test_a_package_lands_in_the_kernels_environment_or_nowhere(server, tmp_path, has_pip):
    other, own = tmp_path / "a", tmp_path / "b"
    environment(other, "pip")
    python = environment(own, "ipykernel", CHECKOUT, *["pip"] * has_pip)
    with zipfile.ZipFile(tmp_path / WHEEL, "w") as wheel:
        for name, text in CONTENTS.items():
            wheel.writestr(name, text)
    before = set(other.rglob("*"))
    activated = {"PATH": f"{other / 'bin'}{os.pathsep}{os.environ['PATH']}", "VIRTUAL_ENV": str(other)}
    server.script(
        calls("run_command", command=f"pip install --no-index {WHEEL}"),
        calls("insert_cell", source="import tiny\nprint(tiny.__file__)"),
        says("Done."),
    )
    with Kernel(tmp_path, server.env() | activated, python) as kernel:
        ran = kernel.run("%load_ext ipy_agent\n%agent --mode auto Install it.")
    assert ran.ok, ran.error
    installed, imported = server.requests[-1].results
    assert set(other.rglob("*")) == before
    if has_pip:
        assert str(own / "lib") in imported.text
        assert not imported.is_error
    else:
        assert installed.is_error
        assert "has no pip. Add it with: python -m ensurepip" in installed.text
