"""Several Azure storage accounts at their usual host names: Azurite, behind a front that logs requests.

The account `lake` has a hierarchical namespace, which Azurite lacks. As on Azure, a blob brings its folders
into being, they outlive it, they are listed as empty blobs with `hdi_isfolder`, and only an empty one can be
deleted. The front is also the place where a managed identity is looked for.
"""

import base64
import http.client
import itertools
import json
import os
import re
import threading
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
from azure.storage.blob import BlobServiceClient, generate_account_sas
from yarl import URL

from tests.testbed.azure_batch import storage
from tests.testbed.azure_batch.faults import Refusal

FLAT, OTHER, HIERARCHICAL = "archive", storage.ACCOUNT, "lake"
SUFFIX = ".blob.core.windows.net"

_AZURE = re.compile(r".*\.core\..*|169\.254\..*")
_aiohttp_request = aiohttp.ClientSession.request
_running = []


class Request(NamedTuple):
    account: str
    method: str
    target: str
    authorization: str


class Accounts(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, azurite_port, keys):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.azurite_port, self.keys = azurite_port, keys
        self.clients = {
            name: BlobServiceClient(
                f"http://127.0.0.1:{azurite_port}/{name}", {"account_name": name, "account_key": key}
            )
            for name, key in keys.items()
        }
        self.folders = set()
        self.namespace = threading.Lock()
        self._numbers = itertools.count(1)
        self.reset()

    def reset(self):
        self.requests = []
        self.token_requests = 0
        self.token = None
        """What the managed identity gives, if there is one. It opens every account."""
        self.to_strangers = Refusal(401, "NoAuthenticationInformation")
        self.tells_its_kind = True
        """Whether Get Account Information is allowed."""
        self.copy_statuses = []
        """What the next replies that tell of a copy say of it, in place of "success"."""

    def sign_out(self, monkeypatch):
        """Leave this process no credentials, and nowhere but here to look for any."""
        for name in [name for name in os.environ if name.startswith("AZURE_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "prod")
        # The path is new each time, so no test inherits another's connections.
        identity = f"http://127.0.0.1:{self.server_port}/{next(self._numbers)}"
        monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", identity)

    def container(self, *accounts, public=None):
        """The name of a new container in each of these accounts."""
        name = f"data-{next(self._numbers)}"
        for account in accounts:
            self.clients[account].create_container(name, public_access=public)
        return name

    def connection_string(self, account):
        return f"DefaultEndpointsProtocol=https;AccountName={account};AccountKey={self.keys[account]}"

    def sas(self, account):
        expiry = datetime.now(UTC) + timedelta(hours=1)
        return generate_account_sas(account, self.keys[account], "sco", "rwdlac", expiry)

    def put(self, account, path, content, **options):
        container, _, name = path.partition("/")
        self.clients[account].get_blob_client(container, name).upload_blob(content, overwrite=True, **options)
        if account == HIERARCHICAL:
            self.make_parents(path)

    def names(self, account, path):
        """The blobs under a container or a folder, with a slash after each that is a folder."""
        container, _, start = f"{path}/".partition("/")
        blobs = self.clients[account].get_container_client(container).list_blobs(start, include=["metadata"])
        return {
            blob.name.removeprefix(start) + "/" * ("hdi_isfolder" in (blob.metadata or ())) for blob in blobs
        }

    def make_parents(self, path):
        container, _, name = path.partition("/")
        while (name := name.rpartition("/")[0]) and f"{container}/{name}" not in self.folders:
            blob = self.clients[HIERARCHICAL].get_blob_client(container, name)
            blob.upload_blob(b"", metadata={"hdi_isfolder": "true"})
            self.folders.add(f"{container}/{name}")


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "/metadata/identity/" in self.path:
            self._reply(*self._token())
            return
        account = self.headers["Host"].removesuffix(SUFFIX)
        authorization = self.headers.get("Authorization", "")
        self.server.requests.append(Request(account, self.command, self.path, authorization))
        try:
            if "restype=account" in self.path and not self.server.tells_its_kind:
                raise Refusal(403, "AuthorizationPermissionMismatch")
            status, headers, body = self._in_lake() if account == HIERARCHICAL else self._forward(account)
            if status == 403 and not authorization and "sig=" not in self.path:
                raise self.server.to_strangers
        except Refusal as refusal:
            status, headers = refusal.status, {"x-ms-error-code": refusal.code, "content-type": "text/xml"}
            body = f"<Error><Code>{refusal.code}</Code><Message>{refusal}</Message></Error>".encode()
        if "x-ms-copy-status" in headers and self.server.copy_statuses:
            headers["x-ms-copy-status"] = self.server.copy_statuses.pop(0)
        self._reply(status, headers, body)

    do_HEAD = do_PUT = do_DELETE = do_GET

    def _token(self):
        self.server.token_requests += 1
        reply = {"error": "invalid_request", "error_description": "Identity not found"}
        if token := self.server.token:
            reply = {"access_token": token, "expires_in": "3600", "resource": "https://storage.azure.com"}
        return 200 if token else 400, {"content-type": "application/json"}, json.dumps(reply).encode()

    def _in_lake(self):
        path, _, query = self.path[1:].partition("?")
        path, folders = unquote(path), self.server.folders
        if "/" not in path or self.command in ("GET", "HEAD") or "comp=block&" in f"{query}&":
            status, headers, body = self._forward(HIERARCHICAL)
            kind = {"x-ms-is-hns-enabled": "true"} if "restype=account" in query else {}
            return status, headers | kind, body
        if path.endswith("/"):
            raise Refusal(400, "InvalidUri")
        with self.server.namespace:
            if path in folders and self.command == "PUT":
                raise Refusal(409, "BlobAlreadyExists" if "If-None-Match" in self.headers else "PathConflict")
            if path in folders and self.server.names(HIERARCHICAL, path):
                raise Refusal(409, "DirectoryIsNotEmpty")
            status, headers, body = self._forward(HIERARCHICAL)
            if status < 300 and self.command == "DELETE":
                folders.discard(path)
            elif status < 300:
                self.server.make_parents(path)
                if "x-ms-meta-hdi_isfolder" in self.headers:
                    folders.add(path)
        return status, headers, body

    def _forward(self, account):
        target, headers = self.path, {name.lower(): value for name, value in self.headers.items()}
        if headers.get("authorization") == f"Bearer {self.server.token}":
            del headers["authorization"]
            target += ("&" if "?" in target else "?") + self.server.sas(account)
        if source := headers.get("x-ms-copy-source"):
            # Azurite would go to the source's host to check a SAS, or an account that is not this one.
            assert urlsplit(source).hostname == account + SUFFIX
            headers["x-ms-copy-source"] = source.partition("?")[0]
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.azurite_port)) as azurite:
            azurite.request(self.command, target, self.body or None, headers)
            reply = azurite.getresponse()
            return reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read()

    def _reply(self, status, headers, body):
        self.send_response_only(status)
        length = headers.get("content-length", 0) if self.command == "HEAD" else len(body)
        for name, value in {**headers, "content-length": length}.items():
            if name not in ("connection", "keep-alive", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _on_loopback(session, method, url, **options):
    """Send an account's requests to the front, and refuse any other that is meant for Azure."""
    parts = urlsplit(str(url))
    if _AZURE.fullmatch(parts.hostname or ""):
        assert _running, f"{parts.hostname} was asked for after the testbed had stopped"
        assert parts.hostname.endswith(SUFFIX), f"{parts.hostname} is not in the testbed"
        options["headers"] = {**options["headers"], "Host": parts.hostname}
        here = parts._replace(scheme="http", netloc=f"127.0.0.1:{_running[-1].server_port}")
        url = URL(here.geturl(), encoded=True)
    return _aiohttp_request(session, method, url, **options)


@contextmanager
def start(folder):
    # This is never undone: a test that fails may leave a thread that goes on refreshing a lease.
    aiohttp.ClientSession.request = _on_loopback
    keys = {name: base64.b64encode(os.urandom(32)).decode() for name in (FLAT, OTHER, HIERARCHICAL)}
    with ExitStack() as stack:
        azurite = storage.start_azurite(folder, keys[OTHER], None, keys)
        stack.callback(azurite.stop)
        accounts = stack.enter_context(Accounts(azurite.port, keys))
        threading.Thread(target=accounts.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(accounts.shutdown)
        _running.append(accounts)
        stack.callback(_running.remove, accounts)
        yield accounts
