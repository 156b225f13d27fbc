"""Which machine gets which job.

A free slot is filled first. Each machine also gets a short queue, so that its slots never wait for the
controller, and a queued attempt is withdrawn again when a slot falls idle elsewhere. The work for one
event does not grow with the number of machines.

A job may prefer the machine that has its upstream outputs. Another machine takes it only for a slot that
would otherwise be idle.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from outhaul.core import attempts, jobs
from outhaul.core.events import Send, Signal
from outhaul.core.model import OCCUPYING, Attempt, Demand, Machine
from outhaul.core.state import State

QUEUE_SECONDS = 1.0
QUEUE_LIMIT = 2048
DONORS = 4
"""How many machines' queues an idle one looks into at a time."""

Batches = dict[Machine, list[Attempt]]
Pick = Literal["own", "unattached", "any"]
"""Which jobs a machine takes: those that prefer it, those that prefer none, or any at all."""


def queue_depth(machine: Machine) -> int:
    """Enough jobs to keep its slots busy for a moment, and at least one for each."""
    each = (
        1 if machine.usual_seconds is None else max(1, int(QUEUE_SECONDS / max(machine.usual_seconds, 0.001)))
    )
    return min(machine.offer.shape.cores * each, QUEUE_LIMIT)


def classify(state: State, machine: Machine) -> None:
    """Put a machine that has changed in the sets that describe it now."""
    name, offer = machine.id, machine.offer
    ready = machine.state == "ready"
    if machine.is_preferred and not ready:
        machine.is_preferred = False
        for queue in state.ready.values():
            queue.release(machine)
    if offer.schedules_itself:
        has_free_slot, queue_low = ready, False
    else:
        depth, queued, cores = queue_depth(machine), len(machine.queued), offer.shape.cores
        # Jobs must not fill its disk faster than they are collected.
        takes = ready and machine.uncollected < 8 * cores + 2 * depth
        has_free_slot, queue_low = (
            takes and not queued and machine.load[0] < cores,
            takes and queued * 2 <= depth,
        )
    state.free_but_no_fit.pop(name, None)
    for members, belongs in (
        (state.with_free_slot, has_free_slot),
        (state.queue_low, queue_low),
        (state.backlogged, ready and machine.queued),
    ):
        if belongs:
            members[name] = machine
        elif name in members:
            del members[name]


def find_queue(machine: Machine) -> None:
    """Work out which of an earlier controller's attempts wait for others to end."""
    if machine.offer.schedules_itself:
        return
    taken = [0, 0, 0]
    for attempt in sorted(machine.attempts.values(), key=lambda attempt: attempt.state == "sent"):
        if attempt.state == "sent" and not machine.without(taken).holds(attempt.demand.shape):
            machine.queued[attempt.id] = attempt
        elif attempt.state in OCCUPYING:
            taken = _plus(taken, attempt)


def _plus(taken: list[int], attempt: Attempt) -> list[int]:
    return [used + asked for used, asked in zip(taken, attempt.demand.shape, strict=True)]


def place(state: State, changed: Iterable[Machine]) -> None:
    """Only a machine that has changed can have both a free slot and a ready job that prefers it."""
    if state.halted or not state.ready:
        return
    batches: Batches = {}
    for machine in changed if state.has_preferences else ():
        if machine.is_preferred and machine.id in state.with_free_slot:
            _fill(state, machine, "own", batches)
            classify(state, machine)
    while state.ready and state.with_free_slot:
        _, machine = state.with_free_slot.popitem()
        _fill(state, machine, "unattached", batches)
        if state.has_preferences:
            _fill(state, machine, "any", batches)
        classify(state, machine)
        if state.ready and machine.id in state.with_free_slot:
            state.free_but_no_fit[machine.id] = state.with_free_slot.pop(machine.id)
    while state.ready and state.queue_low:
        _, machine = state.queue_low.popitem()
        before = len(machine.queued)
        if machine.is_preferred:
            _top_up(state, machine, "own", batches)
        _top_up(state, machine, "unattached", batches)
        if len(machine.queued) > before:
            classify(state, machine)
    for machine, batch in batches.items():
        machine.idle_since = None
        state.decisions.append(Send(machine, batch))


def _largest_first(state: State, machine: Machine) -> Iterator[Demand]:
    """The demands that the machine accepts. The caller may use up each before it takes the next."""
    for position in range(len(state.demands) - 1, -1, -1):
        if machine.accepts(demand := state.demands[position]):
            yield demand


def _take(state: State, demand: Demand, machine: Machine, pick: Pick, batches: Batches) -> Attempt | None:
    queue = state.ready.get(demand)
    if queue is None:
        return None
    job = queue.take_any() if pick == "any" else queue.take(machine if pick == "own" else None)
    if job is None:
        return None
    if not queue:
        jobs.close_queue(state, demand)
    attempt = attempts.create(state, job, demand, machine)
    batches.setdefault(machine, []).append(attempt)
    return attempt


def _fill(state: State, machine: Machine, pick: Pick, batches: Batches) -> None:
    offer = machine.offer
    for demand in _largest_first(state, machine):
        while offer.schedules_itself or machine.without(machine.load).holds(demand.shape):
            if not _take(state, demand, machine, pick, batches):
                break
        if not offer.schedules_itself and machine.load[0] >= offer.shape.cores:
            break


def _top_up(state: State, machine: Machine, pick: Pick, batches: Batches) -> None:
    depth = queue_depth(machine)
    for demand in _largest_first(state, machine):
        while len(machine.queued) < depth and (attempt := _take(state, demand, machine, pick, batches)):
            machine.queued[attempt.id] = attempt
        if len(machine.queued) >= depth:
            break


def rebalance(state: State, receivers: Iterable[Machine]) -> None:
    """Withdraw queued attempts that these machines could start now."""
    for receiver in receivers:
        if not state.backlogged or state.halted:
            return
        if not receiver.incoming and (
            receiver.id in state.with_free_slot or receiver.id in state.free_but_no_fit
        ):
            _move_work_to(state, receiver)


def _queued_elsewhere(state: State) -> Iterator[Attempt]:
    for donor in list(islice(state.backlogged.values(), DONORS)):
        # To the back, so that the next look is at other machines.
        state.backlogged[donor.id] = state.backlogged.pop(donor.id)
        yield from reversed(donor.queued.values())


def _move_work_to(state: State, receiver: Machine) -> None:
    taken = list(receiver.load)
    queued: Iterable[Attempt] = _queued_elsewhere(state)
    if state.has_preferences:
        queued = sorted(queued, key=lambda attempt: attempt.job.prefers is attempt.machine)
    for attempt in queued:
        free = receiver.without(taken)
        if free.cores <= 0:
            return
        if (
            attempt.moving_to is None
            and free.holds(attempt.demand.shape)
            and receiver.accepts(attempt.demand)
        ):
            taken = _plus(taken, attempt)
            attempt.moving_to = receiver
            receiver.incoming += 1
            state.decisions.append(Signal(attempt, "withdraw"))
