"""Connecting as OpenSSH would, with the user's config, keys, agent, jump hosts and known hosts."""

import asyncio
import contextlib
import getpass
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outhaul.backends.base import SiteError
from outhaul.backends.ssh.library import asyncssh
from outhaul.errors import describe
from outhaul.spec.targets.ssh import Host

Connection = asyncssh.SSHClientConnection

TIMEOUT = 30.0
MOST_JUMPS = 8
# By default, sshd starts to drop connections when ten have yet to log in.
JUMPS_AT_ONCE = 6
# The library's first choice, ChaCha20, is several times slower in Python.
FAST_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
DEFAULT_KEYS = tuple(f"~/.ssh/id_{kind}" for kind in ("ed25519", "ecdsa", "rsa", "ed25519_sk", "ecdsa_sk"))
USER_KNOWN_HOSTS = ("~/.ssh/known_hosts", "~/.ssh/known_hosts2")
GLOBAL_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2")
# Whatever the config says, a session is a plain pipe, and jobs do not get the user's agent.
PLAIN: dict[str, Any] = {"agent_forwarding": False, "x11_forwarding": False, "request_pty": False}


@dataclass(frozen=True)
class Login:
    """The user's means of reaching hosts."""

    config: Path | None = None
    private_key: str | None = None
    host_keys: str | None = None
    _turns: dict[str, asyncio.Semaphore] = field(default_factory=dict)

    async def connect(self, text: str, through: Connection | None = None, jumps: int = 0) -> Connection:
        """Connect to `[user@]host[:port]`. The connection `through` is closed with it."""
        try:
            if jumps > MOST_JUMPS:
                raise SiteError(f"the ProxyJump settings that lead to {text} go round in a circle")
            options, jump, remedy = await asyncio.to_thread(self._read_settings, text)
        except BaseException:
            if through:
                through.abort()
            raise
        if jump and not through:
            through = await self.connect_along(jump, jumps + 1)
        return await _dial(text, options, through, remedy)

    async def connect_along(self, hops: str, jumps: int = 0) -> Connection:
        """Connect to the last of some hosts with commas between them, each through the one before."""
        first, *others = hops.split(",")
        async with self._turns.setdefault(f"{jumps} {first}", asyncio.Semaphore(JUMPS_AT_ONCE)):
            connection = await self.connect(first, None, jumps)
            for hop in others:
                connection = await self.connect(hop, connection, jumps)
        return connection

    def _read_settings(self, text: str) -> tuple[dict[str, Any], str | None, str]:
        try:
            return self._settings(text)
        except (OSError, ValueError) as error:
            raise SiteError(f"cannot use the SSH settings for {text}: {describe(error)}") from error

    def _settings(self, text: str) -> tuple[dict[str, Any], str | None, str]:
        """The library's options, the jump hosts, and what to say if the host's key is refused.

        The library fails on a key or known-hosts file that is missing, where OpenSSH passes over it.
        """
        host = Host.parse(text)
        paths = [self.config.expanduser()] if self.config else _existing(["~/.ssh/config"])
        options: dict[str, Any] = {
            "host": host.name,
            "port": host.port or (),
            "username": host.user or (),
            "config": paths or None,
        }
        found = asyncssh.SSHClientConnectionOptions(**options, client_keys=None, client_certs=[])
        config: Any = found.config

        def files(setting: str, default: Sequence[str] = ()) -> list[Path]:
            tokens = {"%d": "~", "%h": found.host, "%p": found.port, "%r": found.username, "%n": host.name}
            names = list(config.get(setting, default))
            for token, value in {**tokens, "%u": getpass.getuser()}.items():
                names = [name.replace(token, str(value)) for name in names]
            return _existing(names)

        known_files = files("UserKnownHostsFile", USER_KNOWN_HOSTS)
        known_files += files("GlobalKnownHostsFile", GLOBAL_KNOWN_HOSTS)
        known = _known_hosts(
            [self.host_keys or "", *(path.read_text(errors="replace") for path in known_files)]
        )
        certificates = files("CertificateFile")
        identities = config.get("IdentityFile", DEFAULT_KEYS)
        keys = _private_keys(_existing(identities), certificates)
        if self.private_key:
            keys[:0] = asyncssh.load_keypairs(self.private_key.encode())
        options |= {
            "known_hosts": known,
            "client_keys": keys,
            "agent_identities": _public_halves(identities) if config.get("IdentitiesOnly") else None,
            "client_certs": certificates,
            "agent_path": _agent(config.get("IdentityAgent", "SSH_AUTH_SOCK")),
            "connect_timeout": config.get("ConnectTimeout") or TIMEOUT,
            "encryption_algs": () if config.get("Ciphers") else FAST_CIPHERS,
            "compression_algs": () if config.get("Compression") else None,
        }

        name = config.get("HostKeyAlias") or found.host
        port = None if found.port == 22 else found.port
        flags = f" -F {self.config}" if self.config else ""
        by_hand = f"ssh{flags} {f'ssh://{text}' if host.port else text}"
        if any(known.match(name, "", port)):
            entry = f"'[{name}]:{port}'" if port else name
            remedy = (
                "its host key has changed, so it was refused. If the host really has a new key, run "
                f"`ssh-keygen -R {entry}`, and then `{by_hand}` to check and accept it"
            )
        else:
            remedy = f"its host key is not known. Run `{by_hand}` once, to check and accept it"
        return options, config.get("ProxyJump"), remedy


def new_key() -> tuple[str, str]:
    """A private key and its public half, as OpenSSH writes them."""
    key = asyncssh.generate_private_key("ssh-ed25519")
    return key.export_private_key().decode(), key.export_public_key().decode().strip()


async def connect_pinned(
    host: Host, host_key: str, client_key: str, through: Connection | None = None
) -> Connection:
    """Connect with these two keys alone, and none of the user's settings."""
    options: dict[str, Any] = {
        "host": host.name,
        "port": host.port,
        "username": host.user,
        "config": None,
        "known_hosts": ([asyncssh.import_public_key(host_key)], [], []),
        "client_keys": [asyncssh.import_private_key(client_key)],
        "agent_path": None,
        "gss_host": None,
        "connect_timeout": TIMEOUT,
        "encryption_algs": FAST_CIPHERS,
        "compression_algs": None,
    }
    return await _dial(host.name, options, through, "its host key is not the one that this VM was given")


async def _dial(name: str, options: dict[str, Any], through: Connection | None, remedy: str) -> Connection:
    try:
        connection = await asyncssh.connect(**options, **PLAIN, tunnel=through)
    except BaseException as error:
        if through:
            through.abort()
        if isinstance(error, OSError | ValueError | asyncssh.Error):
            raise SiteError(f"cannot connect to {name}: {_explain(error, remedy)}") from error
        raise
    connection.set_tunnel(through)
    return connection


def _explain(error: Exception, remedy: str) -> str:
    other_key_type = isinstance(error, asyncssh.KeyExchangeFailed) and "host key" in str(error)
    if isinstance(error, asyncssh.HostKeyNotVerifiable) or other_key_type:
        return remedy
    if isinstance(error, asyncssh.PermissionDenied):
        return f"{error}. Outhaul asks for no password: use a key, and `ssh-add` it if it has a passphrase"
    return "it did not answer in time" if isinstance(error, TimeoutError) else describe(error)


def _existing(names: Sequence[str]) -> list[Path]:
    return [Path(path) for path in map(os.path.expanduser, names) if os.path.isfile(path)]


def _known_hosts(texts: Sequence[str]) -> asyncssh.SSHKnownHosts:
    known = asyncssh.SSHKnownHosts()
    for line in "\n".join(texts).splitlines():
        with contextlib.suppress(ValueError):
            known.load(line)
    return known


def _private_keys(paths: Sequence[Path], certificates: Sequence[Path]) -> list[asyncssh.SSHKeyPair]:
    """Those that need no passphrase. The agent may have the others."""
    keys: list[asyncssh.SSHKeyPair] = []
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            keys += asyncssh.load_keypairs([path], certlist=certificates)
    return keys


def _public_halves(names: Sequence[str]) -> list[bytes]:
    halves: list[bytes] = []
    for path in _existing([name + suffix for name in names for suffix in ("", ".pub", "-cert.pub")]):
        with contextlib.suppress(OSError, ValueError):
            halves += asyncssh.public_key.load_identities([path])
    return halves


def _agent(setting: str | None) -> str | None:
    if setting == "SSH_AUTH_SOCK":
        return os.environ.get(setting)
    return setting and os.path.expandvars(setting)
