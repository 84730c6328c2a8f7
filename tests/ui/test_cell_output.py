"""What a turn leaves in the output of its cell."""

import json
import re

from tests.support.model_server import calls, drops, says


def test_a_turn_leaves_folded_calls_a_diff_an_answer_and_a_footer(warm_kernel, server, tmp_path):
    (tmp_path / "f.txt").write_text("one\n")
    edit = calls("edit_file", path="f.txt", old_str="one", new_str="two")
    server.script(edit, calls("run_command", command="exit 3"), says("It is **done**."))
    ran = warm_kernel.run("%agent --mode auto Go.")
    assert "✓ Edit f.txt  +1 −1\n✗ Run exit 3  exit code 3\nIt is **done**." in ran.text
    assert re.search(r"3 steps · [\d,]+ tokens in.* out · \$[\d.]+ · [\d.]+ s", ran.text)
    assert re.findall(r"<details><summary[^>]*><b[^>]*>(.)</b> <span>(?:Edit|Run) ", ran.html) == ["✓", "✗"]
    assert re.search(r'<span style="background[^>]*>-one</span>\n<span style="background[^>]*>\+two', ran.html)
    assert "<strong>done</strong>" in ran.html
    assert "animateTransform" in json.dumps([message["content"] for message in ran.messages])
    assert "animateTransform" not in ran.html
    assert "ipa-" not in ran.html  # The panel's style sheet is loaded for the whole page, and must not reach a cell.


def test_text_from_the_model_or_a_file_stays_text(warm_kernel, server, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    (tmp_path / markup).write_text(markup)
    answer = f"{markup} ![a](https://example.org/a.png) [b](javascript:alert(1)) costs $5 and $10"
    server.script(calls("read_file", path=markup), says(answer, thinking=markup))
    html = warm_kernel.run("%agent Go.").html
    assert "<img" not in html
    assert "href" not in html
    assert "costs $5 and $10" in html


def test_a_long_answer_streams_whole_without_being_sent_over_and_over(warm_kernel, server):
    paragraphs = [f"Paragraph {n} says a few plain words about the data." for n in range(300)]
    server.script(says("\n\n".join(paragraphs), delay=0.003))
    ran = warm_kernel.run("%agent Go.")
    assert re.findall("<p>(Paragraph.*)</p>", ran.html) == paragraphs
    assert sum(len(str(message["content"])) for message in ran.messages) < 15 * len("".join(paragraphs))


def test_a_broken_answer_is_set_apart_from_the_one_that_follows(warm_kernel, server):
    server.script(drops(says("The mean is")), says("The mean is 4."))
    assert re.search(r"Retrying.*\nThe mean is 4\.", warm_kernel.run("%agent Go.").text)
