"""Run All sends every cell to the kernel at once. If the agent then edits one, its old source must not run."""

from collections.abc import Iterable

from ipy_agent.kernel import compat
from ipy_agent.kernel.shell import find_shell

_MAX_REMEMBERED = 10_000
_replacements: dict[str, str] = {}  # by the id of the waiting request


def supersede(requests: Iterable[str], source: str) -> None:
    """Have these waiting requests run `source` instead of their own. With "" they do nothing."""
    for request in requests:
        _replacements[request] = source
    while len(_replacements) > _MAX_REMEMBERED:
        del _replacements[next(iter(_replacements))]


def any_will_run(requests: Iterable[str]) -> bool:
    return any(_replacements.get(request) != "" for request in requests)


def current_source(lines: list[str]) -> list[str]:
    """An input transformer. Magics such as %%time send parts of a cell through it too, and those stay as they are."""
    if not _replacements:
        return lines
    request = compat.running_request(find_shell())
    source = _replacements.get(request.get("header", {}).get("msg_id"))
    if source is None or "".join(lines).strip() != request["content"]["code"].strip():
        return lines
    return f"{source}\n".splitlines(keepends=True)
