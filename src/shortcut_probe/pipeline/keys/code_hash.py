"""The hash of a user's class or function, with all of their code and values that it can reach by name.

So an edit elsewhere in its file changes nothing, and nor does a comment, a docstring or a new name for it.
Some values hide what they hold. Where the walk meets one, all the code of the user's module counts as well,
with the modules of theirs that it imports and the files that those read on import.
"""

import ast
import builtins
import copyreg
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from threading import Lock, RLock
from types import ClassMethodDescriptorType, FunctionType, ModuleType
from typing import Any

import numpy as np

from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.own_code import READ_ON_IMPORT, is_own_file, recording_imports

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# What Python itself keeps in a class. None of it changes what the class computes.
BOOKKEEPING = {
    "__abstractmethods__",
    "__annotations__",
    "__annotations_cache__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__hash__",
    "__match_args__",
    "__module__",
    "__orig_bases__",
    "__parameters__",
    "__slotnames__",
    "__slots__",
    "__static_attributes__",
    "__weakref__",
    "_abc_impl",
}
# These cannot be pickled, but hold nothing of the user's.
EMPTY_KINDS = (type(Lock()), type(RLock()), ClassMethodDescriptorType)
PLAIN_WRAPPERS = (staticmethod, type(lru_cache(len)))  # they return just what their function returns
LOOKUPS = (globals, eval, exec, __import__, import_module, sys.modules)  # they find names at run time


def code_hash(root: Any, module: str) -> str:
    """`module` is the one in which the config names it."""
    hasher = _Hasher(getattr(root, "__module__", None) or "", module)
    with recording_imports():
        reached = hasher.of(root)
        return _hash(reached, hasher.of_whole_modules()) if hasher.has_gaps else reached


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class _Hasher:
    def __init__(self, module: str, named_module: str) -> None:
        self._package = module.partition(".")[0]  # the user's, even if they have installed it
        self._hashes: dict[int, tuple[Any, str]] = {}  # with the value, so that its id is not used again
        self._named_module = named_module
        self._modules = {named_module}  # and those that the walk has met
        self.has_gaps = False  # whether the walk met something that it could not follow

    def of(self, value: Any) -> str:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return _hash(value)
        if id(value) not in self._hashes:
            self._hashes[id(value)] = value, "a cycle"
            self._hashes[id(value)] = value, _hash(*self._parts(value))
        return self._hashes[id(value)][1]

    def of_whole_modules(self) -> list[str]:
        """Hash the user's modules that were met or that those import, and the files that they read."""
        hashes = []
        waiting = list(self._modules)
        seen = set()
        while waiting:
            name = waiting.pop()
            if name in seen or not self._is_users(name):
                continue
            seen.add(name)
            module = sys.modules[name]
            waiting.append(name.rpartition(".")[0])
            if (file := getattr(module, "__file__", None)) and file.endswith(".py"):
                tree = _imported_part(Path(file))
                hashes.append(_hash(ast.unparse(tree)))
                waiting += [found.__name__ for found in self._imported([*ast.walk(tree)], module.__package__)]
            hashes += map(Fingerprints(None).of, filter(Path.exists, READ_ON_IMPORT.get(module, ())))
        return sorted(hashes)

    def _parts(self, value: Any) -> list[Any]:
        self.has_gaps |= self._hides_something(value)
        if isinstance(value, ModuleType):
            self._modules.add(value.__name__)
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
            self.has_gaps |= not isinstance(value, EMPTY_KINDS)
            return [type(value).__qualname__]
        return [self.of(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _hides_something(self, value: Any) -> bool:
        """Whether `_parts` leaves out anything that could change what the value does."""
        if isinstance(value, ModuleType):  # it is kept in a value, so any of its names may be used
            return self._is_users(value.__name__)
        if inspect.ismethod(value):  # it is followed through its owner's class, unless it is wrapped
            owner = value.__self__ if isinstance(value.__self__, type) else type(value.__self__)
            return hasattr(value, "__wrapped__") or not hasattr(owner, value.__name__)
        if isinstance(value, property):
            return bool(value.fset or value.fdel)
        if isinstance(value, type):
            if not self._is_users(value.__module__):
                return "<locals>" in value.__qualname__
            left_out = {name for name, member in vars(value).items() if not _counts(name, member)}
            return bool(left_out - BOOKKEEPING) or self._is_users(type(value).__module__)
        if not (isinstance(value, FunctionType) or (callable(value) and hasattr(value, "__wrapped__"))):
            return False
        has_attributes = any(not name.startswith("__") for name in getattr(value, "__dict__", ()))
        if self._is_own_function(value):
            return has_attributes
        if isinstance(value, PLAIN_WRAPPERS):
            return False
        inner = inspect.unwrap(value)
        if self._is_own_function(inner):
            # A library's wrapper keeps its arguments to itself. Those of a decorator are in the source.
            is_decorated = any(getattr(node, "decorator_list", None) for node in _definitions(inner))
            return has_attributes or not is_decorated or not isinstance(value, FunctionType)
        # A library's function may have been made at run time, from values of the user's.
        is_local = "<locals>" in getattr(inner, "__qualname__", "")
        return is_local or self._is_users(getattr(inner, "__module__", None) or "")

    def _class(self, kind: type) -> list[Any]:
        if not self._is_own(kind.__module__):
            return [kind.__qualname__]
        members = [
            (name, self.of(member)) for name, member in sorted(vars(kind).items()) if _counts(name, member)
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
        self.has_gaps |= self._uses_other_names(function, nodes, used)
        self._modules |= {function.__globals__["__name__"], *(module.__name__ for module in modules)}
        # These modules count by the names that were just taken from them, so an empty list stands for each.
        used = [[] if isinstance(value, ModuleType) and value in modules else value for value in used]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is empty
                used.append(cell.cell_contents)
        return [
            *map(ast.unparse, definitions),
            self.of([used, function.__defaults__, function.__kwdefaults__]),
        ]

    def _uses_other_names(self, function: FunctionType, nodes: list[ast.AST], used: list[Any]) -> bool:
        """Whether it looks names up at run time, or does more with a module than take `used` from it."""
        code = function.__code__
        scope = vars(builtins) | function.__globals__
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            scope.pop(name, None)
        scope |= _bound_by_imports(nodes, function.__globals__.get("__package__"))
        attribute_of = {id(node.value): node for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            value = _value_of(node, scope)
            if any(value is lookup for lookup in LOOKUPS):
                return True
            if isinstance(value, ModuleType) and self._is_users(value.__name__):
                taken = attribute_of.get(id(node))
                if not taken or not any(_value_of(taken, scope) is item for item in used):
                    return True
        return False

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

    def _is_users(self, module: str) -> bool:
        """Like `_is_own`, but false for the library whose object the root is, such as functools."""
        top = module.partition(".")[0]
        if top == self._package and top != self._named_module.partition(".")[0]:
            return is_own_file(getattr(sys.modules.get(module), "__file__", None))
        return module in sys.modules and self._is_own(module)

    def _is_own_function(self, value: Any) -> bool:
        return (
            inspect.isfunction(value)
            and self._is_own(value.__globals__.get("__name__", ""))
            and Path(value.__code__.co_filename).is_file()
        )


def _counts(name: str, member: Any) -> bool:
    """Whether the walk follows this member of a class."""
    return not name.startswith(("__", "_abc_")) or callable(member)


def _value_of(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """Return what a name or a module's attribute stands for. Anything else stands for itself."""
    if isinstance(node, ast.Name):
        return scope.get(node.id, node)
    if isinstance(node, ast.Attribute) and isinstance(owner := _value_of(node.value, scope), ModuleType):
        return vars(owner).get(node.attr, node)
    return node


def _bound_by_imports(nodes: list[ast.AST], package: str | None) -> dict[str, Any]:
    """Return the names that a function's import statements bind, as far as their modules are loaded."""
    bound: dict[str, Any] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                bound[alias.asname or name] = sys.modules.get(name)
        elif isinstance(node, ast.ImportFrom):
            parent = sys.modules.get(resolve_name("." * node.level + (node.module or ""), package))
            for alias in node.names:
                bound[alias.asname or alias.name] = vars(parent).get(alias.name) if parent else None
    return bound


def _imported_part(file: Path) -> ast.Module:
    """Return a module's syntax tree, without its docstrings and without what runs only in a script."""
    tree = ast.parse(file.read_bytes())
    tree.body = [
        node
        for node in tree.body
        if not (
            isinstance(node, ast.If)
            and ast.unparse(node.test) == "__name__ == '__main__'"
            and not node.orelse
        )
    ]
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            and ast.get_docstring(node) is not None
        ):
            del node.body[0]
    return tree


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
