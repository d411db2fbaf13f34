"""What is particular to Hadoop's directory layout."""

import json
import os
import shutil
import uuid
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog

from support.backends import on_backends
from support.payloads import SCHEMA, set_property
from support.processes import wait_until
from support.replies import ok, refusal
from support.servers import s3
from support.servers.upstreams import java_append

ROWS = pa.table({"id": [1, 2]}, pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})]))
on_files = on_backends("hadoop-files")
on_s3 = on_backends("hadoop-s3")


@pytest.fixture
def folder(backend, ns):
    return backend.folder / "warehouse" / ns


def version(api, table):
    return ok(api("GET", table))["metadata-location"].rsplit("/", 1)[1]


@pytest.mark.java
@on_files
@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_javas_hadoop_catalog_shares_a_table_with_us_in_both_directions(
    backend, federating_server, api, ns, folder, codec
):
    def java_counts_and_appends(name):
        file = backend.folder / f"{uuid.uuid4()}.parquet"
        pq.write_table(ROWS, file)
        settings = {"warehouse": backend.base, "table-default.write.metadata.compression-codec": codec}
        return java_append(backend.folder, f"{ns}.{name}", file, type="hadoop", **settings)

    catalog = load_catalog("ext", uri=federating_server.uri, warehouse="ext", token=federating_server.token())
    assert java_counts_and_appends("theirs") == 0
    catalog.create_table(
        f"{ns}.ours", ROWS.schema, properties={"write.metadata.compression-codec": codec}
    ).append(ROWS)
    for name in ("theirs", "ours"):
        catalog.load_table(f"{ns}.{name}").append(ROWS)
        assert not (folder / name / "metadata" / ".version-hint.text.crc").exists()
        assert java_counts_and_appends(name) == 4
        assert catalog.load_table(f"{ns}.{name}").scan().to_arrow()["id"].to_pylist() == [1, 2] * 3
        assert version(api, f"namespaces/{ns}/tables/{name}") == (
            "v4.gz.metadata.json" if codec == "gzip" else "v4.metadata.json"
        )
        catalog.purge_table(f"{ns}.{name}")
    wait_until("the folders are gone", lambda: not any(folder.iterdir()))
    assert len(list(backend.folder.glob("*.parquet"))) >= 3


@on_backends("hadoop-files", "hadoop-s3")
def test_a_name_or_location_cannot_leave_its_folder_or_take_anothers(backend, api, ns, table):
    def create(namespace, name, **extra):
        return api(
            "POST", f"namespaces/{namespace}/tables", {"name": name, "schema": SCHEMA} | extra
        ).status_code

    for inner in ("full", "empty"):
        ok(api("POST", "namespaces", {"namespace": [ns, inner]}))
    assert create(f"{ns}%1Ffull", "inner") == 200
    ok(api("POST", "namespaces", {"namespace": [ns, "empty", "data"]}))
    assert [create(ns, name) for name in ("full", "empty", "a/b", "../x", "metadata")] == [
        409,
        409,
        400,
        400,
        400,
    ]
    assert [create(f"{ns}%1Ft", "x"), create(f"{ns}%2Ffull", "x")] == [404, 400]
    assert api("GET", f"namespaces/{ns}/tables/full%2Finner").status_code == 404
    assert api("POST", "namespaces", {"namespace": [ns, "t"]}).status_code == 409

    elsewhere = f"{backend.base}/{ns}/full/inner"
    assert create(ns, "u", location=elsewhere) == 400
    moves = [{"updates": [{"action": "set-location", "location": elsewhere}]}]
    moves += [set_property(f"write.{kind}.path", elsewhere) for kind in ("metadata", "data")]
    assert [api("POST", table, move).status_code for move in moves] == [400, 400, 403]
    ok(api("POST", table, set_property("write.data.path", f"{backend.base}/{ns}/t/files")))


@on_files
def test_a_purge_spares_an_earlier_tables_files_and_a_later_ones(federating_server, api, ns, folder):
    catalog = load_catalog("ext", uri=federating_server.uri, warehouse="ext", token=federating_server.token())

    def written():
        table = catalog.create_table(f"{ns}.t", ROWS.schema)
        table.append(ROWS)
        return Path(next(iter(table.scan().plan_files())).file.file_path.removeprefix("file://"))

    def purge(count):
        catalog.purge_table(f"{ns}.t")
        successor = written()
        wait_until(
            "the purge ends", lambda: federating_server.output().count("purged a dropped table") == count
        )
        assert catalog.load_table(f"{ns}.t").scan().to_arrow()["id"].to_pylist() == [1, 2]
        return successor

    first = written()
    orphan = first.with_name("orphan.parquet")
    orphan.touch()
    os.utime(orphan, (0, 0))
    kept = purge(1)
    assert not first.exists() and not orphan.exists()

    catalog.drop_table(f"{ns}.t")
    assert ok(api("GET", f"namespaces?parent={ns}"))["namespaces"] == []
    assert "files of a dropped table" in api("DELETE", f"namespaces/{ns}").text
    doomed = written()
    purge(2)
    assert (
        kept.exists() and not doomed.exists() and list(folder.glob("t/metadata/dropped-*/v2.metadata.json"))
    )


@on_files
def test_clearing_old_versions_takes_only_the_tables_own(api, ns, table, folder):
    keep_one = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "1",
    }
    clearing = {"updates": [{"action": "set-properties", "updates": keep_one}]}
    for key in "abc":
        ok(api("POST", table, set_property(key)))
    shutil.copytree(folder / "t", folder / "copy")
    ok(api("POST", f"namespaces/{ns}/tables/copy", clearing))
    assert len(list(folder.glob("t/metadata/v*.json"))) == 4

    ok(api("DELETE", table))
    (latest,) = folder.glob("t/metadata/dropped-*/v4.metadata.json")
    ok(api("POST", f"namespaces/{ns}/register", {"name": "t", "metadata-location": latest.as_uri()}))
    ok(api("POST", table, clearing))
    ok(api("POST", table, set_property("d")))
    assert sorted(file.name for file in folder.glob("t/metadata/v*.json")) == [
        "v2.metadata.json",
        "v3.metadata.json",
    ]


@on_s3
def test_the_scratch_folder_of_a_storage_check_is_no_namespace(backend, federating_server, api, ns):
    def namespaces():
        return ok(api("GET", "namespaces"))["namespaces"]

    before = namespaces()
    during = []
    # The check writes this file second, so its scratch folder exists by then.
    with backend.proxy.inject(lambda: during.extend(namespaces()), b"/t2/file"):
        assert federating_server.check_storage("ext")["write"]["status"] == "passed"
    assert [ns] in during
    assert during == before

    hidden = "_nunatak-check-0123456789abcdef"
    assert api("POST", "namespaces", {"namespace": [hidden]}).status_code == 400
    assert api("POST", f"namespaces/{ns}/tables", {"name": hidden, "schema": SCHEMA}).status_code == 400


@on_s3
def test_a_commit_that_races_a_drop_does_not_bring_the_table_back(backend, api, table, tmp_path):
    with backend.server(tmp_path / "rival") as rival:
        drop = rival.api("ext")
        with backend.proxy.inject(lambda: ok(drop("DELETE", table)), backend.swap_marker):
            assert refusal(api("POST", table, set_property("late"))) == (404, "NoSuchTableException")
    assert api("GET", table).status_code == 404


@on_s3
def test_a_staged_table_is_written_by_remote_signing_and_purged_whole(backend, federating_server, api, ns):
    asking = {"header.X-Iceberg-Access-Delegation": "remote-signing"}
    catalog = load_catalog(
        "ext", uri=federating_server.uri, warehouse="ext", token=federating_server.token(), **asking
    )
    with catalog.create_table_transaction(f"{ns}.t", ROWS.schema) as transaction:
        transaction.append(ROWS)
    assert len(catalog.load_table(f"{ns}.t").scan().to_arrow()) == 2
    catalog.purge_table(f"{ns}.t")
    wait_until("the namespace is empty", lambda: api("DELETE", f"namespaces/{ns}").ok)
    assert s3.keys_below(backend.storage["endpoint"], backend.base.split("/")[2], f"wh/{ns}") == []


@on_files
def test_namespace_properties_and_grants_are_kept_in_our_store(backend, database, tmp_path):
    with backend.server(tmp_path / "own", database) as server:
        api = server.api("ext")
        levels = [f"p{uuid.uuid4().hex}", "inner"]
        ok(api("POST", "namespaces", {"namespace": levels[:1]}))
        ok(api("POST", "namespaces", {"namespace": levels, "properties": {"owner": "ana"}}))
        path = f"namespaces/{'%1F'.join(levels)}"
        assert ok(api("GET", path))["properties"] == {
            "owner": "ana",
            "location": "/".join([backend.base, *levels]),
        }
        assert api("POST", f"{path}/properties", {"updates": {"location": "file:///x"}}).status_code == 400

        user = server.api("ext", server.create_user("ext", "user"))
        grants = "catalogs/ext/catalog-roles/user/grants"
        server.manage(
            "PUT", grants, {"grant": {"type": "namespace", "namespace": levels, "privilege": "TABLE_CREATE"}}
        )
        ok(user("POST", f"{path}/tables", {"name": "t", "schema": SCHEMA}))
        on_table = {"type": "table", "namespace": levels, "tableName": "t", "privilege": "TABLE_DROP"}
        server.manage("PUT", grants, {"grant": on_table})
        ok(api("DELETE", f"{path}/tables/t?purgeRequested=true"))
        wait_until("the namespace is empty", lambda: api("DELETE", path).ok)
        assert server.manage("GET", grants)["grants"] == []
        assert "owner" not in ok(api("POST", "namespaces", {"namespace": levels}))["properties"]
        server.manage("DELETE", "catalogs/ext")


@on_s3
def test_credentials_are_vended_for_the_tables_folder_whatever_its_metadata_says(
    backend, federating_server, api, ns, table
):
    endpoint = backend.storage["endpoint"]
    bucket = backend.base.split("/")[2]
    forged = ok(api("GET", table))["metadata"] | {"location": backend.base}
    s3.client(endpoint).put_object(
        Bucket=bucket, Key=f"wh/{ns}/t/metadata/v2.metadata.json", Body=json.dumps(forged)
    )
    for privilege, writes in (("TABLE_READ_DATA", False), ("TABLE_WRITE_DATA", True)):
        user = federating_server.api(
            "ext", federating_server.create_user("ext", privilege, privilege, table=f"{ns}.t")
        )
        vended = s3.client_from(endpoint, ok(user("GET", table, delegation="vended-credentials"))["config"])
        keys = [f"wh/{ns}/t/data/file", f"wh/{ns}/t2/file"]
        assert [s3.allowed(vended.put_object, Bucket=bucket, Key=key) for key in keys] == [writes, False]


@on_s3
@pytest.mark.usefixtures("table")
def test_connection_properties_reach_the_store_and_can_hide_forbidden_folders(
    backend, federating_server, api, ns
):
    endpoint = backend.storage["endpoint"]
    bucket = backend.base.split("/")[2]
    ok(api("POST", f"namespaces/{ns}/tables", {"name": "secret", "schema": SCHEMA}))
    statements = [{"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]}]
    statements += [
        {"Effect": "Deny", "Action": ["s3:GetObject"], "Resource": [f"arn:aws:s3:::{bucket}/*/secret/*"]}
    ]
    sts = boto3.Session(*s3.KEYS.values(), region_name="us-east-1").client("sts", endpoint_url=endpoint)
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    issued = sts.assume_role(RoleArn="arn:aws:iam::1:role/any", RoleSessionName="test", Policy=policy)[
        "Credentials"
    ]
    keys = {
        name[0].lower() + name[1:]: issued[name]
        for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
    }

    base = backend.base.replace("s3:", "s3a:")
    for hides in ("false", "true"):
        properties = {"s3.endpoint": endpoint, "s3.path-style-access": "true", "client.region": "us-east-1"}
        connection = {
            "connectionType": "HADOOP",
            "properties": properties | {"suppress-permission-error": hides},
        }
        federating_server.create_catalog(hides, base, connection, storageType="S3", credentials=keys)
    assert refusal(federating_server.api("false")("GET", f"namespaces/{ns}/tables"))[0] == 403
    assert ok(federating_server.api("true")("GET", f"namespaces/{ns}/tables"))["identifiers"] == [
        {"namespace": [ns], "name": "t"}
    ]
    loaded = ok(federating_server.api("true")("GET", f"namespaces/{ns}/tables/t"))
    assert loaded["metadata-location"].startswith("s3a://") and loaded["config"]["s3.endpoint"] == endpoint
