"""Keeping two runs from delivering into one place at once."""

import errno
import fcntl
import hashlib
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from outhaul.errors import NewerFormat
from outhaul.home import Home
from outhaul.storage.destinations.base import Destination
from outhaul.storage.destinations.folder import with_parents
from outhaul.storage.errors import DestinationError
from outhaul.storage.locations import BOOKKEEPING, locate, parents

if TYPE_CHECKING:
    from outhaul.storage.destinations.objects import ObjectStore

LEASE_FORMAT = 1
LEASE_SECONDS = 120.0
"""Others respect a lease for this long after its last refresh."""
TRUST_SECONDS = 60.0
"""Its holder relies on it for this long. The difference allows for clocks that disagree."""
REFRESH_SECONDS = 20.0

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)
_held: set["FileLock"] = set()


class Taken(Exception):
    """Someone else has the lock. The message says who."""


class FileLock:
    """An flock, which ends with its process. Its file stays, since removing it would race with a taker."""

    def __init__(self, path: str, holder: str, *, shared: bool = False) -> None:
        self.path = path
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        self._descriptor = with_parents(path, lambda path: os.open(path, flags, 0o666))
        _held.add(self)
        try:
            fcntl.flock(self._descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:
            other = os.pread(self._descriptor, 500, 0).decode(errors="replace").strip()
            self.disown()
            raise Taken(other or "another run") if isinstance(error, BlockingIOError) else error from None
        # The name is a courtesy, and a full disk must not cost the lock.
        with suppress(OSError):
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, f"{holder}\n".encode())

    def removed(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._descriptor), os.stat(self.path))
        except OSError:
            return True

    def release(self) -> None:
        if self in _held:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self.disown()

    def disown(self) -> None:
        _held.discard(self)
        os.close(self._descriptor)


def _disown_all() -> None:
    """A forked child would otherwise keep the locks alive after their holder's death."""
    for lock in list(_held):
        lock.disown()


os.register_at_fork(after_in_child=_disown_all)


class Lease:
    """A lock on an object store: a numbered object in `folder`, refreshed while its holder lives.

    A taker creates the next number and then looks again, and gives way if anyone else is alive. So of two
    that overlap, at least one sees the other, even on a store that ignores conditions.
    """

    def __init__(self, store: "ObjectStore", folder: str, home: str, holder: str) -> None:
        self._store = store
        self._folder = folder
        self._mine = {"format": LEASE_FORMAT, "holder": holder, "home": home, "token": os.urandom(8).hex()}
        self._refreshing = threading.Lock()
        self._lost = False
        self._name = ""
        earlier = self._dead_others()
        self._name = str(max(map(int, earlier), default=0) + 1)
        self._refreshed = time.time()
        try:
            store.create(self._path, self._content())
        except FileExistsError:
            # A request that was retried may have met its own first try.
            if not self._is_mine():
                raise Taken(self._read(self._name).get("holder", "another run")) from None
        try:
            for name in self._dead_others():
                store.remove(f"{folder}/{name}")
            if not self._is_mine():
                raise Taken("another run")
        except BaseException:
            self.release()
            raise

    @property
    def _path(self) -> str:
        return f"{self._folder}/{self._name}"

    def _content(self) -> bytes:
        return json.dumps({**self._mine, "expires": time.time() + LEASE_SECONDS}).encode()

    def _read(self, name: str) -> dict[str, Any]:
        path = f"{self._folder}/{name}"
        try:
            lease = dict(json.loads(self._store.get(path)))
        except (FileNotFoundError, ValueError, TypeError):
            return {}
        if lease.get("format", 0) > LEASE_FORMAT:
            raise NewerFormat(self._store.show(path), lease["format"], LEASE_FORMAT)
        return lease

    def _is_mine(self) -> bool:
        return self._read(self._name).get("token") == self._mine["token"]

    def _dead_others(self) -> list[str]:
        """The other leases here. Raises `Taken` if one is alive."""
        names = [
            name for name in self._store.entries(self._folder) if name.isdecimal() and name != self._name
        ]
        for name in names:
            lease = self._read(name)
            # We have this home's flock, so a holder from this home is dead.
            if lease.get("home") != self._mine["home"] and lease.get("expires", 0) > time.time():
                raise Taken(lease.get("holder", "another run"))
        return names

    def refresh(self) -> None:
        with self._refreshing:
            began = time.time()
            if self._lost or not self._is_mine():
                self._lost = True
                return
            self._store.put(self._path, self._content())
            if time.time() - self._refreshed > TRUST_SECONDS:
                # It lapsed, so someone may be taking it at this moment.
                try:
                    self._dead_others()
                except Taken:
                    self._lost = True
                    self._store.remove(self._path)
            self._refreshed = began

    def confirm(self) -> None:
        with self._refreshing:
            self._lost = self._lost or not self._is_mine()
        self.check()

    def check(self) -> None:
        if time.time() - self._refreshed > TRUST_SECONDS:
            self.refresh()
        if self._lost:
            raise DestinationError(
                f"this run has lost its lock on {self._store.show('')}, and another run may be writing there"
            )

    def release(self) -> None:
        # One that cannot be removed expires.
        with self._refreshing, suppress(Exception):
            self._lost = True
            if self._is_mine():
                self._store.remove(self._path)
                if self._store.hierarchical:
                    self._store.prune(parents(self._path))


class Locks:
    """Named locks on one destination, held until `close`."""

    def __init__(self, destination: Destination, home: Home, run: str) -> None:
        self._destination = destination
        self._home = home
        self._holder = f"run {run} (process {os.getpid()} on {socket.gethostname()})"
        self._guard = threading.Lock()
        self._held: dict[str, list[FileLock | Lease]] = {}
        self._leases: list[Lease] = []
        self._released: threading.Event | None = None

    def take(self, names: Sequence[str]) -> str | None:
        """Take all of them, or none and say who is in the way."""
        with self._guard:
            taken: dict[str, list[FileLock | Lease]] = {}
            try:
                for name in sorted(set(names) - self._held.keys()):
                    self._take(name, taken.setdefault(name, []).append)
            except BaseException as error:
                _release(taken)
                if isinstance(error, Taken):
                    return str(error)
                raise
            self._held |= taken
            self._leases = [
                lock for locks in self._held.values() for lock in locks if isinstance(lock, Lease)
            ]
            if self._leases and not self._released:
                self._released = threading.Event()
                threading.Thread(target=self._keep_fresh, args=(self._released,), daemon=True).start()
        return None

    def _take(self, name: str, keep: Callable[[FileLock | Lease], None]) -> None:
        destination = self._destination
        path = f"{BOOKKEEPING}/locks/{name}"
        if destination.local:
            try:
                keep(FileLock(locate(destination.url, path), self._holder))
                return
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
        keep(FileLock(self._in_home(destination.identity, name), self._holder))
        if destination.former_identity:
            # A run of the first release may be live in this home, and its lease would be taken for dead.
            keep(FileLock(self._in_home(destination.former_identity, name), self._holder, shared=True))
        if not destination.local:
            from outhaul.storage.destinations.objects import ObjectStore

            assert isinstance(destination, ObjectStore)
            keep(Lease(destination, path, self._home.id, self._holder))

    def _in_home(self, identity: str, name: str) -> str:
        key = hashlib.sha256(os.fsencode(f"{identity}/{name}")).hexdigest()
        return str(self._home.folder("locks") / key)

    def _keep_fresh(self, released: threading.Event) -> None:
        while not released.wait(REFRESH_SECONDS):
            for lease in self._leases:
                # `check` tries again, and reports the error, before anything relies on the lease.
                with suppress(Exception):
                    lease.refresh()

    def check(self) -> None:
        """Raise unless every lock is still ours."""
        with self._guard:
            for locks in self._held.values():
                first = locks[0]
                # Removing the results takes the lock's file along, and then it keeps nobody out.
                if isinstance(first, FileLock) and first.removed():
                    try:
                        locks[0] = FileLock(first.path, self._holder)
                    except Taken as holder:
                        raise DestinationError(
                            f"{holder} has taken over {self._destination.show('')}"
                        ) from None
                    first.release()
        self._destination.each(Lease.confirm, self._leases)

    def check_leases(self) -> None:
        """The part of `check` that time alone can change."""
        for lease in self._leases:
            lease.check()

    def close(self) -> None:
        with self._guard:
            if self._released:
                self._released.set()
            _release(self._held)
            self._held, self._leases, self._released = {}, [], None


def _release(held: dict[str, list[FileLock | Lease]]) -> None:
    for locks in held.values():
        for lock in reversed(locks):
            lock.release()
