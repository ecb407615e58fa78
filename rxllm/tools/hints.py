"""Evaluates one annotation at a time, so that a name that is missing from one spoils no other."""

import ast
import inspect
import linecache
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, get_type_hints


class UnknownNameError(NameError):
    """An annotation uses a name that does not exist when the program runs, or not yet."""


class Scope:
    """The names that the annotations of a function can use."""

    def __init__(self, function: Any) -> None:
        function = inspect.unwrap(function)
        module = inspect.getmodule(function)
        self._globals: dict[str, Any] = getattr(function, "__globals__", None) or vars(module or inspect)
        self._locals = {each.__name__: each for each in getattr(function, "__type_params__", ())}
        enclosing_names = getattr(function, "__qualname__", "").split(".")[:-1]
        owner = SimpleNamespace(**self._globals) if enclosing_names else None
        for name in enclosing_names:
            owner = getattr(owner, name, None)
        if isinstance(owner, type):  # a method may name a class that is defined inside its own
            self._locals |= {name: each for name, each in vars(owner).items() if isinstance(each, type)}

    def evaluate(self, annotation: Any, find: Callable[[str], Any] | None = None) -> Any:
        """The type that an annotation stands for. `find` gives a name that is missing, or else `None`."""
        if annotation is inspect.Parameter.empty:
            return Any
        holder, names = SimpleNamespace(__annotations__={"value": annotation}), dict(self._locals)
        while True:
            try:
                return get_type_hints(holder, self._globals, names, include_extras=True)["value"]
            except NameError as error:
                name = error.name or ""
                if name in names or find is None or (found := find(name)) is None:
                    raise UnknownNameError(str(error)) from None
                names[name] = found

    def for_type_checkers(self, name: str) -> Any:
        """Runs the one statement under `if TYPE_CHECKING:` that defines `name`, and returns its value."""
        source = "".join(linecache.getlines(self._globals.get("__file__") or "", self._globals))
        for statement in _type_checking_statements(ast.parse(source)):
            if (definition := _definition_of(name, statement)) is not None:
                return self._run(definition)[name]
        return None

    def _run(self, definition: ast.stmt) -> dict[str, Any]:
        code = compile(ast.Module([definition], []), self._globals["__file__"], "exec")
        names = dict(self._globals)  # a copy, so the module itself stays as its author meant it
        for used in ast.walk(definition):  # an alias may use other names from the same block
            if isinstance(used, ast.Name) and isinstance(used.ctx, ast.Load) and used.id not in names:
                found = self.for_type_checkers(used.id)
                if found is not None:
                    names[used.id] = found
        try:
            exec(code, names)
        except (ImportError, NameError) as error:
            raise UnknownNameError(str(error)) from None
        return names


def _type_checking_statements(module: ast.Module) -> Iterator[ast.stmt]:
    for node in ast.walk(module):
        if isinstance(node, ast.If) and ast.unparse(node.test).rpartition(".")[2] == "TYPE_CHECKING":
            yield from node.body


def _definition_of(name: str, statement: ast.stmt) -> ast.stmt | None:
    """The statement, if it imports or assigns `name`. Other names that it imports are left out."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        wanted = [each for each in statement.names if (each.asname or each.name.partition(".")[0]) == name]
        if wanted:
            statement.names = wanted
            return statement
    elif isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if name in map(ast.unparse, targets):
            return statement
    return None
