"""Writes and reads shared tables while a site is being hurt, and records what every client was told."""

import collections
import http.client
import itertools
import json
import random as random_module
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from fault_lake import Keeper
from history import Read, Version, Write, violations

from server import ok, wait_until

TABLES = [f"t{number}" for number in range(8)]
WRITERS, READERS = 10, 2
GRANTS = "/api/management/v1/catalogs/lake/catalog-roles/guest/grants"
# After these, the server promises that nothing has changed.
DEFINITE = {*range(400, 500), 502, 503}
NEVER_SENT, NO_ANSWER = "never sent", "no answer"
# An idempotency key, and how many restores there had been when it was made.
Key = collections.namedtuple("Key", ["text", "restores"])


def path_of(table):
    return f"/v1/lake/namespaces/ns/tables/{table}"


class FaultRun:
    def __init__(self, site, seed, keepers=0):
        self.site, self.seed, self.ids = site, seed, itertools.count(1)
        self.writes, self.reads, self.wrong_answers = [], [], []
        self.missing_files = []
        self.counts, self.stopping = collections.Counter(), threading.Event()
        server, api = site.server, site.server.api("lake")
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
        self.token, self.guest = server.token(), server.token(server.create_user("lake", "guest"))
        self.keepers = [Keeper(self, f"k{number}") for number in range(keepers)]

    def run(self, commits, faults, pause=1.0):
        """Goes on for that many acknowledged commits and faults, and gives the violations."""
        roles = [*[self.write] * WRITERS, *[self.read] * READERS, self.grant_and_revoke]
        roles += [keeper.step for keeper in self.keepers]
        with ThreadPoolExecutor(len(roles)) as pool:
            clients = [pool.submit(self.repeat, role, f"{self.seed}-{n}") for n, role in enumerate(roles)]
            try:
                self.hurt(clients, commits, faults, pause)
            finally:
                self.stopping.set()
        for client in clients:
            client.result()
        self.check_recovery()
        self.site.quiesce()
        for keeper in self.keepers:
            keeper.check_unpurged()
        assert "panicked" not in self.site.logs()
        with ThreadPoolExecutor(4) as pool:
            versions = dict(zip(TABLES, pool.map(self.versions_of, TABLES), strict=True))
        return [*violations(self.writes, self.reads, versions), *self.wrong_answers, *self.missing_files]

    def hurt(self, clients, commits, faults, pause):
        random, deck = random_module.Random(self.seed), []
        while not any(client.done() for client in clients):
            done = self.counts["acknowledged"]
            if done >= commits and self.counts["faults"] >= faults:
                return
            # Spreads the faults over the whole run.
            time.sleep(random.uniform(0.2, 1.8) * pause)
            if self.counts["faults"] < faults * (done / commits + 0.1):
                deck = deck or random.sample(self.site.faults, len(self.site.faults))
                # A relay's fault says whether any request ran into it.
                if (fault := deck.pop())(random) is not False:
                    self.counts.update(["faults", fault.__name__])
                before = self.counts["acknowledged"]
                wait_until("commits flow again", lambda before=before: self.counts["acknowledged"] > before)

    def repeat(self, role, seed):
        random = random_module.Random(seed)
        while not self.stopping.is_set():
            if self.site.is_restoring:
                time.sleep(0.05)
            else:
                role(random)

    def call(self, port, method, path, body=None, token=None, key=None):
        headers = {"Authorization": f"Bearer {token or self.token}"} | (
            {"Idempotency-Key": key} if key else {}
        )
        # Shorter than the server's own time-outs, so that clients also leave in the middle of commits.
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=2)
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            reply = connection.getresponse()
            status, content = reply.status, json.loads(reply.read() or "null")
        except (OSError, http.client.HTTPException) as error:
            status, content = NEVER_SENT if isinstance(error, ConnectionRefusedError) else NO_ANSWER, None
        finally:
            connection.close()
        if status == 500:
            assert content["error"]["type"] == "CommitStateUnknownException", content
        # Only the keepers' tables come and go.
        assert status != 404 or "/namespaces/ns/" not in path, (method, path, content)
        assert status in (200, 201, 202, 204, 403, 404, 409, 500, 503, NEVER_SENT, NO_ANSWER), (path, content)
        if status in (503, NEVER_SENT):
            time.sleep(0.05)
        return status, content

    def new_key(self):
        return Key(str(uuid.uuid4()), self.site.restores)

    def until_final(self, random, method, path, body, key=None):
        """Repeats a change under one key, at any replica, until the run ends or a restore forgets the key."""
        key = key or self.new_key()
        while not (self.stopping.is_set() or self.site.is_restoring) and self.site.restores == key.restores:
            status, _ = self.call(random.choice(self.site.ports), method, path, body, key=key.text)
            if status in range(200, 500):
                return status
            self.counts["retries under a key"] += 1
        return NO_ANSWER

    def read(self, random, table=None):
        table, began = table or random.choice(TABLES), time.monotonic()
        status, loaded = self.call(random.choice(self.site.ports), "GET", path_of(table))
        if status != 200:
            return None
        write = int(loaded["metadata"]["properties"]["write"])
        self.reads.append(Read(table, began, time.monotonic(), loaded["metadata-location"], write))
        time.sleep(0.01)
        return loaded["metadata"]

    def write(self, random):
        kind = random.choices(["property", "append", "transaction"], [7, 1, 2])[0]
        write = Write(next(self.ids), tuple(random.sample(TABLES, 2 if kind == "transaction" else 1)), None)
        change = {
            "requirements": [],
            "updates": [{"action": "set-properties", "updates": {"write": str(write.id)}}],
        }
        path, body = path_of(write.tables[0]), change
        if kind == "transaction":
            named = [change | {"identifier": {"namespace": ["ns"], "name": name}} for name in write.tables]
            path, body = "/v1/lake/transactions/commit", {"table-changes": named}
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
            status, _ = self.call(random.choice(self.site.ports), "POST", path, body)
        write.ended = time.monotonic()
        refused = status in DEFINITE or status == NEVER_SENT
        write.outcome = "acknowledged" if status in (200, 204) else "refused" if refused else "unknown"
        if not self.stopping.is_set():
            self.counts[write.outcome] += 1
            self.counts[f"acknowledged at {self.site.level}"] += write.outcome == "acknowledged"
        # Few answers get lost by chance, so without this a fault would seldom strike during a repeat.
        if key and status != NO_ANSWER and random.random() < 0.5:
            again = self.until_final(random, "POST", path, body, key)
            self.counts["repeats of an answered request"] += again != NO_ANSWER
            if again not in (status, NO_ANSWER):
                self.wrong_answers.append(("answered differently", (write, status, again)))

    def grant_and_revoke(self, random):
        grant = {"grant": {"type": "catalog", "privilege": "TABLE_READ_PROPERTIES"}}
        # A restore also undoes grants and revocations.
        restores = self.site.restores
        for method, expected in (("PUT", 200), ("POST", 403)):
            if self.site.restores != restores or self.until_final(random, method, GRANTS, grant) == NO_ANSWER:
                return
            for port in self.site.ports:
                status, _ = self.call(port, "GET", path_of(TABLES[0]), token=self.guest)
                if status in (200, 403) and self.site.restores == restores:
                    self.counts["reads after a grant or a revocation"] += 1
                    self.wrong_answers += [] if status == expected else [("stale access", (method, status))]
            time.sleep(0.1)

    def check_recovery(self):
        """Every replica, those that were never restarted too, commits to every table again."""
        for port, table in itertools.product(self.site.ports, TABLES):

            def commits(port=port, table=table):
                self.writes.append(write := Write(next(self.ids), (table,), time.monotonic()))
                update = {"action": "set-properties", "updates": {"write": str(write.id)}}
                if (
                    self.call(port, "POST", path_of(table), {"requirements": [], "updates": [update]})[0]
                    == 200
                ):
                    write.ended, write.outcome = time.monotonic(), "acknowledged"
                return write.ended

            wait_until(f"the replica at {port} commits to {table}", commits)

    def versions_of(self, table):
        """Follows the files back from the pointer. Every one of them has to be readable."""
        loaded = wait_until(
            "it loads",
            lambda: (self.call(self.site.ports[0], "GET", path_of(table))[1] or {}).get("metadata-location"),
        )
        versions, file = [], loaded
        while file:
            metadata = json.loads(self.site.read(file))
            versions.append(
                Version(file, int(metadata["properties"]["write"]), metadata["current-snapshot-id"])
            )
            file = metadata["metadata-log"] and metadata["metadata-log"][-1]["metadata-file"]
        return versions[::-1]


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
