"""Runs real Spark, Trino, DuckDB and PyIceberg against a catalog on MinIO.

Each engine is configured from its code block in docs/engines.md, so these tests also prove that the
manual is right. An engine gets a login and no storage keys, and so depends on the credentials that
the server vends or the requests that it signs.
"""

import contextlib
import copy
import dataclasses
import functools
import os
import re
import sys
import uuid
from pathlib import Path
from unittest import mock

import requests
import trino.dbapi
from pyspark import SparkContext
from pyspark.sql import SparkSession

from support import manual, specification
from support.cli import run_command
from support.processes import free_port, running, wait_until
from support.server import Server
from support.servers import s3
from support.servers.upstreams import jars

# These are the privileges of the login that docker-compose.yml sets up.
PRIVILEGES = ["NAMESPACE_FULL_METADATA", "TABLE_FULL_METADATA", "VIEW_FULL_METADATA", "TABLE_WRITE_DATA"]
TRINO_USER = "analyst"
SMALL_JVM = ["-XX:TieredStopAtLevel=1", "-Djava.net.preferIPv4Stack=true"]


@dataclasses.dataclass
class Lake:
    """A catalog on MinIO, and a login that may use its content but administers nothing."""

    server: Server
    name: str
    store: str
    bucket: str
    # Engines reach the server at this address.
    uri: str

    def __post_init__(self):
        self.credential = self.server.create_user(self.name, f"{self.name}-user", *PRIVILEGES)

    def as_new_user(self, name, *privileges):
        """This catalog for a new principal, whose roles have its name and these privileges."""
        lake = copy.copy(self)
        lake.credential = self.server.create_user(self.name, name, *privileges)
        return lake

    def as_person_with(self, preset, namespace):
        """This catalog for a new principal, whom one command has given a preset on a namespace."""
        name = f"{preset}-{uuid.uuid4().hex[:8]}"
        login = self.server.manage("POST", "principals", {"principal": {"name": name}})["credentials"]
        run_command(self.server, "grants", "add", preset, f"{self.name}.{namespace}", "--principal", name)
        lake = copy.copy(self)
        lake.credential = f"{login['clientId']}:{login['clientSecret']}"
        return lake

    def blocks(self, engine, page="engines.md"):
        """The manual's blocks for an engine, with this catalog's addresses, name and login."""
        client_id, secret = self.credential.split(":")
        own = {
            "http://127.0.0.1:8181/api/catalog": self.uri,
            "http://127.0.0.1:8333": self.store,
            "demo-engine-secret": secret,
            "engine": client_id,
            "lake": self.name,
        }
        demo = re.compile(rf"\b({'|'.join(map(re.escape, own))})\b")
        blocks = manual.blocks(page, engine)
        return [demo.sub(lambda found: own[found[0]], block) for block in blocks]

    def key(self, location):
        return location.removeprefix(f"s3://{self.bucket}/")

    def files(self, folder):
        """The locations of the files in a folder, as the store's owner sees them."""
        keys = s3.keys_below(self.store, self.bucket, f"{self.key(folder)}/")
        return {f"s3://{self.bucket}/{key}" for key in keys}

    def request(self, method, path):
        return self.server.api(self.name, self.credential)(method, path)

    def audited(self, **filters):
        """The audit records of this catalog's login that match the filters."""
        query = "&".join(f"{key}={value}" for key, value in filters.items())
        return self.server.manage("GET", f"audit?principal={self.name}-user&{query}")["records"]


@contextlib.contextmanager
def server_on_postgres(folder, **settings):
    """Yields a server whose `watched_uri` validates the replies that an engine gets through it."""
    with (
        Server(folder, "postgres", allow_hosts="127.0.0.1", **settings) as server,
        specification.watching(server.uri) as server.watched_uri,
    ):
        yield server


def new_lake(server, name, store, connection=None, **storage):
    bucket = s3.new_bucket(store)
    base = f"s3://{bucket}/wh"
    storage |= {"storageType": "S3", "endpoint": store, "credentials": s3.KEYS}
    if connection:
        connection = connection | {"warehouse": base}
    server.create_catalog(name, base, connection, **storage)
    return Lake(server, name, store, bucket, server.watched_uri)


@contextlib.contextmanager
def lake_of_its_own(new_folder):
    """Yields the catalog `lake`, on a new server and a new MinIO."""
    with s3.minio(new_folder("minio")) as store, server_on_postgres(new_folder("server")) as server:
        yield new_lake(server, "lake", store)


def keyless_environment(folder):
    """Leaves an engine no way to find storage keys of its own."""
    kept = {name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ}
    return kept | {"HOME": str(folder), "LANG": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true"}


def spark_settings(lake, signing=False, alias=None):
    """With `alias`, Spark knows the catalog by that name, so that it can have several logins to it."""
    usual, for_signing = lake.blocks("Spark")
    block = usual + for_signing if signing else usual
    block = block.replace(f"spark.sql.catalog.{lake.name}", f"spark.sql.catalog.{alias or lake.name}")
    return dict(line.split("=", 1) for line in block.splitlines())


@contextlib.contextmanager
def running_spark(folder, settings, more_jars=(), jvm_options=(*SMALL_JVM, "-XX:+UseSerialGC")):
    # Spark would download these packages. tests/run has fetched the same ones.
    packages = [package.split(":") for package in settings.pop("spark.jars.packages").split(",")]
    classpath = [jars("spark") / f"{artifact}-{version}.jar" for _, artifact, version in packages]
    assert set(classpath) == set(jars("spark").iterdir())
    options = [*jvm_options, f"-Duser.home={folder}", f"-Djava.io.tmpdir={folder}"]
    settings |= {
        "spark.master": "local[2]",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraClassPath": ":".join(map(str, [*classpath, *more_jars])),
        "spark.driver.extraJavaOptions": " ".join([*options, "-XX:ReservedCodeCacheSize=256m"]),
        "spark.default.parallelism": "1",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    environment = keyless_environment(folder)
    environment |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with mock.patch.dict(os.environ, environment, clear=True):
        session = SparkSession.builder.config(map=settings).getOrCreate()
    gateway = SparkContext._gateway
    try:
        yield session
    finally:
        try:
            session.stop()
            gateway.shutdown()
        finally:
            # PySpark would keep this JVM, with its settings, for the next session.
            gateway.proc.kill()
            gateway.proc.wait()
            SparkContext._gateway = SparkContext._jvm = None


@contextlib.contextmanager
def spark_beside_jobs(folder, lake):
    """Yields a Spark that sees the server's own commits at once, and has made the namespace `ns`."""
    settings = spark_settings(lake) | {f"spark.sql.catalog.{lake.name}.cache-enabled": "false"}
    with running_spark(folder, settings) as session:
        session.sql(f"CREATE NAMESPACE {lake.name}.ns")
        yield session


def spark_rows(session, statement):
    return [tuple(row) for row in session.sql(statement).collect()]


def commit_equality_deletes(session, java_table, location, size, rows, column_id):
    """Spark's SQL never writes an equality delete, so this commits a file through the library in its JVM."""
    columns = session._sc._gateway.new_array(session._jvm.int, 1)
    columns[0] = column_id
    file = session._jvm.org.apache.iceberg.FileMetadata.deleteFileBuilder(java_table.specs()[0])
    file = file.ofEqualityDeletes(columns).withPath(location).withFileSizeInBytes(size).withRecordCount(rows)
    java_table.newRowDelta().addDeletes(file.build()).commit()


@contextlib.contextmanager
def running_trino(folder, lake, more_settings=None, **other_logins):
    """Starts Trino, and yields a function that runs a statement and returns its rows.

    Each of `other_logins` is a `Lake`, and becomes one more catalog of Trino's under its keyword.
    `more_settings` has text to add to files in Trino's `etc`, by their paths.
    """
    home = Path(os.environ["NUNATAK_TEST_TRINO"])
    port = free_port()
    settings = {
        "node.environment": "test",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
        "http-server.http.port": port,
        "http-server.log.enabled": "false",
        "discovery.uri": f"http://127.0.0.1:{port}",
        "plugin.dir": home / "plugin",
        "query.max-hash-partition-count": 1,
        "query.min-hash-partition-count": 1,
        "task.concurrency": 1,
        "web-ui.enabled": "false",
    }
    (folder / "etc" / "catalog").mkdir(parents=True)
    (folder / "etc" / "config.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    for name, login in ({lake.name: lake} | other_logins).items():
        (block,) = login.blocks("Trino")
        (folder / "etc" / "catalog" / f"{name}.properties").write_text(block)
    for path, text in (more_settings or {}).items():
        with (folder / "etc" / path).open("a") as file:
            file.write(text)
    command = [os.environ["NUNATAK_TEST_TRINO_JAVA"], *SMALL_JVM, "-Xmx2g", "-XX:+UseG1GC"]
    command += ["-XX:ReservedCodeCacheSize=256m", "-Djdk.attach.allowAttachSelf=true"]
    command += [f"-Duser.home={folder}", f"-Djava.io.tmpdir={folder}", "-Dconfig=etc/config.properties"]
    command += ["-classpath", home / "lib" / "*", "io.trino.server.TrinoServer"]

    def has_started():
        reply = requests.get(f"http://127.0.0.1:{port}/v1/info")
        return reply.ok and not reply.json()["starting"]

    with (
        (folder / "trino.log").open("w") as log,
        running(command, port, cwd=folder, env=keyless_environment(folder), stdout=log, stderr=log),
        contextlib.ExitStack() as connections,
    ):

        @functools.cache
        def connection_of(user):
            connection = trino.dbapi.connect("127.0.0.1", port, user=user, catalog=lake.name)
            return connections.enter_context(connection)

        def sql(statement, user=TRINO_USER):
            return [tuple(row) for row in connection_of(user).cursor().execute(statement).fetchall()]

        wait_until("Trino has started", has_started)
        wait_until_trino_can_scan(sql)
        yield sql


def wait_until_trino_can_scan(sql):
    """For some seconds after its start, Trino takes queries but knows of no node that has the catalog."""

    def can_scan():
        try:
            return sql("SELECT id FROM readiness.t") == [(1,)]
        except trino.exceptions.TrinoQueryError as error:
            if error.error_name != "NO_NODES_AVAILABLE":
                raise
            return False

    sql("CREATE SCHEMA readiness")
    sql("CREATE TABLE readiness.t AS SELECT 1 AS id")
    wait_until("Trino can scan a table", can_scan)
    sql("DROP TABLE readiness.t")
    sql("DROP SCHEMA readiness")


def attach_duckdb(connection, lake):
    (block,) = lake.blocks("DuckDB")
    connection.execute(block)


def pyiceberg_catalog(lake):
    (block,) = lake.blocks("PyIceberg")
    names = {}
    exec(block, names)
    return names["catalog"]
