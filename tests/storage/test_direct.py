"""Direct transfers: the runner's own code on one side, and a real MinIO or Azurite on the other."""

import asyncio
import hashlib
import json
import random
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from azure.identity.aio import ClientSecretCredential
from azure.storage.blob.aio import BlobServiceClient
from fsspec.asyn import get_loop, sync

from outhaul.home import Home
from outhaul.records import File, Source
from outhaul.runner import transfers
from outhaul.runner.layout import Layout
from outhaul.storage import remote
from outhaul.storage.direct import find_bucket
from outhaul.storage.direct import route as routes
from outhaul.storage.direct import s3 as signing
from outhaul.storage.direct.base import CannotSign, part_size
from outhaul.storage.direct.blob import BlobContainer
from outhaul.storage.direct.inputs import download_directly
from outhaul.storage.direct.route import Route
from outhaul.storage.errors import ChecksumMismatch, DestinationError
from outhaul.storage.results import Delivery, ResultStore
from tests.testbed.azure_fixtures import started
from tests.testbed.minio import Answer, Call, Cut, Flip, IgnoreChecksums

pytestmark = pytest.mark.slow

PART = 5 << 20
CONTENT = random.Random(1).randbytes(2 * PART + 1000)
NAME = "deep/a b+c%20&é?#.bin"


@pytest.fixture(autouse=True)
def small_parts_and_short_waits(monkeypatch):
    monkeypatch.setattr(transfers, "PART", PART)
    monkeypatch.setattr(routes, "RETRY_WAITS", (0, 0, 0))


class Host:
    """A machine's disk. Requests and answers go through JSON, as on a line."""

    def __init__(self, folder, mode="auto"):
        self.layout = Layout(str(folder / "host"), "m1")
        self.layout.make()
        self.said, self.moved, self.relayed, self.attempts = [], [], 0, 0
        self.rewrite = lambda request: request
        self.connect(mode)

    def connect(self, mode="auto"):
        self.route = Route(mode, self._call, self.said.append)

    async def _call(self, attempt, *request):
        request = json.loads(self.rewrite(json.dumps(request)))
        answer = await asyncio.to_thread(transfers.serve, self.layout, self.moved.append, *request)
        return json.loads(json.dumps(answer))

    def made(self, content=CONTENT, name=NAME):
        self.attempts += 1
        path = Path(self.layout.file(self.attempts, 0, name))
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
        file = File(name, len(content), hashlib.sha256(content).hexdigest())
        return Delivery("job", self.attempts, 0, [file], {"job": "job", "attempt": self.attempts})

    def deliver(self, store, delivery):
        return asyncio.run(store.deliver([delivery], self, self.route))[0]

    def download(self, source):
        return asyncio.run(download_directly([source], self.route))

    def blob(self, source):
        return Path(self.layout.blob(source.key)).read_bytes()

    def path_of(self, file):
        return None

    async def stream(self, file):
        self.relayed += file.file.size
        yield Path(self.layout.file(file.attempt, 0, file.file.path)).read_bytes()


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def results(minio):
    return f"{minio.bucket()}/results [1]"


@pytest.fixture
def store(results, tmp_path):
    store = ResultStore(results, Home(tmp_path / "home"), "run-1")
    yield store
    store.close()


def of_the_file(number=None):
    return lambda request: request.presigned and NAME in request.path and number in (None, request.part)


def parts_sent(minio):
    return sorted(request.part for request in minio.requests if of_the_file()(request))


def assert_delivered(minio, results, store):
    assert minio.get(f"{results}/job/{NAME}") == CONTENT
    assert store.verify("job") == []
    store.close()
    assert sorted(minio.names(results)) == [f"job/{NAME}", "job/outhaul.json"]
    assert minio.uploads() == []


def test_a_machine_uploads_in_parts_and_the_manifest_comes_last(minio, results, store, host):
    assert host.deliver(store, host.made()) is None
    writes = [request.path for request in minio.requests if request.method in ("PUT", "POST")]
    assert writes[-1].endswith("/job/outhaul.json")
    assert (host.relayed, sum(host.moved), parts_sent(minio)) == (0, len(CONTENT), [1, 2, 3])
    assert host.said == [f"outputs go to {results.rpartition('/')[0]} directly"]
    assert_delivered(minio, results, store)


def test_a_machine_gets_no_secret_and_only_short_lived_urls_for_parts(minio, store, host):
    heard = []
    host.rewrite = lambda request: heard.append(request) or request
    assert host.deliver(store, host.made()) is None
    assert minio.env["AWS_SECRET_ACCESS_KEY"] not in "".join(heard)
    signed = [request for request in minio.requests if request.presigned]
    assert signed
    for request in signed:
        assert int(request.query["X-Amz-Expires"]) <= 900
        assert "uploadId" in request.query
        assert "content-md5" in request.query["X-Amz-SignedHeaders"]


@pytest.mark.parametrize("action", [Flip("request"), Cut("request"), Answer(503)], ids=repr)
def test_only_the_part_that_went_wrong_is_sent_again(minio, results, store, host, action):
    with minio.fault(of_the_file(2), action, times=2):
        assert host.deliver(store, host.made()) is None
    assert (parts_sent(minio), host.relayed) == ([1, 2, 2, 2, 3], 0)
    assert_delivered(minio, results, store)


def test_a_flipped_byte_that_the_store_lets_pass_shows_in_its_list_of_parts(minio, results, store, host):
    with minio.fault(of_the_file(2), Flip("request")), minio.fault(of_the_file(2), IgnoreChecksums()):
        assert host.deliver(store, host.made()) is None
    assert [request.status for request in minio.requests if of_the_file(2)(request)] == [200, 200]
    assert_delivered(minio, results, store)


def test_a_url_that_has_run_out_is_signed_again(minio, results, store, host, monkeypatch):
    def outlast_the_urls(request):
        if "put_parts" in request and "deep" in request and signing.LIFETIME == 1:
            monkeypatch.setattr(signing, "LIFETIME", 900)
            time.sleep(2.1)
        elif "hash_parts" in request:
            monkeypatch.setattr(signing, "LIFETIME", 1)
        return request

    host.rewrite = outlast_the_urls
    assert host.deliver(store, host.made()) is None
    assert sorted(r.status for r in minio.requests if of_the_file()(r)) == [200] * 3 + [403] * 3
    assert host.relayed == 0
    assert_delivered(minio, results, store)


def test_after_an_outage_the_old_result_is_whole_and_the_upload_goes_on(minio, results, store, host):
    old = host.made(b"old" * 100_000)
    assert host.deliver(store, old) is None
    new = host.made()
    minio.requests.clear()
    with minio.fault(of_the_file(3), Answer(503), times=None):
        assert isinstance(host.deliver(store, new), DestinationError)
    assert (store.manifest("job").files, store.verify("job")) == (old.files, [])
    assert host.deliver(store, new) is None
    assert (parts_sent(minio).count(1), parts_sent(minio).count(2), host.relayed) == (1, 1, 0)
    assert_delivered(minio, results, store)


@pytest.mark.parametrize("goes_on", [True, False])
def test_the_next_controller_goes_on_with_the_parts_or_removes_them(minio, results, host, tmp_path, goes_on):
    dead, delivery = ResultStore(results, Home(tmp_path / "home"), "run-1"), host.made()
    with minio.fault(of_the_file(3), Answer(503), times=None):
        assert host.deliver(dead, delivery)
    assert minio.uploads() == [f"{results}/job/{NAME}"]
    minio.requests.clear()
    host.connect()
    store = ResultStore(results, Home(tmp_path / "home"), "run-1")
    assert store.try_lock(["job"]) is None
    if goes_on:
        assert host.deliver(store, delivery) is None
        assert parts_sent(minio) == [3]
        assert_delivered(minio, results, store)
    else:
        store.close()
        assert (minio.uploads(), minio.names(results)) == ([], [])


def test_an_upload_whose_id_was_never_recorded_is_removed(minio, results, store, host):
    def is_second_record(request):
        return (
            request.method == "PUT"
            and "/uploads/" in request.path
            and results + f"/job/{NAME}" in minio.uploads()
        )

    with minio.fault(is_second_record, Answer(403, "AccessDenied"), times=None):
        assert host.deliver(store, host.made())
    assert minio.uploads()
    store.close()
    assert (minio.uploads(), minio.names(results)) == ([], [])


def test_an_output_that_changed_on_the_machine_is_not_uploaded(minio, store, host):
    delivery = host.made()
    Path(host.layout.file(1, 0, NAME)).write_bytes(CONTENT[::-1])
    assert isinstance(host.deliver(store, delivery), ChecksumMismatch)
    assert (parts_sent(minio), store.manifest("job")) == ([], None)


def unchecked(minio, host):
    return minio.fault(lambda request: request.presigned, IgnoreChecksums(), times=None)


def unreachable(minio, host):
    return minio.fault(lambda request: request.presigned, Cut("request", 0), times=None)


def forbidden(minio, host):
    return minio.fault(lambda request: request.presigned, Answer(403, "AccessDenied"), times=None)


OBSTACLES = [
    (unchecked, "does not check the hash"),
    (unreachable, "cannot reach"),
    (forbidden, "AccessDenied"),
]


@pytest.mark.parametrize(("obstacle", "words"), OBSTACLES)
def test_auto_relays_and_says_why(minio, results, store, host, obstacle, words):
    with obstacle(minio, host):
        assert host.deliver(store, host.made()) is None
    [said] = host.said
    assert "through the controller" in said
    assert words in said
    assert (host.relayed, parts_sent(minio)) == (len(CONTENT), [])
    assert_delivered(minio, results, store)


@pytest.mark.parametrize(("obstacle", "words"), OBSTACLES)
def test_direct_turns_a_new_machine_away_and_never_relays(minio, store, host, obstacle, words):
    host.connect("direct")
    with obstacle(minio, host):
        with pytest.raises(DestinationError, match=words):
            asyncio.run(store.begin_route(host.route, is_new=True))
        assert words in str(host.deliver(store, host.made()))
    assert (host.relayed, minio.uploads()) == (0, [])


def test_auto_relays_a_result_when_the_machine_loses_its_way_to_the_store(minio, results, store, host):
    with minio.fault(of_the_file(2), Cut("request"), times=None):
        assert host.deliver(store, host.made()) is None
    assert host.relayed == len(CONTENT)
    assert_delivered(minio, results, store)


@pytest.mark.parametrize("mode", ["auto", None])
def test_a_versioned_bucket_stores_an_output_once(minio, results, store, host, mode):
    bucket = results.split("/")[2]
    minio.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    host.route = mode and host.route
    assert host.deliver(store, host.made()) is None
    sizes = [version["Size"] for version in minio.client.list_object_versions(Bucket=bucket)["Versions"]]
    assert [size for size in sizes if size > 10_000] == [len(CONTENT)]
    assert not any("x-amz-copy-source" in request.headers for request in minio.requests)


def test_a_relayed_file_with_the_wrong_hash_leaves_no_parts(minio, store, host):
    host.route, delivery = None, host.made()
    Path(host.layout.file(1, 0, NAME)).write_bytes(CONTENT[::-1])
    assert isinstance(host.deliver(store, delivery), ChecksumMismatch)
    assert (minio.uploads(), store.manifest("job")) == ([], None)


def test_the_largest_object_fits_in_the_parts_that_s3_allows():
    largest = 5 << 40
    assert part_size(largest) <= 5 << 30
    assert -(-largest // part_size(largest)) <= 10_000


# Inputs


def stored_input(put, url, *, by_hash):
    put(url, CONTENT)
    if by_hash:
        return Source("in", url, hashlib.sha256(CONTENT).hexdigest(), len(CONTENT))
    return Source("in", url, "a" * 64, len(CONTENT), version=remote.look(*remote.connect(url)).version)


def ranges_read(minio):
    reads = (request for request in minio.requests if request.presigned)
    return sorted(int(request.headers["Range"][6:].partition("-")[0]) // PART for request in reads)


def second_range(request):
    return request.presigned and request.headers["Range"].startswith(f"bytes={PART}-")


@pytest.mark.parametrize("by_hash", [True, False])
@pytest.mark.parametrize("action", [Cut("response"), Answer(503), Answer(403, "AccessDenied")], ids=repr)
def test_a_broken_download_goes_on_from_its_parts(minio, results, host, action, by_hash):
    source = stored_input(minio.put, f"{results}/{NAME}", by_hash=by_hash)
    with minio.fault(second_range, action, times=3):
        assert host.download(source) == {source.key: None}
    assert ranges_read(minio) == [0, 1, 1, 1, 1, 2]
    assert host.blob(source) == CONTENT


@pytest.mark.parametrize("by_hash", [True, False])
def test_a_byte_that_flips_in_a_download_is_found(minio, results, host, by_hash):
    source = stored_input(minio.put, f"{results}/{NAME}", by_hash=by_hash)
    with minio.fault(second_range, Flip("response")) as fault:
        assert host.download(source) == {source.key: None}
    assert fault.hits
    assert host.blob(source) == CONTENT


@pytest.mark.parametrize("by_hash", [True, False])
def test_an_input_that_changes_during_its_download_is_never_used(minio, results, host, by_hash):
    host.connect("direct")
    source = stored_input(minio.put, f"{results}/{NAME}", by_hash=by_hash)
    with minio.fault(second_range, Call(lambda _: minio.put(source.url, CONTENT[::-1]))):
        [reason] = host.download(source).values()
    assert ("other content" if by_hash else "has changed since the run started") in reason
    assert not Path(host.layout.blob(source.key)).exists()


def test_a_machine_that_may_not_read_the_store_is_asked_only_once(minio, results, host):
    source = stored_input(minio.put, f"{results}/{NAME}", by_hash=True)
    with forbidden(minio, host):
        assert host.download(source) == {}
        minio.requests.clear()
        assert host.download(source) == {}
    assert minio.requests == []
    [said] = host.said
    assert "through the controller, as the store answers the machine with HTTP status 403" in said


def test_a_public_input_needs_no_credentials(minio, results, host, monkeypatch):
    source = stored_input(minio.put, f"{results}/{NAME}", by_hash=False)
    bucket = results.split("/")[2]
    anyone = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{bucket}/*",
    }
    minio.client.put_bucket_policy(
        Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [anyone]})
    )
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert host.download(source) == {source.key: None}
    assert host.blob(source) == CONTENT


def test_urls_are_signed_for_the_region_that_the_bucket_is_in(s3):
    s3.client.create_bucket(Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-north-1"})
    bucket, key = find_bucket("s3://far/file")
    assert "%2Feu-north-1%2Fs3%2F" in bucket.sign_read(key, "").url


# Azure Blob


@pytest.fixture
def container(azure):
    with azure.blobs() as blobs:
        yield blobs.create_container("direct")
        blobs.delete_container("direct")


def test_a_machine_writes_and_reads_blobs_through_urls_for_single_blobs(azure, container, host, tmp_path):
    heard, flips = [], []
    host.rewrite = lambda request: heard.append(request) or request

    def flip_once(name, body):
        if name.startswith("node PUT") and len(body) == PART and not flips:
            flips.append(name)
            return bytes([body[0] ^ 1]) + body[1:]
        return body

    azure.storage.tamper = flip_once
    store = ResultStore("az://direct/results", Home(tmp_path / "home"), "run-1")
    assert host.deliver(store, host.made(name="a b+é.bin")) is None
    store.close()
    assert flips
    assert (host.relayed, sum(host.moved), store.verify("job")) == (0, len(CONTENT) + PART, [])
    names = [blob.name for blob in container.list_blobs(include=["uncommittedblobs"])]
    assert sorted(names) == ["results/job/a b+é.bin", "results/job/outhaul.json"]
    for by_hash in (True, False):
        source = stored_input(lambda *_: None, "az://direct/results/job/a b+é.bin", by_hash=by_hash)
        assert host.download(source) == {source.key: None}
        assert host.blob(source) == CONTENT
    assert "".join(heard).count("sr=b") == "".join(heard).count("sig=") > 0


def test_blocks_that_no_result_took_are_removed(azure, container, host, tmp_path):
    host.connect("direct")
    azure.storage.tamper = lambda name, body: body[::-1] if len(body) == 1000 else body
    store = ResultStore("az://direct/results", Home(tmp_path / "home"), "run-1")
    assert "Md5Mismatch" in str(host.deliver(store, host.made()))
    assert list(container.list_blobs(include=["uncommittedblobs"]))
    store.close()
    assert list(container.list_blobs(include=["uncommittedblobs"])) == []


def test_entra_id_signs_by_delegation_and_a_sas_is_never_passed_on(tmp_path):
    def container_of(service):
        return BlobContainer(SimpleNamespace(loop=get_loop(), service_client=service), "lab")

    with started(tmp_path / "entra", entra=True) as bed:
        bed.add_container("lab")
        with bed.blobs() as blobs:
            for name in ("a", "b"):
                blobs.get_blob_client("lab", name).upload_blob(b"data")
        trust = {"connection_verify": bed.env["SSL_CERT_FILE"]}
        application = [bed.env[f"AZURE_{name}"] for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")]
        credential = ClientSecretCredential(*application, authority=bed.env["AZURE_AUTHORITY_HOST"], **trust)
        service = BlobServiceClient(bed.target["storage"], credential, **trust)
        url = container_of(service).sign_read("a", "").url
        for client in (service, credential):
            sync(get_loop(), client.close)
        assert "skoid=" in url
        assert (bed.status_of(url), bed.status_of(url.replace("/a?", "/b?"))) == (200, 403)
        with pytest.raises(CannotSign):
            container_of(BlobServiceClient(f"{bed.target['storage']}?{url.partition('?')[2]}")).sign_read(
                "a", ""
            )
