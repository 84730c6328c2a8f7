"""Everyday tasks in a real kernel, in the default mode. The model's closing answer quotes the tools' real result."""

import codecs

import pytest

from tests.support.model_server import calls, says


@pytest.fixture
def task(warm_kernel, server):
    def run(prompt, *steps, approvals=0):
        server.script(*steps, lambda request: says(f"Result: {request.results[-1].text}"))
        ran = warm_kernel.run(f"%%agent\n{prompt}", answers=["y"] * approvals)
        assert ran.ok, ran.error
        assert len(ran.questions) == approvals
        return ran.text

    return run


def test_a_riddle_is_read_from_a_file(task, tmp_path):
    (tmp_path / "secret-file.txt").write_text("What has a neck but no head?")
    text = task("Solve the riddle in secret-file.txt", calls("read_file", path="secret-file.txt"))
    assert "Result: What has a neck but no head?" in text


def test_a_folder_is_listed(task, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/sales.csv").touch()
    assert "Result: data/\ndata/sales.csv" in task("List and summarise this folder", calls("list_files"))


def test_a_fibonacci_script_is_created_changed_and_run(task):
    script = "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\n\nprint(fib(10))\n"
    run = calls("run_command", command="python fib.py")
    create = calls("edit_file", path="fib.py", old_str="", new_str=script)
    assert "Result: 55" in task("Create a Fibonacci script and run it", create, run, approvals=2)
    change = calls("edit_file", path="fib.py", old_str="fib(10)", new_str="fib(15)")
    assert "Result: 610" in task("Change its input to 15 and run it", change, run, approvals=2)


def test_a_script_decodes_rot13(task):
    secret = codecs.encode("The plot is ready", "rot13")
    write = calls("write_file", path="decode.py", content=f"import codecs\nprint(codecs.decode({secret!r}, 'rot13'))\n")
    text = task(
        f"Write a script that decodes {secret}", write, calls("run_command", command="python decode.py"), approvals=2
    )
    assert "Result: The plot is ready" in text


def test_hello_is_created_and_run(task):
    write = calls("write_file", path="hello.py", content="print('Hello,', 'world')\n")
    text = task("Create hello.py and run it", write, calls("run_command", command="python hello.py"), approvals=2)
    assert "Result: Hello, world" in text


def test_a_file_is_deleted(task, tmp_path):
    (tmp_path / "old.txt").touch()
    assert "Result: Deleted old.txt" in task("Delete old.txt", calls("delete_file", path="old.txt"), approvals=1)
    assert not (tmp_path / "old.txt").exists()


def test_a_name_from_an_earlier_cell_is_remembered(warm_kernel, server):
    server.script(says("Noted."), lambda request: says(next(p for p in request.prompts if "name is" in p)))
    warm_kernel.run("%%agent\nMy name is Ada.")
    assert "My name is Ada." in warm_kernel.run("%%agent\nWhat is my name?").text
