"""Which machine gets which job.

A free slot is filled first. Each machine also gets a short queue, so that its slots never wait for the
controller, and a queued attempt is withdrawn again when a slot falls idle elsewhere. The work for one
event does not grow with the number of machines.

A job may prefer the machine that has its upstream outputs. Another machine takes it only for a slot that
would otherwise be idle. That preference never moves a job to a later one of its targets.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Literal

from outhaul.core import attempts, failures, jobs, overflow, sizing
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
    ready = machine.state == "ready" and not state.targets[offer.target].is_halted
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
    if not state.ready or state.halted or failures.allowance(state) <= 0:
        return
    batches: Batches = {}
    for machine in changed if state.has_preferences else ():
        if machine.is_preferred and machine.id in state.with_free_slot:
            _fill(state, machine, "own", 0, batches)
            classify(state, machine)
    for rank in range(state.choices):
        if rank and state.ready:
            state.with_free_slot.update(state.free_but_no_fit)
            state.free_but_no_fit.clear()
        _fill_free_slots(state, rank, batches)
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


def _fill_free_slots(state: State, rank: int, batches: Batches) -> None:
    """Each machine gets the jobs for which its target has this rank."""
    while state.ready and state.with_free_slot:
        _, machine = state.with_free_slot.popitem()
        if rank and machine.is_preferred:
            _fill(state, machine, "own", rank, batches)
        _fill(state, machine, "unattached", rank, batches)
        if state.has_preferences:
            _fill(state, machine, "any", rank, batches)
        classify(state, machine)
        if state.ready and machine.id in state.with_free_slot:
            state.free_but_no_fit[machine.id] = state.with_free_slot.pop(machine.id)


def _largest_first(state: State, machine: Machine) -> Iterator[tuple[Demand, int]]:
    """The demands that the machine accepts, each with the number of jobs that it must leave for others.

    The caller may use up each before it takes the next.
    """
    for position in range(len(state.demands) - 1, -1, -1):
        if machine.accepts(demand := state.demands[position]):
            yield demand, overflow.reserved(state, demand, machine) if state.choices > 1 else 0


def _take(
    state: State, demand: Demand, left: int, machine: Machine, pick: Pick, batches: Batches
) -> Attempt | None:
    queue = state.ready.get(demand)
    if queue is None or len(queue) <= left:
        return None
    job = queue.take_any() if pick == "any" else queue.take(machine if pick == "own" else None)
    if job is None:
        return None
    if not queue:
        jobs.close_queue(state, demand)
    attempt = attempts.create(state, job, demand, machine)
    batches.setdefault(machine, []).append(attempt)
    return attempt


def _fill(state: State, machine: Machine, pick: Pick, rank: int, batches: Batches) -> None:
    offer = machine.offer
    for demand, left in _largest_first(state, machine):
        if not overflow.is_choice(demand, offer, rank):
            continue
        while overflow.takes_any_number(demand, offer) or machine.room().holds(demand.shape):
            if not _take(state, demand, left, machine, pick, batches):
                break
        if not offer.schedules_itself and machine.load[0] >= offer.shape.cores:
            break


def _top_up(state: State, machine: Machine, pick: Pick, batches: Batches) -> None:
    # No more are queued than may fail.
    depth = min(queue_depth(machine), failures.allowance(state) - machine.offer.shape.cores)
    for demand, left in _largest_first(state, machine):
        while len(machine.queued) < depth and (attempt := _take(state, demand, left, machine, pick, batches)):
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
    free = receiver.room()
    queued: Iterable[Attempt] = _queued_elsewhere(state)
    if state.has_preferences:
        queued = sorted(queued, key=lambda attempt: attempt.job.prefers is attempt.machine)
    is_welcome = cache(lambda one: receiver.accepts(one) and not overflow.reserved(state, one, receiver))
    for attempt in queued:
        if free.cores <= 0:
            return
        if attempt.moving_to is None and free.holds(attempt.demand.shape) and is_welcome(attempt.demand):
            free = sizing.less(free, attempt.demand.shape, 1)
            attempt.moving_to = receiver
            receiver.incoming += 1
            state.decisions.append(Signal(attempt, "withdraw"))
