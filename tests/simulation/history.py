"""One history: a user who starts a run, meddles with it, and sees it through."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from outhaul.home import Home
from outhaul.ledger.database import Ledger
from outhaul.ledger.handle import ENDED
from tests.simulation.controller import Controller, connected_to
from tests.simulation.recording import record
from tests.simulation.world import World

LONGEST_CONTROLLER = 6000.0
MOST_STEPS = 500_000
RESUMES_AFTER_HEALING = 2
"""The first may still meet the effects of a fault, such as a machine that has been preempted unseen."""
_REQUESTS = ("pause", "pause", "pause", "resume", "resume", "cancel", "down", "down --discard")


@contextmanager
def scratch_ledger():
    """A real ledger that does not wait for a disk. A simulated crash leaves the kernel running."""
    memory = Path("/dev/shm")
    with (
        TemporaryDirectory(dir=memory if memory.is_dir() else None) as folder,
        Ledger(Home(folder)) as ledger,
    ):
        for pragma in ("synchronous = OFF", "journal_mode = MEMORY", "locking_mode = EXCLUSIVE"):
            ledger.rows(f"PRAGMA {pragma}")
        yield ledger


class User:
    def __init__(self, world, handle):
        self.world, self.handle = world, handle
        self.outcome = None
        self._requests = world.scenario.requests
        self._patience = world.random.randint(1, 3)
        self._resumes = 0
        self._start()
        self._plan_request()

    def _start(self, only=None):
        self.world.controller = Controller(self.world, self.handle, self._on_exit, only)

    def _plan_request(self):
        if self._requests:
            world = self.world
            world.later(
                world.up_to(world.random.choice((0.3, 4, 2 * world.scenario.fault_gap + 4))), self._request
            )

    def _request(self):
        if not self._requests:
            return
        self._requests -= 1
        self._plan_request()
        world, only = self.world, None
        request = world.random.choice(_REQUESTS)
        if request.startswith("down"):
            standing = self.handle.ledger.rows("SELECT id FROM machines WHERE closed IS NULL ORDER BY rowid")
            if not standing:
                return
            (only,) = world.random.choice(standing)
            self.handle.request("down", machine=only, discard=request != "down")
        else:
            count = len(world.scenario.jobs)
            some = sorted(world.random.sample(range(count), world.random.randint(1, min(count, 3))))
            self.handle.request(request, jobs=None if world.random.random() < 0.4 else some)
        world.witness(request)
        if not world.controller and (only or world.random.random() < 0.7):
            self._start(only)

    def _on_exit(self, outcome):
        self.world.controller = None
        self.world.seen[f"controller left the run {outcome or 'by dying'}"] += 1
        if outcome in ENDED:
            self.outcome = outcome
            return
        self._patience -= outcome is not None
        self.world.later(self.world.up_to(10), self._resume)

    def _resume(self):
        if self.world.controller:
            return
        budget = None
        if self._patience <= 0:
            self._requests = 0
            self._resumes += 1
            assert self._resumes <= RESUMES_AFTER_HEALING, "with every fault mended, the run does not end"
            self.world.heal()
            budget = self.world.promises.budget and 1e9
        self.handle.request("resume", jobs=None, budget=budget)
        self._start()


def play(ledger, seed, verbose=False, temp=False):
    """Play one history to its end, and count what happened in it. Raises if a promise is broken."""
    world = World(seed, ledger.home.path / "results", verbose, temp)
    world.log(world.scenario)
    world.seen[f"target: {world.scenario.target}"] += 1
    with connected_to(world):
        world.promises.handle = handle = record(ledger, world.scenario, world.folder)
        user = User(world, handle)
        for _ in range(MOST_STEPS):
            world.step()
            if user.outcome:
                return world.seen
            if world.controller and world.controller.process.clock.awake > LONGEST_CONTROLLER:
                break
    raise AssertionError("a controller reaches no outcome")
