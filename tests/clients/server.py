"""Starts the real binary, and talks to its HTTP API."""

import os
import re
import subprocess
import time
import uuid

import requests


def wait_until(what, happened):
    deadline = time.monotonic() + 120
    while not (outcome := happened()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return outcome


def new_postgres_database():
    server, name = os.environ["NUNATAK_TEST_POSTGRES_URL"], f"test_{uuid.uuid4().hex}"
    psql = f"{os.environ['NUNATAK_TEST_POSTGRES_BIN']}/psql"
    subprocess.run(
        [psql, "--quiet", f"{server}/postgres", "--command", f"CREATE DATABASE {name}"], check=True
    )
    return f"{server}/{name}"


class Server:
    """A server in `folder`, with a catalog `default` whose tables are below `folder` too."""

    def __init__(self, folder, database="sqlite", **settings):
        self.folder = folder
        self.warehouse = folder / "nunatak-data" / "warehouse"
        self.log = folder / "server.log"
        settings = {"listen": "127.0.0.1:0"} | settings
        if database == "postgres":
            settings |= {"database_url": new_postgres_database(), "secret_key": "k" * 32}
        environment = {f"NUNATAK_{key.upper()}": str(value) for key, value in settings.items()}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [os.environ["NUNATAK_TEST_BINARY"], "serve"],
                cwd=folder,
                env=environment | {"AWS_EC2_METADATA_DISABLED": "true"},
                stdout=log,
                stderr=log,
            )
        try:
            self._await_banner()
            if database == "postgres":
                self.create_catalog("default", self.warehouse.as_uri())
        except BaseException:
            self.process.kill()
            raise

    def _await_banner(self):
        wait_until("the server is up", lambda: self.process.poll() is not None or "');\n" in self.output())
        assert self.process.poll() is None, self.output()
        self.uri = re.search(r"is serving (\S+)", self.output())[1]
        self.origin = self.uri.removesuffix("/api/catalog")
        self.credential = re.search(r"only this once: (\S+)", self.output())[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output())

    def output(self):
        return self.log.read_text()

    def token(self, credential=None):
        client_id, secret = (credential or self.credential).split(":")
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
        reply = requests.post(f"{self.uri}/v1/oauth/tokens", data=form)
        assert reply.ok, reply.text
        return reply.json()["access_token"]

    def manage(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token()}"}
        reply = requests.request(
            method, f"{self.origin}/api/management/v1/{path}", json=body, headers=headers
        )
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def create_catalog(self, name, base, **storage):
        """Creates a catalog that is fully open to root."""
        catalog = {
            "name": name,
            "properties": {"default-base-location": base},
            "storageConfigInfo": {"storageType": "FILE"} | storage,
        }
        self.manage("POST", "catalogs", {"catalog": catalog})
