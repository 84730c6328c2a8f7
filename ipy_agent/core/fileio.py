"""Files of our own and plain file handling: atomic writes, where settings and state live, and reading a .env."""

import codecs
import io
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from ipy_agent.core.errors import AgentError

DRAFT_PREFIX = ".ipy-agent-"
_MAX_SETTINGS_BYTES = 1_000_000
_WAITS = (0.02, 0.1, 0.4)  # seconds before each further try at replacing a file that is open


def may_be_locked(error: BaseException) -> bool:
    """Windows reports a file that another program has open as it does one that the user has no right to."""
    return sys.platform == "win32" and isinstance(error, PermissionError)


def cause_of(error: OSError) -> str:
    """Why a file could not be used, with no full stop."""
    if may_be_locked(error):
        return "it is open in a program such as Excel, which must close it first, or else access to it is denied"
    return error.strerror or str(error)


def is_plain_folder(path: Path) -> bool:
    """Whether `path` is a folder, and not a link to one."""
    return path.is_dir() and not path.is_symlink()


def nearest_existing(path: Path) -> Path:
    """`path`, or else the nearest folder above it that exists."""
    return next(filter(os.path.exists, (path, *path.parents)))


def is_installed(file: str) -> bool:
    """Whether the file belongs to an installed package. A folder of the user's may be called `my-packages`."""
    return bool(re.search(r"[\\/](site|dist)-packages[\\/]", file))


def package_folders() -> list[str]:
    """The folders on `sys.path` that hold installed packages."""
    return [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]


def draft_name() -> str:
    return DRAFT_PREFIX + secrets.token_hex(6)


@contextmanager
def draft_beside(path: str | Path) -> Iterator[Path]:
    """An unused name in the folder of `path`. Build the new contents there, and then rename them to `path`.

    A rename happens wholly or not at all. If the caller fails before it, what it left at the draft is removed.
    """
    draft = Path(path).with_name(draft_name())
    try:
        yield draft
    finally:
        with suppress(OSError):
            remove_path(draft)


def remove_path(path: Path) -> None:
    """Remove a file, a link, or a folder with all that is in it."""
    is_folder = is_plain_folder(path)
    if sys.platform == "win32":  # Windows removes no read-only file, and git's objects are read-only.
        for file in path.rglob("*") if is_folder else [path]:
            if not file.lstat().st_mode & stat.S_IWRITE:
                file.chmod(stat.S_IWRITE)
    if is_folder:
        shutil.rmtree(path)
    else:
        path.unlink()


def replace_file(draft: Path, path: Path) -> None:
    """Rename `draft` over `path`. On Windows a virus scanner or another reader may be in the way for a moment."""
    for wait in _WAITS if sys.platform == "win32" else ():
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(wait)
    draft.replace(path)


def write_atomically(path: Path, data: bytes, new_mode: int = 0o666) -> None:
    """Replace the contents of `path`, keeping its mode, owner and links. Parent folders are made."""
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    with draft_beside(path) as draft:
        mode = 0o600 if before else new_mode
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if before is None or _dress_as(draft, path, before):
            replace_file(draft, path)
        else:
            draft.unlink()  # Writing the draft has shown that the disk has room.
            _overwrite(path, data)


def save_as(file: Path, data: bytes, *, kind: str = "", signature: str = "") -> None:
    """Write a file that the user has named. An existing file is replaced only if it starts with `signature`."""
    real = Path(os.path.realpath(file))  # `gone/../a` does not exist, yet writing it would replace `a`.
    try:
        if real.exists() and not (signature and real.is_file() and _starts_with(real, signature.encode())):
            raise AgentError(f"{file} exists{kind and f', and is not a {kind}'}. Choose another name.")
        write_atomically(real, data)
    except OSError as error:
        raise AgentError(f"{file} cannot be written: {cause_of(error)}. Choose another name.") from None


def _starts_with(file: Path, start: bytes) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(start)) == start


def _dress_as(draft: Path, original: Path, facts: os.stat_result) -> bool:
    """Give the draft the original's attributes. False if a rename would still lose a hard link or the owner."""
    if facts.st_nlink > 1:
        return False
    ours = draft.stat()
    if (ours.st_uid, ours.st_gid) != (facts.st_uid, facts.st_gid):
        try:
            os.chown(draft, facts.st_uid, facts.st_gid)
        except PermissionError:
            return False
    shutil.copystat(original, draft)
    os.utime(draft)
    return True


def _overwrite(path: Path, data: bytes) -> None:
    def put(contents: bytes) -> None:
        with path.open("r+b") as stream:
            stream.write(contents)
            stream.truncate()

    previous = path.read_bytes()
    try:
        put(data)
    except BaseException:
        put(previous)
        raise


def settings_folder() -> Path:
    return _own_folder("XDG_CONFIG_HOME", platformdirs.user_config_path)


def state_folder() -> Path:
    """The folder for logs, the trash and undo's copies, outside any workspace."""
    return _own_folder("XDG_STATE_HOME", platformdirs.user_state_path)


def state_fault() -> str:
    """Why the state folder cannot be written, or ""."""
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=state_folder()).close()
    except OSError as error:
        return (
            f"The agent's state folder, {state_folder()}, cannot be written ({error.strerror}). It holds the trash, "
            "undo's copies and the logs. Make it writable, or start the kernel with XDG_STATE_HOME set elsewhere."
        )
    return ""


def _own_folder(variable: str, usual: Callable[..., Path]) -> Path:
    # Older versions of platformdirs ignore the variable on macOS, and elsewhere follow even a relative one.
    chosen = Path(os.environ.get(variable, ""))
    folder = chosen / "ipy_agent" if chosen.is_absolute() else usual("ipy_agent", appauthor=False)
    return Path(os.path.expanduser("~"), folder).resolve()  # noqa: PTH111  (Path's raises for a user with no home.)


class Lease:
    """A private folder that lasts as long as its kernel. Making one removes those of its `kind` that dead kernels left.

    A file lock shows that the owner is alive. A process id would not, where containers or hosts share a home folder.
    The number in `kind` is the version of this convention.
    """

    def __init__(self, parent: Path, kind: str = "files-1-") -> None:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for other in parent.glob(f"{kind}*"):
            if _abandoned(other / "lock"):
                shutil.rmtree(other, ignore_errors=True)
        self.folder = tempfile.mkdtemp(dir=parent, prefix=kind)
        lock = Path(self.folder, "lock").open("xb", 0)  # noqa: SIM115
        self.end = weakref.finalize(self, _remove, self.folder, lock, os.getpid())
        with suppress(OSError):
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(b"locked")  # Other kernels ignore an empty lock file, since it may not be locked yet.


def temporary_lease() -> Lease:
    return Lease(Path(tempfile.gettempdir()), "ipy-agent-1-")


def _abandoned(lock: Path) -> bool:
    with suppress(OSError):
        if not lock.stat().st_size:
            return False
        if sys.platform == "win32":
            lock.unlink()  # Windows refuses while the owner has it open.
        else:
            import fcntl

            with lock.open("r+b") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove(folder: str, lock: BinaryIO, process: int) -> None:
    lock.close()
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)


def dotenv_files(*folders: Path) -> list[Path]:
    """The .env files in `folders`, and those that `load_dotenv()` would find, except the one in the user's home."""
    passed = (Path.home().resolve(), *folders)
    with suppress(FileNotFoundError):
        folders += tuple(folder for folder in (Path.cwd(), *Path.cwd().parents) if folder not in passed)
    return [file for folder in folders if os.access(file := folder / ".env", os.R_OK)]


def read_dotenv(path: Path) -> dict[str, str]:
    return parse_dotenv(read_settings_file(path))


def read_settings_file(path: Path) -> str:
    """The text of a small file such as .env, or "" if it is large, missing or unreadable."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_SETTINGS_BYTES:
            return ""
        data = path.read_bytes()
    except OSError:
        return ""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, "replace")


def parse_dotenv(text: str) -> dict[str, str]:
    if not text:
        return {}
    # Unlike dotenv_values, the parser logs nothing and expands no ${NAME}, which could give one provider another's key.
    from dotenv.parser import parse_stream

    bindings = parse_stream(io.StringIO(text))
    return {line.key: line.value.strip() for line in bindings if line.key and line.value}
