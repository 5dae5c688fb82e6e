"""Write to_label.csv, the rows of production that the user is asked to label, and read it back filled in.

An audit draws these rows at random with unequal chances. The column `stands_for` holds each row's sampling
weight: the number of production's texts that it represents. A row with no such weight was not drawn at
random, so it can be trained on but says nothing about accuracy.

The file usually passes through a spreadsheet, which may change its texts, so reading it back is tolerant.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from shortcut_probe.data.labels import canonical
from shortcut_probe.data.reading.labelled import LabelledFile, other_columns, read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.errors import UserError, counted, listed
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.trained_texts import hashes_of, recorded_hashes
from shortcut_probe.report.spreadsheets import APOSTROPHE, escaped_table, without_apostrophe

WEIGHT = "stands_for"  # the column of sampling weights
MIN_PRODUCTION_TEXTS = 50
MAX_WEIGHT = 1e9
MAX_CHARACTERS = 30_000  # a spreadsheet's cell holds little more
MAX_UNMATCHED_SHARE = 0.1  # of the random sample, whose texts may have been changed past recognition


def to_label_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Return the rows as CSV, with a byte order mark for Excel.

    The columns are `row`, the one or two texts, `label`, and `stands_for` if the rows have it. The model's
    answers are left out, so that they sway nobody. A row that has a label already keeps it.
    """
    text_columns = [name for name in TEXT_COLUMNS if rows[0][name] is not None]
    table = pl.DataFrame([{"label": None} | row for row in rows], infer_schema_length=None)
    cells = pl.col(*text_columns, "label").cast(pl.String).str.head(MAX_CHARACTERS)
    weight_if_present = pl.col(f"^{WEIGHT}$")
    table = table.select("row", cells, weight_if_present)
    return escaped_table(table, APOSTROPHE).write_csv(include_bom=True)


def read_filled_in(source: Any, options: ReadOptions, texts_per_row: int) -> LabelledFile:
    """Read the rows that the user has labelled, as `row`, `text`, `text_pair`, `label` and `stands_for`.

    The file has the columns that we wrote, so the `options` that choose the columns of --data are replaced.
    A `stands_for` that is missing, or is not a possible weight, becomes 0.
    """
    options = replace(options, text=TEXT_COLUMNS[:texts_per_row], label="label", part=None, threshold=None)
    file = read_labelled(source, options, role="labelled")
    weights = pl.lit(0.0)
    for name, column in other_columns(file.rows).items():
        if canonical(name) == canonical(WEIGHT):
            # A spreadsheet may have saved the numbers with a decimal comma.
            numbers = pl.col(column).str.replace(",", ".").cast(pl.Float64, strict=False)
            weights = pl.when(numbers.is_between(1, MAX_WEIGHT)).then(numbers).otherwise(0.0)
    cells = without_apostrophe(pl.col(*TEXT_COLUMNS, "label"))
    return replace(file, rows=file.rows.select("row", cells, weights.alias(WEIGHT)))


def random_sample(file: LabelledFile) -> pl.DataFrame:
    """Return the rows that an audit drew at random. Only their labels say how accurate a model is."""
    return file.rows.filter(pl.col(WEIGHT) > 0)


def require_sample(file: LabelledFile) -> None:
    """Refuse a labelled file that has no row with a sampling weight, since an audit cannot use it."""
    if random_sample(file).is_empty():
        raise UserError(
            f"{file.name} needs its column {WEIGHT} as the audit wrote it, since that says how the rows were "
            "chosen. Fill in the label column of to_label.csv, and change nothing else."
        )


def without_trained_texts(files: dict[str, LabelledFile], predictor: Predictor) -> dict[str, LabelledFile]:
    """Take out of production's files the texts that a repair trained this model on.

    It refuses labels that are mostly of such texts, since the model would seem far better than it is.
    """
    trained = recorded_hashes(predictor)
    kept = dict(files)
    for role in ("labelled", "unlabelled"):
        if not (trained and role in files):
            continue
        file = files[role]
        rows = file.rows.filter([text not in trained for text in hashes_of(texts_in(file.rows))])
        seen = len(file.rows) - len(rows)
        is_too_little = (
            seen > len(rows) if role == "labelled" else rows.n_unique(TEXT_COLUMNS) < MIN_PRODUCTION_TEXTS
        )
        if is_too_little:
            raise UserError(
                f"A repair trained this model on {counted(seen, 'row')} of {file.name}, so that file cannot "
                "judge it. Run the audit with other text from production, or without --labelled to get new "
                "rows to label."
            )
        if seen:
            note = f"Left out {counted(seen, 'row')} that a repair trained the model on."
            kept[role] = replace(file, rows=rows, notes=[*file.notes, note])
    return kept


def match_to_production(file: LabelledFile, production: LabelledFile) -> LabelledFile:
    """Give each labelled row its text as production has it, and refuse a sample of other text.

    A few rows of the random sample may match nothing, such as those that a spreadsheet took for dates. They
    count as rows that the user left blank. A row outside that sample need not come from production.
    """
    originals = production.rows.select(TEXT_COLUMNS).unique(maintain_order=True)
    positions = _positions_among(file.rows, originals)
    restored_texts = [originals[name].gather(positions).fill_null(file.rows[name]) for name in TEXT_COLUMNS]
    rows = file.rows.with_columns(restored_texts)

    is_unmatched = positions.is_null() & (rows[WEIGHT] > 0)
    unmatched = rows.filter(is_unmatched)["row"]
    if unmatched.is_empty():
        return replace(file, rows=rows)
    cause = f"{production.name} lacks the text of {counted(len(unmatched), 'row')} ({listed(unmatched, 5)})"
    if len(unmatched) > MAX_UNMATCHED_SHARE * len(random_sample(file)):
        raise UserError(
            f"{file.name}: {cause}. If these labels are of other text, move this file away, and run the "
            "audit without --labelled to get new rows to label. Otherwise put the texts back as the audit "
            "wrote them, and save the file as UTF-8."
        )
    return replace(
        file,
        rows=rows.filter(~is_unmatched),
        unlabelled=file.unlabelled + len(unmatched),
        notes=[*file.notes, f"{cause}, so they count as blank."],
    )


def _positions_among(rows: pl.DataFrame, originals: pl.DataFrame) -> pl.Series:
    """Return the position of each row's text in `originals`, or null where it has no single match.

    Three keys are tried, each looser than the last: the text as it was written to the file, that text without
    spaces and in one Unicode form, and only its ASCII letters and digits, which survive any encoding.
    """
    exact = pl.concat_str(pl.col(TEXT_COLUMNS).str.head(MAX_CHARACTERS), separator="\0", ignore_nulls=True)
    without_spaces = exact.str.normalize("NFC").str.replace_all(r"\s", "")
    letters = without_spaces.str.replace_all("[^A-Za-z0-9]", "")
    # Less than a third of a text is too little to know it by. The key is then null, and matches nothing.
    enough_letters = pl.when(3 * letters.str.len_chars() >= without_spaces.str.len_chars()).then(letters)

    positions = pl.Series([None] * len(rows), dtype=pl.Int64)
    for key in (exact, without_spaces, enough_letters):
        if positions.has_nulls():
            keyed = originals.select(key=key, position=pl.int_range(pl.len()))
            unambiguous = keyed.unique("key", keep="none")
            matches = rows.select(key=key).join(unambiguous, "key", "left", maintain_order="left")
            positions = positions.fill_null(matches["position"])
    return positions
