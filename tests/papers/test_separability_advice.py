"""Which method a separability study names, on made-up tables."""

from dataclasses import replace

import polars as pl
import pytest
from support.made_up import separability_tables

from shortcut_probe.papers.separability.advice import advice_panel


def study(hans=0, mnli=0, refit=None, accuracy=85.0):
    """Make tables in which balancing changes accuracy by `hans` and `mnli` points on those two sets.

    `accuracy` is that on MNLI without balancing. `refit` gives the changes on unseen subcases and on ordinary
    rows from a refit with 64 labels. With None, the study has no refit.
    """

    def values(cell):
        plain = 55.0 if cell["set"] == "hans" else accuracy
        change = hans if cell["set"] == "hans" else mnli
        return {"accuracy": plain + change if cell["selection"] == "balanced" else plain}

    tables = separability_tables(values)
    cell = tables.scores.filter(set="hans", selection="all", fraction=1.0).row(0, named=True)
    changes_by_labels = {0: (0, 0), 64: refit} if refit else {}
    rows = [
        cell | {"draw": 0, "labels": labels, "challenge": 99.0, "unseen": 50 + gain, "ordinary": 85 + change}
        for labels, (gain, change) in changes_by_labels.items()
    ]
    return replace(tables, few_labels=pl.DataFrame(rows, tables.few_labels.schema))


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"hans": 4}, "no method worked."),
        ({"hans": 8, "mnli": -2}, "use overlap balancing."),
        ({"hans": 8, "mnli": -11}, "no method worked."),
        ({"hans": 8, "refit": (12, -1)}, "use a head refit on 64 challenge rows."),
        ({"hans": 8, "refit": (12, -20)}, "use overlap balancing."),
        ({"refit": (1, 0)}, "no method worked."),
        (
            {"hans": 8, "accuracy": 60.0},
            "Do not rely on this: on MNLI, the model gets 60.0%, and it needs 70.0%.",
        ),
    ],
)
def test_a_method_is_named_only_if_it_gains_and_keeps_the_task(changes, advice):
    assert advice_panel(study(**changes)).caption.endswith(advice)


def test_both_changes_are_shown():
    rows = advice_panel(study(hans=8, mnli=-11, refit=(12, -1))).rows
    assert [(row["Challenge rows"], row["Ordinary rows"]) for row in rows] == [
        ("+12.0", "-1.0"),
        ("+8.0", "-11.0"),
    ]


def test_a_cost_that_was_not_measured_is_said():
    tables = study(hans=8)
    caption = advice_panel(replace(tables, scores=tables.scores.filter(set="hans"))).caption
    assert "use overlap balancing. Its cost on ordinary rows was not measured." in caption


def test_a_set_too_small_for_any_refit_lists_none():
    tables = study(refit=(12, -1))
    rows = advice_panel(replace(tables, few_labels=tables.few_labels.filter(labels=0))).rows
    assert [row["Method"] for row in rows] == ["overlap balancing"]
