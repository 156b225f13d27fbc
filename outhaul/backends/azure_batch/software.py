"""Supplying steps' software to the nodes of a pool.

No node may exist yet, and the controller may be gone when one does. So the plan is for a node that has
nothing, and what no node could download goes into the container at once. A node asks for anything else.
"""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from outhaul.backends.azure_batch.container import Container
from outhaul.backends.base import Context, SetupFailed, SiteError
from outhaul.errors import BadInput
from outhaul.records import Platform, decoder, encode
from outhaul.runner.azure_batch import protocol as layout
from outhaul.runner.software.plan import Found, InstallPlan, Package
from outhaul.storage.sources import read_file
from outhaul.values import PackedPlugin


class Software:
    def __init__(
        self, container: Container, context: Context, platform: Platform, say: Callable[[str], None]
    ) -> None:
        self._container = container
        self._context = context
        self._platform = platform
        self._say = say
        self._known = {plugin.digest: plugin for plugin in context.plugins}
        self._asked: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def stage(self, software: PackedPlugin) -> None:
        from outhaul.storage.software.supply import Supply

        self._known[software.digest] = software
        try:
            supply = Supply(software, self._context.home, self._context.engine)
            plan = await supply.plan(Found(self._platform), may_add_engine=True)
            for package in plan.packages():
                if not package.is_on_the_web:
                    await self._upload(software, package)
        except BadInput as error:
            raise SetupFailed(f"cannot install {software.name}: {error}") from None
        await self._container.put(layout.PLUGINS + software.digest, json.dumps(encode(plan)).encode())

    def provide(self, digest: str, hashes: Sequence[str]) -> None:
        """Have these packages put in the container, for a node that waits for them."""
        if (new := set(hashes) - self._asked) and digest in self._known:
            self._asked |= new
            task = asyncio.create_task(self._provide(self._known[digest], new))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _provide(self, software: PackedPlugin, hashes: set[str]) -> None:
        with suppress(SiteError):
            stored = await self._container.get(layout.PLUGINS + software.digest)
            plan: InstallPlan = decoder(InstallPlan)(json.loads(stored or "{}"))
            wanted = [package for package in plan.packages() if package.sha256 in hashes]
            if count := sum(package.is_on_the_web for package in wanted):
                self._say(f"a node cannot download {count} of the files itself, and gets them from here")
            for package in wanted:
                try:
                    await self._upload(software, package)
                except BadInput as error:
                    reason = f"cannot install {software.name}: {error}"
                    await self._container.put(layout.UNOBTAINABLE + package.sha256, reason.encode())
        self._asked -= hashes

    async def _upload(self, software: PackedPlugin, package: Package) -> None:
        from outhaul.storage.software.supply import Supply

        blob = layout.PACKAGES + package.sha256
        if not await self._container.list(blob):
            path = await asyncio.to_thread(Supply(software, self._context.home).fetch, package)
            await self._container.store(
                blob, read_file(str(path)), path.stat().st_size, self._context.traffic
            )

    async def close(self) -> None:
        await asyncio.gather(*[task for task in self._tasks if task.cancel()], return_exceptions=True)
