"""run_python sees the user's variables, and leaves their names, streams and plots as they were."""

import textwrap

import pytest

from tests.kernel.helpers import by_hand, cell, scratch, turn
from tests.support.model_server import calls, says


def test_code_sees_the_users_variables_and_gives_its_output_and_last_value(use, agent):
    agent.parent.user_ns["prices"] = [3, 4]
    code = "scale = 2\nprint('hi')\nsum(price * scale for price in prices)"
    assert use("run_python", code=code).text == "hi\n14"


def test_names_last_for_the_turn_and_never_reach_the_user(agent, server):
    users = agent.parent.user_ns
    users["kept"] = "mine"
    server.script(calls("run_python", code="kept = new = 1\n%time timed = 1"), calls("run_python", code="kept + new"))
    server.script(says("Done."), calls("run_python", code="new"), says("Done."))
    agent.ask("Go.")
    agent.ask("Again.")
    _, same_turn, next_turn = server.requests[-1].results
    assert same_turn.text == "2"
    assert "NameError" in next_turn.text
    assert users["kept"] == "mine"
    assert not {"new", "timed"} & set(users)


def test_run_python_draws_from_the_users_seed_and_leaves_their_streams_alone(agent, server):
    shell = agent.parent
    seed, draw = "random.seed(1); np.random.seed(1)", "random.random(), float(np.random.rand())"
    shell.run_cell(f"import random, numpy as np\n{seed}")
    first, second, third = (repr(shell.run_cell(draw).result) for _ in range(3))
    shell.run_cell(seed)
    server.script(scratch(draw), scratch(draw), cell(draw), scratch(draw), scratch(draw), says("Done."))
    agent.ask("Go.")
    drawn = [result.text.split("\n")[-1] for result in server.requests[-1].results]
    assert drawn == [first, second, first, second, third]
    assert repr(shell.run_cell(draw).result) == second


@pytest.mark.slow
def test_run_python_leaves_torchs_stream_alone(use):
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    drawn = use("run_python", code="import torch\nfloat(torch.rand(1))").text
    assert drawn == repr(float(torch.rand(1)))


def test_run_python_never_rewinds_a_stream_that_the_users_thread_draws_from(use, agent):
    drawing = """
        import random, threading, time
        drawn, stop = [], threading.Event()
        def draw():
            while not stop.wait(0.002):
                drawn.append(random.random())
        threading.Thread(target=draw).start()
    """
    agent.parent.run_cell(textwrap.dedent(drawing))
    use("run_python", code="time.sleep(0.05)")
    drawn = agent.parent.run_cell("time.sleep(0.05)\nstop.set()\nlist(drawn)").result
    assert len(drawn) == len(set(drawn)) > 1


def test_run_python_sees_at_once_what_the_users_functions_set(use, agent):
    agent.parent.run_cell("n = 0\ndef bump():\n    global n, fresh\n    n += 1\n    fresh = 'new'")
    code = "bump()\nprint(n, fresh, [(bump(), n)[1] for _ in 'ab'], 'n' in globals())\nmine = n"
    assert use("run_python", code=code).text.startswith("1 new [2, 3] True")
    assert agent.parent.user_ns["n"] == 3
    assert "mine" not in agent.parent.user_ns


def test_run_python_follows_autoreload(kernel, server, tmp_path):
    (tmp_path / "feat.py").write_text("def version():\n    return 1\n")
    by_hand(kernel, "%load_ext autoreload\n%autoreload 2\nimport feat\nfrom feat import version")
    edit = calls("edit_file", path="feat.py", old_str="return 1", new_str="return 2")
    _, results = turn(kernel, server, calls("read_file", path="feat.py"), edit, scratch("feat.version(), version()"))
    assert results[-1].startswith("(2, 2)\n")


def test_the_users_plots_still_draw_after_run_python_chose_a_backend(kernel, server):
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"
    # The first time, matplotlib has not been imported.
    for choice in ["import matplotlib\nmatplotlib.use('Agg')"] * 2 + ["%matplotlib agg"]:
        _, [result] = turn(kernel, server, scratch(f"{choice}\n{plot}"))
        assert "[image]" in result
        assert [list(output["data"]) for output in by_hand(kernel, plot).outputs] == [["text/plain", "image/png"]]
    _, [result] = turn(kernel, server, cell("plt.title(r'$\\nonsense$');"))
    assert "Unknown symbol" in result


def test_run_python_shows_what_a_cell_would(warm_kernel, server):
    codes = {
        "6 * 7;  # quiet": "[No output. To see a value, print it.]",
        "6 * 7": "42",
        "_ + 1": "43",
        "%%time\n_ + 1": "44",
        "lines = !echo a\nlines": "['a']",
        "%%capture caught\nprint('hidden')": "[No output. To see a value, print it.]",
        "caught.stdout": "'hidden\\n'",
        "import asyncio\nawait asyncio.sleep(0, 5);": "[No output. To see a value, print it.]",
        "import multiprocessing\ndef double(n): return 2 * n\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool: print(pool.map(double, [1, 2]))": "[2, 4]",
    }
    server.script(*map(scratch, codes), says("Done."))
    by_hand(warm_kernel, "%agent --mode auto Go.")
    assert [result.text.split("\n")[-1] for result in server.requests[-1].results] == list(codes.values())
    assert warm_kernel.value("{'__getattr__', 'double', 'caught'} & set(globals())") == set()
    assert warm_kernel.value("globals().get('_') != 44")


def test_run_python_follows_the_shells_settings(use, agent, monkeypatch):
    monkeypatch.setattr(agent.parent, "ast_node_interactivity", "all")
    assert use("run_python", code="1\nx = 2\nx").text == "1\n2"


def test_a_traceback_quotes_a_function_from_an_earlier_run(agent, server):
    server.script(scratch("def share(n):\n    return 1 / n"), scratch("n = 0\nshare(n)"), says("Done."))
    agent.ask("Go.")
    assert "in share\n    return 1 / n" in server.requests[-1].results[-1].text


def test_a_name_that_cells_have_too_brings_no_remark(warm_kernel, server):
    by_hand(warm_kernel, "import json\nlimit = 1")
    steps = [
        scratch("import json, pandas as pd\nrate = limit = 2"),
        cell("def load(): return pd.Series()\nimport pandas as pd\nrate = 3"),
        cell("pd.Series([rate]), json.dumps(1)"),
        cell("limit"),
    ]
    _, results = turn(warm_kernel, server, *steps)
    assert ["Cells cannot see" in result for result in results] == [False, False, False, True]
