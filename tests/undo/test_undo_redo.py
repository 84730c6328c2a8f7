"""Whole turns, undone and redone."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, fails, says
from tests.support.talk import say


@pytest.fixture
def names(agent):
    return agent.parent.user_ns


def turn(agent, server, *steps, answers=()):
    server.script(*steps, says("Done."))
    return say(agent, f"Turn {len(server.requests)}.", answers)


def tree(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_files_variables_and_conversation_go_back_and_forth_together(agent, server, names, tmp_path):
    (tmp_path / "keep.txt").write_text("one\n")
    names["df"] = names["alias"] = pd.DataFrame({"a": [1, None, 3]})
    turn(agent, server)
    start, history = tree(tmp_path), agent.history
    screen = turn(
        agent,
        server,
        calls("insert_cell", source="df.dropna(inplace=True)\ntotal = 4\ndf.to_csv('out.csv')"),
        calls("run_command", command="mkdir old && mv keep.txt old/"),
        calls("write_file", path="new/report.md", content="# Report"),
    )
    end = tree(tmp_path)
    assert "variables. /undo takes this turn back." in screen.text

    report = say(agent, "/undo").text
    assert (tree(tmp_path), agent.history) == (start, history)
    assert len(names["alias"]) == 3
    assert "total" not in names
    assert "`out.csv`" in report
    assert "`total`" in report

    say(agent, "/redo")
    assert (tree(tmp_path), len(names["alias"]), names["total"]) == (end, 2, 4)
    turn(agent, server)
    assert len(server.requests[-1].results) == 3


def test_a_turn_that_only_reads_takes_no_snapshot(agent, server, tmp_path, private_home):
    (tmp_path / "a.txt").write_text("text")
    screen = turn(agent, server, calls("read_file", path="a.txt"), calls("list_files"))
    assert "/undo" not in screen.text
    assert not list(private_home.rglob("undo"))


def test_a_rewrite_that_drops_most_of_a_file_is_plain_to_see_and_comes_back(agent, server, tmp_path):
    original = "".join(f"def f{n}(): pass\r\n" for n in range(200)).encode()
    (tmp_path / "model.py").write_bytes(original)
    agent.mode = "ask"
    shorter = calls("write_file", path="model.py", content="def f0(): pass\n# other functions as before\n")
    screen = turn(agent, server, shorter, answers=["y"])
    assert screen.questions[0].rows[0].detail.count("\n-def ") == 199
    say(agent, "/undo")
    assert (tmp_path / "model.py").read_bytes() == original


def test_what_the_user_did_after_the_turn_stays(agent, server, names, tmp_path):
    a, b = tmp_path / "a.py", tmp_path / "b.py"
    a.write_text("x = 1\n\n\n\ny = 2\n")
    names.update(rows=[1], other=[1])
    edit = calls("edit_file", path="a.py", old_str="x = 1", new_str="x = 9")
    turn(agent, server, edit, calls("insert_cell", source="rows.append(2); other.append(2)"))
    a.write_text(a.read_text() + "mine = 3\n")
    b.write_text("also mine")
    names["rows"].append(3)
    report = say(agent, "/undo").text
    assert (a.read_text(), b.read_text()) == ("x = 1\n\n\n\ny = 2\nmine = 3\n", "also mine")
    assert (names["rows"], names["other"]) == ([1, 2, 3], [1])
    assert "rows" in report.partition("Not restored")[2]


def test_a_deleted_file_comes_back_with_its_bytes_and_mode(agent, server, tmp_path):
    results = tmp_path / "results.csv"
    results.write_bytes(b"a\r\n\xff")
    results.chmod(0o640)
    start = tree(tmp_path)
    turn(agent, server, calls("delete_file", path="results.csv"))
    assert not results.exists()
    say(agent, "/undo")
    assert tree(tmp_path) == start


def test_what_is_plainly_beyond_undo_asks_even_in_auto_mode(agent, server, names, tmp_path):
    names["stream"] = (number for number in range(3))
    screen = turn(agent, server, calls("run_python", code="next(stream)"), answers=["n"])
    assert "stream" in screen.questions[0].rows[0].warning
    assert not screen.questions[0].always
    assert next(names["stream"]) == 0


def test_a_failed_turn_can_be_undone_and_retry_asks_again_from_the_same_data(agent, server, names):
    names["rows"] = [1]
    server.script(calls("insert_cell", source="rows.append(2)"), fails(400, "Bad."))
    with pytest.raises(AgentError):
        say(agent, "Add a row.")
    server.script(calls("insert_cell", source="rows.append(5)"), says("Done."))
    say(agent, "/retry Use five.")
    assert names["rows"] == [1, 5]
    assert "Add a row.\\nUse five." in server.requests[-1].raw
    assert "append(2)" not in server.requests[-1].raw


def test_undo_says_when_there_is_not_that_much_to_undo(agent, server, names):
    with pytest.raises(AgentError, match="nothing to undo"):
        say(agent, "/undo")
    turn(agent, server, calls("insert_cell", source="x = 1"))
    with pytest.raises(AgentError, match="only 1 turn"):
        say(agent, "/undo 2")
    assert names["x"] == 1


def test_undo_after_a_reset_leaves_the_new_conversation_alone(agent, server, names):
    turn(agent, server)
    turn(agent, server, calls("insert_cell", source="x = 1"))
    say(agent, "/reset")
    say(agent, "/undo")
    assert "x" not in names
    assert agent.history == []


@pytest.mark.parametrize("seed", range(6))
def test_random_turns_undone_give_the_start_and_redone_the_end(agent, server, names, tmp_path, seed):
    chance = random.Random(seed)
    names.update(df=pd.DataFrame({"a": [1.0, None, 3.0]}), rows=[3, 1], table={"k": [1]})
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"{name}\n")

    def state():
        shown = {name: repr(names.get(name)) for name in ("df", "rows", "table", "made")}
        return tree(tmp_path), shown, agent.history

    def step():
        file, other, n = f"{chance.choice('abc')}.txt", f"{chance.choice(['a', 'd/e'])}.txt", chance.randrange(1000)
        code = chance.choice(
            [
                *(f"df['c{n}'] = {n}", "df.fillna(0, inplace=True)", "df = df.head(2)", f"df.iloc[0, 0] = {n}"),
                *(f"rows.append({n})", "rows.sort()", f"table['k'].append({n})", f"made = {n}", "del made"),
                f"open({file!r}, 'a').write('{n}')",
            ]
        )
        command = chance.choice([f"mkdir -p d; mv {file} {other}", f"chmod 600 {file}", f"echo {n} > {file}"])
        return chance.choice(
            [
                *[calls("insert_cell", source=code)] * 3,
                calls("run_command", command=command),
                calls("write_file", path=other, content=str(n)),
                calls("delete_file", path=file),
            ]
        )

    start = state()
    for _ in range(3):
        turn(agent, server, step(), step())
    end = state()
    assert "Not restored" not in say(agent, "/undo 3").text
    assert state() == start
    say(agent, "/redo 3")
    assert state() == end


def test_retry_keeps_the_options_of_the_turn(agent, server, tmp_path):
    server.script(says("No."), calls("write_file", path="a.txt", content="x"), says("Still no."))
    say(agent, "--mode read-only --model anthropic:claude-haiku-4-5 Look.")
    say(agent, "/retry")
    assert server.requests[-1].body["model"] == "claude-haiku-4-5"
    assert not (tmp_path / "a.txt").exists()


def test_retry_with_no_usable_model_undoes_nothing(agent, server, tmp_path):
    turn(agent, server, calls("write_file", path="a.txt", content="x"))
    agent.model = "groq:any"
    with pytest.raises(AgentError, match="no key"):
        say(agent, "/retry")
    assert (tmp_path / "a.txt").exists()


def test_a_turn_that_fails_after_a_queued_message_can_be_undone(agent, server, tmp_path):
    server.script(calls("write_file", path="a.txt", content="x"), fails(400, "Bad."))
    with pytest.raises(AgentError):
        say(agent, "Write.", queued=["And more."])
    say(agent, "/undo")
    assert not (tmp_path / "a.txt").exists()


def test_a_change_of_folder_is_taken_back_with_the_folder_itself(agent, server, tmp_path):
    turn(agent, server, calls("insert_cell", source="import os\nos.mkdir('sub')\nos.chdir('sub')"))
    say(agent, "/undo")
    assert (Path.cwd(), tree(tmp_path)) == (tmp_path, {})
    say(agent, "/redo")
    assert Path.cwd() == tmp_path / "sub"


@pytest.mark.parametrize(
    "steps",
    [
        ["view = large", "view[7:10] = 99"],
        ["box = []", "box.append(large)", "box[0][7] = 99"],
        ["def spoil():\n    large[7] = 99", "spoil()"],
    ],
)
def test_a_change_through_a_scratch_name_comes_back(agent, server, names, steps):
    names["large"] = np.zeros(3_000_000)
    turn(agent, server, *[calls("run_python", code=step) for step in steps])
    assert names["large"][7] == 99
    say(agent, "/undo")
    assert not names["large"].any()


def test_a_name_that_the_user_has_bound_to_the_same_object_stays(warm_kernel, server):
    server.script(calls("insert_cell", source="import json\nlimit, rows, size = 5, [], 2"), says("Done."))
    warm_kernel.run("size = 1\n%agent --mode auto Go.")
    warm_kernel.run("import json\nlimit = 5")
    assert not warm_kernel.run("rows = rows.mistake").ok
    assert "a cell of yours" in warm_kernel.run("%agent /undo").text
    assert warm_kernel.value("json.dumps([limit, size]), 'rows' in globals()") == ("[5, 1]", False)


def test_the_user_is_not_left_in_a_folder_that_undo_removed(agent, server, tmp_path, monkeypatch):
    turn(agent, server, calls("run_command", command="mkdir -p out/plots"))
    monkeypatch.chdir(tmp_path / "out/plots")
    assert str(tmp_path) in say(agent, "/undo").text
    assert Path.cwd() == tmp_path


def test_the_report_gives_a_files_name_whole(agent, use):
    use("write_file", path="cell counts.csv", content="a")
    assert "`cell counts.csv`" in say(agent, "/undo").text
