"""When a job's `temp` outputs may be removed."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain

from outhaul.core.model import FINAL, Job
from outhaul.core.state import Gate, State


def no_longer_needed(state: State, changed: Iterable[Job], lacks_files: Callable[[Job], bool]) -> list[Job]:
    """The succeeded jobs whose outputs no job needs any more, of those that these changes bear on.

    Some job must have needed them, and each that did must have succeeded. A result that `lacks_files` may
    yet have to be made again, so its job goes on needing them until all that need it have ended.
    """

    def gates_behind(job: Job) -> list[Gate]:
        return state.gates_of.get(job.index, [])

    def may_run_again(job: Job) -> bool:
        return lacks_files(job) and not all(map(has_ended, gates_behind(job)))

    def users(gate: Gate) -> Iterator[Job]:
        # From the last, which is the likeliest to be unfinished.
        return chain(reversed(gate.reservers), reversed(gate.waiters))

    @cache
    def has_ended(gate: Gate) -> bool:
        return all(job.state in FINAL and not may_run_again(job) for job in users(gate))

    @cache
    def has_succeeded(gate: Gate) -> bool:
        return has_ended(gate) and all(job.state in ("succeeded", "expanded") for job in users(gate))

    @cache
    def was_needed(gate: Gate) -> bool:
        # A placeholder reserves more than its jobs may turn out to need.
        return any(job.state != "expanded" for job in gate.waiters)

    def is_spent(job: Job) -> bool:
        return all(map(has_succeeded, gates_behind(job))) and any(map(was_needed, gates_behind(job)))

    pending = [
        gate for job in changed for gate in (*gates_behind(job), *(state.gates[n] for n in job.groups))
    ]
    seen: set[Gate] = set()
    members: dict[Job, None] = {}
    while pending:
        gate = pending.pop()
        if gate in seen or not (gate.waiters or gate.reservers) or not has_ended(gate):
            continue
        seen.add(gate)
        for index in gate.members:
            members[job := state.jobs[index]] = None
            if lacks_files(job):
                pending += [state.gates[group] for group in job.groups]
    return [job for job in members if job.state == "succeeded" and is_spent(job)]
