import pytest

from rxllm import MisuseError
from rxllm.tools.validation import InvalidValueError, validator_for


@pytest.mark.parametrize(
    ("pattern", "fits", "misfit"),
    [
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[.-\w]+$", "a-b.c", "a/b"),
        (r"^\w+\Z", "abc", "abc\n"),
        (r"^\d-\d\-\\Z$", "1-2-\\Z", "1-2-"),
        (r"^[\\-a]$", "_", "-"),
    ],
)
def test_a_pattern_in_the_syntax_of_javascript_or_python_is_enforced(pattern, fits, misfit):
    validator = validator_for(
        {
            "properties": {
                "pattern": {"$ref": "#/$defs/host"},
                "tags": {"patternProperties": {pattern: True}, "additionalProperties": False},
                "fixed": {"const": {"pattern": pattern}},
            },
            "$defs": {"host": {"anyOf": [{"type": "string", "pattern": pattern}]}},
        }
    )
    validator.check({"pattern": fits, "tags": {fits: 1}, "fixed": {"pattern": pattern}})
    for value in ({"pattern": misfit}, {"tags": {misfit: 1}}):
        with pytest.raises(InvalidValueError):
            validator.check(value)


def test_a_pattern_that_cannot_be_enforced_is_refused():
    with pytest.raises(MisuseError, match="regex"):
        validator_for({"pattern": "("})
