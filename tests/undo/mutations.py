"""Kinds of mutation, and a judge of what /undo makes of each."""

import collections
import importlib.util
import random
import re
import types
import zlib
from dataclasses import dataclass


def values(array):
    """Of many numbers, a checksum."""
    if array.size > 1000 and array.dtype.kind in "iuf":
        return zlib.crc32((array.to_numpy() if hasattr(array, "to_numpy") else array).tobytes())
    return array.tolist()


def picture(obj, seen):
    """A value's contents and sharing as plain data, through public interfaces and with none of undo's code."""
    package = type(obj).__module__.partition(".")[0]
    if isinstance(obj, str | bytes | int | float | types.NoneType | types.ModuleType):
        return repr(obj)
    if id(obj) in seen:
        return f"same as {seen[id(obj)][0]}"
    if not isinstance(obj, tuple) and package not in ("pandas", "numpy", "datetime"):
        seen[id(obj)] = (len(seen), obj)

    def each(*things):
        return [type(obj).__name__, *(picture(thing, seen) for thing in things)]

    if package == "pandas" and hasattr(obj, "attrs"):
        columns = [obj] if obj.ndim == 1 else [obj.iloc[:, i] for i in range(obj.shape[1])]
        contents = [(column.name, repr(column.dtype), values(column)) for column in columns]
        return each(contents, *obj.axes, obj.attrs, obj.flags.allows_duplicate_labels)
    if package == "pandas" and hasattr(obj, "tolist"):
        levels = [level.name for level in getattr(obj, "levels", ())]
        return each(
            values(obj), repr(obj.dtype), list(getattr(obj, "names", ())), levels, repr(getattr(obj, "freq", 0))
        )
    if package == "numpy" and hasattr(obj, "flags"):
        return each(values(obj), repr(obj.dtype), obj.shape, obj.flags.writeable)
    if package == "numpy" and hasattr(obj, "shuffle"):
        return each(obj.bit_generator.state if hasattr(obj, "bit_generator") else obj.get_state())
    if isinstance(obj, random.Random):
        return each(zlib.crc32(repr(obj.getstate()).encode()))
    if package == "polars":
        return each(repr(obj), obj.rows() if hasattr(obj, "rows") else None)
    if package == "scipy":
        return each(obj.toarray(), obj.nnz)
    if package == "xarray":
        return each(obj.to_dict())
    if isinstance(obj, dict):
        return each(*obj.items(), getattr(obj, "default_factory", None))
    if isinstance(obj, set | frozenset):
        return each(*sorted(obj, key=repr))
    if isinstance(obj, list | tuple | collections.deque):
        return each(*obj, getattr(obj, "__dict__", None))
    if isinstance(obj, types.FunctionType):
        return each(obj.__defaults__, obj.__dict__, *(cell.cell_contents for cell in obj.__closure__ or ()))
    if isinstance(obj, type) and obj.__module__ == "__main__":
        return each(sorted(item for item in vars(obj).items() if not item[0].startswith("_")))
    if package in ("__main__", "sklearn", "types") and not isinstance(obj, type):
        slots = [getattr(obj, slot, "unset") for slot in getattr(obj, "__slots__", ())]
        return each(getattr(obj, "__dict__", None), *slots)
    return repr(obj)


@dataclass(frozen=True)
class Mutation:
    name: str
    setup: str
    step: str
    probe: str = "None"  # shows state that a picture does not
    restorable: bool = True  # If not, the variable that must be reported is `x`.
    megabytes: int = 1000

    def can_run(self):
        return all(map(importlib.util.find_spec, re.findall(r"(?:^import|^from) (\w+)", self.setup, re.M)))


def judge(mutation, notebook):
    notebook.agent.undo_memory_mb = mutation.megabytes
    notebook.run(mutation.setup)

    def look():
        identities = {name: id(value) for name, value in notebook.variables().items()}
        return notebook.picture(), picture(notebook[mutation.probe], {}), identities

    start = look()
    notebook.turn(mutation.step)
    end = look()
    if end == start:
        return "no effect"
    left = notebook.undo().left
    if look() != start:
        return "reported" if any("`x`" in sentence for sentence in left) else "silently wrong"
    if left:
        return "false alarm"
    notebook.redo()
    if look() != end:
        return "wrong after redo"
    notebook.undo()
    return "restored" if look() == start else "wrong after a second undo"


def group(label, setup, steps, **more):
    return [Mutation(f"{label}: {name}", setup, step, **more) for name, step in steps.items()]


NUMPY = "import numpy as np\n"
PANDAS = NUMPY + "import pandas as pd\n"
FRAME = """
x = pd.DataFrame({
    'a': [3.0, None, 1.0], 'b': [4.0, 5.0, 6.0], 'n': [1, 1, 2], 's': ['p', 'q', None], 'o': [[1], [2], {}],
    'c': pd.Categorical(['u', 'v', 'u']), 'm': pd.array([1, None, 3], dtype='Int64'),
    't': pd.date_range('2020-01-01', periods=3, tz='UTC'),
}, index=[10, 20, 30])
x.attrs['units'] = ['kg']
alias, held = x, {'frame': x}
def clean(): x.dropna(inplace=True)
"""
CLASSES = """
import dataclasses, types
class Plain:
    count, registry = 0, []
    def __init__(self): self.value, self.parts = 1, [1]
    def grow(self): self.parts.append(2); log.append('grown')
class Other: pass
class Slotted:
    __slots__ = ('first', '__second', 'third')
    def __init__(self): self.first = self.__second = 1
    def bump(self): self.__second += 1
    def second(self): return self.__second
@dataclasses.dataclass(frozen=True)
class Frozen:
    tags: list
class Stack(list): pass
def counter():
    n = 0
    def tick():
        nonlocal n
        n += 1
    return tick
def remember(item, seen=[]): seen.append(item)
log, x, slotted, frozen, tick, stack = [], Plain(), Slotted(), Frozen(['a']), counter(), Stack([1])
space, note = types.SimpleNamespace(a=1), log.append
"""
CONTAINERS = """
import array, collections, heapq
x, d, s = [3, 1, 2], {'a': 1, 'b': {'c': [1]}}, {1, 2}
queue, groups = collections.deque([1, 2, 3], maxlen=3), collections.defaultdict(list)
counts, ordered = collections.Counter('aab'), collections.OrderedDict(a=1, b=2)
raw, numbers, pair = bytearray(b'abc'), array.array('i', [1, 2]), ([1], 2)
chain, loop = collections.ChainMap({'k': 1}), [1]
loop.append(loop)
"""
MODELS = """
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X, y = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, 1])
x, online = LinearRegression().fit(X, y), SGDRegressor(random_state=0).partial_fit(X, y)
forest = RandomForestClassifier(2, random_state=0).fit(X, y)
pipeline = make_pipeline(StandardScaler(), LinearRegression())
"""

MUTATIONS = [
    *group("names", "x, y = 1, [2]", {
        "bind": "z = 3", "rebind": "x = 'one'", "delete": "del y", "swap": "x, y = y, x", "import": "import json",
        "define": "def x(): pass", "change, then rebind": "y.append(3); y = None",
        "through globals()": "globals()[chr(121)].append(3)",
    }),
    *group("frame", PANDAS + FRAME, {
        "add a column": "x['z'] = 1", "replace a column": "x['a'] = x['b'] * 2", "delete a column": "del x['b']",
        "loc": "x.loc[x.n == 1, 'b'] = 0", "iloc": "x.iloc[0, 0] = 9", "at": "x.at[10, 's'] = 'z'",
        "enlarge": "x.loc[40] = x.loc[10]", "dropna": "x.dropna(inplace=True)",
        "fillna": "x.fillna({'a': 0}, inplace=True)", "sort": "x.sort_values('a', inplace=True)",
        "rename": "x.rename(columns={'a': 'A'}, inplace=True)", "set_index": "x.set_index('n', inplace=True)",
        "replace": "x.replace({'b': {4.0: 0.0}}, inplace=True)", "insert": "x.insert(0, 'z', 1)", "pop": "x.pop('n')",
        "update": "x.update(pd.DataFrame({'b': [0.0]}, index=[10]))", "augmented": "x['b'] += 1",
        "new labels": "x.columns = list('ABCDEFGH')", "index name": "x.index.name = 'id'",
        "attrs": "x.attrs['source'] = 'web'", "inside attrs": "x.attrs['units'].append('g')",
        "flags": "x.flags.allows_duplicate_labels = False", "categorical cell": "x.loc[10, 'c'] = 'v'",
        "categories": "x['c'] = x['c'].cat.add_categories('w')", "nullable cell": "x.loc[20, 'm'] = 2",
        "date cell": "x.loc[10, 't'] = x.loc[30, 't']", "list in a cell": "x.at[10, 'o'].append(5)",
        ".array": "x['b'].array[0] = -1", ".array of strings": "x['s'].array[0] = 'z'",
        ".values": "v = x['b'].values; v.flags.writeable = True; v[0] = -1; del v",
        ".to_numpy()": "v = x['n'].to_numpy(); v.setflags(write=True); v[:] = 0; del v",
        ".values of a categorical": "v = x['c'].values; v._ndarray[0] = 1; del v",
        "through an alias": "alias.drop(columns='a', inplace=True)", "through a dict": "held['frame']['z'] = 1",
        "through a function": "clean()", "rebind": "x = x.dropna()",
    }),
    *group("series", PANDAS + "x = pd.Series([2.0, None, 1.0], name='n'); part = x[:2]", {
        "item": "x[0] = 5", "name": "x.name = 'm'", "sort": "x.sort_values(inplace=True)", "augmented": "x *= 2",
        "index": "x.index = list('abc')", "through a slice": "part.iloc[0] = 7",
    }),
    *group("index", PANDAS + "x = pd.MultiIndex.from_product([[1, 2], 'ab'.split()], names=['i', 'j'])\n"
        "days, kinds = pd.date_range('2020', periods=3), pd.Categorical(['a', 'b'])", {
        "level names": "x.names = ['k', 'l']", "frequency": "days.freq = None", "categorical": "kinds[0] = 'b'",
    }),
    *group("numpy", NUMPY + "x = np.arange(12.0).reshape(3, 4).copy(); row, turned = x[1], x.T\n"
        "fortran, things = np.asfortranarray(x), np.array([[1], None], dtype=object)\n"
        "masked, table = np.ma.array([1, 2], mask=[0, 1]), np.zeros(2, dtype=[('a', 'i1'), ('b', 'f8')])", {
        "item": "x[0, 0] = np.nan", "augmented": "x += 1", "through a view": "row[:] = 0", "out": "np.sqrt(x, out=x)",
        "shuffle": "np.random.shuffle(turned.T[2]); x[0] = 1", "shape": "x.shape = (4, 3)", "dtype": "x.dtype = 'i8'",
        "read-only": "x[0] = 1; x.flags.writeable = False", "negative zero": "x[0, 0] = -0.0",
        "Fortran order": "fortran[0, 1] = -1", "object": "things[1] = 'new'", "inside an object": "things[0].append(2)",
        "mask": "masked[0] = np.ma.masked", "unmask": "masked[1] = 5", "structured": "table['b'][1] = 2.5",
        "field names": "table.dtype.names = ('c', 'd')",
    }),
    *group("in passing", PANDAS + "import polars\nx, rows = np.arange(12.0).reshape(3, 4).copy(), [[*range(6)]]\n"
        "gaps, box, df = np.array([np.nan]), [], pd.DataFrame({'o': [[]], 'a': [1]}); same = box", {
        "new generator": "rng = np.random.default_rng(3); rng.shuffle(x[0]); del rng",
        "nameless generator": "np.random.RandomState(0).shuffle(x)",
        "function as an argument": "np.random.seed(0); np.apply_along_axis(np.random.shuffle, 1, x);",
        "imported function as an argument": "from numpy.random import shuffle; list(map(shuffle, rows * 5));",
        "target by keyword": "np.copyto(dst=x, src=1)", "option and keyword": "np.nan_to_num(x=gaps, copy=False);",
        "option by position": "np.nan_to_num(gaps, False);", "second out": "np.modf(1.5, gaps.copy(), gaps);",
        "out after a star": "np.add(*[1, 2], gaps);",
        "method in a string": "df.apply('pop', item='a');", "call in a string": "df.eval('@rows.pop()[0]');",
        "loop that hides a module": "import time; [time.reverse() for time in rows];",
        "eval's target": "pd.eval('b = 1', target=df, inplace=True)",
        "put in by one name, changed by another": "box.append(rows); same[0].append(1)",
        "put in a cell, then changed": "df.at[0, 'o'] = rows; df.at[0, 'o'].append(1)",
    }),
    Mutation("in passing: masked array", NUMPY + "x = np.ma.array([1])", "np.ma.harden_mask(x);", "x.hardmask"),
    Mutation("in passing: odd one out", "import collections\nx = [0] * 5000; x[4000] = collections.defaultdict(int)",
        "x[4000]['new'];"),
    *group("inside a table", PANDAS + "import collections, random\n"
        "x, s = pd.DataFrame({'n': [1], 'o': [collections.defaultdict(list)]}), pd.Series([random.Random(1)])\n"
        "things = np.array([None, collections.defaultdict(int)])", {
        "defaultdict read": "x.o[0]['new'];", "generator": "s[0].sample([1, 2, 3], 2);", "array": "things[1]['new'];",
    }),
    *group("polars", "import polars as pl\nx = pl.DataFrame({'a': [1, 2], 'b': ['p', 'q']})\n"
        "s = pl.Series('s', [1, 2])", {
        "cell": "x[0, 'a'] = 9", "insert": "x.insert_column(0, s)", "drop": "x.drop_in_place('b')",
        "extend": "x.extend(x.clone())", "labels": "x.columns = ['c', 'd']", "series item": "s[0] = 5",
        "series append": "s.append(pl.Series([3]))",
    }),
    *group("sparse", NUMPY + "from scipy import sparse\nx = sparse.csr_array(np.eye(3))\n"
        "rows, keyed = sparse.lil_array((2, 2)), sparse.dok_array((2, 2))", {
        "data": "x.data *= 2", "structure": "x[0, 2] = 4", "lil": "rows[0, 1] = 1", "dok": "keyed[0, 1] = 1",
    }),
    *group("xarray", "import xarray as xr\nx = xr.Dataset({'t': ('i', [1.0, 2.0])}, coords={'i': [5, 6]})\n"
        "t = x['t']", {
        "values": "t[0] = 9", "variable": "x['u'] = x.t * 2", "attrs": "x.attrs['a'] = 1", "coords": "x['i'] = [7, 8]",
    }),
    *group("containers", CONTAINERS, {
        "append": "x.append(4)", "sort": "x.sort()", "clear": "x.clear()", "heap": "heapq.heapify(x)",
        "equal but other": "x[1] = True", "dict": "d['z'] = d.pop('a')", "order of keys": "d['a'] = d.pop('a')",
        "nested": "d['b']['c'].append(2)", "set": "s ^= {2, 3}", "deque": "queue.append(4)",
        "defaultdict read": "groups['new']", "default factory": "groups.default_factory = set",
        "Counter": "counts.update('bc')", "OrderedDict": "ordered.move_to_end('a')", "bytearray": "raw += b'd'",
        "memoryview": "memoryview(raw)[0] = 0", "array": "numbers.append(3)", "inside a tuple": "pair[0].append(2)",
        "ChainMap": "chain['k'] = 2", "cycle": "loop[1][1][0] = 2",
    }),
    *group("objects", CLASSES, {
        "attribute": "x.value = 2", "new attribute": "x.extra = 2", "deleted attribute": "del x.value",
        "method that changes a global too": "x.grow()", "__dict__": "x.__dict__ = {'other': 1}",
        "__class__": "x.__class__ = Other", "slot": "slotted.first = 2", "empty slot": "slotted.third = 3",
        "private slot": "slotted.bump()", "frozen dataclass": "frozen.tags.append('b')",
        "class attribute": "Plain.count += 1", "class attribute, by an instance": "x.registry.append(1)",
        "new method": "Plain.shrink = lambda self: 0", "closure": "tick()", "default argument": "remember(1)",
        "function attribute": "remember.calls = 1", "list subclass": "stack.append(2); stack.label = 'a'",
        "SimpleNamespace": "space.a = 2", "bound method": "note('hello')",
    }, probe="slotted.second()"),
    Mutation("objects: exception", "x = ValueError('a')", "x.args = ('b',)"),
    Mutation("objects: class without a name", "class A: n = 0\nx = A(); del A", "type(x).n = 1", "x.n"),
    *group("scikit-learn", NUMPY + MODELS, {
        "fit again": "x.fit(X, -y)", "partial_fit": "online.partial_fit(X, y)", "coefficients": "x.coef_ *= 2",
        "set_params": "x.set_params(fit_intercept=False)", "forest": "forest.fit(X, 1 - y)",
        "pipeline": "pipeline.fit(X, y)",
    }, probe="forest.predict(X)"),
    Mutation("random: Random", "import random\nx = random.Random(1)", "x.gauss()", "hash(x.getstate())"),
    Mutation("random: global", "import random", "random.seed(random.random())", "hash(random.getstate())"),
    Mutation("random: Generator", NUMPY + "x = np.random.default_rng(1)", "x.random()", "x.bit_generator.state"),
    Mutation("random: RandomState", NUMPY + "x = np.random.RandomState(1)", "x.randn()", "x.get_state()"),
    Mutation("random: numpy's global", NUMPY + "np.random.seed(0)", "np.random.randn()", "np.random.get_state()"),
    Mutation("generator", "x = (i for i in range(3))", "next(x)", "x.gi_suspended", False),
    Mutation("iterator", "x = iter([1, 2])\ndef take(): next(x)", "take()", "x.__length_hint__()", False),
    Mutation("iterator in an object", "import itertools\nx = {'ids': itertools.count()}", "next(x['ids'])", "0", False),
    Mutation("file", "import io\nx = io.StringIO('text')", "x.read()", "x.tell()", False),
    Mutation("connection", "import sqlite3\nx = sqlite3.connect(':memory:')", "x.execute('create table t (a)')",
        "x.execute('select name from sqlite_master').fetchall()", False),
    Mutation("compiled object", "import hashlib\nx = hashlib.sha256()", "x.update(b'a')", "x.hexdigest()", False),
    Mutation("logger", "import logging\nx = logging.Logger('own')", "x.setLevel(10)", "x.level", False),
    Mutation("own module", "import types\nx = types.ModuleType('x'); x.a = 1", "x.a = 2", "x.a"),
    Mutation("list in own module", "import types\nx = types.ModuleType('x'); x.a = []", "x.a.append(1)", "x.a"),
    Mutation("library module", "import colorsys as x\nx.ONE_THIRD = 1 / 3", "x.ONE_THIRD = 0.3", "x.ONE_THIRD", False),
    Mutation("array resized", NUMPY + "x = np.arange(3)", "x.resize(5)", restorable=False),
    Mutation("array in a dict resized", NUMPY + "x = {'a': np.arange(3)}", "x['a'].resize(5)", restorable=False),
    Mutation("over the budget", NUMPY + "x = np.zeros(20_000)", "x[7] = 1", restorable=False, megabytes=0),
    Mutation("deleted over the budget", "x = 'a' * 200_000", "del x", restorable=False, megabytes=0),
]  # fmt: skip
