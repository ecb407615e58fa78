import pytest

from rxllm.wires.closed_schema import closed_schema


def holding(field, **more):
    return {"type": "object", "properties": {"x": field}, "required": ["x"], **more}


@pytest.mark.parametrize(
    ("field", "closed"),
    [
        (
            {"type": "integer", "minimum": 1, "description": "A count."},
            {"type": "integer", "description": 'A count. {"minimum":1}'},
        ),
        ({"type": "string", "format": "date"}, {"type": "string", "format": "date"}),
        ({"type": "string", "format": "path"}, {"type": "string", "description": '{"format":"path"}'}),
        ({"oneOf": [{"const": 1}, {"type": "null"}]}, {"anyOf": [{"const": 1}, {"type": "null"}]}),
        ({"type": "array", "items": {"$ref": "#/$defs/Size"}}, {"type": "array", "items": {"enum": ["S"]}}),
    ],
)
def test_what_cannot_be_enforced_is_described(field, closed):
    schema = holding(field, **{"$defs": {"Size": {"enum": ["S"]}}})
    assert closed_schema(schema, optional_fields=False) == holding(closed, additionalProperties=False)


@pytest.mark.parametrize(
    "field",
    [
        {},
        True,
        {"type": "object"},
        {"type": "object", "additionalProperties": {"type": "integer"}},
        {"type": "array"},
        {"type": "array", "prefixItems": [{"type": "integer"}]},
        {"$ref": "#/$defs/Tree"},
        {"$ref": "#"},
    ],
)
def test_an_open_shape_has_no_closed_form(field):
    schema = holding(field, **{"$defs": {"Tree": holding({"$ref": "#/$defs/Tree"})}})
    assert closed_schema(schema, optional_fields=True) is None


def test_optional_fields():
    schema = {"type": "object", "properties": {"minimum": {"type": "integer"}}}
    assert closed_schema(schema, optional_fields=True) == schema | {"additionalProperties": False}
    nullable = {"anyOf": [{"type": "integer"}, {"type": "null"}]}
    assert closed_schema(schema, optional_fields=False) == schema | {
        "properties": {"minimum": nullable},
        "required": ["minimum"],
        "additionalProperties": False,
    }
