"""Both ends of the link between a paired kernel and `ipy-agent mcp`.

The kernel listens on a Unix socket, or on Windows a named pipe. Its address and a secret are in a file that only the
user can read, and each end proves to the other that it knows the secret. A call is one connection, which carries one
JSON message each way. Closing it early cancels the call.
"""

import json
import os
import platform
import secrets
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

import psutil
from pydantic import TypeAdapter

from ipy_agent.core.events import TICK
from ipy_agent.core.fileio import state_folder, write_atomically
from ipy_agent.core.messages import Image

VERSION = 1
MAX_CALL_BYTES = 10_000_000
MAX_OPEN_CALLS = 32
_BROKEN = (OSError, EOFError, ValueError, AuthenticationError)


@dataclass(frozen=True)
class OutsideCall:
    client: str  # an id for one run of one outside agent
    name: str  # what that agent calls itself
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class OutsideResult:
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()
    news: str = ""  # the note on what has changed in the kernel
    stopped: bool = False  # by the user, so the calls that wait behind this one must not run


_CALL, _RESULT = TypeAdapter(OutsideCall), TypeAdapter(OutsideResult)
Handler = Callable[[OutsideCall, Callable[[], bool]], OutsideResult]  # The second tells whether the caller has gone.


class KernelGone(Exception):
    """The kernel has ended, or is no longer paired."""


@dataclass(frozen=True)
class PairedKernel:
    """What a kernel's file in `pairs_folder()` holds."""

    version: int
    id: str
    notebook: str  # its path, or the kernel's folder if that is not known
    pid: int
    address: str
    secret: str = field(repr=False)

    def call(self, call: OutsideCall, cancelled: threading.Event) -> OutsideResult:
        """Waits for as long as the call takes. Raises KernelGone, also once `cancelled` is set."""
        with suppress(*_BROKEN), Client(self.address, authkey=self.secret.encode()) as connection:
            connection.send_bytes(json.dumps(asdict(call)).encode())
            # A process that the kernel has forked keeps the connection open after the kernel's death.
            while not cancelled.is_set() and psutil.pid_exists(self.pid):
                if connection.poll(TICK):
                    return _RESULT.validate_python(json.loads(connection.recv_bytes()))
        raise KernelGone


def pairs_folder() -> Path:
    return state_folder() / "pairs"


def _own_files(folder: Path) -> set[Path]:
    """Machines may share a home folder, and a process id or a socket means nothing on another."""
    return {file for file in folder.glob("*.json") if file.name == _file_name(file.stem.rpartition("-")[2])}


def _file_name(kernel_id: str) -> str:
    return f"{platform.node()}-{kernel_id}.json"


def paired_kernels(folder: Path) -> list[PairedKernel]:
    """Those that are still running. A kernel that was killed has left its file behind."""
    found = []
    for file in sorted(_own_files(folder)):
        with suppress(OSError, ValueError, psutil.Error):
            kernel = TypeAdapter(PairedKernel).validate_json(file.read_bytes())
            process = psutil.Process(kernel.pid)
            # A later process may have been given the same id.
            if process.status() != psutil.STATUS_ZOMBIE and process.create_time() < file.stat().st_mtime + 2:
                found.append(kernel)
    return found


class KernelListener:
    """The kernel's end. `handle` is called on a thread for each call. Raises OSError if it cannot start."""

    def __init__(self, notebook: str, handle: Handler) -> None:
        self._handle, self._closed = handle, threading.Event()
        self._open_calls = threading.BoundedSemaphore(MAX_OPEN_CALLS)
        secret, folder = secrets.token_hex(32), pairs_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file in _own_files(folder) - {folder / _file_name(each.id) for each in paired_kernels(folder)}:
            file.unlink(missing_ok=True)
        self._listener = Listener(backlog=MAX_OPEN_CALLS, authkey=secret.encode())
        self._entry = PairedKernel(VERSION, secrets.token_hex(4), "", os.getpid(), str(self._listener.address), secret)
        self._file = folder / _file_name(self._entry.id)
        self._remove_file = weakref.finalize(self, _remove, self._file, os.getpid())
        self.name_notebook(notebook)
        threading.Thread(target=self._accept, name="ipy_agent pair", daemon=True).start()

    def name_notebook(self, notebook: str) -> None:
        if notebook != self._entry.notebook and not self._closed.is_set():
            self._entry = replace(self._entry, notebook=notebook)
            write_atomically(self._file, json.dumps(asdict(self._entry)).encode(), 0o600)

    def close(self) -> None:
        """The calls that are running or waiting are cancelled."""
        self._closed.set()
        self._remove_file()
        with suppress(*_BROKEN):
            Client(self._entry.address).close()  # Only a connection wakes the thread that accepts them.

    def _accept(self) -> None:
        with self._listener:
            while not self._closed.is_set():
                with suppress(*_BROKEN):
                    connection = self._listener.accept()
                    threading.Thread(target=self._serve, args=[connection], name="ipy_agent pair", daemon=True).start()

    def _serve(self, connection: Any) -> None:
        def is_abandoned() -> bool:
            try:
                return self._closed.is_set() or bool(connection.poll())  # Nothing more is sent but the close.
            except OSError:
                return True

        with suppress(*_BROKEN), connection:
            call = _CALL.validate_python(json.loads(connection.recv_bytes(MAX_CALL_BYTES)))
            result = OutsideResult(f"{MAX_OPEN_CALLS} calls are waiting already. Send this one later.", failed=True)
            if self._open_calls.acquire(blocking=False):
                try:
                    result = self._handle(call, is_abandoned)
                finally:
                    self._open_calls.release()
            connection.send_bytes(json.dumps(asdict(result)).encode())


def _remove(file: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of the kernel that is ending
        with suppress(OSError):
            file.unlink()
