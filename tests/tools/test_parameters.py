import enum
import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict, Unpack

import annotated_types as at
import msgspec
import pydantic
import pytest
from pydantic import Field

from rxllm import MisuseError, Tool
from rxllm.tools.validation import InvalidValueError
from rxllm.wires.closed_schema import closed_schema


def taking(kind, *default):
    def function(value): ...

    function.__annotations__, function.__defaults__ = {"value": kind}, default
    return Tool(function)


def schema(kind, *default):
    return taking(kind, *default).spec.parameters["properties"]["value"]


@dataclass
class Stay:
    nights: Annotated[int, Field(ge=1)] = 1
    note: Annotated[str, "Free text."] = ""


@dataclass
class Page:
    size: int = Field(3, ge=1)


class Query(TypedDict):
    limit: Annotated[int, at.Ge(1)]
    sort: NotRequired[Annotated[str, Field(description="By what.")]]


class Berth(msgspec.Struct, rename="camel"):
    max_length: Annotated[int, Field(ge=1)]


@pytest.mark.parametrize(
    ("kind", "shown", "good", "bad"),
    [
        (Annotated[int, Field(ge=1, le=14)], '"maximum":14', 14, 15),
        (Annotated[int, at.Interval(gt=0, lt=5)], '"exclusiveMinimum":0', 1, 0),
        (Annotated[int, msgspec.Meta(multiple_of=5)], '"multipleOf":5', 10, 11),
        (Annotated[float | None, Field(ge=0.5)], '"minimum":0.5', None, 0.1),
        (Annotated[int | None, msgspec.Meta(ge=1)], '"minimum":1', 1, 0),
        (Annotated[int, Field(ge=1)] | None, '"minimum":1', 1, 0),
        (Annotated[int, Field(ge=1.0)], '"minimum":1', 1, 0),
        (Annotated[str, Field(pattern="^a", max_length=2)], '"pattern":"^a"', "ab", "abc"),
        (Annotated[list[int], at.Len(1, 2)], '"minItems":1', [1], []),
        (list[Annotated[int, Field(ge=1)]], '"minimum":1', [1], [0]),
        (dict[str, pydantic.PositiveInt], '"exclusiveMinimum":0', {"a": 1}, {"a": 0}),
        (pydantic.conint(ge=1), '"minimum":1', 1, 0),
        (pydantic.constr(min_length=2), '"minLength":2', "ab", "a"),
        (Annotated[Decimal, Field(ge=1)], '"minimum":1', "1.5", "0.5"),
        (Annotated[date, at.Ge(date(2020, 1, 1))], '"format":"date"', "2020-01-01", "2019-12-31"),
        (Annotated[int, at.Predicate(lambda n: n % 2)], '"integer"', 1, 2),
        (Annotated[str, Field(pattern=re.compile("^a", re.I))], '"string"', "ab", "b"),
        (pydantic.HttpUrl, '"format":"uri"', "https://example.test/", "nowhere"),
        (Stay, '"minimum":1', {"nights": 1}, {"nights": 0}),
        (list[Stay] | str, '"description":"Free text."', [{}], [{"nights": 0}]),
        (Page, '"default":3', {}, {"size": 0}),
        (Query, '"description":"By what."', {"limit": 1}, {"limit": 0}),
        (Berth, '"minimum":1', {"maxLength": 1}, {"maxLength": 0}),
    ],
)
def test_bounds_are_shown_and_enforced(kind, shown, good, bad):
    assert shown in msgspec.json.encode(schema(kind)).decode()
    assert "value" in taking(kind).keywords({"value": good})
    with pytest.raises(InvalidValueError, match="value"):
        taking(kind).keywords({"value": bad})


@pytest.mark.parametrize("note", ["Where.", Field(description="Where."), msgspec.Meta(description="Where.")])
def test_descriptions_at_any_depth(note):
    assert schema(Annotated[str, note]) == {"type": "string", "description": "Where."}
    assert schema(list[Annotated[str, note]])["items"]["description"] == "Where."


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str
    tricks: int = 0


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        (list[Annotated[str, pydantic.AfterValidator(str.upper)]], ["a"], ["A"]),
        (Annotated[str, pydantic.StringConstraints(strip_whitespace=True)], " a ", "a"),
        (Annotated[Stay, Field(description="A stay.")] | None, {"nights": 2}, Stay(2)),
        (Berth, {"maxLength": 2}, Berth(2)),
        (Cat | Dog, {"name": "Rex", "tricks": 2}, Dog("Rex", 2)),
        (Cat | Dog, {"name": "Tom"}, Cat("Tom")),
        (Path | list[Path], ["a"], [Path("a")]),
    ],
)
def test_the_function_gets_the_type_that_it_named(kind, given, value):
    assert taking(kind).keywords({"value": given}) == {"value": value}


def test_a_field_gives_the_default_and_says_what_is_required():
    @Tool
    def search(
        page: Annotated[int, Field(default=1)],
        query: str = Field(description="Words."),
        limit: int = Field(5, le=10),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ): ...

    assert search.spec.parameters["required"] == ["query"]
    assert search.spec.parameters["properties"]["limit"] == {"type": "integer", "maximum": 10, "default": 5}
    first, second = (search.keywords({"query": "a", "limit": None}) for _ in range(2))
    assert first == {"query": "a", "page": 1, "limit": 5, "tags": []}
    assert first["tags"] is not second["tags"]


class Unit(enum.Enum):
    FEET = "ft"


@pytest.mark.parametrize(
    ("kind", "default", "shown"),
    [
        (bool, False, False),
        (Unit, Unit.FEET, "ft"),
        (tuple[int, int], (1, 2), [1, 2]),
        (Path, Path("a"), "a"),
        (str | None, None, None),
        (int, None, "nothing"),
        (float, float("inf"), "nothing"),
        (Any, object(), "nothing"),
        (str, "postgres://me:hunter2@db/shop", "nothing"),
    ],
)
def test_defaults_are_shown_if_they_are_data(kind, default, shown):
    assert schema(kind, default).get("default", "nothing") == shown


def test_a_default_that_may_be_a_secret_is_not_shown():
    def search(api_key: str = "sk-123", password: str = "sk-123", max_tokens: int = 5): ...

    properties = Tool(search).spec.parameters["properties"]
    assert [each.get("default") for each in properties.values()] == [None, None, 5]


def test_kwargs_take_any_further_argument_of_their_type():
    def find(kind: str, *rest, **filters: int):
        """Finds.

        Args:
            **filters: Least sizes.
        """

    assert Tool(find).spec.parameters["additionalProperties"] == {
        "type": "integer",
        "description": "Least sizes.",
    }
    assert Tool(find).keywords({"kind": "ketch", "masts": "2"}) == {"kind": "ketch", "masts": 2}
    with pytest.raises(InvalidValueError, match="masts"):
        Tool(find).keywords({"kind": "ketch", "masts": "many"})
    assert Tool(lambda **given: 1, name="any").keywords({"a": [None]}) == {"a": [None]}


def test_unpacked_kwargs_are_named_parameters():
    def find(**query: Unpack[Query]): ...

    parameters = Tool(find).spec.parameters
    assert (list(parameters["properties"]), parameters["required"]) == (["limit", "sort"], ["limit"])
    assert Tool(find).keywords({"limit": "2"}) == {"limit": 2}


class Loose(pydantic.BaseModel):
    items: list
    pair: tuple[int, str]
    extra: dict
    mode: Literal["a"]


def nodes(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes(each)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (list, [1, "a"]),
        (set, [1]),
        (tuple[int, str], [1, "a"]),
        (tuple[()], []),
        (dict, {"a": 1}),
        (dict[str, list], {"a": [1]}),
        (Unit | None, "ft"),
        (Literal[1, "a", None], None),
        (Literal[True], True),
        (Loose, {"items": [1], "pair": [1, "a"], "extra": {"a": 1}, "mode": "a"}),
    ],
)
def test_schemas_spell_out_what_providers_demand(kind, value):
    for node in nodes(schema(kind)):
        assert node.get("type") != "array" or isinstance(node["items"], dict)
        assert node.get("type") != "object" or "properties" in node
        assert "type" in node or not node.keys() & {"enum", "const"}
    assert taking(kind).validator.checked({"value": value}) == {"value": value}


def test_a_dict_is_not_taken_for_an_empty_object():
    assert closed_schema(taking(dict).spec.parameters, optional_fields=True) is None


def test_a_type_with_no_schema_names_its_parameter():
    with pytest.raises(MisuseError, match="parameter value of function"):
        taking(re.Match)
