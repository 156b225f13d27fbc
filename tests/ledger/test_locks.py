import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from outhaul.core.model import Needs
from outhaul.ledger.locks import ControllerLock, has_controller
from tests.ledger.runs import write_run

HOLDER = """
import sys
from outhaul.home import Home
from outhaul.ledger.locks import ControllerLock
print(ControllerLock.acquire(Home(sys.argv[1]), sys.argv[2]) is not None, flush=True)
sys.stdin.read()
"""


def test_a_run_has_one_controller_at_a_time(home):
    first = ControllerLock.acquire(home, "run")
    assert ControllerLock.acquire(home, "run") is None
    ControllerLock.acquire(home, "another-run").release()
    first.release()
    ControllerLock.acquire(home, "run").release()


def test_a_killed_controller_frees_its_run_which_then_shows_as_interrupted(home, ledger):
    handle = write_run(ledger, [], [(Needs(), ())])
    command = [sys.executable, "-c", HOLDER, home.path, handle.id]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"True\n"
        assert (handle.state(), ControllerLock.acquire(home, handle.id)) == ("running", None)
        holder.kill()
    assert handle.state() == "interrupted"
    ControllerLock.acquire(home, handle.id).release()


def test_a_command_that_only_looks_never_keeps_a_controller_out(home):
    with ThreadPoolExecutor(2) as threads:
        looks = [threads.submit(has_controller, home, "run") for _ in range(600)]
        for _ in range(200):
            lock = ControllerLock.acquire(home, "run")
            assert lock is not None
            lock.release()
    assert not any(look.exception() for look in looks)
