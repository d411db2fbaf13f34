"""Starts real OpenID Connect providers, built on npm's `oidc-provider`.

Each provider is a Node script beside this file, which says what clients and users it has. Both
functions return a context manager that stops the provider. Their tests need the `node` marker.
"""

from pathlib import Path

from support.processes import running

SCRIPTS = Path(__file__).parent


def token_provider(port, key_id="first"):
    """Runs a provider for the client credentials flow. It signs with a new key that has this id."""
    return running(["node", SCRIPTS / "oidc_provider.cjs", str(port), key_id], port)


def sign_in_provider(port, callback):
    """Runs a provider for the authorization code flow. It sends the browser back to `callback`."""
    return running(["node", SCRIPTS / "oidc_sign_in.cjs", str(port), callback], port)
