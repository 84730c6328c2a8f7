"""The one filter for everything bound for the model."""

import itertools
from dataclasses import replace
from pathlib import Path

from ipy_agent.core.messages import Message, Prompt, ToolResult
from ipy_agent.core.text import clip, encodable
from ipy_agent.safety.secrets import Secrets

RESULT_LIMIT = 30_000
SAVED_RESULTS = 20
WITHHELD = "[Only the user can see this result: it may hold data values, which are not shared.]"


class Outbound:
    """`overflow_folder` is where the whole of a long result is kept for the model to read."""

    def __init__(self, overflow_folder: Path, secrets: Secrets) -> None:
        self.secrets = secrets
        self.result_limit = RESULT_LIMIT
        self.values = True  # whether data values may go
        self._overflow_folder = overflow_folder
        self._numbers = itertools.count(1)

    def __call__(self, message: Message) -> Message:
        if isinstance(message, Prompt):
            return replace(message, text=self.text(message.text), context=self.text(message.context))
        if isinstance(message, ToolResult):
            return self.result(message)
        return message

    def result(self, result: ToolResult) -> ToolResult:
        if not self.values and result.status in ("ok", "failed"):
            result = replace(result, text=result.schema_text or WITHHELD, images=())
        # Masked first, so that a cut cannot leave half a secret.
        return replace(result, text=self._fit(self.text(result.text)), schema_text=None)

    def text(self, text: str) -> str:
        return encodable(self.secrets.masked(text))

    def question(self, text: str) -> str:
        """For an approval, which must show all that would run."""
        return encodable(self.secrets.masked(text, keep_syntax=True))

    def _fit(self, text: str) -> str:
        if len(text) <= self.result_limit:
            return text
        number = next(self._numbers)
        try:
            self._overflow_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            whole = self._overflow_folder / f"result-{number}.txt"
            whole.with_name(f"result-{number - SAVED_RESULTS}.txt").unlink(missing_ok=True)
            whole.write_text(text, "utf-8")
        except OSError:
            return clip(text, self.result_limit, "To see them, run it again and print less.")
        return clip(text, self.result_limit, f"To see them, use read_file or search_files on {whole}")
