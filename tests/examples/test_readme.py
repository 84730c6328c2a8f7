"""The README's install line and first example, read from the page itself."""

import re
import tomllib
from pathlib import Path

from tests.examples.examples import PENGUINS
from tests.support.kernel import Kernel

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text("utf-8")
START, PROMPT = re.findall(r"```python\n(.*?)```", README, re.DOTALL)[:2]


def test_the_install_line_supplies_what_the_first_example_imports():
    extras = re.search(r'^pip install "\.\[(.*?)\]"', README, re.MULTILINE)[1].split(",")
    offered = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    imported = re.findall(r"^(?:from|import) (\w+)", START, re.MULTILINE)
    # The model's cells need pandas and matplotlib.
    assert {*imported, "pandas", "matplotlib"} <= {package for extra in extras for package in offered[extra]}


def test_the_first_example_runs_as_written_for_a_user_with_no_key_yet(server, tmp_path):
    variables = server.env()
    key = variables.pop("ANTHROPIC_API_KEY")
    server.script(*PENGUINS["replies"])
    with Kernel(tmp_path, variables) as kernel:
        started = kernel.run(START, answers=[key])
        assert started.ok, started.error
        assert "Saved the anthropic key" in started.text
        ran = kernel.run(PROMPT, answers=["y", "y"])
    assert ran.ok, ran.error
    assert len(ran.questions) == 2  # one for each cell
    assert any("image/png" in output.get("data", {}) for output in ran.outputs)
    assert "longer bills are deeper" in ran.text
    assert "Unchecked" not in ran.text  # So the cells gave every figure in the answer.
