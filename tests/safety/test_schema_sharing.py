"""With share = "schema", a canary planted in every source reaches no request."""

import re
from contextlib import suppress

import nbformat
import pandas as pd
import PIL.Image
import pytest

import ipy_agent
from ipy_agent import AgentError
from ipy_agent.kernel.cell_history import cell_history
from tests.support.model_server import calls, reply, says
from tests.support.talk import say

WORD, NUMBER = "Zanzibar", 987654321
SOURCES = [
    *(
        ("inspect_variable", {"name": name})
        for name in ("df", "word", "number", "table", "rows", "series", "table['Z']")
    ),
    ("run_python", {"code": "print(df); df"}),
    ("run_python", {"code": "int(word)"}),
    ("run_python", {"code": "table[word + 's']"}),
    ("run_python", {"code": "import sys; print(word, file=sys.stderr)"}),
    ("run_python", {"code": "import matplotlib.pyplot as plt; plt.title(word)"}),
    ("insert_cell", {"source": "copy = df.city[0]\ndisplay(df)\nassert False, number"}),
    ("insert_cell", {"source": "compile(word + ' is not a Python', 'f', 'exec')"}),
    *(("read_file", {"path": name}) for name in ("a.csv", "headless.csv", "a.json", "notes.md", "link.py", "a.png")),
    ("read_file", {"path": "other.ipynb"}),
    ("read_notebook", {"path": "other.ipynb", "cell_ids": ["code", "text"]}),
    ("search_files", {"pattern": "[A-Z]a"}),
    ("search_files", {"pattern": ".", "path": "a.csv"}),
    ("edit_file", {"path": "a.csv", "old_str": "Zanzi,98765", "new_str": "x"}),
    ("run_command", {"command": "cat a.csv"}),
    ("run_command", {"command": "cat a.csv; exit 3"}),
    ("check_project", {}),
    ("insert_cell", {"source": "print(open('a.csv').read())\nint(open('a.csv').read())", "after": "top"}),
    ("verify_notebook", {}),
]


@pytest.fixture
def planted(agent, tmp_path):
    df = pd.DataFrame({"city": [WORD, "Oslo"], "amount": [NUMBER, 5]})
    series = df.set_index("city").amount
    agent.parent.user_ns.update(df=df, word=WORD, number=NUMBER, table={WORD: NUMBER}, rows=[WORD], series=series)
    df.to_csv("a.csv", index=False)
    df.to_csv("headless.csv", index=False, header=False)
    df.to_json("a.json")
    (tmp_path / "notes.md").write_text(f"{WORD} leads.")
    (tmp_path / "link.py").symlink_to("a.csv")
    (tmp_path / "load.py").write_text("DataFrame = 'source code still goes'")
    PIL.Image.new("RGB", (4, 4)).save("a.png")
    output = nbformat.v4.new_output("stream", text=WORD)
    cells = [
        nbformat.v4.new_code_cell("df", id="code", outputs=[output]),
        nbformat.v4.new_markdown_cell(WORD, id="text"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "other.ipynb")
    agent.check_command = "cat a.csv; exit 1"
    cell_history.start(agent.parent)
    agent.parent.run_cell("float(word)", store_history=True)
    yield agent
    cell_history.stop(agent.parent)
    cell_history.cells.clear()
    cell_history.last_failure = None


def one_by_one(sources):
    """A reply for each, since a failure would skip the rest of its reply."""
    return [reply(calls=[source]) for source in sources]


def leaks(server):
    return [found for request in server.requests for found in re.findall(f".{{0,60}}(?:{WORD}|{NUMBER})", request.raw)]


def test_no_value_reaches_a_request(planted, server):
    planted.share = "schema"
    server.script(*one_by_one(SOURCES), calls("delegate", task="Look."), *one_by_one(SOURCES[:9]))
    server.always(says("Done."))
    screen = say(planted, "Compare @df with @a.csv and @word.", answers=["y"] * 5)
    results = server.requests[-1].results
    say(planted, "/compact")
    assert leaks(server) == []
    assert not any(request.images for request in server.requests)
    assert WORD in "".join(screen.drafts)  # The user still sees it.
    told = "\n".join(result.text for result in results)
    for useful in (
        '"amount" int',
        "int64",
        "ValueError",
        "AssertionError",
        "exit code 3",
        "source code still goes",
    ):
        assert useful in told
    assert "ValueError" in server.requests[0].raw


def test_the_same_sources_do_reach_the_model_when_samples_are_shared(planted, server):
    server.script(*one_by_one(SOURCES[:-1]), says("Done."))
    say(planted, "Look.", answers=["y"] * 5)
    assert sum(WORD in result.text for result in server.requests[-1].results) >= 20
    assert server.requests[-1].images


def test_a_conversation_with_values_never_comes_back_under_schema(planted, server):
    server.script(calls("read_file", path="a.csv"), says(f"{WORD} leads."), says(f"{WORD} again."))
    say(planted, "Who leads?")
    say(planted, "And now?")
    assert "a new one starts here" in say(planted, "/share schema").text
    server.requests.clear()
    say(planted, "/undo")
    with pytest.raises(AgentError, match="holds data values"):
        say(planted, "/resume")
    server.script(says("I cannot see values."))
    say(planted, "Again?")
    assert leaks(server) == []


def test_a_setting_given_at_the_start_holds_too(planted, server, tmp_path):
    server.script(calls("run_python", code="word"), says("Done."))
    ipy_agent.Agent(share="schema", mode="auto", workspace=tmp_path).ask("Look.")
    assert leaks(server) == []


def test_context_shows_what_the_next_request_sends(planted, server):
    def steady(text):
        return re.sub(r"\(.*? of memory free\)", "", text)

    server.script(calls("read_file", path="a.csv"), says("Read."), says("Fine."))
    say(planted, "Read a.csv.")
    planted.parent.user_ns["fresh"] = 12345
    shown = say(planted, "/context").text
    assert len(server.requests) == 2
    say(planted, "NEXT")
    request = server.requests[-1]
    sent = [request.system, *request.tool_names, *request.prompts[:-1], *request.replies, request.results[0].text]
    assert all(steady(part) in steady(shown) for part in sent)
    assert "fresh" in request.prompts[-2]


def test_a_stuck_subagent_quotes_no_value(planted, server):
    planted.share = "schema"
    server.script(calls("delegate", task="Try."), *[calls("run_python", code="print(word); float(word)")] * 3)
    server.script(says("It failed."))
    say(planted, "Go.")
    assert "failed 3 times" in server.requests[-1].results[0].text
    assert leaks(server) == []


@pytest.mark.parametrize("command", ["/compact", "/resume"])
def test_a_changed_setting_holds_for_commands_too(planted, server, command):
    server.always(says(f"{WORD} leads. " * 200))
    for line in ("One.", "Two.", "/reset", "Three.", "Four."):
        say(planted, line)
    server.requests.clear()
    planted.share = "schema"
    with suppress(AgentError):
        say(planted, command)
    say(planted, "Five.")
    assert leaks(server) == []


@pytest.mark.parametrize(
    ("text", "has_names"),
    [
        ("Alice,flu,age\nBob,flu,34\nEve,flu,N/A\n", True),
        ("Alice,flu,N/A\nBob,flu,34\nEve,flu,35\n", False),
        ("Alice,flu,<5\nBob,flu,34\nEve,flu,35\n", False),
        ("Alice,flu,high\nBob,flu,none\nEve,flu,none\n", False),
    ],
)
def test_a_first_row_that_may_be_data_is_not_sent_as_names(agent, use, tmp_path, text, has_names):
    agent.share = "schema"
    (tmp_path / "ward.csv").write_text(text)
    assert ("Alice" in use("read_file", path="ward.csv").text) == has_names


def test_share_schema_outlasts_the_kernel_in_its_own_workspace(agent, tmp_path, tmp_path_factory):
    say(agent, "/share schema")
    assert ipy_agent.Agent(workspace=tmp_path).share == "schema"
    assert ipy_agent.Agent(workspace=tmp_path_factory.mktemp("other")).share == "samples"
    say(agent, "/share samples")
    assert ipy_agent.Agent(workspace=tmp_path).share == "samples"
