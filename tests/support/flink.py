"""Runs real Flink: a session of SQL, or a cluster with the job in tests/java/servers/flink.java.

That job takes a checkpoint only when it is told to, so a test knows which rows each commit has.
"""

import contextlib
import json
import subprocess

import pyarrow as pa

from support.engines import keyless_environment
from support.processes import wait_until
from support.servers.upstreams import SOURCES, jars, java, process_options
from support.tables import new_table

SCHEMA = pa.schema([pa.field("id", pa.int64(), nullable=False), pa.field("version", pa.int64())])


class StatementError(Exception):
    """Flink has refused a statement, or its job has failed. The message is Java's stack trace."""


@contextlib.contextmanager
def answering(folder, classpath, program):
    """Runs a program on Flink. Yields a function that sends it a line, and returns its answer."""
    # Flink copies records by reflection, and its own start scripts open these packages too.
    opens = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "nio", "util")]
    command = [*java(folder, classpath, {"user.home": folder}), *opens, program]
    own = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    own["env"] = keyless_environment(folder)
    with process_options(folder, {}) as options, subprocess.Popen(command, **options | own) as process:

        def ask(*words):
            print(*words, sep="\t", file=process.stdin, flush=True)
            answer = process.stdout.readline()
            assert answer, (folder / "upstream.log").read_text()[-4000:]
            return answer.strip()

        try:
            yield ask
        finally:
            process.kill()


@contextlib.contextmanager
def cluster(folder):
    """Yields a function that gives the cluster a command, and returns its answer."""
    # Flink loads the job's classes by name, which it could not if they were compiled in memory.
    libraries = jars("flink") / "*"
    compiler = ["javac", "-proc:none", "-classpath", libraries, "-d", folder / "classes"]
    subprocess.run([*compiler, SOURCES / "flink.java"], check=True)
    with answering(folder, [folder / "classes", libraries], "Flink") as ask:
        yield ask


@contextlib.contextmanager
def sql_session(folder):
    """Yields a function that runs statements, waits for their jobs, and returns the last one's rows."""
    classpath = [jars("flink") / "*", jars("flink-sql") / "*"]
    with answering(folder, classpath, SOURCES / "extended" / "flink-sql.java") as ask:

        def sql(statements):
            for statement in statements.strip().removesuffix(";").split(";\n"):
                answer = json.loads(ask(statement.replace("\n", " ")))
                if "error" in answer:
                    raise StatementError(answer["error"])
            return [tuple(row) for row in answer["rows"]]

        yield sql


class Pipeline:
    """A job with its two new tables: `latest`, which it upserts into, and `log`, which it appends to."""

    def __init__(self, ask, server, folder, **properties):
        self.ask = ask
        self.server = server
        self.folder = folder
        self.latest = new_table(server, name="ns.latest", schema=SCHEMA, properties=properties)
        self.log = new_table(server, name="ns.log", schema=SCHEMA, properties=properties)
        self.sent = []
        self.checkpoints = []
        folder.mkdir()

    def start(self):
        """Starts the job, from its last checkpoint if it has one. Returns its id, or why it failed."""
        login = self.server.uri, self.server.credential
        return self.ask("start", *login, "ns", self.folder, *self.checkpoints[-1:])

    def cancel(self):
        assert self.ask("cancel") == "CANCELED"

    def send(self, *ids):
        """Sends a new version of each id, takes a checkpoint, and waits until both tables have it."""
        rows = [(id, len(self.sent) + place) for place, id in enumerate(ids)]
        self.sent += rows
        # Flink passes over a hidden file, and so never sees one that is half written.
        draft = self.folder / ".draft"
        draft.write_text("".join(f"{id},{version}\n" for id, version in rows))
        draft.rename(self.folder / f"{len(self.sent)}.csv")
        self.checkpoints.append(self.ask("checkpoint", len(rows)))
        number = self.checkpoints[-1].rpartition("chk-")[2]

        def has_checkpoint(table):
            summaries = (snapshot.summary for snapshot in table.refresh().snapshots())
            return any(summary["flink.max-committed-checkpoint-id"] == number for summary in summaries)

        wait_until("Flink has committed", lambda: has_checkpoint(self.latest) and has_checkpoint(self.log))

    def expected(self):
        """The sorted rows that `latest` should have, and those of `log`."""
        return [sorted(dict(self.sent).items()), sorted(self.sent)]
