"""Telling before an action whether undo could take it back. This only looks."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from ipy_agent.core.text import size
from ipy_agent.undo.files import limits, remarks
from ipy_agent.undo.files.listing import Listing, hidden_by
from ipy_agent.undo.files.mirror import Mirror
from ipy_agent.undo.files.scope import NOISE, REPOSITORIES, Scope, in_repository, located
from ipy_agent.undo.files.state import Stamp
from ipy_agent.undo.files.store import on_disk
from ipy_agent.undo.files.system import is_local, locked_here

_OUTSIDE = "Undo does not cover {}, outside the workspace."
_NOT_COVERED = "Undo does not cover {}."
_NO_COPY = "Undo has no room or access to keep a copy of {}."
_LARGE = f"Undo keeps no copy of {{}} (over {size(limits.COPY_BYTES)}): "
_NOT_OVERWRITING = _LARGE + "overwriting cannot be undone, though a deletion or a move can."
_NOTHING = _LARGE + "overwriting or deleting cannot be undone."


def foresee(paths: Sequence[Path], mirror: Mirror, scope: Scope, by_file_tool: bool) -> str:
    places = {form for path in paths for form in (located(path), os.path.realpath(path))}
    places = {place for place in places if NOISE.isdisjoint(place.split(os.sep))}
    doubts = [(place, _NOT_COVERED) for place in places if in_repository(place) or scope.ignores(place)]
    # Making a new file, or writing to a device such as /dev/null, loses nothing.
    places = {place for place in places - dict(doubts).keys() if os.path.isfile(place) or os.path.isdir(place)}
    if places:
        doubts += _doubts(places, mirror, scope, by_file_tool)
    return " ".join(remarks.sentences(doubts, scope))


def _doubts(places: set[str], mirror: Mirror, scope: Scope, by_file_tool: bool) -> Iterator[tuple[str, str]]:
    listing = Listing()
    if by_file_tool:
        listing.add(places)
        listing.sealed |= {place for place in places if os.path.basename(place) in REPOSITORIES}
        roots = [place for place in places - listing.sealed if os.path.isdir(place) and not os.path.islink(place)]
    else:
        yield from ((place, _OUTSIDE) for place in places if not scope.holds(place))
        places = set(filter(scope.holds, places))
        roots = [scope.workspace] if places else []
    listing.walk(roots, scope, lambda: None)
    spots = listing.blind_spots()
    yield from ((spot, _NOT_COVERED) for spot in spots if hidden_by(places, spot))
    yield from ((p, _NOT_COVERED) for p in places if p not in listing.stamps and hidden_by(spots, p))
    files = {path: stamp for path, stamp in listing.stamps.items() if stat.S_ISREG(stamp.mode)}
    room = mirror.store.budget() if by_file_tool else mirror.allowance
    copied = _would_be_copied(files, mirror, room, scanned=not by_file_tool)
    at_risk = {path: stamp for path, stamp in files.items() if hidden_by(places, path)}
    at_risk = {path: stamp for path, stamp in at_risk.items() if path not in copied or not os.access(path, os.R_OK)}
    large = [path for path, stamp in files.items() if stamp.size > limits.COPY_BYTES]
    held = set(large[: mirror.store.holds_to_spare()])
    fits = sum(stamp.size for stamp in at_risk.values()) <= mirror.allowance
    for path, stamp in at_risk.items():
        if stamp.size <= limits.COPY_BYTES:
            yield path, _NO_COPY
        else:
            yield path, _NOT_OVERWRITING if fits and path in held and is_local(stamp.device) else _NOTHING


def _would_be_copied(files: dict[str, Stamp], mirror: Mirror, room: int, *, scanned: bool) -> set[str]:
    copied, waiting, locked = set(), [], locked_here()
    for path, stamp in files.items():
        known = mirror.last.get(path)
        if known and known.stamp == stamp and (known.source or scanned):
            if known.source:  # One that the last scan had to pass over is not promised.
                copied.add(path)
                room -= on_disk(stamp.size)
        elif stamp.size <= limits.COPY_BYTES and stamp.number not in locked:
            waiting.append(path)
    room = min(room, mirror.store.free_disk())
    for path in sorted(waiting, key=lambda path: files[path].size > limits.SMALL_BYTES):
        if (cost := on_disk(files[path].size)) <= room:
            copied.add(path)
            room -= cost
    return copied
