import os
import zipfile

import pytest

from outhaul import traffic
from outhaul.errors import BadInput
from outhaul.records import Input, Source
from outhaul.runner import hash_cache, search
from outhaul.storage.errors import SourceError
from outhaul.storage.inputs import InputResolver, merge_sources
from outhaul.storage.sources import read_source
from tests.storage.machine import LARGE, sha256

PLACE = "jobs.yaml:4"


@pytest.fixture
def project(tmp_path):
    names = [
        "data/a.csv",
        "data/b.csv",
        "data/.hidden.csv",
        "data/sub/c.csv",
        "data/[ab].csv",
        "set[1]/d.csv",
    ]
    for name in [*(f"project/{name}" for name in names), "outside/e.csv", "outside/more/e.csv"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path / "project"


def resolve(folder, source, name=None, **options):
    resolver = InputResolver(folder, **options)
    sources = resolver.resolve(Input(str(source), name, PLACE))
    resolver.close()
    return sources


def names(*arguments, **options):
    return sorted(source.name for source in resolve(*arguments, **options))


def content(source):
    return b"".join(read_source(source))


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("data/a.csv", None, ["data/a.csv"]),
        ("./data/../data/a.csv", None, ["data/a.csv"]),
        ("{project}/data/a.csv", None, ["data/a.csv"]),
        ("file://{project}/data/a.csv", None, ["data/a.csv"]),
        ("data/sub/", None, ["data/sub/c.csv"]),
        ("../outside/e.csv", None, ["e.csv"]),
        ("~/outside", None, ["outside/e.csv", "outside/more/e.csv"]),
        ("data/a.csv", "in/first.csv", ["in/first.csv"]),
        ("data/a.csv", "in/", ["in/a.csv"]),
        ("data/sub", "in", ["in/c.csv"]),
        ("data/sub", ".", ["c.csv"]),
        ("data/?.csv", None, ["data/a.csv", "data/b.csv"]),
        ("data/[ab].csv", None, ["data/[ab].csv"]),
        ("data/[ba].csv", None, ["data/a.csv", "data/b.csv"]),
        ("set[1]/*", None, ["set[1]/d.csv"]),
        ("data/*/", None, ["data/sub/c.csv"]),
        ("data/.*", None, ["data/.hidden.csv"]),
        ("**/[cd].csv", None, ["data/sub/c.csv", "set[1]/d.csv"]),
        ("../outside/*/*.csv", None, ["e.csv"]),
        ("../outside/**/*.csv", "in", ["in/e.csv", "in/more/e.csv"]),
    ],
)
def test_an_input_arrives_where_the_rules_say(project, monkeypatch, source, name, expected):
    monkeypatch.setenv("HOME", str(project.parent))
    sources = resolve(project, source.format(project=project), name)
    assert sorted(source.name for source in sources) == expected
    assert [sha256(content(source)) for source in sources] == [source.key for source in sources]


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("dta/A.csv", None, "does not exist\nDid you mean data/a.csv?"),
        ("zzz", None, "does not exist\nRelative paths start at"),
        ("data/a.csv/x", None, "does not exist"),
        ("data/*.xyz", None, "no file matches the input data/*.xyz"),
        ("", None, "cannot be the name of an input"),
        ("../outside/**/*.csv", None, "would both be 'e.csv'"),
        ("data/a.csv", "../a", "cannot be '../a'"),
        ("data/a.csv", "/a", "cannot be '/a'"),
        ("data/a.csv", ".", "cannot be ''"),
        ("nonesuch://host/a", None, "cannot use this URL"),
    ],
)
def test_a_bad_input_is_refused_with_its_place_and_a_remedy(project, source, name, message):
    with pytest.raises(BadInput) as refusal:
        resolve(project, source, name)
    assert message in str(refusal.value)
    assert (refusal.value.place, bool(refusal.value.remedy)) == (PLACE, True)


def test_a_folder_keeps_execute_bits_and_empty_folders_and_follows_links_without_looping(tmp_path):
    for folder in ("in/empty", "other"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "other/run").touch(0o755)
    os.mkfifo(tmp_path / "in/pipe")
    for link, target in {
        "in/linked": "../other",
        "other/back": "../in",
        "in/up": "..",
        "in/self": ".",
    }.items():
        (tmp_path / link).symlink_to(target)
    found = [(source.name, bool(source.key), source.executable) for source in resolve(tmp_path, "in")]
    assert found == [("in/empty", False, False), ("in/linked/run", True, True)]
    assert names(tmp_path, "in/**/run") == ["in/linked/run"]
    with pytest.raises(BadInput, match="not a regular file"):
        resolve(tmp_path, "in/pipe")
    (tmp_path / "in/broken").symlink_to("nowhere")
    with pytest.raises(BadInput, match="in/broken: No such file"):
        resolve(tmp_path, "in")


def test_skipped_folders_are_entered_only_by_name(project):
    skip = [str(project / "data"), "s3://bucket/results"]
    (project / "alias").symlink_to("data")
    assert names(project, ".", skip=skip) == names(project, "**/*.csv", skip=skip) == ["set[1]/d.csv"]
    assert (
        names(project, "data/*/c.csv", skip=skip)
        == names(project, "data/sub", skip=skip)
        == ["data/sub/c.csv"]
    )


def test_a_folder_of_too_many_files_is_refused(project, monkeypatch):
    monkeypatch.setattr(search, "MOST_NAMES", 3)
    with pytest.raises(BadInput, match="more than 3 files"):
        resolve(project, "data")


def test_a_file_keeps_its_first_hash_and_a_later_edit_is_caught_before_the_last_byte(tmp_path):
    (tmp_path / "in").write_bytes(LARGE * 5)
    resolver = InputResolver(tmp_path)
    [source] = resolver.resolve(Input("in", None, PLACE))
    (tmp_path / "in").write_bytes(b"?" + (LARGE * 5)[1:])
    assert resolver.resolve(Input("i*", None, PLACE)) == (source,)
    received = []
    with pytest.raises(SourceError, match="has changed since the run started"):
        received.extend(read_source(source))
    assert sum(map(len, received)) < source.size
    (tmp_path / "in").unlink()
    with pytest.raises(SourceError, match="No such file"):
        content(source)


@pytest.fixture
def hashed():
    paths = []
    with traffic.listening_to_hashing(lambda path, done, total: done == total and paths.append(path)):
        yield paths


def test_the_hash_of_a_big_file_is_remembered_until_it_changes(tmp_path, hashed):
    big, cache = tmp_path / "big", tmp_path / "cache"
    big.write_bytes(LARGE * 5)
    cache.write_text("damaged")
    assert resolve(tmp_path, "big", cache=cache) == resolve(tmp_path, "big", cache=cache)
    assert len(hashed) == 1
    before = big.stat()
    while big.stat().st_ctime_ns == before.st_ctime_ns:
        big.write_bytes(LARGE[::-1] * 5)
        os.utime(big, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert resolve(tmp_path, "big", cache=cache)[0].key == sha256(LARGE[::-1] * 5)


def test_the_hash_of_a_file_that_could_change_in_the_same_tick_is_not_remembered(
    tmp_path, hashed, monkeypatch
):
    # As on a file system whose times are coarse.
    monkeypatch.setattr(hash_cache, "_COARSE_UNIT_NANOSECONDS", 1)
    monkeypatch.setattr(hash_cache, "COARSE_TICK_NANOSECONDS", 3600 * 10**9)
    (tmp_path / "big").write_bytes(LARGE * 5)
    for _ in range(2):
        resolve(tmp_path, "big", cache=tmp_path / "cache")
    assert len(hashed) == 2


def source(name, key="k"):
    return Source(name, f"/from/{key}", key, 1)


def test_merging_drops_repeats_and_folders_that_are_no_longer_empty():
    parts = [[source("a"), source("d", "")], [source("a"), source("d/x"), source("e", "")]]
    assert [source.name for source in merge_sources(parts)] == ["a", "d/x", "e"]


@pytest.mark.parametrize("other", [source("a", "other"), source("a", ""), source("a/b/c"), source("a/b", "")])
def test_merging_refuses_a_clash_in_either_order(other):
    for parts in ([[source("a")], [other]], [[other], [source("a")]]):
        with pytest.raises(SourceError, match="'a'"):
            merge_sources(parts)


@pytest.mark.slow
def test_objects_are_named_by_their_checksum_and_taken_literally(s3, tmp_path):
    url = s3.bucket()
    for key in ("in/a.csv", "in/b.csv", "in/[ab].csv", "in/sub/c #?.csv", "input"):
        s3.put(f"{url}/{key}", key.encode())
    s3.put(f"{url}/in/empty/", b"")
    assert names(tmp_path, f"{url}/in/") == [
        "in/[ab].csv",
        "in/a.csv",
        "in/b.csv",
        "in/empty",
        "in/sub/c #?.csv",
    ]
    assert names(tmp_path, f"{url}/in/?.csv") == ["a.csv", "b.csv"]
    assert names(tmp_path, f"{url}/in/s*") == ["sub/c #?.csv"]
    [nested] = resolve(tmp_path, f"{url}/in/**/c*", "to")
    assert (nested.name, content(nested)) == ("to/sub/c #?.csv", b"in/sub/c #?.csv")
    [literal] = resolve(tmp_path, f"{url}/in/[ab].csv")
    assert (bool(literal.version), content(literal)) == (True, b"in/[ab].csv")
    s3.put(literal.url, b"IN/[AB].CSV")
    assert resolve(tmp_path, literal.url)[0].key != literal.key
    with pytest.raises(SourceError, match="has changed"):
        content(literal)
    with pytest.raises(BadInput, match=r"does not exist\nDid you mean a\.csv"):
        resolve(tmp_path, f"{url}/in/a.cvs")
    with pytest.raises(BadInput, match="no file matches"):
        resolve(tmp_path, f"{url}/in/*.xyz")


@pytest.mark.parametrize(("etag", "downloads"), [('"v1"', 0), ('W/"v1"', 1), (None, 1)])
def test_a_web_page_is_downloaded_to_name_it_only_if_it_has_no_strong_tag(web, tmp_path, etag, downloads):
    web.pages["/my%20data.csv?sig=a%2Fb"], web.etag = b"1,2", etag
    [page] = resolve(tmp_path, f"{web.url}/my data.csv?sig=a%2Fb")
    assert (page.name, web.downloads, content(page)) == ("my data.csv", downloads, b"1,2")


def test_a_page_that_changes_during_its_download_is_refused(web, tmp_path):
    web.pages["/big"], web.etag = LARGE * 9, '"v1"'
    chunks = read_source(resolve(tmp_path, f"{web.url}/big")[0])
    next(chunks)
    web.etag = '"v2"'
    with pytest.raises(SourceError, match="has changed"):
        list(chunks)


def test_a_download_carries_on_after_passing_errors_and_gives_up_on_lasting_ones(web, tmp_path):
    web.pages["/big"] = LARGE * 9
    [page] = resolve(tmp_path, f"{web.url}/big")
    web.faults += [503, "cut", 429]
    assert content(page) == LARGE * 9
    web.faults += [403, 500, 500, 500, 500]
    for status in (403, 500):
        with pytest.raises(SourceError, match=f"HTTP status {status}"):
            content(page)


def test_credentials_in_a_url_stay_out_of_messages(web, tmp_path):
    url = web.url.replace("://", "://me:hunter2@") + "/absent?token=hunter2"
    with pytest.raises(BadInput, match="HTTP status 404") as refusal:
        resolve(tmp_path, url)
    with pytest.raises(SourceError, match="/absent") as failure:
        content(Source("a", url, "k", 1))
    assert "hunter2" not in f"{refusal.value} {failure.value}"


def test_a_chained_url_reaches_into_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("in/a.csv", "1")
    [inner] = resolve(tmp_path, f"zip://in::file://{tmp_path}/all.zip")
    assert (inner.name, content(inner)) == ("in/a.csv", b"1")


def test_files_in_a_folder_know_the_order_of_their_times_and_separate_inputs_do_not(tmp_path):
    (tmp_path / "src").mkdir()
    for name, time in {"src/a.o": 100, "src/b.o": 100, "src/a.c": 200, "src/Makefile": 50}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time))

    ranks = {source.name: source.time_rank for source in resolve(tmp_path, "src")}

    assert ranks == {"src/a.c": 2, "src/a.o": 1, "src/b.o": 1, "src/Makefile": 0}
    assert {source.time_rank for source in resolve(tmp_path, "src/*")} == {0}
