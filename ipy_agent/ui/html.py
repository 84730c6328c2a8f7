"""Blocks as HTML, for a cell's output and for the chat panel.

Both get the same elements. In the panel these carry classes, which chat/conversation.css styles. In a cell they
carry inline styles instead, because a reopened notebook or GitHub drops style sheets. Where inline styles are dropped
too, the glyphs and the + and - signs still carry the meaning.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from ipy_agent.core.events import Checklist, Question, Todo, TurnChanged, Waiting
from ipy_agent.core.figures import CheckedFigure, marked_up
from ipy_agent.core.text import GLYPHS, TODO_GLYPHS, as_on_screen, clip, shorten, visible
from ipy_agent.ui.markdown import CODE_STYLE, code_block, highlight, to_html
from ipy_agent.ui.view import Block, Call, ErrorMessage, Note, Text, Thinking, UserMessage, numbered

_MAX_SHOWN = 20_000  # characters of a prompt, of a call's code or of a diff; a question always shows the whole

# These colours are legible on light and on dark themes.
_GREY, _AMBER, _GREEN, _RED, _BLUE = "#858585", "#bf7c00", "#2e9e4f", "#e5484d", "#2f81f7"
_INLINE_STYLES = {  # by class
    "info": f"color:{_GREY}",
    "warning": f"color:{_AMBER}",
    "waiting": f"color:{_GREY}",
    "thinking": f"color:{_GREY}",
    "thoughts": "white-space:pre-wrap;margin-left:16px",
    "glyph": f"color:{_AMBER}",
    "glyph-ok": f"color:{_GREEN}",
    "glyph-failed": f"color:{_RED}",
    "outcome": f"color:{_GREY};font-size:100%",
    "output": f"{CODE_STYLE};background-color:transparent",
    "finding": f"color:{_GREY};margin-left:30px",
    "changes": f"color:{_GREY}",
    "difference": "color:inherit;margin-left:16px",
    "asking": f"border-left:3px solid {_AMBER};padding:2px 0 2px 10px",
    "log": "margin:6px 0 0 16px",
    "todo": "margin-left:30px",
    "todo-in_progress": "font-weight:600",
    "todo-done": f"color:{_GREY}",
    "mark-pending": f"color:{_GREY}",
    "mark-in_progress": f"color:{_BLUE}",
    "mark-done": f"color:{_GREEN}",
}
_DIFF_STYLES = {  # by a line's first character
    "+": "background-color:rgba(46,160,67,0.22)",
    "-": "background-color:rgba(248,81,73,0.22)",
    "@": f"color:{_GREY}",
}
_SPINNER = (  # It turns without a style sheet.
    '<svg width="12" height="12" viewBox="0 0 12 12" style="vertical-align:-1px;margin:0;display:inline">'
    f'<path d="M6 1a5 5 0 1 1-5 5" fill="none" stroke="{_BLUE}" stroke-width="2"><animateTransform '
    'attributeName="transform" type="rotate" from="0 6 6" to="360 6 6" dur="1s" repeatCount="indefinite"/></path></svg>'
)
# MathJax typesets only what markdown.py marks as maths, so that "$5 and $10" stays as it is.
_NO_MATHS = "mathjax_ignore tex2jax_ignore"


@dataclass(frozen=True)
class HtmlRenderer:
    inline_styles: bool

    def render(self, block: Block, *, final: bool = True) -> str:
        tag = "div"
        match block:
            case UserMessage(text, place):
                tag, classes = "blockquote", f"user in-{place}" if place else "user"
                words = f'<span style="white-space:pre-wrap">{_text(clip(text, _MAX_SHOWN))}</span>'
                body = self._element("b", "sr-only", "You: ") + words
            case Text(markdown):
                classes, body = "answer", _markdown(markdown, growing=not final)
            case ErrorMessage(text):
                classes, body = "failure", _markdown(text.replace("\n", "  \n"))
            case Thinking(text):
                classes, body = "thinking", self._thinking(text, final)
            case Call(question=Question() as question) | (Question() as question):
                classes, body = "asking", self._question(question)
            case Call():
                classes, body = f"call {block.status}", self._call(block)
            case Note(text, level):
                # Each part of a footer is a span, so that a narrow panel breaks the line between two parts.
                parts = " · ".join(f"<span>{_text(part)}</span>" for part in text.split(" · "))
                classes, body = f"note {level}", f"<small>{parts}</small>"
            case Waiting(label, done, total):
                bar = f' <progress value="{done:.0f}" max="{total:.0f}"></progress> {done / total:.0%}' if total else ""
                classes, body = "waiting", f'<span role="status">{self._glyph("running")} {_text(label)}…{bar}</span>'
            case Checklist(items):
                classes, body = "todos", "".join(map(self._todo, items))
            case TurnChanged():
                classes, body = "call changed", self._changes(block)
        return self._element(tag, classes, body, plain_classes=_NO_MATHS)

    def finished_turn(self, outcome: str, summary: str, totals: str, log: Sequence[Block]) -> str:
        """One line, which opens to the turn's log."""
        glyph = self._glyph({"answered": "ok"}.get(outcome, outcome))
        line = f"{glyph} {_text(summary)} {self._element('small', 'info', _text(totals))}"
        body = self._element("div", "log", "".join(map(self.render, log)))
        return self._element("div", "turn", _folded(line, body), plain_classes=_NO_MATHS)

    def _thinking(self, text: str, final: bool) -> str:
        text = text.replace("**", "").strip()
        if not final:
            latest = " ".join(text[-400:].split())[-110:]
            return _folded(f"{self._glyph('running')} {self._element('i', 'title', _text(latest))}", "")
        first_line = self._element("i", "title", _text(shorten(text, 110)))
        return _folded(first_line, self._element("div", "thoughts", _text(text)))

    def _call(self, call: Call) -> str:
        title = self._element("span", "title", _text(call.title))
        summary = f"{self._glyph(call.status)} {title} {self._element('small', 'outcome', _text(call.summary))}"
        body = code_html(call.detail, call.language, _MAX_SHOWN)
        if call.output:
            body += self._element("pre", "output", _text(as_on_screen(call.output)), ' tabindex="0"')
        streaming = call.status == "running" and bool(call.output)
        parts = [_folded(summary, body, unfolded=call.in_place or streaming)]
        parts += [self._element("div", "finding", _text(line)) for line in call.findings]
        for image in call.images:
            source = escape(f"data:{image.media_type};base64,{image.base64}")
            parts.append(f'<img alt="Picture from: {_text(call.title)}" src="{source}">')
        return "".join(parts)

    def _question(self, question: Question) -> str:
        parts = []
        for title, row in numbered(question):
            parts.append(
                self._element("div", "info", _text(title)) if row.remark else f"<div><b>{_text(title)}</b></div>"
            )
            parts.append(row.warning and self._element("div", "warning", f"⚠ {_text(row.warning)}"))
            parts.append(code_html(row.detail, row.language))
        return "".join(parts)

    def _changes(self, changed: TurnChanged) -> str:
        rows = []
        for difference in changed.differences:
            line = f"{_text(difference.name)} {self._element('small', 'outcome', _text(difference.what))}"
            rows += [self._element("div", "finding difference", line), code_html(difference.diff, "diff", _MAX_SHOWN)]
        glyph = self._element("b", "glyph changes", "±", ' aria-hidden="true"')
        return _folded(f"{glyph} {self._element('span', 'changes', _text(changed.line))}", "".join(rows))

    def _todo(self, todo: Todo) -> str:
        tooltip = f' title="{todo.status.replace("_", " ")}"'
        mark = self._element("span", f"mark-{todo.status}", TODO_GLYPHS[todo.status], tooltip)
        return self._element("div", f"todo todo-{todo.status}", f"{mark} {_text(todo.text)}")

    def _glyph(self, status: str) -> str:
        if status == "running" and self.inline_styles:
            return _SPINNER
        return self._element("b", f"glyph glyph-{status}", GLYPHS[status], f' role="img" aria-label="{status}"')

    def _element(self, tag: str, classes: str, body: str, attributes: str = "", plain_classes: str = "") -> str:
        """`classes` get our prefix, or become inline styles, where the last one wins. `plain_classes` are kept."""
        names = plain_classes.split()
        if not self.inline_styles:
            names = [f"ipa-{name}" for name in classes.split()] + names
        elif styles := [_INLINE_STYLES[name] for name in classes.split() if name in _INLINE_STYLES]:
            attributes += f' style="{";".join(styles)}"'
        if names:
            attributes = f' class="{" ".join(names)}"{attributes}'
        return f"<{tag}{attributes}>{body}</{tag}>"


IN_CELL = HtmlRenderer(inline_styles=True)
IN_PANEL = HtmlRenderer(inline_styles=False)


def with_figures(html: str, figures: Sequence[CheckedFigure]) -> str:
    """An answer in the chat, with its figures as links. The page checks them again as cells run."""

    def drawn(figure: CheckedFigure, text: str) -> str:
        if figure.source == "none":
            return f'<span class="ipa-figure ipa-unchecked" title="No output gives this figure">{text}</span>'
        link = f'href="#cell-id={escape(figure.cell_id)}" data-figure="{escape(json.dumps(vars(figure)))}"'
        return f'<a class="ipa-figure ipa-cell-link" {link} title="Go to the cell that gave this">{text}</a>'

    return marked_up(html, [figure for figure in figures if figure.source != "other"], drawn)


def _folded(summary: str, body: str, *, unfolded: bool = False) -> str:
    start = "<details open>" if unfolded else "<details>"
    return f'{start}<summary style="cursor:pointer">{summary}</summary>{body}</details>'


def code_html(text: str, language: str, limit: int = 0) -> str:
    """Code or a diff. Its styles are always inline, so that the panel's saved transcript has them too."""
    if not text:
        return ""
    text = visible((clip(text, limit) if limit else text).removesuffix("\n"))
    if language != "diff":
        return code_block(highlight(text, language))
    rows = [
        f'<span style="{style}">{escape(line)}</span>' if (style := _DIFF_STYLES.get(line[:1])) else escape(line)
        for line in text.split("\n")
    ]
    return code_block("\n".join(rows))


def _markdown(text: str, *, growing: bool = False) -> str:
    return to_html(visible(text.replace("\r\n", "\n")), growing=growing)


def _text(text: str) -> str:
    return escape(visible(text))
