import pytest

from rxllm.tools.validation import InvalidValueError, validator_for


@pytest.mark.parametrize("foreign", [r"[\w-.]+", r"^\w+\Z"])
def test_a_pattern_in_another_languages_syntax_does_not_disable_the_schema(foreign):
    validator = validator_for(
        {
            "properties": {
                "host": {"$ref": "#/$defs/host"},
                "pattern": {"type": "string", "pattern": "^a"},
                "tags": {"patternProperties": {foreign: {"type": "string"}}, "additionalProperties": False},
            },
            "$defs": {"host": {"anyOf": [{"type": "string", "pattern": foreign, "maxLength": 4}]}},
        }
    )
    validator.check({"host": "box", "pattern": "ab", "tags": {"kind": "ferry"}})
    for misfit in ({"host": "too long"}, {"pattern": "b"}):
        with pytest.raises(InvalidValueError):
            validator.check(misfit)
