"""A cell's outputs as the model reads them: plain text, short tracebacks, and images that suit every provider."""

import base64
import io
import json
import re
import struct
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from traceback import FrameSummary, extract_tb, format_exception_only
from typing import Any, cast

from ipy_agent.core.errors import ToolError
from ipy_agent.core.messages import Image
from ipy_agent.core.text import as_on_screen, bounded
from ipy_agent.kernel.chart_text import chart_text, charts_in_script
from ipy_agent.kernel.html_text import html_text
from ipy_agent.kernel.widgets import WIDGET_VIEW, widget_outputs

MAX_IMAGES = 4
_MAX_STORED = 1_000_000
_MAX_FRAMES = 8
_MAX_ERRORS = 20  # of one traceback: its causes, and the members of its groups
_MAX_WIDGET_DEPTH = 4
_MAX_CAPTION = 2000
# An image stays in the conversation for good, so it must be within the limits of every provider.
_MAX_SIDE = 1568
_MAX_BYTES = 1_000_000
_MAX_PIXELS = 100_000_000
_PNG = b"\x89PNG\r\n\x1a\n"
_LIBRARY_FOLDER = re.compile(r".*[/\\](site|dist)-packages[/\\]")
_PICTURE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_DATA_URL = re.compile(r"data:[\w/+.-]{1,60};base64,[A-Za-z0-9+/=]{40,}")
_INLINE_PICTURE = re.compile(r"""<img\b[^<>]{0,500}?src=["']data:image/(?:png|jpeg|gif|webp);base64,([^"']+)""")
# Plain text that only names the object, for a front end that cannot draw it.
_PLACEHOLDER = re.compile(r"<[^\n]*>|<[^\n]* object>\n.*|[\w.]+\(\.\.\.\)|", re.DOTALL)
_OUR_TYPES = "application/vnd.ipy-agent."
TURN_MIME = f"{_OUR_TYPES}turn+json"  # drawn by labextension/static/prompts.js, with its Undo button
PANEL_MIME = f"{_OUR_TYPES}panel+json"  # drawn by labextension/static/dock.js
PLOTLY_MIME = "application/vnd.plotly.v1+json"


def is_our_display(data: Mapping[str, Any]) -> bool:
    return any(kind.startswith(_OUR_TYPES) for kind in data)


def without_blobs(text: str) -> str:
    return _DATA_URL.sub("[embedded data]", text)


def error_name(outputs: Iterable[Mapping[str, Any]]) -> str:
    return next((str(output.get("ename", "Error")) for output in outputs if output["output_type"] == "error"), "")


def error_line(outputs: Iterable[Mapping[str, Any]]) -> int:
    """The line at which a cell that was just run stopped, or 0 if its error does not say."""
    frames = "".join(output.get("frames", "") for output in outputs)
    lines = re.findall(r'^  File ".*", line (\d+), in <(?:module|cell line)', frames, re.MULTILINE)
    return min(map(int, lines), default=0)


def without_values(outputs: Iterable[Mapping[str, Any]]) -> str:
    """The outputs for `share = "schema"`: only their kinds, and where an error arose."""
    parts: list[str] = []
    for output in outputs:
        if output["output_type"] == "error":
            parts.append(f"{output.get('frames', '')}{output['ename']} (its message is withheld)")
        elif "exit_code" in output:
            parts.append(output["text"])
        else:
            is_plot = any(kind.startswith("image/") for kind in output.get("data") or ())
            parts.append(f"[{'A plot' if is_plot else 'Output'} that only the user can see.]")
    return "\n".join(dict.fromkeys(parts))


def for_notebook(outputs: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Captured outputs as a notebook stores them. Empty if they are too large to keep for a whole turn."""
    stored: list[dict[str, Any]] = []
    for output in outputs:
        if "exit_code" in output or output.get("is_elsewhere"):
            continue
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

    def attach(encoded: bytes | str | list[str]) -> str:
        if len(pictures) >= max_images:
            return "[image, not sent]"
        try:
            raw = encoded if isinstance(encoded, bytes) else base64.b64decode(_joined(encoded))
            pictures.append(prepare_image(raw))
        except (ToolError, ValueError) as error:
            return f"[image, not sent: {error}]"
        return "[image]"

    for output in _with_widgets_opened(outputs):
        data = output.get("data") or {}
        if output.get("is_elsewhere"):
            parts.append("[An earlier display now shows:]")
        if output["output_type"] == "stream":
            parts.append(_joined(output["text"]))
        elif output["output_type"] == "error":
            parts.append("\n".join(output["traceback"]) or f"{output['ename']}: {output.get('evalue', '')}")
        elif kind := next((kind for kind in _PICTURE_TYPES if kind in data), None):
            parts += [attach(data[kind]), bounded(_plain_text(data), _MAX_CAPTION)]
        else:
            parts.append(text_of_display(data))
            if not _plain_text(data):
                parts += dict.fromkeys(map(attach, _INLINE_PICTURE.findall(_joined(data.get("text/html", "")))))
    text = "\n".join(part.removesuffix("\n") for part in parts if part.strip())
    return without_blobs(as_on_screen(text)), pictures


def _with_widgets_opened(outputs: Iterable[Mapping[str, Any]], depth: int = 0) -> Iterator[Mapping[str, Any]]:
    for output in outputs:
        view = (output.get("data") or {}).get(WIDGET_VIEW)
        if view and depth < _MAX_WIDGET_DEPTH and (inside := widget_outputs(view)) is not None:
            yield from _with_widgets_opened(inside, depth + 1)
        else:
            yield output


def text_of_display(data: Mapping[str, Any]) -> str:
    """The plain text of a MIME bundle, or a richer form where the plain one is only `<Thing object>`."""
    plain = _joined(data.get("text/plain", ""))
    if WIDGET_VIEW in data:
        return f"[a widget that is now closed, and began as:] {bounded(plain, _MAX_CAPTION)}"
    if is_our_display(data):
        return bounded(plain, _MAX_CAPTION)
    if _plain_text(data) or not (kinds := [kind for kind in data if kind != "text/plain"]):
        return plain
    return next(filter(None, _readings(data)), None) or f"[shown to the user as {kinds[0]}] {plain}".rstrip()


def _plain_text(data: Mapping[str, Any]) -> str:
    plain = _joined(data.get("text/plain", ""))
    return "" if _PLACEHOLDER.fullmatch(plain) else plain


def _readings(data: Mapping[str, Any]) -> Iterator[str]:
    """The text of each rich form in a bundle, the most exact first. Some may be empty."""
    for kind in ("text/markdown", "text/latex"):
        yield _joined(data.get(kind, ""))
    if "application/json" in data:
        yield json.dumps(data["application/json"], ensure_ascii=False, default=str)
    for kind, value in data.items():
        if kind.endswith(("+json", ".json")) and isinstance(value, dict) and (chart := chart_text(value)):
            yield f"[shown to the user as {kind}] {chart}"
    yield html_text(_joined(data.get("text/html", "")))
    if words := html_text(_joined(data.get("image/svg+xml", ""))):
        yield f"[an SVG drawing, with the words:] {' | '.join(words.splitlines())}"
    if chart := charts_in_script(_joined(data.get("application/javascript", ""))):
        yield f"[interactive] {chart}"


def _joined(text: object) -> str:
    """Notebook files hold text as one string or as a list of lines. A library may display anything."""
    if isinstance(text, bytes):
        return text.decode(errors="replace")
    return "".join(map(str, text)) if isinstance(text, list) else str(text)


def format_error(error: BaseException, starts_traceback: Callable[[str], bool]) -> tuple[str, str]:
    """A plain traceback with its causes, notes and group members, and the same with no message and no last line.

    The error's own frames begin at the first whose file name passes `starts_traceback`.
    """
    seen: set[int] = set()

    def pieces(current: BaseException, indent: str) -> Iterator[tuple[str, str]]:
        def both(text: str) -> tuple[str, str]:
            return (textwrap.indent(text, indent),) * 2

        seen.add(id(current))
        cause = current.__cause__ or (None if current.__suppress_context__ else current.__context__)
        if cause is not None and id(cause) not in seen and len(seen) < _MAX_ERRORS:
            yield from pieces(cause, indent)
            yield both("That caused:\n" if current.__cause__ is cause else "While that was handled:\n")
        frames = list(extract_tb(current.__traceback__))
        outside = len(frames) if current is error else 0
        start = next((i for i, frame in enumerate(frames) if starts_traceback(frame.filename)), outside)
        yield both(format_frames(frames[start:]))
        message = textwrap.indent("".join(format_exception_only(current)), indent)
        yield message, "" if current is error else f"{indent}{type(current).__name__}\n"
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        for number, member in enumerate(members, 1):
            if len(seen) >= _MAX_ERRORS:
                yield both(f"[{len(members) - number + 1:,} more in the group]\n")
                break
            yield both(f"Error {number} of the group:\n")
            yield from pieces(member, f"{indent}  ")

    whole, without_messages = zip(*pieces(error, ""), strict=True)
    return "".join(whole), "".join(without_messages)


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
