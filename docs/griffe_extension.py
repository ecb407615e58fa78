"""Corrects what griffe, which reads the source for the API reference, misses in rxllm."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import griffe
from msgspec import Struct


class AsImported(griffe.Extension):
    """Makes the reference show what a program gets when it imports the package."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        modules = list(_modules_in(pkg))
        for module in modules:
            _resolve_imports(module)  # first, since these go through the modules that are replaced below
        for module in modules:
            for member in module.members.values():
                if not member.is_alias and member.is_class and _is_struct(member):
                    member.set_member("__init__", _constructor_of(member))
        for module in modules:
            _prefer_functions_to_modules(module)
            _show_exported_values(module)


def _modules_in(package: griffe.Module) -> Iterator[griffe.Module]:
    yield package
    for member in package.members.values():
        if isinstance(member, griffe.Module):
            yield from _modules_in(member)


def _resolve_imports(module: griffe.Module) -> None:
    for member in module.members.values():
        if isinstance(member, griffe.Alias):
            with suppress(griffe.AliasResolutionError, griffe.CyclicAliasError):  # from another package
                member.resolve_target()


def _prefer_functions_to_modules(package: griffe.Module) -> None:
    """`sources.chat` is a file and also the function in it. griffe keeps the file, Python the function."""
    for name, origin in package.imports.items():
        if origin == f"{package.path}.{name}.{name}":
            package.members[name] = griffe.Alias(name, package.members[name].members[name], parent=package)


def _show_exported_values(module: griffe.Module) -> None:
    """A value such as `Event` is left out unless it has a docstring. An empty one shows its definition."""
    for name in module.exports or ():
        member = module.members[str(name)]
        if member.is_attribute and not member.docstring:
            member.docstring = griffe.Docstring("")


def _is_struct(cls: Any) -> bool:
    return issubclass(griffe.dynamic_import(cls.path), Struct)


def _constructor_of(cls: Any) -> griffe.Function:
    """A msgspec struct has no `__init__` in its source, so its arguments are taken from its fields."""
    parameters = [griffe.Parameter("self")]
    for name, parameter in inspect.signature(griffe.dynamic_import(cls.path)).parameters.items():
        field, kind = cls.all_members[name], griffe.ParameterKind[parameter.kind.name.lower()]
        parameters.append(griffe.Parameter(name, annotation=field.annotation, kind=kind, default=field.value))
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
