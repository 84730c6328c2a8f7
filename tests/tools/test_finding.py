import re
from pathlib import Path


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
