import random

import pytest

from tests.undo.seeds import seeds

pytestmark = pytest.mark.filterwarnings("ignore")

SETUP = """
import numpy as np, pandas as pd
class Box:
    def __init__(self, content): self.content = content
def stuff(item): l0.append(item)
l0, l1, d0, d1 = [1], [2, [3]], {'k': 1}, {}
a0 = np.arange(6.0); a1 = a0[2:]
f0 = pd.DataFrame({'u': [1.0, None, 3.0], 'v': [4.0, 5.0, 6.0], 'w': list('abc')}); f1 = f0
b0, b1 = Box(l1), Box(a0)
"""
STATEMENTS = """
{l}.append({n}) | {l}.append({any}) | {l}.reverse() | del {l}[:1] | {l} = [{any}] | {l} = {l} | stuff({any})
{d}['k{n}'] = {any} | {d}.clear() | {d} = dict({d}) | {d}.update({d})
{a}[-1] = {n} | {a} += 1 | {a} = {a}[::-1] | {a} = {a} * 2 | {a}.sort()
{f}['c{n}'] = {n} | {f}.iloc[0, 0] = {n} | {f}.dropna(inplace=True) | {f} = {f}.copy() | {f} = {f} | {f} = {f}[:]
{f}.attrs['n'] = {n} | {f}.index.name = 'i{n}' | {f}['v'].array[0] = {n} | {f}.sort_values('v', inplace=True)
{b}.content = {any} | {b} = Box({any}) | {b}.extra = {n} | Box.shared = {n}
new{n} = {any} | globals().pop('new{n}', None)
"""


def statement(rng):
    template = rng.choice(STATEMENTS.strip().replace("\n", " | ").split(" | "))
    code, *rest = template.split("{")
    for piece in rest:
        kind, _, text = piece.partition("}")
        kind = rng.choice("ldafb") if kind == "any" else kind
        code += (str(rng.randrange(5)) if kind == "n" else f"{kind}{rng.randrange(2)}") + text
    return code


def steps(rng):
    return ["\n".join(statement(rng) for _ in range(rng.randint(1, 4))) for _ in range(rng.randint(1, 3))]


@pytest.mark.parametrize("seed", seeds(15, fast=range(4)))
def test_undoing_random_turns_gives_each_start_and_redoing_them_gives_each_end(seed, notebook):
    rng = random.Random(seed)
    pictures = [notebook.run(SETUP).picture()]
    for _ in range(3):
        notebook.turn(*steps(rng))
        pictures.append(notebook.picture())
    for go, expected in ((notebook.undo, pictures[-2::-1]), (notebook.redo, pictures[1:])):
        for picture in expected:
            assert (go().left, notebook.picture()) == ([], picture)


@pytest.mark.parametrize("seed", seeds(15, fast=range(4)))
def test_whatever_the_user_does_after_a_random_turn_redo_brings_it_all_back(seed, notebook):
    rng = random.Random(seed)
    notebook.run(SETUP).turn(*steps(rng))
    notebook.run(steps(rng)[0] + "\nl1.append('mine')")
    end, mine = notebook.picture(), notebook["l1"]
    notebook.undo()
    assert mine[-1] == "mine"
    assert (notebook.redo().left, notebook.picture()) == ([], end)
