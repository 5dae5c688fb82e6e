"""The one exception that reaches users as a message instead of a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(ValueError):
    """A problem that the user can fix. The message names the file or key, the cause and the fix."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Name the file or key at the start of any message that is raised within."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, and lists them all."""
    names = sorted(choices)
    nearest = get_close_matches(word.lower(), [name.lower() for name in names], n=1)
    guess = next((f"Did you mean '{name}'? " for name in names if [name.lower()] == nearest), "")
    return f"{guess}Choose from: {', '.join(names)}."


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
