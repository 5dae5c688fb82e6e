"""What a user can say about how to read a file, and the limits on a file's size."""

from collections.abc import Sequence
from dataclasses import dataclass

from shortcut_probe.errors import UserError

MAX_BYTES = 1_000_000_000  # once unpacked
MAX_ROWS = 10_000_000
MAX_COLUMNS = 5000
MAX_CELLS = 100_000_000
MAX_CLASSES = 1000
MAX_LABEL_SPELLINGS = 4 * MAX_CLASSES  # different cells of a label column, before spellings are merged


@dataclass(frozen=True)
class ReadOptions:
    """The user's answers about a file. Each is needed only where the file is ambiguous."""

    text: Sequence[str] = ()  # the column of the text, or the two columns of a pair
    label: str | None = None  # the column of the label, or several yes-or-no columns joined by commas
    no_label: Sequence[str] | None = None  # the values that mean "no gold label"; None for the usual ones
    encoding: str | None = None
    fallback_encoding: str | None = None  # used in place of a guess, if the file is not Unicode or ASCII
    # A sheet, a JSON key, a subfolder, a file in a zip, or a data set's [config/]split.
    part: str | None = None
    target: str | None = None  # one label, whose presence and absence become the two classes
    threshold: float | None = None  # a score of this or more is the class 1, and a lower one is 0
    classes: Sequence[str] = ()  # values that are known to be classes, even if they look like "no label"


def require_size(size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a file that is over a limit. A reader passes what it knows so far; `size` is in bytes."""
    if columns > MAX_COLUMNS:
        raise UserError(
            f"it has more than {MAX_COLUMNS:,} columns. Keep only the texts, the label and a few more."
        )
    if rows * columns > MAX_CELLS:
        raise UserError(
            f"it has more than {MAX_CELLS:,} cells. Keep fewer columns, or a random sample of rows."
        )
    if size > MAX_BYTES or rows > MAX_ROWS:
        raise UserError(
            f"it holds more than {MAX_BYTES / 1e9:g} GB or {MAX_ROWS:,} rows. Use a random sample of it."
        )
