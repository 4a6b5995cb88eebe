"""One whole smoke run of each method, pinned to its revisions.

If one fails, the code no longer makes the stored records. Undo the change, or raise the revision of the
method, builder or loop, and then run ``python -m tests.training.test_pinned_runs`` to pin the new ones.
"""

import json
from pathlib import Path

import pytest

from dgrepro.training.run import execute
from tests.support import EVERY_METHOD, smoke_task

FILE = Path(__file__).with_name("pinned_runs.json")
PINNED = [*EVERY_METHOD, ("domainbed", "drm+irm")]


def pin(task):
    record = execute(task).record
    losses = {name: series for name, series in record.scores.items() if name.endswith("/loss")}
    return {
        "run": task.spec.id,
        "revision": task.spec.method.revision,
        "losses": {"first": record.losses, **losses},
    }


@pytest.mark.parametrize(("protocol", "method"), PINNED)
def test_a_method_trains_as_it_did_at_this_revision(protocol, method):
    expected, found = json.loads(FILE.read_text())[f"{protocol}/{method}"], pin(smoke_task(protocol, method))
    assert (found["run"], found["revision"]) == (expected["run"], expected["revision"])
    assert found["losses"] == {
        name: pytest.approx(series, rel=1e-3) for name, series in expected["losses"].items()
    }


if __name__ == "__main__":
    pins = json.loads(FILE.read_text())
    for protocol, method in PINNED:
        task, key = smoke_task(protocol, method), f"{protocol}/{method}"
        if pins.get(key, {}).get("run") != task.spec.id:  # a pin changes only with its run's id
            pins[key] = pin(task)
    FILE.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in pins.items()) + "\n}\n"
    )
