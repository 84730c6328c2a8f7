"""A cell's outputs as the model reads them: plain text, short tracebacks, and images that suit every provider."""

import base64
import io
import json
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from traceback import FrameSummary
from typing import Any, cast

from ipy_agent.core.errors import ToolError
from ipy_agent.core.messages import Image
from ipy_agent.core.text import as_on_screen

MAX_IMAGES = 4
_MAX_STORED = 1_000_000
_MAX_FRAMES = 8
# An image stays in the conversation for good, so it must be within the limits of every provider.
_MAX_SIDE = 1568
_MAX_BYTES = 1_000_000
_MAX_PIXELS = 100_000_000
_PNG = b"\x89PNG\r\n\x1a\n"
_LIBRARY_FOLDER = re.compile(r".*[/\\](site|dist)-packages[/\\]")
_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_DATA_URL = re.compile(r"data:[\w/+.-]{1,60};base64,[A-Za-z0-9+/=]{40,}")
_DEFAULT_REPR = re.compile(r"<[\w.]+ (object|at 0x\w+)>|<IPython\.[\w.]+.*>|")
_TAG = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|<[^<>]*>", re.DOTALL | re.IGNORECASE)


def without_blobs(text: str) -> str:
    return _DATA_URL.sub("[embedded data]", text)


def error_name(outputs: Iterable[Mapping[str, Any]]) -> str:
    return next((str(output.get("ename", "Error")) for output in outputs if output["output_type"] == "error"), "")


def without_values(outputs: Iterable[Mapping[str, Any]]) -> str:
    """The outputs for `share = "schema"`: only their kinds, and where an error arose."""
    parts: list[str] = []
    for output in outputs:
        if output["output_type"] == "error":
            parts.append(f"{output.get('frames', '')}{output['ename']} (its message is withheld)")
        else:
            is_plot = any(kind.startswith("image/") for kind in output.get("data") or ())
            parts.append(f"[{'A plot' if is_plot else 'Output'} that only the user can see.]")
    return "\n".join(dict.fromkeys(parts))


def for_notebook(outputs: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Captured outputs as a notebook stores them. Empty if they are too large to keep for a whole turn."""
    stored: list[dict[str, Any]] = []
    for output in outputs:
        if output["output_type"] == "stream":
            stored.append({"output_type": "stream", "name": "stdout", "text": output["text"]})
        elif output["output_type"] == "error":
            stored.append({"output_type": "error", "evalue": ""} | {key: output[key] for key in ("ename", "traceback")})
        else:
            stored.append({"output_type": "display_data", "data": output["data"], "metadata": {}})
    try:
        text = json.dumps(stored, default=lambda image: base64.b64encode(image).decode(), allow_nan=False)
    except (TypeError, ValueError):
        return []
    return json.loads(text) if len(text) <= _MAX_STORED else []


def read_outputs(outputs: Iterable[Mapping[str, Any]], max_images: int = MAX_IMAGES) -> tuple[str, list[Image]]:
    """The text and the images of outputs, whether just captured or stored in a notebook."""
    parts: list[str] = []
    pictures: list[Image] = []
    for output in outputs:
        data = output.get("data") or {}
        kind = next((kind for kind in _PICTURE_TYPES if kind in data), None)
        if output["output_type"] == "stream":
            parts.append(_joined(output["text"]))
        elif output["output_type"] == "error":
            parts.append("\n".join(output["traceback"]) or f"{output['ename']}: {output.get('evalue', '')}")
        elif kind is None:
            parts.append(text_of_display(data))
        elif len(pictures) >= max_images:
            parts.append("[image, not sent]")
        else:
            try:
                raw = data[kind]
                pictures.append(prepare_image(raw if isinstance(raw, bytes) else base64.b64decode(_joined(raw))))
                parts.append("[image]")
            except (ToolError, ValueError) as error:
                parts.append(f"[image, not sent: {error}]")
    text = "\n".join(part.removesuffix("\n") for part in parts if part.strip())
    return without_blobs(as_on_screen(text)), pictures


def text_of_display(data: Mapping[str, Any]) -> str:
    """The plain text of a MIME bundle, or a richer form where the plain one is only `<Thing object>`."""
    plain = _joined(data.get("text/plain", ""))
    if drawn := next((kind for kind in data if kind.startswith(("application/vnd.", "image/"))), None):
        return f"[shown to the user as {drawn}] {plain[:2000]}"
    if _DEFAULT_REPR.fullmatch(plain):
        for kind in ("text/markdown", "text/latex"):
            if kind in data:
                return _joined(data[kind])
        if "text/html" in data:
            return " ".join(_TAG.sub(" ", _joined(data["text/html"])).split()) or "[HTML with no text]"
        if "application/json" in data:
            return str(data["application/json"])
    return plain


def _joined(text: str | list[str]) -> str:
    """Notebook files hold text as one string or as a list of lines."""
    return text if isinstance(text, str) else "".join(text)


def format_frames(frames: Sequence[FrameSummary]) -> str:
    """A short traceback. Frames in installed packages seldom help to mend an error, so only a final one is kept."""
    kept = [frame for frame in frames[:-1] if not _LIBRARY_FOLDER.match(frame.filename)] + list(frames[-1:])
    if len(kept) > _MAX_FRAMES:
        kept = kept[: _MAX_FRAMES // 2] + kept[-_MAX_FRAMES // 2 :]
    return "".join(map(_format_frame, kept))


def _format_frame(frame: FrameSummary) -> str:
    place = f'  File "{_LIBRARY_FOLDER.sub("", frame.filename)}", line {frame.lineno}, in {frame.name}\n'
    return place + (f"    {frame.line}\n" if frame.line else "")


def prepare_image(data: bytes) -> Image:
    """Convert and shrink an image as needed. Raises ToolError with the reason if it cannot be sent."""
    whole_png = data.startswith(_PNG) and data.endswith(b"IEND\xaeB`\x82") and len(data) > 24
    if whole_png and len(data) <= _MAX_BYTES and max(struct.unpack(">II", data[16:24])) <= _MAX_SIDE:
        return _image("png", data)
    if not find_spec("PIL"):
        raise ToolError("This image must be converted before it is sent, which needs the pillow package.")
    return _shrink(data)


def _shrink(data: bytes) -> Image:
    import PIL.Image
    import PIL.ImageOps

    try:
        original = PIL.Image.open(io.BytesIO(data), formats=["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
        if original.width * original.height > _MAX_PIXELS:
            raise ToolError(f"This image has over {_MAX_PIXELS:,} pixels. Make a smaller copy.")
        picture = PIL.ImageOps.exif_transpose(original)
        if picture.mode.startswith(("I", "F")):  # 16-bit and float greys would be clipped to white.
            picture = picture.convert("F")
            low, high = cast(tuple[float, float], picture.getextrema())
            picture = picture.point(lambda value: (value - low) * (255 / (high - low or 1)))
        picture = picture.convert("RGBA")
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ToolError(f"This image cannot be read ({type(error).__name__}): it may be damaged.") from None
    picture.thumbnail((_MAX_SIDE, _MAX_SIDE))
    on_white = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    for kind in ("png", "jpeg"):
        on_white.save(encoded := io.BytesIO(), kind)
        if encoded.tell() <= _MAX_BYTES:
            break
    return _image(kind, encoded.getvalue())


def _image(kind: str, data: bytes) -> Image:
    return Image(f"image/{kind}", base64.b64encode(data).decode())
