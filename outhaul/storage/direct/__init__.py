"""Machines reading and writing an object store themselves, through short-lived signed URLs."""

from outhaul.storage import remote
from outhaul.storage.direct.base import Bucket
from outhaul.storage.locations import split_chain

_S3 = ("s3://", "s3a://")
_BLOB = ("az://", "abfs://", "abfss://")

_buckets: dict[tuple[int, str], Bucket] = {}


def is_in_bucket(url: str) -> bool:
    return url.startswith(_S3 + _BLOB) and not split_chain(url)[1]


def find_bucket(url: str) -> tuple[Bucket, str]:
    """The S3 bucket or Blob container of a URL for which `is_in_bucket`, and the URL's key in it."""
    filesystem, path = remote.connect(url)
    name, _, key = path.partition("/")
    # To fsspec, file systems with the same options are equal, whatever their credentials.
    known = id(filesystem), name
    if known not in _buckets:
        if url.startswith(_S3):
            from outhaul.storage.direct.s3 import S3Bucket

            _buckets.setdefault(known, S3Bucket(filesystem, name))
        else:
            from outhaul.storage.direct.blob import BlobContainer

            _buckets.setdefault(known, BlobContainer(filesystem, name))
    return _buckets[known], key
