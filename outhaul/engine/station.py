"""The controller's work with one machine, from `provision` to `teardown` or `hold`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from outhaul.backends import base
from outhaul.backends.base import NoCapacity, SetupFailed, Site, SiteError, SiteGone
from outhaul.core import events
from outhaul.core.events import AttemptEnded, Event
from outhaul.core.records import Attempt, Machine
from outhaul.engine.collection import Collector, Crop
from outhaul.engine.dispatch import Dispatcher
from outhaul.engine.lane import Lane
from outhaul.engine.lanes import Lanes
from outhaul.errors import OuthaulError, describe
from outhaul.records import AttemptSpec, File
from outhaul.retry import backoff, retry
from outhaul.values import Verb

if TYPE_CHECKING:
    from outhaul.engine.controller import Controller

T = TypeVar("T")
DESTROY_DELAYS = (1.0, 4.0)


class Retired(Exception):
    """The machine was let go while something was being done to it."""


class StillNeeded(OuthaulError):
    """The teardown rule forbids destroying this machine."""


class Station:
    """Public: `id`, `in_service`, `lanes`, `plugin_generation`, `plugin_staged` and `may_destroy`."""

    def __init__(self, controller: "Controller", machine: Machine) -> None:
        self.id = machine.id
        self.controller = controller
        self.site = self._open_site(machine)
        self.address = ""
        self.dispatcher = Dispatcher(self, machine)
        self.collector = Collector(self)
        self.lane_set = Lanes(self)
        self._machine = machine
        self._retired = False
        self._watcher: asyncio.Task[None] | None = None
        self._calls: set[asyncio.Future[Any]] = set()
        self._files: dict[int, Sequence[File]] = {}

    def _open_site(self, machine: Machine) -> Site:
        writer = self.controller.writer
        record = writer.machine_record(machine.id) or {}
        return self.controller.backend.site(
            machine.id, machine.offer, record, lambda changed: writer.save_machine_record(machine.id, changed)
        )

    @property
    def in_service(self) -> bool:
        """False once only `teardown` or `hold` is left to do."""
        return not self._retired

    def lanes(self) -> AsyncIterator[Lane]:
        """Each lane as it opens, until the machine is no longer needed."""
        return self.lane_set.opening()

    async def _unless_retired(self, call: Awaitable[T]) -> T:
        future = asyncio.ensure_future(call)
        self._calls.add(future)
        try:
            if self._retired:
                future.cancel()
            return await future
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._retired and task is not None and not task.cancelling():
                raise Retired from None
            raise
        finally:
            self._calls.discard(future)

    # Calls to the site

    async def provision(self) -> None:
        adopted = list(self._machine.attempts.values())
        try:
            await self._unless_retired(self.site.provision([attempt.id for attempt in adopted]))
        except Retired:
            return
        except SiteGone as error:
            self.controller.post([events.MachineLost(self.id, describe(error))])
            raise
        except Exception as error:
            capacity = isinstance(error, NoCapacity)
            self.controller.post([events.MachineFailed(self.id, describe(error), capacity)])
            raise SiteError(describe(error)) from error
        if self._retired:
            return
        self.address = self.site.address
        self.controller.writer.save_address(self.id, self.address)
        for attempt in self._machine.attempts.values():
            self.lane_set.assign(attempt).adopt(attempt)
        self._watcher = self.controller.spawn(self._watch())
        self.controller.post([events.MachineReady(self.id)])

    async def plugin_generation(self, digest: str) -> str | None:
        """Names the machine's copy of a plugin, for the cache key. None if it cannot be asked."""
        try:
            generation = await self._unless_retired(
                self.site.plugin_generation(self.controller.plugins[digest])
            )
        except (SiteError, Retired):
            return None
        return f"{self.site.identity}\n{generation}"

    async def stage_plugin(self, digest: str) -> str:
        plugin = self.controller.plugins[digest]
        try:
            location = await self._unless_retired(self.site.stage_plugin(plugin))
        except SetupFailed as error:
            self._fail(events.PluginBroken(self.id, digest, describe(error)))
            raise
        except SiteError as error:
            self._fail(events.MachineFailed(self.id, f"cannot stage the plugin {plugin.name}: {error}"))
            raise
        self.plugin_staged(digest, location)
        return location

    def plugin_staged(self, digest: str, location: str) -> None:
        """Take `stage_plugin`'s answer, which may have come from the cache."""
        self.dispatcher.plugins[digest] = location

    async def stage_if_possible(self, digest: str) -> None:
        """Stage a plugin that no `stage_plugin` task has. The core is told of a failure."""
        with suppress(SiteError, Retired):
            await self.stage_plugin(digest)

    async def submit(self, orders: Sequence[AttemptSpec]) -> Mapping[int, str]:
        """Why each of those that the site did not take was refused."""
        try:
            return await self._unless_retired(self.site.submit(orders))
        except SiteError as error:
            self._fail(events.MachineFailed(self.id, f"cannot take jobs: {error}"))
        except Retired:
            pass
        return {}

    def _fail(self, event: Event) -> None:
        self.controller.post([event])
        self.controller.flush()

    # The core's decisions

    def enqueue(self, attempts: Sequence[Attempt]) -> None:
        by_lane: dict[Lane, list[Attempt]] = {}
        for attempt in attempts:
            by_lane.setdefault(self.lane_set.assign(attempt), []).append(attempt)
            if attempt.job.checkpoint:
                # It may have been paused for long, so look at its plugins again.
                for digest in attempt.demand.plugins:
                    self.dispatcher.plugins.pop(digest, None)
        for lane, batch in by_lane.items():
            lane.add(batch)

    def signal(self, attempts: Sequence[int], verb: Verb) -> None:
        sent = []
        for attempt in attempts:
            if verb != "thaw" and self.lane_set.recall(attempt):
                self.controller.post([AttemptEnded(attempt, "withdrawn")])
            else:
                sent.append(attempt)
        # The core says it all again once a machine is ready.
        if sent and self._watcher is not None and not self._retired:
            self.site.signal(sent, verb)

    def ripen(self, attempt: Attempt) -> None:
        self.lane_set.ripen(Crop(attempt, self._files[attempt.id]))

    def forget(self, attempts: Sequence[int]) -> None:
        for attempt in attempts:
            self._files.pop(attempt, None)
        self.dispatcher.forget(attempts)
        self.lane_set.forget(attempts)
        if self._watcher is not None and not self._retired:
            self.site.forget(attempts)

    def retire(self) -> None:
        self._retired = True
        for call in self._calls:
            call.cancel()
        self.lane_set.close()
        self.collector.give_up()
        if self.collector.fetches:
            self.controller.spawn(self._sever())

    # Watching

    async def _watch(self) -> None:
        async for reports in self.site.watch():
            happened: list[Event] = []
            for report in reports:
                if isinstance(report, base.Gone | base.Silent):
                    self.controller.post(happened)
                    await self._lose_touch(report)
                    return
                if (event := self._translate(report)) is not None:
                    happened.append(event)
            self.controller.post(happened)

    def _translate(self, report: base.Report) -> Event | None:
        if isinstance(report, base.Ended | base.Started | base.Frozen | base.Snapshot):
            # A machine may speak only of its own attempts.
            attempt = self._machine.attempts.get(report.attempt)
            if attempt is None:
                return None
        match report:
            case base.Ended():
                # The core goes by the first end that it hears, so the files must be that end's.
                self._files.setdefault(report.attempt, report.files)
                return AttemptEnded(*report[:8], report.stderr_tail, report.node)
            case base.Started():
                return events.AttemptStarted(*report)
            case base.Frozen():
                return events.AttemptFrozen(*report)
            case base.Snapshot() if attempt and attempt.state in ("sent", "running", "frozen"):
                self.lane_set.assign(attempt).ripen(
                    Crop(attempt, report.files, report.number, report.seconds)
                )
            case base.Unusable(reason, plugin):
                if plugin is None:
                    return events.MachineFailed(self.id, reason)
                return events.PluginBroken(self.id, plugin, reason)
            case base.Steered(action, reason):
                self.controller.say(f"{self.id}: {reason}")
                if action == "cancel":
                    return events.Cancel(reason=reason)
                return events.Pause() if action == "pause" else events.Resume()
            case base.Billing(nodes):
                return events.MachineBills(self.id, nodes)
            case base.Rejoined(nodes):
                return events.MachineRejoined(self.id, nodes)
            case base.Notice(text):
                self.controller.say(f"{self.id}: {text}")
        return None

    async def _lose_touch(self, report: base.Gone | base.Silent) -> None:
        # A job gets a new attempt only once the old one can no longer be promoted behind its back.
        await self.collector.stop()
        last = events.MachineLost if isinstance(report, base.Gone) else events.MachineSilent
        unsent = self.lane_set.recall_all()
        self.controller.post([*(AttemptEnded(n, "withdrawn") for n in unsent), last(self.id, report.reason)])

    async def _sever(self) -> None:
        """Fail the fetches that nobody wants any more."""
        old, self.site = self.site, self._open_site(self._machine)
        await self._stop_watching()
        await asyncio.gather(self.collector.stop(), old.close())

    async def _stop_watching(self) -> None:
        if self._watcher is not None:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])

    # The end

    def may_destroy(self) -> bool:
        """Whether `teardown` may run. If not, `hold` takes its place."""
        self.controller.flush()
        return self._retired and self.controller.writer.may_destroy(self.id)

    async def teardown(self) -> None:
        """The only place where a run's machine is destroyed."""
        if not self.may_destroy():
            if self._retired:
                await self.hold()
            raise StillNeeded(f"{self.id} still takes jobs or holds outputs, so it was not torn down")
        await self._stop_watching()
        counts = self.controller.state.counts
        try:
            await retry(lambda: self.site.destroy(keep_plugins=counts["paused"] > 0), backoff(DESTROY_DELAYS))
        except Exception as error:
            if not self._machine.offer.static:
                await self.hold(describe(error))
                raise SiteError(describe(error)) from error
            # It holds nothing that is needed and does not bill, so it must not keep the run open.
            left = f"runs/{self.id} is left in its work folder"
            self.controller.say(f"{self.site.address} could not be tidied, so {left}: {error}")
        await self._leave(events.MachineDestroyed(self.id))

    async def hold(self, error: str | None = None) -> None:
        if not self._retired:
            raise StillNeeded(f"{self.id} still takes jobs, so it cannot be held")
        await self._stop_watching()
        try:
            wanted = any(
                a.state in ("running", "frozen") and a.job.current == a.id
                for a in self._machine.attempts.values()
            )
            bills = await self.site.hold(stop=not wanted)
        except Exception as failure:
            self.controller.say(f"{self.id} could not be stopped: {describe(failure)}")
            bills = True
        await self._leave(events.MachineHeld(self.id, bills, error))

    async def _leave(self, event: Event) -> None:
        await self.site.close()
        self.controller.station_left(self)
        self.controller.post([event])
        self.controller.flush()
