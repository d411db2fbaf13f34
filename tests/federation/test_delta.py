"""Tables that the `deltalake` package writes, as generic tables."""

import contextlib

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from hive_metastore import ttypes as hive

from support.backends import on_backends
from support.jobs import run_job
from support.payloads import SCHEMA
from support.processes import free_port
from support.replies import ok, refusal
from support.server import Server
from support.servers import s3
from support.stand_ins import unity

ROWS = pa.table({"id": [1, 2], "day": ["mon", "tue"]})
VEND = {"Polaris-Generic-Table-Access-Delegation": "vended-credentials"}
UNSUPPORTED = (406, "UnsupportedOperationException")


def write(location, **options):
    """Writes a Delta table with three versions, of which the last adds a column."""
    settings = {"description": "From the log", "configuration": {"delta.appendOnly": "true"}}
    write_deltalake(location, ROWS, partition_by=["day"], **settings, **options)
    write_deltalake(location, ROWS, mode="append", **options)
    write_deltalake(
        location, ROWS.append_column("note", [["a", "b"]]), mode="append", schema_mode="merge", **options
    )
    return location


def check(reply, doc="From the log", **properties):
    """Requires that the reply describes a table that `write` made, and returns that description."""
    assert "log-error" not in ok(reply), reply.text
    table = reply.json()["table"]
    columns = [(field["name"], field["type"]) for field in table["schema"]["fields"]]
    assert columns == [("id", "long"), ("day", "string"), ("note", "string")]
    assert (table["format"], table["partition-columns"], table["version"], table["doc"]) == (
        "delta",
        ["day"],
        2,
        doc,
    )
    assert table["properties"] == {"delta.appendOnly": "true"} | properties
    return table


def rows_in(table, **options):
    return len(DeltaTable(table["base-location"], **options).to_pyarrow_table())


def names(api, path):
    return [identifier["name"] for identifier in ok(api("GET", path))["identifiers"]]


def check_changes_and_drop(api, ns):
    """Changes and drops the table `d`, which must have the comment "Recorded" and the property
    `team`.
    """
    path = f"namespaces/{ns}/generic-tables"
    assert names(api, path) == ["d"]
    table = check(api("GET", f"{path}/d"), "Recorded", team="a")
    assert rows_in(table) == 6
    assert refusal(api("GET", f"{path}/nope")) == (404, "NoSuchTableException")

    ok(api("POST", f"{path}/d", {"doc": "Changed", "updates": {"tier": "1"}, "removals": ["team"]}))
    check(api("GET", f"{path}/d"), "Changed", tier="1")
    assert "only an engine" in api("POST", f"{path}/d", {"updates": {"delta.appendOnly": "false"}}).text
    ok(api("DELETE", f"{path}/d"))
    assert names(api, path) == [] and rows_in(table) == 6


def test_a_managed_table_is_described_from_its_log_and_its_checkpoint(server):
    folder = server.warehouse / "odd %20 #name"
    api = server.api("default")
    server.create_tables("default")
    record = {
        "name": "d",
        "format": "delta",
        "base-location": f"file://{folder}",
        "properties": {"delta.appendOnly": "no"},
    }
    path = "namespaces/ns/generic-tables/d"
    assert ok(api("POST", "namespaces/ns/generic-tables", record)) == {
        "table": record,
        "storage-access-configs": [],
    }

    plain = write(server.warehouse / "plain")
    DeltaTable(plain).create_checkpoint()
    plain.rename(folder)
    check(api("GET", path))
    for commit in sorted(folder.glob("_delta_log/*.json"))[:2]:
        commit.unlink()
    check(api("GET", path))

    (folder / "_delta_log" / f"{3:020}.json").write_text("private {")
    damaged = ok(api("GET", path))
    assert (
        damaged["table"] == record
        and "damaged" in damaged["log-error"]
        and "private" not in damaged["log-error"]
    )


def test_a_managed_table_is_changed_and_dropped(server):
    server.create_tables("default")
    record = {"name": "d", "format": "delta", "doc": "Recorded", "properties": {"team": "a"}}
    ok(
        server.api("default")(
            "POST",
            "namespaces/ns/generic-tables",
            record | {"base-location": write(server.warehouse / "d").as_uri()},
        )
    )
    check_changes_and_drop(server.api("default"), "ns")


def options_from(config):
    keys = {
        "access_key_id": "access-key-id",
        "secret_access_key": "secret-access-key",
        "session_token": "session-token",
    }
    options = {f"aws_{theirs}": config[f"s3.{ours}"] for theirs, ours in keys.items()}
    place = {"aws_endpoint_url": config["s3.endpoint"], "aws_region": config["s3.client.region"]}
    return {"storage_options": options | place | {"aws_allow_http": "true"}}


@pytest.fixture
def minio(backends):
    """MinIO's address, a new bucket, and the storage settings for a catalog in that bucket."""
    endpoint = backends.get("hadoop-s3").storage["endpoint"]
    return (
        endpoint,
        s3.new_bucket(endpoint),
        {"storageType": "S3", "endpoint": endpoint, "credentials": s3.KEYS},
    )


@pytest.mark.s3
def test_vended_credentials_reach_one_table_as_granted(tmp_path, minio):
    endpoint, bucket, storage = minio
    with Server(tmp_path, allow_hosts="127.0.0.1") as server:
        server.create_catalog("lake", f"s3://{bucket}/wh", **storage)
        server.create_tables("lake")
        record = {"name": "d", "format": "delta", "base-location": f"s3://{bucket}/wh/d"}
        (access,) = ok(server.api("lake")("POST", "namespaces/ns/generic-tables", record, **VEND))[
            "storage-access-configs"
        ]
        write(record["base-location"], **options_from(access["config"]))

        reader = server.api("lake", server.create_user("lake", "reader", "TABLE_READ_DATA", table="ns.d"))
        loaded = reader("GET", "namespaces/ns/generic-tables/d", **VEND)
        config = ok(loaded)["storage-access-configs"][0]["config"]
        assert rows_in(check(loaded), **options_from(config)) == 6
        store = s3.client_from(endpoint, config)
        assert not s3.allowed(store.get_object, Bucket=bucket, Key="outside")
        assert not s3.allowed(store.put_object, Bucket=bucket, Key="wh/d/file", Body=b"")
        renewal = config["s3.client.refresh-credentials-endpoint"].removeprefix("polaris/v1/lake/")
        assert ok(reader("GET", renewal))["storage-credentials"][0]["prefix"] == record["base-location"]


@on_backends("hadoop-files")
def test_a_folder_with_a_log_is_a_table_that_can_only_be_read(backend, api, ns, table):
    write(backend.folder / "warehouse" / ns / "d")
    path = f"namespaces/{ns}/generic-tables"
    assert (names(api, path), names(api, f"namespaces/{ns}/tables")) == (["d"], ["t"])
    assert ok(api("GET", f"namespaces?parent={ns}"))["namespaces"] == []
    assert rows_in(check(api("GET", f"{path}/d"))) == 6
    assert (
        refusal(api("DELETE", f"{path}/d")) == refusal(api("POST", f"{path}/d", {"doc": "x"})) == UNSUPPORTED
    )
    assert api("POST", f"namespaces/{ns}/tables", {"name": "d", "schema": SCHEMA}).status_code == 409
    assert api("GET", f"{path}/t").status_code == 404


@on_backends("glue", "hive2", "hive4")
def test_a_table_that_spark_has_put_in_a_metastore(backend, federating_server, api, ns, table):
    location = write(backend.folder / "warehouse" / ns / "d").as_uri()
    placeholder = f"{backend.base}/{ns}-__PLACEHOLDER__"
    parameters = {
        "spark.sql.sources.provider": "DELTA",
        "EXTERNAL": "TRUE",
        "comment": "Recorded",
        "team": "a",
    }
    if backend.connection["connectionType"] == "GLUE":
        descriptor = {"Location": placeholder, "SerdeInfo": {"Parameters": {"path": location}}}
        record = {"Name": "d", "Parameters": parameters, "StorageDescriptor": descriptor}
        backend.direct().glue.create_table(DatabaseName=ns, TableInput=record)
    else:
        serializer = hive.SerDeInfo(parameters={"path": location})
        descriptor = hive.StorageDescriptor(
            [hive.FieldSchema("col", "array<string>")], placeholder, serdeInfo=serializer
        )
        with backend.direct()._client as client:
            client.create_table(
                hive.Table("d", ns, sd=descriptor, parameters=parameters, tableType="EXTERNAL_TABLE")
            )

    reader = federating_server.api(
        "ext", federating_server.create_user("ext", "reader", "TABLE_READ_DATA", table=f"{ns}.d")
    )
    assert (names(reader, f"namespaces/{ns}/generic-tables"), names(api, f"namespaces/{ns}/tables")) == (
        ["d"],
        ["t"],
    )
    assert api("DELETE", f"namespaces/{ns}/generic-tables/t").status_code == 404
    assert (
        "metastore's own"
        in api("POST", f"namespaces/{ns}/generic-tables/d", {"updates": {"table_type": "x"}}).text
    )
    check_changes_and_drop(api, ns)


@pytest.mark.parametrize("kind", ["stand-in", "real"] if unity.REAL else ["stand-in"])
def test_a_table_in_unity(tmp_path, kind):
    with contextlib.ExitStack() as stack:
        url = (
            stack.enter_context(unity.real(tmp_path))
            if kind == "real"
            else stack.enter_context(unity.standing_in()).url
        )
        server = stack.enter_context(Server(tmp_path, allow_hosts="127.0.0.1"))
        unity.register(
            url, "d", write(server.warehouse / "d").as_uri(), comment="Recorded", properties={"team": "a"}
        )
        unity.register(url, "csv", (server.warehouse / "csv").as_uri(), data_source_format="CSV")
        server.create_catalog("ext", server.warehouse.as_uri(), unity.connection(url))
        reader = server.api("ext", server.create_user("ext", "reader", "TABLE_READ_DATA", table="ns.d"))
        ok(reader("GET", "namespaces/ns/generic-tables/d"))
        check_changes_and_drop(server.api("ext"), "ns")


@pytest.mark.s3
def test_unitys_credentials_read_the_log_and_go_to_callers_as_granted(tmp_path, minio):
    _, bucket, storage = minio
    with unity.standing_in() as upstream, Server(tmp_path, allow_hosts="127.0.0.1") as server:
        # Another catalog lends the stand-in real temporary keys.
        server.create_catalog("lender", f"s3://{bucket}/theirs", **storage)
        server.create_tables("lender")
        record = {"name": "d", "format": "delta", "base-location": f"s3://{bucket}/theirs/d"}
        lent = ok(server.api("lender")("POST", "namespaces/ns/generic-tables", record, **VEND))
        config = lent["storage-access-configs"][0]["config"]
        write(record["base-location"], **options_from(config))

        def vend(asked):
            keys = {
                key: config[f"s3.{key.replace('_', '-')}"]
                for key in ("access_key_id", "secret_access_key", "session_token")
            }
            return {
                "aws_temp_credentials": keys,
                "expiration_time": ["READ", "READ_WRITE"].index(asked["operation"]),
            }

        upstream.credentials = vend
        unity.register(upstream.url, "d", record["base-location"], table_type="MANAGED")
        no_use = {"accessKeyId": "nobody", "secretAccessKey": "nothing"}
        server.create_catalog(
            "ext", f"s3://{bucket}/ours", unity.connection(upstream.url), **storage | {"credentials": no_use}
        )
        path = "namespaces/ns/generic-tables/d"
        for privilege, operation in (("TABLE_READ_DATA", "0"), ("TABLE_WRITE_DATA", "1")):
            loaded = server.api("ext", server.create_user("ext", privilege, privilege))("GET", path, **VEND)
            given = ok(loaded)["storage-access-configs"][0]["config"]
            assert given["s3.session-token-expires-at-ms"] == operation
            assert rows_in(check(loaded), **options_from(given)) == 6

        upstream.credentials = lambda asked: vend(asked) if asked["operation"] == "READ" else (403, {})
        (given,) = ok(server.api("ext")("GET", path, **VEND))["storage-access-configs"]
        assert given["config"]["s3.session-token-expires-at-ms"] == "0"
        upstream.credentials = lambda asked: vend(asked) | {"expiration_time": None}
        reader = server.api("ext", server.create_user("ext", "reader", "TABLE_READ_DATA"))
        assert reader("GET", path, **VEND).status_code == 403

        onlooker = server.api("ext", server.create_user("ext", "onlooker", "TABLE_READ_PROPERTIES"))
        assert config["s3.access-key-id"] not in onlooker("GET", path).text
        assert onlooker("GET", path, **VEND).status_code == 403
        assert refusal(server.api("ext")("DELETE", path)) == UNSUPPORTED and "d" in upstream.tables


def check_optimize_needs_a_shared_log_store(server, catalog, danger):
    """Checks that OPTIMIZE is refused until the catalog says that its writers share a log store.

    The jobs are dry runs, which only say what Spark would be given.
    """
    optimize = {"operation": "compact", "dryRun": True}
    properties = {"nunatak.allow-maintenance": "true"}
    server.manage("PUT", f"catalogs/{catalog}", {"properties": properties})
    assert danger in run_job(server, optimize, catalog)["error"]
    server.manage(
        "PUT", f"catalogs/{catalog}", {"properties": properties | {"nunatak.delta-shared-log-store": "true"}}
    )
    assert run_job(server, optimize, catalog)["changes"]["sparkStatement"].startswith("OPTIMIZE")


@pytest.mark.s3
def test_optimize_on_s3_needs_a_log_store_that_all_drivers_share(tmp_path):
    settings = {"allow_hosts": "127.0.0.1", "spark_connect": f"sc://127.0.0.1:{free_port()}"}
    with s3.minio(tmp_path) as store, Server(tmp_path, **settings) as server:
        base = f"s3://{s3.new_bucket(store)}/wh"
        server.create_catalog("lake", base, storageType="S3", endpoint=store, credentials=s3.KEYS)
        server.create_tables("lake")
        record = {"name": "t", "format": "delta", "base-location": f"{base}/t"}
        ok(server.api("lake")("POST", "namespaces/ns/generic-tables", record))
        check_optimize_needs_a_shared_log_store(server, "lake", "two Spark drivers")


def test_optimize_does_not_go_behind_the_back_of_unity(tmp_path):
    settings = {"allow_hosts": "127.0.0.1", "spark_connect": f"sc://127.0.0.1:{free_port()}"}
    with unity.standing_in() as upstream, Server(tmp_path, **settings) as server:
        folder = write(server.warehouse / "t")
        unity.register(upstream.url, "t", folder.as_uri(), table_type="MANAGED")
        server.create_catalog("ext", server.warehouse.as_uri(), unity.connection(upstream.url))
        check_optimize_needs_a_shared_log_store(server, "ext", "manages its commits")
