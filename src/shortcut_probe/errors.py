"""The one exception that reaches users as a message instead of a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

MAX_CHARACTERS, MAX_LINES = 1400, 12  # of a message: less than a screen
# Each library that writes has an exception of its own, but all quote the system's words, or SQLite's.
NO_SPACE = re.compile("no space left|disk quota exceeded|file too large|disk is full", re.IGNORECASE)


class UserError(ValueError):
    """A problem that the user can fix. The message names the file or key, the cause and the fix."""

    def __init__(self, message: str) -> None:
        if len(lines := message.splitlines()) > MAX_LINES:
            message = "\n".join(
                [*lines[: MAX_LINES - 1], f"... and {len(lines) - MAX_LINES + 1:,} more lines."]
            )
        super().__init__(shortened(message, MAX_CHARACTERS))


def shortened(text: str, limit: int = 60) -> str:
    """Without its middle, since a message ends with the fix."""
    return text if len(text) <= limit else f"{text[: limit // 2 - 3]} ... {text[2 - limit // 2 :]}"


def counted(count: float, one: str, many: str | None = None) -> str:
    return f"1 {one}" if count == 1 else f"{count:,} {many or one + 's'}"


def listed(values: Iterable[object], most: int = 12) -> str:
    names = list(values)
    shown = ", ".join(shortened(" ".join(str(name).split())) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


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
    return f"{guess}Choose from: {listed(names, 40)}."


def lack_of_space(error: BaseException | None) -> str | None:
    """Return the words that report a full disk, in this error or in one that led to it."""
    if error is None:
        return None
    found = NO_SPACE.search(str(error))
    return found[0].lower() if found else lack_of_space(error.__context__)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
