"""The accidents that no mode and no answer allows."""

import os
import re
from pathlib import Path

from ipy_agent.safety.commands.files import Use
from ipy_agent.safety.commands.reading import Reading
from ipy_agent.safety.commands.words import Call, literal, located
from ipy_agent.safety.paths import resolve

_AS_ANOTHER_USER = re.compile(r"sudo|sudoedit|su|doas|pkexec|run0|runuser")
_STOPS = re.compile(r"shutdown|reboot|halt|poweroff|kexec")
_FORMATS = re.compile(r"mkfs(\..+)?|mke2fs|mkswap|mkdosfs|mkntfs|newfs(_.+)?|wipefs|blkdiscard")
_PARTITIONS = re.compile(r"[cs]?fdisk|s?gdisk|parted")
_SYSTEM = "bin boot dev etc home lib lib64 opt root sbin srv usr var usr/bin usr/lib Applications Library System Users"
_HARMLESS_DEVICE = re.compile(r"/dev/(null|zero|full|u?random|std(in|out|err)|tty|(fd|pts)/.*)")
_NO_DEVICE = re.compile(r"/dev/(shm|tcp|udp)(/.*)?")
_EVERYTHING = re.compile(r"(/+(\*+|\?\*|\.\*|\.\[[!^]\.\]\*|\.\?\?\*|\*\.\*))+/*$")


def ruin_in(reading: Reading) -> str:
    """What the commands would do, completing "it would …", or ""."""
    if reading.fork_bomb:
        return "start processes without end"
    return next(filter(None, [*map(_of_call, reading.calls), *map(_of_use, reading.uses)]), "")


def is_harmless_device(path: Path) -> bool:
    return bool(_HARMLESS_DEVICE.fullmatch(os.path.normpath(path)))


def _of_call(call: Call) -> str:
    program, operands = call.program, call.operands()
    if _AS_ANOTHER_USER.fullmatch(program):
        return "run with another user's rights"
    if (
        _STOPS.fullmatch(program)
        or (program in ("systemctl", "loginctl") and any(map(_STOPS.fullmatch, operands)))
        or (program in ("init", "telinit") and operands in (["0"], ["6"]))
    ):
        return "stop or restart the machine"
    if (
        _FORMATS.fullmatch(program)
        or (_PARTITIONS.fullmatch(program) and not call.has("-l --list"))
        or (program == "diskutil" and re.match("(?i)erase|zero|partition|reformat|secure", "".join(operands)))
    ):
        return "format or partition a disk"
    if program == "killall5" or (program == "kill" and "-1" in call.arguments[1:]):
        return "end every process of the user's"
    return ""


def _of_use(use: Use) -> str:
    if use.how in ("name", "read"):
        return ""
    spread = _EVERYTHING.sub("/", use.word if use.word.startswith("/") else f"./{use.word}")
    emptied = located(literal(spread), use.folder) if _EVERYTHING.search(f"/{use.word}") else None
    if emptied and (use.how == "remove" or use.recursive) and _is_vital(resolve(emptied), use):
        return f"{_verb(use)} everything in {resolve(emptied)}"
    for named, path in use.paths():
        if use.recursive and use.how != "overwrite" and _is_vital(path, use):
            return f"{_verb(use)} all of {path}"
        if _is_device(path) and (use.how == "remove" or not any(map(is_harmless_device, (named, path)))):
            return f"write to the device {path}"
    return ""


def _verb(use: Use) -> str:
    return "remove" if use.how == "remove" else "change"


def _is_vital(path: Path, use: Use) -> bool:
    home = resolve(Path.home())
    if path == home:
        return use.how == "remove"  # Mending the permissions of one's own files is no ruin.
    return home.is_relative_to(path) or str(path)[1:] in _SYSTEM.split() or path in map(resolve, ["/etc", "/var"])


def _is_device(path: Path) -> bool:
    return (str(path).startswith("/dev/") and not _NO_DEVICE.fullmatch(str(path))) or path.name == "sysrq-trigger"
