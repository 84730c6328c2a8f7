"""Reading a .env file without acting on it."""

import codecs
import io
from pathlib import Path

MAX_BYTES = 1_000_000


def read_dotenv(path: Path) -> dict[str, str]:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return {}
        data = path.read_bytes()
    except OSError:
        return {}
    # The bare parser logs nothing and expands no ${NAME}, which could pass one provider's key to another.
    from dotenv.parser import parse_stream

    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    bindings = parse_stream(io.StringIO(data.decode(encoding, "replace")))
    return {line.key: line.value.strip() for line in bindings if line.key and line.value}
