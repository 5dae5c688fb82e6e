"""The public probes accept arrays of any type, and refuse missing values."""

import enum

import numpy as np
import pandas as pd
import pytest

from shortcut_probe import cdre, linear_separability

STATES = np.random.default_rng(0).normal(size=(80, 6))
CONCEPT = STATES[:, 0] > 0
SHORTCUT = STATES[:, 1] > 0


def both_measures(states, concept):
    return cdre(states, concept, SHORTCUT).value, linear_separability(states, concept).cross_validated


@pytest.mark.parametrize("row", range(0, 80, 9))
def test_a_nan_in_any_row_is_refused(row):
    states = STATES.copy()
    states[row, 2] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        cdre(states, CONCEPT, SHORTCUT)


@pytest.mark.parametrize("missing", [float("nan"), None, pd.NA])
def test_a_missing_label_among_strings_is_no_class(missing):
    with pytest.raises(ValueError, match="missing values"):
        linear_separability(STATES, [*map(str, CONCEPT[1:]), missing])


def test_an_offset_and_the_type_of_the_labels_change_nothing():
    answer = enum.Enum("Answer", "NO YES")
    whole = np.round(10 * STATES).astype(int)
    assert both_measures(STATES + 1e9, CONCEPT) == pytest.approx(both_measures(STATES, CONCEPT), abs=1e-4)
    assert both_measures(whole + 10**9, CONCEPT) == pytest.approx(both_measures(whole, CONCEPT), abs=1e-4)
    assert both_measures(STATES, [answer.YES if value else answer.NO for value in CONCEPT]) == both_measures(
        STATES, CONCEPT
    )
