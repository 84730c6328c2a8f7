"""One turn, from the prompt to the closing answer: open the model, write the prompt, run the loop, keep the record."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from ipy_agent.answer_check import AnswerCheck
from ipy_agent.conversation import Bookmark
from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import AgentError, Refusal, ToolError
from ipy_agent.core.events import Frontend, Notice, Turn, TurnEnded, TurnStarted, Waiting
from ipy_agent.core.messages import Place, Prompt, Reply
from ipy_agent.core.model import Request
from ipy_agent.loop import History, run_loop
from ipy_agent.mentions import build_prompt, is_about_data
from ipy_agent.model_requests import ContextWindow, ModelRequests
from ipy_agent.notebook import answers, markers
from ipy_agent.notebook.base import Cell
from ipy_agent.prompt import kernel_note, system_prompt
from ipy_agent.session import Caller, Session
from ipy_agent.subagent import DELEGATE, Subagent
from ipy_agent.tools import custom
from ipy_agent.tools.base import Tool
from ipy_agent.tools.catalog import FILE_TOOLS, RUN_CODE, built_in_tools, can_work
from ipy_agent.undo.journal import Entry

MAX_TOOLS = 128  # OpenAI refuses a request with more.
_TURN_LEFT_OUT = "A turn is left out here. It may have changed files, cells and variables: read them again."


def require_sendable(prompt: str) -> None:
    """Raise AgentError if no turn can be taken on `prompt`. Call it before anything is undone to make way."""
    if not prompt.strip():
        raise AgentError("There is no prompt. Write one after %agent or below %%agent, or try `%agent /help`.")
    magic_syntax.require_short(prompt)
    try:
        Path.cwd()
    except FileNotFoundError:
        raise AgentError("The kernel's current folder has been deleted. Move to another with %cd.") from None


@dataclass(frozen=True)
class OldAnswer:
    """An answer that is out of date, and that a turn gives again."""

    figures: Sequence[str]  # those that no cell gives any more
    sources: Sequence[str]  # the ids of the cells to attach
    cell: Cell | None = None  # None for an answer in the chat


def take_turn(
    session: Session, prompt: str, caller: Caller, *, answers_cell: bool = False, refreshes: OldAnswer | None = None
) -> Turn:
    """Call it inside `session.exclusively()`. With `answers_cell`, the prompt's cell is marked as answered."""
    started, frontend = time.monotonic(), caller.frontend
    runner: TurnRunner | None = None
    place: Place = "cell" if answers_cell else "chat" if caller.info.is_live and not caller.info.cell_id else ""
    text = error = ""
    outcome: Literal["answered", "failed", "interrupted"] = "failed"
    try:
        frontend.show(TurnStarted(prompt, place))
        frontend.show(Waiting())  # The first turn imports an SDK, which takes a second.
        runner = TurnRunner(session, caller, prompt)
        text = runner.answer(prompt, place, refreshes)
        outcome = "answered"
    except KeyboardInterrupt:
        outcome = "interrupted"
        raise
    except AgentError as failure:
        failure.args = (error := session.mask(str(failure)),)
        raise
    except ToolError as failure:  # The notebook's page went away before the first request.
        raise AgentError(error := str(failure)) from None
    finally:
        turn = Turn(text, seconds=time.monotonic() - started)
        if runner:
            turn = replace(turn, usage=runner.requests.usage, steps=runner.requests.steps, model=runner.profile.name)
        frontend.show(TurnEnded(turn, outcome, error))
    return turn


class TurnRunner:
    """The model, the tools and the executor of one turn. /context and /compact make one too, and take no turn."""

    def __init__(self, session: Session, caller: Caller, prompt: str = "") -> None:
        self._session, self._caller, self._frontend = session, caller, caller.frontend
        self._conversation = session.conversation
        self._max_steps = caller.options.max_steps or session.settings.max_steps
        model = session.open_model(caller)
        self.profile = model.profile
        small = self.profile.small
        window = session.context_windows.setdefault(self.profile.name, ContextWindow(self.profile.context_window))
        window.tokens = self.profile.context_window  # The model may have been opened again, with another window.
        self.requests = ModelRequests(model, window, self._conversation, session.settings.max_cost)
        self.executor = session.executor(caller, small_model=small)
        self._notebook = self.executor.context.notebook
        default_tools = _tools_for_small_model(session, caller, prompt) if small else []
        self._tools = _offered_tools(session, self._frontend, default_tools)
        self._build_prompt = partial(build_prompt, named_files="read_file" in (session.settings.tools or FILE_TOOLS))
        only_code = self._tools.keys() - custom.declared.keys() == {RUN_CODE.spec.name}
        system = session.mask(system_prompt(self.executor.context.paths, small=small, only_code=small and only_code))
        self._subagents: list[History] = []
        self.request = Request(system, [tool.spec for tool in self._tools.values()], messages=())
        if "delegate" in self._tools:
            tools = dict(self._tools)
            subagent = Subagent(self.requests, self.executor, tools, system, self._max_steps, self._subagents)
            self._tools["delegate"] = subagent.as_tool()

    def answer(self, prompt: str, place: Place, refreshes: OldAnswer | None) -> str:
        """Carry the conversation from `prompt` to the model's closing answer."""
        session, notebook, frontend = self._session, self._notebook, self._frontend
        answers_cell = place == "cell"
        with self._recorded(prompt, notebook.prompt_id if answers_cell else ""):
            # The user learns who gets the data, and what this front end cannot do, before any token is spent.
            session.notify_once(frontend, "destination", Notice(self.profile.destination))
            session.notify_once(frontend, "limits", Notice(f"{notebook.limits} {notebook.remedy}".strip()))
            cells = notebook.live_cells()
            earlier = markers.earlier_cells(cells, notebook.prompt_id) if answers_cell else []
            if answers_cell:
                markers.unmark(notebook)
            session.known_names.saw_prompt(prompt)
            notes = [
                kernel_note(self.executor.context, self._conversation.sent_to_model, cells),
                markers.continue_after(notebook, earlier),
            ]
            self._conversation.history.add(replace(self._build_prompt(prompt, self.executor, notes), place=place))
            outdated = refreshes.figures if refreshes else ()
            check = AnswerCheck(self.executor.context, self._conversation.history, self._subagents, outdated)
            text = self._loop(check)
            if answers_cell:
                markers.mark(notebook, prompt, answers.as_cell(text, check.figures(text)), earlier, frontend)
            elif refreshes and refreshes.cell:
                markers.replace_answer(notebook, refreshes.cell, answers.as_cell(text, check.figures(text)), frontend)
            self._conversation.note_figures(check.figures(text))
            check.report(text)
            return text

    def _loop(self, check: AnswerCheck) -> str:
        history, executor, frontend = self._conversation.history, self.executor, self._frontend
        try:
            text = run_loop(
                history,
                next_reply=lambda: self.requests.reply(history, self.request, frontend),
                run_calls=lambda calls: executor.run_all(calls, self._tools),
                queued_prompts=lambda: [self._build_prompt(text, executor) for text in frontend.take_queued()],
                max_steps=self._max_steps,
                objection=check.objection,
            )
        except Refusal:
            raise
        except AgentError:
            if sent_back := check.bring_back():
                check.report(sent_back)
            executor.require_questions_answered()  # An unanswered question is the real cause of this error.
            raise
        if not (text.strip() or (text := check.bring_back())):
            frontend.show(Notice("The model ended its turn without an answer."))
        executor.require_questions_answered()
        return text

    @contextmanager
    def _recorded(self, prompt: str, cell_id: str) -> Iterator[None]:
        """Enter the turn in the conversation's log and in undo's journal, however it ends."""
        session, conversation = self._session, self._conversation
        conversation.history.answer_open_calls()
        conversation.log.enabled = session.settings.log_conversations
        conversation.log.origins.append(session.origin(self._notebook))
        before, failed, refused = conversation.bookmark(), False, False
        try:
            yield
        except Refusal as refusal:
            # Not marked as failed: a second attempt cannot carry on from a turn that has left the conversation.
            refused = True
            work = " Its work is kept, and `%agent /undo` takes it back." if self._has_replied(before) else ""
            raise Refusal(
                f"{refusal}\nThis turn has left the conversation, which would otherwise keep being declined.{work} "
                "Another model may answer: choose one with `%agent /model`, and ask again."
            ) from None
        except Exception:
            failed = True
            raise
        finally:
            self._notebook.end_turn()
            if self._has_replied(before):
                if refused:
                    before = self._leave_out_turn(before)
                entry = Entry(prompt, cell_id, asdict(self._caller.options), {"conversation": before}, failed)
                session.undo_history.add(entry, self.executor.context.recorder)
            else:
                before.revert()  # Nothing came of it, and running the cell again must not send the prompt twice.
            if conversation.log.fault:
                self._frontend.show(Notice(conversation.log.fault, "warning"))

    def _has_replied(self, before: Bookmark) -> bool:
        earlier, messages = set(map(id, before.messages)), self._conversation.history.messages
        return bool(self.requests.steps) and any(isinstance(m, Reply) and id(m) not in earlier for m in messages)

    def _leave_out_turn(self, before: Bookmark) -> Bookmark:
        """Take the turn out of the history and the log, and keep its work. Returns the bookmark for undo."""
        conversation = self._conversation
        cells = conversation.loose_cells
        before.revert()
        before = conversation.bookmark()  # The first one's state is live now, so later turns would change it.
        conversation.loose_cells = cells
        conversation.history.add(Prompt("", _TURN_LEFT_OUT))
        return before


def _tools_for_small_model(session: Session, caller: Caller, prompt: str) -> list[str]:
    """Each further tool is one more way for it to go wrong, so a question about data gets only the one for code."""
    is_data = caller.frontend.on_main(lambda: is_about_data(prompt, session.shell))
    return [*(() if is_data else FILE_TOOLS), RUN_CODE.spec.name, *custom.declared]


def _offered_tools(session: Session, frontend: Frontend, default: list[str]) -> dict[str, Tool]:
    """The built-in tools, the user's own and those of their MCP servers, narrowed by the `tools` setting."""
    names = session.settings.tools or default
    for_small_model = {RUN_CODE.spec.name: RUN_CODE} if RUN_CODE.spec.name in names else {}
    tools = built_in_tools() | {"delegate": DELEGATE} | for_small_model | custom.declared
    if not names or not tools.keys() >= set(names):
        served = session.mcp.tools(session.settings.mcp_servers, frontend)
        tools |= {name: tool for name, tool in served.items() if name not in tools}
    # A server that did not start has had its notice, and the turn goes on without its tools.
    prefixes = [f"{server}__" for server in session.settings.mcp_servers]
    absent = tuple(prefix for prefix in prefixes if not any(name.startswith(prefix) for name in tools))
    if unknown := [name for name in names if name not in tools and not name.startswith(absent)]:
        raise AgentError(f"The `tools` setting names {unknown[0]}, but the tools are: {', '.join(tools)}.")
    names = [name for name in names or tools if name in tools and can_work(name, session.settings.sandbox)]
    if len(names) > MAX_TOOLS:
        line = f"Only the first {MAX_TOOLS} of {len(names):,} tools are offered. Choose with the `tools` setting."
        session.notify_once(frontend, "tools", Notice(line, "warning"))
    return {name: tools[name] for name in names[:MAX_TOOLS]}
