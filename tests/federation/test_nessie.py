"""What is particular to Nessie."""

import contextlib
import re
import sqlite3
from pathlib import Path

import pyarrow as pa
import requests
from pyiceberg.catalog import load_catalog

from support.backends import on_backends
from support.payloads import SCHEMA, set_property
from support.replies import ok, refusal

pytestmark = on_backends("nessie")


def fork(backend, federating_server, name, kind):
    """Makes a reference from `main`, and gives the API of a catalog on it."""
    trees = f"{backend.java['uri']}/trees"
    ok(
        requests.post(
            trees, params={"name": name, "type": kind}, json=ok(requests.get(f"{trees}/main"))["reference"]
        )
    )
    federating_server.create_catalog("fork", backend.base, backend.connection | {"reference": name})
    return federating_server.api("fork")


def test_a_branch_has_its_own_history_and_no_file_is_ever_deleted(backend, federating_server, api, ns):
    tidy = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    table = load_catalog(
        "ext", uri=federating_server.uri, warehouse="ext", token=federating_server.token()
    ).create_table(f"{ns}.t", pa.schema({"id": pa.int64()}), properties=tidy)
    table.append(pa.table({"id": [1]}))
    assert table.properties["gc.enabled"] == "false"
    branch = fork(backend, federating_server, f"team/{ns}", "BRANCH")
    path = f"namespaces/{ns}/tables/t"
    folder = Path(table.location().removeprefix("file://"))
    files = set(folder.rglob("*"))

    for key in ("a", "b", "gc.enabled"):
        ok(branch("POST", path, set_property(key, "true")))
    ok(branch("DELETE", f"{path}?purgeRequested=true"))
    assert ok(api("GET", path))["metadata-location"] == table.metadata_location
    assert len(table.refresh().scan().to_arrow()) == 1 and files < set(folder.rglob("*"))
    # No purge is waiting, and none has run.
    with contextlib.closing(
        sqlite3.connect(federating_server.folder / "nunatak-data" / "nunatak.db")
    ) as database:
        assert database.execute("SELECT * FROM jobs").fetchall() == []
    assert not re.search(
        r"nunatak_jobs_total\S* [1-9]", requests.get(f"{federating_server.origin}/metrics").text
    )

    content = ok(requests.get(f"{backend.java['uri']}/trees/main/contents/{ns}.t"))["content"]
    assert content["snapshotId"] == table.current_snapshot().snapshot_id


def test_a_tag_is_read_only(backend, federating_server, api, ns, table):
    tag = fork(backend, federating_server, f"tag-{ns}", "TAG")
    ok(api("POST", table, set_property("later")))
    assert "later" not in ok(tag("GET", table))["metadata"]["properties"]
    assert refusal(tag("POST", table, set_property("k"))) == (406, "UnsupportedOperationException")
    assert "POST /v1/{prefix}/namespaces" not in federating_server.config("fork").json()["endpoints"]


def test_a_missing_reference_is_not_a_missing_table(backend, federating_server, table):
    federating_server.create_catalog("fork", backend.base, backend.connection | {"reference": "nope"})
    reply = federating_server.api("fork")("GET", table)
    assert reply.status_code == 502 and "'nope' not found" in reply.text


def test_odd_names_stay_names(api, ns):
    odd = 'a.b" || true || "\\é😀'
    path = f"namespaces/{ns}%1F{requests.utils.quote(odd)}"
    ok(api("POST", "namespaces", {"namespace": [ns, odd]}))
    ok(api("POST", f"{path}/tables", {"name": "t.1", "schema": SCHEMA}))
    ok(api("POST", f"namespaces/{ns}/tables", {"name": "outer", "schema": SCHEMA}))
    assert ok(api("GET", f"{path}/tables"))["identifiers"] == [{"namespace": [ns, odd], "name": "t.1"}]
    ok(api("GET", f"{path}/tables/t.1"))
    assert api("POST", f"namespaces/{ns}/tables", {"name": odd, "schema": SCHEMA}).status_code == 409
