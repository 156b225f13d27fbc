"""Stands in for the engine's station and collector, and for a site that keeps the back ends' contract."""

from collections import deque

from outhaul.backends import base
from outhaul.core import events
from outhaul.core.records import OCCUPYING
from outhaul.records import Ended
from tests.simulation.host import Host

SILENCE = 10.0
COLLECTION_TRIES = 3


class Station:
    def __init__(self, controller, machine):
        self.controller, self.world, self.machine, self.id = controller, controller.world, machine, machine.id
        self.later, self.post = controller.later, controller.post
        self.retired = self.watching = self.connected = self.stopped = False
        self.heard = 0.0
        self._slept, self._ran_on = controller.slept, True
        self.unsent = {}
        self.ends = {}
        self.snapshots = {}
        self.fetches = 0
        self._inbox, self._outbox = [], deque()
        self._last_word = None
        self.later(self.world.up_to(0.2), self._provision)

    @property
    def host(self):
        return self.world.hosts.get(self.id)

    def _delay(self):
        return self.world.up_to(5 if self.world.strikes("delayed message") else 0.05)

    # Provisioning

    def _provision(self):
        if self.retired:
            return
        world, host, offer = self.world, self.host, self.machine.offer
        adopted = list(self.machine.attempts)
        if not offer.static and (host is None or host.power == "stopped") and world.strikes("no capacity"):
            if host:
                host.powered_itself_off = False
                world.promises.found_silent(host)
            self.post([events.MachineFailed(self.id, "no capacity", True)])
            return
        if host is None:
            assert not adopted, "attempts were sent to a machine that was never made"
            host = world.create(self.id, offer)
        host.switch("on")
        self.controller.may_crash("crash during a cloud call")
        self.later(world.up_to(0.3 if offer.static else 5), self._enter, adopted)

    def _enter(self, adopted, late=False):
        if self.retired:
            return
        host = self.host
        self.restart()
        if self._is_known_gone():
            self.post([events.MachineLost(self.id, "preempted")])
        elif not (host.offer.static or host.epoch or late) and self.world.strikes("lagging listing"):
            self.later(self.world.up_to(15), self._enter, adopted, True)
        elif not host.answers or self.world.strikes("failed provisioning"):
            self.world.promises.found_silent(host)
            self.post([events.MachineFailed(self.id, "cannot connect")])
        else:
            host.greet(self.controller.epoch, adopted)
            host.listener = self._hear
            self.watching = True
            self.post([events.MachineReady(self.id)])
            self._connect()

    def restart(self):
        """Start a VM that powered itself off while the controller slept."""
        if self.host.powered_itself_off and self.host.power == "stopped":
            self.host.switch("on")
            self.connected = self._ran_on = False

    def _is_known_gone(self):
        return self.host.power in ("gone", "destroyed") and not self.world.strikes("lagging listing")

    # The link

    def _connect(self):
        self.connected, self.heard = True, self.controller.awake
        for report in self.host.retell():
            self._hear(report)
        if self._outbox:
            self.later(0.01, self._pass_on)

    def _hear(self, report):
        if not (self.watching and self.connected and self.controller.alive):
            return
        if not self.host.answers or self.world.strikes("lost messages"):
            self.connected = False
            return
        if not self._inbox:
            self.later(self._delay(), self._read_inbox)
        self._inbox.append(report)

    def _read_inbox(self):
        reports, self._inbox = self._inbox, []
        if self.watching:
            self.post([event for report in reports if (event := self._translate(report)) is not None])
            if self.host.answers and self.world.strikes("repeated messages"):
                self.later(0.01, self._reconnect)

    def _reconnect(self):
        if self.watching and self.host.answers:
            self._connect()

    def _translate(self, report):
        if type(report) is events.MachineBills:
            return report
        attempt = self.machine.attempts.get(report.attempt)
        if attempt is None:
            return None
        if type(report) is base.Ended:
            self.ends.setdefault(attempt.id, report)
            return report
        if type(report) is base.Started:
            return report
        if type(report) is base.Frozen:
            return report
        if attempt.state in OCCUPYING:
            self._fetch_later(attempt, report)
        return None

    def look(self):
        """Notice that the machine is back, silent or gone."""
        if not self.watching:
            return
        self.restart()
        if self.host.answers:
            self.heard = self.controller.awake
            if not self.connected:
                self._connect()
            elif self.controller.slept > self._slept and not self._inbox:
                self.post([events.MachineRejoined(self.id, self.host.nodes * self._ran_on)])
                self._slept, self._ran_on = self.controller.slept, True
            return
        self.connected = False
        if self._is_known_gone():
            self._last_word = events.MachineLost(self.id, "preempted")
        elif self.controller.awake - self.heard > SILENCE:
            self.world.witness("machine found silent")
            self.world.promises.found_silent(self.host)
            self._last_word = events.MachineSilent(self.id, "no answer")
        else:
            return
        self.watching, self.stopped = False, True
        self._say_last_word()

    def _say_last_word(self):
        if self._last_word and not self.fetches:
            self.world.promises.found_silent(self.host)
            self.post([*(Ended(number, "withdrawn") for number in self.unsent), self._last_word])
            self.unsent, self._last_word = {}, None

    def _tell(self, action, *arguments):
        if self.watching and not self.retired:
            if not self._outbox:
                self.later(self._delay(), self._pass_on)
            self._outbox.append((action, arguments))

    def _pass_on(self):
        self.connected &= self.host.answers
        while self._outbox and self.watching and self.connected:
            action, arguments = self._outbox.popleft()
            action(self.host, *arguments)

    # The core's decisions

    def signal(self, number, verb):
        if verb != "thaw" and self.unsent.pop(number, None):
            self.post([Ended(number, "withdrawn")])
        else:
            self._tell(Host.signal, [number], verb)

    def forget(self, number):
        self.unsent.pop(number, None)
        if self.host:
            self._tell(Host.forget, [number])

    def enqueue(self, attempts):
        assert self.watching or self.stopped, "jobs were sent to a machine that is not ready"
        assert not self.retired, "jobs were sent to a machine that is being let go"
        self.world.promises.before_send(self.host, attempts, self.controller.epoch)
        if not self.unsent:
            self.later(self.world.up_to(0.1), self._send)
        self.unsent.update((attempt.id, attempt) for attempt in attempts)

    def _send(self):
        attempts, self.unsent = list(self.unsent.values()), {}
        if self.retired:
            return
        tasks = []
        for attempt in attempts:
            if not all(map(self._stage, sorted(attempt.demand.plugins))):
                self.post([Ended(attempt.id, "withdrawn")])
            elif not self.world.strikes("unreadable input"):
                tasks.append(self.world.promises.order(self.host, attempt))
            elif attempt.job.checkpoint:
                self.post([events.Pause([attempt.job.index]), Ended(attempt.id, "withdrawn")])
            else:
                self.world.promises.refused.add(attempt.job.index)
                self.post([events.AttemptRefused(attempt.id, "cannot read its input")])
        failed = bool(tasks) and self.world.strikes("failed submit")
        if failed:
            self.post([events.MachineFailed(self.id, "cannot take jobs")])
        # Once under way, it may arrive after its controller has died.
        self.world.later(self._delay(), self._arrive, tasks[::2] if failed else tasks)

    def _arrive(self, tasks):
        if self.host.answers:
            if self.host.epoch == self.controller.epoch:
                self.host.submit(tasks)
        elif self.watching:
            self.later(1, self._arrive, tasks)

    def _stage(self, plugin):
        if plugin not in self.host.plugins and plugin not in self.machine.broken:
            if self.world.strikes("broken plugin"):
                self.post([events.PluginBroken(self.id, plugin, "its setup failed")])
                self.controller.flush()
            else:
                self.host.plugins.add(plugin)
        return plugin in self.host.plugins

    # Collection

    def ripen(self, attempt):
        self._fetch_later(attempt, self.ends[attempt.id])

    def _fetch_later(self, attempt, report, tries=1):
        self.fetches += 1
        self.later(self.world.up_to(tries - 0.5), self._begin_fetch, attempt, report, tries)

    def _begin_fetch(self, attempt, report, tries):
        job, snapshot = attempt.job, report.number if type(report) is base.Snapshot else 0
        folder = f".failed/{attempt.id}"
        if job.current == attempt.id and (snapshot or attempt.outcome == "checkpointed"):
            folder = f".checkpoints/{attempt.id}.{snapshot or 'last'}"
        elif job.current == attempt.id and attempt.outcome == "succeeded":
            folder = f"step/{job.index}"
        wanted = (
            job.current == attempt.id and job.checkpoint != folder if snapshot else attempt.state == "ended"
        )
        if wanted and not self.stopped:
            self.later(self._delay(), self._fetch, attempt, report, tries, folder)
        else:
            self._end_fetch()

    def _fetch(self, attempt, report, tries, folder):
        world, task = self.world, self.host.tasks.get(attempt.id)
        snapshot = type(report) is base.Snapshot
        if not (self.stopped or self.host.answers):
            self.later(2, self._fetch, attempt, report, tries, folder)
            return
        damaged = task is None or (not snapshot and (task.damaged or task.outcome != report.outcome))
        if self.stopped:
            pass
        elif not (damaged or world.destination_full or world.strikes("failed collection")):
            self._deliver(task, report, folder)
        elif tries < COLLECTION_TRIES:
            self._fetch_later(attempt, report, tries + 1)
        elif not snapshot:
            damaged &= not world.destination_full
            world.witness("collection given up")
            if damaged and task:
                task.damaged = True
            self.post([events.CollectionFailed(attempt.id, "cannot deliver", damaged)])
        self._end_fetch()

    def _deliver(self, task, report, folder):
        world = self.world
        if folder.startswith(".checkpoints"):
            world.checkpoints[folder] = task.saved + report.seconds
        elif folder.startswith("step"):
            world.promises.before_promote(task)
            world.results[task.job] = task.id
        task.delivered |= type(report) is base.Ended
        self.controller.may_crash("crash between promoting and recording")
        if type(report) is base.Ended:
            self.post([events.Collected(task.id, folder)])
        elif report.number > self.snapshots.get(task.id, 0):
            self.snapshots[task.id] = report.number
            self.post([events.SnapshotCollected(task.id, folder, report.seconds)])
        elif report.number < self.snapshots[task.id]:
            del world.checkpoints[folder]
        self.controller.flush()

    def _end_fetch(self):
        self.fetches -= 1
        self._say_last_word()

    # The end

    def retire(self):
        if not self.retired:
            self.retired = self.stopped = True
            self.unsent = {}
            self.later(self.world.up_to(0.5), self._let_go)

    def _let_go(self):
        self.controller.flush()
        self.watching, self._last_word = False, None
        if self.controller.writer.may_destroy(self.id):
            self.later(self.world.up_to(2), self._destroy)
        else:
            self._hold()

    def _destroy(self):
        host = self.host
        # A static host that cannot be tidied is released all the same.
        if not self.machine.offer.static and self.world.strikes("failed teardown"):
            self._hold("no answer")
            return
        if host:
            self.world.promises.before_destroy(host)
            host.switch("destroyed")
        self.controller.may_crash("crash during a cloud call")
        self._leave(events.MachineDestroyed(self.id))

    def _hold(self, error=None):
        host, offer = self.host, self.machine.offer
        current = [attempt for attempt in self.machine.attempts.values() if attempt.job.current == attempt.id]
        wanted = any(attempt.state in ("running", "frozen") for attempt in current)
        stoppable = host and offer.name == "on-demand" and not wanted
        if stoppable and not self.world.strikes("failed stop"):
            self.world.promises.before_stop(host)
            host.switch("stopped")
        self.controller.may_crash("crash during a cloud call")
        bills = bool(host and host.nodes and not offer.static)
        self.world.witness("machine held and billing" if bills else "machine held")
        self.later(self.world.up_to(2), self._leave, events.MachineHeld(self.id, bills, error))

    def _leave(self, event):
        del self.controller.stations[self.id]
        self.post([event])
        self.controller.flush()
