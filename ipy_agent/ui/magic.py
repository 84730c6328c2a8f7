"""%agent and %%agent, and putting them into a shell and taking them out again."""

from typing import Any

from IPython.core.magic import no_var_expand

from ipy_agent.agent import current, default_view
from ipy_agent.core import interrupts, log_filter
from ipy_agent.kernel.cell_history import cell_history
from ipy_agent.kernel.shell import Shell, find_shell
from ipy_agent.notebook import run_all
from ipy_agent.settings import split_options
from ipy_agent.ui import verbatim


class Interrupted(KeyboardInterrupt):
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
    view = default_view(find_shell(), runs_tasks=True)
    try:
        with interrupts.held():
            try:
                current().submit(text, view, options)
            finally:
                view.settle()
    except KeyboardInterrupt:
        raise Interrupted from None


def learn_secrets(result: Any) -> None:
    """After each cell, since a password may be deleted before the first turn and live on in another string."""
    secrets = current().secrets
    if result is not None and result.info is not None:
        secrets.learn_cell(result.info.raw_cell)
    secrets.learn_kernel(find_shell().user_ns)


def load(shell: Shell) -> None:
    transformers = shell.input_transformer_manager
    if verbatim.whole_cell in transformers.cleanup_transforms:
        return
    shell.configurables.append(current())
    transformers.cleanup_transforms.insert(0, verbatim.whole_cell)
    transformers.cleanup_transforms.insert(0, run_all.current_source)
    cell_history.start(shell)
    shell.events.register("post_run_cell", learn_secrets)
    transformers.token_transformers.append(verbatim.AgentLine)
    # The checker registers itself.
    verbatim.NoAutomagic(shell=shell, prefilter_manager=shell.prefilter_manager)  # type: ignore[no-untyped-call]
    shell.register_magic_function(agent, "line_cell")


def unload(shell: Shell) -> None:
    transformers = shell.input_transformer_manager
    if verbatim.whole_cell not in transformers.cleanup_transforms:
        return
    shell.configurables.remove(current())
    transformers.cleanup_transforms.remove(verbatim.whole_cell)
    transformers.cleanup_transforms.remove(run_all.current_source)
    cell_history.stop(shell)
    shell.events.unregister("post_run_cell", learn_secrets)
    transformers.token_transformers.remove(verbatim.AgentLine)
    for checker in list(shell.prefilter_manager.checkers):
        if isinstance(checker, verbatim.NoAutomagic):
            shell.prefilter_manager.unregister_checker(checker)
    for magics in shell.magics_manager.magics.values():
        magics.pop("agent", None)
    vars(shell.magics_manager.user_magics).pop("agent", None)
    current().close()
    log_filter.uninstall()
