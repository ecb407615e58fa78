"""Every public name says what it does, describes each parameter, and has an example that runs."""

import inspect
import re
from functools import cached_property
from typing import Unpack, get_args, get_origin, is_typeddict

import docstring_parser
import pytest

from rxllm.catalog.options import ChatOptions
from tests.support.examples import public_objects, python_blocks, run_examples

OBJECTS = public_objects()


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("rxllm")


def public_methods():
    """The methods and properties of public classes, with those that they inherit from a class of ours."""
    found = {}
    for name, value in OBJECTS.items():
        for member in dir(value) if inspect.isclass(value) else ():
            method = inspect.getattr_static(value, member, None)
            is_property = isinstance(method, property | cached_property)
            function = getattr(method, "fget", None) or getattr(method, "func", None) or method
            function = getattr(function, "__func__", function)
            if not member.startswith("_") and inspect.isfunction(function) and is_ours(function):
                found.setdefault(function, (f"{name}.{member}", is_property))
    return {name: (function, is_property) for function, (name, is_property) in found.items()}


METHODS = public_methods()


def descriptions(docstring):
    """What `Args:` and `Attributes:` say, by name."""
    parsed = docstring_parser.parse(docstring or "", docstring_parser.Style.GOOGLE)
    return {entry.arg_name.lstrip("*"): entry.description for entry in parsed.params if entry.description}


def parameters(value):
    if is_typeddict(value):
        return dict.fromkeys(value.__annotations__.keys() - ChatOptions.__annotations__.keys())
    is_record = hasattr(value, "__struct_fields__") or hasattr(value, "_fields")
    if inspect.isclass(value) and not is_record:
        if not is_ours(value.__init__):
            return {}
        value = value.__init__
    return {
        name: parameter.annotation
        for name, parameter in inspect.signature(value).parameters.items()
        if name not in ("self", "cls") and not name.startswith("_")
    }


def undescribed(value, docstring):
    """The parameters that the docstring leaves out.

    Each key of `**options: Unpack[...]` is a parameter. The entry for `**options` may instead name a public
    function that describes them, in backticks.
    """
    described = descriptions(docstring)
    missing = []
    for name, annotation in parameters(value).items():
        if get_origin(annotation) is Unpack:
            known = set(described)
            for other in re.findall(r"`([\w.]+)`", described.get(name, "")):
                if other := OBJECTS.get("rxllm." + re.sub(r"^ops\.", "operators.", other)):
                    known |= set(descriptions(inspect.getdoc(other)))
            missing += [key for key in get_args(annotation)[0].__annotations__ if key not in known]
        elif name not in described:
            missing.append(name)
    return missing


def own_docstring(value):
    return inspect.cleandoc(value.__doc__ or "")


@pytest.mark.parametrize("name", OBJECTS)
async def test_a_public_name_describes_its_parameters_and_has_an_example(name, tmp_path, monkeypatch):
    docstring = own_docstring(OBJECTS[name])
    assert undescribed(OBJECTS[name], docstring) == []
    summary, _, example = docstring.partition("\nExample:\n")
    assert summary and python_blocks(example), "no example"
    await run_examples(docstring, name, tmp_path, monkeypatch)


@pytest.mark.parametrize("name", METHODS)
async def test_a_public_method_describes_its_parameters(name, tmp_path, monkeypatch):
    function, is_property = METHODS[name]
    owner, _, member = name.rpartition(".")
    docstring = inspect.getdoc(function if is_property else getattr(OBJECTS[owner], member))
    assert docstring, "no docstring"
    assert undescribed(function, docstring) == []
    await run_examples(docstring, name, tmp_path, monkeypatch)
