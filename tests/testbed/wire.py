"""The network to one VM's sshd, or from the VM to a store, which a test can break."""

import contextlib
import socket
import threading


def _hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Wire:
    def __init__(self, dial):
        self._dial = dial
        self._listeners = []
        self._sockets = set()
        self._flowing = threading.Event()
        self.dialled = []
        """The address of each connection so far."""
        self.carried = {"in": 0, "out": 0}
        """Bytes that went to the server, and that came from it."""
        self.mend()

    def listen(self, addresses, port):
        """Answer at these addresses, and no longer at any other."""
        _hang_up(*self._listeners)
        self._listeners = []
        for address in addresses:
            assert address.startswith("127."), f"{address} is not on loopback"
            self.answer(socket.create_server((address, port), backlog=256))

    def answer(self, listener):
        """Also take the connections of this listening socket."""
        self._listeners.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def reset(self):
        """Close the connections that are open now."""
        _hang_up(*list(self._sockets))

    def cut(self):
        """Close every connection, and each new one, until `mend`."""
        self._refusing = True
        self.reset()

    def silence(self):
        """Carry nothing, not even the news that a connection has closed, until `mend`."""
        self._flowing.clear()

    def corrupt(self, direction, after=0):
        """Flip one bit that goes "in" or "out", once `after` more bytes have gone that way."""
        self._flip[direction] = self.carried[direction] + after

    def mend(self):
        self._refusing = False
        self._flip = {}
        self._flowing.set()

    def _accept(self, listener):
        with listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=(listener.accept()[0],), daemon=True).start()

    def _join(self, outside):
        self.dialled.append(outside.getsockname()[0])
        self._flowing.wait()
        with outside, contextlib.suppress(OSError), self._dial() as inside:
            self._sockets |= {outside, inside}
            if not self._refusing:
                back = threading.Thread(target=self._carry, args=(inside, outside, "out"), daemon=True)
                back.start()
                self._carry(outside, inside, "in")
                back.join()
            self._sockets -= {outside, inside}

    def _carry(self, source, sink, direction):
        buffer = memoryview(bytearray(1 << 20))
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while size := source.recv_into(buffer):
                self._flowing.wait()
                offset = self._flip.get(direction, float("inf")) - self.carried[direction]
                if offset < size:
                    del self._flip[direction]
                    buffer[max(offset, 0)] ^= 1
                self.carried[direction] += size
                sink.sendall(buffer[:size])
        self._flowing.wait()
        _hang_up(source, sink)
