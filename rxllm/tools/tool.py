"""A tool: what the model is told, and the function that answers."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Self, TypedDict, Unpack, overload
from weakref import WeakKeyDictionary

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.parts import ToolCall, ToolSpec
from rxllm.tools.callables import binding_of, class_of, docstring_of, layers, name_of
from rxllm.tools.dicts import spec_from_dict
from rxllm.tools.hints import UnknownNameError

if TYPE_CHECKING:  # a request with no tools loads this file too, and needs neither of these
    from rxllm.tools.signature import Signature
    from rxllm.tools.validation import Validator

if TYPE_CHECKING:  # the defaults let `Tool` be written with no brackets, and `typing` has them only from 3.13
    from typing_extensions import ParamSpec, TypeVar

    P = ParamSpec("P", default=...)
    R = TypeVar("R", covariant=True, default=Any)
else:
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)

Q = ParamSpec("Q")
T = TypeVar("T")
Owner = TypeVar("Owner")


class ToolOptions(TypedDict, total=False):
    """The options of `Tool` and `tool`."""

    name: str | None
    description: str | None
    parameters: Mapping[str, Any] | None
    strict: bool | None
    sequential: bool
    timeout: float | None
    approval: bool | Callable[[ToolCall], bool | Awaitable[bool]]
    idempotent: bool


class Tool(Generic[P, R]):
    """A function with settings, which can still be called as before. A plain function is a tool too.

    A `partial` of a tool, a bound method or a decorated tool keeps the settings of the tool inside it.

    Args:
        function: Any callable, sync or async. Its signature and docstring give the schema.
        name: What the model calls it. By default, the function's name.
        description: What the model is told about it, in place of the docstring.
        parameters: A JSON Schema, in place of the signature. The function then gets plain JSON values.
        strict: Whether the provider must hold the model to the schema.
        sequential: Whether it runs with no other call beside it.
        timeout: The seconds that a call may take.
        approval: Whether a call waits for a decision before it runs, or a function of the call that says so.
        idempotent: Whether a call may run again if a crash has left its outcome unknown.

    Example:
        ```python
        from rxllm import Tool

        lookup = Tool(lambda **query: query, name="lookup", parameters={"type": "object"})
        assert lookup.spec.name == "lookup"
        ```
    """

    _options: ToolOptions

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise TypeError(f"A tool has no option {min(unknown)!r}.")
        if not callable(function) and not isinstance(function, classmethod):
            raise MisuseError(f"A tool needs a function, not {function!r}. A name goes in name=.")
        chain = list(layers(function))
        if inner := next((layer for layer in chain if isinstance(layer, Tool)), None):
            options = inner._options | options
        self._options = options
        self.function: Callable[..., Any] = _without_tools(function)
        self.__name__ = name_of(chain)
        self.name = options.get("name") or self.__name__
        self.sequential, self.timeout = options.get("sequential", False), options.get("timeout")
        check_seconds(timeout=self.timeout)
        self.approval, self.idempotent = options.get("approval", False), options.get("idempotent", False)
        if not isinstance(self.approval, bool) and not callable(self.approval):
            raise MisuseError(f"`approval` is True, False or a function of the call, not {self.approval!r}.")
        if self.name == "<lambda>":
            raise MisuseError("A lambda has no name. Give one: tool(function, name=...).")
        self._chain = [layer for layer in chain if not isinstance(layer, Tool)]
        # As functools.wraps does, so that help(), inspect and other decorators see the function.
        self.__wrapped__, self.__doc__ = self.function, self._chain[0].__doc__
        # Read the signature now, so that a mistake raises here. That has to wait if a method is not bound
        # yet, or if an annotation names a type that is defined later.
        is_unbound_method = class_of(chain[-1]) and not binding_of(chain).positional
        if not is_unbound_method:
            with suppress(UnknownNameError):
                self.__dict__["_signature"] = self._read_signature(may_import=False)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.function(*args, **kwargs)
        return result

    @overload
    def __get__(
        self: "Tool[Concatenate[type[Owner], Q], T]", instance: Owner | None, owner: type[Owner], /
    ) -> "Tool[Q, T]": ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(self: "Tool[Concatenate[Owner, Q], T]", instance: Owner, owner: type, /) -> "Tool[Q, T]": ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> Self: ...
    def __get__(self, instance: Any, owner: type | None = None, /) -> Any:
        """Binds a method. A tool from elsewhere that is only stored on a class stays as it is."""
        function: Any = self.function
        owner = owner or type(instance)
        is_method = class_of(function) in [each.__qualname__ for each in owner.__mro__]
        if not is_method or isinstance(function, MethodType) or not hasattr(function, "__get__"):
            return self
        bound = function.__get__(instance, owner)
        return self if bound is function else Tool(bound, **self._options)

    def __repr__(self) -> str:
        return f"Tool({self.name})"

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool as the model sees it."""
        signature, options = self._signature, self._options
        description, given = options.get("description"), options.get("parameters")
        if description is None:
            description = signature.description if given is None else docstring_of(self._chain)
        schema = signature.schema if given is None else _without_properties(given, signature.hidden)
        return ToolSpec(self.name, description, dict(schema), strict=options.get("strict"))

    @cached_property
    def validator(self) -> "Validator":
        """Checks arguments against the schema."""
        from rxllm.tools.validation import validator_for

        return validator_for(self.spec.parameters)

    @property
    def context_parameter(self) -> str | None:
        """The name of the parameter that is annotated as a `ToolContext`, if there is one."""
        return self._signature.context_parameter

    def keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the function's keyword arguments, validated and converted to its types.

        Args:
            arguments: What the model wrote. If they do not fit, this raises `InvalidValueError`.
        """
        return self._signature.keywords(self.validator.checked(dict(arguments)))

    @cached_property
    def _signature(self) -> "Signature":
        try:
            return self._read_signature(may_import=True)
        except UnknownNameError as error:
            raise MisuseError(str(error)) from None

    def _read_signature(self, *, may_import: bool) -> "Signature":
        function, binding = self._chain[-1], binding_of(self._chain)
        has_schema = self._options.get("parameters") is not None
        known = _signatures.setdefault(function, {}) if isinstance(function, FunctionType) else {}
        key = (binding, has_schema, *(layer.__doc__ for layer in self._chain))
        if key not in known:
            from rxllm.tools.signature import hidden_parameters, read_signature

            known[key] = (
                hidden_parameters(function, binding)
                if has_schema
                else read_signature(function, binding, docstring_of(self._chain), may_import=may_import)
            )
        return known[key]


# A backend passes the same functions with every request, and reading a signature is slow.
_signatures: WeakKeyDictionary[Any, dict[tuple[object, ...], "Signature"]] = WeakKeyDictionary()


def _without_tools(function: Any) -> Any:
    """The same call with no `Tool` in between, which would hide that a function is async."""
    if isinstance(function, Tool):
        return function.function
    if isinstance(function, partial) and isinstance(function.func, Tool):
        return partial(function.func.function, *function.args, **function.keywords)
    if isinstance(function, MethodType) and isinstance(function.__func__, Tool):
        return MethodType(function.__func__.function, function.__self__)
    return function


def _without_properties(schema: Mapping[str, Any], names: set[str]) -> Mapping[str, Any]:
    if names.isdisjoint(properties := schema.get("properties", {})):
        return schema
    return {
        **schema,
        "properties": {name: each for name, each in properties.items() if name not in names},
        "required": [name for name in schema.get("required", ()) if name not in names],
    }


@overload
def tool(function: Callable[Q, T], /, **options: Unpack[ToolOptions]) -> Tool[Q, T]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[Q, T]], Tool[Q, T]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Makes a `Tool` of a function or method, as `@tool` or `@tool(sequential=True)`.

    Args:
        function: The function, if this is not used as a decorator with options.
        **options: `name`, `description`, `parameters`, `strict`, `sequential`, `timeout`, `approval` and
            `idempotent`, which `Tool` describes.

    Example:
        ```python
        from rxllm import tool

        @tool(timeout=30)
        def tide(port: str, days: int = 1) -> str:
            "Looks up high tide."
            return f"{port}: noon"

        assert tide("Orla") == "Orla: noon"
        assert tide.spec.parameters["required"] == ["port"]
        ```
    """
    return partial(Tool, **options) if function is None else Tool(function, **options)


ToolLike = Tool | ToolSpec | Callable[..., Any] | Mapping[str, Any]


class ClientTool(ToolSpec, frozen=True):
    """A tool that came in a web request. It is left out if one of the program's own has its name."""


def as_tools(tools: Iterable[ToolLike]) -> tuple[Tool | ToolSpec, ...]:
    """Checks the value of a `tools=` option. A function becomes a `Tool`, and a dict a `ToolSpec`."""
    if callable(tools) or isinstance(tools, Mapping):
        raise MisuseError("`tools` is a list, even of one.")
    made = tuple(map(_as_tool, tools))
    own = {each.name for each in made if type(each) is not ClientTool}
    made = tuple(each for each in made if type(each) is not ClientTool or each.name not in own)
    names = [spec_of(each).name for each in made]
    if len(set(names)) < len(names):
        raise MisuseError(f"Two tools are named {max(names, key=names.count)!r}.")
    return made


def _as_tool(given: ToolLike) -> Tool | ToolSpec:
    if isinstance(given, Tool | ToolSpec):
        return given
    return Tool(given) if callable(given) else spec_from_dict(given)


def spec_of(given: ToolLike) -> ToolSpec:
    """Any kind of tool, as the model sees it."""
    made = _as_tool(given)
    return made.spec if isinstance(made, Tool) else made
