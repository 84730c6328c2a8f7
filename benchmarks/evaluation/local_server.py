"""The local model, loaded once for all the kernels of a run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from benchmarks.evaluation.console import Console
from ipy_agent.providers.local.child import Child
from ipy_agent.providers.local.model import CONTEXT_WINDOW, LOAD_SECONDS
from ipy_agent.providers.local.source import parse_source
from ipy_agent.providers.local.weights import obtain


@contextmanager
def address_of(model: str) -> Iterator[dict[str, str] | None]:
    """None for a model that someone else serves."""
    provider, _, source = model.partition(":")
    if provider != "local":
        yield None
        return
    path = obtain(parse_source(source), Console())
    with closing(Child("serve.start", path=str(path), context_window=CONTEXT_WINDOW)) as server:
        yield server.result(Console(), f"Could not load {path}", LOAD_SECONDS)
