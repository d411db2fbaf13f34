"""The Helm chart, on a real API server with real controllers. Podman runs the pods."""

import base64
import json
import os
import subprocess

import pytest
import requests
import trustme
import yaml

from support import images, manual
from support.containers import container_host
from support.paths import REPOSITORY
from support.servers.kubernetes import kubernetes
from support.stand_ins.kubelet import HOST, Kubelet, port_of

pytestmark = pytest.mark.kubernetes
CHART = REPOSITORY / "deploy" / "helm" / "nunatak"
IMAGE = "registry.example.com/data/nunatak:0.1.0"
ADDRESSES, _, SECRETS, DECLARATIONS, VALUES, INSTALL, _ = manual.blocks(
    "operations.md", "Two replicas on Kubernetes"
)
LOGINS, TOKEN_VOLUME = map(yaml.safe_load, manual.blocks("kubernetes.md", "Logins with service accounts"))


def helm(*arguments):
    variables = {"PATH": os.environ["NUNATAK_TEST_KUBERNETES"], "KUBECONFIG": "/dev/null"}
    return subprocess.run(["helm", *arguments], env=variables, capture_output=True, text=True)


def test_the_chart_passes_lint_and_names_a_bad_value():
    assert helm("lint", "--strict", CHART).returncode == 0
    for values, cause in (
        ("replicaCount=3", "replicaCount"),
        ("workers.jobs=compaction", "/workers/jobs"),
        ("settings.secret_key=k", "secret_key"),
        ("secrets.secretKey.name=", "/secrets/secretKey/name"),
        ("ingress.enabled=true", "needs ingress.host"),
        ("serviceAccountLogins.enabled=true,secrets.oidcProviders.name=s", "must hold all providers"),
    ):
        done = helm("template", CHART, "--set", values)
        assert done.returncode == 1 and cause in done.stderr, done.stderr


def test_a_setting_that_is_null_is_left_out():
    for values in ("settings=null", "settings.cache_size=null"):
        done = helm("template", CHART, "--set", values)
        assert done.returncode == 0 and "cache_size" not in done.stdout, done.stderr


def operators_kind(kind):
    """A stand-in for one of the Prometheus Operator's definitions, which takes any content."""
    plural = f"{kind.lower()}s"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
        },
    }


@pytest.fixture
def kubelet(tmp_path):
    """A cluster that has the image, and a database at the manual's address."""
    with container_host() as podman, kubernetes(tmp_path) as cluster:
        images.add_base_images(podman)
        podman("build", "--pull=never", "--format=docker", f"--tag={IMAGE}", REPOSITORY)
        settings = ["POSTGRES_USER=nunatak", "POSTGRES_DB=nunatak", "POSTGRES_PASSWORD=PASSWORD"]
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / "database-ca.pem")
        issued = authority.issue_cert("db.example.com").private_key_and_cert_chain_pem
        settings.append(f"KEY_AND_CERTIFICATE={issued.bytes().decode()}")
        options = ["--detach", "--name=postgres", "--network=host", *(f"--env={each}" for each in settings)]
        podman("run", *options, images.add_postgres(podman))
        for kind in ("PodMonitor", "PrometheusRule"):
            cluster.create(operators_kind(kind))
        (tmp_path / "deploy").symlink_to(REPOSITORY / "deploy")
        yield Kubelet(cluster, podman, {"db.example.com": HOST})


def pods_of(kubelet, component):
    selector = f"--selector=app.kubernetes.io/component={component}"
    return kubelet.cluster.get("pods", "--namespace=nunatak", selector)["items"]


def origin(pod, port="http"):
    return f"http://{pod['status']['podIP']}:{port_of(pod, port)}"


def check_installation(kubelet):
    cluster = kubelet.cluster
    first, second = pods_of(kubelet, "server")
    (hook,) = pods_of(kubelet, "apply")
    assert "Created catalog lake" in kubelet.podman.logs(hook["metadata"]["name"])

    secret = base64.b64decode(cluster.get("secret", "lake", "--namespace=nunatak")["data"]["ENGINE_SECRET"])
    login = {"data": {"grant_type": "client_credentials"}, "auth": ("engine", secret)}
    token = requests.post(f"{origin(first)}/api/catalog/v1/oauth/tokens", **login).json()["access_token"]
    as_engine = {"headers": {"Authorization": f"Bearer {token}"}}
    path = "/api/catalog/v1/lake/namespaces"
    assert requests.post(origin(second) + path, json={"namespace": ["shop"]}, **as_engine).ok
    assert requests.get(origin(first) + path, **as_engine).json()["namespaces"] == [["shop"]]

    monitor = cluster.get("podmonitor", "nunatak", "--namespace=nunatak")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= first["metadata"]["labels"].items()
    scraped = origin(first, monitor["podMetricsEndpoints"][0]["port"])
    assert "nunatak_database_up 1" in requests.get(f"{scraped}/metrics").text
    assert requests.get(f"{origin(first)}/metrics").status_code == 404
    rules = cluster.get("prometheusrule", "nunatak", "--namespace=nunatak")
    job = monitor["podMetricsEndpoints"][0]["relabelings"][0]["replacement"]
    expected = yaml.safe_load((CHART / "monitoring" / "alerts.yml").read_text())
    expected["groups"][0]["rules"][0]["expr"] = f'absent(nunatak_build_info{{job="{job}"}})'
    assert rules["spec"] == expected
    assert rules["metadata"]["labels"]["release"] == "kube-prometheus-stack"
    dashboard = cluster.get("configmap", "nunatak-dashboard", "--namespace=nunatak")["data"]["nunatak.json"]
    assert json.loads(dashboard) == json.loads((CHART / "monitoring" / "dashboard.json").read_text())

    account = cluster.get("serviceaccount", first["spec"]["serviceAccountName"], "--namespace=nunatak")
    assert "eks.amazonaws.com/role-arn" in account["metadata"]["annotations"]
    budget = cluster.get("poddisruptionbudget", "nunatak", "--namespace=nunatak")["status"]
    assert (budget["expectedPods"], budget["disruptionsAllowed"]) == (2, 1)


def create_certificate(cluster):
    authority = trustme.CA()
    issued = authority.issue_cert("nunatak.nunatak.svc")
    files = {
        "ca.crt": authority.cert_pem,
        "tls.crt": issued.cert_chain_pems[0],
        "tls.key": issued.private_key_pem,
    }
    content = {name: pem.bytes().decode() for name, pem in files.items()}
    for namespace in ("nunatak", "etl"):
        metadata = {"name": "tls", "namespace": namespace}
        cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": content})


def run_client(kubelet, name, account, token_file):
    """Runs `nunatak ls lake` in a pod of the namespace `etl`, and returns its output."""
    (template, *_) = pods_of(kubelet, "server")
    variables = {
        "NUNATAK_URL": "https://nunatak.nunatak.svc:8181",
        "NUNATAK_TOKEN_FILE": token_file,
        "SSL_CERT_FILE": "/tls/ca.crt",
    }
    container = {
        "name": "client",
        "image": IMAGE,
        "args": ["ls", "lake"],
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "securityContext": template["spec"]["containers"][0]["securityContext"],
        "volumeMounts": [
            {"name": "nunatak", "mountPath": "/var/run/secrets/nunatak"},
            {"name": "tls", "mountPath": "/tls"},
        ],
    }
    specification = {
        "serviceAccountName": account,
        "restartPolicy": "Never",
        "securityContext": template["spec"]["securityContext"],
        "containers": [container],
        "volumes": [*TOKEN_VOLUME["volumes"], {"name": "tls", "secret": {"secretName": "tls"}}],
    }
    metadata = {"name": name, "namespace": "etl"}
    kubelet.cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": specification})
    kubelet.sync()
    kubelet.podman("wait", name)
    return kubelet.podman.logs(name)


@pytest.mark.containers
def test_the_manual_leads_to_two_replicas_and_an_upgrade_switches_on_the_rest(kubelet, tmp_path):
    cluster = kubelet.cluster
    (tmp_path / "lake.toml").write_text(DECLARATIONS)
    (tmp_path / "values.yaml").write_text(VALUES)
    assert "Warning" not in kubelet.run_during(ADDRESSES + SECRETS + INSTALL, cwd=tmp_path)
    check_installation(kubelet)

    cluster.kubectl("create", "namespace", "etl")
    cluster.kubectl("create", "serviceaccount", "spark", "--namespace=etl")
    create_certificate(cluster)
    values = yaml.safe_load(VALUES) | LOGINS
    values["declarations"]["prune"] = True
    values["tls"] = {"secret": "tls"}
    values["workers"] = {"enabled": True}
    values["ingress"] = {"enabled": True, "host": "lake.example.com", "tlsSecret": "tls"}
    values["settings"] = {"max_requests": 1_000_000, "audit_reads": True, "allow_hosts": ["s3", "10.0.0.0/8"]}
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    (tmp_path / "lake.toml").write_text(DECLARATIONS.replace("writer", "owner"))
    assert "Warning" not in kubelet.run_during(ADDRESSES + INSTALL, cwd=tmp_path)

    (hook,) = pods_of(kubelet, "apply")
    assert "Deleted catalog role writer in lake" in kubelet.podman.logs(hook["metadata"]["name"])
    jobs = {}
    for component in ("server", "worker"):
        for pod in pods_of(kubelet, component):
            name = pod["metadata"]["name"]
            assert "is serving https://lake.example.com/api/catalog" in kubelet.podman.logs(name)
            variables = kubelet.podman.inspect(name)["Config"]["Env"]
            jobs.setdefault(component, []).extend(each for each in variables if "NUNATAK_JOBS" in each)
    assert jobs == {"server": ["NUNATAK_JOBS=none"] * 2, "worker": ["NUNATAK_JOBS=all"]}
    (rule,) = cluster.get("ingress", "nunatak", "--namespace=nunatak")["spec"]["rules"]
    assert rule["http"]["paths"][0]["backend"]["service"] == {"name": "nunatak", "port": {"number": 8181}}

    for_nunatak = "/var/run/secrets/nunatak/token"
    for_kubernetes = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    assert "shop" in run_client(kubelet, "allowed", "spark", for_nunatak)
    assert "system:serviceaccount:etl:default" in run_client(kubelet, "unmapped", "default", for_nunatak)
    assert "another audience" in run_client(kubelet, "usual-token", "spark", for_kubernetes)
