"""One run on several targets."""

import json

import pytest
import yaml

import outhaul
from outhaul.engine import lifetime
from outhaul.spec.load import load_plan
from tests.project import named
from tests.testbed.processes import eventually


def place(study, name, slots=1):
    """A second local target, which jobs can tell by their folder."""
    study.write({"kind": "local", "slots": slots, "workdir": str(study.folder.parent / name)}, f"{name}.yaml")
    return f"{name}.yaml"


def where(run):
    targets = {machine.id: machine.target for machine in run.machines}
    return {job.id: targets[job.machine] for job in run.jobs}


def test_a_step_runs_on_its_own_target_unless_the_run_is_local(study):
    steps = {
        "train": {"target": place(study, "gpu"), "command": "pwd > model", "outputs": ["model"]},
        "plot": {"each": "train", "command": "cat model"},
    }
    assert where(study.run({"steps": steps})) == {"train": "gpu", "plot": "local"}
    assert study.read("plot/stdout.log").startswith(f"{study.folder.parent}/gpu/")
    assert where(study.run(force=True, target=place(study, "lab"))) == {"train": "gpu", "plot": "lab"}
    (study.folder / "gpu.yaml").unlink()
    assert where(study.run(force=True, local=True)) == {"train": "local", "plot": "local"}
    assert "local (gpu)" in study.cli("machines", "--all")


def test_a_list_fills_its_first_target_and_a_job_goes_only_where_it_fits(study):
    def spec(jobs, cores=1):
        meet = f"cd {study.folder}; touch {jobs}-{{{{n}}}}; "
        meet += f"until [ $(ls {jobs}-* | wc -l) = {jobs} ]; do sleep 0.05; done"
        resources = {"cores": cores, "time": 30}
        targets = [place(study, "lab", 2), place(study, "cloud", 4)]
        return {"target": targets, "sweep": {"n": f"1..{jobs}"}, "resources": resources, "command": meet}

    run = study.run(spec(2))
    assert [machine.target for machine in run.machines] == ["lab"]
    assert sorted(where(study.run(spec(3))).values()) == ["cloud", "lab", "lab"]
    assert [machine.target for machine in study.run(spec(1, cores=3)).machines] == ["cloud"]
    said = study.cli("run", "jobs.yaml", "--dry-run")
    assert "cloud (local), up to 1 machine with 4 cores in all, for the overflow of jobs" in said
    with pytest.raises(outhaul.BadInput, match="needs 5 cores, and a machine has 2 cores or 4 cores"):
        study.run(spec(1, cores=5))


def test_a_target_that_no_selected_step_uses_is_not_asked(study):
    steps = {
        "a": {"command": "true"},
        "b": {"command": "true", "target": {"kind": "local", "workdir": "/dev/null/x"}},
    }
    assert study.ran({"steps": steps}, only="a") == ["a"]
    with pytest.raises(outhaul.BadInput, match=r"^the target local-2, at target\.workdir: cannot use"):
        study.run()


def test_a_target_is_told_only_the_secrets_of_its_own_steps(study, monkeypatch):
    told, opening = {}, lifetime.open_backend

    def watched(target, context):
        told[context.target] = set(context.secrets)
        return opening(target, context)

    monkeypatch.setattr(lifetime, "open_backend", watched)
    monkeypatch.setenv("LICENCE", "secret")
    own = {"target": place(study, "lab"), "secrets": ["LICENCE"], "command": 'test "$LICENCE"'}
    assert study.run({"steps": {"a": {"command": "true"}, "b": own}}).ok
    assert told == {0: set(), 1: {"LICENCE"}}


def test_targets_with_the_same_settings_are_one(study):
    study.write({"target": ["local", place(study, "lab")]}, "both.yaml")
    steps = {"a": {"command": "x", "target": "lab.yaml"}, "b": {"command": "x", "target": "both.yaml"}}
    plan = load_plan(study.write({"steps": steps}))
    assert [[target.name for target in step.targets] for step in plan.steps] == [["lab"], ["local", "lab"]]
    assert len(plan.targets) == 2
    study.write({"target": ["local", "both.yaml"]}, "both.yaml")
    with pytest.raises(outhaul.BadInput, match=r"both\.yaml is in its own list"):
        load_plan("jobs.yaml")


@pytest.mark.slow
@pytest.mark.xdist_group("ec2")
def test_a_broken_delivery_holds_only_its_own_machine_among_three_kinds(project, slurm, ec2):
    cloud = project.write({**ec2.target, "price_per_hour": 3600, "budget": 5000}, "cloud.yaml")
    other = project.write({**ec2.target, "ssh_from": ["0.0.0.0/1", "128.0.0.0/1"]}, "other.yaml")
    making = {"command": "uname -n > out", "outputs": ["out"]}
    steps = {
        "split": {"command": "mkdir parts; touch parts/a parts/b", "outputs": ["parts"]},
        "cluster": {**making, "target": slurm.target, "each": {"step": "split", "glob": "parts/*"}},
        "train": {**making, "target": cloud.name},
        "test": {**making, "target": other.name},
        "plot": {"needs": ["cluster", "train", "test"], "command": "cat needs/*/out needs/*/*/out"},
    }
    in_the_way = project.write("not a folder", "results/train")
    said = project.cli("run", project.write(yaml.safe_dump({"steps": steps})), expect=3)
    held = project.status()
    assert {(machine.target, machine.state) for machine in held.machines} == {
        ("local", "terminated"), ("slurm", "terminated"), ("other", "terminated"), ("cloud", "held"),
    }  # fmt: skip
    assert {job.id: job.state for job in held.jobs if job.state != "succeeded"} == {
        "train": "held",
        "plot": "waiting",
    }
    assert "of 5,000.00 on cloud" in said
    assert slurm.leftovers() == []
    [vm] = ec2.live
    assert ec2.state(vm) == "stopped"
    assert [row["target"] for row in json.loads(project.cli("machines", "--json"))] == ["cloud"]
    listed = project.cli("gc", "--yes")
    assert (listed.count("security group"), listed.count("needed")) == (2, 3)
    tasks = project.task_runs(held.flow_run_ids[0], until=("hold",))
    assert len([run for run in named(tasks, "collect") if run["name"].startswith("collect cluster/")]) == 2

    in_the_way.unlink()
    project.cli("resume", "last")
    assert [job.attempts for job in project.status().jobs] == [1] * 6
    assert project.read("train/out") == f"{vm.name}\n"
    assert len(project.read("plot/stdout.log").split()) == 4
    assert eventually(lambda: ec2.leftovers() == slurm.leftovers() == [])
