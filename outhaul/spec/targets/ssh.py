"""SSH hosts."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field, SecretStr, field_validator

from outhaul.spec.targets.base import Target, Transfer
from outhaul.spec.units import Duration

_HOST = re.compile(r"(?:ssh://)?(?:([^\s,]+)@)?(?:\[([\w:.%]+)\]|(\w[\w.+-]*))(?::(\d{1,5}))?")


class Host(NamedTuple):
    name: str
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Host":
        match = _HOST.fullmatch(text)
        if not match or (match[4] and not 0 < int(match[4]) < 65536):
            raise ValueError(f"{text!r} is not a host; write it like node1, alice@node1:2222 or [::1]")
        return cls(match[2] or match[3], match[1], int(match[4]) if match[4] else None)


class RemoteTarget(Target):
    """A target whose machines Outhaul reaches by SSH."""

    ssh_config: Path | None = Field(None, description="The OpenSSH config file. By default, ~/.ssh/config.")
    workdir: str = Field(
        "~/.local/state/outhaul-runner",
        min_length=1,
        description="The folder on each machine that holds jobs' folders and plugins.",
    )
    python: str = Field("python3", min_length=1, description="Python 3.8 or later, on each machine.")
    silence: Duration = Field(
        600.0, gt=0, description="How long a machine may give no answer before its jobs get new attempts."
    )
    transfer: Transfer = "auto"


class SshTarget(RemoteTarget):
    """Run jobs on SSH hosts."""

    backend_class = "outhaul.backends.ssh:SshBackend"

    kind: Literal["ssh"] = "ssh"
    hosts: list[str] = Field(
        min_length=1, description="Each is [user@]host[:port], or a name in the SSH config."
    )
    private_key: SecretStr | None = Field(
        None, description="The text of a key without a passphrase, tried before the usual keys."
    )
    host_keys: str | None = Field(
        None, description="Lines in the format of known_hosts, trusted besides those in the usual files."
    )

    @field_validator("hosts", mode="before")
    @classmethod
    def _one_or_many(cls, hosts: object) -> object:
        return hosts.replace(",", " ").split() if isinstance(hosts, str) else hosts

    @field_validator("hosts")
    @classmethod
    def _distinct(cls, hosts: list[str]) -> list[str]:
        seen = set()
        for text in hosts:
            if (host := Host.parse(text)) in seen:
                raise ValueError(
                    f"{text} is listed twice; list it once, and set slots to run more jobs on it"
                )
            seen.add(host)
        return hosts
