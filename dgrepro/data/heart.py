"""The UCI Heart Disease data: a table of 13 measurements from four hospitals, which comes with dgrepro."""

from importlib.resources import files

import numpy as np

from dgrepro.data.base import Array, DataCard, Domain, MultiDomainData, fingerprint
from dgrepro.data.splits import validation_mask

HOSPITALS = {
    "Cleveland": "cleveland",
    "Hungary": "hungarian",
    "Switzerland": "switzerland",
    "Long Beach": "va",
}
COLUMNS = (
    *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg"),
    *("thalach", "exang", "oldpeak", "slope", "ca", "thal"),
)
_CODES = "cp", "restecg", "slope", "thal"
_ZERO_IF_MISSING = "trestbps", "chol"


def heart_disease(seed: int) -> MultiDomainData:
    """Any heart disease against none, with NaN for a missing value. A held-out hospital is tested whole."""
    tables = [_read(name) for name in HOSPITALS.values()]
    domain = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    x, severity = np.split(np.concatenate(tables), [len(COLUMNS)], axis=1)
    y = (severity[:, 0] > 0).astype(np.int64)
    for column in map(COLUMNS.index, _ZERO_IF_MISSING):
        x[x[:, column] == 0, column] = np.nan
    validates = validation_mask(y, domain, None, seed)
    domains = []
    for position, name in enumerate(HOSPITALS):
        rows = np.flatnonzero(domain == position)
        domains.append(Domain(name, rows[~validates[rows]], rows[validates[rows]], test=rows))
    return MultiDomainData(
        x.astype(np.float32),
        y,
        classes=2,
        domains=tuple(domains),
        fingerprint=fingerprint(np.nan_to_num(x, nan=-1), y),
        categorical=tuple(map(COLUMNS.index, _CODES)),
    )


def _read(name: str) -> Array:
    """Two files hold one row twice. It is kept once, so that no patient can be in two splits."""
    text = (files("dgrepro") / f"examples/heart-disease/processed.{name}.data").read_text("utf-8")
    return np.genfromtxt(list(dict.fromkeys(text.splitlines())), delimiter=",")


CARDS = (
    DataCard(
        "heart-disease",
        "Heart disease at four hospitals",
        tuple(HOSPITALS),
        shape=(len(COLUMNS),),
        classes=2,
        rows=(184, 46),
        build=heart_disease,
    ),
)
