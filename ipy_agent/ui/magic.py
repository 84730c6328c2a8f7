"""%agent and %%agent, and putting them into a shell and taking them out again."""

from IPython.core.magic import no_var_expand

from ipy_agent.core import interrupts, quiet
from ipy_agent.kernel.activity import activity
from ipy_agent.kernel.notebook import queued
from ipy_agent.kernel.shell import Shell
from ipy_agent.ui import verbatim
from ipy_agent.ui.agent import current, learn_secrets, release, session_of, view_for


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
    from ipy_agent.kernel.notebook.place import place_of_request
    from ipy_agent.session.caller import Caller
    from ipy_agent.session.dispatch import submit
    from ipy_agent.session.options import split_options

    options, start = split_options(line)
    text = "\n".join(filter(None, [start, cell.strip("\r\n")]))
    session = session_of(current())
    view = view_for(session.shell, runs_tasks=True)
    try:
        with interrupts.held(), quiet.our_work():
            try:
                submit(session, text, Caller(view, place_of_request(session.shell), options))
            finally:
                view.settle()
    except KeyboardInterrupt:
        raise Interrupted from None


def load(shell: Shell) -> None:
    transformers = shell.input_transformer_manager
    if verbatim.whole_cell in transformers.cleanup_transforms:
        return
    shell.configurables.append(current())
    transformers.cleanup_transforms.insert(0, verbatim.whole_cell)
    transformers.cleanup_transforms.insert(0, queued.current_source)
    activity.start(shell)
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
    transformers.cleanup_transforms.remove(queued.current_source)
    activity.stop(shell)
    shell.events.unregister("post_run_cell", learn_secrets)
    transformers.token_transformers.remove(verbatim.AgentLine)
    for checker in list(shell.prefilter_manager.checkers):
        if isinstance(checker, verbatim.NoAutomagic):
            shell.prefilter_manager.unregister_checker(checker)
    for magics in shell.magics_manager.magics.values():
        magics.pop("agent", None)
    vars(shell.magics_manager.user_magics).pop("agent", None)
    release(current())
    quiet.uninstall()
