"""What the user asks of jobs: cancel, pause and resume."""

from collections.abc import Sequence

from outhaul.core import attempts, events, jobs, supply
from outhaul.core.machine_states import OPEN
from outhaul.core.model import FINAL, OCCUPYING, Job
from outhaul.core.state import State


def _chosen(state: State, indexes: Sequence[int] | None) -> list[Job]:
    """The named jobs that a command can still change. Nothing undoes a cancel."""
    named = state.jobs if indexes is None else [state.jobs[index] for index in indexes]
    return [job for job in named if job.state not in FINAL and job.requested != "cancel"]


def _apply(state: State, chosen: Sequence[Job]) -> None:
    for job in chosen:
        state.changes.jobs.add(job)
        if job.current is not None:
            attempt = state.attempts[job.current]
            if attempt.machine.state in OPEN:
                attempts.send_signal(state, attempt)
            elif job.requested != "pause" and attempt.state in OCCUPYING:
                state.to_revisit.add(attempt.machine)
        if job.requested == "cancel":
            for other in state.superseded.get(job, ()):
                attempts.send_signal(state, other)
        jobs.refresh(state, job)
    state.review = True


def on_cancel(state: State, event: events.Cancel) -> None:
    chosen = _chosen(state, event.jobs)
    if chosen and event.jobs is None:
        state.run.cancelled = True
    # Every request first, so that a cancelled job's cancelled dependants do not count as skipped.
    for job in chosen:
        job.requested, job.reason = "cancel", event.reason
    _apply(state, chosen)


def on_pause(state: State, event: events.Pause) -> None:
    chosen = _chosen(state, event.jobs)
    for job in chosen:
        job.requested = "pause"
    _apply(state, chosen)


def on_resume(state: State, event: events.Resume) -> None:
    chosen = [job for job in _chosen(state, event.jobs) if job.requested == "pause"]
    for job in chosen:
        job.requested = None
    _apply(state, chosen)
    if event.budget is not None:
        state.run.budget, state.run.budgets, state.run.note = event.budget, [], None
        for target in state.targets:
            target.over_budget = False
    if event.jobs is None:
        _retry_held(state)
        supply.ask_afresh(state)
        if not state.over_budget:
            state.run.note = None
    for machine in state.machines.values():
        # It may have the only room for the resumed jobs.
        if machine.frozen and machine.state not in OPEN:
            state.to_revisit.add(machine)


def _retry_held(state: State) -> None:
    for target in state.targets:
        target.undelivered = 0
    for machine in state.machines.values():
        if machine.state not in OPEN:
            state.to_revisit.add(machine)
        if machine.state not in ("ready", "draining"):
            continue
        for attempt in machine.attempts.values():
            if attempt.state == "held":
                attempts.move(state, attempt, "ended")
                attempt.fetching = True
                state.decisions.append(events.Collect(attempt))
                jobs.refresh(state, attempt.job)
