import os
import subprocess

from tests.testbed.disks import used


def test_clone_takes_no_room_on_the_cloning_disk_and_a_copy_does(cloning_disk):
    size = 8 << 20
    (cloning_disk / "original").write_bytes(os.urandom(size))
    before = used(cloning_disk)
    subprocess.run(["cp", "--reflink=always", "original", "clone"], cwd=cloning_disk, check=True)
    assert used(cloning_disk) - before < size // 8
    subprocess.run(["cp", "--reflink=never", "original", "copy"], cwd=cloning_disk, check=True)
    assert used(cloning_disk) - before >= size
