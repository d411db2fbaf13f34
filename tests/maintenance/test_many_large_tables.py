"""Jobs that go through a whole catalog finish, although only a few of its tables fit in memory at once."""

import os
import shutil
import uuid

import pytest

from support.jobs import await_job
from support.memory_cap import capped_server
from support.payloads import set_property
from support.processes import wait_until
from support.replies import ok
from support.tables import local_path

LARGE_TABLES = 16


@pytest.fixture
def server(tmp_path):
    with capped_server(tmp_path, 256, maintenance_interval="1s") as server:
        yield server
        assert server.metric('nunatak_jobs_total{outcome="failed"}') == 0


def fill(server, catalog, count, padding_bytes=0):
    """Creates tables that have had one commit, and returns their current metadata files."""
    names = [f"t{number}" for number in range(count)]
    server.create_tables(catalog, **dict.fromkeys(names))
    api = server.api(catalog)
    commit = set_property("k", "x" * padding_bytes)
    replies = (ok(api("POST", f"namespaces/ns/tables/{name}", commit)) for name in names)
    return [local_path(reply["metadata-location"]) for reply in replies]


def recover(server):
    """Returns how many tables a recovery has checked, and the outcomes that it reports."""
    path = "catalogs/default/recoveries"
    path += "/" + server.manage("POST", path, {})["id"]
    recovery = await_job(server, path)
    assert recovery["state"] == "finished", recovery["error"]
    return recovery["checked"], [item["outcome"] for item in server.manage("GET", f"{path}/items")["items"]]


def test_large_metadata_is_found_imported_checked_and_given_its_policy(server):
    server.create_catalog("archive", (server.warehouse / "archive").as_uri(), {"connectionType": "HADOOP"})
    files = fill(server, "archive", LARGE_TABLES, 12 << 20)
    unknown = server.warehouse / "unknown"
    shutil.copytree(files[0].parents[2], unknown, copy_function=os.link)
    assert recover(server) == (0, ["unknown"] * LARGE_TABLES)
    shutil.rmtree(unknown)

    path = "catalogs/default/imports"
    path += "/" + server.manage("POST", path, {"from": "archive", "sourceEntries": "retired"})["id"]
    wait_until("the import ends", lambda: server.manage("GET", path)["state"] == "finished")
    assert server.manage("GET", path)["failed"] == 0
    assert recover(server) == (LARGE_TABLES, [])

    api = server.api("default")
    policy = {"name": "p", "type": "system.snapshot-expiry", "content": '{"enable": true}'}
    ok(api("POST", "namespaces/ns/policies", policy))
    assert api("PUT", "namespaces/ns/policies/p/mappings", {"target": {"type": "catalog"}}).ok
    wait_until(
        "each table has had its job",
        lambda: len(server.manage("GET", "catalogs/default/maintenance")["jobs"]) == LARGE_TABLES,
    )


def test_a_recovery_does_not_keep_the_listings_of_all_tables(server):
    files = fill(server, "default", 48)
    for file in files:
        # The marks of refused commits fill a listing as metadata files do, and need no content.
        for number in range(4000):
            os.link(file, file.with_name(f"{number:0200}.metadata.json.refused"))
    assert recover(server) == (len(files), [])

    # Each table now has a commit outside its history, and so is looked at twice.
    for file in files:
        os.link(file, file.with_name(f"00001-{uuid.uuid4()}.metadata.json"))
    assert recover(server) == (len(files), ["stray"] * len(files))
