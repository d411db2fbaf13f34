"""A stand-in for Keycloak, Entra ID, Okta and Cognito, which signs whatever claims a test gives it.

Like those providers, its token address refuses a token exchange and any scope that it does not know.
"""

import base64
import contextlib
import json
import time
import uuid
from urllib.parse import parse_qsl

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from support.stand_ins.http import stand_in

SCOPE = "nunatak"
LIFETIME = 3600


def encode(part):
    return base64.urlsafe_b64encode(part).rstrip(b"=").decode()


class IdentityProvider:
    def __init__(self):
        self.url = None
        # The token address gives tokens with these claims.
        self.claims = {}
        self.issued = []
        self.replace_key()

    def replace_key(self):
        """Withdraws the signing key, which ends all tokens without a wait for their expiry."""
        self.key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        self.key_id = uuid.uuid4().hex

    def sign(self, claims):
        parts = ({"alg": "RS256", "kid": self.key_id}, {"exp": int(time.time()) + LIFETIME} | claims)
        signed = ".".join(encode(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{encode(self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def answer(self, request, body):
        if request.path == "/keys":
            modulus = self.key.public_key().public_numbers().n.to_bytes(256, "big")
            reply = {"keys": [{"kty": "RSA", "kid": self.key_id, "e": "AQAB", "n": encode(modulus)}]}
            return 200, {}, json.dumps(reply).encode()
        form = dict(parse_qsl(body.decode()))
        if (form.get("grant_type"), form.get("scope")) != ("client_credentials", SCOPE):
            return 400, {}, b'{"error": "invalid_request"}'
        self.issued.append(self.sign(self.claims))
        reply = {"access_token": self.issued[-1], "token_type": "Bearer", "expires_in": LIFETIME}
        return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()


@contextlib.contextmanager
def identity_provider():
    provider = IdentityProvider()
    with stand_in(provider.answer) as provider.url:
        yield provider
