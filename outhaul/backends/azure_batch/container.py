"""A site's Blob container."""

import asyncio
import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

from azure.storage.blob import BlobBlock, BlobProperties

from outhaul.backends.azure_batch.account import Account
from outhaul.backends.azure_batch.calls import Caller
from outhaul.backends.azure_batch.responses import everything
from outhaul.retry import FOR_EVER
from outhaul.runner.azure_batch import protocol as layout
from outhaul.traffic import Traffic

_MISSING = ("BlobNotFound",)


class Container:
    def __init__(self, account: Account, name: str, call: Caller, identity: str | None) -> None:
        self.name = name
        self.call = call
        self.client = account.blobs.get_container_client(name)
        self._account = account
        self._identity = identity
        self._access: dict[str, Any] = {}
        self._renew_at = 0.0

    @property
    def access_has_lapsed(self) -> bool:
        """Whether the last SAS ran out before it was renewed, as it does in a very long sleep."""
        return bool(self._access.get("expires", FOR_EVER) < time.time())

    @property
    def lapse_notice(self) -> str:
        return (
            "the nodes' access to storage ran out while no controller renewed it. A task that still "
            f"runs keeps its outputs on its node, under shared/{self.name}: fetch them, and terminate it"
        )

    async def create(self, owner: dict[str, str]) -> None:
        await self.call.unless(
            ("ContainerAlreadyExists",), "make a container", lambda: self.client.create_container(owner)
        )

    async def access(self, patience: float | None = None) -> Mapping[str, Any]:
        """What a task needs to reach the container. A new SAS is also left there, for tasks that run."""
        if self._identity:
            return {"url": self.client.url, "identity": self._identity}
        if time.time() >= self._renew_at:
            token, expires = await self._account.sign(self.name, self.call, patience)
            access = {"url": self.client.url, "token": token, "expires": expires}
            await self.put(layout.ACCESS, json.dumps(access).encode(), patience=patience)
            self._access, self._renew_at = access, time.time() + min(self._account.access_lifetime / 8, 3600)
        return self._access

    async def list(self, prefix: str, *, metadata: bool = False) -> list[BlobProperties]:
        include = ["metadata"] if metadata else None
        return await self.call(f"list {prefix}", lambda: everything(self.client.list_blobs(prefix, include)))

    async def get(self, blob: str, offset: int | None = None, length: int | None = None) -> bytes | None:
        """None if there is no such blob, or nothing from `offset` on."""

        async def download() -> bytes:
            return await (await self.client.download_blob(blob, offset, length)).readall()

        return await self.call.unless((*_MISSING, "InvalidRange"), f"read {blob}", download)

    async def put(
        self, blob: str, content: bytes, metadata: dict[str, str] | None = None, patience: float | None = None
    ) -> None:
        options: dict[str, Any] = {"metadata": metadata, "overwrite": True, "validate_content": True}
        await self.call(f"write {blob}", lambda: self.client.upload_blob(blob, content, **options), patience)

    async def store(self, blob: str, chunks: Iterable[bytes], size: int, traffic: Traffic) -> str:
        """Upload blocking content of any size, unless it is there. Returns its SHA-256."""
        client = self.client.get_blob_client(blob)
        block = layout.block_size(size)
        if size > block:
            found = await self.call.unless(_MISSING, f"look for {blob}", client.get_blob_properties, FOR_EVER)
            if found:
                return found.metadata["sha256"]
        digest, source, held = hashlib.sha256(), iter(chunks), bytearray()

        def read() -> bytes:
            while len(held) <= block and (chunk := next(source, None)) is not None:
                digest.update(chunk)
                held.extend(chunk)
            content = bytes(held[:block])
            del held[:block]
            return content

        async def stage(name: str, content: bytes) -> BlobBlock:
            await self.call(
                f"write {blob}", lambda: client.stage_block(name, content, validate_content=True), FOR_EVER
            )
            traffic.sent += len(content)
            return BlobBlock(name)

        if size <= block:
            await self.put(blob, await asyncio.to_thread(read), patience=FOR_EVER)
            traffic.sent += size
            return digest.hexdigest()
        blocks: list[BlobBlock] = []
        while content := await asyncio.to_thread(read):
            blocks.append(await stage(f"{len(blocks):06d}", content))
        metadata = {"sha256": digest.hexdigest()}
        await self.call(
            f"write {blob}", lambda: client.commit_block_list(blocks, metadata=metadata), FOR_EVER
        )
        return digest.hexdigest()

    async def finish(self, blob: str, content: bytes, position: int) -> bool:
        """Write a journal's last line. It need not exist yet. False unless it is `position` bytes long."""
        client, doing = self.client.get_blob_client(blob), f"write {blob}"
        if not position:
            # A task cannot append to a block blob, and making one takes a single call.
            taken = ("BlobAlreadyExists", "ConditionNotMet", "InvalidBlobType")
            if await self.call.unless(taken, doing, lambda: client.upload_blob(content)):
                return True
        written = await self.call.unless(
            ("AppendPositionConditionNotMet", "InvalidBlobType"),
            doing,
            lambda: client.append_block(content, appendpos_condition=position, validate_content=True),
        )
        return written is not None

    async def delete(self, blob: str) -> None:
        await self.call.unless(_MISSING, f"delete {blob}", lambda: self.client.delete_blob(blob))
