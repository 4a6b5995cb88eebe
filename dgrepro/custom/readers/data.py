"""A user's own data set: read, checked and described. New inputs for a model are read the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dgrepro.analysis.render import Grid, as_text
from dgrepro.custom.readers import folders, images, validate
from dgrepro.custom.readers.collection import NO_DOMAINS, Collection, RawData, Role, digests_of, find_copies
from dgrepro.custom.readers.columns import read_options
from dgrepro.custom.readers.report import ValidationReport, first_lines, folded, likeness, some
from dgrepro.custom.readers.sources import labelled, unlabelled
from dgrepro.custom.split import check_splittable
from dgrepro.data.base import Array
from dgrepro.errors import UsageError, check_name

MOST_CLASSES, MOST_DOMAINS = 5000, 1000
_WIDEST, _TALLEST = 8, 12  # of the table of counts


class Data:
    """Your own examples, checked. Print it to see the counts by domain and class, and the warnings.

    Args:
        source: A ``domain/class/image`` or ``class/image`` folder; a CSV, ``.xlsx`` or Parquet file; a
            DataFrame; a list of image files; an array with an example a row; a torch ``Dataset`` whose items
            are dictionaries, ``(x, label)`` or ``(x, label, domain)``; or a dict of such data sets by domain.
        label: The column of classes, by default ``label``; or each row's class.
        domain: The same for domains. Without any, the data serves :func:`fit` alone.
        group: The same for what must not be split, such as a patient.
        identity: The same for the object that a row shows, if it recurs in every domain. PerfMatch needs it.
        shortcut: The same for a category that goes with the class and should not be relied on, such as the
            scanner. Group balancing needs it. Its column is no feature, and is never taken by default.
        ignore: Columns that are no features, as a list or separated by commas.
        missing: More codes for a missing value, such as ``-9999``, ``"?,chol=0"`` or ``{"chol": 0}``.
        decimal: ``"."`` or ``","``, where the table does not show which is its decimal mark.
        kinds: What columns hold, as in ``{"zip": "category"}`` or ``"zip=category"``: ``number``,
            ``category``, or ``image`` for the names of files. A stated kind is never second-guessed. Just
            ``"number"`` vouches for every column that is read as numbers.
        pixel_range: Black and white in image files of more than 8 bits, such as ``(0, 4095)``.

    Attributes:
        classes: The names of the classes, in the order of a model's outputs.
        domains: The names of the domains.
        warnings: A sentence for each thing that was left out, or that deserves a look.

    Raises:
        UsageError: Naming the paths, rows or columns that are wrong or ambiguous, and the option that helps.

    Example:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"dose": [1.5, 0.2, 2.5, 0.4], "ward": 3, "label": ["ill", "well"] * 2})
        >>> data = Data(table.assign(domain="north"), kinds={"ward": "category"}, ignore="dose")
        >>> len(data), data.classes, data.domains
        (4, ('ill', 'well'), ('north',))
    """

    def __init__(
        self,
        source: Any,
        *,
        label: Any = None,
        domain: Any = None,
        group: Any = None,
        identity: Any = None,
        shortcut: Any = None,
        ignore: str | Sequence[str] | None = None,
        missing: str | float | Sequence[Any] | Mapping[str, Any] | None = None,
        decimal: str | None = None,
        kinds: str | Sequence[str] | Mapping[str, str] | None = None,
        pixel_range: str | Sequence[float] | None = None,
    ) -> None:
        report = ValidationReport()
        options = read_options(missing, decimal, kinds=kinds, pixel_range=pixel_range)
        roles = {"label": label, "domain": domain, "group": group, "identity": identity}
        if shortcut is not None:  # unless it is named, a column called so is a feature like any other
            roles["shortcut"] = shortcut
        if isinstance(ignore, str):
            ignore = ignore.split(",")
        ignored = [name for name in ignore or () if name]
        raw = labelled(source, roles, ignore=ignored, options=options, report=report)
        if options.pixel_range and not isinstance(raw.x, list):
            raise UsageError("pixel_range is for image files. Scale an array's values yourself.")
        if "domain" not in raw.roles:
            hint = " A column can be named with --domain." if raw.columns else ""
            report.warn(f"There are no domains, so fit can use this data and compare cannot.{hint}")
        data = _collected(raw, report)
        validate.check_shortcut(raw, data, report)
        validate.check_names(raw, data, report)
        for role in ("group", "identity"):
            if roles[role] is None:
                validate.check_default_role(role, raw, data, report)
        _stop_at_errors(data, report)
        data = replace(data, copies=find_copies(data.x, data.digests))
        validate.check_structure(raw, data, report)
        data = replace(data, group=validate.check_features(raw, data, report)).in_order()
        try:
            check_splittable(data)
        except UsageError as error:
            report.errors.append(str(error))
        _stop_at_errors(data, report)
        self.classes, self.domains, self.warnings = data.classes, data.domains, tuple(report.warnings)
        shown = tuple(first_lines(self.warnings))
        self._collection = replace(data, warnings=shown, flattering=tuple(report.flattering))

    def __len__(self) -> int:
        return len(self._collection.y)

    def __repr__(self) -> str:
        return _described(self._collection, self.warnings)


def collection_of(data: Any, *, without_test: bool = False) -> Collection:
    """The examples of a ``Data``.

    Args:
        data: A ``Data``, or a source that it can read with no options.
        without_test: Whether to leave out those that a folder or a column marks for testing.

    Returns:
        The checked examples.

    Raises:
        UsageError: As ``Data`` does.
    """
    collection = (data if isinstance(data, Data) else Data(data))._collection
    if without_test and len((collection := collection.without_test()).classes) < 2:
        raise UsageError("Without the examples that are marked as test, there are fewer than two classes.")
    return collection


def describe_inputs(data: Collection) -> dict[str, Any]:
    """What a saved model must keep under ``inputs``, for :func:`read_for_model` to read as ``Data`` did."""
    return {
        "missing": {column: list(values) for column, values in data.options.missing.items()},
        "decimal": data.options.decimal,
        "percent": [column.name for column in data.columns if column.percent],
        "pixel_range": data.options.pixel_range and list(data.options.pixel_range),
    }


def read_for_model(
    source: Any,
    inputs: Mapping[str, Any],
    report: ValidationReport,
    *,
    missing: Any = None,
    decimal: str | None = None,
    pixel_range: Any = None,
) -> RawData:
    """Read new inputs as a model's training data was read. Nothing is written to disk.

    A model whose description has no ``percent``, as in formats 1 and 2, keeps the rules that it was saved
    under: a workbook's 62% is 0.62, 2.162 is a decimal, and of a stack of images the first is read.

    Args:
        source: Any that ``Data`` takes, or one image's file.
        inputs: The ``inputs`` of the model's description.
        report: Takes the warnings.
        missing: More codes for a missing value, beside those of the training data.
        decimal: The decimal mark, in place of the training data's.
        pixel_range: Black and white, in place of the training data's.

    Returns:
        The inputs, in the order in which they came.

    Raises:
        UsageError: For inputs of another kind or shape, a missing column, or a value that cannot be read.
    """
    pixel_range = inputs.get("pixel_range") if pixel_range is None else pixel_range
    options = read_options(missing, decimal, pixel_range=pixel_range)
    codes = {column: list(values) for column, values in inputs.get("missing", {}).items()}
    for column, values in options.missing.items():
        if column:
            check_name(column, [*map(folded, inputs["columns"]), *filter(None, codes)], "column in --missing")
        codes.setdefault(column, []).extend(values)
    takes_images, shape = inputs["kind"] == "images", tuple(inputs["shape"])
    raw = unlabelled(source, inputs, replace(options, missing=codes), report)
    if takes_images and isinstance(raw.x, list):
        images.check_images(raw.x, raw.location, report, strict="percent" in inputs)
    elif not takes_images and (isinstance(raw.x, list) or raw.x.shape[1:] != shape):
        given = "images" if isinstance(raw.x, list) else f"of shape {raw.x.shape[1:]}"
        wanted = f"rows of numbers of shape {shape}"
        if inputs["columns"]:
            wanted = f"a table with the columns {some(inputs['columns'])}"
        raise UsageError(f"This model takes {wanted}, and these are {given}.")
    report.stop_at_errors()
    return raw


def _collected(raw: RawData, report: ValidationReport) -> Collection:
    labels = raw.roles["label"]
    domains = raw.roles.get("domain") or Role((NO_DOMAINS,), np.zeros_like(labels.codes))
    _check_limit(len(labels.names), MOST_CLASSES, what="classes", role="label")
    _check_limit(len(domains.names), MOST_DOMAINS, what="domains", role="domain")
    known: dict[str, Any] = {}
    for name in {"group", "identity", "shortcut"} & raw.roles.keys():
        # Patient p7 is patient P7: to take two groups for one can never split either.
        role = raw.roles[name]
        evened = np.array([*map(likeness, role.names)], object)
        _, firsts, numbers = np.unique(evened, return_index=True, return_inverse=True)
        known[name] = numbers[role.codes]
        if name == "shortcut":
            known["shortcut_names"] = tuple(role.names[first] for first in firsts)
            known["shortcut_column"] = role.column or name
    is_test = np.zeros(len(labels.codes), bool) if raw.is_test is None else raw.is_test
    for train in filter(folders.is_training_split, domains.names):  # the splits stand where the domains would
        are_tests = [folders.are_splits([train, n]) and folders.is_test_split(n) for n in domains.names]
        is_test = is_test | np.array(are_tests)[domains.codes]
    if isinstance(raw.x, list):
        digests = images.examine(raw.x, raw.location, report)
    else:
        digests = digests_of(raw.x, raw.columns)
    return Collection(
        x=raw.x,
        y=labels.codes,
        domain=domains.codes,
        keys=raw.keys,
        digests=digests,
        classes=labels.names,
        domains=domains.names,
        columns=raw.columns,
        options=raw.options,
        is_test=is_test if is_test.any() and not is_test.all() else None,
        **known,
    )


def _check_limit(count: int, most: int, *, what: str, role: str) -> None:
    if count > most:
        raise UsageError(
            f"There are {count:,} {what}, and the limit is {most:,}. "
            f"Is the {role} a measurement, or the name of each example?"
        )


def _stop_at_errors(data: Collection, report: ValidationReport) -> None:
    if report.errors:
        report.stop_at_errors(_described(data, report.warnings))


def _described(data: Collection, warnings: Sequence[str]) -> str:
    """The summary, the table of counts, and the warnings."""
    counts, corner = data.counts(), "class"
    rows, columns = [n or "(empty)" for n in data.classes], [n or "(empty)" for n in data.domains]
    if len(columns) > max(_WIDEST, len(rows)):
        corner, rows, columns, counts = "domain", columns, rows, counts.T
    rows, counts = _shortened(rows, counts, _TALLEST)
    columns, counts = _shortened(columns, counts.T, _WIDEST)
    first = 1 if data.domains == (NO_DOMAINS,) else 0  # its one column is the total
    grid = [[corner, *columns[first:]]]
    for name, line in zip(rows, counts.T[:, first:], strict=True):
        grid.append([name, *(f"{count:,}" for count in line)])
    return as_text(Grid(data.summary, grid, first_lines(warnings)))


def _shortened(names: list[str], counts: Array, most: int) -> tuple[list[str], Array]:
    """The first rows, one for the rest, and the total."""
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
        counts = np.r_[counts[:most], [counts[most:].sum(0)]]
    return [*names, "all"], np.r_[counts, [counts.sum(0)]]
