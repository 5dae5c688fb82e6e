"""CSV and TSV. A quoting has to fit every row, since one stray quote anywhere can rule it out."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shortcut_probe.data.reading.formats.separators import find_separator
from shortcut_probe.data.reading.grid import without_padding
from shortcut_probe.data.reading.options import MAX_BYTES, MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, require_size
from shortcut_probe.errors import UserError

QUOTINGS: dict[str, dict[str, Any]] = {
    "doubled": {"strict": True, "skipinitialspace": True},
    "none": {"quoting": csv.QUOTE_NONE},
    "backslash": {"strict": True, "skipinitialspace": True, "escapechar": "\\", "doublequote": False},
}
CHUNK_BYTES = 2_000_000


class _Parse(NamedTuple):
    quoting: str
    fault: str
    rows: int = 0
    ragged: int = 0
    first_ragged: int = 0


def read_delimited(data: bytes, notes: list[str]) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_BYTES)
    require_size(rows=_lines_outside_quotes(data))
    declared = re.match(rb'"?sep=(.)"?\n', data)  # Excel's
    data = data[declared.end() :] if declared else data
    separator, width = find_separator(data, declared[1].decode() if declared else "\t;|,")
    first_rows = islice(_reader(data, separator, "none"), 3 if width > MAX_COLUMNS else 0)
    require_size(columns=max((len(without_padding(row)) for row in first_rows), default=0))
    parses = [_survey(data, separator, "doubled", width)]
    others = ["none", "backslash"] if parses[0].fault or parses[0].ragged else ["none"]
    parses += [_survey(data, separator, quoting, width) for quoting in others if b'"' in data]
    best = min(parses, key=lambda parse: (bool(parse.fault), parse.ragged))
    # Two stray quotes can swallow the rows between them and still leave a tidy table. Those are real rows if
    # they have labels.
    longer = any(p.quoting == "none" and p.ragged == best.ragged and p.rows > best.rows for p in parses)
    if longer and _label_lines(data, separator, "none") > _label_lines(data, separator, best.quoting):
        best = parses[1]
    if parses[0].fault and (best.fault or (best.quoting == "none" and best.ragged)):
        raise UserError(parses[0].fault)
    if best.quoting == "none":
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
    for start in range(0, len(data), CHUNK_BYTES):
        codes = np.frombuffer(data[start : start + CHUNK_BYTES], np.uint8)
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


def _too_wide(line: int, fields: int, width: int, separator: str) -> str:
    cause = f"line {line:,} has {fields} fields, where the others have {width}."
    if separator == "\t":  # texts seldom hold a tab
        return (
            f"{cause} So it has extra columns, and no name can be trusted to fit them. Give every row the "
            "same columns as the header."
        )
    return f"{cause} Put quotes around texts that hold {separator!r}."


def _survey(data: bytes, separator: str, quoting: str, width: int) -> _Parse:
    reader, rows, ragged, first_ragged, line = _reader(data, separator, quoting), 0, 0, 0, 1
    try:
        for row in reader:
            if len(row) == width:
                rows += 1
            elif rows and "".join(row[width:]).strip():
                return _Parse(quoting, _too_wide(line, len(row), width, separator))
            elif rows and len(row) < width and "".join(row).strip():
                ragged, first_ragged = ragged + 1, first_ragged or line
            line = reader.line_num + 1
    except csv.Error:
        cause = f"a quote that opens on line {line:,} is not closed properly."
        return _Parse(quoting, f"{cause} Write a quote inside a text as two.")
    require_size(rows=rows)
    return _Parse(quoting, "", rows, ragged, first_ragged)
