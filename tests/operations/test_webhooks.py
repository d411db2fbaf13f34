"""Webhooks, checked with the CloudEvents and Standard Webhooks libraries."""

import contextlib
import json
import socket
import sqlite3

import pytest
import requests
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook, WebhookVerificationError

from support.backends import on_backends
from support.cli import run_command
from support.processes import free_port, wait_until
from support.replies import ok
from support.server import Server
from support.stand_ins.http import stand_in

SETTINGS = {"allow_hosts": "127.0.0.1", "root_credential": "root:s"}


class Receiver:
    def __init__(self):
        self.requests = []
        self.statuses = []

    def __call__(self, request, body):
        status = self.statuses.pop(0) if self.statuses else 204
        if status == 204:
            self.requests.append(({name.lower(): value for name, value in request.headers.items()}, body))
        return status, {"Location": "/elsewhere"}, b""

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
    # The stored signing secret outlasts a rotation of the server's key.
    with Server(tmp_path, **settings | {"secret_key": "n" * 32, "previous_secret_key": "k" * 32}):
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
