"""The script that starts the fresh kernel. It imports nothing of ours, since its Python may lack this package."""

import functools
import os
import pickle
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

MAX_MESSAGE_BYTES = 4_000_000
WRITES_LOG = "IPY_AGENT_WRITES_LOG"
DRAWS = "ipy_agent.draws"  # the source of our payloads in a cell's reply
_UNUSED_POSITION = 623  # of NumPy's global generator, when it has just been imported
# For each audit event that changes a file: the positions of its paths, and of the folder descriptors that they need.
_CHANGES = {
    "os.rename": ((0, 1), (2, 3)),
    "os.remove": ((0,), (1,)),
    "os.rmdir": ((0,), (1,)),
    "os.mkdir": ((0,), (2,)),
    "os.chmod": ((0,), (2,)),
    "os.symlink": ((1,), (2,)),
    "os.link": ((1,), (3,)),
    "os.truncate": ((0,), ()),
    "shutil.rmtree": ((0,), ()),
    "sqlite3.connect": ((0,), ()),
    "open": ((0,), ()),
}


class AgentSkipped(Exception):
    pass


def replace_the_agent() -> None:
    """Replace `ipy_agent` with a dummy, so that no start-up file, module or `%run` can reach a model through it."""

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
    """Drop huge outputs before they are sent, so that they never take up memory in the user's own kernel."""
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


def log_writes(log_file: str) -> None:
    """Log the paths that Python changes, to tell this kernel's files from those that the user saves meanwhile."""
    log, seen = os.open(log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _CHANGES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return
        paths, folders = _CHANGES[event]
        if any(arguments[position] not in (-1, None) for position in folders):
            return
        for position in paths:
            with suppress(OSError, TypeError, ValueError):  # It may be a descriptor, and a hook must never raise.
                if (path := os.path.abspath(os.fsencode(arguments[position]))) not in seen:  # noqa: PTH100
                    seen.add(path)
                    os.write(log, path + b"\0")

    sys.addaudithook(hook)


def report_draws(shell: Any) -> None:
    """Add a payload to the reply for each top-level statement, which names the random generators that it moved."""
    run_code, states, moved, depth = shell.run_code, dict[str, object](), set[str](), 0

    def noting(default_rng: Any) -> Any:
        @functools.wraps(default_rng)
        def noted(seed: Any = None) -> Any:
            if seed is None:  # as for the error bars of a seaborn chart
                moved.add("a new generator")
            return default_rng(seed)

        return noted

    def look() -> None:
        now: dict[str, object] = {}
        with suppress(Exception):  # A module may be absent, half imported or the user's own.
            now["random"] = sys.modules["random"].getstate()
        with suppress(Exception):
            now["torch"] = sys.modules["torch"].get_rng_state().tolist()
        with suppress(Exception):
            random = sys.modules["numpy.random"]
            now["numpy"] = pickle.dumps(state := random.get_state(legacy=False))
            if "numpy" not in states:
                vars(random)["default_rng"] = noting(random.default_rng)
                if state["state"]["pos"] != _UNUSED_POSITION:
                    moved.add("numpy")
        moved.update(name for name, state in now.items() if states.get(name, state) != state)
        states.update(now)

    async def watched(*arguments: Any, **options: Any) -> Any:
        nonlocal depth
        if not depth:
            look()
            moved.clear()  # The kernel itself draws between cells, as for the tip in its banner.
        depth += 1  # A magic such as `%%capture` runs statements within its own.
        try:
            return await run_code(*arguments, **options)
        finally:
            depth -= 1
            if not depth:
                look()
                shell.payload_manager.write_payload({"source": DRAWS, "moved": sorted(moved)}, single=False)

    shell.run_code = watched


if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # This script's folder, whose modules must not shadow the notebook's.
    from ipykernel.kernelapp import IPKernelApp

    replace_the_agent()
    bound_messages()
    log_writes(os.environ.pop(WRITES_LOG))
    app = IPKernelApp.instance()
    app.initialize()
    report_draws(app.shell)
    app.start()
