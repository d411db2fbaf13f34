"""Every kind of external catalog, started and described in one way.

A backend is the system behind an external catalog, such as a Hive Metastore or a Hadoop warehouse
on S3. Each has a function here that starts it and returns a `Backend`, and `STARTERS` lists them
all.

A test chooses its backends with `@on_backends(...)`. Backends are slow to start, so all tests in a
process share them, while each test gets a new Nunatak server and a new namespace.
"""

import contextlib
import dataclasses
from collections.abc import Callable

import pytest
from pyiceberg.catalog import load_catalog

from support.proxy import FaultProxy, proxy_to
from support.server import Server
from support.servers import azurite, kerberos, s3, upstreams
from support.servers.mariadb import MariaDb
from support.servers.postgres import new_postgres_database
from support.stand_ins import sigv4
from support.stand_ins.glue import StrictGlue
from support.stand_ins.google_cloud import google_stand_in
from support.stand_ins.http import stand_in

# A Kerberos ticket lasts this long, so that tickets run out while tests are under way.
TICKET_SECONDS = 6
GLUE_KEYS = {
    "glue.access-key-id": sigv4.KEYS["accessKeyId"],
    "glue.secret-access-key": sigv4.KEYS["secretAccessKey"],
}


@dataclasses.dataclass
class Backend:
    """A running backend: how Nunatak connects to it, what it can do, and how a test gets at it."""

    folder: object
    # This is the catalog's base location.
    base: str
    connection: dict
    # The backend supports these of `nested`, `rename`, `views`, `transactions` and `unregister`.
    features: set
    storage: dict = dataclasses.field(default_factory=dict)
    # The server needs these environment variables to reach the backend.
    variables: dict = dataclasses.field(default_factory=dict)
    # The server's requests to the backend pass through this proxy, if the backend has one.
    proxy: FaultProxy | None = None
    # These bytes identify the request that makes a commit take effect, for `FaultProxy.inject`.
    swap_marker: bytes = b""
    # This function returns a PyIceberg catalog that goes to the backend without Nunatak.
    direct: Callable | None = None
    stand_in: object = None
    # With these properties, Java's own catalog goes to the backend without Nunatak.
    java: dict | None = None
    # The backend demands a login in this Kerberos realm.
    realm: kerberos.Realm | None = None

    @contextlib.contextmanager
    def server(self, folder, database="sqlite", **properties):
        """A server with this backend as its catalog `ext`."""
        folder.mkdir(exist_ok=True)
        allowed = {"allow_hosts": "127.0.0.1", "allow_paths": f"{folder},{self.folder}"}
        with Server(folder, database, self.variables, **allowed) as server:
            properties = self.connection.get("properties", {}) | properties
            server.create_catalog(
                "ext", self.base, self.connection | {"properties": properties}, **self.storage
            )
            yield server


def hadoop_at(folder, base, **details):
    return Backend(folder, base, {"connectionType": "HADOOP", "warehouse": base}, {"nested"}, **details)


def hadoop_on_files(_, folder):
    return hadoop_at(folder, (folder / "warehouse").as_uri())


def hadoop_on_s3(stack, folder):
    endpoint = stack.enter_context(s3.minio(folder))
    proxy = proxy_to(stack, endpoint)
    storage = {
        "storageType": "S3",
        "endpoint": endpoint,
        "endpointInternal": proxy.url,
        "credentials": s3.KEYS,
    }
    base = f"s3://{s3.new_bucket(endpoint)}/wh"
    return hadoop_at(folder, base, storage=storage, proxy=proxy, swap_marker=b"if-none-match")


def hadoop_on_azure(stack, folder):
    addresses = stack.enter_context(azurite.running_azurite(folder))
    storage = {"storageType": "AZURE", "tenantId": azurite.TENANT, "endpoint": addresses["endpoint"]}
    storage["credentials"] = azurite.IDENTITIES["key"]
    base = f"abfss://{azurite.new_container(addresses).container_name}@{azurite.HOST}/wh"
    return hadoop_at(folder, base, storage=storage, variables={"SSL_CERT_FILE": addresses["ca"]})


def hadoop_on_gcs(stack, folder):
    google = stack.enter_context(google_stand_in())
    proxy = proxy_to(stack, google.url)
    storage = google.storage_config | {
        "endpoint": proxy.url,
        "credentials": {"serviceAccountKey": google.key_file},
    }
    return hadoop_at(folder, "gs://bucket/wh", storage=storage, proxy=proxy, swap_marker=b"generation-match")


def hadoop_on_hdfs(stack, folder):
    uri = stack.enter_context(upstreams.hdfs(folder))
    proxy = proxy_to(stack, uri)
    variables = {"HADOOP_CONF_DIR": str(folder / "conf")}
    details = {"storage": {"storageType": "HDFS"}, "variables": variables, "swap_marker": b"rename2"}
    java = {"type": "hadoop", "warehouse": f"{proxy.url}/wh"}
    return hadoop_at(folder, f"{proxy.url}/wh", proxy=proxy, java=java, **details)


def hadoop_on_secured_hdfs(stack, folder):
    realm = stack.enter_context(kerberos.kdc(folder / "kdc"))
    uri = stack.enter_context(upstreams.hdfs(folder, realm))
    variables = realm.server_variables("nunatak", TICKET_SECONDS) | {"HADOOP_CONF_DIR": str(folder / "conf")}
    return hadoop_at(folder, f"{uri}/wh", storage={"storageType": "HDFS"}, variables=variables, realm=realm)


def glue(stack, folder):
    strict = StrictGlue(stack.enter_context(upstreams.glue(folder)))
    base = (folder / "warehouse").as_uri()
    proxy = proxy_to(stack, stack.enter_context(stand_in(strict.answer)))
    connection = {"connectionType": "GLUE", "uri": proxy.url, "region": "us-east-1", "warehouse": base}
    connection["authenticationParameters"] = {"authenticationType": "SIGV4"} | sigv4.KEYS
    settings = GLUE_KEYS | {
        "type": "glue",
        "glue.endpoint": strict.moto,
        "glue.region": "us-east-1",
        "warehouse": base,
    }
    details = {"proxy": proxy, "swap_marker": b"AWSGlue.UpdateTable", "stand_in": strict}
    return Backend(
        folder,
        base,
        connection,
        {"rename", "unregister"},
        direct=lambda: load_catalog("glue", **settings),
        **details,
    )


def hive(stack, folder, major):
    uri = stack.enter_context(upstreams.hive(folder, major))
    return hive_at(stack, folder, uri, uri)


def secured_hive(stack, folder):
    """Messages are signed and not encrypted, so that the proxy can find its markers in them."""
    realm = stack.enter_context(kerberos.kdc(folder / "kdc"))
    listeners = {"secured": upstreams.HiveListener(realm, "integrity")}
    uris = stack.enter_context(upstreams.hive_listeners(folder, 4, listeners))
    backend = hive_at(stack, folder, uris["secured"], uris["plain"])
    backend.connection["authenticationParameters"] = {"authenticationType": "KERBEROS"}
    variables = realm.server_variables("nunatak", TICKET_SECONDS)
    return dataclasses.replace(backend, variables=variables, realm=realm)


def hive_at(stack, folder, uri, direct_uri):
    base = (folder / "warehouse").as_uri()
    proxy = proxy_to(stack, uri)
    connection = {"connectionType": "HIVE", "uri": proxy.url, "warehouse": base}
    lock_retries = {
        "lock-check-min-wait-time": "0.02",
        "lock-check-max-wait-time": "0.2",
        "lock-check-retries": "500",
    }
    details = {
        "proxy": proxy,
        "swap_marker": b"alter_table",
        "direct": lambda: upstreams.hive_catalog(direct_uri, **lock_retries),
    }
    return Backend(folder, base, connection, {"rename", "views", "unregister"}, **details)


def jdbc_at(folder, connection, direct_uri, java_uri, version, **details):
    base = (folder / "warehouse").as_uri()
    connection |= {"connectionType": "JDBC", "remoteCatalogName": "shared"}
    connection["properties"] = {"jdbc.schema-version": version}
    details["direct"] = lambda: load_catalog("shared", type="sql", uri=direct_uri, warehouse=base)
    details["java"] = {"type": "jdbc", "name": "shared", "uri": java_uri, "warehouse": base}
    features = {"nested", "rename", "transactions", "unregister"} | ({"views"} if version == "V1" else set())
    return Backend(folder, base, connection, features, **details)


def jdbc_on_sqlite(_, folder, version):
    uri = f"jdbc:sqlite:{folder}/catalog.db"
    return jdbc_at(folder, {"uri": uri}, f"sqlite:///{folder}/catalog.db", uri, version)


def jdbc_on_postgres(stack, folder, version):
    address = new_postgres_database().removeprefix("postgres://nunatak@")
    proxy = proxy_to(stack, f"postgresql://{address}")
    login = {"authenticationType": "BASIC", "username": "nunatak", "password": "not asked for"}
    connection = {"uri": f"jdbc:{proxy.url}", "authenticationParameters": login}
    direct_uri = f"postgresql+psycopg2://nunatak@{address}"
    java_uri = f"jdbc:postgresql://{address}?user=nunatak"
    return jdbc_at(folder, connection, direct_uri, java_uri, version, proxy=proxy, swap_marker=b"COMMIT\0")


def jdbc_on_mariadb(stack, folder):
    """PyIceberg creates the SQL tables, which so get a collation that ignores case and accents."""
    database = MariaDb(stack).new_database()
    proxy = proxy_to(stack, database.uri)
    connection = {"uri": f"jdbc:{proxy.url}", "authenticationParameters": database.login}
    uris = (database.sqlalchemy_uri, database.java_uri)
    backend = jdbc_at(folder, connection, *uris, "V1", proxy=proxy, swap_marker=b"\x03COMMIT")
    backend.direct().close()
    return backend


def nessie(stack, folder):
    uri = stack.enter_context(upstreams.nessie(folder))
    base = (folder / "warehouse").as_uri()
    proxy = proxy_to(stack, uri)
    details = {
        "proxy": proxy,
        "swap_marker": b"history/commit",
        "java": {"type": "nessie", "uri": uri, "warehouse": base},
    }
    features = {"nested", "rename", "views", "transactions"}
    return Backend(folder, base, {"connectionType": "NESSIE", "uri": proxy.url}, features, **details)


def rest_at(stack, folder, uri, connection, direct):
    proxy = proxy_to(stack, uri)
    connection |= {"connectionType": "ICEBERG_REST", "uri": proxy.url}
    details = {
        "proxy": proxy,
        "swap_marker": b"set-properties",
        "direct": lambda: load_catalog("rest", uri=uri, **direct),
    }
    return Backend(
        folder,
        (folder / "warehouse").as_uri(),
        connection,
        {"nested", "rename", "views", "transactions"},
        **details,
    )


def reference_rest(stack, folder):
    return rest_at(stack, folder, stack.enter_context(upstreams.reference_rest(folder)), {}, {})


def another_nunatak(stack, folder):
    other = stack.enter_context(Server(folder))
    other.hold_no_drops("default")
    client_id, secret = other.credential.split(":")
    login = {"authenticationType": "OAUTH", "clientId": client_id, "clientSecret": secret}
    connection = {"preset": "POLARIS", "remoteCatalogName": "default", "authenticationParameters": login}
    backend = rest_at(stack, folder, other.origin, connection, {"token": other.token()})
    backend.features.add("unregister")
    return backend


# Each backend has a function that starts it, and the pytest marker for what tests/run must install.
STARTERS = {
    "hadoop-files": (hadoop_on_files, None),
    "hadoop-s3": (hadoop_on_s3, "s3"),
    "hadoop-azure": (hadoop_on_azure, "node"),
    "hadoop-gcs": (hadoop_on_gcs, None),
    "hadoop-hdfs": (hadoop_on_hdfs, "java"),
    "hadoop-hdfs-kerberos": (hadoop_on_secured_hdfs, "kerberos"),
    "glue": (glue, None),
    "hive2": (lambda stack, folder: hive(stack, folder, 2), "java"),
    "hive4": (lambda stack, folder: hive(stack, folder, 4), "java"),
    "hive4-kerberos": (secured_hive, "kerberos"),
    "jdbc-sqlite": (lambda stack, folder: jdbc_on_sqlite(stack, folder, "V1"), None),
    "jdbc-sqlite-v0": (lambda stack, folder: jdbc_on_sqlite(stack, folder, "V0"), None),
    "jdbc-postgres": (lambda stack, folder: jdbc_on_postgres(stack, folder, "V1"), "postgres"),
    "jdbc-postgres-v0": (lambda stack, folder: jdbc_on_postgres(stack, folder, "V0"), "postgres"),
    "jdbc-mariadb": (jdbc_on_mariadb, "mariadb"),
    "nessie": (nessie, "trino"),
    "reference-rest": (reference_rest, "java"),
    "nunatak": (another_nunatak, None),
}


JDBC = [name for name in STARTERS if name.startswith("jdbc")]


class Backends:
    """Starts each backend when it is first wanted."""

    def __init__(self, stack, folders):
        self.stack = stack
        self.folders = folders
        self.started = {}

    def get(self, name):
        if name not in self.started:
            start, _ = STARTERS[name]
            self.started[name] = start(self.stack, self.folders.mktemp(name))
        return self.started[name]


def on_backends(*names, without=()):
    """Runs a test once with each named backend as its `backend`. No names means all backends."""
    chosen = [name for name in names or STARTERS if name not in without]
    parameters = []
    for name in chosen:
        _, marker = STARTERS[name]
        marks = [getattr(pytest.mark, marker)] if marker else []
        parameters.append(pytest.param(name, marks=marks))
    return pytest.mark.parametrize("backend", parameters, indirect=True)
