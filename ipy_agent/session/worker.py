"""The model, the tools and the gate, put together for one turn."""

import functools
from dataclasses import replace

from ipy_agent import providers
from ipy_agent.core import interrupts
from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Host
from ipy_agent.core.folders import state_folder
from ipy_agent.core.history import History
from ipy_agent.core.loop import run_turn
from ipy_agent.core.messages import Prompt, Reply
from ipy_agent.core.model import Request
from ipy_agent.core.text import count
from ipy_agent.core.tool import Output
from ipy_agent.kernel import environment
from ipy_agent.kernel.scratch import Scratch
from ipy_agent.safety.outbound import RESULT_LIMIT
from ipy_agent.session import briefing, subagent
from ipy_agent.session.caller import Caller
from ipy_agent.session.instructions import system_prompt
from ipy_agent.session.offered import offered_tools
from ipy_agent.session.requests import Requests, Window
from ipy_agent.session.session import Session
from ipy_agent.tools.context import Context
from ipy_agent.tools.ledger import Ledger
from ipy_agent.tools.toolbox import Toolbox
from ipy_agent.undo.trash import Trash

SMALL_RESULT_LIMIT = 2_000
_PARENTS_ONLY = ("delegate", "update_todos")


class Worker:
    def __init__(self, session: Session, caller: Caller) -> None:
        settings, options, frontend = session.settings, caller.options, caller.frontend
        paths, conversation = session.path_rules(), session.conversation
        model = session.open_model(caller)
        self.profile = model.profile
        session.outbound.result_limit = SMALL_RESULT_LIMIT if self.profile.small else RESULT_LIMIT
        window = session.windows.setdefault(self.profile.name, Window(self.profile.context_window))
        self.requests = Requests(model, window, conversation, settings.max_cost)
        self.gate = session.gate(options.mode or settings.mode, frontend)
        self.record = session.undoing.open(frontend)
        desk = session.desk(caller, self.record.cells.saw)
        self.record.recorder.leave_to_the_page([*desk.own_files, *desk.other_files])
        scratch = Scratch(session.shell)
        self.context = Context(
            frontend=frontend,
            shell=session.shell,
            scratch=scratch,
            paths=paths,
            ledger=conversation.ledger,
            trash=Trash(state_folder() / "trash"),
            environment=functools.partial(
                environment.for_commands, session.python, session.private_folder / "bin", providers.KEY_VARIABLES
            ),
            python=session.python,
            sandbox=session.sandbox(),
            recorder=self.record.recorder,
            learn_secrets=session.learn_secrets,
            check_command=settings.check_command,
            result_limit=session.outbound.result_limit,
            desk=desk,
            cells_seen=conversation.cells_seen,
            mode=self.gate.mode,
            values=conversation.values,
            known_names=session.known_names,
            mask=session.outbound.text,
            todos=conversation.todos,
            delegate=self._delegate,
        )
        self.record.recorder.namespace = lambda: session.shell.user_ns | scratch.values
        self._tools = offered_tools(session, frontend, small=self.profile.small)
        self.toolbox = Toolbox(self._tools, self.context, self.gate)
        system = session.outbound.text(system_prompt(paths, small=self.profile.small))
        self.bare_request = Request(system, self.toolbox.specs, ())
        self._session = session
        self._max_steps = options.max_steps or settings.max_steps

    def answer(self) -> str:
        """Carry the conversation, which ends with a prompt, on to the model's closing answer."""
        return self._loop(self._session.conversation.history, self.toolbox, self.context.frontend, self._max_steps)

    def _loop(self, history: History, toolbox: Toolbox, frontend: Host, max_steps: int) -> str:
        bare = replace(self.bare_request, tools=toolbox.specs)

        def queued() -> list[Prompt]:
            return [briefing.with_attachments(text, toolbox, self._session) for text in frontend.take_queued()]

        def reply() -> Reply:
            return self.requests.reply(history, bare, frontend)

        with interrupts.held():
            return run_turn(history, reply, toolbox.run, queued, max_steps)

    def _delegate(self, task: str) -> Output:
        frontend = subagent.Nested(self.context.frontend)
        # What it reads, the parent has not seen; and what it changes, the parent must read again.
        context = replace(self.context, frontend=frontend, ledger=Ledger(), cells_seen={})
        tools = {name: tool for name, tool in self._tools.items() if name not in _PARENTS_ONLY}
        history, steps_before = History(self._session.outbound), self.requests.steps
        news = briefing.news(context, {}, [], brief=self.profile.small)
        history.add(Prompt(task, f"{news}\n{subagent.BRIEF}"))
        try:
            limit = min(subagent.MAX_STEPS, self._max_steps)
            report, failed = self._loop(history, Toolbox(tools, context, self.gate), frontend, limit), False
        except AgentError as error:
            report, failed = "\n".join([f"The subagent did not finish. {error}\nIt did:", *frontend.lines[-30:]]), True
        report = report or "The subagent gave no report."
        steps = count(self.requests.steps - steps_before, "step")
        return Output(report, steps, failed=failed, bare=report, findings=tuple(frontend.lines[-30:]))
