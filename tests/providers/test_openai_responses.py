"""What is particular to OpenAI's Responses API."""

from tests.support.model_server import fails, reply, says


def test_openai_stores_nothing_and_gets_its_items_back(server, chat_with):
    server.script(reply("Looking.", [("list_files", {})]), reply("", thinking="In vain."), says("ok"))
    chat = chat_with("openai")
    chat.send("Look")
    chat.answer("one")
    chat.send("Well?")

    body = server.requests[-1].body
    assert body["store"] is False
    assert [item.get("type") for item in body["input"][1:4]] == ["reasoning", "message", "function_call"]
    assert body["input"][2]["phase"] == "commentary"


def test_a_refusal_part_from_openai_is_the_explanation(server, chat_with, raw_stream):
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    ending = {"type": "response.completed", "response": {"status": "completed"}}
    server.script(raw_stream({"type": "response.output_item.done", "item": item}, ending))
    answer = chat_with("openai").send("Hello")
    assert (answer.stop, answer.text, answer.usage.cost) == ("refused", "I cannot.", None)


def test_a_response_that_fails_for_a_policy_is_a_refusal(server, chat_with, raw_stream):
    error = {"code": "bio_policy", "message": "This was flagged"}
    server.script(raw_stream({"type": "response.failed", "response": {"error": error}}))
    answer = chat_with("openai").send("Hello")
    assert (answer.stop, answer.text) == ("refused", "This was flagged")


def test_the_request_for_summaries_is_dropped_if_it_is_refused(server, chat_with):
    server.script(fails(400, "Your organization must be verified to generate reasoning summaries."), says("ok"))
    assert chat_with("openai").send("Hello").text == "ok"
    assert ["reasoning" in request.body for request in server.requests] == [True, False]
