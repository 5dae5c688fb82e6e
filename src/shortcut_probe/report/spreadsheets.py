"""CSV files in which a user's text stays text when a spreadsheet opens them."""

from pathlib import Path

import polars as pl

from shortcut_probe.files import atomic

# How a cell starts that a spreadsheet may run. Apostrophes count too, so that adding one can be undone.
FORMULA = r"'*\s*[=+@-]"
# Either mark makes a spreadsheet show the cell as text. The apostrophe is the usual one, and suits files for
# people. A space changes the text less, and suits files that a program reads or a model is trained on.
APOSTROPHE = "'"
SPACE = " "


def escape_formulas(cells: pl.Series, mark: str) -> pl.Series:
    """Put the mark before each cell of text that starts like a formula.

    A spreadsheet runs neither a number nor a sign on its own, and labels often look like these.
    """
    is_number = cells.cast(pl.Float64, strict=False).is_not_null()
    is_formula = cells.str.contains(f"^{FORMULA}") & ~is_number & (cells.str.len_chars() > 1)
    return (mark + cells).zip_with(is_formula, cells).alias(cells.name)


def without_apostrophe(cells: pl.Expr) -> pl.Expr:
    """Undo `escape_formulas` in cells that it marked with an apostrophe."""
    return cells.str.replace(f"^{APOSTROPHE}({FORMULA})", "$1")


def escaped_table(table: pl.DataFrame, mark: str) -> pl.DataFrame:
    """Escape the header and every column of text."""
    header = escape_formulas(pl.Series(table.columns, dtype=pl.String), mark)
    columns = [escape_formulas(column, mark) if column.dtype == pl.String else column for column in table]
    return pl.DataFrame(dict(zip(header, columns, strict=True)))


def write_csv(table: pl.DataFrame, path: Path, mark: str = SPACE, decimals: int | None = 4) -> None:
    """Write the escaped table, so that the file is either whole or left as it was."""
    with atomic(path) as partial:
        escaped_table(table, mark).write_csv(partial, float_precision=decimals)
