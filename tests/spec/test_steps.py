"""Ids, links between steps, and selections."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outhaul.spec.load import load_plan
from tests.spec.samples import ids, waits

PIPELINE = """
    params: {rate: 1}
    steps:
      best: {command: x, needs: [mean]}
      prepare: {command: x}
      fit: {command: x, needs: prepare, sweep: {depth: [4, 8], seed: 1..2}}
      score: {command: x, each: fit}
      mean: {command: x, needs: score, sweep: {depth: [4, 8]}}
      apart: {command: x}
"""


def test_an_id_lists_the_parameters_by_name_and_encodes_what_is_unsafe(load):
    plan = load("command: x\nparams: {c: 1}\nsweep: {b: ['../x, y=%~é'], a: ['']}")
    assert ids(plan) == ["jobs/a=,b=..%2Fx%2C%20y%3D%25%7E%C3%A9"]


def test_only_ids_that_would_clash_or_be_too_long_get_a_hash(load):
    found = ids(load(f"command: x\nsweep: {{v: [a, A, b, {'c' * 300}]}}"))
    assert [name.partition("~")[0][:9] for name in found] == ["jobs/v=a", "jobs/v=A", "jobs/v=b", "jobs/v=cc"]
    assert ["~" in name for name in found] == [True, True, False, True]


awkward = st.lists(st.sampled_from([*"aA./~%,=é ", "index.csv", "x" * 120]), min_size=1, max_size=4).map(
    "".join
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(awkward, min_size=1, max_size=6, unique=True), st.sampled_from([None, "{{v}}", "{{v}}/{{n}}"])
)
def test_ids_are_safe_and_distinct_folders_whatever_the_values(values, chosen):
    found = ids(load_plan({"command": "x", "sweep": {"v": values, "n": [1]}, "id": chosen}))
    assert len({name.lower() for name in found}) == len(values)
    for name in found:
        parts = name.split("/")
        assert len(parts) == 2 + (chosen or "").count("/")
        assert all(0 < len(part.encode()) <= 200 and part[0] != "." and part != "index.csv" for part in parts)


def test_a_step_may_choose_its_ids(load, refusal):
    text = "command: x\nsweep: {sample: [a b, c], seed: [%s]}\nid: '%s'"
    assert ids(load(text % ("1", "{{sample}}"))) == ["jobs/a%20b", "jobs/c"]
    assert "Add {{seed}} to the id" in refusal(text % ("1, 2", "{{sample}}"))
    assert "start with a dot" in refusal(text % ("1", "../{{sample}}"))
    assert "id is empty" in refusal(text % ("''", "{{sample}}/{{seed}}"))


@pytest.mark.parametrize("name", [".failed", "..", "a/b", "a b", "Index.csv", "FIT", "x" * 101])
def test_a_step_needs_a_safe_name_of_its_own(refusal, name):
    assert refusal(f"steps:\n  fit: {{command: x}}\n  '{name}': {{command: x}}").startswith("jobs.yaml:3: ")


def test_a_job_waits_for_the_jobs_that_share_its_parameters(load):
    plan = load(PIPELINE)
    found = waits(plan)
    assert found["fit/depth=8,seed=2"] == ["prepare"]
    assert found["score/depth=8,seed=1"] == ["fit/depth=8,seed=1"]
    assert found["mean/depth=8"] == ["score/depth=8,seed=1", "score/depth=8,seed=2"]
    assert found["best"] == ["mean/depth=4", "mean/depth=8"]
    assert all(ids(plan).index(other) < ids(plan).index(name) for name in found for other in found[name])
    assert len({job.groups for job in plan.jobs if job.step.name == "fit"}) == 1


def test_each_may_be_crossed_with_a_sweep(load):
    plan = load("steps: {a: {command: x, sweep: {n: 1..2}}, b: {command: x, each: a, sweep: {m: [x, y]}}}")
    assert list(waits(plan).items())[2:] == [(f"b/m={m},n={n}", [f"a/n={n}"]) for n in "12" for m in "xy"]
    assert {group.layout for group in plan.groups} == {"each"}


def test_the_long_form_of_needs(load):
    plan = load("""
        steps:
          a: {command: x, sweep: {n: 1..2}}
          b: {command: x, sweep: {n: [1]}, needs: [{step: a, into: ./in/, allow_failed: true, all: true}]}
    """)
    assert plan.groups == [((0, 1), "into", "in", True, False, None, None)]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("needs: [fti]", "unknown step 'fti'\nDid you mean 'fit'?"),
        ("needs: [b]", "cycle: b -> b"),
        ("needs: [fit], sweep: {m: [1]}", "share no parameter"),
        ("needs: [fit], sweep: {n: ['01']}", "no job of the step fit has n='01'"),
        ("needs: [fit, fit]", "needed twice"),
        ("needs: [{step: fit, into: ../x}]", "not inside"),
        ("each: fit, sweep: {n: [1]}", "already comes from each"),
    ],
)
def test_a_link_that_cannot_work_is_refused(refusal, step, words):
    message = refusal(
        f"params: {{c: 1}}\nsteps:\n  fit: {{command: x, sweep: {{n: 1..2}}}}\n  b: {{command: x, {step}}}"
    )
    assert message.startswith("jobs.yaml:4: ")
    assert words in message


def test_a_cycle_is_named_in_the_order_of_waiting(refusal):
    message = refusal(
        "steps: {a: {command: x, needs: b}, b: {command: x, each: c}, c: {command: x, needs: a}}"
    )
    assert "a -> b -> c -> a" in message


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"limit": 1}, "prepare apart fit/4,1 score/4,1"),
        ({"limit": 3}, "prepare apart fit/4,1 fit/4,2 fit/8,1 score/4,1 score/4,2 score/8,1 mean/4"),
        ({"only": ["apart"]}, "apart"),
        ({"only": ["score"], "limit": 1}, "prepare fit/4,1 score/4,1"),
        ({"where": [("seed", "2")]}, "prepare fit/4,2 fit/8,2 score/4,2 score/8,2"),
        ({"where": [("depth", "8")]}, "prepare fit/8,1 fit/8,2 score/8,1 score/8,2 mean/8"),
        ({"where": [("depth", "8"), ("seed", "1")]}, "prepare fit/8,1 score/8,1"),
        (
            {"where": [("depth", "8"), ("seed", "1"), ("seed", "2")], "only": ["fit"]},
            "prepare fit/8,1 fit/8,2",
        ),
    ],
)
def test_a_selection_keeps_a_job_only_with_all_that_it_needs(load, options, expected):
    whole, plan = load(PIPELINE), load(PIPELINE, **options)
    assert [name.replace("depth=", "").replace("seed=", "") for name in ids(plan)] == expected.split()
    assert waits(plan).items() <= waits(whole).items()
    assert plan.partial
    assert "best" in plan.notes[-1]


def test_a_selection_that_leaves_nothing_out_is_not_partial(load):
    assert not load(PIPELINE, limit=4).partial
    assert not load(PIPELINE, only=["best", "apart"]).partial


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"limit": 0}, "1 or more"),
        ({"only": ["scor"]}, "Did you mean 'score'?"),
        ({"where": [("sead", "1")]}, "Did you mean 'seed'?"),
        ({"where": [("seed", "7")]}, "no job has seed='7'\nThe values are: 1, 2."),
        ({"only": ["best"], "limit": 1}, "no job of the step best is left"),
    ],
)
def test_a_selection_of_nothing_is_refused(refusal, options, words):
    assert words in refusal(PIPELINE, **options)
