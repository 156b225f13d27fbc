"""The truth: the clock, the cloud and the results. It knows nothing of what the core believes."""

import heapq
from collections import Counter

from tests.simulation.allocation import Allocation
from tests.simulation.host import Host
from tests.simulation.jobs import ListedJobs, MadeJobs
from tests.simulation.made_files import MadeFiles
from tests.simulation.promises import Promises
from tests.simulation.temp import ListedFiles

MOST_LOST_MESSAGES = 1000
MOST_CRASHES = 4
MOST_SLEEPS = 3


class World:
    def __init__(self, random, scenario, folder, verbose=False):
        self.random = random
        self.scenario = scenario
        self.verbose = verbose
        self.now = 0.0
        self.controller = None
        self.hosts = {}
        self.folder = folder
        """The real folder that results go to."""
        self.results = dict.fromkeys(self.scenario.reusable, "earlier run")
        """For each job, the attempt whose files are in its folder."""
        self.task_cache = {}
        self.destination_full = False
        self.seen = Counter()
        self.jobs = MadeJobs(self) if scenario.pipeline else ListedJobs(scenario)
        self.files = MadeFiles(self) if scenario.pipeline else ListedFiles(self)
        self.promises = Promises(self)
        self._chances = dict(self.scenario.chances)
        self._crashes = 0
        self._agenda = []
        self._planned = 0
        self._failure = None

    def later(self, delay, action, *arguments):
        self.at(self.now + delay, action, *arguments)

    def at(self, moment, action, *arguments):
        self._planned += 1
        heapq.heappush(self._agenda, (moment, self._planned, action, arguments))

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._agenda)
        action(*arguments)
        if self._failure:
            raise self._failure

    def fail(self, error):
        """End the history with this error, whoever catches it first."""
        self._failure = self._failure or error

    def up_to(self, seconds):
        return self.random.random() * seconds

    def log(self, *words):
        if self.verbose:
            print(f"{self.now:9.3f}", *words)

    def strikes(self, fault):
        """Whether this fault happens now."""
        chance = self._chances.get(fault)
        if not chance or self.random.random() >= chance:
            return False
        if fault.startswith("crash"):
            self._crashes += 1
            if self._crashes > MOST_CRASHES:
                return False
        if fault.startswith("sleep") and self.seen[fault] >= MOST_SLEEPS:
            return False
        # A link that never gets through a whole retelling would keep a controller from hearing any end.
        if fault == "lost messages" and self.seen[fault] >= MOST_LOST_MESSAGES:
            return False
        self.witness(fault)
        return True

    def witness(self, happening):
        self.seen[happening] += 1
        self.log("*", happening)

    def create(self, name, offer):
        self.promises.before_create(name)
        self.hosts[name] = host = (Allocation if offer.walltime else Host)(self, name, offer)
        self.promises.put_to_work(host)
        return host

    def disturb(self):
        """Let the faults that need no call from the controller have their chance."""
        for host in self.hosts.values():
            if host.power != "on":
                continue
            if not host.offer.static and self.strikes("preemption"):
                self.later(self.up_to(4), host.preempt)
            if self.strikes("reboot"):
                self.later(self.up_to(4), host.reboot)
            if self.strikes("outage"):
                host.cut_off(self.up_to(25))
            if self.strikes("lasting silence"):
                host.cut_off(float("inf"))
        if not self.destination_full and self.strikes("full destination"):
            self.destination_full = True

    def heal(self):
        self.log("* every fault is mended")
        self._chances.clear()
        self.destination_full = False
        for host in self.hosts.values():
            host.back_at = 0.0
