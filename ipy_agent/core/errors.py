"""Our errors. Each message names the cause and the next step, so it needs no traceback."""


class AgentError(Exception):
    """A turn or a command could not finish. The message is written for the user."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our code.
        return [f"AgentError: {self}"]


class ContextOverflow(AgentError):
    """The request is longer than the model can read."""


class PlanLimit(ContextOverflow):
    """The request is longer than the user's plan allows. The message's first line names the limit."""


class Refusal(AgentError):
    """The model, or a filter in front of it, declined the conversation for what it holds."""


class ToolError(Exception):
    """A tool could not do its job. The message is written for the model."""


def install_hint(extra: str) -> str:
    # The hint installs from a clone, because the package's name on PyPI belongs to someone else.
    return f'run `pip install ".[{extra}]"` in a clone of ipy_agent, with this kernel\'s Python'
