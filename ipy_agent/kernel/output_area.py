"""A cell's outputs as a front end would build them from the kernel's messages, and as a notebook stores them."""

import sys
import threading
from typing import Any

from ipy_agent.core.text import BoundedText
from ipy_agent.kernel.shell import Shell

_MAX_OUTPUTS = 1000
_FIELDS = {
    "display_data": ("data", "metadata"),
    "execute_result": ("data", "metadata", "execution_count"),
    "error": ("ename", "evalue", "traceback"),
}


class OutputArea:
    """A cell's outputs as the user would see them. Unlike `Capture`, it keeps colours, sizes and stream names."""

    def __init__(self) -> None:
        self.version = 0  # rises with each change
        self._lock = threading.Lock()
        self._entries: list[tuple[str | None, dict[str, Any]]] = []  # each output, after its display's id
        self._dropped = 0
        self._clear_on_next = False

    def take(self, kind: str, content: dict[str, Any]) -> None:
        display_id = (content.get("transient") or {}).get("display_id")
        with self._lock:
            if kind == "clear_output":
                self._clear_on_next = True
                if not content.get("wait"):
                    self._clear_if_due()
            elif kind == "update_display_data":
                for shown_id, output in self._entries:
                    if shown_id == display_id:
                        output |= {"data": content["data"], "metadata": content.get("metadata") or {}}
            elif kind == "stream":
                self._clear_if_due()
                if not self._entries or self._entries[-1][1].get("name") != content["name"]:
                    self._add(None, {"output_type": kind, "name": content["name"], "text": BoundedText()})
                self._entries[-1][1]["text"].add(content["text"])
            elif kind in _FIELDS:
                self._clear_if_due()
                self._add(display_id, {"output_type": kind} | {name: content.get(name) for name in _FIELDS[kind]})
            else:
                return
            self.version += 1

    def outputs(self) -> list[dict[str, Any]]:
        with self._lock:
            outputs = [o | {"text": _overwritten(str(o["text"]))} if "text" in o else dict(o) for _, o in self._entries]
            if self._dropped:
                note = f"[{self._dropped:,} outputs left out]\n"
                outputs.insert(_MAX_OUTPUTS // 2, {"output_type": "stream", "name": "stderr", "text": note})
        return outputs

    def show_here(self, shell: Shell) -> None:
        """Show the outputs under the running cell."""
        for output in self.outputs():
            if "data" in output:
                shell.display_pub.publish(output["data"], output["metadata"])
            elif "text" in output:
                getattr(sys, output["name"]).write(output["text"])
            else:
                print("\n".join(output["traceback"]), file=sys.stderr)

    def _add(self, display_id: str | None, output: dict[str, Any]) -> None:
        self._entries.append((display_id, output))
        if len(self._entries) > _MAX_OUTPUTS:
            del self._entries[_MAX_OUTPUTS // 2]
            self._dropped += 1

    def _clear_if_due(self) -> None:
        if self._clear_on_next:
            self._entries, self._dropped, self._clear_on_next = [], 0, False


def _overwritten(text: str) -> str:
    """The text without what a carriage return has written over, as in a progress bar."""
    if "\r" not in text:
        return text
    lines = []
    for line in text.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown)
    return "\n".join(lines)
