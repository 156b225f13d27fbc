"""A transport whose commands all share one channel, at the far end of which is `runner.gateway`."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from outhaul.backends.base import SiteError
from outhaul.backends.runner_site.dialer import BROKEN, why_broken
from outhaul.backends.runner_site.transport import Channel, Transport
from outhaul.runner.gateway import CLOSE, COUNT, DATA, HEADER, OPEN, PASSED_ON, PIECE, PING, WINDOW
from outhaul.runner.wire import Garbled

_GREETING = b"outhaul-gateway "
_MOST_BANNER_LINES = 1000
_LONGEST_LINE = 1 << 16
_PING_GAP = 5.0
_MOST_MISSED_PINGS = 6


class GatewayChannel(Channel):
    def __init__(self, session: "Session", number: int) -> None:
        self._session = session
        self._number = number
        self._received, self._unsent = bytearray(), bytearray()
        self._credit, self._owed = WINDOW, 0
        self._changed = asyncio.Event()
        self._is_over = False
        self._errors = ""
        self.code: int | None = None
        """The command's exit code, once it has ended."""

    async def readexactly(self, size: int) -> bytes:
        while len(self._received) < size:
            if self._is_over:
                raise asyncio.IncompleteReadError(b"", size)
            await self._change()
        return self._take(size)

    async def readline(self) -> bytes:
        while not (size := self._received.find(b"\n") + 1) and not self._is_over:
            if len(self._received) > _LONGEST_LINE:
                raise SiteError("the machine sent a line with no end")
            await self._change()
        return self._take(size or len(self._received))

    async def read_all(self) -> bytes:
        pieces = []
        while self._received or not self._is_over:
            pieces.append(self._take(len(self._received)))
            if not self._is_over:
                await self._change()
        return b"".join(pieces)

    def write(self, data: bytes) -> None:
        if self._is_over:
            raise BrokenPipeError("the connection closed")
        self._unsent += data
        self._flush()

    async def drain(self) -> None:
        while self._unsent and not self._is_over:
            await self._change()
        if self._is_over:
            raise BrokenPipeError("the connection closed")
        await self._session.carrier.drain()

    def close(self) -> None:
        if not self._is_over:
            self._session.send(self._number, CLOSE)
        self._received.clear()
        self.end()

    async def complaint(self) -> str:
        while not self._is_over:
            await self._change()
        return self._errors.strip()

    def end(self, errors: str = "") -> None:
        self._is_over, self._errors = True, self._errors or errors
        self._session.channels.pop(self._number, None)
        self._changed.set()

    def receive(self, kind: int, body: bytes) -> None:
        if kind == DATA:
            self._received += body
            if len(self._received) > WINDOW:
                raise Garbled("the machine sent more than was asked for")
        elif kind == PASSED_ON:
            self._credit += int.from_bytes(body)
            self._flush()
        elif kind == CLOSE:
            end = json.loads(body)
            self.code = int(end["code"])
            self.end(str(end["errors"]))
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _take(self, size: int) -> bytes:
        data = bytes(self._received[:size])
        del self._received[:size]
        self._owed += size
        # With a quarter of the window owed, the largest read still fits in the rest.
        if self._owed >= WINDOW // 4 and not self._is_over:
            self._session.send(self._number, PASSED_ON, COUNT.pack(self._owed))
            self._owed = 0
        return data

    def _flush(self) -> None:
        while size := min(len(self._unsent), self._credit, PIECE):
            self._session.send(self._number, DATA, bytes(self._unsent[:size]))
            del self._unsent[:size]
            self._credit -= size


class Session:
    """One life of a gateway. `facts` is what it said of its machine."""

    def __init__(self, carrier: Channel, facts: dict[str, Any], on_end: Callable[[bool], object]) -> None:
        self.carrier = carrier
        self.facts = facts
        self.channels: dict[int, GatewayChannel] = {}
        self.is_open = True
        self._on_end = on_end
        self._numbers = itertools.count(1)
        self._frames = 0
        self._tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._ping())]

    def open(self, **request: object) -> GatewayChannel:
        if not self.is_open:
            raise SiteError("the connection closed")
        number = next(self._numbers)
        channel = self.channels[number] = GatewayChannel(self, number)
        self.send(number, OPEN, json.dumps(request).encode())
        return channel

    def send(self, number: int, kind: int, body: bytes = b"") -> None:
        # The listener finds out too, and ends the session.
        with suppress(*BROKEN):
            self.carrier.write(HEADER.pack(number, kind, len(body)) + body)

    async def finish(self) -> None:
        """Have the gateway end, and wait until its carrier has too."""
        self.send(0, CLOSE)
        await asyncio.wait(self._tasks)

    def close(self) -> None:
        self.is_open = False
        self.carrier.close()
        for channel in list(self.channels.values()):
            channel.end("the connection closed")
        for task in self._tasks:
            task.cancel()

    async def _listen(self) -> None:
        with suppress(*BROKEN, ValueError, LookupError, TypeError):
            while True:
                number, kind, size = HEADER.unpack(await self.carrier.readexactly(HEADER.size))
                if size > PIECE:
                    raise Garbled("a frame is too large")
                body = await self.carrier.readexactly(size)
                self._frames += 1
                if number in self.channels:
                    self.channels[number].receive(kind, body)
        self.close()
        self._on_end(False)

    async def _ping(self) -> None:
        # Pings are counted, not timed, so that a controller that was suspended blames nobody.
        missed = 0
        while missed < _MOST_MISSED_PINGS:
            frames = self._frames
            self.send(0, PING)
            await asyncio.sleep(_PING_GAP)
            missed = missed + 1 if frames == self._frames else 0
        self.close()
        self._on_end(True)


class GatewayTransport(Transport):
    """`start` runs the gateway. `on_end` hears that one has gone by itself, and whether it fell silent."""

    def __init__(
        self, start: Callable[[], Awaitable[Channel]], on_end: Callable[[bool], object] = lambda silent: None
    ) -> None:
        self._start = start
        self._on_end = on_end
        self._session: Session | None = None
        self._turn = asyncio.Lock()
        self._closes = 0

    @property
    def is_open(self) -> bool:
        return self._session is not None and self._session.is_open

    async def session(self) -> Session:
        """Start the gateway unless it runs. It tries once, and raises `SiteError`."""
        async with self._turn:
            if self._session is None or not self._session.is_open:
                closes, carrier = self._closes, await self._start()
                try:
                    facts = await _greeting(carrier)
                    if closes != self._closes:
                        raise SiteError("the connection was closed")
                except BaseException:
                    carrier.close()
                    raise
                self._session = Session(carrier, facts, self._on_end)
            return self._session

    async def open(self, argv: Sequence[str]) -> Channel:
        return (await self.session()).open(argv=list(argv))

    async def finish(self) -> None:
        if self._session:
            await self._session.finish()

    async def close(self) -> None:
        self._closes += 1
        if self._session:
            self._session.close()


async def _greeting(carrier: Channel) -> dict[str, Any]:
    try:
        for _ in range(_MOST_BANNER_LINES):
            if not (line := await carrier.readline()):
                break
            if line.startswith(_GREETING):
                return dict(json.loads(line.removeprefix(_GREETING)))
        async with asyncio.timeout(5):
            complaint = await carrier.complaint()
    except (OSError, EOFError, ValueError) as error:
        raise SiteError(why_broken(error)) from None
    # The last line may only be srun's, which says that the command failed and not why.
    raise SiteError("; ".join(complaint.strip().splitlines()[-2:])[:500] or "it did not answer")
