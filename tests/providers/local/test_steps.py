import json
from dataclasses import replace

import pydantic
import pytest

from ipy_agent.core.events import Notice, TextDelta, ThinkingDelta, Waiting
from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.model import Request, ToolSpec
from ipy_agent.providers.local.steering import RAN_CELL
from ipy_agent.providers.local.step_stream import StepStream
from ipy_agent.providers.local.steps import as_chat, as_reply, step_schema


def tool(name, description="Do it.", **fields):
    return ToolSpec(name, description, pydantic.create_model(name, **fields).model_json_schema())


TOOLS = [
    tool("read_file", "Read a file,\ne.g. a.csv. Long ones are cut.", path=(str, ...), limit=(int, 9)),
    tool("list_files", path=(str, ".")),
    tool("edit_file", path=(str, ...)),
]


def did(name, **arguments):
    return [Reply(calls=(ToolCall("1", name, arguments),)), ToolResult("1", "done")]


def offered(*messages):
    schema = step_schema(Request("", TOOLS, messages))
    return [action["properties"]["action"]["const"] for action in schema["anyOf"]]


def test_a_tool_is_described_by_its_first_sentence_and_required_arguments():
    system = as_chat(Request("Be brief.", TOOLS, [Prompt("hi")])).system
    assert system.startswith("Be brief.\n")
    assert "\n- read_file(path): Read a file, e.g. a.csv.\n- list_files(path): Do it.\n" in system


def test_scripts_are_explained_only_when_the_tools_for_them_are_on_offer():
    tools = [tool("run_python"), tool("run_command"), tool("write_file")]
    assert "script" in as_chat(Request("", tools, [Prompt("hi")])).system
    assert "script" not in as_chat(Request("", tools[:2], [Prompt("hi")])).system


def test_a_step_goes_back_to_the_model_exactly_as_it_was_written():
    step = '{"thought": "Voilà", "action": "read_file","path": "a.txt"}'
    reply = as_reply(Reply(step))
    [call] = reply.calls
    assert (reply.text, call.name, call.arguments) == ("", "read_file", {"path": "a.txt"})

    history = [Prompt("Look", context="x = 1"), reply, ToolResult(call.id, "No such file", "failed")]
    chat = as_chat(Request("", TOOLS, history))
    assert not chat.tools
    assert [message.text for message in chat.messages[:2]] == ["x = 1\n\nLook", step]
    assert chat.messages[2].text.startswith("Error:\nNo such file")


def test_a_reply_changed_since_it_was_written_goes_back_changed():
    reply = as_reply(Reply('{"thought": "Done", "action": "final_answer", "answer": "hunter2"}'))
    chat = as_chat(Request("", TOOLS, [Prompt("Go"), replace(reply, text="[hidden]")]))
    assert json.loads(chat.messages[1].text)["answer"] == "[hidden]"


def test_another_models_history_becomes_alternating_turns():
    calls = (ToolCall("1", "read_file", {"path": "a"}), ToolCall("2", "read_file", {"path": "b"}))
    results = [ToolResult("1", "A"), ToolResult("2", "B")]
    history = [Prompt("Go"), Reply("Both.", calls), *results, Prompt("Stop"), Reply("Stopped.")]
    messages = as_chat(Request("", TOOLS, history)).messages
    assert [type(message) for message in messages] == [Prompt, Reply, Prompt, Reply]
    assert [json.loads(line)["path"] for line in messages[1].text.splitlines()] == ["a", "b"]
    assert messages[2].text == "Result:\nA\n\nResult:\nB\n\nStop"
    assert json.loads(messages[3].text)["answer"] == "Stopped."


def test_without_tools_it_is_plain_chat():
    request = Request("Summarise.", (), [Prompt("Hi"), Reply("Hello."), Prompt("Go on")])
    assert as_chat(request) == request


def test_editing_is_offered_only_after_a_file_has_been_seen():
    assert "edit_file" not in offered(Prompt("Go"), *did("list_files"))
    assert "edit_file" in offered(Prompt("Go"), *did("read_file", path="a"), Prompt("Now edit"))


def test_a_table_that_the_prompt_names_is_glanced_at_before_any_code(tmp_path, monkeypatch):
    both = [TOOLS[0], tool("run_python")]

    def actions(*messages, tools=both):
        steps = [step["properties"] for step in step_schema(Request("", tools, messages))["anyOf"]]
        return {step["action"]["const"]: step.get("limit") for step in steps}

    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.csv").touch()
    asked, free = Prompt("Sum up `sales.csv`."), {"read_file": None, "run_python": None, "final_answer": None}
    assert actions(asked) == {"read_file": {"const": 4}, "final_answer": None}
    assert actions(asked, *did("read_file", path="other.txt")) == free
    assert actions(asked, *did("read_file", path="sales.csv"), asked) == free
    assert actions(Prompt("Make new.csv")) == free
    assert "run_python" in actions(asked, tools=both[1:])
    for name in ("a=+1.csv", "last year (2).CSV"):
        (tmp_path / name).touch()
        assert "run_python" not in actions(Prompt(f"The data is in {name}. Sum it up."))


def steps_on_offer(tools, *messages, may_answer=True):
    steps = step_schema(Request("", tools, messages), may_answer=may_answer)["anyOf"]
    return {step["properties"]["action"]["const"]: step["properties"] for step in steps}


def test_the_step_after_a_glance_at_a_table_cannot_page_through_it():
    tools, glanced = [*TOOLS[:2], tool("run_python")], [Prompt("Go"), *did("read_file", path="a.csv", limit=4)]
    assert list(steps_on_offer(tools, *glanced)) == ["run_python", "final_answer"]
    assert "read_file" in steps_on_offer(tools, *glanced, *did("run_python"))
    assert "read_file" in steps_on_offer(tools, Prompt("Go"), *did("read_file", path="a.txt", limit=4))
    assert "read_file" in steps_on_offer(tools[:2], *glanced)


@pytest.mark.parametrize(("prompt", "may_write"), [("Find outliers", False), ("Write sum.py for it", True)])
def test_the_step_after_a_glance_writes_a_file_only_if_a_script_is_wanted(prompt, may_write):
    tools = [TOOLS[0], tool("write_file"), tool("insert_cell")]
    offered = steps_on_offer(tools, Prompt(prompt), *did("read_file", path="a.csv", limit=4))
    assert ("write_file" in offered) == may_write


def test_a_glance_says_to_load_the_file_and_not_to_page_through_it(use, tmp_path):
    (tmp_path / "a.csv").write_text("n\n" + "1\n" * 20)
    glance = ToolResult("1", use("read_file", path="a.csv", limit=4).text)
    asked = [Prompt("Go"), did("read_file", path="a.csv", limit=4)[0], glance]
    text = as_chat(Request("", TOOLS, asked)).messages[-1].text
    assert text.endswith("from its path: a.csv]\n[Work out the whole answer in that same cell, and print it.]")
    assert list(steps_on_offer([TOOLS[0], tool("insert_cell")], *asked)) == ["insert_cell"]
    assert "final_answer" in steps_on_offer(TOOLS, *asked)


def test_a_glance_at_a_table_is_no_ground_for_editing_it():
    tools, glanced = [TOOLS[0], tool("edit_file")], [Prompt("Go"), *did("read_file", path="a.csv", limit=4)]
    assert "edit_file" not in steps_on_offer(tools, *glanced, *did("insert_cell"))
    assert "edit_file" in steps_on_offer(tools, *glanced, *did("read_file", path="a.csv"))


def test_a_model_that_may_not_answer_must_compute():
    assert list(steps_on_offer([*TOOLS, tool("insert_cell")], Prompt("Go"), may_answer=False)) == ["insert_cell"]


def test_a_cell_that_failed_is_mended_before_another_is_added():
    tools = [tool("insert_cell", source=(str, ...)), tool("edit_cell", cell_id=(str, ...), source=(str, ...))]
    failed = [Prompt("Go"), did("insert_cell")[0], ToolResult("1", "Added and ran cell 0a1b.\nKeyError", "failed")]
    mended = [Reply(calls=(ToolCall("2", "edit_cell", {}),)), ToolResult("2", "Changed and ran cell 0a1b.\n7")]

    assert list(steps_on_offer(tools, *failed)) == ["edit_cell", "final_answer"]
    assert steps_on_offer(tools, *failed)["edit_cell"]["cell_id"] == {"const": "0a1b"}
    assert list(steps_on_offer(tools, *failed, *mended)) == ["insert_cell", "final_answer"]
    assert list(steps_on_offer(tools, *failed, Prompt("Something else"))) == ["insert_cell", "final_answer"]


def test_the_cell_tools_results_name_the_cell_as_steering_expects(use):
    cell_id = RAN_CELL.match(use("insert_cell", source="1 / 0").text)[1]
    assert RAN_CELL.match(use("edit_cell", cell_id=cell_id, source="1").text)[1] == cell_id


def test_a_repeated_call_withholds_its_tool_for_one_step():
    twice = [Prompt("Go"), *did("list_files", path="."), *did("list_files", path=".")]
    assert offered(*twice) == ["read_file", "final_answer"]
    assert "list_files" in offered(*twice, *did("read_file", path="a"))
    assert "list_files" in offered(*twice, Prompt("Again"))
    assert "list_files" in offered(*twice[:3], *did("list_files", path="src"))


def test_nested_types_and_an_argument_called_action_fit_in_a_step():
    item = pydantic.create_model("Item", title=(str, ...))
    tasks = tool("tasks", action=(str, ...), items=(list[item], ...))
    keys = step_schema(Request("", [tasks], [Prompt("Go")]))["anyOf"][0]["properties"]
    assert keys["items"]["items"]["required"] == ["title"]
    [call] = as_reply(Reply(json.dumps(dict(zip(keys, ["", "tasks", "read", []], strict=True))))).calls
    assert (call.name, call.arguments) == ("tasks", {"action": "read", "items": []})


@pytest.mark.parametrize("stop", ["cut_off", "done"])
@pytest.mark.parametrize("text", ["", '{"thought": "a', '{"thought": "", "action": "delete_file", "path": "src'])
def test_half_a_step_is_never_a_call(text, stop):
    reply = as_reply(Reply(text, stop=stop))
    assert (reply.text, reply.calls, reply.stop) == ("", (), "cut_off")


def test_half_an_answer_is_kept():
    reply = as_reply(Reply('{"thought": "", "action": "final_answer", "answer": "It is', stop="cut_off"))
    assert (reply.text, reply.stop) == ("It is", "cut_off")


def shown(user, kind):
    return "".join(event.text for event in user.events if isinstance(event, kind))


def test_a_step_streams_as_thinking_and_text_however_it_is_split(user):
    thought, answer = 'Say "hi"', "Line\\one\n🐧 é"
    stream = StepStream(user)
    for character in json.dumps({"thought": thought, "action": "final_answer", "answer": answer}):
        stream.show(TextDelta(character))
    assert (shown(user, ThinkingDelta), shown(user, TextDelta)) == (thought, answer)


def test_a_call_streams_no_json_and_a_retry_starts_over(user):
    stream = StepStream(user)
    stream.show(TextDelta('{"thought": "Hm'))
    stream.show(Notice("Retrying"))
    for character in '{"thought": "Look", "action": "read_file", "path": "a"}':
        stream.show(TextDelta(character))
    assert (shown(user, ThinkingDelta), shown(user, TextDelta)) == ("HmLook", "")
    assert user.events.count(Waiting("Writing a call to read_file")) == 1
