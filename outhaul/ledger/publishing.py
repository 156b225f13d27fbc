"""Which of a run's jobs have `publish`, and what went wrong with it."""

import json
from collections.abc import Sequence

from outhaul.ledger.handle import RunHandle

SHOWN_PROBLEMS = 5


def publish_folders(handle: RunHandle, first: int = 0) -> dict[int, str]:
    """By the job's index, from `first` on."""
    # Looking for the text first saves parsing every job of a run that publishes nothing.
    query = (
        """SELECT job, recipe FROM definitions WHERE run = ? AND job >= ? AND instr(recipe, '"publish":')"""
    )
    folders = (
        (job, json.loads(recipe).get("publish"))
        for job, recipe in handle.ledger.scan(query, handle.key, first)
    )
    return {job: folder for job, folder in folders if folder}


def save_publish_problems(handle: RunHandle, sentences: Sequence[str]) -> None:
    """They replace those of the run's earlier controllers."""
    more = len(sentences) - SHOWN_PROBLEMS
    rest = (
        [f"There are {more:,} more such problems with `publish`."] if more > 1 else sentences[SHOWN_PROBLEMS:]
    )
    handle.save_part("publish", [*sentences[:SHOWN_PROBLEMS], *rest])


def read_publish_problems(handle: RunHandle) -> list[str]:
    return handle.part("publish") or []
