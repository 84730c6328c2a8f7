"""Which figures a conversation gives: in a prompt, in what the model was shown, or as a setting in its code.

What the model only wrote itself is no source, however it comes back: printed, in a variable, or in a summary.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from ipy_agent.core.figures import ROUND, Figure, Numbers, figures_in, numbers_in
from ipy_agent.core.messages import Message, Prompt, Reply, ToolResult
from ipy_agent.kernel.analysis import arguments_of, names_in, parse_cell

_UNCHECKED = re.compile(r"[Nn]o output gives .*")  # as in an objection, or under an earlier answer
_CELL_NAMES = re.compile(r"\b(?:[Cc]ell|id) (?=\d*[a-f]|\d{8}\b)[\da-f-]{8,}|at position \d+ of \d+|\bIn ?\[\d+\]")
_DATE = re.compile(r"\b\d{4}-\d\d-\d\d(?:[ T][\d:]+)?")  # Code that names 02-29 may well count 29 days.
_MAX_CALLS_READ = 50  # the latest calls, whose code is searched for settings and typed numbers
_ONLY_SHOW = {"print", "display", "format", "round", "dict", "DataFrame", "Series", "array", "Markdown", "write"}


class TypedNumbers:
    """The numbers that the model typed into its code, followed into the variables that hold nothing else."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._held: dict[str, set[float]] = {}
        for code in _latest_code(messages):
            names = names_in(code)
            typed = set() if names.uses else {value for value in numbers_in(code) if not _is_round(value)}
            self._held |= dict.fromkeys(names.defines, typed)

    def behind(self, code: str) -> set[float]:
        """Those in `code`, and those in the variables that it names."""
        typed = numbers_in(_DATE.sub("", code))
        return typed.union(*(self._held.get(name, ()) for name in set(re.findall(r"\w+", code))))


def without_source(answer: str, messages: Sequence[Message]) -> list[str]:
    """The figures that the conversation does not give. It does not look in the notebook."""
    figures = figures_in(answer)
    sourced = in_prompts(figures, messages) | seen_by_model(figures, [messages]) | settings_among(figures, messages)
    return [figure.text for figure in figures if figure.text not in sourced]


def in_prompts(figures: Sequence[Figure], messages: Sequence[Message]) -> set[str]:
    """The figures that the user wrote."""
    asked = Numbers(numbers_in("\n".join(message.text for message in messages if isinstance(message, Prompt))))
    return {figure.text for figure in figures if asked.giving(figure)}


def settings_among(figures: Sequence[Figure], messages: Sequence[Message]) -> set[str]:
    """The figures that state the method and no result, as "500 trees" does after `n_estimators=500`."""
    settings = Numbers(value for code in (_latest_code(messages) if figures else ()) for value in _settings_in(code))
    return {figure.text for figure in figures if settings.giving(figure)}


def _settings_in(code: str) -> Iterator[float]:
    """The round numbers that the code computes with, and the whole ones that it passes to a function among others."""
    nodes = list(ast.walk(tree)) if (tree := parse_cell(code)) else []
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    named = {name.id: node.value for node in assignments for name in node.targets if isinstance(name, ast.Name)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name not in _ONLY_SHOW:
                operands = arguments_of(node)
            case ast.Compare(left, _, rest):
                operands = [left, *rest]
            case ast.BinOp(left, _, right):
                operands = [left, right]
            case _:
                continue
        for operand in (named.get(each.id, each) if isinstance(each, ast.Name) else each for each in operands):
            is_plain = isinstance(operand, ast.Constant | ast.UnaryOp | ast.List | ast.Tuple | ast.Dict)
            is_argument = isinstance(node, ast.Call) and len(operands) > 1 and isinstance(operand, ast.Constant)
            constants = [each.value for each in ast.walk(operand) if isinstance(each, ast.Constant)] if is_plain else []
            for value in (each for each in constants if isinstance(each, int | float) and each < 1e300):
                if _is_round(value) or (is_argument and isinstance(value, int)):
                    yield from (value, 1 - value) if 0 < value < 1 else [value]  # The rest, as in an 80% share.


def seen_by_model(figures: Sequence[Figure], conversations: Sequence[Sequence[Message]]) -> set[str]:
    """The figures that the model was shown. The first conversation is its own, and the rest are its subagents'."""
    seen = set[str]()
    for numbers in _shown_to_model(conversations):
        seen |= {figure.text for figure in figures if numbers.giving(figure)}
        if len(seen) == len(figures):
            break
    return seen


def _shown_to_model(conversations: Sequence[Sequence[Message]]) -> Iterator[Numbers]:
    """The numbers in notes, attachments and results, less those that the model's own calls put there.

    They come in batches, from one prompt to the next and the latest first, so that a search can stop early.
    Notes and read_notebook also repeat the model's earlier code and answers, which are no source either.
    """
    for position, messages in enumerate(conversations):
        starts = [n for n, message in enumerate(messages) if isinstance(message, Prompt)]
        typed_numbers = TypedNumbers(messages)
        written = {
            n: numbers_in(f"{each.text}\n{_arguments(each)}")
            for n, each in enumerate(messages)
            if isinstance(each, Reply)
        }
        for start, end in reversed(list(zip(starts, [*starts[1:], len(messages)], strict=False))):
            found, typed, tools = set[float](), set[float](), dict[str, str]()
            earlier = set[float]().union(*(numbers for n, numbers in written.items() if n < start))
            for message in messages[start:end]:
                if isinstance(message, Reply):
                    typed |= typed_numbers.behind(_arguments(message))
                    tools = {call.id: call.name for call in message.calls}
                elif isinstance(message, ToolResult):
                    if (tool := tools.get(message.call_id)) != "delegate":
                        found |= _results_in(message.text, typed | earlier if tool == "read_notebook" else typed)
                elif not position:
                    found |= _results_in(message.context, earlier)
            yield Numbers(found)


def _results_in(text: str, typed: set[float]) -> set[float]:
    """The numbers in `text`, less those that are typed, that it calls unchecked, or that only name a cell."""
    return numbers_in(_CELL_NAMES.sub("", text), typed | numbers_in(" ".join(_UNCHECKED.findall(text))))


def _arguments(reply: Reply) -> str:
    return "\n".join(str(value) for call in reply.calls for value in call.arguments.values())


def _latest_code(messages: Sequence[Message]) -> list[str]:
    calls = [call for message in messages if isinstance(message, Reply) for call in message.calls]
    code = (call.arguments.get("source") or call.arguments.get("code") for call in calls[-_MAX_CALLS_READ:])
    return [each for each in code if isinstance(each, str)]


def _is_round(value: float) -> bool:
    return float(f"{value:.{ROUND}g}") == value
