import json
import re

import pytest

from benchmarks.evaluation import questions, report
from benchmarks.evaluation.__main__ import main
from tests.support.model_server import calls, fails, says

MODEL = "anthropic:claude-sonnet-4-5"
QUESTION = {
    "id": 1,
    "question": "What is the total weight?",
    "constraints": "Count every row.",
    "format": "@total[number]",
    "file_name": "pears.csv",
    "level": "easy",
    "answers": [["total", "417"]],
}
TOTAL = "print(sum(map(int, open('pears.csv').read().split()[1:])))"
# A run's setup and one result, in version 1 of the stored format.
SETUP = '{"version": 1, "model": "%s", "data": %s, "max_steps": 10, "seconds": 600.0, "settings": {}}'
RESULT = (
    '{"id":%d,"arm":"%s","right":%s,"answer":"","error":"","replay":"no cell","steps":2,"usage":{"input_tokens":90,'
    '"output_tokens":8,"cache_read_tokens":0,"cache_write_tokens":0,"cost":null},"seconds":1.5,"processor_seconds":1}\n'
)


def write_questions(folder, *changes):
    (folder / "questions.jsonl").write_text("".join(json.dumps(QUESTION | change) + "\n" for change in changes))


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data/tables").mkdir(parents=True)
    (tmp_path / "data/tables/pears.csv").write_text("weight\n200\n217\n")
    write_questions(tmp_path / "data", {})
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def evaluate(data, out, server, monkeypatch, capsys):
    """Run the command, and return its table as a row for each name."""
    for name, value in server.env().items():
        monkeypatch.setenv(name, value)

    def run(*options):
        main(["--model", MODEL, "--data", str(data), "--out", str(out), *options])
        rows = [re.split(r" {3,}", line.strip()) for line in capsys.readouterr().out.splitlines()]
        return {name: figures for name, *figures in rows}

    return run


def stored(out):
    return [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]


def store(out, data, results):
    out.mkdir()
    (out / "setup.json").write_text(SETUP % (MODEL, json.dumps(str(data))))
    (out / "results.jsonl").write_text(results)


@pytest.mark.parametrize(
    ("labels", "reply", "right"),
    [
        ([("a", "1.50")], "So @a[1.5].", True),
        ([("a", "1.5")], "@a[1.5000009]", True),
        ([("a", "1.5")], "@a[1.500002]", False),
        ([("a", "1.5")], "a is 1.5", False),
        ([("a", "no")], "@a[No]", False),
        ([("a", "no")], '@a["no"]', False),
        ([("a", "1")], "@a[2], or rather @a[1] @unlabelled[7]", True),
        ([("a", "1")], "@a[1], or rather @a[2]", False),
        ([("a", "1"), ("b", "2")], "@a[1]", False),
        ([("a", "1"), ("a", "2")], "@a[2]", True),
        ([("a", "")], "@a[]", True),
        ([("a", "")], "", False),
    ],
)
def test_a_reply_is_scored_by_the_benchmarks_rules(labels, reply, right):
    assert questions.Question(**QUESTION | {"answers": labels}).is_answered_by(reply) is right


def test_the_interval_is_wilsons():
    assert report.interval(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert report.interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_a_larger_sample_holds_the_smaller_and_the_seed_chooses_it(data):
    write_questions(data, *({"id": id, "level": "easy" if id % 2 else "hard"} for id in range(40)))
    loaded = questions.load(data)

    small = questions.sample(loaded, "easy", 5, seed=0)

    assert [question.level for question in small] == ["easy"] * 5
    assert small == questions.sample(loaded[::-1], "easy", 9, seed=0)[:5]
    assert small != questions.sample(loaded, "easy", 5, seed=1)


def test_the_published_questions_load(shared_data):
    assert len(questions.sample(questions.load(shared_data / "dabench"), "easy", None, seed=0)) == 37


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{}, {}], "line 2: the id 1 is taken"),
        ([{"answers": []}], "line 1: answers"),
        ([{"file_name": "../questions.jsonl"}], "line 1: file_name"),
        ([{"file_name": "plums.csv"}], "plums.csv is not in"),
        ([{"level": "hard"}], "The levels are: hard"),
    ],
)
def test_bad_questions_are_refused_before_the_model_is_asked(evaluate, data, changes, message):
    write_questions(data, *changes)
    with pytest.raises(SystemExit, match=message):
        evaluate("--level", "easy")


def test_the_agent_and_the_bare_loop_get_the_same_question_and_only_cells_run_again(evaluate, server, out):
    server.script(calls("insert_cell", source=TOTAL), says("@total[417]"))
    server.script(calls("run_code", code=f"import os; print(os.listdir(), os.environ['PIP_NO_INDEX']); {TOTAL}"))
    server.script(says("@total[417.0]"))

    table = evaluate("--bare")

    assert table["Right"] == ["1 of 1 (100%)", "1 of 1 (100%)"]
    assert table["Runs again"] == ["1 of 1 (100%)", "0 of 1 (0%)"]
    assert table["Steps, mean"] == ["2.0", "2.0"]
    assert all(float(cost.lstrip("$")) > 0 for cost in table["Cost, in all"])
    for first in server.requests[0], server.requests[2]:
        assert all(QUESTION[part] in first.raw for part in ("question", "constraints", "format", "file_name"))
        assert "@total[417]" not in first.raw and "in_kernel" not in first.raw
    assert [tool["name"] for tool in server.requests[2].body["tools"]] == ["run_code"]
    assert server.requests[3].results[0].text.split("\n")[:2] == ["['pears.csv'] 1", "417"]
    assert TOTAL in (out / "transcripts/1-agent.txt").read_text()


def test_an_analysis_with_no_cell_that_ran_or_with_another_output_does_not_run_again(evaluate, server, data, out):
    write_questions(data, {"id": 1}, {"id": 2})
    server.script(calls("insert_cell", source="The total is 417.", cell_type="markdown"))
    server.script(calls("insert_cell", source="print(417)", run=False), says("@total[417]"))
    grows = "print(1, file=open('runs', 'a'), flush=True)\nprint(len(open('runs').read()))"
    server.script(calls("insert_cell", source=grows), says("@total[417]"))

    assert evaluate()["Runs again"] == ["0 of 2 (0%)"]
    assert [result["replay"] for result in stored(out)] == ["no cell", "differs"]
    assert not any(result.is_error for request in server.requests for result in request.results)


def test_a_kernel_that_ends_is_a_wrong_answer(evaluate, server, out):
    server.script(calls("run_python", code="import os\nos._exit(3)"))

    assert evaluate()["Right"] == ["0 of 1 (0%)"]
    assert stored(out)[0]["error"] == "The kernel ended (exit code 3)."


def test_endless_code_is_stopped_at_the_limit(evaluate, server, out, monkeypatch):
    monkeypatch.setattr("benchmarks.evaluation.__main__.CLOCK_FACTOR", 100)
    server.script(calls("run_python", code="while True: pass"))

    table = evaluate("--seconds", "3")

    assert table["Stopped with no answer"] == ["1 of 1 (100%)"]
    assert "time limit" in (out / "transcripts/1-agent.txt").read_text()


def test_a_refused_key_ends_the_run_and_scores_nothing(evaluate, server, out):
    server.always(fails(401))
    with pytest.raises(SystemExit, match="key"):
        evaluate()
    assert not (out / "results.jsonl").exists()


def test_a_kernel_that_cannot_start_ends_the_run_and_scores_nothing(evaluate, out, tmp_path, monkeypatch):
    (tmp_path / "ipykernel_launcher.py").write_text("raise SystemExit(1)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(SystemExit, match="A kernel did not start"):
        evaluate()
    assert not (out / "results.jsonl").exists()


def test_a_run_resumes_past_half_a_line_and_counts_only_whole_pairs(evaluate, server, data, out):
    write_questions(data, {"id": 1}, {"id": 2})
    whole = RESULT % (1, "agent", "true") + RESULT % (1, "bare", "false") + RESULT % (2, "agent", "true")
    store(out, data, whole + '{"id":2,"ar')

    assert evaluate("--bare", "--minutes", "-1")["Right"] == ["1 of 1 (100%)", "0 of 1 (0%)"]
    assert (out / "results.jsonl").read_text() == whole
    assert evaluate()["Right"] == ["2 of 2 (100%)"]
    assert not server.requests


def test_results_made_another_way_are_not_mixed_in(evaluate, data, out):
    store(out, data, RESULT % (1, "agent", "true"))
    with pytest.raises(SystemExit, match="made with max_steps 10"):
        evaluate("--max-steps", "3")
