"""The campaign's checks can fail."""

import hashlib
import json

import pytest

from tests.campaign.evidence import Line, repeats, unexcused, wrong_results


def lines(text):
    return [Line(*line.split()) for line in text.split(";")]


def harm(host):
    return f"danger - - - {host}; safe - - - {host}"


@pytest.mark.parametrize(
    ("log", "complaint"),
    [
        (f"start a r 1 vm; {harm('vm')}; start a r 2 vm", None),
        ("danger - - - *; start a r 1 vm; safe - - - *; start a r 2 vm", None),
        (f"start a r 1 vm; {harm('vm')}; start a r 1 vm", "a started attempt 1 2 times"),
        ("start a r 1 vm; start a r 2 vm", "a ran again, as attempt 2, with no cause"),
        (f"{harm('vm')}; start a r 1 vm; start a r 2 vm", "a ran again, as attempt 2, with no cause"),
        (f"start a r 1 vm; {harm('other')}; start a r 2 vm", "a ran again, as attempt 2, with no cause"),
        (
            f"start a r 1 vm; {harm('vm')}; start a r 2 vm; start a r 3 vm",
            "a ran again, as attempt 3, with no cause",
        ),
    ],
)
def test_a_job_may_start_again_only_as_a_new_attempt_after_its_machine_was_harmed(log, complaint):
    assert repeats(lines(log)) == ([complaint] if complaint else [])


def test_a_wrong_unsigned_altered_or_missing_result_is_found(tmp_path):
    def problems(expected=b"right", log="end a r 1.7 vm"):
        return " ".join(wrong_results(tmp_path, {"a": expected}, lines(log)))

    folder = tmp_path / "a"
    folder.mkdir()
    files = [{"path": "out", "sha256": hashlib.sha256(b"right").hexdigest()}]
    (folder / "outhaul.json").write_text(json.dumps({"job": "a", "run": "r", "attempt": 1, "files": files}))
    (folder / "by").write_text("a r 1.7\n")
    (folder / "out").write_text("right")
    assert problems() == ""
    assert "output is wrong" in problems(expected=b"other")
    assert "no attempt" in problems(log="end a r 2.8 vm")
    (folder / "out").write_text("other")
    assert "differs from its manifest" in problems(expected=b"other")
    (folder / "out").unlink()
    assert "missing" in problems()


def test_a_folder_may_stay_only_on_a_host_that_was_cut_off_and_named():
    left = ["node1: folder r-m1", "node2: folder r-m2"]
    said = "node1 could not be tidied, so runs/r-m1 is left in its work folder: cannot connect"
    assert unexcused(left, said, ["drop-ssh"]) == ["node2: folder r-m2"]
    assert unexcused(left, said, ["kill-runner"]) == unexcused(left, "", ["drop-ssh"]) == left
