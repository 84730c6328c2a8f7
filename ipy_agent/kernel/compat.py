"""Every use of a private API of IPython, ipykernel, asyncio or Colab, and every difference between versions.

A new release can then break this file alone. The oldest versions are those that Colab ships.
"""

import asyncio
import codecs
import io
import linecache
import os
import re
import select
import sys
import threading
import tokenize
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from types import FrameType
from typing import Any

import IPython
from IPython.core import async_helpers

from ipy_agent.core.introspection import collector_paused
from ipy_agent.kernel.shell import Shell, in_kernel, patched

ShowTraceback = Callable[[type[BaseException], BaseException, list[str]], None]
RunUntil = Callable[["asyncio.Task[Any]"], object]

IPYTHON_7 = IPython.version_info < (8,)
# Before IPython 9.7, the execution count rose when a cell ended. Since then it rises when the cell starts.
COUNTS_AFTERWARDS = IPython.version_info < (9, 7)

# chardet 5 names the narrowest encoding that fits. These hold the same letters and more.
_SUPERSETS = {"shift_jis": "cp932", "gb2312": "gb18030", "euc_kr": "cp949"}
_CHARDET_5_BYTES = 20_000  # It is pure Python, and reads about this much in a second.


def is_cell_file(shell: Shell, filename: str) -> bool:
    """Whether code with this file name was compiled from a cell."""
    if IPYTHON_7:
        return filename in linecache._ipython_cache  # type: ignore[attr-defined]
    return filename in shell.compile._filename_map


def ends_in_semicolon(source: str) -> bool:
    """Whether a cell hides its last value. IPython 7 can tell that only of the last cell in its history."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return [token.string for token in tokens if token.string.strip() and token.type != tokenize.COMMENT][-1:] == [";"]


def traceback_lines(shown: Any) -> list[str]:
    """The lines of what the shell is to show. For an ImportError, Colab wraps them in an object of its own."""
    return list(getattr(shown, "stb", shown))


def guess_encoding(data: bytes, candidates: Sequence[str]) -> str | None:
    """The likeliest of `candidates`, which include utf-8 and cp1252. None for data that is not text."""
    import chardet

    if int(chardet.__version__.partition(".")[0]) >= 7:
        return chardet.detect(data, max_bytes=len(data), include_encodings=candidates)["encoding"]
    is_wide = b"\0" in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide:
        with suppress(UnicodeError):
            codecs.getincrementaldecoder("utf-8")().decode(data)  # A sample may end inside a letter.
            return "utf-8"
        data = b"\n".join(line for line in data.splitlines() if not line.isascii())
        if re.search("[ぁ-ヶ]{2}", data[:_CHARDET_5_BYTES].decode("cp932", "replace")):
            return "cp932"  # chardet 5 overlooks short texts in it. No likely text in the others reads as kana.
    name = "cp1252"
    with suppress(LookupError):
        name = codecs.lookup(chardet.detect(data[:_CHARDET_5_BYTES])["encoding"] or name).name
    if is_wide:
        return name if name.startswith(("utf-16", "utf-32")) else None
    name = _SUPERSETS.get(name, name).removesuffix("-sig")
    return name if name in candidates else "cp1252"


def descriptor_watcher(stream: object) -> threading.Thread | None:
    """The thread that forwards what C code and child processes write straight to the file descriptor."""
    return getattr(stream, "watch_fd_thread", None)


def output_is_on_its_way(shell: Shell) -> bool:
    """Whether a watched descriptor holds unread text. Also lets the IOPub thread take what forks have sent."""
    pipes = select.poll()
    for stream in (sys.stdout, sys.stderr):
        if descriptor_watcher(stream):
            pipes.register(stream._fid, select.POLLIN)  # type: ignore[union-attr]
    if in_kernel(shell):
        served = threading.Event()
        shell.kernel.iopub_thread.schedule(served.set)
        served.wait(0.1)
    return any(event & select.POLLIN for _, event in pipes.poll(0))


@contextmanager
def watching_forks(shell: Shell, take: Callable[[str, dict[str, Any]], bool]) -> Iterator[None]:
    """Pass `take` the type and content of each message that a forked process sends to the running cell.

    It is called on the IOPub thread, and the page gets the message only if it returns True.
    """
    if not in_kernel(shell) or not (publisher := getattr(shell.kernel, "iopub_thread", None)):
        yield
        return
    session, send, process = shell.kernel.session, publisher.send_multipart, os.getpid()
    request = shell.display_pub.parent_header.get("msg_id")

    def relay(parts: list[Any], *rest: Any, **named: Any) -> None:
        # The kernel's own messages come this way too. Only a fork's come from the handler of its pipe.
        if sys._getframe(1).f_code.co_name == "_handle_pipe_msg" and os.getpid() == process:
            header, parent, _, content = map(session.unpack, session.feed_identities(parts)[1][1:5])
            if parent.get("msg_id") == request and not take(header["msg_type"], content):
                return
        send(parts, *rest, **named)

    with patched(publisher, "send_multipart", relay):
        yield


def is_last_output(shell: Shell, value: object) -> bool:
    """Whether `value` is what IPython itself last bound to `_`."""
    return value is shell.displayhook._


def publishing_at_once(shell: Shell) -> AbstractContextManager[None]:
    """Skip the two slow flushes that ipykernel makes before each display, if no text is waiting to be sent."""
    idle = all(getattr(stream, "_flush_pending", True) is False for stream in (sys.stdout, sys.stderr))
    alone = threading.current_thread() is threading.main_thread()
    return patched(shell.display_pub, "_flush_streams", lambda: None) if idle and alone else nullcontext()


def traceback_display(shell: Shell) -> ShowTraceback:
    """The function with which the shell shows a traceback. `showing_tracebacks` replaces it."""
    show: ShowTraceback = shell._showtraceback
    return show


def showing_tracebacks(shell: Shell, show: ShowTraceback) -> AbstractContextManager[None]:
    return patched(shell, "_showtraceback", show)


def forget_display_error(shell: Shell) -> None:
    """Clear the flag by which a failed `__repr__` in a nested cell would fail the outer cell and those queued."""
    if hasattr(shell, "_last_traceback_during_displayhook"):
        shell._last_traceback_during_displayhook = False


def keep_execution_count(shell: Shell, number: int) -> None:
    """Make the running request's reply carry `number`, where it would carry that of the last nested cell."""
    if not in_kernel(shell) or "finish_metadata" in vars(shell.kernel):
        return
    kernel = shell.kernel
    request_id = running_request(shell)["msg_id"]  # Not the header's id, which `answering` replaces.
    finish = kernel.finish_metadata

    def finish_once(parent: Any, metadata: Any, reply: dict[str, Any]) -> Any:
        if parent["header"]["msg_id"] == request_id:
            del kernel.finish_metadata
            reply["execution_count"] = number
        return finish(parent, metadata, reply)

    kernel.finish_metadata = finish_once


def running_request(shell: Shell) -> dict[str, Any]:
    """The message that started the running cell; empty outside a kernel."""
    request: dict[str, Any] = shell.kernel.get_parent("shell") if in_kernel(shell) else {}
    return request


def tell_pages(shell: Shell, channel: str, data: dict[str, Any]) -> None:
    """Send a comm message without opening a comm, so a page reload loses nothing. Other front ends ignore it."""
    kernel = shell.kernel
    kernel.session.send(kernel.iopub_socket, "comm_msg", {"comm_id": channel, "data": data})


@contextmanager
def answering(shell: Shell, header: dict[str, Any], address: Any) -> Iterator[None]:
    """Send outputs and input() prompts in the name of another request, which came from `address`."""
    kernel, outer = shell.kernel, running_request(shell)
    outer_address = kernel._parent_ident["shell"]

    def switch(to_address: Any, request: dict[str, Any]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        with _keeping_thread_output(shell):
            kernel.set_parent(to_address, request, "shell")

    switch(address, {**outer, "header": header, "metadata": {}})
    try:
        with patched(kernel, "_allow_stdin", True):
            yield
    finally:
        switch(outer_address, outer)


@contextmanager
def detouring_output(
    shell: Shell, take: Callable[[str, dict[str, Any]], None], read_line: Callable[[str, bool], str]
) -> Iterator[None]:
    """Send outputs in the name of a request that no front end made, so that none shows them.

    `take` gets the type and content of each message, on any thread. `read_line` serves input() and getpass().
    """
    kernel, process = shell.kernel, os.getpid()
    session, send = kernel.session, kernel.iopub_thread.send_multipart
    header = session.msg_header("execute_request")

    def relay(parts: list[Any], *rest: Any, **named: Any) -> None:
        own_header, parent, _, content = session.feed_identities(parts)[1][1:5]
        if os.getpid() == process and session.unpack(parent).get("msg_id") == header["msg_id"]:
            take(session.unpack(own_header)["msg_type"], session.unpack(content))
        send(parts, *rest, **named)

    def input_request(prompt: str, _address: Any, _request: Any, password: bool = False) -> str:
        return read_line(prompt, password)

    with (
        patched(kernel.iopub_thread, "send_multipart", relay),
        patched(kernel, "_input_request", input_request),
        answering(shell, header, None),
    ):
        yield


def _senders(shell: Shell) -> list[Any]:
    """The objects that send output. Each holds a parent request for the current context, and one for other threads."""
    senders = sys.stdout, sys.stderr, shell.display_pub, shell.displayhook
    return [sender for sender in senders if hasattr(sender, "_parent_header_global")]


@contextmanager
def _keeping_thread_output(shell: Shell) -> Iterator[None]:
    """Keep the output of other threads going to the same cell, whatever parent request is set inside the block."""
    kept = [(sender, sender._parent_header_global) for sender in _senders(shell)]
    try:
        yield
    finally:
        for sender, header in kept:
            sender._parent_header_global = header


def leave_threads_alone(shell: Shell, is_ours: Callable[[dict[str, Any]], bool]) -> Callable[[], None]:
    """Keep the output of the user's threads in its cell, until the function returned is called.

    ipykernel sends that output to the latest request. If that request `is_ours`, no cell would show it.
    """
    set_parent, stack = shell.set_parent, ExitStack()

    def set_unless_ours(request: dict[str, Any]) -> None:
        with _keeping_thread_output(shell) if is_ours(request) else nullcontext():
            set_parent(request)

    stack.enter_context(patched(shell, "set_parent", set_unless_ours))
    return stack.close


def output_route(shell: Shell) -> Callable[[], AbstractContextManager[None]]:
    """A context manager with which another thread sends its output where this thread's goes now."""
    headers = [(sender._parent_header, sender.parent_header) for sender in _senders(shell)]

    @contextmanager
    def route() -> Iterator[None]:
        with ExitStack() as stack:
            for variable, header in headers:
                if variable.get(None) is None:  # An Output widget may have claimed the thread.
                    stack.callback(variable.reset, variable.set(header))
            yield

    return route


def _other_threads() -> dict[int, FrameType]:
    """The innermost frame of each other thread. Our own frame would form a cycle that keeps the user's data alive."""
    with collector_paused():  # Python 3.11 deadlocks if it collects a `threading.local` during this call.
        frames = sys._current_frames()
    del frames[threading.get_ident()]
    return frames


def idle_pool_threads() -> set[int]:
    """The ids of the workers of thread pools that are waiting for a job."""
    waiting = {("concurrent.futures.thread", "_worker"), ("multiprocessing.pool", "worker")}
    frames = _other_threads().items()
    return {ident for ident, frame in frames if (frame.f_globals.get("__name__"), frame.f_code.co_name) in waiting}


def other_thread_stacks() -> dict[int, list[FrameType]]:
    """The frames of each other thread, the innermost first."""
    return {ident: [frame for frame, _ in traceback.walk_stack(top)] for ident, top in _other_threads().items()}


def runs_on_another_thread(namespace: dict[str, Any]) -> bool:
    """Whether another thread is inside a function that has `namespace` for its globals."""
    return any(frame.f_globals is namespace for stack in other_thread_stacks().values() for frame in stack)


def autoreload(shell: Shell) -> None:
    """Reload changed modules as `%autoreload` does before each cell, if it is on."""
    reloader = getattr(shell.magics_manager.registry.get("AutoreloadMagics"), "_reloader", None)
    if reloader and reloader.enabled:
        with suppress(Exception):
            reloader.check()


def matplotlib_backend() -> str:
    """The backend that is or will be in use, found without choosing one. Empty if matplotlib would choose."""
    if settings := getattr(sys.modules.get("matplotlib"), "rcParams", None):
        backend = dict.get(settings, "backend")
        return backend if isinstance(backend, str) else ""
    return os.environ.get("MPLBACKEND", "")


@contextmanager
def nested_loop() -> Iterator[tuple[asyncio.AbstractEventLoop, RunUntil]]:
    """The loop of the user's cells, and its `run_until_complete`, which works even if the loop is running."""
    running = asyncio._get_running_loop()
    with ExitStack() as restore:
        if running and (outer_task := asyncio.current_task()):
            asyncio._leave_task(running, outer_task)
            restore.callback(asyncio._enter_task, running, outer_task)
        if isinstance(running, asyncio.BaseEventLoop):
            yield running, partial(_run_from_within, running)
            return
        asyncio._set_running_loop(None)  # Another kind of loop, such as uvloop, cannot be entered again.
        restore.callback(asyncio._set_running_loop, running)
        idle = asyncio.get_event_loop() if IPYTHON_7 else async_helpers.get_asyncio_loop()
        yield idle, idle.run_until_complete


def _run_from_within(loop: Any, task: "asyncio.Task[Any]") -> None:
    """Turn a loop that is already running, further up this thread's stack, until `task` is done."""
    ready, held, counted = loop._ready, [], len(loop._ready)
    try:
        while not task.done():
            # ipykernel 7 serves all requests in the context that we are in. It cannot be entered twice, so they wait.
            for handle in list(ready):
                try:
                    handle._context.run(int)
                except RuntimeError:
                    held.append(handle)
                    ready.remove(handle)
            loop._run_once()
    finally:
        ready.extendleft(reversed(held))
        while len(ready) < counted:  # The outer `_run_once` will pop as many callbacks as it counted.
            loop.call_soon(int)


def has_ready_callbacks() -> bool:
    """Whether the running event loop has more to do at once. True for a kind of loop that does not say."""
    return bool(getattr(asyncio.get_running_loop(), "_ready", True))


def handle_shell_requests(shell: Shell, kind: str, handle: Callable[[dict[str, Any]], None]) -> Callable[[], None]:
    """Serve a new kind of message between cells, until the function returned is called."""
    shell.kernel.shell_handlers[kind] = lambda _stream, _address, message: handle(message)
    return lambda: shell.kernel.shell_handlers.pop(kind, None)


def handle_control_requests(
    shell: Shell, kind: str, handle: Callable[[dict[str, Any], Any], None]
) -> Callable[[], None]:
    """Serve a new kind of message even while a cell runs. `handle` takes its content and its sender's address."""
    kernel, stack = shell.kernel, ExitStack()
    publish_status = kernel._publish_status

    def unless_ours(status: str, channel: str, *rest: Any, **named: Any) -> None:
        # The "idle" that follows each message would tell Jupyter that the running cell has ended.
        if channel != "control" or kernel.get_parent("control").get("msg_type") != kind:
            publish_status(status, channel, *rest, **named)

    stack.enter_context(patched(kernel, "_publish_status", unless_ours))
    kernel.control_handlers[kind] = lambda _stream, address, message: handle(message["content"], address)
    stack.callback(kernel.control_handlers.pop, kind, None)
    return stack.close


@contextmanager
def as_request(shell: Shell) -> Iterator[None]:
    """Do what the kernel does around a cell: keep input() off the process's stdin, and clear payloads afterwards."""
    shell.kernel._forward_input(False)
    try:
        yield
    finally:
        shell.kernel._restore_input()
        shell.payload_manager.clear_payload()


class LineToSelf:
    """A connection to this kernel's own queue of requests. For one thread at a time."""

    def __init__(self, shell: Shell) -> None:
        from jupyter_client.blocking.client import BlockingKernelClient

        self._client = BlockingKernelClient()
        self._client.load_connection_info(shell.kernel.parent.get_connection_info())
        self._socket = self._client.connect_shell()

    def send(self, kind: str, content: dict[str, Any]) -> None:
        self._client.session.send(self._socket, kind, content)

    def close(self) -> None:
        self._client.context.destroy(linger=0)


def in_colab() -> bool:
    """Whether this is Colab's kernel. Kaggle has the `google.colab` package too, but no page that answers it."""
    return "google.colab._kernel" in sys.modules


def colab_cells() -> list[dict[str, Any]]:
    """The cells of the notebook that is open in Colab, or none if its page does not answer."""
    reply = sys.modules["google.colab"]._message.blocking_request("get_ipynb", timeout_sec=10)
    return list(reply["ipynb"]["cells"]) if reply else []
