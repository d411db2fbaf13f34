"""Webhooks, checked with the CloudEvents and Standard Webhooks libraries."""

import base64
import contextlib
import json
import socket
import sqlite3
import time

import pytest
import requests
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook, WebhookVerificationError

from support.backends import on_backends
from support.cli import nunatak, run_command
from support.processes import free_port, wait_until
from support.replies import ok
from support.server import Server
from support.stand_ins.http import stand_in

SETTINGS = {"allow_hosts": "127.0.0.1", "root_credential": "root:s"}


class Receiver:
    def __init__(self):
        self.requests = []
        self.statuses = []
        # Every request is recorded here as (path, Authorization), whatever the answer.
        self.calls = []
        self.reply_headers = {"Location": "/elsewhere"}

    def __call__(self, request, body):
        self.calls.append((request.path, request.headers["Authorization"]))
        status = self.statuses.pop(0) if self.statuses else 204
        if status == 204:
            self.requests.append(({name.lower(): value for name, value in request.headers.items()}, body))
        return status, self.reply_headers, b""

    def events(self, secret):
        """Verifies the deliveries, and returns each event once, as a receiver should take them."""
        verified = [Webhook(secret).verify(body, headers) for headers, body in list(self.requests)]
        return list({event["id"]: event for event in verified}.values())


def create(server, url, name="hook", **options):
    return server.manage("POST", "webhooks", {"name": name, "url": url} | options)


def commit(api, table, value, namespace="ns"):
    update = {"action": "set-properties", "updates": {"k": str(value)}}
    ok(api("POST", f"namespaces/{namespace}/tables/{table}", {"requirements": [], "updates": [update]}))


def await_delivery(server, name="hook"):
    wait_until("it has caught up", lambda: server.manage("GET", f"webhooks/{name}")["backlog"] == 0)


def deliver_a_change(server, receiver):
    """Makes a change, and returns the path and the `Authorization` with which its event came."""
    server.manage("POST", "principal-roles", {"principalRole": {"name": f"r{time.time_ns()}"}})
    await_delivery(server)
    return receiver.calls[-1]


def stored(server, column):
    with contextlib.closing(sqlite3.connect(server.folder / "nunatak-data" / "nunatak.db")) as database:
        return database.execute(f"SELECT {column} FROM webhooks").fetchone()[0]


def by_subject(events):
    return sorted(events, key=lambda event: event["subject"])


def test_a_receiver_that_is_down_across_a_restart_gets_every_event_in_order(tmp_path, database):
    port = free_port()
    receiver = Receiver()
    settings = SETTINGS | {"secret_key": "k" * 32}
    with Server(tmp_path, database, **settings) as server:
        created = create(server, f"http://127.0.0.1:{port}/hook")
        api = server.api("default")
        server.create_tables("default", a=None, b=None)
        for value in range(40):
            commit(api, "ab"[value % 2], value)
        wait_until("it has failed", lambda: server.manage("GET", "webhooks/hook")["failures"])
        assert "FAILED   Webhook hook" in run_command(server, "doctor", status=1)
        settings["database_url"] = server.database_url
    # The stored signing secret outlasts a rotation of the server's key. This server takes no jobs, or it
    # might be killed with the webhook's lease, which the next one would have to wait out.
    with Server(
        tmp_path, **settings | {"secret_key": "n" * 32, "previous_secret_key": "k" * 32}, jobs="none"
    ):
        pass
    with Server(tmp_path, **settings | {"secret_key": "n" * 32}) as server:
        ok(server.api("default")("DELETE", "namespaces/ns/tables/a"))
        receiver.statuses = [204] * 10 + [500]
        with stand_in(receiver, port):
            await_delivery(server)
        expected = server.manage("GET", f"events?cursor={created['webhook']['cursor']}")["events"]
        assert len(expected) == 45 and by_subject(receiver.events(created["secret"])) == by_subject(expected)
        state = server.manage("GET", "webhooks/hook")
        assert state["failures"] == 0 and created["secret"] not in json.dumps(state) + server.output()

    headers, body = receiver.requests[-1]
    event = from_http_event(HTTPMessage(headers, body))
    assert (event.get_type(), event.get_subject()) == ("nunatak.drop-table", "table ns.a")
    with pytest.raises(WebhookVerificationError):
        Webhook(created["secret"]).verify(body.replace(b"ns.a", b"ns.b"), headers)


def test_a_webhook_whose_sealing_key_is_lost_comes_back_only_with_all_its_secrets(tmp_path):
    receiver = Receiver()
    headers = {"Authorization": "Bearer key"}
    with stand_in(receiver) as url:
        with Server(tmp_path, **SETTINGS, secret_key="k" * 32, jobs="none") as server:
            secret = create(server, f"{url}/hook?code=1", headers=headers)["secret"]
        with Server(tmp_path, **SETTINGS, secret_key="n" * 32) as server:
            whole = {"url": f"{url}/hook?code=1", "secret": secret, "headers": headers}
            for left_out in ({"secret": None}, {"headers": None}, {"url": f"{url}/hook"}):
                reply = server.try_to_manage("PUT", "webhooks/hook", whole | left_out)
                assert reply.status_code == 503 and "NUNATAK_SECRET_KEY" in reply.text, left_out
            server.manage("PUT", "webhooks/hook", whole)
            assert deliver_a_change(server, receiver) == ("/hook?code=1", "Bearer key")


def test_receivers_that_hang_hold_up_no_commit_job_or_other_webhook(tmp_path):
    receiver = Receiver()
    with (
        Server(tmp_path, **SETTINGS) as server,
        socket.create_server(("127.0.0.1", 0), backlog=64) as silent,
        stand_in(receiver) as url,
    ):
        for number in range(8):
            create(server, f"http://127.0.0.1:{silent.getsockname()[1]}", f"silent{number}")
        secret = create(server, url, catalog="default", actions=["commit-table"])["secret"]
        with silent.accept()[0]:
            server.create_catalog("other", (server.warehouse / "other").as_uri())
            for catalog in ("other", "default"):
                server.create_tables(catalog, t=None)
                commit(server.api(catalog), "t", 1)
            run_command(server, "maintain", "default.ns.t", "remove-orphans")
            await_delivery(server)
        (event,) = receiver.events(secret)
        assert (event["type"], event["source"]) == ("nunatak.commit-table", "/nunatak/catalogs/default")
        assert server.manage("GET", "webhooks/silent0")["backlog"] > 5


def test_a_redirect_is_a_failure_and_two_replicas_send_each_event_once(tmp_path):
    receiver = Receiver()
    receiver.statuses = [307]
    with (
        Server(tmp_path, **SETTINGS) as server,
        Server(tmp_path, **SETTINGS),
        stand_in(lambda request, body: receiver(request, body) if request.path == "/hook" else None) as url,
    ):
        create(server, f"{url}/hook")
        for number in range(20):
            server.manage("POST", "principal-roles", {"principalRole": {"name": f"r{number}"}})
        await_delivery(server)
        subjects = [json.loads(body)["subject"] for _, body in receiver.requests]
        assert subjects == ["webhook hook", *(f"principal role r{number}" for number in range(20))]


def test_a_query_and_headers_reach_only_their_receiver(tmp_path):
    receiver = Receiver()
    (tmp_path / "headers").write_text("Authorization: Bearer hunter2\n")
    keyed = ("/hook?code=hunter2%2B==", "Bearer hunter2")
    with Server(tmp_path, **SETTINGS, log_level="debug") as server:
        with stand_in(receiver) as url:
            address = f"{url}/hook"
            shown = nunatak(server, f"webhooks create hook {url}{keyed[0]} --header @{tmp_path}/headers")
            assert deliver_a_change(server, receiver) == keyed
            server.manage("PUT", "webhooks/hook", {"url": address})
            assert deliver_a_change(server, receiver) == keyed

        server.manage("POST", "principal-roles", {"principalRole": {"name": "unheard"}})
        wait_until("it has failed", lambda: server.manage("GET", "webhooks/hook")["failures"])
        state = server.manage("GET", "webhooks/hook")
        assert (state["url"], state["hasQuery"], state["headerNames"]) == (address, True, ["authorization"])
        for command in ("webhooks", "webhooks --json", "export", "audit --json"):
            shown += nunatak(server, command)
        assert "hunter2" not in shown + server.output() + stored(server, "definition")

        cleared = server.manage("POST", "webhooks/hook/update-check", {"url": f"{address}?", "headers": {}})
        assert cleared["changes"] == ["query replaced", "headers replaced"]
        with stand_in(receiver) as other:
            server.manage("PUT", "webhooks/hook", {"url": f"{other}/hook"})
            assert deliver_a_change(server, receiver) == ("/hook", None)


def test_a_declared_query_and_headers_are_compared_and_outlast_an_export(tmp_path):
    receiver = Receiver()
    file = tmp_path / "declared.toml"
    with Server(tmp_path, **SETTINGS) as server, stand_in(receiver) as url:
        file.write_text(
            f'webhooks.hook = {{ url = "{url}/?k=${{KEY}}", headers.Authorization = "${{KEY}}" }}'
        )
        for key in ("hunter2", "hunter3"):
            foreseen = nunatak(server, f"apply --check --json {file}", status=1, KEY=key)
            assert "hunter" not in foreseen + nunatak(server, f"apply {file}", KEY=key)
            nunatak(server, f"apply --check {file}", KEY=key)
            assert deliver_a_change(server, receiver) == (f"/?k={key}", key)
        file.write_text(nunatak(server, "export"))
        nunatak(server, f"apply --check {file}")


def test_a_bad_query_or_header_is_refused_and_not_quoted(tmp_path):
    with Server(tmp_path, **SETTINGS) as server, stand_in(Receiver()) as url:
        for fields, cause in [
            ({"url": f"{url}/?k=hunter2#part"}, "no #"),
            ({"url": f"{url.replace('http', 'ftp')}/?k=hunter2"}, "http or https"),
            ({"headers": {"Authorization: hunter2": "x"}}, "header's name"),
            ({"headers": {"X-Key": "hunter2\r\nHost: other"}}, "control character"),
            ({"headers": {"X-Key": "hunter2", "x-key": "hunter2"}}, "twice"),
            ({"headers": {"X-Key": "hunter2" * 2000}}, "at most"),
            ({"headers": {f"X-{number}": "hunter2" for number in range(21)}}, "at most"),
            *(({"headers": {name: "hunter2"}}, "server's to set") for name in ("Host", "Webhook-Id")),
        ]:
            reply = server.try_to_manage("POST", "webhooks", {"name": "hook", "url": url} | fields)
            assert (reply.status_code, cause in reply.text, "hunter2" in reply.text) == (400, True, False)
        assert "hunter2" not in nunatak(server, f"webhooks create hook {url} --header hunter2", status=2)


def test_a_410_stops_delivery_until_the_webhook_is_resumed(tmp_path, database):
    gone = Receiver()
    gone.statuses = [410]
    with Server(tmp_path, database, **SETTINGS) as server, stand_in(gone) as url:
        secret = create(server, url)["secret"]
        wait_until("it has failed", lambda: gone.calls and server.manage("GET", "webhooks/hook")["failures"])
        assert server.manage("GET", "webhooks/hook")["stopped"]
        assert "delivery has stopped" in nunatak(server, "webhooks")
        assert "webhooks resume" in run_command(server, "doctor", status=1)
        # Another webhook's delivery shows that the sender has been round again.
        with stand_in(Receiver()) as other:
            create(server, other, "other")
            await_delivery(server, "other")
        assert len(gone.calls) == 1

        nunatak(server, "webhooks resume hook")
        await_delivery(server)
        assert [event["subject"] for event in gone.events(secret)][:2] == ["webhook hook", "webhook other"]
        assert not server.manage("GET", "webhooks/hook")["stopped"]


def test_retry_after_puts_off_the_next_attempt(tmp_path):
    busy = Receiver()
    busy.statuses = [429]
    busy.reply_headers = {"Retry-After": "1800"}
    with Server(tmp_path, **SETTINGS) as server, stand_in(busy) as url:
        created = create(server, url)["webhook"]["createTimestamp"]
        wait_until("it has failed", lambda: busy.calls and server.manage("GET", "webhooks/hook")["failures"])
        assert stored(server, "due_ms") >= created + 1800_000
        assert not server.manage("GET", "webhooks/hook")["stopped"]


def test_the_old_and_the_new_secret_both_verify_after_a_rotation(tmp_path):
    receiver = Receiver()
    new = f"whsec_{base64.b64encode(b'n' * 32).decode()}"
    with Server(tmp_path, **SETTINGS) as server, stand_in(receiver) as url:
        old = create(server, url, actions=["create-principal-role"])["secret"]
        server.manage(
            "PUT", "webhooks/hook", {"url": url, "actions": ["create-principal-role"], "secret": new}
        )
        deliver_a_change(server, receiver)
    assert receiver.events(old) == receiver.events(new) != []


@on_backends("glue")
def test_a_change_upstream_has_its_event_though_the_server_dies_before_the_answer(
    backend, federating_server, api, ns, table
):
    cursor = federating_server.manage("GET", "events?cursor=latest")["cursor"]
    assert not api("POST", "namespaces", {"namespace": [ns]}).ok
    with (
        backend.proxy.inject(federating_server.process.kill, backend.swap_marker),
        pytest.raises(requests.ConnectionError),
    ):
        commit(api, "t", 1, ns)
    with (
        contextlib.closing(
            sqlite3.connect(federating_server.folder / "nunatak-data" / "nunatak.db")
        ) as database,
        database,
    ):
        database.execute("UPDATE announced_changes SET announced_ms = announced_ms - 120000")
    with Server(federating_server.folder, root_credential=federating_server.credential) as server:
        (event,) = wait_until(
            "it is given up", lambda: server.manage("GET", f"events?cursor={cursor}")["events"]
        )
        assert (event["subject"], event["data"]["detail"]) == (
            f"table {ns}.t",
            "may not have happened: set-properties",
        )
