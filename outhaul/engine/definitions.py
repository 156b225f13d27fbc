"""A job as it was frozen when its run started, and the identity that decides whether a result is reused."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from outhaul.ledger.book import Book
from outhaul.ledger.entry import Entry
from outhaul.values import Checkpoint, FrozenPlugin, Output, Source

_canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False).encode

# A manifest names each input file of a small set, and gives one hash for a large one.
LISTED_FILES = 20


def digest(value: object) -> str:
    return hashlib.sha256(_canonical(value).encode()).hexdigest()


class FileSet(NamedTuple):
    """Files for a job's folder, and what its manifest says of them."""

    sources: Sequence[Source]
    summary: Mapping[str, str]

    @classmethod
    def of(cls, sources: Sequence[Source], *, judged: Sequence[Source] | None = None) -> "FileSet":
        """Only the `judged` sources, by default all, count towards a job's identity."""
        keys = {
            source.name: source.key + ("+x" if source.executable else "")
            for source in (sources if judged is None else judged)
        }
        if len(keys) > LISTED_FILES:
            return cls(sources, {f"{min(keys)} and {len(keys) - 1} more": digest(keys)})
        return cls(sources, keys)


class FrozenStep(NamedTuple):
    name: str
    parameters: Sequence[str]
    plugins: Sequence[FrozenPlugin]
    secrets: tuple[str, ...]


def stored_steps(entry: Entry) -> list[FrozenStep]:
    return [
        FrozenStep(name, parameters, [FrozenPlugin(*plugin) for plugin in plugins], tuple(secrets))
        for name, parameters, plugins, secrets in entry.frozen["steps"]
    ]


def plugins_of(steps: Sequence[FrozenStep]) -> dict[str, FrozenPlugin]:
    """By digest."""
    return {plugin.digest: plugin for step in steps for plugin in step.plugins}


class Definition(NamedTuple):
    id: str
    step: FrozenStep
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


def merged_summary(sets: Sequence[FileSet]) -> dict[str, str]:
    return {name: key for files in sets for name, key in files.summary.items()} if sets else {}


def what_changed(identity: Mapping[str, Any], manifest: Mapping[str, Any]) -> str:
    """Why a stored result does not stand for a job any more."""
    words = {"params": "parameters", "outputs": "declared outputs", "upstream": "upstream outputs"}
    changed = [
        words.get(part, part)
        for part, value in identity.items()
        if part != "fingerprint" and _canonical(value) != _canonical(manifest.get(part))
    ]
    return f"its {' and '.join(changed) or 'definition'} changed"


class Definitions:
    """Reads jobs' definitions from the ledger as they are needed, so that a large run stays small."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self.steps = stored_steps(book.entry)
        self._input = lru_cache(maxsize=1024)(self._read_input)

    def _read_input(self, number: int) -> FileSet:
        return FileSet.of([Source(*source) for source in self._book.part("input", number)])

    def read(self, indexes: Sequence[int]) -> dict[int, Definition]:
        found = {}
        for index, job, step, values, recipe in self._book.definitions(indexes):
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
