"""`logs`."""

import sys
from typing import TYPE_CHECKING

import click

from outhaul.cli import arguments
from outhaul.cli.text import complain, plain
from outhaul.errors import BadInput

if TYPE_CHECKING:
    from outhaul.ledger.handle import RunHandle


@click.command()
@arguments.run_argument
@click.argument("job", shell_complete=arguments.complete_job)
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
def logs(run: str, job: str, follow: bool) -> None:
    """Print a job's output, also while it runs. Its stderr goes to stderr.

    \b
    Example:
      outhaul logs last fit/seed=3 --follow
    """
    import asyncio

    from outhaul.launch import LazyBlockStore
    from outhaul.operations.logs import read_logs
    from outhaul.values import STDOUT

    async def show(handle: "RunHandle", index: int) -> None:
        blocks = LazyBlockStore(handle.ledger.home)
        async for log, piece in read_logs(
            handle, index, blocks, lambda text: complain(plain(text)), follow=follow
        ):
            stream = (sys.stdout if log == STDOUT else sys.stderr).buffer
            stream.write(piece)
            stream.flush()

    with arguments.opened(run) as handle:
        indexes = handle.job_indexes([job])
        if len(indexes) > 1:
            remedy = f"Name one. `outhaul status {handle.id} --jobs` lists them."
            raise BadInput(f"{job} stands for {len(indexes):,} jobs", remedy=remedy)
        asyncio.run(show(handle, indexes[0]))


COMMANDS = (logs,)
