"""What undo has to admit, with the paths that share a reason gathered into one sentence."""

from collections.abc import Iterable

from ipy_agent.core.text import joined, size
from ipy_agent.undo.files import limits
from ipy_agent.undo.files.scope import Scope

_NAMED = 8

BEYOND_LIMITS = (
    f"Undo does not cover what is in {{}}: it looks at the nearest {limits.ENTRIES:,} files and folders, "
    f"for up to {limits.SCAN_SECONDS:g} seconds."
)
OF_PROGRAMS = "Undo does not cover {}, where other programs keep their own files."
UNREADABLE = "Undo does not cover {}, which it could not read."
SEALED = "Undo does not cover the change to {}: it leaves repositories, environments and special files alone."
TOO_LARGE = f"Undo cannot bring back what was in {{}}: files over {size(limits.COPY_BYTES)} are not copied."
NO_COPY = "Undo cannot bring back what was in {}: it had no room, time or access to make a copy."
MAYBE_REWRITTEN = "Undo has no copy of {}, which may have been rewritten with its size and date kept."
MOVED_IN = "Undo leaves {} in place: that was moved here from somewhere it does not cover."
UNRECORDED = "A step was interrupted before undo had seen what it changed in {}."

CONFLICT = "Left {} alone: changed since, in a way that cannot be merged."
NO_FOLDER = "Could not put back {}: the folder above is gone, or is now a link or a file."
CANNOT_KEEP = "Left {} alone: there is no room or access to keep what is there now for /redo."
IN_USE = "Left {} alone: this kernel has it open, and whatever it wrote next would be lost."
ONLY_COPY = "Left {} in place: it could not be moved back."
NOT_EMPTY = "Left the folder {}: it holds other files."
INTERRUPTED = "Interrupted before putting back {}."


def failure(error: OSError) -> str:
    return f"Could not put back {{}}: {error.strerror or error}."


def lost(byte_count: int) -> str:
    return TOO_LARGE if byte_count > limits.COPY_BYTES else NO_COPY


def sentences(remarks: Iterable[tuple[str, str]], scope: Scope) -> list[str]:
    """From pairs of a path and a reason."""
    groups: dict[str, set[str]] = {}
    for path, reason in remarks:
        groups.setdefault(reason, set()).add(path)
    return [reason.replace("{}", listed(paths, scope), 1) for reason, paths in groups.items()]


def listed(paths: Iterable[str], scope: Scope) -> str:
    ordered = sorted(paths, key=lambda path: (path.count("/"), path))
    names = ["the workspace" if path == scope.workspace else scope.name(path) for path in ordered[:_NAMED]]
    if len(ordered) > _NAMED:
        names.append(f"{len(ordered) - _NAMED:,} more")
    return joined(names)
