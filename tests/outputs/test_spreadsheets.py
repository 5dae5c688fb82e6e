"""A user's text stays text in a spreadsheet, and whatever is harmless stays as it is."""

import csv

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortcut_probe.report.spreadsheets import APOSTROPHE, escape_formulas, without_apostrophe, write_csv


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("=1+1", " =1+1"),
        ("@SUM(A1)", " @SUM(A1)"),
        ("-2+3", " -2+3"),
        ("+cmd", " +cmd"),
        ("-1", "-1"),
        ("+", "+"),
        ("-", "-"),
        ("a=b", "a=b"),
    ],
)
def test_a_header_or_cell_is_marked_only_if_a_spreadsheet_would_run_it(cell, written, tmp_path):
    write_csv(pl.DataFrame({cell: [cell]}), tmp_path / "table.csv")
    with (tmp_path / "table.csv").open() as file:
        assert list(csv.reader(file)) == [[written], [written]]


@given(st.lists(st.text("'=+-@ 1a", max_size=4), min_size=1, max_size=50))
def test_the_apostrophe_can_always_be_taken_off_again(texts):
    escaped = escape_formulas(pl.Series("text", texts), APOSTROPHE).to_frame()
    assert escaped.select(without_apostrophe(pl.col("text")))["text"].to_list() == texts
