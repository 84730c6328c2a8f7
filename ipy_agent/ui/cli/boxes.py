"""The chat's boxes. One stays open while more of its kind comes, so that a long answer is one box."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.text import Text as Styled

from ipy_agent.core.events import Answer, Checklist, Question
from ipy_agent.core.text import visible
from ipy_agent.ui.blocks import Block, Call, Text
from ipy_agent.ui.cli.view import ProgramView, echoing

_COLOURS = {
    "You": "cyan",
    "Tools": "magenta",
    "Cell": "magenta",
    "Agent": "green",
    "Approve?": "yellow",
    "Error": "red",
}


class BoxedView(ProgramView):
    def __init__(self, console: Console, imports: Sequence[str]) -> None:
        super().__init__(console, imports)
        self._wanted = ""  # the box for what is being drawn
        self._open_box = ""

    def say(self, title: str, text: str) -> None:
        """A whole box of plain text."""
        self._wanted = title
        self._print(Styled(visible(text)))
        self.close_box()

    def close_box(self) -> None:
        self._wanted = ""
        self._print(None)
        self._turn_to("")

    def draw(self, block: Block, *, final: bool) -> None:
        self._wanted = _box_for(block, final)
        super().draw(block, final=final)
        if self._wanted in ("Approve?", "Cell"):
            self.close_box()  # The user is about to type, or the cell to print.

    def read(self, question: Question) -> Answer:
        self.close_box()
        with echoing(True):
            return super().read(question)

    def _print(self, picture: RenderableType | None) -> None:
        super()._print(None)
        if picture is not None:
            continued = self._open_box == self._wanted == "Agent"
            self._turn_to(self._wanted)
            picture = Group("", picture) if continued else picture
            super()._print(_Sides(self._wanted, picture) if self._wanted else picture)

    def _animate(self, picture: RenderableType) -> None:
        box, was = self._wanted, self._open_box
        top = [] if was == box else [_Edge(was, "╰╯")] * bool(was) + [_Edge(box, "╭╮")] * bool(box)
        rest = [_Sides(box, picture, spare_rows=5), _Edge(box, "╰╯")] if box else [picture]
        super()._animate(Group(*top, *rest))

    def _turn_to(self, box: str) -> None:
        if box == self._open_box:
            return
        if self._open_box:
            self.console.print(_Edge(self._open_box, "╰╯"))
        if box:
            self.console.print(_Edge(box, "╭╮"))
        self._open_box = box


def _box_for(block: Block, final: bool) -> str:
    match block:
        case Question() | Call(question=Question()):
            return "Approve?"
        case Call(in_place=True) if not final:
            return "Cell"
        case Call() | Checklist():
            return "Tools"
        case _:
            return "Agent" if isinstance(block, Text) else ""


@dataclass
class _Edge:
    box: str
    corners: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        title = f"─ {self.box} " if self.corners == "╭╮" else ""
        left, right = self.corners[0], self.corners[1]
        yield Segment(f"{left}{title.ljust(options.max_width - 2, '─')}{right}\n", Style(color=_COLOURS[self.box]))


@dataclass
class _Sides:
    box: str
    inside: RenderableType
    spare_rows: int = 0  # If set, only the end shows, so that it fits on the screen with this many to spare.

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        style = Style(color=_COLOURS[self.box])
        lines = console.render_lines(self.inside, options.update_width(max(options.max_width - 4, 1)).reset_height())
        while lines and self.box == "Agent" and not any(segment.text.strip() for segment in lines[-1]):
            lines.pop()
        for line in lines[-max(console.height - self.spare_rows, 1) :] if self.spare_rows else lines:
            yield from (Segment("│ ", style), *line, Segment(" │\n", style))
