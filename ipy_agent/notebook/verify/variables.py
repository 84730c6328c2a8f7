"""Comparing the live kernel's variables with the fresh run's, and telling hidden state from harmless differences."""

import ast
import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ipy_agent.core.text import inline_code, joined, shorten, some
from ipy_agent.kernel.analysis import names_in, parse_cell, root_of
from ipy_agent.notebook.verify.chance import ORDER, Chance
from ipy_agent.notebook.verify.diagnosis import CodeCell, Finding, Section
from ipy_agent.notebook.verify.fingerprints import Fingerprint, differing_parts, fingerprints
from ipy_agent.notebook.verify.fresh_kernel import FreshKernel

_MAX_NAMED = 10
_MAX_HISTORY = 2000  # runs


@dataclass(frozen=True)
class LiveKernel:
    """The user's kernel as it was before the fresh run. It holds none of their objects."""

    names: Collection[str]
    fingerprints: Mapping[str, Fingerprint | None]
    history: Sequence[str]  # the source of each cell that it has run, in order

    @classmethod
    def read(cls, variables: Mapping[str, object], history: Sequence[str], cells: Sequence[CodeCell]) -> "LiveKernel":
        """Fingerprint the variables. Call it on the main thread, while none of the user's code runs."""
        sources = [source.strip() for source in history[-_MAX_HISTORY:]]
        return cls(list(variables), fingerprints(variables, _worth_comparing(cells)), sources)


def compare_variables(
    live: LiveKernel, kernel: FreshKernel, cells: Sequence[CodeCell], chance: Chance
) -> Iterator[Finding]:
    """`cells` have all run in `kernel`."""
    names = [name for name, found in live.fingerprints.items() if found]
    fresh = _fresh_fingerprints(kernel, names) if names else {}
    notes: dict[str, list[str]] = {}  # the variables of each note
    for name, here in live.fingerprints.items():
        there = fresh.get(name, {})
        if here is None or there is None:
            notes.setdefault("There was too much data to compare these variables", []).append(name)
        elif not (parts := differing_parts(here, there)):
            continue
        elif (causes := chance.of_names.get(name, set()) - {ORDER}) and not _adds_up(name, parts, live.history, cells):
            notes.setdefault(f"Values that depend on {joined(sorted(causes))}", []).append(name)
        elif excuse := _excuse(live.history, cells, chance.inputs.get(name, {name})):
            notes.setdefault(excuse, []).append(name)
        else:
            yield _difference(name, parts, live.history, cells)
    for text, noted in notes.items():
        yield Finding(Section.NOTES, f"{text}: {some([inline_code(shorten(name)) for name in noted], _MAX_NAMED)}.")


def _worth_comparing(cells: Sequence[CodeCell]) -> list[str]:
    """The names that cells define, except leftovers: a loop's variable, or one that several cells use briefly."""
    cells = [cell for cell in cells if cell.runs]
    defined, leftovers = dict[str, None](), set[str]()
    for cell in cells:
        leftovers |= cell.names.defines & defined.keys()
        defined |= dict.fromkeys(sorted(cell.names.defines))
        for loop in ast.walk(tree) if (tree := parse_cell(cell.code)) else ():
            if isinstance(loop, ast.For):
                leftovers |= {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    leftovers = leftovers.difference(*(cell.names.uses for cell in cells))
    return [name for name in defined if name not in leftovers and not name.startswith("_")]


def _fresh_fingerprints(kernel: FreshKernel, names: list[str]) -> Mapping[str, Fingerprint | None]:
    function = f"__import__('runpy').run_path({str(Path(__file__).with_name('fingerprints.py'))!r})['fingerprints']"
    answer = kernel.evaluate(f"__import__('json').dumps({function}(__import__('builtins').globals(), {names!r}))")
    return json.loads(answer) if answer else dict.fromkeys(names)


def _excuse(history: Sequence[str], cells: Sequence[CodeCell], inputs: set[str]) -> str:
    """Why a difference is no sign of hidden state, if all code that touched `inputs` is cells run once and in order."""

    def touching(sources: Sequence[str]) -> list[str]:
        return [source for source in sources if inputs & ((names := names_in(source)).defines | names.uses)]

    ran, written = touching(history), touching([cell.stored.source.strip() for cell in cells])
    if ran[-len(written) :] == written:
        return (
            "Other values than in a fresh run, though their cells ran once and in order (look for scratch code, "
            "a widget, or a source of data that has changed)"
        )
    remaining = iter(written)
    if all(source in remaining for source in ran):
        return "Some of their cells have not run in this kernel, so these variables differ from a fresh run's"
    return ""


def _adds_up(name: str, parts: list[str], history: Sequence[str], cells: Sequence[CodeCell]) -> bool:
    """Whether a differing part took a step such as `df["a"] *= 2` too often. Chance is no excuse for that."""
    extra = _steps_on(name, history) - _steps_on(name, [cell.stored.source for cell in cells])
    columns = [part.removeprefix("column ").strip("'") for part in parts]
    return any(target == name or column in target.removeprefix(name) for target in extra for column in columns)


def _steps_on(name: str, sources: Sequence[str]) -> Counter[str]:
    """For the variable and each of its items, how often arithmetic has built on its value since it was last set."""
    steps = Counter[str]()
    trees = filter(None, (parse_cell(source) for source in sources if name in source))
    for statement in (each for tree in trees for each in tree.body if isinstance(each, ast.Assign | ast.AugAssign)):
        target, value = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target, statement.value
        if root_of(target) != name:
            continue
        written = ast.unparse(target)
        operands = map(ast.unparse, (value.left, value.right) if isinstance(value, ast.BinOp) else ())
        if isinstance(statement, ast.AugAssign) or written in operands:
            steps[written] += 1
        elif written != name:
            del steps[written]
        elif not any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(value)):
            steps.clear()
    return steps


def _difference(name: str, parts: list[str], history: Sequence[str], cells: Sequence[CodeCell]) -> Finding:
    """The likeliest cause is a cell that builds on the variable's own value, and has run again since it was made."""
    text = f"{inline_code(shorten(name))} in this kernel differs from a fresh run's."
    where = f"differs in: {some(parts, _MAX_NAMED)}" if any(parts) else ""
    writers = [cell for cell in cells if name in cell.names.defines | cell.names.mutates]
    made = [n for n, source in enumerate(history) if name in (names := names_in(source)).defines - names.uses]
    since = history[made[-1] + 1 if made else 0 :]
    for cell in writers:
        source = cell.stored.source.strip()
        if (times := since.count(source)) > sum(other.stored.source.strip() == source for other in writers):
            return Finding(Section.VARIABLES, f"{text} A cell that changes it ran {times} times: {cell}.", where)
    cause = "Cells ran out of order, or code that is no longer in the notebook changed it or its inputs."
    return Finding(Section.VARIABLES, f"{text} {cause} It is last set in {writers[-1]}.", where)
