"""What a direct transfer needs from an object store. Every method blocks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from outhaul.errors import OuthaulError
from outhaul.runner import transfers

LIFETIME = 900
"""Seconds for which a signed URL can start a request."""
MOST_PARTS = 10_000


class CannotSign(OuthaulError):
    """The user's credentials are of a kind from which no narrower ones can be made."""


class Signed(NamedTuple):
    url: str
    headers: Mapping[str, str]


class Held(NamedTuple):
    """A part, as the store lists it."""

    size: int
    tag: str
    """The store's own name for its content, which may be its MD5 in hex."""


def part_size(size: int) -> int:
    return max(transfers.PART, -(-size // MOST_PARTS))


class Upload(ABC):
    """A file that arrives in parts, numbered from 1. Nobody sees it until `finish`."""

    is_new = False
    """It is known to have no parts yet."""
    is_in_place = True
    """Whether `finish` leaves the file at its final key, and not at the upload's own."""

    @abstractmethod
    def held(self) -> dict[int, Held]: ...

    @abstractmethod
    def sign(self, number: int, size: int, md5: str) -> Signed:
        """A request that adds this part, and that the store should refuse for any other content."""

    @abstractmethod
    def finish(self, tags: Sequence[str]) -> None:
        """Make the parts with these tags the file, replacing any that is there in one step."""

    @abstractmethod
    def abandon(self) -> None:
        """Remove its parts, which are billed until then."""


class Bucket(ABC):
    name: str
    """For messages."""

    @abstractmethod
    def sign_read(self, key: str, version: str, lifetime: int = LIFETIME) -> Signed:
        """A request for one object, and only for this version of it if there is one."""

    @abstractmethod
    def upload(self, key: str, own: str) -> Upload:
        """Start an upload to `key`, or find it again. `own` is a key that stands for this upload alone."""

    @abstractmethod
    def abandon_all(self, prefix: str) -> None:
        """Abandon each upload whose own key is under this one."""
