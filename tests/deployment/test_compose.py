"""Runs docker-compose.yml with the real Docker Compose, on Podman and on stand-ins for the images.

The engines run on the host, with the manual's settings as they are written. The tests share one
set-up, and each leaves it running.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from support import images, manual
from support.containers import container_host
from support.engines import keyless_environment, running_spark, spark_rows
from support.paths import REPOSITORY
from support.processes import free_port, wait_until
from support.servers import kerberos, s3

pytestmark = pytest.mark.containers
SERVER = "nunatak-nunatak-1"


class Compose:
    def __init__(self, podman):
        self.podman = podman

    def __call__(self, *arguments):
        # Podman has no BuildKit, and a developer's own `.env` must not count.
        variables = {"DOCKER_HOST": self.podman.url, "DOCKER_BUILDKIT": "0", "HOME": str(self.podman.folder)}
        command = [os.environ["NUNATAK_TEST_COMPOSE"], "--env-file", "/dev/null", *arguments]
        options = {"cwd": REPOSITORY, "env": variables, "stdin": subprocess.DEVNULL, "timeout": 240}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def up(self):
        """Starts everything, and returns what the service `setup` has printed."""
        self("up", "--detach")
        assert self.podman("wait", "nunatak-setup-1") == "0", self.podman.logs("nunatak-setup-1")
        return self.podman.logs("nunatak-setup-1")


@pytest.fixture(scope="module")
def compose():
    with container_host() as podman:
        images.add_base_images(podman)
        images.add_postgres(podman)
        images.add_seaweedfs(podman)
        compose = Compose(podman)
        assert "Created catalog lake" in compose.up()
        yield compose


def with_pyiceberg(folder, code):
    """Runs code that has the manual's `catalog`, and returns what it prints."""
    (settings,) = manual.blocks("engines.md", "PyIceberg")
    variables = keyless_environment(folder) | {"PYTHONPYCACHEPREFIX": os.environ["PYTHONPYCACHEPREFIX"]}
    return subprocess.check_output([sys.executable, "-c", settings + code], env=variables, text=True)


def stored_files(folder):
    store = s3.client("http://127.0.0.1:8333", "demo-s3-key", "demo-s3-secret")
    listed = store.list_objects_v2(Bucket="lake", Prefix=f"warehouse/{folder}/")
    return [item["Key"] for item in listed.get("Contents", [])]


def test_ports_are_on_loopback_and_images_are_pinned(compose):
    services = json.loads(compose("config", "--format", "json"))["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(re.search(r":(\d+\.\d+|local$)", service["image"]) for service in services)


def test_a_table_is_written_from_the_host_and_outlasts_the_containers(compose, tmp_path, duckdb):
    write = """
import pyarrow
catalog.create_namespace("shop")
rows = pyarrow.table({"id": [1, 2]})
catalog.create_table("shop.orders", rows.schema).append(rows)
"""
    with_pyiceberg(tmp_path, write)
    duckdb.execute(*manual.blocks("engines.md", "DuckDB"))
    duckdb.execute("INSERT INTO lake.shop.orders VALUES (3)")

    compose("stop")
    # Anything but a clean stop on SIGTERM would end in a kill, and in another code.
    assert compose.podman.inspect(SERVER)["State"]["ExitCode"] == 0
    assert "still in progress" not in compose.podman.logs(SERVER)
    compose("down")
    assert compose.podman("ps", "--all", "--quiet") == ""
    assert compose.up() == "Nothing to change.\n"
    assert compose("run", "--rm", "setup").endswith("Nothing to change.\n")

    read = 'print(sorted(catalog.load_table("shop.orders").scan().to_arrow()["id"].to_pylist()))'
    assert with_pyiceberg(tmp_path, read) == "[1, 2, 3]\n"
    assert "CREATE TABLE public.tabulars" in compose("exec", "-T", "postgres", "pg_dump", "-U", "nunatak")


@pytest.mark.java
def test_spark_really_deletes_files_with_the_manuals_first_settings(compose, tmp_path):
    first_block = manual.blocks("engines.md", "Spark")[0]
    with running_spark(tmp_path, dict(line.split("=", 1) for line in first_block.splitlines())) as spark:
        spark.sql("CREATE NAMESPACE lake.logs")
        spark.sql("CREATE TABLE lake.logs.lines AS SELECT 1 AS id")
        spark.sql("INSERT OVERWRITE lake.logs.lines VALUES (2)")
        assert sum(name.endswith(".parquet") for name in stored_files("logs")) == 2

        spark.sql("CALL lake.system.expire_snapshots('logs.lines', TIMESTAMP '2100-01-01 00:00:00')")
        assert sum(name.endswith(".parquet") for name in stored_files("logs")) == 1
        assert spark_rows(spark, "SELECT id FROM lake.logs.lines") == [(2,)]

        spark.sql("DROP TABLE lake.logs.lines PURGE")
        assert stored_files("logs") == []


def test_the_server_is_not_root_and_is_healthy_only_with_its_database(compose):
    podman = compose.podman
    assert podman("exec", "--user=0", SERVER, "/usr/local/bin/nunatak", "--version").startswith("nunatak")
    assert podman("top", SERVER, "huser", "args").splitlines()[1].split()[0] in ("65532", "nonroot")

    def is_healthy():
        return podman.attempt("healthcheck", "run", SERVER).returncode == 0

    assert is_healthy()
    compose("stop", "postgres")
    assert not is_healthy()
    compose("start", "postgres")
    wait_until("the server is healthy again", is_healthy)


def test_the_image_alone_keeps_its_data_in_its_volume(compose):
    podman = compose.podman
    options = [
        "--detach",
        "--name=alone",
        "--read-only",
        "--volume=alone:/data",
        "--publish=127.0.0.1:8282:8181",
    ]

    def start():
        podman("run", *options, "docker.io/library/nunatak:local")
        wait_until("it serves", lambda: "is serving" in podman.logs("alone"))
        return podman.logs("alone")

    credential = re.search(r"only this once: (\S+)", start())[1]
    data = Path(podman.inspect("alone")["Mounts"][0]["Source"])
    assert (data / "nunatak.db").stat().st_uid == 65532
    podman("stop", "alone")
    assert podman.inspect("alone")["State"]["ExitCode"] == 0
    podman("rm", "alone")

    assert "only this once" not in start()
    login = {"data": {"grant_type": "client_credentials"}, "auth": tuple(credential.split(":"))}
    assert requests.post("http://127.0.0.1:8282/api/catalog/v1/oauth/tokens", **login).ok
    podman("rm", "--force", "alone")


@pytest.mark.kerberos
def test_the_image_logs_in_to_kerberos(compose, tmp_path):
    with kerberos.kdc(tmp_path) as realm:
        variables = realm.server_variables("nunatak")
        realm.keytab("nunatak").chmod(0o644)
        options = [f"--env={name}={value}" for name, value in variables.items()]
        options += [f"--volume={file}:{file}:ro" for file in (realm.config, realm.keytab("nunatak"))]
        options += ["--network=host", f"--env=NUNATAK_LISTEN=127.0.0.1:{free_port()}"]
        container = compose.podman("run", "--detach", *options, compose.podman.inspect(SERVER)["Image"])

        def has_tried():
            return realm.tickets_issued("nunatak") or "cannot log in" in compose.podman.logs(container)

        wait_until("the server has tried to log in", has_tried)
        assert realm.tickets_issued("nunatak") == 1, compose.podman.logs(container)
        compose.podman("rm", "--force", "--time=0", container)
