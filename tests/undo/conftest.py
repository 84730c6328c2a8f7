import re
import sys
import textwrap
import warnings
from dataclasses import dataclass

import pytest

from ipy_agent.data import user_variables
from tests.support.model_server import calls, says
from tests.support.talk import say
from tests.undo.mutations import picture


@dataclass
class Report:
    """What /undo or /redo showed."""

    text: str
    questions: list

    def names(self, title):
        return re.findall("`(.*?)`", "".join(re.findall(f"(?m)^- {title}: (.*)", self.text)))

    @property
    def restored(self):
        return self.names("Variables restored")

    @property
    def removed(self):
        return self.names("Variables removed")

    @property
    def left(self):
        return re.findall(r"(?m)^- \*\*Not restored:\*\* (.*)", self.text)


class Notebook:
    """A user at a shell in this process, whose agent is in the default mode. They approve whatever it asks to run."""

    def __init__(self, agent, server):
        self.agent, self.server, self.shell = agent, server, agent.parent

    def run(self, code):
        with warnings.catch_warnings(action="ignore"):
            self.shell.run_cell(textwrap.dedent(code)).raise_error()
        return self

    def __getitem__(self, expression):
        return eval(expression, self.shell.user_ns)

    def variables(self):
        return {name: value for name, value in user_variables(self.shell).items() if not name.startswith("_")}

    def picture(self):
        seen = {}
        return {name: picture(value, seen) for name, value in sorted(self.variables().items())}

    def turn(self, *steps):
        """Each step is a cell's source or a scripted reply."""
        replies = [calls("insert_cell", source=step) if isinstance(step, str) else step for step in steps]
        self.server.script(*replies, says("Done."))
        return say(self.agent, f"Turn {len(self.server.requests)}.", ["y"] * len(steps))

    def command(self, line, answers=()):
        screen = say(self.agent, line, answers)
        return Report(re.sub(r"\\(.)", r"\1", screen.text), screen.questions)

    def undo(self, *answers):
        return self.command("/undo", answers)

    def redo(self):
        return self.command("/redo")

    @property
    def result(self):
        """The last one that the model got."""
        return self.server.requests[-1].results[-1]


@pytest.fixture
def notebook(agent, server, tmp_path, monkeypatch):
    agent.mode = "ask"
    monkeypatch.syspath_prepend(tmp_path)
    modules, shell = set(sys.modules), agent.parent
    shell.extension_manager.load_extension("ipy_agent")
    yield Notebook(agent, server)
    shell.extension_manager.unload_extension("ipy_agent")
    shell.history_manager.output_hist.clear()
    for name in sys.modules.keys() - modules:
        if str(tmp_path) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]
