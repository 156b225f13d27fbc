"""Blob storage, as a Batch task reaches it."""

from __future__ import annotations

import base64
import hashlib
import http.client
import itertools
import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from email.utils import formatdate
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from . import protocol

_VERSION = "2023-11-03"
_METADATA_SERVICE = "http://169.254.169.254"
_RANGE = 8 << 20
# Neither access nor capacity is ours to mend, and either may come back. Nor is a damaged request final.
_PASSING = (400, 401, 403, 408, 429)
_TRIES_BEFORE_COMPLAINT = 4


class StorageError(Exception):
    pass


class Reply(NamedTuple):
    status: int
    body: bytes
    code: str
    length: int


def _connect(url: str) -> http.client.HTTPConnection:
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    return kind(parts.netloc, timeout=120)


class Storage:
    """One container. Any thread may use it."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.poll: float = settings["poll"]
        self._url: str = settings["url"]
        self._identity: str | None = settings.get("identity")
        self._token: str = settings.get("token", "")
        self._expires: float = settings.get("expires", 0.0)
        self._local = threading.local()

    def keep_access(self) -> None:
        """Take up each new SAS that the controller leaves, for as long as the process lives."""
        while not self._identity:
            time.sleep(min(3600.0, max(self.poll, (self._expires - time.time()) / 4)))
            reply = self.try_once("GET", protocol.ACCESS)
            access = json.loads(reply.body) if reply.status == 200 else None
            if access and access["expires"] > self._expires:
                self._token, self._expires = access["token"], access["expires"]

    def _bearer(self) -> str:
        if time.time() > self._expires - 300:
            # Azure's own libraries take this variable to mean the same.
            service = os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST", _METADATA_SERVICE)
            query = {"api-version": "2018-02-01", "resource": "https://storage.azure.com/"}
            path = f"/metadata/identity/oauth2/token?{urlencode({**query, 'msi_res_id': self._identity})}"
            connection = _connect(service)
            try:
                connection.request("GET", path, headers={"Metadata": "true"})
                reply = connection.getresponse()
                if reply.status != 200:
                    raise OSError(f"the node's identity gives no token (HTTP {reply.status})")
                access = json.loads(reply.read())
            finally:
                connection.close()
            self._token, self._expires = access["access_token"], float(access["expires_on"])
        return f"Bearer {self._token}"

    def try_once(
        self, method: str, blob: str, query: str = "", body: bytes = b"", headers: Mapping[str, str] = {}
    ) -> Reply:
        """The status is 0 if there was no answer."""
        sent = {"x-ms-version": _VERSION, "x-ms-date": formatdate(usegmt=True), **headers}
        if body:
            # It guards against damage, not against forgery, and FIPS builds ask us to say so.
            options = {"usedforsecurity": False} if sys.version_info >= (3, 9) else {}
            sent["Content-MD5"] = base64.b64encode(hashlib.md5(body, **options).digest()).decode()
        connection = self._local.connection = getattr(self._local, "connection", None) or _connect(self._url)
        try:
            if self._identity:
                sent["Authorization"] = self._bearer()
            query = "&".join(filter(None, [query, "" if self._identity else self._token]))
            path = f"{urlsplit(self._url).path}/{quote(blob)}" + (f"?{query}" if query else "")
            connection.request(method, path, body if method == "PUT" else None, sent)
            reply = connection.getresponse()
            code, length = reply.getheader("x-ms-error-code", ""), reply.getheader("Content-Length", "0")
            return Reply(reply.status, reply.read(), code, int(length))
        except (OSError, ValueError, http.client.HTTPException) as error:
            connection.close()
            return Reply(0, b"", str(error) or type(error).__name__, 0)

    def request(
        self,
        method: str,
        blob: str,
        query: str = "",
        body: bytes = b"",
        headers: Mapping[str, str] = {},
        *,
        accept: Iterable[int] = (),
        complain: Callable[[str], object] | None = None,
    ) -> Reply:
        """Keep trying. To give up would end the task, and let its node go with the only copy of an output."""
        gap = self.poll / 4
        for tries in itertools.count(1):
            reply = self.try_once(method, blob, query, body, headers)
            if 200 <= reply.status < 300 or reply.status in accept:
                return reply
            problem = f"{reply.code} (HTTP {reply.status})" if reply.status else reply.code
            if 0 < reply.status < 500 and reply.status not in _PASSING:
                break
            if tries == _TRIES_BEFORE_COMPLAINT:
                print(f"{method} {blob}: {problem}; still trying", file=sys.stderr, flush=True)
                if complain:
                    complain(problem)
            time.sleep(gap * random.uniform(0.5, 1.5))
            gap = min(2 * gap, 20 * self.poll)
        raise StorageError(f"{method} {blob}: {problem}")

    def download(self, blob: str, size: int) -> Iterator[bytes]:
        for start in range(0, size, _RANGE):
            last = min(size, start + _RANGE) - 1
            yield self.request("GET", blob, headers={"x-ms-range": f"bytes={start}-{last}"}).body

    def upload(
        self, blob: str, chunks: Iterable[bytes], size: int, complain: Callable[[str], object]
    ) -> None:
        block = protocol.block_size(size)
        if size <= block:
            headers = {"x-ms-blob-type": "BlockBlob"}
            self.request("PUT", blob, "", b"".join(chunks), headers, complain=complain)
            return
        names = []
        for number, content in enumerate(_blocks(chunks, block)):
            names.append(base64.b64encode(b"%06d" % number).decode())
            self.request("PUT", blob, f"comp=block&blockid={quote(names[-1])}", content, complain=complain)
        listed = "".join(f"<Latest>{name}</Latest>" for name in names)
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{listed}</BlockList>'
        self.request("PUT", blob, "comp=blocklist", body.encode(), complain=complain)


def _blocks(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    held = bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) >= size:
            yield bytes(held[:size])
            del held[:size]
    if held:
        yield bytes(held)
