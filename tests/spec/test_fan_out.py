"""Steps whose jobs are made at run time, without running any."""

import json
from random import Random

import pytest

from outhaul import Each, Input, JobFile, Step
from outhaul.errors import BadInput
from outhaul.spec.blueprint import Blueprint
from outhaul.spec.fan_out import FanOut, MadeRows
from outhaul.spec.lineage import Lineage
from outhaul.spec.load import load_plan
from outhaul.spec.plan import Portion

VALUES = ["1", "2"]


def draw_steps(random):
    """The same study twice: with fan-outs over tables, and with those tables as sweeps."""
    late, swept, names = {}, {}, {}
    for step in map("s{}".format, range(random.randint(2, 5))):
        parent = random.choice([None, *names, *names])
        keys, own = {"command": "x"}, names.get(parent, [])
        new = random.sample([name for name in "abcde" if name not in own], k=min(2, 5 - len(own)))
        made = new[:1] if parent and random.random() < 0.6 else []
        sweep = new[1:] if random.random() < 0.3 else []
        keys["needs"] = [
            {"step": other, "all": random.random() < 0.2 or not ({*own, *made, *sweep} & set(names[other]))}
            for other in random.sample(list(names), k=min(len(names), random.randint(0, 2)))
        ]
        each = {"step": parent, "table": made[0]} if made else parent
        late[step] = {**keys, "each": each, "sweep": dict.fromkeys(sweep, VALUES)}
        swept[step] = {**keys, "each": parent, "sweep": dict.fromkeys([*made, *sweep], VALUES)}
        names[step] = [*own, *made, *sweep]
    return late, swept


def expand_all(plan, random):
    """In any order that a run could take, each time from what a new controller would load."""
    jobs, groups, lineage, joined = list(plan.jobs), list(plan.groups), Lineage(), {}
    stored = json.dumps(plan.blueprint.dump())

    def is_due(number):
        parent = jobs[groups[jobs[number].groups[0]].members[0]]
        return parent is None or not parent.step.is_placeholder

    fan_out = None
    while waiting := [number for number, job in enumerate(jobs) if job and job.step.is_placeholder]:
        if fan_out is None or random.random() < 0.1:
            fan_out = FanOut(Blueprint.load(json.loads(stored)), jobs, groups, lineage)
        number, made = random.choice(list(filter(is_due, waiting))), None
        if fan_out.source(number) is not None:
            column = plan.blueprint.drafts[jobs[number].step.name].each.table.path
            made = MadeRows((column,), list(zip(VALUES)), [(), ()], Portion(column, True, ""))
        growth = fan_out.add(number, fan_out.new_jobs(number, made), made and made.portion)
        for group, members in growth.joins.items():
            assert number in (*groups[group].members, *joined.get(group, ())), "an open gate gains members"
            joined.setdefault(group, []).extend(members)
    members = [lineage.in_order((*one.members, *joined.get(n, ()))) for n, one in enumerate(groups)]
    return jobs, members, [jobs[number].id for number in lineage.in_order(range(len(jobs)))]


def links(jobs, members):
    return {job.id: [{jobs[n].id for n in members[group]} for group in job.groups] for job in jobs if job}


@pytest.mark.parametrize("first_seed", [0, 40])
def test_a_fan_out_gives_the_jobs_and_links_of_the_same_sweep_whatever_its_timing(first_seed):
    compared = 0
    for random in map(Random, range(first_seed, first_seed + 40)):
        late, swept = (load_plan({"steps": steps}) for steps in draw_steps(random))
        if late.blueprint:
            jobs, members, order = expand_all(late, random)
            assert links(jobs, members) == links(swept.jobs, [group.members for group in swept.groups])
            assert order == expand_all(late, random)[2]
            compared += 1
    assert compared > 20


def test_the_blueprint_keeps_typed_objects_as_they_were():
    call = Step(
        each=Each(step="split", glob="*", as_="chunk"),
        inputs=[Input(path="a"), {"path": "b"}, Input(path="c", as_="d")],
        command=["cat", "{{chunk}}"],
    )
    blueprint = load_plan(JobFile(steps={"split": Step(command="x"), "call": call})).blueprint
    loaded = Blueprint.load(json.loads(json.dumps(blueprint.dump()))).drafts["call"].keys
    assert (loaded.each, loaded.inputs, loaded.command) == (call.each, call.inputs, call.command)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("each: {step: a, glob: '*', table: t.csv}", "keep one"),
        ("each: {step: a, as: x}", "add glob"),
        ("each: {step: a, glb: '*'}", "Did you mean 'glob'"),
        ("each: {step: z, glob: '*'}", "unknown step 'z'"),
        ("each: {step: a, glob: '../*'}", "not inside the job's folder"),
        ("each: {step: a, glob: '{{m}}/*'}", "unknown parameter {{m}}"),
        ("each: {step: a, glob: '*', as: n}", "the parameter n is given here, but it already comes from"),
        ("each: {step: a, glob: '*', as: job}", "'job' is reserved"),
        ("each: {step: a, glob: '*'}, id: '{{chunk}}'", "unknown parameter {{chunk}}"),
        ("each: {step: a, glob: '*', same_id: true}", "several jobs would have the same id"),
        ("each: {step: a, same_id: true}, sweep: {m: 1..2}", "several jobs would have the same id"),
        ("each: {step: a, same_id: true}, id: x", "and so does id"),
        ("each: a, same_id: true", "write each: {step: NAME, same_id: ...}"),
        ("each: {step: a, glob: '*'}, params: {file: x}", "give them another name"),
        ("each: {step: a, allow_empty: true}", "about a glob or a table"),
        ("sample: [a, b]", "write sweep: {sample: [...]}"),
        ("max_parallel: 0", "greater than or equal to 1"),
    ],
)
def test_an_each_that_cannot_work_is_refused_with_its_line(refusal, step, words):
    message = refusal(f"steps:\n  a: {{command: x, sweep: {{n: 1..2}}}}\n  b: {{command: x, {step}}}")
    assert message.startswith("jobs.yaml:3: ")
    assert words.lower() in message.lower()


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("echo {n} > {n}.txt", "For the parameter, write {{n}}."),
        ("cat $OUTHAUL_NEEDS_fit", "$OUTHAUL_NEEDS_fit will not be set"),
        ("n={{n}}; awk '{n}' ${n} ${OUTHAUL_NEEDS_FIT}", None),
    ],
)
def test_single_braces_and_a_list_that_will_not_be_set_get_a_note(command, note):
    steps = {"fit": {"command": "x"}, "b": {"command": command, "needs": "fit", "sweep": {"n": [1, 2]}}}
    assert [note in said for said in load_plan({"steps": steps}).notes] == [True] * bool(note)


def test_a_swept_gather_must_share_a_parameter_with_the_jobs_to_come():
    steps = {
        "a": {"command": "x"},
        "b": {"command": "x", "each": {"step": "a", "glob": "*"}},
        "c": {"command": "x", "needs": "b", "sweep": {"n": [1, 2]}},
    }
    with pytest.raises(BadInput, match="share no parameter"):
        load_plan({"steps": steps})
