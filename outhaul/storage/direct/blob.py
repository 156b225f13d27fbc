"""Uploads in blocks, and signed URLs, on Azure Blob.

A SAS that can add a block to a blob can also replace that blob. So an upload goes to a key of its own,
from which the service copies it.
"""

import base64
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar
from urllib.parse import quote

from azure.core.exceptions import ResourceNotFoundError
from azure.storage.blob import BlobBlock, UserDelegationKey, generate_blob_sas
from fsspec.asyn import sync

from outhaul.storage.direct.base import LIFETIME, Bucket, CannotSign, Held, Signed, Upload

T = TypeVar("T")

# Azure's clock may differ from ours.
_SKEW = timedelta(minutes=15)
_KEY_LIFETIME = timedelta(days=1)


class BlobContainer(Bucket):
    def __init__(self, filesystem: Any, container: str) -> None:
        self.name = f"az://{container}"
        self._filesystem = filesystem
        self._service = filesystem.service_client
        self.client = self._service.get_container_client(container)
        self._delegation: tuple[datetime, UserDelegationKey] | None = None

    def call(self, method: Callable[..., Awaitable[T]], *arguments: object, **options: object) -> T:
        """The SDK retries by itself."""
        answer: T = sync(self._filesystem.loop, method, *arguments, **options)
        return answer

    def sign(self, key: str, permission: str, lifetime: int) -> str:
        credential, url = self._service.credential, self.client.get_blob_client(key).url
        now = datetime.now(UTC)
        expiry = now + timedelta(seconds=lifetime)
        if account_key := getattr(credential, "account_key", None):
            keys = {"account_key": account_key}
        elif hasattr(credential, "get_token"):
            if self._delegation is None or self._delegation[0] < expiry:
                until = expiry + _KEY_LIFETIME
                self._delegation = until, self.call(self._service.get_user_delegation_key, now - _SKEW, until)
            keys = {"user_delegation_key": self._delegation[1]}
        elif credential is None and "?" not in url:
            return f"{url}?"
        else:
            raise CannotSign("a SAS cannot sign a narrower one, as the account's key or Entra ID can")
        account, container = self._service.account_name, self.client.container_name
        return f"{url}?" + generate_blob_sas(
            account, container, key, permission=permission, start=now - _SKEW, expiry=expiry, **keys
        )

    def sign_read(self, key: str, version: str, lifetime: int = LIFETIME) -> Signed:
        return Signed(self.sign(key, "r", lifetime), {"If-Match": f'"{version}"'} if version else {})

    def upload(self, key: str, own: str) -> "BlobUpload":
        return BlobUpload(self, own)

    def abandon_all(self, prefix: str) -> None:
        async def names() -> list[str]:
            return [blob.name async for blob in self.client.list_blobs(f"{prefix}/", ["uncommittedblobs"])]

        for name in self.call(names):
            BlobUpload(self, name).abandon()


class BlobUpload(Upload):
    """A block's name is its number and its MD5."""

    is_in_place = False

    def __init__(self, container: BlobContainer, own: str) -> None:
        self._container = container
        self._own = own
        self._blob = container.client.get_blob_client(own)

    def held(self) -> dict[int, Held]:
        try:
            committed, uncommitted = self._container.call(self._blob.get_block_list, "all")
        except ResourceNotFoundError:
            return {}
        return {int(block.id[:5]): Held(block.size, block.id[5:]) for block in (*committed, *uncommitted)}

    def sign(self, number: int, size: int, md5: str) -> Signed:
        name = base64.b64encode(f"{number:05}{base64.b64decode(md5).hex()}".encode()).decode()
        url = self._container.sign(self._own, "w", LIFETIME)
        return Signed(f"{url}&comp=block&blockid={quote(name, safe='')}", {"Content-MD5": md5})

    def finish(self, tags: Sequence[str]) -> None:
        blocks = [BlobBlock(f"{number:05}{tag}") for number, tag in enumerate(tags, 1)]
        self._container.call(self._blob.commit_block_list, blocks)

    def abandon(self) -> None:
        self.finish([])
        with suppress(ResourceNotFoundError):
            self._container.call(self._blob.delete_blob)
