"""The forms of `table`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from outhaul.spec.keys import Filled, Part, short_for


class Table(Part):
    """A file whose rows give parameters."""

    path: Filled = Field(description="A CSV, TSV or xlsx file, or its URL.")
    sheet: Filled | None = Field(default=None, description="The sheet, if several could be the table.")


TableFile = Annotated[Table, BeforeValidator(short_for("path"), json_schema_input_type=Filled | Table)]
AnyTable = TableFile
