"""Targets and secrets that users have saved as blocks."""

from outhaul.spec.targets import Target


class PrefectBlockStore:
    """Reads from the Prefect server in use. Most runs name no block, so the blocks load on demand."""

    async def target(self, name: str) -> Target:
        from outhaul.blocks import load_target

        return await load_target(name)

    async def secret(self, name: str) -> str | None:
        from outhaul.blocks import load_secret

        return await load_secret(name)
