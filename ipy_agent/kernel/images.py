"""Making a picture fit to send. It stays in the history for good, so it must suit every provider."""

import base64
import io
import struct
from importlib.util import find_spec
from typing import cast

from ipy_agent.core.errors import ToolError
from ipy_agent.core.messages import Image

MAX_SIDE = 1568
MAX_BYTES = 1_000_000
MAX_PIXELS = 100_000_000
_PNG = b"\x89PNG\r\n\x1a\n"


def prepare(data: bytes) -> Image:
    """Raises ToolError with the reason if the picture cannot be sent."""
    whole_png = data.startswith(_PNG) and data.endswith(b"IEND\xaeB`\x82") and len(data) > 24
    if whole_png and len(data) <= MAX_BYTES and max(struct.unpack(">II", data[16:24])) <= MAX_SIDE:
        return _image("png", data)
    if not find_spec("PIL"):
        raise ToolError("This image must be converted before it is sent, which needs the pillow package.")
    return _shrink(data)


def _shrink(data: bytes) -> Image:
    import PIL.Image
    import PIL.ImageOps

    try:
        original = PIL.Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
        if original.width * original.height > MAX_PIXELS:
            raise ToolError(f"This image has over {MAX_PIXELS:,} pixels. Make a smaller copy.")
        picture = PIL.ImageOps.exif_transpose(original)
        if picture.mode.startswith(("I", "F")):  # Deep greys, as instruments save them, would be clipped to white.
            picture = picture.convert("F")
            low, high = cast(tuple[float, float], picture.getextrema())
            picture = picture.point(lambda value: (value - low) * (255 / (high - low or 1)))
        picture = picture.convert("RGBA")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ToolError(f"This image cannot be read ({type(error).__name__}): it may be damaged.") from None
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    on_white = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    for kind in ("png", "jpeg"):
        on_white.save(encoded := io.BytesIO(), kind)
        if encoded.tell() <= MAX_BYTES:
            break
    return _image(kind, encoded.getvalue())


def _image(kind: str, data: bytes) -> Image:
    return Image(f"image/{kind}", base64.b64encode(data).decode())
