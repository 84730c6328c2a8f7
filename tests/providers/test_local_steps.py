"""The local model's calls and answers travel as steps of JSON, of which the user sees nothing."""

import json
from dataclasses import replace

import pydantic
import pytest

from ipy_agent.core.events import Waiting
from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult
from tests.providers.helpers import actions_in, final_answer, tool
from tests.support.model_server import ends_early, reply, says

TOOLS = [
    tool("read_file", "Read a file,\ne.g. a.csv. Long ones are cut.", path=(str, ...), limit=(int, 9)),
    tool("list_files", path=(str, ".")),
]
GO = Prompt("Go")


def test_a_tool_is_described_by_its_first_sentence_and_required_arguments(local):
    system = local.sent(TOOLS, GO, system="Be brief.").system
    assert system.startswith("Be brief.\n")
    assert "\n- read_file(path): Read a file, e.g. a.csv.\n- list_files(path): Do it.\n" in system


def test_a_reply_is_short_repeatable_and_free(local):
    assert local.step(TOOLS, [GO]).usage.cost == 0
    body = local.server.requests[0].body
    assert (body["max_tokens"], body["temperature"]) == (1024, 0)


def test_scripts_are_explained_only_when_the_tools_for_them_are_on_offer(local):
    tools = [tool("run_python"), tool("run_command"), tool("write_file")]
    assert "script" in local.sent(tools, GO).system
    assert "script" not in local.sent(tools[:2], GO).system


def test_a_step_goes_back_to_the_model_exactly_as_it_was_written(local):
    step, prompt = '{"thought": "Voilà", "action": "read_file","path": "a.txt"}', Prompt("Look", context="x = 1")
    first = local.step(TOOLS, [prompt], says(step))
    [call] = first.calls
    assert (first.text, call.name, call.arguments) == ("", "read_file", {"path": "a.txt"})

    sent = local.sent(TOOLS, prompt, first, ToolResult(call.id, "No such file", "failed"))
    assert "tools" not in sent.body
    assert (sent.prompts, sent.replies) == (["x = 1\n\nLook", "Error:\nNo such file"], [step])


def test_a_reply_changed_since_it_was_written_goes_back_changed(local):
    answer = local.step(TOOLS, [GO], final_answer("hunter2"))
    sent = local.sent(TOOLS, GO, replace(answer, text="[hidden]"), GO)
    assert json.loads(sent.replies[0])["answer"] == "[hidden]"


def test_another_models_history_becomes_alternating_turns(local):
    calls = (ToolCall("1", "read_file", {"path": "a"}), ToolCall("2", "read_file", {"path": "b"}))
    results = [ToolResult("1", "A"), ToolResult("2", "B")]

    sent = local.sent(TOOLS, GO, Reply("Both.", calls), *results, Prompt("Stop"), Reply("Stopped."), GO)

    assert [message["role"] for message in sent.body["messages"][1:]] == ["user", "assistant"] * 2 + ["user"]
    assert [json.loads(line)["path"] for line in sent.replies[0].splitlines()] == ["a", "b"]
    assert sent.prompts[1] == "Result:\nA\n\nResult:\nB\n\nStop"
    assert json.loads(sent.replies[1])["answer"] == "Stopped."


def test_without_tools_it_is_plain_chat(local):
    answer = local.step((), [Prompt("Hi"), Reply("Hello."), GO], says("In short."), system="Summarise.")
    [sent] = local.server.requests
    assert (sent.system, sent.prompts, sent.replies) == ("Summarise.", ["Hi", "Go"], ["Hello."])
    assert (sent.body["response_format"], answer.text) == ({"type": "text"}, "In short.")


def test_nested_types_and_an_argument_called_action_fit_in_a_step(local):
    item = pydantic.create_model("Item", title=(str, ...))
    tasks = tool("tasks", action=(str, ...), items=(list[item], ...))

    def fill_in_the_schema(request):
        return says(json.dumps(dict(zip(actions_in(request)["tasks"], ["", "tasks", "read", []], strict=True))))

    [call] = local.step([tasks], [GO], fill_in_the_schema).calls

    assert actions_in(local.server.requests[0])["tasks"]["items"]["items"]["required"] == ["title"]
    assert (call.name, call.arguments) == ("tasks", {"action": "read", "items": []})


@pytest.mark.parametrize("ending", [{"stop": "max_tokens"}, {}])
@pytest.mark.parametrize("text", ["", '{"thought": "a', '{"thought": "", "action": "delete_file", "path": "src'])
def test_half_a_step_is_never_a_call(local, text, ending):
    half = local.step(TOOLS, [GO], reply(text, **ending))
    assert (half.text, half.calls, half.stop) == ("", (), "cut_off")


def test_half_an_answer_is_kept(local):
    half = local.step(
        TOOLS, [GO], reply('{"thought": "", "action": "final_answer", "answer": "It is', stop="max_tokens")
    )
    assert (half.text, half.stop) == ("It is", "cut_off")


def test_a_step_streams_as_thinking_and_text_however_it_is_split(local, raw_stream):
    thought, answer = 'Say "hi"', "Line\\one\n🐧 é"
    chunks = [{"choices": [{"delta": {"content": letter}}]} for letter in json.dumps(final_answer(answer, thought))]
    local.step(TOOLS, [GO], raw_stream(*chunks, {"choices": [{"finish_reason": "stop"}]}))
    assert (local.screen.thinking, local.screen.text) == (thought, answer)


@pytest.mark.usefixtures("quick_retries")
def test_a_call_streams_no_json_and_a_retry_starts_over(local):
    step = {"thought": "Look", "action": "read_file", "path": "a"}
    local.step(TOOLS, [GO], ends_early(says('{"thought": "Hm')), step)
    assert (local.screen.thinking, local.screen.text) == ("HmLook", "")
    assert local.screen.events.count(Waiting("Writing a call to read_file")) == 1
