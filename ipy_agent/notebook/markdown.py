"""The model's Markdown, made fit to be a cell: it fetches nothing, and its prices are not typeset as maths."""

import re
from html import escape

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from ipy_agent.core.text import fenced, inline_code

# Pandoc's rule for single dollars, under which "$5 and $10" is prose.
MATHS = re.compile(
    r"\$\$(?P<block>[^$]{1,4000})\$\$|\\\[(?P<block2>[^$]{1,4000}?)\\\]|\\\((?P<inline2>[^$\n]{1,500}?)\\\)"
    r"|\$(?P<inline>[^\s$](?:[^$\n`]{0,500}[^\s$\\`])?)\$(?![\w$])"
)
# TeX that can link, style, load or define: MathJax would turn it into markup.
ACTIVE_TEX = re.compile(
    r"\\(href|url|style|class|cssId|data|require|unicode|includegraphics|bbox|mmlToken|setOptions|font\w*|"
    r"[gex]?def|let|(re)?new\w+|csname|Declare\w+)(?![a-zA-Z])|url\s*\(|[;\"'][^}]*:",
    re.IGNORECASE,
)
MATHS_CLASS = "tex2jax_process"  # A report finds the maths by it, in a saved panel too.
# A literal dollar. Jupyter still typesets between two plain \$, but never across an HTML element.
DOLLAR = r"<span>\$</span>"
# In this order: what is safe as it is (code, a link, a local image, an escape), maths, a dollar, a tag or an image.
_PIECE = re.compile(
    rf"(?P<kept>{re.escape(DOLLAR)}|(?<!`)(?P<ticks>`{{1,10}})(?!`)[^\n]{{1,2000}}?(?<!`)(?P=ticks)(?!`)"
    r"|<https?://[^\s<>]{1,2000}>|!\[[\w .,-]{0,300}\]\(\w[\w./-]{0,300}\)|\\[^$\[(])"
    rf"|{MATHS.pattern}|(?P<dollar>\\?\$)|(?P<active><(?=[a-zA-Z/!?])|!(?=\[))"
)
_LOCAL = re.compile(r"\w[\w./-]*")
_MARKUP = re.compile(r"(?P<tag><[^<>]*>)|!\[(?P<label>[^\[\]]*)\](?P<target>\([^\s)]*|\[[^\[\]]*\])?")
_CAPTION = re.compile(r"""\s(?:alt|title)="[^"]*"(?=[\s/>])|("[^"]*"|'[^']*')""")  # The group steps over other values.


def inert(markdown: str, users: str = "") -> str:
    """Escape HTML, remote images, active TeX and prices. If a parser still finds any, all becomes a code block.

    `users` is the cell as it was. The lines, tags, images and maths that it holds are left as they are.
    """
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    lines, users_lines = markdown.split("\n"), set(users.split("\n")) - {""}
    users_markup = set(map(_without_caption, _MARKUP.finditer(users)))
    new_dollars = markdown.count("$") > max(users.count("$"), 1)
    code = {n for t in parser.parse(markdown) if t.type in ("fence", "code_block") and t.map for n in range(*t.map)}
    pieces: list[str] = []
    prose: list[str] = []
    for number, line in enumerate([*lines, ""]):
        if number in code or line in users_lines or number == len(lines):
            if prose:
                pieces.append(_escaped("\n".join(prose), users, users_markup, new_dollars))
            pieces.append(line)
            prose = []
        else:
            prose.append(line)
    result = "\n".join(pieces[:-1])
    return result if _active_parts(result) <= _active_parts(users) else fenced(markdown)


def parser_with_maths(*, allows_html: bool) -> MarkdownIt:
    """The parser for what is shown as HTML. It renders maths with `maths_span`."""
    parser = MarkdownIt("commonmark", {"html": allows_html}).enable(["table", "strikethrough"])
    parser.inline.ruler.before("escape", "maths", _read_maths)
    parser.add_render_rule("maths", lambda _renderer, tokens, index, *_: maths_span(tokens[index]))
    return parser


def maths_span(token: Token) -> str:
    fence = "$$" if token.info.startswith("block") else "$"
    return f'<span class="mathjax_process {MATHS_CLASS}">{fence}{escape(token.content)}{fence}</span>'


def _read_maths(state: StateInline, silent: bool) -> bool:
    """An inline rule for markdown-it, which makes a "maths" token."""
    if not (match := MATHS.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        assert match.lastgroup is not None
        token = state.push("maths", "", 0)
        token.content, token.info, token.markup = match[match.lastgroup], match.lastgroup, match[0]
    state.pos = match.end()
    return True


def _escaped(text: str, users: str, users_markup: set[str], new_dollars: bool) -> str:
    def replacement(found: re.Match[str]) -> str:
        if found["kept"]:
            return found[0]
        if found["dollar"]:
            return DOLLAR if new_dollars else found[0]
        if found["active"]:
            markup = _MARKUP.match(text, found.start())
            if markup and _without_caption(markup) in users_markup:
                return found[0]
            return "&lt;" if found[0] == "<" else "&#33;"
        if found[0] in users:
            return found[0]
        block = found["block"] or found["block2"]
        tex = block or found["inline"] or found["inline2"]
        if ACTIVE_TEX.search(tex):
            return inline_code(found[0])
        fence = "$$" if block else "$"
        return fence + re.sub(r"<(?=[a-zA-Z/!?])|!(?=\[)", r"\g<0> ", tex if block else tex.strip()) + fence

    return _PIECE.sub(replacement, text)


def _without_caption(markup: re.Match[str]) -> str:
    """A tag or an image without its caption, so that the model may mend a typo there and keep the image."""
    return _CAPTION.sub(r"\1", markup["tag"]) if markup["tag"] else markup["target"] or markup["label"]


def _active_parts(markdown: str) -> set[str]:
    """The HTML tags and remote images that a real Markdown parser finds. This checks the escaping."""
    found = set()
    for block in MarkdownIt("commonmark").enable("table").parse(markdown):
        for token in [block, *(block.children or ())]:
            if token.type.startswith("html"):
                tags = re.findall(r"<[^<>]*>?", token.content)
                found |= {_CAPTION.sub(r"\1", tag) for tag in tags} - {"<span>", "</span>"}
            elif token.type == "image" and not _LOCAL.fullmatch(source := str(token.attrs["src"])):
                found.add(source)
    return found
