"""The deployments that a fault run can use, and the faults that each can suffer.

A fault is a method that takes the run's random generator. It breaks something, and mends it again
before it returns. A fault in a proxy returns False if no request ran into it, and is then not
counted.
"""

import collections
import errno
import itertools
import json
import signal
import subprocess
import time
from pathlib import Path

from support.processes import free_port
from support.proxy import proxy_to
from support.replies import ok
from support.server import Server
from support.servers import s3
from support.servers.postgres import ISOLATION_LEVELS, Postgres, host_list, program, query

END_SESSIONS = (
    "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'nunatak'"
)
POINTERS = "SELECT json_object_agg(name, metadata_file) FROM tabulars"


class Deployment:
    """Replicas at fixed ports, with the catalog `lake`. A subclass lists its faults in `faults`."""

    restores = 0
    is_restoring = False
    level = None

    def start_replicas(self, stack, folder, count, **settings):
        self.folder = folder
        self.ports = [free_port() for _ in range(count)]
        self.starts = 0
        self.settings = {
            "secret_key": "k" * 32,
            "root_credential": "root:secret",
            "log_level": "warn",
            # The clients log in once, and a long run can outlast the default of an hour.
            "token_lifetime": "7d",
        } | settings
        self.replicas = {}
        stack.callback(lambda: [self.stop(port) for port in list(self.replicas)])
        for port in self.ports:
            self.start(port)
        self.server = self.replicas[self.ports[0]]

    def start(self, port):
        self.starts += 1
        folder = self.folder / f"start-{self.starts}"
        folder.mkdir()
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
        """Ends whatever is still in flight, by killing every replica and starting one again."""
        for port in self.ports:
            self.stop(port)
        self.start(self.ports[0])

    def logs(self):
        return "".join(log.read_text() for log in self.folder.glob("start-*/server.log"))


class PostgresDeployment(Deployment):
    """Three replicas, which reach MinIO, PostgreSQL and its synchronous standby through proxies."""

    def __init__(self, stack, folder, rewrite_sql=(b"", b"")):
        self.levels = itertools.cycle(ISOLATION_LEVELS)
        self.level = next(self.levels)
        self.postgres = Postgres(stack, synchronous_standby_names="*")
        self.standby = Postgres(stack, self.postgres, synchronous_standby_names="*")
        self.endpoint = stack.enter_context(s3.minio(folder))
        self.store = proxy_to(stack, self.endpoint)
        self.proxies = {server: proxy_to(stack, server.url) for server in (self.standby, self.postgres)}
        for proxy in self.proxies.values():
            proxy.rewrite = rewrite_sql
        self.bucket = s3.new_bucket(self.endpoint)
        self.s3 = s3.client(self.endpoint)
        url = host_list(*(proxy.url for proxy in self.proxies.values()))
        self.start_replicas(stack, folder, 3, database_url=url, allow_hosts="127.0.0.1")
        storage = {
            "storageType": "S3",
            "endpoint": self.endpoint,
            "endpointInternal": self.store.url,
            "credentials": s3.KEYS,
            "stsUnavailable": True,
        }
        self.server.create_catalog("lake", f"s3://{self.bucket}/lake", **storage)
        self.server.manage("PUT", "catalogs/lake", {"properties": {"nunatak.drop-hold": "5s"}})
        # These are the UUIDs of the tables whose purge was requested and not called off. The first
        # set is the present state, and the second has every table that was in the first at any
        # restore.
        self.purge_requested = set()
        self.purge_requested_at_a_restore = set()
        self.tables_by_folder = collections.defaultdict(set)
        self.outcomes = collections.Counter()
        self.faults = [self.kill_a_replica, self.restart_postgres, self.delay, self.lose_commit_replies]
        self.faults += [
            self.disconnect_the_database,
            self.disconnect_the_store,
            self.stall_a_connection,
            self.fail_over,
            self.restore,
        ]

    @property
    def database(self):
        """The proxy to the server that is the primary now."""
        return self.proxies[self.postgres]

    def take_next_level(self):
        """Gives the primary the next default isolation level, for the sessions that start from now on."""
        self.level = next(self.levels)
        query(self.postgres.url, f"ALTER SYSTEM SET default_transaction_isolation = '{self.level}'")
        query(self.postgres.url, "SELECT pg_reload_conf()")

    def fail_over(self, _):
        """Crashes the primary and promotes the standby. The old primary comes back as the standby."""
        self.postgres.await_standby()
        self.postgres.stop(signal.SIGQUIT)
        self.postgres, self.standby = self.standby, self.postgres
        self.postgres.promote()
        self.standby.follow(self.postgres)
        self.level = query(self.postgres.url, "SHOW default_transaction_isolation")

    def restore(self, random):
        """Makes a backup, lets the run go on, kills every replica, and restores as the manual says."""
        dump = subprocess.check_output([program("pg_dump"), self.postgres.url])
        time.sleep(random.uniform(1, 4))
        self.is_restoring = True
        self.restores += 1
        for port in self.ports:
            self.stop(port)
        self.take_next_level()
        query(self.postgres.url, END_SESSIONS)
        true_pointers = json.loads(query(self.postgres.url, POINTERS))
        self.purge_requested_at_a_restore |= set(self.purge_requested)
        query(
            self.postgres.url,
            "SET client_min_messages = error; DROP SCHEMA public CASCADE; CREATE SCHEMA public",
        )
        psql = [
            program("psql"),
            "--quiet",
            "--single-transaction",
            "--set",
            "ON_ERROR_STOP=1",
            self.postgres.url,
        ]
        subprocess.run(psql, input=dump, check=True, stdout=subprocess.DEVNULL)

        folder = self.folder / f"start-restore-{self.restores}"
        folder.mkdir()
        with Server(folder, jobs="none", **self.settings) as server:
            while not self.recover(server, true_pointers):
                pass
        for port in self.ports:
            self.start(port)
        self.is_restoring = False

    def recover(self, server, true_pointers):
        """Runs `nunatak recover` once, and returns whether nothing was left to settle.

        Where storage cannot show which metadata file is the latest, this method chooses as an
        operator would, from `true_pointers`, which are the pointers just before the restore.
        """
        report = server.command("recover", "lake", "--register", "--json").communicate()[0]
        items = json.JSONDecoder().raw_decode(report)[0]["items"]
        api = server.api("lake")
        self.outcomes.update(item["outcome"] for item in items)
        is_settled = True
        for item in items:
            (namespace,) = item["namespace"]
            name = item["name"]
            table = f"namespaces/{namespace}/tables/{name}"
            # The writers' snapshots are made up, and name a manifest list that never was.
            if item["outcome"] == "unreadable" and "none.avro" not in item["reason"]:
                assert self.was_purged_before_a_restore(item["metadataLocation"]), item
                api("DELETE", table)
            elif item["outcome"] == "undecided" and "shares a transaction" not in item["reason"]:
                # The writers' tables keep their names, so their true pointers are known. For any
                # other table, any candidate will do.
                head = true_pointers[name] if namespace == "ns" else item["candidates"][0]
                body = {"name": name, "metadata-location": head, "overwrite": True}
                ok(api("POST", f"namespaces/{namespace}/register", body))
                is_settled = False
        assert not is_settled or all(item["outcome"] != "undecided" for item in items), items
        return is_settled

    def was_purged_before_a_restore(self, file):
        """A backup can hold a table that was rightly purged later."""
        return bool(self.tables_by_folder[file.rsplit("/", 2)[0]] & self.purge_requested_at_a_restore)

    def read(self, file):
        return self.s3.get_object(Bucket=self.bucket, Key=file.split("/", 3)[3])["Body"].read()

    def restart_postgres(self, random):
        self.take_next_level()
        # SIGQUIT acts like a crash, after which PostgreSQL recovers from its log.
        self.postgres.stop(random.choice([signal.SIGINT, signal.SIGQUIT]))
        self.postgres.start()

    def delay(self, random):
        proxy = random.choice([self.database, self.store])
        proxy.delay = random.uniform(0.01, 0.2)
        time.sleep(0.7)
        proxy.delay = 0

    def lose_commit_replies(self, random):
        with self.database.inject("lose-reply", b"COMMIT\0", must_hit=False):
            time.sleep(random.uniform(0.1, 0.5))
        return self.database.hits > 0

    def disconnect_the_database(self, random):
        marker = random.choice([b"", b"COMMIT\0"])
        with self.database.inject(random.choice(["lose-request", "lose-reply"]), marker, must_hit=False):
            time.sleep(random.uniform(0.05, 0.3))
        return self.database.hits > 0

    def disconnect_the_store(self, random):
        with self.store.inject(random.choice(["lose-request", "lose-reply"]), b"", must_hit=False):
            time.sleep(random.uniform(0.05, 0.8))
        return self.store.hits > 0

    def stall_a_connection(self, random):
        """One connection stays open and says nothing more, so only a time-out can end the wait."""
        proxy, marker = random.choice(
            [(self.database, b"COMMIT\0"), (self.database, b""), (self.store, b"PUT /")]
        )
        with proxy.inject(random.choice(["hang", "swallow-reply"]), marker, must_hit=False):
            deadline = time.monotonic() + 1
            while not proxy.hits and time.monotonic() < deadline:
                time.sleep(0.001)
        return proxy.hits > 0

    def quiesce(self):
        super().quiesce()
        self.postgres.stop(signal.SIGQUIT)
        self.postgres.start()


class SqliteDeployment(Deployment):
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
        """Fills the disk, and then frees a little room, so that it can run out at any step of a commit."""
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
