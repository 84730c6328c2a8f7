"""The chat's input line: editing, completion, and a history that holds no secret."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings

from ipy_agent.core.fileio import state_folder
from ipy_agent.safety.modes import MODES
from ipy_agent.session import Session
from ipy_agent.slash_commands import COMMANDS, without_key

MAX_ENTRY = 10_000
MAX_FILE_BYTES = 1_000_000


def line_reader(session: Session) -> Callable[[], str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    editor: PromptSession[str] = PromptSession(
        [("bold ansicyan", "› ")],
        history=PrivateHistory(session.mask, lasting=session.settings.log_conversations),
        completer=_Commands(),
        key_bindings=keys,
        prompt_continuation="  ",
        erase_when_done=True,  # It comes back in a box, with any key hidden.
        reserve_space_for_menu=4,
    )
    return editor.prompt


def without_secrets(text: str, mask: Callable[[str], str]) -> str:
    before, command, _ = without_key(text.removeprefix("%agent ")).partition("/setkey")
    return mask(before) + command


class PrivateHistory(FileHistory):
    """prompt_toolkit's own format. A state folder that cannot be written costs only the history."""

    def __init__(self, mask: Callable[[str], str], *, lasting: bool) -> None:
        self._file, self._mask, self._lasting = state_folder() / "chat-history-1", mask, lasting
        super().__init__(self._file)

    def append_string(self, string: str) -> None:
        super().append_string(without_secrets(string, self._mask))

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return []

    def store_string(self, string: str) -> None:
        if not self._lasting or len(string) > MAX_ENTRY:
            return
        with suppress(OSError, UnicodeError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(self._file, os.O_CREAT | os.O_WRONLY, 0o600))
            if self._file.stat().st_size > MAX_FILE_BYTES:
                self._file.write_bytes(self._file.read_bytes()[-MAX_FILE_BYTES // 2 :].partition(b"\n\n")[2])
            super().store_string(string)


class _Commands(Completer):
    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        command, space, word = document.text_before_cursor.partition(" ")
        if command == "/mode" and space:
            offers = {name: mode.meaning for name, mode in MODES.items()}
        elif command.startswith("/") and not space:
            offers, word = {f"/{name}": known.help for name, known in COMMANDS.items() if name != "panel"}, command
        else:
            return []
        return [
            Completion(name, -len(word), display_meta=about) for name, about in offers.items() if name.startswith(word)
        ]
