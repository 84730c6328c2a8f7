"""Which code counts as the agent's, as `ipy-agent export` shows it."""

import re

import pytest
from nbformat.v4 import new_code_cell

from tests.support.talk import say

SET_UP = "import ipy_agent as ia\nfrom ipy_agent import tool\nagent = ia.current()"


@pytest.fixture
def stripped(export):
    """What is left of a cell's code, and the names for which it is said to need the agent still."""

    def strip(source):
        copy, summary = export(new_code_cell(SET_UP), new_code_cell(source))
        assert {cell.cell_type for cell in copy.cells} <= {"code"}
        return "".join(cell.source for cell in copy.cells), re.findall(r"by hand: cell 2 \((.*)\)", summary)

    return strip


@pytest.mark.parametrize(
    "source, rest",
    [
        ("%load_ext ipy_agent\n%load_ext autoreload\n%config Agent.mode = 'auto'", "%load_ext autoreload"),
        ("%reload_ext ipy_agent\r\nx = 1\r\n%agent /cost\r\ny = 2", "x = 1\r\ny = 2"),
        ("# %agent /undo\nx = 1", "x = 1"),
        ("if x:\n    %agent /cost\n    agent.panel()\nelse:\n    y = 1", "if x:\n    pass\nelse:\n    y = 1"),
        ("if x:\n    %agent --mode auto what's (up?\nz = 1", "if x:\n    # Prompt: what's (up?\n    pass\nz = 1"),
        ("import os, ipy_agent, sys", "import os, sys"),
        ("é = 'é'; agent.panel(); agent.ask(\n'q'); b = 2", "é = 'é'; pass; pass; b = 2"),
        ("if x: agent.panel()", "if x: pass"),
        ("@cache\n@ipy_agent.tool\ndef f(): ...\n@tool\ndef g(): ...", "@cache\ndef f(): ...\ndef g(): ..."),
        ("f = tool(f)\nf()", "f = f\nf()"),
        ("t = agent.ask(\n    'q'\n)  # why\nprint(t.text)\nagent.mode = 'auto'\nx = 1", "x = 1"),
        (
            "try:\n    import ipy_agent\nexcept ImportError:\n    x = 1",
            "try:\n    pass\nexcept ImportError:\n    x = 1",
        ),
        ("%%time\n%agent /cost\nx = 1", "%%time\nx = 1"),
        ("%%capture\n%load_ext ipy_agent", ""),
        ("%time agent.ask('q')\n%time f()\n!ipy-agent 'do it'", "%time f()"),
        ("get_ipython().run_line_magic('load_ext', 'ipy_agent')\nget_ipython().run_cell_magic('agent', '', 'q')", ""),
        ("%agent /cost\nx = = 1", "x = = 1"),
    ],
)
def test_the_agents_code_goes_and_the_rest_stays_whole(stripped, source, rest):
    assert stripped(source) == (rest, [])


@pytest.mark.parametrize(
    "source",
    [
        "text = '''\n%agent hi\n# %agent /undo\n'''\n",
        "r = (7\n%agents)\n",
        "%config AgentBased.x = 1\n%load_ext ipy_agents\n%agentic\n# %agent is handy\n",
        "%%writefile notes.txt\n%agent hi",
        "agent = Robot()\nagent.step()",
        "def play(agent):\n    agent.step()",
        "for agent in robots:\n    agent.step()",
        "[agent.step() for agent in robots]",
    ],
)
def test_what_only_looks_like_the_agents_is_untouched(stripped, source):
    assert stripped(source) == (source, [])


@pytest.mark.parametrize(
    "source, name",
    [
        ("df['label'] = agent.ask('q').text", "agent"),
        ("def f():\n    return ia.current()", "ia"),
        ("try:\n    f()\nexcept ipy_agent.AgentError:\n    g()", "ipy_agent"),
        ("x = %agent hi", "ipy_agent"),
        ("%%bash\nipy-agent 'do it'", "ipy_agent"),
    ],
)
def test_what_cannot_be_removed_is_named(stripped, source, name):
    assert stripped(source) == (source, [name])


def test_every_command_is_known_and_a_path_is_a_prompt(agent, export):
    commands = set(re.findall(r"(?<![\w/.])/[a-z]+\b", say(agent, "/help").text))
    assert len(commands) >= 19

    copy, _ = export(*[new_code_cell(f"%agent {start} is full") for start in [*commands, "/tmp"]])

    assert [cell.source for cell in copy.cells] == ["**Prompt**\n\n```text\n/tmp is full\n```"]
