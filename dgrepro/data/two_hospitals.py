"""Jiles and Chakraborty's X-ray experiment on other domains: NIH's two views, and Guangzhou's children."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dgrepro.data.base import SIZE, DataCard, Domain, Frozen, MultiDomainData, fingerprint
from dgrepro.data.cache import content_hash
from dgrepro.data.images import image_files, open_image
from dgrepro.data.sources import SOURCES, check_source, locate
from dgrepro.data.xrays import decode_xrays, listed_files, read_nih, read_nih_views
from dgrepro.errors import UsageError
from dgrepro.parameters import FLAG, Parameter
from dgrepro.streams import stream

# Jiles and Chakraborty's three shifts of class 0, each counted here in pixels of a 224 px image.
SHIFTS = {"NIH AP": 45, "NIH PA": 35, "Guangzhou": 15}
_SHIFTED_AT = 224
_MOST_TRAINING, _MOST_VALIDATION = 800, 200  # their images for each domain
_OFFICIAL_IMAGES = {"NIH": 112_120, "Guangzhou": 5_856}
_OFFICIAL_NIH_SIDE = 1024


@dataclass(frozen=True)
class Scan:
    """An image's file, whether it shows pneumonia, its patient, and a key of ``SHIFTS``."""

    file: Path
    label: int
    patient: str
    domain: str


def two_hospitals(seed: int, size: int = 224, shifted: bool = True) -> MultiDomainData:
    """Pneumonia against its absence, with no patient in two domains or in two splits.

    If ``shifted``, class 0 is moved down wherever it is trained or validated on. The domains can be small, so
    a held-out one is tested on all of its training and validation images, unshifted.
    """
    check_source("two-hospital-xrays")
    rng, scans = stream(seed, "data"), all_scans()
    # An NIH patient may have been imaged in both views, and keeps the view of one random image.
    domain_of = {scans[row].patient: scans[row].domain for row in rng.permutation(len(scans))}
    pixels, y, domains, start = [], [], [], 0
    for name, shift in SHIFTS.items():
        members = [scan for scan in scans if scan.domain == name == domain_of[scan.patient]]
        train, validation = _split_by_patient(members, name, rng)
        files = [scan.file for scan in train + validation]
        labels = np.array([scan.label for scan in train + validation], np.int64)
        for moved in ((labels == 0) & shifted, np.zeros(len(files), bool)):  # to train on, then to test on
            pixels.append(decode_xrays(files, moved, shift=shift, loaded=_SHIFTED_AT, size=size))
            y.append(labels)
        domains.append(Domain(name, *np.split(start + np.arange(2 * len(files)), [len(train), len(files)])))
        start += 2 * len(files)
    return MultiDomainData(
        np.concatenate(pixels),
        np.concatenate(y),
        classes=2,
        domains=tuple(domains),
        fingerprint=_fingerprint(scans),
        altered=scan_differences(scans),
        frozen=Frozen(),
    )


def all_scans() -> list[Scan]:
    """Both hospitals' images, in a fixed order."""
    return _nih_scans() + _guangzhou_scans()


def _nih_scans() -> list[Scan]:
    folder, table = locate("nih")
    labels, is_ap = read_nih(table), read_nih_views(table)
    names = sorted(labels)
    # An official name is the patient's number, an underscore, and the number of the visit.
    return [
        Scan(file, labels[name], name.partition("_")[0], "NIH AP" if is_ap[name] else "NIH PA")
        for name, file in zip(names, listed_files(folder, names, "nih"), strict=True)
    ]


def _guangzhou_scans() -> list[Scan]:
    """Copies divide the images among ``train``, ``val`` and ``test`` differently, so all are pooled."""
    (folder,), scans = locate("guangzhou"), {}
    for label, kind in enumerate(("NORMAL", "PNEUMONIA")):
        for split in ("train", "val", "test"):
            for file in map(Path, image_files(folder / split / kind)):
                if not (patient := re.search(r"person\d+|IM-\d+", file.name)):
                    raise UsageError(
                        f"The name of {file} gives no patient, as person12_virus_3.jpeg or IM-0115-0001.jpeg "
                        f"would. {SOURCES['guangzhou'].hint()}"
                    )
                scans[file.name] = Scan(file, label, patient[0], "Guangzhou")
    return [scans[name] for name in sorted(scans)]


def _split_by_patient(scans: list[Scan], domain: str, rng: np.random.RandomState) -> list[list[Scan]]:
    """Training and validation images. A fifth of the patients validate, and each split is half positive."""
    patients = rng.permutation(sorted({scan.patient for scan in scans}))
    validating = set(patients[: len(patients) // 5])
    shuffled = [scans[row] for row in rng.permutation(len(scans))]
    splits = []
    for is_validation, most in ((False, _MOST_TRAINING), (True, _MOST_VALIDATION)):
        members = [scan for scan in shuffled if (scan.patient in validating) == is_validation]
        normal, pneumonia = ([scan for scan in members if scan.label == label] for label in (0, 1))
        each = min(len(normal), len(pneumonia), most // 2)
        if not each:
            raise UsageError(f"{domain} has too few patients to put both classes in each split.")
        splits.append([scan for pair in zip(normal[:each], pneumonia[:each], strict=True) for scan in pair])
    return splits


def _fingerprint(scans: list[Scan]) -> str:
    """Of every name and label, and of each hospital's first or last images: hashing all would read 45 GB."""
    listing = [f"{scan.file.name} {scan.label} {scan.domain}" for scan in scans]
    sample = content_hash([scan.file for scan in scans[:4] + scans[-4:]])
    return fingerprint(np.frombuffer("\n".join([sample, *listing]).encode(), np.uint8))


def scan_differences(scans: list[Scan]) -> str:
    """How these copies differ from the official ones, if they do."""
    differences = []
    for hospital, official in _OFFICIAL_IMAGES.items():
        if (count := sum(scan.domain.startswith(hospital) for scan in scans)) != official:
            differences.append(f"{count:,} {hospital} images, not {official:,}")
    if (side := min(open_image(scans[0].file).size)) != _OFFICIAL_NIH_SIDE:
        differences.append(f"NIH images of {side:,} px, not {_OFFICIAL_NIH_SIDE:,}")
    return "; ".join(differences)


CARDS = (
    DataCard(
        "two-hospital-xrays",
        "Chest X-rays of two hospitals",
        tuple(SHIFTS),
        shape=(1, 224, 224),
        classes=2,
        rows=(_MOST_TRAINING, _MOST_VALIDATION),
        build=two_hospitals,
        source="two-hospital-xrays",
        options={
            "size": SIZE,
            "shifted": Parameter("Whether class 0 is moved down in the training domains.", FLAG),
        },
    ),
)
