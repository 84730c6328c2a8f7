"""An edited module is reloaded before the agent's next code runs."""

import os

import pytest

from tests.support.model_server import calls, says
from tests.support.talk import say

FEATURES = "RATE = 1\ndef score(): return RATE\nclass Model:\n    def fit(self): return 1\n"
LOOK = "print(src.features.score(), score(), scored(), RATE, rate, model.fit(), src.pipeline.twice(), mine)"


@pytest.fixture
def imported(agent, module, watched_cells):
    module("src/features", FEATURES)
    module("src/pipeline", "from .features import RATE\ndef twice(): return 2 * RATE\n")
    imports = "import src.pipeline\nfrom src.features import *\nfrom src.features import score as scored, RATE as rate"
    agent.parent.run_cell(f"{imports}\nmodel, mine = Model(), 1", store_history=True)


def test_the_new_code_runs_however_it_was_imported_and_undo_brings_back_the_old(imported, agent, server, capsys):
    edit = calls("edit_file", path="src/features.py", old_str="1", new_str="7", replace_all=True)
    server.script(edit, calls("insert_cell", source=LOOK), calls("run_python", code="1"), says("Done."))
    say(agent, "Go.")
    _, first, second = server.requests[-1].results
    assert "7 7 7 7 7 7 14 1" in first.text
    assert ("Reloaded features.py and pipeline.py" in first.text, "Reloaded" in second.text) == (True, False)
    for command, expected in [("/undo", "1 1 1 1 1 1 2 1\n"), ("/redo", "7 7 7 7 7 7 14 1\n")]:
        assert "Reloaded features.py" in say(agent, command).text
        capsys.readouterr()
        agent.parent.run_cell(LOOK)
        assert capsys.readouterr().out == expected


def test_the_users_own_edit_counts_and_a_name_that_they_have_rebound_stays(imported, agent, use, tmp_path):
    agent.parent.run_cell("RATE = 5", store_history=True)
    (tmp_path / "src/features.py").write_text(FEATURES.replace("RATE = 1", "RATE = 20"))
    assert use("run_python", code="print(score(), rate, RATE)").text.startswith("20 20 5\n")


def test_a_module_that_will_not_load_stops_the_call_once_and_keeps_its_old_code(imported, agent, use, tmp_path):
    (tmp_path / "src/features.py").write_text("RATE = int('Zanzi' + 'bar')\n")
    agent.share = "schema"
    failed = use("insert_cell", source="got = score()")
    assert (failed.is_error, "ValueError" in failed.text, "Zanzibar" in failed.text) == (True, True, False)
    assert "got" not in agent.parent.user_ns
    assert "still has its old code" in use("insert_cell", source="got = score()").text
    assert agent.parent.user_ns["got"] == 1


def test_an_edit_from_before_the_agent_was_loaded_is_found(agent, use, module, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    file = module("early", "N = 1\n")
    agent.parent.run_cell("import early", store_history=True)
    file.write_text("N = 2\n")
    os.utime(file, (1, 1))
    assert use("run_python", code="early.N").text.startswith("2\n")


def test_a_declined_call_reloads_nothing(imported, agent, server, tmp_path):
    (tmp_path / "src/features.py").write_text("open('ran', 'w')\n")
    server.script(calls("run_python", code="1"), says("Fine."))
    (question,) = say(agent, "--mode ask Go.", answers="n").questions
    assert "First reloads features.py" in question.rows[0].warning
    assert not (tmp_path / "ran").exists()


def test_an_import_that_the_edit_adds_decides_the_order(agent, use, module, watched_cells):
    first, second = module("report", "X = 1\n"), module("rates", "Y = 1\n")
    agent.parent.run_cell("import report, rates", store_history=True)
    first.write_text("from rates import Y\nX = Y\n")
    second.write_text("Y = 22\n")
    assert use("run_python", code="report.X").text.startswith("22\n")


def test_a_failed_reload_does_not_leave_other_importers_behind(agent, use, module, watched_cells):
    rates, plots = module("rates", "Y = 1\n"), module("plots", "")
    module("report", "from rates import Y\n")
    agent.parent.run_cell("import rates, plots, report", store_history=True)
    rates.write_text("Y = 22\n")
    plots.write_text("1 / 0\n")
    assert use("run_python", code="report.Y").is_error
    assert use("run_python", code="report.Y").text.startswith("22\n")
