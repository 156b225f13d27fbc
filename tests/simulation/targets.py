"""Histories of a run with several targets, and what is promised of those."""

from outhaul.core import events
from outhaul.core.model import FINAL
from outhaul.records import Shape
from outhaul.values import usable_time
from tests.simulation.scenario import TARGETS, draw_offers

_TROUBLES = (
    events.MachineFailed, events.MachineLost, events.MachineSilent, events.MachineCloses,
    events.MachineHeld, events.PluginBroken, events.Down,
)  # fmt: skip
_UNSETTLED = "state IN ('sent', 'running', 'frozen', 'ended', 'held')"


def with_targets(random, scenario):
    """The scenario's target and one or two more. Each step may use some of them, in an order of its own."""
    sorts, offers = [scenario.target], [scenario.offers]
    for _ in range(random.choice((1, 1, 2))):
        sorts.append(random.choice(TARGETS))
        shape = Shape(random.choice((1, 2, 2, 4)), 8, random.choice((0, 0, 1)))
        offers.append(draw_offers(random, sorts[-1], shape))
    lists = {kind: _draw_list(random, kind, offers) for kind in scenario.kinds}
    used = list(dict.fromkeys(target for own in lists.values() for target in own))
    if len(used) == 1:
        return with_targets(random, scenario)

    def placed(kind):
        has_walltime = any(offers[target][0].walltime for target in lists[kind])
        limits = ((), (20.0,), (200.0,) if kind.checkpoints else (20.0, 40.0))
        time = random.choice(limits) if has_walltime else ()
        return kind._replace(
            targets=tuple(map(used.index, lists[kind])), has_walltime=has_walltime, time=time
        )

    share = 0.7 if "budget" in scenario.record or random.random() < 0.15 else 0
    budgets = [
        random.choice((120, 300, 900)) * first.nodes if first.price and random.random() < share else None
        for first in (offers[target][0] for target in used)
    ]
    if any(budgets) and "budget" not in scenario.record:
        scenario = scenario._replace(
            lengths=[random.random() * 60 for _ in scenario.jobs], fault_gap=12.0, tick=12.0, request_poll=3.0
        )
    record = {
        "force": scenario.record["force"],
        "target_names": [f"target{number}" for number in range(len(used))],
        "budgets": budgets,
        "loss_limits": [random.choice((1, 5)) for _ in used],
    }
    return scenario.with_kinds(placed)._replace(
        target="several",
        offers=[offer._replace(target=n) for n, target in enumerate(used) for offer in offers[target]],
        record=record,
    )


def _draw_list(random, kind, offers):
    """Some of them may be too small for the step, but not all."""
    while True:
        targets = random.sample(range(len(offers)), min(random.choice((1, 2, 2, 3)), len(offers)))
        if any(offers[target][0].shape.holds(_largest(kind)) for target in targets):
            return targets


def _least(kind):
    return Shape(kind.cores, min(kind.memory, default=0), kind.gpus)


def _largest(kind):
    return Shape(kind.cores, max(kind.memory, default=0), kind.gpus)


class TargetPromises:
    """A target is sound until something happens that could keep a job from it."""

    def __init__(self, promises):
        self.promises, self.world = promises, promises.world
        self._offers = {offer.key: offer for offer in self.world.scenario.offers}
        self._troubled = set()

    def _rows(self, query, *values):
        return self.promises.handle.ledger.rows(query, *values)

    def _machines(self):
        """The id, offer and state of each that the ledger has not written off."""
        rows = self._rows("SELECT id, offer, state FROM machines WHERE closed IS NULL")
        return [(name, self._offers[key], state) for name, key, state in rows]

    def _sound_offers(self, kind, targets):
        """Those that could run such a job. A budget makes its target one that may be closed at any time."""
        budgeted = {target for _, some in self.promises.budgets for target in some}
        return [
            offer
            for offer in self._offers.values()
            if offer.target in targets and offer.target not in self._troubled | budgeted
            if offer.shape.holds(_largest(kind)) and not offer.fallback
        ]

    def note(self, event):
        if type(event) in _TROUBLES or self._came_late(event):
            ((key,),) = self._rows("SELECT offer FROM machines WHERE id = ?", event.machine)
            self._troubled.add(self._offers[key].target)
        elif type(event) is events.CollectionFailed:
            ((machine,),) = self._rows("SELECT machine FROM attempts WHERE id = ?", event.attempt)
            self._troubled.add(self.world.hosts[machine].offer.target)

    def _came_late(self, event):
        if type(event) is not events.MachineReady or event.time_left is None:
            return False
        return event.time_left < usable_time(self.world.hosts[event.machine].offer.walltime)

    def before_send(self, host, job):
        kind, target = self.world.jobs.kind(job), host.offer.target
        assert target in kind.targets, f"job {job} was sent to {host.id}, which is on none of its targets"
        if target == kind.targets[0]:
            return
        self.world.witness("job sent to a later target")
        earlier = self._sound_offers(kind, kind.targets[: kind.targets.index(target)])
        for name, offer, _ in self._machines():
            if offer in earlier and self._has_room(name, kind):
                raise AssertionError(f"job {job} overflows to {host.id}, and {name} has room for it")

    def _has_room(self, name, kind):
        if name not in self.promises.in_touch:
            return False
        ((state,),) = self._rows("SELECT state FROM machines WHERE id = ?", name)
        offer = self.world.hosts[name].offer
        query = f"SELECT state, cores, memory, gpus FROM attempts WHERE machine = ? AND {_UNSETTLED}"
        attempts = self._rows(query, name)
        # A machine takes no job past those in its queue, or while its results pile up.
        if state != "ready" or offer.walltime or any(row[0] != "running" for row in attempts):
            return False
        free = [offer.shape[part] * offer.nodes - sum(row[part + 1] for row in attempts) for part in range(3)]
        return Shape(*free).holds(_largest(kind))

    def on_launched(self, name):
        machines, jobs = self._machines(), self.world.jobs
        (offer,) = (offer for other, offer, _ in machines if other == name)
        waiting = [job for (job,) in self._rows("SELECT job FROM jobs WHERE state = 'waiting'")]
        kinds = {jobs.kind(job) for job in waiting if not jobs.is_placeholder(job)}
        kinds = {kind for kind in kinds if offer.target in kind.targets and offer.shape.holds(_least(kind))}
        assert kinds, f"{name} was launched with no job to run on its target"

        def has_to_overflow(kind):
            for earlier in self._sound_offers(kind, kind.targets[: kind.targets.index(offer.target)]):
                if sum(other.key == earlier.key for _, other, _ in machines) < earlier.most:
                    return False
            return True

        is_wanted = offer.least or any(map(has_to_overflow, kinds))
        assert is_wanted, f"{name} was launched while an earlier target could have more machines"

    def after_store(self):
        """No machine stands idle on a target that no job may come to use."""
        jobs, machines = self.world.jobs, self._machines()
        # One that has been cancelled may still be on its way from another machine's queue.
        waiting = self._rows(
            "SELECT job FROM jobs WHERE state = 'waiting' UNION SELECT job FROM attempts WHERE state = 'sent'"
        )
        wanted = {target for (job,) in waiting for target in jobs.kind(job).targets}
        busy = {name for (name,) in self._rows(f"SELECT machine FROM attempts WHERE {_UNSETTLED}")}
        working = {offer.target for name, offer, state in machines if name in busy and state != "held"}
        for name, offer, state in machines:
            if state == "ready" and name in self.promises.in_touch and name not in busy:
                is_kept = offer.target in wanted or (offer.least and offer.target in working)
                assert is_kept, f"{name} idles, and no waiting job may use its target"

    def at_outcome(self):
        """Whatever has stopped the run, it has left no job that a sound target could have run."""
        jobs, states = self.world.jobs, dict(self._rows("SELECT job, state FROM jobs"))
        frozen = {jobs.kind(job) for (job,) in self._rows("SELECT job FROM attempts WHERE state = 'frozen'")}
        for job, state in states.items():
            kind = jobs.kind(job)
            if state != "waiting" or (kind.max_parallel and kind in frozen):
                continue
            if all(states[member] in FINAL for need in jobs.upstream(job) for member in need.members):
                offers = self._sound_offers(kind, kind.targets)
                assert not offers, f"job {job} was left waiting, and target {offers[0].target} could run it"
                self.world.witness("job left for a halted target")
