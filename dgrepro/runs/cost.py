"""What runs cost, in words and from records alone. A dry run is more exact, since it times real steps."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from dgrepro.data.registry import input_shape
from dgrepro.record import Record
from dgrepro.runs.estimate import duration, work_of
from dgrepro.runs.plan import plan
from dgrepro.runs.store import Store, shipped_records
from dgrepro.runs.study import Study
from dgrepro.spec import Part, RunSpec

_NetworkAndShape = tuple[Part, tuple[int, ...]]


def time_spent(records: Iterable[Record]) -> str:
    """The total time of these runs, one after another, as in ``3.5 h on one CPU core``."""
    seconds = defaultdict[str, float](float)
    for record in records:
        if _on_cpu(record):
            seconds["one CPU core"] += record.provenance["cpu_seconds"]
        else:
            seconds["one GPU"] += record.provenance["seconds"]
    return " and ".join(f"{duration(total)} on {device}" for device, total in sorted(seconds.items()))


def cost_to_fill(study: Study, store: Store) -> str:
    """The runs that a study lacks, as in ``126 runs, roughly 2.1 h on one CPU core``.

    The time is left out unless shipped records have trained the same network on inputs of the same shape.
    For most shipped tables it is within a factor of two of what they took.
    """
    missing = store.missing(plan(study))
    runs = f"{len(missing):,} run" if len(missing) == 1 else f"{len(missing):,} runs"
    rates = [_seconds_per_pass(_network_and_shape(spec)) for spec in missing]
    if not missing or None in rates:
        return runs
    seconds = sum(rate * work_of(spec).amount for rate, spec in zip(rates, missing, strict=True) if rate)
    cost = f"{runs}, roughly {duration(seconds)} on one CPU core"
    if "trunk" in missing[0].dataset.options:
        cost += " once the frozen backbone's features are cached"
    return cost


@cache
def _seconds_per_pass(wanted: _NetworkAndShape) -> float | None:
    """The CPU time of one training pass of one row, over the shipped records of this network and shape."""
    network, _ = wanted
    records = [
        record
        for record in shipped_records()
        if record.spec.model == network and _on_cpu(record) and _network_and_shape(record.spec) == wanted
    ]
    if not records:
        return None
    seconds: float = sum(record.provenance["cpu_seconds"] for record in records)
    return seconds / sum(work_of(record.spec).amount for record in records)


def _network_and_shape(spec: RunSpec) -> _NetworkAndShape:
    return spec.model, input_shape(spec.dataset)


def _on_cpu(record: Record) -> bool:
    return " CPU, " in record.provenance.get("device", "")
