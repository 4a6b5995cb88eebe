"""Finding a user's image files, and reading their domains, classes and splits from the folders' names."""

import errno
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dgrepro.custom.readers.report import ValidationReport, folded, some
from dgrepro.data.images import (
    SUFFIXES,
    is_image,
    walk,
)
from dgrepro.errors import UsageError

_TEST, _TRAIN = ("test", "testing"), ("train", "training")
_SPLITS = {*_TEST, *_TRAIN, "val", "valid", "validation", "dev", "eval"}
SCAN_SUFFIXES = ".dcm", ".dicom", ".nii", ".nii.gz", ".nrrd", ".mha", ".svs"  # which Pillow cannot read
CONVERT = "Convert them to PNG or TIFF, one slice a file."
_LAYOUT = "Lay the images out as FOLDER/domain/class/image, or give a table."


@dataclass(frozen=True)
class LabelledImage:
    """An image's file, with the class, the domain if any, and the split that its folders name."""

    file: Path
    label: str
    domain: str | None
    is_test: bool


def images_in(folder: Path, report: ValidationReport) -> list[Path]:
    """The images at any depth in a folder, sorted, and relative to it. With none, a ``UsageError``."""

    def not_listed(error: OSError) -> None:
        if error.errno == errno.ELOOP:
            report.skipped("a link to a folder above it", [error.filename])
        else:
            report.errors.append(f"{error.filename} cannot be listed: {error.strerror}.")

    files: list[Path] = []
    for parent, subfolders, names in walk(folder, not_listed):
        relative = parent.relative_to(folder)
        files += [relative / name for name in names]
        if not subfolders and not names and parent != folder:
            report.skipped("empty", [parent])
    files.sort()
    images, others = [f for f in files if is_image(f.name)], [str(f) for f in files if not is_image(f.name)]
    if not images:
        report.stop_at_errors()
        hint = _LAYOUT
        if scans := [name for name in others if name.lower().endswith(SCAN_SUFFIXES)]:
            hint = f"Scans such as {scans[0]} cannot be read. {CONVERT}"
        elif tables := [
            name for name in others if name.lower().endswith((".csv", ".tsv", ".xlsx", ".parquet"))
        ]:
            hint = f"To read a table, name its file: {folder / tables[0]}"
        raise UsageError(f"{folder} holds no images ({' '.join(SUFFIXES)}). {hint}")
    report.skipped("no images", others)
    return images


def labelled_images(folder: Path, report: ValidationReport) -> list[LabelledImage]:
    """Find the images in ``domain/class/`` or ``class/`` folders.

    Args:
        folder: Their root. Folders such as ``train`` and ``test`` may lie above or below the domains.
        report: Takes what is skipped, and an error for each image that lies beside the classes' folders.

    Returns:
        The images, sorted by path.

    Raises:
        UsageError: If there is no image in any folder.
    """
    files = images_in(folder, report)
    report.skipped("outside any folder", [file for file in files if len(file.parts) == 1])
    parents = {file: file.parts[:-1] for file in files if len(file.parts) > 1}
    if not parents:
        raise UsageError(f"The images in {folder} lie in no folder that names their class. {_LAYOUT}")
    # Unpacking an archive often leaves the data one folder down.
    while len({parts[0] for parts in parents.values()}) == 1 and min(map(len, parents.values())) > 2:
        parents = {file: parts[1:] for file, parts in parents.items()}
    splits: dict[Path, str] = {}
    for level in range(3):
        at_level = _splits_at(parents, level)
        parents |= {file: parents[file][:level] + parents[file][level + 1 :] for file in at_level}
        splits |= at_level
    report.warn("These splits were pooled: {}.", *sorted(set(splits.values())))
    has_domains = any(len(parts) > 1 for parts in parents.values())
    if has_domains and (loose := [folder / file for file, parts in parents.items() if len(parts) == 1]):
        report.errors.append(f"{some(loose, 5)} is in no class's folder. Move it into one, or remove it.")
    images = []
    for file, parts in parents.items():
        is_test = is_test_split(splits.get(file, ""))
        if not has_domains:
            images.append(LabelledImage(folder / file, label=parts[0], domain=None, is_test=is_test))
        elif len(parts) > 1:
            images.append(LabelledImage(folder / file, label=parts[1], domain=parts[0], is_test=is_test))
    cells = {(image.domain, image.label) for image in images}
    domains, labels = ({*names} for names in zip(*cells, strict=True))
    if len(cells) == len(labels) > len(domains) > 1:
        report.errors.append(
            f"No class, such as {min(labels)!r}, is in two domains, such as {min(domains)!r}. If the first "
            "folders are the classes and the second are patients or the like, list the images in a table "
            "with the columns path, label and group."
        )
    return images


def are_splits(names: Iterable[str]) -> bool:
    """Whether these are names of splits: such as train and test, or with the same other words, test_set."""
    other_words = set()
    for name in names:
        words = _words(name)
        if not _SPLITS.intersection(words):
            return False
        other_words.add(tuple(word for word in words if word not in _SPLITS))
    return len(other_words) == 1


def is_test_split(name: str) -> bool:
    """Whether a split's name says that it is for testing."""
    return any(word in _TEST for word in _words(name))


def is_training_split(name: str) -> bool:
    """Whether a split's name says that it is for training."""
    return any(word in _TRAIN for word in _words(name))


def _words(name: str) -> list[str]:
    return folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).split()


def _splits_at(parents: dict[Path, tuple[str, ...]], level: int) -> dict[Path, str]:
    """Each file's folder at ``level``, if that is a split. A class of trains has other neighbours."""
    siblings = defaultdict(set)
    for parts in parents.values():
        if len(parts) > level:
            siblings[parts[:level]].add(parts[level])
    mixed = {above for above, names in siblings.items() if not are_splits(names)}
    # class/train/image has no folder below the split
    fewest_parts = level + 1 if level and not mixed else max(level + 1, 3)
    splits = {
        file: parts[level]
        for file, parts in parents.items()
        if len(parts) >= fewest_parts and parts[:level] not in mixed
    }
    cells = {parts[1:3] if file in splits else parts[:2] for file, parts in parents.items()}
    if level == 0 and len({cell[-1] for cell in cells}) == len(cells):
        return {}  # no class would recur, so the folders below the splits are no domains
    return splits


def located(text: str, folder: Path) -> Path:
    """A path in a table, which starts in ``folder``, as Windows or macOS may have spelt it."""
    spellings = [text, *(unicodedata.normalize(form, text.replace("\\", "/")) for form in ("NFC", "NFD"))]
    paths = [folder / os.path.expanduser(spelling) for spelling in spellings]  # noqa: PTH111 (never raises)
    return next(filter(os.path.exists, paths), paths[0])


def files_named(names: Iterable[str], folder: Path, most_folders: int) -> dict[str, list[Path]]:
    """Find the files that a table names without their folder, or without their extension.

    Args:
        names: The table's cells.
        folder: Where to search.
        most_folders: When to give up, since the table may lie in a huge tree that has nothing to do with it.

    Returns:
        The files for each name that has any. Where it has images, only those.
    """
    wanted, matches = set(names), defaultdict(list)
    for parent, _, files in islice(walk(folder), most_folders):
        relative = parent.relative_to(folder).as_posix()
        for file in files:
            stem = file.rpartition(".")[0]
            for name in wanted.intersection((file, stem, f"{relative}/{stem}")):
                matches[name].append(parent / file)
    return {name: [f for f in files if is_image(f.name)] or files for name, files in matches.items()}
