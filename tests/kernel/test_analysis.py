"""Which global names a cell defines, reads and changes."""

import ast
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipy_agent.kernel.analysis import Names, logical_lines, names_in, parse_cell
from ipy_agent.kernel.effects import effects_of


@pytest.mark.parametrize(
    "source, defines, uses, mutates",
    [
        ("a = b + 1\nprint(a)", "a", "b", ""),
        ("df = df.dropna()", "df", "df", ""),
        ("n += step", "n", "n step", ""),
        ("a: Kind\nb: int = 1", "b", "Kind", ""),
        ("import os.path, numpy as np\nfrom a import b as c", "os np c", "", ""),
        ("df['m'] = 1\ndel d[k]\no.a.b += 1", "", "df d k o", "df d o"),
        ("df.x.fillna(0, inplace=True)\nother.dropna(inplace=False)", "", "df other", "df"),
        ("df.copy().dropna(inplace=True)\nrows.append(1)\nb = np.append(1)", "b", "df rows np", "rows"),
        ("for i in range(i):\n    t = i", "i t", "i", ""),
        ("[(y := x * k) for x in xs if x]", "y", "k xs", ""),
        ("{k: v for k, v in d.items()}", "", "d", ""),
        ("def f(a, *b, c=d):\n    e = 1\n    e.x = 2\n    return a + e + g + h\nh = 1", "f h", "d g", ""),
        ("def f():\n    global n\n    n = m", "f n", "m", ""),
        ("def f(a):\n    return lambda b: a + b + c", "f", "c", ""),
        ("@deco\nclass A(B):\n    x = 1\n    y = x + z\n    def m(self): return w", "A", "deco B z w", ""),
        ("try:\n    pass\nexcept Oops as e:\n    print(e)", "", "Oops", ""),
        ("with open(p) as f:\n    f.read()", "f", "p", ""),
        ("match v:\n    case {'a': [x, *r], **o}: print(x, r, o)", "x r o", "v", ""),
        ("r = await fetch(f'{url}')", "r", "fetch url", ""),
        ("%%time\nm = fit(x)", "m", "fit x", ""),
        ("%%capture --no-stderr out\n%%time\nm = x", "m out", "x", ""),
        ("%timeit -n 3 -r1 -q y = f(x)\n%time z = g()", "z", "f x g", ""),
        ("%%timeit s = 1\ns + t", "", "t", ""),
        ("files = !ls $HOME\n%matplotlib inline\nlen?", "files", "", ""),
        ("%store -r saved", "saved", "", ""),
        ("%%bash --out listing\nx=1", "listing", "", ""),
        ("%%agent\nx = y", "", "", ""),
        ("if a:\n    %agent what's (this?\nb = 1", "b", "a", ""),
        ("x = 1\r\ny = z\r\n", "x y", "z", ""),
        ("x = (", "", "", ""),
    ],
)
def test_names_are_told_from_the_source(source, defines, uses, mutates):
    names = names_in(source)
    assert (names.defines, names.uses, names.mutates) == tuple(set(x.split()) for x in (defines, uses, mutates))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*"\n\t\0\\'\"()%!?=#: x", "%%time", "%agent", "'''", "\ud800"])).map("".join))
def test_no_source_raises_or_loses_text(source):
    assert isinstance(names_in(source), Names)
    assert "".join(line for line, _ in logical_lines(source)) == source


def test_more_magics_than_ipython_takes_in_one_cell_are_read():
    assert names_in("!ls\n" * 600 + "x = y").uses == {"y"}


def test_code_too_deep_to_follow_has_no_names():
    assert names_in("x = " + "+".join(["a"] * 2000)) == Names()


def test_a_cell_is_parsed_once_however_many_ask_about_it(monkeypatch):
    source, parsed, parse = "parsed_once = [1, 2]", [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda code, *more, **named: parsed.append(code) or parse(code, *more, **named))
    assert names_in(source).defines == {"parsed_once"}
    assert parse_cell(source).body
    assert effects_of(source, {}).binds == {"parsed_once"}
    assert parsed == [f"{source}\n"]


def test_the_same_cell_is_judged_by_what_its_variables_hold_now():
    class Rows(list):
        pass

    source, rows = "rows.append(1)", [1]
    assert effects_of(source, {"rows": rows}).shallow == {"rows"}
    effects_of(source, {"rows": rows}).reads.clear()  # A caller may change its own result.
    assert effects_of(source, {"rows": rows}).shallow == {"rows"}
    assert effects_of(source, {"rows": Rows()}).deep == {"rows"}
    rows.append(Rows())
    assert not effects_of(source, {"rows": rows}).plain
    assert not effects_of("len(rows)", {"rows": [], "len": lambda rows: rows.clear()}).plain
    assert effects_of("len(rows)", {"rows": []}).plain


def test_judging_a_cell_keeps_none_of_its_variables_alive():
    class Model:
        pass

    model = Model()
    watched = weakref.ref(model)
    assert effects_of("model.fit()", {"model": model}).deep == {"model"}
    del model
    assert watched() is None
