"""Running code that sees the user's variables and leaves no names among them."""

import ast
import builtins
import inspect
import linecache
import sys
import weakref
from collections.abc import Callable
from typing import Any

from ipy_agent.core import interrupts
from ipy_agent.kernel import compat
from ipy_agent.kernel.capture import Capture, CellOutput, catching_figures, keeping_backend
from ipy_agent.kernel.execute import run_nested
from ipy_agent.kernel.random_streams import RandomStreams
from ipy_agent.kernel.shell import Shell, keeping_interrupts, patched, show_pages, without_pdb

_FILENAME = "<scratch>"
_ABSENT = object()
_BUILTINS = vars(builtins)
_EXITS = {"exit": sys.exit, "quit": sys.exit}


def run_unrecorded(
    shell: Shell,
    job: Callable[[Capture], None],
    filename: str,
    on_text: Callable[[str], None],
    namespace: dict[str, Any],
) -> list[CellOutput]:
    """The outputs of code that is no cell. A traceback starts in `filename`, and `exit()` spares the kernel."""
    capture = Capture(shell, lambda name: name == filename, on_text)
    with capture.active(), without_pdb(shell), keeping_backend(shell), catching_figures(capture, close=True):
        try:
            with (
                patched(shell, "user_ns", namespace),  # Magics such as %time and %%capture bind names through it.
                patched(shell, "ask_exit", sys.exit),
                patched(shell, "set_next_input", lambda text, replace=False: print(text)),  # as for %load
                keeping_interrupts(shell),
                interrupts.allowed(),
            ):
                job(capture)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            capture.add_error(error)
        show_pages(shell)
        shell.events.trigger("post_execute")  # The inline backend draws its figures now.
    return capture.outputs()


class _Namespace(dict[str, Any]):
    """Scratch code's globals: its own names, over the user's variables as they are at that moment.

    While code runs the dictionary also holds a copy of those, for whatever lists it, as `%who` and `df.query` do.
    """

    __slots__ = ("borrowed", "users")

    def __init__(self, users: dict[str, Any]) -> None:
        self.users = users
        self.borrowed: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        value = self.get(name, _ABSENT)
        if value is self.borrowed.get(name, _ABSENT):  # One of the user's functions or threads may have set it since.
            value = self.users.get(name, _ABSENT)
        return _BUILTINS[name] if value is _ABSENT else value  # A KeyError for each `len` would be far slower.


class Scratch:
    """The names that its code binds last as long as this object does, which is one turn."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._namespace = _Namespace(shell.user_ns)
        self._random = RandomStreams(shell.user_ns)
        self._hides: dict[str, int] = {}  # for each of its own names, the id of the user's value
        weakref.finalize(self, self._namespace.clear)  # Its functions refer to it, and would wait for a collection.

    @property
    def names(self) -> set[str]:
        return set(self._hides)

    @property
    def values(self) -> dict[str, object]:
        """The live values that `run_python` has bound in this turn."""
        return {name: value for name, value in self._namespace.items() if name in self._hides}

    def run(self, code: str, on_text: Callable[[str], None]) -> list[CellOutput]:
        namespace, users = self._namespace, self._shell.user_ns
        with interrupts.allowed():
            compat.autoreload(self._shell)
        # A name that the user or a cell has bound since is theirs again.
        own = {name: value for name, value in self.values.items() if id(users.get(name, _ABSENT)) == self._hides[name]}
        namespace.clear()
        namespace.borrowed = {name: value for name, value in users.items() if name not in own}
        namespace.update({**namespace.borrowed, **_EXITS, **own})
        del own  # What the code lets go of must be freed at once.
        try:
            with self._random.in_use():
                return run_unrecorded(self._shell, lambda _: self._execute(code), _FILENAME, on_text, namespace)
        finally:
            borrowed, namespace.borrowed = namespace.borrowed | _EXITS, {}
            for name, value in borrowed.items():  # Holding the user's objects would keep deleted data alive.
                if namespace.get(name, _ABSENT) is value:
                    del namespace[name]
            self._hides = {name: id(users.get(name, _ABSENT)) for name in namespace}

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
