"""Spark on PostgreSQL and MinIO with only a login. One JVM runs each test in four catalogs."""

import contextlib
import json
import time
import uuid
from datetime import datetime, timedelta

import pytest
import requests

from support import engines
from support.processes import wait_until
from support.replies import ok
from support.servers import s3
from support.stand_ins.http import stand_in

pytestmark = [pytest.mark.java, pytest.mark.postgres, pytest.mark.s3]
TOKEN_SECONDS = 5
CATALOGS = ["vended", "signed", "federated", "expiring"]


def only_in(*names):
    return pytest.mark.parametrize("lake", names, indirect=True)


class SigningRelay:
    """Passes on the server's replies without the signer's endpoint, which Iceberg 1.12 deprecates."""

    def __init__(self):
        self.origin = None
        self.hides_signing_config = False
        # The path and the body of each request to sign.
        self.to_sign = []

    def answer(self, request, body):
        if "/sign" in request.path.rpartition("/tables/")[2]:
            self.to_sign.append((request.path, json.loads(body)))
        reply = requests.request(
            request.command, self.origin + request.path, data=body, headers=request.headers
        )
        if b"remote-signing-config" not in reply.content:
            return reply.status_code, {"Content-Type": "application/json"}, reply.content
        table = reply.json()
        del table["config"]["signer.endpoint"], table["config"]["s3.signer.endpoint"]
        if self.hides_signing_config:
            del table["remote-signing-config"]
        return reply.status_code, {"Content-Type": "application/json"}, json.dumps(table).encode()


@pytest.fixture(scope="module")
def relay():
    return SigningRelay()


@pytest.fixture(scope="module")
def lakes(tmp_path_factory, backends, relay):
    folder = tmp_path_factory.mktemp
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(s3.minio(folder("minio")))
        server = stack.enter_context(engines.server_on_postgres(folder("server")))
        short_token_server = stack.enter_context(
            engines.server_on_postgres(folder("hasty"), token_lifetime=f"{TOKEN_SECONDS}s")
        )
        relay.origin = server.origin
        relayed = engines.new_lake(server, "relayed", store)
        relayed.uri = stack.enter_context(stand_in(relay.answer)) + "/api/catalog"
        yield {
            "relayed": relayed,
            "vended": engines.new_lake(server, "vended", store),
            "signed": engines.new_lake(server, "signed", store),
            "federated": engines.new_lake(server, "federated", store, backends.get("glue").connection),
            "expiring": engines.new_lake(short_token_server, "expiring", store),
        }


@pytest.fixture(scope="module")
def spark(tmp_path_factory, lakes):
    # Without this, remove_orphan_files refuses to consider files that are less than a day old.
    settings = {"spark.testing": "true"}
    for name, lake in lakes.items():
        settings |= engines.spark_settings(lake, signing=name in ("signed", "relayed"))
    with engines.running_spark(tmp_path_factory.mktemp("spark"), settings) as session:
        yield session


@pytest.fixture(params=CATALOGS)
def lake(request, lakes):
    return lakes[request.param]


@pytest.fixture
def ns(spark, lake):
    """A new namespace, which is Spark's current one."""
    name = f"n{uuid.uuid4().hex[:8]}"
    spark.sql(f"CREATE NAMESPACE {lake.name}.{name}")
    spark.sql(f"USE {lake.name}.{name}")
    return name


@pytest.fixture
def sql(spark, ns):
    return lambda statement: engines.spark_rows(spark, statement)


@pytest.fixture
def load(lake, ns):
    """Loads a table from the server, so that Spark's cache cannot hide a commit that was not made."""
    return lambda name: ok(lake.request("GET", f"namespaces/{ns}/tables/{name}"))


def summary(loaded):
    metadata = loaded["metadata"]
    return next(
        s["summary"] for s in metadata["snapshots"] if s["snapshot-id"] == metadata["current-snapshot-id"]
    )


def test_create_insert_merge_and_delete(sql, lake, load):
    sql("CREATE TABLE t (id BIGINT, kind STRING) USING iceberg PARTITIONED BY (kind)")
    sql("INSERT INTO t VALUES (1, 'a b'), (2, 'a b'), (3, 'é=+/')")
    sql("""MERGE INTO t USING (SELECT * FROM VALUES (2, 'c'), (4, 'c') AS v (id, kind)) s ON t.id = s.id
           WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    sql("DELETE FROM t WHERE id = 4")
    assert sorted(sql("SELECT * FROM t")) == [(1, "a b"), (2, "c"), (3, "é=+/")]
    assert summary(load("t"))["total-records"] == "3"
    assert [row[1] for row in sql("SHOW TABLES")] == ["t"]
    if lake.name == "signed":
        assert lake.audited(action="vend-credentials") == []
    else:
        wait_until("a credential is on record", lambda: lake.audited(action="vend-credentials"))


def test_create_and_replace_as_select(sql, load):
    sql("CREATE TABLE t USING iceberg AS SELECT id FROM range(3)")
    assert sorted(sql("SELECT * FROM t")) == [(0,), (1,), (2,)]
    created = load("t")["metadata"]
    sql("REPLACE TABLE t USING iceberg PARTITIONED BY (odd) AS SELECT id * 10 AS ten, id % 2 AS odd FROM t")
    assert sorted(sql("SELECT * FROM t")) == [(0, 0), (10, 1), (20, 0)]
    replaced = load("t")["metadata"]
    assert replaced["table-uuid"] == created["table-uuid"] and len(replaced["snapshots"]) == 2


def test_schema_and_partition_evolution(sql, load):
    sql("CREATE TABLE t (id INT, old STRING, spare INT) USING iceberg")
    sql("INSERT INTO t VALUES (1, 'a', 0)")
    sql("ALTER TABLE t ADD COLUMN size INT")
    sql("ALTER TABLE t RENAME COLUMN old TO kind")
    sql("ALTER TABLE t ALTER COLUMN id TYPE BIGINT")
    sql("ALTER TABLE t DROP COLUMN spare")
    sql("ALTER TABLE t ADD PARTITION FIELD kind")
    sql("INSERT INTO t VALUES (5000000000, 'b', 7)")
    sql("ALTER TABLE t REPLACE PARTITION FIELD kind WITH bucket(4, id)")
    sql("INSERT INTO t VALUES (3, 'c', 8)")
    rows = sorted(sql("SELECT id, kind, size, _spec_id FROM t"))
    assert rows == [(1, "a", None, 0), (3, "c", 8, 2), (5000000000, "b", 7, 1)]
    specs = load("t")["metadata"]["partition-specs"]
    assert [[field["transform"] for field in s["fields"]] for s in specs] == [[], ["identity"], ["bucket[4]"]]


def test_branches_tags_and_time_travel(sql, lake, ns, load):
    sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    (first,) = load("t")["metadata"]["snapshots"]
    sql("ALTER TABLE t CREATE TAG first RETAIN 7 DAYS")
    sql("ALTER TABLE t CREATE BRANCH work")
    sql(f"INSERT INTO {lake.name}.{ns}.t.branch_work VALUES (2)")
    assert sql("SELECT * FROM t") == [(1,)]
    assert sorted(sql("SELECT * FROM t VERSION AS OF 'work'")) == [(1,), (2,)]
    sql(f"CALL system.fast_forward('{ns}.t', 'main', 'work')")
    sql("ALTER TABLE t DROP BRANCH work")
    assert sorted(sql("SELECT * FROM t")) == [(1,), (2,)]
    moment = f"TIMESTAMP AS OF timestamp_millis({first['timestamp-ms']})"
    for past in ("VERSION AS OF 'first'", f"VERSION AS OF {first['snapshot-id']}", moment):
        assert sql(f"SELECT * FROM t {past}") == [(1,)]
    refs = load("t")["metadata"]["refs"]
    assert set(refs) == {"main", "first"} and refs["first"]["max-ref-age-ms"] == 7 * 86_400_000


@only_in("vended", "signed", "expiring")
def test_views(sql, lake, ns):
    sql("CREATE TABLE t USING iceberg AS SELECT id FROM range(3)")
    sql("CREATE VIEW v AS SELECT id FROM t WHERE id > 1")
    assert sql("SELECT * FROM v") == [(2,)]
    sql("CREATE OR REPLACE VIEW v AS SELECT count(*) AS n FROM t")
    sql("ALTER VIEW v SET TBLPROPERTIES ('team' = 'shop')")
    sql(f"ALTER VIEW v RENAME TO {ns}.w")
    assert sql("SELECT n FROM w") == [(3,)]
    assert [row[1] for row in sql("SHOW VIEWS")] == ["w"]
    view = ok(lake.request("GET", f"namespaces/{ns}/views/w"))["metadata"]
    assert len(view["versions"]) == 2 and view["properties"]["team"] == "shop"
    sql("DROP VIEW w")
    assert sql("SHOW VIEWS") == []


@only_in("federated")
def test_a_backend_without_views_says_so(sql):
    with pytest.raises(Exception, match="Server does not support endpoint: POST .*/views"):
        sql("CREATE VIEW v AS SELECT 1 AS id")
    assert sql("SHOW VIEWS") == []


def test_a_v3_table_has_deletion_vectors_row_lineage_and_variants(sql, lake, ns, load):
    sql("""CREATE TABLE t (id BIGINT, doc VARIANT) USING iceberg TBLPROPERTIES ('format-version' = '3',
           'write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read')""")
    sql("INSERT INTO t SELECT id, parse_json(concat('{\"n\":', id, '}')) FROM range(3)")
    sql("DELETE FROM t WHERE id = 0")
    sql("UPDATE t SET id = 20 WHERE id = 2")
    rows = sql("SELECT id, variant_get(doc, '$.n', 'int'), _row_id, _last_updated_sequence_number FROM t")
    assert sorted(rows) == [(1, 1, 1, 1), (20, 2, 2, 3)]
    assert sql(f"SELECT file_format, record_count FROM {lake.name}.{ns}.t.delete_files") == [("PUFFIN", 2)]
    metadata = load("t")["metadata"]
    assert metadata["format-version"] == 3 and metadata["next-row-id"] > 3


def test_streaming_appends(spark, sql, lake, ns, load, tmp_path):
    sql("CREATE TABLE t (id BIGINT) USING iceberg")
    source = tmp_path / "source"
    source.mkdir()
    stream = spark.readStream.schema("id BIGINT").json(source.as_uri()).writeStream
    checkpoint = (tmp_path / "checkpoint").as_uri()
    query = stream.toTable(f"{lake.name}.{ns}.t", checkpointLocation=checkpoint)

    def has_committed(batches):
        query.processAllAvailable()
        return len(load("t")["metadata"].get("snapshots", [])) == batches

    try:
        for number in (1, 2):
            (tmp_path / "next").write_text(f'{{"id": {number}}}')
            (tmp_path / "next").rename(source / f"{number}.json")
            wait_until("the batch is in", lambda count=number: has_committed(count))
            if lake.name == "expiring" and number == 1:
                # The query outlives every token that it has had so far.
                time.sleep(TOKEN_SECONDS + 1)
    finally:
        query.stop()
    sql("REFRESH TABLE t")
    assert sorted(sql("SELECT * FROM t")) == [(1,), (2,)]
    assert summary(load("t"))["spark.sql.streaming.epochId"] == "1"


def test_maintenance_procedures(sql, lake, ns, load):
    sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    sql("INSERT INTO t VALUES (2)")
    location = load("t")["metadata"]["location"]
    small_files = lake.files(f"{location}/data")

    assert sql(f"CALL system.rewrite_manifests('{ns}.t')") == [(2, 1)]
    (rewritten,) = sql(f"CALL system.rewrite_data_files('{ns}.t', options => map('min-input-files', '2'))")
    assert rewritten[:2] == (2, 1) and summary(load("t"))["total-data-files"] == "1"

    (expired,) = sql(f"CALL system.expire_snapshots('{ns}.t', older_than => {in_a_minute()})")
    assert expired[0] == 2 and len(load("t")["metadata"]["snapshots"]) == 1
    needed = lake.files(location)
    assert len(small_files) == 2 and not small_files & needed

    orphan = f"{location}/data/orphan.parquet"
    s3.client(lake.store).put_object(Bucket=lake.bucket, Key=lake.key(orphan), Body=b"orphan")
    arguments = f"table => '{ns}.t', older_than => {in_a_minute()}"
    with pytest.raises(Exception, match='No FileSystem for scheme "s3"'):
        sql(f"CALL system.remove_orphan_files({arguments})")
    assert sql(f"CALL system.remove_orphan_files({arguments}, prefix_listing => true)") == [(orphan,)]
    assert lake.files(location) == needed
    assert sorted(sql("SELECT * FROM t")) == [(1,), (2,)]


def in_a_minute():
    return f"TIMESTAMP '{datetime.now().astimezone() + timedelta(minutes=1)}'"


def test_a_dropped_table_can_be_registered_again(sql, ns, load):
    sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    dropped = load("t")
    sql("DROP TABLE t")
    assert sql("SHOW TABLES") == []
    registered = sql(f"CALL system.register_table('{ns}.again', '{dropped['metadata-location']}')")
    assert registered == [(dropped["metadata"]["current-snapshot-id"], 1, 1)]
    sql("INSERT INTO again VALUES (2)")
    assert sorted(sql("SELECT * FROM again")) == [(1,), (2,)]


def test_drop_purge_deletes_the_files(sql, lake, ns, load):
    sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    location = load("t")["metadata"]["location"]
    assert lake.files(f"{location}/data")
    sql("DROP TABLE t PURGE")
    assert lake.request("GET", f"namespaces/{ns}/tables/t").status_code == 404
    assert lake.files(location) == set()
    sql(f"DROP NAMESPACE {ns}")
    assert lake.request("GET", f"namespaces/{ns}").status_code == 404


@only_in("relayed")
def test_remote_signing_config_is_enough_for_a_staged_create_and_a_purge(sql, lake, ns, load, relay):
    relay.to_sign.clear()
    sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    assert sql("SELECT * FROM t") == [(1,)]
    location = load("t")["metadata"]["location"]
    assert lake.files(f"{location}/data")
    sql("DROP TABLE t PURGE")
    assert lake.files(location) == set()
    # Java has made up the path itself, so only the properties can have named the table's folder.
    routes = {(path, body["properties"]["staged"]) for path, body in relay.to_sign}
    assert routes == {(f"/api/catalog/v1/relayed/namespaces/{ns}/tables/t/sign", location)}


@only_in("relayed")
def test_a_staged_create_is_not_signed_without_remote_signing_config(sql, relay, monkeypatch):
    monkeypatch.setattr(relay, "hides_signing_config", True)
    with pytest.raises(Exception, match="Table does not exist"):
        sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    assert sql("SHOW TABLES") == []


@only_in("expiring")
def test_one_statement_may_take_longer_than_a_token_lasts(sql, load):
    pause = f"java_method('java.lang.Thread', 'sleep', id * {(TOKEN_SECONDS + 1) * 1000})"
    started = time.monotonic()
    sql(f"CREATE TABLE t USING iceberg AS SELECT id, {pause} AS pause FROM range(2)")
    assert time.monotonic() - started > TOKEN_SECONDS
    assert sorted(sql("SELECT id FROM t")) == [(0,), (1,)]
    assert summary(load("t"))["total-records"] == "2"


@only_in("vended", "signed", "federated")
def test_a_table_can_have_its_scans_planned_by_the_server_and_its_commits_are_reported(sql, lake, ns):
    def plans():
        return lake.server.output().count('{table}/plan" status=200')

    sql("""CREATE TABLE t (id BIGINT, kind STRING) USING iceberg PARTITIONED BY (kind)
           TBLPROPERTIES ('format-version' = '3', 'write.delete.mode' = 'merge-on-read')""")
    sql("INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'b'), (4, NULL)")
    sql("DELETE FROM t WHERE id = 2")
    queries = [
        "SELECT *, _row_id FROM t",
        "SELECT id FROM t WHERE kind = 'a' OR id > 3",
        "SELECT count(*), max(id) FROM t",
    ]
    expected = [sorted(sql(query)) for query in queries]
    before = plans()
    sql("ALTER TABLE t SET TBLPROPERTIES ('scan-planning-mode' = 'server')")
    sql("REFRESH TABLE t")
    assert [sorted(sql(query)) for query in queries] == expected and plans() >= before + len(queries)
    sql("DELETE FROM t WHERE id = 1")
    assert sorted(sql("SELECT id FROM t")) == [(3,), (4,)]

    def reported():
        reports = lake.server.manage("GET", f"catalogs/{lake.name}/namespaces/{ns}/tables/t/metrics")[
            "reports"
        ]
        return {each["report"].get("operation", "scan") for each in reports if each["report"]["metrics"]}

    wait_until("Spark's reports are in", lambda: reported() == {"append", "delete", "scan"})
