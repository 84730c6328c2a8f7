"""Files that are not UTF-8."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("approving")

STRAY = "José,Zürich\nn=1\nit".encode() + b"\x92s\n"


@pytest.mark.parametrize(
    ("encoding", "line", "repeats"),
    [
        ("cp1252", "tea,£5", 1),
        ("cp1252", "£1.50", 200),
        ("cp1252", "We met in Zürich. The café cost 5 € – “cheap”, said René.", 1),
        ("cp932", "これは三月の売上についての報告です。売上は一割増えました。", 1),
        ("gb18030", "这是关于三月份销售情况的报告。销售额增长了百分之十。", 1),
        ("cp949", "삼월의 매출에 관한 보고서입니다. 매출이 늘었습니다.", 1),
    ],
)
def test_a_common_encoding_is_guessed_and_every_tool_says_so(use, encoding, line, repeats):
    Path("f.csv").write_bytes((f"{line}\r\n" * repeats + "n=1\r\n").encode(encoding))
    read = use("read_file", path="f.csv", offset=1).text
    found = use("search_files", pattern=f"^{line}$|n=").text
    missed = use("edit_file", path="f.csv", old_str="n=7", new_str="n=8").text
    edited = use("edit_file", path="f.csv", old_str=f"{line}\nn=1", new_str=f"{line}\nn=2").text

    assert read.startswith(f"{line}\n") and found.startswith(f"f.csv:1: {line}\n")
    assert Path("f.csv").read_bytes() == (f"{line}\r\n" * repeats + "n=2\r\n").encode(encoding)
    for result in (read, found, missed, edited):
        assert f"{encoding} is a guess" in result and "`encoding`" in result


def test_a_public_table_saved_by_excel_reads_as_it_does_in_utf8(use, shared_data):
    text = (shared_data / "dabench/tables/estimated_numbers.csv").read_text("utf-8")
    Path("f.csv").write_bytes(text.encode("cp1252"))
    number, line = next((n, line) for n, line in enumerate(text.split("\n"), 1) if not line.isascii())
    assert use("read_file", path="f.csv", offset=number, limit=1).text.startswith(f"{line}\n")


def test_a_price_in_pounds_is_found(use):
    Path("f.csv").write_bytes("".join(f"£{n}\n" for n in range(200)).encode("cp1252"))
    assert use("search_files", pattern="£199").text.startswith("f.csv:200: £199\n")


@pytest.mark.parametrize(("encoding", "old", "new"), [("gbk", "# 配置", "北京"), ("cp1251", "# Отчёт", "Москва")])
def test_other_letters_are_written_only_once_the_encoding_is_given(use, encoding, old, new):
    before = f"{old}\ncity = ''\n".encode(encoding)
    Path("f.py").write_bytes(before)
    for refused in (
        use("edit_file", path="f.py", old_str="''", new_str=f"'{new}'"),
        use("write_file", path="f.py", content=f"city = '{new}'\n"),
    ):
        assert refused.is_error and "a guess" in refused.text and "`encoding`" in refused.text
    assert Path("f.py").read_bytes() == before

    assert use("read_file", path="f.py", encoding=encoding).text == f"{old}\ncity = ''\n"
    assert use("search_files", pattern=old, encoding=encoding).text == f"f.py:1: {old}"
    assert use("edit_file", path="f.py", old_str="''", new_str=f"'{new}'", encoding=encoding).text == "Saved f.py."
    assert Path("f.py").read_bytes() == f"{old}\ncity = '{new}'\n".encode(encoding)
    assert "cannot hold" in use("edit_file", path="f.py", old_str=new, new_str="🙂", encoding=encoding).text


@pytest.mark.parametrize("before", [STRAY, "José,Zürich\nn=1\ncaf".encode() + b"\xe9"])
def test_one_stray_byte_in_utf8_is_named_as_a_doubt_and_corrupts_nothing(use, before):
    Path("f.csv").write_bytes(before)
    assert "`encoding`" in use("read_file", path="f.csv", offset=1).text
    assert "`encoding`" in use("search_files", pattern="Müller").text
    assert use("edit_file", path="f.csv", old_str="n=1", new_str="René").is_error
    use("edit_file", path="f.csv", old_str="n=1", new_str="n=2")
    assert Path("f.csv").read_bytes() == before.replace(b"n=1", b"n=2")

    assert use("read_file", path="f.csv", offset=1, encoding="utf-8").text.startswith("José,Zürich\n")
    use("edit_file", path="f.csv", old_str="Zürich\nn=2", new_str="Zürich\nRené", encoding="utf-8")
    assert Path("f.csv").read_bytes() == before.replace(b"n=1", "René".encode())


def test_letters_far_into_a_large_file_are_read_as_saved_or_named(use):
    rows = b"a plain row of a long table\n" * 400_000 + b"\xa3199\n"
    Path("f.csv").write_bytes(rows)
    assert use("search_files", pattern="£199").text.startswith("f.csv:400001: £199\n")

    Path("f.csv").write_bytes("é".encode() + rows)
    assert "May hold bytes that are not utf-8" in use("search_files", pattern="£199").text
    assert "`encoding`" in use("read_file", path="f.csv", offset=1).text
    assert use("search_files", pattern="£199", path="f.csv", encoding="cp1252").text == "f.csv:400001: £199"


def test_in_a_folder_an_encoding_replaces_only_the_guesses(use):
    for name in ("cp1251", "utf-16", "utf-8"):
        Path(f"{name}.txt").write_text("Москва\n", name)
    assert use("search_files", pattern="Москва", encoding="cp1251").text.count(":1: Москва") == 3


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_new_file_is_written_in_the_encoding_given_and_can_be_edited_with_it(use, encoding):
    use("write_file", path="f.csv", content="£5\n", encoding=encoding)
    use("edit_file", path="f.csv", old_str="£5", new_str="€6", encoding=encoding)
    assert Path("f.csv").read_bytes() == "€6\n".encode(encoding)


@pytest.mark.parametrize("encoding", ["latin-one", "hex", "a\0", "idna"])
def test_an_unknown_encoding_is_refused_by_name(use, encoding):
    Path("f.txt").write_text("a")
    assert "There is no encoding" in use("read_file", path="f.txt", encoding=encoding).text
    assert "There is no encoding" in use("search_files", pattern="a", encoding=encoding).text
    assert "There is no encoding" in use("write_file", path="g.txt", content="a", encoding=encoding).text


@pytest.mark.parametrize("encoding", ["utf-16-be", "cp037"])
def test_an_encoding_cannot_scramble_a_secret_past_its_mask(use, encoding):
    Path("job.py").write_text("token = 'ghp_" + "a1" * 18 + "'\n")
    assert f"not {encoding} text" in use("read_file", path="job.py", encoding=encoding).text


def test_a_task_list_under_a_guess_keeps_its_bytes_and_gets_new_letters_as_escapes(use):
    Path(".tasks").mkdir()
    Path(".tasks/task.json").write_bytes('{"version": 1, "tasks": [{"id": 1, "text": "Отчёт"}]}'.encode("cp1251"))
    assert "is a guess" in use("tasks", action="read").text
    assert "is a guess" in use("tasks", action="edit", items=[{"text": "Café 北京"}]).text
    saved = json.loads(Path(".tasks/task.json").read_text("cp1251"))
    assert [task["text"] for task in saved["tasks"]] == ["Отчёт", "Café 北京"]


def test_instructions_that_are_not_utf8_reach_the_model_with_the_doubt(use, server):
    Path("AGENTS.md").write_bytes(b"Prices are in \xa3.")
    use("list_files")
    assert "cp1252 is a guess" in server.requests[-1].raw
