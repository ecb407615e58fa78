"""A function's parameters: the schema that the model is shown, and the conversion of what it writes."""

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from inspect import Parameter
from pathlib import PurePath
from typing import Annotated, Any, get_args, get_origin

import msgspec

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps, loads
from rxllm.tools.callables import Binding, class_of
from rxllm.tools.context import asks_for_context, is_context
from rxllm.tools.convertible import described, field_types
from rxllm.tools.hints import Scope, UnknownNameError
from rxllm.tools.metadata import is_field, split_annotated
from rxllm.tools.schema import Schema, from_json_value, inlined
from rxllm.tools.validation import InvalidValueError

_SECRET_NAME = re.compile(r"key$|token$|secret|passw|credential|auth(orization)?$|cookie|dsn$", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(rb"://[^/@\s]*@")


@dataclass
class Signature:
    """What a tool needs to know of its function."""

    description: str = ""
    schema: Schema = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)  # the parameters that the program supplies
    context_parameter: str | None = None
    types: dict[str, Any] = field(default_factory=dict)
    other_type: Any = Any  # of the values in **kwargs
    field_defaults: dict[str, Any] = field(default_factory=dict)  # by parameter, its `pydantic.Field(...)`

    def take_context(self, parameter: Parameter) -> None:
        """Notes the parameter that gets the `ToolContext`."""
        if self.context_parameter or parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_KEYWORD):
            raise MisuseError(f"{parameter.name} cannot be a ToolContext: a tool takes one, by keyword.")
        self.context_parameter = parameter.name
        self.hidden.add(parameter.name)

    def keywords(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The function's arguments, from JSON that fits the schema. Raises `InvalidValueError`."""
        keywords = {}
        for name, value in arguments.items():
            try:
                if name in self.hidden:  # the schema lets it through if the function takes **kwargs
                    raise ValueError("This argument cannot be set.")
                keywords[name] = from_json_value(value, self.types.get(name, self.other_type))
            except Exception as error:  # a type's own validator may raise anything
                raise InvalidValueError(f"- $.{name}: {type(error).__name__}: {error}") from None
        # Python would pass the `Field` object itself.
        for name, info in self.field_defaults.items():
            if name not in keywords:
                known = {"validated_data": keywords} if _factory_takes_data(info) else {}
                keywords[name] = info.get_default(call_default_factory=True, **known)
        return keywords


def hidden_parameters(function: Any, binding: Binding) -> Signature:
    """For a tool that brings its own schema: which parameters the program supplies, and nothing else."""
    signature = Signature(hidden=set(binding.keywords))
    try:
        _parameters(function)
    except ValueError:  # some built-in functions have no signature
        return signature
    for _ in _open_parameters(function, binding, signature, Scope(function)):
        pass  # going through them fills `signature.hidden`
    return signature


def read_signature(function: Any, binding: Binding, docstring: str, *, may_import: bool) -> Signature:
    """Reads a function's parameters, and makes their schema.

    Args:
        function: The innermost function.
        binding: The arguments that its wrappers supply.
        docstring: Describes the tool and its parameters.
        may_import: Whether a type that is imported under `TYPE_CHECKING` may be imported now.

    Raises:
        UnknownNameError: A parameter's type cannot be found.
        MisuseError: A parameter cannot be given by a model.
    """
    from docstring_parser import parse

    doc, scope = parse(docstring), Scope(function)
    notes = {each.arg_name.lstrip("\\*"): each.description for each in doc.params}
    signature = Signature((doc.description or "").strip(), hidden=set(binding.keywords))
    schema: Schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    for parameter in _open_parameters(function, binding, signature, scope):
        what = f"the parameter {parameter.name} of {getattr(function, '__name__', function)}"
        _check_kind(function, parameter, what)
        try:
            kind = scope.evaluate(parameter.annotation, scope.for_type_checkers if may_import else None)
        except UnknownNameError as error:
            raise UnknownNameError(
                f"Cannot read the type of {what}: {error}. Define it at module level."
            ) from None
        if is_context(kind):  # by an alias that had to be imported
            signature.take_context(parameter)
        elif parameter.kind is not Parameter.VAR_KEYWORD:
            _add(signature, schema, parameter.replace(annotation=kind), notes.get(parameter.name), what)
        elif getattr(get_origin(kind), "_name", None) == "Unpack":
            for each in _typed_dict_parameters(get_args(kind)[0]):
                if each.name not in signature.hidden:
                    _add(signature, schema, each, notes.get(each.name), what)
        else:
            signature.other_type, others = described(kind, what)
            note = notes.get(parameter.name)
            schema["additionalProperties"] = (others | {"description": note} if note else others) or True
    signature.schema = inlined(schema)
    return signature


def _open_parameters(
    function: Any, binding: Binding, signature: Signature, scope: Scope
) -> Iterator[Parameter]:
    """The parameters that are left for the model. The others are added to `signature.hidden`."""
    for position, parameter in enumerate(_parameters(function)):
        is_positional = parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        if (is_positional and position < binding.positional) or parameter.name in binding.keywords:
            signature.hidden.add(parameter.name)
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            continue
        elif asks_for_context(parameter.annotation, scope):
            signature.take_context(parameter)
        else:
            yield parameter


def _parameters(function: Any) -> list[Parameter]:
    if sys.version_info >= (3, 14):  # which evaluates every annotation here, unless told not to
        from annotationlib import Format

        return list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())
    return list(inspect.signature(function).parameters.values())


def _check_kind(function: Any, parameter: Parameter, what: str) -> None:
    if parameter.name in ("self", "cls") and class_of(function):
        raise MisuseError(
            f"{function.__qualname__} is a method. Take it from an instance, not from its class."
        )
    if parameter.kind is Parameter.POSITIONAL_ONLY:
        raise MisuseError(f"Tools get keywords, but {what} is positional-only.")


def _typed_dict_parameters(kind: Any) -> Iterator[Parameter]:
    info: Any = msgspec.inspect.type_info(kind)
    required = {each.name for each in info.fields if each.required}
    for name, annotation in field_types(kind).items():
        default = Parameter.empty if name in required else msgspec.UNSET
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _add(signature: Signature, schema: Schema, parameter: Parameter, note: str | None, what: str) -> None:
    name, kind, default = parameter.name, parameter.annotation, parameter.default
    if is_field(default):
        kind, default = Annotated[kind, default], Parameter.empty
    with_default = [each for each in split_annotated(kind)[1] if is_field(each) and not each.is_required()]
    if default is Parameter.empty and with_default:
        info = signature.field_defaults[name] = with_default[-1]
        default = msgspec.UNSET if info.default_factory else info.default
    signature.types[name], own = described(kind, what)
    if note:
        own["description"] = note
    if default is Parameter.empty:
        schema["required"].append(name)
    else:
        own |= _shown_default(name, default, own)
    schema["properties"][name] = own


def _shown_default(name: str, default: Any, schema: Schema) -> Schema:
    """The `default` keyword, unless the default has no JSON form or may be a secret."""
    try:
        text = dumps(msgspec.to_builtins(default, str_keys=True, enc_hook=_default_as_data))
    except (TypeError, ValueError):
        return {}
    if text == b"null":  # NaN and infinity are written so too
        takes_null = {"type": "null"} in schema.get("anyOf", ())
        return {"default": None} if default is None and takes_null else {}
    may_be_secret = b'"' in text and (_SECRET_NAME.search(name) or _PASSWORD_IN_URL.search(text))
    return {} if may_be_secret else {"default": loads(text.decode())}


def _default_as_data(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError


def _factory_takes_data(info: Any) -> bool:
    return bool(getattr(info, "default_factory_takes_validated_data", False))
