"""From the names of a table's columns to the names of parameters."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from outhaul.errors import BadInput
from outhaul.spec import limits
from outhaul.spec.names import RESERVED, check_parameter, loose, show


def header_names(header: Sequence[str], spellings: Collection[str], place: str) -> dict[int, str]:
    """Each named column's parameter: the job file's spelling of it, or else its name in lower case."""
    written = {
        index: "_".join(re.findall(r"[\w-]+", unicodedata.normalize("NFC", cell))).strip("-")
        for index, cell in enumerate(header)
        if cell.strip()
    }
    _check_count(len(written), place)
    alike = Counter(map(loose, written.values()))
    names = []
    for index, text in written.items():
        known = sorted(name for name in spellings if loose(name) == loose(text) and name not in RESERVED)
        # Only letter case tells apart columns such as N and n.
        if text in known or (alike[loose(text)] > 1 and text == header[index].strip()):
            names.append(text)
        else:
            names.append(known[0] if known else text.lower() or f"column_{index + 1}")
    return dict(zip(written, parameter_names(names, spellings, place), strict=True))


def parameter_names(columns: Sequence[str], spellings: Collection[str], place: str) -> tuple[str, ...]:
    """The names as they are, except that `run` and `job`, which are taken, become `Run` and `Job`."""
    _check_count(len(columns), place)
    names: dict[str, None] = {}
    for column in columns:
        name = column
        if column in RESERVED:
            name = f"{column}_" if column.title() in columns else column.title()
            if column in spellings and name not in spellings:
                raise BadInput(
                    f"the job file has {{{{{column}}}}}, which is the {column}'s id,"
                    " and not this table's column of that name",
                    place=place,
                    remedy=f"Write {{{{{name}}}}} for the column. If you mean the id,"
                    f" write $OUTHAUL_{column.upper()} in the command, or rename the column.",
                )
        check_parameter(name, place)
        if name in names:
            raise BadInput(
                f"the column {show(name)} is there twice", place=place, remedy="Rename or remove one."
            )
        names[name] = None
    return tuple(names)


def _check_count(count: int, place: str) -> None:
    if count > limits.COLUMNS:
        raise BadInput(
            f"this has over {limits.COLUMNS:,} columns, the limit", place=place, remedy="Remove some."
        )
