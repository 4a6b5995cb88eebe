"""What a sweep would do, without doing it."""

from collections import Counter

from dgrepro.data.sources import check_source
from dgrepro.errors import UsageError
from dgrepro.runs.backlog import Backlog
from dgrepro.runs.estimate import duration, run_seconds, wall_seconds
from dgrepro.runs.plan import plan, why_not
from dgrepro.runs.run import check_options, needed_sources
from dgrepro.runs.store import Store, store_or_default
from dgrepro.runs.study import Study, cards_of
from dgrepro.runs.workers import LocalWorkers

_LISTED = 12


def dry_run(
    *studies: Study,
    fresh: bool = False,
    workers: int | None = None,
    device: str = "auto",
    store: Store | None = None,
) -> str:
    """Describe the runs that are missing, the data that they need, and their time on this machine.

    The arguments are those of :func:`run`.
    """
    check_options(fresh, None, workers, device, "auto")
    planned = plan(*studies)
    todo = Backlog(planned, store_or_default(store), fresh).todo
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
    count = LocalWorkers(workers, device).capacity()
    seconds = wall_seconds([run_seconds(spec, device) for spec in todo], count)
    lines.append(f"Time: about {duration(seconds)} on this machine, {count} at a time.")
    if any("trunk" in spec.dataset.options for spec in todo):
        lines.append(
            "That leaves out the frozen trunk's one pass over the images, which can take far longer."
        )
    return "\n".join(lines)


def _state(source: str) -> str:
    try:
        check_source(source)
    except UsageError as error:
        return str(error)
    return f"{source} is here."
