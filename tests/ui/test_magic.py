"""The magics in a real kernel: what reaches the model, and loading and unloading."""

import pytest

from tests.support.kernel import Kernel
from tests.support.model_server import says

BODIES = [
    "Why does {n: n*n for n in xs} differ from {'a': 1}? And a lone { here",
    ">>> len(rows)\n0\nWhy is it empty?",
    "In [1]: x\n   ...: y",
    "    indented\n\n    twice",
    "!ls\n%time x\n%agent y\n'''open \\",
    "--mode auto is what?",
]
LINES = [
    "explain $price and {price} in a shell script",
    "what columns are in df?",
    "really??",
    "what's in (this list",
    'say """hi',
    "is x = !ls or y = %time valid # at all?",
    "look in C:\\data\\",
    "¿cuánto 钓 € 👍?",
]


def test_a_prompt_reaches_the_model_as_typed(warm_kernel, server):
    server.always(says("Hello."))
    warm_kernel.run("price = 7")
    cells = [f"%%agent\n{body}" for body in BODIES] + [f"%agent {line}" for line in LINES]
    for cell, prompt in zip(cells, BODIES + LINES, strict=True):
        ran = warm_kernel.run(cell)
        assert ran.ok, ran.error
        assert server.requests[-1].prompts[-1] == prompt


@pytest.mark.parametrize(
    ("cell", "prompts"),
    [
        ("%%agent why?", ["why?"]),
        ("\n%%agent --mode=auto --max-steps 3 first\nsecond\n", ["first\nsecond"]),
        ("# Step 2\n\n  # %%agent old\n%%agent\n# why?\nthis", ["# why?\nthis"]),
        ("%agent -- --help means?", ["--help means?"]),
        ("for _ in 'ab':\n    %agent why?\n", ["why?", "why?"]),
        ("%agent what's (this?\n%agent and :) that?", ["what's (this?", "and :) that?"]),
        ("%%time\n%agent why?", ["why?"]),
        ("text = '''\n%agent why?\n'''\nassert 'get_' not in text", []),
    ],
)
def test_the_magic_is_found_wherever_it_stands(warm_kernel, server, cell, prompts):
    server.always(says("Hello."))
    ran = warm_kernel.run(cell)
    assert ran.ok, ran.error
    assert [request.prompts[-1] for request in server.requests] == prompts


@pytest.mark.parametrize("cell", ["%agent?", "%%agent?"])
def test_a_question_mark_on_the_magic_shows_its_help(warm_kernel, cell):
    [page] = warm_kernel.run(cell).reply["payload"]
    assert "Ask an agent" in page["data"]["text/plain"]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("%agent", "no prompt"),
        ("%%agent", "no prompt"),
        ("%agent --mod auto hi", "no option --mod"),
        ("%agent --mode yolo hi", "no mode called"),
        ("%agent --max-steps none hi", "whole number"),
        ("%%agent --model\nhi", "needs a value"),
    ],
)
def test_a_slip_fails_the_cell_with_one_line(warm_kernel, cell, cause):
    error = warm_kernel.run(cell).error
    assert cause in error
    assert "\n" not in error


@pytest.mark.parametrize("start", ["%%agent\n", "%%agent ", "%agent ", "# a comment\n%agent "])
def test_a_prompt_past_the_limit_is_refused(warm_kernel, server, start):
    assert warm_kernel.run(start + "word " * 200_001).error.startswith("AgentError: The prompt is over 1,000,000")
    assert server.requests == []


def test_loading_is_light_and_unloading_leaves_no_trace(server, tmp_path):
    state = """(
        sorted(name for name in globals() if not name.startswith("_")),
        [len(getattr(get_ipython().input_transformer_manager, kind))
         for kind in ("cleanup_transforms", "line_transforms", "token_transformers")],
        [sorted(magics) for magics in get_ipython().magics_manager.magics.values()].__repr__().count("'agent'"),
        len(get_ipython().prefilter_manager.checkers),
        {event: len(callbacks) for event, callbacks in get_ipython().events.callbacks.items()},
    )"""
    server.always(says("Hello."))
    with Kernel(tmp_path, server.env()) as kernel:
        before = kernel.value(state)
        assert kernel.run("%load_ext ipy_agent").outputs == []
        assert not {"anthropic", "openai", "pydantic"} & kernel.value("set(__import__('sys').modules)")
        loaded = kernel.value(state)
        assert loaded[0] == before[0]
        kernel.run("%agent First.")
        assert kernel.run("%load_ext ipy_agent\n%reload_ext ipy_agent\n%agent Second?").ok
        assert {"First.", "Second?"} <= set(server.requests[-1].prompts)
        assert kernel.value(state) == loaded
        kernel.run("%unload_ext ipy_agent")
        assert kernel.value(state) == before
        assert "not found" in kernel.run("%agent Third.").text
        assert len(server.requests) == 2
