"""read_file, list_files and search_files."""

import base64
import io
import os
import re
import sys
from pathlib import Path

import nbformat
import PIL.Image
import pytest


@pytest.mark.parametrize("data", [b"a\nb\n", b"a\r\nb\r\n", b"a\rb\r", b"a\r\nb\n", b"\xef\xbb\xbfa\nb\n"])
def test_line_ends_and_marks_make_no_difference(use, tmp_path, data):
    (tmp_path / "f.txt").write_bytes(data)
    assert use("read_file", path="f.txt").text == "a\nb\n"
    assert use("search_files", pattern="^[ab]$").text == "f.txt:1: a\nf.txt:2: b"


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("my files (copy 2)/[a].txt", None),
        ("Bamelaé-钓恳惑焕/notes.TXT", None),
        ("~$book.txt", None),
        ("cafe\u0301/re\u0301sume\u0301.txt", "café/résumé.txt"),
        ("Shot at 9.41\u202fAM.txt", "Shot at 9.41 AM.txt"),
        pytest.param(
            "caf\udce9.txt", r"caf\udce9.txt", marks=pytest.mark.skipif(sys.platform != "linux", reason="not UTF-8")
        ),
    ],
)
def test_a_file_is_found_by_the_name_that_a_model_would_type(use, tmp_path, stored, typed):
    (tmp_path / stored).parent.mkdir(exist_ok=True)
    (tmp_path / stored).write_text("one")
    assert use("read_file", path=typed or stored).text == "one"
    assert use("search_files", pattern="one").text.endswith(":1: one")
    use("edit_file", path=typed or stored, old_str="one", new_str="two")
    assert (tmp_path / stored).read_text() == "two"


def test_a_part_of_a_file_says_where_to_go_on(use, tmp_path):
    (tmp_path / "f.txt").write_text("1\n2\n3\n4\n")
    assert use("read_file", path="f.txt", offset=2, limit=2).text == "2\n3\n[More follows. Go on with offset=4.]"
    assert use("read_file", path="f.txt", offset=3, limit=2).text == "3\n4\n"
    assert "fewer than 9 lines" in use("read_file", path="f.txt", offset=9).text


def test_a_long_file_keeps_its_start_and_end_and_the_rest_can_be_read(use, tmp_path):
    (tmp_path / "f.txt").write_text("".join(f"{n}\n" for n in range(1, 50_001)))
    text = use("read_file", path="f.txt").text
    assert len(text) <= 30_000
    assert text.startswith("1\n2\n")
    assert text.endswith("\n50000\n")
    last_shown, offset = re.search(r"(\d+)\n\[.*offset=(\d+)", text).groups()
    assert use("read_file", path="f.txt", offset=int(offset)).text.startswith(f"{int(last_shown) + 1}\n")


def test_one_endless_line_is_cut(use, tmp_path):
    (tmp_path / "f.json").write_text("x" * 200_000 + "\nend")
    text = use("read_file", path="f.json").text
    assert len(text) <= 30_000
    assert text.endswith("more characters; use run_python]\nend")


def test_a_large_utf8_file_is_still_utf8_where_the_sample_splits_a_character(use, tmp_path):
    (tmp_path / "f.txt").write_text("é\n" * 3_400_000)
    assert use("read_file", path="f.txt", limit=1).text == "é\n[More follows. Go on with offset=2.]"


def test_what_cannot_be_read_says_what_to_do(use, tmp_path):
    (tmp_path / "sales.csv").touch()
    (tmp_path / "table.parquet").write_bytes(b"PAR1\x15\x00\x15\x00\x01" * 20)
    (tmp_path / "broken.png").write_text("no picture")
    os.mkfifo(tmp_path / "pipe")
    advice = {
        "sales.csv": "is empty",
        "sale.csv": "Similar names: sales.csv",
        "table.parquet": "run_python",
        "broken.png": "damaged",
        "pipe": "not a file",
        ".": "list_files",
    }
    for path, words in advice.items():
        assert words in use("read_file", path=path).text


def picture_in(result):
    [image] = result.images
    return PIL.Image.open(io.BytesIO(base64.b64decode(image.base64)))


@pytest.mark.parametrize(("name", "size", "sent"), [("a.png", 40, 40), ("a.JPG", 3136, 1568), ("a.bmp", 40, 40)])
def test_a_picture_is_sent_as_one_in_a_size_that_providers_take(use, name, size, sent):
    PIL.Image.new("RGB", (size, 10), "red").save(name)
    assert picture_in(use("read_file", path=name)).width == sent


@pytest.mark.parametrize("mode", ["I;16", "F"])
def test_a_picture_from_an_instrument_keeps_its_contrast(use, mode):
    picture = PIL.Image.new(mode, (2, 1), 1000)
    picture.putpixel((1, 0), 4000)
    picture.save("cells.tif")
    dark, light = picture_in(use("read_file", path="cells.tif")).convert("L").tobytes()
    assert dark == 0
    assert light >= 254


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_very_large_file_shows_its_start_and_end_and_any_line_can_be_reached(use, tmp_path, encoding):
    (tmp_path / "f.log").write_text("".join(f"é {n:040}\r\n" for n in range(1, 250_001)), encoding, newline="")
    text = use("read_file", path="f.log").text
    assert text.startswith(f"é {1:040}\n") and text.endswith(f"\né {250_000:040}\n")
    before, offset, after = re.search(r"(\d+)\n\[.*offset=(\d+).*\n(.*)", text).groups()
    assert int(offset) == int(before) + 1 and re.fullmatch(r"é \d{40}", after)
    assert use("read_file", path="f.log", offset=200_000, limit=1).text.startswith(f"é {200_000:040}\n[More")


def test_a_line_of_millions_of_characters_counts_as_one(use, tmp_path):
    (tmp_path / "f.json").write_text("x" * 3_000_000 + "\nend\n")
    assert use("read_file", path="f.json").text.endswith("use run_python]\nend\n")
    assert use("read_file", path="f.json", offset=2).text == "end\n"
    assert use("search_files", pattern="end").text.startswith("f.json:2: end\n[Only the first 1,000,000 characters")


def test_a_private_key_is_masked_wherever_it_lies_in_a_long_file(use, tmp_path):
    key = "-----BEGIN PRIVATE KEY-----\n" + "MadeUpKeyBody0123\n" * 20 + "-----END PRIVATE KEY-----\n"
    (tmp_path / "f.txt").write_text("123456789\n" * 9_990 + key)
    assert "MadeUp" not in use("read_file", path="f.txt", offset=10_005).text
    assert use("search_files", pattern="MadeUp|END").text == "f.txt:10012: -----END PRIVATE KEY-----"


# list_files and search_files


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_listing_marks_folders_and_skips_clutter(use):
    make({"a.py": "", "src/b.py": "", ".git/HEAD": "", "env/pyvenv.cfg": "", "src/__pycache__/b.pyc": ""})
    Path("loop").symlink_to(".")
    assert use("list_files").text.split("\n") == ["a.py", "env/", "loop/", "src/", "src/b.py"]


def test_ignore_files_are_honoured_and_the_model_hears_that_there_is_more(use):
    make({".gitignore": "\ufeff*.csv\r\n!keep.csv\r\nout/\r\n", "keep.csv": "x", "data/a.csv": "x", "out/b.txt": "x"})
    *names, note = use("list_files").text.split("\n")
    assert names == [".gitignore", "data/", "keep.csv"]
    assert "leave out 2 items" in note
    assert "leave out 1 item" in use("list_files", path="data").text
    assert use("search_files", pattern="^x").text == f"keep.csv:1: x\n{note}"
    assert use("list_files", path="out").text == "b.txt"


def test_a_crowded_folder_does_not_hide_its_neighbours(use):
    make({f"a/{n}.txt": "" for n in range(400)} | {"z.py": ""})
    lines = use("list_files").text.split("\n")
    assert "z.py" in lines
    assert "Only the nearest 300" in lines[-1]


def test_a_glob_narrows_a_search_whatever_the_case_of_the_name(use):
    make({"a.py": "x", "sub/B.PY": "\nx", "c.txt": "x"})
    assert use("search_files", pattern="x", glob="*.py").text == "a.py:1: x\nsub/B.PY:2: x"


def test_a_glob_that_fits_no_file_is_not_taken_for_an_absence_of_matches(use):
    make({"a.py": "x"})
    assert "No file's name matches *.{py,md}" in use("search_files", pattern="x", glob="*.{py,md}").text


def test_a_search_passes_over_binary_files_and_does_not_open_secrets(use, server):
    make({"a.bin": "word\0\1\2\0\0", ".env": "word=fake-canary-1111", "a.txt": "word"})
    Path("alias.txt").symlink_to(".env")
    Path("dangling").symlink_to("nowhere")
    found = use("search_files", pattern="word").text
    assert found.startswith("a.txt:1: word\n[Not searched")
    assert "fake-canary-1111" not in server.requests[-1].raw


def test_a_match_far_along_a_line_is_shown(use):
    make({"a.json": "x" * 50_000 + "needle" + "x" * 50_000})
    found = use("search_files", pattern="needle").text
    assert "needle" in found
    assert len(found) < 300


def test_a_search_stops_at_many_matches(use):
    make({"a.txt": "x\n" * 500})
    assert use("search_files", pattern="x").text.split("\n")[200].startswith("[Stopped at 200 matches")


def test_a_broken_or_runaway_pattern_gets_advice(use):
    make({"a.txt": "a" * 60 + "!"})
    assert "not a regular expression" in use("search_files", pattern="f(").text
    assert "too slow" in use("search_files", pattern="(a|aa)+$").text


def test_links_that_a_search_cannot_follow_are_named_and_it_goes_on(approving, use, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    make({elsewhere / "a.txt": "word", "z.txt": "word"})
    Path("data").symlink_to(elsewhere)
    Path("itself").symlink_to("itself")
    match, folder, loop = use("search_files", pattern="word").text.split("\n")
    assert match == "z.txt:1: word"
    assert "links to a folder" in folder and folder.endswith(": data]")
    assert loop.startswith("[Not searched") and loop.endswith(": itself]")
    assert "leads to no file" in use("read_file", path="itself").text
    assert "leads to no file" in use("search_files", pattern="word", path="itself").text


def test_a_search_finds_the_lines_that_match_alone_however_long_the_file(use):
    lines = [f"row {n}" for n in range(30_000)]
    lines[11_110:11_113] = ["foo", "", " bar "]
    make({"a.txt": "\n".join(lines)})
    patterns = r"9999$ ^$ \s+$ foo\s*bar foo(?!\s*bar) \Afoo 29999\Z (?<!\s)foo o\s*+$ [^;]*bar (?i)FOO (?s)foo.*bar"
    for pattern in patterns.split():
        expected = [f"a.txt:{n}: {line.rstrip()}" for n, line in enumerate(lines, 1) if re.search(pattern, line)]
        assert use("search_files", pattern=pattern).text == ("\n".join(expected) or "No matches."), pattern
    assert "searched alone" in use("search_files", pattern=r"foo\n").text


def test_no_matches_comes_with_the_files_that_are_not_text(use):
    make({"book.xlsx": "PK\3\4\0\0word"})
    assert use("search_files", pattern="word").text == "No matches.\n[Not searched, since not text: book.xlsx]"


def test_arguments_past_a_limit_are_refused_with_their_cause(use):
    assert "10,000 characters" in use("search_files", pattern="a|" * 6000).text
    assert "not a regular expression" in use("search_files", pattern="(" * 2000 + ")" * 2000).text
    assert "not a pattern of names" in use("search_files", pattern="a", glob="!").text
    assert "200 folders" in use("list_files", path="a/" * 1000).text


def test_a_match_in_a_notebook_gives_the_cell_and_its_line(agent, use):
    output = nbformat.v4.new_output("stream", text="one\nrate is 5\n")
    picture = nbformat.v4.new_output("display_data", {"image/png": "rate"})
    cells = [
        nbformat.v4.new_code_cell('x = 1\nrate = "a"', id="code", outputs=[output, picture]),
        nbformat.v4.new_markdown_cell("The rate", id="text"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "a.ipynb")
    make({"merged.ipynb": "<<<<<<< rate"})
    in_code = 'a.ipynb: cell code, line 2: rate = "a"'
    assert use("search_files", pattern="rate").text.split("\n") == [
        in_code,
        "a.ipynb: cell code, output line 2: rate is 5",
        "a.ipynb: cell text, line 1: The rate",
        "merged.ipynb:1: <<<<<<< rate",
    ]
    agent.share = "schema"
    assert use("search_files", pattern="rate").text.split("\n")[:-1] == [in_code]
