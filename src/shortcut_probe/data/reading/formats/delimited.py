"""CSV and TSV: finding the separator and the quoting under which every row has the same fields."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np

from shortcut_probe.data.reading.grid import without_padding
from shortcut_probe.data.reading.options import MAX_BYTES, MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, require_size
from shortcut_probe.errors import UserError

SEPARATORS = "\t;|,"  # on a tie the earlier one wins, since prose is full of commas
QUOTINGS: dict[str, dict[str, Any]] = {
    "doubled": {"strict": True, "skipinitialspace": True},
    "none": {"quoting": csv.QUOTE_NONE},
    "backslash": {"strict": True, "skipinitialspace": True, "escapechar": "\\", "doublequote": False},
}
SAMPLE_ROWS, SAMPLE_BYTES = 500, 2_000_000


@dataclass(frozen=True)
class _Parse:
    quoting: str
    rows: int
    ragged: int
    fault: str | None
    first_ragged: int = 0


def read_delimited(data: bytes, notes: list[str]) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_BYTES)
    declared = re.match(rb'"?sep=(.)"?\n', data)  # Excel's
    data = data[declared.end() :] if declared else data
    separators = declared[1].decode() if declared else SEPARATORS
    shapes = {
        separator: max((_shape(data, separator, quoting) for quoting in QUOTINGS), key=itemgetter(0))
        for separator in separators
    }
    separator = max(shapes, key=lambda separator: shapes[separator][0])
    if not shapes[separator][0]:
        raise UserError(
            "it has one column, or none. It needs a text and a label, apart by a comma, semicolon, tab or |."
        )
    first_rows = islice(_reader(data, separator, "none"), 3 if shapes[separator][1] > MAX_COLUMNS else 0)
    require_size(columns=max((len(without_padding(row)) for row in first_rows), default=0))
    require_size(rows=_lines_outside_quotes(data))
    quotings = QUOTINGS if b'"' in data else ["doubled"]
    parses = [_survey(data, separator, quoting, shapes[separator][1]) for quoting in quotings]
    usable = [parse for parse in parses if not parse.fault]
    if not usable:
        raise UserError(str(parses[0].fault))
    best = min(usable, key=lambda parse: parse.ragged)
    # Two stray quotes can swallow the rows between them and still leave a tidy table. Those are real rows if
    # they have labels.
    for literal in (
        r for r in usable if r.quoting == "none" and r.ragged == best.ragged and r.rows > best.rows
    ):
        if _label_lines(data, separator, "none") > _label_lines(data, separator, best.quoting):
            best = literal
    if best.quoting == "none":
        if parses[0].fault and best.ragged:
            raise UserError(parses[0].fault)
        notes.append("Its quotes do not enclose fields, so they were read as part of the text.")
    if best.ragged:
        notes.append(
            f"{best.ragged:,} lines have fewer fields than the rest, the first being line "
            f"{best.first_ragged:,}. Look for line breaks in texts without quotes."
        )
    return _reader(data, separator, best.quoting)


def _lines_outside_quotes(data: bytes) -> int:
    """Or 0, where the file is clearly within the limit. Parsing ten million rows would take too long."""
    if data.count(b"\n") <= MAX_ROWS:
        return 0
    lines, is_inside = 0, False
    for start in range(0, len(data), SAMPLE_BYTES):
        codes = np.frombuffer(data[start : start + SAMPLE_BYTES], np.uint8)
        inside = np.logical_xor.accumulate(codes == ord('"')) ^ is_inside
        lines += int(np.sum((codes[1:] == ord("\n")) & (codes[:-1] != ord("\n")) & ~inside[1:]))
        is_inside = inside[-1]
    return lines


def _reader(data: bytes, separator: str, quoting: str) -> Any:
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")
    return csv.reader(lines, delimiter=separator, **QUOTINGS[quoting])


def _label_lines(data: bytes, separator: str, quoting: str) -> int:
    """The most rows that, in one column, have a value which recurs there."""
    columns: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for row in _reader(data, separator, quoting):
        for index, cell in enumerate(row):
            if cell and len(columns[index]) <= 4 * MAX_CLASSES:
                columns[index][cell] += 1
    return max(sum(count for count in counts.values() if count > 1) for counts in columns.values())


def _shape(data: bytes, separator: str, quoting: str) -> tuple[float, int]:
    """The share of the first rows that have the usual number of fields, and that number."""
    widths: list[int] = []
    try:
        for row in islice(_reader(data, separator, quoting), SAMPLE_ROWS):
            widths += [len(row)] if "".join(row).strip() else []
            if sum(widths) > SAMPLE_BYTES / 10:
                break
    except csv.Error:
        return 0, 0
    common = Counter(width for width in widths if width > 1).most_common(1)
    return (common[0][1] / len(widths), common[0][0]) if common else (0, 0)


def _too_wide(line: int, fields: int, width: int, separator: str) -> str:
    cause = f"line {line:,} has {fields} fields, where the others have {width}."
    if separator == "\t":  # texts seldom hold a tab
        return (
            f"{cause} So it has extra columns, and no name can be trusted to fit them. Give every row the "
            "same columns as the header."
        )
    return f"{cause} Put quotes around texts that hold {separator!r}."


def _survey(data: bytes, separator: str, quoting: str, width: int) -> _Parse:
    first_ragged = 0
    reader, rows, ragged, line = _reader(data, separator, quoting), 0, 0, 0
    try:
        for row in reader:
            if len(row) == width:
                rows += 1
            elif rows and len(row) > width and "".join(row[width:]).strip():
                return _Parse(quoting, rows, ragged, _too_wide(line + 1, len(row), width, separator))
            elif rows and len(row) < width and "".join(row).strip():
                ragged, first_ragged = ragged + 1, first_ragged or line + 1
            line = reader.line_num
    except csv.Error:
        fault = (
            f"a quote that opens on line {line + 1:,} is not closed properly. Write a quote inside a text "
            "as two."
        )
        return _Parse(quoting, rows, ragged, fault)
    require_size(rows=rows)
    return _Parse(quoting, rows, ragged, None, first_ragged)
