"""Running `run_python`'s scratch code, which sees the user's variables but adds no cell and no name to them."""

import ast
import builtins
import inspect
import linecache
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ipy_agent.core import interrupts
from ipy_agent.core.introspection import ABSENT
from ipy_agent.kernel import compat
from ipy_agent.kernel.capture import Capture, CellOutput, catching_figures
from ipy_agent.kernel.execute import run_nested, show_pages, unattended
from ipy_agent.kernel.random_streams import RandomStreams
from ipy_agent.kernel.shell import Shell, patched

_FILENAME = "<scratch>"
_BUILTINS = vars(builtins)
_EXITS = {"exit": sys.exit, "quit": sys.exit}


def run_unrecorded(
    shell: Shell,
    job: Callable[[Capture], None],
    filename: str,
    on_text: Callable[[str], None],
    namespace: dict[str, Any],
) -> list[CellOutput]:
    """Run `job` outside any cell, off the screen, and return its outputs. A traceback starts in `filename`."""
    capture = Capture(shell, lambda name: name == filename, on_text)
    with (
        capture.active(),
        unattended(shell, lambda text, replace=False: print(text)),
        _keeping_backend(shell),
        catching_figures(capture, close=True),
    ):
        try:
            # Magics such as %time and %%capture bind names through `user_ns`.
            with patched(shell, "user_ns", namespace), interrupts.allowed():
                job(capture)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            capture.add_error(error)
        show_pages(shell)
        shell.events.trigger("post_execute")  # The inline backend draws its figures now.
    return capture.outputs()


@contextmanager
def _keeping_backend(shell: Shell) -> Iterator[None]:
    """Take back a `matplotlib.use("Agg")` or a `%matplotlib`, which would silently stop the user's plots."""
    before, hooks = compat.matplotlib_backend(), list(shell.events.callbacks["post_execute"])
    try:
        yield
    finally:
        if before and compat.matplotlib_backend() != before:
            sys.modules["matplotlib"].rcParams["backend"] = before
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                with suppress(ImportError):  # A broken backend is reported by the user's next plot.
                    pyplot.switch_backend(before)
            for hook in hooks:  # `%matplotlib` removes the hook that draws inline figures.
                shell.events.register("post_execute", hook)


class _Namespace(dict[str, Any]):
    """Scratch code's globals: its own names first, then the user's variables as they are at that moment.

    While code runs, the dictionary also holds the user's variables (`borrowed`), because `%who` and `df.query` list it.
    """

    __slots__ = ("borrowed", "users")

    def __init__(self, users: dict[str, Any]) -> None:
        self.users = users
        self.borrowed: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        value = self.get(name, ABSENT)
        if value is self.borrowed.get(name, ABSENT):  # One of the user's functions or threads may have set it since.
            value = self.users.get(name, ABSENT)
        return _BUILTINS[name] if value is ABSENT else value  # Quicker than raising KeyError for each built-in.


class Scratch:
    """Runs one turn's scratch code. The names that the code binds last as long as this object."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._namespace = _Namespace(shell.user_ns)
        self._random = RandomStreams(shell.user_ns)
        self._shadowed: dict[str, int] = {}  # for each scratch name, the id of the user's value of that name
        # Scratch functions and their globals form a cycle, which would hold data until the next garbage collection.
        weakref.finalize(self, self._namespace.clear)

    @property
    def names(self) -> set[str]:
        return set(self._shadowed)

    @property
    def values(self) -> dict[str, object]:
        """The live values that `run_python` has bound in this turn."""
        return {name: value for name, value in self._namespace.items() if name in self._shadowed}

    def run(self, code: str, on_text: Callable[[str], None]) -> list[CellOutput]:
        namespace, users = self._namespace, self._shell.user_ns
        with interrupts.allowed():
            compat.autoreload(self._shell)
        # A scratch name is dropped once a cell has bound that name.
        own = {
            name: value for name, value in self.values.items() if id(users.get(name, ABSENT)) == self._shadowed[name]
        }
        namespace.clear()
        namespace.borrowed = {name: value for name, value in users.items() if name not in own}
        namespace.update({**namespace.borrowed, **_EXITS, **own})
        del own  # So that a value which the code deletes is freed at once.
        try:
            with self._random.in_use():
                return run_unrecorded(self._shell, lambda _: self._execute(code), _FILENAME, on_text, namespace)
        finally:
            borrowed, namespace.borrowed = namespace.borrowed | _EXITS, {}
            for name, value in borrowed.items():  # Holding the user's objects would keep deleted data alive.
                if namespace.get(name, ABSENT) is value:
                    del namespace[name]
            self._shadowed = {name: id(users.get(name, ABSENT)) for name in namespace}

    def _execute(self, code: str) -> None:
        source = self._shell.transform_cell(code)
        linecache.cache[_FILENAME] = (len(source), None, source.splitlines(keepends=True), _FILENAME)
        tree = ast.parse(source, _FILENAME)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            self._evaluate(tree, "exec")
            return
        self._evaluate(ast.Module(tree.body[:-1], []), "exec")
        value = self._evaluate(ast.Expression(last.value), "eval")
        if value is not None:
            data, metadata = self._shell.display_formatter.format(value)
            if data:
                self._shell.display_pub.publish(data, metadata)

    def _evaluate(self, tree: ast.Module | ast.Expression, mode: str) -> object:
        compiled = compile(tree, _FILENAME, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(compiled, self._namespace)
        return run_nested(value) if compiled.co_flags & inspect.CO_COROUTINE else value
