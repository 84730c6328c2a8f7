"""Cells that Run All sent to the kernel before the agent changed them must not run their old source."""

from collections.abc import Iterable

from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import find_shell

_MAX_REMEMBERED = 10_000
_replacements: dict[str, str] = {}  # by the id of the waiting request


def supersede(requests: Iterable[str], source: str) -> None:
    """Have these requests run `source` instead; with "" they do nothing."""
    for request in requests:
        _replacements[request] = source
    while len(_replacements) > _MAX_REMEMBERED:
        del _replacements[next(iter(_replacements))]


def any_will_run(requests: Iterable[str]) -> bool:
    return any(_replacements.get(request) != "" for request in requests)


def current_source(lines: list[str]) -> list[str]:
    """An input transformer. Magics such as %%time send parts of a cell through it too."""
    if not _replacements:
        return lines
    request = compat.running_request(find_shell())
    source = _replacements.get(request.get("header", {}).get("msg_id"))
    if source is None or "".join(lines).strip() != request["content"]["code"].strip():
        return lines
    return f"{source}\n".splitlines(keepends=True)
