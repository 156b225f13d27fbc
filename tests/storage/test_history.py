"""Replaced results, in every kind of place."""

import pytest

from outhaul.home import Home
from outhaul.records import File
from outhaul.storage.destinations.folder import Folder
from outhaul.storage.results import ResultStore
from tests.storage.machine import LARGE, LOGS, Machine, deliver, only_local


@pytest.fixture
def store(place, tmp_path):
    store = ResultStore(place.url, Home(tmp_path / "home"), "run-1", 1)
    yield store
    store.close()


def test_a_replaced_result_is_kept_whole_and_can_come_back(store, place):
    deliver(store, "fit/1", {"big": LARGE, "deep/small": b"1", "empty": None, **LOGS}, "one")
    deliver(store, "fit/1", {"other": b"2"}, "two")
    [folder] = store.versions("fit/1")
    assert store.verify(folder) == []

    assert store.adopt([(folder, store.manifest(folder), {"job": "fit/1"})]) == [None]

    assert (store.manifest("fit/1").fingerprint, store.verify("fit/1")) == ("one", [])
    assert [store.manifest(folder).fingerprint for folder in store.versions("fit/1")] == ["two"]
    assert [remark.kind for remark in store.take_remarks()] == ["replaced", "replaced", "restored"]


def test_a_result_that_moves_takes_its_history_and_the_users_files_along(store, place):
    for fingerprint in ("one", "two"):
        deliver(store, "fit/a", {"out": fingerprint.encode()}, fingerprint)
    place.put("fit/a/notes", b"mine")

    assert store.adopt([("fit/a", store.manifest("fit/a"), {"job": "fit/b"})]) == [None]

    assert place.names("fit") == {"b/out", "b/notes", "b/outhaul.json"}
    assert (store.folders("fit"), store.verify("fit/b"), store.versions("fit/a")) == (["fit/b"], [], [])
    assert [store.manifest(folder).fingerprint for folder in store.versions("fit/b")] == ["one"]


def test_a_delivery_that_is_made_again_does_not_push_a_result_out_of_the_history(store):
    for fingerprint in ("one", "two", "two"):
        deliver(store, "job", {"out": fingerprint.encode()}, fingerprint)

    assert [store.manifest(folder).fingerprint for folder in store.versions("job")] == ["one"]


def test_by_default_only_a_local_folder_keeps_a_replaced_result_but_any_keeps_an_edit(open_store, place):
    store = open_store()
    deliver(store, "job", {"out": b"1"}, "one")
    place.put("job/out", b"edited")

    deliver(store, "job", {"new": b"2"}, "two")

    assert len(store.versions("job")) == ("://" not in place.url)
    [kept] = [name for name in place.names(".outhaul") if name.endswith("/out")]
    assert place.get(f".outhaul/{kept}") == b"edited"
    assert place.names("job") == {"new", "outhaul.json"}


@only_local
def test_a_disk_without_hard_links_keeps_a_copy(store, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Folder, "link", refuse)
    deliver(store, "job", {"out": b"1"}, "one")
    deliver(store, "job", {"out": b"2"}, "two")

    assert store.verify(store.versions("job")[0]) == []


@only_local
@pytest.mark.parametrize("content", [b"key", LARGE], ids=["small", "large"])
def test_a_file_that_only_its_owner_may_read_stays_so(store, place, content):
    machine = Machine()
    delivery = machine.delivery("job", {"key": content})
    file = File(*delivery.files[0][:3], private=True, time_rank=2)

    assert machine.deliver(store, delivery._replace(files=[file])) == [None]

    assert (place.path / "job/key").stat().st_mode & 0o777 == 0o600
    assert store.manifest("job").files == [file]
