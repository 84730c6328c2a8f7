"""Markdown and HTML from a notebook, made fit for a report: no script, nothing to fetch, no known secret."""

import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from html import escape, unescape
from pathlib import Path
from urllib.parse import unquote

from bs4 import BeautifulSoup, ParserRejectedMarkup
from bs4.element import NavigableString, Tag

from ipy_agent.core.text import shorten
from ipy_agent.notebook.markdown import DOLLAR, MATHS_CLASS, parser_with_maths
from ipy_agent.notebook.report.maths import maths_html

Mask = Callable[[str], str]

PICTURE_TYPES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_PICTURE_BYTES = 20_000_000
_SIGNATURES = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_DATA_PICTURE = re.compile(r"data:(image/[\w+]+);base64,(.*)", re.DOTALL)
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
# None of these changes how a browser reads what is inside it, so the browser sees the same tags that we do.
_TAGS = (
    "a abbr b blockquote br caption center code col colgroup dd del details div dl dt em figcaption figure h1 h2 h3 h4 "
    "h5 h6 hr i img ins kbd li mark ol p pre s small span strong sub summary sup table tbody td tfoot th thead tr u ul"
).split()
_DROPPED_WHOLE = "script style head title template noscript svg iframe object select textarea button".split()
_ATTRIBUTES = frozenset("align alt colspan height open rowspan start title width".split())
# Colours and type only: nothing that could load a file, or cover the rest of the page.
_DECLARATION = re.compile(
    r"\s*(color|background(-color)?|font-(weight|style|family)|text-(align|decoration)|white-space|border[a-z-]*)\s*:"
    r"(?:[\w\s#%.,)-]|(?:(?<=rgb)|(?<=rgba)|(?<=hsl)|(?<=linear-gradient))\()*"
)


def markdown_html(markdown: str, *, allows_html: bool) -> str:
    """The result must still go through `cleaned`."""
    return str(parser_with_maths(allows_html=allows_html).render(markdown.replace(DOLLAR, r"\$")))


def cleaned(html: str, mask: Mask, picture_at: Callable[[str], str] = lambda _address: "") -> str:
    """Only the listed tags, attributes and styles. `picture_at` gives the data URL for an image's address, or ""."""
    try:
        soup = BeautifulSoup(f"<div>{mask(html)}</div>", "html.parser")
    except ParserRejectedMarkup:
        return f"<pre>{escape(mask(html))}</pre>"
    styles = _styles_by_id(soup)
    for tag in soup.find_all(_DROPPED_WHOLE):
        tag.extract()
    formulas = []
    for node in list(soup.descendants):
        if isinstance(node, Tag):
            if MATHS_CLASS in node.get_attribute_list("class"):
                formulas.append(node)
            _clean_tag(node, styles, mask, picture_at)
        elif type(node) is not NavigableString:  # a comment, a declaration or the like
            node.extract()
        elif (masked := mask(node)) != node:  # An entity or a Markdown escape may have hidden a secret until now.
            node.replace_with(masked)
    for formula in formulas:
        tex = formula.get_text()
        formula.clear()
        formula.append(BeautifulSoup(maths_html(tex.strip("$"), block=tex.startswith("$$")), "html.parser"))
    return soup.decode()


def _styles_by_id(soup: BeautifulSoup) -> dict[str, str]:
    """The rules by which pandas' Styler colours its cells. A style sheet itself would reach the whole page."""
    styles: dict[str, str] = {}
    for rule in "".join(sheet.get_text() for sheet in soup.find_all("style")).split("}"):
        selectors, _, declarations = rule.partition("{")
        for selector in map(str.strip, selectors.split(",")):
            styles[selector] = f"{styles.get(selector, '')};{declarations}"
    return styles


def _clean_tag(tag: Tag, styles: Mapping[str, str], mask: Mask, picture_at: Callable[[str], str]) -> None:
    old = {name: str(value) for name, value in tag.attrs.items()}
    tag.name = tag.name if tag.name in _TAGS else "span"
    tag.attrs.clear()
    tag.attrs.update({name: mask(value) for name, value in old.items() if name in _ATTRIBUTES})
    declarations = f"{styles.get('#' + old.get('id', ''), '')};{old.get('style', '')}".split(";")
    if style := ";".join(each.strip() for each in declarations if _DECLARATION.fullmatch(each)):
        tag["style"] = style
    address = old.get("href" if tag.name == "a" else "src", "")
    if tag.name == "a" and _LINK.match(address):
        tag.attrs.update(href=mask(address), title=mask(address), rel="noreferrer")
    elif tag.name == "img":
        inline = _DATA_PICTURE.fullmatch(address)
        if source := picture_url({inline[1]: inline[2]}, mask) if inline else picture_at(unquote(address)):
            tag["src"] = source
        else:
            label = shorten(mask(old.get("alt", "")))
            tag.name, tag.can_be_empty_element = "em", False
            tag.attrs.clear()
            tag.string = f"[A picture is left out{label and ': '}{label}]"


def picture_url(bundle: object, mask: Mask) -> str:
    """A data URL for the best picture in a bundle of MIME types, or "". In an `<img>`, even SVG runs no script."""
    for mime in PICTURE_TYPES:
        if isinstance(bundle, dict) and mime in bundle:
            with suppress(ValueError, TypeError):
                text = "".join(bundle[mime])
                data = text.encode() if "<" in text else base64.b64decode(text)
                data = _masked_svg(data.decode(), mask).encode() if mime == "image/svg+xml" else data
                return _data_url(mime, data)
    return ""


def _data_url(mime: str, data: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"


def _masked_svg(svg: str, mask: Mask) -> str:
    def without_escaped_secrets(piece: re.Match[str]) -> str:
        text = unescape(piece[0])
        return piece[0] if text == piece[0] or mask(text) == text else escape(mask(text), quote=False)

    return re.sub(r"[^<>]+", without_escaped_secrets, mask(svg))


def picture_file_url(folder: Path, address: str) -> str:
    """A data URL for a file that really is a picture, and lies in `folder` and in no hidden place. Otherwise ""."""
    if address.startswith(("/", "\\")) or ":" in address:  # On Windows, resolving `//host/a` would contact the host.
        return ""
    with suppress(OSError, ValueError, RuntimeError):
        file = (folder / address).resolve()
        is_hidden = any(name.startswith(".") for name in file.relative_to(folder).parts)
        if not is_hidden and file.is_file() and file.stat().st_size <= _MAX_PICTURE_BYTES:
            data = file.read_bytes()
            for signature, mime in _SIGNATURES.items():
                if data.startswith(signature):
                    return _data_url(mime, data)
    return ""
