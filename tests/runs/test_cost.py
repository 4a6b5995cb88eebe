"""What runs cost, as the book's pages say it."""

from dataclasses import replace

from dgrepro import Store, Study, plan
from dgrepro.runs.cost import cost_to_fill, time_spent
from tests.support import made_up


def timed(device, *, seconds, cpu_seconds):
    record = made_up(plan(Study("matchdg/slab", methods="erm", seeds=1))[0])
    return replace(record, provenance={"device": device, "seconds": seconds, "cpu_seconds": cpu_seconds})


def test_the_time_of_several_machines_is_one_total():
    on_cpus = [timed(f"{maker} CPU, AVX2", seconds=9999, cpu_seconds=3600) for maker in ("AMD", "Intel")]
    assert time_spent(on_cpus) == "2.0 h on one CPU core"
    on_a_gpu = timed("NVIDIA H100", seconds=45, cpu_seconds=1)
    assert time_spent([on_a_gpu, *on_cpus]) == "2.0 h on one CPU core and 45 s on one GPU"


def test_only_the_missing_runs_count_and_their_time_is_near_what_such_runs_took():
    shipped, more = (Study("matchdg/lenet", methods="erm", seeds=seeds) for seeds in ([0], [0, 99]))
    store = Store()
    took = sum(store.find(spec).provenance["cpu_seconds"] for spec in plan(shipped))
    runs, _, _, amount, unit, *_ = cost_to_fill(more, store).split()
    assert int(runs) == len(plan(shipped))
    assert 0.5 < float(amount) * {"s": 1, "min": 60, "h": 3600}[unit] / took < 2


def test_a_network_that_was_never_trained_has_no_time():
    study = Study("drm/domainnet", scale="paper", methods="erm", seeds=1, draws=2)
    assert cost_to_fill(study, Store()) == "12 runs"
