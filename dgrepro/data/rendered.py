"""Reading dSprites and 3DShapes. Their images fill gigabytes, so they are shrunk a few at a time, once."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from dgrepro.data.base import Array, fingerprint
from dgrepro.data.cache import Stored, cached, content_hash
from dgrepro.data.sources import SOURCES
from dgrepro.errors import UsageError

DSPRITES_IMAGES, DSPRITES_GRID, SHAPES3D_IMAGES = 737_280, 46_080, 480_000
_CHUNK = 4096


@dataclass(frozen=True)
class Renders:
    """Shrunk images with two binary factors. Row ``i`` is row ``order[i]`` of ``pixels``."""

    pixels: Stored
    order: Array
    true_class: Array
    spurious: Array
    altered: str
    fingerprint: str

    def images(self, rows: Array) -> Array:
        return np.concatenate(list(_in_parts(self.pixels, self.order[rows])))


@lru_cache(maxsize=1)
def dsprites(file: Path, size: int, grid: bool) -> Renders:
    """Rows are sorted by their factors, so every copy that holds the grid gives the same one."""
    with _reading(file, "dsprites"):
        if file.suffix == ".npz":
            with np.load(file) as arrays:  # the official file's `metadata` is a pickle, and stays unread
                latents = arrays["latents_classes"]
        else:
            latents = np.concatenate(list(_hdf5_chunks(file, "latents/classes")))
        _, _, _, orientation, x, y = latents.T
        wanted = (orientation % 4 == 0) & (x % 2 == 0) & (y % 2 == 0) if grid else np.ones(len(x), bool)
        read = _npz_chunks if file.suffix == ".npz" else _hdf5_chunks
        name = f"dsprites-{content_hash([file])}-{size}{'-grid' * grid}"
        pixels = _shrunk(
            name, lambda: (255 * (chunk > 0).astype(np.uint8) for chunk in read(file, "imgs")), wanted, size
        )
    order = np.lexsort(latents[wanted].T[::-1])
    whole = DSPRITES_GRID if grid else DSPRITES_IMAGES
    return _renders(pixels, order, y[wanted][order] >= 16, x[wanted][order] >= 16, whole)


@lru_cache(maxsize=1)
def shapes3d(file: Path, size: int) -> Renders:
    with _reading(file, "3dshapes"):
        floor_hue, _, _, _, _, orientation = np.concatenate(list(_hdf5_chunks(file, "labels"))).T
        name, wanted = f"3dshapes-{content_hash([file])}-{size}", np.ones(len(floor_hue), bool)
        pixels = _shrunk(name, lambda: _hdf5_chunks(file, "images"), wanted, size)
    # Hues are 0 to 0.9 in tenths; orientations are 15 angles from -30 to 30, of which the middle one is 0.
    return _renders(pixels, np.arange(len(wanted)), orientation > 1, floor_hue > 0.45, SHAPES3D_IMAGES)


def _renders(pixels: Stored, order: Array, true_class: Array, spurious: Array, whole: int) -> Renders:
    parts = np.array([fingerprint(part) for part in _in_parts(pixels, order)], "S")
    altered = "" if len(order) == whole else f"{len(order):,} images, not {whole:,}"
    factors = true_class.astype(np.int64), spurious.astype(np.int64)
    return Renders(pixels, order, *factors, altered, fingerprint(parts, *factors))


def _in_parts(pixels: Stored, rows: Array) -> Iterator[Array]:
    return (pixels[rows[start : start + 1024]] for start in range(0, len(rows), 1024))


def _shrunk(name: str, chunks: Callable[[], Iterator[Array]], wanted: Array, size: int) -> Stored:
    def resized(first: int) -> Iterator[Array]:
        start, left = 0, wanted & (wanted.cumsum() > first)
        for chunk in chunks():
            chosen, start = chunk[left[start : start + len(chunk)]], start + len(chunk)
            if len(chosen):
                images = (Image.fromarray(x).resize((size, size), Image.Resampling.BILINEAR) for x in chosen)
                yield np.stack([np.atleast_3d(np.asarray(image)) for image in images]).transpose(0, 3, 1, 2)

    return cached(name, int(wanted.sum()), resized)


def _hdf5_chunks(file: Path, key: str) -> Iterator[Array]:
    import h5py

    with h5py.File(file) as arrays:
        array = arrays[key]
        # A stored chunk is inflated whole, so reading part of one would repeat the work.
        stored = array.chunks[0] if array.chunks else 1
        step = stored * max(1, _CHUNK // stored)
        for start in range(0, len(array), step):
            yield array[start : start + step]


def _npz_chunks(file: Path, key: str) -> Iterator[Array]:
    """``np.load`` would inflate all 3 GB at once."""
    with zipfile.ZipFile(file) as arrays, arrays.open(f"{key}.npy") as array:
        np.lib.format.read_magic(array)
        (_, *shape), _, dtype = np.lib.format.read_array_header_1_0(array)
        while raw := array.read(_CHUNK * int(np.prod(shape)) * dtype.itemsize):
            yield np.frombuffer(raw, dtype).reshape(-1, *shape)


@contextmanager
def _reading(file: Path, source: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"Cannot read {file} ({error}). {SOURCES[source].mend()}") from error
