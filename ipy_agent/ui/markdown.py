"""Turning the model's Markdown into HTML that runs no script and fetches nothing, and highlighting code."""

import functools
import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments import highlight as pygments_highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from ipy_agent.notebook.markdown import ACTIVE_TEX, maths_span, parser_with_maths

CODE_STYLE = "margin:4px 0;padding:6px 10px;white-space:pre-wrap;word-break:normal"
# A link to a web page, or to a cell of this notebook in JupyterLab's own form.
_LINK = re.compile(r"(?i:https?://|mailto:)|#cell-id=[\w-]+\Z")
_MAX_HIGHLIGHTED = 50_000  # characters
# Code that is still streaming is sent again at each redraw, and highlighting makes it ten times as long.
_MAX_HIGHLIGHTED_WHILE_GROWING = 2000


def to_html(markdown: str, *, growing: bool = False) -> str:
    """`growing` says that more text will follow."""
    html: str = _parser().render(markdown, {"growing": growing})
    return html


def split_finished(markdown: str) -> tuple[str, str]:
    """Split a streaming answer in two: the paragraphs and other blocks that no more text can change, and the rest."""
    starts = [token.map[0] for token in _parser().parse(markdown) if token.level == 0 and token.map]
    lines = markdown.split("\n")
    # A last line that is still arriving may yet join the block above it, as "2" becomes "2. item".
    starts = [start for start in starts if 0 < start < len(lines) - 1 and not lines[start - 1].strip()]
    if not starts or "\r" in markdown:
        return "", markdown
    return "\n".join(lines[: starts[-1]]), "\n".join(lines[starts[-1] :])


def code_block(html: str) -> str:
    style = f"{CODE_STYLE};background-color:rgba(128,128,128,0.1)"
    return f'<div class="highlight" style="background:none"><pre style="{style}">{html}</pre></div>'


@functools.lru_cache(maxsize=1)  # The same code is drawn when its call starts, and again when it ends.
def highlight(code: str, language: str) -> str:
    """The code as spans with Pygments' classes, which Jupyter colours to suit its theme."""
    if len(code) > _MAX_HIGHLIGHTED or not language:
        return escape(code)
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return escape(code)
    html: str = pygments_highlight(code, lexer, _formatter())
    return html.removesuffix("\n")


@functools.cache
def _formatter() -> Any:
    return HtmlFormatter(nowrap=True)  # Cached, because making a formatter takes longer than highlighting a cell.


@functools.cache
def _parser() -> MarkdownIt:
    markdown = parser_with_maths(allows_html=False)
    markdown.validateLink = lambda url: bool(_LINK.match(url))  # type: ignore[method-assign]
    for name, rule in {"maths": _maths, "image": _image, "fence": _fence, "link_open": _link}.items():
        markdown.add_render_rule(name, rule)
    return markdown


def _maths(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    token = tokens[index]
    if ACTIVE_TEX.search(token.content):  # MathJax would make a link of it, or fetch something.
        return f"<code>{escape(token.markup)}</code>"
    return maths_span(token)


def _image(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return f"[image: {escape(tokens[index].content or 'not loaded')}]"


def _fence(_renderer: Any, tokens: Sequence[Token], index: int, _options: Any, env: dict[str, bool]) -> str:
    token = tokens[index]
    plain = env.get("growing") and len(token.content) > _MAX_HIGHLIGHTED_WHILE_GROWING
    language = token.info.split()[0] if token.info.strip() and not plain else ""
    return code_block(highlight(token.content.removesuffix("\n"), language))


def _link(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    address = escape(str(tokens[index].attrs["href"]))
    if address.startswith("#"):
        return f'<a href="{address}" class="ipa-cell-link" style="text-decoration:underline" title="Go to this cell">'
    return f'<a href="{address}" title="{address}" target="_blank" rel="noopener noreferrer">'
