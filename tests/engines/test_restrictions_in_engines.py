"""What restricted people see in Spark, Trino, DuckDB and PyIceberg, and in a trusted Trino.

The login `lake` is excepted from every restriction, and writes the tables. Ana reads them in each
engine with her own login, through the catalog `ana`, and so gets the cleaned table. Trino's catalog
`live` logs in as a trusted engine, acts for whoever runs the query, and reads the table itself.
"""

import itertools
import re
import textwrap
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types
from pyiceberg.schema import Schema
from trino.exceptions import TrinoQueryError

from support import engines, manual
from support.jobs import run_all_jobs
from support.replies import ok
from support.restrictions import await_cleaned, comparison, hashed, masked, plain, restrict, table_path, trust
from support.servers import s3

pytestmark = [pytest.mark.java, pytest.mark.postgres, pytest.mark.s3, pytest.mark.trino]

READER = ["NAMESPACE_READ_PROPERTIES", "TABLE_READ_DATA", "VIEW_READ_PROPERTIES"]
IN_EU = comparison("eq", "region", "eu")
STRING = types.StringType()


@pytest.fixture(scope="module")
def catalog(lake):
    catalog = engines.pyiceberg_catalog(lake)
    catalog.create_namespace("ns")
    return catalog


@pytest.fixture(scope="module")
def ana(lake):
    """Her grants would let her write, so that only a restriction keeps her from it."""
    return lake.as_new_user("ana", *engines.PRIVILEGES)


@pytest.fixture(scope="module")
def bob(lake):
    return lake.as_new_user("bob", *READER)


@pytest.fixture(scope="module")
def spark(tmp_path_factory, lake, ana):
    settings = engines.spark_settings(lake) | engines.spark_settings(ana, alias="ana")
    settings |= engines.spark_settings(ana, alias="ana_signing", signing=True)
    for name in ("lake", "ana", "ana_signing"):
        settings[f"spark.sql.catalog.{name}.cache-enabled"] = "false"
    with engines.running_spark(tmp_path_factory.mktemp("spark"), settings) as session:
        yield session


@pytest.fixture(scope="module")
def trino(tmp_path_factory, lake, ana, bob):
    server = lake.server
    for name in (engines.TRINO_USER, "newcomer"):
        server.manage("POST", "principals", {"principal": {"name": name}})
    # Trino's usual user prepares and checks tables through the catalog `lake`.
    roles = f"principals/{engines.TRINO_USER}/principal-roles"
    server.manage("PUT", roles, {"principalRole": {"name": "lake-user"}})
    engine = lake.as_new_user("trino", "CATALOG_READ_PROPERTIES")
    properties = {
        "nunatak.trino-catalog.live": "lake",
        "nunatak.trino-open-catalogs": "ana,bob",
    }
    trust(server, "trino", "users-and-restrictions", properties)
    address = lake.uri.removesuffix("/api/catalog") + server.manage("GET", "principals/trino/opa")["path"]
    for_users, access_control = map(textwrap.dedent, manual.blocks("restrictions.md", "Trino"))
    files = {
        "catalog/live.properties": for_users,
        "access-control.properties": access_control.replace("http://127.0.0.1:8181/api/opa/v1/KEY", address),
    }
    folder = tmp_path_factory.mktemp("trino")
    with engines.running_trino(folder, lake, files, ana=ana, bob=bob, live=engine) as sql:
        yield sql


@pytest.fixture
def read_as_ana(lake, catalog, ana, spark, trino, duckdb):
    """A function that returns a table's rows in each engine, in the order of their first column."""
    engines.attach_duckdb(duckdb, ana)
    anas_catalog = engines.pyiceberg_catalog(ana)
    readers = {
        "Spark": lambda name: engines.spark_rows(spark, f"SELECT * FROM ana.{name}"),
        "Spark with signing": lambda name: engines.spark_rows(spark, f"SELECT * FROM ana_signing.{name}"),
        "Trino": lambda name: trino(f"SELECT * FROM ana.{name}"),
        "trusted Trino": lambda name: trino(f"SELECT * FROM live.{name}", "ana"),
        "DuckDB": lambda name: duckdb.sql(f"SELECT * FROM lake.{name}").to_arrow_table().to_pylist(),
        "PyIceberg": lambda name: anas_catalog.load_table(name).scan().to_arrow().to_pylist(),
    }

    def read(name, without=()):
        await_cleaned(lake, ana, name)
        row_type = catalog.load_table(name).schema().as_struct()
        return {
            engine: sorted((plain(row, row_type) for row in reader(name)), key=lambda row: row[0])
            for engine, reader in readers.items()
            if not engine.startswith(without)
        }

    return read


def assert_all_see(seen, expected):
    for engine, rows in seen.items():
        assert rows == expected, engine


def create_table(catalog, name, columns, rows):
    """`columns` has each column's type by its name, and `rows` are tuples."""
    fields = [types.NestedField(id, *column) for id, column in enumerate(columns.items(), 1)]
    table = catalog.create_table(name, Schema(*fields))
    records = [
        {
            name: each.bytes if isinstance(each, uuid.UUID) else each
            for name, each in zip(columns, row, strict=True)
        }
        for row in rows
    ]
    table.append(pa.Table.from_pylist(records, table.schema().as_arrow()))
    return table


NESTED_IDS = itertools.count(1000)


def struct_of(**members):
    return types.StructType(*(types.NestedField(next(NESTED_IDS), *member) for member in members.items()))


def list_of(element):
    return types.ListType(next(NESTED_IDS), element, element_required=False)


def map_to(value):
    return types.MapType(next(NESTED_IDS), STRING, next(NESTED_IDS), value, value_required=False)


NEW_YEAR_IN_BERLIN = datetime(2024, 1, 1, 0, 30, tzinfo=timezone(timedelta(hours=1)))
# Each type has three values in rising order.
SAMPLES = {
    "boolean": (types.BooleanType, [False, True, True]),
    "int": (types.IntegerType, [-(2**31), 7, 2**31 - 1]),
    "long": (types.LongType, [-1, 2**40, 2**63 - 1]),
    "float": (types.FloatType, [-1.5, 0.25, 8.0]),
    "double": (types.DoubleType, [-1e300, 0.1, 2.5]),
    "decimal": (lambda: types.DecimalType(20, 2), [Decimal("-0.01"), Decimal("12.30"), Decimal(10**17)]),
    "date": (types.DateType, [date(1969, 12, 31), date(2024, 2, 29), date(2025, 7, 1)]),
    "time": (types.TimeType, [time(0, 0, 1), time(12, 30, 0, 5), time(23, 59, 59)]),
    "timestamp": (
        types.TimestampType,
        [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2024, 2, 29, 1, 2, 3, 4), datetime(2025, 7, 1)],
    ),
    "timestamptz": (
        types.TimestamptzType,
        [NEW_YEAR_IN_BERLIN - timedelta(days=30000), NEW_YEAR_IN_BERLIN, NEW_YEAR_IN_BERLIN + timedelta(45)],
    ),
    "string": (types.StringType, ["", "O'Neil (7), a.b-c@d \n٣", "é😀12345678😀"]),
    "uuid": (types.UUIDType, [uuid.UUID(int=1), uuid.UUID(int=2**100), uuid.UUID(int=2**120)]),
    "fixed": (lambda: types.FixedType(3), [b"\0\0\1", b"abc", b"\xff\xff\xff"]),
    "binary": (types.BinaryType, [b"", b"abc", b"\xff\0"]),
    "struct": (
        lambda: struct_of(a=types.IntegerType(), b=STRING),
        [{"a": None, "b": None}, {"a": 1, "b": "x"}, {"a": 2, "b": None}],
    ),
    "list": (lambda: list_of(STRING), [[], ["a", None], ["b"]]),
    "map": (lambda: map_to(types.LongType()), [{}, {"k": 1}, {"l": None}]),
}
HASHABLE = ["string", "int", "long", "binary"]
MOMENTS = ["date", "timestamp", "timestamptz"]
FITTING_TYPES = {
    "replace-with-null": list(SAMPLES),
    "mask-to-fixed-value": list(SAMPLES),
    "mask-alphanum": ["string"],
    "show-first-4": ["string"],
    "show-last-4": ["string"],
    "truncate-to-year": MOMENTS,
    "truncate-to-month": MOMENTS,
    "sha-256-global": HASHABLE,
}


@pytest.mark.parametrize("has_time", [False, True], ids=["most types", "time, which Spark lacks"])
def test_every_mask_on_every_type(lake, catalog, read_as_ana, has_time):
    columns = {"id": types.IntegerType(), "region": STRING}
    source = [[0, 1, 2, 3, 4], ["eu", "eu", "eu", "eu", "us"]]
    expected = list(source)
    masks = {}
    for action, kinds in (FITTING_TYPES | {"none": list(SAMPLES)}).items():
        for kind in (kind for kind in kinds if (kind == "time") == has_time):
            column = f"{kind}_{action}".replace("-", "_")
            new_type, samples = SAMPLES[kind]
            columns[column] = new_type()
            values = [*samples, None, samples[1]]
            source.append(values)
            if action != "none":
                masks[column] = action
                values = [masked(action, value, columns[column]) for value in values]
            expected.append(values)
    name = f"ns.masks_{int(has_time)}"
    row_type = create_table(catalog, name, columns, zip(*source, strict=True)).schema().as_struct()
    assert "warnings" not in restrict(lake, name, IN_EU, masks)

    seen = read_as_ana(name, without="Spark" if has_time else ())
    assert_all_see(seen, [plain(row, row_type) for row in zip(*expected, strict=True)][:4])


def test_masks_inside_structs_lists_and_maps(lake, catalog, read_as_ana):
    columns = {
        "id": types.IntegerType(),
        "person": struct_of(name=STRING, home=struct_of(zip=STRING, floor=types.IntegerType())),
        "phones": list_of(STRING),
        "cards": map_to(struct_of(number=STRING, until=types.DateType())),
    }
    rows = [
        (
            1,
            {"name": "Ana", "home": {"zip": "D-10115", "floor": 3}},
            ["030-123456", None],
            {"visa": {"number": "4111111111111234", "until": date(2030, 5, 17)}, "lost": None},
        ),
        (2, {"name": None, "home": None}, [], {}),
        (3, None, None, {}),
    ]
    create_table(catalog, "ns.nested", columns, rows)
    masks = {
        "person.home.zip": "mask-alphanum",
        "person.home.floor": "mask-to-fixed-value",
        "phones.element": "show-first-4",
        "cards.value.number": "show-last-4",
    }
    restrict(lake, "ns.nested", masks=masks)
    cards = {"visa": ("nnnnnnnnnnnn1234", date(2030, 5, 17)), "lost": None}
    first = (1, ("Ana", ("x-nnnnn", 0)), ["030-nnnnnn", None], cards)
    assert_all_see(read_as_ana("ns.nested"), [first, (2, (None, None), [], {}), (3, None, None, {})])

    restrict(lake, "ns.nested", comparison("not-eq", "person.home.zip", "D-10115"))
    assert_all_see(read_as_ana("ns.nested"), [(2, (None, None), [], {}), (3, None, None, {})])


def test_names_and_values_with_dots_and_quotes(lake, catalog, read_as_ana):
    columns = {"id": types.IntegerType(), "user.ssn": STRING, 'Say "hi"': STRING}
    create_table(catalog, "ns.odd", columns, [(1, "123-45", "') OR ('' = '"), (2, "123-45", "other")])
    restrict(lake, "ns.odd", comparison("eq", 'Say "hi"', "') OR ('' = '"), {"user.ssn": "mask-alphanum"})
    assert_all_see(read_as_ana("ns.odd"), [(1, "nnn-nn", "') OR ('' = '")])


def test_a_salted_hash_keeps_equal_values_equal_and_no_more(lake, catalog, read_as_ana, trino):
    columns = {"id": types.IntegerType()} | {f"a_{kind}": SAMPLES[kind][0]() for kind in HASHABLE}
    low, high = ([SAMPLES[kind][1][index] for kind in HASHABLE] for index in (1, 2))
    table = create_table(catalog, "ns.salted", columns, [(0, *low), (1, *high), (2, *[None] * 4)])
    table.append(table.scan("id = 0").to_arrow().set_column(0, "id", pa.array([3], pa.int32())))
    restrict(lake, "ns.salted", masks={f"a_{kind}": "sha-256-query-local" for kind in HASHABLE})

    for engine, rows in read_as_ana("ns.salted").items():
        _, *by_column = zip(*rows, strict=True)
        for kind, value, (first, other, null, again) in zip(HASHABLE, low, by_column, strict=True):
            unsalted = hashed(value, columns[f"a_{kind}"])
            assert first == again and null is None, engine
            assert first not in (value, unsalted, other) and type(first) is type(unsalted), engine

    first_query, next_query = (trino("SELECT min(a_string) FROM live.ns.salted", "ana") for _ in range(2))
    assert first_query != next_query

    create_table(catalog, "ns.salted_lists", {"tags": list_of(STRING)}, [(["a", "a", "b"],)])
    restrict(lake, "ns.salted_lists", masks={"tags.element": "sha-256-query-local"})
    [([first, again, other],)] = trino("SELECT tags FROM live.ns.salted_lists", "ana")
    assert first == again and first not in (other, "a", hashed("a", STRING))


def literal(value):
    """A value in the form that Iceberg's JSON has for its type."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, Decimal | uuid.UUID) else value


def test_a_filter_on_each_type_gives_the_same_rows_live_and_cleaned(lake, catalog, ana, trino):
    kinds = [kind for kind in SAMPLES if kind not in ("struct", "list", "map")]
    columns = {"id": types.IntegerType()} | {f"a_{kind}": SAMPLES[kind][0]() for kind in kinds}
    rows = [(id, *(SAMPLES[kind][1][id] for kind in kinds)) for id in range(3)]
    table = create_table(catalog, "ns.filtered", columns, rows)
    # Files of their own let a reader skip them by their statistics.
    for row in ({"id": 3}, {"id": 4, "a_double": float("nan")}):
        table.append(pa.Table.from_pylist([row], table.schema().as_arrow()))

    cases = [(comparison("eq", "a_boolean", True), [1, 2])]
    for kind in kinds[1:]:
        middle = literal(SAMPLES[kind][1][1])
        # Engines disagree on the order of UUIDs, so the server does not compare them.
        if kind != "uuid":
            cases.append((comparison("lt-eq", f"a_{kind}", middle), [0, 1]))
        cases.append((comparison("not-eq", f"a_{kind}", middle), [0, 2, 3, 4]))
    cases += [
        (comparison("gt", "a_double", 0.1), [2]),
        ({"type": "not", "child": comparison("gt", "a_double", 0.1)}, [0, 1, 3, 4]),
        ({"type": "not", "child": comparison("lt", "a_int", 7)}, [1, 2, 3, 4]),
        ({"type": "is-nan", "term": "a_double"}, [4]),
        ({"type": "not-nan", "term": "a_double"}, [0, 1, 2, 3]),
        ({"type": "is-null", "term": "a_string"}, [3, 4]),
        (comparison("starts-with", "a_string", "O'N"), [1]),
        (comparison("not-starts-with", "a_string", "é"), [0, 1, 3, 4]),
        ({"type": "in", "term": "a_long", "values": [-1, 2**40]}, [0, 1]),
        ({"type": "not-in", "term": "a_long", "values": [-1, 2**40]}, [2, 3, 4]),
        (False, []),
    ]
    anas_catalog = engines.pyiceberg_catalog(ana)
    wrong = []
    for row_filter, expected in cases:
        restrict(lake, "ns.filtered", row_filter)
        await_cleaned(lake, ana, "ns.filtered")
        cleaned = anas_catalog.load_table("ns.filtered").scan().to_arrow()["id"].to_pylist()
        live = [id for (id,) in trino("SELECT id FROM live.ns.filtered", "ana")]
        if not sorted(cleaned) == sorted(live) == expected:
            wrong.append((row_filter, cleaned, live))
    assert wrong == []


def delete_by_equality(spark, lake, name, id):
    table = spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, name)
    schema = pa.schema([pa.field("id", pa.int32(), metadata={"PARQUET:field_id": "1"})])
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": [id]}, schema), sink)
    content = sink.getvalue().to_pybytes()
    location = f"{table.location()}/data/equality-{id}.parquet"
    s3.client(lake.store).put_object(Bucket=lake.bucket, Key=lake.key(location), Body=content)
    engines.commit_equality_deletes(spark, table, location, len(content), 1, column_id=1)


def test_the_cleaned_table_follows_its_source(lake, catalog, spark, read_as_ana):
    people = "lake.ns.people"
    spark.sql(f"""CREATE TABLE {people} (id INT, region STRING, ssn STRING, pay INT) USING iceberg
                  TBLPROPERTIES ('write.delete.mode'='merge-on-read', 'write.update.mode'='merge-on-read')""")
    restrict(lake, "ns.people", IN_EU, {"ssn": "show-last-4", "pay": "sha-256-global"})

    def append(first, last, more=""):
        return f"""INSERT INTO {people} SELECT id, element_at(array('eu', 'us', NULL), int(id % 3 + 1)),
                   concat('123-45-', 6000 + id), id * 100 {more} FROM range({first}, {last})"""

    history = [
        [append(0, 12)],
        [f"DELETE FROM {people} WHERE id IN (0, 1)"],
        [f"UPDATE {people} SET region = if(id = 3, 'us', 'eu') WHERE id IN (3, 4)"],
        [lambda: delete_by_equality(spark, lake, people, 6)],
        [f"ALTER TABLE {people} ADD PARTITION FIELD {field}" for field in ("region", "truncate(10, ssn)")]
        + [append(12, 24)],
        [f"ALTER TABLE {people} ADD COLUMN note STRING", append(24, 30, ", 'new'")],
        [f"ALTER TABLE {people} RENAME COLUMN {old} TO {old}_2" for old in ("region", "ssn")],
        [f"ALTER TABLE {people} ALTER COLUMN pay TYPE BIGINT"],
        [lambda: maintain(lake, "ns.people")],
        [f"DELETE FROM {people} WHERE id = 9", "CALL lake.system.rewrite_data_files('ns.people')"],
        [f"ALTER TABLE {people} DROP COLUMN note"],
    ]
    for changes in history:
        for change in changes:
            change() if callable(change) else spark.sql(change)
        pay_type = catalog.load_table("ns.people").schema().find_type("pay")
        expected = [
            (id, region, masked("show-last-4", ssn), hashed(pay, pay_type), *rest)
            for id, region, ssn, pay, *rest in sorted(engines.spark_rows(spark, f"SELECT * FROM {people}"))
            if region == "eu"
        ]
        assert len(expected) > 1
        assert_all_see(read_as_ana("ns.people"), expected)

    spark.sql(f"DELETE FROM {people}")
    assert_all_see(read_as_ana("ns.people"), [])


def maintain(lake, name):
    """Runs the server's jobs as root, whose role the restriction has to except meanwhile."""
    path = f"catalogs/lake/{table_path(name)}/restrictions/rule"
    restriction = lake.server.manage("GET", path)
    lake.server.manage("PUT", path, restriction | {"except": [*restriction["except"], "catalog_admin"]})
    _, compaction, *_ = run_all_jobs(lake.server, "lake", name)
    assert compaction["changes"]["rewritten"], compaction


def test_a_table_of_format_version_3(lake, catalog, spark, read_as_ana):
    spark.sql("""CREATE TABLE lake.ns.v3 (id INT, region STRING, ssn STRING) USING iceberg
                 TBLPROPERTIES ('format-version'='3', 'write.delete.mode'='merge-on-read')""")
    spark.sql("INSERT INTO lake.ns.v3 SELECT id, if(id < 3, 'eu', 'us'), '123-45-6789' FROM range(5)")
    restrict(lake, "ns.v3", IN_EU, {"ssn": "show-last-4"})
    for deleted, left in [(0, [1, 2]), (2, [1])]:
        spark.sql(f"DELETE FROM lake.ns.v3 WHERE id = {deleted}")
        # Trino 476 reads no table of this version.
        seen = read_as_ana("ns.v3", without=("Trino", "trusted Trino"))
        assert_all_see(seen, [(id, "eu", "nnn-nn-6789") for id in left])

    spark.sql(
        "CREATE TABLE lake.ns.variants (a VARIANT, b VARIANT, c VARIANT) TBLPROPERTIES ('format-version'='3')"
    )
    spark.sql("""INSERT INTO lake.ns.variants SELECT v, v, v FROM (SELECT parse_json('{"k":1}') v)""")
    restrict(lake, "ns.variants", masks={"a": "replace-with-null", "b": "mask-to-fixed-value"})
    seen = engines.spark_rows(spark, "SELECT to_json(a), to_json(b), to_json(c) FROM ana.ns.variants")
    assert seen == [(None, "{}", '{"k":1}')]


@pytest.fixture(scope="module")
def staff(lake, catalog, ana, bob, trino):
    """Ana sees the rows of Europe with a mask, and Bob those of the United States without one."""
    trino("""CREATE TABLE lake.ns.staff WITH (partitioning = ARRAY['ssn']) AS SELECT * FROM (VALUES
             (1, 'eu', '111-11-1111'), (2, 'us', '222-22-2222'), (3, 'jp', '333-33-3333')
             ) t (id, region, ssn)""")
    restrict(lake, "ns.staff", IN_EU, {"ssn": "show-last-4"}, name="europe", spared=["bob"])
    restrict(lake, "ns.staff", comparison("eq", "region", "us"), name="america", spared=["ana"])
    return "live.ns.staff"


def test_two_people_in_one_trino_see_different_rows(lake, ana, bob, trino, staff):
    for name, login, rows in [
        ("ana", ana, [(1, "eu", "nnn-nn-1111")]),
        ("bob", bob, [(2, "us", "222-22-2222")]),
    ]:
        assert trino(f"SELECT * FROM {staff}", name) == rows
        view = lake.server.manage("GET", f"catalogs/lake/{table_path('ns.staff')}/view-as?principal={name}")
        assert view.get("cleanedTable") is None
        await_cleaned(lake, login, "ns.staff")
        assert trino(f"SELECT * FROM {name}.ns.staff") == rows
    assert trino(f"SELECT count(*) FROM {staff}", "lake-user") == [(3,)]
    assert trino(f"SELECT count(*) FROM {staff}", "ana") == [(1,)]
    assert trino(f"SELECT id FROM {staff} WHERE ssn = '111-11-1111'", "ana") == []


def assert_denied(trino, user, *statements):
    for statement in statements:
        with pytest.raises(TrinoQueryError) as raised:
            trino(statement, user)
        assert re.search("Forbidden|Access Denied", str(raised.value.failure_info)), (statement, raised.value)


def test_trino_has_no_side_door_to_hidden_values(lake, trino, staff):
    snapshot = ok(lake.request("GET", table_path("ns.staff")))["metadata"]["current-snapshot-id"]
    described = ["files", "entries", "manifests", "partitions", "snapshots", "properties"]
    assert_denied(
        trino,
        "ana",
        *(f'SELECT * FROM live.ns."staff${kind}"' for kind in described),
        f"SELECT * FROM TABLE(live.system.table_changes('ns', 'staff', {snapshot}, {snapshot}))",
        f"SHOW CREATE TABLE {staff}",
        "SET SESSION live.statistics_enabled = true",
        f"INSERT INTO {staff} VALUES (4, 'eu', 'x')",
        f"DELETE FROM {staff}",
        f"ALTER TABLE {staff} RENAME COLUMN ssn TO other",
        f"ALTER TABLE {staff} EXECUTE optimize",
        f"CREATE OR REPLACE TABLE {staff} AS SELECT 1 AS id",
        f"DROP TABLE {staff}",
    )
    shown = [
        trino(statement, "ana")
        for statement in (
            f'SELECT "$path", "$partition" FROM {staff}',
            f"SELECT * FROM {staff} FOR VERSION AS OF {snapshot}",
            f"SHOW STATS FOR {staff}",
            f"EXPLAIN SELECT * FROM {staff}",
            f"EXPLAIN (TYPE IO) SELECT * FROM {staff}",
        )
    ]
    assert not re.search("111-11|222-22|333-33", str(shown))
    assert len(trino('SELECT * FROM live.ns."staff$files"', "lake-user")) == 3


@pytest.mark.parametrize("spelling", ["ns ", "ns."])
def test_a_namespace_that_trino_takes_for_another_does_not_lift_a_filter(ana, trino, staff, spelling):
    catalog = engines.pyiceberg_catalog(ana)
    catalog.create_namespace((spelling,))
    catalog.create_table((spelling, "staff"), pa.schema({"id": pa.int32()}))
    assert trino(f'SELECT * FROM live."{spelling}".staff', "ana") == [(1, "eu", "nnn-nn-1111")]


def test_grants_and_the_audit_trail_go_by_trinos_user(lake, trino, staff):
    trino("CREATE TABLE live.ns.notes AS SELECT 1 AS id", "ana")
    trino("INSERT INTO live.ns.notes VALUES (2)", "ana")
    assert sorted(trino("SELECT * FROM live.ns.notes", "bob")) == [(1,), (2,)]
    assert {("notes",), ("staff",)} <= set(trino("SHOW TABLES FROM live.ns", "bob"))
    assert_denied(trino, "bob", "INSERT INTO live.ns.notes VALUES (3)", "DROP TABLE live.ns.notes")
    assert_denied(trino, "newcomer", "SELECT * FROM live.ns.notes")
    assert_denied(trino, "stranger", "SELECT 1")
    assert ("live",) not in trino("SHOW CATALOGS", "newcomer")

    records = lake.server.manage("GET", "audit?principal=ana&action=create-table")["records"]
    assert {each.get("engine") for each in records if each["object"] == "table ns.notes"} == {"trino"}


def test_ordinary_work_is_allowed_to_whoever_has_the_grants(trino):
    for statement in [
        "CREATE SCHEMA live.work",
        "CREATE TABLE live.work.t (id INT, name VARCHAR) WITH (partitioning = ARRAY['bucket(id, 2)'])",
        "INSERT INTO live.work.t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
        "UPDATE live.work.t SET name = 'x' WHERE id = 1",
        "DELETE FROM live.work.t WHERE name = 'b'",
        """MERGE INTO live.work.t USING (VALUES 4) s (id) ON t.id = s.id
           WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'd')""",
        "ALTER TABLE live.work.t RENAME COLUMN name TO label",
        "COMMENT ON TABLE live.work.t IS 'Work'",
        "ALTER TABLE live.work.t EXECUTE optimize",
        "ALTER TABLE live.work.t RENAME TO live.work.u",
    ]:
        trino(statement, "ana")
    assert sorted(trino("SELECT * FROM live.work.u", "ana")) == [(1, "x"), (3, "c"), (4, "d")]
    columns = "SELECT column_name FROM live.information_schema.columns WHERE table_schema = 'work'"
    assert sorted(trino(columns, "ana")) == [("id",), ("label",)]
    trino("DROP SCHEMA live.work CASCADE", "ana")


def test_an_engine_that_is_trusted_only_for_users_reads_the_cleaned_table(lake, ana, trino, staff, stack):
    properties = lake.server.manage("GET", "principals/trino")["properties"]
    stack.callback(trust, lake.server, "trino", "users-and-restrictions", properties)
    trust(lake.server, "trino", "users", properties)
    await_cleaned(lake, ana, "ns.staff")
    [(ssn, path)] = trino(f'SELECT ssn, "$path" FROM {staff}', "ana")
    assert ssn == "nnn-nn-1111" and "/_cleaned-" in path
    assert trino(f"SELECT count(*) FROM {staff}", "lake-user") == [(3,)]


def test_a_view_runs_only_as_the_owner_who_wrote_it(lake, ana, trino, staff):
    trino("CREATE VIEW live.ns.headcount AS SELECT BIGINT '0' AS n", "lake-user")
    trino(f"CREATE OR REPLACE VIEW live.ns.headcount AS SELECT count(*) AS n FROM {staff}", "lake-user")
    trino("COMMENT ON COLUMN live.ns.headcount.n IS 'People'", "lake-user")
    assert trino("SELECT * FROM live.ns.headcount", "ana") == [(3,)]
    # Trino loads the table once for this query, as the view's owner.
    assert trino(f"SELECT n, ssn FROM live.ns.headcount, {staff}", "ana") == [(3, "nnn-nn-1111")]

    api = lake.server.api("lake", ana.credential)
    view = ok(api("GET", "namespaces/ns/views/headcount"))["metadata"]
    assert view["properties"]["trino.run-as-owner"] == "lake-user"
    version = view["versions"][-1]
    version["representations"][0]["sql"] = f"SELECT sum(id) AS n FROM {staff}"
    forged = {"schema": view["schemas"][-1], "view-version": version, "properties": view["properties"]}
    ok(api("POST", "namespaces/ns/views", forged | {"name": "forged"}))
    updates = [
        {"action": "add-view-version", "view-version": version | {"version-id": 9}},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]
    ok(api("POST", "namespaces/ns/views/headcount", {"updates": updates}))
    for name in ("forged", "headcount"):
        assert trino(f"SELECT * FROM live.ns.{name}", "ana") == [(1,)]


def test_no_engine_writes_to_a_cleaned_table(lake, ana, spark, trino, duckdb, staff):
    location = await_cleaned(lake, ana, "ns.staff")["metadata"]["location"]
    files = lake.files(location)
    engines.attach_duckdb(duckdb, ana)
    for run, name in [(spark.sql, "ana"), (spark.sql, "ana_signing"), (trino, "ana"), (duckdb.sql, "lake")]:
        with pytest.raises(Exception) as raised:
            run(f"INSERT INTO {name}.ns.staff VALUES (4, 'eu', 'x')")
        assert re.search("403|Forbidden", f"{raised.value} {getattr(raised.value, 'failure_info', '')}")
    assert lake.files(location) == files
    assert trino("SELECT count(*) FROM lake.ns.staff") == [(3,)]
