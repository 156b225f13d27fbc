"""`verify`."""

import sys
from typing import TYPE_CHECKING

import click

from outhaul.cli import arguments
from outhaul.cli.text import count, plain, say

if TYPE_CHECKING:
    pass


@click.command()
@arguments.run_argument
def verify(run: str) -> None:
    """Check a run's stored results against their manifests. Exits with 1, naming what differs.

    \b
    Example:
      outhaul verify last
    """
    from outhaul.operations.verify import verify_run

    checked = damaged = gone = 0
    with arguments.opened(run) as handle:
        for job, (folder, story), differences in verify_run(handle):
            checked, damaged, gone = checked + 1, damaged + bool(differences), gone + (folder is None)
            for line in [story] * bool(story) + differences:
                say(plain(f"{job}: {line}"))
    if gone:
        say(f"{gone:,} of {count(checked, 'result')} cannot be checked, as later runs have replaced them.")
    if damaged:
        say(f"{damaged:,} of {count(checked, 'result')} failed. Running the file again remakes them.")
    if gone or damaged:
        sys.exit(1)
    say(f"{count(checked, 'result')} checked: every file matches its manifest.")


COMMANDS = (verify,)
