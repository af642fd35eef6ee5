"""Images at the door. One is the bytes of a file, or a path, which only a Python caller can give."""

import base64
import contextlib
import functools
import io
import os
import threading
from pathlib import Path
from typing import Annotated, Any

from PIL import Image as Pillow
from PIL import ImageOps, UnidentifiedImageError
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from lshknn import limits
from lshknn.errors import InvalidInput

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"}
LONGEST_SIDE, THUMBNAIL_SIDE = 1024, 200
_MANY_PIXELS = 1 << 22


def from_python(image: Any) -> Any:
    """To a Python caller a string is a path, which it must never be in a request."""
    if isinstance(image, str) and not image.startswith("data:"):
        return Path(image)
    if isinstance(image, Pillow.Image):
        picture = image if image.mode in ("RGB", "RGBA", "L", "I;16") else image.convert("RGBA")
        picture.save(file := io.BytesIO(), "PNG", compress_level=1, exif=picture.getexif())
        return file.getvalue()
    return image


def as_image(value: Any) -> bytes | Path:
    if isinstance(value, os.PathLike):
        return Path(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    try:
        text = value.partition(",")[2] if value.startswith("data:") else value
        return base64.b64decode("".join(text.split()), validate=True)
    except (ValueError, AttributeError):
        raise InvalidInput("an image is the base64 of a file, or in Python a path, bytes or a PIL image") from None


def decoded(image: bytes | Path, name: str, side: int = LONGEST_SIDE) -> Pillow.Image:
    """Upright, in RGB, on white if it was transparent, and at most `side` pixels long."""
    name = f"{name} ({image})" if isinstance(image, Path) else name
    try:
        with Pillow.open(image if isinstance(image, Path) else io.BytesIO(image), formats=FORMATS) as file:
            if file.width * file.height > limits.IMAGE_PIXELS:
                raise Pillow.DecompressionBombError
            file.draft(None, (side, side))
            is_large = file.width * file.height > _MANY_PIXELS
            with _large_turn(os.getpid()) if is_large else contextlib.nullcontext(), contextlib.closing(file):
                return _shrunk(file, side)
    except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
        raise InvalidInput(f"{name} has more than {limits.IMAGE_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InvalidInput(f"{name} is none of {', '.join(FORMATS)}") from None
    except Exception as error:  # damage shows as any of a dozen errors
        raise InvalidInput(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None


@functools.cache
def _large_turn(process: int) -> threading.Lock:
    """A small file can unpack to a gigabyte, so large images take turns. The child of a fork gets a new lock."""
    return threading.Lock()


def _shrunk(picture: Pillow.Image, side: int) -> Pillow.Image:
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode in ("I", "F"):
        raise ValueError("its 32-bit levels have no fixed white")
    if picture.mode.startswith("I;16"):  # converting would clip it to white
        picture = picture.point(lambda level: level / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    if (scale := side / max(picture.size)) < 1:  # `thumbnail` would leave a thin image no pixels
        width, height = (max(1, round(scale * length)) for length in picture.size)
        picture = picture.resize((width, height), reducing_gap=2.0)
    if picture.mode == "RGBA":
        picture = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture).convert("RGB")
    return picture


def data_url(picture: Pillow.Image, format: str = "webp") -> str:
    picture.save(file := io.BytesIO(), format, quality=60)
    return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"


def _to_json(image: bytes | Path) -> str:
    return base64.b64encode(image if isinstance(image, bytes) else image.read_bytes()).decode()


IMAGE_SCHEMA = {"type": "string", "contentEncoding": "base64", "description": "A file's bytes, or a data: URL."}
Image = Annotated[Any, PlainValidator(as_image), PlainSerializer(_to_json), WithJsonSchema(IMAGE_SCHEMA)]
