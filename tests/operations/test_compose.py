"""Runs docker-compose.yml as plain processes. Each service gets a loopback address in place of a
container.
"""

import contextlib
import json
import os
import random
import re
import subprocess
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog

from support.paths import REPOSITORY
from support.servers.postgres import psql

pytestmark = pytest.mark.compose


@pytest.fixture
def services(tmp_path):
    command = [os.environ["NUNATAK_TEST_COMPOSE"], "--env-file", "/dev/null", "config", "--format", "json"]
    rendered = subprocess.run(
        command, cwd=REPOSITORY, env={"HOME": str(tmp_path)}, capture_output=True, text=True
    )
    assert (rendered.returncode, rendered.stderr) == (0, "")
    return json.loads(rendered.stdout)["services"]


def instruction(name):
    """The arguments of the Dockerfile's last instruction of that name."""
    return re.findall(rf"^{name} (.*)", (REPOSITORY / "Dockerfile").read_text(), re.MULTILINE)[-1]


class Stack:
    def __init__(self, services, folder):
        self.services = services
        self.folder = folder
        network = f"127.{random.randint(2, 250)}.{random.randint(2, 250)}"
        self.addresses = {name: f"{network}.{number}" for number, name in enumerate(services, 1)}
        self.postgres = urlsplit(os.environ["NUNATAK_TEST_POSTGRES_URL"]).netloc.split("@")[1]
        (folder / "bin").mkdir()
        (folder / "bin" / "weed").symlink_to(os.environ["NUNATAK_TEST_WEED"])
        (folder / "deploy").mkdir()
        for file in (REPOSITORY / "deploy").iterdir():
            (folder / "deploy" / file.name).write_text(self.localized("setup", file.read_text()))

    def localized(self, name, text):
        """Replaces the addresses and folders that exist only in containers."""
        text = text.replace("0.0.0.0", self.addresses[name]).replace("@postgres:5432", f"@{self.postgres}")
        for host in ("s3", "nunatak"):
            text = re.sub(rf"(^|=|http://){host}(?=:\d|$)", rf"\g<1>{self.addresses[host]}", text)
        for other, service in self.services.items():
            for port in service.get("ports", []):
                text = text.replace(
                    f"{port['host_ip']}:{port['published']}", f"{self.addresses[other]}:{port['target']}"
                )
        text = text.replace("/deploy/", f"{self.folder}/deploy/").replace("/data", f"{self.folder}/{name}")
        return text.replace("/usr/local/bin/nunatak", os.environ["NUNATAK_TEST_BINARY"]).replace("$$", "$")

    def start(self, name, command=None, **variables):
        service = self.services[name]
        is_ours = service["image"].startswith("nunatak")
        environment = dict(pair.split("=") for pair in instruction("ENV").split()) if is_ours else {}
        environment |= service.get("environment", {}) | variables
        command = (
            command
            or (service.get("entrypoint") or json.loads(instruction("ENTRYPOINT"))) + service["command"]
        )
        (self.folder / name).mkdir(exist_ok=True)
        host = {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        return subprocess.Popen(
            [self.localized(name, word) for word in command],
            env=host | {key: self.localized(name, value) for key, value in environment.items()},
            cwd=self.folder / name,
            stdout=subprocess.PIPE,
            text=True,
        )

    @contextlib.contextmanager
    def running(self, name):
        with self.start(name) as process:
            try:
                yield
            finally:
                process.kill()

    def finish(self, name, command=None, **variables):
        with self.start(name, command, **variables) as process:
            try:
                output = process.communicate(timeout=180)[0]
            finally:
                process.kill()
        assert process.returncode == 0, output
        return output


def test_ports_are_on_loopback_and_images_are_pinned(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert all(re.search(r":(\d+\.\d+|local$)", service["image"]) for service in services.values())


@pytest.mark.s3
@pytest.mark.postgres
def test_up_ends_with_a_catalog_ready_for_an_engine(services, tmp_path, duckdb):
    stack = Stack(services, tmp_path)
    database = services["postgres"]["environment"]
    psql(
        f"{os.environ['NUNATAK_TEST_POSTGRES_URL']}/postgres",
        "--command",
        f"CREATE DATABASE {database['POSTGRES_DB']} OWNER {database['POSTGRES_USER']}",
    )
    with stack.running("s3"), stack.running("nunatak"):
        stack.finish("bucket")
        assert "Created catalog lake" in stack.finish("setup")
        origin = stack.localized("nunatak", "http://127.0.0.1:8181")
        stack.finish("nunatak", json.loads(instruction("HEALTHCHECK").split("CMD")[1]), NUNATAK_URL=origin)

        catalog = load_catalog(
            "lake", uri=f"{origin}/api/catalog", warehouse="lake", credential="engine:demo-engine-secret"
        )
        catalog.create_namespace("shop")
        rows = pa.table({"id": [1, 2]})
        catalog.create_table("shop.orders", rows.schema).append(rows)

        stack.finish("bucket")
        assert stack.finish("setup") == "Nothing to change.\n"
        duckdb.execute(
            f"ATTACH 'lake' AS lake (TYPE iceberg, ENDPOINT '{origin}/api/catalog', "
            "CLIENT_ID 'engine', CLIENT_SECRET 'demo-engine-secret')"
        )
        duckdb.execute("INSERT INTO lake.shop.orders VALUES (3)")
        assert sorted(catalog.load_table("shop.orders").scan().to_arrow()["id"].to_pylist()) == [1, 2, 3]
