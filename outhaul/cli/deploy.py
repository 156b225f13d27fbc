"""`deploy`."""

import os
import shlex
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from outhaul.cli import arguments
from outhaul.cli.text import count, plain, say
from outhaul.errors import OuthaulError

if TYPE_CHECKING:
    from outhaul.flows.deployment import Pool
    from outhaul.home import Home

SERVER_CHECK = 10.0


@click.command(short_help="Put a job file on a schedule, and in the Prefect UI.")
@click.argument("file", type=click.Path())
@click.option("--cron", metavar="SCHEDULE", help="When it runs. Without this, start runs from the UI.")
@click.option("--timezone", metavar="ZONE", help="The schedule's time zone. By default, this machine's.")
@click.option("--pool", metavar="NAME", help="Leave the runs to this work pool's workers, and return.")
@click.option("--name", help="The deployment's name. By default, the job file's.")
@arguments.target_option
@arguments.slots_option
@arguments.max_machines_option
@arguments.results_option
@arguments.set_option
def deploy(
    file: str,
    cron: str | None,
    timezone: str | None,
    pool: str | None,
    name: str | None,
    target: str | None,
    slots: int | None,
    max_machines: int | None,
    results: str | None,
    params: list[tuple[str, str]],
) -> None:
    """Make a Prefect deployment that runs a job file on a schedule, or from the UI.

    Without --pool, this command stays and starts the runs itself. Each run reads the file afresh.

    \b
    Example:
      outhaul deploy nightly.yaml --cron "0 2 * * *"
      outhaul deploy nightly.yaml --cron "0 2 * * *" --pool lab --results s3://bucket/nightly
    """
    import asyncio

    from outhaul import launch, server
    from outhaul.home import Home
    from outhaul.planning.dry_run import forecast
    from outhaul.planning.preflight import Request
    from outhaul.storage.locations import redact

    home = Home()
    file, results = _anywhere(file), results and _anywhere(results)
    if target and _names_file(target):
        target = _anywhere(target)
    request = Request(file, target, slots, max_machines, results, dict(params))
    preflight = asyncio.run(forecast(home, request, launch.LazyBlockStore(home))).preflight
    launch.load_prefect(home)
    from outhaul.flows.deployment import apply, check_name, describe_deployment, next_time
    from outhaul.flows.deployment import serve as serve_deployment

    name, timezone = preflight.plan.name if name is None else name, timezone or _local_timezone()
    first = None if cron is None else next_time(cron, timezone)
    check_name(name, "--name")
    if pool is not None:
        check_name(pool, "--pool")
    given = {
        "file": file, "target": target, "results": results, "params": dict(params),
        "slots": slots, "max_machines": max_machines,
    }  # fmt: skip
    parameters = {key: value for key, value in given.items() if value}
    deployment = describe_deployment(home, name, parameters, cron, timezone, pool)

    connection = server.connect(home)
    with server.use(connection):
        made = asyncio.run(apply(deployment))
        jobs = count(len(preflight.plan.jobs), "job")
        say(plain(f"Deployed {deployment.full_name}: {jobs} from {redact(file)}"))
        if made.replaced:
            say(plain(f"Until now it ran {redact(made.replaced)}. To keep both, give each its own --name."))
        say(
            f"Schedule: {cron} ({timezone}), first at {first:%a %d %b %Y %H:%M}"
            if first
            else "Schedule: none"
        )
        say(plain(f"Results:  {redact(preflight.plan.results)}"))
        say(f"UI:       {connection.ui_url}/deployments/deployment/{made.id}")
        if connection.builtin:
            say("          (`outhaul ui` gives the password)")
        if pool and made.pool:
            _explain_pool(home, pool, made.pool, connection.builtin)
            return
        say("\nKeep this command running: it starts the runs. Stopping it pauses the schedule, but no job.")
        os.environ["OUTHAUL_HOME"] = str(home.path)
        if connection.builtin:
            _keep_server_up(home)
        with suppress(KeyboardInterrupt):
            asyncio.run(serve_deployment(deployment))
        say("Stopped. `outhaul runs` shows any run that is left to resume.")


def _anywhere(place: str) -> str:
    """A path that means the same in a worker's folder."""
    return place if "://" in place else os.path.abspath(os.path.expanduser(place))


def _names_file(target: str) -> bool:
    from outhaul.spec.targets import KINDS

    return target not in KINDS and os.path.isfile(os.path.expanduser(target))


def _local_timezone() -> str:
    from zoneinfo import available_timezones

    named = (os.environ.get("TZ") or str(Path("/etc/localtime").resolve())).rpartition("zoneinfo/")[2]
    return named.lstrip(":") if named.lstrip(":") in available_timezones() else "UTC"


def _explain_pool(home: "Home", name: str, pool: "Pool", builtin: bool) -> None:
    quoted = shlex.quote(name)
    made = f"Made the work pool {name}. " if pool.is_new else ""
    if pool.workers:
        say(f"\nThe work pool {name} has {count(pool.workers, 'worker')} online. One must stay running.")
    else:
        say(f"\n{made}Nothing runs until a worker does. Start one, and keep it running:")
        if builtin:
            say('  eval "$(outhaul server env)"')
        say(f"  prefect worker start --pool {quoted}")
    say(plain(f"A worker needs Outhaul installed, the job file at the same path, and {home.path}"))
    if builtin:
        say("The built-in server must stay up too. A running worker keeps it from ending when idle.")
    if pool.type != "process":
        say(f"This pool starts {pool.type} jobs, so mount those paths in them.")
    if pool.is_paused:
        say(f"The pool is paused. To let it work: prefect work-pool resume {quoted}")


def _keep_server_up(home: "Home") -> None:
    """Only a running server fires a schedule, so unlike `server.kept_alive` this undoes a `server stop`."""
    from outhaul import server

    def keep() -> None:
        while home.path.exists():
            with suppress(OuthaulError, OSError):
                server.start(home)
            time.sleep(SERVER_CHECK)

    threading.Thread(target=keep, name="outhaul-server", daemon=True).start()


COMMANDS = (deploy,)
