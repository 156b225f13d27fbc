"""Azure storage: the account that a URL names, public data, and real folders."""

import hashlib
import io
import zipfile
from contextlib import ExitStack, closing

import fsspec
import pytest

from outhaul import filesystems
from outhaul.errors import BadInput
from outhaul.home import Home
from outhaul.records import Input
from outhaul.spec.files import Folder, read
from outhaul.storage import remote
from outhaul.storage.destinations import open_destination
from outhaul.storage.errors import SourceError
from outhaul.storage.inputs import InputResolver
from outhaul.storage.locks import FileLock, Taken
from outhaul.storage.results import ResultStore
from outhaul.storage.sources import read_location, read_source
from tests.storage.machine import LARGE, deliver
from tests.testbed import blob_accounts
from tests.testbed.azure_batch import storage
from tests.testbed.azure_batch.faults import Refusal
from tests.testbed.blob_accounts import FLAT, HIERARCHICAL, OTHER

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def accounts_bed(tmp_path_factory):
    if reason := storage.unavailable():
        pytest.skip(reason)
    with blob_accounts.start(tmp_path_factory.mktemp("accounts")) as bed:
        yield bed


@pytest.fixture
def accounts(accounts_bed, monkeypatch):
    accounts_bed.reset()
    accounts_bed.sign_out(monkeypatch)
    return accounts_bed


@pytest.fixture
def signed_in(accounts):
    accounts.token = "a-token"
    return accounts


@pytest.fixture
def store_at(accounts, tmp_path):
    with ExitStack() as stores:
        yield lambda url, *more: stores.enter_context(closing(ResultStore(url, Home(tmp_path), *more)))


def url_of(account, container):
    return f"abfss://{container}@{account}.dfs.core.windows.net"


def content(url):
    return b"".join(read_location(url))


def sources_at(url):
    return InputResolver(".").resolve(Input(url, None, ""))


def use(monkeypatch, accounts, account, way):
    variables = {
        "connection string": {"CONNECTION_STRING": accounts.connection_string(account)},
        "SAS in a connection string": {
            "CONNECTION_STRING": f"BlobEndpoint=https://{account}.blob.core.windows.net;"
            f"SharedAccessSignature={accounts.sas(account)}"
        },
        "key": {"ACCOUNT_NAME": account, "ACCOUNT_KEY": accounts.keys[account]},
        "SAS": {"ACCOUNT_NAME": account, "SAS_TOKEN": accounts.sas(account)},
        "key alone": {"ACCOUNT_KEY": accounts.keys[account]},
        "SAS alone": {"SAS_TOKEN": accounts.sas(account)},
        "fsspec's settings": {},
    }[way]
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    if not variables:
        settings = {"account_name": account, "account_key": accounts.keys[account]}
        monkeypatch.setitem(fsspec.config.conf, "abfs", settings)


WAYS = ["connection string", "SAS in a connection string", "key", "SAS", "fsspec's settings"]


@pytest.mark.parametrize("way", [*WAYS, "SAS alone"])
def test_a_url_reaches_the_account_that_it_names_and_no_other_accounts_secret_goes_there(
    signed_in, monkeypatch, way
):
    container = signed_in.container(FLAT, OTHER)
    for account in (FLAT, OTHER):
        signed_in.put(account, f"{container}/whose", account.encode())
    use(monkeypatch, signed_in, OTHER, way)

    assert content(f"{url_of(FLAT, container)}/whose") == FLAT.encode()
    open_destination(url_of(FLAT, container)).put("new", b"1")

    assert signed_in.names(FLAT, container) == {"whose", "new"}
    assert {(sent.account, sent.authorization) for sent in signed_in.requests} == {(FLAT, "Bearer a-token")}
    assert not any("sig=" in sent.target for sent in signed_in.requests)


@pytest.mark.parametrize("way", [*WAYS, "key alone"])
def test_an_account_gets_its_own_secret_however_the_url_is_written(accounts, monkeypatch, way):
    container = accounts.container(FLAT)
    use(monkeypatch, accounts, FLAT, way)
    urls = [url_of(FLAT, container), f"abfs://{FLAT}.dfs.core.windows.net/{container}"]
    urls += [] if way == "key alone" else [f"az://{container}"]

    places = [open_destination(f"{url}/out") for url in urls]
    places[0].put("staged", b"1")
    places[0].move("staged", "file")

    assert [place.get("file") for place in places] == [b"1"] * len(places)
    assert len({place.identity for place in places}) == 1
    assert accounts.token_requests == 0


def test_an_accounts_key_is_used_though_a_connection_string_is_for_another(accounts, monkeypatch):
    container = accounts.container(FLAT, OTHER)
    use(monkeypatch, accounts, OTHER, "connection string")
    use(monkeypatch, accounts, FLAT, "key")

    open_destination(url_of(FLAT, container)).put("named", b"1")
    open_destination(f"az://{container}").put("unnamed", b"1")

    assert [accounts.names(account, container) for account in (FLAT, OTHER)] == [{"named"}, {"unnamed"}]


def test_an_account_of_the_same_name_in_another_cloud_is_another_account(accounts, monkeypatch):
    use(monkeypatch, accounts, FLAT, "connection string")

    client = remote.connect(f"abfss://data@{FLAT}.dfs.core.chinacloudapi.cn/a")[0].service_client

    assert (client.url, client.credential) == (f"https://{FLAT}.blob.core.chinacloudapi.cn/", None)


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("abfss://data@archive.dfs.example.test/a", "is not the host of an Azure storage account"),
        ("az://data/a", "names no Azure storage account"),
    ],
)
def test_a_url_that_leads_to_no_account_is_refused_before_anything_is_sent(signed_in, url, problem):
    with pytest.raises(BadInput, match=problem):
        remote.connect(url)
    assert (signed_in.requests, signed_in.token_requests) == ([], 0)


def test_every_file_of_a_run_comes_from_the_account_that_its_url_names(signed_in, study, monkeypatch):
    container = signed_in.container(FLAT, OTHER)
    use(monkeypatch, signed_in, OTHER, "connection string")
    top = url_of(FLAT, container)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr("inner", "zipped\n")
    job_file = f"""
        name: join
        results: {top}/out
        table: rows.csv
        sweep: {{file: {{glob: "{top}/in/*.txt"}}}}
        plugins: [tool]
        inputs: ["{{{{file}}}}", "zip://inner::{top}/a.zip"]
        command: cat a.txt inner "$OUTHAUL_PLUGIN_TOOL/word" > out; echo {{{{n}}}} >> out
        outputs: [out]
    """
    files = {"jobs.yaml": job_file, "rows.csv": "n\n7\n", "in/a.txt": "swept\n", "tool/word": "plugin\n"}
    for name, data in {**files, "a.zip": archive.getvalue()}.items():
        signed_in.put(FLAT, f"{container}/{name}", data)
    monkeypatch.setattr(study, "write", lambda _: f"{top}/jobs.yaml")

    run = study.run({})

    [job] = run.jobs
    assert (job.state, job.params["file"]) == ("succeeded", f"{top}/in/a.txt"), job.reason
    assert content(f"{top}/out/{job.id}/out") == b"swept\nzipped\nplugin\n7\n"
    assert {sent.account for sent in signed_in.requests} == {FLAT}
    assert f"{top}/out" in repr(run)


def test_the_same_folder_in_two_accounts_has_two_locks(signed_in, store_at):
    container = signed_in.container(FLAT, OTHER)
    first, second, third = (
        store_at(f"{url_of(account, container)}/out", f"run-{number}")
        for number, account in enumerate((FLAT, OTHER, FLAT))
    )

    assert (first.try_lock(["fit"]), second.try_lock(["fit"])) == (None, None)
    assert third.try_lock(["fit"]).startswith("run run-0 ")


def test_a_run_of_the_first_release_and_one_of_today_keep_each_other_out(signed_in, store_at, tmp_path):
    container, home = signed_in.container(FLAT), Home(tmp_path)
    released = str(
        home.folder("locks") / hashlib.sha256(f"abfs://{container}/out/step-fit".encode()).hexdigest()
    )
    store = store_at(f"{url_of(FLAT, container)}/out", "new")

    lock = FileLock(released, "run old")
    assert store.try_lock(["fit"]) == "run old"
    lock.release()
    assert store.try_lock(["fit"]) is None
    with pytest.raises(Taken, match="run new"):
        FileLock(released, "run old")


def test_a_public_container_is_read_with_no_credentials_and_one_search_for_them(
    accounts, monkeypatch, caplog
):
    container = accounts.container(FLAT, public="container")
    use(monkeypatch, accounts, OTHER, "SAS")
    for name in "abc":
        accounts.put(FLAT, f"{container}/in/{name}", name.encode())
    top = url_of(FLAT, container)

    assert read(f"{top}/in/a", "table", 100) == b"a"
    searched = accounts.token_requests
    assert list(Folder.at().glob(f"{top}/in/*", "")) == [f"{top}/in/{name}" for name in "abc"]
    assert [b"".join(read_source(source)) for source in sources_at(f"{top}/in")] == [b"a", b"b", b"c"]
    with pytest.raises(BadInput, match="does not exist"):
        sources_at(f"{top}/in/d")

    assert 0 < searched == accounts.token_requests
    assert not any(sent.authorization or "sig=" in sent.target for sent in accounts.requests)
    assert caplog.records == []


@pytest.mark.parametrize(
    "answer",
    [(401, "NoAuthenticationInformation"), (404, "ResourceNotFound"), (409, "PublicAccessNotPermitted")],
)
def test_a_private_container_says_that_no_credentials_were_found(accounts, store_at, monkeypatch, answer):
    container = accounts.container(FLAT)
    accounts.put(FLAT, f"{container}/a", b"1")
    accounts.to_strangers = Refusal(*answer)
    top = url_of(FLAT, container)

    for attempt in (
        lambda: sources_at(f"{top}/a"),
        lambda: read(f"{top}/a", "table", 100),
        lambda: list(Folder.at().glob(f"{top}/*", "")),
        store_at(top, "run").check_writable,
    ):
        with pytest.raises(BadInput, match=f"no credentials were found for the Azure storage account {FLAT}"):
            attempt()

    accounts.token = "after-signing-in"
    monkeypatch.setattr(filesystems, "SEARCH_AGAIN_SECONDS", 0)
    assert content(f"{top}/a") == b"1"


def test_each_small_thing_takes_one_request(signed_in):
    top = url_of(FLAT, signed_in.container(FLAT))
    place = open_destination(top)
    place.put("in/small", b"1")
    place.put("in/empty", b"")
    empty, small = sources_at(f"{top}/in")

    for call in (
        lambda: list(read_source(small)),
        lambda: list(read_source(empty)),
        lambda: place.get("in/small"),
        lambda: place.put("other", b"2"),
        lambda: place.copy("other", "copy"),
        lambda: place.entries("in"),
        lambda: place.entries("missing"),
        lambda: place.remove("other"),
    ):
        signed_in.requests.clear()
        call()
        assert len(signed_in.requests) == 1, signed_in.requests


def test_a_blob_is_read_in_ranges_and_only_in_the_version_that_the_run_began_with(signed_in, monkeypatch):
    monkeypatch.setattr(remote, "RANGE", 100_000)
    container = signed_in.container(FLAT)
    signed_in.put(FLAT, f"{container}/a", LARGE)
    [source] = sources_at(f"{url_of(FLAT, container)}/a")

    assert b"".join(read_source(source)) == LARGE
    signed_in.put(FLAT, f"{container}/a", LARGE[::-1])
    with pytest.raises(SourceError, match="has changed"):
        next(read_source(source))


def test_a_move_waits_for_its_copy_and_keeps_the_original_if_that_fails(signed_in, monkeypatch):
    monkeypatch.setattr("outhaul.filesystems.azure.COPY_POLL_SECONDS", 0)
    place = open_destination(url_of(FLAT, signed_in.container(FLAT)))
    place.put("a", b"1")

    signed_in.copy_statuses = ["pending", "pending"]
    place.move("a", "b")
    assert (signed_in.copy_statuses, list(place.entries(""))) == ([], ["b"])

    signed_in.copy_statuses = ["pending", "failed"] * 4
    with pytest.raises(OSError, match="status is failed"):
        place.move("b", "c")
    assert place.get("b") == b"1"


def test_real_folders_go_with_their_last_file(signed_in, store_at):
    container = signed_in.container(HIERARCHICAL)
    store = store_at(f"{url_of(HIERARCHICAL, container)}/study/out", "run", 1)
    store.check_writable()
    assert signed_in.names(HIERARCHICAL, container) == set()

    assert store.try_lock(["fit"]) is None
    deliver(store, "fit/a", {"deep/er/big": LARGE}, "one")
    deliver(store, "fit/a", {"deep": b"now a file"}, "two")
    deliver(store, "fit/a", {"last": b"3"}, "three")
    deliver(store, "fit/gone", {"in/side": b"4"})
    store.discard("fit/gone")
    assert store.adopt([("fit/a", store.manifest("fit/a"), {"job": "fit/b"})]) == [None]
    store.write_index([], lambda _: True)
    [kept] = store.versions("fit/b")
    store.close()

    left = signed_in.names(HIERARCHICAL, f"{container}/study/out")
    files = {name for name in left if not name.endswith("/")}
    assert files == {"index.csv", "fit/b/last", "fit/b/outhaul.json", f"{kept}/deep", f"{kept}/outhaul.json"}
    assert [folder for folder in left - files if not any(name.startswith(folder) for name in files)] == []


def test_an_empty_folder_that_a_job_left_is_a_real_one(signed_in, store_at):
    container = signed_in.container(HIERARCHICAL)
    store = store_at(url_of(HIERARCHICAL, container), "run")

    for fingerprint in ("one", "two"):
        deliver(store, "job", {"plots": None}, fingerprint)
    store.close()

    assert signed_in.names(HIERARCHICAL, container) == {"job/", "job/plots/", "job/outhaul.json"}
    assert store.verify("job") == []


@pytest.mark.parametrize("tells_its_kind", [True, False])
def test_pruning_removes_an_empty_folder_and_neither_a_file_nor_the_container(signed_in, tells_its_kind):
    signed_in.tells_its_kind = tells_its_kind
    container = signed_in.container(HIERARCHICAL)
    place = open_destination(url_of(HIERARCHICAL, container))
    place.prune([""])
    place.put("mine", b"")
    place.put("emptied/a", b"")
    place.remove("emptied/a")

    place.prune(["mine", "emptied"])

    assert signed_in.names(HIERARCHICAL, container) == {"mine"}


@pytest.mark.parametrize(
    ("account", "markers"),
    [
        (HIERARCHICAL, {"in/empty": {"hdi_isfolder": "true"}}),
        (FLAT, {"in/": {}, "in/full/": {}, "in/empty/": {}}),
    ],
)
def test_a_folders_marker_is_no_file(signed_in, account, markers):
    container = signed_in.container(account)
    signed_in.put(account, f"{container}/in/full/a", b"1")
    for name, metadata in markers.items():
        signed_in.put(account, f"{container}/{name}", b"", metadata=metadata)
    top = f"{url_of(account, container)}/in"

    for url in (top, f"{top}/"):
        assert {found.name: bool(found.key) for found in sources_at(url)} == {
            "in/empty": False,
            "in/full/a": True,
        }
    assert list(Folder.at().glob(f"{top}/**", "")) == [f"{top}/full/a"]
    assert list(Folder.at().glob(f"{top}/*/", "")) == [f"{top}/empty", f"{top}/full"]
    with pytest.raises(BadInput, match="Is a directory"):
        read(f"{top}/empty", "table", 100)
    with pytest.raises((IsADirectoryError, FileNotFoundError)):
        open_destination(top).get("empty")
