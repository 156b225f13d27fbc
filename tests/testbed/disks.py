"""A disk that can clone files: XFS in a sparse file."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

SIZE = 2 << 30


def missing():
    """Why no such disk can be made here, or None."""
    if os.getuid() != 0:
        return "mounting a disk needs root"
    return None if shutil.which("mkfs.xfs") else "there is no mkfs.xfs: run tests/testbed/install-storage.sh"


@contextmanager
def mounted(folder):
    """The root of a new XFS disk, which is mounted within `folder`."""
    image, root = folder / "xfs.img", folder / "xfs"
    root.mkdir()
    with image.open("wb") as file:
        file.truncate(SIZE)
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", image], check=True)
    # It unmounts when its input closes, so a test that is killed leaves no mount behind.
    script = 'mount -n -o loop "$0" "$1" && rm "$0" && echo && cat && umount -n --lazy "$1"'
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["sh", "-c", script, image, root], stdin=pipe, stdout=pipe, start_new_session=True
    ) as holder:
        if not holder.stdout.readline():
            raise RuntimeError("cannot mount XFS from a file: the kernel needs XFS and loop devices")
        yield root


def used(path):
    """The bytes in use on the disk that holds `path`. A clone adds next to none."""
    subprocess.run(["sync", "--file-system", path], check=True)
    return shutil.disk_usage(path).used


@pytest.fixture
def cloning_disk(tmp_path_factory):
    """An empty folder on a disk of its own, where a file can be cloned."""
    if problem := missing():
        pytest.skip(problem)
    with mounted(tmp_path_factory.mktemp("disk")) as root:
        yield root
