"""Histories with `max_parallel`, `max_failures` and `--rerun`, and what is promised of those."""

from outhaul.core.model import OCCUPYING

SKIPPED = "the run reached its max_failures"


def with_limits(random, scenario):
    steps = {kind: number for number, kind in enumerate(scenario.kinds)}
    scenario = scenario.with_kinds(
        lambda kind: kind._replace(
            step=steps[kind], max_parallel=random.choice((0, 1, 1, 2, 3)), rerun=random.random() < 0.15
        )
    )
    if random.random() < 0.5:
        return scenario
    return scenario._replace(
        record={**scenario.record, "max_failures": random.choice((1, 1, 2, 3))},
        chances={**scenario.chances, "job failure": random.choice((0.2, 0.5))},
    )


class LimitPromises:
    def __init__(self, promises):
        self.promises, self.world = promises, promises.world
        self._most_failures = self.world.scenario.record.get("max_failures")
        self._withdrawn = set()

    @property
    def has_given_up(self):
        failed = sum(state == "failed" for state in self.promises.final.values())
        return self._most_failures is not None and failed >= self._most_failures

    def on_signal(self, epoch, attempts, verb):
        if verb != "thaw":
            self._withdrawn.update((epoch, attempt) for attempt in attempts)

    def _awaited(self):
        """The attempts that hold a slot and decide their job's state, each with its job."""
        query = "SELECT current, a.job FROM jobs JOIN attempts a ON current = a.id WHERE a.state IN (?, ?, ?)"
        return dict(self.promises.handle.ledger.rows(query, *OCCUPYING))

    def before_send(self, job):
        jobs = self.world.jobs
        if most := (kind := jobs.kind(job.index)).max_parallel:
            count = sum(jobs.kind(other) == kind for other in self._awaited().values())
            assert count <= most, f"{count} jobs are sent at once, and max_parallel is {most}"
        if self.has_given_up:
            assert job.checkpoint, f"job {job.index} was sent after max_failures"
            self.world.witness("job went on from its checkpoint after max_failures")

    def before_start(self, task):
        self._check_turn(task)
        host, controller = task.host, self.world.controller
        if not self.has_given_up or task.saved or not (controller and controller.process.alive):
            return
        self.world.witness("start in flight at max_failures")
        if host.id in self.promises.in_touch:
            assert (host.epoch, task.id) in self._withdrawn, f"attempt {task.id} starts after max_failures"

    def _check_turn(self, task):
        jobs = self.world.jobs
        if not (most := (kind := jobs.kind(task.job)).max_parallel):
            return
        # One that its job no longer waits for cannot always be stopped, as on a silent machine.
        awaited = self._awaited()
        at_once = [
            other
            for host in self.world.hosts.values()
            for other in host.tasks.values()
            if other is task or other.state in ("running", "frozen")
            if jobs.kind(other.job) == kind and other.id in awaited and not other.given_up
        ]
        assert len(at_once) <= most, f"{len(at_once)} jobs run at once, and max_parallel is {most}"
        if len(at_once) == most:
            self.world.witness("max_parallel reached")
