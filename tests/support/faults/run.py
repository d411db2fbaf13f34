"""Runs the clients of a fault run, injects the faults, and records what every client was told.

Each client is a thread. Writers commit to shared tables through any replica, readers load those
tables, and one client checks that a grant or a revocation holds at once on every replica. Meanwhile
the main thread injects one fault after another.
"""

import collections
import http.client
import itertools
import json
import random as random_module
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from support.faults.history import Read, Version, Write, violations
from support.faults.lifecycle import LifecycleClient
from support.faults.merged_table import MergedTable
from support.processes import wait_until
from support.replies import ok

TABLES = [f"t{number}" for number in range(8)]
WRITERS = 10
READERS = 2
# Two writes of one group must not have the same mark, and their ids are close together.
MARKS = 499
GRANTS = "/api/management/v1/catalogs/lake/catalog-roles/guest/grants"
# With these statuses, the server promises that nothing has changed.
DEFINITE = {*range(400, 500), 502, 503}
NEVER_SENT = "never sent"
NO_ANSWER = "no answer"
# A Key is an idempotency key, with the number of restores that there had been when it was made.
Key = collections.namedtuple("Key", ["text", "restores"])


def path_of(table):
    return f"/v1/lake/namespaces/ns/tables/{table}"


class FaultRun:
    def __init__(self, deployment, seed, lifecycle_clients=0, appenders=0):
        self.deployment = deployment
        self.seed = seed
        self.ids = itertools.count(1)
        self.writes = []
        self.reads = []
        self.wrong_answers = []
        self.missing_files = []
        self.counts = collections.Counter()
        self.stopping = threading.Event()
        server = deployment.server
        api = deployment.server.api("lake")
        ok(api("POST", "namespaces", {"namespace": ["ns"]}))
        properties = {"write": "0", "write.metadata.previous-versions-max": "1"}
        for name in TABLES:
            ok(
                api(
                    "POST",
                    "namespaces/ns/tables",
                    {"name": name, "schema": {"fields": []}, "properties": properties},
                )
            )
        self.token = server.token()
        self.guest = server.token(server.create_user("lake", "guest"))
        self.lifecycle_clients = [LifecycleClient(self, f"k{number}") for number in range(lifecycle_clients)]
        self.appenders = appenders
        self.merged_table = MergedTable(self) if appenders else None

    def run(self, commits, faults, pause=1.0):
        """Runs until there have been this many acknowledged commits and faults. Returns the violations."""
        roles = [*[self.write] * WRITERS, *[self.read] * READERS, self.grant_and_revoke]
        roles += [lifecycle_client.step for lifecycle_client in self.lifecycle_clients]
        roles += [self.merged_table.append for _ in range(self.appenders)]
        with ThreadPoolExecutor(len(roles)) as pool:
            clients = [pool.submit(self.repeat, role, f"{self.seed}-{n}") for n, role in enumerate(roles)]
            try:
                self.inject_faults(clients, commits, faults, pause)
            finally:
                self.stopping.set()
        for client in clients:
            client.result()
        self.check_recovery()
        self.deployment.quiesce()
        for lifecycle_client in self.lifecycle_clients:
            lifecycle_client.check_unpurged()
        assert "panicked" not in self.deployment.logs()
        with ThreadPoolExecutor(4) as pool:
            versions = dict(zip(TABLES, pool.map(self.versions_of, TABLES), strict=True))
        found = [*violations(self.writes, self.reads, versions), *self.wrong_answers, *self.missing_files]
        return found + (list(self.merged_table.violations()) if self.merged_table else [])

    def inject_faults(self, clients, commits, faults, pause):
        random = random_module.Random(self.seed)
        remaining = []
        while not any(client.done() for client in clients):
            done = self.counts["acknowledged"]
            if done >= commits and self.counts["faults"] >= faults:
                return
            # The pause and the quota below spread the faults over the whole run.
            time.sleep(random.uniform(0.2, 1.8) * pause)
            if self.counts["faults"] < faults * (done / commits + 0.1):
                remaining = remaining or random.sample(self.deployment.faults, len(self.deployment.faults))
                fault = remaining.pop()
                # A fault in a proxy returns False if no request ran into it.
                if fault(random) is not False:
                    self.counts.update(["faults", fault.__name__])
                self.wait_for_a_commit(clients)

    def wait_for_a_commit(self, clients):
        """Also returns if a client has failed, so that its error is reported and not a time-out."""
        before = self.counts["acknowledged"]
        wait_until(
            "commits flow again",
            lambda: self.counts["acknowledged"] > before or any(client.done() for client in clients),
        )

    def repeat(self, role, seed):
        random = random_module.Random(seed)
        while not self.stopping.is_set():
            if self.deployment.is_restoring:
                time.sleep(0.05)
            else:
                role(random)

    def call(self, port, method, path, body=None, token=None, key=None):
        headers = {"Authorization": f"Bearer {token or self.token}"} | (
            {"Idempotency-Key": key} if key else {}
        )
        # The timeout is shorter than the server's own, so that clients also leave in the middle of
        # commits.
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=2)
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            status = reply.status
            content = json.loads(reply.read() or "null")
        except (OSError, http.client.HTTPException) as error:
            status = NEVER_SENT if isinstance(error, ConnectionRefusedError) else NO_ANSWER
            content = None
        finally:
            connection.close()
        if status == 500:
            assert content["error"]["type"] == "CommitStateUnknownException", content
        # Only the tables of the lifecycle clients come and go.
        assert status != 404 or "/namespaces/ns/" not in path, (method, path, content)
        assert status in (200, 201, 202, 204, 403, 404, 409, 500, 503, NEVER_SENT, NO_ANSWER), (path, content)
        if status in (503, NEVER_SENT):
            time.sleep(0.05)
        return status, content

    def new_key(self):
        return Key(str(uuid.uuid4()), self.deployment.restores)

    def until_final(self, random, method, path, body, key=None):
        """Repeats a change under one key, at any replica, until the run ends or a restore forgets the key."""
        key = key or self.new_key()
        while (
            not (self.stopping.is_set() or self.deployment.is_restoring)
            and self.deployment.restores == key.restores
        ):
            status, _ = self.call(random.choice(self.deployment.ports), method, path, body, key=key.text)
            if status in range(200, 500):
                return status
            self.counts["retries under a key"] += 1
        return NO_ANSWER

    def read(self, random, table=None):
        table = table or random.choice(TABLES)
        began = time.monotonic()
        status, loaded = self.call(random.choice(self.deployment.ports), "GET", path_of(table))
        if status != 200:
            return None
        write = int(loaded["metadata"]["properties"]["write"])
        self.reads.append(Read(table, began, time.monotonic(), loaded["metadata-location"], write))
        time.sleep(0.01)
        return loaded["metadata"]

    def write(self, random):
        kind = random.choices(["property", "append", "transaction"], [7, 1, 2])[0]
        # Half of the writes go to two hot tables, where they meet in groups.
        tables = random.sample(random.choice([TABLES, TABLES[:2]]), 2 if kind == "transaction" else 1)
        write = Write(next(self.ids), tuple(tables), None)
        change = marking(write)
        path = path_of(write.tables[0])
        body = change
        if kind == "transaction":
            named = [change | {"identifier": {"namespace": ["ns"], "name": name}} for name in write.tables]
            path = "/v1/lake/transactions/commit"
            body = {"table-changes": named}
        if kind == "append":
            if not (base := self.read(random, write.tables[0])):
                return
            write.required = base["current-snapshot-id"]
            replace_snapshot(change, base, write.id)

        write.began = time.monotonic()
        self.writes.append(write)
        key = self.new_key() if random.random() < 0.5 else None
        if key:
            status = self.until_final(random, "POST", path, body, key)
        else:
            status, _ = self.call(random.choice(self.deployment.ports), "POST", path, body)
        write.ended = time.monotonic()
        if status in (200, 204):
            write.outcome = "acknowledged"
        elif status in DEFINITE or status == NEVER_SENT:
            write.outcome = "refused"
        else:
            write.outcome = "unknown"
        if not self.stopping.is_set():
            self.counts[write.outcome] += 1
            self.counts[f"acknowledged at {self.deployment.level}"] += write.outcome == "acknowledged"
        # Few answers get lost by chance, so without this a fault would seldom strike during a repeat.
        if key and status != NO_ANSWER and random.random() < 0.5:
            again = self.until_final(random, "POST", path, body, key)
            self.counts["repeats of an answered request"] += again != NO_ANSWER
            if again not in (status, NO_ANSWER):
                self.wrong_answers.append(("answered differently", (write, status, again)))

    def grant_and_revoke(self, random):
        grant = {"grant": {"type": "catalog", "privilege": "TABLE_READ_PROPERTIES"}}
        # A restore also undoes grants and revocations.
        restores = self.deployment.restores
        for method, expected in (("PUT", 200), ("POST", 403)):
            if (
                self.deployment.restores != restores
                or self.until_final(random, method, GRANTS, grant) == NO_ANSWER
            ):
                return
            for port in self.deployment.ports:
                status, _ = self.call(port, "GET", path_of(TABLES[0]), token=self.guest)
                if status in (200, 403) and self.deployment.restores == restores:
                    self.counts["reads after a grant or a revocation"] += 1
                    if status != expected:
                        self.wrong_answers.append(("stale access", (method, status)))
            time.sleep(0.1)

    def check_recovery(self):
        """Checks that every replica, even one that was never restarted, commits to every table again."""
        for port, table in itertools.product(self.deployment.ports, TABLES):

            def commits(port=port, table=table):
                write = Write(next(self.ids), (table,), time.monotonic())
                self.writes.append(write)
                status, _ = self.call(port, "POST", path_of(table), marking(write))
                if status == 200:
                    write.ended = time.monotonic()
                    write.outcome = "acknowledged"
                return write.ended

            wait_until(f"the replica at {port} commits to {table}", commits)

    def versions_of(self, table):
        """Follows the files back from the pointer. Every one of them has to be readable."""
        loaded = wait_until(
            "it loads",
            lambda: (self.call(self.deployment.ports[0], "GET", path_of(table))[1] or {}).get(
                "metadata-location"
            ),
        )
        files = []
        file = loaded
        while file:
            metadata = json.loads(self.deployment.read(file))
            files.append((file, metadata["properties"], metadata["current-snapshot-id"]))
            file = metadata["metadata-log"] and metadata["metadata-log"][-1]["metadata-file"]
        versions = []
        before = {}
        for file, properties, snapshot in reversed(files):
            marks = {key: int(id) for key, id in properties.items() if key.startswith("mark-")}
            last = int(properties["write"])
            earlier = frozenset(id for key, id in marks.items() if before.get(key) != id) - {last}
            self.counts["commits that shared a file"] += len(earlier) + bool(earlier)
            versions.append(Version(file, last, snapshot, earlier))
            before = marks
        return versions


def marking(write):
    """The commit that records a write in a table's properties."""
    marks = {"write": str(write.id), f"mark-{write.id % MARKS}": str(write.id)}
    return {"requirements": [], "updates": [{"action": "set-properties", "updates": marks}]}


def replace_snapshot(change, base, snapshot_id):
    """Makes the change an append that requires `base`'s snapshot, and expires it."""
    parent = base["current-snapshot-id"] if base["snapshots"] else None
    snapshot = {"snapshot-id": snapshot_id, "parent-snapshot-id": parent, "manifest-list": "none.avro"}
    snapshot |= {"sequence-number": base["last-sequence-number"] + 1, "timestamp-ms": int(time.time() * 1000)}
    change["requirements"].append({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent})
    change["updates"] += [
        {"action": "add-snapshot", "snapshot": snapshot},
        {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id},
        {"action": "remove-snapshots", "snapshot-ids": [parent] if parent else []},
    ]
