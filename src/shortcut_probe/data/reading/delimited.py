"""CSV and TSV: finding the separator and the quoting under which every row has the same fields."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from shortcut_probe.data.reading.options import MAX_BYTES, require_size
from shortcut_probe.errors import UserError

SEPARATORS = "\t;|,"  # on a tie the earlier one wins, since prose is full of commas
QUOTINGS: dict[str, dict[str, Any]] = {
    "doubled": {"strict": True, "skipinitialspace": True},
    "none": {"quoting": csv.QUOTE_NONE},
    "backslash": {"strict": True, "skipinitialspace": True, "escapechar": "\\", "doublequote": False},
}
SAMPLE_ROWS = 500


@dataclass(frozen=True)
class _Reading:
    quoting: str
    rows: int
    ragged: int
    fault: str | None


def read_delimited(data: bytes, notes: list[str]) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_BYTES)
    declared = re.match(rb'"?sep=(.)"?\n', data)  # Excel's
    data = data[declared.end() :] if declared else data
    separators = declared[1].decode() if declared else SEPARATORS
    shapes = {
        separator: max(_shape(data, separator, quoting) for quoting in QUOTINGS) for separator in separators
    }
    separator = max(shapes, key=lambda separator: shapes[separator][0])
    if not shapes[separator][0]:
        raise UserError(
            "it has one column, or none. It needs a text and a label, apart by a comma, semicolon, tab or |."
        )
    quotings = QUOTINGS if b'"' in data else ["doubled"]
    readings = [_survey(data, separator, quoting, shapes[separator][1]) for quoting in quotings]
    usable = [reading for reading in readings if not reading.fault]
    if not usable:
        raise UserError(str(readings[0].fault))
    # Two stray quotes can swallow the rows between them and still leave a tidy table, so more rows is better.
    best = min(usable, key=lambda reading: (reading.ragged, -reading.rows))
    if best.quoting == "none":
        if readings[0].fault and best.ragged:
            raise UserError(readings[0].fault)
        notes.append("Its quotes do not enclose fields, so they were read as part of the text.")
    if best.ragged:
        notes.append(
            f"{best.ragged:,} lines have fewer fields than the rest. Look for line breaks in texts without "
            "quotes."
        )
    return _reader(data, separator, best.quoting)


def _reader(data: bytes, separator: str, quoting: str) -> Any:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")
    return csv.reader(lines, delimiter=separator, **QUOTINGS[quoting])


def _shape(data: bytes, separator: str, quoting: str) -> tuple[float, int]:
    """The share of the first rows that have the usual number of fields, and that number."""
    widths: list[int] = []
    try:
        widths += (
            len(row) for row in islice(_reader(data, separator, quoting), SAMPLE_ROWS) if "".join(row).strip()
        )
    except csv.Error:
        return 0, 0
    common = Counter(width for width in widths if width > 1).most_common(1)
    return (common[0][1] / len(widths), common[0][0]) if common else (0, 0)


def _survey(data: bytes, separator: str, quoting: str, width: int) -> _Reading:
    reader, rows, ragged, line = _reader(data, separator, quoting), 0, 0, 0
    try:
        for row in reader:
            if len(row) == width:
                rows += 1
            elif rows and len(row) > width and "".join(row[width:]).strip():
                fault = (
                    f"line {line + 1:,} has {len(row)} fields, where the others have {width}. "
                    f"Put quotes around texts that hold {separator!r}."
                )
                return _Reading(quoting, rows, ragged, fault)
            elif rows and len(row) < width and "".join(row).strip():
                ragged += 1
            line = reader.line_num
    except csv.Error:
        fault = (
            f"a quote that opens on line {line + 1:,} is not closed properly. Write a quote inside a text "
            "as two."
        )
        return _Reading(quoting, rows, ragged, fault)
    require_size(rows=rows)
    return _Reading(quoting, rows, ragged, None)
