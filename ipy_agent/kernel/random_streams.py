"""The global random generators, and letting `run_python` draw from them without moving the user's seeded streams."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from ipy_agent.kernel import compat


@dataclass(frozen=True)
class GlobalGenerator:
    """The generator behind a module's functions, such as `random.random`. Each callable takes that module."""

    title: str
    module: str
    instance: Callable[[Any], object]
    read: Callable[[Any], dict[str, Any]]  # its states by device ("" is the CPU), comparable with ==
    write: Callable[[Any, str, Any], object]  # one device's state


def _read_torch(torch: Any) -> dict[str, Any]:
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    states = {"": torch.get_rng_state()} | {f"cuda:{n}": torch.cuda.get_rng_state(n) for n in devices}
    return {device: bytes(state.tolist()) for device, state in states.items()}


def _write_torch(torch: Any, device: str, state: bytes) -> None:
    tensor = torch.tensor(list(state), dtype=torch.uint8, device="cpu")
    if device:
        torch.cuda.set_rng_state(tensor, device)
    else:
        torch.set_rng_state(tensor)


GENERATORS = (
    GlobalGenerator(
        "random",
        "random",
        instance=lambda random: random.shuffle.__self__,
        read=lambda random: {"": random.getstate()},
        write=lambda random, _, state: random.setstate(state),
    ),
    GlobalGenerator(
        "numpy.random",
        "numpy.random",
        instance=lambda random: random.shuffle.__self__,
        read=lambda random: {"": pickle.dumps(random.get_state(legacy=False))},
        write=lambda random, _, state: random.set_state(pickle.loads(state)),
    ),
    GlobalGenerator("torch's generator", "torch", lambda torch: torch.default_generator, _read_torch, _write_torch),
)


def global_generators() -> Iterator[object]:
    """The generator objects of the modules that are loaded."""
    for generator in GENERATORS:
        with suppress(AttributeError):
            yield generator.instance(sys.modules.get(generator.module))


class RandomStreams:
    """Private branches of the global generators. Each starts from the user's state, and again whenever that changes."""

    def __init__(self, user_ns: dict[str, Any]) -> None:
        self._user_ns = user_ns
        self._branches: dict[str, tuple[object, dict[str, Any]]] = {}  # by module: the user's states, and ours

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not compat.runs_on_another_thread(self._user_ns):  # Rewinding would repeat that thread's numbers.
                for generator in GENERATORS:
                    stack.enter_context(self._branch(generator))
            yield

    @contextmanager
    def _branch(self, generator: GlobalGenerator) -> Iterator[None]:
        module = sys.modules.get(generator.module)
        try:
            users = generator.read(module)
        except AttributeError:  # The module is not loaded, is half imported, or is the user's own torch.py.
            users = {}
        origin, ours = self._branches.get(generator.module, (None, {}))
        if origin == users:
            for device, state in ours.items():
                generator.write(module, device, state)
        try:
            yield
        finally:
            if users:
                self._branches[generator.module] = users, generator.read(module)
            for device, state in users.items():
                generator.write(module, device, state)
