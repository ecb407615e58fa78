from __future__ import annotations

import decimal
import functools
import inspect
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pytest

from rxllm import MisuseError, Tool, sinks, sources, tool
from rxllm import operators as ops
from rxllm.tools import as_tools
from rxllm.tools.validation import InvalidValueError

if TYPE_CHECKING:
    from collections.abc import Sequence
    from decimal import Decimal

    from not_installed import Connection

    Amounts = Sequence[Decimal]


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def join(root: str, path: str) -> str:
    """Joins."""
    return f"{root}/{path}"


class Workspace:
    root = "home"
    borrowed = tool(partial(join, "home"), timeout=3)

    @tool(timeout=3)
    def method(self: Workspace, /, path: str):
        """Joins."""
        return join(self.root, path)

    @tool(timeout=3)
    @classmethod
    def over_class(cls, path: str):
        """Joins."""
        return join(cls.root, path)

    @classmethod
    @tool(timeout=3)
    def under_class(cls, path: str):
        """Joins."""
        return join(cls.root, path)

    @tool(timeout=3)
    @staticmethod
    def over_static(path: str):
        """Joins."""
        return join("home", path)

    @staticmethod
    @tool(timeout=3)
    def under_static(path: str):
        """Joins."""
        return join("home", path)

    @tool(timeout=3)
    @logged
    async def decorated(self, path: str):
        """Joins."""
        return join(self.root, path)

    def plain(self, path: str):
        """Joins."""
        return join(self.root, path)


class Joiner:
    """Joins."""

    async def __call__(self, path: str):
        return join("home", path)


class DecoratedJoiner:
    @tool(timeout=3)
    def __call__(self, path: str):
        """Joins."""
        return join("home", path)


class Project(Workspace):
    pass


joining = tool(join, timeout=3)
METHODS = ("over_class", "under_class", "over_static", "under_static")


@pytest.mark.parametrize(
    "given",
    [
        *(getattr(Project(), name) for name in ("method", "decorated", "borrowed", *METHODS)),
        *(getattr(Project, name) for name in METHODS),
        tool(Workspace().plain, timeout=3),
        tool(Joiner(), timeout=3),
        DecoratedJoiner(),
        partial(joining, "home"),
        partial(joining, root="home"),
        partial(Workspace.method, Workspace()),
        partial(logged(joining), "home"),
        tool(functools.update_wrapper(partial(join, root="home"), join), timeout=3),
        tool(partial(functools.cache(join), "home"), timeout=3),
    ],
)
async def test_every_kind_of_callable_keeps_its_settings_and_hides_what_is_bound(given):
    [made] = as_tools([given])
    assert (made.timeout, made.spec.description) == (3, "Joins.")
    assert made.spec.parameters["properties"] == {"path": {"type": "string"}}
    model = sources.fake(sources.fake_call(made.name, path="a"))
    transcript = await sources.chat(model, "Go.", tools=[given]).pipe(
        ops.run_tools([given]), sinks.transcript()
    )
    assert transcript[-1].tool_results[0].content == "home/a"


def test_a_tool_is_still_the_function():
    class Holder:
        stored = joining

    assert (Workspace().method("a"), Holder().stored("home", "a")) == ("home/a", "home/a")
    assert (joining.__name__, joining.__doc__) == ("join", "Joins.")
    assert inspect.signature(joining) == inspect.signature(join)
    assert inspect.iscoroutinefunction(Tool(partial(tool(Joiner.__call__), Joiner())).function)
    assert [Tool(each).name for each in (Joiner(), partial(tool(join, name="j"), "a"))] == ["Joiner", "j"]


def test_a_method_with_no_instance_is_a_mistake():
    with pytest.raises(MisuseError, match="from an instance"):
        as_tools([Workspace.method])


@pytest.mark.parametrize(
    "parameters", [None, {"type": "object", "properties": {"user": {}}, "required": ["user"]}]
)
def test_what_is_bound_cannot_be_set_through_kwargs(parameters):
    def find(root, **filters): ...

    bound = Tool(partial(tool(find, parameters=parameters), "home", user="me"))
    assert (bound.spec.parameters["properties"], bound.keywords({"flag": "NO"})) == ({}, {"flag": "NO"})
    for name in ("user", "root"):
        with pytest.raises(InvalidValueError, match="cannot be set"):
            bound.keywords({name: "admin"})


def test_types_that_are_not_needed_are_not_looked_up():
    def fee(database: Connection, port: str, *rest: Connection) -> Connection: ...

    assert Tool(partial(fee, None)).keywords({"port": "Orla"}) == {"port": "Orla"}
    with pytest.raises(MisuseError, match=r"parameter database of fee.*not_installed"):
        as_tools([fee])


@tool
def pay(amount: Decimal, tips: Amounts, to: Payee): ...


@dataclass
class Payee:
    name: str


def test_types_for_type_checkers_and_those_defined_later_are_found():
    assert pay.keywords({"amount": "1.10", "tips": ["2"], "to": {"name": "Orla"}}) == {
        "amount": decimal.Decimal("1.10"),
        "tips": [decimal.Decimal(2)],
        "to": Payee("Orla"),
    }
    assert "Decimal" not in globals()
