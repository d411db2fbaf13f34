"""schemathesis sends whatever our OpenAPI document allows, and much that it does not. Nothing may
crash.

The catalogs that it creates point at made-up addresses, so the run has a network namespace of its
own, with only loopback.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import TESTS
from support.payloads import SCHEMA
from support.replies import ok
from support.server import Server

# Path parameters are fixed to objects that exist, so that requests get further than a 404.
EXISTING = {"prefix": "default", "namespace": "ns", "table": "t", "view": "v", "generic-table": "g"}
EXISTING |= {"catalogName": "default", "principalName": "p", "principalRoleName": "p", "catalogRoleName": "p"}


@pytest.mark.root
def test_no_generated_request_gets_a_500(tmp_path):
    # This file runs again as a script in the new network namespace, where pytest does not set the path.
    command = ["unshare", "--net", sys.executable, __file__, tmp_path]
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, (run.stdout + run.stderr)[-6000:]
    print(run.stdout[-1500:])


def bring_loopback_up():
    set_flags = 0x8914
    up = 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def generate(server, *options):
    command = [
        Path(sys.executable).with_name("st"),
        "run",
        f"{server.origin}/openapi.json",
        "--no-color",
        "--seed=1",
    ]
    command += [
        "--checks=not_a_server_error",
        "--suppress-health-check=all",
        "--warnings=off",
        "--phases=fuzzing",
    ]
    command += [f"--max-examples={os.environ.get('NUNATAK_TEST_EXAMPLES', 10)}", "--generation-database=none"]
    command += ["--header", f"Authorization: Bearer {server.token()}", *options]
    subprocess.run(command, cwd=server.folder, env={"HOME": server.folder}, check=True)


def main(folder):
    bring_loopback_up()
    fixed = "".join(f'"path.{name}" = "{value}"\n' for name, value in EXISTING.items())
    (folder / "schemathesis.toml").write_text(f"[parameters]\n{fixed}")
    with Server(folder, log_level="error") as server:
        server.create_tables("default", t=None)
        server.create_user("default", "p")
        api = server.api("default")
        version = {"version-id": 1, "timestamp-ms": 1, "schema-id": 0, "summary": {}}
        version |= {"default-namespace": [], "representations": [{"type": "sql", "dialect": "d", "sql": "s"}]}
        ok(api("POST", "namespaces/ns/views", {"name": "v", "schema": SCHEMA, "view-version": version}))
        ok(api("POST", "namespaces/ns/generic-tables", {"name": "g", "format": "csv"}))
        generate(server, "--exclude-method=DELETE")
        generate(server, "--include-method=DELETE")
        assert "panicked" not in server.output()
        route = "/api/catalog/v1/{prefix}/namespaces/{namespace}/tables/{table}"
        served = server.metric(f'nunatak_http_requests_total{{method="POST",route="{route}",status="200"')
        assert served > 0, "no generated commit was accepted, so none went far"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
