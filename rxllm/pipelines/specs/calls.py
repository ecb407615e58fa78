"""A call as a value: a function, and its options by name. A spec is a tree of these."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from functools import lru_cache, partial
from inspect import Parameter, signature
from typing import Any, Unpack, get_args, get_origin, get_type_hints, is_typeddict

from msgspec import Struct
from reactivex import Observable

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.transcript import Input
from rxllm.runtime.naming import origin, unnamed

Function = Callable[..., Any]

_signature = lru_cache(maxsize=256)(signature)  # a served pipeline makes its calls anew for each request


@dataclass(frozen=True, eq=False, repr=False)
class Invocation:
    """A call that has not been made yet. Its options may hold further calls."""

    function: Function
    options: Mapping[str, Any]
    is_sink: bool = False  # whether a spec named it under `sink`

    @property
    def name(self) -> str:
        return self.function.__name__

    @staticmethod
    def of(value: object) -> "Invocation | None":
        """The call that made a value, or that a `partial` stands for, if that is known."""
        if isinstance(value, Invocation):
            return value
        found = origin(value)
        if found is None and isinstance(value, partial):
            found = value.func, value.args, value.keywords
        if found is None:
            return None
        function, args, kwargs = found
        return Invocation(unnamed(function), {**_signature(function).bind_partial(*args).arguments, **kwargs})

    def make(self, input: Input | None = None, fallback: Input | None = None) -> Any:
        """Calls it. `input` replaces that of every source within, and `fallback` serves those with none."""
        options = {name: made(value, input, fallback) for name, value in self.options.items()}
        if takes_input(self.function):
            options["input"] = chosen_input(input, options.get("input"), fallback)
        args = []
        for name, each in _signature(self.function).parameters.items():
            if each.kind is Parameter.VAR_POSITIONAL:
                args += options.pop(name, ())
            elif each.kind < Parameter.VAR_POSITIONAL and (name in options or each.default is not each.empty):
                args.append(options.pop(name, each.default))
        return self.function(*args, **options)


def made(value: Any, input: Input | None = None, fallback: Input | None = None) -> Any:
    """The value, with each `Invocation` in it replaced by its result.

    A stream or operator that was built in Python is kept, unless it must be rebuilt to take `input`.
    """
    if type(value) in (list, tuple):
        return type(value)(made(item, input, fallback) for item in value)
    if type(value) is dict:
        return {name: made(item, input, fallback) for name, item in value.items()}
    if isinstance(value, Invocation):
        return value.make(input, fallback)
    if input is not None and (call := Invocation.of(value)) and prompted(call):
        return call.make(input, fallback)
    return value


def within(value: object) -> Iterator[object]:
    """Walks a value and everything in its options. What a known call made is given as that `Invocation`."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from within(item)
    elif (isinstance(value, Invocation) or origin(value)) and (call := Invocation.of(value)):
        yield call
        yield from within([item for name, item in call.options.items() if name != "input"])
    else:
        yield value


def prompted(value: object) -> list[Invocation]:
    """The calls within a value that take an input."""
    return [each for each in within(value) if isinstance(each, Invocation) and takes_input(each.function)]


@lru_cache(maxsize=256)
def takes_input(function: Function) -> bool:
    """Whether it takes a prompt. The name `input` is not enough to tell, since `Rates` has one too."""
    parameter = parameters(function).get("input")
    return parameter is not None and parameter.annotation == Input


def chosen_input(*candidates: Input | None) -> Input:
    for input in candidates:
        if input is not None:
            return input
    raise MisuseError('This pipeline has no input. Give its source one, or run it with one: .run("Hello").')


@lru_cache(maxsize=256)
def parameters(function: Function) -> Mapping[str, Parameter]:
    """A function's options with their types. `*items: T` is a list, and `**options` is spelled out."""
    hints, found = _hints(function), {}
    for name, each in signature(function).parameters.items():
        hint = hints.get(name, Any)
        if each.kind is Parameter.VAR_POSITIONAL:
            found[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=(), annotation=list[hint])  # type: ignore[valid-type]
        elif each.kind is not Parameter.VAR_KEYWORD:
            found[name] = each.replace(annotation=hint)
        elif get_origin(hint) is Unpack:
            for key, value in _hints(get_args(hint)[0]).items():
                found[key] = Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=value)
    return found


def item_types(function: Function) -> tuple[Any, Any]:
    """What a source or operator takes and gives, by its return annotation. `Any` where that does not say."""
    hint, takes = _hints(function).get("return"), Any
    if is_operator_type(hint):
        (source,), hint = get_args(hint)
        takes = item_type(source)
    return takes, item_type(hint)


def is_operator_type(hint: Any) -> bool:
    match get_args(hint):
        case ([source], result) if get_origin(hint) is Callable:
            # A handler of `demux` takes a stream too, but gives none.
            return is_observable_type(source) and result not in (object, None, type(None))
    return False


def is_observable_type(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and issubclass(kind, Observable)


def item_type(hint: Any) -> Any:
    return get_args(hint)[0] if is_observable_type(hint) and get_args(hint) else Any


def _hints(function: Any) -> dict[str, Any]:
    # The options of these are their fields. Any other class's are the arguments of its `__init__`.
    has_fields = is_dataclass(function) or is_typeddict(function) or isinstance(function, type(Struct))
    constructor = isinstance(function, type) and not has_fields
    try:
        return get_type_hints(function.__init__ if constructor else function)
    except (NameError, TypeError):  # a name imported only for type checkers, or a callable object
        return {}
