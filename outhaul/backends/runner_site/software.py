"""Installing a step's software on a machine that has the runner."""

import asyncio
from collections.abc import Callable, Mapping

from outhaul.backends.base import Context, SetupFailed
from outhaul.backends.runner_site.codec import text
from outhaul.backends.runner_site.helper_pool import Declined, HelperPool
from outhaul.backends.runner_site.uploads import Uploads
from outhaul.errors import BadInput
from outhaul.records import decoder, encode
from outhaul.runner.software.plan import Found, Package
from outhaul.storage.software.supply import Supply
from outhaul.values import PackedPlugin

_DOWNLOADS_AT_ONCE = 4


async def install_software(
    software: PackedPlugin,
    context: Context,
    helpers: HelperPool,
    uploads: Uploads,
    environment: Mapping[str, str] | None,
    say: Callable[[str], None],
    *,
    may_add_engine: bool,
) -> str:
    """Its folder. The machine downloads what it can, and is sent the rest. Raises `SetupFailed`."""
    say(f"installing {software.name}")
    turns = asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

    async def send(package: Package) -> None:
        async with turns:
            path = await asyncio.to_thread(supply.fetch, package)
        if problem := await uploads.send_file(package.key, str(path)):
            raise BadInput(f"cannot send {package.name}: {problem}")

    try:
        # An install outlives the controller that began it, and another run may have begun one too.
        if folder := await helpers.call("plugin", "wait_for", software.digest, environment):
            return text(folder)
        supply = Supply(software, context.home, context.engine)
        answer = await helpers.call("plugin", "examine", encode(supply.request), environment)
        found: Found = decoder(Found, {str: text})(answer)
        if (key := (software.digest, found)) not in context.install_plans:
            context.install_plans[key] = asyncio.ensure_future(
                supply.plan(found, may_add_engine=may_add_engine)
            )
        plan = await asyncio.shield(context.install_plans[key])
        hashes = await helpers.call("plugin", "download", encode(plan), environment)
        lacking = [package for package in plan.packages() if package.sha256 in hashes]
        if count := sum(package.is_on_the_web for package in lacking):
            say(f"it cannot download {count} of the files itself, and gets them from here")
        sends = [asyncio.ensure_future(send(package)) for package in lacking]
        try:
            await asyncio.gather(*sends)
        finally:
            for sending in sends:
                sending.cancel()
        return text(
            await helpers.call("plugin", "install_software", software.digest, encode(plan), environment)
        )
    except BadInput as error:
        raise SetupFailed(f"cannot install {software.name}: {error}") from None
    except Declined as error:
        raise SetupFailed(str(error)) from None
