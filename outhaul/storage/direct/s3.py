"""Multipart uploads and signed URLs on S3.

An upload goes to its file's final key, so nothing is copied or stored twice. A URL for one of its parts
is of no use once the upload has been finished or abandoned. A record at the upload's own key lets a later
controller find it.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from outhaul.errors import NewerFormat
from outhaul.runner.transfers import content_md5
from outhaul.storage import remote
from outhaul.storage.direct.base import LIFETIME, Bucket, Held, Signed, Upload

RECORD_FORMAT = 1


class S3Bucket(Bucket):
    def __init__(self, filesystem: Any, bucket: str) -> None:
        self.name = f"s3://{bucket}"
        self._filesystem = filesystem
        self._bucket = bucket

    def call(self, method: str, **arguments: object) -> Any:
        return remote.request(self._filesystem, "call_s3", method, Bucket=self._bucket, **arguments)

    @cached_property
    def _signer(self) -> Any:
        """botocore follows a bucket to its region when it makes a request, and not when it signs one."""
        filesystem = self._filesystem
        try:
            reply = self.call("head_bucket")
        except PermissionError as refusal:
            reply = getattr(refusal.__cause__, "response", {})
        region = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("x-amz-bucket-region")
        if region in (None, "", filesystem.s3.meta.region_name):
            return filesystem
        client = {**filesystem.client_kwargs, "region_name": region}
        options = {**filesystem.storage_options, "client_kwargs": client, "skip_instance_cache": True}
        return type(filesystem)(**options)

    def sign(self, method: str, key: str, lifetime: int, **arguments: object) -> str:
        return str(self._signer.url(f"{self._bucket}/{key}", lifetime, method, **arguments))

    def sign_read(self, key: str, version: str, lifetime: int = LIFETIME) -> Signed:
        return Signed(self.sign("get_object", key, lifetime), {"If-Match": f'"{version}"'} if version else {})

    def upload(self, key: str, own: str) -> "S3Upload":
        record = self._read(own)
        if "id" in record:
            upload = S3Upload(self, key, record["id"], own)
            with suppress(FileNotFoundError):
                upload.held()
                return upload
        elif record:
            self._abandon(own, record)
        return self.new_upload(key, own)

    def new_upload(self, key: str, own: str) -> "S3Upload":
        record = {"format": RECORD_FORMAT, "key": key}
        self.call("put_object", Key=own, Body=json.dumps(record).encode())
        upload = S3Upload(self, key, self.call("create_multipart_upload", Key=key)["UploadId"], own)
        self.call("put_object", Key=own, Body=json.dumps({**record, "id": upload.id}).encode())
        upload.is_new = True
        return upload

    def abandon_all(self, prefix: str) -> None:
        for name, entry in remote.listing(self._filesystem, f"{self._bucket}/{prefix}").items():
            if entry.kind == "file" and (record := self._read(f"{prefix}/{name}")):
                self._abandon(f"{prefix}/{name}", record)

    def _read(self, own: str) -> dict[str, Any]:
        try:
            record = dict(json.loads(remote.request(self._filesystem, "cat_file", f"{self._bucket}/{own}")))
        except FileNotFoundError:
            return {}
        if record["format"] > RECORD_FORMAT:
            raise NewerFormat(f"{self.name}/{own}", record["format"], RECORD_FORMAT)
        return record

    def _abandon(self, own: str, record: dict[str, Any]) -> None:
        key = record["key"]
        if "id" in record:
            S3Upload(self, key, record["id"], own).abandon()
            return
        # Its controller died as it made the upload, so that has no parts, if it exists.
        for found in self.call("list_multipart_uploads", Prefix=key).get("Uploads", ()):
            upload = S3Upload(self, key, found["UploadId"], own)
            if found["Key"] == key and not upload.held():
                upload.abandon()
        self.call("delete_object", Key=own)


class S3Upload(Upload):
    def __init__(self, bucket: S3Bucket, key: str, id: str, own: str) -> None:
        self.id = id
        self._bucket = bucket
        self._key = key
        self._own = own

    def _call(self, method: str, **arguments: object) -> Any:
        return self._bucket.call(method, Key=self._key, UploadId=self.id, **arguments)

    def _pages(self) -> Iterator[dict[str, Any]]:
        yield (page := self._call("list_parts"))
        while page.get("IsTruncated"):
            yield (page := self._call("list_parts", PartNumberMarker=page["NextPartNumberMarker"]))

    def held(self) -> dict[int, Held]:
        parts = (part for page in self._pages() for part in page.get("Parts", ()))
        return {part["PartNumber"]: Held(part["Size"], part["ETag"].strip('"')) for part in parts}

    def sign(self, number: int, size: int, md5: str) -> Signed:
        part = {"UploadId": self.id, "PartNumber": number, "ContentLength": size, "ContentMD5": md5}
        return Signed(self._bucket.sign("upload_part", self._key, LIFETIME, **part), {"Content-MD5": md5})

    def put(self, number: int, content: bytes) -> str:
        """Add a part from this process, and return its tag."""
        reply = self._call("upload_part", PartNumber=number, Body=content, ContentMD5=content_md5(content))
        return str(reply["ETag"].strip('"'))

    def finish(self, tags: Sequence[str]) -> None:
        parts = [{"PartNumber": number, "ETag": f'"{tag}"'} for number, tag in enumerate(tags, 1)]
        self._call("complete_multipart_upload", MultipartUpload={"Parts": parts})
        self._bucket.call("delete_object", Key=self._own)

    def abandon(self) -> None:
        with suppress(FileNotFoundError):
            self._call("abort_multipart_upload")
        self._bucket.call("delete_object", Key=self._own)
