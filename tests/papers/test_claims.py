"""The rules that judge both papers' claims, on made-up tables.

For each rule, a function gives a run's numbers from its cell and a `truth`: one number for each seed, which
says how strongly the claim is true there.
"""

from dataclasses import replace

import polars as pl
import pytest
from scipy import stats
from support.made_up import entanglement_tables, separability_tables

from shortcut_probe.papers.claims import (
    Verdict,
    judge_above,
    judge_below,
    verdict_over_cells,
    weak_model_reason,
)
from shortcut_probe.papers.entanglement import claims as entanglement
from shortcut_probe.papers.entanglement import method_claims as methods
from shortcut_probe.papers.entanglement.repairs import overview_panels
from shortcut_probe.papers.separability import claims as separability
from shortcut_probe.stats import SeedMean

# For each seed: 1 is what the paper says, and 0 is no such thing.
TRUTHS = {Verdict.HOLDS: (1, 1.02, 0.98), Verdict.FAILS: (0, 0, 0), Verdict.UNKNOWN: (1, 0, 0.5)}


def is_caps(cell):
    return cell["shortcut"] == "capitalization"


def with_cdre(value):
    """Return a run's numbers with this CDRE under either probe design."""
    return {"cdre_crossed": value, "cdre_applied": value}


def tracking(cell, truth):
    """The gap grows with the ratio. CDRE grows with it where the claim is true, and otherwise falls."""
    return with_cdre(0.5 + cell["ratio"] * (0.4 if truth > 0.4 else -0.4)) | {"gap": 40 * cell["ratio"]}


def gain(method, points):
    """Return the numbers of a world in which `method` gains `points(truth)` of clean accuracy."""

    def values(cell, truth):
        gained = points(truth) if cell["method"] == method else 0
        return with_cdre(0.3) | {"clean": 60.0 + cell["seed"] + gained}

    return values


ENTANGLEMENT = {
    entanglement.gap_grows: lambda cell, truth: {"gap": (40 * truth - 1.0) * cell["ratio"]},
    entanglement.cdre_tracks_gap: tracking,
    entanglement.cdre_beats_probe_accuracy: tracking,
    entanglement.cdre_rises_first: lambda cell, truth: (
        with_cdre(0.3 * (cell["progress"] >= (25 if truth > 0.4 else 100)))
        | {"gap": 30.0 * (cell["progress"] >= 50)}
    ),
    entanglement.only_capitalization_entangles: lambda cell, truth: with_cdre(
        0.3 * truth * is_caps(cell) * cell["progress"] / 100
    ),
    methods.regulariser_gains_as_published: gain("cdre", lambda truth: 10 * truth),
    methods.regulariser_gains: gain("cdre", lambda truth: 10 * truth),
    methods.regulariser_lowers_cdre: lambda cell, truth: with_cdre(
        0.3 - 0.25 * truth * (cell["method"] == "cdre")
    ),
    methods.regulariser_beats_control: gain("cdre", lambda truth: 10 * truth - 3),
    methods.jtt_gains_little: gain("jtt", lambda truth: 10 * (1 - truth)),
}


def is_hans(cell):
    return cell["set"] == "hans"


SEPARABILITY = {
    separability.ls_stays_high: lambda cell, truth: {
        "accuracy": 55.0 if is_hans(cell) else 85.0,
        "cross_validated": 55.0 + 40 * truth,
    },
    separability.ls_shows_knowledge: lambda cell, truth: {
        "words_cross_validated": 90.0,
        "cross_validated": 86.0 + 12 * truth,
    },
    separability.ls_grows_with_data: lambda cell, truth: {
        "cross_validated": 60.0 + (20 * truth - 1) * cell["fraction"]
    },
    separability.ls_grows_with_steps: lambda cell, truth: {
        "untuned_cross_validated": 60.0,
        "cross_validated": 59.0 + 20 * truth,
    },
    separability.balancing_does_not_fix_hans: lambda cell, truth: {
        "accuracy": 55.0 + 20 * (1 - truth) * (cell["selection"] == "balanced") if is_hans(cell) else 85.0
    },
    separability.paws_is_not_separable: lambda cell, truth: {"cross_validated": 90.0 - 36 * truth},
}
RULES = {rule: (entanglement_tables, values) for rule, values in ENTANGLEMENT.items()}
RULES |= {rule: (separability_tables, values) for rule, values in SEPARABILITY.items()}


def claim_of(rule, truths):
    """Return the rule's claim on tables that have one seed for each of these truths."""
    make, values = RULES[rule]
    return rule(make(lambda cell: values(cell, truths[cell["seed"]]), range(len(truths))))


@pytest.mark.parametrize("verdict", TRUTHS)
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_each_rule_gives_each_answer(rule, verdict):
    assert claim_of(rule, TRUTHS[verdict]).verdict == verdict


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_two_seeds_decide_nothing(rule):
    assert {claim_of(rule, truths).verdict for truths in ((1, 1), (0, 0))} == {Verdict.UNKNOWN}


@pytest.mark.parametrize(
    ("spread", "verdict"), [(5, Verdict.HOLDS), (0.5, Verdict.UNKNOWN), (0.1, Verdict.FAILS)]
)
def test_stability_compares_two_spreads(spread, verdict):
    """The measure is accuracy's standard deviation over LS's, and its interval is that of an F test."""
    tables = separability_tables(
        lambda cell: {
            "accuracy": 55 + spread * cell["seed"] if is_hans(cell) else 85,
            "cross_validated": 90 + 0.5 * cell["seed"],
        }
    )
    claim = separability.ls_is_stable(tables)
    assert claim.verdict == verdict
    assert claim.findings[0].estimate.high == pytest.approx(spread / 0.5 * stats.f.ppf(0.975, 2, 2) ** 0.5)


def test_no_claim_goes_untested():
    blank_separability = separability_tables(lambda _: {})
    shipped = entanglement.claims(entanglement_tables(lambda _: {})) + separability.claims(blank_separability)
    tested = [claim_of(rule, (1, 1, 1)) for rule in RULES] + [separability.ls_is_stable(blank_separability)]
    assert {claim.statement for claim in shipped} == {claim.statement for claim in tested}


ON_CDRE = [
    entanglement.cdre_tracks_gap,
    entanglement.cdre_beats_probe_accuracy,
    entanglement.cdre_rises_first,
    entanglement.only_capitalization_entangles,
]


def with_control(control, value):
    """Return a run's numbers with this value of one of CDRE's controls, under either probe design."""
    return {f"cdre_{design}_{control}": value for design in ("crossed", "applied")}


@pytest.mark.parametrize("true_under", ["crossed", "applied"])
@pytest.mark.parametrize("rule", ON_CDRE)
def test_a_claim_on_cdre_can_hold_under_either_design(rule, true_under):
    def values(cell):
        column = f"cdre_{true_under}"
        return ENTANGLEMENT[rule](cell, 0) | {column: ENTANGLEMENT[rule](cell, 1)[column]}

    assert rule(entanglement_tables(values)).verdict == Verdict.HOLDS


@pytest.mark.parametrize("control", ["random", "unbiased"])
@pytest.mark.parametrize("rule", ON_CDRE)
def test_a_claim_on_cdre_fails_if_either_control_is_as_high(rule, control):
    tables = entanglement_tables(lambda cell: ENTANGLEMENT[rule](cell, 1) | with_control(control, 0.9))
    assert rule(tables).verdict == Verdict.FAILS


@pytest.mark.parametrize("rule", [methods.regulariser_gains, methods.regulariser_lowers_cdre])
def test_a_cdre_that_random_labels_give_too_is_not_high(rule):
    claim = rule(entanglement_tables(lambda cell: ENTANGLEMENT[rule](cell, 1) | with_control("random", 0.3)))
    assert claim.verdict == Verdict.UNKNOWN
    assert "no higher than its null and its controls" in claim.reason


@pytest.mark.parametrize("rule", [*ON_CDRE, methods.regulariser_gains, methods.regulariser_lowers_cdre])
def test_a_claim_on_cdre_cannot_hold_without_its_control(rule):
    claim = rule(entanglement_tables(lambda cell: ENTANGLEMENT[rule](cell, 1) | with_control("random", None)))
    assert claim.verdict == Verdict.UNKNOWN
    assert "does not count: CDRE for random labels was not measured" in claim.evidence.rows[0]["Verdict"]


def test_a_rise_that_is_too_small_without_its_control_is_too_small_with_it():
    rule = entanglement.cdre_rises_first
    tables = entanglement_tables(lambda cell: ENTANGLEMENT[rule](cell, 0) | with_control("random", None))
    assert rule(tables).verdict == Verdict.FAILS


def claim_of_models(**models):
    """Return the claim that the gap grows, given each model's number of weights and its truth."""
    parts = []
    for name, (weights, truth) in models.items():
        size = {"model": name, "model_weights": weights}
        rule = ENTANGLEMENT[entanglement.gap_grows]
        parts.append(entanglement_tables(lambda cell: rule(cell, truth) | size))  # noqa: B023
    runs, dynamics = (pl.concat([getattr(part, name) for part in parts]) for name in ("runs", "dynamics"))
    return entanglement.claims(replace(parts[0], runs=runs, dynamics=dynamics))[0]


SMALL = 20_000_000
LARGE = 135_000_000


@pytest.mark.parametrize(
    ("models", "verdict", "largest"),
    [
        ({"small": (SMALL, 1)}, Verdict.HOLDS, "small (20M)"),
        ({"small": (SMALL, 0)}, Verdict.UNTESTED, "small (20M)"),
        ({"large": (LARGE, 0)}, Verdict.FAILS, "large (135M)"),
        ({"small": (SMALL, 0), "large": (LARGE, 1)}, Verdict.HOLDS, "large (135M)"),
        ({"small": (SMALL, 1), "large": (LARGE, 0)}, Verdict.FAILS, "large (135M)"),
        ({"large": (LARGE, 0), "huge": (8 * 10**9, 1)}, Verdict.FAILS, "huge (8.0B)"),
    ],
)
def test_only_a_model_near_the_papers_scale_can_refute_a_claim(models, verdict, largest):
    claim = claim_of_models(**models)
    assert (claim.verdict, claim.largest_model) == (verdict, largest)
    if verdict == Verdict.HOLDS:  # no cell that is shown as counting contradicts it
        assert {finding.verdict for finding in claim.findings} <= {Verdict.HOLDS, None}
        assert claim.tally == ""


def test_a_cdre_that_was_high_before_training_is_not_entanglement():
    tables = entanglement_tables(lambda cell: with_cdre(0.4 * is_caps(cell)))
    assert entanglement.only_capitalization_entangles(tables).verdict == Verdict.FAILS


def test_a_prefix_that_entangles_too_breaks_the_contrast():
    claim = entanglement.only_capitalization_entangles(
        entanglement_tables(lambda cell: with_cdre(0.003 * cell["progress"]))
    )
    assert (claim.verdict, claim.tally) == (Verdict.FAILS, "holds: 2; does not hold: 2")


def test_the_regulariser_is_not_judged_where_cdre_is_low():
    tables = entanglement_tables(
        lambda cell: (
            with_cdre(0.3 * is_caps(cell))
            | {"clean": 60.0 + 10 * (is_caps(cell) and cell["method"] == "cdre")}
        )
    )
    claim = methods.regulariser_gains(tables)
    counted = [found.cell for found in claim.findings if found.verdict]
    assert claim.verdict == Verdict.HOLDS
    assert counted == ["Capitalization, SST-2, m, crossed penalty of 0.1"]
    assert claim.scale == "m on SST-2 (2,000 training rows, 3 seeds)"


@pytest.mark.parametrize(
    ("ls", "verdict"), [(95.0, Verdict.HOLDS), (71.0, Verdict.UNKNOWN), (60.0, Verdict.FAILS)]
)
def test_a_finished_checkpoint_is_judged_by_its_rows(ls, verdict):
    tables = separability_tables(
        lambda cell: {"accuracy": 55.0 if is_hans(cell) else 85.0, "cross_validated": ls}, [None]
    )
    assert separability.ls_stays_high(tables).verdict == verdict


def test_one_failing_cell_decides_and_a_cell_without_enough_seeds_has_no_say():
    sure, unsure, lone = (SeedMean.over_seeds(values) for values in ([9, 10, 11], [0, 5, 30], [0, None]))
    assert (sure.low, sure.high) == pytest.approx(stats.ttest_1samp([9, 10, 11], 0).confidence_interval())
    assert verdict_over_cells([judge_above("", sure, 5), judge_above("", lone, 5)]) == Verdict.HOLDS
    assert (
        verdict_over_cells([judge_above("", sure, 5), judge_above("", unsure, 5)])
        == verdict_over_cells([])
        == Verdict.UNKNOWN
    )
    assert verdict_over_cells([judge_below("", sure, 5), judge_above("", unsure, 5)]) == Verdict.FAILS


@pytest.mark.parametrize(
    ("accuracies", "chance", "reason"),
    [
        ([70, 71, 72], 50, None),
        ([55, 54, 56], 50, "gets 55.0%, and it needs 70.0%"),
        ([59, 59, 59], 100 / 3, "needs 60.0%"),
        ([75, 75, 75], 63, "needs 77.8%"),
        ([70, 83, 90], 50, "varies by 10.1 points"),
        ([None], 50, "does not measure"),
    ],
)
def test_a_model_must_be_well_above_chance_and_stable(accuracies, chance, reason):
    doubt = weak_model_reason(accuracies, chance)
    if reason:
        assert reason in doubt
    else:
        assert doubt is None


@pytest.mark.parametrize("unbiased", [(55.0, 54.0, 56.0), (70.0, 83.0, 90.0)])
@pytest.mark.parametrize("truth", [1, 0])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_a_model_that_has_not_learned_its_task_decides_nothing(rule, truth, unbiased):
    make, values = RULES[rule]

    def weak(cell):
        if "set" not in cell:  # a run of the entanglement study
            return values(cell, truth) | {"unbiased_clean": unbiased[cell["seed"]]}
        accuracy = unbiased[cell["seed"]] if cell["set"] in ("mnli_m", "qqp") else 40.0
        return values(cell, truth) | {"accuracy": accuracy}

    claim = rule(make(weak))
    assert claim.verdict == Verdict.UNKNOWN
    assert "the model" in claim.reason
    assert all(row["Verdict"].startswith("does not count: ") for row in claim.evidence.rows)


def test_chance_is_not_compared_with_chance():
    tables = separability_tables(lambda cell: {"accuracy": 50 + cell["seed"] / 9} if is_hans(cell) else {})
    for claim in (separability.balancing_does_not_fix_hans(tables), separability.ls_is_stable(tables)):
        assert claim.verdict == Verdict.UNKNOWN
        assert "within 2 points of chance" in claim.reason


@pytest.mark.parametrize(
    ("worst", "clean", "sentence"),
    [
        (
            (80, 81, 82),
            84,
            "Use JTT (jtt): it takes the worst group from 0% to 81%, and clean accuracy from 60% to 84%.",
        ),
        ((30, 31, 32), 84, "No method worked. The best, JTT"),  # still below chance
        ((90, 90, 5), 84, "No method worked."),
        ((80, 81, 82), 50, "No method worked."),
    ],
)
def test_the_report_names_a_method_only_if_it_works(worst, clean, sentence):
    def values(cell):
        if cell["method"] == "jtt":
            return {"worst_group": float(worst[cell["seed"]]), "clean": float(clean)}
        return {"worst_group": 0.0, "clean": 60.0}

    assert sentence in overview_panels(entanglement_tables(values).runs)[0].caption


def test_two_events_at_one_snapshot_have_no_order():
    tables = entanglement_tables(
        lambda cell: with_cdre(0.3 * (cell["progress"] > 0)) | {"gap": 30.0 * (cell["progress"] > 0)}
    )
    assert entanglement.cdre_rises_first(tables).verdict == Verdict.UNKNOWN


def warning(rises_at, opens_at, **others):
    """Return the claim of an early warning, if CDRE rises and the gap opens at these steps.

    The snapshots are at the steps 0, 25, 50 and 100.
    """

    def values(cell):
        cdre = 0.3 if cell["step"] >= rises_at else 0.0
        gap = 30.0 if cell["step"] >= opens_at else 0.0
        return with_cdre(cdre) | {"gap": gap} | others

    return entanglement.cdre_rises_first(entanglement_tables(values))


def test_a_warning_is_judged_only_where_one_could_have_shown():
    assert "open at the first snapshot" in warning(rises_at=101, opens_at=25).reason
    assert "tracked on 40 rows" in warning(25, 50, clean_rows=40).reason
    assert "does not open" in warning(25, 50, unbiased_gap=25.0).reason
    between = warning(rises_at=50, opens_at=50)
    assert (between.verdict, between.findings[0].needs) == (
        Verdict.UNKNOWN,
        "closer snapshots would decide it",
    )


def test_the_gap_is_correlated_within_a_shortcut_and_without_the_prefix():
    """Capitalization has the higher CDRE and the wider gaps, but within it they move apart."""
    tables = entanglement_tables(
        lambda cell: (
            with_cdre(0.1 + 0.5 * is_caps(cell) + (-0.1 if is_caps(cell) else 0.1) * cell["ratio"])
            | {"gap": 30.0 * is_caps(cell) + 10 * cell["ratio"]}
        )
    )
    claim = entanglement.cdre_tracks_gap(tables)
    assert (claim.verdict, [found.estimate.mean for found in claim.findings]) == (
        Verdict.FAILS,
        pytest.approx([-1, -1]),
    )


def test_the_regulariser_is_judged_by_the_design_that_it_was_trained_with():
    def claim(design):
        values = {"cdre_applied": 0.47, "cdre_crossed": 0.003, "clean": 60.0, "penalty_design": design}
        return methods.regulariser_gains(entanglement_tables(lambda _: values))

    assert (claim("applied").verdict, claim("crossed").verdict) == (Verdict.FAILS, Verdict.UNKNOWN)


@pytest.mark.parametrize("rule", [methods.regulariser_gains, methods.jtt_gains_little])
def test_methods_that_are_all_on_the_floor_decide_nothing(rule):
    claim = rule(entanglement_tables(lambda _: with_cdre(0.3) | {"clean": 50.0}))
    assert claim.verdict == Verdict.UNKNOWN
    assert "within 2 points of chance" in claim.reason


def test_paws_is_compared_with_its_commonest_label():
    values = {"cross_validated": 72.0, "cross_validated_control": 60.4, "chance": 67.6}
    claim = separability.paws_is_not_separable(
        separability_tables(lambda cell: values if cell["set"] == "paws" else {})
    )
    assert (claim.verdict, claim.findings[0].estimate.mean) == (Verdict.HOLDS, pytest.approx(4.4))


def test_a_high_ls_is_put_down_to_training_only_against_the_untuned_encoder():
    def claim(ls, untuned):
        values = {"cross_validated": ls, "untuned_cross_validated": untuned, "words_cross_validated": 79.0}
        return separability.ls_shows_knowledge(separability_tables(lambda _: values))

    assert "was not scored" in claim(97.0, None).reason
    assert claim(78.5, 84.0).verdict == Verdict.FAILS  # a model whose LS fell counts, however low it ended


def test_an_open_cell_says_how_many_seeds_would_decide_it():
    """The three values have a mean of 4 and a standard deviation of 3."""
    values = [1.0, 4.0, 7.0]
    needed = next(n for n in range(3, 99) if stats.t.interval(0.95, n - 1, 4, 3 / n**0.5)[0] > 2)
    assert (
        judge_above("", SeedMean.over_seeds(values), 2).needs
        == f"about {needed} seeds in all would decide it"
    )
    assert "would not decide" in judge_above("", SeedMean.over_seeds(values), 4).needs
