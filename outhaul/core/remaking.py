"""Running a job again because another needs the `temp` outputs that were removed from its result.

None of this is stored. A new controller reuses the result again, and finds again that its files are needed.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from outhaul.core import jobs
from outhaul.core.model import Job
from outhaul.core.state import Gate, State


def remake(state: State, makers: Iterable[Job]) -> None:
    """Reopen these jobs, and for a new check those that were reused on the strength of their results."""

    @cache
    def is_in_use(gate: Gate) -> bool:
        return any(job.attempts or job.current is not None or job in state.superseded for job in gate.waiters)

    pending, reopened = list(makers), []
    for maker in pending:
        maker.remake = True
    while pending:
        job = pending.pop()
        if job.state != "succeeded":
            continue
        jobs.reopen(state, job)
        reopened.append(job)
        # The maker may make other outputs this time. But no result is replaced under a job that has read it.
        pending += [
            waiter
            for waiter in _close_gates(state, job)
            if waiter.reused and not any(map(is_in_use, state.gates_of.get(waiter.index, ())))
        ]
    state.reopenings += len(reopened)
    for job in reopened:
        jobs.refresh(state, job)


def _close_gates(state: State, member: Job) -> Iterator[Job]:
    """The jobs that now wait at a gate which was open."""
    for gate in state.gates_of.get(member.index, ()):
        gate.remaining += 1
        if gate.remaining == 1:
            for waiter in gate.waiters:
                waiter.unmet += 1
                jobs.block(state, waiter)
                yield waiter
