"""A local job's files reach the results by a hard link, wherever nobody could tell that from a copy."""

import errno
import os
import signal
import struct

import pytest

from outhaul.storage.errors import ChecksumMismatch
from tests.storage.machine import LARGE, Machine, only_local

pytestmark = only_local


class Neighbour(Machine):
    """A machine whose files are on the results' file system."""

    def __init__(self, folder):
        super().__init__()
        self.job = folder / "job"

    def delivery(self, folder, contents):
        for name, content in contents.items():
            (self.job / name).parent.mkdir(parents=True, exist_ok=True)
            mode = 0o777 if name.endswith(".sh") else 0o666
            with open(os.open(self.job / name, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(content)
        return super().delivery(folder, contents)

    def path_of(self, file):
        return str(self.job / file.file.path)


@pytest.fixture
def machine(tmp_path):
    return Neighbour(tmp_path)


def test_files_are_linked_and_outlive_the_jobs_folder(store, place, machine):
    contents = {"small": b"1", "deep/er/large": LARGE, "run.sh": b"#!"}
    delivery = machine.delivery("job", contents)
    os.utime(machine.job / "small", (0, 0))
    machine.disk.clear()
    assert machine.deliver(store, delivery) == [None]
    for name in contents:
        assert (place.path / "job" / name).samefile(machine.job / name)
        (machine.job / name).unlink()
    assert {name: place.get(f"job/{name}") for name in contents} == contents
    assert (place.path / "job/small").stat().st_mtime > 0
    store.close()
    assert place.names() == {f"job/{name}" for name in (*contents, "outhaul.json")}


def test_a_file_that_changed_after_its_job_ended_is_not_published(store, place, machine):
    delivery = machine.delivery("job", {"out": b"right"})
    (machine.job / "out").write_bytes(b"wrong")
    machine.disk[1, "out"] = b"wrong"
    assert [type(error) for error in machine.deliver(store, delivery)] == [ChecksumMismatch]
    assert place.names() == set()


def linked_from_elsewhere(job, elsewhere):
    os.link(job / "inner/out", elsewhere)


def behind(name):
    def move(job, elsewhere):
        (job / name).rename(elsewhere)
        (job / name).symlink_to(elsewhere)

    return move


@pytest.mark.parametrize(
    "change",
    [
        linked_from_elsewhere,
        behind("inner/out"),
        behind("inner"),
        behind(""),
        lambda job, _: (job / "inner/out").chmod(0o400),
        lambda job, _: os.setxattr(job / "inner/out", "user.note", b"private"),
    ],
    ids=["hard link", "link", "linked folder", "linked job folder", "mode", "attribute"],
)
def test_a_file_that_is_shared_or_unlike_a_copy_is_copied(store, place, machine, tmp_path, change):
    delivery = machine.delivery("job", {"inner/out": b"data"})
    change(machine.job, tmp_path / "the user's")
    assert machine.deliver(store, delivery) == [None]
    assert place.get("job/inner/out") == b"data"
    assert not (place.path / "job/inner/out").samefile(machine.job / "inner/out")


def test_a_file_that_some_process_can_still_write_is_copied(store, place, machine):
    delivery = machine.delivery("job", {"out": b"data"})
    with (machine.job / "out").open("ab") as still_open:
        assert machine.deliver(store, delivery) == [None]
        still_open.write(b" and more")
    assert place.get("job/out") == b"data"


def test_a_process_that_opens_a_file_while_it_is_checked_does_not_end_the_controller(
    store, machine, monkeypatch
):
    def open_for_writing(descriptor):
        with pytest.raises(BlockingIOError):
            os.open(machine.job / "out", os.O_WRONLY | os.O_NONBLOCK)

    delivery, heard = machine.delivery("job", {"out": b"data"}), []
    monkeypatch.setattr(os, "utime", open_for_writing)
    before = signal.signal(signal.SIGIO, lambda *_: heard.append("a signal that kills by default"))
    try:
        assert (machine.deliver(store, delivery), heard) == ([None], [])
    finally:
        signal.signal(signal.SIGIO, before)


def test_results_that_cannot_list_attributes_are_asked_only_once(store, place, machine, monkeypatch):
    asked = []

    def refuse(descriptor):
        if os.fstat(descriptor).st_size:
            return []
        asked.append(descriptor)
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    monkeypatch.setattr(os, "listxattr", refuse)
    assert machine.deliver(store, machine.delivery("job", {"a": b"1", "b": b"2"})) == [None]
    assert (len(asked), store.verify("job")) == (1, [])


def test_results_get_the_access_list_of_their_folder(store, place, machine):
    owner, user, group, mask, others, nobody = 1, 2, 4, 16, 32, 0xFFFFFFFF
    entries = [
        (owner, 7, nobody),
        (user, 4, os.getuid()),
        (group, 5, nobody),
        (mask, 5, nobody),
        (others, 5, nobody),
    ]
    place.path.mkdir()
    packed = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(place.path, "system.posix_acl_default", packed)
    assert machine.deliver(store, machine.delivery("job", {"out": b"data"})) == [None]
    assert "system.posix_acl_access" in os.listxattr(place.path / "job/out")


def test_a_delivery_that_is_repeated_after_a_crash_gives_the_same_result(open_store, place, machine):
    delivery = machine.delivery("job", {"out": b"data"})
    for store in (open_store(), open_store()):
        assert machine.deliver(store, delivery) == [None]
        assert store.verify("job") == []
    assert (machine.job / "out").read_bytes() == b"data"
