"""Runs Nunatak's command line, or Apache Polaris's, against a test server."""

import json
import os
import shlex
import subprocess


def run_polaris_cli(server, command, credential=None):
    """Runs `polaris`, requires it to succeed, and returns the JSON values that it printed."""
    client_id, secret = (credential or server.credential).split(":")
    login = ["--base-url", server.origin, "--client-id", client_id, "--client-secret", secret]
    environment = os.environ | {"HOME": str(server.folder)}
    done = subprocess.run(
        ["polaris", *login, *shlex.split(command)], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def run_command(server, *arguments, status=0):
    """Runs `nunatak` as root, requires this exit status, and returns the output with any errors."""
    process = server.command(*arguments)
    output = process.communicate()[0]
    assert process.returncode == status, output
    return output


def nunatak(server, line, status=0, **variables):
    """Runs a command line, and returns its output. If `status` is not 0, its errors are included."""
    environment = {"NUNATAK_URL": server.origin, "NUNATAK_CREDENTIAL": server.credential} | variables
    done = subprocess.run(
        [os.environ["NUNATAK_TEST_BINARY"], *shlex.split(line)], env=environment, capture_output=True
    )
    assert done.returncode == status, done
    return (done.stdout + (done.stderr if status else b"")).decode()


def words(output):
    """The words of each line."""
    return [line.split() for line in output.splitlines()]
