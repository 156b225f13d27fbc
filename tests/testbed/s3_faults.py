"""What can go wrong between a client and the S3 front: the actions for `bed.fault`.

A direction is "request" or "response". A place in a body is a count of bytes, and by default its middle.
"""

import threading
from dataclasses import dataclass, field

DIRECTIONS = ("request", "response")


class Refusal(Exception):
    """The front answers with this error of S3's, and the store never sees the request."""

    def __init__(self, status, code, message):
        self.status, self.code, self.message = status, code, message


class Action:
    def on_arrival(self, request):
        """Called before the store hears of the request."""

    def place(self, direction, length):
        """How many bytes of this body pass before `strike` is called, or None for never."""

    def strike(self, rest):
        """`rest` is the next bytes, which may be changed. At the end of a body there are none."""

    def withdraw(self):
        """Called when the fault ends."""


@dataclass
class Answer(Action):
    """Answer with an error in the store's place."""

    status: int = 503
    code: str = "ServiceUnavailable"
    message: str = "Please try again."

    def on_arrival(self, request):
        raise Refusal(self.status, self.code, self.message)


class IgnoreChecksums(Action):
    """Be a store that neither checks nor reports checksums, and so says 200 to a corrupt body.

    The front has to sign such a request anew, so the client's own signature is not checked.
    """

    def on_arrival(self, request):
        request.checked = False


@dataclass
class _InBody(Action):
    direction: str
    after: int | None = None

    def __post_init__(self):
        assert self.direction in DIRECTIONS, f"a direction is one of {DIRECTIONS}"

    def place(self, direction, length):
        if direction == self.direction:
            return length // 2 if self.after is None else self.after
        return None


class Flip(_InBody):
    """Change one byte of a body."""

    def strike(self, rest):
        if rest:
            rest[0] ^= 0xFF


class Cut(_InBody):
    """Close the connection within a body. `Cut("response", 0)` lets the store act, and loses its answer."""

    def strike(self, rest):
        raise ConnectionAbortedError


@dataclass
class Hold(Action):
    """Keep a request waiting until `until` is set, or the fault ends.

    With "response", the store has acted by then. `reached` is set once a request waits.
    """

    until: threading.Event = field(default_factory=threading.Event)
    direction: str = "request"
    after: int = 0
    reached: threading.Event = field(default_factory=threading.Event)

    def place(self, direction, length):
        return self.after if direction == self.direction else None

    def strike(self, rest):
        self.reached.set()
        self.until.wait()

    def withdraw(self):
        self.until.set()


@dataclass
class Call(Action):
    """Call a function with the request, before the store hears of it."""

    function: object

    def on_arrival(self, request):
        self.function(request)
