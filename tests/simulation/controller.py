"""Drives the real core and ledger as `outhaul.engine.controller` does, and may die at any point."""

from outhaul.core import events, reactor
from outhaul.core.machine_states import OPEN
from outhaul.ledger.writer import RunWriter
from tests.core.invariants import check_invariants
from tests.ledger.runs import stored_fields
from tests.simulation.station import Station

_REQUESTS = {"cancel": events.Cancel, "pause": events.Pause, "resume": events.Resume, "down": events.Down}


class Crash(Exception):
    pass


def _show(message):
    def brief(value):
        if isinstance(value, list):
            return [brief(item) for item in value]
        if hasattr(value, "demand"):
            return f"{value.id}(job {value.job.index})" if hasattr(value, "job") else value.index
        return getattr(value, "id", value)

    return " ".join([type(message).__name__, *(str(brief(value)) for value in message)])


class Controller:
    def __init__(self, world, handle, on_exit, only=None):
        self.world, self.writer, self._on_exit = world, RunWriter(handle), on_exit
        self.state = self.writer.load(only=only)
        self.epoch = self.writer.next_epoch()
        self.born = world.now
        self.alive = True
        self.slept = self.wakes_at = 0.0
        self.stations = {}
        self._posted, self._applied = [], []
        world.log(f"controller {self.epoch} starts", only or "")
        self.later(0, self._start)

    def later(self, delay, action, *arguments):
        self.world.later(delay, self._do, action, arguments)

    def _do(self, action, arguments):
        if not self.alive:
            return
        if self.world.now < self.wakes_at:
            self.world.at(self.wakes_at, self._do, action, arguments)
            return
        try:
            action(*arguments)
            while self.state.outcome and self.take_requests():
                pass
        except Crash:
            self.alive = False
            self._on_exit(None)
            return
        if self.state.outcome:
            self._conclude()

    def may_crash(self, point):
        if self.world.strikes(point):
            raise Crash

    @property
    def awake(self):
        """The clock that stands still during a sleep."""
        return max(self.world.now, self.wakes_at) - self.slept

    def may_sleep(self, point):
        """Whatever it had planned happens once it wakes, in the same order."""
        world = self.world
        if world.now >= self.wakes_at and world.strikes(point):
            seconds = world.random.choice((3, 40, 400, 30_000))
            self.slept += seconds
            self.born += seconds
            self.wakes_at = world.now + seconds
            for station in self.stations.values():
                if station.host:
                    station.host.leave_alone(self.wakes_at)

    def _start(self):
        self.take_requests()
        self.post([events.Tick()])
        self.flush()
        self.later(self.world.scenario.tick, self._tick)

    def _tick(self):
        self.later(self.world.scenario.tick, self._tick)
        self.world.disturb()
        self.may_crash("crash at any time")
        for station in list(self.stations.values()):
            station.look()
        self.post([events.Tick()])
        self.may_sleep("sleep")

    def take_requests(self):
        requests = self.writer.handle.requests()
        for number, action, value in requests:
            self._applied.append(number)
            self._posted.append(_REQUESTS[action](**value))
        self.flush()
        return bool(requests)

    def post(self, happened):
        if happened and not self._posted:
            self.later(0, self.flush)
        self._posted += happened

    def flush(self):
        if not self._posted or self.world.now < self.wakes_at:
            return
        world, state = self.world, self.state
        happened, self._posted = self._posted, []
        if world.verbose:
            world.log("->", "; ".join(map(_show, happened)))
        decisions = reactor.handle(state, happened, world.now, self.slept)
        if world.verbose and decisions:
            world.log("  <-", "; ".join(map(_show, decisions)))
        world.seen["events"] += len(happened)
        check_invariants(state)
        changes = state.changes
        notes = [decision.text for decision in decisions if type(decision) is events.Say]
        if any(changes) or notes or self._applied:
            self.may_crash("crash before store")
            opened = [decision.machine.id for decision in decisions if type(decision) is events.Open]
            intents = {name: {"token": name} for name in opened if not self.writer.has_machine(name)}
            applied, self._applied = self._applied, []
            self.writer.store(state, intents=intents, notes=notes, applied=applied)
            world.promises.after_store(happened, changes, intents)
            self.may_crash("crash between store and act")
        self._act(decisions)
        if not state.outcome:
            self.later(0, self.may_sleep, "sleep after a decision")

    def _act(self, decisions):
        stations, signals, forgotten = self.stations, [], []
        for decision in decisions:
            kind, subject = type(decision), decision[0]
            if kind is events.Forget:
                forgotten.append(subject)
            elif kind is events.Collect:
                if subject.state == "ended" and subject.machine.state in OPEN:
                    stations[subject.machine.id].ripen(subject)
            elif kind is events.Signal:
                signals.append(decision)
            elif kind is events.Send:
                stations[subject.id].enqueue(decision.attempts)
            elif kind is events.Check:
                self.later(self.world.up_to(0.2), self._check, [job.index for job in subject])
            elif kind is events.Open or kind is events.Retire:
                if subject.id not in stations:
                    stations[subject.id] = Station(self, subject)
                if kind is events.Retire:
                    stations[subject.id].retire()
            elif kind is events.DropCheckpoint:
                self.world.checkpoints.pop(subject, None)
        for attempt, verb in signals:
            if attempt.machine.id in stations:
                stations[attempt.machine.id].signal(attempt.id, verb)
        for attempt in forgotten:
            if attempt.machine.id in stations:
                stations[attempt.machine.id].forget(attempt.id)

    def _check(self, jobs):
        reused = [job for job in jobs if job in self.world.results]
        self.post([events.Checked(reused, [job for job in jobs if job not in reused])])

    def _conclude(self):
        self.alive = False
        state = self.state
        assert not self.stations, "the controller left while it was working with a machine"
        self.writer.store(state)
        self.writer.end(state.outcome)
        assert stored_fields(self.writer.load()) == stored_fields(state), "the ledger differs from the core"
        self.world.log("outcome:", state.outcome, dict(+state.counts))
        self.world.promises.at_outcome(state)
        self._on_exit(state.outcome)
