"""Runs many commands over one connection, which is its standard input and output.

A cluster gives a user few SSH sessions and few processes, so one session on the login node serves a whole
run, and one `srun` serves an allocation. This file arrives on standard input, and imports nothing of the
runner's.

A frame is a `HEADER` and its body. Each side may have sent `WINDOW` bytes of a channel's data that the other
has not yet passed on, so that a slow channel holds up no other.
"""

from __future__ import annotations

import json
import os
import select
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from typing import Any

HEADER = struct.Struct(">IBI")
"""The channel, the kind of frame, and the size of its body."""
COUNT = struct.Struct(">I")
OPEN, DATA, PASSED_ON, CLOSE, PING = range(5)
"""`OPEN` has `argv` or `socket`, as JSON. The gateway's `CLOSE` has the command's `code` and `errors`.

A `CLOSE` of channel 0 ends the gateway."""
WINDOW = 2 << 20
PIECE = 1 << 17
_MOST_ERRORS = 1 << 13
_REAP_MILLISECONDS = 5


class Channel:
    def __init__(self, request: dict[str, Any]) -> None:
        self.to_write = bytearray()
        self.credit = WINDOW
        self.errors = b""
        self.is_reading = True
        self.ends_with_channel = bool(request.get("kill"))
        self.child: subprocess.Popen[bytes] | None = None
        self.stream, theirs = socket.socketpair()
        with theirs:
            if "socket" in request:
                self.stream.close()
                self.stream = socket.socket(socket.AF_UNIX)
                self.stream.connect(request["socket"])
            else:
                self.child = subprocess.Popen(
                    request["argv"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    env={name: value for name, value in os.environ.items() if not _is_in(name, request)},
                    start_new_session=True,
                )
        self.stream.setblocking(False)
        self.complaints = self.child.stderr if self.child else None
        if self.complaints:
            os.set_blocking(self.complaints.fileno(), False)

    def read_errors(self) -> None:
        with suppress(BlockingIOError):
            while self.complaints:
                if data := os.read(self.complaints.fileno(), PIECE):
                    self.errors = (self.errors + data)[-_MOST_ERRORS:]
                else:
                    self.complaints.close()
                    self.complaints = None

    def close(self) -> None:
        self.stream.close()
        if self.complaints:
            self.complaints.close()
        if self.child and self.ends_with_channel:
            self.child.kill()


def _is_in(variable: str, request: dict[str, Any]) -> bool:
    return variable.startswith(tuple(request.get("without", ())))


class Gateway:
    def __init__(self, source: int, sink: int) -> None:
        self._source, self._sink = source, sink
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._channels: dict[int, Channel] = {}
        self._unreaped: list[subprocess.Popen[bytes]] = []
        os.set_blocking(sink, False)

    def serve(self) -> None:
        """Return once the connection has closed."""
        try:
            while True:
                self._turn()
        except (EOFError, ConnectionError):
            for channel in self._channels.values():
                channel.close()

    def _turn(self) -> None:
        wanted = {self._source: select.POLLIN}
        if self._outgoing:
            wanted[self._sink] = wanted.get(self._sink, 0) | select.POLLOUT
        for channel in self._channels.values():
            reads = channel.is_reading and channel.credit and len(self._outgoing) < PIECE
            if mask := (select.POLLIN if reads else 0) | (select.POLLOUT if channel.to_write else 0):
                wanted[channel.stream.fileno()] = mask
            if channel.complaints:
                wanted[channel.complaints.fileno()] = select.POLLIN
        poll = select.poll()
        for descriptor, mask in wanted.items():
            poll.register(descriptor, mask)
        is_ending = any(not channel.is_reading for channel in self._channels.values())
        ready = dict(poll.poll(_REAP_MILLISECONDS if is_ending else None))
        for number, channel in list(self._channels.items()):
            self._serve(number, channel, ready)
        if ready.get(self._source, 0) & ~select.POLLOUT:
            self._receive()
        if self._outgoing:
            with suppress(BlockingIOError):
                del self._outgoing[: os.write(self._sink, self._outgoing)]
        self._unreaped = [child for child in self._unreaped if child.poll() is None]

    def _serve(self, number: int, channel: Channel, ready: dict[int, int]) -> None:
        if channel.complaints and channel.complaints.fileno() in ready:
            channel.read_errors()
        events = ready.get(channel.stream.fileno(), 0)
        if events and channel.to_write:
            try:
                count = channel.stream.send(channel.to_write)
            except OSError as error:
                count = 0 if isinstance(error, BlockingIOError) else len(channel.to_write)
            del channel.to_write[:count]
            self._send(number, PASSED_ON, COUNT.pack(count))
        if events & ~select.POLLOUT and channel.is_reading and channel.credit:
            try:
                data = channel.stream.recv(min(channel.credit, PIECE))
            except OSError as error:
                data, channel.is_reading = b"", isinstance(error, BlockingIOError)
            else:
                channel.is_reading = bool(data)
            if data:
                channel.credit -= len(data)
                self._send(number, DATA, data)
        if not channel.is_reading and (code := channel.child.poll() if channel.child else 0) is not None:
            channel.read_errors()
            self._channels.pop(number).close()
            self._say_closed(number, code, channel.errors.decode(errors="replace"))

    def _receive(self) -> None:
        incoming = self._incoming
        with suppress(BlockingIOError):
            if not (data := os.read(self._source, 2 * PIECE)):
                raise EOFError
            incoming += data
        while len(incoming) >= HEADER.size:
            number, kind, size = HEADER.unpack_from(incoming)
            if len(incoming) < HEADER.size + size:
                return
            self._obey(number, kind, bytes(incoming[HEADER.size : HEADER.size + size]))
            del incoming[: HEADER.size + size]

    def _obey(self, number: int, kind: int, body: bytes) -> None:
        channel = self._channels.get(number)
        if kind == PING:
            self._send(number, PING, b"")
        elif kind == CLOSE and not number:
            raise EOFError
        elif kind == OPEN:
            request = json.loads(body)
            try:
                self._channels[number] = Channel(request)
            except OSError as error:
                what = request["argv"][0] if "argv" in request else "the runner"
                self._say_closed(number, 127, f"{what}: {error.strerror}")
        elif channel and kind == DATA:
            channel.to_write += body
        elif channel and kind == PASSED_ON:
            channel.credit += COUNT.unpack(body)[0]
        elif channel and kind == CLOSE:
            self._channels.pop(number).close()
            self._unreaped += [channel.child] if channel.child else []

    def _say_closed(self, number: int, code: int, errors: str) -> None:
        self._send(number, CLOSE, json.dumps({"code": code, "errors": errors}).encode())

    def _send(self, number: int, kind: int, body: bytes) -> None:
        self._outgoing += HEADER.pack(number, kind, len(body)) + body


def serve(source: int, sink: int, facts: object) -> None:
    """Greet the controller with a line that has `facts`, and serve it."""
    # The newline ends anything that a login script has printed.
    os.write(sink, b"\nouthaul-gateway %s\n" % json.dumps(facts).encode())
    Gateway(source, sink).serve()


def main(workdir: str = "", *variables: str) -> None:
    """On a login node. It says where the workdir is, if all the variables that it names are set."""
    found = os.path.expanduser(os.path.expandvars(workdir)) if all(map(os.environ.get, variables)) else ""
    serve(0, 1, {"home": os.path.expanduser("~"), "user": os.getuid(), "workdir": found})


if __name__ == "__main__":
    main(*sys.argv[1:])
