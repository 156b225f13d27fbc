"""Azure Blob storage, with or without a hierarchical namespace."""

import asyncio
import errno
import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ResourceExistsError,
    ResourceNotFoundError,
)
from azure.identity.aio import ClientSecretCredential, DefaultAzureCredential
from azure.storage.blob.aio import BlobClient, BlobServiceClient
from fsspec.asyn import sync, sync_wrapper

from outhaul.filesystems.azure_accounts import find_access, named_host
from outhaul.filesystems.base import Info, Piece, Store, plain_etag, tree

COPY_SECONDS = 3600
COPY_POLL_SECONDS = 1.0

_SCOPE = "https://storage.azure.com/.default"
# With one of these, the user means to sign in, and a failure to do so is the error to show.
_IDENTITY_VARIABLES = ("AZURE_CLIENT_ID", "AZURE_FEDERATED_TOKEN_FILE", "IDENTITY_ENDPOINT")
# Azure does not always admit to a stranger that a private container exists.
_PRIVATE = ("PublicAccessNotPermitted", "ResourceNotFound")


class Azure(Store, AzureBlobFileSystem):  # type: ignore[misc]
    alias = "azouthaul"
    protocol = (*AzureBlobFileSystem.protocol, alias)
    credential: Any

    def __init__(self, host: str = "", settings: object = None, **options: Any) -> None:
        """`settings` only keeps fsspec from reusing an instance that was made with other credentials."""
        self.host = host
        """The host that its URLs name, if they name one."""
        self.access = find_access(host, options)
        self._hierarchical: bool | None = None
        self._asked_for_namespace = False
        exported = os.environ.get("AZURE_STORAGE_ANON", "").lower() not in ("", "false", "f", "0")
        self._told_to_be_anonymous = options.get("anon", exported)
        super().__init__(**options | {"anon": True, "use_listings_cache": False})

    @staticmethod
    def _get_kwargs_from_urls(url: str) -> dict[str, Any]:
        named: dict[str, Any] = AzureBlobFileSystem._get_kwargs_from_urls(url)
        named.pop("account_name", None)
        return {**named, "host": host} if (host := named_host(url)) else named

    def do_connect(self) -> None:
        """adlfs has by now taken every secret that the environment has, whichever account it is for."""
        self.account_name, self.account_url, self.connection_string, self.account_key, sas = self.access
        self.sas_token = sas and f"?{sas.removeprefix('?')}"
        if self.connection_string or self.account_key or sas:
            self.credential = None
        elif self.credential is None:
            self.credential = self._sign_in()
        self.anon = not (self.connection_string or self.account_key or sas or self.credential)
        if self.connection_string:
            self.service_client = BlobServiceClient.from_connection_string(self.connection_string)
        elif self.account_key:
            key = {"account_name": self.account_name, "account_key": self.account_key}
            self.service_client = BlobServiceClient(self.account_url, key)
        elif self.anon:
            self.service_client = BlobServiceClient(self.account_url, raw_response_hook=self._explain_refusal)
        else:
            self.service_client = BlobServiceClient(
                self.account_url + (self.sas_token or ""), self.credential
            )

    def _sign_in(self) -> Any:
        if self.client_id:
            return ClientSecretCredential(self.tenant_id, self.client_id, self.client_secret)
        if self._told_to_be_anonymous:
            return None
        credential = DefaultAzureCredential()
        meant = any(map(os.environ.get, _IDENTITY_VARIABLES))
        return credential if meant or sync(self.loop, _gives_tokens, credential) else None

    def _explain_refusal(self, response: Any) -> None:
        reply = response.http_response
        if reply.status_code in (401, 403) or reply.headers.get("x-ms-error-code") in _PRIVATE:
            self.lacks_credentials = True
            raise PermissionError(
                f"no credentials were found for the Azure storage account {self.account_name}, and it does "
                f"not allow this without them (run `az login`, or set AZURE_STORAGE_ACCOUNT_NAME="
                f"{self.account_name} with AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN)"
            )

    def unstrip_protocol(self, name: str) -> str:
        if not self.host:
            return str(super().unstrip_protocol(name))
        container, slash, blob = name.partition("/")
        return f"abfss://{container}@{self.host}{slash}{blob}"

    def _blob(self, path: str) -> BlobClient:
        container, name, version = self.split_path(path)
        return self.service_client.get_blob_client(container, name, version_id=version)

    async def _read_range(self, path: str, start: int, end: int) -> Piece | None:
        try:
            blob = self._blob(path)
            stream = await blob.download_blob(start, end - start, encoding=None, **self._timeout_kwargs)
        except ResourceNotFoundError:
            raise _error(errno.ENOENT, path) from None
        except HttpResponseError as error:
            if error.status_code == 416:
                return None
            raise
        size = int(str(stream.properties.content_range).rpartition("/")[2])
        return Piece(await stream.readall(), size, plain_etag(stream.properties.etag))

    read_range = sync_wrapper(_read_range)

    async def _cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **more: Any
    ) -> Any:
        data = await super()._cat_file(path, start, end, **more)
        if not data and (await self._info(path))["type"] == "directory":
            raise _error(errno.EISDIR, path)
        return data

    def _open(self, path: str, mode: str = "rb", **more: Any) -> Any:
        file = super()._open(path, mode, **more)
        if mode == "rb" and file.details["type"] == "directory":
            file.close()
            raise _error(errno.EISDIR, path)
        return file

    async def _info(self, path: str, **more: Any) -> Any:
        """adlfs takes the blob `folder/` for an empty file."""
        return await super()._info(path.rstrip("/"), **more)

    async def _find(
        self, path: str, withdirs: bool = False, prefix: str = "", detail: bool = False, **_: object
    ) -> Any:
        """adlfs makes up to four requests, and lists the blob `folder/` as the file `folder`."""
        top = self._strip_protocol(path).rstrip("/")
        container, _slash, folder = top.partition("/")
        client = self.service_client.get_container_client(container)
        listed: list[Info] = []
        with suppress(ResourceNotFoundError):
            start = f"{folder}/{prefix}" if folder else prefix
            async for blob in client.list_blobs(start or None, include=["metadata"]):
                name = f"{container}/{blob.name}"
                name = name.rstrip("/") + "/" if _marks_folder(blob.metadata) else name
                listed.append({"name": name, "type": "file", "size": blob.size, "etag": blob.etag})
        return tree(top, listed, withdirs, detail)

    async def _cp_file(self, path1: str, path2: str, **_: object) -> None:
        """Azure may go on copying after it has answered, and the target is empty until it is done."""
        target, deadline = self._blob(path2), time.monotonic() + COPY_SECONDS
        try:
            status = (await target.start_copy_from_url(self._blob(path1).url))["copy_status"]
        except ResourceNotFoundError:
            raise _error(errno.ENOENT, path1) from None
        while status == "pending" and time.monotonic() < deadline:
            await asyncio.sleep(COPY_POLL_SECONDS)
            status = (await target.get_blob_properties()).copy.status or "replaced"
        if status != "success":
            raise OSError(f"the store did not finish copying it (the copy's status is {status})")

    cp_file = sync_wrapper(_cp_file)

    def is_hierarchical(self, path: str) -> bool | None:
        """Whether the account's folders are real. None if these credentials may not ask."""
        if not self._asked_for_namespace:
            container = self.service_client.get_container_client(path.partition("/")[0])
            try:
                self._hierarchical = bool(
                    sync(self.loop, container.get_account_information)["is_hns_enabled"]
                )
            except HttpResponseError as error:
                if not 400 <= (error.status_code or 0) < 500:
                    raise
            self._asked_for_namespace = True
        return self._hierarchical

    def make_folder(self, path: str) -> None:
        with suppress(ResourceExistsError):
            sync(self.loop, self._blob(path).upload_blob, b"", metadata={"hdi_isfolder": "true"})

    def remove_folder(self, path: str) -> bool:
        """Remove a folder if it is empty, but never a file or a container. Returns whether it is gone."""
        if "/" not in path.strip("/"):
            return False
        blob = self._blob(path.rstrip("/"))
        try:
            found = sync(self.loop, blob.get_blob_properties)
            if not _marks_folder(found.metadata):
                return False
            sync(self.loop, blob.delete_blob, etag=found.etag, match_condition=MatchConditions.IfNotModified)
        except HttpResponseError as error:
            if error.status_code not in (404, 409, 412):
                raise
            return error.status_code == 404
        return True


def _marks_folder(metadata: Mapping[str, str] | None) -> bool:
    marks = (
        value for name, value in (metadata or {}).items() if name.lower() in ("hdi_isfolder", "is_directory")
    )
    return any(str(value).lower() == "true" for value in marks)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


async def _gives_tokens(credential: DefaultAzureCredential) -> bool:
    # Finding none is no fault, and the library would print a page about it.
    logger = logging.getLogger("azure.identity")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        await credential.get_token(_SCOPE)
    except ClientAuthenticationError:
        await credential.close()
        return False
    finally:
        logger.setLevel(level)
    return True
