"""Reading a .env file without acting on it."""

import codecs
import io
import os
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 1_000_000


def dotenv_files(*folders: Path) -> list[Path]:
    """Those in `folders`, and those that `load_dotenv()` would find, except the one in the user's home."""
    passed = (Path.home().resolve(), *folders)
    with suppress(FileNotFoundError):
        folders += tuple(folder for folder in (Path.cwd(), *Path.cwd().parents) if folder not in passed)
    return [file for folder in folders if os.access(file := folder / ".env", os.R_OK)]


def read_dotenv(path: Path) -> dict[str, str]:
    return parse_dotenv(read_settings_file(path))


def read_settings_file(path: Path) -> str:
    """Empty for anything but a small file that can be read."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return ""
        data = path.read_bytes()
    except OSError:
        return ""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, "replace")


def parse_dotenv(text: str) -> dict[str, str]:
    if not text:
        return {}
    # The bare parser logs nothing and expands no ${NAME}, which could pass one provider's key to another.
    from dotenv.parser import parse_stream

    bindings = parse_stream(io.StringIO(text))
    return {line.key: line.value.strip() for line in bindings if line.key and line.value}
