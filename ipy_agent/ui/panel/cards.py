"""Entries as HTML. The panel's style sheet dresses them, and they read well without it in a saved notebook."""

from collections.abc import Sequence
from html import escape

from ipy_agent.core.errors import with_commands_as
from ipy_agent.core.events import Question, TurnChanged
from ipy_agent.core.messages import Image
from ipy_agent.core.text import GLYPHS, as_on_screen, clip, shorten, visible
from ipy_agent.ui.blocks import Call, Note, Thinking
from ipy_agent.ui.html import detail
from ipy_agent.ui.markdown import to_html

_KEPT = 20_000  # of a prompt, or of a call's code; a question always shows the whole


def prompt(text: str) -> str:
    label = '<b class="ipa-unseen">You: </b>'
    return _entry("user", f'{label}<span style="white-space:pre-wrap">{_text(clip(text, _KEPT))}</span>', "blockquote")


def answer(markdown: str) -> str:
    return _entry("answer", _markdown(markdown))


def failure(message: str) -> str:
    return _entry("failure", _markdown(with_commands_as("", message).replace("\n", "  \n")))


def note(block: Note) -> str:
    parts = " · ".join(f"<span>{_text(part)}</span>" for part in block.text.split(" · "))  # A line breaks between them.
    return _entry(f"note ipa-{block.level}", f"<small>{parts}</small>")


def thinking(block: Thinking, *, final: bool) -> str:
    plain = block.text.replace("**", "").strip()
    gist = shorten(plain, 110) if final else " ".join(plain[-400:].split())[-110:]
    whole = f'<div style="white-space:pre-wrap">{_text(plain)}</div>' * final
    return _entry("thinking", _folded(f'<i class="ipa-title">{_text(gist)}</i>', whole))


def call(block: Call, images: Sequence[Image]) -> str:
    status = block.status
    summary = (
        f'<span class="ipa-glyph" role="img" aria-label="{status}">{GLYPHS[status]}</span> '
        f'<span class="ipa-title">{_text(block.title)}</span> <small>{_text(block.summary)}</small>'
    )
    body = detail(clip(block.detail, _KEPT), block.language)
    if block.output:
        body += f'<pre class="ipa-output" tabindex="0">{_text(as_on_screen(block.output))}</pre>'
    parts = [
        _folded(summary, body, unfolded=status == "running" and bool(block.output)),
        *(f'<div class="ipa-finding">{_text(line)}</div>' for line in block.findings),
        *(
            f'<img alt="Picture from: {_text(block.title)}" src="data:{escape(f"{i.media_type};base64,{i.base64}")}">'
            for i in images
        ),
    ]
    return _entry(f"call ipa-{status}", "".join(parts))


def changes(changed: TurnChanged) -> str:
    rows = [
        f'<div class="ipa-finding">{_text(each.name)} <small>{_text(each.what)}</small></div>'
        + detail(clip(each.diff, _KEPT), "diff")
        for each in changed.differences
    ]
    summary = f'<span class="ipa-glyph" aria-hidden="true">±</span> <span>{_text(changed.summary)}</span>'
    return _entry("call ipa-changes", _folded(summary, "".join(rows)))


def question(asked: Question) -> str:
    warning = f'<p class="ipa-warning">⚠ {_text(asked.warning)}</p>' if asked.warning else ""
    return f'<p class="ipa-asked">{_text(asked.title)}</p>{warning}{detail(asked.detail, asked.language)}'


def _entry(kind: str, body: str, tag: str = "div") -> str:
    # Only what we mark as maths is typeset, so that "$5 and $10" stays as it is.
    return f'<{tag} class="ipa-{kind} mathjax_ignore tex2jax_ignore">{body}</{tag}>'


def _folded(summary: str, body: str, *, unfolded: bool = False) -> str:
    return f"<details{' open' * unfolded}><summary>{summary}</summary>{body}</details>"


def _markdown(text: str) -> str:
    return to_html(visible(text.replace("\r\n", "\n")))


def _text(text: str) -> str:
    return escape(visible(text))
