"""Jobs on large tables overlap their calls, and neither they nor requests outgrow the memory limit."""

import contextlib
import json
import os
import uuid
import zlib

import pytest

from support.jobs import EXPIRE, run_job
from support.memory_cap import capped_server
from support.payloads import set_property
from support.processes import wait_until
from support.replies import ok
from support.server import Server
from support.servers import s3
from support.slow_proxy import SlowProxy
from support.streaming_table import MANIFEST_HEADER, MARKER, long, new_history, sized
from support.tables import files_below, local_path, make_old

ORPHANS = {"operation": "remove-orphans", "olderThanMs": 0}
LIMIT_MB = 256


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """A server with the catalog `lake`, the proxy that its calls pass, and MinIO's own address."""
    folder = tmp_path_factory.mktemp("lake")
    with (
        s3.minio(folder) as store,
        contextlib.closing(SlowProxy(store)) as proxy,
        Server(folder, allow_hosts="127.0.0.1") as server,
    ):
        storage = {"storageType": "S3", "endpoint": store, "endpointInternal": proxy.url}
        server.create_catalog("lake", f"s3://{s3.new_bucket(store)}/wh", **storage, credentials=s3.KEYS)
        server.hold_no_drops("lake")
        yield server, proxy, store


@pytest.fixture
def small_server(tmp_path):
    with capped_server(tmp_path, LIMIT_MB) as server:
        yield server


def streamed(lake, name, commits, **fields):
    server, _, store = lake
    history = new_history(server.api("lake"), name, **fields)
    history.stream(commits)
    history.write_to_minio(store)
    history.commit(server.api("lake"), name)
    return history


@pytest.mark.s3
def test_an_expiry_reads_many_files_at_once_and_deletes_in_bulk(lake):
    server, proxy, store = lake
    history = streamed(lake, "expired", 160)
    # The last snapshot's list is read alone, so the gate is for those of snapshots 110 to 119.
    with proxy.slowed(0), proxy.expecting_overlap(b"-m0.avro", 32), proxy.expecting_overlap(b"/snap-11", 10):
        assert run_job(server, EXPIRE, "lake", "ns.expired")["changes"]["expiredSnapshots"] == 159
    assert history.left_in_minio(store) == history.needed_by_the_last_snapshot()
    # Each list and each manifest is read once, and little else is asked for.
    assert proxy.calls < 2 * 160 + 60


@pytest.mark.s3
def test_orphan_removal_reads_many_lists_and_old_metadata_files_at_once(lake):
    server, proxy, store = lake
    api = server.api("lake")
    history = new_history(api, "orphaned", properties={"write.metadata.previous-versions-max": "2"})
    history.stream(40)
    orphan = history.data_file().path
    history.write_to_minio(store)
    history.commit(api, "orphaned", at_once=1)
    with proxy.expecting_overlap(b"/snap-", 40), proxy.expecting_overlap(b".metadata.json", 16):
        assert run_job(server, ORPHANS, "lake", "ns.orphaned")["changes"]["sample"] == [orphan]


@pytest.mark.s3
def test_a_transaction_reads_its_uncached_tables_at_once(lake, tmp_path):
    _, proxy, store = lake
    names = [f"t{number}" for number in range(40)]
    with Server(tmp_path, allow_hosts="127.0.0.1", cache_size="1") as server:
        storage = {"storageType": "S3", "endpoint": store, "endpointInternal": proxy.url}
        server.create_catalog("lake", f"s3://{s3.new_bucket(store)}/wh", **storage, credentials=s3.KEYS)
        server.create_tables("lake", **dict.fromkeys(names))
        changes = [{"identifier": {"namespace": ["ns"], "name": name}} | set_property("k") for name in names]
        with proxy.expecting_overlap(b"/00000-", len(names)):
            ok(server.api("lake")("POST", "transactions/commit", {"table-changes": changes}))


@pytest.mark.s3
def test_a_purge_in_a_shared_folder_reads_many_files_at_once(lake):
    server, proxy, store = lake
    api = server.api("lake")
    earlier = streamed(lake, "earlier", 2)
    ok(api("POST", "namespaces/ns/tables/earlier/unregister"))
    history = streamed(lake, "purged", 40, location=earlier.location)
    with proxy.expecting_overlap(b"/snap-", 40), proxy.expecting_overlap(b"-m0.avro", 40):
        assert api("DELETE", "namespaces/ns/tables/purged?purgeRequested=true").ok
        wait_until("the files are gone", lambda: not history.left_in_minio(store))
    assert earlier.left_in_minio(store) == earlier.files.keys()


def test_more_orphans_than_one_batch_are_each_deleted_once(small_server):
    api = small_server.api("default")
    history = new_history(api, "t")
    history.stream(2)
    history.write_locally()
    history.commit(api, "t")
    folder = local_path(history.location)
    before = files_below(folder)
    make_old(*(folder / "data" / f"{number}.orc" for number in range(10_050)))
    assert run_job(small_server, ORPHANS)["changes"]["deletedFiles"] == 10_050
    assert files_below(folder) == before


def test_more_snapshots_than_one_commit_takes_are_all_expired(sqlite_server):
    api = sqlite_server.api("default")
    history = new_history(api, "t")
    for _ in range(5002):
        history.add_snapshot("append", [])
    # The lists of the others are missing, as if an earlier attempt had deleted them.
    history.files = dict([history.files.popitem()])
    history.write_locally()
    history.commit(api, "t")
    assert run_job(sqlite_server, EXPIRE)["changes"]["expiredSnapshots"] == 5001
    assert len(ok(api("GET", "namespaces/ns/tables/t"))["metadata"]["snapshots"]) == 1
    commits = sqlite_server.manage("GET", "audit?action=commit-table")["records"]
    assert [record.get("detail") for record in commits].count("expire-snapshots") == 2


def test_a_manifest_that_expands_beyond_the_limit_is_refused_and_nothing_is_deleted(small_server):
    api = small_server.api("default")
    history = new_history(api, "t")
    history.stream(2)
    block = zlib.compress(bytes(250 << 20), 1)[2:-4]
    history.files[history.manifests[0].path] = MANIFEST_HEADER + long(1) + sized(block) + MARKER
    history.write_locally()
    history.commit(api, "t")
    before = files_below(local_path(history.location))
    plan = api("POST", "namespaces/ns/tables/t/plan", {})
    health = small_server.try_to_manage("GET", "catalogs/default/namespaces/ns/tables/t/health")
    for reply in (plan, health):
        assert reply.status_code == 413 and "NUNATAK_MEMORY_LIMIT" in reply.text
    for request in (EXPIRE, ORPHANS):
        job = run_job(small_server, request)
        assert job["state"] == "failed" and "NUNATAK_MEMORY_LIMIT" in job["error"]
    assert files_below(local_path(history.location)) == before


def test_the_custody_check_does_not_hold_many_large_metadata_files_at_once(small_server):
    api = small_server.api("default")
    new_history(api, "t")
    for key in "abc":
        current = ok(api("POST", "namespaces/ns/tables/t", set_property(key)))
        if key == "a":
            refused = current["metadata"] | {"properties": {"padding": "x" * (20 << 20)}}
    # Each of these looks like a commit that has lost a race.
    folder = local_path(current["metadata-location"]).parent
    first, *others = (folder / f"00001-{uuid.uuid4()}.metadata.json" for _ in range(24))
    first.write_text(json.dumps(refused))
    for other in others:
        os.link(first, other)
    assert run_job(small_server, EXPIRE)["state"] == "finished"


def test_a_delta_log_is_read_as_it_arrives_unless_one_line_is_too_long(small_server):
    api = small_server.api("default")
    api("POST", "namespaces", {"namespace": ["ns"]})
    folder = small_server.warehouse / "delta"
    (folder / "_delta_log").mkdir(parents=True)
    schema = json.dumps(
        {"type": "struct", "fields": [{"name": "id", "type": "long", "nullable": True, "metadata": {}}]}
    )
    described = {"id": "t", "format": {"provider": "parquet", "options": {}}, "schemaString": schema}
    actions = [
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        {"metaData": described | {"partitionColumns": [], "configuration": {}}},
    ]
    table = {"name": "d", "format": "delta", "base-location": folder.as_uri()}
    ok(api("POST", "namespaces/ns/generic-tables", table))

    def load(lines):
        padding = [{"commitInfo": {"operation": "x" * ((20 << 20) // lines)}}] * lines
        commit = "".join(f"{json.dumps(action)}\n" for action in padding + actions)
        (folder / "_delta_log" / f"{0:020}.json").write_text(commit)
        return api("GET", "namespaces/ns/generic-tables/d").text

    assert "log-error" not in load(20_000)
    assert "NUNATAK_MEMORY_LIMIT" in load(1)
