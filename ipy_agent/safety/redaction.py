"""Taking secrets out of all that goes to the model or onto the screen, and data values out under `share = "schema"`.

`secrets.py` knows which strings are secret. This file applies that to prompts, results, events and questions.
"""

import functools
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, cast

from ipy_agent.core.events import Event, Question, TextDelta, ThinkingDelta, ToolOutput
from ipy_agent.core.messages import Prompt, ToolResult
from ipy_agent.core.text import bounded, clip, encodable
from ipy_agent.kernel.shell import Shell
from ipy_agent.safety.secrets import Secrets

RESULT_LIMIT = 30_000  # characters of one result that the model gets
SMALL_RESULT_LIMIT = 2_000  # likewise, for a small model
WITHHELD = "[Only the user can see this result: it may hold data values, which are not shared.]"
_KEPT_LONG_RESULTS = 20
_MAX_LIVE_OUTPUT = 100_000  # characters of one piece of running output. Views show far fewer.
_SHORTEST_SECRET = 6
_LONGEST_WORD = 4000
_UNFINISHED_WORD = re.compile(rf"(?<!\S)\S{{1,{_LONGEST_WORD}}}\Z")


def learn_secrets(
    secrets: Secrets, shell: Shell, workspace: Path, mentions: str = "", scratch: Mapping[str, object] | None = None
) -> None:
    """Look for new secrets in cells, variables and files. `mentions` may name further secret files."""
    secrets.learn_cells(list(shell.history_manager.input_hist_raw))
    secrets.learn_kernel(shell.user_ns)
    secrets.learn_kernel(scratch or {})
    secrets.learn_files(workspace, mentions)


def masked_text(secrets: Secrets, text: str) -> str:
    return encodable(secrets.masked(text))


class LongResults:
    """Keeps the latest over-long results as files, so that the model can read the part that was cut."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._numbers = itertools.count(1)

    def clipped(self, text: str, limit: int) -> str:
        if len(text) <= limit:
            return text
        number = next(self._numbers)
        file = self.folder / f"result-{number}.txt"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.with_name(f"result-{number - _KEPT_LONG_RESULTS}.txt").unlink(missing_ok=True)
            file.write_text(text, "utf-8")
        except OSError:
            return clip(text, limit, "To see them, run it again and print less.")
        return clip(text, limit, f"To see them, use read_file or search_files on {file}")


@dataclass(frozen=True)
class Redactor:
    """Makes prompts and results fit to send to the model."""

    secrets: Secrets
    shares_values: bool
    result_limit: int
    long_results: LongResults

    def text(self, text: str) -> str:
        return masked_text(self.secrets, text)

    def prompt(self, prompt: Prompt) -> Prompt:
        return replace(prompt, text=self.text(prompt.text), context=self.text(prompt.context))

    def result(self, result: ToolResult, schema_text: str | None) -> ToolResult:
        """The result as it may be sent. Under `schema` that is `schema_text`, or a stock note if the tool gave none."""
        if not self.shares_values and result.status in ("ok", "failed"):
            result = replace(result, text=schema_text or WITHHELD, images=())
        # Masking comes before cutting, since half a secret would not be recognised.
        return replace(result, text=self.long_results.clipped(self.text(result.text), self.result_limit))


class ScreenMask:
    """Masks secrets in what the user is shown, since a notebook's outputs are saved and passed on."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held_word = ""

    def event(self, event: Event) -> Event:
        held, self._held_word = self._held_word, ""
        if isinstance(event, TextDelta | ThinkingDelta):  # The model has been sent no secret that it could repeat.
            return event
        if isinstance(event, ToolOutput):
            # A secret may be split across two pieces of output, so the last word waits for the next piece.
            text = held + event.text
            word = _UNFINISHED_WORD.search(text, max(len(text) - _LONGEST_WORD, 0))
            if word and any(map(str.isalnum, word[0])):
                text, self._held_word = text[: word.start()], word[0]
            event = ToolOutput(bounded(text, _MAX_LIVE_OUTPUT))
        return cast(Event, masked_strings(event, functools.partial(masked_text, self._secrets)))

    def question(self, question: Question) -> Question:
        """Mask a question. An approval must show all that would run, so no mask may cover a piece of syntax."""
        return cast(
            Question, masked_strings(question, lambda text: encodable(self._secrets.masked(text, keep_syntax=True)))
        )


def masked_strings(value: Any, mask: Callable[[str], str]) -> Any:
    """Masks the strings in tuples, lists, dicts and dataclasses. Fields with `repr=False` are never shown as text."""
    if isinstance(value, str):
        return mask(value) if len(value) >= _SHORTEST_SECRET else value
    if isinstance(value, tuple | list):
        return type(value)(masked_strings(item, mask) for item in value)
    if isinstance(value, dict):
        return {key: masked_strings(item, mask) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    shown = {name: getattr(value, name) for name in _shown_fields(value.__class__)}
    changed = {name: new for name, old in shown.items() if (new := masked_strings(old, mask)) != old}
    return replace(value, **changed) if changed else value


@functools.cache
def _shown_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.repr]
