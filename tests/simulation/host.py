"""A machine as it really is: its power, its bill, and a runner with a queue and a disk."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import NamedTuple

from outhaul.backends.base import Billing
from outhaul.records import Ended, File, Frozen, Shape, Snapshot, Started
from outhaul.values import STDOUT

_FAILURES = {"job failure": "failed", "out of memory": "memory", "out of time": "time"}


class Contents(NamedTuple):
    """The one file that an attempt leaves, which says what it is."""

    attempt: int
    job: int
    outcome: str
    """Or "snapshot"."""
    saved: float
    """The seconds of work that it holds."""

    @classmethod
    def parse(cls, data):
        return cls(*json.loads(data))

    def __bytes__(self):
        return json.dumps(self).encode()

    def files(self):
        data = bytes(self)
        return [File(STDOUT, len(data), hashlib.sha256(data).hexdigest())]


@dataclass(eq=False, slots=True)
class Task:
    """An attempt, as the machine knows it."""

    id: int
    job: int
    shape: Shape
    checkpoints: bool
    saved: float
    """Seconds of work that its checkpoint brought."""
    host: "Host"
    least_time: float = 0.0
    state: str = "on its way"
    outcome: str | None = None
    reason: str | None = None
    started: float | None = None
    ended: float | None = None
    node: int = 0
    seconds: float = 0.0
    since: float = 0.0
    stretch: int = 0
    """Grows whenever it stops running, which voids what was planned for it."""
    stopping: bool = False
    snapshots: list = field(default_factory=list)
    """For how long it had run at each."""
    damaged: bool = False
    undone: bool = False
    """It had succeeded, until a reboot lost what it wrote."""
    delivered: bool = False
    given_up: bool = False
    """Its machine was found silent while it was there."""

    def contents(self, snapshot=0):
        if snapshot:
            return Contents(self.id, self.job, "snapshot", self.saved + self.snapshots[snapshot - 1])
        return Contents(self.id, self.job, self.outcome, self.saved + self.seconds)

    def last_snapshot(self):
        number = len(self.snapshots)
        return Snapshot(self.id, number, self.snapshots[-1], self.contents(number).files())


class Host:
    def __init__(self, world, name, offer):
        self.world, self.id, self.offer = world, name, offer
        self.power = "on"
        self.preempted = False
        self.powered_itself_off = False
        self.busy_at = 0.0
        self.back_at = 0.0
        self.epoch = 0
        self.listener = None
        self.tasks = {}
        self.barred = set()
        self.plugins = set()
        self.nodes = 0
        self._cost = self._billed_at = 0.0
        self._bill(0 if offer.schedules_itself else 1)

    @property
    def answers(self):
        return self.power == "on" and self.world.now >= self.back_at

    @property
    def cost(self):
        return self._cost + self.nodes * self.offer.price * (self.world.now - self._billed_at) / 3600

    def _bill(self, nodes):
        self._cost, self._billed_at, self.nodes = self.cost, self.world.now, nodes

    def _tell(self, report):
        self.world.log("  host", self.id, type(report).__name__, *report[:2])
        if self.listener:
            self.listener(report)

    # What happens to it

    def cut_off(self, seconds):
        self.back_at = max(self.back_at, self.world.now + seconds)

    def leave_alone(self, until):
        """With no job and no controller, a VM powers itself off. A spot VM does so only if it is empty."""
        if self.offer.stops_after:
            self.world.later(self.offer.stops_after, self._power_off_if_idle, until)

    def _power_off_if_idle(self, until):
        world, spot = self.world, self.offer.name == "spot"
        states = {task.state for task in self.tasks.values()}
        if world.now >= until or self.power != "on" or "frozen" in states or (spot and states):
            return
        idle = 0 if "running" in states else world.now - self.busy_at
        if idle < self.offer.stops_after - 0.001:
            world.later(self.offer.stops_after - idle, self._power_off_if_idle, until)
        else:
            world.witness("VM powered itself off")
            self.powered_itself_off, self.preempted = True, spot
            self.switch("gone" if spot else "stopped")

    def reboot(self):
        if self.power == "on":
            self.cut_off(self.world.up_to(5))
            self._lose_processes()
            for task in self.tasks.values():
                if task.outcome == "succeeded" and not task.delivered and self.world.random.random() < 0.3:
                    self.world.witness("end undone by a reboot")
                    task.outcome, task.undone = "lost", True

    def preempt(self):
        if not self.offer.schedules_itself:
            self.preempted = True
            self.switch("gone")
            return
        for task in list(self.tasks.values()):
            if task.node == 0 and task.state in ("running", "frozen"):
                self._end(task, "lost")
        self._dispatch()

    def switch(self, power):
        if self.power not in (power, "gone", "destroyed") or power == "destroyed":
            self.world.log("  host", self.id, power)
            self.power = power
            self.powered_itself_off &= power != "on"
            if power != "on":
                self._lose_processes()
            self._bill(int(power == "on" and not self.offer.schedules_itself))

    def _lose_processes(self):
        for task in list(self.tasks.values()):
            if task.state != "ended":
                self._end(task, "withdrawn" if task.state == "queued" else "lost")
        if self.offer.schedules_itself:
            self._dispatch()

    # What a controller asks of it

    def greet(self, epoch, expected):
        self.epoch = epoch
        self.barred.update(number for number in expected if number not in self.tasks)
        self.forget([number for number in self.tasks if number not in expected])

    def retell(self):
        """All that it knows, as it says after each new connection."""
        reports = [Ended(number, "withdrawn") for number in self.barred if number not in self.tasks]
        for task in self.tasks.values():
            if task.state == "ended":
                reports.append(self._ending(task))
            elif task.state != "queued":
                reports.append(Started(task.id, task.started, f"node{task.node}"))
                if task.snapshots:
                    reports.append(task.last_snapshot())
                if task.state == "frozen":
                    reports.append(Frozen(task.id, True))
        return [*reports, Billing(self.nodes)] if self.offer.schedules_itself else reports

    def submit(self, tasks):
        for task in tasks:
            if task.id not in self.barred and task.id not in self.tasks:
                task.state = "queued"
                self.tasks[task.id] = task
        self._dispatch()

    def signal(self, numbers, verb):
        for number in numbers:
            task = self.tasks.get(number)
            if verb == "thaw":
                if task and task.state == "frozen":
                    self._run(task)
                    self._tell(Frozen(number, False))
            elif task is None:
                self.barred.add(number)
                self._tell(Ended(number, "withdrawn"))
            elif task.state == "queued":
                self._end(task, "withdrawn")
            elif task.state != "ended" and verb == "cancel":
                self._end(task, "cancelled")
            elif task.state == "running" and verb == "pause":
                self._pause(task)
            elif task.state == "frozen" and verb == "pause":
                self._tell(Frozen(number, True))
        self._dispatch()

    def forget(self, numbers):
        for number in numbers:
            self.barred.add(number)
            if task := self.tasks.pop(number, None):
                self.world.promises.before_delete(task)
                task.state = "ended"
                task.stretch += 1
        self._dispatch()

    def read(self, file):
        """None if it has no such file."""
        if (task := self.tasks.get(file.attempt)) is None:
            return None
        data = bytes(task.contents(file.snapshot))
        if file.file.path != STDOUT:
            data = self.world.files.outputs(task.job, task.id)[file.file.path]
        return data[::-1] if task.damaged and not file.snapshot else data[: file.file.size]

    def is_intact(self, file):
        intact = hashlib.sha256(self.read(file) or b"").hexdigest() == file.file.sha256
        if (task := self.tasks.get(file.attempt)) and task.undone and not intact:
            task.damaged = True
        return intact

    # Running jobs

    def _dispatch(self):
        free = [list(self.offer.shape) for _ in range(self.offer.nodes)]
        for task in self.tasks.values():
            if task.state in ("running", "frozen"):
                free[task.node] = [
                    left - used for left, used in zip(free[task.node], task.shape, strict=True)
                ]
        for task in self.tasks.values():
            if task.state != "queued" or self.power != "on":
                continue
            for node, room in enumerate(free):
                if Shape(*room).holds(task.shape):
                    free[node] = [left - used for left, used in zip(room, task.shape, strict=True)]
                    self._start(task, node)
                    break
        if (
            self.offer.schedules_itself
            and (busy := sum(room[0] < self.offer.shape.cores for room in free)) != self.nodes
        ):
            self._bill(busy)
            self._tell(Billing(busy))

    def _start(self, task, node):
        self.world.promises.before_start(task)
        task.started, task.node = self.world.now, node
        self._run(task)
        if self._left(task) > 0.1:
            self._tell(Started(task.id, task.started, f"node{node}"))

    def _left(self, task):
        return max(self.world.jobs.length(task.job) - task.saved - task.seconds, 0.001)

    def _run(self, task):
        task.state, task.since = "running", self.world.now
        left = self._left(task)
        self.world.later(left, self._finish, task, task.stretch)
        if task.checkpoints and left > 3:
            for _ in range(2):
                self.world.later(self.world.up_to(left), self._snapshot, task, task.stretch)

    def _halt(self, task, state):
        if task.state == "running":
            task.seconds += self.world.now - task.since
        task.state = state
        task.stretch += 1

    def _snapshot(self, task, stretch):
        if task.stretch == stretch:
            task.snapshots.append(task.seconds + self.world.now - task.since)
            self._tell(task.last_snapshot())

    def _pause(self, task):
        if not task.checkpoints:
            self.world.witness("job frozen")
            self._halt(task, "frozen")
            self._tell(Frozen(task.id, True))
        elif not task.stopping:
            task.stopping = True
            outcome = "interrupted" if self.world.strikes("torn checkpoint") else "checkpointed"
            self.world.later(self.world.up_to(2), self._finish, task, task.stretch, outcome)

    def _finish(self, task, stretch, outcome=None):
        if task.stretch == stretch:
            failures = (how for fault, how in _FAILURES.items() if self.world.strikes(fault))
            self._end(task, outcome or next(failures, "succeeded"))
            self._dispatch()

    def _end(self, task, outcome):
        self._halt(task, "ended")
        task.outcome = outcome
        task.ended = self.busy_at = self.world.now
        task.damaged = outcome != "withdrawn" and self.world.strikes("damaged files")
        self._tell(self._ending(task))

    def _ending(self, task):
        reason = None if task.outcome == "succeeded" else task.reason or task.outcome
        files = () if task.outcome == "withdrawn" else task.contents().files()
        if task.outcome == "succeeded":
            for name, data in self.world.files.outputs(task.job, task.id).items():
                files.append(File(name, len(data), hashlib.sha256(data).hexdigest()))
        return Ended(task.id, task.outcome, reason, None, task.started, task.ended, task.seconds, files=files)
