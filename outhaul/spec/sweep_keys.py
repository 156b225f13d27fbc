"""The forms of `sweep` and `sample`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from outhaul.spec.keys import Filled, Part, Text, as_text, filled, is_many, listed


class Glob(Part):
    """Sweeps over files."""

    glob: Filled = Field(description="A pattern such as in/**/*.mp4. End it with / to match folders.")


class Sample(Part):
    """A repeatable draw from the combinations of a step's table and sweep."""

    count: Filled = Field(description="How many combinations to draw.")
    seed: Filled = Field(default="0", description="Another seed gives another draw.")


def _axis(value: Any) -> Any:
    if isinstance(value, Glob):
        return value
    if isinstance(value, Mapping):
        return Glob.model_validate(value)
    return [as_text(item) for item in listed(value)] if is_many(value) else filled(value)


AnyValues = Annotated[
    str | list[str] | Glob, PlainValidator(_axis, json_schema_input_type=Filled | list[Text] | Glob)
]
AnySample = Sample
