"""What a sweep would do, without doing it."""

import time
from collections import Counter
from contextlib import closing
from statistics import fmean

from joblib.externals import loky

from dgrepro import plugins
from dgrepro.data.registry import OWN
from dgrepro.data.sources import check_source
from dgrepro.errors import UsageError, is_out_of_memory
from dgrepro.runs.backlog import Backlog, wanted
from dgrepro.runs.estimate import duration, wall_seconds
from dgrepro.runs.plan import plan, why_not
from dgrepro.runs.run import check_options, needed_sources, shared_precision
from dgrepro.runs.store import Store, store_or_default
from dgrepro.runs.study import Study, cards_of
from dgrepro.runs.workers import LocalWorkers, survey
from dgrepro.spec import RunSpec

_LISTED = 12


def dry_run(
    *studies: Study,
    fresh: bool = False,
    workers: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    store: Store | None = None,
) -> str:
    """Describe the runs that are missing, the data that they need, and their time on this machine.

    The arguments are those of :func:`run`.
    """
    check_options(fresh, None, workers, device, precision)
    planned, store, start = plan(*studies), store_or_default(store), time.monotonic()
    if todo := wanted(planned, store, fresh):
        with closing(LocalWorkers(workers, device, len(todo))) as pool:
            todo = Backlog(planned, store, fresh, pool.label, precision).todo
            timing = _timing(pool, planned, todo, shared_precision(pool, precision), start)
    lines = [f"{len(todo)} of {len(planned)} runs are {'to be trained afresh' if fresh else 'missing'}."]
    lines += [
        f"{card.label} is left out of {study.experiment}: {reason}."
        for study in studies
        for card in cards_of(study)
        if (reason := why_not(study, card))
    ]
    if not todo:
        return "\n".join(lines)
    counts = Counter((spec.dataset.name, spec.method.name) for spec in todo)
    for dataset in dict.fromkeys(dataset for dataset, _ in counts):
        methods = ", ".join(
            f"{count} {method}" for (name, method), count in counts.items() if name == dataset
        )
        lines.append(f"  {dataset}: {methods}")
    lines += ["In order:", *(f"  {spec}" for spec in todo[:_LISTED])]
    if len(todo) > _LISTED:
        lines.append(f"  and {len(todo) - _LISTED} more")
    lines += [f"Data: {_state(source)}" for source in needed_sources(todo)] or ["Data: none to fetch."]
    lines.append(f"Time: {timing}.")
    if any("trunk" in spec.dataset.options and spec.dataset.name != OWN for spec in todo):  # compare says it
        lines.append(
            "That leaves out the frozen trunk's one pass over the images, which can take far longer."
        )
    return "\n".join(lines)


def _timing(
    pool: LocalWorkers, planned: list[RunSpec], todo: list[RunSpec], precision: str, start: float
) -> str:
    """The workers rehearse all at once, since they slow each other as they will in the sweep."""
    code = plugins.pack(planned)
    try:
        pool.fit(todo, precision, code)
        slots = list(enumerate(pool.slots()[: min(len(todo), loky.cpu_count())]))
        started = [pool.call(slot, survey, device) for slot, device in slots]
        names = sorted({future.result()[0].name for future in started})
        starting = time.monotonic() - start
        timed = [pool.call(slot, _rehearse, planned, todo, device, precision, code) for slot, device in slots]
        costs = list(map(fmean, zip(*(future.result() for future in timed), strict=True)))
    except (MemoryError, RuntimeError, UsageError) as error:
        if not is_out_of_memory(error):
            raise
        return "unknown, since memory ran out. Is another sweep using the device?"
    total = duration(starting + wall_seconds(costs, len(slots)))
    return f"about {total} on this machine, {len(pool.slots())} at a time ({'; '.join(names)})"


def _rehearse(
    planned: list[RunSpec], todo: list[RunSpec], device: str, precision: str, code: bytes | None
) -> list[float]:
    from dgrepro.runs.rehearsal import Rehearsal

    _held = plugins.unpack(code)
    return list(map(Rehearsal({spec.id: spec for spec in planned}, device, precision).seconds, todo))


def _state(source: str) -> str:
    try:
        check_source(source)
    except UsageError as error:
        return str(error)
    return f"{source} is here."
