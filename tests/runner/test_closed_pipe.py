import re

from tests.runner.rig import make_spec


def test_a_closed_pipe_fails_the_job_with_its_cause_and_remedies_that_work(shared):
    ended = shared.run(make_spec(shared.fresh(), "seq 1000000 | head"))
    assert (ended.outcome, ended.exit_code) == ("failed", 141)
    assert ended.reason.startswith("exit code 141 (signal SIGPIPE); a program wrote to a pipe")
    _, guarded, setting = re.findall("`(.*?)`", ended.reason)
    for command in (guarded.replace("PROGRAM", "seq 1000000"), f"{setting} seq 1000000 | head"):
        assert shared.run(make_spec(shared.fresh(), command)).outcome == "succeeded"
