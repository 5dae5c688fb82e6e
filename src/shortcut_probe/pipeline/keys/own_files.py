"""Refusing a user's method or metric that reads a file which its cache key does not cover."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.own_code import is_own_file, is_own_path, watching_files

# polars, pyarrow and safetensors open files in compiled code, so Python sees only a call with such a name.
READERS = ("read_", "scan_", "load_")
WRITERS = ("write_", "sink_", "save_")


def named_files(options: Mapping[str, Any]) -> list[Path]:
    """Return the files that a method's settings name. They count in its key by their content."""
    return [Path(value) for value in options.values() if isinstance(value, str) and os.path.isfile(value)]  # noqa: PTH113


class FileGuard:
    """Watches calls of the user's code, which may read only the files of its settings and what it wrote.

    A file is read by that code if the code opens it, or gives it or its folder to a library that does.
    A file that a library chooses by itself, such as its cache, is the library's business.
    """

    def __init__(self, code: str, options: Mapping[str, Any]) -> None:
        self._code = code
        self._package = code.partition(":")[0].partition(".")[0]
        self._is_own_file = cache(is_own_file)
        self._allowed = {file.resolve() for file in named_files(options)}
        self._given: dict[FrameType, list[str | Path]] = {}  # to each call that the user's code is making
        self._refused: list[Path] = []

    def call(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        earlier = sys.getprofile()
        with watching_files(self._on_open):
            sys.setprofile(self._on_event)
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

    def method(self, kind: type, run: Any, /, **options: Any) -> Any:
        """Make a user's method, whose hooks are watched whenever the training loop calls them."""
        from shortcut_probe.training.method import Method  # brings torch in

        self._allowed.add(run.work.resolve())  # a resumed run may read what it left there
        method = self.call(kind, run, **options)
        for name, hook in inspect.getmembers(Method, inspect.isfunction):
            if not name.startswith("_") and getattr(kind, name) is not hook:
                setattr(method, name, partial(self.call, getattr(method, name)))
        return method

    def _on_event(self, frame: FrameType, event: str, _: Any) -> None:
        name = frame.f_code.co_name
        if event == "call":
            if frame.f_back and self._is_users(frame.f_back) and not self._is_users(frame):
                self._given[frame] = _text_arguments(frame)
            if (
                name == "<module>"
                and self._is_users(frame)
                and frame.f_globals.get("__name__") in self._latest()
            ):
                self._refused.append(Path(frame.f_code.co_filename))  # the key's modules are loaded already
            elif name.startswith(READERS):
                for path in _existing(_text_arguments(frame)):
                    self._on_open(path, True, frame)
        elif event == "return":
            self._given.pop(frame, None)
            if name.startswith(WRITERS):
                self._allowed.update(filter(Path.is_file, _existing(_text_arguments(frame))))

    def _on_open(self, file: Path, is_read: bool, frame: FrameType) -> None:
        path = file.resolve()
        if not is_own_path(path) or path.is_dir():
            return
        if not is_read:
            self._allowed.add(path)
        elif path.is_file() and not any(map(path.is_relative_to, self._allowed)) and self._asked(path, frame):
            self._refused.append(file)

    def _asked(self, path: Path, frame: FrameType) -> bool:
        """Whether the user's code chose the file that this frame opens."""
        return self._is_users(frame) or any(map(path.is_relative_to, _existing(self._latest())))

    def _latest(self) -> list[str | Path]:
        """Return what the user's code gave to the library call that is now running."""
        return next(reversed(self._given.values()), [])

    def _is_users(self, frame: FrameType) -> bool:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return package == self._package or self._is_own_file(frame.f_code.co_filename)


def _text_arguments(frame: FrameType) -> list[str | Path]:
    """Return a call's strings and paths, with the first of each list, which may be a list of files."""
    names = inspect.getargvalues(frame)
    values = [names.locals.get(name) for name in names.args]
    for name in filter(None, (names.varargs, names.keywords)):
        extra = names.locals.get(name)
        if isinstance(extra, tuple | dict):  # a generator that resumes may have changed it
            values += extra.values() if isinstance(extra, dict) else extra
    values += [value[0] for value in values if type(value) in (list, tuple) and value]
    return [value for value in values if isinstance(value, str | Path)]


def _existing(names: list[str | Path]) -> list[Path]:
    return [Path(name).resolve() for name in names if os.path.exists(name)]  # noqa: PTH110
