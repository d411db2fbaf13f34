"""Stand-ins for AWS's STS and S3, and for Cloudflare R2, with the rules that MinIO does not have.

The error codes and words are those that AWS documents or that its users have reported.
"""

import base64
import hashlib
import hmac
import json
import re
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, unquote, urlsplit

from support.stand_ins import bucket, sigv4

SERVER_ARN = "arn:aws:sts::123456789012:assumed-role/nunatak-server/eks-lake-nunatak-0123456789"
TAG_VALUE = re.compile(r"[\w .:/=+\-@]{0,256}")


def error(status, code, message=""):
    return status, {}, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


class Sts:
    """AssumeRole, for a caller that is itself in a role, as a server on EKS or ECS is.

    `calls` holds each request's form, and `sessions` the form of each session by its token.
    `room` is how many characters of policy fit into a token. The next calls get the replies in `faults`.
    """

    def __init__(self):
        self.calls = []
        self.sessions = {}
        self.room = 2048
        self.allows_tags = True
        self.faults = []
        self.granted_seconds = None

    def answer(self, request, body):
        form = dict(parse_qsl(body.decode()))
        self.calls.append(form | {"Host": request.headers["Host"]})
        if refusal := self.refusal(form):
            return refusal
        token = uuid.uuid4().hex * 4
        self.sessions[token] = form
        seconds = self.granted_seconds or int(form.get("DurationSeconds", 3600))
        expiry = datetime.now(UTC) + timedelta(seconds=seconds)
        keys = "<AccessKeyId>AKIDTEST</AccessKeyId><SecretAccessKey>test-secret</SecretAccessKey>"
        keys += f"<SessionToken>{token}</SessionToken><Expiration>{expiry:%Y-%m-%dT%H:%M:%SZ}</Expiration>"
        action = form["Action"]
        result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
        return 200, {}, f"<{action}Response>{result}</{action}Response>".encode()

    def refusal(self, form):
        tags = [value for name, value in form.items() if re.fullmatch(r"Tags\.member\.\d+\.Value", name)]
        if self.faults:
            return self.faults.pop(0)
        if int(form.get("DurationSeconds", 3600)) > 3600:
            words = "The requested DurationSeconds exceeds the 1 hour session limit for roles assumed by "
            return error(400, "ValidationError", words + "role chaining.")
        if not all(map(TAG_VALUE.fullmatch, tags)):
            return error(400, "ValidationError", "A tag's value failed to satisfy constraint")
        if tags and not self.allows_tags:
            words = f"User: {SERVER_ARN} is not authorized to perform: sts:TagSession on resource: "
            return error(403, "AccessDenied", words + form["RoleArn"])
        if len(form.get("Policy", "")) > self.room:
            return error(400, "PackedPolicyTooLarge", "Packed policy consumes 118% of allotted space.")
        return None


class S3:
    """One bucket named `lake`. A session reaches only the objects that its policy names.

    With `kms_key`, the bucket's policy demands that key. With `object_lock`, an upload needs a checksum.
    With `wants_signed_type`, it refuses an unsigned Content-Type, as Ceph 19.2.6 does.
    """

    def __init__(self, sts):
        self.sts = sts
        self.objects = {}
        self.kms_key = None
        self.object_lock = False
        self.wants_signed_type = False
        self.has_bulk_delete = True
        self.lock = threading.Lock()

    def answer(self, request, body):
        url = urlsplit(request.path)
        key = unquote(url.path).removeprefix("/")
        if not request.headers["Host"].startswith("lake."):
            key = key.removeprefix("lake").removeprefix("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if not self.allows(request, body, key):
            return error(403, "AccessDenied")
        if "delete" in query and not self.has_bulk_delete:
            return error(400, "NotImplemented")
        if request.command == "PUT" and (refusal := self.refusal_of_upload(request.headers, body)):
            return refusal
        with self.lock:
            return bucket.answer(self.objects, request.command, key, query, body)

    def allows(self, request, _, key):
        if "Authorization" not in request.headers:
            return False
        policy = self.sts.sessions.get(request.headers["X-Amz-Security-Token"], {}).get("Policy")
        if not policy:
            return True
        statement = json.loads(policy)["Statement"][0]
        action = "s3:PutObject" if request.command == "PUT" else "s3:GetObject"
        patterns = [resource.split(":::")[1] for resource in statement["Resource"]]
        return action in statement["Action"] and any(fnmatchcase(f"lake/{key}", each) for each in patterns)

    def refusal_of_upload(self, headers, body):
        signed = re.search("SignedHeaders=([^,]*)", headers["Authorization"])[1].split(";")
        checksum = base64.b64encode(hashlib.sha256(body).digest()).decode()
        encryption = [headers[f"x-amz-server-side-encryption{end}"] for end in ("", "-aws-kms-key-id")]
        if self.wants_signed_type and "Content-Type" in headers and "content-type" not in signed:
            return 403, {}, b""
        if self.kms_key and encryption != ["aws:kms", self.kms_key]:
            return error(403, "AccessDenied")
        if self.object_lock and headers["x-amz-checksum-sha256"] != checksum:
            return error(400, "InvalidRequest", "Content-MD5 OR x-amz-checksum- HTTP header is required")
        return None


class R2(S3):
    """The account `acct`. It has no STS, and takes credentials that are signed as Cloudflare documents."""

    def __init__(self, host):
        super().__init__(None)
        self.host = host

    def allows(self, request, body, key):
        token = request.headers["X-Amz-Security-Token"]
        if not token:
            return "Authorization" in request.headers
        signed = base64.b64decode(token, validate=True).decode().removeprefix("jwt/")
        secret = hashlib.sha256(signed.encode()).hexdigest()
        content, signature = signed.rsplit(".", 1)
        header, claims = (json.loads(base64.urlsafe_b64decode(part + "==")) for part in content.split("."))
        expected = hmac.digest(R2_KEYS["secretAccessKey"].encode(), content.encode(), "sha256")
        assert header["alg"] == "HS256" and base64.urlsafe_b64decode(signature + "==") == expected
        assert [claims[name] for name in ("aud", "iss", "sub")] == [self.host, "AKIDTEST", "acct"]
        assert claims["iat"] <= time.time() < claims["exp"]
        return (
            sigv4.signer_of(request, body, {"AKIDTEST": secret}) is not None
            and claims["bucket"] == "lake"
            and key.startswith(tuple(claims["paths"]["prefixPaths"]))
            and (request.command == "GET" or claims["scope"] == "object-read-write")
        )


R2_KEYS = {"accessKeyId": "AKIDTEST", "secretAccessKey": "0123456789abcdef" * 4}
