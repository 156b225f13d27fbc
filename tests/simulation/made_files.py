"""The files in a history with fan-out: what each job gets and leaves, and what is promised of those."""

import hashlib
import shutil
from typing import NamedTuple

from outhaul.values import MANIFEST
from tests.simulation.fan_out import TABLE


class Result(NamedTuple):
    inputs: dict[str, str]
    """The hash of each."""
    outputs: dict[str, bytes]
    is_earlier: bool = False


def _hash(data):
    return hashlib.sha256(data).hexdigest()


class MadeFiles:
    def __init__(self, world):
        self.world, self.jobs, self.model = world, world.jobs, world.jobs.model
        self.results = {}
        """By job id, what its folder has."""
        self._attempts = {}
        self._reopened = set()

    def inherit(self, results):
        """Take over what an earlier run left, less the results that the user has erased since."""
        for name, result in results.items():
            if self.model.is_erased(name):
                shutil.rmtree(self.world.folder / name)
            else:
                self.results[name] = result._replace(is_earlier=True)

    def outputs(self, job, attempt):
        return self._attempts[attempt].outputs

    def _state(self, job):
        rows = self.world.promises.handle.ledger.rows(
            "SELECT state FROM jobs JOIN definitions USING (run, job) WHERE id = ?", job.id
        )
        return rows[0][0] if rows else None

    def _inputs(self, job):
        files = {}
        if parent := self.model.parent(job):
            made = self.results[parent.id].outputs
            files = {name: made[name] for name in self.model.share(job, made)}
        for link in job.step.needs:
            for member in self.model.members(job, link):
                if not link.allow_failed or self._state(member) == "succeeded":
                    made = self.results[member.id].outputs
                    files |= {f"needs/{member.id}/{name}": data for name, data in made.items()}
                else:
                    self.world.witness("gather without a member")
        return {name: _hash(data) for name, data in files.items()}

    def before_order(self, order):
        job, number = self.model.jobs[order.job], self.jobs.number(order.job)
        inputs = self._inputs(job)
        given = {source.name: source.key for source in order.inputs if not source.name.endswith(MANIFEST)}
        assert given == inputs, f"{job.id} gets {sorted(given)}, and is due {sorted(inputs)}"
        for source in order.inputs:
            try:
                with open(source.url, "rb") as file:
                    found = _hash(file.read())
            except FileNotFoundError:
                raise AssertionError(f"{job.id} was sent without {source.name}") from None
            assert found == source.key or source.name not in given, f"{job.id} was sent an old {source.name}"
        had = self.results.get(job.id)
        if had and had.is_earlier and had.inputs == inputs and self.world.promises.may_reuse(number):
            may_be_remade = job.step.temp and self.model.needers(job.id)
            assert may_be_remade, f"{job.id} runs, and its result stands"
        self._attempts[order.attempt] = Result(inputs, self.model.outputs(job, inputs))

    def after_delivery(self, job, attempt):
        self.results[self.jobs.rows[job].id] = self._attempts[attempt]

    def on_reused(self, number):
        job = self.model.jobs[self.jobs.rows[number].id]
        assert job.id in self.results, f"{job.id} reused no result"
        assert self.results[job.id].inputs == self._inputs(job), f"{job.id} reused a result of other inputs"
        if job.step.fans_out and not self.results[self.model.parent(job).id].is_earlier:
            self.world.witness("chunk reused after its source ran again")

    def on_reopened(self, job, ran):
        self._reopened.add(self.jobs.rows[job.index].id)
        self.world.witness("job remade" if job.remake else "job checked again")

    def before_removal(self, name):
        needers = self.model.needers(name)
        assert needers, f"{name} loses an output that nothing needed"
        for job in needers:
            # A removal that is under way is not called off when a job is reopened.
            is_done = self._state(job) == "succeeded" or job.id in self._reopened
            assert is_done, f"{name} loses an output that {job.id} still needs"
        self.world.witness("temp output removed")

    def at_success(self):
        for job in self.model.jobs.values():
            result, is_needed = self.results[job.id], bool(self.model.needers(job.id))
            assert result.inputs == self._inputs(job), f"the result of {job.id} is out of date"
            for name, data in result.outputs.items():
                path = self.world.folder / job.id / name
                if not job.step.temp or not (is_needed or result.is_earlier):
                    assert path.read_bytes() == data, f"{job.id} has not the {name} that it wrote"
                elif is_needed and name != TABLE:
                    assert not path.exists(), f"{name} of {job.id} is not removed"
