from collections import Counter
from itertools import pairwise

import pytest

from outhaul.spec.load import load_plan
from tests.spec.samples import ids, waits

GRID = {"b": "1..5", "a": ["z", "y", "x"], "c": {"from": 1, "to": 0, "count": 3}}


def drawn(sample, sweep=GRID, **keys):
    return ids(load_plan({"command": "x", "sweep": sweep, "sample": sample, **keys}))


def test_a_draw_has_no_repeats_and_keeps_the_order_of_the_sweep(write):
    write("rows.csv", "p,q\n2,one\n1,two\n")
    every, some = drawn(None, table="rows.csv"), drawn(20, table="rows.csv")
    assert len(some) == 20
    assert some == [job for job in every if job in some]


def test_a_draw_never_changes():
    expected = ["jobs/m=b,n=514", "jobs/m=a,n=548", "jobs/m=a,n=794", "jobs/m=b,n=880"]
    assert drawn({"count": 4, "seed": 1}, {"n": "1..1000", "m": ["a", "b"]}) == expected


def test_a_larger_count_keeps_the_earlier_draws_until_it_takes_all():
    draws = [drawn(count) for count in (1, 2, 10, 30, 44, 45)]
    assert [len(draw) for draw in draws] == [1, 2, 10, 30, 44, 45]
    assert all(set(fewer) < set(more) for fewer, more in pairwise(draws))
    assert draws[-1] == drawn(10**9) == drawn(None)


def test_the_seed_chooses_the_draw_and_the_order_of_the_keys_does_not():
    assert drawn(5) == drawn({"count": 5, "seed": 0}) != drawn({"count": 5, "seed": 1})
    assert sorted(drawn(5)) == sorted(drawn(5, dict(reversed(GRID.items()))))
    assert drawn({"count": "{{n}}", "seed": "{{n}}"}, params={"n": 5}) == drawn({"count": 5, "seed": 5})


def test_every_pair_is_about_as_likely_as_another():
    pairs = Counter(tuple(drawn({"count": 2, "seed": seed}, {"n": "1..4"})) for seed in range(240))
    assert len(pairs) == 6
    assert all(22 < times < 58 for times in pairs.values())


@pytest.mark.parametrize(
    "sweep",
    [
        dict.fromkeys("abcde", "1..1000"),
        {"a": f"1..{10**29}"},
        {"a": {"from": 0, "to": 1, "step": 1e-15}, "b": {"from": 1, "to": 10, "count": 1e12, "log": True}},
    ],
)
def test_a_grid_far_over_the_limit_is_sampled_without_being_made(sweep):
    assert len(set(drawn(10, sweep))) == 10


def test_each_upstream_job_gets_the_same_draw(load):
    plan = load("""
        steps:
          a: {command: x, sweep: {n: 1..100}, sample: 2}
          b: {command: x, each: a, sweep: {m: 1..100}, sample: 3}
    """)
    rows = [job.values for job in plan.jobs]
    assert rows[2:] == [(n, m) for (n,) in rows[:2] for _, m in rows[2:5]]
    assert [waits(plan)[job.id] for job in plan.jobs[2:]] == [[f"a/n={n}"] for n, _ in rows[2:]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sample: 3", "this step has neither"),
        ("sample: 0\nsweep: {n: 1..9}", "whole number from 1 up"),
        ("sample: 0.1\nsweep: {n: 1..9}", "whole number from 1 up"),
        ("sample: 10%\nsweep: {n: 1..9}", "not a number"),
        ("sample: {seed: 1}\nsweep: {n: 1..9}", "sample.count is missing"),
        ("sample: {count: 1, sead: 1}\nsweep: {n: 1..9}", "Did you mean 'seed'?"),
        ("sample: 1e12\nsweep: {n: {from: 1, to: 1e15}}", "1,000,000,000,000 jobs"),
    ],
)
def test_a_sample_that_cannot_work_is_refused_with_its_line(refusal, line, words):
    message = refusal(f"command: x\n{line}")
    assert message.startswith("jobs.yaml:2: ")
    assert words in message
