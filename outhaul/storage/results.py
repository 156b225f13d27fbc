"""A run's results: delivering them, reusing them and checking them."""

import asyncio
import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count

from outhaul.errors import BadInput, OuthaulError
from outhaul.home import Home
from outhaul.spec.names import INDEX
from outhaul.storage.checks import differences
from outhaul.storage.destinations import open_destination
from outhaul.storage.destinations.folder import Folder
from outhaul.storage.drafts import Draft, clear
from outhaul.storage.errors import DestinationError, cause
from outhaul.storage.fetching import fetch
from outhaul.storage.index import ForeignIndex, IndexRow, read_index, render_index
from outhaul.storage.linking import CAN_LINK, Linker
from outhaul.storage.locations import BOOKKEEPING, escape, locate, parents
from outhaul.storage.locks import LEASE_SECONDS, Locks
from outhaul.storage.manifest import Manifest, NotAManifest
from outhaul.storage.parcels import Fetcher, Parcel
from outhaul.storage.promotion import Holdings, displaced, promote
from outhaul.values import MANIFEST, STDERR, STDOUT, Source

__all__ = ["Fetcher", "IndexRow", "Manifest", "Parcel", "ResultStore"]


class ResultStore:
    """The results at `url`, as one run uses them. Folders are relative to `url`.

    All but `deliver` block, may be called from any thread, and raise `DestinationError` when the place
    cannot be reached. Whatever reads a manifest raises `NewerFormat` for one from a later version.
    """

    def __init__(self, url: str, home: Home, run: str) -> None:
        self._destination = open_destination(url)
        self._shown = self._destination.show("").rstrip("/") + "/"
        self._home = home
        self._run = run
        self._locks = Locks(self._destination, home, run)
        self._staging = f"{BOOKKEEPING}/staging/{_plain(run)}"
        self._linker: Linker | None = None
        if CAN_LINK and isinstance(self._destination, Folder):
            self._linker = Linker(self._destination, self._scratch)
        self._token = os.urandom(4).hex()
        self._numbers = count()
        self._writing = False
        """Whether this is the run's controller. Others may open the store while that one is staging."""
        self._closings = 0
        self._busy: set[str] = set()
        self._idle = threading.Condition()

    def check_writable(self) -> None:
        """Raises `BadInput`."""
        try:
            self._destination.probe()
        except Exception as error:
            raise BadInput(
                f"cannot write results here: {cause(error)}",
                place=self._destination.show(""),
                remedy="Choose another place with `results` or --results"
                + ("." if self._destination.local else ", or check the bucket's name and your credentials."),
            ) from None

    def location(self, folder: str) -> str:
        return locate(self._destination.url, folder)

    def try_lock(self, steps: Sequence[str]) -> str | None:
        """Take these steps' folders until `close`, or take none and say who holds one."""
        with self._naming("lock", ""):
            holder = self._locks.take([f"step-{_plain(step)}" for step in steps])
            if holder is None and not self._writing:
                # What a crashed controller staged may be the very thing that fills the disk.
                self._destination.clear(self._staging)
                self._writing = True
        return holder

    async def deliver(self, parcels: Sequence[Parcel], fetcher: Fetcher) -> list[Exception | None]:
        """Try once to publish each parcel. None means that it is verified, in its folder and durable."""
        self._writing = True
        closings = self._closings
        drafts = [
            Draft(parcel, self._scratch(f"{parcel.attempt}-{parcel.snapshot}"), self._destination)
            for parcel in parcels
        ]
        try:
            await self._link(drafts, fetcher)
            await fetch(drafts, fetcher)
        except asyncio.CancelledError:
            for draft in drafts:
                draft.fail(DestinationError("the delivery was cancelled"))
            asyncio.get_running_loop().run_in_executor(None, clear, drafts)
            raise
        await asyncio.to_thread(self._publish, drafts, closings)
        return [draft.error for draft in drafts]

    async def _link(self, drafts: Sequence[Draft], fetcher: Fetcher) -> None:
        wanted = (draft.reference(file) for draft in drafts for file in draft.wanted)
        if self._linker and (first := next(wanted, None)) and fetcher.path_of(first):
            await asyncio.to_thread(self._linker.link, drafts, fetcher.path_of)

    def _publish(self, drafts: Sequence[Draft], closings: int) -> None:
        waiting = [draft for draft in drafts if not draft.error]
        clear([draft for draft in drafts if draft.error])
        while waiting:
            # Parcels for one folder take turns, so the last one wins.
            turn = {draft.parcel.folder: draft for draft in reversed(waiting)}
            waiting = [draft for draft in waiting if turn[draft.parcel.folder] is not draft]
            chosen = list(reversed(turn.values()))
            with self._alone_in(turn):
                try:
                    if closings != self._closings:
                        raise DestinationError("the run let go of its results during the delivery")
                    self._locks.check()
                    promote(chosen, self._destination, self._locks.check_leases)
                except Exception as error:
                    for draft in chosen:
                        draft.fail(error)
                clear(chosen)

    def has(self, folder: str) -> bool:
        """Whether anything is there."""
        with self._naming("read", folder):
            return self._destination.exists(folder)

    def manifest(self, folder: str) -> Manifest | None:
        """None if there is none, or if it is damaged."""
        with self._naming("read", folder):
            found = self._manifest(folder)
        return found if isinstance(found, Manifest) else None

    def _manifest(self, folder: str) -> Manifest | str | None:
        path = f"{folder}/{MANIFEST}"
        try:
            content = self._destination.get(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        try:
            return Manifest(content, self._shown + path)
        except NotAManifest:
            return f"{MANIFEST} is not a valid manifest"

    def reusable(self, wanted: Sequence[tuple[str, str]]) -> list[Manifest | str]:
        """For each folder and fingerprint, the manifest of an intact result, or why there is none."""

        def judge(item: tuple[str, str]) -> Manifest | str:
            folder, fingerprint = item
            with self._naming("read", folder):
                found = self._manifest(folder)
                if not isinstance(found, Manifest):
                    return f"damaged: {found}" if found else "no result yet"
                if found.fingerprint != fingerprint:
                    return "changed"
                difference = next(differences(self._destination, folder, found, full=False), None)
                return f"damaged: {difference}" if difference else found

        return self._destination.each(judge, wanted)

    def verify(self, folder: str) -> list[str]:
        """Hash every file again, and name each that differs from the manifest."""
        with self._naming("read", folder):
            found = self._manifest(folder)
            if not isinstance(found, Manifest):
                return [found or f"{MANIFEST} is missing"]
            return list(differences(self._destination, folder, found, full=True))

    def sources(
        self, folder: str, manifest: Manifest, *, prefix: str, logs: bool, with_manifest: bool
    ) -> list[Source]:
        """A result's files as the inputs of a later job, in the folder `prefix` (or "") of that job."""
        start = f"{prefix.strip('/')}/" if prefix.strip("/") not in ("", ".") else ""
        place = self._destination.url
        sources = [
            Source(
                start + file.path,
                locate(place, f"{folder}/{manifest.stored(file.path).name}"),
                file.sha256,
                file.size,
                file.executable,
                age=file.age,
            )
            for file in manifest.files
            if logs or file.path not in (STDOUT, STDERR)
        ]
        if with_manifest:
            key = hashlib.sha256(manifest.content).hexdigest()
            sources.append(
                Source(start + MANIFEST, self.location(f"{folder}/{MANIFEST}"), key, len(manifest.content))
            )
        return sources

    def read(self, folder: str, name: str, offset: int = 0) -> Iterator[bytes]:
        """One stored file from `offset` on, unchecked."""
        path = f"{folder}/{self._destination.name_for(name)}"
        with self._naming("read", path):
            yield from self._destination.chunks(path, offset)

    def discard(self, folder: str) -> None:
        """Remove the files that the folder's manifest lists, and the folders that this leaves empty."""
        with self._alone_in([folder]), self._naming("remove", folder):
            self._locks.check()
            holdings = Holdings(self._destination, folder)
            if holdings.ours:
                self._writing = True
                holdings.write_claim([], self._scratch("claim"))
                holdings.remove(holdings.ours & {MANIFEST})
                holdings.remove(holdings.ours - {MANIFEST})
                self._destination.remove(holdings.claim)
            self._destination.prune([folder, *parents(folder)])

    def write_index(self, rows: Iterable[IndexRow], *, merge: bool) -> None:
        """Replace `index.csv` in one step. With `merge`, the rows of other jobs stay."""
        destination = self._destination
        self._writing = True
        draft = self._scratch("index")
        with (
            self._alone_in([INDEX]),
            self._naming("write", INDEX),
            self._index_lock(),
            tempfile.TemporaryFile() as old,
        ):
            earlier, foreign = None, False
            with suppress(FileNotFoundError):
                chunks = destination.chunks(INDEX)
                old.writelines(chunks if merge else [next(chunks, b"")])
                old.seek(0)
                try:
                    earlier = read_index(old)
                except ForeignIndex:
                    foreign = True
            writer = destination.writer(draft, 0)
            try:
                for chunk in render_index(rows, earlier if merge else None):
                    writer.write(chunk)
                writer.finish()
                destination.sync([draft])
                if foreign:
                    destination.move(INDEX, f"{displaced(draft)}/{INDEX}")
                destination.move(draft, INDEX)
            except BaseException:
                writer.abandon()
                with suppress(Exception):
                    destination.remove(draft)
                raise
            destination.sync([""])

    @contextmanager
    def _index_lock(self) -> Iterator[None]:
        """Runs of different steps share the index."""
        deadline = time.monotonic() + 2 * LEASE_SECONDS
        with closing(Locks(self._destination, self._home, self._run)) as locks:
            while holder := locks.take(["index"]):
                if time.monotonic() > deadline:
                    raise OSError(f"{holder} is still writing it")
                time.sleep(0.05 + os.urandom(1)[0] / 1000)
            yield

    def close(self) -> None:
        """Wait for promotions under way, remove what this run staged, and let go of its locks."""
        with self._idle:
            self._closings += 1
            self._idle.wait_for(lambda: not self._busy)
        if self._writing:
            self._writing = False
            # The run's next controller removes what cannot be removed now.
            with suppress(Exception):
                self._destination.clear(self._staging)
                self._destination.prune([f"{BOOKKEEPING}/staging", f"{BOOKKEEPING}/claims", BOOKKEEPING])
        self._locks.close()

    def _scratch(self, name: str) -> str:
        """A path that no other delivery has used, in this controller or an earlier one."""
        return f"{self._staging}/{name}-{self._token}-{next(self._numbers)}"

    @contextmanager
    def _alone_in(self, folders: Iterable[str]) -> Iterator[None]:
        mine = set(folders)
        with self._idle:
            self._idle.wait_for(lambda: self._busy.isdisjoint(mine))
            self._busy |= mine
        try:
            yield
        finally:
            with self._idle:
                self._busy -= mine
                self._idle.notify_all()

    @contextmanager
    def _naming(self, verb: str, path: str) -> Iterator[None]:
        """Every SDK has its own errors, so any that is not ours is put down to the destination."""
        try:
            yield
        except OuthaulError:
            raise
        except Exception as error:
            raise self._destination.failure(verb, path, error) from error


def _plain(name: str) -> str:
    """One short file name for any text."""
    plain = escape(name)
    return plain if len(plain) <= 100 else hashlib.sha256(plain.encode()).hexdigest()
