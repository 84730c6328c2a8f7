"""A failed request, in one form whatever the provider and the SDK."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, Literal

MAX_QUOTED_CHARACTERS = 400
KEY_FRAGMENT = 8
CODE_FIELDS = ("type", "code", "error_code", "status")


@dataclass(eq=False)
class Failure(Exception):
    """`kind` is "error" when the provider said what was wrong. `status` is 0 if it did so in the stream."""

    kind: Literal["error", "unreachable", "silent", "broken", "unusable"]
    message: str = ""
    status: int = 0
    details: Mapping[str, Any] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def mentions(self, pattern: str) -> bool:
        inner = self.details.get("details")
        sources = [self.details, inner] if isinstance(inner, dict) else [self.details]
        codes = " ".join(str(source[name]) for source in sources for name in CODE_FIELDS if source.get(name))
        return self.kind == "error" and bool(re.search(pattern, f"{codes} {self.message}", re.IGNORECASE))

    @property
    def retry_after(self) -> float | None:
        """The seconds that the provider asks us to wait."""
        with suppress(KeyError, ValueError):
            return max(0.0, float(self.headers["retry-after-ms"]) / 1000)
        with suppress(KeyError, ValueError):
            return max(0.0, float(self.headers["retry-after"]))
        with suppress(KeyError, ValueError):
            return max(0.0, parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time())
        return None

    def quote(self, key: str) -> str:
        """The provider's words on one short line, without the key or any piece of it."""
        words = self.message[: 4 * MAX_QUOTED_CHARACTERS].split()
        text = " ".join("[key]" if _shows_key(word, key) else word for word in words).rstrip(".")
        return text if len(text) <= MAX_QUOTED_CHARACTERS else text[:MAX_QUOTED_CHARACTERS] + "…"


def _shows_key(word: str, key: str) -> bool:
    if len(key) < KEY_FRAGMENT:  # a placeholder, which would match ordinary words
        return False
    pieces = (word[start : start + KEY_FRAGMENT] for start in range(len(word) - KEY_FRAGMENT + 1))
    return any(piece in key for piece in pieces) or key[-4:] in re.findall(r"[*.…]([\w-]{4})\b", word)


def reported(body: object, status: int = 0, headers: Mapping[str, str] | None = None) -> Failure:
    """Read an error's body, which may be wrapped in a list, in "error", or in both."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    details = body if isinstance(body, dict) else {"message": body}
    message = str(details.get("message") or details.get("detail") or "")
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"  # OpenRouter keeps its upstream's words here.
    if status < 300:
        codes = (details.get("status_code"), details.get("code"))
        status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), 0)
    return Failure("error", message, status, details, headers or {})


def ended_early() -> Failure:
    return Failure("broken", "the reply ended early")


def unknown_stop(reason: object) -> Failure:
    return Failure("unusable", f"the reply stopped for an unexpected reason, {reason}")
