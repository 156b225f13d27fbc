"""Limits on jobs, running again, and the ordered list of needs, in real local runs."""

import pytest

import outhaul

CHAIN = {
    "steps": {
        "a": {"sweep": {"n": [2, 10, 1]}, "id": "{{n}}", "command": "echo {{n}} > n", "outputs": ["n"]},
        "b": {"each": {"step": "a", "same_id": True}, "command": "cp n m", "outputs": ["m"]},
        "c": {"needs": ["b"], "command": "cat needs/b/*/m"},
    }
}


def test_no_more_than_max_parallel_run_at_once_while_other_steps_use_the_slots(study):
    study.write(f"""
        steps:
          one:
            sweep: {{n: 1..6}}
            max_parallel: 1
            command: cd {study.folder}; mkdir turn; sleep 0.05; rmdir turn
          side_by_side:
            sweep: {{n: 1..2}}
            resources: {{time: 20}}
            command: cd {study.folder}; touch met{{{{n}}}}; until [ -e met1 -a -e met2 ]; do sleep 0.05; done
    """)
    assert len(study.ran(slots=4)) == 8


@pytest.mark.parametrize(("in_file", "options", "failed"), [(3, {}, 3), (3, {"max_failures": 1}, 1)])
def test_after_max_failures_no_more_jobs_start(study, in_file, options, failed):
    run = study.run(
        {"max_failures": in_file, "sweep": {"n": "1..200"}, "command": "exit 1"}, slots=1, **options
    )
    assert run.state == "failed"
    assert [job.state for job in run.jobs] == ["failed"] * failed + ["skipped"] * (200 - failed)
    assert (run.jobs[-1].attempts, run.jobs[-1].reason) == (0, "the run reached its max_failures")


def test_rerun_runs_those_jobs_and_only_what_their_new_outputs_change(study):
    study.run(CHAIN)
    assert "b/10  (--rerun)" in study.cli("run", "jobs.yaml", "--dry-run", "--rerun", "b/10")
    assert study.ran(rerun="b/10") == ["b/10"]
    assert study.ran(rerun=["b", "c"]) == ["b/2", "b/10", "b/1", "c"]
    with pytest.raises(outhaul.BadInput, match="there is no job or step 'b/11'"):
        study.run(rerun="b/11")


def test_named_jobs_run_with_what_they_need(study):
    assert study.ran(CHAIN, jobs=["b/1", "a/2"]) == ["a/2", "a/1", "b/1"]
    assert study.ran(jobs="c") == ["a/10", "b/2", "b/10", "c"]


@pytest.mark.parametrize(
    ("reader", "again"),
    [
        ({"command": "cat $OUTHAUL_NEEDS_MY_STEP"}, ["c"]),
        ({"command": "sh list.sh", "inputs": ["list.sh"]}, ["c"]),
        ({"command": "ls needs/*"}, []),
    ],
)
def test_needs_are_listed_in_the_order_of_the_sweep_which_counts_for_jobs_that_can_read_it(
    study, reader, again
):
    def spec(*values):
        maker = {"sweep": {"n": list(values)}, "id": "{{n}}", "command": "echo {{n}}"}
        return {"steps": {"my-step": maker, "c": {"needs": ["my-step"], **reader}}}

    study.write("cat $OUTHAUL_NEEDS_MY_STEP", "list.sh")
    study.run(spec(2, 10, 1))
    assert study.ran(spec(10, 1, 2)) == again
    if again:
        assert study.read("c/stdout.log") == "needs/my-step/10\nneeds/my-step/1\nneeds/my-step/2\n"
