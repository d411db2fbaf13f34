"""Runs Kubernetes's real API server and controllers, with no nodes.

It takes fixed ports on every address, so it must run inside `containers.container_host`. Pods reach
it as `kubernetes.default.svc`.
"""

import contextlib
import json
import os
import subprocess

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.processes import running, wait_until

ISSUER = "https://kubernetes.default.svc.cluster.local"
CONTROLLERS = "deployment,replicaset,job,serviceaccount,root-ca-cert-publisher,disruption,garbagecollector"


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.variables = {
            "PATH": f"{os.environ['NUNATAK_TEST_KUBERNETES']}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
        }

    def attempt(self, *arguments, **options):
        command = ["kubectl", *arguments]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True, **options)

    def kubectl(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def create(self, manifest):
        self.kubectl("create", "--filename=-", input=json.dumps(manifest))


def write_keys(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    issued = authority.issue_cert("127.0.0.1", "kubernetes.default.svc")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "accounts.key").write_bytes(key.private_bytes(*form))
    (folder / "tokens.csv").write_text("secret,admin,admin,system:masters\n")
    kubeconfig = {
        "clusters": [
            {"name": "c", "cluster": {"server": "https://127.0.0.1", "certificate-authority": "ca.crt"}}
        ],
        "users": [{"name": "u", "user": {"token": "secret"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    (folder / "kubeconfig").chmod(0o600)
    # Every namespace enforces the strictest of the Pod Security Standards.
    restricted = {
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": "restricted", "warn": "restricted"},
    }
    admission = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": restricted}],
    }
    (folder / "admission.json").write_text(json.dumps(admission))


@contextlib.contextmanager
def kubernetes(folder):
    cluster = Cluster(folder)
    write_keys(folder)
    api_server = [
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--secure-port=443",
        "--advertise-address=10.88.0.1",
        "--tls-cert-file=server.pem",
        "--tls-private-key-file=server.pem",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--admission-control-config-file=admission.json",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--service-account-issuer={ISSUER}",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]
    controllers = [
        "kube-controller-manager",
        "--kubeconfig=kubeconfig",
        f"--controllers={CONTROLLERS}",
        "--root-ca-file=ca.crt",
        "--cert-dir=.",
        "--leader-elect=false",
    ]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "kubernetes.log").open("w"))
        options = {"cwd": folder, "env": cluster.variables, "stdout": log, "stderr": log}
        stack.enter_context(running(["etcd", "--data-dir=etcd"], 2379, **options))
        stack.enter_context(running(api_server, 443, **options))
        wait_until("the API server is ready", lambda: cluster.attempt("get", "--raw=/readyz").returncode == 0)
        stack.enter_context(running(controllers, 10257, **options))
        yield cluster
