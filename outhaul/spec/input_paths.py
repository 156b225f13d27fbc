"""The paths of a step's inputs: where they arrive, and what an empty value does to them."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from outhaul.spec import model
from outhaul.spec.files import Folder
from outhaul.spec.template import Fill, Row, Slot, Template, join
from outhaul.spec.tree import Place

EMPTY = "\0"
"""Stands for an empty value in a marked path."""
_WIDENING = re.compile(r"(^|/)\0+(/|$)|\0\*|\*\0")


def long_forms(
    entries: Sequence[str | dict[str, str] | model.Input], place: Place
) -> Iterator[tuple[model.Input, Place]]:
    for index, entry in enumerate(entries):
        if isinstance(entry, dict):
            for name, source in entry.items():
                yield model.Input(path=source, as_=name), place.at(index, name)
        else:
            yield model.Input(path=entry) if isinstance(entry, str) else entry, place.at(index)


def arrival(source: str, folder: Folder) -> str:
    """Where an input lands when the user chose no name for it."""
    path = folder.resolve(source)
    inner = path.removeprefix(folder.location + "/")
    return posixpath.basename(path) if inner == path else inner


def marked_filler(template: Template) -> Fill:
    """Fills in a path with `EMPTY` for each slot that gives nothing."""
    return join(template.literals, [_marking(slot) for slot in template.slots])


def empty_slot(template: Template, row: Row) -> Slot:
    """The last of those slots."""
    return next(slot for slot in reversed(template.slots) if _marking(slot)(row) == EMPTY)


def _marking(slot: Slot) -> Fill:
    get, position = slot.getter(None), slot.position
    # The parent of an empty value is ".", which is no more meant than the value.
    return lambda row: value if row[position].strip() and (value := get(row)).strip() else EMPTY


def is_widened(marked: str) -> bool:
    """Whether an empty value is a whole part of the path or beside a `*`, so that it finds other files."""
    return _WIDENING.search(marked) is not None or is_whole_folder(marked)


def is_whole_folder(marked: str) -> bool:
    """Whether an empty value leaves the path with nothing but wildcards after a folder's name."""
    named = marked.rstrip(EMPTY + "*./")
    rest = marked[len(named) :]
    return EMPTY in (rest.partition("/")[2] if named else rest)
