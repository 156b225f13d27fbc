import gzip
import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from outhaul.errors import BadInput
from outhaul.spec.plan import PluginSource
from outhaul.storage import archives, plugins
from outhaul.storage.plugins import pack_plugin


@pytest.fixture
def tool(tmp_path):
    folder = tmp_path / "tool-1.0"
    (folder / "bin").mkdir(parents=True)
    (folder / "empty").mkdir()
    (folder / "bin/fit").write_text("#!/bin/sh\n")
    (folder / "bin/fit").chmod(0o755)
    (folder / "data").write_text("1")
    return folder


def freeze(source, into=None, setup=None, **options):
    return pack_plugin(PluginSource("tool", str(source), setup, "jobs.yaml:2"), into, **options)


def members(plugin):
    with tarfile.open(plugin.archive, "r:") as archive:
        return {member.name: member.linkname or oct(member.mode) for member in archive}


def make_tar(path, *entries):
    with tarfile.open(path, "w") as archive:
        for name, kind, target in entries:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.size = kind, target, int(kind == tarfile.REGTYPE)
            archive.addfile(info, io.BytesIO(b"x"))
    return path


def file(name):
    return name, tarfile.REGTYPE, ""


def link(name, target):
    return name, tarfile.SYMTYPE, target


def test_a_folder_becomes_a_plain_tar_named_by_its_digest(tool, tmp_path):
    (tool / "bin/data").symlink_to("../data")
    frozen = freeze(tool, tmp_path / "frozen")
    expected = {"bin": "0o755", "bin/data": "../data", "bin/fit": "0o755", "data": "0o644", "empty": "0o755"}
    assert members(frozen) == expected
    assert os.listdir(tmp_path / "frozen") == [f"{frozen.digest}.tar"]
    assert freeze(tool) == frozen._replace(archive="")


def test_the_digest_ignores_times_other_permissions_caches_and_skipped_folders(tool):
    before = freeze(tool).digest
    os.utime(tool / "data", (1, 1))
    (tool / "data").chmod(0o600)
    for name in ("bin/__pycache__", ".git", "results"):
        (tool / name).mkdir()
        (tool / name / "file").touch()
    assert freeze(tool, skip=[str(tool / "results")]).digest == before


def test_the_digest_follows_content_names_execute_bits_links_and_setup(tool):
    digests = {freeze(tool).digest, freeze(tool, setup="make").digest}
    changes = [
        lambda: (tool / "data").write_text("2"),
        lambda: (tool / "data").chmod(0o755),
        lambda: (tool / "data").rename(tool / "other"),
        lambda: (tool / "link").symlink_to("other"),
        lambda: ((tool / "link").unlink(), (tool / "link").symlink_to("bin")),
    ]
    for change in changes:
        change()
        digests.add(freeze(tool).digest)
    assert len(digests) == 2 + len(changes)


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar", "zip"])
@pytest.mark.parametrize("wrapped", [True, False])
def test_an_archive_is_the_same_plugin_as_its_folder(tool, tmp_path, kind, wrapped):
    archive = shutil.make_archive(tmp_path / "packed", kind, *((tmp_path, tool.name) if wrapped else (tool,)))
    assert freeze(archive).digest == freeze(tool).digest


def test_a_lone_bin_folder_is_no_wrapper_and_a_hard_link_becomes_a_copy(tmp_path):
    archive = make_tar(tmp_path / "a.tar", file("bin/a"), ("bin/b", tarfile.LNKTYPE, "bin/a"))
    assert members(freeze(archive, tmp_path)) == {"bin": "0o755", "bin/a": "0o644", "bin/b": "0o644"}


@pytest.mark.parametrize(
    ("name", "mode", "folder"),
    [("fit", 0o755, "bin"), ("libfit.so.1", 0o755, "lib"), ("fit.jar", 0o644, None)],
)
def test_a_single_file_lies_at_the_top_and_is_linked_from_where_it_is_looked_for(
    tmp_path, name, mode, folder
):
    (tmp_path / name).touch(mode)
    links = {folder: "0o755", f"{folder}/{name}": f"../{name}"} if folder else {}
    assert members(freeze(tmp_path / name, tmp_path)) == {name: oct(mode), **links}


def test_a_url_may_give_an_archive_or_a_program(tool, tmp_path, web):
    shutil.make_archive(tmp_path / "tool", "gztar", tool)
    web.pages = {"/tool.tar.gz?raw=1": (tmp_path / "tool.tar.gz").read_bytes(), "/fit": b"#!/bin/sh\n"}
    assert freeze(f"{web.url}/tool.tar.gz?raw=1").digest == freeze(tool).digest
    assert freeze(f"{web.url}/fit").digest == freeze(tool / "bin/fit").digest


@pytest.mark.slow
def test_a_url_may_give_a_folder(tool, s3):
    url = f"{s3.bucket()}/tool"
    for name, content in {"bin/fit": b"#!/bin/sh\n", "data": b"1", "empty/": b""}.items():
        s3.put(f"{url}/{name}", content)
    assert freeze(url).digest == freeze(tool).digest


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([file("../out")], "not a path inside"),
        ([file("/out")], "not a path inside"),
        ([link("a", "/out")], "leads out"),
        ([link("a", "..")], "leads out"),
        ([link("top/a", "../top/b")], "leads out"),
        ([link("a", "."), link("b", "a/..")], "leads out"),
        ([link("a", "b"), link("b", "a")], "leads out"),
        ([link("a", "b"), file("a/inner"), file("b/x")], "not a folder"),
        ([("a", tarfile.LNKTYPE, "../out")], "not a file"),
        ([("a", tarfile.FIFOTYPE, "")], "not a file"),
    ],
)
def test_an_archive_that_reaches_outside_its_folder_is_refused(tmp_path, entries, message):
    with pytest.raises(BadInput, match=rf"jobs\.yaml:2: cannot use the plugin tool: .*{message}"):
        freeze(make_tar(tmp_path / "a.tar", *entries), tmp_path / "frozen")
    assert os.listdir(tmp_path) == ["a.tar"]


def test_a_link_out_of_a_folder_or_a_zip_is_refused(tool, tmp_path):
    (tool / "out").symlink_to("../secret")
    info = zipfile.ZipInfo("out")
    info.external_attr = (tool / "out").lstat().st_mode << 16
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(info, "../secret")
    for source in (tool, tmp_path / "a.zip"):
        with pytest.raises(BadInput, match="the link 'out' leads out"):
            freeze(source)


def test_archive_bombs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    monkeypatch.setattr(plugins, "MOST_MEMBERS", 3)
    (tmp_path / "a.tgz").write_bytes(gzip.compress(bytes(4 << 20)))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(4 << 20))
    for name in ("a.tgz", "a.zip"):
        with pytest.raises(BadInput, match="unpacks to more than 1 MiB"):
            freeze(tmp_path / name)
    with pytest.raises(BadInput, match="more than 3 files"):
        freeze(make_tar(tmp_path / "a.tar", *map(file, "abcd")))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.tar.zst"])
def test_a_missing_or_damaged_archive_is_bad_input(tmp_path, name):
    with pytest.raises(BadInput, match="No such file"):
        freeze(tmp_path / name)
    (tmp_path / name).write_text("<html>Please sign in</html>")
    with pytest.raises(BadInput, match="damaged, or not a kind of archive"):
        freeze(tmp_path / name)


@pytest.mark.parametrize("kind", ["gztar", "bztar", "xztar", "zip"])
def test_an_archive_that_is_damaged_inside_is_called_damaged(tool, tmp_path, kind):
    (tool / "data").write_text(" ".join(map(str, range(20_000))))
    archive = Path(shutil.make_archive(tmp_path / "packed", kind, tool))
    intact = archive.read_bytes()
    for place in (len(intact) // 100, len(intact) // 2):
        archive.write_bytes(intact[:place] + b"\xff" * 50 + intact[place + 50 :])
        with pytest.raises(BadInput, match="damaged, or not a kind of archive"):
            freeze(archive)
