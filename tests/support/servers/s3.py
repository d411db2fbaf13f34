"""Runs real S3 servers, MinIO and SeaweedFS, and looks into them with boto3.

`KEYS` are the keys of the store's owner. To find out what a vended credential can do, a test builds
a client from it with `client_from`, and tries requests with `allowed`.
"""

import contextlib
import json
import os
import uuid

import boto3
import botocore.config
import botocore.exceptions

from support.processes import free_port, running, wait_until

KEYS = {"accessKeyId": "rootuser", "secretAccessKey": "rootsecret"}


def client(endpoint, key_id=KEYS["accessKeyId"], secret=KEYS["secretAccessKey"], token=None):
    # MinIO closes the connection after a refused upload, and the next request may already be on it.
    config = botocore.config.Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 2})
    return boto3.Session(key_id, secret, token, "us-east-1").client(
        "s3", endpoint_url=endpoint, config=config
    )


def client_from(endpoint, config):
    """A client with the temporary keys in `config`, which is what the server has vended."""
    return client(
        endpoint, *(config[f"s3.{key}"] for key in ("access-key-id", "secret-access-key", "session-token"))
    )


def allowed(call, **arguments):
    """Whether the store lets the call through. Any error but `AccessDenied` fails the test."""
    try:
        return bool(call(**arguments))
    except botocore.exceptions.ClientError as error:
        assert error.response["Error"]["Code"] == "AccessDenied"
        return False


def new_bucket(endpoint):
    """Creates a bucket and returns its name. It holds the object `outside`, which is in no table."""
    name = f"b{uuid.uuid4().hex[:12]}"

    def is_writable():
        with contextlib.suppress(botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError):
            client(endpoint).create_bucket(Bucket=name)
        with contextlib.suppress(botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError):
            return client(endpoint).put_object(Bucket=name, Key="outside", Body=b"outside")

    wait_until("the store takes writes", is_writable)
    return name


def keys_below(endpoint, bucket, prefix):
    return [
        item["Key"]
        for item in client(endpoint).list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
    ]


@contextlib.contextmanager
def minio(folder):
    port = free_port()
    environment = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
    environment |= {"MINIO_ROOT_USER": KEYS["accessKeyId"], "MINIO_ROOT_PASSWORD": KEYS["secretAccessKey"]}
    command = [
        os.environ["NUNATAK_TEST_MINIO"],
        "server",
        "--quiet",
        folder / "data",
        "--address",
        f"127.0.0.1:{port}",
    ]
    with running(command, port, env=environment):
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def seaweedfs(folder):
    """Runs SeaweedFS with static keys only, as an example of a store that has no STS."""
    credential = {"accessKey": KEYS["accessKeyId"], "secretKey": KEYS["secretAccessKey"]}
    identity = {
        "name": "admin",
        "credentials": [credential],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        os.environ["NUNATAK_TEST_WEED"],
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    command += ["-master.telemetry=false", "-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        (folder / "log").open("w") as log,
        running(command, ports["s3.port"], cwd=folder, stdout=log, stderr=log),
    ):
        yield f"http://127.0.0.1:{ports['s3.port']}"


def owners_io_settings(endpoint):
    """With these, PyIceberg reaches the store directly and with the owner's keys."""
    return {
        "s3.endpoint": endpoint,
        "s3.region": "us-east-1",
        "s3.access-key-id": KEYS["accessKeyId"],
        "s3.secret-access-key": KEYS["secretAccessKey"],
        "header.X-Iceberg-Access-Delegation": "",
    }
