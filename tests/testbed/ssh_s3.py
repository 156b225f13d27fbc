"""The SSH hosts, and a MinIO that they can reach but have no keys for."""

from contextlib import contextmanager

from tests.testbed import minio, ssh


class SshS3Bed:
    """It has all that the SSH testbed has. `store` is the MinIO, and `url` is that of a new bucket there."""

    def __init__(self, hosts, store):
        self._hosts = hosts
        self.store = store
        self.url = store.bucket()
        self.env = {**hosts.env, **store.env, "OUTHAUL_TEST_BUCKET": self.url.removeprefix("s3://")}
        hosts.let_reach(store.port)

    def __getattr__(self, name):
        return getattr(self._hosts, name)

    def leftovers(self):
        return self._hosts.leftovers() + [f"unfinished upload to {url}" for url in self.store.uploads()]

    def reset(self):
        """Replace the hosts, and reset the store. Its objects stay."""
        self._hosts.reset()
        self._hosts.let_reach(self.store.port)
        self.store.reset()


@contextmanager
def start(folder):
    with minio.start(folder) as store, ssh.start(folder) as hosts:
        yield SshS3Bed(hosts, store)
