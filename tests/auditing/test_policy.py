"""The policy is a function of an effect and the evidence. It needs no model."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortcut_probe.auditing.policy.cues import POLICY
from shortcut_probe.auditing.policy.doubts import doubt_about_fall
from shortcut_probe.discovery.candidate import Evidence
from shortcut_probe.effects.table import Effect
from shortcut_probe.stats import Estimate


def effect(gap, reach=4, cost=0, edited=True):
    """Return an effect whose gap and cost have intervals of `reach` points on either side."""
    gap, cost = (Estimate(value, value - reach, value + reach, 400) for value in (gap, cost))
    return Effect(name="cue", edited=edited, gap=gap, cost=cost)


@pytest.mark.parametrize(
    ("gap", "evidence", "status"),
    [
        (12, {"meaning": "kept", "predicts_label": True}, "learned"),
        (8, {"meaning": "kept", "predicts_label": True}, "for review"),
        (4.5, {"meaning": "kept", "predicts_label": True}, "no clear reliance"),
        (12, {"meaning": "kept"}, "for review"),
        (50, {"meaning": "kept"}, "learned"),
        (-50, {"meaning": "kept"}, "sensitive"),
        (12, {"meaning": "listed"}, "learned"),
        (12, {"meaning": "mark", "predicts_label": True}, "for review"),
        (96, {"meaning": "mark"}, "learned"),
        (12, {"is_named": True, "predicts_label": True, "names_the_label": True}, "learned"),
        (12, {"is_named": True}, "sensitive"),
        (12, {"link_breaks": True}, "learned"),
        (12, {"stray": 0.95}, "learned"),
        (12, {"stray": 0.95, "in_production": "unsettled"}, "learned"),
        (12, {"stray": 0.95, "in_production": "holds"}, "for review"),
        (50, {"stray": 0.95, "in_production": "holds"}, "learned"),
        (90, {"stray": 0.1, "predicts_label": True}, "for review"),
        (90, {"names_the_label": True}, "expected"),
        (90, {"meaning": "column", "link_breaks": True}, "for review"),
        (30, {"meaning": "trait", "correlation": 0.2}, "for review"),
        (30, {"meaning": "trait", "correlation": 0.8}, "learned"),
        (30, {"meaning": "style", "correlation": 0.8}, "for review"),
        (30, {"meaning": "style", "correlation": 0.8, "in_production": "broken"}, "learned"),
    ],
)
def test_each_line_of_the_policy(gap, evidence, status):
    assert POLICY.judge(effect(gap), Evidence(**evidence))[0] == status


@pytest.mark.parametrize(("is_named", "status"), [(True, "sensitive"), (False, "for review")])
def test_a_gap_between_rows_is_reported_whichever_way_it_points(is_named, status):
    evidence = Evidence(meaning="trait", is_named=is_named, predicts_label=True)
    assert POLICY.judge(effect(-35, reach=13, edited=False), evidence)[0] == status


def test_a_costly_cue_is_for_review_though_its_edit_shows_nothing():
    assert POLICY.judge(effect(0, cost=20), Evidence(predicts_label=True))[0] == "for review"


@given(st.builds(Evidence, meaning=st.sampled_from(["kept", "mark", "trait", "unknown"])), st.floats(-90, 90))
def test_rows_that_tie_a_cue_to_the_label_never_clear_it(evidence, gap):
    with_rows, without = (
        POLICY.judge(effect(gap), replace(evidence, predicts_label=p))[0] for p in (True, False)
    )
    assert with_rows in ("learned", "sensitive") or without not in ("learned", "sensitive")


@pytest.mark.parametrize(
    ("now", "status"), [(18, "expected"), (25, "expected"), (38, "learned"), (2, "expected")]
)
def test_a_ruling_holds_until_the_gap_has_surely_grown(now, status):
    evidence = Evidence(meaning="kept", predicts_label=True)
    assert POLICY.judge(effect(now), evidence, is_ruled=True, before=effect(18))[0] == status
    assert POLICY.judge(effect(now), evidence, is_ruled=True)[0] == "expected"


@pytest.mark.parametrize(("edit_now", "status"), [(24, "learned"), (9, "expected")])
@pytest.mark.parametrize("is_edited_now", [True, False])
def test_growth_shows_in_the_edits_even_where_a_few_rows_are_reported(edit_now, status, is_edited_now):
    def by_rows(edit_gap):
        return replace(effect(30, reach=22, edited=False), edit_gap=effect(edit_gap, reach=2).gap)

    now = effect(edit_now, reach=2) if is_edited_now else by_rows(edit_now)
    assert POLICY.judge(now, Evidence(stray=0.9), is_ruled=True, before=by_rows(7))[0] == status


@pytest.mark.parametrize(
    ("low", "high", "limit", "is_doubted"),
    [(-2, 28, 10, True), (-14, 14, 10, False), (2, 22, 10, True), (12, 40, 10, False), (-2, 28, 30, False)],
)
def test_labels_that_leave_room_for_a_large_fall_do_not_clear_a_model(low, high, limit, is_doubted):
    assert bool(doubt_about_fall(Estimate((low + high) / 2, low, high, 50), limit)) == is_doubted
