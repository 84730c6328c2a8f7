"""How much more memory this kernel can use."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# For each version of cgroups: the limit, the use, and the part of that use which is cache and can be dropped.
_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("memory.max", "memory.current", "inactive_file")
_NO_LIMIT = 2**62  # Version 1 writes "none" as a huge number.


def free_memory() -> int:
    """The bytes that are left: the least under the limits of the machine, the container and the process."""
    import psutil

    room = [psutil.virtual_memory().available, *cgroup_room(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]
    if sys.platform != "win32":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            room.append(limit - psutil.Process().memory_info().vms)
    return max(min(room), 0)


def cgroup_room(membership: Path, mount: Path) -> Iterator[int]:
    """The bytes left under the limit of our control group, and under that of each group above it."""
    try:
        lines = membership.read_text("utf-8", "surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, (limit, used, cache) = (mount / "memory", _V1) if controllers else (mount, _V2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (root / level for level in (group, *group.parents)):
            try:
                if (most := int((folder / limit).read_bytes())) > _NO_LIMIT:
                    continue
                room = most - int((folder / used).read_bytes())
            except (OSError, ValueError):  # A container sees only its own level, and "max" is no limit.
                continue
            yield room + _statistic(folder / "memory.stat", cache)


def _statistic(file: Path, name: str) -> int:
    try:
        return int(dict(line.split() for line in file.read_text("ascii").splitlines()).get(name, 0))
    except OSError:
        return 0
