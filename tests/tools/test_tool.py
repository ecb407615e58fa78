import enum
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest

from rxllm import MisuseError, Tool, ToolSpec, tool
from rxllm.tools.tool import as_tools, spec_of
from rxllm.tools.validation import InvalidValueError


def tide(
    port: str, days: int = 1, unit: Annotated[Literal["m", "ft"], "Of height."] = "m", note: str | None = "x"
):
    """Looks up the tide.

    Args:
        port: Where.
    """


def test_the_schema_comes_from_the_signature_and_docstring():
    properties = {
        "port": {"type": "string", "description": "Where."},
        "days": {"type": "integer", "default": 1},
        "unit": {"type": "string", "enum": ["ft", "m"], "description": "Of height.", "default": "m"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": "x"},
    }
    schema = {"type": "object", "properties": properties, "required": ["port"], "additionalProperties": False}
    assert Tool(tide).spec == ToolSpec("tide", "Looks up the tide.", schema)


def test_the_obvious_is_coerced_in_a_copy():
    given = {"port": "10", "days": "10", "unit": None, "note": None}
    assert Tool(tide).keywords(given) == {"port": "10", "days": 10, "note": None}
    assert given == {"port": "10", "days": "10", "unit": None, "note": None}


def test_a_failure_lists_each_bad_path_and_what_was_received():
    with pytest.raises(InvalidValueError) as raised:
        Tool(tide).keywords({"days": "1.5", "unit": "yards", "extra": 1})
    for expected in (
        "$.days",
        'received "1.5"',
        "$.unit",
        'received "yards"',
        '"port" is a required',
        "extra",
    ):
        assert expected in str(raised.value)


class Colour(enum.Enum):
    RED = "red"


class Leaf(msgspec.Struct):
    colour: Colour


@dataclass
class Tree:
    children: list["Tree"]
    leaf: Leaf | None = None


class Size(pydantic.BaseModel):
    width: int = pydantic.Field(gt=0)


class Box(pydantic.BaseModel):
    size: Size

    @pydantic.field_validator("size")
    @classmethod
    def not_thirteen(cls, size):
        assert size.width != 13, "unlucky"
        return size


@tool
def plant(
    tree: Tree,
    boxes: list[Box],
    spare: Box | None = None,
    where: Path = Path(),
    flags: set[bool] = frozenset(),
):
    pass


def test_structs_dataclasses_and_pydantic_models_are_parameter_types():
    tree = {"children": [{"children": [], "leaf": {"colour": "red"}}]}
    given = {
        "tree": tree,
        "boxes": '[{"size": {"width": "2"}}]',
        "spare": None,
        "where": "a/b",
        "flags": ["true"],
    }
    assert plant.keywords(given) == {
        "tree": Tree([Tree([], Leaf(Colour.RED))]),
        "boxes": [Box(size=Size(width=2))],
        "spare": None,
        "where": Path("a/b"),
        "flags": {True},
    }


@pytest.mark.parametrize(("width", "why"), [(0, r"\$\.boxes\[0\]\.size\.width"), (13, "unlucky")])
def test_a_models_own_rules_apply(width, why):
    with pytest.raises(InvalidValueError, match=why):
        plant.keywords({"tree": {"children": []}, "boxes": [{"size": {"width": width}}]})


def test_what_partial_has_bound_is_not_the_models_to_set():
    with pytest.raises(InvalidValueError, match="port"):
        Tool(partial(tide, port="Orla")).keywords({"port": "Brisk"})


def test_an_explicit_schema_is_compiled_once_and_fetches_nothing(server):
    schema = {"type": "object", "properties": {"n": {"type": "number"}}}
    first, second = (Tool(print, parameters=schema) for _ in range(2))
    assert (first.keywords({"n": "1.5"}), first.validator) == ({"n": 1.5}, second.validator)
    with pytest.raises(MisuseError, match="JSON Schema"):
        Tool(print, parameters={"$ref": f"{server.url}/schema"}).keywords({})
    assert server.connections == 0


@pytest.mark.parametrize(
    ("tools", "why"),
    [
        ([lambda: 1], "name"),
        ([tide, tide], "Two tools"),
        (tide, "a list"),
        ([{"type": "web_search"}], "provider_options"),
        ([{"type": "custom", "name": "sql", "format": {"type": "text"}}], "provider_options"),
        ([{"name": ""}], "Not a tool"),
        ([{"name": "a", "strict": "yes"}], "True or False"),
        ([{"name": "a", "cache_control": {"ttl": "1d"}}], "1h"),
    ],
)
def test_mistakes(tools, why):
    with pytest.raises(MisuseError, match=why):
        as_tools(tools)


@dataclass
class Checked:
    n: int

    def __post_init__(self):
        raise KeyError(self.n)


def test_unions_of_models_tuples_and_validators_that_raise():
    @tool
    def pack(item: Size | Box | str, corner: tuple[int, bool] = (0, True), checked: Checked | None = None):
        pass

    assert pack.keywords({"item": {"width": 1}, "corner": ["2", "false"]}) == {
        "item": Size(width=1),
        "corner": (2, False),
    }
    with pytest.raises(InvalidValueError, match="KeyError"):
        pack.keywords({"item": "a", "checked": {"n": 1}})


@pytest.mark.parametrize("name", ["files.read", "mcp/server:tool", "погода", "x" * 200])
def test_any_name_is_allowed(name):
    assert Tool(tide, name=name).spec.name == name


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="timout"):
        tool(timout=3)(tide)


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("40217", "40217"),
        ("3.10", "3.10"),
        ("-1e3", "-1e3"),
        ("true", "true"),
        ('{"a": [1, null]}', '{"a":[1,null]}'),
    ],
)
def test_another_value_given_for_a_string_becomes_its_text(written, text):
    arguments = f'{{"port": {written}, "note": "3.1"}}'
    assert Tool(tide).validator.checked(json.loads(arguments), arguments)["port"] == text


def test_a_value_in_doubt_does_not_become_text():
    def find(paths: str | list[str] = "", amount: str | float = 0, versions: tuple[str, ...] = ()): ...

    assert Tool(find).keywords({"amount": 3}) == {"amount": 3}
    for arguments in ('{"paths": {"a": 1}}', '{"versions": [3.1, 3.10]}'):
        with pytest.raises(InvalidValueError):
            Tool(find).validator.checked(json.loads(arguments), arguments)


SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
FIELDS = {"name": "tide", "description": "Tides.", "strict": True}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


@pytest.mark.parametrize(
    "given",
    [
        {"type": "function", "function": {**FIELDS, "parameters": SCHEMA}, **HOUR},
        {"type": "function", "function": {**FIELDS, "parameters": SCHEMA, **HOUR}},
        {"type": "function", **FIELDS, "parameters": SCHEMA, **HOUR},
        {**FIELDS, "input_schema": SCHEMA, **HOUR},
        {"type": "custom", **FIELDS, "input_schema": SCHEMA, **HOUR},
        {**FIELDS, "inputSchema": SCHEMA, **HOUR},
    ],
)
def test_a_dict_keeps_strict_and_its_cache_marker(given):
    assert spec_of(given) == ToolSpec("tide", "Tides.", SCHEMA, strict=True, cache="long")


def test_strict_may_be_off_or_unsaid():
    spec = spec_of({"name": "a", "strict": False, "cache_control": {"type": "ephemeral"}})
    assert (spec.strict, spec.cache) == (False, "short")
    assert [spec_of(each).strict for each in ({"name": "a"}, tide, tool(strict=True)(tide))] == [
        None,
        None,
        True,
    ]
