"""Histories whose steps fan out: their job file, and the jobs and files that it has to come to."""

import hashlib
from typing import NamedTuple

from outhaul.core.model import Needs

CRASHES = ("crash before an expansion is stored", "crash after an expansion is stored")
TABLE = "rows.csv"
MOST_JOBS = 24


class Link(NamedTuple):
    step: str
    is_all: bool
    allow_failed: bool


class Step(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    sweep: int
    """How many values its own parameter has, or 0."""
    follows: str | None
    fans_out: str | None
    """By "glob" or by "table"."""
    needs: tuple[Link, ...]
    temp: bool


class Pipeline(NamedTuple):
    """Its scenario's `jobs` and `lengths` have one entry for each step."""

    steps: tuple[Step, ...]
    salt: float
    no_match: float
    """The share of jobs that make nothing to fan out over."""
    erased: float | None
    """The share of an earlier run's results that are gone. None: there was no earlier run."""
    is_earlier: bool = False


class Job(NamedTuple):
    id: str
    step: Step
    params: dict[str, str]


def with_fan_out(random, scenario):
    """The scenario's kinds of job, in steps of which some are made from the files of others."""
    while True:
        steps = []
        for _ in range(random.randint(2, 5)):
            steps.append(_draw_step(random, steps))
        erased = random.choice((None, None, None, 0.2, 0.5))
        pipeline = Pipeline(tuple(steps), random.random(), random.choice((0, 0, 0.2)), erased)
        if any(step.fans_out for step in steps) and len(Model(pipeline).jobs) <= MOST_JOBS:
            break
    jobs = []
    for number in range(len(steps)):
        like = random.choice(scenario.kinds)
        kind = like._replace(memory=(), plugins=Needs().plugins, step=number)
        jobs.append((kind, ()))
    return scenario._replace(
        jobs=jobs,
        needs=[],
        lengths=[min((random.choice(scenario.lengths), 60, *kind.time)) for kind, _ in jobs],
        reusable=set(),
        chances={**scenario.chances, **{crash: random.choice((0, 0.1, 0.3)) for crash in CRASHES}},
        pipeline=pipeline,
    )


def _draw_step(random, earlier):
    name, parameters = f"step{len(earlier)}", ()
    parent = random.choice((*earlier, earlier[-1])) if earlier and random.random() < 0.7 else None
    fans_out = parent and random.choice(("glob", "glob", "table", None, None))
    if parent:
        parameters = parent.parameters + (f"from_{parent.name}",) * bool(fans_out)
    sweep = 2 * (random.random() < (0.15 if earlier else 0.5))
    parameters += (f"in_{name}",) * bool(sweep)
    others = [step for step in earlier if step is not parent]
    needs = []
    for other in random.sample(others, min(random.choice((0, 0, 1) if parent else (1, 1, 2)), len(others))):
        is_all = random.random() < 0.2 or bool(parameters and not {*parameters} & {*other.parameters})
        needs.append(Link(other.name, is_all, random.random() < 0.4))
    return Step(
        name, parameters, sweep, parent and parent.name, fans_out, tuple(needs), random.random() < 0.3
    )


def job_file(scenario):
    pipeline = scenario.pipeline
    return {
        "name": "earlier" if pipeline.is_earlier else "run",
        "steps": {
            step.name: _keys(step, kind)
            for step, (kind, _) in zip(pipeline.steps, scenario.jobs, strict=True)
        },
    }


def _keys(step, kind):
    keys = {
        "command": " ".join([step.name, *("{{" + name + "}}" for name in step.parameters)]),
        "outputs": [{"path": path, "temp": step.temp} for path in (f"{step.name}.out", "*.part", TABLE)],
        "needs": [{"step": name, "all": is_all, "allow_failed": lax} for name, is_all, lax in step.needs],
        "resources": {"cores": kind.cores, "gpus": kind.gpus, "time": [f"{limit:g}s" for limit in kind.time]},
        "retries": kind.retries,
        "target": [f"target{number}" for number in kind.targets],
    }
    each = {
        None: {},
        "glob": {"glob": "*.part", "as": f"from_{step.follows}"},
        "table": {"table": TABLE},
    }
    optional = {
        "each": step.follows and {"step": step.follows, **each[step.fans_out]},
        "sweep": step.sweep and {f"in_{step.name}": list(range(step.sweep))},
        "max_parallel": kind.max_parallel,
        "checkpoint": kind.checkpoints and {"paths": ["state"]},
    }
    return keys | {key: value for key, value in optional.items() if value}


def agree(ours, theirs):
    """Whether two jobs have the same values for the parameters that both have."""
    return all(theirs.get(name, value) == value for name, value in ours.items())


class Model:
    """Every job that the run has if all of them succeed, worked out with none of the product's code."""

    def __init__(self, pipeline):
        self.pipeline = pipeline
        self.steps = {step.name: step for step in pipeline.steps}
        self.jobs = {}
        for step in pipeline.steps:
            for params in self._rows(step):
                values = ",".join(f"{name}={value}" for name, value in sorted(params.items()))
                name = f"{step.name}/{values}".rstrip("/")
                self.jobs[name] = Job(name, step, params)

    def _rows(self, step):
        rows = [] if step.follows else [{}]
        for parent in self.of_step(step.follows):
            if step.fans_out:
                parts = self.parts(parent, step.fans_out)
                rows += [{**parent.params, f"from_{step.follows}": part} for part in parts]
            else:
                rows.append(parent.params)
        if step.sweep:
            return [{**row, f"in_{step.name}": str(value)} for row in rows for value in range(step.sweep)]
        return rows

    def of_step(self, name, like=None):
        return [job for job in self.jobs.values() if job.step.name == name and agree(like or {}, job.params)]

    def chance(self, *about):
        """A number below 1 that depends only on the history and on these words."""
        return int.from_bytes(hashlib.sha256(str((self.pipeline.salt, *about)).encode()).digest()[:6]) / 2**48

    def is_erased(self, name):
        return self.chance("erased", name) < (self.pipeline.erased or 0)

    def _has_changed(self, name, what):
        """A job whose result was erased may not make the same again."""
        return not self.pipeline.is_earlier and self.is_erased(name) and self.chance(what, name) < 0.3

    def parts(self, job, listed_by="glob"):
        """The files to fan out over. A table may leave out the last."""
        is_source = any(step.fans_out and step.follows == job.step.name for step in self.pipeline.steps)
        if not is_source or self.chance("no match", job.id) < self.pipeline.no_match:
            return []
        count = 1 + int(3 * self.chance("count", job.id, self._has_changed(job.id, "recount")))
        count -= listed_by == "table" and count > 1 and self.chance("short", job.id) < 0.3
        return [f"{job.step.name}-{number}.part" for number in range(count)]

    def outputs(self, job, inputs):
        """What it writes, given the hash of each of its inputs."""
        source = hashlib.sha256(str(sorted(inputs.items())).encode()).hexdigest()[:8]
        files = {f"{job.step.name}.out": f"{job.id} of {source}"}
        for part in self.parts(job):
            files[part] = f"{part} of {job.id} of {source}" + "!" * self._has_changed(job.id, part)
        files[TABLE] = "".join(f"{line}\n" for line in (f"from_{job.step.name}", *self.parts(job, "table")))
        return {name: text.encode() for name, text in files.items()}

    def parent(self, job):
        return self.of_step(job.step.follows, job.params)[0] if job.step.follows else None

    def members(self, job, link):
        return self.of_step(link.step, None if link.is_all else job.params)

    def share(self, job, names):
        """Those of its parent's outputs that a job gets."""
        own = job.params.get(f"from_{job.step.follows}")
        if job.step.fans_out == "table":
            withheld = {TABLE, *self.parts(self.parent(job), "table")} - {own}
            return [name for name in names if name not in withheld]
        return [own] if job.step.fans_out else names

    def needers(self, name):
        return [
            job
            for job in self.jobs.values()
            if any(
                other and other.id == name
                for other in (
                    self.parent(job),
                    *(m for link in job.step.needs for m in self.members(job, link)),
                )
            )
        ]
