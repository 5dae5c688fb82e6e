"""Refuse a user's method or metric that reads a file which its cache key does not cover.

If such a file were edited, the cache would go on serving results from its old content. A key covers the files
that a method's settings name, and those that the user's modules read when they are imported.
"""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.own_code import is_user_code, is_user_path, watching_files

# polars, pyarrow and safetensors open files in compiled code, so Python sees only a call with such a name.
READER_PREFIXES = ("read_", "scan_", "load_")
WRITER_PREFIXES = ("write_", "sink_", "save_")


def named_files(options: Mapping[str, Any]) -> list[Path]:
    """Return the files that a method's settings name. They count in its key by their content."""
    return [Path(value) for value in options.values() if isinstance(value, str) and os.path.isfile(value)]  # noqa: PTH113


class FileGuard:
    """Watches calls of the user's code, which may read only the files of its settings and what it wrote.

    A file is read by that code if the code opens it, or gives it or its folder to a library that does.
    A file that a library chooses by itself, such as its cache, is the library's business.
    """

    def __init__(self, code: str, options: Mapping[str, Any]) -> None:
        self._code = code  # as module:name
        self._package = code.partition(":")[0].partition(".")[0]
        self._is_user_code = cache(is_user_code)
        self._allowed = {file.resolve() for file in named_files(options)}  # files and folders
        # The string and path arguments of each unfinished call from the user's code into a library.
        self._library_calls: dict[FrameType, list[str | Path]] = {}
        self._refused: list[Path] = []

    def call(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """Call the function and return its result, or raise a `UserError` if it read a file it may not.

        Two hooks watch the call. One sees each file that Python opens, and the other, which is set as the
        profiler, sees each function call.
        """
        earlier = sys.getprofile()
        with watching_files(self._on_open):
            sys.setprofile(self._on_call_or_return)
            try:
                result = function(*arguments, **named)
            finally:
                sys.setprofile(earlier if callable(earlier) else None)  # cProfile's cannot be set again
        if self._refused:
            raise UserError(
                f"{self._code} reads {self._refused[0]} while it runs, so an edit to that file would leave "
                "stale results in the cache. Read or import it at the top of your module, or give its path "
                "as a method's setting."
            )
        return result

    def create_method(self, method_class: type, run: Any, /, **options: Any) -> Any:
        """Create a user's training method, whose hooks are watched whenever the training loop calls them."""
        from shortcut_probe.training.method import Method  # imports torch

        self._allowed.add(run.work.resolve())  # a resumed run may read what it left there
        method = self.call(method_class, run, **options)
        for name, hook in inspect.getmembers(Method, inspect.isfunction):
            if not name.startswith("_") and getattr(method_class, name) is not hook:
                setattr(method, name, partial(self.call, getattr(method, name)))
        return method

    def _on_call_or_return(self, frame: FrameType, event: str, _: Any) -> None:
        """Track the calls into libraries, late imports, and the files that compiled code reads or writes."""
        name = frame.f_code.co_name
        if event == "call":
            if frame.f_back and self._is_user_frame(frame.f_back) and not self._is_user_frame(frame):
                self._library_calls[frame] = _text_arguments(frame)
            if name == "<module>" and self._is_imported_by_name(frame):
                self._refused.append(Path(frame.f_code.co_filename))
            elif name.startswith(READER_PREFIXES):
                for path in _existing_paths(_text_arguments(frame)):
                    self._on_open(path, is_read=True, frame=frame)
        elif event == "return":
            self._library_calls.pop(frame, None)
            if name.startswith(WRITER_PREFIXES):
                paths = _existing_paths(_text_arguments(frame))
                self._allowed.update(path for path in paths if path.is_file())

    def _is_imported_by_name(self, frame: FrameType) -> bool:
        """Return whether a frame runs a user's module whose name their code gave to, say, `import_module`.

        The modules that the key covers were loaded when it was checked, so this one is not among them.
        """
        return self._is_user_frame(frame) and frame.f_globals.get("__name__") in self._current_arguments()

    def _on_open(self, file: Path, is_read: bool, frame: FrameType) -> None:
        """Allow a file that is being written. Refuse one that the user's code reads without being allowed."""
        path = file.resolve()
        if not is_user_path(path) or path.is_dir():
            return
        if not is_read:
            self._allowed.add(path)
        elif path.is_file() and not _is_within(path, self._allowed) and self._is_chosen_by_user(path, frame):
            self._refused.append(file)

    def _is_chosen_by_user(self, path: Path, frame: FrameType) -> bool:
        """Return whether the user's code opens this file itself, or gave it or its folder to a library."""
        return self._is_user_frame(frame) or _is_within(path, _existing_paths(self._current_arguments()))

    def _current_arguments(self) -> list[str | Path]:
        """Return what the user's code gave to the innermost library call that is now running."""
        return next(reversed(self._library_calls.values()), [])

    def _is_user_frame(self, frame: FrameType) -> bool:
        """Return whether a frame runs the user's code. Their package counts even if it is installed."""
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return package == self._package or self._is_user_code(frame.f_code.co_filename)


def _text_arguments(frame: FrameType) -> list[str | Path]:
    """Return a call's strings and paths, with the first of each list, which may be a list of files."""
    arguments = inspect.getargvalues(frame)
    values = [arguments.locals.get(name) for name in arguments.args]
    for name in filter(None, (arguments.varargs, arguments.keywords)):  # *args and **kwargs
        extra = arguments.locals.get(name)
        if isinstance(extra, tuple | dict):  # a generator that resumes may have changed it
            values += extra.values() if isinstance(extra, dict) else extra
    values += [value[0] for value in values if type(value) in (list, tuple) and value]
    return [value for value in values if isinstance(value, str | Path)]


def _existing_paths(names: list[str | Path]) -> list[Path]:
    """Resolve the names that are paths. Unlike `Path.exists`, `os.path.exists` accepts any long text."""
    return [Path(name).resolve() for name in names if os.path.exists(name)]  # noqa: PTH110


def _is_within(path: Path, places: Iterable[Path]) -> bool:
    """Return whether a path is one of these files, or lies in one of these folders."""
    return any(path.is_relative_to(place) for place in places)
