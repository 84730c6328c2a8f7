"""Letting `run_python` draw random numbers, as `df.sample()` does, without moving the user's seeded streams."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ipy_agent.kernel import internals

# By module: how to read its global generator's state, in a form that can be compared, and how to set it.
_GENERATORS: dict[str, tuple[Callable[[Any], object], Callable[[Any, Any], object]]] = {
    "random": (lambda random: random.getstate(), lambda random, state: random.setstate(state)),
    "numpy.random": (
        lambda random: pickle.dumps(random.get_state(legacy=False)),
        lambda random, state: random.set_state(pickle.loads(state)),
    ),
    "torch": (
        lambda torch: torch.get_rng_state().tolist(),
        lambda torch, state: torch.set_rng_state(torch.tensor(state, dtype=torch.uint8, device="cpu")),
    ),
}


class RandomStreams:
    """Each branches off the user's, and goes on from one use to the next until the user's has moved."""

    def __init__(self, user_ns: dict[str, Any]) -> None:
        self._user_ns = user_ns
        self._branches: dict[str, tuple[object, object]] = {}  # by module: the user's state, and ours

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not internals.runs_on_another_thread(self._user_ns):  # That thread would get the same numbers twice.
                for name in _GENERATORS.keys() & sys.modules.keys():
                    stack.enter_context(self._branch(name))
            yield

    @contextmanager
    def _branch(self, name: str) -> Iterator[None]:
        module, (read, write) = sys.modules[name], _GENERATORS[name]
        try:
            users = read(module)
        except AttributeError:  # The user's own torch.py, or a module that is still being imported.
            users = None
        origin, ours = self._branches.get(name, (None, None))
        if users is not None and origin == users:
            write(module, ours)
        try:
            yield
        finally:
            if users is not None:
                self._branches[name] = users, read(module)
                write(module, users)
