import base64
import io
import os
import re
import sys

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
