"""Reads a picture from a caller or from the author's code, and makes it fit for a model."""

import io
from dataclasses import dataclass, field
from pathlib import Path

MOST_BYTES = 8 * 1024 * 1024
MOST_PIXELS = 50_000_000
LONGEST_SIDE = 1280  # providers scale a larger one down themselves
FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
NOT_A_PICTURE = "The image must be a whole JPEG, PNG, WebP or GIF."


@dataclass(frozen=True)
class Picture:
    """An upright JPEG, with none of its source's metadata."""

    jpeg: bytes = field(repr=False)
    width: int
    height: int


def check_picture(source: bytes | Path) -> None:
    """Raise `ValueError` if a file's size or header rules it out. This is quick."""
    from PIL import Image

    if (len(source) if isinstance(source, bytes) else source.stat().st_size) > MOST_BYTES:
        raise ValueError(f"The image is larger than {MOST_BYTES // 2**20} MiB.")
    try:
        with Image.open(_as_file(source), formats=FORMATS) as image:
            pixels = image.width * image.height
    except Image.DecompressionBombError:
        pixels = MOST_PIXELS + 1
    except OSError:
        raise ValueError(NOT_A_PICTURE) from None
    if pixels > MOST_PIXELS:
        raise ValueError(f"The image has more than {MOST_PIXELS // 10**6} million pixels.")


def read_picture(source: bytes | Path) -> Picture:
    """Decode a file and scale it down, or raise `ValueError`. This blocks."""
    from PIL import Image, ImageOps

    check_picture(source)
    try:
        with Image.open(_as_file(source), formats=FORMATS) as image:
            image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            upright = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, SyntaxError):
        raise ValueError(NOT_A_PICTURE) from None
    flat = Image.new("RGB", upright.size, "white")  # or black lines on a clear canvas would vanish
    flat.paste(upright, mask=upright)
    flat.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return Picture(jpeg.getvalue(), *flat.size)


def _as_file(source: bytes | Path) -> io.BytesIO | Path:
    return io.BytesIO(source) if isinstance(source, bytes) else source
