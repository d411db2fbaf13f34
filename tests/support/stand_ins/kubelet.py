"""A stand-in for the kubelet, which runs a cluster's pods in Podman and reports how they are.

It knows only what our chart and its clients use: one container to a pod, and volumes and variables
from ConfigMaps, Secrets and service-account tokens. A Service's name leads to one of its ready pods.
"""

import base64
import json
import os
import subprocess
import tempfile
from pathlib import Path

import requests
import urllib3

from support.processes import wait_until

# This is the host's address on Podman's default network.
HOST = "10.88.0.1"


class Kubelet:
    def __init__(self, cluster, podman, hosts):
        self.cluster = cluster
        self.podman = podman
        self.hosts = hosts | {"kubernetes.default.svc": HOST}
        self.started = set()

    def run_until(self, what, happened):
        wait_until(what, lambda: self.sync() or happened())

    def run_during(self, script, **options):
        """Runs a shell script that waits for pods, and returns its output."""
        with tempfile.TemporaryFile("w+") as output:
            command = ["bash", "-euo", "pipefail", "-c", script]
            options |= {"env": self.cluster.variables, "stdout": output, "stderr": output}
            with subprocess.Popen(command, **options) as process:
                try:
                    self.run_until("the script has ended", lambda: process.poll() is not None)
                finally:
                    process.kill()
            output.seek(0)
            text = output.read()
        assert process.returncode == 0, text
        return text

    def sync(self):
        pods = self.cluster.get("pods", "--all-namespaces")["items"]
        for name in self.started - {pod["metadata"]["name"] for pod in pods}:
            self.podman("stop", name)
            assert self.podman.inspect(name)["State"]["ExitCode"] == 0
            self.podman("rm", name)
            self.started.remove(name)
        for pod in pods:
            if pod["metadata"]["name"] not in self.started:
                self.start(pod, pods)
            elif pod["status"]["phase"] in ("Pending", "Running") and not is_ready(pod):
                self.report(pod)

    def start(self, pod, pods):
        specification = pod["spec"]
        (container,) = specification["containers"]
        security = specification["securityContext"] | container["securityContext"]
        options = [f"--user={security['runAsUser']}:{security['runAsGroup']}"]
        options += [f"--cap-drop={name}" for name in security["capabilities"]["drop"]]
        if security["readOnlyRootFilesystem"]:
            options += ["--read-only", "--read-only-tmpfs=false"]
        hosts = self.hosts | self.services(pods)
        options += [f"--add-host={name}:{address}" for name, address in hosts.items()]

        variables = {"AWS_EC2_METADATA_DISABLED": "true"}
        for source in container.get("envFrom", []):
            variables |= self.data(pod, "secret", source["secretRef"]["name"])
        variables |= {each["name"]: each["value"] for each in container.get("env", [])}
        options += [f"--env={name}={value}" for name, value in variables.items()]

        volumes = {volume["name"]: volume for volume in specification["volumes"]}
        for mount in container["volumeMounts"]:
            folder = self.folder_of(pod, volumes[mount["name"]])
            options.append(
                f"--volume={folder}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"
            )
        name = pod["metadata"]["name"]
        self.podman("run", "--detach", f"--name={name}", *options, container["image"], *container["args"])
        self.started.add(name)

    def services(self, pods):
        hosts = {}
        for service in self.cluster.get("services", "--all-namespaces")["items"]:
            selector = service["spec"].get("selector")
            for pod in filter(is_ready, pods):
                if selector and selector.items() <= pod["metadata"]["labels"].items():
                    hosts["{name}.{namespace}.svc".format(**service["metadata"])] = pod["status"]["podIP"]
        return hosts

    def data(self, pod, kind, name):
        data = self.cluster.get(kind, name, f"--namespace={pod['metadata']['namespace']}")["data"]
        if kind == "secret":
            return {key: base64.b64decode(value).decode() for key, value in data.items()}
        return data

    def folder_of(self, pod, volume):
        """The files belong to root, as in a real pod, so only their mode and group let the pod read them."""
        folder = Path(tempfile.mkdtemp(dir=self.podman.folder))
        folder.chmod(0o777)
        (kind,) = volume.keys() - {"name"}
        for source in volume[kind].get("sources", [{kind: volume[kind]}]):
            for name, content in self.files_of(pod, source).items():
                (folder / name).write_text(content)
                (folder / name).chmod(volume[kind]["defaultMode"])
                os.chown(folder / name, 0, pod["spec"]["securityContext"].get("fsGroup", 0))
        return folder

    def files_of(self, pod, source):
        ((kind, details),) = source.items()
        if kind in ("emptyDir", "downwardAPI"):
            return {}
        if kind == "serviceAccountToken":
            request = ["create", "token", pod["spec"]["serviceAccountName"]]
            request += ["--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"]
            request += [f"--audience={details['audience']}"] if "audience" in details else []
            return {
                details["path"]: self.cluster.kubectl(*request, f"--namespace={pod['metadata']['namespace']}")
            }
        data = self.data(pod, kind, details.get("secretName") or details["name"])
        if "items" in details:
            return {item["path"]: data[item["key"]] for item in details["items"]}
        return data

    def report(self, pod):
        metadata = pod["metadata"]
        container = self.podman.inspect(metadata["name"])
        address = container["NetworkSettings"]["IPAddress"]
        if not container["State"]["Running"]:
            assert pod["spec"]["restartPolicy"] == "Never", self.podman.logs(metadata["name"])
            status = {"phase": "Failed" if container["State"]["ExitCode"] else "Succeeded"}
        elif passes(pod, address, "livenessProbe") and passes(pod, address, "readinessProbe"):
            status = {
                "phase": "Running",
                "podIP": address,
                "conditions": [{"type": "Ready", "status": "True"}],
            }
        else:
            return
        patch = [
            "patch",
            "pod",
            metadata["name"],
            f"--namespace={metadata['namespace']}",
            "--subresource=status",
        ]
        # A pod that has been deleted meanwhile is dealt with in the next round.
        self.cluster.attempt(*patch, f"--patch={json.dumps({'status': status})}")


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def port_of(pod, name):
    (container,) = pod["spec"]["containers"]
    return next(port["containerPort"] for port in container["ports"] if port["name"] == name)


def passes(pod, address, kind):
    """Makes an HTTP probe. Like the kubelet, it does not check the certificate."""
    probe = pod["spec"]["containers"][0].get(kind, {}).get("httpGet")
    if not probe:
        return False
    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    url = f"{probe['scheme']}://{address}:{port_of(pod, probe['port'])}{probe['path']}"
    try:
        return requests.get(url, verify=False, timeout=5).ok
    except requests.RequestException:
        return False
