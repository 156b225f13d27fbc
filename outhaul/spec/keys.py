"""What the job file's typed objects are made of: text as typed, lists of one, and short forms."""

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import date, time, timedelta
from numbers import Number
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from outhaul.spec import limits
from outhaul.spec.tree import UNUSABLE, Null


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if value is None:
        raise ValueError('this has no value; give it one, or "" for empty text')
    if not isinstance(value, str | Number | os.PathLike | date | time):
        raise ValueError("this must be one value, not a list or a mapping; put quotes round it if it is text")
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if UNUSABLE.search(text):
        raise ValueError("this holds a NUL or half of a character, which no command can be given; remove it")
    return text


def filled(value: object) -> str:
    if not (text := as_text(value)).strip():
        raise ValueError("this is empty; fill it in or remove it")
    return text


def is_many(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | BaseModel)


def is_unset(value: object) -> bool:
    return value is None or isinstance(value, Null)


def listed(value: Any) -> list[Any]:
    if isinstance(value, range) and value[limits.JOBS :]:
        raise ValueError(f"this is over the limit of {limits.JOBS:,} jobs; split it into several runs")
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if is_many(value) else [value]


def short_for(key: str) -> Callable[[Any], Any]:
    return lambda value: value if isinstance(value, Mapping | BaseModel) else {key: value}


_Scalar = str | float | bool
Text = Annotated[str, BeforeValidator(as_text, json_schema_input_type=_Scalar | None)]
Filled = Annotated[str, BeforeValidator(filled, json_schema_input_type=str | float)]
Several = Annotated[list[Filled], BeforeValidator(listed, json_schema_input_type=list[Filled] | Filled)]


class Part(BaseModel):
    # Objects are checked again when they are run, because users change them after making them.
    model_config = ConfigDict(
        extra="forbid", populate_by_name=True, defer_build=True, revalidate_instances="always"
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        return {
            key: value
            for key, value in data.items()
            if not is_unset(value) or (key not in cls.model_fields and f"{key}_" not in cls.model_fields)
        }
