"""What commands need from Windows and the standard library lacks: job objects, and a look into a pipe."""

import ctypes
import functools
import sys
import time
import weakref
from ctypes import wintypes
from typing import IO, Any

_KILL_ON_CLOSE = 0x2000
_EXTENDED_LIMITS = 9  # JobObjectExtendedLimitInformation
_SET_QUOTA_AND_TERMINATE = 0x0101
_PAUSE = 0.002  # seconds between looks into an empty pipe


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are used."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


if sys.platform == "win32":
    import msvcrt

    @functools.cache
    def _kernel32() -> Any:
        # Our own instance, since the types that are set on `ctypes.windll` would hold for the user's code too.
        library = ctypes.WinDLL("kernel32", use_last_error=True)
        library.CreateJobObjectW.restype = library.OpenProcess.restype = wintypes.HANDLE
        return library

    def _checked(result: int | None) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class Job:
        """A process and all that it starts from now on. Windows ends them if the kernel dies before `release`."""

        def __init__(self, process_id: int) -> None:
            system = _kernel32()
            self._handle = wintypes.HANDLE(_checked(system.CreateJobObjectW(None, None)))
            weakref.finalize(self, system.CloseHandle, self._handle)
            self._limit(_KILL_ON_CLOSE)
            process = wintypes.HANDLE(_checked(system.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, process_id)))
            try:
                _checked(system.AssignProcessToJobObject(self._handle, process))
            finally:
                system.CloseHandle(process)

        def release(self) -> None:
            self._limit(0)

        def kill(self) -> None:
            _checked(_kernel32().TerminateJobObject(self._handle, 1))

        def _limit(self, flags: int) -> None:
            limits = ctypes.byref(_Limits(flags=flags))
            _checked(
                _kernel32().SetInformationJobObject(self._handle, _EXTENDED_LIMITS, limits, ctypes.sizeof(_Limits))
            )

    def is_readable(pipe: IO[bytes], wait: float) -> bool:
        """Whether `pipe` holds data or has ended, within `wait` seconds. Windows has no `poll` for pipes."""
        handle, waiting = wintypes.HANDLE(msvcrt.get_osfhandle(pipe.fileno())), wintypes.DWORD()
        deadline = time.monotonic() + wait
        while _kernel32().PeekNamedPipe(handle, None, 0, None, ctypes.byref(waiting), None) and not waiting.value:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_PAUSE)
        return True
