"""The ways in which operators let the server reach PostgreSQL: poolers, schemas, TLS and rollouts."""

import contextlib
import os
import shutil
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme

from support.payloads import set_property
from support.processes import free_port, running
from support.replies import ok
from support.server import Server
from support.servers.postgres import Postgres, new_postgres_database, psql, query

pytestmark = pytest.mark.postgres
TABLE = "namespaces/ns/tables/t"


@pytest.fixture
def start(stack, tmp_path):
    """Starts servers that share their keys and their warehouse. A failed start raises its output."""

    def start(url, **settings):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        shared = {"secret_key": "k" * 32, "root_credential": "root:s", "allow_paths": tmp_path}
        server = stack.enter_context(Server(folder, database_url=url, **shared, **settings))
        server.warehouse = tmp_path / f"lake-{folder.name}"
        return server

    return start


def fill(server):
    server.create_catalog("default", server.warehouse.as_uri())
    server.create_tables("default", t=None)


def race_commits(*servers):
    """Commits 48 properties through the servers at once, and checks that all are there."""
    apis = [server.api("default") for server in servers]
    keys = [uuid.uuid4().hex for _ in range(48)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: ok(apis[n % len(apis)]("POST", TABLE, set_property(keys[n]))), range(48)))
    assert ok(apis[0]("GET", TABLE))["metadata"]["properties"].keys() >= set(keys)


@contextlib.contextmanager
def readable_folder():
    """PostgreSQL and PgBouncer refuse to run as root, and `nobody` cannot reach pytest's folders."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@contextlib.contextmanager
def pgbouncer(url, *settings):
    """Yields the database's URL through a PgBouncer that has its defaults, apart from `settings`."""
    database = urlsplit(url)
    port = free_port()
    with readable_folder() as folder:
        lines = ["[databases]", f"* = host=127.0.0.1 port={database.port} user=nunatak", "[pgbouncer]"]
        lines += ["listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir =", "auth_type = any"]
        (folder / "pgbouncer.ini").write_text("\n".join([*lines, *settings]))
        command = [os.environ["NUNATAK_TEST_PGBOUNCER"], "--quiet", folder / "pgbouncer.ini"]
        with running(command, port, user="nobody" if os.getuid() == 0 else None):
            yield f"postgres://nunatak@127.0.0.1:{port}{database.path}"


@pytest.mark.pgbouncer
def test_two_replicas_and_a_jdbc_catalog_work_through_pgbouncer_as_it_is_installed(stack, start):
    url = stack.enter_context(pgbouncer(new_postgres_database()))
    first, second = (start(url, allow_hosts="127.0.0.1") for _ in range(2))
    fill(first)
    race_commits(first, second)
    # Together, the replicas ask for more sessions than the pooler has.
    for server in (first, second):
        create = partial(server.api("default"), "POST", "namespaces")
        with ThreadPoolExecutor(40) as pool:
            replies = pool.map(create, [{"namespace": [uuid.uuid4().hex]} for _ in range(120)])
        assert {reply.status_code for reply in replies} == {200}

    upstream = url.rsplit("/", 1)[0] + urlsplit(new_postgres_database()).path
    connection = {"connectionType": "JDBC", "uri": upstream, "remoteCatalogName": "old"}
    first.create_catalog("old", first.warehouse.with_name("old").as_uri(), connection)
    first.create_tables("old", t=None)
    ok(second.api("old")("GET", TABLE))


@pytest.mark.pgbouncer
@pytest.mark.parametrize(
    "settings",
    [
        ["pool_mode = transaction"],
        ["pool_mode = transaction", "server_round_robin = 1"],
        ["pool_mode = statement"],
    ],
)
def test_another_mode_is_refused_by_name_and_nothing_is_touched(start, settings):
    direct = new_postgres_database()
    with pgbouncer(direct, *settings) as url:
        # This leaves the pooler with two sessions to choose from.
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: query(url, "SELECT pg_sleep(0.5)"), range(2)))
        with pytest.raises(AssertionError, match="transaction mode.*pool_mode = session"):
            start(url)
        assert query(url, "SHOW statement_timeout") == "0"
    assert query(direct, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "0"


def test_the_smallest_pool_serves_racing_commits_and_is_not_exceeded(start):
    url = new_postgres_database()
    servers = [start(url, database_connections=4) for _ in range(2)]
    fill(servers[0])
    race_commits(*servers)
    ours = """SELECT count(*) FROM pg_stat_activity
              WHERE datname = current_database() AND application_name = 'nunatak'"""
    assert int(query(url, ours)) <= 8
    assert servers[0].metric("nunatak_database_connection_limit") == 4
    assert 2 <= servers[0].metric("nunatak_database_connections{") <= 4


def test_two_installations_share_a_database_in_schemas_of_their_own(start):
    url = new_postgres_database()
    odd_name = 'Lake "1"; --'
    first, second = start(url, database_schema=odd_name), start(url, database_schema="other")
    fill(first)
    race_commits(first, start(url, database_schema=odd_name))
    assert second.manage("GET", "catalogs")["catalogs"] == []
    schemas = query(url, "SELECT schemaname FROM pg_tables WHERE tablename = 'tabulars' ORDER BY 1")
    assert schemas.splitlines() == [odd_name, "other"]


def test_another_programs_table_of_migrations_is_named_and_left_alone(start):
    url = new_postgres_database()
    theirs = """CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY, description TEXT, success BOOLEAN,
                  checksum BYTEA, execution_time BIGINT, installed_on TIMESTAMPTZ DEFAULT now());
                INSERT INTO _sqlx_migrations VALUES (20240101000000, 'users', TRUE, '', 0)"""
    psql(url, "--command", theirs)
    with pytest.raises(AssertionError, match="belongs to another program"):
        start(url)
    fill(start(url, database_schema="own"))
    assert query(url, "SELECT count(*) FROM public._sqlx_migrations") == "1"


def test_a_user_who_may_not_create_tables_is_told_what_to_do(start):
    url = new_postgres_database()
    user = f"user_{uuid.uuid4().hex}"
    psql(url, "--command", f"CREATE USER {user}; CREATE SCHEMA own AUTHORIZATION {user}")
    psql(url, "--command", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    url = url.replace("nunatak@", f"{user}@")
    for settings in ({}, {"database_schema": "missing"}):
        with pytest.raises(AssertionError, match="owner of the database, or set NUNATAK_DATABASE_SCHEMA"):
            start(url, **settings)
    fill(start(url, database_schema="own"))


def test_verify_full_checks_the_certificate_and_a_weaker_mode_is_warned_of(stack, start):
    folder = stack.enter_context(readable_folder())
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "right")
    trustme.CA().cert_pem.write_to_path(folder / "wrong")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server")
    (folder / "server").chmod(0o600)
    if os.getuid() == 0:
        shutil.chown(folder / "server", "nobody")
    url = Postgres(stack, ssl="on", ssl_cert_file=folder / "server", ssl_key_file=folder / "server").url

    fill(start(f"{url}?sslmode=verify-full&sslrootcert={folder}/right"))
    for roots in (folder / "wrong", "system"):
        with pytest.raises(AssertionError, match="UnknownIssuer"):
            start(f"{url}?sslmode=verify-full&sslrootcert={roots}")
    assert "accept any certificate" in start(f"{url}?sslmode=require&sslrootcert={folder}/wrong").output()
    assert "libpq" not in start(f"{url}?sslmode=require").output()


def test_it_runs_and_starts_on_the_next_schema_unless_that_is_breaking(start):
    url = new_postgres_database()
    running_before = start(url)
    fill(running_before)
    race_commits(running_before)
    # A transaction must not use the statements that these reads leave prepared.
    roles = ["principal-roles/old", "catalogs/default/catalog-roles/old"]
    running_before.create_user("default", "old")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(partial(running_before.manage, "GET"), ["principals/old", *roles] * 32))

    def migrate(description, statements=""):
        record = f"""INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                     SELECT MAX(version) + 1, '{description}', TRUE, '', 0 FROM _sqlx_migrations"""
        psql(url, "--command", f"{record}; {statements}")

    tables = query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename !~ 'sqlx'")
    migrate("more columns", "".join(f"ALTER TABLE {name} ADD later TEXT;" for name in tables.split()))
    for path in ["principals/old", *roles]:
        running_before.manage("DELETE", path)
    started_after = start(url)
    assert "a newer version has migrated" in started_after.output()
    race_commits(running_before, started_after)
    running_before.create_user("default", "ana", "TABLE_READ_DATA")

    migrate("another model (breaking)")
    with pytest.raises(AssertionError, match="newer version of Nunatak"):
        start(url)
