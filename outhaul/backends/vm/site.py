"""A VM with the runner on it."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from outhaul import clock
from outhaul.backends.base import Context, Gone, Rejoined, Silent, SiteError, SiteGone
from outhaul.backends.runner_site import RunnerSite
from outhaul.backends.runner_site.dialer import Dialer
from outhaul.backends.ssh.transport import Connection
from outhaul.backends.vm import user_data
from outhaul.backends.vm.cloud import Cloud
from outhaul.backends.vm.connection import VmTransport, connect_pinned
from outhaul.backends.vm.jump_host import JumpHost
from outhaul.backends.vm.lifecycle import Instance
from outhaul.backends.vm.login import LoggedIn
from outhaul.backends.vm.provider import Busy, Status
from outhaul.backends.vm.rescue import SpareRecord, receive_archive, tar_command
from outhaul.backends.vm.setup import look_at_setup
from outhaul.errors import OuthaulError, describe
from outhaul.records import Notice
from outhaul.retry import FOR_EVER, backoff, retry
from outhaul.spec.targets.ssh import Host
from outhaul.spec.targets.vm import VmTarget
from outhaul.values import PackedPlugin
from outhaul.waits import doing

STARTS = 3
FAILED_POLLS_BEFORE_NOTICE = 2


def power_off_after(target: VmTarget) -> float | None:
    """An idle controller only pings, so a shorter time than three pings take would not notice it."""
    return max(target.power_off_after, min(15.0, target.silence / 2)) if target.power_off_after else None


class VmSite(RunnerSite):
    is_ours = True

    def __init__(
        self,
        instance: Instance,
        cloud: Cloud,
        jump: JumpHost | None,
        target: VmTarget,
        context: Context,
        *,
        slots: int,
        spot_metadata: str | None,
    ) -> None:
        transport = VmTransport(self._connect)
        super().__init__(
            transport,
            context,
            instance.name,
            root=target.workdir,
            identity=f"vm:{instance.name}:{instance.record.get('token')}",
            address="",
            slots=slots,
            silence=target.silence,
            power_off_after=power_off_after(target),
            power_off_command=("sudo", "-n", user_data.POWER_OFF),
            watch_spot_url=spot_metadata,
            dialer=Dialer(LoggedIn(transport), target.python, target.workdir, instance.name),
        )
        self._instance = instance
        self._spare = SpareRecord(context.home, instance.name)
        self._cloud = cloud
        self._jump = jump
        self._target = target
        self._cloud_watch: asyncio.Task[Status] | None = None
        self._reached = False
        self._in_service = False
        self._slept = clock.slept()
        """How long the controller had slept when the runner last answered."""
        self._ran_on = True
        """Whether the VM has run through every sleep since then."""
        self._ping: tuple[float, asyncio.Future[object]] | None = None
        """One that was sent after the controller had slept for this long."""

    @property
    def address(self) -> str:
        return self._instance.id

    async def provision(self, attempts: Sequence[int]) -> None:
        self._stop_cloud_watch()
        instance = self._instance
        if not instance.id:
            if attempts:
                raise SiteError(f"{instance.name} was sent jobs, but its record names no VM")
            await instance.create()
        # A VM may power itself off just as a controller comes back for it, or during a sleep.
        for _ in backoff([0] * STARTS):
            booted = await instance.bring_up() or not instance.record.get("ready")
            if booted:
                self._ran_on = clock.slept() == self._slept
            status = await self._enter(
                attempts, self._target.boot_timeout if booted else self._target.silence
            )
            if status is None:
                instance.update(ready=True)
                self._spare.save(instance.record)
                return
            instance.check(status)
        raise SiteError(f"{instance.id} keeps stopping")

    async def stage_plugin(self, plugin: PackedPlugin) -> str:
        """A VM that restarts drops the archive that it was sent. That is not the plugin's fault."""
        link = self._link
        connections = link and link.connections
        stage = partial(super().stage_plugin, plugin)
        return await retry(stage, backoff([0]), lambda _: connections != (link and link.connections))

    async def hold(self, *, stop: bool) -> bool:
        await self.close()
        return await self._instance.hold(stop=stop)

    async def destroy(self, *, keep_plugins: bool = False) -> None:
        await self.close()
        await self._instance.destroy()
        self._spare.remove()

    async def rescue(self, archive: Path) -> None:
        """Copy its jobs' folders and logs. A stopped VM is started for that, and stopped again."""
        was_stopped = (await self._instance.observe()).state in ("stopping", "stopped")
        try:
            await self._instance.bring_up()
            await self._await_setup(self._target.boot_timeout)
            command = tar_command(self._target.workdir, self._instance.name)
            await receive_archive(await self._transport.open(command), archive)
        finally:
            await self.hold(stop=was_stopped)

    async def close(self) -> None:
        self._stop_cloud_watch()
        await super().close()

    async def _enter(self, attempts: Sequence[int], patience: float) -> Status | None:
        """Start the runner, unless the cloud first says that the VM no longer runs."""

        async def start() -> None:
            await self._await_setup(patience)
            if self._target.setup:
                # Groups and limits are fixed at login, and `setup` may have changed them.
                await self._transport.close()
            await RunnerSite.provision(self, attempts)

        watch = self._cloud_watch = asyncio.create_task(self._watch_cloud())
        starting = asyncio.create_task(start())
        try:
            await asyncio.wait([watch, starting], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            self._stop_cloud_watch()
            raise
        finally:
            starting.cancel()
            await asyncio.wait([starting])
        if not watch.done() and starting.exception() is None:
            self._in_service = True
            watch.add_done_callback(self._report_loss)
            return None
        error = None if starting.cancelled() else starting.exception()
        self._stop_cloud_watch()
        await self._transport.close()
        if watch.done() and not watch.cancelled():
            return watch.result()
        if error is None:
            raise SiteError("the connection to the machine was closed")
        with contextlib.suppress(SiteError):
            self._cloud.hurry()
            if (status := await self._instance.observe(patient=False)).state != "running":
                return status
        raise error

    async def _await_setup(self, patience: float) -> None:
        """Wait until SSH answers, and then for as long as `setup` may take."""
        began = answered = clock.awake()
        pauses = backoff((0.1, 0.2, 0.4, 0.8, 1.6, 3.0), FOR_EVER)
        with doing("waiting for SSH on", self._instance.name) as work:
            while True:
                setup = await look_at_setup(self._transport, min(40.0, patience + 10))
                now = clock.awake()
                if isinstance(setup, Exception):
                    await self._transport.close()
                    if now - answered > patience:
                        raise SiteError(
                            f"SSH did not answer for {patience:g} seconds ({describe(setup)}). Check that "
                            "the image has cloud-init, and that this computer can reach the VM's SSH port"
                        )
                    await asyncio.sleep(next(pauses))
                elif setup.code is not None:
                    return setup.check()
                elif now - began > self._target.boot_timeout + self._target.setup_timeout:
                    raise SiteError(
                        "cloud-init did not finish; see /var/log/cloud-init-output.log on the image"
                    )
                else:
                    answered = now
                    what = "the target's setup" if self._target.setup else "cloud-init"
                    work.reword(f"waiting for {what} on", work.place)

    async def _watch_cloud(self) -> Status:
        """Return once the cloud says that the VM no longer runs. An error says nothing."""
        failures = 0
        while True:
            try:
                status = await self._instance.observe(patient=False)
            except (OuthaulError, OSError) as error:
                if isinstance(error, Busy) and self._missed_something():
                    # It is probably this computer that has no network yet.
                    self._excuse(self._target.silence)
                failures += 1
                if failures == FAILED_POLLS_BEFORE_NOTICE:
                    self._take([Notice(f"cannot ask the cloud about it, and jobs go on meanwhile: {error}")])
                await asyncio.sleep(0.1)
                continue
            failures = 0
            if status.state in ("stopping", "stopped") and (self._missed_something() or self._is_waking()):
                status = await self._restart()
            elif status.state == "running" and self._missed_something():
                self._rejoin()
            if status.state not in ("running", "starting"):
                return status

    def _missed_something(self) -> bool:
        """Whether the controller has slept since the runner last answered."""
        return self._in_service and clock.slept() > self._slept

    def _is_waking(self) -> bool:
        """A runner still answers for a moment after it has asked for the VM to be powered off."""
        return self._in_service and clock.is_waking()

    def _excuse(self, seconds: float) -> None:
        assert self._link
        self._link.excuse(seconds)

    async def _restart(self) -> Status:
        """Start a VM that powered itself off for want of a controller. Calls under way see an outage."""
        self._take([Notice("it powered itself off while the controller slept, and is being started again")])
        self._ran_on = False
        self._excuse(FOR_EVER)
        await self._transport.close()
        try:
            await self._instance.bring_up()
        except (OuthaulError, OSError) as error:
            return Status("gone" if isinstance(error, SiteGone) else "stopped", describe(error))
        self._excuse(self._target.boot_timeout)
        return Status("starting")

    def _rejoin(self) -> None:
        """Only the answer to a ping that was sent after the sleep shows that the runner is still there."""
        assert self._link
        if self._ping is None or self._ping[0] < clock.slept():
            answer: asyncio.Future[object] = asyncio.get_running_loop().create_future()
            answer.add_done_callback(self._after_ping)
            self._ping = clock.slept(), answer
            self._link.tell("ping", None, answer)
        elif self._ping[1].done():
            self._take([Rejoined(int(self._ran_on))])
            self._slept, self._ran_on = self._ping[0], True
            self._excuse(0)

    def _after_ping(self, answer: asyncio.Future[object]) -> None:
        if answer.exception() is None:
            self._cloud.hurry()

    def _report_loss(self, watch: asyncio.Task[Status]) -> None:
        if watch is self._cloud_watch and not watch.cancelled():
            status = watch.result()
            self.end((Gone if status.state in ("ending", "gone") else Silent)(status.reason))

    def _stop_cloud_watch(self) -> None:
        watch, self._cloud_watch, self._in_service, self._ping = self._cloud_watch, None, False, None
        if watch:
            watch.cancel()

    async def _connect(self) -> Connection:
        if self._reached:
            # A connection has broken, and the cloud may know why.
            self._reached = False
            self._cloud.hurry()
        target, record = self._target, self._instance.record
        if "address" not in record:
            raise SiteError(f"the cloud gives no address for {self._instance.name}")
        host = Host(record["address"], user_data.USER, target.ssh_port)
        connection = await connect_pinned(host, record["host_key"], record["client_key"], self._jump)
        self._reached = True
        return connection
