"""What a user can say about a file, and the limits on its size."""

from collections.abc import Sequence
from dataclasses import dataclass

from shortcut_probe.errors import UserError

MAX_BYTES = 1_000_000_000  # once unpacked
MAX_ROWS = 10_000_000
MAX_COLUMNS = 5000
MAX_CELLS = 100_000_000
MAX_CLASSES = 1000


@dataclass(frozen=True)
class ReadOptions:
    """Each is needed only where the file is ambiguous."""

    text: Sequence[str] = ()
    label: str | None = None
    no_label: Sequence[str] | None = None  # the values that mean "no gold label"
    encoding: str | None = None
    part: str | None = (
        None  # a sheet, a JSON key, a subfolder, a file in a zip, or a data set's [config/]split
    )
    target: str | None = None  # one label, to set against its absence
    threshold: float | None = None  # from which a score is the class 1
    classes: Sequence[str] = ()  # values that are known to be classes, even if they look like "no label"


def require_size(size: int = 0, rows: int = 0, columns: int = 0) -> None:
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
