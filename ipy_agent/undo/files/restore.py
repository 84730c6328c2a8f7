"""Carrying out a plan. A path that fails is reported, and the rest go on."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from ipy_agent.undo.files import remarks
from ipy_agent.undo.files.mirror import Mirror
from ipy_agent.undo.files.plan import Edits, Plan, is_real_folder, look
from ipy_agent.undo.files.scope import parents
from ipy_agent.undo.files.state import Change, State, alike, differs, is_a, same_contents, stamp_at, stamp_of
from ipy_agent.undo.files.writing import draft_in, remove_folder, replacing, write_copy, write_in_place


def restore(edits: Edits, mirror: Mirror) -> tuple[Edits, dict[str, str]]:
    """Take `edits` back. Returns the edits that this made, and a remark for each path that was left."""
    plan = Plan(edits, mirror)
    _Restoration(plan, mirror).run()
    try:
        after, _ = look(mirror, plan.paths)
    except KeyboardInterrupt:  # The files have changed, and /redo needs to know how.
        after, _ = look(mirror, plan.paths)
    made = {path: Change(plan.now.get(path), after.get(path)) for path in plan.targets}
    return {path: [change] for path, change in made.items() if differs(*change)}, plan.left


class _Restoration:
    def __init__(self, plan: Plan, mirror: Mirror) -> None:
        self._plan, self._mirror = plan, mirror
        self._now = dict(plan.now)
        self._pending = set(plan.targets)
        self._staged: dict[str, str] = {}  # for the path that a moving file comes from, where it waits

    def run(self) -> None:
        plan = self._plan
        inward = sorted(plan.targets, key=lambda path: path.count(os.sep))
        folders = [path for path in inward if is_a("folder", plan.targets[path])]
        try:
            self._each(inward, self._unlock)
            self._each(plan.moves.values(), self._stage)
            self._each(reversed(inward), self._clear)
            self._each(folders, self._make_folder)
            self._each(sorted(inward, key=lambda path: not plan.needs_no_copy(path)), self._place)
            self._each(reversed(folders), self._set_mode)
        except KeyboardInterrupt:
            plan.left |= dict.fromkeys(self._pending - plan.left.keys(), remarks.INTERRUPTED)
        finally:
            self._unstage()

    def _each(self, paths: Iterable[str], action: Callable[[str], None]) -> None:
        for path in paths:
            if path in self._pending and path not in self._plan.left:
                try:
                    action(path)
                except OSError as error:
                    self._plan.left[path] = remarks.failure(error)

    def _check(self, path: str) -> None:
        """Planning took time, so look again just before acting."""
        if not is_real_folder(os.path.dirname(path)):
            raise OSError(errno.ENOTDIR, "the folder above is gone, or is now a link or a file")
        expected, stamp = self._now.get(path), stamp_at(path)
        if expected is None or stamp is None:
            unchanged = expected is None and stamp is None
        elif expected.kind == "file":
            unchanged = stamp.version == expected.stamp.version
        else:
            unchanged = stamp.inode == expected.stamp.inode
        if not unchanged:
            raise OSError(errno.EBUSY, "something else is there now")

    def _unlock(self, path: str) -> None:
        if (state := self._now.get(path)) and state.kind == "folder" and state.mode & 0o700 != 0o700:
            self._check(path)
            os.chmod(path, state.mode | 0o700)

    def _stage(self, path: str) -> None:
        """Step aside first, since moves may form a ring, or lead into a folder of the file's own name."""
        self._check(path)
        lasting = next(above for above in parents(path) if above not in self._plan.targets)
        self._staged[path] = draft_in(lasting)
        os.rename(path, self._staged[path])
        del self._now[path]

    def _unstage(self) -> None:
        for path, waiting in self._staged.items():
            if not os.path.lexists(waiting):
                continue
            with suppress(OSError):
                if not os.path.lexists(path) and os.path.realpath(path) == path:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.rename(waiting, path)
            self._plan.left[waiting if os.path.lexists(waiting) else path] = remarks.ONLY_COPY

    def _clear(self, path: str) -> None:
        state, target = self._now.get(path), self._plan.targets[path]
        if state and (target is None or (state.kind != target.kind and {state.kind, target.kind} - {"file", "link"})):
            self._check(path)
            if state.kind != "folder":
                os.unlink(path)
            elif not remove_folder(path):
                os.chmod(path, state.mode)
                self._plan.left[path] = remarks.NOT_EMPTY
                return
            del self._now[path]
        if target is None:
            self._pending.remove(path)

    def _make_folder(self, path: str) -> None:
        self._check(path)
        if path not in self._now and (target := self._plan.targets[path]):
            os.mkdir(path, target.mode | 0o700)

    def _set_mode(self, path: str) -> None:
        if (target := self._plan.targets[path]) and is_real_folder(path):
            os.chmod(path, target.mode)
        self._pending.remove(path)

    def _place(self, path: str) -> None:
        target = self._plan.targets[path]
        if target is None or target.kind == "folder":
            return
        twin = self._twin(path, target)
        if not (twin and (stamp := stamp_at(path)) and stamp.inode == stamp_of(os.lstat(twin)).inode):
            self._check(path)
            self._put(path, target, twin)
        if target.kind == "file":
            self._mirror.restored(stamp_of(os.lstat(path)), target)
        self._now[path] = target
        self._pending.remove(path)

    def _put(self, path: str, target: State, twin: str | None) -> None:
        now = self._now.get(path)
        same_inode = now is not None and now.stamp.inode == target.stamp.inode
        if target.kind == "link":
            with replacing(path) as draft:
                os.symlink(target.detail, draft)
        elif twin:
            with replacing(path) as draft:
                os.link(twin, draft)
            if waiting := self._staged.get(self._plan.moves.get(path, "")):
                os.unlink(waiting)
        elif origin := self._plan.moves.get(path):
            if origin not in self._staged or not os.path.lexists(self._staged[origin]):
                raise OSError(errno.EBUSY, "it could not be moved")
            os.replace(self._staged[origin], path)
            if target.kind == "file" and self._plan.now[origin].mode != target.mode:
                os.chmod(path, target.mode)
        elif now and same_contents(now, target) and (same_inode or now.stamp.links == 1):
            os.chmod(path, target.mode)
        elif now and same_inode and 0 < len(now.names) < now.stamp.links <= target.stamp.links:
            write_in_place(path, target, now)
        else:
            write_copy(path, target, now)

    def _twin(self, path: str, target: State) -> str | None:
        """Another name of the same file, which already is as it should be."""
        for name in target.names:
            if name not in self._pending and alike(self._now.get(name), target):
                return name
        return None
