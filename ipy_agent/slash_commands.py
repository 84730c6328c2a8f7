"""The slash commands, such as /model and /undo: one table for every front end. The longer ones have their own files."""

import copy
import difflib
import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ipy_agent import providers
from ipy_agent.conversation import Conversation
from ipy_agent.core import magic_syntax
from ipy_agent.core.errors import AgentError, ToolError
from ipy_agent.core.events import Answer, ConversationChanged, Notice, Question, Report, Turn
from ipy_agent.core.fileio import save_as
from ipy_agent.core.messages import Message, Prompt, Reply, ToolCall
from ipy_agent.core.text import (
    TODO_GLYPHS,
    count,
    dollars,
    encodable,
    fenced,
    inline_code,
    literal,
    literal_with_code,
    size,
)
from ipy_agent.doctor import doctor
from ipy_agent.doctor_live import try_live
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.outputs import error_name
from ipy_agent.kernel.shell import in_kernel
from ipy_agent.model_choice import connection_of
from ipy_agent.notebook.base import FrontendInfo
from ipy_agent.notebook.detached import working
from ipy_agent.notebook.ipynb import NotebookFile
from ipy_agent.notebook.markdown import inert
from ipy_agent.notebook.markers import rewrite_command
from ipy_agent.notebook.report import NothingToReport, write_report
from ipy_agent.notebook.report.chat import REFRESHED, exchanges_in
from ipy_agent.prompt import kernel_note
from ipy_agent.resume import resume
from ipy_agent.retry import REFRESH_IN_CHAT, REFRESH_TASK, refresh, retry
from ipy_agent.safety.modes import MODES
from ipy_agent.safety.paths import resolve
from ipy_agent.safety.saved_choices import read_allowed, save_allowed, save_sharing
from ipy_agent.session import Caller, Session
from ipy_agent.settings import Options
from ipy_agent.tools import tasks as task_file
from ipy_agent.tools.base import Context, Steps, tool_from
from ipy_agent.tools.catalog import built_in_tools
from ipy_agent.tools.cells import STALE
from ipy_agent.tools.executor import Executor
from ipy_agent.tools.verify import RUNS_FROM_THE_TOP, verify_notebook
from ipy_agent.turn import TurnRunner, require_sendable, take_turn
from ipy_agent.undo.journal import Entry

_HISTORY_HEADING = "# A conversation with ipy_agent"
_FIX_TASK = re.compile(r"Cell \S+ failed\. Read it, |My last cell failed\. Find the cause, ")  # as `_fix` words it
_SHARING_LEVELS = {
    "samples": "the model gets outputs, plots and samples of your data",
    "schema": "the model gets code, names, types, shapes and kinds of error, and no values. Your prompts, literals "
    "in code, the names of files, and the column labels that are known to be names still go",
}


class _Unfinished(str):
    """The report of a command that did not get its job done, and so stays in its cell to be run again."""


@dataclass(frozen=True)
class Command:
    arguments: str
    help: str
    run: Callable[[Session, str, Caller], str | Turn]  # returns its report in Markdown, or the turn that it took
    once: bool = False  # True if Run All must not repeat it, so it is commented out of its cell once it has worked
    even_if_failed: bool = False  # True if it must not run later either, as it would then take back another turn
    lists: str | None = None  # the arguments with which it only shows something, and so may be repeated


def command_in(text: str) -> tuple[str, str] | None:
    """The command's name and arguments. Only exact words count, so `/data/a.csv looks odd` is a prompt."""
    match = re.fullmatch(r"\s*/([a-z]+)(?:\s+(.*))?", text, re.DOTALL)
    return (match[1], (match[2] or "").strip()) if match and match[1] in COMMANDS else None


def misspelt_command(text: str) -> str | None:
    """The command that was probably meant. Sent as a prompt, it would cost money, and might hold a key."""
    match = re.match(r"\s*/([\w-]{1,12})(?:\s|$)", text, re.ASCII)
    if not match or match[1] in COMMANDS or Path("/", match[1]).exists():
        return None
    return next(iter(difflib.get_close_matches(match[1].lower(), COMMANDS, cutoff=0.75)), None)


def without_key(text: str) -> str:
    """A typed line as it may be shown: without the key after /setkey, also if that is misspelt."""
    rest = magic_syntax.leading_options(text)[1]
    return "/setkey" if rest.startswith("/setkey") or misspelt_command(rest) == "setkey" else text


def run_command(session: Session, name: str, arguments: str, caller: Caller) -> Turn:
    command = COMMANDS[name]
    if arguments and not command.arguments:
        raise AgentError(f"/{name} takes nothing after it. To send this as a prompt, leave out the slash.")
    once = command.once and arguments != command.lists and bool(caller.info.cell_id)
    if once and (command.even_if_failed or name == "setkey"):
        rewrite_command(session.notebook(caller), name, comment=command.even_if_failed)
    try:
        outcome = command.run(session, arguments, caller)
    except ToolError as error:  # from the page, or a notebook's file
        raise AgentError(str(error)) from None
    if once and not command.even_if_failed and not isinstance(outcome, _Unfinished):
        rewrite_command(session.notebook(caller), name, comment=True)
    if isinstance(outcome, Turn):
        return outcome
    if outcome:
        caller.frontend.show(Report(outcome))
    return Turn(session.mask(outcome))


def _help(_session: Session, _arguments: str, _caller: Caller) -> str:
    rows = [f"| `{f'/{name} {command.arguments}'.strip()}` | {command.help} |" for name, command in COMMANDS.items()]
    return "\n".join(
        [
            "Write a prompt below `%%agent`, or after `%agent`. Before it, `--model M`, `--mode MODE` and "
            "`--max-steps N` apply to that turn only. Lasting settings: `%config Agent`.\n",
            "| Command | What it does |\n| --- | --- |",
            *rows,
        ]
    )


def _panel(_session: Session, _arguments: str, _caller: Caller) -> str:
    return "This is the panel."  # From anywhere else, `Agent.submit` has shown it instead of calling this.


def _fix(session: Session, hint: str, caller: Caller) -> Turn:
    failure, named = cell_history.last_failure, magic_syntax.CELL_MENTION.match(hint)
    if not (failure or named):
        hint = f"@cell:{_last_failed_cell(session, caller)} {hint}"
        named = magic_syntax.CELL_MENTION.match(hint)
    if caller.info.kind == "live VS Code":
        session.notebook(caller)  # Only the editor knows the id of the cell that failed.
    if cell_id := named[1] if named else failure and caller.info.is_live and failure.cell_id:
        task = (
            f"Cell {cell_id} failed. Read it, find the cause, and mend it in place with the smallest change "
            "that keeps its intent. Then name the later cells that are now stale, without running them."
        )
    else:
        task = "My last cell failed. Find the cause, and give me the mended cell, with the smallest change."
    require_sendable(prompt := f"{task}\n{hint}".strip())
    with session.exclusively():
        if failure and not named:  # A named cell is attached, with its error.
            sent = session.conversation.sent_to_model
            sent.last_cell = min(sent.last_cell, failure.number - 1)  # Send the error, even if an earlier prompt did.
        return take_turn(session, prompt, caller)


def _last_failed_cell(session: Session, caller: Caller) -> str:
    """One that the agent left, or that failed before the agent was loaded."""
    loose = [cell for cell in session.conversation.loose_cells.values() if cell.agent_metadata.get("failed")]
    live = [cell for cell in session.notebook(caller).live_cells() if error_name(cell.outputs)]
    if not (failed := [cell for cell in [*loose, *live] if not magic_syntax.is_ours(cell.source)]):
        raise AgentError("No cell is failing. If one should be, run it again, and then /fix.")
    return max(reversed(failed), key=lambda cell: cell.execution_count or 0).id


def _undo(session: Session, turns: str, caller: Caller) -> str:
    with session.exclusively():
        return session.undo(caller, _number_of_turns(turns, "undo"))


def _redo(session: Session, turns: str, caller: Caller) -> str:
    with session.exclusively():
        return session.undo(caller, _number_of_turns(turns, "redo"), redo=True)


def _number_of_turns(text: str, command: str) -> int:
    if text and not (text.isdecimal() and len(text) < 6 and int(text) > 0):
        raise AgentError(f"Use `/{command}`, or `/{command} N` for several turns.")
    return int(text or 1)


def _history(session: Session, name: str, _caller: Caller) -> str:
    markdown = session.conversation.as_markdown()
    if not name:
        return markdown
    if not session.conversation.history.messages:
        return "The conversation is empty, so nothing was saved."
    if (file := _typed_path(name)).suffix != ".md":
        raise AgentError("To save the conversation, name a Markdown file: `/history chat.md`.")
    text = encodable(f"{_HISTORY_HEADING}\n\n{inert(markdown)}\n")
    save_as(file, text.encode(), kind="saved conversation", signature=_HISTORY_HEADING)
    return f"Saved the conversation in {inline_code(str(file))}."


def _cells(session: Session, name: str, _caller: Caller) -> str:
    if not (cells := working(session.conversation.loose_cells.values())):
        return _Unfinished("The agent has no cells outside the notebook.")
    if not name:
        blocks = [fenced(cell.source, "python" if cell.cell_type == "code" else "text") for cell in cells]
        return "\n\n".join(["Copy each into a cell, or save them all with `/cells FILE.ipynb`.", *blocks])
    if (file := _typed_path(name)).suffix != ".ipynb":
        raise AgentError("To save the cells, name a notebook: `/cells work.ipynb`.")
    save_as(file, NotebookFile.holding(cells))
    return f"Saved {count(len(cells), 'cell')} in {inline_code(str(file))}."


def as_shown(prompt: str) -> str:
    """What a reader sees of a prompt in the conversation. The task that a command gave the model is not the user's."""
    if prompt.startswith(REFRESH_TASK):
        return REFRESHED if prompt.startswith(REFRESH_IN_CHAT) else "/refresh"
    return "/fix" if _FIX_TASK.match(prompt) else prompt


def _report(session: Session, name: str, caller: Caller) -> str:
    with session.exclusively():
        notebook, conversation = session.notebook(caller), session.conversation
        cells = [cell for cell in notebook.cells(outputs=True) if cell.id not in conversation.loose_cells]
        chat, loose_cells = [], working(conversation.loose_cells.values())
        for exchange in exchanges_in(conversation.history.messages, loose_cells):
            asked = as_shown(exchange.question)
            # A prompt whose cell the user has deleted or reworded must not come back by way of the conversation.
            if not (notebook.has_order and exchange.place == "cell") and asked not in ("/fix", "/refresh"):
                chat.append(replace(exchange, question=asked))
    source = min(notebook.own_files, default=session.workspace / (notebook.name if notebook.has_order else "report"))
    file = _typed_path(name) if name else source.with_suffix(".html")
    try:
        summary = write_report(cells, source, file, session.secrets, chat=chat)
    except NothingToReport as error:  # No failure, so that a batch run of the notebook goes on.
        return _Unfinished(literal(str(error)))
    saved = " It shows the notebook as last saved." if notebook.own_files and not notebook.has_order else ""
    return f"Wrote {inline_code(str(file))}: {literal(summary)}{saved}"


def _typed_path(typed: str) -> Path:
    return Path(os.path.expanduser(_unquoted(typed)))  # noqa: PTH111 (Path's own raises for an unknown user)


def _reset(session: Session, _arguments: str, caller: Caller) -> str:
    with session.exclusively():
        session.conversation = Conversation.new(session.settings)
        session.context_windows.clear()
    caller.frontend.show(ConversationChanged())
    return "Started a new conversation. Variables, cells and files are as they were."


def _compact(session: Session, focus: str, caller: Caller) -> str:
    with session.exclusively():
        history = session.conversation.history
        history.answer_open_calls()
        if history.messages:
            runner = TurnRunner(session, caller)
            if runner.requests.compact(history, runner.request, caller.frontend, session.mask(focus)):
                caller.frontend.show(ConversationChanged())
                return ""
    return "The conversation is too short to compact."


def _cost(session: Session, _arguments: str, _caller: Caller) -> str:
    conversation, limit = session.conversation, session.settings.max_cost
    usage = conversation.usage
    cached = usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else 0
    price = dollars(usage.cost)
    if usage.cost is None and conversation.known_cost:
        price = f"{dollars(conversation.known_cost)}, and more at an unknown price"
    budget = "" if limit is None else f" (max_cost is {dollars(limit)})"
    return (
        f"This conversation: {usage.input_tokens:,} tokens in ({cached:.0%} cached), {usage.output_tokens:,} out, "
        f"{price}{budget}."
    )


def _model(session: Session, name: str, _caller: Caller) -> str:
    connection = connection_of(session.settings)
    if name:
        session.settings.model = providers.resolve_model(name, connection)
        session.context_windows.pop(session.settings.model, None)  # Its server may have a larger context by now.
        return f"The model is now {inline_code(session.settings.model)}. The conversation carries on."
    try:
        current = providers.resolve_model(session.settings.model, connection)
        heading = f"The model is {inline_code(current)}. Switch with `/model PROVIDER:ID`."
    except AgentError as error:
        current, heading = "", str(error)
    others = [f"- {inline_code(other)}" for other in providers.usable_models(connection) if other != current]
    return "\n".join([f"{heading}\n", *others])


def _mode(session: Session, name: str, _caller: Caller) -> str:
    if name:
        Options(mode=name)  # Checks the name.
        with session.exclusively():  # A running turn keeps its mode, so the report would be false.
            session.settings.mode = name
            session.always_allowed.clear()
            for entry in [*session.undo_history.journal.done, *session.undo_history.journal.undone]:
                entry.options["mode"] = None  # /retry must use this mode, and not the one that the turn had.
        return f"The mode is now `{name}`: the agent {MODES[name].meaning}."
    rows = [
        f"| {'●' if name == session.settings.mode else ''} | `{name}` | {mode.meaning} |"
        for name, mode in MODES.items()
    ]
    return "\n".join(["| Now | Mode | The agent |\n| --- | --- | --- |", *rows])


def _share(session: Session, level: str, caller: Caller) -> str:
    if level and level not in _SHARING_LEVELS:
        raise AgentError("Use `/share samples` or `/share schema`.")
    if level:
        with session.exclusively():
            session.settings.share = level
            session.apply_sharing(caller.frontend)
            save_sharing(session.workspace, schema=level == "schema")
    return f"Sharing is `{session.settings.share}`: {_SHARING_LEVELS[session.settings.share]}."


def _allow(session: Session, arguments: str, _caller: Caller) -> str:
    workspace = session.workspace
    opened = read_allowed(workspace)
    if not arguments:
        return _allowed_list(opened)
    if closing := re.fullmatch(r"--remove(?:\s+(.*))?", arguments, re.DOTALL):
        return _disallow(workspace, opened, closing[1] or "")
    folder = resolve(_unquoted(arguments))
    shown = inline_code(str(folder))
    if not folder.exists():
        raise AgentError(f"There is nothing at {folder}. Check the path, and try again.")
    if folder.is_relative_to(workspace):
        return f"{shown} is in the workspace, so the agent can already read it."
    save_allowed(workspace, [*opened, folder])
    return f"From this workspace, the agent may now read {shown}. Writing there, and secret files, still ask."


def _allowed_list(opened: list[Path]) -> str:
    if not opened:
        return "No folder outside the workspace is open. Open one for reading with `/allow PATH`."
    rows = [f"- {inline_code(str(folder))}" for folder in opened]
    return "\n".join(["The agent may also read these. Close one with `/allow --remove PATH`.\n", *rows])


def _disallow(workspace: Path, opened: list[Path], typed: str) -> str:
    if not typed:
        raise AgentError("Name the folder to close: `/allow --remove PATH`. `/allow` lists them.")
    path = _unquoted(typed)
    folder = Path(path) if Path(path) in opened else resolve(path)
    if folder not in opened:
        raise AgentError(f"{folder} is not on the list. `/allow` shows what is.")
    rest = [other for other in opened if other != folder]
    save_allowed(workspace, rest)
    if around := next((other for other in rest if folder.is_relative_to(other)), None):
        return f"{inline_code(str(folder))} is off the list, but lies in {inline_code(str(around))}, which is open."
    return f"The agent must ask again before it reads {inline_code(str(folder))}."


def _unquoted(typed: str) -> str:
    return typed[1:-1] if len(typed) > 2 and typed[0] == typed[-1] and typed[0] in "'\"" else typed


def _context(session: Session, _arguments: str, caller: Caller) -> str:
    if not caller.options.model and (problem := session.status().problem):
        return problem  # No error, so that a notebook that holds this command still runs with no key.
    with session.exclusively():
        runner, conversation = TurnRunner(session, caller), session.conversation
        context, sent = runner.executor.context, copy.copy(conversation.sent_to_model)
        news = kernel_note(context, sent, context.notebook.live_cells())
    request = runner.request
    tools = [f"{tool.name}: {tool.description}\n  {json.dumps(tool.schema)}" for tool in request.tools]
    sections = [
        ("System prompt", request.system),
        ("Tools", "\n".join(tools)),
        *map(_context_section, conversation.history.messages),
        ("Before your next prompt", session.mask(news)),
    ]
    heading = f"The next request goes to {inline_code(runner.profile.name)}. {runner.profile.destination}"
    return "\n\n".join([heading, *(f"**{title}**\n\n{fenced(text)}" for title, text in sections if text)])


def _context_section(message: Message) -> tuple[str, str]:
    if isinstance(message, Reply):
        calls = [f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in message.calls]
        reasoning = "[with the model's own record of its reasoning]" if message.native else ""
        return "Model", "\n".join(filter(None, [reasoning, message.text, *calls]))
    images = [f"[{image.media_type}, {size(len(image.base64) * 3 // 4)}]" for image in message.images]
    if isinstance(message, Prompt):
        return "You", "\n".join(filter(None, [message.context, message.text, *images]))
    return f"Result ({message.status})", "\n".join([message.text, *images])


def _tasks(session: Session, _arguments: str, _caller: Caller) -> str:
    found = task_file.load(task_file.path_in(session.workspace)).tasks
    if not found:
        return f"There are no tasks. Ask the agent to note some, and it keeps them in `{task_file.NAME}`."
    done = sum(task.status == "done" for task in found)
    rows = [
        f"| {task.id} | {TODO_GLYPHS[task.status]} {task.status.replace('_', ' ')} | {literal(task.text)} |"
        for task in found
    ]
    headline = f"{done:,} of {count(len(found), 'task')} done, in `{task_file.NAME}`.\n"
    return "\n".join([headline, "| Id | Status | Task |\n| --- | --- | --- |", *rows])


def _verify(session: Session, _arguments: str, caller: Caller) -> str:
    reports: list[str] = []

    def verify(context: Context, /) -> Steps:
        output = yield from verify_notebook(context)
        reports.append(output.text if output.summary == RUNS_FROM_THE_TOP else _Unfinished(output.text))
        return replace(output, text="")  # The report is shown below the call, and not inside it too.

    with session.exclusively():
        executor = _users_own_executor(session, caller)
        result = executor.run(ToolCall("", "verify", {}), {"verify": tool_from(verify)}).result
    if result.status == "declined":
        raise AgentError("The notebook was not run, as the line above explains.")
    if not reports:
        raise AgentError(result.text)
    return reports[0]


def _rerun(session: Session, _arguments: str, caller: Caller) -> str:
    with session.exclusively():
        executor = _users_own_executor(session, caller)
        context, before = executor.context, session.conversation.bookmark()
        if not context.notebook.has_order:
            raise AgentError("/rerun needs a live notebook, as in JupyterLab. Here, run the cells yourself.")
        try:
            result = executor.run(ToolCall("", "run_cell", {"cell_id": STALE}), built_in_tools()).result
        finally:
            if ran := len(context.notebook.changes):
                entry = Entry("/rerun", "", asdict(caller.options), {"conversation": before}, origin="rerun")
                session.undo_history.add(entry, context.recorder)
    if result.status == "ok":
        return f"Ran {count(ran, 'cell')} again." if ran else "No cell is stale."
    return _Unfinished("It stopped at the failure above." if result.status == "failed" else "Nothing was run.")


def _users_own_executor(session: Session, caller: Caller) -> Executor:
    """The modes that forbid running code limit the agent. A command is the user's own wish, so there it asks."""
    mode = "auto" if (caller.options.mode or session.settings.mode) == "auto" else "ask"
    return session.executor(replace(caller, options=Options(mode=mode)))


def _pair(session: Session, arguments: str, caller: Caller) -> str:
    if arguments not in ("", "off"):
        raise AgentError("Use `/pair`, or `/pair off` to end it.")
    if not in_kernel(session.shell):
        raise AgentError("Pairing needs a notebook's kernel. Run this in a notebook.")
    if arguments:
        return "Pairing has ended." if session.pairing().stop() else "This kernel is not paired."
    with session.exclusively():
        return session.pairing().start(caller)


def _setkey(session: Session, arguments: str, caller: Caller) -> str:
    words = arguments.split()
    provider = _provider_in_use(session)
    if words and words[0].lower() in providers.PROVIDERS:
        provider = words.pop(0).lower()
    # A misspelt provider must not be saved as a key. The error quotes no word, since one may be a key.
    if len(words) > 1 or (words and words[0].isalpha() and len(words[0]) < 16):
        raise AgentError(f"Use `/setkey [PROVIDER]`, with one of: {', '.join(providers.PROVIDERS)}.")
    question = Question(f"API key for {provider}", secret=True)
    answer = Answer("approve", words[0]) if words else caller.frontend.ask(question)
    if answer.choice == "nobody":
        raise AgentError("Nobody can type a key here. Set the provider's variable, such as ANTHROPIC_API_KEY.")
    if not answer.text:
        return _Unfinished("No key was entered, so nothing changed.")
    from ipy_agent.providers.key_check import check_key

    session.secrets.learn([answer.text])
    if words and (caller.info.source or caller.info.kind == "terminal"):  # The panel does not keep the line.
        where = _where_the_key_is(caller.info)
        caller.frontend.show(Notice(f"{where} `/setkey` alone asks without showing it.", "warning"))
    key = providers.checked_spelling(provider, answer.text)
    try:
        finding, workspace = check_key(provider, key, connection_of(session.settings), caller.frontend)
    except KeyboardInterrupt:
        finding, workspace = "It was not checked.", ""
    file = providers.save_key(provider, key)
    if workspace:
        providers.save_workspace(key, workspace)
    saved = f"Saved the {provider} key in {inline_code(str(file))}, which only you can read."
    return f"{saved} {literal_with_code(finding)}".strip()


def _doctor(session: Session, arguments: str, caller: Caller) -> str:
    if arguments not in ("", "live"):
        raise AgentError("Use `/doctor`, or `/doctor live` to try the model with a few real requests.")
    if not arguments:
        return doctor(session, caller)
    return try_live(session, caller) or _Unfinished("Nothing was sent.")


def _provider_in_use(session: Session) -> str:
    try:
        name = session.settings.model or providers.resolve_model("", connection_of(session.settings))
    except AgentError:
        name = ""
    provider = name.partition(":")[0].strip().lower()
    return provider if provider in providers.PROVIDERS and provider != "local" else "anthropic"


def _where_the_key_is(info: FrontendInfo) -> str:
    """Where a key that was typed after /setkey can still be read."""
    if info.kind == "terminal":
        return "The screen, and the history of your shell or of IPython, may now hold your key."
    if info.is_live and "%agent" in info.source:
        return "Your key has been taken out of the cell, but IPython's history now holds it."
    return "The cell and IPython's history now hold your key. Delete the cell before you save or share this notebook."


COMMANDS = {
    "help": Command("", "Show this list.", _help),
    "panel": Command("", "Show the chat panel.", _panel),
    "fix": Command("[HINT]", "Mend the cell that last failed.", _fix, once=True),
    "undo": Command(
        "[N]",
        "Take back the last turn: files, cells, variables and conversation.",
        _undo,
        once=True,
        even_if_failed=True,
    ),
    "redo": Command("[N]", "Bring back what /undo took.", _redo, once=True, even_if_failed=True),
    "retry": Command("[CORRECTION]", "Undo the last turn, and ask again.", retry, once=True, even_if_failed=True),
    "refresh": Command("[CELL]", "Write an out-of-date answer again, from the new outputs.", refresh, once=True),
    "history": Command(
        "[FILE.md]", "Show the conversation so far, or save it as Markdown.", _history, once=True, lists=""
    ),
    "cells": Command(
        "[FILE.ipynb]", "Show the cells that could not be inserted, or save them.", _cells, once=True, lists=""
    ),
    "report": Command("[FILE.html]", "Write the notebook as one page for a colleague.", _report, once=True),
    "reset": Command("", "Start a new conversation. Variables and files stay.", _reset, once=True),
    "resume": Command("[list or N]", "Bring the conversation back after a restart.", resume, once=True, lists="list"),
    "compact": Command("[FOCUS]", "Shorten the conversation to a summary.", _compact, once=True),
    "cost": Command("", "Show this conversation's tokens and cost.", _cost),
    "model": Command("[NAME]", "Show the usable models, or switch to one.", _model),
    "mode": Command("[MODE]", "Show the modes, or switch to one.", _mode),
    "share": Command("[LEVEL]", "Show or set what the model gets: `samples` or `schema`.", _share),
    "allow": Command("[PATH]", "Open a folder outside the workspace for reading.", _allow, once=True, lists=""),
    "context": Command("", "Show all that the next request would send.", _context),
    "tasks": Command("", "Show the lasting task list.", _tasks),
    "verify": Command("", "Run the notebook from the top in a fresh kernel.", _verify, once=True),
    "rerun": Command("", "Run the stale cells again, with no model.", _rerun, once=True),
    "pair": Command("[off]", "Open this kernel to an outside agent, such as Claude Code.", _pair, once=True),
    "setkey": Command("[PROVIDER]", "Enter an API key, check it, and save it for later kernels.", _setkey, once=True),
    "doctor": Command(
        "[live]",
        "Check the set-up, and say how to mend it. `live` tries the model, for a few cents.",
        _doctor,
        once=True,
        lists="",
    ),
}
