"""Turns against llama.cpp's own server through `compatible:`, with the default local model's weights."""

import re
import subprocess
import sys

import pytest

from tests.support.kernel import Kernel
from tests.support.model_server import calls, says

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

KEY = "llama-test-3f8a1c9d27"
SERVE = """
import os, sys, xllamacpp

options = xllamacpp.CommonParams()
options.model.path, options.chat_template, key = sys.argv[1:]
options.model_alias, options.api_keys = {"smol"}, [key]
options.hostnames, options.port = ["127.0.0.1"], 0
options.n_ctx, options.n_parallel, options.verbosity = 4096, 1, 1
options.sampling.temp = 0
options.cpuparams.n_threads = options.cpuparams_batch.n_threads = min(4, os.cpu_count())
server = xllamacpp.Server(options)
print(server.listening_address, flush=True)
sys.stdin.read()
os._exit(0)
"""
# llama.cpp learns the form of a call from how the template writes one, and SmolLM3's own template writes none.
TEMPLATE = """\
{% for message in messages %}{{ '<|im_start|>' + ('user' if message.role == 'tool' else message.role) + '\\n' }}
{%- if message.role == 'assistant' %}{{ '<think>\\n\\n</think>\\n' }}{% endif %}
{{- message.content or '' }}
{%- if loop.first and tools %}
{{- '\\n\\nYou may call these functions:\\n<tools>\\n' }}
{%- for tool in tools %}{{ tool | tojson }}{{ '\\n' }}{% endfor %}
{{- '</tools>\\nTo call one, reply with only {"name": NAME, "arguments": OBJECT}' }}
{%- endif %}
{%- for call in message.tool_calls or [] %}
{{- '{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}' }}
{%- endfor %}{{ '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n\\n</think>\\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def llama_url(local_weights):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_WAIT_POLICY", "passive")  # as docs/local-model.md advises for a server of your own
        command = [sys.executable, "-c", SERVE, local_weights, TEMPLATE, KEY]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with server:
        url = server.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:"), "the server did not start"
        yield f"{url}/v1"


@pytest.fixture
def kernel(llama_url, server, tmp_path):
    settings = {
        "IPY_AGENT_MODEL": "compatible:smol",
        "IPY_AGENT_COMPATIBLE_URL": llama_url,
        "IPY_AGENT_COMPATIBLE_KEY": KEY,
        "IPY_AGENT_OLLAMA_URL": server.url,
        "IPY_AGENT_TOOLS": "read_file",
    }
    with Kernel(tmp_path, settings | server.env()) as kernel:
        kernel.run("import os, ipy_agent\n%load_ext ipy_agent")
        yield kernel


@pytest.mark.parametrize("protocol", ["native", "text"])
def test_it_takes_over_a_conversation_calls_a_tool_and_answers_from_the_result(kernel, server, tmp_path, protocol):
    (tmp_path / "dog.txt").write_text("The dog is called Rex.\n")
    (tmp_path / "boat.txt").write_text("The boat is called Marigold.\n")
    # With no earlier call to follow, so small a model invents the file's text.
    server.script(calls("read_file", path="dog.txt"), says("Rex."))
    assert kernel.run("%agent --model anthropic What name is in dog.txt?").ok
    kernel.run(f"ipy_agent.current().tool_protocol = {protocol!r}")

    ran = kernel.run("%agent --max-steps 4 What name is in boat.txt?", timeout=900)

    assert ran.ok, ran.error
    *steps, answer = kernel.value("[message.text for message in ipy_agent.current().history]")
    assert any("The boat is called Marigold" in text for text in steps), ran.text
    assert "Marigold" in answer
    assert '"name"' not in ran.text


def test_its_model_is_listed_and_its_errors_are_explained(kernel):
    kernel.run("ipy_agent.current().model = 'compatible:other'")
    assert "compatible:smol" in kernel.run("%agent /model").text

    assert "4096" in kernel.run("%%agent\n" + "word " * 6000).error

    kernel.run("os.environ['IPY_AGENT_COMPATIBLE_KEY'] = 'not-the-right-key'")
    assert "did not accept the key from IPY_AGENT_COMPATIBLE_KEY" in kernel.run("%agent Hello").error


def test_doctor_live_gets_through_every_step(kernel):
    kernel.run("ipy_agent.current().tool_protocol = 'text'")  # The template above has room for one call in a reply.
    report = kernel.run("%agent /doctor live", answers=["y"], timeout=900).text
    print(report)
    marks = dict(map(reversed, re.findall(r"^(ok|partly|FAILED) +([\w ]+):", report, re.MULTILINE)))
    assert [marks["text"], marks["image"], marks["cache"], marks["interrupt"]] == ["ok", "partly", "ok", "ok"], report
    assert marks["two calls"] != "FAILED", report
    assert KEY not in report
