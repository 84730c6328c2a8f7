"""Laying a report out with nbconvert, in the template beside this file.

nbconvert gets a notebook of our own making, whose HTML is already clean. Its own templates and its Markdown filter
are not used: they load scripts from the web, pass HTML through, and would embed any file that an image names.
"""

import json
import re
import secrets
from collections.abc import Sequence
from html import escape, unescape
from importlib import metadata
from pathlib import Path
from typing import Any

from nbconvert.exporters.templateexporter import TemplateExporter
from nbconvert.filters.highlight import Highlight2HTML
from nbformat import NotebookNode, from_dict
from nbformat.v4 import new_output
from pygments.formatters import HtmlFormatter
from pygments.lexers import find_lexer_class_by_name
from pygments.util import ClassNotFound

from ipy_agent.core.figures import CheckedFigure, marked_up
from ipy_agent.core.text import as_on_screen, clip, count, some, visible
from ipy_agent.kernel.outputs import PLOTLY_MIME
from ipy_agent.notebook.answers import out_of_date, unchecked_words, with_present_sources
from ipy_agent.notebook.base import Cell
from ipy_agent.notebook.report.contents import Output, Part, is_answered
from ipy_agent.notebook.report.markup import Mask, cleaned, markdown_html, picture_file_url, picture_url
from ipy_agent.safety.redaction import masked_strings

_MAX_TEXT = 200_000  # characters of one cell's code, or of one plain output
_MAX_MARKUP = 5_000_000  # characters of one piece of HTML or Markdown
_MAX_NAMED = 20
_NEEDS_TILES = re.compile(r"(scatter|density)(geo|map)|choropleth")  # Plotly's traces that fetch their map
_DRAWN_BY_SCRIPT = re.compile(r"application/vnd\.(plotly|vega|bokehjs_exec|holoviews_exec|jupyter\.widget-view)")
_LOADS_A_LIBRARY = re.compile(r"application/vnd\.\w+_load")
_ACTIVE_HTML = re.compile(r"<(script|iframe|svg|canvas|input|video|audio|object|embed)\b", re.IGNORECASE)
# The repr of a plot or a display object, such as `<Axes: >` or `alt.Chart(...)`, tells a reader nothing.
_BARE_REPR = re.compile(r"\[?<(Axes|Figure|matplotlib|seaborn|IPython)[^\n]*>\]?|Text\([\d.]+, .*\)|[\w.]+\(\.\.\.\)|")


class ReportPage:
    def __init__(self, cells: list[Cell], source: Path, language: str, mask: Mask) -> None:
        self._cells, self._source, self._language, self._mask = cells, source, language, mask
        self._anchors: dict[str, str] = {}  # by cell id. The ids are not used as anchors, as they may hold any text.
        self._plotly = ""  # the library, once a chart needs it
        self._left_out = self._out_of_date = 0
        self._has_links = False

    def render(self, parts: Sequence[Part]) -> str:
        self._anchors = {part.cell.id: f"result-{n}" for n, part in enumerate(parts) if part.cell and part.outputs}
        nodes = [self._node(parts, position) for position in range(len(parts))]
        heading = re.match(r"<div><h1>(.*?)</h1>", nodes[0].source) if parts[0].kind == "text" else None
        exporter = TemplateExporter(
            template_name="template",
            extra_template_basedirs=[str(Path(__file__).parent)],
            template_file="page.html.j2",
            default_preprocessors=[],
            filters={"highlight_code": Highlight2HTML(pygments_lexer=_lexer_for(self._language))},
        )
        resources = {
            "title": unescape(re.sub(r"<[^>]*>", "", heading[1])) if heading else self._mask(self._source.stem),
            "has_heading": bool(heading),
            "has_links": self._has_links,
            "code_style": HtmlFormatter().get_token_style_defs(".highlight"),  # type: ignore[no-untyped-call]
            "plotly": self._plotly,
            "nonce": secrets.token_hex(16),
        }
        notebook = NotebookNode(cells=nodes, metadata=NotebookNode(), nbformat=4, nbformat_minor=4)
        return str(exporter.from_notebook_node(notebook, resources)[0])

    def summary(self, parts: Sequence[Part]) -> str:
        """What the user should know before they send the page on."""
        facts = [count(sum(part.kind == kind for part in parts), kind) for kind in ("question", "answer")]
        if self._out_of_date:
            facts.append(f"{self._out_of_date:,} of them out of date")
        if self._left_out:
            facts.append(f"and a note in place of {count(self._left_out, 'output')} that the page cannot show")
        return f"{', '.join(facts)}."

    def _node(self, parts: Sequence[Part], position: int) -> NotebookNode:
        """A Markdown cell's source is HTML. A code cell's is text, and each of its outputs is HTML."""
        part = parts[position]
        facts: dict[str, Any] = {"kind": part.kind}
        node: dict[str, Any] = {"cell_type": "markdown", "metadata": facts}
        match part.kind:
            case "question":
                node["source"] = escape(visible(self._mask(part.source)))
                facts["is_answered"] = is_answered(parts, position)
            case "answer" if part.cell:
                figures = with_present_sources(part.cell, self._cells)
                node["source"] = marked_up(self._prose(part), figures, self._figure)
                facts["unchecked"] = self._mask(part.unchecked or unchecked_words(figures))
                facts["out_of_date"] = self._mask(some(out_of_date(part.cell, self._cells), _MAX_NAMED))
                self._out_of_date += bool(facts["out_of_date"])
            case "answer" | "text":
                node["source"], facts["unchecked"] = self._prose(part), self._mask(part.unchecked)
            case "code":
                pieces = filter(None, map(self._output, part.outputs))
                shown = [new_output("display_data", {"text/html": html}) for html in pieces]
                source = clip(self._mask(part.source), _MAX_TEXT)
                node |= {"cell_type": "code", "source": source, "outputs": shown, "execution_count": None}
                facts["anchor"] = f"result-{position}"
        made: NotebookNode = from_dict(node)
        return made

    def _prose(self, part: Part) -> str:
        cell, source = part.cell, clip(self._mask(part.source), _MAX_MARKUP)
        if part.is_html:
            return cleaned(source, self._mask)
        if part.kind == "answer" or not cell or cell.by_agent:
            return cleaned(markdown_html(visible(source.replace("\r\n", "\n")), allows_html=False), self._mask)

        def picture_at(address: str) -> str:
            if address.startswith("attachment:"):
                return picture_url(cell.attachments.get(address.removeprefix("attachment:")), self._mask)
            return picture_file_url(self._source.resolve().parent, address)

        return cleaned(markdown_html(source, allows_html=True), self._mask, picture_at)

    def _figure(self, figure: CheckedFigure, text: str) -> str:
        if figure.source == "none":
            return f'<span class="unchecked" title="Unchecked: no result shows this figure">{text}</span>'
        if anchor := self._anchors.get(figure.cell_id):
            self._has_links = True
            return f'<a class="figure" href="#{anchor}" title="Show the result that this comes from">{text}</a>'
        return text

    def _output(self, output: Output) -> str:
        """The best form of an output that needs no network, or a note in its place. "" if it shows nothing."""
        if output["output_type"] == "stream":
            return self._plain(output["text"])
        if output["output_type"] == "error":
            return self._plain(f"{output['ename']}: {output.get('evalue', '')}", "error")
        data = output["data"]
        html, markdown, tex, plain = (
            "".join(data.get(f"text/{kind}", "")) for kind in ("html", "markdown", "latex", "plain")
        )
        plain = "" if _BARE_REPR.fullmatch(plain.strip()) else plain
        if picture := picture_url(data, self._mask):
            return f'<img alt="A chart or picture" src="{picture}"{_width_of(output)}>'
        if chart := self._plotly_chart(data.get(PLOTLY_MIME)):
            return chart
        if any(map(_LOADS_A_LIBRARY.match, data)) or "Loading BokehJS ..." in html:
            return ""
        if any(map(_DRAWN_BY_SCRIPT.match, data)):
            return self._note("An interactive chart or control is left out. The notebook has it.")
        if max(len(html), len(markdown)) > _MAX_MARKUP:
            return self._note("An output is left out, as it is too large. The notebook has it.")
        if _ACTIVE_HTML.search(html) and ("<table" not in html or "<input" in html):
            # With no script and no style sheet, what remains of such HTML reads worse than its plain text.
            return self._plain(plain) or self._note("An interactive output is left out. The notebook has it.")
        if html:
            return cleaned(html, self._mask)
        if markdown or tex:
            prose = cleaned(markdown_html(self._mask(markdown or tex), allows_html=False), self._mask)
            if markdown or "<math" in prose or not plain:  # Plain text reads better than TeX that is not typeset.
                return prose
        if "application/json" in data:
            return self._plain(json.dumps(data["application/json"], indent=1, ensure_ascii=False))
        return self._plain(plain)

    def _plain(self, text: str, kind: str = "plain") -> str:
        shown = clip(self._mask(as_on_screen(text)), _MAX_TEXT).rstrip()
        kind += "" if "\n" in shown else " line"  # Only a single line is wrapped, since columns must stay aligned.
        return shown and f'<pre class="{kind}">\n{escape(shown)}</pre>'

    def _note(self, text: str) -> str:
        self._left_out += 1
        return f'<p class="note">{text}</p>'

    def _plotly_chart(self, figure: object) -> str:
        """A frame that template/charts.js fills. Only the figure's data comes from the notebook, and no code."""
        match figure:
            case {"data": [*traces]} if all(isinstance(trace, dict) for trace in traces):
                if any(_NEEDS_TILES.match(str(trace.get("type"))) for trace in traces):
                    return ""
            case _:
                return ""
        self._plotly = self._plotly or _plotly_library()
        specification = escape(json.dumps(masked_strings(figure, self._mask)))
        return (
            self._plotly and f'<iframe title="A chart" sandbox="allow-scripts" data-figure="{specification}"></iframe>'
        )


def _plotly_library() -> str:
    try:
        file = metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
        return Path(str(file)).read_text("utf-8")
    except (metadata.PackageNotFoundError, OSError):
        return ""


def _width_of(output: Output) -> str:
    """A picture for a retina screen has twice the pixels that it should take up."""
    match output:
        case {"metadata": {"image/png": {"width": int(width)}} | {"image/jpeg": {"width": int(width)}}}:
            return f' width="{width}"'
    return ""


def _lexer_for(language: str) -> str:
    try:
        find_lexer_class_by_name(language)
    except ClassNotFound:
        return "text"
    return "ipython3" if language == "python" else language
