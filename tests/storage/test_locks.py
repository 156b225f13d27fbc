import errno
import fcntl
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from outhaul.errors import NewerFormat
from outhaul.storage import locks
from outhaul.storage.destinations.objects import ObjectStore
from outhaul.storage.errors import DestinationError
from tests.storage.machine import LOGS, deliver, only_local, only_s3, without_s3
from tests.testbed.processes import eventually

LEASE = ".outhaul/locks/step-fit/1"


def edit_lease(place, **changes):
    place.put(LEASE, json.dumps({**json.loads(place.get(LEASE)), **changes}).encode())


@pytest.mark.parametrize("home", ["home", "another home"])
def test_a_step_has_one_holder_until_it_closes(open_store, home):
    first, second, third = open_store("first"), open_store("second", home), open_store("third", home)
    assert first.try_lock(["fit"]) is None
    assert first.try_lock(["fit", "score"]) is None
    assert second.try_lock(["best", "fit"]).startswith("run first (process ")
    assert third.try_lock(["best"]) is None
    first.close()
    assert second.try_lock(["fit", "score"]) is None


HOLDER = """
import os, subprocess, sys
import tests.storage.conftest
from outhaul.home import Home
from outhaul.storage.results import ResultStore

store = ResultStore(sys.argv[1], Home(sys.argv[2]), "doomed")
assert store.try_lock(["fit"]) is None
subprocess.Popen(["cat"], close_fds=False)
if os.fork() == 0:
    print("locked", flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
@without_s3
def test_the_lock_of_a_killed_holder_is_free_at_once_though_its_children_live(
    store, place, tmp_path, pytestconfig
):
    command = [sys.executable, "-c", HOLDER, place.url, tmp_path / "home"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath
    ) as holder:
        assert holder.stdout.readline() == b"locked\n"
        assert "run doomed" in store.try_lock(["fit"])
        holder.kill()
        holder.wait()
        assert store.try_lock(["fit"]) is None


@only_s3
def test_a_holder_whose_lease_was_taken_over_delivers_nothing(open_store, place):
    first, second = open_store("first"), open_store("second", "another home")
    first.try_lock(["fit"])
    edit_lease(place, expires=time.time() - 1)
    assert second.try_lock(["fit"]) is None
    with pytest.raises(DestinationError, match="lost its lock"):
        deliver(first, "fit/1", LOGS)
    first.close()
    deliver(second, "fit/2", LOGS)
    assert {name.split("/")[0] for name in place.names("fit")} == {"2"}


@only_s3
def test_a_lapsed_lease_is_renewed_unless_another_is_taking_it(store, place, monkeypatch):
    store.try_lock(["fit"])
    edit_lease(place, expires=0)
    monkeypatch.setattr(locks, "TRUST_SECONDS", -1)
    deliver(store, "fit/1", LOGS)
    assert json.loads(place.get(LEASE))["expires"] > time.time()
    place.put(
        ".outhaul/locks/step-fit/2", json.dumps({"home": "other", "expires": time.time() + 999}).encode()
    )
    with pytest.raises(DestinationError, match="lost its lock"):
        deliver(store, "fit/2", LOGS)


@only_s3
def test_a_lease_is_refreshed_in_the_background_and_removed_at_the_end(store, place, monkeypatch):
    monkeypatch.setattr(locks, "REFRESH_SECONDS", 0.02)
    store.try_lock(["fit"])
    first = place.get(LEASE)
    eventually(lambda: place.get(LEASE) != first)
    store.close()
    assert place.names() == set()


@only_s3
def test_of_several_homes_that_ask_at_once_one_gets_the_lease(open_store):
    stores = [open_store(f"run-{number}", f"home-{number}") for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda store: store.try_lock(["fit"]), stores)).count(None) == 1


@only_s3
def test_a_taker_gives_way_to_a_holder_that_wakes_up(open_store, place, monkeypatch):
    open_store("first").try_lock(["fit"])
    edit_lease(place, expires=0)
    create = ObjectStore.create

    def wake_and_create(*arguments):
        edit_lease(place, expires=time.time() + 999)
        create(*arguments)

    monkeypatch.setattr(ObjectStore, "create", wake_and_create)
    assert "run first" in open_store("second", "another home").try_lock(["fit"])
    assert place.names() == {LEASE}


@only_s3
def test_a_lease_of_a_newer_format_is_refused(store, place):
    place.put(LEASE, b'{"format": 2}')
    with pytest.raises(NewerFormat):
        store.try_lock(["fit"])


@only_local
def test_on_a_file_system_without_flock_the_home_keeps_its_runs_apart(open_store, place, monkeypatch):
    flock = fcntl.flock

    def only_in_the_home(descriptor, operation):
        if any(path.stat().st_ino == os.fstat(descriptor).st_ino for path in place.path.rglob("*")):
            raise OSError(errno.ENOSYS, "not implemented")
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", only_in_the_home)
    assert open_store("first").try_lock(["fit"]) is None
    assert "run first" in open_store("second").try_lock(["fit"])
