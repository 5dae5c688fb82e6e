"""A user's own code, which a config or a flag names as module:name."""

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
# A listener gets a file that is being opened, whether that is only to read it, and the frame that opens it.
Listener = Callable[[Path, bool, FrameType], None]
_listeners: list[Listener] = []
READ_ON_IMPORT: WeakKeyDictionary[ModuleType, set[Path]] = WeakKeyDictionary()


def own_object(name: str) -> Any:
    """Its module may lie in the current folder, which comes first, as it does for a job."""
    sys.path[:] = ["", *sys.path, *([] if "" in sys.path else [""])]
    invalidate_caches()
    try:
        with blaming(f"{name} cannot be loaded"), recording_imports():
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
def blaming(fault: str = "it failed", fix: str = "Correct it.") -> Iterator[None]:
    """Turns an exception into a message, with the last line of the user's files that it passed."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_own_file(frame.filename)]
        place = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
        raise UserError(f"{fault}{place} ({type(error).__name__}: {first_line(error)}). {fix}") from error


def is_own_file(file: str | None) -> bool:
    """Whether it is Python code of the user's."""
    path = Path(file or "").resolve()
    return path.suffix == ".py" and is_own_path(path)


def is_own_path(path: Path) -> bool:
    """Whether a resolved path is neither Python's, nor an installed package's, nor the system's, nor ours."""
    others = (Path(__file__).resolve().parent, Path(traceback.__file__).resolve().parent, *SYSTEM_FOLDERS)
    is_installed = {"site-packages", "dist-packages"} & {*path.parts}
    return not is_installed and not any(map(path.is_relative_to, others))


@contextmanager
def watching_files(listener: Listener) -> Iterator[None]:
    """Call the listener for each file that Python opens within this block."""
    _add_audit_hook()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@cache
def _add_audit_hook() -> None:
    """Add it only once, since Python cannot remove one."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _listeners and not isinstance(arguments[0], int):
            file, _, flags = arguments
            is_read = not flags & (os.O_WRONLY | os.O_CREAT)
            for listener in _listeners:
                listener(Path(os.fsdecode(file)), is_read, sys._getframe(1))

    sys.addaudithook(hook)


@contextmanager
def recording_imports() -> Iterator[None]:
    """Note in READ_ON_IMPORT which data files each module reads while it is imported."""
    written = set()

    def record(file: Path, is_read: bool, opener: FrameType) -> None:
        if file.suffix in (".py", ".pyc") or not is_own_path(file.resolve()):
            return
        if not is_read:
            written.add(file.resolve())
        elif file.is_file() and file.resolve() not in written:
            frame: FrameType | None = opener
            while frame and frame.f_code.co_name != "<module>":
                frame = frame.f_back
            if frame and (module := sys.modules.get(frame.f_globals.get("__name__", ""))):
                READ_ON_IMPORT.setdefault(module, set()).add(file.resolve())

    with watching_files(record):
        yield
