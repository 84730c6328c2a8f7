"""Runs an adapter: off the calling thread, so that a stop is prompt, and with the only retries there are."""

import math
import queue
import random
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import TICK, Event, Frontend, Notice, Waiting
from ipy_agent.core.messages import Reply
from ipy_agent.core.model import Profile, Request
from ipy_agent.providers.connection import Endpoint
from ipy_agent.providers.diagnosis import attempts_for, explain, summary
from ipy_agent.providers.failure import Failure
from ipy_agent.providers.loop_thread import LoopThread
from ipy_agent.providers.omissions import Omissions

FIRST_DELAY_SECONDS = 1.0  # doubled after each attempt
MAX_RETRY_AFTER_SECONDS = 60
_JITTER = random.SystemRandom()  # The module's own generator is the user's, who may have seeded it.

Emit = Callable[[Event], None]


class Adapter(Protocol):
    """One wire format."""

    endpoint: Endpoint

    async def stream(self, request: Request, emit: Emit) -> Reply:
        """Send the request once. Raises Failure."""

    async def close(self) -> None: ...


class RemoteModel:
    def __init__(self, adapter: Adapter, profile: Profile) -> None:
        self.profile = profile
        self._adapter = adapter
        self._omissions = Omissions(adapter.endpoint)
        self._loop: LoopThread | None = None

    def reply(self, request: Request, frontend: Frontend) -> Reply:
        attempt = 1
        while True:
            sent = self._omissions.applied_to(request)
            try:
                return replace(self._send(sent, frontend), model=self.profile.name)
            except Failure as raised:
                failure = raised
            if change := self._omissions.learn_from(failure, sent):
                frontend.show(Notice(change, "warning"))
            else:
                self._wait_to_retry(failure, attempt, frontend)
                attempt += 1
            frontend.show(Waiting())

    def close(self) -> None:
        if self._loop:
            self._loop = None
            self._close_loop()

    def _running_loop(self) -> LoopThread:
        if self._loop is None:
            self._loop = LoopThread(self._adapter.close)
            self._close_loop = weakref.finalize(self, self._loop.close)
        return self._loop

    def _send(self, request: Request, frontend: Frontend) -> Reply:
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        future = self._running_loop().submit(self._adapter.stream(request, events.put))
        try:
            future.add_done_callback(lambda _: events.put(None))
            while True:
                frontend.tick()
                try:
                    event = events.get(timeout=TICK)
                except queue.Empty:
                    continue
                if event is None:
                    break
                frontend.show(event)
        finally:
            future.cancel()
        if future.cancelled():
            raise AgentError("The model was closed while it was answering. Ask again.")
        return future.result()

    def _wait_to_retry(self, failure: Failure, attempt: int, frontend: Frontend) -> None:
        endpoint = self._adapter.endpoint
        attempts = attempts_for(failure, endpoint)
        if attempt >= attempts:
            raise explain(failure, endpoint)
        delay = failure.retry_after
        if delay is None:
            delay = FIRST_DELAY_SECONDS * 2 ** (attempt - 1) * _JITTER.uniform(0.75, 1)
        elif delay > MAX_RETRY_AFTER_SECONDS:
            raise AgentError(
                f"{summary(failure, endpoint)}. It asks for a wait of {delay:,.0f} s: try again then, "
                "or choose another model with `%agent /model`."
            )
        plan = f"Retrying in {math.ceil(delay)} s (attempt {attempt + 1} of {attempts})."
        frontend.show(Notice(f"{summary(failure, endpoint)}. {plan}", "warning"))
        frontend.show(Waiting("Waiting to retry"))
        deadline = time.monotonic() + delay
        while (left := deadline - time.monotonic()) > 0:
            frontend.tick()
            time.sleep(min(TICK, left))
