"""The job file's JSON Schema, for editors. `python -m outhaul.spec.schema [FILE]` writes it."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from outhaul.spec.model import FILE_WIDE, JobFile, Step, StepKeys
from outhaul.spec.targets import KINDS

PUBLISHED = Path("docs", "outhaul.schema.json")


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> dict[str, Any]:
    models: list[type[BaseModel]] = [JobFile, *KINDS.values()]
    _, schema = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_WithoutTitles
    )
    definitions = schema["$defs"]
    top = definitions.pop(JobFile.__name__)
    for model in KINDS.values():
        target = definitions[model.__name__]
        target["required"] = list(dict.fromkeys(["kind", *target.get("required", ())]))
    targets = [{"$ref": f"#/$defs/{model.__name__}"} for model in KINDS.values()]
    definitions["Target"] = {"anyOf": [{"type": "string", "examples": ["local"]}, *targets]}
    one = {"$ref": "#/$defs/Target"}
    for holder in (top, definitions[Step.__name__]):
        holder["properties"]["target"]["anyOf"] = [one, {"type": "array", "items": one, "minItems": 1}]
    step_keys = {key: False for key in StepKeys.model_fields if key not in FILE_WIDE}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **top,
        "title": "Outhaul job file",
        "if": {"required": ["steps"]},
        "then": {"properties": step_keys},
        "else": {"required": ["command"]},
        "$defs": definitions,
    }


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else PUBLISHED
    path.write_text(json.dumps(json_schema(), indent=2) + "\n")
    print(path)
