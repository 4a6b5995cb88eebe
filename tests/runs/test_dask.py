import json

import pytest

from dgrepro import Study, UsageError, run
from tests.support import results, stored, wait_for

distributed = pytest.importorskip("distributed")


def test_a_cluster_that_loses_a_worker_gives_the_local_records(
    spawn, sweep, home, tmp_path, monkeypatch, undisturbed
):
    file = tmp_path / "scheduler.json"
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    spawn("-m", "distributed.cli.dask_scheduler", *local, "--port", "0", "--scheduler-file", file)
    wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
    address = json.loads(file.read_text())["address"]
    workers = {}
    for folder in (tmp_path / "a", tmp_path / "b"):
        with monkeypatch.context() as patch:  # the workers share no store with the driver, or each other
            patch.setenv("DGREPRO_HOME", str(folder))
            workers[folder] = spawn(
                "-m", "distributed.cli.dask_worker", address, *local, "--nthreads", "2", "--no-nanny"
            )

    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        driver = sweep("test/slow", "--scheduler", address)
        busy = wait_for(
            lambda: [folder for folder in workers if any(folder.glob("cache/resume/*.safetensors"))]
        )
        workers[busy[0]].kill()
        _, err = driver.communicate(timeout=300)

        assert driver.returncode == 0, err
        assert {record.spec.id: results(record) for record in stored(home)} == undisturbed
        assert not list(tmp_path.rglob("records.jsonl"))

        # A client passed in Python serves as well, first stages included, and stays open.
        study = Study("drm/colored-mnist", scale="smoke", methods="drm", held_out="-90%", seeds=1)
        assert run(study, scheduler=client) == 2
        assert client.status == "running"


def test_a_scheduler_of_the_wrong_type_is_refused():
    with pytest.raises(UsageError, match="an address or a Dask client"):
        run(Study("matchdg/slab", scale="smoke"), scheduler=8786)
