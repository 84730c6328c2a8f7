import pytest

from ipy_agent.notebook import agent_code
from ipy_agent.notebook.agent_code import Stripper
from ipy_agent.slash_commands import COMMANDS


def stripped_of(source):
    stripper = Stripper()
    stripper.without_agent("import ipy_agent as ia\nfrom ipy_agent import tool\nagent = ia.current()")
    return stripper.without_agent(source)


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
def test_the_agents_code_goes_and_the_rest_stays_whole(source, rest):
    stripped = stripped_of(source)
    assert (stripped.source, stripped.needs) == (rest, set())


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
def test_what_only_looks_like_the_agents_is_untouched(source):
    stripped = stripped_of(source)
    assert (stripped.source, stripped.prompts, stripped.needs) == (source, (), set())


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
def test_what_cannot_be_removed_is_named(source, name):
    stripped = stripped_of(source)
    assert (stripped.source, stripped.needs) == (source, {name})


def test_every_command_is_known_and_a_path_is_a_prompt():
    assert [name for name in COMMANDS if agent_code.prompts_in(f"/{name} x")] == []
    assert agent_code.prompts_in("/tmp is full")[0].text == "/tmp is full"
