"""A streaming HTTP front for an S3 server. It refuses what AWS refuses, logs requests and injects faults."""

import http.client
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from tests.testbed.s3_faults import Refusal
from tests.testbed.vm import OUTGOING_ADDRESS

CHUNK = 1 << 20
CHECKSUMS = ("x-amz-checksum-", "x-amz-sdk-checksum-", "content-md5")
SIGNATURE = ("authorization", "x-amz-date", "x-amz-content-sha256")
HOP_BY_HOP = ("connection", "transfer-encoding")


@dataclass(eq=False)
class Request:
    method: str
    path: str
    """Decoded, as in /bucket/key."""
    query: dict
    headers: Message = field(repr=False)
    from_vm: bool
    """It came from an SSH host or a cloud VM. A Batch node shares our network, so it looks like us."""
    status: int | None = None
    """None until there is an answer."""
    bytes_in: int = 0
    """Of the request's body, so far."""
    bytes_out: int = 0
    checked: bool = field(default=True, repr=False)

    @property
    def presigned(self):
        return "X-Amz-Signature" in self.query or "Signature" in self.query

    @property
    def url(self):
        return f"s3:/{self.path}"

    @property
    def part(self):
        """The number of the part of a multipart upload, or None."""
        return int(self.query["partNumber"]) if "partNumber" in self.query else None

    @property
    def length(self):
        return int(self.headers.get("Content-Length", 0))


@dataclass(eq=False)
class Fault:
    matches: object
    action: object
    times: int | None
    hits: list = field(default_factory=list)
    """The requests that it has been applied to."""


def refuse_as_aws(request):
    authorization = request.headers.get("Authorization", "")
    if authorization.startswith("AWS ") or "AWSAccessKeyId" in request.query:
        raise Refusal(
            400,
            "InvalidRequest",
            "The authorization mechanism you have provided is not supported. Please use AWS4-HMAC-SHA256.",
        )
    signed = request.query.get("X-Amz-SignedHeaders") or authorization.partition("SignedHeaders=")[2]
    # The hash of the body is part of every signature, whether it is listed or not.
    covered = {*signed.partition(",")[0].split(";"), "x-amz-content-sha256"}
    if any(name.startswith("x-amz-") and name not in covered for name in map(str.lower, request.headers)):
        raise Refusal(403, "AccessDenied", "There were headers present in the request which were not signed")
    if "Transfer-Encoding" in request.headers:
        raise Refusal(
            501, "NotImplemented", "A header you provided implies functionality that is not implemented"
        )
    if request.method == "PUT" and "Content-Length" not in request.headers:
        raise Refusal(411, "MissingContentLength", "You must provide the Content-Length HTTP header.")


class Front(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, store_port, credentials):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.store_port = store_port
        self.signer = S3SigV4Auth(credentials, "s3", "us-east-1")
        self.requests = []
        self.delay = 0
        self.begun = {}
        """The path of every multipart upload that was ever asked for, and the checksums that they named."""
        self._faults = []
        self._lock = threading.Lock()

    @contextmanager
    def fault(self, matches, action, times):
        fault = Fault(matches, action, times)
        self._faults.append(fault)
        try:
            yield fault
        finally:
            self._withdraw(fault)

    def reset(self):
        for fault in list(self._faults):
            self._withdraw(fault)
        self.requests.clear()
        self.delay = 0

    def admit(self, request):
        """Log a request, and give the actions that apply to it."""
        with self._lock:
            self.requests.append(request)
            if request.method == "POST" and "uploads" in request.query:
                algorithm = request.headers.get("x-amz-checksum-algorithm", "").upper()
                self.begun.setdefault(request.path, set()).add(algorithm)
            due = [each for each in self._faults if len(each.hits) != each.times and each.matches(request)]
            for fault in due:
                fault.hits.append(request)
        return [fault.action for fault in due]

    def refuse_by_state(self, request):
        """Two of AWS's rules that MinIO lacks, which depend on what the store holds."""
        hashed_part = request.checked and request.part and "x-amz-checksum-sha256" in request.headers
        if hashed_part and "SHA256" not in self.begun.get(request.path, {"SHA256"}):
            raise Refusal(400, "InvalidRequest", "Checksum Type mismatch occurred")
        creates = request.headers.get("If-None-Match") == "*"
        if creates and "x-amz-copy-source" in request.headers and self._exists(request.path):
            raise Refusal(412, "PreconditionFailed", "The object exists already.")

    def _exists(self, path):
        probe = AWSRequest("HEAD", f"http://127.0.0.1:{self.store_port}{quote(path)}")
        self.signer.add_auth(probe)
        with closing(http.client.HTTPConnection("127.0.0.1", self.store_port)) as store:
            store.request("HEAD", quote(path), headers=dict(probe.headers))
            return store.getresponse().status == 200

    def _withdraw(self, fault):
        with self._lock, suppress(ValueError):
            self._faults.remove(fault)
        fault.action.withdraw()


class _Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A cut, whether a fault's or a peer's, just ends the connection.
        with suppress(OSError, http.client.HTTPException):
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        parameters = dict(parse_qsl(query, keep_blank_values=True))
        request = self.logged = Request(
            self.command, unquote(path), parameters, self.headers, self.client_address[0] == OUTGOING_ADDRESS
        )
        self.actions = self.server.admit(request)
        time.sleep(self.server.delay)
        try:
            refuse_as_aws(request)
            for action in self.actions:
                action.on_arrival(request)
            self.server.refuse_by_state(request)
        except Refusal as refusal:
            self._refuse(refusal)
            return
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.store_port)) as store:
            self._ask(store)
            self._reply(store.getresponse())

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _ask(self, store):
        target, headers = (self.path, self.headers) if self.logged.checked else self._without_checksums()
        pieces = self._pieces("request", self.rfile, self.logged.length)
        next(pieces)
        store.putrequest(self.command, target, skip_host=True, skip_accept_encoding=True)
        for name, value in headers.items():
            store.putheader(name, value)
        store.endheaders()
        for piece in pieces:
            self.logged.bytes_in += len(piece)
            # A store that refuses a request answers without reading the rest.
            with suppress(ConnectionError):
                store.send(piece)

    def _reply(self, response):
        request, chunked = self.logged, response.length is None
        request.status = response.status
        pieces = self._pieces("response", response, response.length)
        next(pieces)
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if not name.lower().startswith(HOP_BY_HOP if request.checked else HOP_BY_HOP + CHECKSUMS):
                self.send_header(name, value)
        if chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            request.bytes_out += len(piece)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _pieces(self, direction, source, length):
        """A body's pieces, with the faults applied. An empty one comes first, when the headers may go."""
        places = [(action.place(direction, length or 0), action) for action in self.actions]
        places = [(place, action) for place, action in places if place is not None]
        ends = [place for place, _ in places] + ([] if length is None else [length])
        buffer = memoryview(bytearray(CHUNK if length is None else min(CHUNK, length)))
        done = 0
        while True:
            wanted = min([len(buffer), *(end - done for end in ends if end > done)])
            piece = buffer[: 0 if done == length else source.readinto(buffer[:wanted])]
            if not piece and length not in (None, done):
                raise ConnectionAbortedError
            for place, action in places:
                if place == done:
                    action.strike(piece)
            if not done:
                yield b""
            if not piece:
                return
            yield piece
            done += len(piece)

    def _without_checksums(self):
        kept = {
            name: value for name, value in self.logged.query.items() if not name.lower().startswith("x-amz-")
        }
        target = f"{self.path.partition('?')[0]}?{urlencode(kept, quote_via=quote)}"
        headers = {
            name: value
            for name, value in self.headers.items()
            if not name.lower().startswith(CHECKSUMS + SIGNATURE)
        }
        plain = AWSRequest(self.command, f"http://{self.headers['Host']}{target}", headers)
        plain.context["client_config"] = Config(s3={"payload_signing_enabled": False})
        self.server.signer.add_auth(plain)
        return target, plain.headers

    def _refuse(self, refusal):
        self.actions = []
        for piece in self._pieces("request", self.rfile, self.logged.length):
            self.logged.bytes_in += len(piece)
        body = f"<Error><Code>{refusal.code}</Code><Message>{refusal.message}</Message></Error>".encode()
        unread = self.command == "PUT" and "Content-Length" not in self.headers
        self.logged.status = refusal.status
        self.send_response_only(refusal.status)
        self.send_header("Content-Type", "application/xml")
        self.send_header("Content-Length", str(len(body)))
        if unread:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.logged.bytes_out = len(body)
            self.wfile.write(body)
        if unread:
            # To close with bytes unread would reset the connection, and might lose the answer.
            self.connection.shutdown(socket.SHUT_WR)
            while self.rfile.read(CHUNK):
                pass
