"""A sweep's progress, as sparse plain lines that suit a terminal, a notebook and a log file alike."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from dgrepro.runs.estimate import duration, run_seconds, wall_seconds
from dgrepro.spec import RunSpec

FIRST_GAP, LONGEST_GAP = 15.0, 600.0  # seconds between lines; the gap grows with the time elapsed


class Progress:
    def __init__(self, log: Path, device: str) -> None:
        self._log, self._device = log, device
        self._start = self._last = time.monotonic()
        self._finished: list[tuple[RunSpec, float]] = []

    def say(self, line: str, detail: str = "") -> None:
        """Print a line. The log gets it too, with ``detail``."""
        print(line, file=sys.stderr, flush=True)
        with suppress(OSError), self._log.open("a", encoding="utf-8") as log:  # a full disk may refuse it
            log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} [{os.getpid()}] {line}\n{detail}")

    def finished(self, spec: RunSpec, seconds: float) -> None:
        self._finished.append((spec, seconds))

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def tick(
        self, waiting: Sequence[RunSpec], running: Sequence[tuple[RunSpec, float]], workers: int
    ) -> None:
        """Report, if a line is due. ``running`` gives each run in flight with its start time."""
        now = time.monotonic()
        if now - self._last < min(max(FIRST_GAP, self.elapsed() / 10), LONGEST_GAP):
            return
        self._last = now
        # Finished runs correct the estimate for a busy machine, or for a cluster's other hardware.
        expected = sum(run_seconds(spec, self._device) for spec, _ in self._finished)
        pace = sum(seconds for _, seconds in self._finished) / expected if expected else 1.0
        costs = [pace * run_seconds(spec, self._device) for spec in waiting]
        costs += [max(pace * run_seconds(spec, self._device) - (now - start), 1.0) for spec, start in running]
        done = len(self._finished)
        self.say(
            f"{done} of {done + len(costs)} runs done in {duration(self.elapsed())}; "
            f"about {duration(wall_seconds(costs, workers))} left"
        )
