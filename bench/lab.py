"""Starts Nunatak and the catalogs that it is compared with, using the tests' `support` package.

A `Lab` is the setting that they all share: one MinIO, and the PostgreSQL that `bench/run` has
started. Each catalog gets a new database and a new bucket there.
"""

import contextlib
import json
import subprocess
import tempfile
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from client import Client, exchange, log_in
from support.memory_cap import memory_mb
from support.processes import free_port
from support.server import Server
from support.servers import s3, upstreams
from support.servers.postgres import new_postgres_database, psql

CATALOG = "bench"


def new_folder() -> Path:
    return Path(tempfile.mkdtemp())


@dataclass(frozen=True)
class Nunatak:
    server: Any
    database: str
    # This is the credential of a principal that may use the catalog's tables, and administers
    # nothing.
    credential: str

    def client(self, catalog: str = CATALOG) -> Client:
        return Client(self.server.uri, catalog, log_in(self.server.uri, self.credential))

    def memory_mb(self, figure: str) -> float:
        return float(memory_mb(self.server.process.pid, figure))

    @contextlib.contextmanager
    def replica(self, **settings: str) -> Iterator["Nunatak"]:
        """Another process on the same database, with nothing cached."""
        with serve(self.database, **settings) as server:
            yield Nunatak(server, self.database, self.credential)


@dataclass(frozen=True)
class Reference:
    uri: str
    database: str
    warehouse: str


@contextlib.contextmanager
def serve(database: str, **settings: str) -> Iterator[Any]:
    fixed = {"secret_key": "k" * 32, "root_credential": "root:bench", "allow_hosts": "127.0.0.1"}
    server = Server(new_folder(), database_url=database, **fixed, **settings)
    try:
        yield server
    finally:
        server.process.terminate()
        server.process.wait()


@dataclass(frozen=True)
class Lab:
    s3_endpoint: str

    @classmethod
    @contextlib.contextmanager
    def open(cls) -> Iterator["Lab"]:
        with s3.minio(new_folder()) as endpoint:
            yield cls(endpoint)

    def storage(self) -> dict[str, Any]:
        return {
            "storageType": "S3",
            "endpoint": self.s3_endpoint,
            "region": "us-east-1",
            "credentials": s3.KEYS,
        }

    @contextlib.contextmanager
    def nunatak(self, **settings: str) -> Iterator[Nunatak]:
        database = new_postgres_database()
        with serve(database, **settings) as server:
            server.create_catalog(
                CATALOG, f"s3://{s3.new_bucket(self.s3_endpoint)}/warehouse", **self.storage()
            )
            privileges = ["NAMESPACE_CREATE", "TABLE_CREATE", "TABLE_WRITE_DATA"]
            yield Nunatak(server, database, server.create_user(CATALOG, "user", *privileges))

    @contextlib.contextmanager
    def reference(self) -> Iterator[Reference]:
        """Iceberg's reference REST server on JdbcCatalog, with the JVM's default heap and compilers."""
        port = free_port()
        database = new_postgres_database()
        folder = new_folder()
        url = urllib.parse.urlsplit(database)
        warehouse = f"s3://{s3.new_bucket(self.s3_endpoint)}/warehouse"
        settings = {
            "URI": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}?user={url.username}",
            "CLIENTS": "16",
            "JDBC_SCHEMA__VERSION": "V1",
            "WAREHOUSE": warehouse,
            "IO__IMPL": "org.apache.iceberg.aws.s3.S3FileIO",
            "CLIENT_REGION": "us-east-1",
            "S3_ENDPOINT": self.s3_endpoint,
            "S3_PATH__STYLE__ACCESS": "true",
            "S3_ACCESS__KEY__ID": s3.KEYS["accessKeyId"],
            "S3_SECRET__ACCESS__KEY": s3.KEYS["secretAccessKey"],
        }
        classpath = ":".join(f"{upstreams.jars(name)}/*" for name in ("rest", "rest-backends"))
        command = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-classpath", classpath]
        command += [str(upstreams.SOURCES / "rest.java"), str(port)]
        with upstreams.serving(
            folder, command, port, **{f"CATALOG_{key}": text for key, text in settings.items()}
        ):
            yield Reference(f"http://127.0.0.1:{port}", database, warehouse)

    @contextlib.contextmanager
    def lakekeeper(self, binary: Path) -> Iterator[Client]:
        """Runs Lakekeeper without authentication or authorization, and has it log only warnings."""
        port = free_port()
        database = new_postgres_database()
        # Once Lakekeeper's tables have been analyzed, PostgreSQL would plan each load anew, at a
        # third of the speed. These settings prevent that.
        for setting in ("plan_cache_mode = force_generic_plan", "enable_seqscan = off"):
            psql(database, "--command", f"ALTER DATABASE {database.rpartition('/')[2]} SET {setting}")
        settings = {"BIND_IP": "127.0.0.1", "LISTEN_PORT": port, "METRICS__PORT": free_port()}
        settings |= {"PG_DATABASE_URL_READ": database, "PG_DATABASE_URL_WRITE": database}
        settings |= {
            "PG_READ_POOL_CONNECTIONS": 16,
            "PG_WRITE_POOL_CONNECTIONS": 16,
            "PG_ENCRYPTION_KEY": "bench",
        }
        variables = {f"LAKEKEEPER__{key}": str(value) for key, value in settings.items()} | {
            "RUST_LOG": "warn"
        }
        with upstreams.process_options(new_folder(), variables) as options:
            subprocess.run([binary, "migrate"], check=True, **options)
        profile = {"type": "s3", "flavor": "s3-compat", "bucket": s3.new_bucket(self.s3_endpoint)}
        profile |= {
            "endpoint": self.s3_endpoint,
            "region": "us-east-1",
            "path-style-access": True,
            "sts-enabled": True,
        }
        keys = {"access-key-id": s3.KEYS["accessKeyId"], "secret-access-key": s3.KEYS["secretAccessKey"]}
        credential = {"type": "s3", "credential-type": "access-key"} | keys
        setup = {
            "bootstrap": {"accept-terms-of-use": True},
            "warehouse": {
                "warehouse-name": CATALOG,
                "storage-profile": profile,
                "storage-credential": credential,
            },
        }
        with upstreams.serving(new_folder(), [binary, "serve"], port, **variables):
            for route, body in setup.items():
                url = f"http://127.0.0.1:{port}/management/v1/{route}"
                exchange("POST", url, json.dumps(body).encode(), {"Content-Type": "application/json"})
            yield Client(f"http://127.0.0.1:{port}/catalog", CATALOG)
