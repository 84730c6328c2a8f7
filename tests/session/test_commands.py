import json

import pytest

from tests.support.kernel import Kernel
from tests.support.model_server import calls, fails, says

CANARY = "fake-canary-3333"


def test_help_lists_the_commands(warm_kernel):
    text = warm_kernel.run("%agent /help").text
    assert all(f"`/{name}" in text for name in ("help", "history", "reset", "model", "mode", "setkey", "doctor"))


def test_history_shows_the_conversation_and_reset_forgets_only_that(warm_kernel, server):
    server.script(calls("read_file", path="gone.txt"), says("It is gone."), says("Hello."))
    warm_kernel.run("kept = 1\n%agent Read it.")
    text = warm_kernel.run("%agent /history").text
    assert text.index("Read it.") < text.index("gone.txt") < text.index("failed") < text.index("It is gone.")
    warm_kernel.run("%agent /reset")
    assert "empty" in warm_kernel.run("%%agent\n/history").text
    warm_kernel.run("%agent Hi.")
    assert "Read it." not in server.requests[-1].prompts
    assert warm_kernel.value("kept") == 1


def test_model_switches_and_the_conversation_carries_on(warm_kernel, server):
    server.always(says("Hello.", thinking="Hm."))
    warm_kernel.run("%agent First.")
    warm_kernel.run("%agent /model anthropic:claude-haiku-4-5")
    assert "The model is `anthropic:claude-haiku-4-5`" in warm_kernel.run("%agent /model").text
    warm_kernel.run("%agent Second.")
    assert server.requests[-1].body["model"] == "claude-haiku-4-5"
    assert "First." in server.requests[-1].prompts


def test_mode_switches_and_withdraws_always(warm_kernel, server):
    for name in "abc":
        server.script(calls("write_file", path=name, content=""), says("Done."))
    assert len(warm_kernel.run("%agent Go.", answers=["a"]).questions) == 1
    warm_kernel.run("%agent /mode ask")
    assert len(warm_kernel.run("%agent Go.", answers=["y"]).questions) == 1
    warm_kernel.run("%agent /mode edits")
    assert "● | `edits`" in warm_kernel.run("%agent /mode").text
    assert warm_kernel.run("%agent Go.").ok


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("/mode yolo", "read-only"),
        ("/model nobody:x", "anthropic"),
        ("/reset the counter", "leave out the slash"),
        ("/setkey antropic", "anthropic"),
        ("/setkey", "ANTHROPIC_API_KEY"),
    ],
)
def test_a_command_that_cannot_act_says_what_would_work(warm_kernel, line, advice):
    error = warm_kernel.run(f"%agent {line}").error
    assert error.startswith("AgentError")
    assert advice in error


def test_a_path_is_a_prompt(warm_kernel, server):
    server.script(says("Hello."))
    warm_kernel.run("%agent /model/a.csv looks odd")
    assert server.requests[0].prompts[-1] == "/model/a.csv looks odd"


def test_doctor_reports_the_set_up_and_what_is_wrong_without_a_request(warm_kernel, server, tmp_path):
    text = warm_kernel.run("%agent /doctor").text
    assert "✓ **Model" in text
    assert str(tmp_path) in text
    assert server.env()["ANTHROPIC_API_KEY"] not in text
    warm_kernel.run("%agent /model anthropic:claude-haiku-4-5\n%env ANTHROPIC_API_KEY=")
    text = warm_kernel.run("%agent /doctor").text
    assert "✗ **Model" in text
    assert "/setkey" in text
    assert not server.requests


def test_a_key_is_asked_without_echo_and_stays_out_of_the_notebook_when_quoted_back(warm_kernel, server):
    entered = warm_kernel.run("%agent /setkey", answers=[CANARY])
    assert entered.questions[0][0]["password"]
    server.script(fails(401, f"invalid x-api-key: {CANARY}", "authentication_error"))
    refused = warm_kernel.run("%agent Hi.")
    assert CANARY in str(server.requests[0].headers)
    assert "/setkey" in refused.error
    afterwards = [warm_kernel.run(code) for code in ("%tb", "%history", "%agent /history", "%agent /doctor")]
    for ran in (entered, refused, *afterwards):
        assert CANARY not in json.dumps([ran.messages, ran.reply], default=str)


def test_a_key_on_the_line_is_saved_privately_for_later_kernels_with_a_warning(
    warm_kernel, server, tmp_path, private_home
):
    assert "now hold your key" in warm_kernel.run("%agent /setkey fake-key-4444").text
    [file] = private_home.rglob("keys.json")
    assert file.stat().st_mode & 0o777 == 0o600
    server.script(says("Hello."))
    with Kernel(tmp_path, {"ANTHROPIC_BASE_URL": server.url}) as later:
        assert later.run("%load_ext ipy_agent\n%agent Hi.").ok
    assert "fake-key-4444" in str(server.requests[0].headers)
