from importlib.metadata import entry_points

import pytest
from pydantic import SecretStr, ValidationError

from outhaul.spec.targets import KINDS

pytestmark = pytest.mark.slow


def test_prefect_finds_the_blocks_through_the_entry_point():
    assert entry_points(group="prefect.collections")["outhaul"].value == "outhaul.blocks"


@pytest.mark.parametrize("kind", KINDS)
def test_form_has_help_for_every_setting_and_hides_the_secret_ones(blocks, kind):
    schema, fields = blocks.targets.BLOCKS[f"outhaul-{kind}"].model_json_schema(), KINDS[kind].model_fields
    explained = {name for name, field in schema["properties"].items() if field["description"]}
    assert explained == fields.keys() - {"kind"}
    secret = {name for name, field in fields.items() if field.annotation in (SecretStr, SecretStr | None)}
    assert set(schema["secret_fields"]) == secret

    in_order = sorted(explained, key=lambda name: schema["properties"][name]["position"])
    required = schema.get("required", [])
    assert set(in_order[: len(required)]) == set(required)


def test_misspelt_setting_is_refused(blocks):
    with pytest.raises(ValidationError, match="no setting 'slot'"):
        blocks.LocalBlock(slot=2)


def test_emptied_field_takes_its_default(blocks):
    assert blocks.LocalBlock(slots="", max_losses=None).target() == KINDS["local"]()
