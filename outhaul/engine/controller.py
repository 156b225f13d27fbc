"""The one process that is in charge of a run: it feeds the core, stores its changes, and acts on them."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from outhaul import clock
from outhaul.backends.base import Backend
from outhaul.core import events, reactor
from outhaul.core.events import Decision, Event, Say
from outhaul.core.machine_states import OPEN
from outhaul.core.records import Attempt, Job
from outhaul.core.state import State
from outhaul.engine.collection import Crop
from outhaul.engine.lane import Lane
from outhaul.engine.orders import Orders
from outhaul.engine.pacing import Pacer
from outhaul.engine.reuse_check import ReuseCheck
from outhaul.engine.station import Station
from outhaul.engine.step_lock import StepLock
from outhaul.engine.waiting import Changes
from outhaul.errors import OuthaulError
from outhaul.ledger.writer import RunWriter
from outhaul.planning.jobs import plugins_of
from outhaul.storage.results import ResultStore
from outhaul.values import Verb

T = TypeVar("T")

TICK = 1.0
REQUEST_POLL = 0.2
CHECK_BATCH = 1000
NOTED_FAILURES = 20

_REQUESTS: dict[str, Callable[..., Event]] = {
    "cancel": events.Cancel,
    "pause": events.Pause,
    "resume": events.Resume,
    "down": events.Down,
}


class Controller:
    """Public: `id` and `machines`."""

    def __init__(
        self, writer: RunWriter, state: State, backend: Backend, store: ResultStore, step_lock: StepLock
    ) -> None:
        self.id = writer.handle.id
        self.writer = writer
        self.state = state
        self.backend = backend
        self.store = store
        self.step_lock = step_lock
        self.orders = Orders(writer, store, state.jobs)
        self._reuse = ReuseCheck(writer, store, self.orders, step_lock)
        self.pacer = Pacer(len(state.jobs))
        self.plugins = plugins_of(self.orders.definitions.steps)
        self.on_say: Callable[[Say], None] = lambda say: None
        self.on_failure: Callable[[str, Job, Attempt | None], None] = lambda name, job, attempt: None
        self.loop = asyncio.get_running_loop()
        self.stations: dict[str, Station] = {}
        self._new_stations: deque[Station] = deque()
        self._changes = Changes()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._error: BaseException | None = None
        self._closed = False
        self._posted: list[Event] = []
        self._said: list[Say] = []
        self._applied: list[int] = []
        self._scheduled = False
        self._to_check: deque[Job] = deque()
        self._checker: asyncio.Task[None] | None = None
        self._harvest_of: dict[int, str] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._failed: set[Job] = {job for job in state.jobs if job.state == "failed"}
        self._failures_noted = 0

    def start(self) -> None:
        self.take_requests()
        self.post([events.Tick()])
        self.flush()
        self.spawn(self._keep_time())

    async def machines(self) -> AsyncIterator[Station]:
        """Each machine as the run comes to need it, or to be rid of it, until nothing is left to do."""
        while True:
            await self._changes.until(lambda: self._new_stations or self._error or self.state.outcome)
            if self._error:
                raise self._error
            if self._new_stations:
                yield self._new_stations.popleft()
            elif not self.take_requests():
                return

    def station(self, machine: str) -> Station:
        if machine not in self.stations:
            raise OuthaulError(f"run {self.id} is not working with a machine {machine!r}")
        return self.stations[machine]

    def lane(self, name: str) -> Lane:
        """The lane with this id, or the lane of the harvest with this id."""
        machine, number, *_ = name.split("/")
        return self.station(machine).lane_set.find(f"{machine}/{number}")

    def station_left(self, station: Station) -> None:
        del self.stations[station.id]

    # Events in

    def post(self, happened: Sequence[Event]) -> None:
        """Hand events to the core, together with any others of this turn of the loop."""
        if happened:
            self._posted += happened
            self._schedule()

    def say(self, text: str) -> None:
        self._said.append(Say(text))
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.loop.call_soon(self._flush_quietly)

    def _flush_quietly(self) -> None:
        self._scheduled = False
        # `flush` has kept the error for `machines` to raise.
        with suppress(Exception):
            self.flush()

    def take_requests(self) -> bool:
        requests = self.writer.handle.requests()
        for number, action, value in requests:
            self._applied.append(number)
            self._posted.append(_REQUESTS[action](**value))
        # Together, so that no machine is launched for a `resume` that a `cancel` has overtaken.
        self.flush()
        return bool(requests)

    async def _keep_time(self) -> None:
        while True:
            for _ in range(round(TICK / REQUEST_POLL)):
                await asyncio.sleep(REQUEST_POLL)
                self.take_requests()
            self.post([events.Tick()])

    def flush(self) -> None:
        """Apply the posted events now. Nothing that follows from them is done before it is on disk."""
        if self._error is not None:
            raise self._error
        if self._closed or not (self._posted or self._said):
            return
        happened, self._posted = self._posted, []
        try:
            decisions = reactor.handle(self.state, happened, time.time(), clock.slept())
            self._store(decisions)
            self._act(decisions)
        except BaseException as error:
            # The core is now ahead of the ledger, so this controller must do nothing more.
            self._fail(error)
            raise
        self._changes.announce()

    def _store(self, decisions: Sequence[Decision]) -> None:
        changes = self.state.changes
        said, self._said = [*self._said, *(d for d in decisions if type(d) is Say)], []
        if not (changes.jobs or changes.attempts or changes.machines or said or self._applied):
            return
        intents = {
            opened.machine.id: self.backend.intend(opened.machine.id, opened.machine.offer)
            for opened in decisions
            if type(opened) is events.Open and not self.writer.has_machine(opened.machine.id)
        }
        failed = [job for job in changes.jobs if job.state == "failed" and job not in self._failed]
        attempts = {attempt.id: attempt for attempt in changes.attempts} if failed else {}
        notes = [say.text for say in said]
        for job in failed[: max(NOTED_FAILURES - self._failures_noted, 0)]:
            self._failures_noted += 1
            notes.append(f"{self.orders.ids[job.index]} failed: {(job.reason or '').partition(chr(10))[0]}")
        applied, self._applied = self._applied, []
        self.writer.store(self.state, intents=intents, notes=notes, applied=applied)
        self._failed.update(failed)
        for say in said:
            self.on_say(say)
        for job in failed:
            self.on_failure(self.orders.ids[job.index], job, attempts.get(job.last or 0))

    # Decisions out

    def _act(self, decisions: Sequence[Decision]) -> None:
        forgotten: dict[str, list[int]] = {}
        signals: list[tuple[str, Verb, list[int]]] = []
        for decision in decisions:
            match decision:
                case events.Forget(attempt):
                    forgotten.setdefault(attempt.machine.id, []).append(attempt.id)
                case events.Collect(attempt):
                    if attempt.state == "ended" and attempt.machine.state in OPEN:
                        self.stations[attempt.machine.id].ripen(attempt)
                case events.Signal(attempt, verb):
                    if not signals or signals[-1][:2] != (attempt.machine.id, verb):
                        signals.append((attempt.machine.id, verb, []))
                    signals[-1][2].append(attempt.id)
                case events.Send(machine, attempts):
                    self.stations[machine.id].enqueue(attempts)
                case events.Check(jobs):
                    self._to_check.extend(jobs)
                    if self._checker is None or self._checker.done():
                        self._checker = self.spawn(self._check())
                case events.Open(machine) | events.Retire(machine):
                    if machine.id not in self.stations:
                        self.stations[machine.id] = Station(self, machine)
                        self._new_stations.append(self.stations[machine.id])
                    if type(decision) is events.Retire:
                        self.stations[machine.id].retire()
                case events.DropCheckpoint(folder):
                    self.drop_checkpoint(folder)
        for name, verb, numbers in signals:
            if name in self.stations:
                self.stations[name].signal(numbers, verb)
        for name, numbers in forgotten.items():
            if name in self.stations:
                self.stations[name].forget(numbers)

    async def _check(self) -> None:
        while self._to_check:
            jobs = [self._to_check.popleft() for _ in range(min(len(self._to_check), CHECK_BATCH))]
            self.post(await self._reuse.check(jobs))
            await asyncio.sleep(0)

    def drop_checkpoint(self, folder: str) -> None:
        def discard() -> None:
            # One that stays behind takes up room, and harms nothing.
            with suppress(OuthaulError, OSError):
                self.store.discard(folder)

        chore = self.spawn(asyncio.to_thread(discard))
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    # Edges between steps

    def harvested(self, harvest: str, crops: Iterable[Crop]) -> None:
        needed: Mapping[int, object] = self.state.gates_of
        if needed:
            self._harvest_of.update(
                (c.attempt.job.index, harvest) for c in crops if c.attempt.job.index in needed
            )

    def harvests_needed(self, attempts: Iterable[Attempt], limit: int) -> list[str]:
        groups = {group for attempt in attempts for group in attempt.job.groups}
        members = (member for group in groups for member in self.state.gates[group].need.members)
        harvests = list(dict.fromkeys(self._harvest_of[m] for m in members if m in self._harvest_of))[-limit:]
        for harvest in harvests:
            with suppress(OuthaulError, KeyError):
                self.lane(harvest).wrap_up(harvest)
        return harvests

    # Background work

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task whose failure ends this controller."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._changes.announce()

    async def close(self) -> None:
        """Stop acting. Whatever still runs on a machine goes on."""
        self._closed = True
        if self._chores:
            await asyncio.wait(self._chores, timeout=30)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(s.site.close() for s in self.stations.values()), return_exceptions=True)
