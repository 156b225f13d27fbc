import base64
import hashlib
import http.client
import random
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.config import Config

from tests.testbed.minio import Answer, Call, Cut, Flip, Hold, IgnoreChecksums

pytestmark = pytest.mark.slow

DATA = random.Random(1).randbytes(3_000_000)
SHA256 = base64.b64encode(hashlib.sha256(DATA).digest()).decode()
CHECKSUM = {"x-amz-checksum-sha256": SHA256}


@pytest.fixture
def bucket(minio):
    return minio.bucket()


def place(bucket, key="a"):
    return {"Bucket": bucket.removeprefix("s3://"), "Key": key}


def sign(minio, operation, bucket, **parameters):
    return minio.client.generate_presigned_url(operation, {**place(bucket), **parameters})


def send(method, url, body=None, headers=None):
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def put_with_checksum(minio, bucket):
    return send("PUT", sign(minio, "put_object", bucket, ChecksumSHA256=SHA256), DATA, CHECKSUM)


def anything(request):
    return True


def differences(content):
    return sum(ours != theirs for ours, theirs in zip(DATA, content, strict=True))


def test_signed_urls_work_and_each_request_is_logged(minio, bucket):
    assert put_with_checksum(minio, bucket)[0] == 200
    assert send("GET", sign(minio, "get_object", bucket), headers={"Range": "bytes=5-"}) == (206, DATA[5:])
    assert minio.client.head_object(**place(bucket), ChecksumMode="ENABLED")["ChecksumSHA256"] == SHA256
    assert minio.names(bucket) == ["a"]
    assert {each.url for each in minio.requests} == {f"{bucket}/a"}
    assert [(r.method, r.presigned, r.status, r.bytes_in, r.bytes_out) for r in minio.requests] == [
        ("PUT", True, 200, len(DATA), 0),
        ("GET", True, 206, 0, len(DATA) - 5),
        ("HEAD", False, 200, 0, 0),
    ]


def test_header_that_was_not_signed_is_refused(minio, bucket):
    status, body = send("PUT", sign(minio, "put_object", bucket), DATA, CHECKSUM)
    assert (status, b"not signed" in body, minio.names(bucket)) == (403, True, [])


def test_signature_version_2_is_refused(minio, bucket):
    old = boto3.Session().client("s3", endpoint_url=minio.endpoint, config=Config(signature_version="s3"))
    assert send("PUT", old.generate_presigned_url("put_object", place(bucket)), DATA)[0] == 400
    with pytest.raises(old.exceptions.ClientError, match="AWS4-HMAC-SHA256"):
        old.put_object(**place(bucket), Body=b"old")


def test_put_of_unknown_length_is_refused(minio, bucket):
    url = sign(minio, "put_object", bucket)
    assert send("PUT", url, iter([DATA]))[0] == 501
    with socket.create_connection(("127.0.0.1", minio.port)) as connection:
        connection.sendall(f"PUT {url.removeprefix(minio.endpoint)} HTTP/1.1\r\n\r\nbody".encode())
        assert connection.recv(12) == b"HTTP/1.1 411"
    assert minio.names(bucket) == []


def test_part_with_a_hash_is_refused_unless_its_upload_named_that_hash(minio, bucket):
    statuses = []
    for options in ({}, {"ChecksumAlgorithm": "SHA256"}):
        upload = minio.client.create_multipart_upload(**place(bucket), **options)["UploadId"]
        url = sign(minio, "upload_part", bucket, UploadId=upload, PartNumber=1, ChecksumSHA256=SHA256)
        statuses.append(send("PUT", url, DATA, CHECKSUM)[0])
    assert statuses == [400, 200]


def test_copy_that_must_create_its_object_is_refused_the_second_time(minio, bucket):
    minio.put(f"{bucket}/a", b"x")
    copy = {**place(bucket, "b é"), "CopySource": place(bucket), "IfNoneMatch": "*"}
    minio.client.copy_object(**copy)
    with pytest.raises(minio.client.exceptions.ClientError, match="PreconditionFailed"):
        minio.client.copy_object(**copy)


def test_url_is_refused_for_another_key_and_once_it_has_expired(minio, bucket, monkeypatch):
    assert send("PUT", sign(minio, "put_object", bucket).replace("/a?", "/b?"), DATA * 5)[0] == 403
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime.now(UTC) - timedelta(hours=2))
    expired = sign(minio, "put_object", bucket)
    monkeypatch.undo()
    status, body = send("PUT", expired, DATA)
    assert (status, b"expired" in body, minio.names(bucket)) == (403, True, [])


def test_flipped_upload_is_refused_and_the_next_one_is_not_flipped(minio, bucket):
    with minio.fault(anything, Flip("request")) as fault:
        assert (put_with_checksum(minio, bucket)[0], minio.names(bucket)) == (400, [])
        assert put_with_checksum(minio, bucket)[0] == 200
    assert fault.hits == minio.requests[:1]


def test_store_that_ignores_checksums_keeps_a_flipped_upload(minio, bucket):
    with minio.fault(anything, IgnoreChecksums(), times=None), minio.fault(anything, Flip("request")):
        assert put_with_checksum(minio, bucket)[0] == 200
        assert "ChecksumSHA256" not in minio.client.head_object(**place(bucket), ChecksumMode="ENABLED")
    assert differences(minio.get(f"{bucket}/a")) == 1


def test_store_that_ignores_checksums_keeps_a_flipped_part(minio, bucket):
    client, where = minio.client, place(bucket, "a b+c/é")
    with minio.fault(anything, IgnoreChecksums(), None), minio.fault(lambda r: r.part == 1, Flip("request")):
        where["UploadId"] = client.create_multipart_upload(**where, ChecksumAlgorithm="SHA256")["UploadId"]
        part = {"PartNumber": 1, "ChecksumSHA256": SHA256}
        part["ETag"] = client.upload_part(**where, **part, Body=DATA)["ETag"]
        client.complete_multipart_upload(**where, MultipartUpload={"Parts": [part]})
    assert differences(minio.get(f"{bucket}/a b+c/é")) == 1


@pytest.mark.parametrize("after", [None, 0, len(DATA) - 1])
def test_flipped_download_differs_in_one_byte(minio, bucket, after):
    minio.put(f"{bucket}/a", DATA)
    with minio.fault(anything, Flip("response", after)):
        assert differences(send("GET", sign(minio, "get_object", bucket))[1]) == 1


def test_cut_upload_stores_nothing_and_cut_download_is_short(minio, bucket):
    with minio.fault(anything, Cut("request")), pytest.raises(ConnectionError):
        put_with_checksum(minio, bucket)
    assert (minio.requests[0].bytes_in, minio.names(bucket)) == (len(DATA) // 2, [])
    minio.put(f"{bucket}/a", DATA)
    with minio.fault(anything, Cut("response", 10)), pytest.raises(http.client.IncompleteRead) as short:
        send("GET", sign(minio, "get_object", bucket))
    assert short.value.partial == DATA[:10]


def test_answer_can_be_lost_after_the_store_has_acted(minio, bucket):
    with minio.fault(anything, Cut("response", 0)), pytest.raises(ConnectionError):
        put_with_checksum(minio, bucket)
    assert minio.get(f"{bucket}/a") == DATA


def test_outage_meets_only_the_requests_that_match_and_only_so_often(minio, bucket):
    seen = []
    with minio.fault(lambda r: r.method == "PUT", Answer(503), 2), minio.fault(anything, Call(seen.append)):
        send("GET", sign(minio, "get_object", bucket))
        for _ in range(3):
            put_with_checksum(minio, bucket)
    assert [each.status for each in minio.requests] == [404, 503, 503, 200]
    assert seen == minio.requests[:1]


@pytest.mark.parametrize(("direction", "meanwhile"), [("request", []), ("response", ["a"])])
def test_held_request_goes_on_when_it_is_let_go(minio, bucket, direction, meanwhile):
    hold = Hold(direction=direction)
    with ThreadPoolExecutor() as pool, minio.fault(anything, hold):
        upload = pool.submit(put_with_checksum, minio, bucket)
        assert hold.reached.wait(60)
        assert (minio.names(bucket), upload.done()) == (meanwhile, False)
        hold.until.set()
        assert upload.result()[0] == 200


def test_every_unfinished_upload_is_listed_until_it_ends(minio):
    client, first, second = minio.client, minio.bucket(), minio.bucket()
    places = [place(first, "deep/a b+é"), place(first, "deep/a b+é"), place(second), place(second, "z")]
    for where in places:
        where["UploadId"] = client.create_multipart_upload(**where)["UploadId"]
    assert minio.uploads() == sorted([f"{first}/deep/a b+é"] * 2 + [f"{second}/a", f"{second}/z"])
    client.abort_multipart_upload(**places[0])
    part = {"PartNumber": 1, "ETag": client.upload_part(**places[2], PartNumber=1, Body=b"x")["ETag"]}
    client.complete_multipart_upload(**places[2], MultipartUpload={"Parts": [part]})
    assert minio.uploads() == sorted([f"{first}/deep/a b+é", f"{second}/z"])
    minio.reset()
    assert (minio.uploads(), minio.requests) == ([], [])


def test_front_holds_little_of_a_large_body(minio, bucket):
    size = {"Content-Length": str(len(DATA) * 12)}
    url = sign(minio, "put_object", bucket)
    tracemalloc.start()
    try:
        assert send("PUT", url, iter([DATA] * 12), size)[0] == 200
        assert tracemalloc.get_traced_memory()[1] < len(DATA)
    finally:
        tracemalloc.stop()
