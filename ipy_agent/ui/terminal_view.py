"""A turn in a terminal."""

import getpass
import sys
from dataclasses import dataclass

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.padding import Padding
from rich.segment import SegmentLines
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text as Styled

from ipy_agent.core.events import Answer, Checklist, Question, Waiting
from ipy_agent.core.text import GLYPHS, TODO_GLYPHS, as_on_screen, clip, shorten, visible
from ipy_agent.ui import plain
from ipy_agent.ui.blocks import Block, Call, Note, Text, Thinking, choices
from ipy_agent.ui.view import View, typed_answer

_COLOURS = {"running": "blue", "ok": "green", "failed": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "dim"}
_TODO_STYLES = {"pending": ("", ""), "in_progress": ("yellow", "bold"), "done": ("green", "dim")}
_LIVE_LINES = 8
_KEPT_DETAIL = 1500
# rich's own parser takes `List<int>` and `<NA>` for HTML, and drops them.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_THEME = "ansi_dark"  # The terminal's own palette and background, so it suits light ones too.


class TerminalView(View):
    def __init__(self, console: Console | None = None) -> None:
        super().__init__()
        self.console = console or Console(force_jupyter=False, highlight=False, markup=False, emoji=False)
        self._live: Live | None = None
        self._detailed: Call | None = None  # the call whose code or diff is already on the screen

    def draw(self, block: Block, *, final: bool) -> None:
        if isinstance(block, Call) and block.question:
            self._print(_question(block.question, with_detail=self._detailed is not block))
            self._detailed = block
        elif isinstance(block, Call) and block.in_place and not final:
            # The cell is about to print, which a live area would trample.
            cell = Group(Styled(f"{GLYPHS['running']} Cell", "blue"), _detail(block.detail, block.language))
            self._print(None if self._detailed is block else cell)
            self._detailed = block
        elif final:
            self._print(self.finished(block))
        else:
            self._animate(_in_progress(block))

    def read(self, question: Question) -> Answer:
        if not sys.stdin or not sys.stdin.isatty():
            return Answer("nobody")
        try:
            return typed_answer(question, (getpass.getpass if question.secret else input)(choices(question)))
        except EOFError:
            return Answer("dismiss")

    def finished(self, block: Block) -> RenderableType:
        match block:
            case Text():
                return Padding(_markdown(block), (0, 0, 1, 0), expand=False)
            case Call():
                findings = [_indented(Styled(visible(line), "dim")) for line in block.findings]
                return Group(*self._finished_call(block), *findings)
            case Checklist(items):
                rows = Table.grid(padding=(0, 1))
                rows.add_column()
                rows.add_column(overflow="fold")
                for todo in items:
                    mark, words = _TODO_STYLES[todo.status]
                    rows.add_row(Styled(TODO_GLYPHS[todo.status], mark), Styled(visible(todo.text), words))
                return _indented(rows)
            case Question():
                return _question(block)
            case _:
                warning = isinstance(block, Note) and block.level == "warning"
                return Styled(plain.render(block), "yellow" if warning else "dim")

    def _finished_call(self, call: Call) -> list[RenderableType]:
        line = Styled.assemble((GLYPHS[call.status], _COLOURS.get(call.status, "yellow")), " ", _title(call))
        if call.language == "diff" and call.status == "ok" and self._detailed is not call:
            return [line, _detail(clip(call.detail, _KEPT_DETAIL), "diff")]
        # Nothing unfolds here, so a failure keeps the lines that explain it.
        if call.status == "failed" and call.output.strip() != call.summary:
            return [line, *_last_lines(call.output)]
        return [line]

    def _animate(self, picture: RenderableType) -> None:
        if self._live:
            self._live.update(picture)
        elif self.console.is_terminal and not self.console.is_dumb_terminal:
            self._live = Live(
                picture,
                console=self.console,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                refresh_per_second=12,
            )
            self._live.start(refresh=True)

    def _print(self, picture: RenderableType | None) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()
        if picture is not None:
            self.console.print(picture)


def _in_progress(block: Block) -> RenderableType:
    match block:
        case Text():
            return _Tail(_markdown(block))
        case Call():
            return Group(Spinner("dots", _title(block), style="blue"), *_last_lines(block.output))
        case Thinking(text):
            label = shorten(" ".join(text[-200:].split())[-70:])
        case _:
            assert isinstance(block, Waiting)
            label = plain.render(block)
    return Spinner("dots", Styled(visible(label), "dim"), style="blue")


@dataclass
class _Tail:
    """As much of the end as fits on the screen. A live area would keep the start, and hide what is new."""

    whole: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self.whole, options.reset_height(), pad=False)
        yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)


def _last_lines(output: str) -> list[Styled]:
    tail = as_on_screen(output).splitlines()[-_LIVE_LINES:]
    return [Styled(f"  {visible(line)}", "dim", no_wrap=True, overflow="ellipsis") for line in tail]


def _markdown(block: Text) -> Markdown:
    text = visible(block.markdown.replace("\r\n", "\n"))
    markdown = Markdown("", code_theme=_THEME, hyperlinks=False)
    markdown.parsed = _PARSER.parse(text)
    return markdown


def _title(call: Call) -> Styled:
    return Styled.assemble(visible(call.title), "  ", (visible(call.summary), "dim"))


def _detail(text: str, language: str) -> RenderableType:
    text = visible(text.removesuffix("\n"))
    if language == "diff":
        styled = Styled("\n").join(Styled(line, _DIFF_COLOURS.get(line[:1], "")) for line in text.split("\n"))
    else:
        styled = Syntax("", language, theme=_THEME).highlight(text)
        styled.rstrip()
    styled.overflow, styled.no_wrap, styled.justify = "fold", False, "default"  # No tail is ever cut off.
    return _indented(styled)


def _question(question: Question, *, with_detail: bool = True) -> RenderableType:
    parts: list[RenderableType] = [Styled(f"? {visible(question.title)}", "bold yellow")]
    if question.warning:
        parts.append(Styled(f"  {visible(question.warning)}", "yellow"))
    # A short command is whole in the title already.
    if with_detail and question.detail and not question.title.endswith(f" {question.detail}"):
        parts.append(_detail(question.detail, question.language))
    return Group(*parts)


def _indented(picture: RenderableType) -> RenderableType:
    return Padding(picture, (0, 0, 0, 2), expand=False)
