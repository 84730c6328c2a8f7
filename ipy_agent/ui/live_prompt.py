"""A turn under its prompt in a page that has our extension: questions are cards, and the finished log is one line."""

import secrets
from dataclasses import replace
from typing import Self

from ipy_agent.core.events import Answer, Event, Question, TurnChanged, TurnEnded, TurnStarted, Waiting
from ipy_agent.kernel import compat
from ipy_agent.kernel.outputs import TURN_MIME
from ipy_agent.kernel.shell import Shell
from ipy_agent.notebook.base import OUR_KEY, FrontendInfo
from ipy_agent.notebook.markers import can_mark
from ipy_agent.notebook.page_link import Json, PageSilent, page_link
from ipy_agent.ui.cell_output import CellOutputView
from ipy_agent.ui.html import IN_CELL, code_html
from ipy_agent.ui.question_card import ask_with_card
from ipy_agent.ui.view import Block, Call, Note, Text, footer, plain_text

_MAX_EDITS = 50  # cells under which the agent's change stays viewable
_MAX_DIFF = 20_000  # characters of each


def show_edits_at_their_cells(changed: TurnChanged) -> None:
    edits = {
        item.cell_id: {"turn": changed.undo_id, "html": code_html(item.diff, "diff", _MAX_DIFF)}
        for item in changed.differences
        if item.cell_id
    }
    if edits:
        earlier = [item for item in page_link.state.get("edits", {}).items() if item[0] not in edits]
        page_link.set_state(edits=dict([*earlier, *edits.items()][-_MAX_EDITS:]))


class LivePromptView(CellOutputView):
    """Keeps what it has drawn, for a page that was reloaded meanwhile and for the folded log."""

    def __init__(self, shell: Shell, info: FrontendInfo, *, runs_tasks: bool) -> None:
        super().__init__(shell, runs_tasks=runs_tasks)
        page_link.start(shell)
        self._info, self._page, self._log = info, page_link.page(info.client), secrets.token_hex(4)
        self._header = compat.running_request(shell)["header"]
        self._drawn: dict[str, tuple[Block | None, Json]] = {}  # each block and its output, by display id
        self._before_turn: set[str] = set()  # the displays that came first, such as the report of an undo
        self._ended: TurnEnded | None = None

    def __enter__(self) -> Self:
        result = self._shell.displayhook.exec_result
        run = {"header": self._header, "source": self._info.source}
        run["count"] = result and result.execution_count
        with page_link.lock:
            self._page.running[self._info.cell_id] = lambda: run | self._log_of(self._outputs())
            if self._page.client != self._info.client:  # The page was reloaded while this prompt was queued.
                self._page.restore(changes=[])
        return self

    def __exit__(self, *failure: object) -> None:
        try:
            super().__exit__(*failure)
        finally:
            with page_link.lock:
                self._page.running.pop(self._info.cell_id, None)
                if self._ended and can_mark(self._info):  # Folding would disturb the outputs of other code in the cell.
                    self._page.post("log", self._log_of(self._folded(self._ended)) | {"error": self._ended.error})

    def show(self, event: Event) -> None:
        if isinstance(event, TurnStarted):
            self._before_turn = {key for key in self._drawn if key != self._open_display}
        elif isinstance(event, TurnEnded):
            self._ended = event
        elif isinstance(event, TurnChanged):
            show_edits_at_their_cells(event)
        super().show(event)

    def ask(self, question: Question) -> Answer:
        if isinstance(call := self._open, Call):
            call.summary = "waits for your answer"
            self._redraw()
        else:
            self._begin(Waiting("Waiting for your answer"), at_once=True)
        try:
            return ask_with_card(question, page_link.set_state, lambda answer: self._page.wait(answer, self.tick))
        except PageSilent:
            return super().ask(question)
        finally:
            if isinstance(call, Call):
                call.summary = ""
                self._redraw()

    def publish(self, display_id: str, block: Block | None, data: Json, *, update: bool, final: bool) -> None:
        metadata = {OUR_KEY: {"log": self._log} | ({} if final else {"open": True})}
        output = {"data": data, "metadata": metadata, "transient": {"display_id": display_id}}
        with page_link.lock:  # A new page must get each display once: in the replay, or after it.
            self._drawn[display_id] = block, output
            self._shell.display_pub.publish(**output, update=update)

    def _outputs(self) -> list[Json]:
        return [output for _, output in self._drawn.values()]

    def _log_of(self, outputs: list[Json]) -> Json:
        return {"id": self._info.cell_id, "request": self._header["msg_id"], "log": self._log, "outputs": outputs}

    def _folded(self, ended: TurnEnded) -> list[Json]:
        """One line that opens to the log. Warnings stay in view, and so does an answer that did not become a cell."""
        before = [output for key, (_, output) in self._drawn.items() if key in self._before_turn]
        drawn = [(block, output) for key, (block, output) in self._drawn.items() if key not in self._before_turn]
        end = next((n for n, (block, _) in enumerate(drawn) if block == footer(ended)), len(drawn))
        log, after = [(block, output) for block, output in drawn[:end] if block], drawn[end + 1 :]
        last_step = max((n for n, (block, _) in enumerate(log) if isinstance(block, Call)), default=-1)
        changed = next((block for block, _ in log if isinstance(block, TurnChanged)), None)
        inside, outside = list[Block](), list[Json]()
        for position, (block, output) in enumerate(log):
            is_answer = isinstance(block, Text) and position > last_step
            has_plot = isinstance(block, Call) and bool(block.images)
            if is_answer or has_plot or (isinstance(block, Note) and block.level == "warning"):
                outside.append(output)
            else:
                inside.append(replace(block, undo_id="") if isinstance(block, TurnChanged) else block)
        inside.append(footer(ended))
        summary, totals = changed.summary if changed else "No changes.", footer(ended, brief=True).text
        data = {
            TURN_MIME: {"version": 1, "id": changed.undo_id if changed and self._runs_tasks else ""},
            "text/html": IN_CELL.finished_turn(ended.outcome, summary, totals, inside),
            "text/plain": "\n".join(map(plain_text, inside)),
        }
        return [
            *before,
            {"data": data, "metadata": {OUR_KEY: {"log": self._log}}},
            *outside,
            *(output for _, output in after),
        ]
