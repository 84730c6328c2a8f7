"""A time limit that a busy machine does not use up."""

import time
from contextlib import suppress

import psutil

WALL_FACTOR = 4  # for what uses no processor: a sleep, or a provider that is silent
CHECK_SECONDS = 0.5
OUT_OF_TIME = "Stopped at the time limit."


class OutOfTime(Exception):
    pass


class Limit:
    """Counts the processor time of all our children: the kernel, what it starts, and the local model."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._started = self._checked = time.monotonic()
        self._before = _processor_seconds()
        self._latest = dict(self._before)

    def used(self) -> float:
        self._latest |= _processor_seconds()
        return sum(self._latest.values()) - sum(self._before.values())

    def check(self) -> None:
        if (now := time.monotonic()) - self._checked < CHECK_SECONDS:
            return
        self._checked = now
        if self.used() > self._seconds or now - self._started > self._seconds * WALL_FACTOR:
            raise OutOfTime


def _processor_seconds() -> dict[int, float]:
    seconds = {}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds[child.pid] = sum(child.cpu_times()[:2])
    return seconds
