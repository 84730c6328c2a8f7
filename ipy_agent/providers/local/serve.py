"""llama.cpp's server, closed to everyone but the kernel that started it. Runs in a child process."""

import os
import secrets

import xllamacpp  # type: ignore[import-untyped]

from ipy_agent.core.errors import AgentError
from ipy_agent.providers.local.worker import Progress

MAX_DEFAULT_THREADS = 16
LOG_ERRORS_ONLY = 1
_running: list[object] = []  # a server stops when its last reference goes


def start(progress: Progress, path: str, context_window: int) -> dict[str, str]:
    key = secrets.token_urlsafe(32)
    options = xllamacpp.CommonParams()
    options.model.path = path
    options.hostnames, options.port = ["127.0.0.1"], 0
    options.api_keys = [key]
    options.cors_origins, options.cors_origins_explicit = "http://127.0.0.1", True  # not "*"
    options.ui = options.endpoint_slots = False
    options.offline = True
    options.verbosity = LOG_ERRORS_ONLY
    options.n_ctx, options.n_parallel = context_window, 1
    options.n_batch = options.n_ubatch = 256  # an abandoned request is noticed only between batches
    options.cache_ram_mib = 512  # saved prompts may otherwise grow to 8 GiB
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = thread_count()
    server = xllamacpp.Server(options)
    _running.append(server)
    return {"url": server.listening_address, "key": key}


def thread_count() -> int:
    if chosen := os.environ.get("IPY_AGENT_LOCAL_THREADS"):
        if not chosen.isdecimal() or not 1 <= int(chosen) <= 512:
            raise AgentError(f"IPY_AGENT_LOCAL_THREADS is {chosen!r}. Set it to a number from 1 to 512.")
        return int(chosen)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # On a larger machine half of them are usually hyperthreads or slow cores, which hold the rest back.
    return min(cpus, max(4, cpus // 2), MAX_DEFAULT_THREADS)
