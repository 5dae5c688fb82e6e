"""Hash a user's class or function, with all of their code and values that it can reach by name.

The hash goes into the cache keys of a user's method or metric. It comes from a *walk*, which starts at that
object and follows what it uses: globals, imports, closures, defaults, base classes and members. A function
counts by its syntax tree, and a library's function or class only by its name. So an edit elsewhere in the
file changes nothing, and nor does a comment, a docstring or a new name for the object.

Some values hide what they hold, such as a dataclass or a module that is passed around. The walk then has a
*gap*, and all the code of the user's module counts as well, with the modules of theirs that it imports and
the files that those read on import.

A change to what is hashed here, or to its order, makes users train their runs again.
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

from shortcut_probe.files import Fingerprints
from shortcut_probe.own_code import READ_ON_IMPORT, is_user_code, recording_imports

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# What Python itself keeps in a class. None of it changes what the class computes.
CLASS_BOOKKEEPING = {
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
EMPTY_TYPES = (type(Lock()), type(RLock()), ClassMethodDescriptorType)
PLAIN_WRAPPERS = (staticmethod, type(lru_cache(len)))  # they return just what their function returns
# Code that uses one of these finds names at run time, where the walk cannot follow.
DYNAMIC_LOOKUPS = (globals, eval, exec, __import__, import_module, sys.modules)
PICKLE_PROTOCOL = 4


def code_hash(root: Any, config_module: str) -> str:
    """Return the hash of a user's class or function. `config_module` is the module that the config names."""
    walk = _CodeWalk(getattr(root, "__module__", None) or "", config_module)
    with recording_imports():
        reached = walk.hash_value(root)
        return _hash(reached, walk.hash_whole_modules()) if walk.has_gaps else reached


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class _CodeWalk:
    """One walk from a root object. `root_module` defines it, and `config_module` may only import it."""

    def __init__(self, root_module: str, config_module: str) -> None:
        self._root_package = root_module.partition(".")[0]  # it is followed even if it is installed
        self._config_package = config_module.partition(".")[0]
        self._modules_met = {config_module}
        # Each hash is kept with its value, so that Python cannot give the value's id to another object.
        self._hashes_by_id: dict[int, tuple[Any, str]] = {}
        self.has_gaps = False  # whether the walk met something that it could not follow

    def hash_value(self, value: Any) -> str:
        """Return the hash of any Python value, with all that it reaches."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return _hash(value)
        if id(value) not in self._hashes_by_id:
            self._hashes_by_id[id(value)] = (value, "a cycle")  # what a part finds that refers back to it
            self.has_gaps |= self._hides_something(value)
            parts = self._code_parts(value)
            if parts is None:
                parts = self._data_parts(value)
            self._hashes_by_id[id(value)] = (value, _hash(*parts))
        _, digest = self._hashes_by_id[id(value)]
        return digest

    def hash_whole_modules(self) -> list[str]:
        """Hash the user's modules that were met or that those import, and the files that they read."""
        hashes = []
        waiting = list(self._modules_met)
        seen = set()
        while waiting:
            name = waiting.pop()
            if name in seen or not self._is_user_module(name):
                continue
            seen.add(name)
            module = sys.modules[name]
            waiting.append(name.rpartition(".")[0])  # its package
            file = getattr(module, "__file__", None)
            if file and file.endswith(".py"):
                tree = _tree_that_import_runs(Path(file))
                hashes.append(_hash(ast.unparse(tree)))
                imported = self._imported_modules(list(ast.walk(tree)), module.__package__)
                waiting += [other.__name__ for other in imported]
            data_files = READ_ON_IMPORT.get(module, ())
            hashes += [Fingerprints(None).of(path) for path in data_files if path.exists()]
        return sorted(hashes)

    def _code_parts(self, value: Any) -> list[Any] | None:
        """Return what the hash of a module, class or function is made from, or None for any other value.

        The parts are names, source text, and the hashes of what the value holds.
        """
        if isinstance(value, ModuleType):
            self._modules_met.add(value.__name__)
            return [] if self._is_followed(value.__name__) else [value.__name__]
        if isinstance(value, type):
            return self._class_parts(value)
        if self._is_followed_function(value):
            return self._function_parts(value)
        if callable(value) and getattr(value, "__wrapped__", None):  # a library's wrapper
            return [self.hash_value(value.__wrapped__)]
        if isinstance(value, FunctionType):  # a library's function
            return [value.__qualname__]
        if isinstance(value, classmethod):
            return [self.hash_value(value.__func__)]
        if isinstance(value, property):
            return [self.hash_value(value.fget)]
        return None

    def _data_parts(self, value: Any) -> list[Any]:
        """Return the parts of a container or an array. Any other object counts by what pickle would store."""
        if type(value) in (list, tuple):
            return [self.hash_value(item) for item in value]
        if type(value) is dict:
            return [self.hash_value(item) for item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(self.hash_value(item) for item in value)
        torch = sys.modules.get("torch")  # if nothing has imported it, the value is no tensor
        if torch and isinstance(value, torch.Tensor):
            value = value.detach().cpu().double().numpy()
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(PICKLE_PROTOCOL)
        except TypeError:  # it cannot be pickled, like an open file
            self.has_gaps |= not isinstance(value, EMPTY_TYPES)
            return [type(value).__qualname__]
        return [self.hash_value(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _class_parts(self, class_: type) -> list[Any]:
        """Return the hashes of a user's class's bases and members, or the name of a library's class."""
        if not self._is_followed(class_.__module__):
            return [class_.__qualname__]
        members = [
            (name, self.hash_value(member))
            for name, member in sorted(vars(class_).items())
            if _is_followed_member(name, member)
        ]
        return [self.hash_value(class_.__bases__), members]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        """Return the source of a user's function, and one hash of the values and defaults that it uses."""
        definitions = _definitions(function)
        nodes = [node for definition in definitions for node in ast.walk(definition)]
        used, modules = self._values_used(function, nodes)
        self.has_gaps |= self._may_use_other_names(function, nodes, used)
        self._modules_met.add(function.__globals__["__name__"])
        self._modules_met.update(module.__name__ for module in modules)
        # These modules count by the values that were taken from them, so an empty list stands for each.
        used = [[] if isinstance(value, ModuleType) and value in modules else value for value in used]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                used.append(cell.cell_contents)
        sources = [ast.unparse(definition) for definition in definitions]
        return [*sources, self.hash_value([used, function.__defaults__, function.__kwdefaults__])]

    def _values_used(
        self, function: FunctionType, nodes: list[ast.AST]
    ) -> tuple[list[Any], list[ModuleType]]:
        """Return the globals and imports that a function names, and the user's modules among them.

        From each such module, the first list also gets every value whose name occurs in the function.
        """
        names = {node.id for node in nodes if isinstance(node, ast.Name)} - {*function.__code__.co_varnames}
        used = [function.__globals__[name] for name in sorted(names & function.__globals__.keys())]
        used += self._imported_modules(nodes, function.__globals__.get("__package__"))
        attributes = names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        attributes |= {node.name for node in nodes if isinstance(node, ast.alias)}
        modules = []
        for value in used:  # the list grows during the loop, which is how a.b.c is reached
            if isinstance(value, ModuleType) and self._is_followed(value.__name__) and value not in modules:
                modules.append(value)
                members = vars(value)
                used += [members[name] for name in sorted(attributes & members.keys()) if name[:2] != "__"]
        return used, modules

    def _may_use_other_names(self, function: FunctionType, nodes: list[ast.AST], used: list[Any]) -> bool:
        """Return whether a function may reach values beyond `used`.

        It may if it looks names up at run time, or does more with a user's module than take `used` from it.
        """
        code = function.__code__
        scope = vars(builtins) | function.__globals__
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            scope.pop(name, None)  # a local variable hides the global one
        scope |= _bound_by_imports(nodes, function.__globals__.get("__package__"))
        # In `a.b`, this leads from the node of `a` to that of the whole expression.
        attribute_nodes = {id(node.value): node for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            value = _resolve_node(node, scope)
            if any(value is lookup for lookup in DYNAMIC_LOOKUPS):
                return True
            if isinstance(value, ModuleType) and self._is_user_module(value.__name__):
                attribute = attribute_nodes.get(id(node))
                if not attribute or not any(_resolve_node(attribute, scope) is item for item in used):
                    return True
        return False

    def _hides_something(self, value: Any) -> bool:
        """Return whether a value's hash leaves out anything that could change what it does."""
        if isinstance(value, ModuleType):  # it is kept in a value, so any of its names may be used
            return self._is_user_module(value.__name__)
        if inspect.ismethod(value):  # it is followed through its owner's class, unless it is wrapped
            owner = value.__self__ if isinstance(value.__self__, type) else type(value.__self__)
            return hasattr(value, "__wrapped__") or not hasattr(owner, value.__name__)
        if isinstance(value, property):  # only the getter is followed
            return bool(value.fset or value.fdel)
        if isinstance(value, type):
            if not self._is_user_module(value.__module__):
                return "<locals>" in value.__qualname__  # a library made it at run time
            left_out = {name for name, member in vars(value).items() if not _is_followed_member(name, member)}
            has_user_metaclass = self._is_user_module(type(value).__module__)
            return bool(left_out - CLASS_BOOKKEEPING) or has_user_metaclass
        if isinstance(value, FunctionType) or (callable(value) and hasattr(value, "__wrapped__")):
            return self._function_hides_something(value)
        return False

    def _function_hides_something(self, function: Any) -> bool:
        """Return whether a function, or a wrapper around one, may hold values that the walk does not see."""
        has_attributes = any(not name.startswith("__") for name in getattr(function, "__dict__", ()))
        if self._is_followed_function(function):
            return has_attributes
        if isinstance(function, PLAIN_WRAPPERS):
            return False
        inner = inspect.unwrap(function)
        if self._is_followed_function(inner):
            # A library's wrapper keeps its arguments to itself. Those of a decorator are in the source.
            is_decorated = any(getattr(node, "decorator_list", None) for node in _definitions(inner))
            return has_attributes or not is_decorated or not isinstance(function, FunctionType)
        # A library's function may have been made at run time, from values of the user's.
        is_local = "<locals>" in getattr(inner, "__qualname__", "")
        return is_local or self._is_user_module(getattr(inner, "__module__", None) or "")

    def _imported_modules(self, nodes: list[ast.AST], package: str | None) -> list[ModuleType]:
        """Import and return the user's modules that the import statements among these nodes name.

        `package` is where a relative import starts. Libraries are not imported.
        """
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        for node in nodes:
            if isinstance(node, ast.ImportFrom):
                parent = _module_imported_from(node, package)
                names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
        modules = []
        for name in names:
            with suppress(ImportError, ValueError):  # the import is optional, or the name is no module
                top = find_spec(name.partition(".")[0])
                # A folder without an __init__.py has no origin.
                if top and (top.name == self._root_package or top.origin is None or is_user_code(top.origin)):
                    modules.append(import_module(name))
        return modules

    def _is_followed(self, module_name: str) -> bool:
        """Return whether the walk looks into a module's code: it is the user's, or in the root's package."""
        module = sys.modules.get(module_name)
        file = getattr(module, "__file__", None)
        if not file:  # a package without an __init__.py is judged by a made-up file in its folder
            file = next((f"{folder}/_.py" for folder in getattr(module, "__path__", ())), None)
        package = module_name.partition(".")[0]
        return is_user_code(file) or (package == self._root_package and package != "shortcut_probe")

    def _is_user_module(self, module_name: str) -> bool:
        """Return whether a loaded module is the user's, so that a gap makes all of its code count.

        This differs from `_is_followed` where the root is a library's object, such as a `functools.partial`.
        That library is followed, but it is not the user's.
        """
        package = module_name.partition(".")[0]
        if package == self._root_package and package != self._config_package:
            return is_user_code(getattr(sys.modules.get(module_name), "__file__", None))
        return module_name in sys.modules and self._is_followed(module_name)

    def _is_followed_function(self, value: Any) -> bool:
        """Return whether a value is a function of a followed module, with a source file to read."""
        return (
            inspect.isfunction(value)
            and self._is_followed(value.__globals__.get("__name__", ""))
            and Path(value.__code__.co_filename).is_file()
        )


def _is_followed_member(name: str, member: Any) -> bool:
    """Return whether the walk follows a member of a class. Of the dunder names, it follows only callables."""
    return not name.startswith(("__", "_abc_")) or callable(member)


def _resolve_node(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    """Return the value that a name or a module's attribute stands for. Any other node stands for itself."""
    if isinstance(node, ast.Name):
        return scope.get(node.id, node)
    if isinstance(node, ast.Attribute):
        owner = _resolve_node(node.value, scope)
        if isinstance(owner, ModuleType):
            return vars(owner).get(node.attr, node)
    return node


def _module_imported_from(node: ast.ImportFrom, package: str | None) -> str:
    """Return the full name of the module in `from ... import`, where a relative name starts at `package`."""
    return resolve_name("." * node.level + (node.module or ""), package)


def _bound_by_imports(nodes: list[ast.AST], package: str | None) -> dict[str, Any]:
    """Return the names that a function's import statements bind, as far as their modules are loaded."""
    bound: dict[str, Any] = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                bound[alias.asname or name] = sys.modules.get(name)
        elif isinstance(node, ast.ImportFrom):
            parent = sys.modules.get(_module_imported_from(node, package))
            for alias in node.names:
                bound[alias.asname or alias.name] = vars(parent).get(alias.name) if parent else None
    return bound


def _tree_that_import_runs(file: Path) -> ast.Module:
    """Return a module's syntax tree, without its docstrings and without what runs only in a script."""
    tree = ast.parse(file.read_bytes())
    tree.body = [node for node in tree.body if not _is_main_block(node)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            _remove_docstring(node)
    return tree


def _is_main_block(node: ast.AST) -> bool:
    """Return whether a statement is `if __name__ == "__main__":`, with no `else`."""
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse


def _remove_docstring(node: Any) -> None:
    if ast.get_docstring(node) is not None:
        del node.body[0]


def _definitions(function: FunctionType) -> list[Definition]:
    """Return a function's syntax tree from its source file, without its name and its docstring.

    The tree is found by its first line. Lambdas that share a line cannot be told apart, so all are returned.
    """
    code = function.__code__
    tree = ast.parse(Path(code.co_filename).read_bytes())
    definitions = []
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first_line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if first_line == code.co_firstlineno:
                definitions.append(node)
                if not isinstance(node, ast.Lambda):
                    node.name = "_"
                    _remove_docstring(node)
    return definitions
