"""The login node, on which Slurm's commands run. One session there serves a whole run."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from outhaul import clock
from outhaul.backends.base import Context, SiteError
from outhaul.backends.local import LocalTransport
from outhaul.backends.runner_site.dialer import BROKEN, OPENING_TIME, Dialer, start_source, why_broken
from outhaul.backends.runner_site.gateway import GatewayChannel, GatewayTransport, Session
from outhaul.backends.runner_site.helper_pool import Declined, answer
from outhaul.backends.runner_site.transport import Channel, Transport
from outhaul.backends.ssh.connect import Login
from outhaul.backends.ssh.transport import SshTransport
from outhaul.backends.ssh.variables import VARIABLE
from outhaul.spec.targets import SlurmTarget

_COMMAND_TIME = 300.0
_CLEARING_TIME = 600.0
# A profile may read its input or print a banner, so it gets neither of the gateway's streams.
_IN_A_LOGIN_SHELL = (
    """exec 3<&0 4>&1 </dev/null >&2; cd; exec bash -lc 'exec "$@" <&3 >&4 3<&- 4>&-' bash "$@\""""
)
_MISLEADING = (
    "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "SRUN_", "SBATCH_WAIT", "SBATCH_ARRAY_INX",
    "SLURM_TIME_FORMAT",
)  # fmt: skip
"""Variables with these beginnings change what Slurm's commands show or do."""
_OF_A_LOGIN = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TZ", "KRB5CCNAME", "SLURM_CONF")
"""What jobs get from a controller on the login node. The rest is the profile's, as it is through SSH."""


class Unreachable(SiteError):
    """The login node does not answer, which says nothing of the jobs."""


class Output(NamedTuple):
    code: int
    text: str
    errors: str

    @property
    def complaint(self) -> str:
        """Slurm's own words, on one line."""
        lines = (line.rpartition(": error: ")[2].strip() for line in self.errors.splitlines())
        return "; ".join(dict.fromkeys(filter(None, lines))) or f"exit code {self.code}"


class LoginNode:
    def __init__(self, target: SlurmTarget, context: Context) -> None:
        self._target = target
        self.name = target.host or "this machine"
        self._carrier: Transport = LocalTransport()
        self._prefix = ["env", "-i", *(f"{n}={os.environ[n]}" for n in _OF_A_LOGIN if n in os.environ)]
        if target.host:
            login = Login(target.ssh_config, run=context.run if context.epoch else None)
            self._carrier, self._prefix = SshTransport(partial(login.connect, target.host)), []
        self._is_stale = False
        self.transport = GatewayTransport(self._start_gateway, self._note_end)
        self._spool_turns = asyncio.Semaphore(4)

    async def session(self) -> Session:
        try:
            async with clock.timeout(OPENING_TIME):
                return await self.transport.session()
        except BROKEN as error:
            self._is_stale = True
            why = why_broken(error)
            raise Unreachable(why if self.name in why else f"cannot use {self.name}: {why}") from None

    async def start(self, argv: Sequence[str]) -> GatewayChannel:
        """Start one of Slurm's commands. It is killed if its channel is closed."""
        return (await self.session()).open(argv=list(argv), kill=True, without=_MISLEADING)

    async def run(self, *argv: str) -> Output:
        """Raises `Unreachable` if it is not known how the command ended."""
        channel = await self.start(argv)
        try:
            async with clock.timeout(_COMMAND_TIME):
                text = (await channel.read_all()).decode(errors="replace")
        except TimeoutError:
            return Output(1, "", f"{argv[0]} timed out")
        finally:
            channel.close()
        if channel.code is None:
            raise Unreachable(f"the connection to {self.name} closed")
        return Output(channel.code, text, await channel.complaint())

    async def roots(self) -> list[str]:
        """Where an allocation's spool may be: the workdir as the login node has it, and then its home."""
        facts = (await self.session()).facts
        paths = filter(None, (facts["workdir"], SlurmTarget.model_fields["workdir"].default))
        absolute = (os.path.join(facts["home"], path.removeprefix("~/")) for path in paths)
        return list(dict.fromkeys(map(os.path.normpath, absolute)))

    async def spool(self, machine: str, roots: Sequence[str], request: str, *arguments: object) -> Any:
        """Ask `runner.slurm.spool`. Its copy of the runner goes in the first root that takes it."""
        async with self._spool_turns:
            await self.session()
            failures = []
            for root in roots:
                try:
                    line = await Dialer(self.transport, self._target.python, root, machine).dial("spool")
                except BROKEN as error:
                    failures.append(why_broken(error))
                    continue
                try:
                    line.send((request, list(roots), *arguments))
                    async with clock.timeout(_CLEARING_TIME):
                        return await answer(line)
                except (Declined, *BROKEN) as error:
                    failures.append(why_broken(error))
                    break
                finally:
                    line.close()
        raise (SiteError if self.transport.is_open else Unreachable)(f"on {self.name}, {failures[0]}")

    async def close(self) -> None:
        await self.transport.close()
        await self._carrier.close()

    def _note_end(self, was_silent: bool) -> None:
        self._is_stale = was_silent

    async def _start_gateway(self) -> Channel:
        if self._is_stale:
            self._is_stale = False
            await self._carrier.close()

        async def in_a_login_shell(argv: Sequence[str]) -> Channel:
            return await self._carrier.open([*self._prefix, "bash", "-c", _IN_A_LOGIN_SHELL, "bash", *argv])

        workdir = self._target.workdir
        names = [bare or braced for bare, braced in VARIABLE.findall(workdir)]
        return await start_source(in_a_login_shell, self._target.python, "gateway.py", [workdir, *names])
