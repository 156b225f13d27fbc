"""Jobs as the ledger stores them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from outhaul import records
from outhaul.core.model import Needs
from outhaul.ledger.database import encode
from outhaul.records import JobSpec, Resources, decoder
from outhaul.spec.ids import namer
from outhaul.spec.plan import Group, Membership, PlannedJob, Portion
from outhaul.spec.urls import without_password
from outhaul.values import Offer, StepSpec

_decode_job_spec: Callable[[Any], JobSpec] = decoder(JobSpec)
_decode_match: Callable[[Any], Membership] = decoder(Membership)
_decode_portion: Callable[[Any], Portion] = decoder(Portion)


def shown_values(job: PlannedJob) -> Sequence[str]:
    """Its parameters as the ledger and its manifest have them: with no password in a URL."""
    return [without_password(value) if "@" in value else value for value in job.values]


def hidden_values(jobs: Iterable[PlannedJob]) -> dict[str, str]:
    """The parameters that `shown_values` changes, each under what it makes of them."""
    values = {value for job in jobs for value in job.values if "@" in value}
    return {shown: value for value in values if (shown := without_password(value)) != value}


class NeedsTable:
    """What the core knows of each kind of job. Jobs refer to it by its number."""

    def __init__(
        self,
        steps: Sequence[StepSpec],
        offers: Collection[Offer],
        rerun: Sequence[str],
        known: Sequence[Needs] = (),
    ) -> None:
        self.needs = list(known)
        self.steps = {step.name: number for number, step in enumerate(steps)}
        self._specs = steps
        self._with_walltime = {offer.target for offer in offers if offer.walltime}
        self._is_rerun = namer(rerun) if rerun else None
        self._numbers: dict[tuple[str, Resources, bool, bool, bool], int] = {}

    def number(self, job: PlannedJob, spec: JobSpec) -> int:
        step, checkpoints = job.step, spec.checkpoint is not None
        rerun = self._is_rerun is not None and self._is_rerun(job.id)
        if (key := (step.name, spec.resources, checkpoints, rerun, step.is_placeholder)) not in self._numbers:
            number = self.steps[step.name]
            plugins, targets = self._specs[number].plugins, self._specs[number].targets
            cores, memory, gpus, time, disk = spec.resources
            has_walltime = not self._with_walltime.isdisjoint(targets)
            self._numbers[key] = len(self.needs)
            digests = frozenset(plugin.digest for plugin in plugins)
            self.needs.append(
                Needs(
                    cores, memory, gpus, digests, step.retries, checkpoints, disk,
                    has_walltime, time if has_walltime else (), targets,
                    number, step.max_parallel, rerun, step.is_placeholder,
                )
            )  # fmt: skip
        return self._numbers[key]


def dump_needs(needs: Needs) -> dict[str, Any]:
    return {**needs._asdict(), "plugins": sorted(needs.plugins)}


def dump_group(group: Group) -> dict[str, Any]:
    stored = {name: value for name, value in group._asdict().items() if name not in ("match", "portion")}
    return stored | {
        name: part._asdict() for name, part in (("match", group.match), ("portion", group.portion)) if part
    }


def load_group(stored: Mapping[str, Any]) -> Group:
    match, portion = stored.get("match"), stored.get("portion")
    return Group(
        tuple(stored["members"]),
        stored["layout"],
        stored["into"],
        stored["allow_failed"],
        stored.get("shared", False),
        _decode_match(match) if match else None,
        _decode_portion(portion) if portion else None,
    )


def dump_job_spec(spec: JobSpec, inputs: Sequence[int]) -> str:
    return encode({**records.encode(spec._replace(inputs=())), "input_numbers": inputs})


def load_job_spec(stored: Any) -> tuple[JobSpec, list[int]]:
    """A recorded job, and the numbers of its inputs."""
    if isinstance(stored, list):
        # Version 0.1.0 stored no names.
        names = ("command", "shell", "env", "input_numbers", "outputs", "time", "checkpoint")
        stored = dict(zip(names, stored, strict=True))
        stored["resources"] = {"time": stored["time"]}
    return _decode_job_spec(stored), stored["input_numbers"]
