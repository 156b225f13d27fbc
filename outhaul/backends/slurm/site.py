"""An allocation with the runner in it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from outhaul import clock
from outhaul.backends.base import Closes, Context, SetupFailed, SiteError
from outhaul.backends.runner_site import RunnerSite, downloads
from outhaul.backends.runner_site.dialer import Dialer
from outhaul.backends.runner_site.helper_pool import HelperPool
from outhaul.backends.slurm.allocation import Allocation
from outhaul.backends.slurm.dialer import AllocationDialer
from outhaul.backends.slurm.states import Status
from outhaul.records import AttemptSpec, Notice
from outhaul.retry import backoff, retry
from outhaul.values import FileRef, Offer, PackedPlugin, closing_time

T = TypeVar("T")

_ENTRY_WAITS = (0.0, 0.0, 0.0)
_TIME_TO_ANSWER = 10.0
_TIME_TO_LEAVE = 60.0
_NOTICEABLE_SHIFT = 5.0
_ENDLESS = 1e9


class _Ended(SiteError):
    """The allocation takes no more work."""


class SlurmSite(RunnerSite):
    def __init__(self, allocation: Allocation, context: Context, offer: Offer) -> None:
        target = allocation.cluster.target
        self._allocation = allocation
        self._lines = AllocationDialer(allocation, self._on_status, self._on_outage)
        super().__init__(
            self._lines.node,
            context,
            allocation.machine,
            root=target.workdir,
            identity="",
            address="",
            slots=offer.shape.cores,
            silence=target.silence,
            dialer=self._lines,
        )
        self._greeting["settings"] = (
            context.run,
            offer.shape.cores,
            dict(context.secrets),
            None,
            offer.shape.memory,
        )
        self.neighbours = allocation.cluster.neighbours
        self._walltime = offer.walltime or 0.0
        self._in_service = False
        self._over = asyncio.Event()
        self._refusal: asyncio.Future[str] | None = None
        self._closes_at = 0.0
        """What the runner and the core were last told, by `time.time`."""
        self._is_cut_off = False
        self._on_login_node: HelperPool | None = None
        self._read_there: set[tuple[int, int, str]] = set()

    @property
    def identity(self) -> str:
        facts = self._lines.facts
        disk = facts.get("store") or self._allocation.record.get("node")
        return f"slurm:{self._allocation.cluster.login.name}:{facts.get('root')}:{disk}"

    @property
    def address(self) -> str:
        record = self._allocation.record
        job = f"job {record['job']}" if "job" in record else ""
        return f"{job} on {record['node']}" if "node" in record else job

    @property
    def time_left(self) -> float:
        return min(max(self._allocation.seconds_left - closing_time(self._walltime), 0.0), _ENDLESS)

    async def provision(self, attempts: Sequence[int]) -> None:
        allocation, self._in_service = self._allocation, False
        is_new = not allocation.record.get("submitted")
        if is_new:
            if attempts:
                raise SiteError(f"{allocation.machine} was sent jobs, but its record names no Slurm job")
            await allocation.submit(self._say_why)
        self._refusal = asyncio.get_running_loop().create_future()
        entering = asyncio.ensure_future(retry(self._lines.reach, backoff(_ENTRY_WAITS)))
        either: list[asyncio.Future[Any]] = [entering, self._refusal]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            entering.cancel()
            await asyncio.gather(entering, return_exceptions=True)
        if self._refusal.done():
            raise SiteError(self._refusal.result())
        if not attempts and entering.result() is None and is_new:
            raise SiteError(await self._why_it_never_served())
        if attempts and entering.exception():
            # Its node may have lost its power, which Slurm takes minutes to notice.
            await retry(self._lines.reach, backoff([0.0], self._silence))
        await super().provision(attempts)
        self._in_service = True
        if allocation.status and allocation.has_ended:
            self._on_status(allocation.status)

    async def plugin_generation(self, plugin: PackedPlugin) -> str:
        return await self._on_its_node(super().plugin_generation(plugin))

    async def stage_plugin(self, plugin: PackedPlugin) -> str:
        try:
            return await self._on_its_node(self._stage_in_turn(plugin))
        except SetupFailed:
            # Slurm may have killed the installer, and then the plugin is not at fault.
            assert self._link
            await self._on_its_node(self._link.ask("ping"))
            raise

    async def _stage_in_turn(self, plugin: PackedPlugin) -> str:
        async with self._allocation.cluster.staging[self.identity]:
            return await super().stage_plugin(plugin)

    async def submit(self, specs: Sequence[AttemptSpec]) -> Mapping[int, str]:
        try:
            return await self._on_its_node(super().submit(specs))
        except _Ended:
            # Its journal tells what became of any that had arrived.
            self.signal([spec.attempt for spec in specs], "withdraw")
            return {}

    async def stream(self, file: FileRef) -> AsyncIterator[bytes]:
        """`srun` is slow, so a file on a shared disk is read on the login node.

        That is tried once, as the login node's view of the disk may lag.
        """
        traffic, offset, name = self._context.traffic, 0, (file.attempt, file.snapshot, file.file.path)
        if (root := self._lines.facts.get("shared_root")) and name not in self._read_there:
            self._helpers.require_open()
            self._read_there.add(name)
            cluster = self._allocation.cluster
            dialer = Dialer(cluster.login.transport, cluster.target.python, root, self._allocation.machine)
            self._on_login_node = self._on_login_node or HelperPool(dialer)
            with suppress(SiteError):
                async with aclosing(downloads.stream(self._on_login_node, file, traffic)) as chunks:
                    async for chunk in chunks:
                        offset += len(chunk)
                        yield chunk
        async with aclosing(downloads.stream(self._helpers, file, traffic, offset)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def hold(self, *, stop: bool) -> bool:
        """Its files outlast it, so an allocation is kept only for jobs that live in it."""
        allocation = self._allocation
        has_left = stop and await self._dismiss(keep_files=True)
        await self.close()
        if stop and not has_left and allocation.record.get("submitted") and not allocation.has_ended:
            await allocation.cluster.cancel(allocation.name)
        return not (stop or allocation.has_ended)

    async def destroy(self, *, keep_plugins: bool = False) -> None:
        allocation, cluster = self._allocation, self._allocation.cluster
        has_left = await self._dismiss(keep_files=False)
        await self.close()
        if allocation.record.get("submitted") and not (
            (has_left or allocation.has_ended) and await cluster.has_ended(allocation.name, _TIME_TO_LEAVE)
        ):
            await cluster.cancel(allocation.name)
        if allocation.roots:
            await allocation.spool("clear", self._context.run, self._pinned(keep_plugins))

    async def close(self) -> None:
        self._in_service = False
        self._lines.close()
        if self._on_login_node:
            self._on_login_node.end("the connection was closed")
            self._on_login_node = None
        await super().close()

    async def _dismiss(self, *, keep_files: bool) -> bool:
        """Have the allocation end by itself, which tidies its node. Say whether it will."""
        self._in_service = has_left = False
        if self._link and self._lines.node.is_open:
            with suppress(SiteError, TimeoutError):
                async with clock.timeout(_TIME_TO_ANSWER):
                    await self._link.ask("leave", {"keep_files": keep_files})
                    has_left = True
                    self._hang_up("its allocation was given back")
                    # Closing would kill `srun`, and Slurm keeps the node for seconds after that.
                    await self._lines.node.finish()
        return has_left

    async def _on_its_node(self, work: Awaitable[T]) -> T:
        """Once the allocation has ended, its lines lead to the login node, where no such work belongs."""
        doing, over = asyncio.ensure_future(work), asyncio.ensure_future(self._over.wait())
        try:
            if not self._over.is_set():
                await asyncio.wait([doing, over], return_when=asyncio.FIRST_COMPLETED)
            if not doing.done():
                raise _Ended(self._allocation.ending)
            return doing.result()
        finally:
            doing.cancel()
            over.cancel()

    def _hello(self, first: bool) -> dict[str, Any]:
        self._closes_at = time.time() + self.time_left
        return {**super()._hello(first), "time_left": self.time_left, "most_grace": self._walltime / 4}

    def _say_why(self, reason: str) -> None:
        if self.on_waiting:
            self.on_waiting(reason)

    def _on_outage(self, why: str) -> None:
        if not self._in_service and not self._is_cut_off:
            self._say_why(f"waits, as {why}")
        self._is_cut_off = True

    def _on_status(self, status: Status) -> None:
        self._is_cut_off = False
        if status.node and status.state == "RUNNING":
            self._allocation.update(node=status.node)
        if status.has_ended:
            self._over.set()
        if not self._in_service:
            if status.refusal and self._refusal and not self._refusal.done():
                self._refusal.set_result(status.refusal)
            elif status.wait:
                self._say_why(status.wait)
            return
        assert self._link
        if status.has_ended:
            is_planned = status.state == "COMPLETED"
            self._take([Closes(0.0, None if is_planned else self._allocation.ending)])
        elif status.state != "RUNNING":
            if status.state in ("SUSPENDED", "STOPPED") and self._closes_at:
                self._closes_at = 0.0
                self._take([Notice("Slurm has suspended its allocation, and its jobs go on afterwards")])
        elif abs(time.time() + self.time_left - self._closes_at) > _NOTICEABLE_SHIFT and (
            self.time_left or self._closes_at > time.time()
        ):
            self._closes_at = time.time() + self.time_left
            self._link.tell("time_left", self.time_left)
            self._take([Closes(self.time_left)])

    async def _why_it_never_served(self) -> str:
        allocation = self._allocation
        found = await allocation.spool("find")
        if found["root"] is None and allocation.status and allocation.status.state == "FAILED":
            roots = " or ".join(allocation.roots)
            return f"its node cannot write to {roots}; set `workdir` to a folder on a shared disk"
        log = str(found["log"]).strip().splitlines()[-5:]
        return ": ".join(filter(None, (f"{allocation.ending} before it took a job", "; ".join(log))))
