import json

import pytest

from outhaul.backends.runner_site.codec import decode_report
from outhaul.records import Checkpoint, Ended, File, Source, decode_spec, encode, encode_report
from outhaul.runner import wire
from tests.runner.rig import make_spec

GOOD = Ended(1, "failed", "exit code 1", 1, 10.0, 12.0, 2.0, 99, [File("a", 1, "ab" * 32, True)], "why")


def carried(message):
    return json.loads(wire.to_json(message))


def test_a_report_arrives_as_it_was_sent():
    assert decode_report(carried(encode_report(GOOD))) == GOOD


def test_a_report_may_have_fields_that_this_version_does_not_know():
    file = {"path": "a", "size": 0, "sha256": "", "colour": "red"}
    report = decode_report(["Ended", {"attempt": 1, "outcome": "lost", "files": [file], "mood": "fine"}])
    assert report == Ended(1, "lost", files=[File("a", 0, "")])


def test_a_report_of_version_1_is_read_by_position():
    assert decode_report(carried(["Ended", *GOOD[:8], [GOOD.files[0][:4]], "why"])) == GOOD


def test_an_attempt_arrives_whole_but_for_the_locations_of_its_inputs():
    source = Source("in", "https://example.invalid/?token=hidden", "ab" * 32, 3, time_rank=2)
    spec = make_spec(
        1, ("a", "b"), outputs=["out"], env={"A": ""}, checkpoint=Checkpoint(("state",)), time=1.5
    )
    fields = carried(encode(spec._replace(inputs=[source])))
    assert "hidden" not in repr(fields)
    assert decode_spec({**fields, "later": 1}) == spec._replace(inputs=[source._replace(url="")])


@pytest.mark.parametrize(
    "change",
    [
        {"attempt": "1"},
        {"outcome": "excellent"},
        {"outcome": []},
        {"reason": 5},
        {"exit_code": 1 << 70},
        {"seconds": float("nan")},
        {"started": "noon"},
        {"files": 3},
        {"warnings": [3]},
        {"files": [File("a", 0, "", private="yes")]},
        {"files": [File("a", 0, "", time_rank=-1)]},
        {"files": [("a", -1, "ab" * 32, False)]},
        {"files": [("a", 1, "", False)]},
        {"files": [("a", 1, "../" * 21 + "x", False)]},
        {"files": [(None, 1, "ab" * 32, False)]},
    ],
)
def test_a_report_of_the_wrong_shape_is_refused(change):
    with pytest.raises(wire.Garbled):
        decode_report(carried(encode_report(GOOD._replace(**change))))


@pytest.mark.parametrize(
    "fields", [None, [], ["Gone", "the cloud says so"], ["Started", 1], ["Started", {"at": 1}], {"a": 1}]
)
def test_a_machine_can_send_only_a_runners_kinds_of_report(fields):
    with pytest.raises(wire.Garbled):
        decode_report(fields)


def test_a_machines_text_is_cut_and_made_storable():
    reason = decode_report(carried(encode_report(GOOD._replace(reason="\udcff" * 100_000)))).reason
    assert len(reason.encode()) == 8192


def test_an_oversized_message_is_refused_before_it_is_read():
    with pytest.raises(wire.Garbled):
        wire.frame_header(wire.FRAME.pack(wire.LARGEST_FRAME + 1, 0))
