"""Both kinds of error of the check on an answer's figures, on the model-labelled answers in `answers/`."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from ipy_agent.core.messages import Prompt, Reply, ToolCall, ToolResult
from ipy_agent.figure_sources import without_source

FOLDER = Path(__file__).with_name("answers")


def cases(half: str) -> list[dict]:
    """Each has a `prompt`, the `code` that ran, its `outputs`, the `answer`, and the figures that were `invented`."""
    return [json.loads(line) for line in (FOLDER / f"{half}.jsonl").read_text("utf-8").splitlines()]


def unchecked(case: dict) -> list[str]:
    call = ToolCall("1", "insert_cell", {"source": case["code"]})
    messages = [Prompt(case["prompt"]), Reply(calls=(call,)), *(ToolResult("1", text) for text in case["outputs"])]
    return without_source(case["answer"], messages)


def errors(half: str) -> tuple[list[bool], list[bool]]:
    """For each honest answer, whether it is sent back; and for each invented figure, whether it is caught."""
    found = [(case["invented"], unchecked(case)) for case in cases(half)]
    sent_back = [bool(texts) for invented, texts in found if not invented]
    caught = [any(text in label for text in texts) for invented, texts in found for label in invented]
    return sent_back, caught


def answer_figures() -> Iterator[Row]:
    for half in ("development", "held_out"):
        sent_back, caught = errors(half)
        yield Row(
            f"{half}: honest answers sent back",
            sum(sent_back),
            f"{{:.0f}} of {len(sent_back)}",
            at_most=len(sent_back) // 10,
        )
        yield Row(
            f"{half}: invented figures caught",
            sum(caught),
            f"{{:.0f}} of {len(caught)}",
            at_least=math.ceil(len(caught) * 0.9),
        )
