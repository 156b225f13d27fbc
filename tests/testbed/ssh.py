"""Two static SSH hosts, `node1` and `node2`, with the SSH config, key and known hosts that reach them."""

from contextlib import ExitStack, contextmanager, suppress

from outhaul.backends.ssh.connect import new_key
from tests.testbed.processes import eventually, reserve_port
from tests.testbed.vm import Vm, make_shared

HOSTS = {"node1": "127.76.0.1", "node2": "127.76.0.2"}
USER = "alice"
WORKDIR = f"/home/{USER}/.local/state/outhaul-runner"


class SshBed:
    def __init__(self, folder, port):
        self.shared = make_shared(folder)
        self.port = port
        self.config = folder / "ssh_config"
        self.known_hosts = folder / "known_hosts"
        self.key = folder / "id_ed25519"
        self.env = {}
        self.target = {"kind": "ssh", "hosts": list(HOSTS), "ssh_config": str(self.config)}
        self.hosts = {}
        private, self._authorised = new_key()
        self.key.touch(0o600)
        self.key.write_text(private)
        self._host_keys = {name: new_key() for name in HOSTS}

    @property
    def vms(self):
        return list(self.hosts.values())

    def reset(self):
        """Replace both hosts with new ones that have the same keys."""
        self.close()
        for name, address in HOSTS.items():
            vm = self.hosts[name] = Vm(name, self.shared)
            vm.set_host_key(self._host_keys[name][0])
            vm.add_user(USER, [self._authorised])
            vm.start()
            vm.wire.listen([address], self.port)
        self.known_hosts.write_text(
            "".join(f"[{HOSTS[name]}]:{self.port} {keys[1]}\n" for name, keys in self._host_keys.items())
        )
        self.config.write_text(
            "".join(f"Host {name}\n  HostName {address}\n" for name, address in HOSTS.items())
            + f"Host *\n  Port {self.port}\n  User {USER}\n  IdentityFile {self.key}\n  IdentitiesOnly yes\n"
            + f"  IdentityAgent none\n  UserKnownHostsFile {self.known_hosts}\n"
        )

    def let_reach(self, port):
        """Until the reset, let both hosts reach this port of the real loopback."""
        for vm in self.vms:
            vm.let_reach(port)

    def leftovers(self):
        """Runs' folders and processes. Plugins and the runner's code are meant to stay."""
        folders = [
            f"{vm.name}: folder {path.name}" for vm in self.vms for path in vm.path(WORKDIR).glob("runs/*")
        ]
        if not folders:
            # The process that removed a run's folder ends a moment after it has said so.
            with suppress(TimeoutError):
                eventually(lambda: not self._processes(), seconds=30)
        return folders + self._processes()

    def _processes(self):
        lines = [
            (vm, line)
            for vm in self.vms
            if vm.running
            for line in vm.run(f"ps -u {USER} -o args=").splitlines()
        ]
        return [f"{vm.name}: process {line}" for vm, line in lines if not line.startswith("sshd")]

    def close(self):
        for vm in self.vms:
            vm.terminate()
            vm.wire.mend()


@contextmanager
def start(folder):
    with ExitStack() as stack:
        bed = SshBed(folder, stack.enter_context(reserve_port()).getsockname()[1])
        stack.callback(bed.close)
        bed.reset()
        yield bed
