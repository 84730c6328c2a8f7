"""Keeping `clear_output()` to one cell, where the agent's cells and the turn's log share the prompt's output area."""

import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from ipy_agent.core.text import as_on_screen
from ipy_agent.kernel.shell import Shell, patched
from ipy_agent.kernel.widgets import output_widgets_in_use

# Each redraw sends all the text again, so more than this since the last clearing is printed in the usual way.
_MAX_REDRAWS = 200
_MAX_TEXT = 20_000


class SharedArea:
    """Draws a cell's outputs in displays with ids, since a front end can update one but clear only a whole area.

    After `clear_output()` the displays are reused in order, and also take printed text. Text printed earlier stays.
    """

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._publish = shell.display_pub.publish
        self._request, self._process = shell.display_pub.parent_header, os.getpid()
        self._widgets: list[str] = []
        self._ids: list[str] = []  # of our displays, from the top
        self._named: set[str] = set()  # the ids of the displays that the code named itself
        self._used = self._filled = 0  # how many of ours were drawn since the last clearing, and how many are not blank
        self._cleared = self._clear_on_next = False
        self._text, self._shown_text, self._redraws = "", "", 0  # of the last display, while it takes printed text

    @contextmanager
    def active(self) -> Iterator[None]:
        publisher = self._shell.display_pub
        replacements: list[tuple[object, str, Callable[..., Any]]] = [
            (publisher, "publish", self._display),
            (publisher, "clear_output", self._clear),
            *((stream, "write", partial(self._write, stream.write)) for stream in (sys.stdout, sys.stderr)),
        ]
        with ExitStack() as stack:
            stack.callback(self._finish)
            self._widgets = stack.enter_context(output_widgets_in_use(self._shell))
            for target, name, ours in replacements:
                stack.enter_context(patched(target, name, partial(self._choose, getattr(target, name), ours)))
            yield

    def _choose(self, usual: Callable[..., Any], ours: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        elsewhere = self._widgets or self._shell.display_pub.parent_header != self._request
        return (usual if elsewhere or os.getpid() != self._process else ours)(*args, **kwargs)

    def _clear(self, wait: bool = False) -> None:
        self._clear_on_next = wait
        if wait:
            return
        self._start_again()
        self._blank_the_rest()

    def _start_again(self) -> None:
        self._cleared, self._clear_on_next, self._used, self._redraws = True, False, 0, 0
        self._text = self._shown_text = ""
        while self._named:
            self._update(self._named.pop(), {"text/plain": ""})

    def _display(self, data: dict[str, Any], metadata: Any = None, **options: Any) -> None:
        if self._clear_on_next and not options.get("update"):
            self._start_again()
        if display_id := (options.get("transient") or {}).get("display_id"):
            if not options.get("update"):
                self._named.add(display_id)
            self._publish(data, metadata, **options)
            return
        self._show_text()
        self._text = self._shown_text = ""
        self._draw_next(data, metadata)

    def _write(self, usual: Callable[[str], int], text: str) -> int:
        if self._clear_on_next and text:
            self._start_again()
        if not self._cleared or self._redraws > _MAX_REDRAWS or len(self._text) + len(text) > _MAX_TEXT:
            self._show_text()
            self._redraws = _MAX_REDRAWS + 1
            return usual(text)
        self._text += text
        if "\n" in text or "\r" in text:
            self._show_text()
        return len(text)

    def _show_text(self) -> None:
        if self._text == self._shown_text:
            return
        is_new, self._shown_text = not self._shown_text, self._text
        self._redraws += 1
        data = {"text/plain": as_on_screen(self._text).removesuffix("\n")}
        if is_new:
            self._draw_next(data, None)
        else:
            self._update(self._ids[self._used - 1], data)

    def _draw_next(self, data: dict[str, Any], metadata: Any) -> None:
        if self._used < len(self._ids):
            self._update(self._ids[self._used], data, metadata)
        else:
            display_id = secrets.token_hex(8)
            self._publish(data, metadata, transient={"display_id": display_id})
            self._ids.append(display_id)
        self._used += 1
        self._filled = max(self._filled, self._used)

    def _blank_the_rest(self) -> None:
        for display_id in self._ids[self._used : self._filled]:
            self._update(display_id, {"text/plain": ""})
        self._filled = self._used

    def _finish(self) -> None:
        self._show_text()
        self._blank_the_rest()
        self._process = 0  # The code may have kept a reference to a patched method.

    def _update(self, display_id: str, data: dict[str, Any], metadata: Any = None) -> None:
        self._publish(data, metadata, transient={"display_id": display_id}, update=True)
