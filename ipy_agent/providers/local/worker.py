"""The other end of `Child`: read one order, do it, and report in lines of JSON."""

import importlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable

from ipy_agent.core.errors import AgentError
from ipy_agent.core.events import Waiting

Progress = Callable[[Waiting], None]
PARENT_CHECK_SECONDS = 0.2


def main() -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what libraries print belongs in the log

    def report(**message: object) -> None:
        print(json.dumps(message), file=reports)

    order = json.loads(sys.stdin.readline())
    if os.name == "posix":
        threading.Thread(target=_end_when_orphaned, args=(order["parent"],), daemon=True).start()
    module, function = order["job"].split(".")
    job = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    try:
        report(result=job(lambda waiting: report(progress=vars(waiting)), **order["arguments"]))
    except AgentError as error:
        report(error=str(error))
    sys.stdin.read()  # a server keeps serving until the kernel lets go
    os._exit(0)


def _end_when_orphaned(parent: int) -> None:
    """The end of stdin is not enough: a fork of the kernel may outlive it and hold the pipe open."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(0)
