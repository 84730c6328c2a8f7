"""One turn: putting the parts together, running the loop, and accounting for it."""

import sys
import time
from typing import Literal

from ipy_agent import providers
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Notice, Turn, TurnEnded, TurnStarted, Waiting
from ipy_agent.core.loop import run_turn
from ipy_agent.core.messages import Prompt, Reply, Usage
from ipy_agent.core.model import Request
from ipy_agent.core.tool import Tool
from ipy_agent.kernel import environment
from ipy_agent.kernel.scratch import Scratch
from ipy_agent.safety.gate import Gate
from ipy_agent.safety.outbound import RESULT_LIMIT
from ipy_agent.safety.paths import state_folder
from ipy_agent.session import answered, briefing
from ipy_agent.session.caller import Caller
from ipy_agent.session.instructions import system_prompt
from ipy_agent.session.models import connection_of
from ipy_agent.session.session import Session
from ipy_agent.tools.context import Context
from ipy_agent.tools.toolbox import FOR_SMALL_MODELS, Toolbox, built_in_tools
from ipy_agent.undo.trash import Trash

MAX_PROMPT = 1_000_000
SMALL_RESULT_LIMIT = 2_000


def take_turn(session: Session, prompt: str, caller: Caller, *, answers_cell: bool = False) -> Turn:
    """With `answers_cell`, the prompt is all that its cell holds, and the cell is marked as answered."""
    if not prompt.strip():
        raise AgentError("There is no prompt. Write one after %agent or below %%agent, or try `%agent /help`.")
    if len(prompt) > MAX_PROMPT:
        raise AgentError(f"The prompt is over {MAX_PROMPT:,} characters. Put the text in a file, and name the file.")
    with session.exclusively():
        return _Turn(session, caller).run(prompt, answers_cell)


class _Turn:
    def __init__(self, session: Session, caller: Caller) -> None:
        options, frontend = caller.options, caller.frontend
        self._started = time.monotonic()
        self._session, self._frontend = session, frontend
        self._conversation = session.conversation
        self._usage, self._steps = Usage(), 0
        settings, paths = session.settings, session.path_rules()
        connection = connection_of(settings)
        self._max_steps = options.max_steps or settings.max_steps
        self._model = session.model.get(options.model or settings.model, connection)
        small = self._model.profile.small
        session.outbound.secrets = providers.known_keys(connection)
        session.outbound.result_limit = SMALL_RESULT_LIMIT if small else RESULT_LIMIT
        self._system = session.outbound.text(system_prompt(paths, small=small))
        self._gate = Gate(options.mode or settings.mode, paths, session.always, frontend)
        session.outbound.values = settings.share == "samples"
        self._desk = session.desk(caller)
        self._context = context = Context(
            frontend=frontend,
            shell=session.shell,
            scratch=Scratch(session.shell),
            paths=paths,
            ledger=self._conversation.ledger,
            trash=Trash(state_folder() / "trash"),
            environment=lambda: environment.for_commands(
                sys.executable, session.private_folder / "bin", providers.KEY_VARIABLES
            ),
            result_limit=session.outbound.result_limit,
            desk=self._desk,
            cells_seen=self._conversation.cells_seen,
            mode=self._gate.mode,
            values=session.outbound.values,
        )
        self._toolbox = Toolbox(self._offered_tools(), context, self._gate)

    def run(self, prompt: str, answers_cell: bool) -> Turn:
        conversation, history = self._conversation, self._conversation.history
        history.settle()
        start, told = len(history.messages), dict(conversation.told)
        text = ""
        outcome: Literal["answered", "failed", "interrupted"] = "failed"
        try:
            self._frontend.show(TurnStarted(prompt))
            self._say_where_data_goes()
            cells = self._desk.own.cells() if self._desk.page else []
            earlier = answered.earlier_cells(self._desk, cells) if answers_cell else []
            answered.unmark(self._desk)
            news = briefing.news(self._context, conversation.told, cells, brief=self._model.profile.small)
            attached, images = briefing.attachments(prompt, self._context, self._toolbox, self._session.outbound)
            context = "\n".join(filter(None, [news, answered.revise(self._desk, earlier), attached]))
            history.add(Prompt(prompt, context, images))
            text = run_turn(history, self._next_reply, self._toolbox.run, self._max_steps)
            if not text.strip():
                self._frontend.show(Notice("The model ended its turn without an answer."))
            self._require_answered_questions()
            if answers_cell:
                answered.mark(self._desk, prompt, text, earlier, self._frontend)
            self._desk.hand_over()
            outcome = "answered"
        except KeyboardInterrupt:
            outcome = "interrupted"
            raise
        finally:
            if len(history.messages) == start + 1:
                # Nothing came of it, and running the cell again must not send the prompt twice.
                del history.messages[start:]
                conversation.told = told
            seconds = time.monotonic() - self._started
            turn = Turn(text, self._usage, self._steps, seconds, self._model.profile.name)
            self._frontend.show(TurnEnded(turn, outcome))
        return turn

    def _next_reply(self) -> Reply:
        self._frontend.show(Waiting())
        request = Request(self._system, self._toolbox.specs, self._conversation.history.messages)
        reply = self._model.reply(request, self._frontend)
        self._steps += 1
        self._usage += reply.usage
        self._conversation.usage += reply.usage
        if reply.stop == "cut_off":
            self._frontend.show(Notice("The reply hit the model's output limit. Nothing in it ran.", "warning"))
        return reply

    def _offered_tools(self) -> dict[str, Tool]:
        tools = built_in_tools()
        names = self._session.settings.tools or (FOR_SMALL_MODELS if self._model.profile.small else tools)
        if unknown := [name for name in names if name not in tools]:
            raise AgentError(f"The `tools` setting names {unknown[0]}, but the tools are: {', '.join(tools)}.")
        return {name: tools[name] for name in names}

    def _say_where_data_goes(self) -> None:
        if self._session.destination != self._model.profile.destination:
            self._session.destination = self._model.profile.destination
            self._frontend.show(Notice(self._session.destination))
        if self._session.limits != self._desk.limits:
            self._session.limits = self._desk.limits
            if self._desk.limits:
                self._frontend.show(Notice(self._desk.limits))

    def _require_answered_questions(self) -> None:
        if not (questions := self._gate.unanswered):
            return
        first = questions[0]
        remedy = f"{first.warning} That asks whatever --mode says, so run it where you can answer."
        raise AgentError(
            f"“{first.title}” needed approval, and nobody can answer here. "
            + (remedy if first.warning else "Allow it beforehand with --mode edits or --mode auto.")
        )
