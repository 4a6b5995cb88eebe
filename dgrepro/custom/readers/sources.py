"""Reading what a user hands over: a folder, a table, an array, a list of files or a torch Dataset."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from dgrepro.custom.readers import folders, images, table
from dgrepro.custom.readers.collection import RawData, Role, role_of
from dgrepro.custom.readers.column_types import (
    ID,
    IMAGE,
    SPREADSHEET_ERRORS,
    Cells,
    as_numbers,
    is_named_id,
    looks_numeric,
    trimmed,
)
from dgrepro.custom.readers.columns import FeatureReader, ReadOptions
from dgrepro.custom.readers.folders import are_splits, is_test_split
from dgrepro.custom.readers.groups import implied_group
from dgrepro.custom.readers.images import ImageFiles
from dgrepro.custom.readers.report import ValidationReport, folded, in_rows, name_of, some
from dgrepro.custom.readers.table import Sheet
from dgrepro.data.base import Array
from dgrepro.data.images import is_image
from dgrepro.errors import UsageError

MOST_DATASET_BYTES = 8 * 10**9
_TOTALS = "total", "totals", "grand total", "subtotal", "sum"
_PATH_COLUMNS = "path", "image", "file", "filename", "file name", "filepath", "file path", "image path"


def labelled(
    source: Any,
    roles: Mapping[str, Any],
    *,
    ignore: Sequence[str],
    options: ReadOptions,
    report: ValidationReport,
) -> RawData:
    """Read examples to train on.

    Args:
        source: Any that ``Data`` takes.
        roles: For each role ``None``, a column's name, or a value for each row.
        ignore: Columns that are no features.
        options: How to read the values.
        report: Takes the warnings, and the errors that do not stop the reading at once.

    Returns:
        The examples, with their roles.

    Raises:
        UsageError: If the source cannot be read, or an option does not apply to it.
    """
    if sheet := _sheet(source, [*(_column(*role) for role in roles.items()), "class"], report):
        return _labelled_sheet(sheet, roles, ignore=ignore, options=options, report=report)
    given = {role: value for role, value in roles.items() if value is not None}
    if path := _path(source):
        for_tables = {
            "ignore": ignore,
            "decimal": options.decimal,
            "missing": options.missing,
            "kinds": options.kinds,
        }
        if wrong := [*given, *(name for name, value in for_tables.items() if value)]:
            raise UsageError(
                f"{wrong[0]} needs a table, and {path} is a folder. List its images in a CSV file."
            )
        listed = folders.labelled_images(path, report)
        files, names = [image.file for image in listed], {"label": role_of([image.label for image in listed])}
        if listed[0].domain:
            names["domain"] = role_of([image.domain for image in listed])
        is_test = np.array([image.is_test for image in listed])
        x = ImageFiles(files, options.pixel_range)
        return RawData(x, _printable(files), options=options, roles=names, is_test=is_test)
    if _is_dataset(source):
        source, own = _read_dataset(source)
        given = own | given
    rows = _from_array(source, options, report)
    if lacking := [role for role, value in {"label": "", **given}.items() if isinstance(value, str)]:
        raise UsageError(f"An array has no columns to name, so give {lacking[0]}= a value for each row.")
    if set(options.kinds) - {""}:
        raise UsageError('An array has no columns to name, so it takes only kinds="number".')
    return replace(rows, roles=_roles(given, rows.numbers, options, report=report))


def unlabelled(
    source: Any, inputs: Mapping[str, Any], options: ReadOptions, report: ValidationReport
) -> RawData:
    """Read inputs to predict on, for :func:`read_for_model`, whose arguments these are."""
    path = _path(source)
    if path and (path.is_dir() or is_image(path.name)):
        names = folders.images_in(path, report) if path.is_dir() else [Path(path.name)]
        files = ImageFiles(((path if path.is_dir() else path.parent) / n for n in names), options.pixel_range)
        return RawData(files, _printable(name.as_posix() for name in names))
    takes_images = inputs["kind"] == "images"
    wanted = _PATH_COLUMNS if takes_images else inputs["columns"]
    sheet = _sheet(source, wanted, report, percentages="percent" in inputs)
    if sheet is None:
        return _from_array(_read_dataset(source)[0] if _is_dataset(source) else source, options, report)
    if takes_images:
        without_extension = (name for name, cells in sheet.columns.items() if _named_file(sheet, cells))
        if not (column := _path_column(sheet, list(sheet.columns)) or next(without_extension, None)):
            raise UsageError(
                "This model takes images, and no column names their files. Call that one 'path'."
            )
        return _from_paths(sheet, column, options, report=report)
    if not inputs["columns"]:
        raise UsageError("This model was trained on an array without column names, so give it an array.")
    keys = _keys(sheet)
    return RawData(FeatureReader(sheet, options, report).read_known(inputs), keys, sheet.rows)


def _path(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    if not os.path.exists(path := Path(os.path.expanduser(source))) or source == "":  # noqa: PTH110, PTH111
        raise UsageError(f"There is no folder or file {str(source)!r}.")
    return path


def _sheet(source: Any, wanted: Sequence[object], report: ValidationReport, **how: bool) -> Sheet | None:
    if (path := _path(source)) and not path.is_dir():
        return table.from_file(path, filter(None, wanted), report, **how)
    return table.from_frame(source, report) if isinstance(source, pd.DataFrame) else None


def _column(role: str, value: Any) -> str | None:
    """The column that a role asks for, unless it has values of its own."""
    if value is None:
        return role
    return value if isinstance(value, str) else None


def _labelled_sheet(
    sheet: Sheet,
    roles: Mapping[str, Any],
    *,
    ignore: Sequence[str],
    options: ReadOptions,
    report: ValidationReport,
) -> RawData:
    for name in filter(None, [*options.missing, *options.kinds]):
        sheet.need(name, " Check the name in --missing or --kind.")
    ignored = {*map(sheet.need, ignore)}
    taken = _role_columns(sheet, roles, not_by_default={*ignored, *map(sheet.find, options.kinds)})
    values = {role: value for role, value in roles.items() if not _column(role, value)}
    # With label=frame["y"], the column y would otherwise be a feature, and give the answer away.
    passed = {sheet.find(getattr(value, "name", None)) for value in values.values()}
    used = {*taken.values(), *passed, *ignored}
    columns = [column for column in sheet.columns if column not in used]
    sheet.check_unambiguous([*taken.values(), *columns])
    values |= {role: sheet.columns[column].rename(column) for role, column in taken.items()}
    named = _roles(values, sheet.rows, options, report=report)
    report.stop_at_errors()  # a row of totals would only bring more errors, in every column
    return _inputs_of(sheet, columns, named, options=options, report=report)


def _inputs_of(
    sheet: Sheet,
    columns: list[str],
    roles: dict[str, Role],
    *,
    options: ReadOptions,
    report: ValidationReport,
) -> RawData:
    """Read the columns that have no role: as features, or else one of them as the names of images."""
    is_test = None
    for column in [c for c in columns if not options.kind_of(c) and _is_split_column(sheet.columns[c])]:
        splits = trimmed(sheet.columns[column])
        is_test = splits.isin([*filter(is_test_split, splits.unique())]).to_numpy(bool)
        report.warn("Left out, as the names of splits: {}.", column)
        columns.remove(column)
    stated = [column for column in columns if options.kind_of(column) == IMAGE]
    unstated = [column for column in columns if not options.kind_of(column)]
    image_column = stated[0] if stated else _path_column(sheet, unstated)
    if image_column:
        columns.remove(image_column)
        report.skipped("the inputs are images", [f"column {column!r}" for column in columns])
    keys, named_ids = _keys(sheet), {name: sheet.columns[name] for name in columns if is_named_id(name)}
    # Beside images, the other columns are read only to find out whether one of them names patients.
    reader = FeatureReader(sheet, options, ValidationReport() if image_column else report)
    x, features = reader.infer(columns)
    identifiers = reader.identifiers
    if image_column:
        identifiers |= {name: Cells(given) for name, given in named_ids.items()}
    else:
        image_column = _column_of_files(sheet, identifiers, has_features=bool(features), report=report)
        report.warn("Left out, as identifiers: {}.", *(name for name in identifiers if name != image_column))
    if not {"group", "identity"} & roles.keys():
        roles |= implied_group(sheet, identifiers, roles, image_column=image_column, report=report)
    if image_column:
        raw = _from_paths(sheet, image_column, options, report=report)
        return replace(raw, roles=roles, is_test=is_test, metadata=dict(zip(features, x.T, strict=True)))
    if not features:
        report.stop_at_errors()
        hint = "Add columns of numbers or categories, or a column 'path' of image files."
        raise UsageError(" ".join(["The table has no inputs.", *report.warnings, hint]))
    options = replace(options, decimal=reader.decimal)
    return RawData(x, keys, sheet.rows, columns=features, options=options, roles=roles, is_test=is_test)


def _role_columns(sheet: Sheet, roles: Mapping[str, Any], not_by_default: set[str | None]) -> dict[str, str]:
    """The column of each role that has one: the one that the user names, or the one with the role's name."""
    taken = {}
    for role, value in roles.items():
        name = _column(role, value)
        if value is None and role == "label" and not sheet.find(name) and sheet.find("class"):
            name = "class"
        if name and (role == "label" or value is not None or sheet.find(name) not in {None, *not_by_default}):
            taken[role] = sheet.need(name, f" Name the one that holds each row's {role} with --{role}.")
    for role in ("domain", "group", "shortcut"):
        if taken.get("label", "") == taken.get(role):
            raise UsageError(f"The column {taken[role]!r} cannot be the label and also the {role}.")
    return taken


def _is_split_column(cells: Any) -> bool:
    if not are_splits([str(cells.array[0])]):
        return False
    names = trimmed(cells).unique()
    return are_splits(names) and set(map(is_test_split, names)) == {True, False}


def _path_column(sheet: Sheet, among: Sequence[str]) -> str | None:
    """The column that names image files with their extension, whatever it is called."""

    def names_images(cells: Any) -> bool:
        return not looks_numeric(cells.array[0]) and any(
            is_image(str(cell).strip()) for cell in cells.head(100)
        )

    columns = [column for column in among if folded(column) == "path" or names_images(sheet.columns[column])]
    usual = [column for name in _PATH_COLUMNS for column in columns if folded(column) == name]
    if len(columns) > 1 and not usual:
        raise UsageError(
            f"The columns {some(columns)} all name images. Choose one: --kind {columns[0]}=image"
        )
    return next(iter(usual or columns), None)


def _named_file(sheet: Sheet, cells: Any) -> Path | None:
    """One of the files that a column's cells name, if most of them do, with or without the extension."""
    sample = {text for text in _texts(cells.iloc[:: -(-len(cells) // 50)]) if text}
    paths = [folders.located(text, sheet.folder) for text in sample]
    files = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (never raises)
    if not files:
        files = [path for path in paths if path.name.lower().endswith(folders.SCAN_SUFFIXES)]
    if not files:
        files = [matches[0] for matches in folders.files_named(sample, sheet.folder, 1000).values()]
    # Row numbers would match some files by chance.
    needed = len(sample) if all(map(str.isdigit, sample)) else len(sample) / 2
    return min(files) if files and len(files) >= needed else None


def _column_of_files(
    sheet: Sheet, identifiers: Mapping[str, Cells], *, has_features: bool, report: ValidationReport
) -> str | None:
    """The identifiers that name images, if nothing else could be the inputs. Else the user chooses."""
    for name, cells in identifiers.items():
        if not (file := _named_file(sheet, cells.given)):
            continue
        start, otherwise = (
            f"{name!r} names files such as {file}",
            f"train on the other columns, add --ignore {name}",
        )
        if not is_image(file.name):
            report.errors.append(
                f"{start}, which cannot be read as images. {folders.CONVERT} To {otherwise}."
            )
        elif has_features:
            report.errors.append(f"{start}. To train on them, add --kind {name}=image; to {otherwise}.")
        else:
            sheet.columns[name] = cells.given
            return name
    return None


def _keys(sheet: Sheet) -> Any:
    return pd.Index(trimmed(sheet.columns[column]), name=None) if (column := sheet.find(ID)) else sheet.rows


def _printable(paths: Iterable[object]) -> Any:
    """A file's name may hold bytes that are no text."""
    return pd.Index([str(path).encode(errors="backslashreplace").decode() for path in paths])


def _texts(cells: Any) -> list[str]:
    """Each cell as a file's name. Unlike other names, it keeps its inner spaces and its accents' spelling."""
    texts = []
    for cell in cells:
        if pd.isna(cell):
            texts.append("")
        else:
            texts.append(name_of(cell) if isinstance(cell, float) else str(cell).strip())
    return texts


def _from_paths(sheet: Sheet, column: str, options: ReadOptions, *, report: ValidationReport) -> RawData:
    sheet.check_unambiguous([column])
    texts = _texts(sheet.columns[column])
    if len(empty := sheet.rows[[not text for text in texts]]):
        report.errors.append(f"{in_rows(empty)}: {column!r} is empty.")
    files = {text: folders.located(text, sheet.folder) for text in texts if text}
    if any(text.lower().endswith(folders.SCAN_SUFFIXES) for text in files):
        raise UsageError(
            f"{column!r} names scans that cannot be read, such as {min(files)}. {folders.CONVERT}"
        )
    if not any(map(os.path.isfile, files.values())):
        matches = folders.files_named(files, sheet.folder, 10_000)
        if several := next((paths for paths in matches.values() if len(paths) > 1), None):
            raise UsageError(f"A cell of {column!r} may mean any of {some(several, 3)}. Write whole paths.")
        files |= {text: paths[0] for text, paths in matches.items()}
    x = ImageFiles((files.get(text, "") for text in texts), options.pixel_range)
    return RawData(x, _printable(texts), sheet.rows, options=options)


def _is_dataset(source: object) -> bool:
    data = sys.modules.get("torch.utils.data")  # whoever has a Dataset has loaded torch
    parts = list(source.values()) if isinstance(source, Mapping) else [source]
    return bool(data and parts and all(isinstance(part, data.Dataset) for part in parts))


def _read_dataset(source: Any) -> tuple[list[Any], dict[str, list[Any]]]:
    """The inputs of a ``Dataset``, or of a dict of them by domain; and its labels and domains."""
    from dgrepro.training.items import Item, iterate_items

    items: list[Item] = []
    by_domain = source if isinstance(source, Mapping) else {None: source}
    for domain, dataset in by_domain.items():
        size = len(dataset) if hasattr(dataset, "__len__") else None
        for item in tqdm(iterate_items(dataset, as_files=True), "Reading", size, delay=2, leave=False):
            x = images.pixels_of(item.x) if isinstance(item.x, Image.Image) else item.x
            if max(size or 0, len(items)) * getattr(x, "nbytes", 0) > MOST_DATASET_BYTES:
                raise UsageError(
                    f"The Dataset takes over the limit of {MOST_DATASET_BYTES:,} bytes. Give its files."
                )
            items.append(replace(item, x=x, domain=item.domain if domain is None else domain))
    if not items:
        raise UsageError("The Dataset is empty.")
    if len({np.shape(item.x) for item in items}) > 1:
        raise UsageError("The Dataset's inputs differ in shape. Give it a transform that resizes them.")
    all_named = all(item.class_name is not None for item in items)
    roles = {
        "label": [item.class_name if all_named else item.label for item in items],
        "domain": [item.domain for item in items],
    }
    given = {role: values for role, values in roles.items() if any(value is not None for value in values)}
    return [item.x for item in items], given


def _from_array(source: Any, options: ReadOptions, report: ValidationReport) -> RawData:
    try:
        x: Array = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    except (TypeError, ValueError):
        raise UsageError("The inputs differ in shape. Give one array, or the paths of image files.") from None
    if x.ndim == 1 and len(x) and all(isinstance(path, str | os.PathLike) for path in x):
        files = ImageFiles((folders.located(str(path), Path()) for path in x), options.pixel_range)
        return RawData(files, _printable(x), pd.RangeIndex(len(x)), options=options)
    if x.ndim < 2 or x.dtype.kind not in "biuf" or not x.size:
        raise UsageError(
            "Give a folder, a table's file, a DataFrame, a list of image files, a torch Dataset, or an array "
            f"of numbers with an example a row; not a {type(source).__name__} of shape {x.shape} and type "
            f"{x.dtype}."
        )
    numbers = pd.RangeIndex(len(x))
    if x.ndim == 2 and options.missing:
        x = np.where(np.isin(x, as_numbers(options.missing_in(""))), np.nan, x)
    if x.dtype.kind == "f":  # NaN is a missing value in a row of features, and has no meaning in an image
        bad = np.isinf(x).any(1) if x.ndim == 2 else [not np.isfinite(example).all() for example in x]
        if np.any(bad):
            report.errors.append(f"{in_rows(np.flatnonzero(bad))}: a value is no finite number.")
    return RawData(x, numbers, numbers, options=options)


def _roles(
    values: Mapping[str, Any], rows: Any, options: ReadOptions, *, report: ValidationReport
) -> dict[str, Role]:
    """Each role by name, with an error for the rows that lack one."""
    roles, reported = {}, np.zeros(len(rows), bool)
    # A number that stands for a missing value in the features, such as 0, may well be a class.
    features_only = set(filter(looks_numeric, options.missing_in("")))
    for name in sorted(values, key=lambda name: name != "label"):
        given = values[name]
        if not isinstance(given, pd.Series):
            given = np.asarray(given.tolist() if hasattr(given, "detach") else given, object)
        if given.shape not in ((len(rows),), (len(rows), 1)):
            raise UsageError(
                f"{name} needs one value for each of the {len(rows):,} rows; its shape is {given.shape}."
            )
        roles[name] = role = role_of(given if given.ndim == 1 else given[:, 0])
        missing = {"", *options.missing_in(role.column or name)} - features_only
        for value, count in zip(role.names, np.bincount(role.codes), strict=True):
            is_total = name == "label" and count == 1 and value.lower().rstrip(":") in _TOTALS
            if value.lower() in missing or value in SPREADSHEET_ERRORS or is_total:
                lacking = role.rows_of(value)
                if len(lacking := lacking[~reported[lacking]]):
                    report.errors.append(
                        f"{in_rows(rows[lacking])}: the {name} is {value or 'empty'}. "
                        "Fill it in, or remove the row if it is a total, a note or unknown."
                    )
                reported[lacking] = True
    return roles
