"""A real MinIO on loopback, behind a front that is as strict as AWS.

with minio.start() as bed:
    url = bed.bucket()      # "s3://bucket-1", new and empty
    with bed.fault(lambda request: request.part == 2, minio.Flip("request")) as fault:
        ...                 # put bed.env in the environment of whatever uses it
    assert fault.hits and bed.uploads() == []
"""

import hashlib
import http.client
import secrets
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.credentials import Credentials

from tests.testbed.processes import CACHE, Server, eventually, reserve_port
from tests.testbed.s3 import S3
from tests.testbed.s3_faults import Answer, Call, Cut, Flip, Hold, IgnoreChecksums
from tests.testbed.s3_front import Front

__all__ = ["Answer", "Call", "Cut", "Flip", "Hold", "IgnoreChecksums", "MinioBed", "missing", "start"]

PROGRAM = CACHE / "minio-2025.01.20.14.49.07/bin/minio"


def missing():
    """Why MinIO cannot start here, or None."""
    return None if PROGRAM.exists() else "there is no MinIO: run tests/testbed/install-storage.sh"


def _client(port, keys):
    return boto3.client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{port}",
        region_name="us-east-1",
        aws_access_key_id=keys.access_key,
        aws_secret_access_key=keys.secret_key,
        config=Config(signature_version="s3v4", retries={"total_max_attempts": 1}),
    )


class MinioBed:
    """`endpoint`, `env` and `client` lead to the front. The methods go round its log and faults."""

    def __init__(self, front, keys, data):
        self._front, self._data = front, data
        self.port = front.server_port
        self.client = _client(self.port, keys)
        self.requests = front.requests
        store = self._store = S3(self.port)
        store.client = _client(front.store_port, keys)
        self.endpoint = store.endpoint
        self.env = {
            **store.env,
            "AWS_ACCESS_KEY_ID": keys.access_key,
            "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        }
        self.bucket, self.names = store.bucket, store.names
        self.put, self.get, self.delete = store.put, store.get, store.delete

    @property
    def delay(self):
        """Seconds added to each round trip."""
        return self._front.delay

    @delay.setter
    def delay(self, seconds):
        self._front.delay = seconds

    def fault(self, matches, action, times=1):
        """Within `with`, apply an action to the first requests that match, or with `times=None` to all."""
        return self._front.fault(matches, action, times)

    def uploads(self):
        """The object's URL for every unfinished multipart upload.

        This reads MinIO's disk, as its listing takes a prefix for a whole key.
        """
        paths = {hashlib.sha256(path[1:].encode()).hexdigest(): path for path in list(self._front.begun)}
        found = self._data.glob(".minio.sys/multipart/*/*/xl.meta")
        return sorted(f"s3:/{paths[each.parents[1].name]}" for each in found)

    def reset(self):
        """End the faults and the delay, empty the log, and abort the unfinished uploads."""
        self._front.reset()
        client = self._store.client
        for url in set(self.uploads()):
            bucket, _, key = url.removeprefix("s3://").partition("/")
            for upload in client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", []):
                client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload["UploadId"])


def _healthy(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200


@contextmanager
def start(folder=None):
    """Run the server. Its objects lie in a new folder within `folder`, which is removed at the end."""
    if problem := missing():
        raise RuntimeError(problem)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="minio-", dir=folder)))
        port = stack.enter_context(reserve_port()).getsockname()[1]
        keys = Credentials("testbed", secrets.token_hex(16))
        environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "MINIO_ROOT_USER": keys.access_key,
            "MINIO_ROOT_PASSWORD": keys.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
        }
        command = [PROGRAM, "server", "--quiet", "--address", f"127.0.0.1:{port}", home / "data"]
        server = Server(command, port, home / "log", env=environment)
        stack.callback(server.stop)
        server.wait()
        eventually(lambda: _healthy(port), "MinIO")
        front = stack.enter_context(Front(port, keys))
        threading.Thread(target=front.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(front.shutdown)
        stack.callback(front.reset)
        yield MinioBed(front, keys, home / "data")
