"""The deployments of a fault run, and the ways in which each can be hurt."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import s3
from cable import Cable

from server import Server, free_port, wait_until


class Site:
    """Replicas at fixed ports, with the catalog `lake`. A fault is a method that takes the random source."""

    def start_replicas(self, stack, folder, count, **settings):
        self.folder, self.ports, self.starts = folder, [free_port() for _ in range(count)], 0
        self.settings = {
            "secret_key": "k" * 32,
            "root_credential": "root:secret",
            "log_level": "warn",
        } | settings
        self.replicas = {}
        stack.callback(lambda: [self.stop(port) for port in list(self.replicas)])
        for port in self.ports:
            self.start(port)
        self.server = self.replicas[self.ports[0]]

    def start(self, port):
        self.starts += 1
        (folder := self.folder / f"start-{self.starts}").mkdir()
        self.replicas[port] = Server(folder, listen=f"127.0.0.1:{port}", **self.settings)

    def stop(self, port):
        process = self.replicas.pop(port).process
        assert process.poll() is None, "a replica died by itself"
        process.kill()
        process.wait()

    def kill_a_replica(self, random):
        port = random.choice(self.ports)
        self.stop(port)
        self.start(port)

    def quiesce(self):
        """Ends whatever is still in flight."""
        for port in self.ports:
            self.stop(port)
        self.start(self.ports[0])

    def logs(self):
        return "".join(log.read_text() for log in self.folder.glob("start-*/server.log"))


class Postgres:
    """A server of the run's own, so that it can be restarted."""

    def __init__(self, stack):
        self.port, self.folder = free_port(), stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.programs = Path(os.environ["NUNATAK_TEST_POSTGRES_BIN"])
        # It refuses to run as root.
        self.options = {
            "user": "nobody" if os.getuid() == 0 else None,
            "cwd": "/",
            "stderr": subprocess.DEVNULL,
        }
        if self.options["user"]:
            shutil.chown(self.folder, self.options["user"])
        init = [
            self.programs / "initdb",
            self.folder,
            "--username=nunatak",
            "--auth=trust",
            "--encoding=UTF8",
        ]
        subprocess.run(
            [*init, "--locale=C", "--no-sync"], check=True, stdout=subprocess.DEVNULL, **self.options
        )
        self.url = f"postgres://nunatak@127.0.0.1:{self.port}/postgres"
        self.start()
        stack.callback(self.stop, signal.SIGQUIT)

    def start(self):
        listening = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(
            [self.programs / "postgres", "-D", self.folder, *listening], **self.options
        )
        probe = [self.programs / "pg_isready", "--quiet", "--dbname", self.url]
        wait_until("PostgreSQL answers", lambda: subprocess.run(probe).returncode == 0)

    def stop(self, how):
        self.process.send_signal(how)
        self.process.wait()


class OnPostgres(Site):
    """Three replicas, which reach PostgreSQL and MinIO through cables."""

    def __init__(self, stack, folder, rewrite_sql=(b"", b"")):
        self.postgres, endpoint = Postgres(stack), stack.enter_context(s3.minio(folder))
        self.database, self.store = (
            stack.enter_context(contextlib.closing(Cable(url))) for url in (self.postgres.url, endpoint)
        )
        self.database.rewrite = rewrite_sql
        self.bucket, self.s3 = s3.new_bucket(endpoint), s3.client(endpoint)
        self.start_replicas(stack, folder, 3, database_url=self.database.url, allow_hosts="127.0.0.1")
        storage = {
            "storageType": "S3",
            "endpoint": self.store.url,
            "credentials": s3.KEYS,
            "stsUnavailable": True,
        }
        self.server.create_catalog("lake", f"s3://{self.bucket}/lake", **storage)
        self.faults = [self.kill_a_replica, self.restart_postgres, self.delay, self.lose_commit_replies]
        self.faults += [self.cut_the_database, self.cut_the_store, self.go_silent]

    def read(self, file):
        return self.s3.get_object(Bucket=self.bucket, Key=file.split("/", 3)[3])["Body"].read()

    def restart_postgres(self, random):
        # SIGQUIT is a crash: it recovers from its log.
        self.postgres.stop(random.choice([signal.SIGINT, signal.SIGQUIT]))
        self.postgres.start()

    def delay(self, random):
        cable = random.choice([self.database, self.store])
        cable.delay = random.uniform(0.01, 0.2)
        time.sleep(0.7)
        cable.delay = 0

    def lose_commit_replies(self, random):
        with self.database.faulty("lose-reply", b"COMMIT\0", must_hit=False):
            time.sleep(random.uniform(0.1, 0.5))
        return self.database.hits > 0

    def cut_the_database(self, random):
        marker = random.choice([b"", b"COMMIT\0"])
        with self.database.faulty(random.choice(["lose-request", "lose-reply"]), marker, must_hit=False):
            time.sleep(random.uniform(0.05, 0.3))
        return self.database.hits > 0

    def cut_the_store(self, random):
        with self.store.faulty(random.choice(["lose-request", "lose-reply"]), b"", must_hit=False):
            time.sleep(random.uniform(0.05, 0.8))
        return self.store.hits > 0

    def go_silent(self, random):
        """One connection stays open and says nothing more, so only a time-out can end the wait."""
        cable, marker = random.choice(
            [(self.database, b"COMMIT\0"), (self.database, b""), (self.store, b"PUT /")]
        )
        with cable.faulty(random.choice(["hang", "swallow-reply"]), marker, must_hit=False):
            deadline = time.monotonic() + 1
            while not cable.hits and time.monotonic() < deadline:
                time.sleep(0.001)
        return cable.hits > 0

    def quiesce(self):
        super().quiesce()
        self.postgres.stop(signal.SIGQUIT)
        self.postgres.start()


class OnSqlite(Site):
    """One server, whose database and tables are on a small file system of their own."""

    def __init__(self, stack, folder):
        self.disk = folder / "disk"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", self.disk], check=True)
        stack.callback(subprocess.run, ["umount", self.disk], check=True)
        self.start_replicas(stack, folder, 1, data_dir=self.disk)
        self.server.create_catalog("lake", (self.disk / "warehouse" / "lake").as_uri())
        self.faults = [self.kill_a_replica, self.fill_the_disk]

    def read(self, file):
        return Path(file.removeprefix("file://")).read_bytes()

    def fill_the_disk(self, random):
        """Leaves a little room, so that it runs out at any step of a commit."""
        ballast = self.disk / "ballast"
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
            time.sleep(0.2)
            file.truncate(file.tell() - random.randrange(0, 100_000))
            time.sleep(0.5)
        ballast.unlink()
