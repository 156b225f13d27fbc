import errno
import itertools
import json
import os
import shutil

import pytest

from outhaul.errors import NewerFormat
from outhaul.storage.destinations import folder as local
from outhaul.storage.destinations.objects import ObjectStore
from outhaul.storage.errors import DestinationError, UnsafeResult
from tests.storage.machine import LOGS, Machine, deliver, only_local, without_s3

OLD = {"out": b"old", "gone/file": b"old", "turns": b"a file"}
NEW = {"out": b"new", "turns/folder": b"new"}


def displaced(place):
    return sorted(place.get(f".outhaul/displaced/{name}") for name in place.names(".outhaul/displaced"))


def test_a_new_result_replaces_only_what_the_old_manifest_listed(store, place):
    deliver(store, "fit", {**OLD, "was/folder": b"old", "empty": None})
    deliver(store, "fit/seed=1", {"out": b"nested"})
    place.put("fit/notes.txt", b"mine")
    place.put("fit/gone/plot.png", b"mine")
    deliver(store, "fit", {**NEW, "was": b"a file now"})
    others = {"notes.txt", "gone/plot.png", "seed=1/out", "seed=1/outhaul.json"}
    assert place.names("fit") == {*NEW, "was", "outhaul.json", *others}
    assert (store.verify("fit"), store.verify("fit/seed=1"), displaced(place)) == ([], [], [])
    assert not store.has("fit/empty")


def test_files_of_the_user_that_are_in_the_way_are_set_aside(store, place):
    for number, name in enumerate(["out", "turns", "outhaul.json", "file/inner"]):
        place.put(f"job/{name}", b"mine %d" % number)
    deliver(store, "job", {**NEW, "file": b"new"})
    assert store.verify("job") == []
    assert displaced(place) == [b"mine 0", b"mine 1", b"mine 2", b"mine 3"]


@only_local
def test_a_file_of_the_user_is_not_ours_for_having_the_name_of_our_folder(store, place):
    deliver(store, "job", {"plots": None})
    (place.path / "job/plots").rmdir()
    place.put("job/plots", b"mine")
    deliver(store, "job", LOGS)
    assert place.get("job/plots") == b"mine"


@without_s3
@pytest.mark.parametrize("name", ["seed=1", "seed=1/out", "seed=1/other"])
def test_a_job_cannot_change_a_result_nested_in_its_folder(store, name):
    deliver(store, "fit/seed=1", {"out": b"nested"})
    with pytest.raises(UnsafeResult, match="another result"):
        deliver(store, "fit", {name: b"x"})
    assert store.verify("fit/seed=1") == []


@only_local
def test_a_job_may_have_copies_of_manifests_among_its_outputs(store):
    for content in (b"1", b"2"):
        deliver(store, "job", {"copy/outhaul.json": content})
    assert store.verify("job") == []


@only_local
def test_a_damaged_manifest_cannot_have_files_elsewhere_removed(store, place):
    place.put("precious", b"mine")
    files = [{"path": "../precious", "size": 4, "sha256": "0" * 64}]
    place.put("job/outhaul.json", json.dumps({"format": 1, "files": files}).encode())
    assert store.manifest("job") is None
    deliver(store, "job", LOGS)
    assert place.get("precious") == b"mine"


@without_s3
def test_a_result_of_a_newer_format_is_refused_and_left_alone(store, place):
    place.put("job/outhaul.json", b'{"format": 2}')
    place.put("job/out", b"later")
    for call in (
        lambda: deliver(store, "job", NEW),
        lambda: store.discard("job"),
        lambda: store.manifest("job"),
        lambda: store.verify("job"),
        lambda: store.examine("job"),
    ):
        with pytest.raises(NewerFormat, match=r"job/outhaul\.json: this has format 2"):
            call()
    assert (place.names(), place.get("job/out")) == ({"job/out", "job/outhaul.json"}, b"later")


class Crash:
    """Lets some changes to the destination through and then none, not even those that would clean up."""

    def __init__(self, patch, place, allowed):
        self.allowed = allowed
        kind = local.Folder if place.url.startswith("/") else ObjectStore
        names = ["put", "move", "remove", "clear", "make_folder"]
        for name in [*names, "prune", "sync"] if kind.local else names:
            patch.setattr(kind, name, self.guard(getattr(kind, name)))

    def guard(self, method):
        def guarded(*arguments):
            self.allowed -= 1
            if self.allowed < 0:
                raise OSError("crashed")
            return method(*arguments)

        return guarded


@pytest.mark.parametrize("older", [{"out": b"old", "gone": b"old"}, None], ids=["replacing", "new"])
def test_a_crash_at_any_point_leaves_a_whole_result_or_none_and_a_repeat_completes_it(store, place, older):
    for point in itertools.count():
        folder = f"job-{point}"
        if older:
            deliver(store, folder, older)
            place.put(f"{folder}/notes", b"mine")
        machine = Machine()
        with pytest.MonkeyPatch.context() as patch:
            crash = Crash(patch, place, point)
            [error] = machine.deliver(store, machine.delivery(folder, {"out": b"new", "extra": b"x"}, "two"))
        assert store.verify(folder) in ([], ["outhaul.json is missing"])
        assert error or store.manifest(folder).fingerprint == "two"
        # The repeat is another attempt, which wrote other files.
        deliver(store, folder, {"out": b"newer"})
        assert place.names(folder) == {"out", "outhaul.json", *(["notes"] if older else [])}
        if crash.allowed >= 0:
            break
    assert point >= 4
    assert displaced(place) == []


@without_s3
def test_discarding_removes_a_checkpoint_and_its_empty_parents_only(store, place):
    deliver(store, ".checkpoints/run/fit/a/1", {"state/bin": b"1", "empty": None, **LOGS})
    deliver(store, ".checkpoints/run/other/1", {"state": b"1"})
    place.put(".checkpoints/run/other/1/notes", b"mine")
    for folder in ("fit/a/1", "other/1", "never/there"):
        store.discard(f".checkpoints/run/{folder}")
    assert place.names() == {".checkpoints/run/other/1/notes"}
    assert not store.has(".checkpoints/run/fit")


@only_local
def test_a_discard_cut_short_is_finished_by_the_next(store, place):
    for point in range(7):
        deliver(store, "state", {"a": b"1", "b": b"2"})
        with pytest.MonkeyPatch.context() as patch:
            Crash(patch, place, point)
            with pytest.raises(DestinationError):
                store.discard("state")
        store.discard("state")
        assert not store.has("state")


@only_local
def test_files_are_flushed_before_they_are_published_and_their_folder_after(store, place, monkeypatch):
    flushed = {}
    monkeypatch.setattr(
        os, "fsync", lambda file: flushed.setdefault(os.fstat(file).st_ino, store.has("s/job"))
    )
    deliver(store, "s/job", {"sub/out": b"1"})
    names = ["s/job/sub/out", "s/job/sub", "s/job/outhaul.json", "s/job", "s", ""]
    assert [flushed[(place.path / name).stat().st_ino] for name in names] == [False] * 4 + [True] * 2


@only_local
def test_a_large_harvest_is_flushed_twice_in_all(store, monkeypatch):
    published = []
    monkeypatch.setattr(local, "_find_syncfs", lambda: lambda _: published.append(store.has("s/99")))
    monkeypatch.setattr(os, "fsync", lambda _: published.append("one file"))
    machine = Machine()
    assert not any(machine.deliver(store, *(machine.delivery(f"s/{n}", {"out": b"1"}) for n in range(100))))
    assert published == [False, True]


@only_local
def test_a_large_harvest_replaces_every_older_result(store, place):
    machine = Machine()
    for contents in (OLD, NEW):
        assert not any(machine.deliver(store, *(machine.delivery(f"s/{n}", contents) for n in range(21))))
    assert place.names() == {f"s/{n}/{name}" for n in range(21) for name in (*NEW, "outhaul.json")}
    assert {place.get(f"s/{n}/out") for n in range(21)} == {b"new"}


@only_local
def test_a_flush_that_fails_publishes_nothing(store, place, monkeypatch):
    def refuse(_):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(DestinationError, match="the disk is full"):
        deliver(store, "job", NEW)
    assert place.names() == set()


@without_s3
def test_only_the_controller_of_a_run_clears_its_staging(open_store, place):
    staged = {".outhaul/staging/run-1/7/out", ".outhaul/staging/run-2/7/out"}
    for name in staged:
        place.put(name, b"half")
    onlooker = open_store("run-1")
    onlooker.verify("job")
    onlooker.close()
    assert place.names() == staged
    assert open_store("run-1").try_lock([]) is None
    assert place.names() == {".outhaul/staging/run-2/7/out"}


@only_local
def test_a_store_that_closed_during_a_fetch_publishes_nothing(store, place):
    class Slow(Machine):
        async def read(self, files):
            store.close()
            return await super().read(files)

    machine = Slow()
    assert isinstance(machine.deliver(store, machine.delivery("job", NEW))[0], DestinationError)
    assert place.names() == set()


@only_local
def test_results_that_were_removed_in_mid_run_are_locked_again(open_store, place):
    first = open_store("first")
    first.try_lock(["fit"])
    shutil.rmtree(place.path)
    deliver(first, "fit/1", NEW)
    second = open_store("second")
    assert "run first" in second.try_lock(["fit"])
    shutil.rmtree(place.path)
    assert second.try_lock(["fit"]) is None
    with pytest.raises(DestinationError, match=r"run second .* has taken over"):
        deliver(first, "fit/2", NEW)
