"""Running `run_python`'s scratch code, which sees the user's variables but adds no cell and no name to them."""

import ast
import builtins
import inspect
import itertools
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

_FILE_PREFIX = "<scratch"
_RUNS = itertools.count(1)
_BUILTINS = vars(builtins)
_EXITS = {"exit": sys.exit, "quit": sys.exit}


def run_unrecorded(
    shell: Shell,
    job: Callable[[Capture], None],
    filename: str,
    on_text: Callable[[str], None],
    namespace: dict[str, Any],
) -> list[CellOutput]:
    """Run `job` outside any cell, off the screen, and return its outputs. Tracebacks start at `filename`, a prefix."""
    capture = Capture(shell, lambda name: bool(filename) and name.startswith(filename), on_text)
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
        self._files: list[str] = []  # one name for each run, so that a traceback quotes an earlier run's function
        weakref.finalize(self, _forget_sources, self._files)

    @property
    def names(self) -> set[str]:
        """The names that mean something else to `run_python` than to a cell."""
        users = self._shell.user_ns
        return {name for name, value in self._still_own().items() if users.get(name, ABSENT) is not value}

    @property
    def values(self) -> dict[str, object]:
        """The live values that `run_python` has bound in this turn."""
        return {name: value for name, value in self._namespace.items() if name in self._shadowed}

    def run(self, code: str, on_text: Callable[[str], None]) -> list[CellOutput]:
        namespace, users = self._namespace, self._shell.user_ns
        with interrupts.allowed():
            compat.autoreload(self._shell)
        own = self._still_own()
        namespace.clear()
        namespace.borrowed = {name: value for name, value in users.items() if name not in own}
        namespace.update({**namespace.borrowed, **_EXITS, **own})
        del own  # So that a value which the code deletes is freed at once.
        try:
            # pickle looks for functions and classes in `__main__`, as when they go to a process pool.
            with self._random.in_use(), patched(self._shell.user_module, "__getattr__", self._find):
                return run_unrecorded(self._shell, lambda _: self._execute(code), _FILE_PREFIX, on_text, namespace)
        finally:
            borrowed, namespace.borrowed = namespace.borrowed | _EXITS, {}
            for name, value in borrowed.items():  # Holding the user's objects would keep deleted data alive.
                if namespace.get(name, ABSENT) is value:
                    del namespace[name]
            self._shadowed = {name: id(users.get(name, ABSENT)) for name in namespace}

    def _still_own(self) -> dict[str, object]:
        """A scratch name is dropped once a cell has bound that name."""
        users, shadowed = self._shell.user_ns, self._shadowed
        return {name: value for name, value in self.values.items() if id(users.get(name, ABSENT)) == shadowed[name]}

    def _find(self, name: str) -> object:
        if name not in self._namespace:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return self._namespace[name]

    def _execute(self, code: str) -> None:
        shell, filename = self._shell, f"{_FILE_PREFIX}-{next(_RUNS)}>"
        source = shell.transform_cell(code)
        self._files.append(filename)
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        tree = shell.transform_ast(ast.parse(source, filename))
        shown = tree.body if shell.ast_node_interactivity == "all" else tree.body[-1:]
        if compat.ends_in_semicolon(source):
            shown = []
        waiting: list[ast.stmt] = []
        for statement in tree.body:
            if isinstance(statement, ast.Expr) and statement in shown:
                self._evaluate(ast.Module(waiting, []), filename, "exec")
                self._show(self._evaluate(ast.Expression(statement.value), filename, "eval"))
                waiting = []
            else:
                waiting.append(statement)
        self._evaluate(ast.Module(waiting, []), filename, "exec")

    def _evaluate(self, tree: ast.Module | ast.Expression, filename: str, mode: str) -> object:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | self._shell.compile.compiler_flags  # a cell's `from __future__`
        compiled = compile(tree, filename, mode, flags, dont_inherit=True)
        value = eval(compiled, self._namespace)
        return run_nested(value) if compiled.co_flags & inspect.CO_COROUTINE else value

    def _show(self, value: object) -> None:
        if value is None:
            return
        data, metadata = self._shell.display_formatter.format(value)
        if data:
            self._shell.display_pub.publish(data, metadata)
        users = self._namespace.users
        if "_" not in _BUILTINS and ("_" not in users or compat.is_last_output(self._shell, users["_"])):
            self._namespace["_"] = value


def _forget_sources(filenames: list[str]) -> None:
    for filename in filenames:
        linecache.cache.pop(filename, None)
