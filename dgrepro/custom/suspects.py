"""What a comparison says of the shortcut itself: the columns that are suspect, or a sheet of images.

The search is made once, on the rows that train in some run, and decides nothing about any model. Its result
is kept in the store, so that a finished comparison prints without preparing the inputs again.
"""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from dgrepro.custom.baselines import spec_of
from dgrepro.custom.config import FEATURES, IMAGES
from dgrepro.custom.experiment import UserExperiment
from dgrepro.custom.readers import Collection, at_size, codes_of
from dgrepro.custom.readers.images import ImageFiles
from dgrepro.custom.split import units
from dgrepro.data.base import Array
from dgrepro.errors import UsageError
from dgrepro.files import atomic_write
from dgrepro.runs.store import Store, unwritable
from dgrepro.spec import Part
from dgrepro.streams import stream
from dgrepro.training.linear import DRM_LINEAR

RANKING = {"feature": object, "category": object, "statistic": float, "p_value": float}  # its columns
MISSING = "(missing)"  # the category of a column's empty cells
_LEVEL = 0.05
_MOST_NAMED = 3
_SHEET_CLASSES, _SHEET_IMAGES, _SIDE, _HEADING = 8, 6, 96, 20  # images at each end; the last two in pixels


@dataclass(frozen=True, kw_only=True)
class Suspects:
    """What ``find_shortcut`` made of a comparison's data.

    Attributes:
        detected: Whether it found a shortcut.
        p_value: For the hypothesis that nothing's link to the label varies across domains.
        ranking: Rows with the columns ``RANKING``, the most suspect first.
        refusal: Why it could not search, if it could not.
    """

    detected: bool = False
    p_value: float = 1.0
    ranking: list[list[Any]]
    refusal: str = ""


def search(experiment: UserExperiment) -> tuple[Suspects, Array | None]:
    """Search for a shortcut. If one is detected, also return where each searched row lies along it."""
    from dgrepro.matching.shortcuts import find_shortcut

    data, rows = experiment.data, _independent_rows(experiment)
    x, names = _inputs(experiment.linear, rows)
    try:
        shortcut = find_shortcut(x, data.y[rows], data.domain[rows])
    except UsageError as error:
        return Suspects(ranking=[], refusal=str(error)), None
    strongest: dict[object, list[Any]] = {}  # a column has an input for each of its categories
    for position, statistic, p_value in shortcut.ranking.itertuples(index=False):
        feature, category = names[position]
        strongest.setdefault(feature, [feature, category, float(statistic), float(p_value)])
    suspects = Suspects(
        detected=bool(shortcut.detected), p_value=shortcut.p_value, ranking=list(strongest.values())
    )
    return suspects, shortcut.z[:, 0] if shortcut.detected else None


def search_if_missing(experiment: UserExperiment, store: Store, fresh: bool) -> None:
    """Search for a shortcut and store the result, unless it is there already and not wanted ``fresh``."""
    if not experiment.seeks_shortcut or (not fresh and stored(experiment, store)):
        return
    suspects, z = search(experiment)
    file = _file(experiment, store)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.parent / "shortcuts.lock"):
            if z is not None and experiment.config.inputs == IMAGES:
                _write_sheet(experiment.data, _independent_rows(experiment), z, file.with_suffix(".png"))
            with atomic_write(file) as temporary:
                temporary.write_text(json.dumps(asdict(suspects)), "utf-8")
    except OSError as error:
        raise unwritable(file.parent, error) from error


def stored(experiment: UserExperiment, store: Store) -> Suspects | None:
    """The search's result. One that is lost or damaged can be made again, so it is only missing."""
    if not experiment.seeks_shortcut:
        return None
    try:
        return Suspects(**json.loads(_file(experiment, store).read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return None


def ranking_frame(suspects: Suspects | None) -> pd.DataFrame:
    """The ranking as a frame, which has its columns even if there was no search."""
    return pd.DataFrame(suspects.ranking if suspects else [], columns=list(RANKING)).astype(RANKING)


def sentences(suspects: Suspects, experiment: UserExperiment, store: Store) -> list[str]:
    """What was found, or that nothing was, and what cannot be."""
    if suspects.refusal:
        return [f"No shortcut could be sought: {suspects.refusal}"]
    blind_spot = "One that is equally strong in every domain cannot be seen."
    if suspects.p_value >= _LEVEL:
        return ["There is no evidence of a shortcut.", blind_spot]
    if experiment.linear.config.inputs != FEATURES:
        what = "something in the inputs"
    else:
        what = suspect_columns(suspects) or "no single column, but several together"
    evidence = "p < 0.001" if suspects.p_value < 0.001 else f"p = {suspects.p_value:.3f}"
    varies = f"the link to the label varies by domain ({evidence}) for {what}"
    if not suspects.detected:
        return [f"No clear shortcut: {varies}, which label noise or a shift may explain.", blind_spot]
    sheet = _file(experiment, store).with_suffix(".png")
    where = [f"See {sheet} for the images at each end of it."] if sheet.exists() else []
    return [f"Possible shortcut: {varies}.", *where, blind_spot]


def suspect_columns(suspects: Suspects) -> str:
    """The few columns with the clearest evidence, in words; empty if no single one has any."""
    return ", ".join(_name(*row[:2]) for row in suspects.ranking[:_MOST_NAMED] if row[3] < _LEVEL)


def _name(feature: object, category: str | None) -> str:
    name = feature if isinstance(feature, str) else f"column {feature}"
    if category is None:
        return name
    return f"{name} (whether it is {'missing' if category == MISSING else category})"


def _file(experiment: UserExperiment, store: Store) -> Path:
    """The data's hash leaves out the names of the columns, which the ranking holds."""
    options = {"columns": [column.name for column in experiment.data.columns]}
    spec = replace(
        spec_of(experiment, DRM_LINEAR, experiment.held_out[0], seed=0),
        held_out=tuple(filter(None, experiment.held_out)),
        protocol=Part("ranking", options),
    )
    return store.own.folder / "shortcuts" / f"{spec.id}.json"


def _independent_rows(experiment: UserExperiment) -> Array:
    """The rows that train in some run. The p-values take them as independent, so a unit gives just one."""
    rows = np.flatnonzero(np.any([experiment.training_rows(name) for name in experiment.held_out], axis=0))
    if (unit := units(experiment.data)) is None:
        return rows
    rows = stream("shortcut rows").permutation(rows)
    return np.sort(rows[np.unique(unit[rows], return_index=True)[1]])


def _inputs(experiment: UserExperiment, rows: Array) -> tuple[Array, list[tuple[object, str | None]]]:
    """What a baseline would be fed, and for each input the column's name or position, and its category."""
    from dgrepro.custom.provider import table_preprocessor  # with torch

    x, columns = experiment.provider.x[rows], experiment.data.columns
    if experiment.config.inputs != FEATURES:
        return x, [(position, None) for position in range(x.shape[1])]
    preprocessor = table_preprocessor(x, columns)
    features = [column.name for column in columns] if columns else range(x.shape[1])
    names: list[tuple[object, str | None]] = [(features[at], None) for at in preprocessor.layout.numbers]
    for position, code in preprocessor.layout.flags:
        if code is None:
            names.append((features[position], MISSING))
        else:
            categories = columns[position].categories or ()
            names.append((features[position], categories[np.abs(codes_of(categories) - code).argmin()]))
    return preprocessor(x), names


def _write_sheet(data: Collection, rows: Array, z: Array, file: Path) -> None:
    """A line for each of the commonest classes, so that its two ends differ by the shortcut alone."""
    from PIL import Image, ImageDraw

    from dgrepro.data.images import resized

    sizes = np.bincount(data.y[rows])
    labels = [label for label in np.argsort(-sizes, kind="stable")[:_SHEET_CLASSES] if sizes[label] > 1]
    right, line = _SHEET_IMAGES * _SIDE + _HEADING, _SIDE + _HEADING
    sheet = Image.new("RGB", (right + _SHEET_IMAGES * _SIDE, line * len(labels)), "white")
    for number, label in enumerate(labels):
        in_order = rows[np.argsort(z, kind="stable")]
        in_order = in_order[data.y[in_order] == label]
        count, top = min(_SHEET_IMAGES, len(in_order) // 2), number * line
        for left, end, chosen in ((0, "lowest", in_order[:count]), (right, "highest", in_order[-count:])):
            ImageDraw.Draw(sheet).text((left + 2, top + 4), f"{data.classes[label]}: {end} z", "black")
            x = data.x
            inputs = ImageFiles((x[r] for r in chosen), x.pixel_range) if isinstance(x, list) else x[chosen]
            (images,) = at_size(inputs, partial(resized, size=_SIDE), 0, _SHEET_IMAGES)
            for at, image in enumerate(images):
                sheet.paste(Image.fromarray(image.transpose(1, 2, 0)), (left + at * _SIDE, top + _HEADING))
    with atomic_write(file) as temporary:
        sheet.save(temporary, "PNG")
