"""Showing a turn in a terminal, for terminal IPython and the `ipy-agent` program."""

import getpass
import os
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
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

from ipy_agent.core.events import Answer, Checklist, Question, T, Waiting
from ipy_agent.core.text import GLYPHS, TODO_GLYPHS, as_on_screen, clip, shorten, visible
from ipy_agent.ui.view import (
    Block,
    Call,
    ErrorMessage,
    Note,
    Text,
    Thinking,
    UserMessage,
    View,
    input_answer,
    input_prompt,
    numbered,
    plain_text,
    typed_answer,
)

_COLOURS = {"running": "blue", "ok": "green", "failed": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "dim"}
_TODO_STYLES = {"pending": ("", ""), "in_progress": ("yellow", "bold"), "done": ("green", "dim")}  # mark, words
_OUTPUT_LINES = 8
_MAX_DIFF = 1500  # characters shown of an edit that needed no approval
# rich's own parser takes `List<int>` and `<NA>` for HTML, and drops them.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_THEME = "ansi_dark"  # This uses the terminal's own palette and background, so it suits light terminals too.


def make_console(*, stderr: bool = False) -> Console:
    """A console that prints text as it is, without reading markup or emoji codes in it."""
    return Console(stderr=stderr, force_jupyter=False, highlight=False, markup=False, emoji=False)


class TerminalView(View):
    """A final block is printed. The open block is animated below them in a live area, which rich redraws and erases."""

    def __init__(self, console: Console | None = None) -> None:
        super().__init__()
        self.console = console or make_console()
        self._live: Live | None = None
        self._detail_shown_for: Call | None = None  # the call whose code or diff is already on the screen

    def draw(self, block: Block, *, final: bool) -> None:
        if isinstance(block, Call) and block.question:
            self._print(_question(block.question, block.detail if self._detail_shown_for is block else ""))
            self._detail_shown_for = block
        elif isinstance(block, Call) and block.in_place and not final:
            # The cell is about to print, and redrawing a live area would overwrite that output.
            self.clear_live_area()
            if self._detail_shown_for is not block:
                self._print(Group(Styled(f"{GLYPHS['running']} Cell", "blue"), _detail(block.detail, block.language)))
            self._detail_shown_for = block
        elif final:
            self._print(self._finished(block))
        else:
            self._animate(_in_progress(block))

    def read(self, question: Question) -> Answer:
        if not sys.stdin or not sys.stdin.isatty():
            return Answer("nobody")
        return input_answer(question)

    def clear_live_area(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()

    def _finished(self, block: Block) -> RenderableType:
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
            case UserMessage() | ErrorMessage():
                return Styled(plain_text(block))
            case _:
                warning = isinstance(block, Note) and block.level == "warning"
                return Styled(plain_text(block), "yellow" if warning else "dim")

    def _finished_call(self, call: Call) -> list[RenderableType]:
        line = Styled.assemble((GLYPHS[call.status], _COLOURS.get(call.status, "yellow")), " ", _title(call))
        if call.language == "diff" and call.status == "ok" and self._detail_shown_for is not call:
            return [line, _detail(clip(call.detail, _MAX_DIFF), "diff")]
        # A terminal cannot unfold a call, so a failed one shows the last lines of its output.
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

    def _print(self, picture: RenderableType) -> None:
        self.clear_live_area()
        self.console.print(picture)


class ProgramView(TerminalView):
    """The `ipy-agent` program's view. It asks at the terminal even when the standard streams are redirected.

    `import_folders` are the project's folders, from which the agent's Python code may import.
    """

    def __init__(self, console: Console, import_folders: Sequence[str]) -> None:
        super().__init__(console)
        self._import_folders = import_folders

    def on_main(self, job: Callable[[], T]) -> T:
        # The folders come last in sys.path, and only while the job runs. Otherwise a file in a cloned project could
        # take the place of a module that our own libraries import.
        added = [folder for folder in self._import_folders if folder not in sys.path]
        sys.path.extend(added)
        try:
            return job()
        finally:
            sys.path[:] = [folder for folder in sys.path if folder not in added]

    def ask(self, question: Question) -> Answer:
        if sys.platform != "win32" and os.isatty(0):
            import termios

            termios.tcflush(0, termios.TCIFLUSH)  # Keys pressed before the question appeared must not answer it.
        return super().ask(question)

    def read(self, question: Question) -> Answer:
        if os.isatty(0) and os.isatty(2):
            return super().read(question)
        # With `< /dev/null`, a character device that is no terminal, the user has said that nobody will answer.
        if sys.platform != "win32" and (os.isatty(0) or not stat.S_ISCHR(os.fstat(0).st_mode)):
            with suppress(OSError):
                return typed_answer(question, self._read_from_tty(question))
        return Answer("nobody")

    def _read_from_tty(self, question: Question) -> str | None:
        import termios

        with open("/dev/tty", errors="replace") as keys, open("/dev/tty", "w", errors="replace") as screen:  # noqa: PTH123
            if os.tcgetpgrp(keys.fileno()) != os.getpgrp():  # Reading would suspend a background job.
                return None
            if not os.isatty(0):
                termios.tcflush(keys, termios.TCIFLUSH)
            if question.secret:
                with suppress(EOFError):
                    return getpass.getpass(input_prompt(question))
                return ""
            if not os.isatty(2):  # The question has gone to a log, and nobody may approve what they cannot see.
                Console(file=screen, highlight=False).print(_question(question))
            print(input_prompt(question), end="", file=screen, flush=True)
            return keys.readline()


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
            label = plain_text(block)
    return Spinner("dots", Styled(visible(label), "dim"), style="blue")


@dataclass
class _Tail:
    """The last lines that fit on the screen. By itself, a live area would keep the first ones and hide what is new."""

    whole: RenderableType

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self.whole, options.reset_height(), pad=False)
        yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)


def _last_lines(output: str) -> list[Styled]:
    tail = as_on_screen(output).splitlines()[-_OUTPUT_LINES:]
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
    styled.overflow, styled.no_wrap, styled.justify = "fold", False, "default"  # A long line wraps, and is never cut.
    return _indented(styled)


def _question(question: Question, already_shown: str = "") -> RenderableType:
    parts: list[RenderableType] = []
    for title, row in numbered(question):
        parts.append(
            Styled(f"  {visible(title)}", "dim") if row.remark else Styled(f"? {visible(title)}", "bold yellow")
        )
        if row.warning:
            parts.append(Styled(f"  {visible(row.warning)}", "yellow"))
        # The title of a short command already holds all of it.
        if row.detail and row.detail != already_shown and not row.title.endswith(f" {row.detail}"):
            parts.append(_detail(row.detail, row.language))
    return Group(*parts)


def _indented(picture: RenderableType) -> RenderableType:
    return Padding(picture, (0, 0, 0, 2), expand=False)
