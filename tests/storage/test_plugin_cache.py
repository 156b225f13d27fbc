"""A large plugin is packed once, and again only when it changes."""

import os
import shutil
import tarfile
from itertools import count
from pathlib import Path

import pytest

from outhaul import traffic
from outhaul.runner.hash_cache import BIG
from outhaul.spec.plan import PluginSource
from outhaul.storage import plugin_cache
from outhaul.storage.plugins import pack_plugin


@pytest.fixture
def tool(tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/model").write_bytes(b"1" * BIG)
    return tmp_path / "tool"


@pytest.fixture
def pack(tmp_path):
    """Packs for a new run, checks the outcome against one with no cache, and says if the source was read."""
    runs = count()

    def pack(source, setup=None, dry=False):
        plugin, heard = PluginSource("tool", str(source), setup, ""), []
        into = None if dry else tmp_path / f"run-{next(runs)}"
        with traffic.listening_to_hashing(lambda *report: heard.append(report)):
            packed = pack_plugin(plugin, into, cache=tmp_path / "cache")
        fresh = pack_plugin(plugin, tmp_path / "fresh")
        assert packed.digest == fresh.digest
        if into:
            assert os.listdir(into) == [f"{packed.digest}.tar"]
            assert Path(packed.archive).read_bytes() == Path(fresh.archive).read_bytes()
        return bool(heard)

    return pack


def rewrite_keeping_the_time(tool):
    before = (tool / "model").stat()
    (tool / "model").write_bytes(b"2" * BIG)
    os.utime(tool / "model", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        rewrite_keeping_the_time,
        lambda tool: (tool / "model").chmod(0o755),
        lambda tool: (tool / "model").rename(tool / "other"),
        lambda tool: (tool / "empty").mkdir(),
        lambda tool: (tool / "link").symlink_to("model"),
    ],
)
def test_a_folder_is_read_again_only_after_a_change(pack, tool, tmp_path, change):
    assert pack(tool)
    (tool / "__pycache__").mkdir()
    assert not pack(tool)
    change(tool)
    assert [pack(tool), pack(tool)] == [True, False]
    [kept] = (tmp_path / "cache").glob("*.tar")
    assert kept.samefile(*(tmp_path / "run-3").iterdir())


def test_an_archive_is_remembered_for_each_setup(pack, tool, tmp_path):
    with tarfile.open(archive := tmp_path / "tool.tar", "w") as file:
        file.add(tool, "tool")
    assert [pack(archive, setup) for setup in (None, "make", None, "make")] == [True, True, False, False]


def test_a_dry_run_remembers_the_digest_and_a_run_still_gets_its_archive(pack, tool):
    assert [pack(tool, dry=dry) for dry in (True, True, False, True, False)] == [
        True,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("etag", "again"), [('"v1"', False), (None, True)])
def test_a_download_is_remembered_only_by_its_version(pack, web, etag, again):
    web.pages["/model"], web.etag = b"1" * BIG, etag
    assert [pack(f"{web.url}/model"), pack(f"{web.url}/model")] == [True, again]
    web.pages["/model"], web.etag = b"2" * BIG, etag and '"v2"'
    assert pack(f"{web.url}/model")


@pytest.mark.parametrize("suffix", ["tar", "json"])
def test_a_damaged_cache_only_costs_time(pack, tool, tmp_path, suffix):
    pack(tool)
    next((tmp_path / "cache").glob(f"*.{suffix}")).write_text("damaged")
    assert [pack(tool), pack(tool)] == [True, False]
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert pack(tool)


def test_the_least_recently_used_and_the_long_unused_are_evicted(pack, tool, tmp_path, monkeypatch):
    monkeypatch.setattr(plugin_cache, "MOST_BYTES", 2.5 * BIG)
    assert [pack(tool, setup) for setup in "abacab"] == [True, True, False, True, False, True]
    for record in (tmp_path / "cache").glob("*.json"):
        os.utime(record, (0, 0))
    assert [pack(tool, setup) for setup in "ab"] == [False, True]
