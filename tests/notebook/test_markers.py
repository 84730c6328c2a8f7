"""Tables for the rules that rewrite a prompt's cell. `tests/browser` shows the same in a real notebook."""

import pytest

from ipy_agent.notebook.markers import commented, prompt_in


@pytest.mark.parametrize(
    ("source", "command", "expected"),
    [
        ("%agent -- /undo", "undo", "# %agent -- /undo"),
        ("%agent --model 'local:a b.gguf' /retry", "retry", "# %agent --model 'local:a b.gguf' /retry"),
        (
            "if x:\n    %agent /undo 2\n%agent Why /undo?",
            "undo",
            "if x:\n    pass  # %agent /undo 2\n%agent Why /undo?",
        ),
        ("%agent /setkey groq KEY\nx = 1", "setkey", "# %agent /setkey\nx = 1"),
        ("%%agent\n/setkey groq\nKEY", "setkey", "# %%agent\n# /setkey"),
    ],
)
def test_a_command_that_has_acted_is_commented_out_without_its_key(source, command, expected):
    assert commented(source, command) == expected


def test_a_prompt_cell_is_told_from_code():
    assert [prompt_in(source) for source in ("%%agent\nhi", "%agent hi", "agent = 1", "%agents")] == [
        "hi",
        "hi",
        "",
        "",
    ]
