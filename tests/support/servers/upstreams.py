"""Runs the real catalogs that Nunatak federates with, and HDFS.

Each context manager yields its server's address. A server works in the folder that it is given,
logs to `upstream.log` there, and keeps its tables in `warehouse` there. The Java servers run from
the sources in tests/java/servers, on jars that tests/run has fetched.
"""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import requests
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, load_pem_private_key, pkcs12
from hive_metastore.ThriftHiveMetastore import Client
from hive_metastore.ttypes import GetTableRequest, GetTablesRequest
from pyiceberg.catalog.hive import HiveCatalog

from support.paths import TESTS
from support.processes import free_port, running, wait_until
from support.servers.kerberos import Realm

SOURCES = TESTS / "java" / "servers"
KEY_STORE_PASSWORD = "a-password-for-tests"

# With these settings, Hive 4 drops a lock that has had no heartbeat for three seconds.
HIVE_SHORT_LOCKS = {
    "metastore.txn.timeout": "3s",
    # Only this task drops locks, and the standalone metastore does not run it by default.
    "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.txn.service.AcidHouseKeeperService",
    "metastore.acid.housekeeper.interval": "250ms",
}


def jars(name):
    return Path(os.environ["NUNATAK_TEST_SERVER_JARS"], name).resolve()


def java(folder, classpath, properties, program="java"):
    properties = {"java.io.tmpdir": folder, "java.net.preferIPv4Stack": "true"} | properties
    command = [program, "-Xmx512m", "-XX:TieredStopAtLevel=1", "-classpath", ":".join(map(str, classpath))]
    return command + [f"-D{key}={value}" for key, value in properties.items()]


def java_append(folder, table, parquet_file, **catalog_properties):
    """Appends a file of two rows through Java's own catalog, and gives the rows that were there before.

    It creates what is missing of the table and its namespaces, and reads Hadoop's settings in FOLDER/conf.
    """
    # A bare path would be looked for in Hadoop's default file system.
    file = f"file://{parquet_file}" if isinstance(parquet_file, Path) else parquet_file
    command = java(folder, [folder / "conf", os.environ["NUNATAK_TEST_CLASSPATH"]], {})
    command += ["nunatak.CatalogClient", table, file]
    command += [f"{key}={value}" for key, value in catalog_properties.items()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


@contextlib.contextmanager
def process_options(folder, variables):
    """Yields the `subprocess` options of a process that works and logs in `folder`.

    If the block fails, the end of the log is printed.
    """
    environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"} | variables
    path = folder / "upstream.log"
    with path.open("a") as log:
        try:
            yield {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
        except Exception:
            print(path.read_text(errors="replace")[-4000:])
            raise


@contextlib.contextmanager
def serving(folder, command, port, **variables):
    with process_options(folder, variables) as options, running(command, port, **options):
        yield


def prepare_hive2(folder, port, settings):
    properties = {
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": (folder / "warehouse").as_uri(),
        # The default is a class of the query engine.
        "hive.metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
    }
    return [*java(folder, [jars("hive2") / "*"], properties | settings), SOURCES / "hive2.java", str(port)]


def prepare_hive4(folder, port, settings):
    home = folder / "hive"
    home.mkdir()
    (archive,) = jars("hive4").glob("*.tar.gz")
    subprocess.run(["tar", "-xzf", archive, "-C", home, "--strip-components=1"], check=True)
    properties = {
        "metastore.thrift.bind.host": "127.0.0.1",
        "metastore.warehouse.dir": (folder / "warehouse").as_uri(),
        "log4j.configurationFile": home / "conf" / "metastore-log4j2.properties",
        # On Derby, Hive's check of an expected parameter fails. By default Hive retries it for 20
        # seconds.
        "metastore.hmshandler.retry.interval": "10ms",
        "metastore.root.logger": "console",
    }
    command = java(folder, [home / "conf", home / "lib" / "*", jars("hive4") / "*"], properties | settings)
    schema_tool = [*command, "org.apache.hadoop.hive.metastore.tools.schematool.MetastoreSchemaTool"]
    with process_options(folder, {"METASTORE_HOME": str(home)}) as options:
        subprocess.run([*schema_tool, "-dbType", "derby", "-initSchema"], check=True, **options)
    return [*command, SOURCES / "hive4.java", str(port)]


@dataclass(frozen=True)
class HiveListener:
    """How one port of Hive 4 is secured.

    With a `realm`, clients must log in to the service hive/localhost by SASL. `protection` lists the
    levels that they may choose from, but over TLS Hive offers only "authentication".
    """

    realm: Realm | None = None
    protection: str = "authentication,integrity,privacy"
    tls: bool = False

    def settings(self, folder):
        settings = {}
        if self.realm:
            settings |= {
                "metastore.sasl.enabled": "true",
                "metastore.kerberos.principal": self.realm.full_name("hive/localhost"),
                "metastore.kerberos.keytab.file": self.realm.keytab("hive/localhost"),
                "hadoop.security.authentication": "kerberos",
                "hadoop.rpc.protection": self.protection,
            }
        if self.tls:
            settings |= {
                "metastore.use.SSL": "true",
                "metastore.keystore.path": key_store(folder),
                "metastore.keystore.password": KEY_STORE_PASSWORD,
            }
        return settings


def key_store(folder):
    """The path of a key store for localhost, which is made on first use. Its authority is FOLDER/ca.pem."""
    path = folder / "localhost.p12"
    if not path.exists():
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        issued = authority.issue_cert("localhost")
        key = load_pem_private_key(issued.private_key_pem.bytes(), password=None)
        certificate = x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes())
        encryption = BestAvailableEncryption(KEY_STORE_PASSWORD.encode())
        path.write_bytes(
            pkcs12.serialize_key_and_certificates(b"localhost", key, certificate, None, encryption)
        )
    return path


@contextlib.contextmanager
def hive_listeners(folder, major, listeners, settings=None):
    """One Hive Metastore with a port for each `HiveListener`, which costs far less than one Hive for each.

    It yields a dict of URIs with the keys of `listeners`, and with "plain" for a port that is not
    secured. All ports serve the same tables and locks. The listeners can use only one realm.
    """
    assert major == 4 or not listeners, "only Hive 4 can be secured"
    port = free_port()
    uris = {"plain": f"thrift://127.0.0.1:{port}"}
    settings = dict(settings or {})
    files = []
    for name, listener in listeners.items():
        if listener.realm:
            settings["java.security.krb5.conf"] = listener.realm.config
        secured_port = free_port()
        own_settings = listener.settings(folder) | {"metastore.thrift.port": secured_port}
        file = folder / f"listener-{secured_port}.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in own_settings.items()))
        files.append(file)
        uris[name] = f"thrift://localhost:{secured_port}"

    command = {2: prepare_hive2, 4: prepare_hive4}[major](folder, port, settings)
    with serving(folder, [*command, *files], port):
        # Hive listens before it has finished starting, and this call waits until it has. The plain
        # port is the last to open.
        hive_catalog(uris["plain"]).list_namespaces()
        yield uris


@contextlib.contextmanager
def hive(folder, major, settings=None, **security):
    """Hive Metastore 2 or 4, on Derby. `security` takes the fields of `HiveListener`."""
    listeners = {"secured": HiveListener(**security)} if security else {}
    with hive_listeners(folder, major, listeners, settings) as uris:
        yield uris["secured" if security else "plain"]


class NewerHiveClient(Client):
    """Replaces the two calls of PyIceberg's that Hive 4.0.1 removed."""

    def get_table(self, dbname, tbl_name):
        return self.get_table_req(GetTableRequest(dbname, tbl_name)).table

    def get_table_objects_by_name(self, dbname, tbl_names):
        return self.get_table_objects_by_name_req(GetTablesRequest(dbname, tbl_names)).tables


def hive_catalog(uri, **properties):
    """PyIceberg's HiveCatalog, made to work with Hive 4 as well as 2."""
    catalog = HiveCatalog("hive", uri=uri, **properties)
    connection = catalog._client
    connect = connection._client
    connection._client = lambda: NewerHiveClient(connect()._iprot)
    return catalog


@contextlib.contextmanager
def glue(folder):
    """Moto's imitation of Glue, which takes any keys. It ignores VersionId in UpdateTable, and
    never pages.
    """
    port = free_port()
    with serving(folder, [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port):
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def reference_rest(folder):
    """Iceberg's own REST server, on JdbcCatalog and SQLite. It asks for no credentials."""
    port = free_port()
    variables = {
        "CATALOG_URI": f"jdbc:sqlite:{folder}/catalog.db?journal_mode=WAL&busy_timeout=60000",
        "CATALOG_WAREHOUSE": (folder / "warehouse").as_uri(),
        "CATALOG_JDBC_SCHEMA__VERSION": "V1",
        "CATALOG_JDBC_STRICT__MODE": "true",
    }
    command = [*java(folder, [jars("rest") / "*"], {}), SOURCES / "rest.java", str(port)]
    with serving(folder, command, port, **variables):
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def nessie(folder):
    """Nessie's own server, which keeps its commits in memory. It asks for no credentials.

    It needs Java 21, so it runs on Trino's JDK, and its tests need the `trino` marker.
    """
    port = free_port()
    properties = {
        "nessie.version.store.type": "IN_MEMORY",
        "quarkus.http.host": "127.0.0.1",
        "quarkus.http.port": port,
        # Only a rebuild could turn this second listener off.
        "quarkus.management.host": "127.0.0.1",
        "quarkus.management.port": 0,
        "quarkus.otel.sdk.disabled": "true",
        # OpenTelemetry runs its detectors even when disabled, and one asks for Google's metadata server.
        "otel.java.enabled.resource.providers": "none",
        # Without a hosts file, Nessie would ask DNS for the name of the DNS server.
        "jdk.net.hosts.file": "/etc/hosts",
    }
    (runner,) = jars("nessie").glob("*-runner.jar")
    command = java(folder, [runner], properties, os.environ["NUNATAK_TEST_TRINO_JAVA"])
    with serving(folder, [*command, "-jar", runner], port):
        uri = f"http://127.0.0.1:{port}/api/v2"
        wait_until("Nessie answers", lambda: requests.get(f"{uri}/config").ok)
        yield uri


@contextlib.contextmanager
def hdfs(folder, realm=None):
    """HDFS, with permission checks. With HADOOP_CONF_DIR=FOLDER/conf it is hdfs://testcluster.

    Without a realm, its superuser is whoever runs the tests, and FOLDER/webhdfs-url holds WebHDFS's URL.

    With a realm, it demands Kerberos and encrypts calls and blocks. Its service and superuser is
    hdfs/localhost, and every principal may write to the root. It then has two NameNodes, so the
    address that is yielded is that of the nameservice.
    """
    port = free_port()
    if realm:
        properties = {"java.security.krb5.conf": realm.config}
        service = "hdfs/localhost"
        arguments = [str(port), str(free_port()), realm.full_name(service), realm.keytab(service)]
        uri = "hdfs://testcluster"
    else:
        properties = {}
        arguments = [str(port)]
        uri = f"hdfs://127.0.0.1:{port}"
    command = [*java(folder, [jars("hdfs") / "*"], properties), SOURCES / "hdfs.java", *arguments]
    with serving(folder, command, port):
        wait_until("HDFS takes writes", (folder / "ready").exists)
        yield uri


def fail_over(folder):
    """Makes the standby NameNode of the secured HDFS in `folder` the active one, and waits until it is."""
    request = folder / "fail-over"
    request.touch()
    wait_until("the other NameNode is active", lambda: not request.exists())
