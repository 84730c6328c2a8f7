"""Random programs, run by hand in one kernel and through the agent in another."""

import random
import re

import pytest

from tests.support.environments import CHECKOUT
from tests.support.kernel import Kernel
from tests.support.model_server import calls, says
from tests.undo.programs import LARGE, SETUP, SMALL, STREAM_NAMES, STREAMS, cells
from tests.undo.seeds import seeds

YES = ["y"] * 20


@pytest.fixture(scope="module")
def plain_kernel(tmp_path_factory):
    """It never loads the extension."""
    folder = tmp_path_factory.mktemp("plain")
    with Kernel(folder, {"IPYTHONDIR": str(folder / "ipython")}) as running:
        yield running


def start(kernel, folder, rows):
    folder.mkdir(exist_ok=True)
    enter = f"import os, sys; os.chdir({str(folder)!r}); sys.path.append({str(CHECKOUT)!r}); import tests.undo.programs"
    ran = kernel.run(f"{enter}; sys.path.pop()\n%reset -f\n{SETUP.replace('ROWS', str(rows))}\n{STREAMS}")
    assert ran.ok, ran.error


def look(kernel):
    return kernel.value("__import__('sys').modules['tests.undo.programs'].look()")


def differing(one, other):
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


class Pair:
    """The two kernels. After whatever both have run, it checks that they agree."""

    def __init__(self, plain, assisted, server):
        self.plain, self.assisted, self.server = plain, assisted, server

    def agree(self):
        state = look(self.assisted)
        assert not differing(state, look(self.plain))
        return state

    def by_hand(self, program):
        print("# By hand", *program, sep="\n\n")
        for cell in program:
            assert self.plain.run(cell).ok == self.assisted.run(cell).ok, cell
        return self.agree()

    def turn(self, program):
        print("# A turn", *program, sep="\n\n")
        self.server.script(*(calls("insert_cell", source=cell) for cell in program), says("Done."))
        ran = self.assisted.run(f"%agent Turn {len(self.server.requests)}.", YES)
        assert ran.ok, ran.error
        for cell, result in zip(program, self.server.requests[-1].results[-len(program) :], strict=True):
            expected = self.plain.run(cell)
            printed = "".join(output["text"] for output in expected.outputs if output.get("name") == "stdout")
            assert result.is_error != expected.ok, (cell, result.text)
            assert all(line in result.text for line in printed.splitlines())
        return self.agree()

    def go(self, command, expected):
        """Only a stream may fail to come back, and then the report names it."""
        ran = self.assisted.run(f"%agent {command}", YES)
        assert ran.ok, ran.error
        named = set(re.findall(r"Not restored:\W*(\w+)", ran.text))
        assert differing(look(self.assisted), expected) <= named <= STREAM_NAMES, ran.text


@pytest.mark.parametrize("seed", seeds(60, fast=(1, 2)))
def test_a_program_gives_what_it_gives_by_hand_and_undo_takes_it_back(
    seed, plain_kernel, warm_kernel, server, tmp_path, tmp_path_factory
):
    rng, pair = random.Random(seed), Pair(plain_kernel, warm_kernel, server)
    rows = LARGE if seed % 5 == 2 else SMALL
    start(plain_kernel, tmp_path_factory.mktemp("by_hand"), rows)
    start(warm_kernel, tmp_path, rows)
    first, users, last = cells(rng), cells(rng), cells(rng)
    pair.turn(first)
    before = pair.by_hand(users)
    after = pair.turn(last)
    pair.go("/undo", before)
    if seed % 2:
        warm_kernel.run("%agent /redo", YES)
        assert differing(look(warm_kernel), after) <= STREAM_NAMES
        warm_kernel.run("%agent /undo", YES)
        assert differing(look(warm_kernel), before) <= STREAM_NAMES

    # What shares memory with what does not show in a look, but in how the kernel goes on.
    start(plain_kernel, tmp_path_factory.mktemp("by_hand"), rows)
    for cell in first + users:
        plain_kernel.run(cell)
    pair.by_hand([STREAMS, *cells(rng), *cells(rng)])
