"""Time our engine beside a plain baseline on DomainBed's schedule. Run it on an idle machine."""

import argparse
import sys

import torch
from tabulate import tabulate

from dgrepro.runs.workers import LocalWorkers
from dgrepro.training.device import describe, find_devices
from tests.benchmarks import baseline, engine, search
from tests.benchmarks.workload import (
    BATCH,
    CHECKPOINTS,
    ERM,
    HELD_OUT,
    STAGE_1,
    STAGE_2,
    STEPS,
    Effort,
    colored_mnist,
    has_mnist,
)

QUICK = Effort(erm_steps=3, drm_steps=1, rows=768, search_share=0.005)
FULL = {
    "cpu": Effort(erm_steps=100, drm_steps=40, rows=9216, search_share=0.1),
    "cuda": Effort(erm_steps=1000, drm_steps=1000, rows=9216, search_share=0.1),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="time too little to quote, in about a minute")
    quick = parser.parse_args().quick
    sys.stdout.reconfigure(line_buffering=True)
    device = torch.device(find_devices("auto")[0])
    effort = QUICK if quick else FULL[device.type]
    workers = LocalWorkers(None, str(device)).capacity()

    print(f"{describe(device)}; torch {torch.__version__}" + ("; a quick check, not to be quoted" * quick))
    print("Data: " + ("Colored MNIST" if has_mnist() else "generated pixels of Colored MNIST's size"))
    print(f"A run: {STEPS:,} steps of {BATCH} rows a domain, {CHECKPOINTS} checkpoints, {HELD_OUT} held out.")
    print("DRM is one run of each stage, with matching; its search is timed on random features.")
    print("Neither side counts starting a process, building the data, or two steps of warming up.")

    report_search(effort.search_share, quick)
    print(f"\nBaseline: one run at a time, {torch.get_num_threads()} threads, float32")
    theirs = list(baseline.costs(colored_mnist(), device, effort))
    report_costs(theirs)
    ours, ceiling = engine.measure(workers, device, effort)
    print(f"\nOurs: {workers} runs at a time, one thread each, {ceiling.precision}; times are one run's")
    report_costs(ours)
    report_ceiling(ours, ceiling, workers, device)

    rows = []
    for method, stages in (("ERM", [ERM]), ("DRM", [STAGE_1, STAGE_2])):
        plain, fast = (3600 / sum(c.scaled for c in side if c.stage in stages) for side in (theirs, ours))
        rows.append((method, plain, workers * fast, workers * fast / plain))
    print("\n" + tabulate(rows, ["runs an hour", "baseline", "ours", "ratio"], floatfmt=".2f"))
    print(f"\nspeed-up: {rows[0][-1]:.2f}")


def report_costs(costs):
    rows = [(c.stage, c.unit, c.timed, c.seconds, c.needed, c.scaled / 60) for c in costs]
    headers = ["stage", "work", "timed", "took (s)", "in a run", "scaled (min)"]
    print(tabulate(rows, headers, floatfmt=".2f", intfmt=","))


def report_ceiling(costs, ceiling, workers, device):
    steps = next(cost for cost in costs if (cost.stage, cost.unit) == (ERM, "steps"))
    images = workers * 2 * BATCH * steps.timed / steps.seconds
    done, direct = (
        images * n / ceiling.rate for n in engine.operations(device, ceiling.precision.split()[0])
    )
    print(f"\nMatrix-product ceiling: {ceiling.rate / 1e9:,.0f} GFLOPS over all workers.")
    print(f"ERM's steps reach {done:.0%} of it, or {direct:.0%} if counted as direct convolutions.")


def report_search(share, quick):
    print(f"\nNearest neighbour of each row, {search.WIDTH} wide, on {torch.get_num_threads()} CPU threads")
    table = []
    for rows, part in ((20_000, min(1.0, 10 * share)), (200_000, share)):
        ours, theirs, agreement = search.race(rows, part)
        table.append((rows, f"{part:.1%}", theirs, ours, theirs / ours, f"{agreement:.2%}"))
    headers = ["rows", "queries timed", "scikit-learn (s)", "ours (s)", "ratio", "same answer"]
    print(tabulate(table, headers, floatfmt=".2f", intfmt=","))
    queries, candidates = 1000 if quick else 100_000, 100_000
    extra = search.extra_memory(queries, candidates)
    size = "measured only on Linux" if extra is None else f"{extra / 1e6:.0f} MB"
    print(f"Peak extra memory for {queries:,} queries among {candidates:,} rows: {size}")


if __name__ == "__main__":
    main()
