"""S3: how many requests things take, public data, checksums and large copies."""

import http.server
import io
import json
import random
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outhaul.errors import BadInput
from outhaul.home import Home
from outhaul.records import Input, Source
from outhaul.spec.files import Folder, read
from outhaul.storage import remote
from outhaul.storage.destinations import open_destination, s3_copy
from outhaul.storage.errors import Changed, SourceError
from outhaul.storage.inputs import InputResolver
from outhaul.storage.results import ResultStore
from outhaul.storage.sources import read_location, read_source
from tests.storage.machine import LARGE, deliver, sha256
from tests.testbed.minio import Answer, Call, Cut, Flip
from tests.testbed.processes import eventually

pytestmark = pytest.mark.slow

MIB = 1 << 20
NOISE = random.Random(0).randbytes(16 * MIB)


def sources_at(url):
    return InputResolver(".").resolve(Input(url, None, ""))


def stored(minio, content, by="hash"):
    url = f"{minio.bucket()}/a"
    minio.put(url, content)
    source = Source("a", url, sha256(content), len(content)) if by == "hash" else sources_at(url)[0]
    minio.requests.clear()
    return source


def every(request):
    return True


def together(count):
    """An action that lets no request go on until this many are waiting."""
    barrier = threading.Barrier(count, timeout=60)
    return Call(lambda _: barrier.wait())


@pytest.mark.parametrize("by", ["hash", "version"])
@pytest.mark.parametrize("content", [b"", b"small"])
def test_a_small_input_takes_one_request_which_also_shows_a_change(minio, by, content):
    source = stored(minio, content, by)

    assert b"".join(read_source(source)) == content
    assert len(minio.requests) == 1
    for other in {b"SMALL", b"", b"longer"} - {content}:
        minio.put(source.url, other)
        with pytest.raises(SourceError, match="has changed"):
            next(read_source(source))
    minio.delete(source.url)
    with pytest.raises(SourceError, match="cannot read"):
        next(read_source(source))


def test_each_small_change_or_listing_takes_one_round_trip(minio):
    place = open_destination(f"{minio.bucket()}/out")

    place.put("in/a", b"1")
    assert place.get("in/a") == b"1"
    assert (list(place.entries("")), place.entries("missing")) == (["in", "in/a"], {})
    place.remove("in/a")

    assert [request.method for request in minio.requests] == ["PUT", "GET", "GET", "GET", "DELETE"]
    assert "Expect" not in minio.requests[0].headers


def test_a_listing_goes_on_past_its_first_page(minio):
    place = open_destination(minio.bucket())
    for name in "abcde":
        place.put(name, b"")
    place.filesystem.s3_additional_kwargs["MaxKeys"] = 2
    try:
        assert list(place.entries("")) == list("abcde")
    finally:
        del place.filesystem.s3_additional_kwargs["MaxKeys"]
    assert [request.method for request in minio.requests].count("GET") == 3


def test_thirty_two_requests_overlap(minio):
    source = stored(minio, b"small")
    place = open_destination(source.url.removesuffix("/a"))

    with minio.fault(every, together(32), 64), ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda _: b"".join(read_source(source)), range(32))) == [b"small"] * 32
        assert place.each(place.get, ["a"] * 32) == [b"small"] * 32

    assert [request.status for request in minio.requests] == [206] * 32 + [200] * 32


@pytest.fixture
def short_ranges(monkeypatch):
    monkeypatch.setattr(remote, "RANGE", 10_000)


def is_later_range(request):
    return not request.headers.get("Range", "bytes=0-").startswith("bytes=0-")


def test_a_large_input_comes_in_parallel_ranges_and_a_broken_one_is_asked_for_again(minio, short_ranges):
    source = stored(minio, NOISE[:205_000])

    with (
        minio.fault(is_later_range, together(remote.RANGES_AT_ONCE), remote.RANGES_AT_ONCE),
        minio.fault(is_later_range, Cut("response")),
    ):
        assert b"".join(read_source(source)) == NOISE[:205_000]

    assert len(minio.requests) == 21 + 1


def test_all_downloads_together_read_only_so_far_ahead_and_give_that_room_back(minio, short_ranges):
    source = stored(minio, NOISE[:200_000])

    for _ in range(2):
        minio.requests.clear()
        readers = [read_location(source.url) for _ in range(6)]
        assert {next(reader) for reader in readers} == {NOISE[:10_000]}
        most = 2 * len(readers) + remote.SPARE_RANGES
        eventually(lambda: sum(request.bytes_out == 10_000 for request in minio.requests) >= most)  # noqa: B023
        assert b"".join(readers[-1]) == NOISE[10_000:200_000]
        assert len(minio.requests) == most + 18
        for reader in readers:
            reader.close()


def test_an_object_that_is_replaced_while_it_is_read_is_never_pieced_together(minio, short_ranges):
    url = stored(minio, NOISE[:200_000]).url
    reader = read_location(url)
    next(reader)

    minio.put(url, NOISE[1:200_001])

    with pytest.raises(Changed):
        list(reader)


@pytest.fixture
def searches(minio, monkeypatch):
    """There are no credentials, and these are the requests to a metadata service that has none either."""
    asked = []

    class NoRole(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), NoRole) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
        yield asked
        server.shutdown()


def public_bucket(minio):
    url = minio.bucket()
    name = url.removeprefix("s3://")
    statement = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    minio.client.put_bucket_policy(Bucket=name, Policy=policy)
    return url


def test_public_buckets_are_read_with_no_credentials_and_one_search_for_them(minio, searches):
    first, second = public_bucket(minio), public_bucket(minio)
    minio.put(f"{first}/rows.csv", b"n\n")
    for name in "abc":
        minio.put(f"{second}/in/{name}", name.encode())
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr("inner", "zipped")
    minio.put(f"{first}/a.zip", archive.getvalue())

    assert read(f"{first}/rows.csv", "table", 100) == b"n\n"
    one_search = len(searches)
    assert list(Folder.at().glob(f"{second}/in/*", "")) == [f"{second}/in/{name}" for name in "abc"]
    assert [b"".join(read_source(source)) for source in sources_at(f"{second}/in")] == [b"a", b"b", b"c"]
    assert 0 < one_search == len(searches)
    for _ in range(3):
        assert b"".join(read_location(f"zip://inner::{first}/a.zip")) == b"zipped"
    assert len(searches) <= 2 * one_search


def test_a_private_bucket_says_that_no_credentials_were_found(minio, searches, tmp_path):
    url = minio.bucket()
    minio.put(f"{url}/a", b"1")

    for attempt in (
        lambda: sources_at(f"{url}/a"),
        lambda: read(f"{url}/a", "table", 100),
        lambda: list(Folder.at().glob(f"{url}/*", "")),
        ResultStore(public_bucket(minio), Home(tmp_path), "run").check_writable,
    ):
        with pytest.raises(BadInput, match="no AWS credentials were found"):
            attempt()


def test_wrong_credentials_are_not_mistaken_for_none(minio, monkeypatch):
    url = public_bucket(minio)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")

    with pytest.raises(BadInput, match="signature"):
        list(Folder.at().glob(f"{url}/*", ""))


def test_a_folders_marker_is_no_match_for_a_glob(minio):
    url = minio.bucket()
    minio.put(f"{url}/in/empty/", b"")
    minio.put(f"{url}/in/full/a", b"1")

    for pattern in ("in/**", "in/*/*", "i*/**"):
        assert list(Folder.at().glob(f"{url}/{pattern}", "")) == [f"{url}/in/full/a"]
    assert list(Folder.at().glob(f"{url}/in/*/", "")) == [f"{url}/in/empty", f"{url}/in/full"]


def has_new_checksum(request):
    names = ("x-amz-checksum-", "x-amz-sdk-checksum-", "x-amz-trailer")
    return any(name.lower().startswith(names) for name in request.headers)


def write_in_parts(place, monkeypatch):
    monkeypatch.setattr(remote, "BLOCK", 5 * MIB)
    writer = place.writer("parts", 6 * MIB)
    writer.write(NOISE[: 5 * MIB])
    writer.write(NOISE[5 * MIB : 6 * MIB])
    writer.finish()


def test_a_store_that_refuses_the_new_checksums_takes_results_and_checks_their_md5(
    minio, tmp_path, monkeypatch
):
    url = minio.bucket()
    store = ResultStore(url, Home(tmp_path), "run")

    with minio.fault(has_new_checksum, Answer(400, "InvalidArgument", "Unsupported header"), None):
        store.check_writable()
        deliver(store, "job", {"big": LARGE, "small": b"1", "empty": b""})
        write_in_parts(open_destination(url), monkeypatch)
        assert store.verify("job") == []

    uploads = [request for request in minio.requests if request.method == "PUT" and request.length]
    assert {request.part for request in uploads} >= {None, 1, 2}
    assert all("Content-MD5" in request.headers for request in uploads)


def test_a_body_that_is_damaged_on_its_way_is_refused_and_sent_again(minio):
    url = minio.bucket()

    with minio.fault(every, Flip("request")) as fault:
        open_destination(url).put("a", LARGE)

    assert (fault.hits[0].status, minio.get(f"{url}/a")) == (400, LARGE)


@pytest.mark.parametrize("where", ["variable", "profile"])
def test_the_users_own_choice_of_checksums_stands(minio, monkeypatch, tmp_path, where):
    if where == "variable":
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    else:
        (tmp_path / "config").write_text("[default]\nrequest_checksum_calculation = when_supported\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))

    open_destination(minio.bucket()).put("a", b"1")

    [request] = minio.requests
    assert has_new_checksum(request)
    assert "Content-MD5" not in request.headers


def test_urls_are_signed_with_version_4(minio):
    filesystem, path = remote.connect(f"{minio.bucket()}/a")

    assert "X-Amz-Algorithm=AWS4-HMAC-SHA256" in filesystem.url(path)


@settings(derandomize=True, max_examples=200)
@given(st.integers(1, 10_000 * (5 << 30)) | st.sampled_from([10_000 * s3_copy.PART + 1, 10_000 * (5 << 30)]))
def test_the_parts_of_any_copy_are_within_the_limits_of_s3(size):
    starts = s3_copy.part_starts(size)

    assert len(starts) <= 10_000
    assert 5 * MIB <= starts.step <= 5 << 30
    assert starts[0] == 0 < size - starts[-1] <= starts.step


@pytest.fixture
def large(minio, monkeypatch):
    """A place with the file `a`, which would have too many parts of the usual size."""
    monkeypatch.setattr(s3_copy, "PART", 5 * MIB)
    monkeypatch.setattr(s3_copy, "MOST_PARTS", 3)
    return open_destination(stored(minio, NOISE).url.removesuffix("/a"))


def test_a_large_object_moves_in_parallel_parts_that_grow_to_stay_few_enough(minio, large):
    with minio.fault(lambda request: request.part, together(3), 3):
        large.move("a", "b [1]?")

    assert sorted(request.part for request in minio.requests if request.part) == [1, 2, 3]
    assert (minio.names(large.url), minio.get(f"{large.url}/b [1]?") == NOISE) == (["b [1]?"], True)
    assert sum(request.bytes_in + request.bytes_out for request in minio.requests) < 10_000


@pytest.mark.parametrize(
    "failing",
    [
        lambda request: request.part == 2,
        lambda request: request.method == "POST" and "uploadId" in request.query,
    ],
    ids=["a part", "the completion"],
)
def test_a_copy_that_fails_leaves_no_parts_and_both_files_as_they_were(minio, large, failing):
    large.put("b", b"older")

    with minio.fault(failing, Answer(403, "AccessDenied"), None), pytest.raises(PermissionError):
        large.move("a", "b")

    assert (minio.uploads(), large.get("b"), minio.names(large.url)) == ([], b"older", ["a", "b"])


def test_a_copy_is_not_pieced_together_from_two_versions(minio, large, monkeypatch):
    monkeypatch.setattr(s3_copy, "PARTS_AT_ONCE", 1)
    replace = Call(lambda _: minio.put(f"{large.url}/a", NOISE[::-1]))

    with minio.fault(lambda request: request.part == 2, replace), pytest.raises(OSError, match="conditions"):
        large.copy("a", "b")

    assert (minio.uploads(), minio.names(large.url)) == ([], ["a"])
