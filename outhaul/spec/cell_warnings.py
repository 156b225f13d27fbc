"""Cells that may not say what their author meant.

A parameter stays as typed, so these are pointed out and never changed.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from outhaul.spec.names import show
from outhaul.spec.template import Row

SPREADSHEET_ERROR = r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|###+)"
_SAMPLE = 10_000
_WARNINGS = {
    r"\s*": "is empty",
    r"\s.*|.*\s": "has spaces round it",
    r"-?[\d.\s]*\d,\d+|-?\d{1,3}([,\s']\d{3})+(\.\d+)?": "has a decimal comma or a thousands separator",
    r"\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d": "is a date in a local order",
    SPREADSHEET_ERROR: "is a spreadsheet's error",
    r"\d\.\d{4,}E\+\d\d": "may be a long number that a spreadsheet rounded",
}
_SUSPECT = re.compile("|".join(f"(?P<kind{n}>{pattern})" for n, pattern in enumerate(_WARNINGS)), re.DOTALL)
_NUMBER = re.compile(r"-?\d[\d.,]*")
_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum|summe|gesamt):?\s*")


def cell_warnings(
    rows: dict[Row, int], columns: Sequence[str], wanted: Collection[str], name: str
) -> Iterator[str]:
    """At most one note for each column that the step uses. `rows` gives each row's line."""
    for index, column in enumerate(columns):
        for row in islice(rows, _SAMPLE if column in wanted else 0):
            if found := _SUSPECT.fullmatch(row[index]):
                why = next(text for n, text in enumerate(_WARNINGS.values()) if found[f"kind{n}"] is not None)
                yield f"{name}:{rows[row]}: {column} {show(row[index])} {why}. Jobs get it as it is typed."
                break
    first, *others = islice(rows, _SAMPLE)
    if others and _are_units(first, others):
        yield f"{name}:{rows[first]}: this row looks like units, but it makes a job like any other."
    last = next(reversed(rows))
    if len(rows) > 1 and _TOTAL.fullmatch(next(filter(None, last), "")):
        yield f"{name}:{rows[last]}: this row looks like a total, but it makes a job like any other."


def _are_units(row: Row, others: Sequence[Row]) -> bool:
    """Whether the row has no first cell and no number, where the others have both."""
    return (
        not row[0].strip()
        and not any(map(_NUMBER.fullmatch, row))
        and all(other[0].strip() and any(map(_NUMBER.fullmatch, other)) for other in others)
    )
