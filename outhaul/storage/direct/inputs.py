"""Having a machine download its own inputs."""

import asyncio
from collections.abc import Sequence

from outhaul.records import Source
from outhaul.retry import backoff
from outhaul.runner import transfers
from outhaul.runner.transfers import NO_ANSWER, ON_MACHINE, Download, Problem
from outhaul.storage.direct import find_bucket, is_in_bucket
from outhaul.storage.direct import route as routes
from outhaul.storage.direct.base import LIFETIME, CannotSign
from outhaul.storage.direct.route import Route, obstacle_of, read_problems
from outhaul.storage.errors import Outage, cause
from outhaul.storage.locations import redact


def by_bucket(sources: Sequence[Source], route: Route) -> dict[str, list[Source]]:
    """Those that are worth a machine's downloading itself. It blocks."""
    groups: dict[str, list[Source]] = {}
    for source in sources:
        if source.size and is_in_bucket(source.url):
            groups.setdefault(find_bucket(source.url)[0].name, []).append(source)
    return {
        store: group
        for store, group in groups.items()
        if sum(source.size for source in group) > routes.SMALL and route.verdict("inputs", store) is not False
    }


def sign(source: Source, lifetime: int = LIFETIME) -> Download:
    """It blocks."""
    bucket, key = find_bucket(source.url)
    sha256 = "" if source.version else source.key
    return Download(source.key, source.size, sha256, *bucket.sign_read(key, source.version, lifetime))


def refusal(source: Source, problem: Problem) -> str | None:
    """Why the input cannot be had by any way, if the problem shows that."""
    if problem.status in (412, 416):
        return f"the input {redact(source.url)} has changed since the run started"
    if problem.status == ON_MACHINE:
        return f"cannot store an input on the machine: {problem.text}"
    return None


def not_direct(source: Source, obstacle: str) -> str:
    reason = f"cannot read the input {redact(source.url)} directly, as {obstacle}"
    return Outage(reason) if isinstance(obstacle, Outage) else reason


async def download_directly(sources: Sequence[Source], route: Route) -> dict[str, str | None]:
    """For the keys that have been dealt with, None or the reason for a failure. The rest are to be sent."""
    outcomes: dict[str, str | None] = {}
    if not any(is_in_bucket(source.url) for source in sources):
        return outcomes
    for store, group in (await asyncio.to_thread(by_bucket, sources, route)).items():
        obstacle = await _download(store, group, route, outcomes)
        if obstacle and route.is_required:
            for source in group:
                outcomes.setdefault(source.key, not_direct(source, obstacle))
        elif obstacle and route.verdict("inputs", store) is not False:
            route.fall_back("inputs", obstacle)
    return outcomes


async def _download(
    store: str, sources: Sequence[Source], route: Route, outcomes: dict[str, str | None]
) -> str | None:
    """Add to `outcomes`. Return what keeps the machine from the others, if any are left."""
    pauses, fewest, failures = backoff(routes.RETRY_WAITS), float("inf"), 0
    while True:
        try:
            downloads = await asyncio.to_thread(lambda chosen: list(map(sign, chosen)), sources)
        except Exception as error:
            return _give_up(store, route, cause(error)) if isinstance(error, CannotSign) else cause(error)
        timeout = routes.TIMEOUT if route.verdict("inputs", store) else routes.FIRST_TIMEOUT
        problems = read_problems(await route.call(0, "download", timeout, downloads), len(sources))
        left = {}
        for source, problem in zip(sources, problems, strict=True):
            if problem is None or problem.lacking in range(1, -(-source.size // transfers.PART)):
                route.settle("inputs", store, None)
            if problem is None or refusal(source, problem):
                outcomes[source.key] = problem and refusal(source, problem)
            else:
                left[source] = problem
        if not left:
            return None
        sources, problems, failures = list(left), list(left.values()), failures + 1
        # The URL for a large file may run out many times before the file is there.
        if (lacking := sum(problem.lacking for problem in left.values())) < fewest:
            pauses, fewest = backoff(routes.RETRY_WAITS), lacking
        is_barred = all(problem.status in (NO_ANSWER, 400, 401, 403) for problem in left.values())
        if is_barred and failures > 2 and not route.verdict("inputs", store):
            return _give_up(store, route, obstacle_of(problems))
        if (pause := next(pauses, None)) is None:
            return obstacle_of(problems)
        await asyncio.sleep(pause)


def _give_up(store: str, route: Route, obstacle: str) -> str:
    if not route.is_required:
        route.settle("inputs", store, obstacle)
    return obstacle
