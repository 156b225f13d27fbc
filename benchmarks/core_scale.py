"""The core's cost for each event, with few machines and with many.

    python benchmarks/core_scale.py [--jobs 1000000] [--machines 10 1000] [--json]

Only the core runs: machines, jobs and the clock are simulated. Each event, ticks included, gets a call of
`handle` to itself. The two sizes take turns, so that a busy computer slows both alike.
"""

import argparse
import heapq
import itertools
import json
import sys
import time
from collections import OrderedDict
from collections.abc import Iterator
from random import Random
from typing import Any

from outhaul.core import events, reactor
from outhaul.core.model import Job, Needs
from outhaul.core.state import RunRecord
from outhaul.records import Ended, Shape, Started
from outhaul.values import Offer

CORES = 8
TICK = 1.0
MOST_RATIO = 2.0
TURN = 5000


class Trial:
    """One run of jobs that take 1 to 3 s, on a pool that grows from nothing and has a budget to watch."""

    def __init__(self, machines: int, jobs: int) -> None:
        offer = Offer("on-demand", Shape(CORES, 1 << 34), most=machines, idle=60, price=1.0)
        needs = Needs()
        run = RunRecord("scale", budget=1e9)
        self.state = reactor.restore(run, [offer], [Job(index, needs) for index in range(jobs)], [])
        self.events = self.nanoseconds = 0
        self._random = Random(0)
        self._now = 0.0
        self._agenda: list[tuple[float, int, events.Event]] = []
        self._order = itertools.count()
        self._queues: dict[str, OrderedDict[int, None]] = {}
        self._running: dict[str, int] = {}
        self._later(0, events.Tick())

    def _later(self, delay: float, event: events.Event) -> None:
        heapq.heappush(self._agenda, (self._now + delay, next(self._order), event))

    def advance(self, count: int) -> None:
        state, clock = self.state, time.thread_time_ns
        for _ in range(count):
            if state.outcome:
                return
            self._now, _, event = heapq.heappop(self._agenda)
            self._happen(event)
            began = clock()
            decisions = reactor.handle(state, (event,), self._now)
            state.take_changes()
            ended = clock()
            # Reading the clock is a system call, whose cost would make the two sizes look more alike.
            self.nanoseconds += (ended - began) - (clock() - ended)
            self.events += 1
            for decision in decisions:
                self._obey(decision)

    def _happen(self, event: events.Event) -> None:
        if type(event) is events.Tick:
            self._later(TICK, event)
        elif type(event) is Ended and event.outcome == "succeeded":
            machine = self.state.attempts[event.attempt].machine.id
            self._running[machine] -= 1
            self._start_jobs(machine)

    def _obey(self, decision: events.Decision) -> None:
        match decision:
            case events.Collect(attempt):
                self._later(0.25, events.Collected(attempt.id, "folder"))
            case events.Send(machine, attempts):
                self._queues[machine.id].update((attempt.id, None) for attempt in attempts)
                self._start_jobs(machine.id)
            case events.Signal(attempt, "withdraw") if attempt.id in self._queues[attempt.machine.id]:
                del self._queues[attempt.machine.id][attempt.id]
                self._later(0.01, Ended(attempt.id, "withdrawn"))
            case events.Check(jobs):
                self._later(0.01, events.Checked((), [job.index for job in jobs]))
            case events.Open(machine):
                self._queues[machine.id], self._running[machine.id] = OrderedDict(), 0
                self._later(self._random.uniform(20, 40), events.MachineReady(machine.id))
            case events.Retire(machine):
                self._later(self._random.uniform(5, 10), events.MachineDestroyed(machine.id))

    def _start_jobs(self, machine: str) -> None:
        queue = self._queues[machine]
        while queue and self._running[machine] < CORES:
            attempt, seconds = queue.popitem(last=False)[0], self._random.uniform(1, 3)
            self._running[machine] += 1
            self._later(0.01, Started(attempt, self._now))
            self._later(seconds, Ended(attempt, "succeeded", seconds=seconds))

    def figures(self) -> dict[str, Any]:
        state = self.state
        if state.outcome != "succeeded":
            raise SystemExit(f"the simulated run ended {state.outcome}")
        return {
            "machines": len(state.machines),
            "jobs": state.counts["succeeded"],
            "events": self.events,
            "simulated_seconds": round(self._now),
            "cpu_seconds": round(self.nanoseconds / 1e9, 2),
            "microseconds_per_event": round(self.nanoseconds / 1e3 / self.events, 2),
            "microseconds_per_job": round(self.nanoseconds / 1e3 / len(state.jobs), 2),
        }


def _lines(runs: list[dict[str, Any]], ratio: float) -> Iterator[str]:
    for run in runs:
        yield (
            f"{run['machines']:>6,} machines, {run['jobs']:,} jobs, {run['events']:,} events: "
            f"{run['microseconds_per_event']} µs for each event, {run['microseconds_per_job']} for each job"
        )
    yield f"Ratio: {ratio} (the target is at most {MOST_RATIO:g})"


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the core's CPU time for each event at two sizes.")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--machines", type=int, nargs=2, default=(10, 1000), metavar=("FEW", "MANY"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.jobs, *options.machines) < 1:
        parser.error("there must be at least one job and one machine")
    trials = [Trial(machines, options.jobs) for machines in options.machines]
    while not all(trial.state.outcome for trial in trials):
        for trial in trials:
            trial.advance(TURN)
    few, many = runs = [trial.figures() for trial in trials]
    ratio = round(many["microseconds_per_event"] / few["microseconds_per_event"], 2)
    report = {"runs": runs, "ratio": ratio, "met": ratio <= MOST_RATIO}
    print(json.dumps(report) if options.json else "\n".join(_lines(runs, ratio)))
    return int(ratio > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
