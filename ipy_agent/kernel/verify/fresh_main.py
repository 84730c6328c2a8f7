"""The fresh kernel's program. It is run as a script, perhaps by a Python that lacks this package."""

import sys
from types import ModuleType
from typing import Any

MAX_MESSAGE_BYTES = 4_000_000


class AgentSkipped(Exception):
    pass


def replace_the_agent() -> None:
    """Before any start-up file, module or `%run` can import the real one, which could reach a model."""

    def refuse(*_args: object, **_kwargs: object) -> None:
        raise AgentSkipped("the agent does not run while a notebook is verified")

    def load(shell: Any) -> None:
        shell.register_magic_function(lambda line, cell=None: None, "line_cell", "agent")

    stand_in = sys.modules["ipy_agent"] = ModuleType("ipy_agent")
    vars(stand_in).update(
        Agent=refuse,
        current=refuse,
        AgentError=type("AgentError", (Exception,), {}),
        tool=lambda function: function,
        load_ipython_extension=load,
    )


def bound_messages() -> None:
    """A huge output is dropped here, so that it never takes up memory in the user's own kernel."""
    from jupyter_client.session import Session

    serialize = Session.serialize

    def bounded(session: Session, msg: dict[str, Any], ident: Any = None) -> list[bytes]:
        frames = serialize(session, msg, ident)
        if sum(map(len, frames)) <= MAX_MESSAGE_BYTES:
            return frames
        content = msg["content"] if isinstance(msg["content"], dict) else {}
        kept = {key: content[key] for key in ("status", "ename", "name") if key in content}
        return serialize(session, {**msg, "content": {**kept, "too_large": True}, "metadata": {}}, ident)

    Session.serialize = bounded  # type: ignore[method-assign, assignment]


if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # This script's folder.
    from ipykernel.kernelapp import IPKernelApp

    replace_the_agent()
    bound_messages()
    IPKernelApp.launch_instance()
