"""Runs the JUnit suites in tests/java against a server."""

import contextlib
import itertools
import os
import subprocess
from xml.etree import ElementTree

import pytest
from pyiceberg.catalog import load_catalog

from support import specification
from support.server import Server
from support.servers import upstreams

pytestmark = pytest.mark.java

# The kit has no setting for tables in the empty namespace, which the REST protocol cannot address.
NEED_THE_EMPTY_NAMESPACE = {
    "createAndDropEmptyNamespace",
    "namespacePropertiesOnEmptyNamespace",
    "listTablesInEmptyNamespace",
    "listNamespacesWithEmptyNamespace",
    "listViewsInEmptyNamespace",
}
# The kit's defaults switch these tests off, as they do when Iceberg runs the kit on its reference
# server.
OFF_FOR_THE_REFERENCE_SERVER = {
    "createTableInUniqueLocation",
    "testDropNamespaceWithNestedNamespace",
    "testListNestedNamespaces",
    "testNamespaceWithDot",
    "testNamespaceWithSlash",
    "testTableNameWithDot",
    "testTableNameWithSlash",
}


def run_junit(folder, classes, properties, relay=specification.watching):
    """Returns the names of the tests that passed, and of those that skipped themselves."""
    command = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-classpath",
        os.environ["NUNATAK_TEST_CLASSPATH"],
        f"-Djava.io.tmpdir={folder}",
    ]
    with relay(properties["uri"]) as uri:
        command += [f"-D{key}={value}" for key, value in (properties | {"uri": uri}).items()]
        command += [
            "org.junit.platform.console.ConsoleLauncher",
            "execute",
            "--disable-banner",
            "--details=summary",
        ]
        command += [f"--reports-dir={folder}/reports", *(f"--select-class={name}" for name in classes)]
        assert subprocess.run(command, cwd=folder).returncode == 0
    passed = []
    skipped = []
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
        skipped = run_kit(server, tmp_path, "nunatak.KitCatalogTests")
    assert skipped == NEED_THE_EMPTY_NAMESPACE | OFF_FOR_THE_REFERENCE_SERVER


def test_random_commits_agree_with_javas_builders(tmp_path):
    seeds = int(os.environ.get("NUNATAK_TEST_SEEDS", 100))
    with Server(tmp_path, database_url="memory") as server:
        properties = {"uri": server.uri, "warehouse": "default", "token": server.token(), "seeds": seeds}
        # This suite commits snapshots without a summary, which Java accepts and the specification
        # does not. Its replies are therefore not validated.
        classes = ["nunatak.AgreementWithJavaTests"]
        passed, skipped = run_junit(tmp_path, classes, properties, relay=contextlib.nullcontext)
    assert (len(passed), skipped) == (2 * seeds, set())


def test_random_scans_are_planned_as_java_plans_them_and_give_both_clients_the_same_rows(tmp_path):
    seeds = int(os.environ.get("NUNATAK_TEST_SEEDS", 16))
    with Server(tmp_path, database_url="memory", log_level="warn") as server:
        properties = {"uri": server.uri, "token": server.token(), "seeds": seeds}
        passed, skipped = run_junit(tmp_path, ["nunatak.PlanningAgreementTests"], properties)
        assert (len(passed), skipped) == (seeds, set())

        own, served = (
            load_catalog(mode, uri=server.uri, token=server.token(), **{"scan-planning-mode": mode})
            for mode in ("client", "server")
        )
        with_deletes = 0
        # Every fourth table has no equality deletes, which PyIceberg cannot read.
        for name, condition in itertools.product(
            range(0, seeds, 4), ["true", "id >= 9", "not (id in (0, 1))"]
        ):
            scans = [
                catalog.load_table(f"random.t{name}").scan(condition, ("id", "nans"))
                for catalog in (own, served)
            ]
            expected, found = (sorted(map(str, scan.to_arrow().to_pylist())) for scan in scans)
            assert found == expected and scans[1].count() == len(expected)
            with_deletes += any(task.delete_files for task in scans[1].plan_files())
        assert with_deletes


def test_maintenance_of_random_tables_leaves_what_java_would(tmp_path):
    seeds = int(os.environ.get("NUNATAK_TEST_SEEDS", 8))
    with Server(tmp_path, log_level="warn") as server:
        properties = {"uri": server.uri, "token": server.token(), "seeds": seeds}
        passed, skipped = run_junit(
            tmp_path, ["nunatak.MaintenanceAgreementTests", "nunatak.RewriteAgreementTests"], properties
        )
    assert (len(passed), skipped) == (2 * seeds, set())


def test_merged_appends_give_the_table_that_javas_retries_would(tmp_path):
    seeds = int(os.environ.get("NUNATAK_TEST_SEEDS", 6))
    with Server(tmp_path, database_url="memory", log_level="warn") as server:
        properties = {"uri": server.uri, "token": server.token(), "seeds": seeds}
        passed, skipped = run_junit(
            tmp_path, ["nunatak.MergeAgreementTests"], properties, contextlib.nullcontext
        )
    assert (len(passed), skipped) == (seeds, set())
