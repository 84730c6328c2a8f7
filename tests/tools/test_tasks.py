import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, reply, says
from tests.support.talk import say

FORMAT_1 = """\
{
  "version": 1,
  "next_id": 5,
  "tasks": [
    {
      "id": 1,
      "text": "Load the café data",
      "status": "done"
    },
    {
      "id": 3,
      "text": "Plot it",
      "status": "pending",
      "owner": "me"
    }
  ]
}
"""
LISTED = "#1 [done] Load the café data\n#3 [pending] Plot it"


@pytest.fixture
def file(tmp_path):
    (tmp_path / ".tasks").mkdir()
    (tmp_path / ".tasks/task.json").write_text(FORMAT_1, "utf-8")
    return tmp_path / ".tasks/task.json"


def test_a_list_is_written_edited_and_read_and_leaves_only_its_file(use, tmp_path):
    assert use("tasks", action="read").text == "There are no tasks."
    assert not list(tmp_path.iterdir())
    assert "#2 [pending] b" in use("tasks", action="write", items=[{"text": "a"}, {"text": "b"}]).text
    use("tasks", action="edit", items=[{"id": 1, "status": "done"}, {"id": 2, "status": "removed"}])
    use("tasks", action="edit", items=[{"text": "c"}])
    assert use("tasks", action="read").text == "#1 [done] a\n#3 [pending] c"
    assert [path.name for path in tmp_path.rglob("*")] == [".tasks", "task.json"]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_format_1_is_read_and_keeps_its_form_however_it_was_saved(use, file, encoding, end):
    file.write_text(FORMAT_1, encoding, newline=end)
    assert use("tasks", action="read").text == LISTED
    use("tasks", action="edit", items=[{"id": 3, "status": "done"}])
    assert file.read_bytes() == FORMAT_1.replace("pending", "done").replace("\n", end).encode(encoding)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FORMAT_1[:60], "damaged (line 6"),
        ("", "damaged (line 1"),
        ("[]", "not a JSON object"),
        ("[" * 100_000, "damaged"),
        (FORMAT_1.replace('"id": 3', '"id": 1'), "same id"),
        (FORMAT_1.replace("pending", "soon"), "tasks.1.status"),
        ('{"version": 2}', "newer"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_reported_and_not_replaced(agent, use, file, text, cause):
    file.write_text(text, "utf-8")
    assert cause in use("tasks", action="write", items=[{"text": "a"}]).text
    with pytest.raises(AgentError, match=r"task\.json"):
        say(agent, "/tasks")
    assert file.read_text("utf-8") == text


def test_a_list_that_was_not_read_as_it_is_now_is_not_replaced(use, file):
    assert "not read" in use("tasks", action="write", items=[]).text
    use("tasks", action="read")
    file.write_text(FORMAT_1.replace("Plot it", "Theirs"), "utf-8")
    use("tasks", action="edit", items=[{"text": "Mine"}])
    assert "not read" in use("tasks", action="write", items=[]).text
    assert "Theirs\n#5 [pending] Mine" in use("tasks", action="read").text
    use("tasks", action="write", items=[{"id": 3}])
    assert use("tasks", action="read").text == "#3 [pending] Theirs"


def test_a_change_is_asked_about_with_its_diff_and_keeps_what_came_meanwhile(
    agent, use, user, warm_kernel, server, file
):
    def edit(item, meanwhile):
        def save_then_agree():
            file.write_text(FORMAT_1.replace("Load the", meanwhile), "utf-8")
            return "y"

        server.script(calls("tasks", action="edit", items=[item]), says("Done."))
        assert warm_kernel.run("%agent Go on.", answers=[save_then_agree]).ok

    agent.mode, user.answer = "ask", "n"
    use("tasks", action="edit", items=[{"id": 3, "status": "done"}])
    assert (
        user.questions[0].rows[0].detail == " #1 [done] Load the café data\n-#3 [pending] Plot it\n+#3 [done] Plot it"
    )
    edit({"id": 3, "status": "done"}, "Reload 1")
    assert file.read_text("utf-8") == FORMAT_1.replace("Load the", "Reload 1").replace("pending", "done")
    edit({"id": 1, "text": "x"}, "Reload 2")
    assert "while the user was deciding" in server.requests[-1].results[-1].text
    assert "Reload 2" in file.read_text("utf-8")


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([{"id": 2, "status": "done"}], "no task 2"),
        ([{"status": "done"}], "needs `text`"),
        ([{"id": 1, "state": "done"}], "items.0.state"),
        ([{"id": 1}, {"id": 1}], "same id"),
        ([{"text": "x" * 2001}], "2,000 characters"),
    ],
)
def test_wrong_items_change_nothing(use, file, items, cause):
    assert cause in use("tasks", action="edit", items=items).text
    assert file.read_text("utf-8") == FORMAT_1


def test_the_text_of_tasks_is_withheld_with_the_values(agent, use, file):
    agent.share = "schema"
    assert use("tasks", action="read").text == "#1 [done] (text withheld)\n#3 [pending] (text withheld)"


def test_kernels_that_add_at_once_lose_nothing(agent, warm_kernel, server, tmp_path):
    both_have_asked = threading.Barrier(2, timeout=120)

    def add_many(request):
        if request.results:
            return says("Done.")
        name = "a" if "Add a." in request.raw else "b"
        both_have_asked.wait()
        return reply(calls=[("tasks", {"action": "edit", "items": [{"text": f"{name}{n}"}]}) for n in range(25)])

    server.always(add_many)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(warm_kernel.run, "%agent --mode auto Add a.")
        say(agent, "Add b.")
        assert other.result().ok
    found = json.loads((tmp_path / ".tasks/task.json").read_text())["tasks"]
    assert sorted(task["text"] for task in found) == sorted(f"{name}{n}" for name in "ab" for n in range(25))
    assert [task["id"] for task in found] == list(range(1, 51))


def test_the_command_shows_each_task_as_text(agent, file):
    file.write_text(FORMAT_1.replace("Plot it", "a | <b>\\n*c*"), "utf-8")
    report = say(agent, "/tasks").blocks[-1].markdown
    assert report.startswith("1 of 2 tasks done")
    assert report.endswith("| 1 | ✓ done | Load the café data |\n| 3 | ○ pending | a \\| \\<b\\> \\*c\\* |")


@pytest.mark.parametrize("earlier", [[], [{"text": "Load"}]])
def test_an_id_that_undo_took_back_is_not_given_again(approving, agent, use, tmp_path, earlier):
    if earlier:
        use("tasks", action="write", items=earlier)
    use("tasks", action="edit", items=[{"text": "Plot"}])
    stale = len(earlier) + 1
    say(agent, "/undo")
    assert f"#{stale + 1} [pending] Publish" in use("tasks", action="edit", items=[{"text": "Publish"}]).text
    assert f"no task {stale}" in use("tasks", action="edit", items=[{"id": stale, "status": "done"}]).text
    assert "[done]" not in use("tasks", action="read").text


def test_another_kernel_cannot_finish_the_task_that_took_an_undone_ones_place(agent, use, warm_kernel, server):
    def in_the_other_kernel(**arguments):
        server.script(calls("tasks", **arguments), says("Done."))
        assert warm_kernel.run("%agent Go on.", answers=["y"]).ok
        return server.requests[-1].results[-1].text

    in_the_other_kernel(action="edit", items=[{"text": "Load"}])
    in_the_other_kernel(action="edit", items=[{"text": "Plot"}])
    assert "#2 [pending] Plot" in use("tasks", action="read").text
    assert warm_kernel.run("%agent /undo").ok
    assert "#3 [pending] Publish" in in_the_other_kernel(action="edit", items=[{"text": "Publish"}])
    assert "no task 2" in use("tasks", action="edit", items=[{"id": 2, "status": "done"}]).text
    assert "[done]" not in in_the_other_kernel(action="read")
