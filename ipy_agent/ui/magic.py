"""The `%agent` and `%%agent` magics: running a prompt, getting it past IPython as typed, and loading and unloading.

`%load_ext` imports this file, so it imports nothing heavy.
"""

import os
import threading
import tokenize
from typing import Any

from IPython.core.inputtransformer2 import EscapedCommand
from IPython.core.magic import no_var_expand
from IPython.core.prefilter import PrefilterChecker
from traitlets import Integer

from ipy_agent.agent import current, default_view
from ipy_agent.core import interrupts, log_filter, magic_syntax
from ipy_agent.core.errors import AgentError
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.shell import Shell, find_shell, in_kernel
from ipy_agent.kernel.user_modules import user_modules
from ipy_agent.notebook import run_all
from ipy_agent.notebook.page_link import PROTOCOL, page_link
from ipy_agent.settings import split_options

_read_by_the_page: list[dict[str, str]] = []  # our variables as the Agent button found them, until `%load_ext` runs


class Interrupted(KeyboardInterrupt):
    """A stopped turn, which IPython shows as one line instead of a traceback through our code."""

    def _render_traceback_(self) -> list[str]:
        return ["KeyboardInterrupt: the turn was stopped. The conversation can go on from here."]


@no_var_expand
def agent(line: str, cell: str = "") -> None:
    """Ask an agent that works in this kernel.

    Usage::

        %%agent [--model M] [--mode MODE] [--max-steps N]
        Load sales.csv, find out why March is low, and plot it.

        %agent How many rows have no price?
        %agent /help

    The options apply to this turn only. For lasting settings, see `%config Agent`.
    """
    options, start = split_options(line)
    text = "\n".join(filter(None, [start, cell.strip("\r\n")]))
    try:
        with interrupts.held(), default_view(find_shell(), runs_tasks=True) as view:
            current().submit(text, view, options)
    except KeyboardInterrupt:
        raise Interrupted from None


def _learn_secrets(result: Any) -> None:
    """Collect secrets after every cell, since a password may be deleted before the first turn and live on in a URL."""
    secrets = current().secrets
    if result is not None and result.info is not None:
        secrets.learn_cell(result.info.raw_cell)
    secrets.learn_kernel(find_shell().user_ns)


def load(shell: Shell) -> None:
    """`%load_ext ipy_agent`. A second call does nothing."""
    transformers = shell.input_transformer_manager
    if _transform_cell_magic in transformers.cleanup_transforms:
        if _read_by_the_page:  # The notebook's own set-up, such as `%env IPY_AGENT_SHARE=schema`, must still count.
            current().read_environment(seen=_read_by_the_page.pop())
        return
    shell.configurables.append(current())
    transformers.cleanup_transforms.insert(0, _transform_cell_magic)
    transformers.cleanup_transforms.insert(0, run_all.current_source)
    cell_history.start(shell)
    shell.events.register("post_run_cell", _learn_secrets)
    shell.events.register("post_run_cell", user_modules.notice_imports)
    transformers.token_transformers.append(_LineMagicTransformer)
    # Creating a prefilter checker also registers it.
    _NoAutomagic(shell=shell, prefilter_manager=shell.prefilter_manager)  # type: ignore[no-untyped-call]
    shell.register_magic_function(agent, "line_cell")
    if in_kernel(shell):
        page_link.listen("agent", _open_chat)
        page_link.start(shell)


def load_for_page(protocol: int) -> None:
    """What the page's Agent button runs, in a kernel that it has not heard from. It adds no cell."""
    if protocol != PROTOCOL:
        raise AgentError(
            "This page and its kernel have different versions of ipy-agent. "
            "Run `ipy-agent setup` in the kernel's environment, then reload the page."
        )
    shell = find_shell()
    if _transform_cell_magic not in shell.input_transformer_manager.cleanup_transforms:
        load(shell)
        _read_by_the_page[:] = [{name: text for name, text in os.environ.items() if name.startswith("IPY_AGENT_")}]
    _open_chat({}, "")


def _open_chat(_message: object, _client: str) -> None:
    """On a thread, so that the chat opens while a cell runs, and its imports hold up no other message."""

    def open_it() -> None:
        try:
            with log_filter.our_work():
                current().chat()
        except Exception as error:
            page_link.send(
                "agent", kind="failed", text=f"The chat could not be opened. {type(error).__name__}: {error}"
            )

    threading.Thread(target=open_it, name="ipy_agent panel", daemon=True).start()


def unload(shell: Shell) -> None:
    """`%unload_ext ipy_agent`: take back all that `load` did, and end the agent's threads and processes."""
    transformers = shell.input_transformer_manager
    if _transform_cell_magic not in transformers.cleanup_transforms:
        return
    shell.configurables.remove(current())
    transformers.cleanup_transforms.remove(_transform_cell_magic)
    transformers.cleanup_transforms.remove(run_all.current_source)
    cell_history.stop(shell)
    shell.events.unregister("post_run_cell", _learn_secrets)
    shell.events.unregister("post_run_cell", user_modules.notice_imports)
    transformers.token_transformers.remove(_LineMagicTransformer)
    for checker in list(shell.prefilter_manager.checkers):
        if isinstance(checker, _NoAutomagic):
            shell.prefilter_manager.unregister_checker(checker)
    for magics in shell.magics_manager.magics.values():
        magics.pop("agent", None)
    vars(shell.magics_manager.user_magics).pop("agent", None)
    current().close()
    page_link.listen("agent", None)
    page_link.stop()
    log_filter.uninstall()


def _transform_cell_magic(lines: list[str]) -> list[str]:
    """Turn a `%%agent` cell into a call of the magic, with its body exactly as typed.

    IPython's own transformers would strip `>>>` and indentation from the body, and refuse an empty one.
    """
    source = "".join(lines)
    if not (match := magic_syntax.CELL.fullmatch(source)):
        # An overlong `%agent` line is refused here, because IPython would take seconds to tokenize it.
        if len(source) > magic_syntax.MAX_PROMPT and (found := magic_syntax.LINE.match(max(lines, key=len))):
            magic_syntax.require_short(found[1].strip())
        return lines
    magic_syntax.require_short(match[2].strip() or match[1])
    line, body = match[1].strip(), match[2]
    return [f"get_ipython().run_cell_magic('agent', {line!r}, {body or chr(10)!r})\n"]


# Terminal IPython skips such transformers when it checks whether input is complete, so Enter still opens the body.
_transform_cell_magic.has_side_effects = True  # type: ignore[attr-defined]


class _LineMagicTransformer(EscapedCommand):
    """Turns a `%agent` line into a call of the magic, before IPython takes a closing `?` as a request for help."""

    priority = 0

    @classmethod
    def find(cls, tokens_by_line: list[list[tokenize.TokenInfo]]) -> Any:
        for tokens in tokens_by_line:
            first = next((t for t in tokens if t.type not in (tokenize.INDENT, tokenize.DEDENT)), None)
            if first and first.string == "%" and magic_syntax.LINE.match(first.line):
                return cls(first.start)
        return None

    def transform(self, lines: list[str]) -> list[str]:
        line = lines[self.start_line]
        indent, text = line[: self.start_col], line[self.start_col :].removeprefix("%agent").strip()
        call = f"{indent}get_ipython().run_line_magic('agent', {text!r})\n"
        return [*lines[: self.start_line], call, *lines[self.start_line + 1 :]]


class _NoAutomagic(PrefilterChecker):
    """Keeps `agent("Why?")` from reaching the model. With no such variable, IPython would take it for the magic."""

    shell: Any
    prefilter_manager: Any
    priority = Integer(699)  # just before IPython's check for a magic without its %

    def check(self, line_info: Any) -> Any:
        if line_info.ifun == "agent" and "agent" not in self.shell.user_ns:
            return self.prefilter_manager.get_handler_by_name("normal")
        return None
