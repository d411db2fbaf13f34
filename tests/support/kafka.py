"""Runs a real Kafka broker, and a Kafka Connect worker that has Iceberg's sink as a plugin."""

import contextlib
import dataclasses
import json
import subprocess
import uuid
from pathlib import Path

import requests

from support.engines import keyless_environment
from support.processes import free_port, running, wait_until
from support.replies import ok
from support.servers.upstreams import jars, java, process_options


def kafka_command(folder, main_class, *arguments):
    return [*java(folder, [jars("kafka") / "*"], {"user.home": folder}), main_class, *arguments]


def write_settings(folder, settings):
    file = folder / "settings.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return file


@dataclasses.dataclass
class Broker:
    folder: Path
    address: str

    def send(self, topic, *records):
        """Sends each record as JSON. The broker creates the topic if it is missing."""
        arguments = ["--bootstrap-server", self.address, "--topic", topic]
        command = kafka_command(self.folder, "org.apache.kafka.tools.ConsoleProducer", *arguments)
        lines = "".join(json.dumps(record) + "\n" for record in records)
        with process_options(self.folder, {}) as options:
            subprocess.run(command, input=lines, text=True, check=True, **options)


@contextlib.contextmanager
def broker(folder):
    """Yields a cluster of one node, which is its own controller."""
    port = free_port()
    address = f"127.0.0.1:{port}"
    controller = f"127.0.0.1:{free_port()}"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": folder / "data",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }
    file = write_settings(folder, settings)
    formatting = ["format", "--cluster-id", uuid.uuid4().hex[:22], "--config", file]
    with process_options(folder, {}) as options:
        subprocess.run(kafka_command(folder, "kafka.tools.StorageTool", *formatting), check=True, **options)
        with running(kafka_command(folder, "kafka.Kafka", file), port, **options):
            yield Broker(folder, address)


@dataclasses.dataclass
class Worker:
    url: str

    @contextlib.contextmanager
    def running_connector(self, connector):
        """Runs the connector that this JSON object describes until the block ends."""
        ok(requests.post(f"{self.url}/connectors", json=connector))
        try:
            yield
        finally:
            ok(requests.delete(f"{self.url}/connectors/{connector['name']}"))

    def failures(self):
        """The stack traces of the connectors and tasks that have failed."""
        connectors = ok(requests.get(f"{self.url}/connectors?expand=status"))
        statuses = [connector["status"] for connector in connectors.values()]
        parts = [part for status in statuses for part in [status["connector"], *status["tasks"]]]
        return [part["trace"] for part in parts if part["state"] == "FAILED"]


@contextlib.contextmanager
def connect_worker(folder, broker, more_settings):
    """Yields a worker in distributed mode. It has no way to find storage keys of its own."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    (folder / "plugins").mkdir()
    (folder / "plugins" / "iceberg").symlink_to(jars("kafka-sink"))
    settings = {
        "bootstrap.servers": broker.address,
        "listeners": url,
        "group.id": "workers",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.storage.StringConverter",
        "plugin.path": folder / "plugins",
        # The default also searches every class in the plugin's jars, which is slow.
        "plugin.discovery": "service_load",
        "offset.storage.partitions": 1,
        "status.storage.partitions": 1,
    }
    for kind in ("config", "offset", "status"):
        settings |= {f"{kind}.storage.topic": f"connect-{kind}", f"{kind}.storage.replication.factor": 1}
    file = write_settings(folder, settings | more_settings)
    command = kafka_command(folder, "org.apache.kafka.connect.cli.ConnectDistributed", file)
    with (
        process_options(folder, {}) as options,
        running(command, port, **options | {"env": keyless_environment(folder)}),
    ):
        wait_until("the worker is ready", lambda: requests.get(f"{url}/health").ok)
        yield Worker(url)
