"""Tables, charts and pages, as the model reads them."""

import pytest


@pytest.fixture
def shown(use, agent):
    def show(bundle):
        agent.parent.user_ns["bundle"] = bundle
        return use("run_python", code="display(bundle, raw=True)")

    return show


def test_spanning_cells_keep_each_value_under_its_heading(use):
    code = """
import pandas as pd
rows = pd.MultiIndex.from_product([["north", "south"], ["a", "b"]])
columns = pd.MultiIndex.from_product([["2024", "2025"], ["min", "max"]])
pd.DataFrame([[n * 4 + m for m in range(4)] for n in range(4)], rows, columns).style.set_caption("Sales")
"""
    assert use("run_python", code=code).text.split("\n") == [
        "Sales",
        "|  |  | 2024 |  | 2025 |  |",
        "|  |  | min | max | min | max |",
        "| north | a | 0 | 1 | 2 | 3 |",
        "| north | b | 4 | 5 | 6 | 7 |",
        "| south | a | 8 | 9 | 10 | 11 |",
        "| south | b | 12 | 13 | 14 | 15 |",
    ]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<table><tr><td>a<td rowspan=2>b<td>c<tr><td>d<td>e", "| a | b | c |\n| d | b | e |"),
        ("<table><tr><td>a<td>b<td rowspan=2>c<td>d<tr><td><td>e<td>f", "| a | b | c | d |\n|  | e | c | f |"),
        ("<td>stray</td></table></b><b>bold</b> 10<sup>3</sup>", "straybold 10^3"),
        ("<style>p {color: red}</style><pre>a\n  b</pre><script>let x = 1</script>", "a\n  b"),
        ('<iframe srcdoc="&lt;p&gt;inside&lt;/p&gt;"></iframe><iframe src="map.html">', "inside\n[iframe: map.html]"),
        ("<![word]>R&D <!-- unfinished", "R&D"),
        ("<div></div>", "[shown to the user as text/html]"),
    ],
)
def test_html_reads_as_it_looks(shown, html, text):
    assert shown({"text/html": html}).text == text


def test_a_picture_inside_html_is_sent(use):
    code = """
import base64, io, PIL.Image, IPython.display
PIL.Image.new("RGB", (9, 9)).save(png := io.BytesIO(), "png")
IPython.display.HTML(f'<img alt="Logo" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">')
"""
    result = use("run_python", code=code)
    assert (result.text, len(result.images)) == ("[img: Logo]\n[image]", 1)


def test_a_large_chart_gives_its_extent_and_keeps_columns_named_like_styles(shown):
    rows = [{"width": n, "color": "red"} for n in range(100_000)]
    chart = {"title": "Sizes", "width": 300, "data": {"values": rows}, "encoding": {"color": {"field": "color"}}}
    text = shown({"application/vnd.vegalite.v5+json": chart, "text/plain": "<VegaLite 5 object>\n\nIf you see"}).text
    assert "width: [0, 1, 2, 3, 4, 5, 6, 7, …, 99996, 99997, 99998, 99999] (100,000 items, from 0 to 99999)" in text
    assert 'color: {field: "color"}' in text
    assert "300" not in text
    assert len(text) < 500


def test_a_single_row_keeps_columns_named_like_styles(shown):
    chart = {"data": {"values": [{"domain": "example.org", "petal_width": 1.5}]}}
    assert '{domain: ["example.org"], petal_width: [1.5]}' in shown({"application/vnd.vega.v5+json": chart}).text


def test_a_heat_map_keeps_its_rows_and_damaged_data_is_named(shown):
    traces = [{"z": {"dtype": "i1", "bdata": "AQIDBAUG", "shape": "2, 3"}}, {"y": {"dtype": "f8", "bdata": "AQID"}}]
    text = shown({"application/vnd.plotly.v1+json": {"data": traces}}).text
    assert "z: [[1, 2, 3], [4, 5, 6]]" in text
    assert "cannot be read" in text


def test_spans_cannot_make_a_table_without_end(shown):
    html = "<table><tr>" + "<td colspan=999 rowspan=999999>x" * 100 + "<tr>" * 100_000
    assert shown({"text/html": html}).text.endswith("[The rest is too long to read.]")
