import asyncio
import os
import sys

import pytest

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Waiting
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.verify import verify
from tests.support.kernel import has_ended


class Watcher:
    def __init__(self, stop_when=lambda: False):
        self.events, self._stop_when = [], stop_when

    def show(self, event):
        self.events.append(event)

    def tick(self):
        if self._stop_when():
            raise KeyboardInterrupt


def code(source, count=None, printed=None, outputs=(), tags=()):
    stream = [{"output_type": "stream", "name": "stdout", "text": printed}] if printed else []
    return source, count, [*stream, *outputs], {"tags": list(tags)}


def check(folder, *specs, frontend=None, **options):
    specs = [code(spec) if isinstance(spec, str) else spec for spec in specs]
    cells = [Cell(f"c{position}", "code", *spec) for position, spec in enumerate(specs, 1)]
    return verify(cells, folder=folder, frontend=frontend or Watcher(), **options)


def found(verdict):
    return [(finding.kind, finding.cell_id, finding.name) for finding in verdict.findings]


HIDDEN_STATE = {
    "a deleted cell": (["a = 1", "print(a + rate)"], "kernel_only", "c2", "`rate`, which lives in the kernel"),
    "a cell out of order": (["print(total)", "x = 1", "total = 3"], "out_of_order", "c1", "later, in cell 3 (`c3`)"),
    "a function's global": (["def f(): return k", "f()", "k = 1"], "out_of_order", "c2", "`k`, which is defined only"),
    "a column made later": (["d = {}", "d['margin']", "d['margin'] = 1"], "out_of_order", "c2", "cell 3 (`c3`) makes"),
    "a change by scratch code": (["d = {}", code("d['margin']", 4)], "changed_in_kernel", "c2", "(`d`)"),
    "a deleted variable": (["big = 1", "del big", "big"], "deleted", "c3", "cell 2 (`c2`) deletes"),
    "a branch not taken": (["if False: m = 1", "m"], "conditional", "c2", "line of cell 1"),
    "a skipped cell": ([code("m = 1", tags=["skip-execution"]), "m"], "skipped_definition", "c2", "only cell 1"),
    "a file made later": (["open('o.csv')", "open('o.csv', 'w')"], "missing_file", "c1", "If cell 2 (`c2`) makes"),
    "a folder left": (["open('a', 'w').close()", "%cd ..", "open('a')"], "working_directory", "c3", "has left it"),
    "a path added later": (["import mine", "import sys; sys.path.append('s')"], "missing_module", "c1", "If cell 2"),
    "a magic loaded by hand": (["%autoreload 2"], "missing_magic", "c1", "%load_ext"),
    "an earlier output": (["Out[41] + 1"], "history", "c1", "earlier run"),
    "a variable of the environment": (["import os\nos.environ['NOT_SET']"], "environment", "c1", "environment"),
    "typed input": (["n = input()"], "input", "c1", "typed input"),
    "an answer": (
        ["import ipy_agent\nt = ipy_agent.current().ask('?')", "n = t.text + '!'"],
        "needs_agent",
        "c2",
        "`t`",
    ),
}


@pytest.mark.parametrize("cells, kind, cell_id, words", HIDDEN_STATE.values(), ids=HIDDEN_STATE)
def test_hidden_state_is_diagnosed(tmp_path, cells, kind, cell_id, words):
    verdict = check(tmp_path, *cells, live_names=["rate"])

    assert not verdict.ran and not verdict.ok
    assert [finding[:2] for finding in found(verdict)[:2]] == [("error", cell_id), (kind, cell_id)]
    assert {finding.kind for finding in verdict.findings[2:]} <= {"never_run"}
    assert words in verdict.report(values=False)


def test_a_folder_that_only_the_live_kernel_is_in_is_named_and_later_faults_are_foreseen(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "secret-name.csv").touch()
    monkeypatch.chdir(tmp_path / "data")
    cells = ["f = open('secret' + '-name.csv')", "f, rate, late, typo", "late = 1", "from math import *\npi"]

    verdict = check(tmp_path, *cells, live_names=["rate", "late"])

    assert found(verdict) == [
        ("error", "c1", None),
        ("working_directory", "c1", None),
        ("out_of_order", "c2", "late"),
        ("kernel_only", "c2", "rate"),
        ("undefined", "c2", "typo"),
    ]
    assert "secret-name.csv" in verdict.report(values=True)
    assert "FileNotFoundError" in verdict.report(values=False) and "secret" not in verdict.report(values=False)


def test_a_cell_that_was_run_twice_shows_as_an_output_that_differs(tmp_path):
    cells = [code("n = 1000", 1), code("n += 1", 5), code("print(n)", 3, "1002\n"), "def f(): return rate"]

    verdict = check(tmp_path, *cells, live_names=["n", "rate", "scratch", "_hidden", "In"])

    assert verdict.ran and not verdict.ok
    assert found(verdict) == [
        ("kernel_only", "c4", "rate"),
        ("differs", "c3", None),
        ("counts", "c2", None),
        ("never_run", "c4", None),
        ("leftover", None, None),
    ]
    assert "stored: 1002\n      now:    1001" in verdict.report(values=True)
    assert "restart: `scratch`." in verdict.report(values=False) and "100" not in verdict.report(values=False)


def test_a_sound_notebook_passes_from_inside_a_running_loop_whatever_its_timings_and_addresses(tmp_path):
    def shown(kind, **data):
        return {"output_type": kind, "execution_count": 99, "data": {"text/plain": data["text"]}}

    timing = "CPU times: user 1min 3s, sys: 12 ms, total: 1min 3s\nWall time: 1.5 s\n"
    cells = [
        code("from math import *\nimport asyncio, sys\nglobals = 1", 1),
        code("object()", 2, outputs=[shown("execute_result", text=["<object at 0x7f00deadbeef>"])]),
        code("%%time\nx = floor(pi)", 3, timing),
        code(
            "print('a', flush=True); print('!', file=sys.stderr); await asyncio.sleep(0); print(x)", 4, ["a\n", "3\n"]
        ),
        code("1 / 0", 5, outputs=[{"output_type": "error", "ename": "ZeroDivisionError"}], tags=["raises-exception"]),
        code("open('skipped', 'w')", tags=["skip-execution"]),
        code("h = display(0, display_id=True)", 6, outputs=[shown("display_data", text="1")]),
        code("h.update(1)\nunflushed = open('kept', 'w'); unflushed.write('all');", 7),
        code("import ipywidgets\nwith ipywidgets.Output(): print('captured')", 8),
        code("print('x' * 20_000_000)", 9, "x"),
    ]
    watcher = Watcher()

    async def as_in_a_kernel():
        return check(tmp_path, *cells, frontend=watcher, live_names=["x", "pi"])

    verdict = asyncio.run(as_in_a_kernel())

    assert found(verdict) == [("not_compared", "c10", None)]
    assert verdict.ok and (verdict.executed, verdict.skipped) == (9, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
    assert Waiting("Running cell 7", 5, 9) in watcher.events


def test_no_way_of_calling_the_agent_reaches_a_model(tmp_path, server):
    (tmp_path / "helper.py").write_text("import ipy_agent\n@ipy_agent.tool\ndef ask(): ipy_agent.current().ask('hi')")
    environment = {**os.environ, "ANTHROPIC_API_KEY": "fake", "IPY_AGENT_ANTHROPIC_URL": server.url}
    cells = [
        "%load_ext ipy_agent\n%config Agent.mode = 'auto'\nimport ipy_agent\nagent = ipy_agent.current()",
        "%%agent --answered abc\nWhy?",
        "for i in range(2):\n    %agent what's up?\nagent.panel()\nprint(agent.ask('hi').text)",
        "exec(\"get_ipython().run_line_magic('load_ext', 'ipy_agent'); get_ipython().run_line_magic('agent', 'hi')\")",
        "import helper\nhelper.ask()",
    ]

    verdict = check(tmp_path, *cells, environment=environment)

    assert found(verdict) == [("error", "c5", None), ("needs_agent", "c5", None)]
    assert verdict.skipped == 2
    assert server.requests == []


@pytest.mark.parametrize("source, how", [("import os; os._exit(7)", "exit code 7"), ("exit()", "told to exit")])
def test_a_kernel_that_dies_is_reported(tmp_path, source, how):
    verdict = check(tmp_path, "a = 1", source, "print(a)")

    assert found(verdict) == [("died", "c2", None)]
    assert not verdict.ran and how in verdict.report(values=False)


def test_stopping_leaves_no_process_behind(tmp_path):
    source = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(100)'], start_new_session=True)
with open('draft', 'w') as f: f.write(f'{os.getpid()} {child.pid}')
os.rename('draft', 'pids')
time.sleep(100)
"""
    with pytest.raises(KeyboardInterrupt):
        check(tmp_path, source, frontend=Watcher((tmp_path / "pids").exists))

    assert [has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split()] == [True, True]


def test_a_kernel_that_cannot_start_gives_the_cause(tmp_path, monkeypatch):
    (tmp_path / "ipykernel.py").write_text("raise ImportError('a broken install')")
    with pytest.raises(AgentError, match=r"a broken install.*has ipykernel"):
        check(tmp_path, "1", environment={**os.environ, "PYTHONPATH": str(tmp_path)})
    with pytest.raises(AgentError, match="no Python at"):
        check(tmp_path, "1", python=str(tmp_path / "python"))
    with pytest.raises(AgentError, match="not a folder"):
        check(tmp_path / "gone", "1")
    monkeypatch.setitem(sys.modules, "zmq", None)
    with pytest.raises(AgentError, match=r'pip install "\.\[verify\]"'):
        check(tmp_path, "1")
