"""What undo cannot do for files: the warning before such a step, and the reasons in the report afterwards."""

import os
from collections.abc import Iterable, Iterator

from ipy_agent.core.fileio import cause_of, state_fault
from ipy_agent.core.text import joined, size
from ipy_agent.undo.files import snapshot
from ipy_agent.undo.files.filesystem import is_real_folder, within
from ipy_agent.undo.files.named_paths import NamedPaths
from ipy_agent.undo.files.snapshot import Listing, Mirror, Workspace, copyable, in_repository, is_noise

_MAX_NAMED = 8

# Each reason is a sentence with `{}` where `sentences` puts the paths that it applies to.
BEYOND_LIMITS = (
    f"Undo does not cover what is in {{}}: it looks at {snapshot.ENTRIES:,} files and folders, "
    f"for up to {snapshot.SCAN_SECONDS:g} seconds."
)
APP_FOLDERS = "Undo does not cover {}, where other programs keep their own files."
UNREADABLE = "Undo does not cover {}, which it could not read."
OPAQUE = "Undo does not cover the change to {}: it leaves repositories, environments and special files alone."
MAYBE_REWRITTEN = "Undo has no copy of {}, which may have been rewritten with its size and date kept."
UNRECORDED = "A step was interrupted before undo had seen what it changed in {}."
SAVED_BY_USER = "Left {} alone: you saved it in Jupyter while the agent worked."

CONFLICT = "Left {} alone: changed since, in a way that cannot be merged."
TOO_LARGE_TO_MERGE = f"Left {{}} alone: changed since, and undo merges no file over {size(snapshot.TEXT_BYTES)}."
OCCUPIED = "Left {} alone: something else is there now."
NO_FOLDER = "Could not put back {}: the folder above is gone, or is now a link or a file."
NOT_IN_TRASH = "Could not put back {}: it is no longer in the trash."
TOO_LARGE_FOR_TRASH = "Left {} alone: it is too large to copy to the trash, which is on another file system."
ONLY_COPY = "Left {} in place: it could not be moved back."
NOT_EMPTY = "Left the folder {}: it holds other files."
STILL_MAPPED = "The file {} is back, but an array that is mapped from it still shows the agent's values. Map it again."
UNLINKED = "The contents of {} are back, but as a separate file: undo could not find its other hard link."
INTERRUPTED = "Interrupted before putting back {}."


def in_use(holder: str) -> str:
    return f"Left {{}} alone: it was open in {holder}, which could lose what it writes or reads next."


def failure(error: OSError) -> str:
    return f"Could not put back {{}}: {cause_of(error)}. {state_fault()}".rstrip()


def lost(byte_count: int) -> str:
    if byte_count > snapshot.COPY_BYTES:
        return f"Undo cannot bring back what was in {{}}: it made no copy, at over {size(snapshot.COPY_BYTES)}."
    return "Undo cannot bring back what was in {}: it had no room, time or access to make a copy."


def sentences(reasons: Iterable[tuple[str, str]], workspace: Workspace) -> list[str]:
    """Turn pairs of a path and a reason into one sentence for each reason, which names all of its paths."""
    groups: dict[str, set[str]] = {}
    for path, reason in reasons:
        groups.setdefault(reason, set()).add(path)
    return [reason.replace("{}", _listed(paths, workspace), 1) for reason, paths in groups.items()]


def _listed(paths: set[str], workspace: Workspace) -> str:
    ordered = sorted(paths, key=lambda path: (path.count(os.sep), path))
    names = ["the workspace" if path == workspace.root else workspace.name(path) for path in ordered[:_MAX_NAMED]]
    if len(ordered) > _MAX_NAMED:
        names.append(f"{len(ordered) - _MAX_NAMED:,} more")
    return joined(names)


def before_step(named: NamedPaths, mirror: Mirror, workspace: Workspace) -> str:
    """The warning for a step that will overwrite or remove what undo could not restore, or "". This only looks."""
    # Making a new file, or writing to a device such as /dev/null, loses nothing.
    paths = {path for path in named.overwritten if not is_noise(path) and (os.path.isfile(path) or os.path.isdir(path))}
    reasons = list(_unrecoverable(paths, mirror, workspace))
    if not named.complete:  # A file tool's path has had its own question, but what code writes has not.
        reasons += [(path, "This changes {}, outside the workspace.") for path in paths if not workspace.holds(path)]
    return " ".join(sentences(reasons, workspace))


def _unrecoverable(paths: set[str], mirror: Mirror, workspace: Workspace) -> Iterator[tuple[str, str]]:
    covered = {path for path in paths if not (in_repository(path) or workspace.ignores(path))}
    listing = Listing()
    listing.add(covered)
    listing.walk(filter(is_real_folder, covered - listing.opaque.keys()), workspace, lambda: None)
    for path in (paths - covered) | {spot for spot in listing.blind_spots() if within(covered, spot)}:
        yield path, "Undo does not cover {}."
    copies = mirror.copies_of(listing.stamps)
    missing = {path: stamp for path, stamp in listing.files().items() if path not in copies}
    copied = copyable(missing, min(mirror.allowance, mirror.store.free_disk())) if missing else {}
    for path in missing:
        if path not in copied or not os.access(path, os.R_OK):
            yield path, "Undo has no room or access to keep a copy of {}, so this may not be undone."
