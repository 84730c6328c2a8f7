"""Blocks as HTML.

Styles are inline and colours suit both themes, because a reopened notebook or GitHub drops style sheets.
Where inline styles are dropped too, the glyphs and the + and - signs still carry the meaning.
"""

from html import escape

from ipy_agent.core.events import Checklist, Difference, Question, Todo, TurnChanged, Waiting
from ipy_agent.core.text import GLYPHS, TODO_GLYPHS, as_on_screen, clip, shorten, visible
from ipy_agent.ui.blocks import Block, Call, Note, Text, Thinking
from ipy_agent.ui.markdown import code_block, highlight, to_html

_GREY, _AMBER, _GREEN, _RED, _BLUE = "#858585", "#bf7c00", "#2e9e4f", "#e5484d", "#2f81f7"
_COLOURS = {"running": _BLUE, "ok": _GREEN, "failed": _RED}
_DIFF_STYLES = {
    "+": "background-color:rgba(46,160,67,0.22)",
    "-": "background-color:rgba(248,81,73,0.22)",
    "@": f"color:{_GREY}",
}
_KEPT_DETAIL = 20_000  # After the decision; a question always shows the whole.
_SPINNER = (
    '<svg width="12" height="12" viewBox="0 0 12 12" style="vertical-align:-1px;margin:0;display:inline">'
    f'<path d="M6 1a5 5 0 1 1-5 5" fill="none" stroke="{_BLUE}" stroke-width="2"><animateTransform '
    'attributeName="transform" type="rotate" from="0 6 6" to="360 6 6" dur="1s" repeatCount="indefinite"/></path></svg>'
)


def render(block: Block, *, final: bool) -> str:
    match block:
        case Text(markdown):
            body = to_html(visible(markdown.replace("\r\n", "\n")), growing=not final)
        case Thinking():
            body = _thinking(block, final)
        case Call():
            body = _call(block)
        case Note(text, level):
            body = f'<small style="color:{_AMBER if level == "warning" else _GREY}">{_text(text)}</small>'
        case Waiting(label, done, total):
            bar = f' <progress value="{done:.0f}" max="{total:.0f}"></progress> {done / total:.0%}' if total else ""
            body = f'<span role="status" style="color:{_GREY}">{_SPINNER} {_text(label)}…{bar}</span>'
        case Question():
            body = _question(block)
        case Checklist(items):
            body = "".join(map(_todo, items))
        case TurnChanged(summary, differences):
            body = _folded(
                f'<span style="color:{_GREY}">{_text(summary)}</span>', "".join(map(_difference, differences))
            )
    # Only what we mark as maths is typeset, so that "$5 and $10" stays as it is.
    return f'<div class="mathjax_ignore tex2jax_ignore">{body}</div>'


def detail(text: str, language: str) -> str:
    if not text:
        return ""
    text = visible(text.removesuffix("\n"))
    if language != "diff":
        return code_block(highlight(text, language))
    rows = [
        f'<span style="{style}">{escape(line)}</span>' if (style := _DIFF_STYLES.get(line[:1])) else escape(line)
        for line in text.split("\n")
    ]
    return code_block("\n".join(rows))


def _text(text: str) -> str:
    return escape(visible(text))


def _folded(summary: str, body: str, *, unfolded: bool = False) -> str:
    return f'<details{" open" * unfolded}><summary style="cursor:pointer">{summary}</summary>{body}</details>'


def _thinking(block: Thinking, final: bool) -> str:
    if not final:
        latest = " ".join(block.text[-400:].split())[-160:]
        return f'<span role="status" style="color:{_GREY}">{_SPINNER} <i>{_text(latest)}</i></span>'
    gist = shorten(block.text.replace("**", ""), 110)
    whole = f'<div style="white-space:pre-wrap;margin-left:16px">{_text(block.text.strip())}</div>'
    return f'<div style="color:{_GREY}">{_folded(f"<i>{_text(gist)}</i>", whole)}</div>'


def _call(call: Call) -> str:
    if call.question:
        return _question(call.question)
    glyph = _SPINNER if call.status == "running" else GLYPHS[call.status]
    summary = (
        f'<b style="color:{_COLOURS.get(call.status, _AMBER)}">{glyph}</b> {_text(call.title)} '
        f'<span style="color:{_GREY}">{_text(call.summary)}</span>'
    )
    body = detail(clip(call.detail, _KEPT_DETAIL), call.language)
    if call.output:
        body += code_block(_text(as_on_screen(call.output)), tint="transparent")
    streaming = call.status == "running" and bool(call.output)
    findings = "".join(f'<div style="color:{_GREY};margin-left:30px">{_text(line)}</div>' for line in call.findings)
    return _folded(summary, body, unfolded=call.in_place or streaming) + findings


def _todo(todo: Todo) -> str:
    colour = {"done": _GREEN, "in_progress": _BLUE}.get(todo.status, _GREY)
    style = {"done": f"color:{_GREY}", "in_progress": "font-weight:600"}.get(todo.status, "")
    glyph = f'<span style="color:{colour}" title="{todo.status.replace("_", " ")}">{TODO_GLYPHS[todo.status]}</span>'
    return f'<div style="margin-left:30px">{glyph} <span style="{style}">{_text(todo.text)}</span></div>'


def _difference(difference: Difference) -> str:
    line = f'{_text(difference.name)} <span style="color:{_GREY}">{_text(difference.what)}</span>'
    return f'<div style="margin-left:16px">{line}{detail(difference.diff, "diff")}</div>'


def _question(question: Question) -> str:
    warning = f'<div style="color:{_AMBER}">⚠ {_text(question.warning)}</div>' if question.warning else ""
    return (
        f'<div style="border-left:3px solid {_AMBER};padding:2px 0 2px 10px"><b>{_text(question.title)}</b>'
        f"{warning}{detail(question.detail, question.language)}</div>"
    )
