"""The server maintains tables that real Flink is writing, and Flink restarts on them."""

import json

import pytest

from support import flink
from support.jobs import EXPIRE, run_job
from support.processes import wait_until
from support.replies import ok
from support.server import Server
from support.tables import files_of

pytestmark = pytest.mark.java
AGE = "nunatak.max-streaming-snapshot-age-ms"
TABLES = ["ns.latest", "ns.log"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with flink.cluster(tmp_path_factory.mktemp("flink")) as ask:
        yield ask


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, maintenance_interval="1s") as server:
        yield server


@pytest.fixture
def stored(server, duckdb):
    """A function that reads both tables. DuckDB does so, as PyIceberg refuses equality deletes."""
    duckdb.execute(server.output().split("DuckDB:\n")[1].split(";")[0])
    return lambda: [sorted(duckdb.execute(f"SELECT * FROM lake.{name}").fetchall()) for name in TABLES]


def attach_policy(server, kind, **config):
    api = server.api("default")
    content = json.dumps({"enable": True, "config": config})
    ok(api("POST", "namespaces/ns/policies", {"name": kind, "type": f"system.{kind}", "content": content}))
    ok(api("PUT", f"namespaces/ns/policies/{kind}/mappings", {"target": {"type": "catalog"}}))


def compact_and_expire(server):
    """Returns the notes of the expiry of `latest`."""
    for name in reversed(TABLES):
        assert run_job(server, {"operation": "compact"}, "default", name)["changes"]["rewritten"]["dataFiles"]
        expiry = run_job(server, EXPIRE, "default", name)
        assert expiry["state"] == "finished" and expiry["changes"]["expiredSnapshots"], expiry
    return expiry["changes"]["notes"]


def operations(table):
    return [snapshot.summary.operation.value for snapshot in table.refresh().snapshots()]


def test_upserts_stay_exact_under_policies_and_end_with_no_delete_file(cluster, server, stored, tmp_path):
    job = flink.Pipeline(cluster, server, tmp_path / "input")
    attach_policy(server, "data-compaction", min_input_files=2)
    attach_policy(server, "metadata-compaction")
    attach_policy(server, "snapshot-expiry", max_snapshot_age_days=0, min_snapshot_to_keep=8)
    assert "failed" not in job.start()

    def policies_have_worked():
        jobs = server.manage("GET", "catalogs/default/namespaces/ns/tables/latest/maintenance")["jobs"]
        assert not [each for each in jobs if each["state"] == "failed"]
        compactions = sum(each["changes"]["rewritten"]["dataFiles"] > 0 for each in jobs)
        return compactions >= 3 and any(each["changes"]["expiredSnapshots"] for each in jobs)

    def send_more():
        # An id that comes twice in one checkpoint makes Flink write a position delete too.
        turn = len(job.checkpoints)
        job.send(turn % 3, 10 + turn, 9 + turn, turn % 3)
        assert stored() == job.expected()
        return policies_have_worked()

    wait_until("the policies have worked beside Flink", send_more)
    job.cancel()

    def is_one_file():
        manifests = job.latest.refresh().current_snapshot().manifests(job.latest.io)
        return sum(each.added_files_count + each.existing_files_count for each in manifests) == 1

    wait_until("one data file and no delete file is left", is_one_file)
    by_pyiceberg = sorted(tuple(row.values()) for row in job.latest.scan().to_arrow().to_pylist())
    assert stored() == job.expected() and by_pyiceberg == job.expected()[0]


def test_a_job_restores_from_its_checkpoint_after_an_expiry(cluster, server, stored, tmp_path):
    job = flink.Pipeline(cluster, server, tmp_path / "input")
    first_id = job.start()
    for ids in [(1, 2, 3), (2, 4), (1, 5, 5)]:
        job.send(*ids)
    job.cancel()
    last = job.latest.current_snapshot().snapshot_id

    (note,) = compact_and_expire(server)
    assert f"Kept snapshot {last} " in note and f"Flink job {first_id}" in note and AGE in note
    assert operations(job.latest) == ["overwrite", "replace"]
    assert operations(job.log) == ["append", "replace"]

    assert "failed" not in job.start()
    job.send(3, 6)
    job.cancel()
    assert stored() == job.expected()


def test_a_job_cannot_restore_once_its_last_snapshot_has_expired(cluster, server, stored, tmp_path):
    job = flink.Pipeline(cluster, server, tmp_path / "input", **{AGE: "0"})
    first_id = job.start()
    for ids in [(1, 2, 3), (2, 4)]:
        job.send(*ids)
    # The checkpoint names a manifest of Flink's own, which Flink deletes after its commit.
    wait_until("Flink has cleaned up", lambda: not files_of(job.latest, f"{first_id}-*"))
    job.cancel()

    assert compact_and_expire(server) == [] and operations(job.latest) == ["replace"]
    failure = job.start()
    assert failure.startswith("failed") and f"metadata/{first_id}-" in failure
    assert stored() == job.expected()
