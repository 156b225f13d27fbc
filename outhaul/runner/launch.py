"""Starting a job's command."""

from __future__ import annotations

import errno
import os
import resource
import signal
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from outhaul.records import AttemptSpec

from .checkpoint import shell_prefix
from .layout import Layout
from .processes import HAS_PROC, MARK

SHELL_OPTIONS = {"bash": ("-e", "-o", "pipefail", "-c"), "sh": ("-c",)}
_LIBRARY_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
_FILES_FOR_A_JOB = 7
_OTHER_FILES = 64
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS",
)  # fmt: skip
# An ignored signal stays ignored across exec, and a shell cannot even trap it. Naming all of them also
# saves glibc from asking about each one.
_SIGNALS = [int(number) for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}]


class Settings(NamedTuple):
    """What a supervisor is told about its run. It keeps this in memory only."""

    run: str
    slots: int | None = None
    secrets: Mapping[str, str] = {}
    environment: Mapping[str, str] | None = None
    """What jobs inherit. By default, the runner's own."""


class CannotStart(Exception):
    """The message is the reason."""

    def __init__(self, reason: str, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.exit_code = exit_code


def most_jobs_at_once(slots: int) -> int:
    """As the limit on open files allows. Jobs inherit that limit, so it is raised only as far as need be."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _FILES_FOR_A_JOB * slots + _OTHER_FILES
    if 0 <= soft < needed:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed if hard < 0 else min(needed, hard), hard))
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return slots if allowed < 0 else max(1, min(slots, (allowed - _OTHER_FILES) // _FILES_FOR_A_JOB))


def add_plugin(environment: MutableMapping[str, str], name: str, folder: str) -> None:
    variable = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name.upper())
    environment[f"OUTHAUL_PLUGIN_{variable}"] = folder
    environment["PATH"] = f"{folder}/bin:{environment.get('PATH') or os.defpath}"
    libraries = environment.get(_LIBRARY_PATH)
    environment[_LIBRARY_PATH] = f"{folder}/lib:{libraries}" if libraries else f"{folder}/lib"


def find_program(name: str, folders: Sequence[str]) -> str:
    if "/" in name:
        return name
    for folder in folders:
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise CannotStart(f"command not found: {name}", 127)


class Launcher:
    def __init__(self, layout: Layout, settings: Settings, *, has_gpus: bool) -> None:
        self._layout = layout
        self._secrets = settings.secrets
        self._base = {**(settings.environment or os.environ), "OUTHAUL_RUN": settings.run}
        if has_gpus:
            self._base["CUDA_VISIBLE_DEVICES"] = ""
        self._shells: dict[str, str] = {}
        self._limited: dict[int, dict[str, str]] = {}

    def spawn(
        self, spec: AttemptSpec, devices: Sequence[str], temporary: str, stdout: int, stderr: int
    ) -> int:
        """Start the command in its folder, as the leader of a new session, and return its pid."""
        folder = self._layout.job(spec.attempt)
        environment = self._environment(spec, folder, devices, temporary)
        # Before Python 3.13, posix_spawn can only inherit its folder.
        os.chdir(folder)
        try:
            if isinstance(spec.command, str):
                script = shell_prefix(spec.checkpoint) + spec.command if spec.checkpoint else spec.command
                program, argv = self._shell(spec.shell), [spec.shell, *SHELL_OPTIONS[spec.shell], script]
            else:
                argv = list(spec.command)
                program = find_program(argv[0], os.get_exec_path(environment))
            try:
                return self._spawn(program, argv, environment, stdout, stderr)
            except OSError as error:
                if error.errno == errno.ENOENT and not os.path.exists(program):
                    raise CannotStart(f"command not found: {argv[0]}", 127) from None
                problem = "its interpreter is missing" if error.errno == errno.ENOENT else error.strerror
                raise CannotStart(f"cannot run {argv[0]}: {problem}", 126) from None
        finally:
            os.chdir("/")

    def _spawn(
        self, program: str, argv: list[str], environment: dict[str, str], stdout: int, stderr: int
    ) -> int:
        actions = (
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, stdout, 1),
            (os.POSIX_SPAWN_DUP2, stderr, 2),
        )
        if HAS_PROC:
            # Python may have been built against a C library that is too old for `setsid`.
            try:
                return os.posix_spawn(
                    program, argv, environment, file_actions=actions, setsid=True, setsigdef=_SIGNALS
                )
            except NotImplementedError:
                pass
        import subprocess

        child = subprocess.Popen(
            argv,
            executable=program,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        # The supervisor reaps it, so `subprocess` must not try to.
        child.returncode = 0
        return child.pid

    def _shell(self, name: str) -> str:
        if name not in self._shells:
            folders = [folder for folder in os.get_exec_path(self._base) if folder.startswith("/")]
            self._shells[name] = find_program(name, [*folders, "/bin", "/usr/bin"])
        return self._shells[name]

    def _inherited(self, spec: AttemptSpec) -> dict[str, str]:
        first, cores = _THREAD_VARIABLES[0], spec.shape.cores
        # Most of the others override the first, so they stay unset where the user sets that.
        if not spec.limit_threads or first in spec.env or first in self._base:
            return self._base
        if f"{first}=" in str(spec.command):
            return {**self._base, first: str(cores)}
        if cores not in self._limited:
            self._limited[cores] = {**dict.fromkeys(_THREAD_VARIABLES, str(cores)), **self._base}
        return self._limited[cores]

    def _environment(
        self, spec: AttemptSpec, folder: str, devices: Sequence[str], temporary: str
    ) -> dict[str, str]:
        environment = {**self._inherited(spec), "TMPDIR": temporary, **spec.env}
        for name in reversed(list(spec.plugins)):
            add_plugin(environment, name, spec.plugins[name])
        for name in spec.secrets:
            if name not in self._secrets:
                raise CannotStart(f"the secret {name} has no value")
            environment[name] = self._secrets[name]
        if devices:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        environment["PWD"] = folder
        environment["OUTHAUL_JOB"] = spec.job
        environment["OUTHAUL_ATTEMPT"] = str(spec.number)
        environment["OUTHAUL_CORES"] = str(spec.shape.cores)
        environment[MARK] = f"{self._layout.mark}{spec.attempt}"
        return environment
