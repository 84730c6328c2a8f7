"""`verify_notebook`, for a notebook that is saved on disk, and `ipy-agent verify`."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from ipy_agent.ui.cli import main
from ipy_agent.ui.markdown import to_html
from tests.support.kernel import has_ended


def code(source, count=None, printed=None, outputs=(), tags=()):
    stream = [new_output("stream", text=printed)] if printed else []
    return new_code_cell(source, execution_count=count, outputs=[*stream, *outputs], metadata={"tags": list(tags)})


def shown(data):
    return new_output("display_data", data)


def save(folder, *cells):
    """Cell ids are c1, c2 and so on."""
    cells = [code(cell) if isinstance(cell, str) else cell for cell in cells]
    numbered = [nbformat.from_dict({**cell, "id": f"c{position}"}) for position, cell in enumerate(cells, 1)]
    nbformat.write(new_notebook(cells=numbered), folder / "n.ipynb")
    return str(folder / "n.ipynb")


def findings(report):
    """The first line of each finding after the failure."""
    return re.findall(r"^- (.*)", report, re.MULTILINE)


@pytest.fixture
def verify(agent, use, tmp_path, monkeypatch):
    """The model's result for a notebook of these cells, in a kernel that has the variables `live`."""

    def run(*cells, live=()):
        monkeypatch.setenv("JPY_SESSION_NAME", save(tmp_path, *cells))
        agent.parent.user_ns.update(dict.fromkeys(live, 1))
        return use("verify_notebook")

    return run


@pytest.fixture
def program(tmp_path, capsys, monkeypatch):
    """The exit code and all that `ipy-agent verify` prints, for a notebook of these cells."""
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    return lambda *cells: (main(["verify", save(tmp_path, *cells)]), "".join(capsys.readouterr()))


HIDDEN_STATE = {
    "a deleted cell": (["a = 1", "print(a + rate)"], 2, "`rate` lives in the kernel"),
    "a cell out of order": (["print(total)", "x = 1", "total = 3"], 1, "later, in `total = 3` (cell 3, id `c3`)"),
    "a function's global": (["def f(): return k", "f()", "k = 1"], 2, "`k` is defined only"),
    "a column made later": (["d = {}", "d['margin']", "d['margin'] = 1"], 2, "(cell 3, id `c3`) makes"),
    "a change by scratch code": (["d = {}", code("d['margin']", 4)], 2, "what it reads (`d`)"),
    "a deleted variable": (["big = 1", "del big", "big"], 3, "deleted by `del big`"),
    "a branch not taken": (["if False: m = 1", "m"], 2, "not reached, in `if False: m = 1`"),
    "a skipped cell": ([code("m = 1", tags=["skip-execution"]), "m"], 2, "`skip-execution`: `m = 1`"),
    "a file made later": (
        ["open('o.csv')", "open('o.csv', 'w')"],
        1,
        "If `open('o.csv', 'w')` (cell 2, id `c2`) makes",
    ),
    "a folder left": (["%cd ..", "open('n.ipynb')"], 2, "has left it"),
    "a path added later": (["import mine", "import sys; sys.path.append('s')"], 1, "If `import sys;"),
    "a magic loaded by hand": (["%autoreload 2"], 1, "%load_ext"),
    "an earlier output": (["Out[41] + 1"], 1, "earlier run"),
    "a variable of the environment": (["import os\nos.environ['NOT_SET']"], 1, "reads an environment variable"),
    "typed input": (["n = input()"], 1, "typed input"),
    "an answer": (
        ["import ipy_agent\nt = ipy_agent.current().ask('?')", "n = t.text + '!'"],
        2,
        "`t` comes from the agent",
    ),
}


@pytest.mark.parametrize("cells, position, words", HIDDEN_STATE.values(), ids=HIDDEN_STATE)
def test_hidden_state_is_diagnosed(verify, cells, position, words):
    result = verify(*cells, live=["rate"])

    cause, cell = re.search(r"\n\n(.*) `\w+` in (.*)\.\n\n    \w+: ", result.text).groups()
    source = cells[position - 1] if isinstance(cells[position - 1], str) else cells[position - 1].source
    assert result.is_error and words in cause
    assert cell.startswith(f"`{source[:9]}") and cell.endswith(f"(cell {position}, id `c{position}`)")
    assert [other for other in findings(result.text) if not other.startswith("Never run")] == []


def test_the_cause_comes_before_a_short_traceback_and_no_secret_is_cut_in_half(verify):
    key = "sk-ant-api03-" + "Zq8xW3mK7pLd" * 6
    deep = "def down(n):\n    return down(n - 1) if n else rate\n" + "# filler\n" * 50
    report = verify(deep, f"result = down(30), '{key}'", live=["rate"]).text

    _, cause, traceback = report.split("\n\n")[:3]
    assert cause.startswith("`rate` lives in the kernel")
    assert cause.endswith("`NameError` in `result = down(30), …` (cell 2, id `c2`).")
    assert traceback.startswith("    NameError: name 'rate' is not defined\n      line 1: result = down(30)")
    assert traceback.count("\n") <= 3 and "Zq8x" not in report


def test_every_cell_that_cannot_be_parsed_is_named(verify):
    old = [f"n{n} = {n}\nprint n{n}" for n in range(25)]
    sound = ["pip list", "!ls\nawait f()", "%%bash\nprint me", code("print 1", tags=["skip-execution"]), "n3"]
    report = verify("def f(): ...", *old, "%%time\nprint 'a'", "x = (", *sound).text

    assert "Python 2's `print` needs parentheses now. `SyntaxError` in `n0 = 0` (cell 2, id `c2`)." in report
    assert [int(re.search(r"cell (\d+),", finding)[1]) for finding in findings(report)] == list(range(3, 29))
    assert findings(report)[-1] == "The code is not valid Python, in `x = (` (cell 28, id `c28`)."


@pytest.mark.parametrize(("month", "is_out_of_date"), [(3, False), (4, True)])
def test_an_answer_that_its_cell_no_longer_bears_out_is_reported(tmp_path, capsys, month, is_out_of_date):
    figure = {"text": "3,003", "source": "cell", "cell_id": "c1", "low": 3002.5, "high": 3003.5}
    ours = {"version": 1, "author": "agent", "answer": "8d0c5a77", "figures": {"version": 1, "items": [figure]}}
    answer = nbformat.v4.new_markdown_cell("It took 3,003.", metadata={"ipy_agent": ours})
    with contextlib.suppress(SystemExit):
        main(["verify", save(tmp_path, code(f"print({month} * 1001)", 1, f"{month * 1001}\n"), answer)])
    report = capsys.readouterr().out
    assert "runs from the top" in report
    assert ("The answer in cell 2 is out of date" in report) == ("no longer given: 3,003" in report) == is_out_of_date


@pytest.mark.parametrize("share", ["samples", "schema"])
def test_a_folder_that_only_the_live_kernel_is_in_is_named_and_later_faults_are_foreseen(agent, verify, share):
    Path("data").mkdir()
    Path("data/secret-name.csv").touch()
    os.chdir("data")
    agent.share = share
    cells = ["f = open('secret' + '-name.csv')", "f, rate, late, typo", "late = 1", "from math import *\npi"]

    report = verify(*cells, live=["rate", "late"]).text

    late, rate, typo = findings(report)
    assert re.search(r"only from the live kernel's folder.*`FileNotFoundError` in .*cell 1,", report)
    assert late.startswith("`late` is defined only later")
    assert rate.startswith("`rate` lives in the kernel")
    assert typo.startswith("`typo` is defined by no cell") and typo.endswith("(cell 2, id `c2`).")
    assert ("secret-name" in report) == (share == "samples")


@pytest.mark.parametrize("share", ["samples", "schema"])
def test_a_cell_that_was_run_twice_shows_as_an_output_that_differs(agent, verify, share):
    agent.share = share
    cells = [code("n = 10**3", 1), code("n += 1", 5), code("print(n)", 3, "1002\n"), "def f(): return rate"]

    report = verify(*cells, live=["rate", "scratch", "_hidden"]).text

    rate, differs, counts, never_run, left_over = findings(report)
    assert "runs from the top, but gives other outputs" in report
    assert rate.startswith("`rate` lives in the kernel")
    assert differs == "Another output than the stored one, in `print(n)` (cell 3, id `c3`)."
    assert "out of order: `n += 1`" in counts and never_run.endswith("(cell 4, id `c4`).")
    assert left_over.endswith("restart: `scratch`.")
    assert "stored: 1002\n      now:    1001" in report if share == "samples" else "100" not in report


def test_a_sound_notebook_passes_from_inside_a_running_loop_whatever_its_timings_and_addresses(program, tmp_path):
    timing = "CPU times: user 1min 3s, sys: 12 ms, total: 1min 3s\nWall time: 1.5 s\n"
    address = new_output("execute_result", {"text/plain": "<object at 0x7f00deadbeef>"}, execution_count=99)
    error = new_output("error", ename="ZeroDivisionError", evalue="", traceback=[])
    cells = [
        code("from math import *\nimport asyncio, sys\nglobals = 1", 1),
        code("object()", 2, outputs=[address]),
        code("%%time\nx = floor(pi)", 3, timing),
        code("print('a', flush=True); print('!', file=sys.stderr); await asyncio.sleep(0); print(x)", 4, "a\n3\n"),
        code("1 / 0", 5, outputs=[error], tags=["raises-exception"]),
        code("print('skipped')", tags=["skip-execution"]),
        code("h = display(0, display_id=True)", 6, outputs=[shown({"text/plain": "1"})]),
        code("h.update(1)\nunflushed = open('kept', 'w'); unflushed.write('all');", 7),
        code("import ipywidgets\nwith ipywidgets.Output(): print('captured')", 8),
        code("print('x' * 20_000_000)", 9, "x"),
    ]
    (tmp_path / "kept").write_text("all")

    async def as_in_a_kernel():
        return program(*cells)

    status, report = asyncio.run(as_in_a_kernel())

    assert status == 0 and "9 of 9 code cells ran in a fresh kernel; 1 more skipped" in report
    assert findings(report) == ["Too much output to compare, in `print('x' * 20_000_000)` (cell 10, id `c10`)."]
    assert "kept" not in report, "the kernel had no time to flush the file, so it came out different"
    assert "Running cell 7" in report and "Running cell 6" not in report


def test_no_way_of_calling_the_agent_reaches_a_model(program, tmp_path, server, monkeypatch):
    (tmp_path / "helper.py").write_text("import ipy_agent\n@ipy_agent.tool\ndef ask(): ipy_agent.current().ask('hi')")
    for name, value in server.env().items():
        monkeypatch.setenv(name, value)

    _, report = program(
        "%load_ext ipy_agent\n%config Agent.mode = 'auto'\nimport ipy_agent\nagent = ipy_agent.current()",
        "%%agent --answered abc\nWhy?",
        "for i in range(2):\n    %agent what's up?\nagent.panel()\nprint(agent.ask('hi').text)",
        "exec(\"get_ipython().run_line_magic('load_ext', 'ipy_agent'); get_ipython().run_line_magic('agent', 'hi')\")",
        "import helper\nhelper.ask()",
    )

    assert re.search(r"calls the agent, which is skipped.* in `import helper`", report) and findings(report) == []
    assert "2 more skipped" in report
    assert server.requests == []


@pytest.mark.parametrize("source, how", [("import os; os._exit(7)", "exit code 7"), ("exit()", "was told to exit")])
def test_a_kernel_that_dies_is_reported(program, source, how):
    status, report = program("a = 1", source, "print(a)")

    assert status == 1 and f"The kernel ends ({how}) in `{source}`" in report
    assert findings(report) == []


def test_stopping_leaves_no_process_behind(program, private_home):
    source = f"""
import os, signal, subprocess, sys, time
child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(100)'], start_new_session=True)
with open('pids', 'w') as file: file.write(f'{{os.getpid()}} {{child.pid}}')
os.kill({os.getpid()}, signal.SIGINT)
time.sleep(100)
"""
    assert program(source)[0] == 130

    [in_the_trash] = private_home.rglob("pids")
    assert [has_ended(int(pid)) for pid in in_the_trash.read_text().split()] == [True, True]


def test_a_kernel_that_cannot_start_gives_the_cause(program, tmp_path, monkeypatch):
    (tmp_path / "ipykernel.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert re.search(r"a broken install.*has ipykernel", program("1")[1])

    monkeypatch.setitem(sys.modules, "zmq", None)
    assert 'pip install ".[verify]"' in program("1")[1]


def test_a_python_or_a_folder_that_is_gone_is_named(agent, use, tmp_path, monkeypatch):
    use("insert_cell", source="1")
    monkeypatch.setattr(agent.parent, "starting_dir", str(tmp_path / "gone"))
    assert "not a folder" in use("verify_notebook").text

    monkeypatch.setattr(agent.parent, "starting_dir", str(tmp_path))
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert "no Python at" in use("verify_notebook").text


# Outputs as they are stored, and as they are now.
NOISE = {
    "an address": ("<Axes at 0x7f3a2c1d0e50>", "<Axes at 0x10a9b8c70>"),
    "timeit": (
        "The slowest run took 4 times longer.\n9 ns ± 1 ns per loop (mean ± std. dev. of 7 runs, 1 loop each)",
        "1.2 μs ± 30 ns per loop (mean ± std. dev. of 7 runs, 100 loops each)",
    ),
    "elapsed": ("Done in 3.21 seconds, elapsed: 0.5", "Done in 0.0 seconds, elapsed: 0.0"),
    "a bar with no total": ("3it [00:03,  1.00s/it]", "3it [00:00, 900.00it/s]"),
    "an extension": ("The a extension is already loaded. To reload it, use:\n  %reload_ext a\n1", "1"),
    "a set": ("{'a', 'b, c', ('d', 1)}", "{('d', 1), 'b, c', 'a'}"),
    "a temporary file": ("/tmp/tmpab_12xyz/a.csv", "/tmp/tmp0q9w8e7r/a.csv"),
    "the last digits of a float": ("sum 0.30000000000000004", "sum 0.3"),
    "a line of a log": ("2020-01-01 10:00:00,123 INFO read", f"{datetime.now():%F %T},456 INFO read"),
    "time": ("CPU times: user 2 ms, sys: 0 ns\nWall time: 1min 3s", "CPU times: user 3 ms, sys: 9 μs\nWall time: 58 s"),
    "a progress bar": ("5%\r100% [00:03<00:00, 31.2it/s]", "100% [00:01<00:00, 90.00it/s]"),
    "a timedelta": ("0:00:01.532000\r\n", "\x1b[1m0:00:02.100000\x1b[0m\n"),
}
CHANGES = {
    "a count": ("3 samples, 2 sets", "4 samples, 2 sets"),
    "a duration that is a result": ("Wall time: 2 s\ntrip lasts 6 s", "Wall time: 2 s\ntrip lasts 30 s"),
    "a duration with the words of a timing": ("the trip took 6 s", "the trip took 3000 s"),
    "a total time": ("Total time: 600 seconds", "Total time: 900 seconds"),
    "a short duration": ("lag 0.001 s", "lag 0.002 s"),
    "a member of a set": ("{'a', 'b'}", "{'c', 'a'}"),
    "a float": ("0.123456789", "0.123456788"),
    "a decade": ("Peak: 1990s", "Peak: 2000s"),
    "a short hex number": ("flag 0x1f", "flag 0x2f"),
    "a time of day": ("2024-01-01 10:00:00", "2024-01-01 11:00:00"),
    "a line less": ("a\nb", "a"),
    "the end of a long line": ("x" * 500 + "1", "x" * 500 + "2"),
    "an image": ({"image/png": "AAAA"}, {"image/png": "AAAB"}),
    "html": ({"text/html": "<b>1</b>"}, {"text/html": "<b>2</b>"}),
}


def showing(stored, now):
    if isinstance(now, str):
        return code(f"for letter in {now!r}: print(letter, end='', flush=letter in ' 0')", 1, stored)
    return code(f"display({now!r}, raw=True)", 1, outputs=[shown(stored)])


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """What one run of `ipy-agent verify` says of each case, or "" for nothing."""
    image = "display({'image/png': 'AABB'}, raw=True)"
    cleared = f"from IPython.display import clear_output\nprint('old')\nclear_output(wait=True)\n{image}"
    chunk = "print('x' * 499_999, flush=True)\n"
    cells = {name: showing(*case) for name, case in (NOISE | CHANGES).items()} | {
        "cleared": code(cleared, 1, outputs=[shown({"image/png": ["AA\n", "BB\n"]})]),
        "shown twice": code("for n in 1, 2: display(n, display_id='d')", 1, outputs=[shown({"text/plain": "2"})] * 2),
        "timed": code("from time import time\nt = time()\nprint(f'{time() - t:.1f} s')", 1, "100.0 s"),
        "at the limit": code(chunk * 2, 1, "x"),
        "past the limit": code(chunk * 3, 1, "x"),
    }
    folder, home = tmp_path_factory.mktemp("notebook"), tmp_path_factory.mktemp("home")
    environment = {"PATH": os.defpath, "HOME": str(home), "VIRTUAL_ENV": sys.prefix}
    command = [sys.executable, "-m", "ipy_agent", "verify", save(folder, *cells.values())]
    ran = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert f"{len(cells)} of {len(cells)} code cells ran" in ran.stdout, ran.stderr
    found = re.finditer(r"^- (.*), in .*\(cell (\d+), .*((?:\n\n .*\n .*)?)", ran.stdout, re.MULTILINE)
    said = {each[2]: each[1] + each[3] for each in found}
    return {name: said.get(str(position), "") for position, name in enumerate(cells, 1)}


@pytest.mark.parametrize("case", [*NOISE, "cleared", "shown twice", "timed"])
def test_what_changes_on_every_run_or_was_replaced_is_no_difference(compared, case):
    assert compared[case] == ""


@pytest.mark.parametrize("case", CHANGES)
def test_a_changed_result_is_a_difference(compared, case):
    was, now = re.search(r"than the stored one\s+stored: (.*)\s+now: +(.*)", compared[case]).groups()
    assert was != now


def test_output_past_the_limit_is_not_kept(compared):
    assert compared["at the limit"].startswith("Another output than")
    assert compared["past the limit"] == "Too much output to compare"


def test_only_a_cell_id_makes_a_link_within_the_page():
    html = to_html('[`a[0] <b>`](#cell-id=c-3) [b](#top) [c](#cell-id=x"y)')

    assert re.findall(r'<a href="([^"]*)"[^>]*>(.*?)</a>', html) == [("#cell-id=c-3", "<code>a[0] &lt;b&gt;</code>")]
