"""The hash of a user's class or function, with all of their code and values that it can reach by name.

So an edit elsewhere in its file changes nothing, and nor does a comment, a docstring or a new name for it.
"""

import ast
import copyreg
import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from shortcut_probe.own_code import is_own_file

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def code_hash(root: Any) -> str:
    return _Hasher(getattr(root, "__module__", None) or "").of(root)


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class _Hasher:
    def __init__(self, module: str) -> None:
        self._package = module.partition(".")[0]  # the user's, even if they have installed it
        self._hashes: dict[int, tuple[Any, str]] = {}  # with the value, so that its id is not used again

    def of(self, value: Any) -> str:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return _hash(value)
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, "a cycle"
            self._hashes[id(value)] = value, _hash(*self._parts(value))
        return self._hashes[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, ModuleType):  # the function that uses it says which of its names count
            return [] if self._is_own(value.__name__) else [value.__name__]
        if isinstance(value, type):
            return self._class(value)
        if (
            callable(value)
            and (wrapped := getattr(value, "__wrapped__", None))
            and not self._is_own_function(value)
        ):
            return [self.of(wrapped)]
        if isinstance(value, FunctionType):
            return self._function(value) if self._is_own_function(value) else [value.__qualname__]
        if isinstance(value, classmethod | property):
            return [self.of(value.__func__ if isinstance(value, classmethod) else value.fget)]
        if type(value) in (list, tuple):
            return [*map(self.of, value)]
        if type(value) is dict:
            return [*map(self.of, value.items())]
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            value = value.detach().cpu().double().numpy()
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)  # what pickle would store
        except TypeError:  # an open file, say
            return [type(value).__qualname__]
        return [self.of(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _class(self, kind: type) -> list[Any]:
        if not self._is_own(kind.__module__):
            return [kind.__qualname__]
        members = [
            (name, self.of(member))
            for name, member in sorted(vars(kind).items())
            if not name.startswith(("__", "_abc_")) or callable(member)
        ]
        return [self.of(kind.__bases__), members]

    def _function(self, function: FunctionType) -> list[Any]:
        definitions, code = _definitions(function), function.__code__
        nodes = [node for definition in definitions for node in ast.walk(definition)]
        names = {node.id for node in nodes if isinstance(node, ast.Name)} - {*code.co_varnames}
        used = [function.__globals__[name] for name in sorted(names & function.__globals__.keys())]
        used += self._imported(nodes, function.__globals__.get("__package__"))
        attributes = names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        attributes |= {node.name for node in nodes if isinstance(node, ast.alias)}
        modules = []
        for module in used:  # it grows as it goes, for a.b.c
            if isinstance(module, ModuleType) and self._is_own(module.__name__) and module not in modules:
                modules.append(module)
                used += [
                    vars(module)[name]
                    for name in sorted(attributes & vars(module).keys())
                    if name[:2] != "__"
                ]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is empty
                used.append(cell.cell_contents)
        return [
            *map(ast.unparse, definitions),
            self.of([used, function.__defaults__, function.__kwdefaults__]),
        ]

    def _imported(self, nodes: list[ast.AST], package: str | None) -> list[ModuleType]:
        """The user's modules that a function imports in its body."""
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        for node in nodes:
            if isinstance(node, ast.ImportFrom):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
        modules = []
        for name in names:
            with suppress(ImportError, ValueError):  # it is optional, or no module
                top = find_spec(name.partition(".")[0])
                if top and (top.name == self._package or top.origin is None or is_own_file(top.origin)):
                    modules.append(import_module(name))
        return modules

    def _is_own(self, module: str) -> bool:
        found = sys.modules.get(module)
        file = getattr(found, "__file__", None) or next(
            (f"{path}/_.py" for path in getattr(found, "__path__", ())), None
        )
        return is_own_file(file) or module.partition(".")[0] == self._package != "shortcut_probe"

    def _is_own_function(self, value: Any) -> bool:
        return (
            inspect.isfunction(value)
            and self._is_own(value.__globals__.get("__name__", ""))
            and Path(value.__code__.co_filename).is_file()
        )


def _definitions(function: FunctionType) -> list[Definition]:
    """Its syntax tree, without its name and docstring. Lambdas that share a line cannot be told apart."""
    code, found = function.__code__, []
    for node in ast.walk(ast.parse(Path(code.co_filename).read_bytes())):
        if isinstance(node, Definition):
            lines = [part.lineno for part in (node, *getattr(node, "decorator_list", ()))]
            if min(lines) == code.co_firstlineno:
                found.append(node)
                if not isinstance(node, ast.Lambda):
                    node.name, node.body = "_", node.body[ast.get_docstring(node) is not None :]
    return found
