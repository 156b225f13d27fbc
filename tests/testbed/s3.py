"""A moto server on loopback that stands in for S3.

with s3.start() as bed:
    url = bed.bucket()      # "s3://bucket-1", new and empty
    ...                     # put bed.env in the environment of whatever uses it
    bed.client.list_objects_v2(Bucket=url.removeprefix("s3://"))
"""

import itertools
import os
import subprocess
import sys
from contextlib import contextmanager

import boto3

# It ends when its input closes, so a test that is killed leaves no server behind.
SERVER = """
import logging, sys, threading
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

logging.getLogger("werkzeug").setLevel(logging.ERROR)
app, turn = create_backend_app("s3"), threading.Lock()

def one_at_a_time(environ, respond):
    with turn:
        return list(app(environ, respond))

server = make_server("127.0.0.1", 0, one_at_a_time, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
"""


class S3:
    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.env = {
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id="testing",
            aws_secret_access_key="testing",
        )
        self._numbers = itertools.count(1)

    def bucket(self):
        """The URL of a new, empty bucket."""
        name = f"bucket-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return f"s3://{name}"

    def put(self, url, content):
        bucket, key = _split(url)
        self.client.put_object(Bucket=bucket, Key=key, Body=content)

    def get(self, url):
        bucket, key = _split(url)
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def delete(self, url):
        bucket, key = _split(url)
        self.client.delete_object(Bucket=bucket, Key=key)

    def names(self, url):
        """The keys under a URL, relative to it."""
        bucket, key = _split(url)
        prefix = f"{key}/" if key else ""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", [])]


def _split(url):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


@contextmanager
def start():
    """Run the server, which keeps its objects in memory."""
    command = [sys.executable, "-c", SERVER]
    environment = {**os.environ, "AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as server:
        try:
            yield S3(int(server.stdout.readline()))
        finally:
            server.kill()
