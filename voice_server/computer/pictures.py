"""Compares screenshots, numbers their elements and resizes them. All of it blocks."""

from collections.abc import Iterable
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from voice_server.computer.screen import SIZE, Item, Point

NOTICEABLE = 24  # of 255; less is the JPEG's noise
COMPARED_SIZE = 320, 200
PATCH = 8  # pixels of that size, to each side of a point


def jpeg_of(image: Image.Image) -> bytes:
    image.convert("RGB").save(file := BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def changed_share(before: bytes, after: bytes, *, near: Point | None = None) -> float:
    """Return the share of pixels that differ, in the whole picture or `near` a point."""
    if before == after:
        return 0.0
    changed = np.abs(_small(before) - _small(after)).max(axis=2) > NOTICEABLE
    if near:
        x, y = (int(at * small / full) for at, small, full in zip(near, COMPARED_SIZE, SIZE, strict=True))
        changed = changed[max(y - PATCH, 0) : y + PATCH, max(x - PATCH, 0) : x + PATCH]
    return float(changed.mean())


def numbered(jpeg: bytes, items: Iterable[tuple[int, Item]]) -> bytes:
    """Draw each control's box and number on the screenshot."""
    pen = ImageDraw.Draw(image := Image.open(BytesIO(jpeg)))
    for number, item in items:
        if item.box and not item.is_text:
            x, y, width, height = item.box
            pen.rectangle((x, y, x + width, y + height), outline="magenta", width=2)
            corner = x, max(y - 14, 0) if y >= 0 else y
            pen.rectangle(pen.textbbox(corner, f" {number} ", anchor="lt", font_size=16), fill="magenta")
            pen.text(corner, f" {number} ", "white", anchor="lt", font_size=16)
    return jpeg_of(image)


def resized(jpeg: bytes, size: tuple[int, int]) -> bytes:
    return jpeg_of(Image.open(BytesIO(jpeg)).resize(size))


def _small(jpeg: bytes) -> Any:
    (image := Image.open(BytesIO(jpeg))).draft("RGB", COMPARED_SIZE)  # decodes only what is needed
    return np.asarray(image.convert("RGB").resize(COMPARED_SIZE), np.int16)
