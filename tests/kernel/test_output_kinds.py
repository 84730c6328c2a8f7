"""The model gets the substance of whatever appears under a cell, and under `schema` none of it."""

import re

import pytest

from tests.kernel.helpers import CODE_TOOLS, by_hand, cell, scratch
from tests.support.model_server import calls, says

# The values are read from a file, so that they are in no code that the model may see.
VALUES = "Zanzibar,Quito,8675.25,4242"
LEAK = r"Zanzibar|Quito|8,?675\b|\b4,?242\b|50/50"
SET_UP = """
import concurrent.futures, ctypes, logging, multiprocessing, os, subprocess, sys, threading, warnings
import ipywidgets, matplotlib.pyplot as plt, pandas as pd
from IPython.display import HTML, JSON, SVG, Latex, Markdown, clear_output
city, other, amount, number = open("values.txt").read().split(",")
amount, number = float(amount), int(number)
sales = pd.DataFrame({"place": [city, other], "total": [amount, 1.5], "units": [None, number]})
pool = concurrent.futures.ThreadPoolExecutor(1)
pool.submit(int).result()
"""
# Each kind's code, and what the model must find in the result.
KINDS = {
    "print": ("print(city)\nprint(other, file=sys.stderr)", ["Zanzibar\nQuito"]),
    "last expression": ("sales", ["Zanzibar  8675.25"]),
    "logging": (
        "log = logging.Logger('job')\nlog.addHandler(logging.StreamHandler())\nlog.warning('slow in %s', city)",
        ["slow in Zanzibar"],
    ),
    "warning": ("with warnings.catch_warnings(action='always'): warnings.warn(city)", ["UserWarning: Zanzibar"]),
    "C code": ("libc = ctypes.CDLL(None)\nlibc.puts(city.encode())\nlibc.fflush(None);", ["Zanzibar"]),
    "child process": ("subprocess.run(['cat', 'values.txt']);", [VALUES]),
    "fork": (
        "child = multiprocessing.get_context('fork').Process(target=print, args=[city])\nchild.start()\nchild.join()",
        ["Zanzibar"],
    ),
    "thread": ("thread = threading.Thread(target=print, args=[city])\nthread.start()\nthread.join()", ["Zanzibar"]),
    "earlier pool": ("pool.submit(print, city).result()", ["Zanzibar"]),
    "bash": ("%%bash\ncat values.txt", [VALUES]),
    "second bash": ("%%bash\ncat values.txt >&2", [VALUES]),
    "shell line": ("!cat values.txt; exit 7", [VALUES, "[exit code 7]"]),
    "updated display": ("display('wait', display_id=True).update(city)", ["'Zanzibar'"]),
    "cleared output": ("for word in (other, city):\n    clear_output(wait=True)\n    print(word)", ["Zanzibar"]),
    "progress bar": (
        "from tqdm.auto import tqdm\nfor step in tqdm(range(50), desc=city): pass",
        ["Zanzibar: 100%", "50/50"],
    ),
    "text progress bar": ("import tqdm as bars\nfor step in bars.tqdm(range(50), desc=city): pass", ["50/50"]),
    "widget": ("slider = ipywidgets.IntSlider(max=9999)\ndisplay(slider)\nslider.value = number", ["value=4242"]),
    "Output widget": (
        "out = ipywidgets.Output()\ndisplay(out)\nout.append_stdout(other)\nwith out: print(city)",
        ["Quito", "Zanzibar"],
    ),
    "matplotlib": ("plt.figure(figsize=(1, 1)).suptitle(city);", ["[image]"]),
    "Plotly": (
        "import plotly.express as px\npx.bar(sales, x='place', y='total', title=city + ' sales')",
        ['"Zanzibar sales"', 'x: ["Zanzibar", "Quito"]', "y: [8675.25, 1.5]", '"bar"', '"total"'],
    ),
    "Plotly as HTML": (
        "px.line(sales, x='place', y='total', title=city + ' sales').show(renderer='notebook_connected')",
        ['"Zanzibar sales"', "y: [8675.25, 1.5]"],
    ),
    "Altair": (
        "import altair as alt\nalt.Chart(sales, title=city + ' sales').mark_bar().encode(x='place', y='total')",
        ['"Zanzibar sales"', '"bar"', 'field: "total"', "total: [8675.25, 1.5]"],
    ),
    "Bokeh": (
        "import bokeh.plotting as bk\nbk.output_notebook(hide_banner=True)\n"
        "chart = bk.figure(title=city + ' sales', x_axis_label='Units sold')\n"
        "chart.line('units', 'total', source=sales)\nbk.show(chart)",
        ['"Zanzibar sales"', '"Units sold"', "Line", "total: [8675.25, 1.5]"],
    ),
    "Styler": (
        "sales.style.format(precision=2, na_rep='')",
        ["|  | place | total | units |\n| 0 | Zanzibar | 8675.25 |  |\n| 1 | Quito | 1.50 | 4242.00 |"],
    ),
    "HTML": ("HTML(f'<h1>{city}</h1><ul><li>{other} &amp; co</li></ul>')", ["Zanzibar\n- Quito & co"]),
    "SVG": ("""SVG(f'<svg xmlns="http://www.w3.org/2000/svg"><text>{city}</text></svg>')""", ["SVG", "Zanzibar"]),
    "Markdown": ("Markdown(f'**{city}**')", ["**Zanzibar**"]),
    "LaTeX": ("Latex(f'$x^{{{number}}}$')", ["$x^{4242}$"]),
    "sympy": ("import sympy\nsympy.sqrt(sympy.Symbol('x') + number)", ["sqrt(x + 4242)"]),
    "JSON": ("JSON({'place': city, 'open': True})", ['{"place": "Zanzibar", "open": true}']),
    "cause": (
        "try:\n    {}[city]\nexcept KeyError as error:\n    raise RuntimeError(other) from error",
        ["KeyError: 'Zanzibar'\nThat caused:", "RuntimeError: Quito"],
    ),
    "note": ("failure = ValueError('bad')\nfailure.add_note(city)\nraise failure", ["ValueError: bad\nZanzibar"]),
    "group": (
        "raise ExceptionGroup('two', [ValueError(city), ExceptionGroup('inner', [OSError(other)])])",
        ["ValueError: Zanzibar", "OSError: Quito"],
    ),
}


def results_of(kernel, server, steps, options=""):
    server.script(*steps, says("Done."))
    ran = kernel.run(f"%agent --mode auto {options} Go.")
    assert ran.ok, ran.error
    return ran, server.requests[-1].results[-len(steps) :]


def show_all(kernel, server, tmp_path, tool, argument, options=""):
    (tmp_path / "values.txt").write_text(VALUES)
    by_hand(kernel, SET_UP)
    results = {}
    names = list(KINDS)
    for some in (names[:15], names[15:30], names[30:]):  # A turn has a limit on its steps.
        _, found = results_of(kernel, server, [calls(tool, **{argument: KINDS[name][0]}) for name in some], options)
        results |= zip(some, found, strict=True)
    return results


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_the_model_gets_the_substance_of_each_kind_of_output(warm_kernel, server, tmp_path, tool, argument):
    results = show_all(warm_kernel, server, tmp_path, tool, argument)
    texts = {name: result.text for name, result in results.items()}
    assert {name: text for name, text in texts.items() if not all(part in text for part in KINDS[name][1])} == {}
    assert {name: text for name, text in texts.items() if len(text) > 1500} == {}
    assert [name for name, result in results.items() if result.is_error] == ["cause", "note", "group"]
    assert len(results["matplotlib"].images) == 1
    assert "Quito" not in texts["cleared output"]
    assert "wait" not in texts["updated display"]
    assert " 0/50" not in texts["progress bar"]
    assert texts["group"].count("Zanzibar") == texts["fork"].count("Zanzibar") == 1


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_under_schema_the_model_gets_none_of_it(warm_kernel, server, tmp_path, tool, argument):
    by_hand(warm_kernel, "%agent /share schema")
    results = show_all(warm_kernel, server, tmp_path, tool, argument)
    assert {name: r.text for name, r in results.items() if r.images or re.search(LEAK, r.text)} == {}
    assert [name for name, r in results.items() if not re.search("only the user can see|withheld", r.text)] == []
    assert "[exit code 7]" in results["shell line"].text
    assert "KeyError\nThat caused:" in results["cause"].text


def test_under_schema_the_user_sees_a_plot_from_run_python_once(warm_kernel, server):
    plot = "import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1)).suptitle('a');"
    by_hand(warm_kernel, "%agent /share schema")
    ran, results = results_of(warm_kernel, server, [scratch(plot), cell(plot)])
    assert ran.html.count('src="data:image/png') == 1
    assert not any(result.images for result in results)


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_a_shell_line_gives_its_status_and_sees_local_names(warm_kernel, server, tmp_path, tool, argument):
    (tmp_path / "check.sh").write_text("exit 7\n")
    codes = ["!sh check.sh", "def greet(name):\n    !echo {name} $name {{name}}\ngreet('Ann')"]
    ran, [failed, fine] = results_of(warm_kernel, server, [calls(tool, **{argument: code}) for code in codes])
    assert failed.text.endswith("[exit code 7]")
    assert "exit code 7" in ran.text
    assert fine.text.endswith("Ann Ann {name}")


@pytest.mark.parametrize(("tool", "argument"), CODE_TOOLS)
def test_clearing_an_output_widget_clears_nothing_else(warm_kernel, server, tool, argument):
    code = (
        "import ipywidgets\nout = ipywidgets.Output()\nprint('kept')\n"
        "with out: print('old')\nout.clear_output()\nwith out: print('new')\n"
        "ipywidgets.Password('open sesame', description='Word')"
    )
    _, [result] = results_of(warm_kernel, server, [calls(tool, **{argument: code})])
    assert "kept\nnew\nPassword(description='Word')" in result.text
    assert "sesame" not in result.text


def test_an_update_of_an_earlier_cells_display_reaches_both(warm_kernel, server):
    steps = [cell("status = display('begun', display_id=True)"), cell("for n in (1, 2): status.update(n * 21)")]
    ran, results = results_of(warm_kernel, server, steps)
    assert results[1].text.endswith("[An earlier display now shows:]\n42")
    assert "42" in ran.text.split("\n")


def test_under_a_prompt_clear_output_clears_its_own_cell_alone(warm_kernel, server):
    animation = (
        "from IPython.display import clear_output\ndisplay(-1)\ndisplay(-2, display_id=True)\ndisplay(-3)\n"
        "for n in range(100, 130):\n    clear_output(wait=n % 2)\n    print('epoch', n)\n    display(n * 2)"
    )
    steps = [cell("print(6 * 7)\ndisplay(7 * 7)"), cell(animation), cell("print(8 * 8)")]
    ran, results = results_of(warm_kernel, server, steps)
    assert "clear_output" not in [message["msg_type"] for message in ran.messages]
    shown = [line for line in ran.text.split("\n") if re.fullmatch(r"(epoch )?-?\d+", line)]
    assert shown == ["42", "49", "epoch 129", "258", "64"]
    assert len(ran.outputs) < 15
    assert results[1].text.endswith("\nepoch 129\n258")


def test_text_without_end_after_a_clearing_is_all_shown_in_order(warm_kernel, server):
    code = "from IPython.display import clear_output\nclear_output()\nfor n in range(3000): print('row', n)"
    ran, _ = results_of(warm_kernel, server, [cell(code)])
    assert re.findall(r"^row (\d+)$", ran.text, re.MULTILINE) == [str(n) for n in range(3000)]
    assert len(ran.messages) < 300


def test_a_long_chain_or_a_cycle_of_errors_is_cut_short(use):
    chain = "last = None\nfor n in range(3000):\n    error = KeyError(n)\n    error.__cause__, last = last, error\n"
    assert use("run_python", code=f"{chain}raise last").text.count("KeyError") == 20
    cycle = "a, b = KeyError('a'), OSError('b')\na.__cause__, b.__cause__ = b, a\nraise a"
    assert use("run_python", code=cycle).text.count("That caused") == 1
    hidden = "try:\n    1 / 0\nexcept Exception:\n    raise KeyError('k') from None"
    assert "ZeroDivisionError" not in use("run_python", code=hidden).text
