"""What Glue and Hive have in common, and what is particular to Glue."""

from pathlib import Path

import pyarrow as pa
import pytest
from hive_metastore import ttypes as hive
from pyiceberg.catalog import load_catalog

from support.backends import on_backends
from support.payloads import SCHEMA, set_property
from support.processes import wait_until
from support.replies import ok, refusal
from support.stand_ins import sigv4
from support.stand_ins.http import stand_in

ROWS = pa.table({"id": [1, 2]})
on_both = on_backends("glue", "hive2", "hive4")
on_glue = on_backends("glue")


def through(federating_server):
    return load_catalog("ext", uri=federating_server.uri, warehouse="ext", token=federating_server.token())


def create(api, ns, name, **extra):
    return api("POST", f"namespaces/{ns}/tables", {"name": name, "schema": SCHEMA} | extra)


def add_plain_table(backend, ns, name, location):
    if backend.stand_in:
        record = {"Name": name, "StorageDescriptor": {"Location": location}}
        ok(backend.stand_in.forward("CreateTable", {"DatabaseName": ns, "TableInput": record}))
        return
    descriptor = hive.StorageDescriptor([hive.FieldSchema("a", "int")], location, serdeInfo=hive.SerDeInfo())
    with backend.direct()._client as client:
        client.create_table(
            hive.Table(name, ns, sd=descriptor, tableType="EXTERNAL_TABLE", parameters={"EXTERNAL": "TRUE"})
        )


@on_both
def test_tables_of_other_formats_are_hidden_and_safe(backend, api, ns):
    for name in ("a", "b", "plain"):
        add_plain_table(backend, ns, name, f"{backend.base}/{ns}-{name}")
    assert refusal(api("GET", f"namespaces/{ns}/tables/plain")) == (404, "NoSuchTableException")
    assert api("DELETE", f"namespaces/{ns}/tables/plain").status_code == 404
    assert refusal(create(api, ns, "plain")) == (409, "AlreadyExistsException")
    assert "other formats" in api("DELETE", f"namespaces/{ns}").text
    for name in ("t", "plain"):
        assert (
            create(api, ns, name, location=f"{backend.base}/{ns}-plain", **{"stage-create": True}).status_code
            == 403
        )
    like_ours = backend.folder / "warehouse" / f"{ns}-{'0' * 32}"
    add_plain_table(backend, ns, "c", (like_ours).as_uri())
    like_ours.mkdir(parents=True, exist_ok=True)
    (like_ours / "part.parquet").touch()
    assert create(api, ns, "t", location=like_ours.as_uri()).status_code == 403
    ok(create(api, ns, "z"))
    assert [entry["name"] for entry in ok(api("GET", f"namespaces/{ns}/tables"))["identifiers"]] == ["z"]


@on_both
def test_no_table_can_take_anothers_folder(backend, api, ns, table):
    theirs = ok(api("GET", table))["metadata"]["location"]
    ok(create(api, ns, "u", location=f"{backend.base}/{ns}-chosen"))
    fresh_looking = f"{theirs}/x-{'0' * 32}"
    for place in (theirs, fresh_looking, f"{backend.base}/{ns}.db", backend.base, "file:///outside"):
        assert create(api, ns, "v", location=place).status_code == 403, place
        assert (
            api("POST", f"namespaces/{ns}/tables/u", set_property("write.data.path", place)).status_code
            == 403
        )
    register = {"name": "v", "metadata-location": ok(api("GET", table))["metadata-location"]}
    assert api("POST", f"namespaces/{ns}/register", register).status_code == 403
    ok(api("POST", table, set_property("write.data.path", f"{theirs}/files")))


@on_both
def test_names_and_grants_ignore_case(federating_server, api, ns):
    ok(create(api, ns.upper(), "Orders"))
    reader = federating_server.api(
        "ext", federating_server.create_user("ext", "reader", "TABLE_READ_DATA", table=f"{ns}.ORDERS")
    )
    ok(reader("GET", f"namespaces/{ns.upper()}/tables/orders"))
    assert ok(reader("GET", f"namespaces/{ns}/tables"))["identifiers"][0]["name"] == "orders"
    assert [create(api, ns, name).status_code for name in ("orders", "a b", "a.b")] == [409, 400, 400]
    assert api("GET", f"namespaces/@hive%23{ns}").status_code == 404


@on_both
def test_a_purge_spares_a_table_that_shares_the_folder(backend, federating_server, ns):
    direct = backend.direct()
    direct.create_table(f"{ns}.t", ROWS.schema).append(ROWS)
    direct.rename_table(f"{ns}.t", f"{ns}.old")
    newer = direct.create_table(f"{ns}.t", ROWS.schema)
    newer.append(ROWS)
    assert newer.location() == direct.load_table(f"{ns}.old").location()
    through(federating_server).purge_table(f"{ns}.t")
    wait_until("the purge ends", lambda: "purged a dropped table" in federating_server.output())
    assert direct.load_table(f"{ns}.old").scan().to_arrow() == ROWS
    assert (
        len([path for path in Path(newer.location().removeprefix("file:")).rglob("*.*") if path.is_file()])
        == 5
    )


@pytest.fixture
def glue(backend):
    glue = backend.stand_in
    yield glue
    glue.throttled = 0
    glue.before = lambda _: None
    glue.secrets = None


def before_the_next(glue, operation, action):
    def once(called):
        if called == operation:
            glue.before = lambda _: None
            action()

    glue.before = once


@on_glue
def test_a_commit_or_a_rename_yields_to_a_writer_that_gets_in_first(backend, api, ns, table, glue):
    def rival(key):
        backend.direct().load_table(f"{ns}.t").transaction().set_properties({key: "set"}).commit_transaction()

    live = []
    before_the_next(glue, "UpdateTable", lambda: rival("first"))
    ok(api("POST", table, set_property("ours")))
    before_the_next(
        glue, "UpdateTable", lambda: (rival("second"), live.extend(backend.direct().list_tables(ns)))
    )
    ok(
        api(
            "POST",
            "tables/rename",
            {"source": {"namespace": [ns], "name": "t"}, "destination": {"namespace": [ns], "name": "u"}},
        )
    )
    assert {"first", "ours", "second"} <= set(
        ok(api("GET", f"namespaces/{ns}/tables/u"))["metadata"]["properties"]
    )
    assert [
        record["Name"] for record in ok(glue.forward("GetTables", {"DatabaseName": ns}))["TableList"]
    ] == ["u"]
    assert live == [(ns, "t")]
    assert all(body["SkipArchive"] for operation, body, _ in glue.calls if operation == "UpdateTable")


@on_glue
def test_a_conflict_with_the_commits_own_success_is_a_success(api, table, glue):
    before_the_next(glue, "UpdateTable", lambda: glue.forward("UpdateTable", glue.calls[-1][1]))
    ok(api("POST", table, set_property("k")))
    assert len(ok(api("GET", table))["metadata"]["metadata-log"]) == 1


@on_glue
def test_throttling_is_waited_out_and_then_reported(api, table, glue):
    glue.throttled = 3
    ok(api("POST", table, set_property("k")))
    glue.throttled = 100
    reply = api("GET", table)
    assert reply.status_code == 503 and "throttling" in reply.text and glue.throttled == 94


@on_glue
def test_the_record_keeps_what_others_put_there(federating_server, ns, glue):
    table = through(federating_server).create_table(f"{ns}.t", ROWS.schema)
    name = {"DatabaseName": ns, "Name": "t"}
    record = ok(glue.forward("GetTable", name))["Table"]
    record["Parameters"]["theirs"] = "kept"
    record["StorageDescriptor"]["Columns"][0]["Comment"] = "by hand"
    edited = {key: record[key] for key in ("Name", "Parameters", "StorageDescriptor")} | {"Owner": "ana"}
    ok(glue.forward("UpdateTable", {"DatabaseName": ns, "TableInput": edited}))
    previous = table.metadata_location
    with table.update_schema() as update:
        update.union_by_name(pa.schema({"at": pa.timestamp("us")}))
    record = ok(glue.forward("GetTable", name))["Table"]
    assert (record["Owner"], record["TableType"], record["Parameters"]["theirs"]) == (
        "ana",
        "EXTERNAL_TABLE",
        "kept",
    )
    assert record["Parameters"]["previous_metadata_location"] == previous
    columns = record["StorageDescriptor"]["Columns"]
    described = [
        (column["Type"], column.get("Comment"), column["Parameters"]["iceberg.field.id"])
        for column in columns
    ]
    assert described == [("bigint", "by hand", "1"), ("timestamp", None, "2")]


@on_glue
def test_a_role_is_assumed_and_a_wrong_key_is_not_the_callers_fault(backend, federating_server, glue):
    def sts(request, body):
        assert sigv4.signer_of(request, body) == ("AKIDTEST", "us-east-1", "sts") and b"ExternalId=x" in body
        keys = "<AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
        keys += "<SessionToken>the-session</SessionToken>"
        keys += "<Expiration>2100-01-01T00:00:00Z</Expiration>"
        return (
            200,
            {},
            f"<R><AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult></R>".encode(),
        )

    login = backend.connection["authenticationParameters"] | {
        "roleArn": "arn:aws:iam::1:role/r",
        "externalId": "x",
    }
    with stand_in(sts) as address:
        extra = {
            "authenticationParameters": login,
            "catalogId": "123",
            "properties": {"sts.endpoint": address},
        }
        federating_server.create_catalog("role", backend.base, backend.connection | extra)
        reply = federating_server.api("role")("GET", "namespaces")
    assert reply.status_code == 502 and "InvalidSignatureException" in reply.text
    assert "the-session" not in reply.text + federating_server.output()
    glue.secrets = {"ROLE": "s"}
    ok(federating_server.api("role")("GET", "namespaces"))
    assert glue.calls[-1][1]["CatalogId"] == "123"


@on_backends("glue")
def test_no_record_is_removed_from_an_s3_table_bucket(backend, federating_server, ns, table):
    connection = backend.connection | {"catalogId": "123456789012:s3tablescatalog/bucket"}
    federating_server.create_catalog("bucket", backend.base, connection)
    api = federating_server.api("bucket")
    rename = {"source": {"namespace": [ns], "name": "t"}, "destination": {"namespace": [ns], "name": "u"}}
    replies = [
        api("DELETE", table),
        api("DELETE", f"{table}?purgeRequested=true"),
        api("POST", f"{table}/unregister"),
    ]
    for reply in [*replies, api("POST", "tables/rename", rename)]:
        assert reply.status_code == 406 and "deletes its data" in reply.text
    ok(api("GET", table))
