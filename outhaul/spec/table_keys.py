"""The forms of `table`."""

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, ValidationError

from outhaul.spec.keys import Filled, Part, Several, Text, as_text, filled, is_many, listed, short_for
from outhaul.spec.names import PARAMETER, show
from outhaul.spec.tree import Key
from outhaul.spec.urls import redact

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SWITCHES = {"true": "#", "yes": "#", "on": "#", "false": False, "no": False, "off": False}


def _delimiter(value: object) -> str:
    text = as_text(value)
    text = _DELIMITERS.get(text.lower(), text)
    if len(text) != 1 or text in '"\r\n':
        raise ValueError(f"{show(text)} cannot separate cells; give one character in quotes, or tab or space")
    return text


def _encoding(value: object) -> str:
    name = filled(value)
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(
            f"{show(name)} is not an encoding; give one such as utf-8, windows-1251 or shift_jis"
        ) from None
    return name


def _comment(value: object) -> object:
    text = filled(value).strip()
    return _SWITCHES.get(text.lower(), text)


def _section(value: object) -> str:
    # YAML reads a name that is copied with its brackets as a list.
    name = value[0] if isinstance(value, list) and len(value) == 1 else value
    return filled(filled(name).strip().removeprefix("[").removesuffix("]"))


_Delimiter = Annotated[str, BeforeValidator(_delimiter)]
_Encoding = Annotated[str, BeforeValidator(_encoding, json_schema_input_type=Filled)]
_Comment = Annotated[str | bool, BeforeValidator(_comment)]
_Section = Annotated[str, BeforeValidator(_section, json_schema_input_type=Filled | tuple[Filled])]


class Table(Part):
    """A file whose rows give parameters."""

    path: Filled = Field(description="A CSV, TSV or xlsx file, or its URL.")
    sheet: Filled | None = Field(default=None, description="The sheet, if several could be the table.")
    section: _Section | None = Field(
        default=None, description="The section, such as Data for the rows below a line [Data]."
    )
    header: int | None = Field(
        default=None, ge=1, description="The number of the header's line. If there is none, give columns."
    )
    columns: Several | None = Field(
        default=None,
        min_length=1,
        description="The names of the columns, in order. Unless header is given too, the file has no header.",
    )
    delimiter: _Delimiter | None = Field(
        default=None, description="The character between cells, or tab, or space for any run of blanks."
    )
    encoding: _Encoding | None = Field(default=None, description="The text's encoding, such as windows-1251.")
    comment: _Comment | None = Field(
        default=None, description="What starts a row to skip, by default #. With false, no row is skipped."
    )


class Match(Part):
    """A row for each file that fits a pattern."""

    match: Filled = Field(description="A pattern with fields, such as reads/{sample}_R1.fastq.gz.")


def spelled_with(given: Table, **more: object) -> str:
    """The table with more keys, as YAML for a message to offer."""
    keys = {**given.model_dump(exclude_none=True), "path": redact(given.path), **more}
    pairs = (f"{key}: {_yaml(value)}" for key, value in keys.items() if value is not None)
    return f"table: {{{', '.join(pairs)}}}"


def _yaml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, str) and re.fullmatch(r"[\w./][\w./-]*", value):
        return value
    return json.dumps(value, ensure_ascii=False)


def _invalid(message: str, *keys: Key) -> ValidationError:
    """An error that is reported at the line of those keys, and not at that of the whole table."""
    return ValidationError.from_exception_data(
        "table", [{"type": "value_error", "loc": keys, "input": None, "ctx": {"error": ValueError(message)}}]
    )


def _inline_row(given: object, index: int) -> dict[str, str]:
    if not isinstance(given, Mapping) or not given:
        raise _invalid("a row must be a mapping of names to values; write it like {lr: 0.1, depth: 4}", index)
    row = {}
    for name, value in given.items():
        if not re.fullmatch(PARAMETER, str(name)):
            raise _invalid(
                f"{show(str(name))} cannot name a parameter; use letters, digits, _ and -,"
                " with a space after the colon",
                index,
            )
        try:
            row[str(name)] = as_text(value)
        except ValueError as error:
            raise _invalid(str(error), index, str(name)) from None
    return row


def _inline_rows(given: object) -> list[dict[str, str]]:
    rows = [_inline_row(row, index) for index, row in enumerate(listed(given))]
    if not rows:
        raise ValueError("this has no rows; add one for each job, or remove the table")
    seen: dict[tuple[str, ...], int] = {}
    for index, row in enumerate(rows):
        if row.keys() != rows[0].keys():
            extra = ", ".join(name for name in row if name not in rows[0])
            lacking = ", ".join(name for name in rows[0] if name not in row)
            faults = filter(None, (extra and f"has {extra}", lacking and f"lacks {lacking}"))
            raise _invalid(
                f"unlike the first row, this one {' and '.join(faults)};"
                ' give every row the same names, with "" for an empty value',
                index,
            )
        if (first := seen.setdefault(tuple([row[name] for name in rows[0]]), index)) != index:
            raise _invalid(
                f"this row is a duplicate of table[{first}];"
                " remove it, or add a name that tells the rows apart",
                index,
            )
    return rows


def _any_table(value: Any) -> Table | Match | list[dict[str, str]]:
    if is_many(value):
        return _inline_rows(value)
    if isinstance(value, Match):
        return Match.model_validate(value)
    if not isinstance(value, Mapping):
        return Table.model_validate(short_for("path")(value))
    if "match" in value:
        if others := [str(key) for key in value if key != "match"]:
            raise _invalid(f"a table with match takes no other key; remove {others[0]} or match", others[0])
        return Match.model_validate(value)
    for key in map(str, () if "path" in value else value):
        nearest = get_close_matches(key.lower()[:100], [*Table.model_fields, "match"], n=1, cutoff=0.7)
        if nearest in ([], ["match"]):
            remedy = "did you mean 'match'?" if nearest else "give path or match, or a list of rows in [...]"
            raise _invalid(f"unknown key {show(key)}; {remedy}", key)
    return Table.model_validate(value)


TableFile = Annotated[Table, BeforeValidator(short_for("path"), json_schema_input_type=Filled | Table)]
_Rows = Annotated[list[Annotated[dict[str, Text], Field(min_length=1)]], Field(min_length=1)]
AnyTable = Annotated[
    Table | Match | list[dict[str, str]],
    PlainValidator(_any_table, json_schema_input_type=Filled | Table | Match | _Rows),
    PlainSerializer(lambda table: table, return_type=Any),
]
