"""Runs containers with Podman, in a network namespace that has no way out.

Inside `container_host`, the calling thread and the programs that it starts are in that namespace.
So they can use the manual's own ports. Threads that a library has started earlier stay outside, and
those that it starts meanwhile stay inside, so run a client with a pool of threads as a program.
"""

import contextlib
import ctypes
import json
import os
import subprocess
import tempfile
from pathlib import Path

from support.processes import wait_until

CLONE_NEWNET = 0x40000000
# These settings need neither systemd nor higher limits than a sandbox allows.
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
helper_binaries_dir = ["{folder}", "/usr/lib/podman"]
[network]
network_backend = "netavark"
"""
# Debian 12's netavark lets a bridge take the lowest hardware address among its containers. When that
# changes, running containers cannot reach the host until their ARP entries expire. This pins it.
NETAVARK = """#!/bin/sh
/usr/lib/podman/netavark "$@" || exit
for bridge in $(ip -brief link show type bridge | cut -d ' ' -f 1); do
    # The bridge may have gone with its last container meanwhile.
    ip link set dev "$bridge" address 02:00:00:00:00:01 || true
done
"""
# Podman keeps state in these folders whatever it is told, and must not meet the machine's own.
PRIVATE_FOLDERS = ["/run", "/dev/shm", "/etc/containers", "/var/lib/containers"]


class Podman:
    def __init__(self, folder):
        self.folder = folder
        self.url = f"unix://{folder}/podman.sock"

    def attempt(self, *arguments, **options):
        command = ["podman", "--url", self.url, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def __call__(self, *arguments, **options):
        """Runs a command that must succeed, and returns its output."""
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def inspect(self, name):
        return json.loads(self("inspect", name))[0]

    def logs(self, container):
        done = self.attempt("logs", container)
        return done.stdout + done.stderr


@contextlib.contextmanager
def own_network():
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


@contextlib.contextmanager
def container_host():
    """Yields a Podman with no images. Its processes and mounts all end with the block."""
    # The path of a socket must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(dir="/tmp") as name, own_network():
        podman = Podman(Path(name))
        (podman.folder / "containers.conf").write_text(CONTAINERS_CONF.format(folder=name))
        (podman.folder / "netavark").write_text(NETAVARK)
        (podman.folder / "netavark").chmod(0o755)
        script = [f"mkdir -p {each} && mount -t tmpfs tmpfs {each}" for each in PRIVATE_FOLDERS]
        script += [
            """echo '{"default": [{"type": "insecureAcceptAnything"}]}' > /etc/containers/policy.json""",
            f"podman --root {name}/images --storage-driver overlay system service --time 0 {podman.url}",
        ]
        isolated = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        variables = {"PATH": os.environ["PATH"], "CONTAINERS_CONF": f"{name}/containers.conf"}
        variables |= {"HOME": name, "TMPDIR": name}
        with subprocess.Popen([*isolated, "bash", "-ec", "\n".join(script)], env=variables) as service:
            try:
                wait_until("Podman answers", lambda: service.poll() or podman.attempt("ps").returncode == 0)
                assert service.poll() is None
                yield podman
            finally:
                print(podman.attempt("ps", "--all").stdout)
                for container in podman.attempt("ps", "--all", "--format={{.Names}}").stdout.split():
                    print(f"== {container}\n{podman.logs(container)[-4000:]}")
                podman.attempt("rm", "--all", "--force", "--time=0")
                service.kill()
