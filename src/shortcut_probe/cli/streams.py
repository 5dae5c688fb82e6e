"""Standard streams whose reader may leave early, as `head` does. The work goes on to its exit code."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any


class _Forgiving:
    def __init__(self, stream: Any, forgiven: type[OSError]) -> None:
        self._stream, self._forgiven = stream or io.StringIO(), forgiven

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, action: Callable[..., Any], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            with suppress(io.UnsupportedOperation):  # or Python's last flush would fail, and exit with 120
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if not isinstance(error, self._forgiven):
                raise


@contextmanager
def forgiving_streams() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a text's characters
    with (
        redirect_stdout(_Forgiving(sys.stdout, BrokenPipeError)),
        redirect_stderr(_Forgiving(sys.stderr, OSError)),
    ):
        yield
