"""The small text formats: fastText's lines, Markdown tables and code fences, and one text a line.

Each has a test that tells it from CSV, and a reader. All functions take UTF-8 with Unix line ends.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import polars as pl
from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.formats.delimited import DECLARED_SEPARATOR, SAMPLE_BYTES, SEPARATORS
from shortcut_probe.data.reading.options import MAX_BYTES, require_size
from shortcut_probe.errors import UserError

# The start of a file, in which fastText or Markdown must show itself.
OPENING_BYTES = 100_000
OPENING_LINES = 30

FASTTEXT_LABEL = r"(?:^|\s)__label__\S+"
# doccano writes fastText as a CSV of one column, so lines with a comma, a quote or a line break are quoted.
# The group captures what is inside such quotes.
FASTTEXT_LINE = r'(?m)^"(__label__(?:[^"]|"")*+|(?:[^"\n]|"")* __label__[^\s"]+)"\r?$|^.+'

SAMPLE_ROWS = 300  # the lines that tell a list of texts from a table
NEARLY_ALL = 0.95  # if this share of them split into as many fields, they could be a table
MAX_NAME_WORDS = 3  # in a cell of a header
ID_OR_DATE = re.compile(r"([!-~]*\d[!-~]*( [\d:.+]+)?)?")  # ASCII with a digit, and perhaps a time; or empty


def looks_like_fasttext(data: bytes) -> bool:
    """Return whether the first line is a text that starts or ends with words such as __label__spam.

    A table may have such labels too, but then it has a header or more columns.
    """
    first_line = data[:OPENING_BYTES].lstrip().partition(b"\n")[0]
    if re.match(rb'"(?:[^"]|"")*+(?:"\s*)?$', first_line):  # The line is one quoted field.
        first_line = first_line.strip().strip(b'"')
    return bool(re.fullmatch(rb"(__label__[^\s,;]+\s+)+[^\t]*|[^\t]*[^\s,;] __label__\S+\s*", first_line))


def read_fasttext(data: bytes) -> pl.DataFrame:
    """Return a table with the columns text and label. A label is a JSON list, as a line may have several."""
    require_size(rows=data.count(b"\n"))
    matches = re.finditer(FASTTEXT_LINE, data.decode())
    lines = [match[1].replace('""', '"') if match[1] else match[0] for match in matches]
    line = pl.col("line")
    without_prefix = pl.element().str.strip_chars().str.strip_prefix("__label__")
    labels = line.str.extract_all(FASTTEXT_LABEL).list.eval(without_prefix)
    # polars encodes only structs as JSON, so the list is wrapped in one, and the wrapping is cut off.
    as_json = pl.struct(of=labels).struct.json_encode().str.strip_prefix('{"of":').str.strip_suffix("}")
    table = pl.DataFrame({"line": lines}).filter(line.str.contains(r"\S"))
    return table.select(text=line.str.replace_all(FASTTEXT_LABEL, "").str.strip_chars(), label=as_json)


def without_code_fence(data: bytes) -> bytes:
    """Take the code fence off a file that was pasted from a chat. Return any other file as it is.

    Only the last line closes the fence, since a text may hold a fence too.
    """
    fence = _opening_block(data, "fence")
    if not fence:
        return data
    line, markup = fence
    below_fence = data.split(b"\n", line + 1)[line + 1 :]
    return b"".join(below_fence).rstrip().removesuffix(markup)


def markdown_rows(data: bytes) -> Iterator[list[str]] | None:
    """Return the rows of cells of the Markdown table that the file opens with, or None if it has none."""
    table = _opening_block(data, "table_open")
    return _split_markdown_table(data, header_line=table[0]) if table else None


def _opening_block(data: bytes, token_type: str) -> tuple[int, bytes] | None:
    """Return the line index and the markup of the first Markdown block, if it has this markdown-it type.

    Only headings may precede it, because any later block may be part of a text.
    """
    lines = data[:OPENING_BYTES].decode(errors="ignore").split("\n")[:OPENING_LINES]
    tokens = MarkdownIt().enable("table").disable(["code", "inline"]).parse("\n".join(lines))
    first = next((token for token in tokens if not (token.level or token.type.startswith("heading"))), None)
    # A fence is followed by at most the name of a language. With more, it is a row that starts like a fence.
    if first and first.map and first.type == token_type and re.fullmatch(r" *\w* *", first.info):
        return first.map[0], first.markup.encode()
    return None


def _split_markdown_table(data: bytes, header_line: int) -> Iterator[list[str]]:
    """Yield the header and the rows. A Markdown parser would drop a row's extra cells in silence."""
    for index, line in enumerate(io.BytesIO(data)):
        if index < header_line or index == header_line + 1:  # a heading, or the dashes below the header
            continue
        cells = escapedSplit(line.decode().strip().removeprefix("|"))
        if index == header_line:
            width = len(cells) if cells[-1] else len(cells) - 1  # A closing | leaves an empty last cell.
        starts_another_table = re.fullmatch(rb"[\s|:]*---[\s|:-]*\|[\s|:-]*", line)
        if any(cells[width:]) or starts_another_table:
            raise UserError(
                f"line {index + 1:,} does not fit its Markdown table of {width} columns. Keep one table, and "
                "write a | inside a text as \\|."
            )
        yield cells[:width]


def is_one_text_a_line(data: bytes, named: Sequence[str], usual: Sequence[str]) -> bool:
    """Return whether each line is one text, and not a row of a table. Ask the user if it could be either.

    `named` are the text columns that the user named for this file, and `usual` those of their labelled file.
    """
    if DECLARED_SEPARATOR.match(data):
        return False
    csv.field_size_limit(MAX_BYTES)
    sample = data[:SAMPLE_BYTES].decode(errors="ignore")
    names = [*named, *usual]
    tables = {}  # the rows, for each separator that splits nearly all lines alike
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(sample), delimiter=separator)
        rows = list(islice(filter(None, reader), SAMPLE_ROWS))
        width, count = Counter(map(len, rows)).most_common(1)[0]
        if _is_header(rows[0], names):
            return False
        if width > 1 and count >= NEARLY_ALL * len(rows):
            tables[separator] = [row for row in rows if len(row) == width]
    first_line = sample.lstrip().partition("\n")[0]
    if not tables or _is_column_name(first_line, names):
        return True
    if named or len(usual) > 1 or any(_is_plainly_a_table(rows, names) for rows in tables.values()):
        return False
    raise UserError(
        f"nearly every line holds {next(iter(tables))!r}, but no header names the text, so it could be a "
        "table or one text a line. If each line is one text, add a first line that says: text. If it is a "
        "table, name the `text` column, or give its number from 1."
    )


def read_one_text_a_line(data: bytes, notes: list[str]) -> pl.DataFrame:
    """Return the lines that are not blank, in a column called "1", as in any table without a header."""
    require_size(rows=data.count(b"\n"))
    notes.append("It has one column, so each line was read as a text.")
    content = data.decode()
    texts = content.split("\n")
    # A spreadsheet puts quotes around every cell that holds a quote. If any line is not written so, the
    # quotes are the texts' own.
    if re.fullmatch(r'(?:(?:"(?:[^"]|"")*+"|[^"\n]*+)\n)*+', content + "\n"):
        with suppress(csv.Error):
            texts = [",".join(row) for row in csv.reader(io.StringIO(content), strict=True)]
    return pl.DataFrame({"1": [text for text in texts if text.strip()]}, {"1": pl.String})


def _is_column_name(cell: str, names: Sequence[str]) -> bool:
    """Return whether the cell is a known name or one of `names`. A number may be data, so it never counts."""
    given = [name.casefold() for name in names if not name.isdecimal()]
    return cell.strip().casefold() in given or is_known_name(cell)


def _is_header(row: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether the row has several cells, of which one is a column's name and the others are short."""
    others = [cell for cell in row if not _is_column_name(cell, names)]
    return len(row) > max(len(others), 1) and all(len(cell.split()) <= MAX_NAME_WORDS for cell in others)


def _is_plainly_a_table(rows: list[list[str]], names: Sequence[str]) -> bool:
    """Return whether the rows start with a header, or all of their columns but one hold ids or dates."""
    first = next((row for row in rows if sum(map(bool, row)) > 1), rows[0])  # A title fills only one cell.
    if _is_header(first, names) or all(re.fullmatch(r"[\w.]*", cell, re.ASCII) for cell in first):
        return True
    columns = zip(*rows[1:], strict=True)
    with_words = [column for column in columns if not all(map(ID_OR_DATE.fullmatch, column))]
    # In a sentence, a space stands beside the separator, even after a number.
    return len(with_words) == 1 and any(cell == cell.strip() for cell in with_words[0])
