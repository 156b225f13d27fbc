"""Tables as people save them: finding the header, naming the columns and checking the rows."""

import csv
import io
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from outhaul.errors import BadInput
from outhaul.spec import files, limits
from outhaul.spec.axes import Axis, Produced, with_constants
from outhaul.spec.cell_warnings import cell_warnings
from outhaul.spec.names import RESERVED, check_parameter, loose, show, suggest
from outhaul.spec.table_keys import Table
from outhaul.spec.template import Row
from outhaul.spec.urls import redact

Line = tuple[int, list[str]]
"""A row's number and cells."""

_HEAD = 50
"""The header is among this many rows that are not blank."""


class _Header(NamedTuple):
    """A row that could be the header. Of two, the greater is the likelier."""

    matches: int
    width: int
    earliness: int


def table_axis(
    given: Table,
    constants: Mapping[str, str],
    folder: files.Folder,
    produced: Produced,
    wanted: Collection[str],
    spellings: Collection[str],
    notes: list[str],
    place: str,
) -> Axis:
    """`wanted` are the columns that the step uses, and `spellings` every name in the job file."""
    path = with_constants(given.path, constants, place)
    data = files.read(folder.resolve(path), "table", limits.TABLE_BYTES, place)
    return parse_table(data, redact(path), given, wanted, spellings, notes, place)


def parse_table(
    data: bytes,
    name: str,
    given: Table,
    wanted: Collection[str],
    spellings: Collection[str],
    notes: list[str],
    place: str,
) -> Axis:
    """`name` is how messages call the file."""
    sheet = given.sheet
    is_workbook = data.startswith(b"PK\x03\x04")
    if data.startswith(b"\x1f\x8b"):
        raise BadInput("this table is compressed", place=name, remedy="Unpack it first, with gunzip.")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadInput(
            "this is an old .xls workbook, or one with a password",
            place=name,
            remedy="Save it as .xlsx or CSV.",
        )
    if is_workbook:
        name, lines = _sheet(data, name, sheet, wanted, place)
    elif sheet:
        raise BadInput(f"{name} is not a workbook, so it has no sheets", place=place, remedy="Remove sheet.")
    else:
        lines = _delimited(files.decode(data, name, notes), name, wanted)
    head = list(islice(lines, _HEAD))
    if not head:
        raise BadInput("this table is empty", place=name, remedy="Give it a header, and a row for each job.")
    start = -_header(head, wanted).earliness
    number, header = head[start]
    if start:
        notes.append(f"{name}:{number}: this is taken as the header, and the text above it as a title.")
    if not header[0].strip() and any(cells[0].strip() for _, cells in head[start + 1 :]):
        header[0] = "column_1"  # pandas and R leave the column of row names without a name.
    columns = _columns(header, spellings, f"{name}:{number}")
    if absent := sorted(set(wanted) - set(columns.values())):
        raise BadInput(
            f"the step uses {{{{{absent[0]}}}}}, which is no column of {name} and no other parameter",
            place=place,
            remedy=suggest(absent[0], columns.values(), f"columns on line {number}"),
        )
    rows = _rows(chain(head[start + 1 :], lines), header, columns, name, ragged=is_workbook)
    names = tuple(columns.values())
    notes += cell_warnings(rows, names, wanted, name)
    return Axis(names, len(rows), list(rows), place)


def _non_blank(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if "".join(line[1]).strip())


def _header(head: Sequence[Line], wanted: Collection[str]) -> _Header:
    """The row that names the wanted columns or, failing that, the first that is more than a title."""
    keys = set(map(loose, wanted))
    widths = [sum(1 for cell in cells if cell.strip()) for _, cells in head]
    rows = [
        _Header(len(keys.intersection(map(loose, cells[: limits.COLUMNS]))), widths[index], -index)
        for index, (_, cells) in enumerate(head)
    ]
    if rows and (best := max(rows)).matches:
        return next(row for row in rows if row.matches == best.matches and row.width >= min(best.width, 2))
    usual = max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))[0]
    return next((row for row in rows if row.width * 2 > usual), _Header(0, 0, 0))


def _delimited(text: str, name: str, wanted: Collection[str]) -> Iterator[Line]:
    delimiters = "\t,;|" if name.lower().endswith((".tsv", ".tab")) else ",;\t|"
    if declared := re.match(r'(?i)"?sep=(.)"?[,;\t]*(?=\n)', text):
        delimiters, text = declared[1], text[declared.end() :]
    sample = text[:1_000_000]
    candidates = []
    for delimiter in delimiters:
        head: list[Line] = []
        with suppress(BadInput):
            head.extend(islice(_non_blank(_split(sample, delimiter, name, padded=True)), _HEAD))
        candidates.append((_header(head, wanted), delimiter, head))
    header, delimiter, head = max(candidates, key=lambda candidate: candidate[0][:2])
    # Spaces round the header's delimiters show that such spaces are layout, and no part of the values.
    written = sample.split("\n")[head[-header.earliness][0] - 1] if head else ""
    padded = delimiter in written and all(cell[:1] in (" ", "") for cell in written.split(delimiter)[1:])
    lines = _non_blank(_split(text, delimiter, name, padded=padded))
    if padded:
        lines = ((number, [cell.strip(" ") for cell in cells]) for number, cells in lines)
    return lines


def _split(text: str, delimiter: str, name: str, *, padded: bool) -> Iterator[Line]:
    # Tab-separated files are often written with no quoting, so that a quote is part of the value.
    unquoted = delimiter == "\t" and '"' in text and not _well_quoted(text)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        skipinitialspace=padded,
        strict=True,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
    )
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(
            f"a quote in this row is never closed or has text after it, or a cell is too long ({error})",
            place=f"{name}:{number}",
            remedy='Put quotes round the whole cell, and write each quote inside it as "".',
        ) from None


def _well_quoted(text: str) -> bool:
    try:
        deque(csv.reader(io.StringIO(text), delimiter="\t", strict=True), maxlen=0)
    except csv.Error:
        return False
    return True


def _sheet(
    data: bytes, name: str, sheet: str | None, wanted: Collection[str], place: str
) -> tuple[str, Iterator[Line]]:
    from outhaul.spec.workbook import Workbook

    book = Workbook(data, name)
    if sheet is not None and sheet not in book.sheets:
        raise BadInput(
            f"{name} has no sheet {show(sheet)}", place=place, remedy=suggest(sheet, book.sheets, "sheets")
        )
    titles = [sheet] if sheet else book.visible
    if len(titles) > 1:
        heads = {title: list(islice(_non_blank(book.lines(title, strict=False)), _HEAD)) for title in titles}
        scores = {title: _header(head, wanted).matches for title, head in heads.items() if head}
        titles = [title for title, score in scores.items() if score == max(scores.values())]
    if len(titles) > 1:
        raise BadInput(
            f"several sheets of {name} could be the table: {', '.join(titles)}",
            place=place,
            remedy=f"Choose one: table: {{path: {name}, sheet: {titles[0]}}}.",
        )
    return (f"{name}[{titles[0]}]", _non_blank(book.lines(titles[0]))) if titles else (name, iter(()))


def _columns(header: Sequence[str], spellings: Collection[str], place: str) -> dict[int, str]:
    """Each named column's parameter: the job file's spelling of it, or else its name in lower case."""
    written = {
        index: "_".join(re.findall(r"[\w-]+", unicodedata.normalize("NFC", cell))).strip("-")
        for index, cell in enumerate(header)
        if cell.strip()
    }
    if len(written) > limits.COLUMNS:
        raise BadInput(
            f"this has over {limits.COLUMNS:,} columns, the limit", place=place, remedy="Remove some."
        )
    alike = Counter(map(loose, written.values()))
    columns: dict[int, str] = {}
    for index, text in written.items():
        known = sorted(name for name in spellings if loose(name) == loose(text) and name not in RESERVED)
        # Only letter case tells apart columns such as N and n.
        if text in known or (alike[loose(text)] > 1 and text == header[index].strip()):
            name = text
        else:
            name = known[0] if known else text.lower() or f"column_{index + 1}"
        check_parameter(name, place)
        if name in columns.values():
            raise BadInput(
                f"the column {show(name)} is there twice", place=place, remedy="Rename or remove one."
            )
        columns[index] = name
    return columns


def _rows(
    lines: Iterable[Line], header: Sequence[str], columns: dict[int, str], name: str, *, ragged: bool
) -> dict[Row, int]:
    """Each row with its line. `ragged` rows leave out their last cells if those are empty."""
    rows: dict[Row, int] = {}
    width, most = max(columns) + 1, min(limits.JOBS, limits.TABLE_CELLS // len(columns))
    names = tuple(header[index] for index in columns)
    for number, cells in lines:
        if len(cells) == width == len(columns):
            row = tuple(cells)
        else:
            row = _named_cells(
                cells + [""] * (width - len(cells)) if ragged else cells, columns, f"{name}:{number}"
            )
        if row == names or rows.setdefault(row, number) != number:
            raise BadInput(
                "this row repeats the header"
                if row == names
                else f"this row is a duplicate of line {rows[row]}",
                place=f"{name}:{number}",
                remedy="Remove it. To run a job twice, add a column that tells the rows apart.",
            )
        if len(rows) > most:
            raise BadInput(
                f"this table is over the limit of {limits.JOBS:,} rows or {limits.TABLE_CELLS:,} cells",
                place=name,
                remedy="Split it into several runs.",
            )
    if not rows:
        raise BadInput("this table has a header but no rows", place=name, remedy="Add a row for each job.")
    return rows


def _named_cells(cells: Sequence[str], columns: dict[int, str], place: str) -> Row:
    if len(cells) <= max(columns):
        raise BadInput(
            f"this row has {len(cells)} of the header's {max(columns) + 1} cells",
            place=place,
            remedy="Give it every cell, empty ones too. If it is a note or a total, remove it.",
        )
    for index, cell in enumerate(cells):
        if index not in columns and cell.strip():
            raise BadInput(
                f"{show(cell)} is in column {index + 1}, which has no name in the header",
                place=place,
                remedy="Name the column or remove it. Put quotes round a value that holds the delimiter.",
            )
    return tuple([cells[index] for index in columns])
