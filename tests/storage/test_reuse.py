import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outhaul.planning.reuse import Finder, Wanted
from outhaul.records import File
from outhaul.storage.destinations.objects import ObjectStore
from outhaul.storage.errors import DestinationError, SourceError
from outhaul.storage.locations import stays_inside
from outhaul.storage.manifest import Manifest, NotAManifest, Stored, encode_manifest
from outhaul.storage.sources import read_source
from tests.storage.machine import LARGE, LOGS, deliver, only_local, only_s3, sha256

SAMPLES = Path(__file__).parent / "samples"


def reusable(store, job, fingerprint):
    """Its manifest, or why it would run."""
    identity = {**dict.fromkeys(["shell", "env", "outputs", "inputs", "plugins"]), "params": {}}
    wanted = Wanted(job, {**identity, "command": fingerprint, "fingerprint": fingerprint})
    [finding] = Finder(store, lambda folder: False).find([wanted])
    return finding.reason or finding.manifest


def test_only_an_intact_result_with_the_same_fingerprint_is_reusable(store, place):
    """A cached result was served for other inputs, or after its files had been changed."""
    folders = ["intact", "missing", "flipped", "cut", "garbled"]
    for folder in folders:
        deliver(store, folder, {"model.json": b"1234"})
    place.delete("missing/model.json")
    place.put("flipped/model.json", b"1235")
    place.put("cut/model.json", b"12")
    place.put("garbled/outhaul.json", b'{"format": 1, "fi')
    wanted = [*((folder, "one") for folder in folders), ("intact", "two"), ("absent", "one")]
    manifest, *reasons = [reusable(store, *one) for one in wanted]
    assert (manifest.fingerprint, manifest.files) == ("one", [File("model.json", 4, sha256(b"1234"))])
    assert reasons == [
        "damaged: model.json is missing",
        "damaged: model.json has other content",
        "damaged: model.json has 2 bytes, not 4",
        "damaged: outhaul.json is not a valid manifest",
        "its command changed",
        "no result yet",
    ]


@only_local
def test_verifying_names_every_difference_and_ignores_files_of_the_user(store, place):
    deliver(store, "job", {"big": LARGE * 5, "pipe": b"", "empty": None, **LOGS})
    place.put("job/big", LARGE * 4 + LARGE[:-1] + b"?")
    place.delete("job/pipe")
    os.mkfifo(place.path / "job/pipe")
    (place.path / "job/empty").rmdir()
    place.put("job/notes", b"mine")
    assert store.verify("job") == ["big has other content", "pipe is not a file", "empty is missing"]


@only_s3
def test_reuse_trusts_the_checksum_of_the_store_and_verifying_does_not(store, place):
    deliver(store, "job", {"out": b"1234"})
    place.put("job/outhaul.json", place.get("job/outhaul.json").replace(sha256(b"1234").encode(), b"0" * 64))
    assert isinstance(reusable(store, "job", "one"), Manifest)
    assert store.verify("job") == ["out has other content"]


@only_s3
def test_a_result_copied_from_elsewhere_is_checked_by_download(store, place):
    deliver(store, "job", {"out": b"1234"})
    manifest = json.loads(place.get("job/outhaul.json"))
    manifest["files"][0]["version"] = "from another store"
    place.put("job/outhaul.json", json.dumps(manifest).encode())
    assert isinstance(reusable(store, "job", "one"), Manifest)


@pytest.mark.parametrize("place", ["shelf"], indirect=True)
def test_a_store_that_cannot_be_read_is_not_taken_for_an_empty_one(store, monkeypatch):
    def refuse(*_):
        raise PermissionError("Access Denied")

    monkeypatch.setattr(ObjectStore, "get", refuse)
    with pytest.raises(DestinationError, match=r"cannot read .*job: Access Denied"):
        reusable(store, "job", "one")


def test_a_result_becomes_the_checked_inputs_of_a_later_job(store, place):
    deliver(store, "fit/1", {"model": b"1", **LOGS})
    sources = store.sources(
        "fit/1", store.manifest("fit/1"), prefix="needs/fit/1", logs=False, with_manifest=True
    )
    assert {source.name: b"".join(read_source(source)) for source in sources} == {
        "needs/fit/1/model": b"1",
        "needs/fit/1/outhaul.json": place.get("fit/1/outhaul.json"),
    }
    place.put("fit/1/model", b"2")
    with pytest.raises(SourceError, match="has changed"):
        list(read_source(sources[0]))


@only_local
def test_the_stored_samples_of_format_1_still_open(store, place):
    shutil.copytree(SAMPLES / "format-1", place.path)
    result = reusable(store, "result", sha256(b"sample"))
    assert result.data["params"] == {"seed": "01"}
    assert File("run.sh", 10, sha256(b"#!/bin/sh\n"), executable=True) in result.files
    assert store.verify("checkpoint") == []
    restored = store.sources(
        "checkpoint", store.manifest("checkpoint"), prefix="", logs=False, with_manifest=False
    )
    assert [(source.name, b"".join(read_source(source))) for source in restored] == [("state.txt", b"17\n")]
    remote = Manifest(place.get("object-store.json"))
    assert remote.files[1] == File("plots", 0, "")
    assert remote.stored("two\nlines") == Stored("two%0Alines", "c4ca4238a0b923820dcc509a6f75849b")


names = st.binary(min_size=1, max_size=12).map(os.fsdecode).filter(stays_inside)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(names, max_size=3), st.dictionaries(st.text(max_size=4), names | st.integers() | st.none()))
def test_any_manifest_reads_back_as_it_was_written(paths, about):
    files = [File(path, 1, sha256(b"x"), executable=True) for path in paths]
    manifest = Manifest(encode_manifest(about, files, {}))
    assert manifest.files == files
    assert {key: manifest.data[key] for key in about} == about


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"{}", b"\xff", b'{"format": "1"}', b'{"format": 1, "files": [{"path": 1}]}', b"[" * 9999],
    ids=lambda content: ascii(content[:20]),
)
def test_what_is_not_a_manifest_is_said_to_be_none(content):
    with pytest.raises(NotAManifest):
        Manifest(content)
