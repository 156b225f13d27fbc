"""Inputs that lie on the target's hosts. They are found and hashed there, and every host must agree."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence

from outhaul.backends.base import Backend, SiteError, StandingHost
from outhaul.errors import BadInput
from outhaul.planning.input_table import InputTable
from outhaul.records import Input, Source
from outhaul.runner.search import Match
from outhaul.storage.inputs import Wanted, missing, wanted_on_hosts
from outhaul.values import Offer

_THE_SAME = "Give every host the same files at the same path, leave one of them out, or remove on_target."


def no_hosts(what: str, place: str) -> BadInput:
    return BadInput(
        f"{what} is on_target, but this target has no machines until the run starts",
        place=place,
        remedy="Use SSH hosts or Slurm, or give a local path or a URL with `shared: true` in its place.",
    )


async def look_on_hosts(
    table: InputTable, backend: Backend, offers: Collection[Offer], target: int, inputs: Iterable[Input]
) -> None:
    """Tell the table what a remote target has for those of these that are `on_target`. Raises `BadInput`."""
    known = table.on_hosts.setdefault(target, {})
    usable = {offer.name for offer in offers if offer.target == target}
    new = (entry for entry in inputs if entry.on_target and not table.knows(entry, target))
    known |= await _find_on_hosts(backend, usable, new)


async def _find_on_hosts(
    backend: Backend, usable: Collection[str], inputs: Iterable[Input]
) -> dict[Wanted, Sequence[Match]]:
    entries: dict[Wanted, Input] = {}
    for entry in inputs:
        # One that is required stands for the others, as it has the most to refuse.
        if entries.setdefault(wanted_on_hosts(entry), entry).optional:
            entries[wanted_on_hosts(entry)] = entry
    if not entries:
        return {}
    hosts = [host for host in backend.standing_hosts() if (host.offer or host.name) in usable]
    if not hosts:
        first = next(iter(entries.values()))
        raise no_hosts(f"the input {first.source}", first.place)
    for (path, _), entry in entries.items():
        if not path.startswith(("/", "~")):
            raise BadInput(
                f"the input {entry.source} is on_target, and the hosts have no job file's folder to start at",
                place=entry.place,
                remedy="Give a path that starts with / or ~/.",
            )
    asking = [asyncio.ensure_future(_ask(host, entries)) for host in hosts]
    try:
        answers = await asyncio.gather(*asking)
    finally:
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)
    return {
        wanted: _agreed(entry, {host.name: found[number] for host, found in zip(hosts, answers, strict=True)})
        for number, (wanted, entry) in enumerate(entries.items())
    }


async def _ask(host: StandingHost, entries: Mapping[Wanted, Input]) -> list[Sequence[Match]]:
    from outhaul.backends.runner_site.survey import Unreadable, survey

    try:
        answers = await survey(host, list(entries))
    except SiteError as error:
        raise BadInput(
            f"cannot look for the on_target inputs on {host.name}: {error}",
            place=next(iter(entries.values())).place,
            remedy="Try again, or leave that host out.",
        ) from None
    finally:
        await host.transport.close()
    found = []
    for entry, answer in zip(entries.values(), answers, strict=False):
        if isinstance(answer, Unreadable):
            raise BadInput(
                f"cannot read the input {answer.path} on {host.name}: {answer.why}",
                place=entry.place,
                remedy="Check that it is there and that your account on that host may read it.",
            )
        if not answer and not entry.optional:
            problem = f"{missing(entry).problem} on {host.name}"
            raise BadInput(problem, place=entry.place, remedy="Put it there, or leave that host out.")
        found.append(answer)
    return found


def _agreed(entry: Input, answers: Mapping[str, Sequence[Match]]) -> list[Match]:
    """The first host's answer. A file keeps its stamp only if it has the same one everywhere."""
    (first, ours), *others = [(host, _by_path(matches)) for host, matches in answers.items()]
    for host, theirs in others:
        for path in sorted(ours.keys() | theirs.keys()):
            if difference := _difference(ours.get(path), theirs.get(path), first, host):
                problem = f"the hosts disagree on the input {entry.source}: {path} {difference}"
                raise BadInput(problem, place=entry.place, remedy=_THE_SAME)

    def located(file: Source, path: str) -> Source:
        alike = all(theirs[path].stamp == file.stamp for _, theirs in others)
        return file._replace(origin=path, stamp=file.stamp if alike else "") if file.key else file

    return [
        match._replace(files=[located(file, match.path + file.name) for file in match.files])
        for match in answers[first]
    ]


def _by_path(matches: Sequence[Match]) -> dict[str, Source]:
    return {match.path + file.name: file for match in matches for file in match.files}


def _difference(ours: Source | None, theirs: Source | None, first: str, other: str) -> str:
    if ours is None or theirs is None:
        having, lacking = (first, other) if ours else (other, first)
        file = ours or theirs
        return f"is {'a file' if file and file.key else 'an empty folder'} on {having}, and not on {lacking}"
    if ours.key != theirs.key:
        return f"has other content on {other} than on {first}"
    return f"is executable on only one of {first} and {other}" if ours.executable != theirs.executable else ""
