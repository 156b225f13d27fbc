"""Copying an object inside S3, whatever its size."""

from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from outhaul.storage.remote import request

PART = 128 << 20
"""An object up to this size is copied in one request."""
MOST_PARTS = 10_000
PARTS_AT_ONCE = 8


def part_starts(size: int) -> range:
    """Where each part of a copy begins."""
    return range(0, size, max(PART, -(-size // MOST_PARTS)))


def copy_object(filesystem: Any, source: str, target: str) -> None:
    """Raises `FileNotFoundError`. A copy that fails leaves the target as it was, and no parts."""
    origin, place = (
        dict(zip(("Bucket", "Key"), filesystem.split_path(path), strict=False)) for path in (source, target)
    )

    def call(method: str, **parameters: object) -> Any:
        return request(filesystem, "call_s3", method, **place, **parameters)

    found = request(filesystem, "call_s3", "head_object", **origin)
    size = found["ContentLength"]
    if size <= PART:
        call("copy_object", CopySource=origin)
        return
    starts = part_starts(size)
    kept = {name: found[name] for name in ("ContentType", "Metadata") if name in found}
    upload = call("create_multipart_upload", **kept)["UploadId"]

    def copy_part(number: int, start: int) -> dict[str, object]:
        reply = call(
            "upload_part_copy",
            UploadId=upload,
            PartNumber=number,
            CopySource=origin,
            CopySourceIfMatch=found["ETag"],
            CopySourceRange=f"bytes={start}-{min(start + starts.step, size) - 1}",
        )
        return {"PartNumber": number, "ETag": reply["CopyPartResult"]["ETag"]}

    try:
        pool = ThreadPoolExecutor(PARTS_AT_ONCE)
        try:
            parts = [pool.submit(copy_part, *part) for part in enumerate(starts, 1)]
            wait(parts, return_when=FIRST_EXCEPTION)
        finally:
            # A part that is still being copied could outlive the abort.
            pool.shutdown(cancel_futures=True)
        listed = [part.result() for part in parts]
        call("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": listed})
    except BaseException:
        with suppress(Exception):
            call("abort_multipart_upload", UploadId=upload)
        raise
