import os

from outhaul.home import Home


def test_a_homes_id_and_its_folders_entry_are_on_disk_before_a_cloud_can_hear_of_it(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))

    assert Home(tmp_path).id == Home(tmp_path).id

    assert synced == [(tmp_path / "id").stat().st_ino, tmp_path.stat().st_ino]
