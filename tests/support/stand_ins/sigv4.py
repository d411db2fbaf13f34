"""Lets a stand-in check the server's AWS signatures, by computing them again with botocore."""

import hashlib
import re

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

KEYS = {"accessKeyId": "AKIDTEST", "secretAccessKey": "test-secret"}


def signer_of(request, body, secrets=None):
    """The key id, region and service of a request's signature, or None if it is missing or wrong."""
    header = request.headers.get("Authorization", "")
    parts = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(.*)/\d+/(.*)/(.*)/aws4_request, SignedHeaders=(.*), Signature=(.*)",
        header,
    )
    if not parts:
        return None
    key_id, region, service, signed, signature = parts.groups()
    secret = (secrets or {KEYS["accessKeyId"]: KEYS["secretAccessKey"]}).get(key_id, "")
    headers = {name: request.headers[name] for name in signed.split(";")}
    rebuilt = AWSRequest(request.command, f"http://{request.headers['Host']}{request.path}", headers, body)
    rebuilt.context["timestamp"] = request.headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials(key_id, secret), service, region)
    expected = auth.signature(auth.string_to_sign(rebuilt, auth.canonical_request(rebuilt)), rebuilt)
    body_hash = hashlib.sha256(body).hexdigest()
    covers_body = request.headers.get("x-amz-content-sha256", body_hash) == body_hash
    return (key_id, region, service) if signature == expected and covers_body else None
