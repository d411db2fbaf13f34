"""What is particular to a JDBC catalog in MySQL or MariaDB, on a real MariaDB."""

import contextlib
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import trustme
from pyiceberg.catalog import load_catalog

from support.payloads import SCHEMA, set_property
from support.processes import wait_until
from support.proxy import proxy_to
from support.replies import ok, refusal
from support.server import Server
from support.servers import upstreams
from support.servers.mariadb import MariaDb

pytestmark = pytest.mark.mariadb

TABLE = "namespaces/ns/tables/t"
TAKEN = (409, "AlreadyExistsException")


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory, authority):
    """A server that offers TLS, with a certificate that no public authority has signed."""
    certificate = tmp_path_factory.mktemp("tls") / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    with contextlib.ExitStack() as stack:
        yield MariaDb(stack, f"--ssl-cert={certificate}", f"--ssl-key={certificate}")


@pytest.fixture
def front(tmp_path):
    with Server(tmp_path, allow_hosts="127.0.0.1", allow_paths=tmp_path) as server:
        yield server


def connect(front, database, name="ext", uri=None, **properties):
    """Creates a catalog on the database, and returns a function that calls its Iceberg routes."""
    connection = {"connectionType": "JDBC", "uri": uri or f"jdbc:{database.uri}", "remoteCatalogName": "c"}
    connection |= {"authenticationParameters": database.login, "properties": properties}
    front.create_catalog(name, (front.folder / "wh").as_uri(), connection)
    return front.api(name)


def pyiceberg_on(front, database):
    """PyIceberg's own catalog. It creates the SQL tables with the database's default collation."""
    warehouse = (front.folder / "wh").as_uri()
    return load_catalog("c", type="sql", uri=database.sqlalchemy_uri, warehouse=warehouse)


def create(api, name, namespace="ns"):
    return api("POST", f"namespaces/{namespace}/tables", {"name": name, "schema": SCHEMA})


def rename(api, source, destination):
    names = {"source": source, "destination": destination}
    return api("POST", "tables/rename", {end: {"namespace": ["ns"], "name": n} for end, n in names.items()})


def test_no_name_reaches_one_that_the_collation_takes_for_the_same(front, mariadb):
    database = mariadb.new_database()
    direct = pyiceberg_on(front, database)
    # With a property of its own, PyIceberg's namespace has no row `exists` for a namesake to collide with.
    direct.create_namespace("ns", {"owner": "them"})
    direct.create_table("ns.cafe", pa.schema({"id": pa.int64()}))
    api = connect(front, database)
    rows = database.sql("SELECT * FROM iceberg_tables")

    for name in ("CAFE", "café", "cafe "):
        path = f"namespaces/ns/tables/{name}".replace(" ", "%20")
        assert direct.table_exists(("ns", name))
        for method, body in (("GET", None), ("POST", set_property("k")), ("DELETE", None)):
            assert refusal(api(method, path, body)) == (404, "NoSuchTableException")
        assert rename(api, name, "other").status_code == 404
        assert refusal(create(api, name)) == TAKEN
    for method, path in (("GET", "NS"), ("DELETE", "NS"), ("GET", "NS/tables"), ("GET", "NS/tables/cafe")):
        assert api(method, f"namespaces/{path}").status_code == 404
    assert refusal(api("POST", "namespaces", {"namespace": ["NS"], "properties": {"owner": "us"}})) == TAKEN
    assert "collation" in api("POST", "namespaces/ns/properties", {"updates": {"OWNER": "us"}}).text
    assert direct.load_namespace_properties("ns") == {"owner": "them"}
    assert database.sql("SELECT * FROM iceberg_tables") == rows

    ok(create(api, "t"))
    assert refusal(rename(api, "t", "CAFE")) == TAKEN
    ok(rename(api, "cafe", "Cafe"))
    # A direct client can spell a namespace in two ways, and neither spelling may hide the other.
    direct.create_table("NS.u", pa.schema({"id": pa.int64()}))
    assert ok(api("GET", "namespaces"))["namespaces"] == [["NS"], ["ns"]]
    assert [table["name"] for table in ok(api("GET", "namespaces/NS/tables"))["identifiers"]] == ["u"]


def test_a_commit_conflicts_with_a_pointer_that_differs_only_in_case(stack, front, mariadb):
    database = mariadb.new_database()
    pyiceberg_on(front, database)
    proxy = proxy_to(stack, database.uri)
    api = connect(front, database, uri=f"{proxy.url}?sslMode=DISABLED")
    front.create_tables("ext", t=None)
    repoint = "UPDATE iceberg_tables SET metadata_location = REPLACE(metadata_location, '.json', '.JSON')"
    with proxy.inject(lambda: database.sql(repoint), b"BEGIN"):
        assert not api("POST", TABLE, set_property("k")).ok
    assert database.sql("SELECT RIGHT(metadata_location, 4) FROM iceberg_tables") == [("JSON",)]


def test_our_own_tables_hold_the_longest_names_in_any_script_and_tell_case_apart(front, mariadb):
    database = mariadb.new_database("CHARACTER SET latin1")
    api = connect(front, database, **{"jdbc.schema-version": "V0"})
    front.create_tables("ext", t=None, T=None)
    properties = {"🧊" * 255: "🧊" * 1000}
    for levels in (["größe"], ["größe", "日期"], ["größer"]):
        ok(api("POST", "namespaces", {"namespace": levels, "properties": properties}))
    assert ok(api("GET", "namespaces?parent=größe"))["namespaces"] == [["größe", "日期"]]
    assert pyiceberg_on(front, database).load_namespace_properties("größe").items() >= properties.items()

    upgraded = connect(front, database, "new", **{"jdbc.schema-version": "V1"})
    assert ok(upgraded("GET", "namespaces/ns/views"))["identifiers"] == []
    assert pyiceberg_on(front, database).list_tables("ns") == [("ns", "T"), ("ns", "t")]


@pytest.mark.java
def test_the_tables_that_java_creates_are_used_as_they_are(front, mariadb, tmp_path):
    database = mariadb.new_database()
    (tmp_path / "rows.parquet").touch()
    java = {"type": "jdbc", "name": "c", "uri": database.java_uri, "warehouse": (tmp_path / "wh").as_uri()}
    upstreams.java_append(tmp_path, "ns.t", tmp_path / "rows.parquet", **java)
    api = connect(front, database)
    assert len(ok(api("POST", TABLE, set_property("k")))["metadata"]["snapshots"]) == 1
    assert api("GET", "namespaces/ns/tables/T").status_code == 404


def test_text_that_a_column_cannot_hold_is_refused_and_not_cut_off(front, mariadb):
    database = mariadb.new_database("CHARACTER SET latin1")
    pyiceberg_on(front, database)
    database.sql("ALTER TABLE iceberg_tables MODIFY table_name VARCHAR(8) NOT NULL")
    api = connect(front, database)
    front.create_tables("ext", größe=None)
    ok(api("GET", "namespaces/ns/tables/größe"))
    assert [create(api, name).status_code for name in ("ninechars", "日期")] == [400, 400]
    assert api("POST", "namespaces/ns/properties", {"updates": {"k": "日期"}}).status_code == 400
    assert database.sql("SELECT table_name FROM iceberg_tables") == [("größe",)]


def test_a_transaction_that_is_ended_to_break_a_deadlock_is_made_again(front, mariadb):
    database = mariadb.new_database()
    api = connect(front, database)
    front.create_tables("ext", a=None, b=None)
    changes = [set_property("k") | {"identifier": {"namespace": ["ns"], "name": name}} for name in "ab"]
    lock = "SELECT 1 FROM iceberg_tables WHERE (catalog_name, table_namespace, table_name) = ('c', 'ns', %s)"

    def count(status):
        return int(mariadb.sql(f"SHOW GLOBAL STATUS LIKE 'Innodb_{status}'")[0][1])

    deadlocks = count("deadlocks")
    with ThreadPoolExecutor() as pool, mariadb.connect(database.name) as rival, rival.cursor() as cursor:
        rival.begin()
        # InnoDB ends the transaction that has changed less, which must be ours.
        ballast = [("other", "ns", str(number), "") for number in range(20)]
        cursor.executemany("INSERT INTO iceberg_namespace_properties VALUES (%s, %s, %s, %s)", ballast)
        cursor.execute(f"{lock} FOR UPDATE", ["b"])
        commit = pool.submit(api, "POST", "transactions/commit", {"table-changes": changes})
        wait_until("the commit waits for b", lambda: count("row_lock_current_waits"))
        cursor.execute(f"{lock} FOR UPDATE", ["a"])
        rival.rollback()
        ok(commit.result())
    assert count("deadlocks") == deadlocks + 1
    assert ok(api("GET", "namespaces/ns/tables/a"))["metadata"]["properties"]["k"] == "set"


def test_a_primary_that_becomes_read_only_is_not_read_from(front, mariadb):
    api = connect(front, mariadb.new_database())
    front.create_tables("ext", t=None)
    with contextlib.ExitStack() as demotion:
        mariadb.sql("SET GLOBAL read_only = ON")
        demotion.callback(mariadb.sql, "SET GLOBAL read_only = OFF")
        reply = api("GET", TABLE)
    assert reply.status_code == 503 and "read-only replica" in reply.text
    ok(api("GET", TABLE))


def test_an_engine_without_transactions_is_refused(front, mariadb):
    database = mariadb.new_database("CHARACTER SET latin1")
    pyiceberg_on(front, database)
    database.sql("ALTER TABLE iceberg_tables ENGINE = MyISAM")
    reply = connect(front, database)("GET", "namespaces")
    assert reply.status_code == 502 and "MyISAM has no transactions" in reply.text


def test_each_tls_mode_does_what_it_says_and_no_password_is_quoted(front, mariadb):
    database = mariadb.new_database()
    mariadb.sql("CREATE USER careful IDENTIFIED BY 'hunter3' REQUIRE SSL")
    mariadb.sql(f"GRANT ALL ON {database.name}.* TO careful")
    database.login |= {"username": "careful", "password": "hunter3"}
    for mode, words in {
        "PREFERRED": '"namespaces":[]',
        "REQUIRED": '"namespaces":[]',
        "DISABLED": "Access denied",
        "VERIFY_CA": "UnknownIssuer",
        "verify-full": "UnknownIssuer",
    }.items():
        reply = connect(front, database, mode.lower(), f"{database.uri}?sslMode={mode}")("GET", "namespaces")
        assert words in reply.text and "hunter3" not in reply.text + front.output(), mode


def test_a_private_authority_is_trusted_for_the_name_that_it_has_signed(tmp_path, mariadb, authority):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    settings = {"allow_hosts": "127.0.0.1,localhost", "allow_paths": tmp_path, "ca_file": tmp_path / "ca.pem"}
    with Server(tmp_path, **settings) as front:
        database = mariadb.new_database()
        uri = f"{database.uri}?sslMode=verify-full"
        ok(connect(front, database, "signed", uri)("GET", "namespaces"))
        reply = connect(front, database, "other", uri.replace("127.0.0.1", "localhost"))("GET", "namespaces")
    assert "not valid for name" in reply.text


def demand_rsa(listener):
    """Stands in for a MySQL 8 without TLS, which has not yet cached the login's password."""
    capabilities = struct.pack("<HBHHB", 0x8208, 45, 2, 0x0008, 21)
    greeting = b"\x0a8.4.0\0" + bytes(4) + b"n" * 8 + b"\0" + capabilities + bytes(10)
    greeting += b"n" * 12 + b"\0caching_sha2_password\0"
    with listener.accept()[0] as client:
        for number, packet in enumerate([greeting, b"\x01\x04", b"\x01a public key"]):
            client.sendall(len(packet).to_bytes(3, "little") + bytes([2 * number]) + packet)
            client.recv(4096)


def test_a_login_that_needs_rsa_is_told_to_use_tls(front, mariadb):
    with ThreadPoolExecutor() as pool, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        pool.submit(demand_rsa, listener)
        api = connect(front, mariadb.new_database(), uri=f"mysql://127.0.0.1:{listener.getsockname()[1]}/x")
        reply = api("GET", "namespaces")
    assert reply.status_code == 502 and "only over TLS" in reply.text
