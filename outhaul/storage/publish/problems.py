"""What the user is told of a file that was not published."""

from typing import NamedTuple

from outhaul.storage.errors import cause

_AGAIN = "run the file again, which reuses the results"
_RENAME = "Give the outputs different names, or give each job a `publish` folder of its own"


class Problem(NamedTuple):
    text: str
    fails: bool = True
    """Otherwise it is only a warning."""
    may_pass: bool = False
    """A job that is published later may clear the way."""


CUT_SHORT = Problem(f"Not published: what was left when the run was stopped. To finish, {_AGAIN}.")


def clash(path: str, jobs: list[str]) -> Problem:
    first, second, *others = sorted(jobs)
    who = f"{first}, {second} and {len(others):,} more all" if others else f"{first} and {second} both"
    return Problem(f"Not published: {who} have an output for {path}. {_RENAME}, and {_AGAIN}.")


def taken(path: str, job: str, obstacle: str, other: str) -> Problem:
    what = "it" if obstacle == path else obstacle
    return Problem(
        f"Not published: {path} of {job}, as {what} was published for {other}. "
        f"{_RENAME}, or delete the one that is out of date. Then {_AGAIN}.",
        may_pass=True,
    )


def foreign(path: str, job: str, obstacle: str) -> Problem:
    what = "something of that name" if obstacle == path else obstacle
    return Problem(
        f"Not published: {path} of {job}, as {what} is there that Outhaul did not put there. "
        f"Move it away, and {_AGAIN}."
    )


def edited(path: str, job: str) -> Problem:
    return Problem(
        f"Not published: the new {path} of {job}, as the earlier one has been edited or replaced. "
        f"Move it away, and {_AGAIN}."
    )


def edit_kept(path: str, job: str) -> Problem:
    return Problem(
        f"Warning: {path} has been edited or replaced, and is left as it is. "
        f"To get the output of {job} back, move it away and run the file again.",
        fails=False,
    )


def unwritable(folder: str, error: OSError) -> Problem:
    """It names no job, so that all the jobs of one folder share it."""
    return Problem(
        f"Not published: outputs cannot be written to {folder}: {cause(error)}. Mend that, and {_AGAIN}."
    )


def failure(error: Exception) -> Problem:
    return Problem(
        f"Not published: {' '.join(str(error).splitlines()).rstrip('.')}. Mend that, and {_AGAIN}."
    )
