"""Reading CSV and TSV without losing or merging rows.

The separator is chosen from a sample. The *quoting*, which says what a quote mark means, is checked against
every row, since one stray quote anywhere can rule it out. A file's *width* is its usual number of fields.
All functions take UTF-8 with Unix line ends.
"""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.grid import TITLE_ROWS, without_padding
from shortcut_probe.data.reading.options import (
    MAX_BYTES,
    MAX_COLUMNS,
    MAX_LABEL_SPELLINGS,
    MAX_ROWS,
    require_size,
)
from shortcut_probe.errors import UserError, counted, listed

SEPARATORS = "\t;|,"
DECLARED_SEPARATOR = re.compile(rb'"?sep=(.)"?\n')  # a first line that Excel understands
QUOTINGS: dict[str, dict[str, Any]] = {
    # Quotes enclose fields, and a quote inside a field is written twice. This is the standard.
    "doubled": {"strict": True, "skipinitialspace": True},
    # Quotes are ordinary characters, as in GLUE's files.
    "none": {"quoting": csv.QUOTE_NONE},
    # Quotes enclose fields, and a quote inside a field has a backslash before it.
    "backslash": {"strict": True, "skipinitialspace": True, "escapechar": "\\", "doublequote": False},
}
CHUNK_BYTES = 2_000_000  # how much is scanned at a time to count lines

# The separator is scored on blocks of up to five rows, because one odd row halves the score of all that is
# scored with it.
BLOCK = re.compile(r'(?:(?:[^"\n]++|"[^"]*+"|")*+\n++){1,5}')
SAMPLE_BLOCKS = 100
SAMPLE_BYTES = 500_000


class _Parse(NamedTuple):
    """How well one quoting fits the whole file."""

    quoting: str
    fault: str  # the message for the user if it does not fit, and "" if it does
    rows: int = 0  # the number of rows of the usual width
    short_lines: Sequence[int] = ()  # the numbers of the lines with too few fields


def read_delimited(data: bytes, notes: list[str]) -> Iterator[list[str]]:
    """Return the rows of cells. If no quoting fits the file, raise an error that names the line at fault."""
    csv.field_size_limit(MAX_BYTES)
    _refuse_too_many_lines(data)
    separators = SEPARATORS
    if declared := DECLARED_SEPARATOR.match(data):
        separators = declared[1].decode()
        data = data[declared.end() :]
    separator, width = _find_separator(data, separators)
    if trimmed := _without_further_votes(data, separator, notes):
        data = trimmed
        separator, width = _find_separator(data, separator)
    if width > MAX_COLUMNS:  # Refuse it before parsing all of it, unless the columns are only padding.
        for row in islice(_reader(data, separator, "none"), 3):
            require_size(columns=len(without_padding(row)))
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


def _find_separator(data: bytes, candidates: str) -> tuple[str, int]:
    """Return which of the candidate characters separates the fields, and the usual number of fields.

    Each is scored by CleverCSV's pattern score, which measures how alike the rows are when split there. The
    score alone is not trusted: more fields can double it, and texts made from a template may all hold the
    same commas. So a header decides if it can, and then a tab, and then the number of rows that split evenly.
    If that leaves two candidates, the user is asked.
    """
    from clevercsv.detect_pattern import make_abstraction, pattern_score  # slow to import
    from clevercsv.dialect import SimpleDialect

    sample = data[:SAMPLE_BYTES].decode(errors="ignore").replace("\0", "")
    if len(data) > SAMPLE_BYTES and sample.count('"') % 2:
        sample += '"'  # The sample ends inside a quoted text.
    blocks = BLOCK.findall(sample + "\n")[:SAMPLE_BLOCKS]
    scores = {}
    width = {}
    even_rows = {}  # the number of rows that have the usual width
    for mark in candidates:
        dialect = SimpleDialect(mark, '"', "")
        rows = make_abstraction("".join(blocks), dialect).split("R")  # R ends a row, and D a field
        widths = Counter(row.count("D") + 1 for row in rows if "D" in row)
        if widths:
            width[mark], even_rows[mark] = widths.most_common(1)[0]
            scores[mark] = sum(pattern_score(block, dialect) for block in blocks)
    if not scores:
        raise UserError(
            "it has one column, or none. It needs a text and a label, separated by a comma, a semicolon, a "
            "tab or |."
        )
    best = max(scores, key=lambda mark: scores[mark])
    lines = sample.split("\n", TITLE_ROWS)[:TITLE_ROWS]
    close = [mark for mark in scores if 2 * scores[mark] > scores[best]]
    choices = [mark for mark in close if any(sum(map(is_known_name, line.split(mark))) > 1 for line in lines)]
    if not choices and best == "\t" and best in lines[0]:
        choices = [best]
    if not choices:
        no_wider = [mark for mark in scores if width[mark] <= width[best]]
        most_even_rows = max(even_rows[mark] for mark in no_wider)
        choices = [mark for mark in no_wider if even_rows[mark] == most_even_rows]
    separator, *others = choices
    if others and separator != "\t":  # Texts seldom hold a tab, so a tab wins a tie.
        raise UserError(
            f"its rows split as evenly at {separator!r} as at {others[0]!r}. Add a first line that names the "
            f"separator: sep={separator} or sep={others[0]}"
        )
    return separator, width[separator]


def _without_further_votes(data: bytes, separator: str, notes: list[str]) -> bytes | None:
    """Return the file without the annotators' votes that its header has no name for, or None if it has none.

    A header may end with a first vote and the gold label, as `label1` and `gold_label` do in GLUE's SNLI. A
    row with more votes then has more fields. They are taken for votes only if each of them is a label.
    """
    mark = separator.encode()
    header = io.BytesIO(data).readline().strip().split(mark)
    if not (len(header) > 2 and header[-2].endswith(b"1") and is_known_name(header[-1].decode())):
        return None
    labels = {b"", *(line.rpartition(mark)[2].strip() for line in io.BytesIO(data))}
    trimmed = io.BytesIO()
    trimmed_lines = []
    for number, line in enumerate(io.BytesIO(data), 1):
        cells = line.split(mark)
        votes = cells[len(header) - 2 : -1]
        if len(votes) > 1 and cells[-1].strip() and labels.issuperset(votes):
            del cells[len(header) - 1 : -1]
            trimmed_lines.append(number)
        trimmed.write(mark.join(cells))
    if not trimmed_lines:
        return None
    notes.append(
        f"{counted(len(trimmed_lines), 'line has', 'lines have')} more fields than the header: "
        f"{listed(trimmed_lines, 3)}. The last field was read as {header[-1].decode()}, and the further "
        "votes before it were ignored."
    )
    return trimmed.getvalue()


def _best_parse(data: bytes, separator: str, width: int) -> _Parse:
    """Return the parse that fits the file best. If none fits, return the one whose fault to report."""
    quoted = _try_quoting(data, separator, "doubled", width)
    if b'"' not in data:
        return quoted
    plain = _try_quoting(data, separator, "none", width)
    parses = [quoted, plain]
    if quoted.fault or quoted.short_lines:
        parses.append(_try_quoting(data, separator, "backslash", width))
    best = min(parses, key=lambda parse: (bool(parse.fault), len(parse.short_lines)))
    if best.fault or (quoted.fault and best is plain and plain.short_lines):
        return quoted if _quotes_enclose_fields(data, separator, width) else plain
    # Two stray quotes can swallow the rows between them and still leave a tidy table. Those are real rows if
    # they have labels. With tabs, which texts seldom hold, they need only outnumber the lines that are cut.
    cut_lines = len(plain.short_lines) - len(best.short_lines)
    if plain.rows > best.rows and (cut_lines == 0 or separator == "\t"):
        swallowed = _labelled_rows(data, separator, "none") - _labelled_rows(data, separator, best.quoting)
        if swallowed > cut_lines:
            return plain
    return best


def _try_quoting(data: bytes, separator: str, quoting: str, width: int) -> _Parse:
    """Parse the whole file with one quoting, up to the first open quote or row with too many fields.

    Rows above the first of the usual width may be titles, and are not held against it.
    """
    reader = _reader(data, separator, quoting)
    rows = 0
    line = 1  # where the current row starts
    short_lines = []
    try:
        for row in reader:
            if len(row) == width:
                rows += 1
            elif rows and "".join(row[width:]).strip():
                return _Parse(quoting, _too_wide_message(line, len(row), width, separator))
            elif rows and len(row) < width and "".join(row).strip():
                short_lines.append(line)
            line = reader.line_num + 1
    except csv.Error:
        cause = f"a quote that opens on line {line:,} is not closed properly."
        return _Parse(quoting, f'{cause} Write a quote inside a text as two ("").')
    require_size(rows=rows)
    return _Parse(quoting, "", rows, short_lines)


def _too_wide_message(line: int, fields: int, width: int, separator: str) -> str:
    """Return the error for a line with too many fields. Its likely cause depends on the separator."""
    cause = f"line {line:,} has {fields} fields, where the others have {width}."
    if separator == "\t":  # Texts seldom hold a tab.
        return (
            f"{cause} So it has extra columns, and the header's names may not fit them. Give every row the "
            "same columns as the header."
        )
    return f"{cause} Put quotes around texts that hold {separator!r}, and write a quote inside a text as two."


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
        except csv.Error:  # The reader goes on with the next line.
            balance -= 1


def _labelled_rows(data: bytes, separator: str, quoting: str) -> int:
    """Estimate how many rows have a label under this quoting, before the label's column is known.

    A label recurs in its column, so this is the largest count, over the columns, of cells that recur.
    """
    columns: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for row in _reader(data, separator, quoting):
        for index, cell in enumerate(row):
            if cell and len(columns[index]) <= MAX_LABEL_SPELLINGS:
                columns[index][cell] += 1
    return max(sum(count for count in counts.values() if count > 1) for counts in columns.values())


def _refuse_too_many_lines(data: bytes) -> None:
    """Refuse a file over the limit on rows without parsing it, which would take too long.

    Blank lines and line breaks inside quotes do not count.
    """
    if data.count(b"\n") <= MAX_ROWS:
        return
    lines = 0
    starts_in_quotes = False
    for start in range(0, len(data), CHUNK_BYTES):
        codes = np.frombuffer(data[start : start + CHUNK_BYTES], np.uint8)
        in_quotes = np.logical_xor.accumulate(codes == ord('"')) ^ starts_in_quotes
        is_break = codes == ord("\n")
        lines += int(np.sum(is_break[1:] & ~is_break[:-1] & ~in_quotes[1:]))
        starts_in_quotes = in_quotes[-1]
    require_size(rows=lines)


def _reader(data: bytes, separator: str, quoting: str) -> Any:
    """Return a `csv.reader` that decodes as it goes, so that no second copy of the file is held."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="\n")
    return csv.reader(lines, delimiter=separator, **QUOTINGS[quoting])
