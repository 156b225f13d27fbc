"""The forms of `sweep` and `sample`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from outhaul.spec.keys import Filled, Part, Text, as_text, is_many, is_unset, listed, short_for


class Glob(Part):
    """Sweeps over files."""

    glob: Filled = Field(description="A pattern such as in/**/*.mp4. End it with / to match folders.")


class Range(Part):
    """Sweeps over numbers. In Python, the key `from` is `from_`."""

    from_: Filled = Field(validation_alias="from", serialization_alias="from", description="The first value.")
    to: Filled = Field(description="The last value.")
    step: Filled | None = Field(default=None, description="The distance between values. By default, 1.")
    count: Filled | None = Field(default=None, description="How many values there are, in place of a step.")
    log: bool = Field(default=False, description="Whether the values have equal ratios. It needs a count.")

    @model_validator(mode="after")
    def _consistent(self) -> "Range":
        if self.step and self.count:
            raise ValueError("this range has both a step and a count; remove one of them")
        if self.log and not self.count:
            raise ValueError("a logarithmic range needs a count; give one, and no step")
        return self


class Sample(Part):
    """A repeatable draw from the combinations of a step's table and sweep."""

    count: Filled = Field(description="How many combinations to draw.")
    seed: Filled = Field(default="0", description="Another seed gives another draw.")


def _axis(value: Any) -> Any:
    if isinstance(value, Glob | Range):
        return type(value).model_validate(value)
    if is_many(value):
        return [as_text(item) for item in listed(value)]
    if not isinstance(value, Mapping) and as_text(value).strip():
        return as_text(value)
    if not isinstance(value, Mapping) or all(map(is_unset, value.values())):
        raise ValueError("this has no values; write it like [4, 8], 1..20, {from: 2, to: 8} or {glob: in/*}")
    return (Glob if "glob" in value else Range).model_validate(value)


def _sample(value: Any) -> Any:
    if is_many(value):
        raise ValueError(
            "this is how many combinations to draw; for a parameter, write sweep: {sample: [...]}"
        )
    return short_for("count")(value)


AnyValues = Annotated[
    str | list[str] | Glob | Range,
    PlainValidator(_axis, json_schema_input_type=Filled | list[Text] | Glob | Range),
    PlainSerializer(lambda values: values, return_type=Any),
]
AnySample = Annotated[Sample, BeforeValidator(_sample, json_schema_input_type=Filled | Sample)]
