"""Running code that sees the user's variables and leaves no names among them."""

import ast
import inspect
import linecache
import sys
from collections.abc import Callable
from typing import Any

from ipy_agent.core import interrupts
from ipy_agent.kernel.awaiting import run_nested
from ipy_agent.kernel.capture import Capture, CellOutput
from ipy_agent.kernel.figures import catching_figures
from ipy_agent.kernel.shell import Shell, patched, show_pages

_FILENAME = "<scratch>"
_ABSENT = object()


def run_unrecorded(
    shell: Shell,
    job: Callable[[Capture], None],
    filename: str,
    on_text: Callable[[str], None],
    namespace: dict[str, Any],
) -> list[CellOutput]:
    """The outputs of code that is no cell. A traceback starts in `filename`, and `exit()` spares the kernel."""
    capture = Capture(shell, on_text)
    with capture.active(), catching_figures(capture, close=True):
        try:
            # Magics such as %time and %%capture bind names through the shell.
            with patched(shell, "user_ns", namespace), patched(shell, "ask_exit", sys.exit), interrupts.allowed():
                job(capture)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            capture.add_error(error, lambda name: name == filename)
        show_pages(shell)
        shell.events.trigger("post_execute")  # The inline backend draws its figures now.
    return capture.outputs()


class Scratch:
    """The names that its code binds last as long as this object does, which is one turn."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._namespace: dict[str, Any] = {}
        self._own: dict[str, tuple[object, int]] = {}  # name: (value, id of the user's value that it hides)

    @property
    def names(self) -> set[str]:
        return set(self._own)

    @property
    def values(self) -> dict[str, object]:
        """The live values that `run_python` has bound in this turn."""
        return {name: value for name, (value, _) in self._own.items()}

    def run(self, code: str, on_text: Callable[[str], None]) -> list[CellOutput]:
        shell, users = self._shell, self._shell.user_ns
        own = {name: value for name, (value, hides) in self._own.items() if id(users.get(name, _ABSENT)) == hides}
        self._namespace.update({**users, "exit": sys.exit, "quit": sys.exit, **own})
        start = dict(self._namespace)
        try:
            return run_unrecorded(shell, lambda _: self._execute(code), _FILENAME, on_text, self._namespace)
        finally:
            self._own = {
                name: (value, id(users.get(name, _ABSENT)))
                for name, value in self._namespace.items()
                if name in own or value is not start.get(name, _ABSENT)
            }
            self._namespace.clear()  # Holding the user's objects would keep deleted data alive.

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
