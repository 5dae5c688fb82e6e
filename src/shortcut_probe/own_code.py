"""A user's own code, which a config or a flag names as module:name."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.errors import UserError, first_line


def own_object(name: str) -> Any:
    """Its module may lie in the current folder, which comes first, as it does for a job."""
    sys.path[:] = ["", *sys.path, *([] if "" in sys.path else [""])]
    invalidate_caches()
    try:
        with blaming(f"{name} cannot be loaded"):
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
    """Whether it is neither Python's, nor an installed package's, nor ours."""
    path = Path(file or "").resolve()
    others = (Path(__file__).resolve().parent, Path(traceback.__file__).resolve().parent)
    is_installed = {"site-packages", "dist-packages"} & {*path.parts}
    return path.suffix == ".py" and not is_installed and not any(map(path.is_relative_to, others))
