"""From rows of cells to a table: blank rows, title rows, and a header or none."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, count, islice, zip_longest

import polars as pl

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.formats.typed import literal_name
from shortcut_probe.data.reading.options import MAX_COLUMNS, require_size
from shortcut_probe.errors import UserError, listed

SAMPLE_ROWS, TITLE_ROWS, CHUNK_ROWS = 1000, 30, 10_000


def table_of(cells: Iterable[Sequence[str]], notes: list[str]) -> pl.DataFrame:
    rows = iter(cells)
    filled = (without_padding(row) for row in rows if "".join(row).strip())
    sample = [[cell.strip() for cell in row] for row in islice(filled, SAMPLE_ROWS)]
    if not sample:
        raise UserError("it is empty.")
    require_size(columns=max(map(len, sample)))
    start, has_header = _first_row(sample)
    header = sample[start] if has_header else []
    _refuse_extra_columns(sample, start)
    if start:
        titles = (repr(" ".join(filter(None, row))) for row in sample[:start])
        notes.append(f"Skipped {start} title rows above the table: {listed(titles, 3)}.")
    if has_header and not any(map(is_known_name, header)):
        notes.append(
            f"Took the row ({listed(header, 4)}) for the header. If it is data, add a header line above it."
        )
    if not has_header:
        notes.append("It has no header, so its columns are called 1, 2 and so on.")

    chunks: list[pl.DataFrame] = []
    chunk: Sequence[Sequence[str]] = sample[start + has_header :]
    while chunk:
        chunks.append(_frame(chunk, sum(map(len, chunks))))
        chunk = [*map(tuple, islice(rows, CHUNK_ROWS))]  # the garbage collector soon ignores tuples
    if not chunks:
        raise UserError("it has a header, but no rows.")
    table = pl.concat(chunks, how="diagonal").fill_null("")
    if has_header:
        is_header = pl.all_horizontal(
            pl.nth(index) == name for index, name in enumerate(header[: min(table.width, 50)])
        )
        if repeats := table.select(is_header.sum()).item():
            notes.append(f"Skipped {repeats:,} repeats of the header.")
            table = table.filter(~is_header)
    return table.rename(dict(zip(table.columns, _names(header, table.width), strict=True)))


def _frame(chunk: Sequence[Sequence[str]], earlier_rows: int) -> pl.DataFrame:
    """Without its blank rows."""
    if max(map(len, chunk)) > MAX_COLUMNS:
        chunk = [*map(without_padding, chunk)]
    require_size(columns=max(map(len, chunk)))
    columns = {str(index): column for index, column in enumerate(zip_longest(*chunk, fillvalue=""))}
    frame = pl.DataFrame(columns or {"0": []}, schema=dict.fromkeys(columns or "0", pl.String))
    frame = frame.select(pl.all().str.strip_chars()).filter(pl.any_horizontal(pl.all() != ""))
    require_size(rows=earlier_rows + len(frame), columns=frame.width)
    return frame


def _refuse_extra_columns(sample: list[list[str]], start: int) -> None:
    """Extra cells may stand anywhere in a row, as the further annotators' labels do in GLUE's SNLI."""
    for place in [place for place in range(start + 1) if sum(map(is_known_name, sample[place])) > 1][-1:]:
        width = len(sample[place])
        if wider := [number for number, row in enumerate(sample[place + 1 :], 1) if any(row[width + 1 :])]:
            raise UserError(
                f"its header has {width} columns, but the rows {listed(wider, 5)} have more, so the names "
                "may not fit them. Give every row the same columns as the header."
            )


def without_padding(row: Sequence[str]) -> Sequence[str]:
    """Excel may write every one of a sheet's 16,384 columns."""
    return row[: 1 + max(compress(count(), row), default=0)] if len(row) > MAX_COLUMNS else row


def _first_row(sample: list[list[str]]) -> tuple[int, bool]:
    """Where the table starts, and whether with a header."""
    if sample[0] == [str(number) for number in range(len(sample[0]))]:  # what pandas calls unnamed columns
        return 0, True
    usual = Counter(sum(map(bool, row)) for row in sample).most_common(1)[0][0]
    wide = [
        index for index, row in enumerate(sample[:TITLE_ROWS]) if sum(map(bool, row)) >= max(2, usual - 1)
    ]
    first_data = next((index for index in wide if _repeats_a_value(sample, index)), None)
    above = [index for index in wide if first_data is None or index < first_data]
    if named := [index for index in above if any(map(is_known_name, sample[index]))]:
        return max(named, key=lambda index: sum(map(is_known_name, sample[index]))), True
    if plain := [index for index in above if not any(map(_is_value, sample[index]))]:
        return plain[0 if first_data is None else -1], True
    return (wide or [0])[0], False


def _repeats_a_value(sample: list[list[str]], index: int) -> bool:
    """A label recurs in its column, and a column's name does not."""
    row = sample[index]
    later = [other for other in sample[index + 1 :] if other != row]
    return any(
        cell
        and sum(other[column : column + 1] == [cell] for other in later) >= (2 if is_known_name(cell) else 1)
        for column, cell in enumerate(row)
    )


def _is_value(cell: str) -> bool:
    return len(cell.split()) > 5 or bool(re.fullmatch(r"-?[\d.,][\d.,:/ -]*|.*\w.* .*[.!]", cell))


def _names(header: Sequence[str], width: int) -> list[str]:
    names: dict[str, None] = {}
    for number, name in enumerate([*header, *[""] * width][:width], 1):
        name = literal_name(name.lstrip("# ")) or str(number)
        names[f"{name} ({number})" if name in names else name] = None
    return list(names)
