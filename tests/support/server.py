"""Starts the real Nunatak binary, and talks to its HTTP API.

`NUNATAK_TEST_BINARY` names the binary. Each `Server` is a process of its own that works in a folder
of its own, and it inherits no environment variables. Its address and its root credential are read
from the banner that it prints, as a user would read them.

`Server.api` calls the Iceberg routes and returns the raw reply. `Server.manage` calls the
management API and requires success. The other methods are shortcuts for setting up catalogs, roles
and tables.
"""

import os
import re
import subprocess

import requests

from support.payloads import catalog_body
from support.processes import wait_until
from support.servers.postgres import new_postgres_database


class Server:
    """A server in `folder`, with a catalog `default` whose tables are below `folder` too.

    Each of `settings` becomes a `NUNATAK_*` variable, and `variables` are passed as they are.
    `credential` is root's, if neither the settings nor the banner tell it.
    `launcher` is the start of a command that ends by replacing itself with the server.
    Leaving the `with` block kills the process and prints its log, which pytest shows if the test
    failed.
    """

    def __init__(self, folder, database="sqlite", variables=None, launcher=(), credential=None, **settings):
        self.folder = folder
        self.credential = credential or settings.get("root_credential")
        self.warehouse = folder / "nunatak-data" / "warehouse"
        self.log = folder / "server.log"
        settings = {"listen": "127.0.0.1:0"} | settings
        if database == "postgres":
            settings |= {"database_url": new_postgres_database(), "secret_key": "k" * 32}
        self.database_url = settings.get("database_url", "")
        environment = {f"NUNATAK_{key.upper()}": str(value) for key, value in settings.items()}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*launcher, os.environ["NUNATAK_TEST_BINARY"], "serve"],
                cwd=folder,
                env=environment | (variables or {}) | {"AWS_EC2_METADATA_DISABLED": "true"},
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
        # The banner ends with a DuckDB statement, and so with these characters.
        wait_until("the server is up", lambda: self.process.poll() is not None or "');\n" in self.output())
        assert self.process.poll() is None, self.output()
        self.uri = re.search(r"is serving (\S+)", self.output())[1]
        self.origin = self.uri.removesuffix("/api/catalog")
        self.credential = self.credential or re.search(r"only this once: (\S+)", self.output())[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output())

    def output(self):
        return self.log.read_text()

    def token(self, credential=None):
        """Logs in with `ID:SECRET`, by default as root, and returns the access token."""
        client_id, secret = (credential or self.credential).split(":")
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
        reply = requests.post(f"{self.uri}/v1/oauth/tokens", data=form)
        assert reply.ok, reply.text
        return reply.json()["access_token"]

    def try_to_manage(self, method, path, body=None, credential=None):
        """Calls the management API, and returns the reply even if it is an error."""
        headers = {"Authorization": f"Bearer {self.token(credential)}"}
        return requests.request(method, f"{self.origin}/api/management/v1/{path}", json=body, headers=headers)

    def metric(self, series):
        """The sum of the series in `/metrics` that start with `series`."""
        lines = requests.get(f"{self.origin}/metrics").text.splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(series))

    def config(self, catalog):
        headers = {"Authorization": f"Bearer {self.token()}"}
        return requests.get(f"{self.uri}/v1/config", {"warehouse": catalog}, headers=headers)

    def manage(self, method, path, body=None):
        """Calls the management API as root, requires success, and returns the JSON body."""
        reply = self.try_to_manage(method, path, body)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def api(self, catalog, credential=None):
        """A function that makes requests to a catalog's Iceberg routes."""
        token = self.token(credential)

        def call(method, path, body=None, delegation="", **headers):
            headers |= {"Authorization": f"Bearer {token}", "X-Iceberg-Access-Delegation": delegation}
            root = f"{self.uri}/polaris" if "/generic-tables" in path or "policies" in path else self.uri
            return requests.request(method, f"{root}/v1/{catalog}/{path}", json=body, headers=headers)

        return call

    def command(self, *arguments):
        """Starts a subcommand as root. Its output, errors included, is in `stdout`."""
        return subprocess.Popen(
            [os.environ["NUNATAK_TEST_BINARY"], *arguments],
            env={"NUNATAK_URL": self.origin, "NUNATAK_CREDENTIAL": self.credential},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def hold_no_drops(self, catalog):
        """Sets the catalog's hold on dropped tables to zero, so that a purge starts at once."""
        properties = self.manage("GET", f"catalogs/{catalog}")["properties"] | {"nunatak.drop-hold": "0"}
        self.manage("PUT", f"catalogs/{catalog}", {"properties": properties})

    def create_tables(self, catalog, **locations):
        """Creates the namespace `ns`, and in it tables by name and location."""
        api = self.api(catalog)
        api("POST", "namespaces", {"namespace": ["ns"]})
        for name, location in locations.items():
            reply = api(
                "POST", "namespaces/ns/tables", {"name": name, "location": location, "schema": {"fields": []}}
            )
            assert reply.ok, reply.text

    def check(self, catalog, what):
        """Runs the catalog's `storage` or `connection` check, and returns its steps by name."""
        return {
            step["step"]: step for step in self.manage("POST", f"catalogs/{catalog}/{what}-check")["steps"]
        }

    def check_storage(self, catalog):
        return self.check(catalog, "storage")

    def create_catalog(self, name, base, connection=None, **storage):
        """Creates a catalog that is fully open to root. With a connection, it is external."""
        self.manage("POST", "catalogs", {"catalog": catalog_body(name, base, connection, **storage)})
        self.grant(name, "catalog_admin", "CATALOG_MANAGE_CONTENT")

    def grant(self, catalog, role, privilege, table=None):
        """Grants on the catalog, or on a table named `namespace.table`."""
        target = {"type": "catalog"}
        if table:
            namespace, name = table.split(".")
            target = {"type": "table", "namespace": [namespace], "tableName": name}
        self.manage(
            "PUT",
            f"catalogs/{catalog}/catalog-roles/{role}/grants",
            {"grant": target | {"privilege": privilege}},
        )

    def create_role(self, catalog, name, federated=False):
        """Creates a principal role that holds a catalog role of the same name."""
        self.manage("POST", "principal-roles", {"principalRole": {"name": name, "federated": federated}})
        self.manage("POST", f"catalogs/{catalog}/catalog-roles", {"catalogRole": {"name": name}})
        self.manage("PUT", f"principal-roles/{name}/catalog-roles/{catalog}", {"catalogRole": {"name": name}})

    def create_user(self, catalog, name, *privileges, table=None):
        """Returns the credential of a new principal with these privileges."""
        created = self.manage("POST", "principals", {"principal": {"name": name}})["credentials"]
        self.create_role(catalog, name)
        self.manage("PUT", f"principals/{name}/principal-roles", {"principalRole": {"name": name}})
        for privilege in privileges:
            self.grant(catalog, name, privilege, table)
        return f"{created['clientId']}:{created['clientSecret']}"
