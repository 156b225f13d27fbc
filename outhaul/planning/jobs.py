"""A job as it was frozen when its run started, and the identity that decides whether a result is reused."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from outhaul.ledger.handle import RunHandle
from outhaul.ledger.writer import RunWriter
from outhaul.planning.file_sets import FileSet, digest, merged_summary
from outhaul.planning.reuse import Wanted
from outhaul.values import MANIFEST, Checkpoint, Output, PackedPlugin, Source

URLS = "urls.json"
"""The private file in a run's folder that has its inputs' URLs with their passwords."""


class StepSpec(NamedTuple):
    name: str
    parameters: Sequence[str]
    plugins: Sequence[PackedPlugin]
    secrets: tuple[str, ...]
    limit_threads: bool = False


def stored_steps(handle: RunHandle) -> list[StepSpec]:
    return [
        StepSpec(name, parameters, [PackedPlugin(*plugin) for plugin in plugins], tuple(secrets), *rest)
        for name, parameters, plugins, secrets, *rest in handle.spec["steps"]
    ]


def plugins_of(steps: Sequence[StepSpec]) -> dict[str, PackedPlugin]:
    """By digest."""
    return {plugin.digest: plugin for step in steps for plugin in step.plugins}


class Definition(NamedTuple):
    id: str
    step: StepSpec
    values: Sequence[str]
    command: str | tuple[str, ...]
    shell: Literal["bash", "sh"]
    env: Mapping[str, str]
    inputs: Sequence[FileSet]
    outputs: tuple[Output, ...]
    time: Sequence[float]
    checkpoint: Checkpoint | None

    def identity(self, upstream: Sequence[FileSet]) -> dict[str, Any]:
        """All that a result depends on. It goes into the manifest, with its hash as `fingerprint`."""
        identity: dict[str, Any] = {
            "command": self.command,
            "shell": self.shell if isinstance(self.command, str) else None,
            "params": dict(zip(self.step.parameters, self.values, strict=True)),
            "env": self.env,
            "outputs": sorted(self.outputs),
            "inputs": merged_summary(self.inputs),
            "plugins": {plugin.name: plugin.digest for plugin in self.step.plugins},
            "upstream": merged_summary(upstream),
        }
        identity["fingerprint"] = digest(identity)
        return identity

    def wanted(self, upstream: Sequence[FileSet], *, is_partial: bool = False) -> Wanted:
        former = None
        if any(files.with_caches for files in self.inputs):
            former = {k: v for files in self.inputs for k, v in (files.with_caches or files.summary).items()}
        return Wanted(self.id, self.identity(upstream), former, is_partial)

    @property
    def reads_manifests(self) -> bool:
        return MANIFEST in str(self.command)


class Definitions:
    """Reads jobs' definitions from the ledger as they are needed, so that a large run stays small."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self.steps = stored_steps(writer.handle)
        urls = writer.handle.ledger.home.folder("runs", writer.handle.id) / URLS
        self._urls: dict[str, list[str]] = json.loads(urls.read_text()) if urls.exists() else {}
        self._input = lru_cache(maxsize=1024)(self._read_input)

    def _read_input(self, number: int) -> FileSet:
        sources = [Source(*source) for source in self._writer.part("input", number)]
        if urls := self._urls.get(str(number)):
            sources = [source._replace(url=url) for source, url in zip(sources, urls, strict=True)]
        return FileSet.of_input(sources)

    def read(self, indexes: Sequence[int]) -> dict[int, Definition]:
        found = {}
        for index, job, step, values, recipe in self._writer.definitions(indexes):
            command, shell, env, inputs, outputs, time, checkpoint = recipe
            found[index] = Definition(
                job,
                self.steps[step],
                values,
                command if isinstance(command, str) else tuple(command),
                shell,
                env,
                [self._input(number) for number in inputs],
                tuple([Output(*output) for output in outputs]),
                time,
                Checkpoint(tuple(checkpoint[0]), *checkpoint[1:]) if checkpoint else None,
            )
        return found
