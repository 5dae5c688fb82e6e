"""Load a user's own code, which a config or a flag names as module:name, and explain its errors.

This module also watches which files that code opens. A result depends on those files as much as on the code,
so a study's cache keys must cover them.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import invalidate_caches
from pathlib import Path
from pkgutil import resolve_name
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from shortcut_probe.errors import UserError, first_line

SYSTEM_FOLDERS = (Path("/proc"), Path("/sys"), Path("/etc"), Path("/usr/share"))
# The user's data files that each module read while it was imported. `recording_imports` fills this in.
READ_ON_IMPORT: WeakKeyDictionary[ModuleType, set[Path]] = WeakKeyDictionary()

# A listener gets a file that is being opened, whether that is only to read it, and the frame that opens it.
Listener = Callable[[Path, bool, FrameType], None]
_listeners: list[Listener] = []


def load_user_object(name: str) -> Any:
    """Import and return the object that module:name stands for.

    The current folder is searched first, as it is in a job of the workflow. It also stays on `sys.path`
    afterwards, at the end if it was not there before, for imports that the user's code makes later.
    """
    if "" not in sys.path:
        sys.path.append("")
    sys.path.insert(0, "")
    invalidate_caches()
    try:
        with explain_user_failures(f"{name} cannot be loaded"), recording_imports():
            try:
                return resolve_name(name)
            except ModuleNotFoundError as error:
                raise UserError(
                    f"the module of {name} was not found, or one that it imports ({error.name}). Put it in "
                    "the current folder, or install it."
                ) from error
    finally:
        sys.path.remove("")


@contextmanager
def explain_user_failures(fault: str = "it failed", fix: str = "Correct it.") -> Iterator[None]:
    """Turn an exception into a `UserError` that names the last line of the user's code that it passed.

    The message starts with `fault` and ends with `fix`.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        place = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if is_user_code(frame.filename):
                place = f" in {Path(frame.filename).name}, line {frame.lineno}"
        raise UserError(f"{fault}{place} ({type(error).__name__}: {first_line(error)}). {fix}") from error


def is_user_code(file: str | None) -> bool:
    """Return whether a file is Python code of the user's. A built-in module has None as its file."""
    path = Path(file or "").resolve()
    return path.suffix == ".py" and is_user_path(path)


def is_user_path(path: Path) -> bool:
    """Return whether a resolved path is outside Python, installed packages, the system and this package."""
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return False
    this_package = Path(__file__).resolve().parent
    standard_library = Path(traceback.__file__).resolve().parent
    return not any(map(path.is_relative_to, (this_package, standard_library, *SYSTEM_FOLDERS)))


@contextmanager
def watching_files(listener: Listener) -> Iterator[None]:
    """Call the listener for each file that Python opens within this block."""
    _add_open_hook()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@cache
def _add_open_hook() -> None:
    """Have Python tell the listeners of each `open`. This runs once, since a hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not _listeners:
            return
        file, _, flags = arguments
        if isinstance(file, int):  # a file descriptor has no path
            return
        is_read = not flags & (os.O_WRONLY | os.O_CREAT)
        for listener in _listeners:
            listener(Path(os.fsdecode(file)), is_read, sys._getframe(1))

    sys.addaudithook(hook)


@contextmanager
def recording_imports() -> Iterator[None]:
    """Note in READ_ON_IMPORT which of the user's data files each module reads while it is imported.

    A file that was written earlier in the block is not an input, and is left out.
    """
    written = set()

    def record(file: Path, is_read: bool, opener: FrameType) -> None:
        if file.suffix in (".py", ".pyc"):
            return
        path = file.resolve()
        if not is_user_path(path):
            return
        if not is_read:
            written.add(path)
        elif path.is_file() and path not in written:
            module = _module_being_imported(opener)
            if module:
                READ_ON_IMPORT.setdefault(module, set()).add(path)

    with watching_files(record):
        yield


def _module_being_imported(frame: FrameType | None) -> ModuleType | None:
    """Return the nearest module whose top-level code led to this frame, or None if there is none."""
    while frame:
        if frame.f_code.co_name == "<module>":
            return sys.modules.get(frame.f_globals.get("__name__", ""))
        frame = frame.f_back
    return None
