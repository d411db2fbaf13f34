"""Makes stand-ins for the images that the Dockerfile and the compose file name, from packages.

Each holds the real program. What an image's makers have put around that program is imitated only as
far as we rely on it.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from support.paths import REPOSITORY

CARGO = """#!/bin/sh
test "$*" = "build --release --locked --package nunatak" && test -f Cargo.lock || exit 1
install -D /prebuilt target/release/nunatak
"""
# This puts in place what the package and its dependencies have on the host.
APT_GET = """#!/bin/sh
test "$*" = update && exit
test "$*" = "install --yes --no-install-recommends libgssapi-krb5-2" && cp -a /package/. /
"""
KERBEROS_PACKAGES = ["libkrb5-3", "libcom-err2", "libkeyutils1"]
POSTGRES = """#!/bin/sh -e
data=/var/lib/postgresql/data
if [ "$(id -u)" = 0 ]; then
    chown postgres $data && chmod 700 $data
    exec start-stop-daemon -S -c postgres -n none -a "$0"
fi
if [ ! -f $data/PG_VERSION ]; then
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb -D $data -U "$POSTGRES_USER" --pwfile /tmp/password -A trust -E UTF8 --locale C --no-sync
    echo "host all all all scram-sha-256" >> $data/pg_hba.conf
    echo "CREATE DATABASE $POSTGRES_DB" | postgres --single -D $data postgres
fi
set --
if [ -n "$KEY_AND_CERTIFICATE" ]; then
    umask 077 && echo "$KEY_AND_CERTIFICATE" > $data/server.key
    set -- -c ssl=on -c ssl_cert_file=server.key
fi
exec postgres -D $data -h '*' "$@"
"""


def libraries_of(program):
    # `ldd` fails on a static program, which needs none.
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return [Path(library) for library in re.findall(r"\s(/\S+)", listing)]


class Files:
    """The file system of an image in the making."""

    def __init__(self, podman):
        self.podman = podman
        self.root = Path(tempfile.mkdtemp(dir=podman.folder))
        self.root.chmod(0o755)
        self.path("/tmp").mkdir()
        self.path("/tmp").chmod(0o1777)

    def path(self, name):
        path = self.root / str(name).lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name, text):
        self.path(name).write_text(text)
        self.path(name).chmod(0o755)

    def add_libraries_of(self, program):
        for library in libraries_of(program):
            if not self.path(library).exists():
                shutil.copy(library, self.path(library))

    def add_program(self, program, name):
        shutil.copy(program, self.path(name))
        self.add_libraries_of(program)

    def add_shell(self):
        self.add_program(shutil.which("busybox"), "/bin/busybox")
        for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
            self.path(f"/bin/{name}").symlink_to("busybox")

    def save(self, name, *instructions):
        # These are the names under which a runtime looks for an image that has no registry in its name.
        if "/" not in name:
            name = f"library/{name}"
        if "." not in name.split("/")[0]:
            name = f"docker.io/{name}"
        archive = self.root.with_suffix(".tar")
        subprocess.run(["tar", "-cf", archive, "-C", self.root, "."], check=True)
        self.podman("import", "--quiet", *(f"--change={each}" for each in instructions), archive, name)
        shutil.rmtree(self.root)
        archive.unlink()


def compose_image(service):
    return yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())["services"][service]["image"]


def add_base_images(podman):
    """With these the Dockerfile builds unchanged, from the binary under test."""
    builder, runtime = re.findall(r"^FROM (\S+)", (REPOSITORY / "Dockerfile").read_text(), re.MULTILINE)
    binary = os.environ["NUNATAK_TEST_BINARY"]
    files = Files(podman)
    files.add_shell()
    files.add_program(shutil.which("install"), "/usr/bin/install")
    files.write("/bin/cargo", CARGO)
    files.add_program(shutil.which("cp"), "/usr/bin/cp")
    files.write("/bin/apt-get", APT_GET)
    (gssapi,) = Path("/usr/lib").glob("*-linux-gnu/libgssapi_krb5.so.2")
    for library in [gssapi, *libraries_of(gssapi)]:
        if "/libc." not in str(library) and "/ld-" not in str(library):
            shutil.copy(library, files.path(f"/package{gssapi.parent}/{library.name}"))
    for package in KERBEROS_PACKAGES:
        files.write(f"/package/usr/share/doc/{package}/copyright", "")
    subprocess.run(["strip", "-o", files.path("/prebuilt"), binary], check=True)
    files.save(builder, "ENV PATH=/usr/bin:/bin")

    files = Files(podman)
    files.add_libraries_of(binary)
    # This is a part of the C library that the binary itself does not need.
    shutil.copy(gssapi.with_name("libresolv.so.2"), files.path(gssapi.with_name("libresolv.so.2")))
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", files.path("/etc/ssl/certs/ca-certificates.crt"))
    files.write(
        "/etc/passwd", "root:x:0:0::/root:/sbin/nologin\nnonroot:x:65532:65532::/home/nonroot:/sbin/nologin\n"
    )
    files.write("/etc/nsswitch.conf", "hosts: files dns\n")
    files.path("/home/nonroot").mkdir()
    files.save(runtime, "USER 65532", "WORKDIR /home/nonroot")


def add_postgres(podman):
    """Returns the image's name. conda-forge's programs work only at the path where they were installed."""
    prefix = Path(os.environ["NUNATAK_TEST_POSTGRES_17"])
    files = Files(podman)
    files.add_shell()
    for folder in ("bin", "lib", "share"):
        unneeded = shutil.ignore_patterns("*.a", "terminfo", "doc", "man", "locale")
        shutil.copytree(prefix / folder, files.path(prefix / folder), symlinks=True, ignore=unneeded)
    files.add_libraries_of(prefix / "bin" / "postgres")
    files.add_libraries_of(prefix / "bin" / "psql")
    files.write("/etc/passwd", "root:x:0:0::/:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n")
    files.write("/etc/group", "root:x:0:\npostgres:x:999:\n")
    files.write("/bin/entrypoint", POSTGRES)
    files.path("/var/lib/postgresql/data").mkdir()
    name = compose_image("postgres")
    files.save(name, f"ENV PATH=/bin:{prefix}/bin", 'ENTRYPOINT ["/bin/entrypoint"]', "STOPSIGNAL SIGINT")
    return name


def add_seaweedfs(podman):
    weed = os.environ["NUNATAK_TEST_WEED"]
    name = compose_image("s3")
    assert f" {name.split(':')[1]} " in subprocess.check_output([weed, "version"], text=True)
    files = Files(podman)
    files.add_shell()
    files.add_program(weed, "/bin/weed")
    # It needs the dynamic loader, although `ldd` lists nothing.
    files.add_libraries_of("/bin/sh")
    files.path("/data").mkdir()
    files.save(name, "ENV PATH=/bin", "WORKDIR /data")
