"""PostgreSQL for the tests, in two forms.

Most tests need only a database, and `new_postgres_database` makes one on the server that tests/run
has started. A test that restarts, replicates or promotes a server starts its own with `Postgres`.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from support.processes import free_port, wait_until

ISOLATION_LEVELS = ["read committed", "repeatable read", "serializable"]


def program(name):
    return Path(os.environ["NUNATAK_TEST_POSTGRES_BIN"]) / name


def query(url, sql):
    """Runs a query that gives one value, and returns that value as text."""
    command = [program("psql"), "--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, url]
    return subprocess.check_output(command, text=True).strip()


class Postgres:
    """A primary, or a standby of `primary`. `settings` are given at each start."""

    def __init__(self, stack, primary=None, **settings):
        self.port = free_port()
        self.url = f"postgres://nunatak@127.0.0.1:{self.port}/postgres"
        self.settings = settings
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.folder = f"{home}/data"
        # PostgreSQL refuses to run as root.
        self.options = {
            "user": "nobody" if os.getuid() == 0 else None,
            "cwd": "/",
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        if self.options["user"]:
            shutil.chown(home, self.options["user"])
        if primary:
            self.follow(primary)
        else:
            settings = ["--username=nunatak", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
            subprocess.run([program("initdb"), self.folder, *settings], check=True, **self.options)
            self.start()
        stack.callback(self.stop, signal.SIGQUIT)

    def start(self):
        listening = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        command = [program("postgres"), "-D", self.folder, *listening, *settings]
        self.process = subprocess.Popen(command, **self.options)
        probe = [program("pg_isready"), "--quiet", "--dbname", self.url]
        wait_until("PostgreSQL answers", lambda: subprocess.run(probe).returncode == 0)

    def stop(self, how):
        self.process.send_signal(how)
        self.process.wait()

    def follow(self, primary):
        """Replaces this server's data by a copy of `primary`, and starts it as a standby.

        This server must be stopped first.
        """
        shutil.rmtree(self.folder, ignore_errors=True)
        copy = [program("pg_basebackup"), "--dbname", primary.url, "--pgdata", self.folder]
        manner = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run([*copy, *manner], check=True, **self.options)
        self.start()

    def await_standby(self):
        """Waits until the standby has replayed everything that this primary has written so far."""
        now = query(self.url, "SELECT pg_current_wal_flush_lsn()")
        caught_up = (
            f"SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming' AND replay_lsn >= '{now}'"
        )
        wait_until("the standby has caught up", lambda: query(self.url, caught_up) == "1")

    def promote(self):
        subprocess.run(
            [program("pg_ctl"), "promote", "--wait", "-D", self.folder], check=True, **self.options
        )


def host_list(*urls):
    """One URL for the same database on several servers."""
    hosts = ",".join(url.split("@")[1].split("/")[0] for url in urls)
    return f"postgres://nunatak@{hosts}/postgres?target_session_attrs=read-write"


def new_postgres_database():
    """Creates an empty database on the shared server, and returns its URL."""
    server = os.environ["NUNATAK_TEST_POSTGRES_URL"]
    name = f"test_{uuid.uuid4().hex}"
    psql(f"{server}/postgres", "--command", f"CREATE DATABASE {name}")
    return f"{server}/{name}"


def psql(url, *arguments):
    program = f"{os.environ['NUNATAK_TEST_POSTGRES_BIN']}/psql"
    subprocess.run([program, "--quiet", "--set", "ON_ERROR_STOP=1", url, *arguments], check=True)
