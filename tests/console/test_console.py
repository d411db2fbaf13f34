"""The console, in Chromium. NUNATAK_TEST_SCREENSHOTS names a folder for a picture of each page."""

import html
import os
import re
from pathlib import Path
from urllib.parse import quote

import pytest
import requests

from support import sample_data
from support.backends import on_backends
from support.browser import BrowserSession, chromium
from support.payloads import set_property
from support.processes import free_port
from support.replies import ok
from support.sample_data import AS_SHOWN, HOSTILE_NAME, SNAPSHOT_ID
from support.server import Server
from support.servers.oidc import sign_in_provider
from support.tables import ids_in, new_table, rows

pytestmark = pytest.mark.browser
TABLE = "/catalogs/default/namespaces/ns/tables/t"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    sessions = []

    def visit(server, **options):
        sessions.append(BrowserSession(browser, server, **options))
        return sessions[-1]

    yield visit
    for session in sessions:
        session.page.context.close()
        assert not session.problems


def test_from_a_new_catalog_to_a_restored_table(server, visit):
    root = visit(server)
    root.open()
    root.fill({"Client id": "root", "Client secret": "wrong"})
    root.press("Sign in")
    root.sees("The client id or secret is wrong")
    root.sign_in(server.credential).follow("Add a catalog")
    root.page.get_by_role("link", name="Managed").click()
    root.fill({"Name": "sales", "Base location": "file:///not/allowed", "Storage type": "FILE"})
    root.press("Test the connection")
    root.sees("NUNATAK_ALLOW_PATHS")
    root.fill({"Base location": (server.warehouse / "sales").as_uri()})
    root.press("Test the connection")
    root.sees("Storage: everything works")
    assert server.try_to_manage("GET", "catalogs/sales").status_code == 404
    root.press("Add the catalog")
    root.sees("Nothing here")
    root.fill({"New namespace": "shop"})
    root.press("Create")
    root.sees("Tables and views appear here")
    table = new_table(server, "sales", "shop.orders")
    for row in range(5):
        table.append(rows(row))
    new_table(server, "sales", "shop.salaries")

    root.follow("Roles")
    root.fill({"New role": "analysts"})
    root.press("Create")
    root.sees("No principal has this role")
    root.follow("Principals")
    root.fill({"New principal": "ana"})
    root.press("Create")
    root.sees("It is not shown again")
    credential = ":".join(root.page.locator("pre").all_inner_texts())
    root.follow("Continue")
    root.fill({"Role": "analysts"})
    root.press("Add")
    root.sees("Saved")
    root.follow("Catalogs", "sales", "shop", "orders", "Access")
    root.fill({"Privilege": "TABLE_READ_DATA", "To catalog role": "readers", "Held by": "analysts"})
    root.press("Grant")
    root.sees("Granted", "readers", "ana")

    ana = visit(server).sign_in(credential)
    assert "default" not in ana.text() and "Principals" not in ana.page.inner_text("aside")
    ana.follow("sales", "shop")
    ana.sees("orders")
    assert "salaries" not in ana.text()
    ana.page.keyboard.press("/")
    ana.page.keyboard.type("s\n")
    ana.sees("shop.orders")
    assert "salaries" not in ana.text()
    for path in ("/catalogs/sales/namespaces/shop/tables/salaries", "/principals", "/activity", "/webhooks"):
        assert ana.open(path).status == 403
    ana.open("/catalogs/sales/namespaces/shop/tables/orders/health")
    ana.press("Compact: run")
    ana.sees("ana lacks TABLE_WRITE_DATA")

    root.follow("Health")
    root.sees("5 data file(s) are worth compacting")
    root.press("Compact: run")
    root.sees("finished")
    assert (len(list(table.refresh().scan().plan_files())), ids_in(table)) == (1, [0, 1, 2, 3, 4])

    ok(server.api("sales")("DELETE", "namespaces/shop/tables/orders?purgeRequested=true"))
    root.follow("Dropped")
    root.press("Restore shop.orders")
    root.sees("Restored", str(table.current_snapshot().snapshot_id))
    assert ana.open("/catalogs/sales/namespaces/shop/tables/orders").status == 200
    root.press("Protect")
    root.sees("Protected against a drop")
    assert not server.api("sales")("DELETE", "namespaces/shop/tables/orders").ok
    root.follow("Access")
    root.press("Revoke")
    root.sees("Revoked")
    assert ana.open("/catalogs/sales").status == 403


def test_a_preset_is_given_with_one_form_and_an_idle_property_is_pointed_out(sqlite_server, visit):
    server = sqlite_server
    new_table(server)
    login = server.manage("POST", "principals", {"principal": {"name": "ana"}})["credentials"]
    ana = server.api("default", f"{login['clientId']}:{login['clientSecret']}")
    root = visit(server).sign_in(server.credential, "/catalogs/default/namespaces/ns/access")
    root.press("Give")
    root.sees("Give either a principal or a principal role")
    root.fill({"Preset": "writer", "For a principal": "ana"})
    root.press("Give")
    root.sees("Granted", "personal-ana", "TABLE_WRITE_DATA")
    ok(ana("POST", "namespaces/ns/tables/t", set_property("k")))

    root.open("/catalogs/default/settings")
    root.fill({"Key": "polaris.config.allow.overlapping.table.location", "Value": "true"})
    root.press("Set")
    root.sees("has no effect: no two tables may share a folder")
    root.follow("Catalogs")
    root.sees("check its settings")


def pages_of(session, left_out="pageToken"):
    """Follows every link that does not match `left_out`, and yields each page's path once it is open."""
    waiting = [session.root]
    seen = {session.root}
    while waiting:
        address = waiting.pop(0)
        assert session.page.goto(address).status == 200, (address, session.text())
        yield address.removeprefix(session.root)
        links = session.page.eval_on_selector_all("a:not(.skip)", "links => links.map(link => link.href)")
        waiting += sorted(link for link in set(links) - seen if not re.search(left_out, link))
        seen.update(links)


def test_every_page_shows_what_others_wrote_as_text(tmp_path, visit):
    with Server(tmp_path, allow_hosts="127.0.0.1") as server:
        server.create_catalog(HOSTILE_NAME, (server.warehouse / "second").as_uri())
        server.create_user("default", HOSTILE_NAME, "TABLE_LIST")
        server.manage("POST", "webhooks", {"name": HOSTILE_NAME, "url": f"http://127.0.0.1:{free_port()}"})
        sample_data.add_hostile_names(server)
        root = visit(server).sign_in(server.credential)
        texts = {}
        for path in pages_of(root):
            texts[path] = root.text()
            assert root.page.locator("main img, body script").count() == 0, path
            assert texts[path].replace("\n", "").replace("\t", "").isprintable(), path
        table = f"/catalogs/default/namespaces/odd/tables/{quote(HOSTILE_NAME, safe='')}"
        for path in (
            table,
            f"{table}/schema",
            f"{table}/snapshots",
            "/catalogs/default/namespaces/odd/views/v",
        ):
            assert AS_SHOWN in texts[path], path
        assert str(SNAPSHOT_ID) in texts[f"{table}/snapshots"]
        assert all(
            HOSTILE_NAME in texts[path] for path in ("", "/principals", "/roles", "/webhooks", "/activity")
        )
        root.open(f"/search?text={quote(HOSTILE_NAME)}")
        root.sees(f"odd.{HOSTILE_NAME}")

        # Such names also come back from a form as they were, and work in the settings to paste.
        root.open(f"{table}/connect")
        client_id, secret = server.credential.split(":")
        snippet = root.page.locator("pre").last.inner_text()
        names = {}
        exec(snippet.replace("CLIENT_ID", client_id).replace("CLIENT_SECRET", secret), names)
        assert names["table"].name() == ("odd", HOSTILE_NAME)
        root.open("/webhooks")
        root.press("Delete")
        root.sees("No webhooks")


def test_every_page_of_a_real_lake_fits_its_window_and_labels_its_controls(sqlite_server, visit):
    sample_data.add_lake(sqlite_server)
    folder = os.environ.get("NUNATAK_TEST_SCREENSHOTS")
    root = visit(sqlite_server).sign_in(sqlite_server.credential)
    unlabelled = """fields => fields.filter(field => !field.labels.length && !field.ariaLabel).length"""
    paths = []
    for path in pages_of(
        root, "pageToken|/(customers|order_lines|products|finance|eu|default|checkout-writer)$"
    ):
        paths.append(path)
        assert root.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        assert (
            root.page.eval_on_selector_all("input:not([type=hidden]), select, textarea", unlabelled) == 0
        ), path
        for scheme in ("dark", "light") if folder else ():
            root.page.emulate_media(color_scheme=scheme)
            name = re.sub(r"\W+", "-", path).strip("-")
            root.page.screenshot(path=Path(folder) / scheme / f"{name or 'catalogs'}.png", full_page=True)
    for page in ("/orders/jobs/", "/generic-tables/clicks", "/tables/orders_2019/schema", "type=ROUTED"):
        assert any(page in path for path in paths), page
    root.open("/catalogs/lake/namespaces/shop/tables/orders/schema")
    root.sees("Renamed customer to customer_id", "Added channel (string)", "ship_to.city", "list<string>")
    root.follow("Overview")
    root.sees("day(placed_at)")
    assert root.page.get_by_role("img", name="over time").count() == 3


@on_backends("hadoop-files", "glue", "hive2", "jdbc-sqlite", "nessie", "nunatak")
def test_an_external_catalog_is_tested_added_browsed_and_searched(
    backend, federating_server, ns, table, visit
):
    """The form is filled with the settings that the tests' own catalog has."""
    root = visit(federating_server).sign_in(federating_server.credential)
    root.open(f"/new-catalog?type={backend.connection['connectionType']}")
    root.page.get_by_text("More settings").click()
    connection = dict(backend.connection)
    storage = {"storageType": "FILE"} | backend.storage
    login = dict(connection.pop("authenticationParameters", {}))
    kind = storage.pop("storageType")
    fields = {"name": "again", "location": backend.base, "storage": kind}
    fields |= {f"keys.{kind}.{key}": value for key, value in storage.pop("credentials", {}).items()}
    fields |= {f"storage.{kind}.{key}": value for key, value in storage.items()}
    if root.page.locator("[name=login]").count():
        fields["login"] = login.pop("authenticationType", "IMPLICIT")
        fields |= {f"login.{fields['login']}.{key}": value for key, value in login.items()}
    fields |= {f"connection.{key}": value for key, value in connection.items()}
    for name, value in fields.items():
        for field in root.page.locator(f"[name='{name}'], [name='{name}?']").all():
            if isinstance(value, bool):
                field.set_checked(value)
            elif name in ("storage", "login", "connection.preset"):
                field.select_option(value)
            else:
                field.fill(value)
    root.press("Test the connection")
    # Other tests share the backend, and the one table that is tried may be one of their odd ones.
    expected = federating_server.check("ext", "connection")
    assert expected["list-tables"]["status"] == "passed"
    root.sees("Storage: everything works", *(step["status"] + name for name, step in expected.items()))
    root.press("Add the catalog")
    root.sees("Created")
    root.fill({"Search in this catalog": f"{ns}.t"})
    root.press("Search")
    root.follow(f"{ns}.t", "Schema")
    root.sees("Started with")


def test_a_routed_catalog_is_added_and_browsed_without_the_script(sqlite_server, visit):
    sqlite_server.create_catalog("other", (sqlite_server.warehouse / "other").as_uri())
    new_table(sqlite_server, "other", "shop.orders")
    root = visit(sqlite_server, java_script_enabled=False)
    root.open("/new-catalog?type=ROUTED")
    for name, value in zip(("client-id", "secret"), sqlite_server.credential.split(":"), strict=True):
        root.page.fill(f"[name={name}]", value)
    root.press("Sign in")
    root.page.fill("[name=name]", "all")
    root.page.fill("[name=namespace-routes]", "shop = other")
    root.press("Add the catalog")
    root.follow("shop", "orders")
    root.sees("No data yet")


def form_token(reply):
    return html.unescape(re.search('name="form-token" value="(.*?)"', reply.text)[1])


def test_cookies_forms_and_headers(server):
    root = f"{server.origin}/console"
    client = requests.Session()
    page = client.get(f"{root}/roles")
    planted = client.cookies["nunatak-console"]
    client_id, secret = server.credential.split(":")
    login = {"client-id": client_id, "secret": secret, "next": "//elsewhere.example"}
    assert client.post(f"{root}/sign-in", login).status_code == 403
    reply = client.post(f"{root}/sign-in", login | {"form-token": form_token(page)}, allow_redirects=False)
    assert (
        reply.headers["Location"].startswith("/console/")
        and "HttpOnly; SameSite=Lax" in reply.headers["Set-Cookie"]
    )
    key = client.cookies["nunatak-console"]
    assert key != planted and "sign-in" in requests.get(root, cookies={"nunatak-console": planted}).url
    api = f"{server.origin}/management/v1/catalogs"
    assert client.get(api, headers={"Authorization": f"Bearer {key}"}).status_code == 401

    roles = client.get(f"{root}/roles")
    assert "default-src 'none'" in roles.headers["Content-Security-Policy"] and "unsafe" not in str(
        roles.headers
    )
    assert roles.headers["Cache-Control"] == "no-store" and "Content-Encoding" not in roles.headers
    for token, site in [
        ("", "same-origin"),
        (form_token(page), "same-origin"),
        (form_token(roles), "same-site"),
    ]:
        forged = client.post(
            f"{root}/roles", {"name": "forged", "form-token": token}, headers={"Sec-Fetch-Site": site}
        )
        assert forged.status_code == 403
    assert server.try_to_manage("GET", "principal-roles/forged").status_code == 404
    assert [client.get(root + path).status_code for path in ("/nope", "/catalogs/%ff", TABLE)] == [
        404,
        400,
        404,
    ]

    client.post(f"{root}/sign-out", {"form-token": form_token(roles)})
    assert "sign-in" in requests.get(root, cookies={"nunatak-console": key}).url
    assert key not in server.output() and secret not in server.output().split("');")[-1]


def test_a_session_ends_with_its_secret_and_https_makes_the_cookie_secure(tmp_path, sqlite_server, visit):
    user = visit(sqlite_server).sign_in(sqlite_server.create_user("default", "ana", "TABLE_LIST"))
    sqlite_server.manage("POST", "principals/ana/reset")
    assert "/sign-in" in user.open().url
    (tmp_path / "proxied").mkdir()
    address = f"127.0.0.1:{free_port()}"
    with Server(tmp_path / "proxied", listen=address, public_url="https://127.0.0.1/nunatak"):
        page = requests.get(f"http://{address}/console/sign-in")
        assert re.fullmatch("__Host-.*; Path=/; Secure", page.headers["Set-Cookie"])
        assert 'action="/nunatak/console/sign-in"' in html.unescape(page.text)


def test_a_session_from_a_time_without_authentication_has_only_its_own_rights(tmp_path, visit):
    address = f"127.0.0.1:{free_port()}"
    with Server(tmp_path, listen=address, no_auth="true", root_credential="root:s") as server:
        user = visit(server)
        assert user.open("/principals").status == 200
        user.open("/sign-in")
        client_id, secret = server.create_user("default", "ana").split(":")
        user.fill({"Client id": client_id, "Client secret": secret})
        user.press("Sign in")
        user.sees("Catalogs")
    with Server(tmp_path, listen=address, root_credential="root:s"):
        assert user.open("/principals").status == 403


@pytest.mark.node
def test_signing_in_at_an_oidc_provider(tmp_path, visit):
    port = free_port()
    own_port = free_port()
    (tmp_path / "settings.toml").write_text(f"""
        [[oidc_providers]]
        issuer = "http://localhost:{port}"
        audience = "urn:nunatak"
        client_id = "console"
        client_secret = "a secret+%"
        label = "Example Corp"
        """)
    callback = f"http://127.0.0.1:{own_port}/console/sign-in/callback/localhost"
    with (
        Server(tmp_path, config="settings.toml", listen=f"127.0.0.1:{own_port}") as server,
        sign_in_provider(port, callback),
    ):
        server.create_role("default", "analysts", federated=True)
        server.grant("default", "analysts", "TABLE_READ_DATA")
        new_table(server)
        user = visit(server)
        other = visit(server)
        answers = []
        user.page.on(
            "request", lambda request: request.url.startswith(callback) and answers.append(request.url)
        )
        user.open(TABLE)
        user.follow("Continue with Example Corp")
        user.page.get_by_role("link", name="ana").click()
        user.sees("No data yet")
        assert f"ana (http://localhost:{port})" in user.page.inner_text("aside")
        assert user.open("/principals").status == 403

        # The provider's answer to one browser's sign-in must not work in another browser.
        other.open()
        other.follow("Continue with Example Corp")
        assert other.page.goto(answers[0]).status == 403
        other.sees("did not start in this browser")
