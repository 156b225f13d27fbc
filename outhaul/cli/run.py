"""`run` and `resume`."""

import math
from pathlib import Path

import click

from outhaul.cli import arguments
from outhaul.cli.text import complain, say


@click.command()
@click.argument("file", type=click.Path())
@click.argument("jobs", nargs=-1, metavar="[JOB]...")
@arguments.target_option
@arguments.slots_option
@arguments.max_machines_option
@arguments.results_option
@arguments.set_option
@click.option("--force", is_flag=True, help="Run every job, even those whose results could be reused.")
@click.option(
    "--rerun", multiple=True, metavar="STEP_OR_JOB", help="Run these again, and not what they need."
)
@click.option("--local", is_flag=True, help="Run every step on this machine, whatever its target.")
@click.option(
    "--max-failures", type=click.IntRange(1), metavar="N", help="Start no more jobs once N have failed."
)
@click.option("--upgrade", is_flag=True, help="Resolve images' tags and packages' versions again.")
@click.option("--dry-run", is_flag=True, help="Say what would run, and why, and start nothing.")
@click.option("--detach", is_flag=True, help="Return at once, and go on in the background.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Try at most N jobs of each step.")
@click.option("--only", multiple=True, metavar="STEP", help="Run only this step, and what it needs.")
@click.option(
    "--where",
    multiple=True,
    metavar="NAME=VALUE",
    callback=arguments.pairs,
    help="Run only the jobs that match.",
)
def run(
    file: str,
    jobs: tuple[str, ...],
    target: str | None,
    slots: int | None,
    max_machines: int | None,
    results: str | None,
    params: list[tuple[str, str]],
    force: bool,
    rerun: tuple[str, ...],
    local: bool,
    max_failures: int | None,
    upgrade: bool,
    dry_run: bool,
    detach: bool,
    limit: int | None,
    only: tuple[str, ...],
    where: list[tuple[str, str]],
) -> None:
    """Run a job file, showing progress. With JOBs or steps named, run only those and what they need.

    Exits with 0 if every job succeeded, 1 if some did not, 2 for bad input, and 3 if the run is unfinished.

    \b
    Example:
      outhaul run sweep.yaml --set generations=5 --limit 3
      outhaul run sweep.yaml --target ec2.yaml --max-machines 10
      outhaul run sweep.yaml fit/seed=3 --local
    """
    import asyncio

    from outhaul import launch
    from outhaul.cli.hashing import showing_hashing
    from outhaul.home import Home
    from outhaul.planning.preflight import Request

    source = file if "://" in file else Path(file)
    request = Request(
        source, target, slots, max_machines, results, dict(params), force, limit, only, where,
        upgrade=upgrade, jobs=jobs, rerun=rerun, local=local, max_failures=max_failures,
    )  # fmt: skip
    home, started = Home(), list[str]()
    if dry_run:
        from outhaul.cli.dry_run import show_forecast
        from outhaul.planning.dry_run import forecast

        with showing_hashing():
            found = asyncio.run(forecast(home, request, launch.LazyBlockStore(home)))
        show_forecast(found)
    elif detach:
        with showing_hashing():
            asyncio.run(launch.start(home, request, started.append, detached=True))
        say(f"Run {started[0]} goes on in the background.")
        say(f"To look: outhaul status {started[0]}\nTo follow it: outhaul resume {started[0]}")
    else:
        from outhaul.cli.foreground import exit_as, follow_in_foreground

        exit_as(follow_in_foreground(launch.start(home, request, started.append), started))


@click.command()
@arguments.run_argument
@arguments.jobs_argument
@click.option("--budget", type=click.FloatRange(0, min_open=True), help="A new budget for the whole run.")
def resume(run: str, jobs: tuple[str, ...], budget: float | None) -> None:
    """Carry a paused, interrupted or held run on to its end.

    If its controller is alive, this tells it and follows it. It exits as `run` does.

    \b
    Example:
      outhaul resume last
      outhaul resume kepler-3f9a fit/seed=3
    """
    from outhaul import launch
    from outhaul.cli.foreground import exit_as, follow_in_foreground

    if budget is not None and math.isnan(budget):
        raise click.BadParameter("nan is not a number above 0.", param_hint="'--budget'")
    with arguments.opened(run) as handle:
        if budget is not None and not any(offer["price"] for offer in handle.spec["offers"]):
            complain(f"The budget limits nothing, as the target of run {handle.id} has no price_per_hour.")
        handle.request("resume", jobs=handle.job_indexes(jobs) if jobs else None, budget=budget)
        exit_as(follow_in_foreground(launch.carry_on(handle.ledger.home, handle.id), [handle.id]))


COMMANDS = (run, resume)
