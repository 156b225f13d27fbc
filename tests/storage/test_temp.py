import json
from contextlib import suppress

import pytest

from outhaul.records import File, JobSpec, Output
from outhaul.storage.destinations.folder import Folder
from outhaul.storage.manifest import Manifest, encode_manifest
from outhaul.storage.temp import remove_temp, temp_paths
from tests.storage.machine import LOGS, deliver, only_local, sha256


def spec(temp, kept=()):
    return JobSpec("true", outputs=tuple(map(Output, (*temp, *kept))), temp=tuple(temp))


@pytest.mark.parametrize(
    ("temp", "kept", "going", "staying"),
    [
        (["out"], ["out/keep"], ["out/a", "out/.b/c"], ["out/keep/d"]),
        (["out/*.tmp"], ["out"], ["out/a.tmp"], ["out/a", "out/.b.tmp", "out/in/c.tmp"]),
        (["**/*.tmp"], ["out"], ["a.tmp", "out/in/b.tmp"], ["out/c", "out/.in/d.tmp"]),
        (["*.bam"], ["final.bam"], ["a.bam"], ["final.bam"]),
        (["a.bam"], ["*.bam"], ["a.bam"], ["b.bam"]),
        (["*.bam"], ["*"], ["a.bam"], ["b"]),
        (["*.sorted.bam"], ["final*"], ["a.sorted.bam"], ["final.sorted.bam"]),
        (["./a"], ["a"], [], ["a"]),
        (["a"], ["a"], [], ["a"]),
        (["a[1]"], ["*"], ["a[1]"], ["a1"]),
        (["."], [], ["a", ".b/c"], ["stdout.log", "stderr.log"]),
        (["*.log"], [], ["a.log"], ["stdout.log"]),
    ],
)
def test_the_most_specific_entry_decides_and_a_tie_keeps_the_file(temp, kept, going, staying):
    files = [File(path, 1, sha256(b"1")) for path in (*going, *staying)]
    assert temp_paths(spec(temp, kept), Manifest(encode_manifest({}, files, {}))) == set(going)


def test_removal_keeps_each_files_hash_and_leaves_all_else(store, place):
    deliver(store, "job", {"out/a": b"1", "out/empty": None, "odd\n": b"2", "kept": b"3", **LOGS})
    place.put("job/out/notes", b"mine")
    before = json.loads(place.get("job/outhaul.json"))

    assert remove_temp(store, {"job": spec(["out", "odd\n"], ["kept"])}) == ([], {})

    assert place.names("job") == {"kept", "out/notes", "outhaul.json", *LOGS}
    after = json.loads(place.get("job/outhaul.json"))
    removed = {entry["path"] for entry in after["files"] if entry.pop("removed", False)}
    assert (removed, after) == ({"out/a", "out/empty", "odd\n"}, before)
    assert store.verify("job") == []


def test_an_edited_file_is_not_deleted_nor_one_put_in_a_removed_ones_place(store, place):
    deliver(store, "job", {"a": b"1", "b": b"2"})
    place.put("job/a", b"9")

    remarks, _ = remove_temp(store, {"job": spec(["a", "b"])})
    place.put("job/b", b"8")
    remove_temp(store, {"job": spec(["a", "b"])})

    assert [remark.detail for remark in remarks] == [
        "the temp output a has been edited, so it is not removed"
    ]
    assert (place.get("job/a"), place.get("job/b")) == (b"9", b"8")


@only_local
def test_a_result_stands_after_a_failure_at_any_step_and_a_repeat_finishes(store, place, monkeypatch):
    steps = ["put", "sync", "move", "sync", "remove", "remove"]
    for at in range(len(steps) + 1):
        job, calls = f"job/{at}", []
        deliver(store, job, {"a": b"1", "b": b"2", "kept": b"3"})
        with monkeypatch.context() as patch:
            for name in ("put", "sync", "move", "remove"):
                patch.setattr(Folder, name, failing_from(at, calls, getattr(Folder, name)))
            with suppress(SystemExit):
                remove_temp(store, {job: spec(["a", "b"], ["kept"])})
        assert calls == steps[:at]
        assert store.verify(job) == []
        remove_temp(store, {job: spec(["a", "b"], ["kept"])})
        assert place.names(job) == {"kept", "outhaul.json"}


def failing_from(at, calls, method):
    def call(*arguments):
        if len(calls) == at:
            raise SystemExit
        calls.append(method.__name__)
        return method(*arguments)

    return call


@only_local
def test_a_file_that_a_crash_left_behind_is_not_taken_for_the_users(store, place):
    deliver(store, "job", {"a": b"1"})
    place.put("job/outhaul.json", store.manifest("job").without(["a"]))

    deliver(store, "job", {"a": b"2"})

    assert place.names(".outhaul/displaced") == set()
