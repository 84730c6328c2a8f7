"""Random programs over one set of variables and files, and a look at all that they can change."""

import io
import random
import re
import sys
import types
import zlib
from pathlib import Path

from tests.undo.mutations import picture

# Undo copies small frames, and leaves large ones to pandas's copy-on-write.
SMALL, LARGE = 6, 400_000

# A variable's first letter says what it is, and it stays that whatever is assigned to it.
SETUP = """
import collections, os, random
import numpy as np, pandas as pd, polars as pl
random.seed(1); np.random.seed(2)
class Box:
    def __init__(self, content): self.content, self.count = content, 0
    def bump(self): self.count += 1
def stuff(item): l0.append(item)
def scale(array): array *= 2
def renumber():
    global n0
    n0 += 1
n0, n1 = 0, 1
l0, l1, d0, d1 = [1], [2, [3]], {'k': [1]}, collections.defaultdict(list)
s0, s1 = {1, 2}, set()
a0 = np.arange(ROWS * 1.0); a1 = a0[2:]
m0 = np.arange(ROWS * 2.0).reshape(-1, 2); m1 = np.ones((3, 2))
f0 = pd.DataFrame({'u': np.where(a0 == 1, np.nan, a0), 'v': -a0, 'w': a0 % 3, 'k': np.arange(ROWS) % 2})
f1 = pd.DataFrame(m0, columns=['u', 'v'], copy=False)
c0 = f0['v']; c1 = pd.Series([3.0, None, 1.0])
o0 = pd.DataFrame({'cell': [[1], [2]], 'text': ['p', 'q']}); o1 = o0
p0 = pl.DataFrame({'u': [1.0, 2.0, 3.0], 'v': [6, 5, 4]}); p1 = p0.clone()
b0, b1 = Box(l1), Box(a0)
r0, r1 = np.random.default_rng(3), np.random.RandomState(4)
q0, q1 = random.Random(5), random.Random(6)
for name in ('t0.txt', 't1.txt', 'source.txt'):
    with open(name, 'w') as file: file.write('one\\ntwo\\nthree\\n')
del name, file
"""
# What undo cannot wind back, and so has to name.
STREAMS = "g0, g1, h0 = (i for i in range(99)), iter(list(range(99))), open('source.txt')"
STREAM_NAMES = {"g0", "g1", "h0"}

# <l> stands for l0 or l1, <#> for a digit, and <*> for a variable of several kinds.
STATEMENTS = {
    "containers": """
        <l>.append(<#>) ¦ <l>.append(<*>) ¦ <l>.reverse() ¦ del <l>[:1] ¦ <l> += [<#>] ¦ <l> = [<*>] ¦ stuff(<*>)
        <d>['k<#>'] = <*> ¦ <d>.pop('k<#>', None) ¦ <d>.update(<d>) ¦ <d>.setdefault('k', []).append(<#>)
        <n> = len(<d>['k']) ¦ <d>['k'].append(<#>) ¦ <d> = <d>.copy() ¦ <s>.add(<#>) ¦ <s> ^= {1, <#>} ¦ <s> = <s> | <s>
        <b>.content = <*> ¦ <b> = Box(<*>) ¦ <b>.bump() ¦ Box.shared = <#> ¦ renumber() ¦ <n> += len(<l>)
    """,
    "aliases": """
        <l> = <l> ¦ <d> = <d> ¦ <a> = <a> ¦ <f> = <f> ¦ <p> = <p> ¦ <b> = <b> ¦ <c> = <c> ¦ l0, l1 = l1, l0
        new<#> = <*> ¦ globals().pop('new<#>', None) ¦ for part in (<l>, <l>): part.append(<#>)
        <d>['k'] = <l>; <d>['k'].append(<#>) ¦ <l>.append(<a>); <l>[-1][0] = <#> ¦ <b>.content = <l>; <b>.content += [1]
        <o>.at[0, 'cell'] = <l>; <o>.at[0, 'cell'].append(<#>) ¦ <o>['cell'][1].append(<#>)
    """,
    "numpy": """
        <a>[-1] = <#> ¦ <a> += 1 ¦ <a> = <a>[::-1] ¦ <a> = <a> * 2 ¦ <a>.sort() ¦ scale(<a>) ¦ <a> = <m>[:, 0]
        np.add(<a>[:2], 1, out=<a>[:2]) ¦ np.copyto(dst=<a>, src=<#>) ¦ np.put(<a>, 0, <#>) ¦ <m>[0] = <#>
        <m>.T[1] -= 1 ¦ <m> = <m>.copy() ¦ <n> = int(<a>[0]) ¦ print(<a>[:2], <m>.shape)
    """,
    "pandas": """
        <f>['c<#>'] = <#> ¦ <f>['u'] = <f>['v'] * 2 ¦ <f>['v'] += 1 ¦ <f>.iloc[0, 0] = <#> ¦ <f>.dropna(inplace=True)
        <f>.loc[<f>.v < 2, 'u'] = <#> ¦ <f>.fillna(0, inplace=True) ¦ <f>.sort_values('v', inplace=True)
        <f> = <f>.copy() ¦ <f> = <f>[:] ¦ <f> = <f>.reset_index(drop=True) ¦ <f> = <f>.assign(z=<#>) ¦ del <f>['c<#>']
        <f>.attrs['n'] = <#> ¦ <f>.index.name = 'i<#>' ¦ <f>['v'].array[0] = <#> ¦ <f>.insert(0, 'c<#>', 1.0)
        <f> = pd.DataFrame(<m>, columns=['u', 'v'], copy=False) ¦ <a> = <f>['v'].to_numpy() ¦ <c> = <f>['u']
        <c>.iloc[0] = <#> ¦ <c> *= 2 ¦ <c>.name = 'c<#>' ¦ <o>.loc[1, 'text'] = 't<#>' ¦ print(<f>.shape, <c>.sum())
    """,
    "polars": """
        <p>[0, 'v'] = <#> ¦ <p> = <p>.with_columns(c<#>=pl.col('v') + 1) ¦ <p> = <p>.sort('v') ¦ <p> = <p>.clone()
        <p>.extend(<p>.head(1)) ¦ <p>.insert_column(0, <p>['v'].alias('c<#>')) ¦ <p>.drop_in_place('c<#>')
        p0.replace_column(0, p0[:, 0].reverse()) ¦ print(<p>.rows())
    """,
    "files": """
        with open('<t>.txt', 'a') as file: file.write('line <#>\\n') ¦ <f>.head(2).to_csv('<t>.txt')
        <p>.write_csv('<t>.txt') ¦ np.savetxt(f'made{<n>}.txt', <a>[:3]) ¦ os.remove('<t>.txt')
        os.replace('<t>.txt', 'moved<#>.txt') ¦ <l>.append(open('<t>.txt').read())
    """,
    "generators": """
        <n> = next(<g>) ¦ <l>.append(next(<g>)) ¦ <g> = (i + <#> for i in range(99)) ¦ <l>.append(h0.readline())
        h0 = open('source.txt') ¦ <l>.extend(zip(range(2), <g>))
    """,
    "random state": """
        <l>.append(random.random()) ¦ random.shuffle(<l>) ¦ random.seed(<#>) ¦ <l>.append(<q>.random())
        np.random.shuffle(<a>[:5]) ¦ <a>[0] = np.random.rand() ¦ np.random.seed(<#>) ¦ <a>[1] = <r>.normal()
        <r>.shuffle(<a>[:5]) ¦ np.random.default_rng(<#>).shuffle(<m>[:3]) ¦ print(<f>.sample(1).index)
    """,
}


def statement(rng):
    def fill(found):
        kind = rng.choice("ldsamfcpb") if found[1] == "*" else found[1]
        return str(rng.randrange(4)) if kind == "#" else f"{kind}{rng.randrange(2)}"

    templates = re.split("[¦\n]", rng.choice(list(STATEMENTS.values())).strip())
    return re.sub(r"<([a-z#*])>", fill, rng.choice(templates).strip())


def cells(rng):
    """Most are short, since one statement that is not plain has everything in the cell protected."""
    lengths = [rng.choice((1, 1, 2, 4)) for _ in range(rng.randint(2, 4))]
    return ["\n".join([*(statement(rng) for _ in range(length)), "pass"]) for length in lengths]


def look():
    """A checksum of each variable, file and global generator. This runs in the kernel."""
    found = {path.name: path.read_text() for path in Path().glob("*.txt")}
    found |= {"random": random.getstate(), "numpy.random": sys.modules["numpy"].random.get_state()[1:]}
    variables = {name: value for name, value in vars(sys.modules["__main__"]).items() if _is_ours(name)}
    found |= {name: _position(variables.pop(name)) for name in STREAM_NAMES & variables.keys()}
    seen = {}  # Shared, so that which variables are one object counts too.
    found |= {name: picture(variables[name], seen) for name in sorted(variables)}
    return {name: zlib.crc32(repr(value).encode()) for name, value in found.items()}


def _is_ours(name):
    return re.fullmatch(r"[a-z]\d|new\d|part|Box", name)


def _position(stream):
    if isinstance(stream, io.IOBase):
        return stream.tell()
    if isinstance(stream, types.GeneratorType):
        return stream.gi_code.co_consts, stream.gi_frame.f_locals[".0"].__length_hint__()
    return stream.__length_hint__()
