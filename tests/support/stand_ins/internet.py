"""Lets stand-ins answer under the clouds' own host names, on loopback.

The server is given an outbound proxy that answers every request itself, and the authority of that
proxy's certificates. So a test can see which addresses the server chooses by itself.
"""

import contextlib
from fnmatch import fnmatch

import trustme

from support.stand_ins.http import stand_in

# With this, the C library sends no DNS query, as behind a proxy where no public name resolves.
NO_DNS = {"RES_OPTIONS": "attempts:0"}


@contextlib.contextmanager
def internet(folder, hosts):
    """Yields the server's variables. `hosts` maps patterns such as `*.example.com` to stand-ins."""

    def answer(request, body):
        host = request.headers["Host"]
        for pattern, host_answer in hosts.items():
            if fnmatch(host, pattern):
                return host_answer(request, body)
        return 404, {}, f"<Code>NoSuchHost</Code><Message>{host}</Message>".encode()

    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "internet.pem")
    with stand_in(answer, authority=authority) as proxy:
        yield NO_DNS | {"NUNATAK_OUTBOUND_PROXY": proxy, "NUNATAK_CA_FILE": str(folder / "internet.pem")}
