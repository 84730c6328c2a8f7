"""The same scenarios over every wire format, each provider's own rules, and the text protocol."""

import gc
import json
import re
from dataclasses import replace
from types import AsyncGeneratorType

import pytest

from ipy_agent.core.errors import AgentError, ContextOverflow
from ipy_agent.core.events import Waiting
from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult
from ipy_agent.core.model import ToolSpec
from tests.providers.helpers import Screen, png
from tests.support.model_server import drops, ends_early, fails, hangs, reply, says

MODELS = {
    "messages": "anthropic:claude-opus-5-6",
    "responses": "openai:gpt-6.2-sol",
    "chat": "compatible:any",
    "text": "compatible:any",
}
QUIRKY = ["gemini:gemini-3.8-flash", "compatible:mistral-small", "compatible:deepseek-chat"]
READ_A = ("read_file", {"path": "a.txt"})


class Wire:
    """Hides the one difference that a script must know of: whether calls and results are written as text."""

    def __init__(self, name, server, chat):
        self.is_text, self.server, self.chat = name == "text", server, chat

    def calling(self, *calls, text="", **options):
        if not self.is_text:
            return reply(text, calls, **options)
        written = [(name, value if isinstance(value, str) else json.dumps(value)) for name, value in calls]
        tags = [f'<tool_call>{{"name": "{name}", "input": {value}}}</tool_call>' for name, value in written]
        return reply(text + "".join(tags), **options)

    def results(self):
        request = self.server.requests[-1]
        if not self.is_text:
            return [(result.text, result.is_error) for result in request.results]
        blocks = re.findall(r'status="(\w+)">\n(.*?)\n</tool_result>', "".join(request.prompts), re.DOTALL)
        return [(text, status == "error") for status, text in blocks]


@pytest.fixture(params=MODELS)
def wire(request, server, chat_with):
    protocol = "text" if request.param == "text" else "native"
    return Wire(request.param, server, chat_with(MODELS[request.param], tool_protocol=protocol))


@pytest.fixture
def chat(wire):
    return wire.chat


def test_text_and_thinking_are_streamed_and_counted(server, chat):
    text = "Three penguins, 🐧, and a great many more words than fit in one chunk of the stream."
    server.script(says(text, thinking="Let me count them."))

    answer = chat.send("How many?")

    assert (answer.text, answer.calls, answer.stop, answer.model) == (
        text,
        (),
        "done",
        chat.model.profile.name,
    )
    assert (chat.screen.text, chat.screen.thinking) == (text, "Let me count them.")
    assert answer.usage.input_tokens == len(server.requests[0].raw) // 4
    assert answer.usage.output_tokens > 0


def test_a_prompt_arrives_as_typed_after_its_context(server, chat):
    server.script(says("ok"))
    chat.send(Prompt("  {x} $y\n>>> z?\n", context="df is a table"), Prompt("", context="Go on."), "More")

    assert server.requests[0].prompts == ["df is a table", "  {x} $y\n>>> z?\n", "Go on.", "More"]
    assert server.requests[0].system.startswith("Be brief.")


def test_several_calls_are_answered_in_order(server, wire, chat):
    server.script(wire.calling(READ_A, ("list_files", {}), text="Looking."), says("Done."))

    first = chat.send("Look")
    chat.send(ToolResult(first.calls[0].id, "alpha"), ToolResult(first.calls[1].id, "no", "declined"))

    assert [(call.name, call.arguments) for call in first.calls] == [READ_A, ("list_files", {})]
    assert (first.text, chat.screen.text) == ("Looking.", "Looking.Done.")
    assert any(event.label.startswith("Writing") for event in chat.screen.of(Waiting))
    assert wire.results() == [("alpha", False), ("no", True)]


def test_broken_arguments_become_a_problem_and_history_stays_valid(server, wire, chat):
    server.script(wire.calling(("read_file", '{"path": a.txt}'), ("read file!", {})), says("Sorry."))

    broken, _ = chat.send("Read").calls

    assert (broken.name, broken.arguments) == ("read_file", {})
    assert "JSON" in broken.problem
    assert chat.answer("bad JSON", "no such tool", status="failed").text == "Sorry."


def test_a_cut_off_reply_holds_no_call(server, wire, chat):
    server.script(wire.calling(READ_A, text="First this.", stop="max_tokens"), says("Shorter."))

    answer = chat.send("Read")

    assert (answer.stop, answer.calls, answer.text) == ("cut_off", (), "First this.")
    assert chat.send("Go on").text == "Shorter."


def test_a_refusal_holds_no_call(server, wire, chat):
    server.script(wire.calling(READ_A, stop="refusal"))
    answer = chat.send("Read")
    assert (answer.stop, answer.calls) == ("refused", ())


def test_an_unknown_stop_reason_is_shown(server, chat):
    server.script(reply("Well", stop="server_whim"))
    with pytest.raises(AgentError, match="server_whim"):
        chat.send("Hello")


def test_empty_and_undecodable_text_does_not_spoil_the_history(server, wire, chat):
    server.script(reply(" \n", thinking="Hm."), wire.calling(READ_A, READ_A), says("Fine."))

    assert chat.send("Hello").text == ""
    chat.send(Prompt(" "))
    chat.answer("", "caf\udce9.txt", status="failed")

    assert wire.results() == [("(no output)", True), ("caf?.txt", True)]


def test_images_reach_the_model(server, wire, chat):
    plot, photo = png(5), png(6)
    server.script(wire.calling(READ_A), says("A plot."))

    chat.send(Prompt("See", images=(photo,)))
    chat.answer("plotted", images=(plot,))

    assert [image.base64 for image in server.requests[-1].images] == [photo.base64, plot.base64]
    assert wire.is_text or server.requests[-1].results[0].images[0].base64 == plot.base64


@pytest.mark.parametrize("breaks", [drops, ends_early])
def test_an_unfinished_stream_is_retried_and_its_call_is_lost(server, wire, chat, breaks):
    server.script(breaks(wire.calling(READ_A, text="Start " * 20)), says("Whole."))

    answer = chat.send("Read")

    assert (answer.text, answer.calls) == ("Whole.", ())
    assert chat.screen.text.endswith("Whole.")
    assert len(chat.screen.warnings) == 1


def test_passing_errors_are_retried_in_sight(server, chat):
    server.script(fails(529), fails(200), fails(429, headers={"retry-after": "0"}), says("At last."))

    assert chat.send("Hello").text == "At last."
    assert [text[-17:] for text in chat.screen.warnings] == [f"(attempt {n} of 6)." for n in (2, 3, 4)]


def test_an_overflow_is_its_own_error(server, chat):
    server.window = 4000
    with pytest.raises(ContextOverflow, match="too long"):
        chat.send("word " * 1000)
    assert len(server.requests) == 1


def test_a_stop_drops_the_connection_and_the_model_still_works(server, chat):
    server.script(hangs(), says("Back."))
    chat.screen = Screen(stop_when=lambda _: server.hanging.is_set())

    with pytest.raises(KeyboardInterrupt):
        chat.send("Hello")

    assert server.abandoned.wait(30)
    assert chat.send("Again").text == "Back."


def test_a_stream_that_is_left_early_leaves_nothing_for_the_collector(server, chat):
    def suspended():
        return {found for found in gc.get_objects() if type(found) is AsyncGeneratorType and found.ag_frame}

    server.script(fails(200, "Overloaded", "overloaded_error"), says("Back."))
    gc.disable()
    try:
        before = suspended()
        assert chat.send("Hello").text == "Back."
        assert not suspended() - before
    finally:
        gc.enable()


def test_history_survives_every_kind_of_change(server, wire, chat):
    server.always(wire.calling(READ_A, thinking="Reading it.", text="On it."))
    chat.send("Read")
    chat.answer("one")

    chat.system = "Be thorough."
    chat.answer("two")
    chat.tools = [*chat.tools, ToolSpec("stock", "Count stock.", {"type": "object"})]
    chat.answer("three")
    del chat.history[-2:]
    chat.answer("three again", then=["And this"])
    chat.history[2] = replace(chat.history[2], text="[shortened]")
    chat.answer("four")
    chat.history[:3] = [Prompt("", context="A summary.")]
    chat.system = "Be brief."
    chat.answer("five")

    assert [text for text, _ in wire.results()] == ["two", "three again", "four", "five"]
    assert not chat.screen.warnings


def test_an_edited_reply_is_sent_as_edited(server, wire, chat):
    server.script(wire.calling(READ_A, thinking="Hm.", text="It is hunter2."), says("ok"))
    chat.send("Read")
    chat.history[-1] = replace(chat.history[-1], text="It is [masked].")
    chat.answer("one")
    assert "hunter2" not in server.requests[-1].raw
    assert "[masked]" in server.requests[-1].raw


def test_a_conversation_moves_between_all_providers(server, chat_with):
    server.always(reply("On it.", [READ_A, READ_A], thinking="Hm."))
    odd_ids = ["functions.read_file:0", "x" * 100, "0", "0"]
    history = [Prompt("Read"), Reply(calls=tuple(ToolCall(call_id, *READ_A) for call_id in odd_ids))]
    names = [*list(MODELS.values())[:3], *QUIRKY, "anthropic:claude-haiku-4-5", "openai:gpt-6-luna"]

    for chat in [chat_with(name) for name in names] * 2:
        chat.history = history
        chat.answer(*["text"] * len(history[-1].calls), then=["Next"])
        history[-1] = replace(history[-1], native=json.loads(json.dumps(history[-1].native)))
        assert not chat.screen.warnings

    assert len(server.requests[-1].results) == 4 + 2 * (2 * len(names) - 1)
