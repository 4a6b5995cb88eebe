from concurrent.futures import Future

import pytest

from dgrepro import plugins
from dgrepro.runs.workers import LocalWorkers
from dgrepro.training.task import Task


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    monkeypatch.setattr(plugins, "METHODS", {})


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr("dgrepro.custom.baselines.TREES", (6, 3))


@pytest.fixture
def trained(monkeypatch):
    """Runs train in this process, which saves starting a worker. Their specs gather here."""
    specs = []

    def call(self, slot, function, *arguments):
        specs.extend(task.spec for task in arguments if isinstance(task, Task))
        future = Future()
        with monkeypatch.context() as worker:
            worker.setattr(plugins, "METHODS", {})  # a real one is sent code, and no registrations
            future.set_result(function(*arguments))
        return future

    monkeypatch.setattr(LocalWorkers, "call", call)
    return specs
