"""CSV and TSV. A quoting has to fit every row, since one stray quote anywhere can rule it out."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.formats.separators import find_separator
from shortcut_probe.data.reading.grid import without_padding
from shortcut_probe.data.reading.options import MAX_BYTES, MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, require_size
from shortcut_probe.errors import UserError, counted, listed

QUOTINGS: dict[str, dict[str, Any]] = {
    "doubled": {"strict": True, "skipinitialspace": True},
    "none": {"quoting": csv.QUOTE_NONE},
    "backslash": {"strict": True, "skipinitialspace": True, "escapechar": "\\", "doublequote": False},
}
CHUNK_BYTES = 2_000_000
DECLARED_SEPARATOR = re.compile(rb'"?sep=(.)"?\n')  # Excel's first line


class _Parse(NamedTuple):
    quoting: str
    fault: str
    rows: int = 0
    short_lines: Sequence[int] = ()  # the numbers of those with too few fields


def read_delimited(data: bytes, notes: list[str]) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_BYTES)
    require_size(rows=_lines_outside_quotes(data))
    declared = DECLARED_SEPARATOR.match(data)
    data = data[declared.end() :] if declared else data
    separator, width = find_separator(data, declared[1].decode() if declared else "\t;|,")
    if trimmed := _without_further_votes(data, separator, notes):
        data = trimmed
        separator, width = find_separator(data, separator)
    first_rows = islice(_reader(data, separator, "none"), 3 if width > MAX_COLUMNS else 0)
    require_size(columns=max((len(without_padding(row)) for row in first_rows), default=0))
    best = _best_parse(data, separator, width)
    if best.fault:
        raise UserError(best.fault)
    if best.quoting == "none":
        notes.append("Its quotes do not enclose fields, so they were read as part of the text.")
    if best.short_lines:
        notes.append(
            f"{counted(len(best.short_lines), 'line has', 'lines have')} fewer fields than the rest: "
            f"{listed(best.short_lines, 10)}. Look there for a row that a line break has cut in two."
        )
    return _reader(data, separator, best.quoting)


def _without_further_votes(data: bytes, separator: str, notes: list[str]) -> bytes | None:
    """Return the file without the votes that its header has no name for, or None if it has none.

    A header may end with a first vote and the gold label, as `label1` and `gold_label` do in GLUE's SNLI. A
    row with more votes then has more fields. They are taken for votes only if each of them is a label.
    """
    mark = separator.encode()
    header = io.BytesIO(data).readline().strip().split(mark)
    if not (len(header) > 2 and header[-2].endswith(b"1") and is_known_name(header[-1].decode())):
        return None
    labels = {b"", *(line.rpartition(mark)[2].strip() for line in io.BytesIO(data))}
    trimmed = io.BytesIO()
    numbers = []
    for number, line in enumerate(io.BytesIO(data), 1):
        cells = line.split(mark)
        votes = cells[len(header) - 2 : -1]
        if len(votes) > 1 and cells[-1].strip() and labels.issuperset(votes):
            del cells[len(header) - 1 : -1]
            numbers.append(number)
        trimmed.write(mark.join(cells))
    if not numbers:
        return None
    notes.append(
        f"{counted(len(numbers), 'line has', 'lines have')} more fields than the header: "
        f"{listed(numbers, 3)}. The last field was read as {header[-1].decode()}, and the further votes "
        "before it were ignored."
    )
    return trimmed.getvalue()


def _best_parse(data: bytes, separator: str, width: int) -> _Parse:
    """Return the way of quoting that fits the file. If none does, return the one whose fault to report."""
    quoted = _survey(data, separator, "doubled", width)
    if b'"' not in data:
        return quoted
    plain = _survey(data, separator, "none", width)
    parses = [quoted, plain]
    if quoted.fault or quoted.short_lines:
        parses.append(_survey(data, separator, "backslash", width))
    best = min(parses, key=lambda parse: (bool(parse.fault), len(parse.short_lines)))
    if best.fault or (quoted.fault and best is plain and plain.short_lines):
        return quoted if _quotes_enclose_fields(data, separator, width) else plain
    # Two stray quotes can swallow the rows between them and still leave a tidy table. Those are real rows if
    # they have labels. With tabs, which texts seldom hold, they need only outnumber the lines that are cut.
    cut = len(plain.short_lines) - len(best.short_lines)
    if plain.rows > best.rows and (cut == 0 or separator == "\t"):
        swallowed = _label_lines(data, separator, "none") - _label_lines(data, separator, best.quoting)
        if swallowed > cut:
            return plain
    return best


def _quotes_enclose_fields(data: bytes, separator: str, width: int) -> bool:
    """Return whether taking quotes to enclose fields mends at least as many rows as it breaks."""
    reader = _reader(data, separator, "doubled")
    balance = 0
    while True:
        try:
            for row in reader:
                if any(separator in cell or "\n" in cell for cell in row):
                    balance += 1 if len(row) == width else -1
            return balance >= 0
        except csv.Error:  # the reader goes on with the next line
            balance -= 1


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
    return f"{cause} Put quotes around texts that hold {separator!r}, and write a quote inside a text as two."


def _survey(data: bytes, separator: str, quoting: str, width: int) -> _Parse:
    reader = _reader(data, separator, quoting)
    rows = 0
    line = 1
    short_lines = []
    try:
        for row in reader:
            if len(row) == width:
                rows += 1
            elif rows and "".join(row[width:]).strip():
                return _Parse(quoting, _too_wide(line, len(row), width, separator))
            elif rows and len(row) < width and "".join(row).strip():
                short_lines.append(line)
            line = reader.line_num + 1
    except csv.Error:
        cause = f"a quote that opens on line {line:,} is not closed properly."
        return _Parse(quoting, f"{cause} Write a quote inside a text as two.")
    require_size(rows=rows)
    return _Parse(quoting, "", rows, short_lines)
