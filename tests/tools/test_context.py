from functools import partial
from typing import TYPE_CHECKING, Annotated, Optional

import pytest

from rxllm import MisuseError, Tool, ToolContext, tool
from rxllm.tools.validation import InvalidValueError

if TYPE_CHECKING:
    from not_installed import Shop

    ShopContext = ToolContext[int]


def refunding(annotation):
    def refund(order: str, context=None, **notes: str): ...

    refund.__annotations__["context"] = annotation
    return refund


@pytest.mark.parametrize(
    "annotation",
    [
        ToolContext,
        ToolContext[int] | None,
        ToolContext["Shop"],
        Optional["ToolContext[Shop]"],
        Annotated[ToolContext[int], "The shop."],
        "ToolContext[Shop] | None",
        "unimported.ToolContext[shops.Shop[int]]",
        "ShopContext",
    ],
)
def test_the_context_is_hidden_and_cannot_be_set(annotation):
    made = Tool(refunding(annotation))
    assert (made.context_parameter, list(made.spec.parameters["properties"])) == ("context", ["order"])
    assert made.keywords({"order": "12"}) == {"order": "12"}
    with pytest.raises(InvalidValueError, match="cannot be set"):
        made.keywords({"order": "12", "context": "mine"})


def test_a_tool_with_its_own_schema_takes_a_context_too():
    made = Tool(refunding("ToolContext[Shop]"), parameters={"type": "object"})
    assert made.context_parameter == "context"
    with pytest.raises(InvalidValueError, match="cannot be set"):
        made.keywords({"context": {"value": 1}})


def test_no_context_is_asked_for_by_another_type_or_once_it_is_bound():
    assert Tool(refunding(str)).context_parameter is None
    assert Tool(partial(refunding(ToolContext), context=None)).context_parameter is None


def test_two_contexts_are_a_mistake():
    def refund(first: ToolContext, second: ToolContext): ...

    with pytest.raises(MisuseError, match="second"):
        Tool(refund)


@pytest.mark.parametrize("approval", [True, lambda call: call.name == "refund"])
def test_approval_and_idempotence_survive_binding(approval):
    class Till:
        @tool(approval=approval, idempotent=True)
        def refund(self, order: str): ...

    for made in (Till().refund, Tool(partial(Till().refund, order="12"))):
        assert (made.approval, made.idempotent) == (approval, True)


def test_both_are_off_by_default_and_approval_is_checked():
    made = Tool(refunding(str))
    assert (made.approval, made.idempotent) == (False, False)
    with pytest.raises(MisuseError, match="approval"):
        tool(refunding(str), approval="never")
