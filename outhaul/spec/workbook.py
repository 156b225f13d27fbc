"""An xlsx workbook's cells, as text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape

from outhaul.errors import BadInput, describe
from outhaul.spec import limits
from outhaul.spec.tree import UNUSABLE

_LAST_ROW = 1_048_576
_SMALL = 4_000_000
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_MERGE = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=.([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)")


class Workbook:
    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        with self._reading():
            unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
            if unpacked > min(limits.TABLE_BYTES, max(_SMALL, len(data) * limits.PACKING_RATIO)):
                raise BadInput(
                    f"this workbook unpacks to {unpacked // 1_000_000:,} MB, and the limit is"
                    f" {limits.TABLE_BYTES // 1_000_000} MB or {limits.PACKING_RATIO} times its size",
                    place=name,
                    remedy="Save the sheet as CSV.",
                )
            self.values = self._load(data_only=True)
        self.sheets = [sheet.title for sheet in self.values.worksheets]
        self.visible = [sheet.title for sheet in self.values.worksheets if sheet.sheet_state == "visible"]

    @cached_property
    def formulas(self) -> Any:
        return self._load(data_only=False)

    def _load(self, *, data_only: bool) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and other parts that hold no values.
            return openpyxl.load_workbook(
                io.BytesIO(self.data), read_only=True, data_only=data_only, keep_links=False
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # openpyxl has no one error for a damaged file.
            raise BadInput(
                f"this is not an xlsx workbook, or it is damaged ({describe(error).splitlines()[0]})",
                place=self.name,
                remedy="Save it again, as .xlsx or CSV.",
            ) from None

    def lines(self, title: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Each row's number and cells. If `strict`, a cell whose value is in doubt is an error."""
        with self._reading():
            sheet = self.values[title]
            with sheet._get_source() as source:
                markup = source.read() if strict else b""
            merged = {range_boundaries(area.decode())[:2]: area.decode() for area in _MERGE.findall(markup)}
            formulas = _cells(self.formulas[title]) if _FORMULA.search(markup) else None
            del markup
            seen = 0
            for number, row in enumerate(_cells(sheet), 1):
                seen += len(row)
                if number > _LAST_ROW or seen > limits.TABLE_CELLS:
                    raise BadInput(
                        f"this sheet is over the limit of {_LAST_ROW:,} rows or {limits.TABLE_CELLS:,} cells",
                        place=f"{self.name}[{title}]",
                        remedy="Copy the table to a new sheet, or save it as CSV.",
                    )
                written = next(formulas) if formulas else row
                filled = [(index, cell) for index, cell in enumerate(row) if cell is not EMPTY_CELL]
                cells = [""] * len(row)
                for index, cell in filled:
                    cells[index] = _text(cell)
                # A title may be merged over rows.
                is_title = len(cells) - cells.count("") <= 1
                for index, cell in filled if strict else ():
                    area = None if is_title else merged.get((index + 1, number))
                    if problem := _cell_problem(cell, written[index], cells[index], area):
                        raise BadInput(
                            f"the cell {get_column_letter(index + 1)}{number} {problem[0]}",
                            place=f"{self.name}[{title}]:{number}",
                            remedy=problem[1],
                        )
                yield number, cells


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs state them wrongly, which would cut rows off.
    yield from sheet.iter_rows()


def _cell_problem(cell: Any, written: Any, text: str, merged: str | None) -> tuple[str, str] | None:
    if cell.data_type == "e":
        return f"holds the error {text}", "Correct its formula."
    if written.data_type == "f" and cell.value is None and cell.data_type != "str":
        return (
            "holds a formula with no stored value",
            "Open the workbook in a spreadsheet program and save it.",
        )
    if merged and len(set(re.findall(r"\d+", merged))) > 1:
        return f"is merged over the rows of {merged}", "Unmerge it, and give each row its value."
    if UNUSABLE.search(text):
        return "holds a NUL or half of a character", "Type it again."
    return None


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number(value, cell.number_format or "")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' if value.days < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime):
        is_date = value.time() == time() and "h" not in re.sub(
            r'\[.*?\]|".*?"', "", cell.number_format.lower()
        )
        return value.date().isoformat() if is_date else value.isoformat(" ")
    return str(value.isoformat())


def _number(value: float, form: str) -> str:
    """The 15 digits that a spreadsheet keeps, with any zeros that a format such as 000 or 0.00 adds."""
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if number and not -10 < number.adjusted() < 21:
        return f"{number.normalize():e}"
    whole, _, fraction = f"{abs(number):f}".partition(".")
    if zeros := re.fullmatch(r"(0+)(?:\.(0+))?", form):
        whole, fraction = whole.zfill(len(zeros[1])), fraction.ljust(len(zeros[2] or ""), "0")
    return f"{'-' if number < 0 else ''}{whole}{'.' if fraction else ''}{fraction}"
