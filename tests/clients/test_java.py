"""Runs the JUnit suites in tests/java against a server."""

import os
import subprocess
from xml.etree import ElementTree

import pytest
import upstreams

from server import Server

pytestmark = pytest.mark.java

# The kit has no setting for tables in the empty namespace, which the REST protocol cannot address.
NEED_THE_EMPTY_NAMESPACE = {
    "createAndDropEmptyNamespace",
    "namespacePropertiesOnEmptyNamespace",
    "listTablesInEmptyNamespace",
    "listNamespacesWithEmptyNamespace",
    "listViewsInEmptyNamespace",
}
# The kit's defaults switch these off, as they do when Iceberg runs it on that server.
OFF_FOR_THE_REFERENCE_SERVER = {
    "createTableInUniqueLocation",
    "testDropNamespaceWithNestedNamespace",
    "testListNestedNamespaces",
    "testNamespaceWithDot",
    "testNamespaceWithSlash",
    "testTableNameWithDot",
    "testTableNameWithSlash",
}


def run_junit(folder, classes, properties):
    """Returns the names of the tests that passed, and of those that skipped themselves."""
    command = ["java", "-classpath", os.environ["NUNATAK_TEST_CLASSPATH"], f"-Djava.io.tmpdir={folder}"]
    command += [f"-D{key}={value}" for key, value in properties.items()]
    command += [
        "org.junit.platform.console.ConsoleLauncher",
        "execute",
        "--disable-banner",
        "--details=summary",
    ]
    command += [f"--reports-dir={folder}/reports", *(f"--select-class={name}" for name in classes)]
    assert subprocess.run(command, cwd=folder).returncode == 0
    passed, skipped = [], []
    for report in (folder / "reports").glob("*.xml"):
        for case in ElementTree.parse(report).iter("testcase"):
            (passed if case.find("skipped") is None else skipped).append(case.get("name").split("(")[0])
    return passed, set(skipped)


def run_kit(server, folder, table_tests, **switches):
    properties = {"uri": server.uri, "warehouse": "kit", "credential": server.credential}
    properties |= {"io-impl": "org.apache.iceberg.hadoop.HadoopFileIO", "rck.local": "false"}
    properties |= {"rck.requires-namespace-create": "true", "rck.supports-serverside-retry": "true"}
    classes = [table_tests, "org.apache.iceberg.rest.RESTCompatibilityKitViewCatalogTests"]
    passed, skipped = run_junit(folder, classes, properties | switches)
    print(f"{len(passed)} of the kit's tests passed")
    assert len(passed) > 140
    return skipped


def test_the_rest_compatibility_kit_passes(tmp_path, database):
    # The kit asks for table locations under /tmp.
    with Server(tmp_path, database, allow_paths=f"/tmp,{tmp_path}") as server:
        server.create_catalog("kit", (tmp_path / "kit").as_uri(), allowedLocations=["/tmp", str(tmp_path)])
        skipped = run_kit(
            server, tmp_path, "nunatak.WholeKitCatalogTests", **{"rck.supports-names-with-dot": "true"}
        )
    assert skipped == NEED_THE_EMPTY_NAMESPACE


def test_the_kit_passes_through_the_proxy_to_the_reference_server(tmp_path):
    with upstreams.reference_rest(tmp_path) as uri, Server(tmp_path, allow_hosts="127.0.0.1") as server:
        server.create_catalog(
            "kit", server.warehouse.as_uri(), {"connectionType": "ICEBERG_REST", "uri": uri}
        )
        skipped = run_kit(server, tmp_path, "org.apache.iceberg.rest.RESTCompatibilityKitCatalogTests")
    assert skipped == NEED_THE_EMPTY_NAMESPACE | OFF_FOR_THE_REFERENCE_SERVER


def test_random_commits_agree_with_javas_builders(tmp_path):
    seeds = int(os.environ.get("NUNATAK_TEST_SEEDS", 100))
    with Server(tmp_path, database_url="memory") as server:
        properties = {"uri": server.uri, "warehouse": "default", "token": server.token(), "seeds": seeds}
        passed, skipped = run_junit(tmp_path, ["nunatak.AgreementWithJavaTests"], properties)
    assert (len(passed), skipped) == (2 * seeds, set())
