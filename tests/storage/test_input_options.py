"""`optional`, `exclude` and `shared`, and the hashing of big inputs."""

import os
import threading

import fsspec
import pytest

from outhaul import traffic
from outhaul.errors import BadInput
from outhaul.records import Input
from outhaul.runner.hash_cache import BIG
from outhaul.storage.inputs import InputResolver, merge_sources

FILES = ["a.py", "a.log", ".b.log", "build/x", "lib/build", "lib/keep.log", "data/raw/r", "lib/data/raw/r"]


def resolve(folder, source, **options):
    resolver = InputResolver(folder)
    try:
        return resolver.resolve(Input(str(source), None, "jobs.yaml:4", **options))
    finally:
        resolver.close()


@pytest.fixture(params=["local", "remote"])
def src(request, tmp_path):
    url = f"{'file://' if request.param == 'local' else 'memory://'}{tmp_path}/src"
    for name in FILES:
        with fsspec.open(f"{url}/{name}", "w", auto_mkdir=True) as file:
            file.write(name)
    yield url
    fsspec.url_to_fs(url)[0].rm(url, recursive=True)


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [
        (["*.log"], ["a.log", ".b.log", "lib/keep.log"]),
        (["*.log", "!keep.log"], ["a.log", ".b.log"]),
        (["/*.log"], ["a.log", ".b.log"]),
        (["build/"], ["build/x"]),
        (["build"], ["build/x", "lib/build"]),
        (["./build", "!x"], ["build/x"]),
        (["data/raw"], ["data/raw/r"]),
        (["src/data/raw"], ["data/raw/r"]),
        (["**/data/raw"], ["data/raw/r", "lib/data/raw/r"]),
        (["lib/**"], ["lib/build", "lib/keep.log", "lib/data/raw/r"]),
        (["*", "!*/", "!*.py"], FILES[1:]),
        (["src", "a.\\*", ""], []),
    ],
)
def test_exclude_reads_patterns_as_git_does(tmp_path, src, exclude, gone):
    kept = [source.name for source in resolve(tmp_path, src, exclude=tuple(exclude)) if source.key]
    assert sorted(kept) == sorted(f"src/{name}" for name in FILES if name not in gone)


def test_in_a_glob_exclude_starts_where_the_wildcards_do(tmp_path, src):
    def kept(pattern, *exclude):
        sources = resolve(tmp_path, f"{src}/{pattern}", exclude=exclude)
        return sorted(source.url.partition("/src/")[2] for source in sources)

    assert kept("**/r", "/data/") == ["lib/data/raw/r"]
    assert kept("*", "*.log", "lib/data", "data", "/build") == ["a.py", "lib/build"]
    assert kept("a.log", "*.log") == ["a.log"]
    with pytest.raises(BadInput, match=r"no file matches the input .* and is not excluded"):
        kept("*.log", "a.*")


def test_an_excluded_folder_is_not_entered(tmp_path):
    (tmp_path / "src/venv").mkdir(parents=True)
    (tmp_path / "src/venv/python").symlink_to("nowhere")
    with pytest.raises(BadInput, match="venv/python"):
        resolve(tmp_path, "src")
    assert [source.name for source in resolve(tmp_path, "src", exclude=("venv/",))] == ["src"]


@pytest.mark.parametrize("name", ["absent", "a.py/below", "*.absent", "absent/*"])
def test_an_optional_input_that_is_missing_stages_nothing(tmp_path, src, name):
    assert resolve(tmp_path, f"{src}/{name}", optional=True) == ()
    assert len(resolve(tmp_path, f"{src}/a.py", optional=True)) == 1


def test_an_optional_input_that_cannot_be_read_is_still_an_error(tmp_path, web):
    assert resolve(tmp_path, f"{web.url}/absent", optional=True) == ()
    (tmp_path / "broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    web.pages["/forbidden"] = b""
    web.faults += [403]
    for source in ("broken", "pipe", f"{web.url}/forbidden"):
        with pytest.raises(BadInput, match="cannot read the input"):
            resolve(tmp_path, source, optional=True)


def test_a_file_that_a_job_gets_both_ways_is_private(tmp_path):
    (tmp_path / "a").write_text("a")
    shared, private = (resolve(tmp_path, "a", shared=choice) for choice in (True, False))
    assert [(one.shared, one.cached) for one in (*shared, *private)] == [(True, True), (False, True)]
    assert merge_sources([shared, private]) == merge_sources([private, shared]) == list(private)
    assert merge_sources([shared, resolve(tmp_path, "*", shared=True)])[0].shared


@pytest.mark.parametrize("entries", [["."], ["a", "b"]])
def test_big_files_are_hashed_side_by_side_and_show_their_progress(tmp_path, entries, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    for name in "ab":
        (tmp_path / name).write_bytes(name.encode() * 2 * BIG)
    both, heard = threading.Barrier(2, timeout=30), []

    def listen(*report):
        heard.append(report)
        both.wait()

    resolver, entries = InputResolver(tmp_path), [Input(entry, None, "") for entry in entries]
    with traffic.listening_to_hashing(listen):
        for entry in entries:
            resolver.expect(entry)
        keys = {source.key for entry in entries for source in resolver.resolve(entry)}
    resolver.close()
    assert len(keys) == 2
    assert sorted(heard) == [(name, done * BIG, 2 * BIG) for name in "ab" for done in (1, 2)]
