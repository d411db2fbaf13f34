"""Iceberg's Java library 1.6 on PostgreSQL and MinIO, with Spark's settings and a writer's login.

That release predates `storage-credentials`, `signer.endpoint`, `remote-signing-config` and the list of
endpoints, so it depends on what the server still sends for old clients.
"""

import subprocess

import pytest

from support import engines
from support.servers.upstreams import SOURCES, jars, java
from support.tables import ARROW_SCHEMA, ids_in, rows

pytestmark = [pytest.mark.java, pytest.mark.postgres, pytest.mark.s3]
SIGN_ROUTE = "/api/catalog/v1/{prefix}/namespaces/{namespace}/tables/{table}/sign"
SIGNATURES = f'nunatak_http_requests_total{{method="POST",route="{SIGN_ROUTE}",status="200"'


def copy_table(folder, login, signing, source, copy):
    """Runs tests/java/servers/old-client.java, and returns the lines that it prints."""
    prefix = f"spark.sql.catalog.{login.name}."
    settings = engines.spark_settings(login, signing).items()
    command = [*java(folder, [jars("old-client") / "*"], {"user.home": folder}), SOURCES / "old-client.java"]
    command += [source, copy]
    command += [f"{key.removeprefix(prefix)}={value}" for key, value in settings if key.startswith(prefix)]
    done = subprocess.run(command, env=engines.keyless_environment(folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("access", ["vended", "signed"])
def test_it_reads_creates_and_writes(lake, access, tmp_path):
    catalog = engines.pyiceberg_catalog(lake)
    catalog.create_namespace(access)
    catalog.create_table(f"{access}.source", ARROW_SCHEMA).append(rows(1, 2))
    writer = lake.as_person_with("writer", access)
    signatures_before = lake.server.metric(SIGNATURES)

    # This release writes the space as a plus sign in a path.
    copy = f"{access}.old copy"
    release, *ids = copy_table(tmp_path, writer, access == "signed", f"{access}.source", copy)

    assert release == "1.6.0"
    assert sorted(map(int, ids)) == ids_in(catalog.load_table(copy)) == [1, 1, 2, 2]
    has_asked_for_signatures = lake.server.metric(SIGNATURES) > signatures_before
    assert has_asked_for_signatures == (access == "signed")
