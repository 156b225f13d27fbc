"""A target whose sites keep the contract in `outhaul.backends.base`, and meet the world's faults."""

import asyncio
import functools
from collections import deque
from pathlib import Path

from outhaul import clock
from outhaul.backends import base
from outhaul.backends.base import Damaged, NoCapacity, SetupFailed, SiteError, SiteGone
from outhaul.engine.waiting import Changes
from tests.simulation.host import Contents, Host

SILENCE = 10.0
LOOK_EVERY = 2.0


def _checked(method):
    """The engine takes any error of a site for a fault, so a broken promise has to go round it."""

    @functools.wraps(method)
    async def call(self, *arguments, **options):
        try:
            return await method(self, *arguments, **options)
        except SiteError:
            raise
        except Exception as error:
            self.world.fail(error)
            raise

    return call


class Backend(base.Backend):
    def __init__(self, world, context):
        self.controller, self.world = world.controller, world
        self.epoch, self._target = context.epoch, context.target

    async def list_offers(self):
        return [offer for offer in self.world.scenario.offers if offer.target == self._target]

    def intend(self, machine, offer):
        return {"token": machine}

    def site(self, machine, offer, record, save):
        assert offer.target == self._target, f"{machine} was given to another target's back end"
        self.controller.sites.append(site := Site(self, machine, offer))
        return site

    @_checked
    async def release(self):
        self.world.promises.before_release()
        if self.world.strikes("failed teardown"):
            raise SiteError("no answer")
        self.world.promises.released.add(self._target)


class Site(base.Site):
    def __init__(self, backend, name, offer):
        self.controller, self.world, self._epoch = backend.controller, backend.world, backend.epoch
        self.id, self.offer = name, offer
        self.closed = False
        self._later = self.controller.process.later
        self._ended = "it has not been provisioned"
        """Why calls fail. None while it is being watched."""
        self._connected = False
        self._heard = self._reads_fail_until = 0.0
        self._slept, self._ran_on = clock.slept(), True
        self._failing_teardowns = None
        self._inbox, self._outbox, self._reports = [], deque(), []
        self._changes = Changes()

    @property
    def identity(self):
        return self.id

    address = identity

    @property
    def host(self):
        return self.world.hosts.get(self.id)

    @property
    def time_left(self):
        return self.host.time_left if self.offer.walltime else None

    def _delay(self):
        return self.world.up_to(5 if self.world.strikes("delayed message") else 0.05)

    # Provisioning

    @_checked
    async def provision(self, attempts):
        world, offer = self.world, self.offer
        await asyncio.sleep(world.up_to(0.2))
        host = self.host
        boots = host is None or host.power == "stopped"
        if offer.price and boots and world.strikes("no capacity"):
            if host:
                host.powered_itself_off = False
                world.promises.found_silent(host)
            raise NoCapacity("no capacity")
        if host is None:
            assert not attempts, "attempts were sent to a machine that was never made"
            host = world.create(self.id, offer)
        if boots:
            self._ran_on = offer.schedules_itself or clock.slept() == self._slept
        host.switch("on")
        self.controller.may_crash("crash during a cloud call")
        await asyncio.sleep(world.up_to(0.3 if offer.static else 5))
        if not (offer.static or host.epoch) and world.strikes("lagging listing"):
            await asyncio.sleep(world.up_to(15))
        while offer.walltime and host.is_pending:
            self.on_waiting("waits in the queue")
            await asyncio.sleep(1)
        self.restart()
        if self._is_known_gone():
            raise SiteGone("preempted")
        if not host.answers or world.strikes("failed provisioning"):
            world.promises.found_silent(host)
            raise SiteError("cannot connect")
        host.greet(self._epoch, attempts)
        host.listener, self._ended = self._hear, None
        self._connect()
        self._later(world.up_to(LOOK_EVERY), self._look)

    def restart(self):
        """Start a VM that powered itself off while the controller slept."""
        if self.host.powered_itself_off and self.host.power == "stopped":
            self.host.switch("on")
            self._connected = self._ran_on = False

    def _is_known_gone(self):
        return self.host.power in ("gone", "destroyed") and not self.world.strikes("lagging listing")

    # The link

    def _connect(self):
        if self._ended or not self.host.answers:
            return
        self._connected, self._heard = True, clock.awake()
        for report in self.host.retell():
            self._hear(report)
        self._pass_on()
        self._changes.announce()

    def _hear(self, report):
        if self._ended or not (self._connected and self.controller.process.alive):
            return
        if not self.host.answers or self.world.strikes("lost messages"):
            self._connected = False
            return
        if not self._inbox:
            self._later(self._delay(), self._read_inbox)
        self._inbox.append(report)

    def _read_inbox(self):
        reports, self._inbox = self._inbox, []
        if not self._ended:
            self._report(*reports)
            if self.host.answers and self.world.strikes("repeated messages"):
                self._later(0.01, self._connect)

    def _report(self, *reports):
        self._reports += reports
        self._changes.announce()

    def _look(self):
        """Notice that the machine is back, silent or gone."""
        if self._ended:
            return
        self._later(LOOK_EVERY, self._look)
        self.restart()
        if self.host.answers:
            self._heard = clock.awake()
            if not self._connected:
                self._connect()
            elif clock.slept() > self._slept and not self._inbox:
                self._report(base.Rejoined(self.host.nodes * self._ran_on))
                self._slept, self._ran_on = clock.slept(), True
            return
        self._connected = False
        if self._is_known_gone():
            self._end(base.Gone("preempted"))
        elif clock.awake() - self._heard > SILENCE:
            self.world.witness("machine found silent")
            self._end(base.Silent("no answer"))

    def _end(self, report):
        self.world.promises.found_silent(self.host)
        self._ended = report.reason
        self._report(report)

    async def watch(self):
        while True:
            await self._changes.until(lambda: self._reports or self._ended)
            if not self._reports:
                return
            reports, self._reports = self._reports, []
            yield reports

    def _tell(self, action, *arguments):
        if not self._outbox:
            self._later(self._delay(), self._pass_on)
        self._outbox.append((action, arguments))

    def _pass_on(self):
        while self._outbox and not self._ended and self._is_in_touch():
            action, arguments = self._outbox.popleft()
            action(self.host, *arguments)

    def _is_in_touch(self):
        self._connected &= self.host.answers
        return self._connected

    async def _reach(self):
        """Return at the instant at which a request gets to the machine."""
        await asyncio.sleep(self._delay())
        await self._changes.until(lambda: self._ended or self._is_in_touch())
        if self._ended:
            raise SiteError(self._ended)

    # Jobs

    @_checked
    async def plugin_generation(self, plugin):
        await self._reach()
        return "first"

    @_checked
    async def stage_plugin(self, plugin):
        await self._reach()
        if plugin.digest not in self.host.plugins and self.world.strikes("broken plugin"):
            raise SetupFailed("its setup failed")
        self.host.plugins.add(plugin.digest)
        return f"{self.id}/{plugin.digest}"

    @_checked
    async def submit(self, orders):
        world, tasks, refused = self.world, [], {}
        for order in orders:
            if order.restore and not Path(order.restore[0].url).exists():
                query = "SELECT state FROM attempts WHERE id = ?"
                [(state,)] = world.promises.handle.ledger.rows(query, order.attempt)
                assert state == "withdrawn", f"attempt {order.attempt} is {state}, and its checkpoint is gone"
                world.witness("checkpoint replaced under a withdrawn attempt")
                refused[order.attempt] = "cannot read its checkpoint"
        orders = [order for order in orders if order.attempt not in refused]
        checkpoints = {order.attempt: _read_checkpoint(order) for order in orders}
        for order in orders:
            world.files.before_order(order)
        await self._reach()
        for order in orders:
            if world.strikes("unreadable input"):
                refused[order.attempt] = "cannot read its input"
                world.promises.refuse(order)
            else:
                tasks.append(world.promises.order(self.host, order, checkpoints[order.attempt]))
        failed = bool(tasks) and world.strikes("failed submit")
        arrived = []
        # Once under way, it may arrive after its controller has died.
        world.later(self._delay(), self._arrive, tasks[::2] if failed else tasks, arrived)
        if failed:
            raise SiteError("the machine's answer makes no sense")
        await self._changes.until(lambda: arrived or self._ended)
        if self._ended:
            raise SiteError(self._ended)
        return refused

    def _arrive(self, tasks, arrived):
        if self.host.answers and self.host.listener == self._hear:
            self.host.submit(tasks)
            arrived.append(True)
            self._changes.announce()
        elif self.controller.process.alive and not self._ended:
            self._later(1, self._arrive, tasks, arrived)

    def signal(self, attempts, verb):
        self.world.promises.limits.on_signal(self._epoch, attempts, verb)
        self._tell(Host.signal, list(attempts), verb)

    def forget(self, attempts):
        self._tell(Host.forget, list(attempts))

    # Files

    @_checked
    async def read(self, files):
        world = self.world
        await self._reach()
        if world.strikes("failed collection"):
            self._reads_fail_until = world.now + world.random.choice((0.1, 0.1, 3, 12))
        if world.now >= self._reads_fail_until:
            return [self.host.read(file) or Damaged("no such file") for file in files]
        if world.random.random() < 0.5:
            return [bytes(file.file.size) for file in files]
        raise SiteError("the line keeps breaking")

    @_checked
    async def check(self, files):
        await self._reach()
        if not all(map(self.host.is_intact, files)):
            raise Damaged("the machine's copy is damaged")

    def stream(self, file):
        raise NotImplementedError("no file here is large")

    async def tail(self, attempt, log, offset):
        raise NotImplementedError("nobody follows a log here")

    # The end

    @_checked
    async def hold(self, *, stop):
        world = self.world
        await self.close()
        await asyncio.sleep(world.up_to(0.5))
        host = self.host
        try:
            if host and stop and self.offer.name == "on-demand":
                if world.strikes("failed stop"):
                    raise SiteError("it did not stop")
                world.promises.before_stop(host)
                host.switch("stopped")
            elif host and stop and self.offer.walltime:
                world.promises.before_stop(host)
                host.end("its allocation was given back")
        finally:
            bills = bool(host and host.nodes and not self.offer.static)
            bills &= not (bills and self.offer.walltime and host.ending)
            world.witness("machine held and billing" if bills else "machine held")
            if host and not bills:
                world.promises.cost_when_held.setdefault(host, host.cost)
        self.controller.may_crash("crash during a cloud call")
        await asyncio.sleep(world.up_to(2))
        return bills

    @_checked
    async def destroy(self, *, keep_plugins=False):
        world = self.world
        await self.close()
        await asyncio.sleep(world.up_to(2))
        if self._failing_teardowns is None:
            self._failing_teardowns = world.strikes("failed teardown") and world.random.choice((1, 9, 9))
        self._failing_teardowns -= 1
        fails = self._failing_teardowns >= 0
        # A static host is no longer the run's, whether or not its folder could be removed.
        if self.host and (self.offer.static or not fails):
            world.promises.before_destroy(self.host)
            self.host.switch("destroyed")
        self.controller.may_crash("crash during a cloud call")
        if fails:
            raise SiteError("no answer")

    async def close(self):
        self.closed, self._ended = True, self._ended or "the connection was closed"
        self._changes.announce()
        await asyncio.sleep(0)


def _read_checkpoint(order):
    return Contents.parse(Path(order.restore[0].url).read_bytes()) if order.restore else None
