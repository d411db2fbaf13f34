"""The alerts, the dashboard and the traces, with a real Prometheus."""

import json
import os
import re
import shutil
import signal
import subprocess
import tomllib

import pytest
import requests
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import manual
from support.jobs import run_job
from support.paths import DOCS, REPOSITORY, TESTS
from support.payloads import set_property
from support.processes import free_port, running, wait_until
from support.replies import ok
from support.server import Server
from support.servers.postgres import Postgres
from support.stand_ins.http import stand_in
from support.tables import files_of, new_table, rows, table_with_history

MONITORING = REPOSITORY / "deploy" / "helm" / "nunatak" / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
RULE_TESTS = TESTS / "operations" / "alert_cases.yml"
TABLE = "namespaces/ns/tables/t"


@pytest.mark.prometheus
def test_every_alert_fires_when_it_should_and_is_in_the_manual():
    done = subprocess.run(["promtool", "test", "rules", RULE_TESTS], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    checks = [
        check for test in yaml.safe_load(RULE_TESTS.read_text())["tests"] for check in test["alert_rule_test"]
    ]
    names = {rule["alert"] for rule in RULES}
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == names
    assert {check["alertname"] for check in checks if not check.get("exp_alerts")} == names
    assert set(re.findall(r"`(Nunatak\w+)`", (DOCS / "monitoring.md").read_text())) == names


class Prometheus:
    def __init__(self, port):
        self.api = f"http://127.0.0.1:{port}/api/v1"

    def query(self, expression):
        reply = requests.get(f"{self.api}/query", {"query": expression})
        # It answers 503 until it has started.
        assert reply.status_code in (200, 503), (expression, reply.text)
        return reply.json()["data"]["result"] if reply.ok else []

    def alerts(self):
        return {(each["metric"]["alertname"], each["metric"]["alertstate"]) for each in self.query("ALERTS")}


def set_up_by_the_manual(stack, folder, database_url):
    """Follows the steps for plain hosts, with ports in place of the hosts."""
    secrets, settings, scraping = manual.blocks("operations.md", "Two replicas on plain hosts")
    subprocess.run(["bash", "-ec", f"DATABASE_URL={database_url}\n{secrets}"], cwd=folder, check=True)
    servers = []
    for host in ("first", "second"):
        shutil.copytree(folder / "secrets", folder / host / "secrets")
        metrics = f"127.0.0.1:{free_port()}"
        (folder / host / "nunatak.toml").write_text(settings.replace("0.0.0.0:9181", metrics))
        scraping = scraping.replace(f"{host}.example.com:9181", metrics)
        credential = (folder / tomllib.loads(settings)["root_credential_file"]).read_text().strip()
        server = Server(
            folder / host, credential=credential, config="nunatak.toml", allow_paths=folder / "lake"
        )
        servers.append(stack.enter_context(server))
    shutil.copy(MONITORING / "alerts.yml", folder)
    quickly = "global: { scrape_interval: 1s, evaluation_interval: 1s }\n"
    (folder / "prometheus.yml").write_text(quickly + scraping)
    port = free_port()
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    stack.enter_context(running([*command, f"--web.listen-address=127.0.0.1:{port}"], port, cwd=folder))
    return servers, Prometheus(port)


@pytest.mark.prometheus
@pytest.mark.postgres
def test_two_replicas_fill_the_dashboard_and_a_failed_job_fires_an_alert(stack, tmp_path):
    postgres = Postgres(stack)
    (first, second), prometheus = set_up_by_the_manual(stack, tmp_path, postgres.url)
    lake = (tmp_path / "lake").as_uri()
    first.create_catalog("default", f"{lake}/own")
    first.create_catalog("hadoop", f"{lake}/hadoop", {"connectionType": "HADOOP"})
    ok(second.api("hadoop")("GET", "namespaces"))
    table = table_with_history(first)
    assert run_job(second, {"operation": "expire-snapshots"})["state"] == "finished"
    wait_until("both are scraped", lambda: len(prometheus.query("nunatak_database_up == 1")) == 2)
    wait_until("no alert is left", lambda: not prometheus.alerts())

    for manifest in files_of(table, "*.avro"):
        manifest.unlink()
    assert run_job(first, {"operation": "rewrite-manifests"})["state"] == "failed"
    wait_until("the alert fires", lambda: ("NunatakJobFailed", "firing") in prometheus.alerts())
    second.manage("GET", "catalogs/default/health")
    wait_until("the table counts", lambda: ("NunatakTablesUnhealthy", "pending") in prometheus.alerts())

    ok(second.api("default")("POST", TABLE, set_property("k")))
    ok(second.api("default")("GET", TABLE))
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for query in queries:
        filled_in = query.replace("$job", "nunatak").replace("$__rate_interval", "5m")
        wait_until(f"there is data for {query}", lambda query=filled_in: prometheus.query(query))
    # A rule on a misspelled metric would never fire.
    for name in set(re.findall(r"nunatak_\w+", " ".join(rule["expr"] for rule in RULES))):
        assert prometheus.query(name), name
    (resident, _) = prometheus.query("nunatak_memory_resident_bytes")
    assert 10e6 < float(resident["value"][1]) < 1e9

    postgres.stop(signal.SIGQUIT)
    wait_until("the outage shows", lambda: ("NunatakDatabaseDown", "pending") in prometheus.alerts())


@pytest.mark.postgres
def test_the_metrics_port_answers_while_the_server_waits_for_its_database(tmp_path):
    port = free_port()
    variables = {
        "NUNATAK_LISTEN": "127.0.0.1:0",
        "NUNATAK_METRICS_LISTEN": f"127.0.0.1:{port}",
        "NUNATAK_DATABASE_URL": "postgres://nunatak@127.0.0.1:1/none",
        "NUNATAK_SECRET_KEY": "k" * 32,
    }
    with running([os.environ["NUNATAK_TEST_BINARY"], "serve"], port, cwd=tmp_path, env=variables):
        assert "\nnunatak_database_up 0\n" in requests.get(f"http://127.0.0.1:{port}/metrics").text
        assert requests.get(f"http://127.0.0.1:{port}/api/catalog/v1/config").status_code == 404
        probes = [requests.get(f"http://127.0.0.1:{port}/health/{probe}") for probe in ("live", "ready")]
        assert [probe.status_code for probe in probes] == [200, 503]


def attributes(owner):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in owner.attributes}


@pytest.mark.parametrize("variable", ["NUNATAK_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"])
def test_requests_and_jobs_are_traced_without_names(tmp_path, variable):
    bodies = []

    def collect(request, body):
        bodies.append((request.path, request.headers["X-Key"], body))
        return 200, {}, b""

    trace, parent = "ab" * 16, "cd" * 8
    with stand_in(collect) as address:
        variables = {variable: address, "OTEL_EXPORTER_OTLP_HEADERS": "X-Key=k"}
        with Server(tmp_path, variables=variables, log_format="json") as server:
            new_table(server, name="private.private").append(rows(1))
            headers = {"traceparent": f"00-{trace}-{parent}-01", "X-Request-ID": "job-7"}
            ok(
                server.api("default")(
                    "POST", "namespaces/private/tables/private", set_property("k"), **headers
                )
            )
            run_job(server, {"operation": "expire-snapshots"}, "default", "private.private")
            # A stop sends what is left.
            server.process.terminate()
            assert server.process.wait() == 0
            lines = [json.loads(line) for line in server.output().splitlines() if line.startswith("{")]

    assert {(path, key) for path, key, _ in bodies} == {("/v1/traces", "k")}
    assert not any(b"private" in body for _, _, body in bodies)
    batches = [
        each for _, _, body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    assert {attributes(batch.resource)["service.name"] for batch in batches} == {"nunatak"}
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]

    (request,) = (span for span in spans if span.parent_span_id.hex() == parent)
    assert request.trace_id.hex() == trace and request.kind == request.SPAN_KIND_SERVER
    assert request.name == "POST /api/catalog/v1/{prefix}/namespaces/{namespace}/tables/{table}"
    assert attributes(request).items() >= {"request_id": "job-7", "http.response.status_code": 200}.items()
    inside = {span.name for span in spans if span.parent_span_id == request.span_id}
    assert inside >= {"database lookup", "storage write", "database transaction"}
    roots = {span.name.split()[0] for span in spans if not span.parent_span_id}
    assert roots == {"GET", "POST", "job"}
    # The log is as it is without traces.
    assert {"name": "request", "request_id": "job-7"} in [line.get("span") for line in lines]


def test_a_collector_that_is_down_is_logged_and_holds_up_nothing(tmp_path):
    with Server(tmp_path, otlp_endpoint="http://127.0.0.1:1") as server:
        server.create_tables("default", t=None)
        wait_until("it is logged", lambda: "does not take traces" in server.output())
        ok(server.api("default")("GET", TABLE))


def test_another_programs_collector_is_a_warning(tmp_path):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:1/?key=hush",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
    }
    with Server(tmp_path, variables=variables) as server:
        assert "must be an HTTP URL" in server.log.read_text()
        assert "hush" not in server.log.read_text()
