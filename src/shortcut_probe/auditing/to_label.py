"""The file of rows to label, as it goes out and as it comes back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from shortcut_probe.data.labels import canonical
from shortcut_probe.data.reading.labelled import LabelledFile, other_columns
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.targets import read_labelled
from shortcut_probe.data.repeats import TEXTS
from shortcut_probe.errors import UserError, counted, listed
from shortcut_probe.report.spreadsheets import APOSTROPHE, escaped_table, without_apostrophe

WEIGHT = "stands_for"
MAX_CHARACTERS = 30_000  # a spreadsheet's cell holds little more
MAX_WEIGHT = 1e9
MOST_FOREIGN = 0.1  # the share of a sample whose texts may have been changed past recognition


def to_label_file(rows: Sequence[dict[str, Any]]) -> str:
    """Return the rows as CSV, with a byte order mark for Excel.

    The model's answers are left out, so that they sway nobody. A row that has a label already keeps it.
    """
    texts = [name for name in TEXTS if rows[0][name] is not None]
    table = pl.DataFrame([{"label": None} | row for row in rows], infer_schema_length=None)
    cells = pl.col(*texts, "label").cast(pl.String).str.head(MAX_CHARACTERS)
    table = table.select("row", cells, pl.col(f"^{WEIGHT}$"))
    return escaped_table(table, APOSTROPHE).write_csv(include_bom=True)


def read_given_back(source: Any, options: ReadOptions, texts: int) -> LabelledFile:
    """Read the rows that the user has labelled. A row whose `stands_for` is 0 was not drawn at random."""
    own = replace(options, text=TEXTS[:texts], label="label", part=None, threshold=None)
    file = read_labelled(source, own, role="labelled")
    columns = {canonical(name): column for name, column in other_columns(file.rows).items()}
    weights = pl.lit(0.0)
    if column := columns.get(canonical(WEIGHT)):
        numbers = pl.col(column).str.replace(",", ".").cast(pl.Float64, strict=False)
        weights = pl.when(numbers.is_between(1, MAX_WEIGHT)).then(numbers).otherwise(0.0)
    cells = without_apostrophe(pl.col(*TEXTS, "label"))
    return replace(file, rows=file.rows.select("row", cells, weights.alias(WEIGHT)))


def sample_of(file: LabelledFile) -> pl.DataFrame:
    """Return the rows that an audit drew at random. Only their labels say how accurate a model is."""
    return file.rows.filter(pl.col(WEIGHT) > 0)


def require_sample(file: LabelledFile) -> None:
    if sample_of(file).is_empty():
        raise UserError(
            f"{file.name} needs its column {WEIGHT} as the audit wrote it, since that says how the rows were "
            "chosen. Fill in the label column of to_label.csv, and change nothing else."
        )


def matched_to(file: LabelledFile, production: LabelledFile) -> LabelledFile:
    """Give each labelled row its text as production has it, and refuse a sample of other text.

    A few drawn rows that match nothing, such as those that a spreadsheet took for dates, count as blank.
    """
    originals = production.rows.select(TEXTS).unique(maintain_order=True)
    place = pl.Series([None] * len(file.rows), dtype=pl.Int64)
    for key in (_as_it_is, _without_spaces, _ascii_letters):
        if place.has_nulls():
            keys = originals.select(key=key(), place=pl.int_range(pl.len())).unique("key", keep="none")
            found = file.rows.select(key=key()).join(keys, "key", "left", maintain_order="left")
            place = place.fill_null(found["place"])
    rows = file.rows.with_columns(originals[name].gather(place).fill_null(file.rows[name]) for name in TEXTS)

    is_foreign = place.is_null() & (rows[WEIGHT] > 0)
    foreign = rows.filter(is_foreign)["row"]
    if foreign.is_empty():
        return replace(file, rows=rows)
    cause = f"{production.name} lacks the text of {counted(len(foreign), 'row')} ({listed(foreign, 5)})"
    if len(foreign) > MOST_FOREIGN * len(sample_of(file)):
        raise UserError(
            f"{file.name}: {cause}. If these labels are of other text, move this file away, and run the "
            "audit without --labelled to get new rows to label. Else put the texts back as the audit wrote "
            "them, and save the file as UTF-8."
        )
    return replace(
        file,
        rows=rows.filter(~is_foreign),
        unlabelled=file.unlabelled + len(foreign),
        notes=[*file.notes, f"{cause}, so they count as blank."],
    )


def _as_it_is() -> pl.Expr:
    """Join a row's one or two texts, cut as they are in the file that the user labels."""
    return pl.concat_str(pl.col(TEXTS).str.head(MAX_CHARACTERS), separator="\0", ignore_nulls=True)


def _without_spaces() -> pl.Expr:
    return _as_it_is().str.normalize("NFC").str.replace_all(r"\s", "")


def _ascii_letters() -> pl.Expr:
    """Keep what survives being saved in any encoding, or null if that is too little to know a text by."""
    letters = _without_spaces().str.replace_all("[^A-Za-z0-9]", "")
    return pl.when(3 * letters.str.len_chars() >= _without_spaces().str.len_chars()).then(letters)
