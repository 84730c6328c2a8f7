"""What the model is told of the kernel with each prompt, and of what its code did."""

import re
from types import SimpleNamespace

import pandas as pd
import pytest

from ipy_agent import AgentError
from tests.support.model_server import calls, says
from tests.support.talk import say


def test_a_prompt_carries_only_what_changed_and_the_last_error(warm_kernel, server):
    server.always(says("I see."))
    warm_kernel.run("import pandas as pd\nsales = pd.DataFrame({'price': [1.5, 2]})\nuntouched = [1]")
    warm_kernel.run("%agent Hello.")
    first = server.requests[-1].prompts[0]
    assert all(fact in first for fact in ("sales", "price", "untouched", "of memory free"))
    warm_kernel.run("sales['tax'] = 0\nsales['prise']")
    warm_kernel.run("%agent Why did that fail?")
    second = server.requests[-1].prompts[-2]
    assert all(fact in second for fact in ("tax", "KeyError: 'prise'", "sales['prise']"))
    assert "untouched" not in second
    warm_kernel.run("%agent Thanks.")
    assert server.requests[-1].prompts[-2:] == ["Why did that fail?", "Thanks."]
    assert warm_kernel.run("%agent /fix").ok
    assert "KeyError: 'prise'" in server.requests[-1].prompts[-2]


def test_fix_says_when_nothing_has_failed(agent):
    with pytest.raises(AgentError, match="No cell is failing"):
        say(agent, "/fix")


def test_a_mention_attaches_a_variable_or_a_file_through_the_gate(agent, server, tmp_path):
    agent.parent.user_ns["df"] = pd.DataFrame({"species": ["Gentoo"]})
    (tmp_path / "my notes.txt").write_text("Mind the gap.")
    (tmp_path / ".env").write_text("A=hidden")
    server.script(says("Seen."))
    screen = say(agent, 'See @df, @"my notes.txt", @.env and @nothing. Mail a@df.org.', answers=["n"])
    context = server.requests[0].prompts[0]
    assert context.count("<attached") == 3
    assert "Gentoo" in context
    assert "Mind the gap." in context
    assert "hidden" not in context
    assert len(screen.questions) == 1


@pytest.mark.parametrize(
    ("prompt", "attached"),
    [
        ("@memo.txtを要約して", "memo.txt"),
        ("この@memo.txtを要約して", "memo.txt"),
        ("请总结@报告.txt的内容", "报告.txt"),
        ("@memo를 설명해", "memo"),
        ("@memo.noteは何", "memo.note"),
        ("Mail josé@memo.txt", None),
    ],
)
def test_a_mention_needs_no_space_in_a_script_that_has_none(agent, server, tmp_path, prompt, attached):
    agent.parent.user_ns["memo"] = SimpleNamespace(note="Mind the gap.")
    for name in ("memo.txt", "报告.txt"):
        (tmp_path / name).write_text("Mind the gap.")
    server.script(says("Seen."))
    say(agent, prompt)
    found = re.findall(r"<attached @(.*?)>.*?Mind the gap", server.requests[0].prompts[0], re.DOTALL)
    assert found == ([attached] if attached else [])


def test_user_and_model_both_hear_what_code_did_to_the_data(agent, server):
    agent.parent.user_ns["df"] = pd.DataFrame({"price": [1, None, 3]})
    cell = "df = df.dropna().assign(margin=1)"
    server.script(calls("insert_cell", source=cell), calls("run_python", code="df['price'] *= 2"), says("Done."))
    screen = say(agent, "Tidy.")
    from_cell, from_scratch = (result.text for result in server.requests[-1].results)
    assert "df: 3 → 2 rows, + column margin" in from_cell
    assert "df: 3 → 2 rows, + column margin" in screen.text
    assert "belongs in a cell" in from_scratch
    assert "belongs in a cell" not in from_cell


@pytest.mark.parametrize("source", ["rate * 2", "def taxed(x):\n    return x * rate"])
def test_a_cell_that_leans_on_a_scratch_name_is_found_out_at_once(agent, server, source):
    server.script(calls("run_python", code="rate = 0.2"), calls("insert_cell", source=source), says("Done."))
    agent.ask("Go.")
    assert "Cells cannot see what run_python bound to rate" in server.requests[-1].results[-1].text


def test_an_error_in_the_cell_that_loads_the_agent_counts_as_the_users(warm_kernel, server):
    server.script(says("I see."))
    warm_kernel.run("%load_ext ipy_agent\n1 / 0")
    assert warm_kernel.run("%agent /fix").ok
    assert "ZeroDivisionError" in server.requests[0].raw
