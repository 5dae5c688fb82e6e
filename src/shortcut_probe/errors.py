"""`UserError`, which reaches users as a message instead of a traceback, and helpers for writing messages.

A message puts the name of an option for reading a file in backticks, such as `no_label`. The command line
shows that as a flag, while Python and a study's config take it as it is.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# These limits keep a message shorter than a screen.
MAX_CHARACTERS = 1400
MAX_LINES = 12
# Each library has its own exception for a failed write, but all quote the system's words, or SQLite's.
NO_SPACE = re.compile("no space left|disk quota exceeded|file too large|disk is full", re.IGNORECASE)


class UserError(ValueError):
    """A problem that the user can fix. The message names the file or key, the cause and the fix."""

    def __init__(self, message: str) -> None:
        lines = message.splitlines()
        if len(lines) > MAX_LINES:
            kept = lines[: MAX_LINES - 1]
            message = "\n".join([*kept, f"... and {len(lines) - len(kept):,} more lines."])
        super().__init__(shortened(message, MAX_CHARACTERS))


@contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Put the name of a file or key at the start of any `UserError` that is raised in the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}: {error}") from None


def shortened(text: str, limit: int = 60) -> str:
    """Cut a text to `limit` characters. The middle is left out, since a message ends with the fix."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[: half - 3]} ... {text[2 - half :]}"


def counted(count: float, one: str, many: str | None = None) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows". `many` is an irregular plural."""
    if count == 1:
        return f"1 {one}"
    return f"{count:,} {many or one + 's'}"


def listed(values: Iterable[object], most: int = 12) -> str:
    """Join the first `most` values with commas, each shortened to part of a line, and count the others."""
    items = list(values)
    one_line_each = [" ".join(str(item).split()) for item in items[:most]]
    shown = ", ".join(map(shortened, one_line_each))
    if len(items) > most:
        return f"{shown} and {len(items) - most:,} more"
    return shown


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return sentences that offer the choice nearest to a mistyped word, if any is near, and list all."""
    names = sorted(choices)
    choose = f"Choose from: {listed(names, 40)}."
    lower_case = [name.lower() for name in names]
    nearest = get_close_matches(word.lower(), lower_case, n=1)
    if not nearest:
        return choose
    return f"Did you mean '{names[lower_case.index(nearest[0])]}'? {choose}"


def full_disk_reason(error: BaseException | None) -> str | None:
    """Return the words that report a full disk in this error or in one that led to it, or else None."""
    while error is not None:
        match = NO_SPACE.search(str(error))
        if match:
            return match[0].lower()
        error = error.__context__
    return None


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error without its full stop, to be quoted in a message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
