"""A user's images, as files or as an array: checking them, and bringing them to one size."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image, ImageSequence, UnidentifiedImageError

from dgrepro.custom.readers.report import ValidationReport, some
from dgrepro.data.base import Array
from dgrepro.data.cache import cached, content_hash
from dgrepro.data.images import (
    DECODING_ERRORS,
    PixelRange,
    accepting_cut_short,
    as_rgb,
    decode_in_chunks,
    is_deep,
    open_image,
)
from dgrepro.errors import UsageError

MOST_PIXELS = 175_000_000  # just under what Pillow refuses
_TOO_LARGE = f"has more than the limit of {MOST_PIXELS:,} pixels. Shrink it, or cut it into tiles"
_STACK = "has several pages or frames. Save the one to use, or each, as a file of its own"
_DIGEST = 16  # bytes
_NARROW = 2**14  # a 16-bit image whose values span less would keep under 64 of 256 grey levels


class ImageFiles(list[str]):
    """The paths of images, with how to decode them.

    Attributes:
        pixel_range: Black and white in those of more than 8 bits, if the user has named them.
    """

    def __init__(self, files: Iterable[object], pixel_range: PixelRange | None = None) -> None:
        super().__init__(map(str, files))
        self.pixel_range = pixel_range


# Image files, or an array with an example a row.
Inputs = ImageFiles | Array


def check_images(
    files: ImageFiles, location: Callable[[int], str], report: ValidationReport, *, strict: bool = True
) -> list[int]:
    """Check what the images' headers and their range of values show.

    Args:
        files: The images. An empty path is an error already, and is passed over.
        location: Names a row in a message.
        report: Takes one error for each cause.
        strict: Whether stacks and scans of a narrow range are errors. They were not for formats 1 and 2.

    Returns:
        The rows that can be decoded, as far as their headers show. With an image past the limit, none.
    """
    causes, deep = {}, []
    with accepting_cut_short(False):
        for row, file in enumerate(files):
            cause, has_many_bits = _read_header(file, strict) if file else (None, False)
            if cause:
                causes[row] = cause
            elif has_many_bits:
                deep.append(file)
        _report_causes(causes, location, report)
        if _TOO_LARGE in causes.values():
            return []
        if strict and deep and files.pixel_range is None and (error := _range_error(deep)):
            report.errors.append(error)
            return []
    return [row for row, file in enumerate(files) if file and row not in causes]


def examine(files: ImageFiles, location: Callable[[int], str], report: ValidationReport) -> Array:
    """Check and decode every image, once for all time, and give a hash of its pixels as [row, byte].

    The arguments are those of :func:`check_images`.
    """

    def pixel_digest(file: str) -> Array:
        try:
            image = open_image(file, files.pixel_range)
        except UsageError:
            return np.zeros(_DIGEST, np.uint8)
        return digest(repr(image.size).encode(), image.tobytes())

    digests = np.zeros((len(files), _DIGEST), np.uint8)
    if rows := check_images(files, location, report):
        sound = [files[row] for row in rows]
        name = "-".join(["checks", content_hash(sound, private=True), *map(repr, files.pixel_range or ())])
        stored = cached(
            name, len(rows), lambda at: decode_in_chunks(pixel_digest, sound[at:], 64), private=True
        )
        digests[rows] = stored[np.arange(len(rows))]
        with accepting_cut_short(False):
            causes = {row: _decoding_error(files, row) for row in rows if not digests[row].any()}
        _report_causes(causes, location, report)
    return digests


def digest(*parts: bytes) -> Array:
    """A short hash of an example, as bytes."""
    return np.frombuffer(hashlib.sha256(b"".join(parts)).digest()[:_DIGEST], np.uint8)


def _read_header(file: str, strict: bool) -> tuple[str | None, bool]:
    """Why a file cannot be used, if it cannot; and whether it has more than 8 bits."""
    try:
        with Image.open(file) as image:
            if image.width * image.height > MOST_PIXELS:
                return _TOO_LARGE, False
            deep, size = is_deep(image), image.size
            # A smaller page is a thumbnail, and a camera's JPEG (MPO) may carry a depth map.
            has_pages = strict and image.format != "MPO" and getattr(image, "is_animated", False)
            others = islice(ImageSequence.Iterator(image), 1, None) if has_pages else ()
            return _STACK if any(page.size == size for page in others) else None, deep
    except Image.DecompressionBombError:
        return _TOO_LARGE, False
    except FileNotFoundError:
        return "does not exist", False
    except UnidentifiedImageError:
        return (
            "is empty, damaged or in a format that cannot be read. Save it as PNG or JPEG, or remove it",
            False,
        )
    except DECODING_ERRORS as error:
        return _unreadable(error), False


def _range_error(files: Sequence[str]) -> str | None:
    """Scaled from the whole 16-bit range, a 12-bit scan is nearly black and a signed one quite so."""
    extremes, has_floats = {}, False
    for file in files[:: -(-len(files) // 200)]:
        try:
            with Image.open(file) as image:
                pixels = np.nan_to_num(np.asarray(image, float))
                has_floats |= image.mode == "F"
        except DECODING_ERRORS:
            continue  # decoding it for its hash names the cause
        extremes[file] = _range_of(pixels)
    lost = [
        file for file, (low, high) in extremes.items() if low < 0 or high >= 2**16 or high - low < _NARROW
    ]
    if not has_floats and len(lost) <= len(extremes) / 10:
        return None
    low, high = min(low for low, _ in extremes.values()), max(high for _, high in extremes.values())
    return (
        f"Images of more than 8 bits, such as {(lost or files)[0]}, run from {low:g} to {high:g}, "
        f"so their contrast would be lost. Name black and white, as in --pixel-range={low:g},{high:g}"
    )


def _range_of(pixels: Array) -> tuple[float, float]:
    """The darkest and the brightest value, but for a few far brighter ones: hot pixels, or a label's text."""
    levels = np.unique(pixels)
    nearly_highest = levels[int(0.98 * (len(levels) - 1))]
    is_dark_but_for_few = len(levels) > 64 and levels[-1] - levels[0] > 4 * (nearly_highest - levels[0])
    return levels[0], nearly_highest if is_dark_but_for_few else levels[-1]


def _decoding_error(files: ImageFiles, row: int) -> str:
    try:
        open_image(files[row], files.pixel_range)
    except UsageError as error:
        return _unreadable(error.__cause__)
    return "changed while it was read. Try again"


def _unreadable(error: BaseException | None) -> str:
    cause = str(getattr(error, "strerror", None) or error)
    cause = re.sub(r" \(\d+ bytes.*", "", cause)  # so that like errors are listed together
    return f"cannot be read ({cause}). Replace it, or remove it"


def _report_causes(causes: dict[int, str], location: Callable[[int], str], report: ValidationReport) -> None:
    for cause in dict.fromkeys(causes.values()):
        first, *others = (location(row) for row in causes if causes[row] == cause)
        report.errors.append(f"{first} {cause}." + (f" Likewise: {some(others, 4)}." if others else ""))


def pixels_of(image: Image.Image) -> Array:
    """An image that a torch ``Dataset`` gave, as uint8 [height, width, 3]."""
    if is_deep(image):
        values = np.asarray(image)
        if image.mode == "F" or np.ptp(values) < _NARROW or values.min() < 0:
            raise UsageError(
                f"The Dataset gives an image of more than 8 bits, with values from {values.min():g} to "
                f"{values.max():g}. Give it a transform that scales them to lie between 0 and 1."
            )
    return np.asarray(as_rgb(image))


def channels_last(x: Array) -> Array:
    """An array of images as [row, height, width, channel], whichever usual layout it came in.

    Raises:
        UsageError: If its shape or its values are not those of images.
    """
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim == 4 and x.shape[1] <= 4 and x.shape[3] not in (1, 3, 4):
        x = x.transpose(0, 2, 3, 1)
    if x.ndim != 4 or x.shape[3] > 4:
        raise UsageError(
            f"Images need 1 to 4 channels, first or last, and this array's shape is {x.shape}. "
            "Give other arrays your own backbone, and no image_size."
        )
    if x.dtype != np.uint8 and not 0 <= x.min() <= x.max() <= 1:
        raise UsageError(
            f"Images must be uint8 or lie between 0 and 1, and these run from {x.min():g} to {x.max():g}. "
            "Leave out any Normalize, since each of our backbones does its own."
        )
    return x


def at_size(inputs: Inputs, frame: Callable[[Image.Image], Array], first: int, rows: int) -> Iterator[Array]:
    """Decode and resize images, a few at a time.

    Args:
        inputs: Files, or an array of images. Two channels are red and green, as in Colored MNIST.
        frame: Makes an RGB image into uint8 [3, side, side].
        first: The row to start from.
        rows: How many to yield at once.

    Returns:
        An iterator of arrays [row, 3, side, side].
    """

    def from_array(given: Any) -> Array:
        pixels = given if given.dtype == np.uint8 else np.round(255 * given).astype(np.uint8)
        if pixels.shape[2] == 2:
            pixels = np.pad(pixels, ((0, 0), (0, 0), (0, 1)))
        return frame(as_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)))

    if isinstance(inputs, list):
        pixel_range = inputs.pixel_range
        return decode_in_chunks(lambda file: frame(open_image(file, pixel_range)), inputs[first:], rows)
    return decode_in_chunks(from_array, channels_last(inputs)[first:], rows)
