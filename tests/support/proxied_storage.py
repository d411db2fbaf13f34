"""A server whose requests to S3 go through a `FaultProxy`.

Clients reach MinIO directly, and only the server's own requests pass the proxy. A test can
therefore stop a job or a commit at a chosen storage request, and write to the table or kill the
server then.
"""

import contextlib

from support.processes import free_port
from support.proxy import FaultProxy
from support.server import Server
from support.servers import s3

SETTINGS = {"allow_hosts": "127.0.0.1", "root_credential": "root:s"}


@contextlib.contextmanager
def server_with_proxied_storage(folder, **settings):
    """Yields a server with the catalog `lake`, and the proxy.

    `proxy.store` is MinIO's own address, and `proxy.bucket` is the catalog's bucket.
    """
    with (
        s3.minio(folder) as store,
        Server(folder, listen=f"127.0.0.1:{free_port()}", **SETTINGS | settings) as server,
        contextlib.closing(FaultProxy(store)) as proxy,
    ):
        proxy.store = store
        proxy.bucket = s3.new_bucket(store)
        storage = {
            "storageType": "S3",
            "endpoint": store,
            "endpointInternal": proxy.url,
            "credentials": s3.KEYS,
        }
        server.create_catalog("lake", f"s3://{proxy.bucket}/wh", **storage)
        yield server, proxy


def restarted(server):
    """Starts a new server with the data and the address of one that has been killed."""
    return Server(server.folder, listen=server.origin.removeprefix("http://"), **SETTINGS)
