import asyncio
import json
import os
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest

from outhaul.errors import BadInput
from outhaul.home import Home
from outhaul.records import File
from outhaul.storage import fetching, remote
from outhaul.storage.errors import ChecksumMismatch, DestinationError, UnsafeResult
from outhaul.storage.results import Delivery, ResultStore
from outhaul.storage.sources import read_source
from tests.storage.machine import LARGE, LOGS, Machine, deliver, only_local, only_s3, sha256

both_sizes = pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])


def as_inputs(store, folder):
    sources = store.sources(folder, store.manifest(folder), prefix="", logs=True, with_manifest=False)
    return {source.name: source for source in sources}


def test_a_result_arrives_with_its_manifest_and_nothing_else(store, place):
    deliver(store, "fit/seed=1", {"model.json": b"{}", "deep/er/big": LARGE, **LOGS})
    store.close()
    names = {"model.json", "deep/er/big", "outhaul.json", *LOGS}
    assert place.names() == {f"fit/seed=1/{name}" for name in names}
    assert place.get("fit/seed=1/deep/er/big") == LARGE
    assert json.loads(place.get("fit/seed=1/outhaul.json"))["job"] == "fit/seed=1"
    assert (store.has("fit"), store.has("fi")) == (True, False)
    assert b"".join(store.read("fit/seed=1", "deep/er/big", 300)) == LARGE[300:]


def test_execute_bits_and_empty_folders_survive(store, place):
    """Object stores have neither, and both used to vanish on the way through one."""
    deliver(store, "job", {"run.sh": b"#!", "data": b"1", "empty/inner": None})
    inputs = as_inputs(store, "job")
    assert [inputs[name].executable for name in ("run.sh", "data")] == [True, False]
    assert inputs["empty/inner"].key == ""
    assert store.has("job/empty/inner")
    if place.url.startswith("/"):
        assert [os.access(place.path / "job" / name, os.X_OK) for name in ("run.sh", "data")] == [True, False]


def test_any_legal_name_is_carried_literally(store, place):
    """Spaces and brackets were read as globs, so files were missed or others taken in their place."""
    plain = ["a b", "[ab]", "a", "*", "q?x=1#y", "50%20", "a::b", "é/日本", "-n", "back\\slash"]
    awkward = ["line\nbreak", "a?versionId=1", os.fsdecode(b"caf\xe9")]
    contents = {name: os.fsencode(name) for name in plain + awkward}
    deliver(store, "s/x=%2F[1]", contents)
    assert place.names("s/x=%2F[1]") >= set(plain)
    inputs = as_inputs(store, "s/x=%2F[1]")
    assert {name: b"".join(read_source(source)) for name, source in inputs.items()} == contents
    deliver(store, "s/x=%2F[1]", {"a": b"kept"})
    assert place.names("s/x=%2F[1]") == {"a", "outhaul.json"}


@both_sizes
def test_one_flipped_byte_is_caught_and_spoils_only_its_own_result(store, place, content):
    """A file arrived at the right length with the wrong bytes, and was accepted."""
    deliver(store, "bad", {"out": b"older"})
    machine = Machine()
    bad, good = (machine.delivery(name, {"out": content}) for name in ("bad", "good"))
    machine.disk[bad.attempt, "out"] = content[:-1] + b"?"
    first, second = machine.deliver(store, bad, good)
    assert (type(first), second) == (ChecksumMismatch, None)
    assert place.names() == {"bad/out", "bad/outhaul.json", "good/out", "good/outhaul.json"}
    assert place.get("bad/out") == b"older"


@only_local
@both_sizes
@pytest.mark.parametrize(("extra", "expected"), [(-1, ChecksumMismatch), (1, UnsafeResult)])
def test_a_file_of_another_length_than_declared_is_refused(store, place, content, extra, expected):
    machine = Machine()
    delivery = machine.delivery("job", {"out": content})
    machine.disk[1, "out"] = (content + b"!")[: len(content) + extra]
    assert isinstance(machine.deliver(store, delivery)[0], expected)
    assert place.names() == set()


@only_local
def test_an_endless_stream_is_cut_off(store):
    class Endless(Machine):
        sent = 0

        async def stream(self, file):
            while self.sent < 100:
                self.sent += 1
                yield LARGE

    machine = Endless()
    assert isinstance(machine.deliver(store, machine.delivery("job", {"out": LARGE}))[0], UnsafeResult)
    assert machine.sent == 2


@only_local
@both_sizes
def test_an_error_of_the_fetcher_comes_back_as_it_is(store, place, content):
    machine = Machine()
    deliveries = [machine.delivery(name, {"out": content}) for name in "ab"]
    machine.disk[1, "out"] = error = ConnectionResetError("the line dropped")
    assert machine.deliver(store, *deliveries) == [error, None]
    assert place.names() == {"b/out", "b/outhaul.json"}


@only_local
def test_a_failed_batch_fails_only_the_results_that_were_in_it(store):
    error = OSError("the site is closed")

    class Closed(Machine):
        async def read(self, files):
            raise error

    machine = Closed()
    assert machine.deliver(store, machine.delivery("a", {"out": b"1"}), machine.delivery("b", LOGS)) == [
        error,
        None,
    ]


@only_local
@pytest.mark.parametrize(
    "paths",
    [
        *(
            ["../out"],
            ["a/../../out"],
            ["/out"],
            [""],
            ["."],
            ["./a"],
            ["a//b"],
            ["a/"],
            ["a\0b"],
            ["\ud800"],
        ),
        *([7], ["outhaul.json"], ["outhaul.json/a"], ["a", "a"], ["a", "a/b/c"], ["a/b", "a"]),
    ],
    ids=ascii,
)
def test_an_unsafe_path_is_refused_before_anything_is_fetched(store, tmp_path, paths):
    machine = Machine()
    delivery = Delivery("job", 1, 0, [File(path, 1, sha256(b"x")) for path in paths], {})
    assert isinstance(machine.deliver(store, delivery)[0], UnsafeResult)
    assert (machine.reads, list(tmp_path.iterdir())) == ([], [])


@only_local
@pytest.mark.parametrize(
    "file", [File("a", -1, sha256(b"")), File("a", 1, ""), File("a", 1, '", "x": "'), File("a", "1", "")]
)
def test_a_senseless_size_or_hash_is_refused(store, file):
    assert isinstance(Machine().deliver(store, Delivery("job", 1, 0, [file], {}))[0], UnsafeResult)


@only_local
def test_an_empty_file_must_have_the_hash_of_nothing(store):
    delivery = Delivery("job", 1, 0, [File("a", 0, sha256(b"x"))], {})
    assert isinstance(Machine().deliver(store, delivery)[0], ChecksumMismatch)


@only_local
@pytest.mark.parametrize("folder", ["", "../job", ".outhaul/locks"])
def test_a_folder_outside_the_results_is_refused(store, folder):
    with pytest.raises(UnsafeResult):
        deliver(store, folder, LOGS)


@only_local
@pytest.mark.parametrize("link", ["job", "job/sub"])
def test_nothing_is_written_through_a_link(store, place, tmp_path, link):
    (tmp_path / "outside").mkdir()
    (place.path / link).parent.mkdir(parents=True)
    (place.path / link).symlink_to(tmp_path / "outside")
    with pytest.raises(UnsafeResult, match="is a link"):
        deliver(store, "job", {"sub/out": b"x"})
    assert list((tmp_path / "outside").iterdir()) == []


@only_local
def test_nothing_is_replaced_or_removed_through_a_link(store, place, tmp_path):
    deliver(store, "job", {"out": b"old", "sub/kept": b"old"})
    (place.path / "job/sub").rename(tmp_path / "moved")
    (place.path / "job/sub").symlink_to(tmp_path / "moved")
    (place.path / "job/out").unlink()
    (place.path / "job/out").symlink_to(tmp_path / "moved/kept")
    deliver(store, "job", {"out": b"new"})
    assert ((tmp_path / "moved/kept").read_bytes(), place.get("job/out")) == (b"old", b"new")


@only_local
def test_small_files_come_in_bounded_batches_and_empty_ones_not_at_all(store, monkeypatch):
    monkeypatch.setattr(fetching, "BATCH_BYTES", 100)
    monkeypatch.setattr(fetching, "BATCH_FILES", 4)
    machine = Machine()
    wide = machine.delivery("wide", {f"{number}": b"x" for number in range(9)})
    heavy = [machine.delivery(f"job/{number}", {"out": b"x" * 60, **LOGS}) for number in range(3)]
    assert machine.deliver(store, wide, *heavy) == [None] * 4
    assert [len(batch) for batch in machine.reads] == [4, 4, 2, 1, 1]
    assert [store.verify(delivery.folder) for delivery in (wide, *heavy)] == [[]] * 4


@only_local
def test_a_large_file_arrives_in_constant_memory(store):
    machine = Machine()
    delivery = machine.delivery("job", {"out": bytes(48 << 20)})
    tracemalloc.start()
    try:
        assert machine.deliver(store, delivery) == [None]
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@only_s3
def test_an_upload_in_parts_arrives_whole_or_leaves_no_parts(store, place, monkeypatch):
    monkeypatch.setattr(remote, "BLOCK", 5 << 20)
    content = LARGE * 30
    machine = Machine()
    bad, good = (machine.delivery(name, {"out": content}) for name in ("bad", "good"))
    machine.disk[bad.attempt, "out"] = b"?" + content[1:]
    assert [type(error) for error in machine.deliver(store, bad, good)] == [ChecksumMismatch, type(None)]
    assert store.verify("good") == []
    assert "Uploads" not in place.s3.client.list_multipart_uploads(Bucket=place.url.split("/")[2])


@only_local
def test_deliveries_into_one_folder_take_turns(store, place):
    machine = Machine()
    deliveries = [
        machine.delivery("job", {f"only-{number}": b"x", "out": b"%d" % number}) for number in range(12)
    ]

    async def at_once():
        return await asyncio.gather(*(store.deliver([delivery], machine) for delivery in deliveries))

    assert asyncio.run(at_once()) == [[None]] * 12
    assert (store.verify("job"), len(place.names("job"))) == ([], 3)
    assert machine.deliver(store, *deliveries[:3]) == [None] * 3
    assert place.get("job/out") == b"2"


@only_local
def test_a_cancelled_delivery_leaves_nothing(store, place):
    class Stalled(Machine):
        async def stream(self, file):
            yield bytes(file.file.size - 1)
            await asyncio.Event().wait()

    async def cancel():
        machine = Stalled()
        task = asyncio.create_task(store.deliver([machine.delivery("job", {"out": LARGE * 20})], machine))
        while not place.names():
            await asyncio.sleep(0.005)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert place.names() == set()


FILL = """
import os, sys
from outhaul.home import Home
from outhaul.storage.results import ResultStore
from tests.storage.machine import Machine, deliver

store = ResultStore(sys.argv[1], Home(sys.argv[2]), "run")
deliver(store, "big", {"out": b"older"})
machine = Machine()
deliveries = [machine.delivery("big", {"out": bytes(3 << 20)}), machine.delivery("small", {"out": b"1"})]
print(*map(repr, machine.deliver(store, *deliveries)), sep="\\n")
staged = os.listdir(sys.argv[1] + "/.outhaul/staging/run")
print(b"".join(store.read("big", "out")), store.verify("big"), staged)
"""


def test_a_full_disk_is_named_and_cuts_no_result_short(tmp_path):
    """Outputs were truncated by a full destination while the run reported success."""
    disk = tmp_path / "disk"
    disk.mkdir()
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', disk]
    mountable = sys.platform == "linux" and subprocess.run([*small, "true"]).returncode == 0
    limited = ["sh", "-c", 'ulimit -f 1024 && exec "$@"', "sh"]
    command = [*(small if mountable else limited), sys.executable, "-c", FILL, disk, tmp_path / "home"]
    big, small, after = subprocess.check_output(
        command, text=True, cwd=Path(__file__).parents[2]
    ).splitlines()
    reason = "the disk is full" if mountable else "File too large"
    assert big.startswith(f"DestinationError('cannot write {disk}/big: {reason}")
    assert (small, after) == ("None", "b'older' [] []")


def test_checking_a_destination_leaves_nothing(store, place, tmp_path):
    store.check_writable()
    assert (place.names(), list(tmp_path.iterdir())) == (set(), [])


def test_a_file_in_the_place_of_the_results_is_bad_input(tmp_path):
    (tmp_path / "taken").touch()
    store = ResultStore(f"file://{tmp_path}/taken/results", Home(tmp_path), "run")
    with pytest.raises(BadInput, match=r"taken/results: cannot write results here: Not a directory\nChoose"):
        store.check_writable()


@pytest.mark.slow
def test_a_missing_bucket_is_named_and_not_made(s3, tmp_path):
    store = ResultStore("s3://absent/results", Home(tmp_path), "run")
    with pytest.raises(BadInput, match="bucket does not exist"):
        store.check_writable()
    with pytest.raises(DestinationError, match=r"s3://absent/results/job: .*bucket does not exist"):
        deliver(store, "job", LOGS)
    assert "absent" not in [bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]]


def test_an_unknown_protocol_is_bad_input_without_the_password(tmp_path):
    with pytest.raises(BadInput, match=r"^nonesuch://host/results: cannot use this URL"):
        ResultStore("nonesuch://me:hunter2@host/results", Home(tmp_path), "run")


def test_local_results_import_no_heavy_library(tmp_path):
    script = f"""
import sys
from outhaul.home import Home
from outhaul.storage import inputs, plugins, results
store = results.ResultStore({str(tmp_path)!r}, Home({str(tmp_path)!r}), "run")
store.try_lock(["step"]), store.manifest("a"), store.write_index([], bool), store.close()
print(sorted({{"fsspec", "pydantic", "outhaul.backends", "outhaul.core"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("place", ["shelf"], indirect=True)
def test_a_store_with_one_connection_gets_one_call_at_a_time(store, monkeypatch):
    under_way, most = [], []

    def info(*_):
        under_way.append(1)
        time.sleep(0.005)
        most.append(len(under_way))
        under_way.pop()
        return {"type": "directory"}

    monkeypatch.setattr(fsspec.get_filesystem_class("shelf"), "info", info)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(store.has, "abcdefgh"))
    assert max(most) == 1
