"""GCS against a stand-in for Google's services. What we send is compared with Google's own library."""

import json
import time
import types
from urllib.parse import parse_qsl, unquote

import google.auth.jwt
import google.oauth2.credentials
import pytest
from google.auth import aws, downscoped, identity_pool

from support.processes import wait_until
from support.replies import ok, statuses
from support.server import Server
from support.stand_ins import sigv4
from support.stand_ins.google_cloud import SERVER, google_stand_in
from support.stand_ins.http import stand_in
from support.stand_ins.internet import internet

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
TABLE = "namespaces/ns/tables/t"


@pytest.fixture
def cloud():
    with google_stand_in() as google:
        yield google


def exchange_by_googles_library(source_token, role, expression):
    sent = {}

    def capture(url, body, **_):
        sent.update(parse_qsl(body.decode()))
        return types.SimpleNamespace(status=200, data=b'{"access_token": "t", "expires_in": 1}')

    resource = "//storage.googleapis.com/projects/_/buckets/bucket"
    rule = downscoped.AccessBoundaryRule(
        resource, [f"inRole:roles/storage.{role}"], downscoped.AvailabilityCondition(expression)
    )
    source = google.oauth2.credentials.Credentials(source_token)
    source.refresh = lambda _: None
    downscoped.Credentials(source, downscoped.CredentialAccessBoundary([rule])).refresh(capture)
    return sent


def test_a_token_is_downscoped_as_googles_library_does_it(tmp_path, cloud):
    with Server(tmp_path, allow_hosts="127.0.0.1") as server:
        own = {"credentials": {"serviceAccountKey": cloud.key_file}, "gcsServiceAccount": "lake@example.iam"}
        server.create_catalog("lake", "gs://bucket/wh", **cloud.storage_config, **own)
        server.create_tables("lake", t="gs://bucket/wh/it's")
        expression = (
            r"resource.name.startsWith('projects/_/buckets/bucket/objects/wh/it\'s/') || "
            r"api.getAttribute('storage.googleapis.com/objectListPrefix', '').startsWith('wh/it\'s/')"
        )
        for privilege, role in (("TABLE_READ_DATA", "objectViewer"), ("TABLE_WRITE_DATA", "objectUser")):
            api = server.api("lake", server.create_user("lake", privilege, privilege))
            config = api("GET", TABLE, delegation="vended-credentials").json()["config"]
            assert cloud.tokens[config["gcs.oauth2.token"]][0] == "lake@example.iam"
            assert config["gcs.oauth2.token-expires-at"] == "4102444800000"
            assert config["gcs.oauth2.refresh-credentials-endpoint"] == f"v1/lake/{TABLE}/credentials"

            ours = cloud.exchanges[-1]
            theirs = exchange_by_googles_library(ours["subject_token"], role, expression)
            assert json.loads(ours.pop("options")) == json.loads(unquote(theirs.pop("options")))
            assert ours == theirs


def test_the_standard_key_file_serves_tables_a_check_and_a_purge(tmp_path, cloud):
    (tmp_path / "key.json").write_text(cloud.key_file)
    # The key wins over the variables of `object_store`, which may be set for another purpose.
    chain = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json"), "SERVICE_ACCOUNT": "nunatak"}
    with Server(tmp_path, variables=chain, allow_hosts="127.0.0.1", cache_size=0) as server:
        server.create_catalog("lake", "gs://bucket/wh", **cloud.storage_config)
        server.create_tables("lake", t=None)
        (stored,) = cloud.objects.values()
        assert server.api("lake")("GET", TABLE).json()["metadata"] == json.loads(stored)
        assert statuses(server.check_storage("lake")) == "passed passed passed passed passed passed"
        server.hold_no_drops("lake")
        server.api("lake")("DELETE", f"{TABLE}?purgeRequested=true")
        wait_until("the bucket is empty", lambda: not cloud.objects)


@pytest.fixture
def serving(stack, tmp_path, cloud):
    """A function that starts a server with these variables, and a table in a catalog without keys.

    The catalog names no address, so the server goes to Google's own, where the stand-in answers.
    """

    def start(variables, storage=None, **settings):
        way_out = stack.enter_context(internet(tmp_path, {"*.googleapis.com": cloud.answer}))
        settings |= {"outbound_proxy_bypass": "127.0.0.1"}
        server = stack.enter_context(Server(tmp_path, variables=way_out | variables, **settings))
        server.create_catalog("lake", "gs://bucket/wh", storageType="GCS", **storage or {})
        server.create_tables("lake", t=None)
        return server

    return start


def with_file(folder, content):
    (folder / "credentials.json").write_text(json.dumps(content))
    return {"GOOGLE_APPLICATION_CREDENTIALS": str(folder / "credentials.json")}


def on_an_instance(cloud):
    return {"GCE_METADATA_HOST": cloud.url.removeprefix("http://")}


def vended(server):
    return ok(server.api("lake")("GET", TABLE, delegation="vended-credentials"))["config"]


def seconds_left(config):
    return int(config["gcs.oauth2.token-expires-at"]) / 1000 - time.time()


def test_an_instances_token_is_vended_with_its_real_expiry(serving, cloud):
    assert 2900 < seconds_left(vended(serving(on_an_instance(cloud)))) <= 3000


def test_a_token_that_java_would_renew_at_once_is_replaced_as_soon_as_google_has_another(serving, cloud):
    cloud.instance_seconds = 280
    server = serving(on_an_instance(cloud))
    # Without this address, Java would fail when the token has three minutes left.
    assert "gcs.oauth2.refresh-credentials-endpoint" in vended(server)
    started = time.monotonic()
    ok(server.api("lake")("GET", f"{TABLE}/credentials"))
    assert time.monotonic() - started >= 2, "the reply is to slow Java's loop down"

    cloud.instance_seconds = 3599
    (renewed,) = ok(server.api("lake")("GET", f"{TABLE}/credentials"))["storage-credentials"]
    assert seconds_left(renewed["config"]) > 3000


def test_a_lifetime_that_google_refuses_becomes_an_hour(serving, cloud):
    server = serving(
        on_an_instance(cloud), {"gcsServiceAccount": "lake@example.iam"}, credential_lifetime="4h"
    )
    assert cloud.tokens[vended(server)["gcs.oauth2.token"]][0] == "lake@example.iam"
    assert "The lifetime is too long." in server.output()


def test_gclouds_own_login_is_used(serving, cloud, tmp_path):
    user = {"client_id": "id", "client_secret": "secret", "refresh_token": "refresh"}
    file = tmp_path / ".config/gcloud/application_default_credentials.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps(user | {"type": "authorized_user"}))
    assert seconds_left(vended(serving({"HOME": str(tmp_path)}))) > 3000
    assert cloud.logins[-1] == user | {"grant_type": "refresh_token"}


def external_account(source, token_type="urn:ietf:params:oauth:token-type:jwt"):
    return {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/k",
        "subject_token_type": token_type,
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": source,
    }


def login_by_googles_library(credentials):
    sent = {}

    def capture(url, body, **_):
        sent.update(parse_qsl(body.decode()))
        return types.SimpleNamespace(status=200, data=b'{"access_token": "t", "expires_in": 1}')

    credentials.with_scopes([SCOPE])._perform_refresh_token(capture)
    return sent


def test_an_external_account_logs_in_as_googles_library_does(serving, cloud, tmp_path):
    subject = tmp_path / "token"
    subject.write_text("first")
    account = external_account({"file": str(subject)})
    server = serving(with_file(tmp_path, account))
    assert cloud.logins[-1] == login_by_googles_library(identity_pool.Credentials.from_info(account))

    subject.write_text("second\n")
    assert cloud.tokens[vended(server)["gcs.oauth2.token"]][0] == SERVER
    assert cloud.logins[-1]["subject_token"] == "second"


def test_an_external_account_may_fetch_its_token_and_impersonate(stack, serving, cloud, tmp_path):
    def issuer(request, _):
        return 200, {}, json.dumps({"id": f"for {request.headers['Metadata']}"}).encode()

    source = {"url": stack.enter_context(stand_in(issuer)), "headers": {"Metadata": "True"}}
    account = external_account(source | {"format": {"type": "json", "subject_token_field_name": "id"}})
    account["service_account_impersonation_url"] = (
        "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/sa@example.iam:generateAccessToken"
    )
    token = vended(serving(with_file(tmp_path, account)))["gcs.oauth2.token"]
    assert (cloud.logins[-1]["subject_token"], cloud.tokens[token][0]) == ("for True", "sa@example.iam")


def test_an_external_account_on_aws_proves_the_servers_identity(serving, cloud, tmp_path, monkeypatch):
    url = "https://sts.{region}.amazonaws.com?Action=GetCallerIdentity&Version=2011-06-15"
    source = {"environment_id": "aws1", "regional_cred_verification_url": url}
    account = external_account(source, "urn:ietf:params:aws:token-type:aws4_request")
    keys = {
        "AWS_ACCESS_KEY_ID": "AKIDTEST",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_REGION": "eu-west-1",
    }
    serving(with_file(tmp_path, account) | keys)
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    logins = [cloud.logins[-1], login_by_googles_library(aws.Credentials.from_info(account))]
    ours, theirs = (json.loads(unquote(login["subject_token"])) for login in logins)
    headers = {header["key"]: header["value"] for header in ours.pop("headers")}
    assert set(headers) == {header["key"] for header in theirs.pop("headers")} and ours == theirs

    headers |= {"Host": headers["host"], "X-Amz-Date": headers["x-amz-date"]}
    call = types.SimpleNamespace(command="POST", path="/?" + url.split("?")[1], headers=headers)
    assert sigv4.signer_of(call, b"") == ("AKIDTEST", "eu-west-1", "sts")


def test_a_catalog_cannot_bring_an_external_account(sqlite_server):
    key = json.dumps(external_account({"file": "/etc/passwd"}))
    with pytest.raises(AssertionError, match="service account's key file"):
        sqlite_server.create_catalog(
            "c", "gs://b/wh", storageType="GCS", credentials={"serviceAccountKey": key}
        )
