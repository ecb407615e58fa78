"""A tool: what the model is told, and the function that answers."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from types import FunctionType
from typing import Any, overload
from weakref import WeakKeyDictionary

import msgspec

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.parts import ToolSpec
from rxllm.tools.schema import from_json_value, schema_of, unwrapped
from rxllm.tools.signature import name_of, read_signature
from rxllm.tools.validation import InvalidValueError, Validator, validator_for

Function = Callable[..., Any]


class Tool:
    """A function with settings. A plain function is a tool too, with the defaults.

    With `parameters`, a JSON Schema, the function gets the arguments as plain JSON values. A `sequential`
    tool runs with no other call beside it. `timeout` is in seconds.
    """

    def __init__(
        self,
        function: Function,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        sequential: bool = False,
        timeout: float | None = None,
    ) -> None:
        check_seconds(timeout=timeout)
        self.function, self.sequential, self.timeout = function, sequential, timeout
        self.name = name or name_of(function)
        if not re.fullmatch(r"[\w.-]{1,128}", self.name, re.ASCII):
            raise MisuseError(
                f"Providers refuse the tool name {self.name!r}. Give one: tool(function, name=...)."
            )
        self._struct: type[msgspec.Struct] | None = None
        if parameters is None:
            documented, self._struct, parameters = _described(function)
        else:
            documented = (function.__doc__ or "").strip()
        self.spec = ToolSpec(self.name, documented if description is None else description, dict(parameters))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"Tool({self.name})"

    @cached_property
    def validator(self) -> Validator:
        return validator_for(self.spec.parameters)

    def keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The function's arguments, validated and typed. Raises `InvalidValueError`."""
        checked: dict[str, Any] = self.validator.checked(dict(arguments))
        if self._struct is None:
            return checked
        try:
            typed = from_json_value(checked, self._struct)
        except Exception as error:  # a type's own validator may raise anything
            raise InvalidValueError(f"- {type(error).__name__}: {error}") from None
        return {name: unwrapped(getattr(typed, name)) for name in checked}


_descriptions: WeakKeyDictionary[Function, tuple[str, type[msgspec.Struct], dict[str, Any]]] = (
    WeakKeyDictionary()
)


def _described(function: Function) -> tuple[str, type[msgspec.Struct], dict[str, Any]]:
    """Remembered for plain functions, which a backend passes anew with every request."""
    plain = isinstance(function, FunctionType)
    if plain and function in _descriptions:
        return _descriptions[function]
    description, struct = read_signature(function)
    schema = schema_of(struct)
    schema.pop("title", None)
    if plain:
        _descriptions[function] = description, struct, schema
    return description, struct, schema


@overload
def tool(function: Function, /, **settings: Any) -> Tool: ...
@overload
def tool(**settings: Any) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, /, **settings: Any) -> Tool | Callable[[Function], Tool]:
    """`Tool` as a decorator: `@tool` or `@tool(sequential=True)`."""
    return Tool(function, **settings) if function else partial(Tool, **settings)


ToolLike = Tool | ToolSpec | Function | Mapping[str, Any]


def as_tools(tools: Iterable[ToolLike]) -> tuple[Tool | ToolSpec, ...]:
    """A dict is a spec with no function, as OpenAI or Anthropic write it."""
    if callable(tools) or isinstance(tools, Mapping):
        raise MisuseError("`tools` is a list, even of one.")
    made = tuple(map(_as_tool, tools))
    names = [each.name for each in made]
    if len(set(names)) < len(names):
        raise MisuseError(f"Two tools are named {max(names, key=names.count)!r}.")
    return made


def _as_tool(given: ToolLike) -> Tool | ToolSpec:
    if isinstance(given, Tool | ToolSpec):
        return given
    if callable(given):
        return Tool(given)
    fields = given.get("function", given) if isinstance(given, Mapping) else {}
    if "name" not in fields or given.get("type", "function") not in ("function", "custom"):
        raise MisuseError(f"Not a tool: {given!r}. A provider's own tools go in provider_options['tools'].")
    schema = fields.get("parameters") or fields.get("input_schema") or {"type": "object", "properties": {}}
    return ToolSpec(fields["name"], fields.get("description") or "", schema)


def spec_of(given: ToolLike) -> ToolSpec:
    made = _as_tool(given)
    return made.spec if isinstance(made, Tool) else made
