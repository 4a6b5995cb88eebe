"""Faces, chest X-rays and PACS with a known shortcut, on which to test the methods that must find it.

Each problem's ``x`` is the same pool of images in every seed, and its domains name the rows that a seed uses.
So a frozen backbone's features are computed once, however many seeds and problems share the pool.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from dgrepro.data import photos
from dgrepro.data.base import SIZE, Array, DataCard, Domain, MultiDomainData, fingerprint, holdout_domains
from dgrepro.data.colored import CORRELATIONS, DOMAINS, LABEL_NOISE, SHORTCUT_OPTIONS, cell_percents
from dgrepro.data.correlated import celeba_differences, correlate, read_celeba
from dgrepro.data.images import Images
from dgrepro.data.sources import check_source, locate
from dgrepro.data.splits import SHARE
from dgrepro.data.two_hospitals import Scan, all_scans, scan_differences
from dgrepro.errors import UsageError
from dgrepro.parameters import Range
from dgrepro.streams import stream

RANDOM_DOMAINS = "first", "second", "third"
# How often the stamp has its class's colour, in art paintings, cartoons, photos and sketches.
STAMP_CORRELATIONS = 0.1, 0.9, 0.8, 0.7
STAMP_COLOURS = np.array(
    [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 0], [255, 0, 255], [0, 255, 255], [255, 128, 0]],
    np.uint8,
)
_MOST_FACES = 2000  # of one class with one value of the shortcut, or of one random domain
_MOST_SCANS = 1000  # of one class from one hospital


def celeba_pool(
    label: str,
    attribute: str,
    seed: int,
    size: int = 224,
    label_noise: float = LABEL_NOISE,
    correlations: Sequence[float] = CORRELATIONS,
) -> MultiDomainData:
    """The DRM paper's construction, with the class ``label`` and the shortcut ``attribute``."""
    faces, attributes = _faces(*locate("celeba"), size)
    true_class, spurious = attributes[label], attributes[attribute]
    rows, noisy_labels, domains = correlate(
        true_class, spurious, seed, most=_MOST_FACES, label_noise=label_noise, correlations=correlations
    )
    y = true_class.copy()
    y[rows] = noisy_labels
    in_pool = tuple(Domain(d.name, rows[d.train], rows[d.validation], rows[d.test]) for d in domains)
    return replace(faces, y=y, domains=in_pool, factors={"spurious": spurious, "true-class": true_class})


def celeba_random(seed: int, size: int = 224) -> MultiDomainData:
    """Smiling, with its own labels, in three random samples of the faces. Nothing differs between them."""
    faces, attributes = _faces(*locate("celeba"), size)
    chosen = stream(seed, "data").permutation(len(faces.y))[: len(RANDOM_DOMAINS) * _MOST_FACES]
    domains = holdout_domains(RANDOM_DOMAINS, np.array_split(chosen, len(RANDOM_DOMAINS)), seed)
    return replace(faces, y=attributes["Smiling"], domains=domains)


@lru_cache(maxsize=1)
def _faces(folder: Path, table: Path, size: int) -> tuple[MultiDomainData, dict[str, Array]]:
    """Every face, as yet with no labels or domains, and the attributes."""
    files, attributes, content = read_celeba(folder, table)
    unlabelled = np.zeros(len(files), np.int64)
    faces = MultiDomainData(
        Images(files, size),
        unlabelled,
        classes=2,
        domains=(),
        fingerprint=content,
        altered=celeba_differences(files),
    )
    return faces, attributes


def xrays_by_hospital(
    seed: int, size: int = 224, correlations: Sequence[float] = CORRELATIONS
) -> MultiDomainData:
    """Pneumonia against its absence, where the shortcut is that an image is Guangzhou's and not NIH's.

    Every domain is half positive, and mixes the two hospitals so that the shortcut agrees with the label as
    often as ``correlations`` says. No patient is in two domains or in two splits.
    """
    check_source("two-hospital-xrays")
    every_scan = all_scans()
    scans = _scan_pool(every_scan)
    y = np.array([scan.label for scan in scans], np.int64)
    hospital = np.array([scan.domain == "Guangzhou" for scan in scans], np.int64)
    _, patient = np.unique([scan.patient for scan in scans], return_inverse=True)
    part = _deal_patients(2 * y + hospital, patient, cell_percents(correlations), stream(seed, "data"))
    domains = []
    for position, name in enumerate(DOMAINS):
        train, validation = np.flatnonzero(part == 2 * position), np.flatnonzero(part == 2 * position + 1)
        if min(len(np.unique(y[rows])) for rows in (train, validation)) < 2:
            raise UsageError(f"{name} has too few patients to put both classes in each split.")
        domains.append(Domain(name, train, validation, test=train))
    images = Images([str(scan.file) for scan in scans], size)
    return MultiDomainData(
        images,
        y,
        classes=2,
        domains=tuple(domains),
        fingerprint=fingerprint(np.array(images.content, "S"), y, hospital),
        factors={"spurious": hospital, "patient": patient},
        altered=scan_differences(every_scan),
    )


def _scan_pool(scans: list[Scan]) -> list[Scan]:
    """One fixed sample for all seeds, which spares a backbone most of NIH's 112,120 images."""
    cell = np.array([2 * scan.label + (scan.domain == "Guangzhou") for scan in scans])
    rng = stream("X-ray pool")
    chosen = [rng.permutation(np.flatnonzero(cell == each))[:_MOST_SCANS] for each in range(4)]
    return [scans[row] for row in np.sort(np.concatenate(chosen))]


def _deal_patients(cell: Array, patient: Array, percents: Array, rng: np.random.RandomState) -> Array:
    """Each image's part: twice its domain, plus 1 if it validates; or -1 if it is not used.

    A cell is a class with a value of the shortcut. Its images are lined up patient by patient, and cut into
    the parts' quotas. A patient who then lies in several parts keeps the images in just one of them.
    """
    available, needed = np.bincount(cell, minlength=4), percents.sum(axis=1)
    rows_a_percent = (available[needed > 0] / needed[needed > 0]).min()
    quotas = rows_a_percent * np.kron(percents, [1 - SHARE, SHARE])  # as [cell, part]
    order = np.argsort(rng.permutation(patient.max() + 1)[patient], kind="stable")
    part = np.full(len(cell), -1)
    for each in range(4):
        ends = np.round(quotas[each].cumsum())
        rows = order[cell[order] == each][: int(ends[-1])]
        part[rows] = np.searchsorted(ends, np.arange(len(rows)), side="right")
    part_of_patient = np.full(patient.max() + 1, -1)
    np.maximum.at(part_of_patient, patient, part)
    return np.where(part == part_of_patient[patient], part, -1)


@dataclass(frozen=True)
class _Stamped(Images):
    """Images with a square of colour, a quarter of their side, in the top left corner.

    Attributes:
        stamps: Each image's position in ``STAMP_COLOURS``.
    """

    stamps: Array = field(kw_only=True)

    @property
    def key(self) -> str:
        return f"{super().key}-stamped-{fingerprint(STAMP_COLOURS[self.stamps])}"

    def decoded(self, first: int, rows: int = 64) -> Iterator[Array]:
        side = max(1, self.size // 4)
        for chunk in super().decoded(first, rows):
            chunk[:, :, :side, :side] = STAMP_COLOURS[self.stamps[first : first + len(chunk)], :, None, None]
            first += len(chunk)
            yield chunk


def pacs_stamped(
    seed: int, size: int = 224, correlations: Sequence[float] = STAMP_CORRELATIONS
) -> MultiDomainData:
    """PACS, in which each class has a colour, and each image a stamp of that colour or of another at random.

    The stamps are drawn once for all seeds, which differ in their splits. Nothing is augmented, since a crop
    or a change of colour would remove the stamp.
    """
    data, rng = photos.photos("pacs", seed, size), stream("stamps")
    assert isinstance(data.x, Images)
    if not 2 <= data.classes <= len(STAMP_COLOURS):
        raise UsageError(f"This copy of PACS has {data.classes} classes, not {len(STAMP_COLOURS)}.")
    agreement = np.empty(len(data.y))
    for domain, correlation in zip(data.domains, correlations, strict=True):
        agreement[domain.train] = agreement[domain.validation] = correlation
    agrees = rng.random_sample(len(data.y)) < agreement
    stamps = np.where(agrees, data.y, (data.y + rng.randint(1, data.classes, len(data.y))) % data.classes)
    return replace(
        data,
        x=_Stamped(data.x.files, size, data.x.cut_short, stamps=stamps),
        fingerprint=fingerprint(np.array(data.fingerprint, "S"), stamps),
        factors={"spurious": stamps},
        augmented=False,
    )


_CORRELATIONS = SHORTCUT_OPTIONS["correlations"]
_PACS = next(card for card in photos.CARDS if card.name == "pacs")
_card = partial(DataCard, domains=DOMAINS, shape=(3, 224, 224), classes=2)
_celeba_card = partial(_card, rows=(1780, 440), source="celeba", options={**SHORTCUT_OPTIONS, "size": SIZE})

CARDS = (
    _celeba_card("celeba-hb-pool", "CelebA-HB", build=partial(celeba_pool, "No_Beard", "Wearing_Hat")),
    _celeba_card("celeba-ns-pool", "CelebA-NS", build=partial(celeba_pool, "Smiling", "Wearing_Necktie")),
    _celeba_card("celeba-sm", "CelebA, Smiling against Male", build=partial(celeba_pool, "Smiling", "Male")),
    _celeba_card(
        "celeba-random",
        "CelebA in random domains",
        domains=RANDOM_DOMAINS,
        build=celeba_random,
        options={"size": SIZE},
    ),
    _card(
        "xrays-by-hospital",
        "Chest X-rays with the hospital as the shortcut",
        rows=(440, 110),
        build=xrays_by_hospital,
        source="two-hospital-xrays",
        options={"size": SIZE, "correlations": _CORRELATIONS},
    ),
    replace(
        _PACS,
        name="pacs-stamped",
        title="PACS with a stamp",
        build=pacs_stamped,
        options={"size": SIZE, "correlations": replace(_CORRELATIONS, allowed=Range(0, 1, count=4))},
    ),
)
