"""Bringing what attempts left on one machine into the results, with retries."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from outhaul.backends.base import Damaged, SiteError
from outhaul.core.events import Collected, CollectionFailed, Event, SnapshotCollected
from outhaul.core.records import Attempt
from outhaul.engine.orders import Brief
from outhaul.errors import NewerFormat, OuthaulError, describe
from outhaul.storage.errors import DestinationError, UnsafeResult
from outhaul.storage.history import Remark
from outhaul.storage.results import Delivery
from outhaul.values import File, FileRef

if TYPE_CHECKING:
    from outhaul.engine.station import Station

RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0)
LARGE = 16 << 20


class Undelivered(OuthaulError):
    """`collect` gave up on some results. Their machine keeps them."""


class Crop(NamedTuple):
    """Files to collect: what an attempt left at its end, or one of its snapshots."""

    attempt: Attempt
    files: Sequence[File]
    snapshot: int = 0
    seconds: float = 0.0
    warnings: Sequence[str] = ()


def _time(seconds: float | None) -> str | None:
    try:
        return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()
    except (OverflowError, ValueError, OSError):
        return None


class Collector:
    def __init__(self, station: "Station") -> None:
        self.fetches = 0
        """Calls to the site that are under way."""
        self._station = station
        self._controller = station.controller
        # Large results have turns of their own, so that they never keep small ones waiting.
        self._turns = {False: asyncio.Semaphore(2), True: asyncio.Semaphore(2)}
        self._under_way: set[asyncio.Task[list[str]]] = set()
        self._stopped = asyncio.Event()
        self._snapshots: dict[int, int] = {}

    def start(self, crops: Sequence[Crop]) -> list[asyncio.Task[list[str]]]:
        """Each task returns the reasons for which it gave up on some of its crops."""
        small: list[Crop] = []
        batches = [(small, False)]
        for crop in crops:
            if sum([file.size for file in crop.files]) < LARGE:
                small.append(crop)
            else:
                batches.append(([crop], True))
        tasks = [self._controller.spawn(self._deliver(batch, large)) for batch, large in batches if batch]
        for task in tasks:
            self._under_way.add(task)
            task.add_done_callback(self._under_way.discard)
        return tasks

    def give_up(self) -> None:
        """Try nothing again."""
        self._stopped.set()

    async def stop(self) -> None:
        """Give up, and return when nothing more can be promoted."""
        self.give_up()
        if self._under_way:
            await asyncio.wait(self._under_way)

    def folder(self, crop: Crop) -> str:
        attempt, run = crop.attempt, self._controller.id
        job = self._controller.orders.ids[attempt.job.index]
        if attempt.job.current == attempt.id:
            if crop.snapshot or attempt.outcome == "checkpointed":
                return f".checkpoints/{run}/{job}/{attempt.id}.{crop.snapshot or 'last'}"
            if attempt.outcome == "succeeded":
                return job
        return f".failed/{job}/{run}.{attempt.id}"

    def _is_wanted(self, crop: Crop) -> bool:
        attempt = crop.attempt
        if crop.snapshot:
            return attempt.job.current == attempt.id and attempt.job.checkpoint != self.folder(crop)
        return attempt.state == "ended"

    async def _deliver(self, crops: Sequence[Crop], large: bool) -> list[str]:
        given_up: list[str] = []
        for delay in (*RETRY_DELAYS, None):
            async with self._turns[large]:
                crops = [crop for crop in crops if self._is_wanted(crop)]
                if self._stopped.is_set() or not crops:
                    break
                failed = await self._try(crops)
            crops = []
            for crop, error in failed:
                damage = await self._damage(crop, error) if delay is None else None
                if self._stopped.is_set():
                    break
                if not (damage or delay is None or isinstance(error, UnsafeResult | NewerFormat)):
                    crops.append(crop)
                elif not crop.snapshot:
                    given_up.append(damage or describe(error))
                    self._controller.post([CollectionFailed(crop.attempt.id, given_up[-1], bool(damage))])
                elif not damage:
                    self._controller.say(f"A snapshot could not be collected: {describe(error)}")
            if crops:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopped.wait(), delay)
        return given_up

    async def _try(self, crops: Sequence[Crop]) -> list[tuple[Crop, Exception]]:
        briefs = self._station.dispatcher.briefs([crop.attempt for crop in crops])
        deliveries = [
            Delivery(self.folder(crop), crop.attempt.id, crop.snapshot, crop.files, self._about(crop, brief))
            for crop, brief in zip(crops, briefs, strict=True)
        ]
        with self._using_site():
            errors = await self._publish(deliveries)
        failed: list[tuple[Crop, Exception]] = []
        events: list[Event] = []
        warnings: list[Remark] = []
        for crop, delivery, error in zip(crops, deliveries, errors, strict=True):
            attempt = crop.attempt.id
            if error is not None:
                failed.append((crop, error))
            elif not crop.snapshot:
                events.append(Collected(attempt, delivery.folder))
                warnings += [Remark(delivery.about["job"], "warning", text) for text in crop.warnings]
            elif crop.snapshot > self._snapshots.get(attempt, 0):
                self._snapshots[attempt] = crop.snapshot
                events.insert(0, SnapshotCollected(attempt, delivery.folder, crop.seconds))
            elif crop.snapshot < self._snapshots[attempt]:
                self._controller.drop_checkpoint(delivery.folder)
        self._controller.writer.save_remarks([*self._controller.store.take_remarks(), *warnings])
        self._controller.post(events)
        # The task run must not end, or anything follow it, before the ledger has these.
        self._controller.flush()
        return failed

    async def _publish(self, deliveries: Sequence[Delivery]) -> list[Exception | None]:
        store, site = self._controller.store, self._station.site
        try:
            await self._controller.step_lock.require()
        except DestinationError as refusal:
            # Checkpoints and leftovers go to folders of this run's own, so they need no turn.
            own = iter(await store.deliver([p for p in deliveries if p.folder.startswith(".")], site))
            return [next(own) if delivery.folder.startswith(".") else refusal for delivery in deliveries]
        return await store.deliver(deliveries, site)

    @contextmanager
    def _using_site(self) -> Iterator[None]:
        self.fetches += 1
        try:
            yield
        finally:
            self.fetches -= 1

    async def _damage(self, crop: Crop, error: Exception) -> str | None:
        """Whether the fault lies in the machine's own copy, where no retry can mend it."""
        if isinstance(error, DestinationError) or self._stopped.is_set():
            return None
        try:
            with self._using_site():
                await self._station.site.check(
                    [FileRef(crop.attempt.id, crop.snapshot, f) for f in crop.files]
                )
        except Damaged as damage:
            return describe(damage)
        except SiteError:
            pass
        return None

    def _about(self, crop: Crop, brief: Brief) -> dict[str, Any]:
        attempt = crop.attempt
        return {
            "run": self._controller.id,
            "job": brief.definition.id,
            "step": brief.definition.step.name,
            **brief.identity(),
            "attempt": attempt.number,
            "outcome": "snapshot" if crop.snapshot else attempt.outcome,
            "reason": attempt.reason,
            "exit_code": attempt.exit_code,
            "machine": self._station.id,
            "host": attempt.node or self._station.address,
            "started": _time(attempt.started),
            "ended": _time(attempt.ended),
            "seconds": crop.seconds or attempt.seconds,
            "peak_memory": attempt.peak_memory,
            **({"warnings": crop.warnings} if crop.warnings else {}),
        }
