"""What AWS, Cloudflare R2 and other stores demand and MinIO does not, against stand-ins.

The stand-ins answer under the services' own host names.
"""

import json
import re
import time
import types

import pytest
import requests

from support.cli import run_command
from support.console import signed_in
from support.payloads import SCHEMA
from support.processes import wait_until
from support.replies import ok, statuses
from support.server import Server
from support.stand_ins import sigv4
from support.stand_ins.aws import R2, R2_KEYS, S3, SERVER_ARN, Sts, error
from support.stand_ins.http import stand_in
from support.stand_ins.internet import internet

TABLE = "namespaces/ns/tables/t"
ROLE = "arn:aws:iam::123456789012:role/lake"
KMS_KEY = "arn:aws:kms:eu-west-1:123456789012:key/1234"
ALL_PASS = "passed passed passed passed passed passed"


@pytest.fixture
def aws():
    sts = Sts()
    return types.SimpleNamespace(sts=sts, s3=S3(sts))


@pytest.fixture
def serving(stack, tmp_path, aws):
    """A function that starts a server with the catalog `lake`, whose settings get `storage` added."""

    def start(storage=None, variables=None, table=True, hosts=None, **settings):
        hosts = hosts or {"sts.*": aws.sts.answer, "*s3*": aws.s3.answer}
        way_out = stack.enter_context(internet(tmp_path, hosts))
        server = stack.enter_context(Server(tmp_path, variables=way_out | (variables or {}), **settings))
        usual = {"storageType": "S3", "region": "eu-west-1", "roleArn": ROLE, "credentials": sigv4.KEYS}
        server.create_catalog("lake", "s3://lake/wh", **usual | (storage or {}))
        if table:
            server.create_tables("lake", t=None)
        return server

    return start


def vended(server, credential=None):
    return ok(server.api("lake", credential)("GET", TABLE, delegation="vended-credentials"))["config"]


def session_of(aws, config):
    return aws.sts.sessions[config["s3.session-token"]]


def actions_of(aws, config):
    statements = json.loads(session_of(aws, config)["Policy"])["Statement"]
    return {action for statement in statements for action in statement["Action"]}


def test_the_policy_is_shortened_when_the_token_has_no_room_for_it(serving, aws):
    server = serving()
    whole = actions_of(aws, vended(server))
    aws.sts.room = 550
    shortened = actions_of(aws, vended(server, server.create_user("lake", "ana", "TABLE_WRITE_DATA")))
    left_out = {"s3:GetBucketLocation", "s3:PutObjectTagging", "kms:Decrypt", "kms:GenerateDataKey"}
    assert whole - shortened == left_out and "s3:PutObject" in shortened
    assert statuses(server.check_storage("lake")) == ALL_PASS
    assert server.output().count("vending with a shorter policy") == 1


def test_a_lifetime_that_sts_refuses_becomes_an_hour_and_is_not_asked_for_again(serving, aws):
    server = serving(credential_lifetime="4h")
    for credential in (None, server.create_user("lake", "ana", "TABLE_READ_DATA")):
        assert session_of(aws, vended(server, credential))["DurationSeconds"] == "3600"
    assert [call["DurationSeconds"] for call in aws.sts.calls].count("14400") == 1
    assert server.output().count("1 hour session limit") == 1


def test_throttling_is_retried_and_the_old_credential_bridges_an_outage(serving, aws):
    server = serving()
    # A credential with so little time left is due for renewal after a second.
    aws.sts.granted_seconds = 300
    aws.sts.faults = [error(400, "Throttling", "Rate exceeded"), error(503, "ServiceUnavailable")]
    first = vended(server)

    aws.sts.faults = [error(503, "ServiceUnavailable")] * 3
    while aws.sts.faults:
        assert vended(server)["s3.session-token"] == first["s3.session-token"]
    assert server.metric('nunatak_vending_failures_total{cause="ServiceUnavailable"}') == 1
    assert "got no credential" not in run_command(server, "doctor")


@pytest.mark.parametrize(
    ("settings", "sts_host"),
    [
        ({"endpoint": "https://s3.eu-west-1.amazonaws.com"}, "sts.eu-west-1.amazonaws.com"),
        (
            {"endpoint": "https://s3-fips.us-east-2.amazonaws.com", "region": None},
            "sts.us-east-2.amazonaws.com",
        ),
        (
            {"endpoint": "https://bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com"},
            "sts.eu-west-1.amazonaws.com",
        ),
        ({"region": "eusc-de-east-1"}, "sts.eusc-de-east-1.amazonaws.eu"),
    ],
)
def test_any_address_of_amazons_s3_gets_amazons_sts_and_kms(serving, aws, settings, sts_host):
    server = serving(settings)
    assert "kms:Decrypt" in actions_of(aws, vended(server))
    assert {call["Host"] for call in aws.sts.calls} == {sts_host}
    assert statuses(server.check_storage("lake")) == ALL_PASS


def test_a_bucket_that_demands_a_kms_key_and_checksums_is_served(serving, aws):
    aws.s3.kms_key = KMS_KEY
    aws.s3.object_lock = True
    server = serving({"currentKmsKey": KMS_KEY})
    assert statuses(server.check_storage("lake")) == ALL_PASS
    settings = {"s3.sse.type": "kms", "s3.sse.key": KMS_KEY, "s3.sse-kms-key-id": KMS_KEY}
    assert settings.items() <= vended(server).items()
    assert (
        settings.items()
        <= ok(server.api("lake")("GET", TABLE, delegation="remote-signing"))["config"].items()
    )


def test_sessions_are_tagged_only_on_request(serving, aws):
    server = serving({"sessionTags": ["table", "principal", "catalog"]})
    session = session_of(aws, vended(server, server.create_user("lake", "Zoë,&=कि", "TABLE_READ_DATA")))
    tags = {session[f"Tags.member.{n}.Key"]: session[f"Tags.member.{n}.Value"] for n in (1, 2, 3)}
    assert tags == {"nunatak:principal": "Zoë__=क_", "nunatak:catalog": "lake", "nunatak:table": "ns.t"}

    storage = server.manage("GET", "catalogs/lake")["storageConfigInfo"] | {"sessionTags": []}
    server.manage("PUT", "catalogs/lake", {"storageConfigInfo": storage})
    assert "Tags.member.1.Key" not in session_of(aws, vended(server))


def test_a_failure_to_vend_reaches_the_administrator_in_the_clouds_words(serving, aws):
    server = serving({"sessionTags": ["principal"]})
    reader = server.create_user("lake", "ana", "TABLE_READ_DATA", "CATALOG_READ_PROPERTIES")
    aws.sts.allows_tags = False
    assert "s3.session-token" not in vended(server, reader)
    assert server.metric('nunatak_vending_failures_total{cause="AccessDenied"}') == 1

    # The check itself now passes, as it does when the cause lies with one table or one replica.
    aws.sts.allows_tags = True
    words = f"(AccessDenied): User: {SERVER_ARN} is not authorized to perform: sts:TagSession"
    report = run_command(server, "doctor", status=1)
    assert "ana got no credential for table ns.t" in report and words in report

    def settings_page(credential):
        root = f"{server.origin}/console"
        page = signed_in(root, credential).get(f"{root}/catalogs/lake/settings")
        assert page.ok
        return page.text

    assert "sts:TagSession" in settings_page(server.credential)
    assert "sts:TagSession" not in settings_page(reader)

    wait_until("it vends again", lambda: "s3.session-token" in vended(server, reader))
    assert "FAILED" not in run_command(server, "doctor")


def test_a_reply_that_quotes_the_request_shows_no_secret(serving, aws):
    token = "short-session-token"
    keys = sigv4.KEYS | {"sessionToken": token}
    server = serving({"credentials": keys, "externalId": "the-external-id"})
    quote = f"Bad {token} and the-external-id and {'Zm9v' * 40}\nx-amz-security-token:{token}"
    aws.sts.faults = [error(403, "SignatureDoesNotMatch", quote)]
    reply = server.api("lake")("GET", f"{TABLE}/credentials")
    assert reply.status_code == 502 and "Bad [redacted] and [redacted] and [redacted]" in reply.text
    everything = (
        reply.text + server.output() + json.dumps(server.manage("GET", "audit?action=vending-failure"))
    )
    assert not re.search(f"{token}|Zm9v|the-external-id", everything)


def test_a_refusal_is_not_asked_for_again_by_each_load(serving, aws):
    server = serving()
    aws.sts.room = 0
    before = len(aws.sts.calls)
    for _ in range(3):
        assert "s3.session-token" not in vended(server)
        time.sleep(0.6)
    # One call is for the whole policy, and one for the shorter.
    assert len(aws.sts.calls) - before == 2


def test_a_web_identity_logs_in_through_the_proxy_and_its_refusal_is_named(serving, aws, tmp_path):
    (tmp_path / "token").write_text("a-kubernetes-token")
    irsa = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"), "AWS_ROLE_ARN": ROLE}
    server = serving({"credentials": None}, irsa | {"HOME": str(tmp_path)}, table=False)
    words = "Not authorized to perform sts:AssumeRoleWithWebIdentity"
    status, headers, refusal = error(403, "AccessDenied", words)
    aws.sts.faults = [(status, headers, b"<ErrorResponse>" + refusal + b"</ErrorResponse>")]
    assert words in server.check_storage("lake")["write"]["message"]
    wait_until("the check passes", lambda: statuses(server.check_storage("lake")) == ALL_PASS)
    assert aws.sts.calls[1]["WebIdentityToken"] == "a-kubernetes-token"


def test_a_containers_credentials_are_fetched_without_the_proxy(stack, serving, aws, tmp_path):
    def agent(request, _):
        assert request.headers["Authorization"] == "pod-token"
        keys = {"AccessKeyId": "AKIDTEST", "SecretAccessKey": "test-secret", "Token": "t"}
        return 200, {}, json.dumps(keys | {"Expiration": "2100-01-01T00:00:00Z"}).encode()

    (tmp_path / "token").write_text("pod-token")
    pod_identity = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": stack.enter_context(stand_in(agent)),
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token"),
        "HOME": str(tmp_path),
    }
    server = serving({"credentials": None}, pod_identity)
    assert session_of(aws, vended(server))["RoleArn"] == ROLE


def compatible_store(stack, aws):
    endpoint = stack.enter_context(stand_in(aws.s3.answer))
    return {"endpoint": endpoint, "stsUnavailable": True, "roleArn": None}


DIRECT = {"allow_hosts": "127.0.0.1", "outbound_proxy_bypass": "127.0.0.1"}


def test_a_signature_covers_the_content_type(stack, serving, aws):
    aws.s3.wants_signed_type = True
    storage = compatible_store(stack, aws)
    server = serving(storage, **DIRECT)
    folder = ok(server.api("lake")("GET", TABLE))["metadata"]["location"].removeprefix("s3://")
    upload = {"uri": f"{storage['endpoint']}/{folder}/f", "method": "PUT", "region": "eu-west-1"}
    signed = ok(server.api("lake")("POST", f"{TABLE}/sign", upload | {"headers": {"Content-Type": ["a/b"]}}))
    headers = {name: value for name, (value,) in signed["headers"].items()}
    assert requests.put(signed["uri"], b"x", headers=headers).ok


def test_the_check_finds_a_store_that_refuses_signed_requests(stack, serving, aws):
    server = serving(compatible_store(stack, aws), **DIRECT)
    assert "sign" not in server.check_storage("lake")
    aws.s3.refusal_of_upload = lambda headers, _: headers["x-amz-copy-source-if-match"] and error(501, "No")
    step = server.check_storage("lake")["sign"]
    assert step["status"] == "failed" and "501" in step["message"]


def test_a_store_without_bulk_delete_is_purged_file_by_file(stack, serving, aws):
    aws.s3.has_bulk_delete = False
    server = serving(compatible_store(stack, aws) | {"bulkDeleteUnavailable": True}, **DIRECT)
    server.hold_no_drops("lake")
    assert aws.s3.objects
    ok(server.api("lake")("DELETE", f"{TABLE}?purgeRequested=true"))
    wait_until("the bucket is empty", lambda: not aws.s3.objects)


@pytest.mark.parametrize("host", ["acct.r2.cloudflarestorage.com", "acct.eu.r2.cloudflarestorage.com"])
def test_r2_gets_temporary_credentials_that_reach_one_table(serving, host):
    storage = {"endpoint": f"https://{host}", "region": "auto", "roleArn": None, "credentials": R2_KEYS}
    storage["allowedLocations"] = ["s3://other/data"]
    server = serving(storage, hosts={f"*{host}": R2(host).answer})
    assert statuses(server.check_storage("lake")) == ALL_PASS
    config = vended(server)
    assert int(config["s3.session-token-expires-at-ms"]) > (time.time() + 3000) * 1000
    assert R2_KEYS["secretAccessKey"] not in str(config)

    table = {"name": "u", "schema": SCHEMA, "location": "s3://lake/wh/u", "stage-create": True}
    table["properties"] = {"write.data.path": "s3://other/data/u"}
    staged = ok(server.api("lake")("POST", "namespaces/ns/tables", table, "vended-credentials"))
    assert [each["prefix"] for each in staged["storage-credentials"]] == [
        "s3://lake/wh/u",
        "s3://other/data/u",
    ]
