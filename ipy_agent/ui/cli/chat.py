"""`ipy-agent` with no task: a chat, with its input line, its history and the boxes around each turn."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.panel import Panel
from rich.segment import Segment
from rich.style import Style
from rich.table import Table
from rich.text import Text as Styled

from ipy_agent.agent import Agent
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Answer, Checklist, Question
from ipy_agent.core.fileio import state_folder, write_atomically
from ipy_agent.core.text import visible
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Session
from ipy_agent.settings import Options, split_options
from ipy_agent.slash_commands import COMMANDS, without_key
from ipy_agent.ui.cli.start import running_agent
from ipy_agent.ui.terminal import ProgramView, make_console
from ipy_agent.ui.view import Block, Call, ErrorMessage, Text, UserMessage, respell_commands

_MAX_HISTORY_ENTRY = 10_000  # characters; a longer prompt is not stored
_MAX_HISTORY_BYTES = 1_000_000  # Past this, the older half of the file is dropped.
_KEYS = {
    "help, exit": "Show this list; leave (also Ctrl+D).",
    "Ctrl+C": "Stop the turn. The conversation goes on.",
    "Alt+Enter": "Start a new line.",
    "↑, Ctrl+R": "Bring back or search earlier prompts.",
    "@name": "Attach a file, a folder or a variable.",
    "--mode MODE": "Before a prompt, for that turn only. Also --model M and --max-steps N.",
}
_BOX_COLOURS = {
    "You": "cyan",
    "Tools": "magenta",
    "Cell": "magenta",
    "Agent": "green",
    "Approve?": "yellow",
    "Error": "red",
}


def run_chat(options: Options, told_to_exit: threading.Event) -> None:
    with running_agent(options) as (agent, import_folders):
        session, console = agent.session, make_console()
        editor = _line_editor(session)
        session.learn_secrets()  # They must be known before the first line is shown or enters the history.
        console.print(_banner(session))
        while not told_to_exit.is_set():
            try:
                line = editor.prompt().strip()
                word = line.lower().removeprefix("/")
                if word in ("exit", "quit"):
                    return
                if word == "help":
                    console.print(_help())
                elif line:
                    _send(agent, line.removeprefix("%agent "), BoxedView(console, import_folders))
            except KeyboardInterrupt:
                continue
            except EOFError:
                return
        raise KeyboardInterrupt


def _send(agent: Agent, line: str, view: "BoxedView") -> None:
    view.add(UserMessage(_without_secrets(line, agent.session.mask)))
    try:
        options, text = split_options(line)
        with _echo(on=False):
            agent.submit(text, view, options)
    except AgentError as error:
        view.add(ErrorMessage(respell_commands(agent.session.mask(str(error)), "chat")))
    finally:
        view.close_box()
        view.console.print()


def _without_secrets(line: str, mask: Callable[[str], str]) -> str:
    """A typed line as it may be shown or stored: with known secrets masked, and nothing after /setkey."""
    before, command, _ = without_key(line.removeprefix("%agent ")).partition("/setkey")
    return mask(before) + command


@contextmanager
def _echo(*, on: bool) -> Iterator[None]:
    """Turn the terminal's echo on or off. An echoed ^C moves the cursor, and makes the live area leave a line."""
    if sys.platform == "win32":
        yield
        return
    import termios

    before, wanted = termios.tcgetattr(0), termios.tcgetattr(0)
    # Item 3 holds the local modes.
    wanted[3] = wanted[3] | termios.ECHO if on else wanted[3] & ~termios.ECHO
    termios.tcsetattr(0, termios.TCSANOW, wanted)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal's window may have been closed.
            termios.tcsetattr(0, termios.TCSANOW, before)


def _banner(session: Session) -> RenderableType:
    status, settings = session.status(), session.settings
    facts = {
        "Model": status.model or respell_commands(status.problem, "chat"),
        "Mode": f"{settings.mode}: {MODES[settings.mode].meaning}",
        "Folder": settings.workspace,
        "Python": session.python,
    }
    return Panel(
        _two_columns(facts, "dim"),
        title=Styled(f"ipy-agent {metadata.version('ipy-agent')}", "bold"),
        title_align="left",
        subtitle=Styled("help · exit · Ctrl+C stops a turn"),
        subtitle_align="left",
        border_style="blue",
    )


def _help() -> RenderableType:
    commands = {
        f"/{name} {command.arguments}": command.help.replace("`", "")
        for name, command in COMMANDS.items()
        if name not in ("help", "panel")
    }
    return Panel(_two_columns(_KEYS | commands, "bold"), title="Help", title_align="left", border_style="blue")


def _two_columns(rows: dict[str, str], style: str) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style=style)
    table.add_column(overflow="fold")
    for name, text in rows.items():
        table.add_row(Styled(name), Styled(visible(text)))
    return table


def _line_editor(session: Session) -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession(
        [("bold ansicyan", "› ")],
        history=_MaskedHistory(session.mask, on_disk=session.settings.log_conversations),
        completer=_CommandCompleter(),
        key_bindings=keys,
        prompt_continuation="  ",
        erase_when_done=True,  # The line is shown again in a box, with its secrets masked.
        reserve_space_for_menu=4,
    )


class _MaskedHistory(FileHistory):
    """The input history, in prompt_toolkit's file format. If the file cannot be used, the chat goes on without it."""

    def __init__(self, mask: Callable[[str], str], *, on_disk: bool) -> None:
        self._file, self._mask, self._on_disk = state_folder() / "chat-history-1", mask, on_disk
        super().__init__(self._file)

    def append_string(self, string: str) -> None:
        super().append_string(_without_secrets(string, self._mask))

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        if not self._on_disk or len(string) > _MAX_HISTORY_ENTRY:
            return
        with suppress(OSError, UnicodeError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(self._file, os.O_CREAT | os.O_WRONLY, 0o600))
            if self._file.stat().st_size > _MAX_HISTORY_BYTES:
                newer_half = self._file.read_bytes()[-_MAX_HISTORY_BYTES // 2 :]
                write_atomically(self._file, newer_half.partition(b"\n\n")[2])  # A blank line starts each entry.
            super().store_string(string)


class _CommandCompleter(Completer):
    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        command, space, word = document.text_before_cursor.partition(" ")
        if command == "/mode" and space:
            offers = {name: mode.meaning for name, mode in MODES.items()}
        elif command.startswith("/") and not space:
            offers, word = {f"/{name}": known.help for name, known in COMMANDS.items() if name != "panel"}, command
        else:
            return []
        return [
            Completion(name, -len(word), display_meta=about) for name, about in offers.items() if name.startswith(word)
        ]


class BoxedView(ProgramView):
    """Draws each block in a titled box. A box stays open for more blocks of its kind, so a long answer is one box."""

    def __init__(self, console: Console, import_folders: Sequence[str]) -> None:
        super().__init__(console, import_folders)
        # A box is named by its title, and "" means none.
        self._wanted_box = ""  # for the block being drawn
        self._open_box = ""  # Its top edge has been printed, and its bottom edge has not.

    def draw(self, block: Block, *, final: bool) -> None:
        self._wanted_box = _box_for(block, final)
        super().draw(block, final=final)
        if self._wanted_box in ("You", "Approve?", "Cell"):
            self.close_box()  # What follows, such as the user's typing or a cell's output, goes below the box.

    def read(self, question: Question) -> Answer:
        self.close_box()
        with _echo(on=True):
            return super().read(question)

    def close_box(self) -> None:
        self.clear_live_area()
        if self._open_box:
            self.console.print(_BoxEdge(self._open_box, top=False))
        self._open_box = ""

    def _print(self, picture: RenderableType) -> None:
        self.clear_live_area()
        box = self._wanted_box
        if box == self._open_box == "Agent":
            picture = Group("", picture)  # a blank line between two pieces of one answer
        for edge in self._edges_before(box):
            self.console.print(edge)
        self._open_box = box
        self.console.print(_BoxSides(box, picture) if box else picture)

    def _animate(self, picture: RenderableType) -> None:
        box = self._wanted_box
        if box:
            picture = Group(_BoxSides(box, picture, spare_rows=5), _BoxEdge(box, top=False))
        super()._animate(Group(*self._edges_before(box), picture))

    def _edges_before(self, box: str) -> list[RenderableType]:
        """The edges that end the open box and start `box`, unless they are the same."""
        if box == self._open_box:
            return []
        return [_BoxEdge(title, top) for title, top in [(self._open_box, False), (box, True)] if title]


def _box_for(block: Block, final: bool) -> str:
    match block:
        case UserMessage():
            return "You"
        case Text():
            return "Agent"
        case ErrorMessage():
            return "Error"
        case Question() | Call(question=Question()):
            return "Approve?"
        case Call(in_place=True) if not final:
            return "Cell"
        case Call() | Checklist():
            return "Tools"
    return ""


@dataclass
class _BoxEdge:
    box: str
    top: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        left, title, right = ("╭", f"─ {self.box} ", "╮") if self.top else ("╰", "", "╯")
        yield Segment(f"{left}{title.ljust(options.max_width - 2, '─')}{right}\n", Style(color=_BOX_COLOURS[self.box]))


@dataclass
class _BoxSides:
    box: str
    inside: RenderableType
    spare_rows: int = 0  # If set, only the last lines show, so that this many rows of the screen stay free.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        style = Style(color=_BOX_COLOURS[self.box])
        lines = console.render_lines(self.inside, options.update_width(max(options.max_width - 4, 1)).reset_height())
        while lines and self.box == "Agent" and not any(segment.text.strip() for segment in lines[-1]):
            lines.pop()
        for line in lines[-max(console.height - self.spare_rows, 1) :] if self.spare_rows else lines:
            yield from (Segment("│ ", style), *line, Segment(" │\n", style))
