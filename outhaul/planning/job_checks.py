"""What is checked of each job, before the run or when it is made: that it fits a machine, and its inputs."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from outhaul.planning.fit import check_fit
from outhaul.planning.input_table import InputTable
from outhaul.records import JobSpec, Resources
from outhaul.spec.plan import PlannedJob
from outhaul.values import Offer

# The big inputs of this many jobs are hashed side by side.
_LOOKAHEAD = 64


def check_jobs(
    jobs: Iterable[tuple[PlannedJob, JobSpec]],
    choices: Mapping[str, Sequence[int]],
    offers: Collection[Offer],
    inputs: InputTable,
) -> Iterator[tuple[PlannedJob, JobSpec, list[int]]]:
    """Each with the numbers of its inputs. `choices` has each step's targets. Raises `BadInput`."""
    fitting: set[tuple[Sequence[int], Resources, bool]] = set()
    jobs = iter(jobs)
    try:
        while batch := list(islice(jobs, _LOOKAHEAD)):
            inputs.expect((spec, choices[job.step.name][0]) for job, spec in batch if spec.inputs)
            for job, spec in batch:
                targets = choices[job.step.name]
                if (key := (targets, spec.resources, spec.checkpoint is None)) not in fitting:
                    check_fit(job, spec, [offer for offer in offers if offer.target in targets])
                    fitting.add(key)
                yield job, spec, inputs.numbers(spec, targets[0]) if spec.inputs else []
    finally:
        inputs.close()
