"""The DRM paper's four new data sets, where a correlation is made by choosing rows, not by painting them."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image

from dgrepro.data.base import SIZE, Array, DataCard, Domain, MultiDomainData, fingerprint, holdout_domains
from dgrepro.data.cache import Stored, cached, content_hash
from dgrepro.data.colored import CORRELATIONS, DOMAINS, LABEL_NOISE, SHORTCUT_OPTIONS, cell_percents
from dgrepro.data.images import Images, image_files, open_image
from dgrepro.data.sources import SOURCES, locate
from dgrepro.errors import UsageError
from dgrepro.parameters import FLAG, Parameter
from dgrepro.streams import stream

MOST_PER_CELL = 25_000  # images of one class with one value of the spurious factor
CELEBA_IMAGES = 202_599
DSPRITES_IMAGES, DSPRITES_GRID, SHAPES3D_IMAGES = 737_280, 46_080, 480_000
_CHUNK = 4096


def shapes3d(
    seed: int, size: int = 28, label_noise: float = LABEL_NOISE, correlations: Sequence[float] = CORRELATIONS
) -> MultiDomainData:
    """The class is the camera's side of the scene; the spurious factor is the floor's half of the hues."""
    renders = _read_shapes3d(*locate("3dshapes"), size)
    return _from_renders(renders, seed, label_noise=label_noise, correlations=correlations)


def dsprites(
    seed: int,
    size: int = 28,
    grid: bool = False,
    gap: int | None = None,
    label_noise: float = LABEL_NOISE,
    correlations: Sequence[float] = CORRELATIONS,
) -> MultiDomainData:
    """The class is the sprite's vertical half of the image; the spurious factor is its horizontal half.

    With ``grid``, only every fourth orientation and every second position are used.
    """
    renders = _read_dsprites(*locate("dsprites"), size, grid)
    return _from_renders(renders, seed, label_noise=label_noise, correlations=correlations, gap=gap)


def celeba(
    label: str,
    attribute: str,
    seed: int,
    size: int = 224,
    label_noise: float = LABEL_NOISE,
    correlations: Sequence[float] = CORRELATIONS,
) -> MultiDomainData:
    """The class is one of CelebA's attributes, ``label``; the spurious factor is another, ``attribute``."""
    files, attributes, content = read_celeba(*locate("celeba"))
    true_class, spurious = attributes[label], attributes[attribute]
    rows, y, domains = correlate(
        true_class, spurious, seed, label_noise=label_noise, correlations=correlations
    )
    factors = {"spurious": spurious[rows], "true-class": true_class[rows]}
    images = Images([files[row] for row in rows], size)
    return MultiDomainData(
        images,
        y,
        classes=2,
        domains=domains,
        fingerprint=content,
        factors=factors,
        altered=celeba_differences(files),
    )


def celeba_differences(files: list[str]) -> str:
    """How this copy of CelebA differs from the official one, if it does."""
    differences = []
    if len(files) != CELEBA_IMAGES:
        differences.append(f"{len(files):,} images, not {CELEBA_IMAGES:,}")
    width, height = open_image(files[0]).size
    if (width, height) != (178, 218):
        differences.append(f"images of {width} × {height} px, not 178 × 218")
    return "; ".join(differences)


def correlate(
    true_class: Array,
    spurious: Array,
    seed: int,
    most: int | None = None,
    *,
    label_noise: float = LABEL_NOISE,
    correlations: Sequence[float] = CORRELATIONS,
    gap: int | None = None,
) -> tuple[Array, Array, tuple[Domain, ...]]:
    """The authors' construction: three disjoint, class-balanced domains with Colored MNIST's correlations.

    Returns the chosen rows, their noisy labels, and the domains as positions among those rows.
    """
    rng = stream(seed, "data")
    order = rng.permutation(len(true_class))
    cells = [np.flatnonzero((2 * true_class + spurious)[order] == cell) for cell in range(4)]
    each = min(*map(len, cells), most or len(order))
    if each < 10:
        raise UsageError(f"This copy has only {each} images of some class and attribute. Use the whole set.")
    # The rows stay in the order met, as in the authors' code. So the rarest cell's come last, small quotas
    # fill before they arrive, and the label noise is uneven where cells differ in size.
    rows = order[np.sort(np.concatenate([cell[:each] for cell in cells]))]
    y = true_class[rows] ^ (rng.random_sample(len(rows)) < label_noise)
    cell = 2 * y + spurious[rows]
    percents = cell_percents(correlations, gap)  # they sum to 600: two classes in three domains
    available, needed = np.bincount(cell, minlength=4), percents.sum(1)
    total = min(available[needed > 0] * 600 // needed[needed > 0])
    quotas = [[ceil(total * share / 600) for share in shares] for shares in percents]
    domain = np.full(len(rows), -1)
    for row, draw in enumerate(rng.random_sample(len(rows)).tolist()):
        quota = quotas[cell[row]]
        if open_domains := [position for position, left in enumerate(quota) if left]:
            domain[row] = chosen = open_domains[int(draw * len(open_domains))]
            quota[chosen] -= 1
    kept = domain >= 0
    members = (np.flatnonzero(domain[kept] == position) for position in range(len(DOMAINS)))
    return rows[kept], y[kept], holdout_domains(DOMAINS, members, seed)


@lru_cache(maxsize=1)
def read_celeba(folder: Path, table: Path) -> tuple[list[str], dict[str, Array], str]:
    """The images' files, the attributes that our data sets use, and a hash of the whole."""
    try:
        _, header, *lines = (
            line.split() for line in table.read_text("utf-8-sig").splitlines() if line.strip()
        )
        values = np.array([[value == "1" for value in line[1:]] for line in lines], np.int8)
        used = ("No_Beard", "Wearing_Hat", "Smiling", "Wearing_Necktie", "Male")
        attributes = {name: values[:, header.index(name)].astype(np.int64) for name in used}
    except (OSError, ValueError, IndexError) as error:
        hint = SOURCES["celeba"].hint()
        raise UsageError(f"{table} is not CelebA's table of attributes ({error}). {hint}") from error
    by_name = {Path(file).name: file for file in image_files(folder)}
    if absent := [line[0] for line in lines if line[0] not in by_name]:
        raise UsageError(f"{folder} lacks {len(absent):,} images, such as {absent[0]}. Unpack it again.")
    files = [by_name[line[0]] for line in lines]
    return files, attributes, fingerprint(np.array(content_hash(files), "S"), values)


# The images of dSprites and 3DShapes fill gigabytes, so they are shrunk a few at a time, once.


@dataclass(frozen=True)
class _Renders:
    """Shrunk images with two binary factors. Row ``i`` is row ``order[i]`` of ``pixels``."""

    pixels: Stored
    order: Array
    true_class: Array
    spurious: Array
    altered: str
    fingerprint: str

    def images(self, rows: Array) -> Array:
        return np.concatenate(list(_in_parts(self.pixels, self.order[rows])))


def _from_renders(
    renders: _Renders, seed: int, *, label_noise: float, correlations: Sequence[float], gap: int | None = None
) -> MultiDomainData:
    rows, y, domains = correlate(
        renders.true_class,
        renders.spurious,
        seed,
        most=MOST_PER_CELL,
        label_noise=label_noise,
        correlations=correlations,
        gap=gap,
    )
    factors = {"spurious": renders.spurious[rows], "true-class": renders.true_class[rows]}
    return MultiDomainData(
        renders.images(rows),
        y,
        classes=2,
        domains=domains,
        fingerprint=renders.fingerprint,
        factors=factors,
        altered=renders.altered,
    )


@lru_cache(maxsize=1)
def _read_dsprites(file: Path, size: int, grid: bool) -> _Renders:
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
        name = f"dsprites-{content_hash([file])}-{size}{'-grid' if grid else ''}"
        pixels = _shrunk(
            name, lambda: (255 * (chunk > 0).astype(np.uint8) for chunk in read(file, "imgs")), wanted, size
        )
    order = np.lexsort(latents[wanted].T[::-1])
    whole = DSPRITES_GRID if grid else DSPRITES_IMAGES
    return _renders(pixels, order, y[wanted][order] >= 16, x[wanted][order] >= 16, whole)


@lru_cache(maxsize=1)
def _read_shapes3d(file: Path, size: int) -> _Renders:
    with _reading(file, "3dshapes"):
        floor_hue, _, _, _, _, orientation = np.concatenate(list(_hdf5_chunks(file, "labels"))).T
        name, wanted = f"3dshapes-{content_hash([file])}-{size}", np.ones(len(floor_hue), bool)
        pixels = _shrunk(name, lambda: _hdf5_chunks(file, "images"), wanted, size)
    # Hues are 0 to 0.9 in tenths; orientations are 15 angles from -30 to 30, of which the middle one is 0.
    return _renders(pixels, np.arange(len(wanted)), orientation > 1, floor_hue > 0.45, SHAPES3D_IMAGES)


def _renders(pixels: Stored, order: Array, true_class: Array, spurious: Array, whole: int) -> _Renders:
    parts = np.array([fingerprint(part) for part in _in_parts(pixels, order)], "S")
    altered = "" if len(order) == whole else f"{len(order):,} images, not {whole:,}"
    factors = true_class.astype(np.int64), spurious.astype(np.int64)
    return _Renders(pixels, order, *factors, altered, fingerprint(parts, *factors))


def _in_parts(pixels: Stored, rows: Array) -> Iterator[Array]:
    return (pixels[rows[start : start + 1024]] for start in range(0, len(rows), 1024))


def _shrunk(name: str, chunks: Callable[[], Iterator[Array]], wanted: Array, size: int) -> Stored:
    def resized(first: int) -> Iterator[Array]:
        remaining = wanted & (wanted.cumsum() > first)
        start = 0
        for chunk in chunks():
            chosen = chunk[remaining[start : start + len(chunk)]]
            start += len(chunk)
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
        raise UsageError(f"Cannot read {file} ({error}). {SOURCES[source].hint()}") from error


_OPTIONS = {**SHORTCUT_OPTIONS, "size": SIZE}
_GRID = Parameter("Whether to use only every fourth orientation and every second position.", FLAG)
_card = partial(DataCard, domains=DOMAINS, classes=2, options=_OPTIONS)
_celeba_card = partial(_card, shape=(3, 224, 224), source="celeba")

CARDS = (
    _card("3dshapes", "3DShapes", shape=(3, 28, 28), rows=(22_200, 5_550), build=shapes3d, source="3dshapes"),
    _card(
        "dsprites",
        "dSprites",
        shape=(1, 28, 28),
        rows=(22_200, 5_550),
        build=dsprites,
        source="dsprites",
        options={**_OPTIONS, "grid": _GRID},
    ),
    # Their rows are rough guesses, which serve time estimates only.
    _celeba_card(
        "celeba-hb", "CelebA-HB", rows=(2_400, 600), build=partial(celeba, "No_Beard", "Wearing_Hat")
    ),
    _celeba_card(
        "celeba-ns", "CelebA-NS", rows=(6_400, 1_600), build=partial(celeba, "Smiling", "Wearing_Necktie")
    ),
)
