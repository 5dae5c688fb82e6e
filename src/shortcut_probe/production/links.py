"""Testing whether a cue goes with its label in production as it does in the labelled rows.

That association is the cue's *link*. A cue has two *sides*: the rows with it, and the rows without it. On
each side, the rest of the text gives an estimate of the label's share in production. If the cue or the label
has merely become more or less common, the odds ratio between the two sides stays as it was. A broken link
lowers it.
"""

from dataclasses import astuple, dataclass

import numpy as np
from scipy.special import expit, logit

from shortcut_probe.discovery.candidate import BROKEN, HOLDS, UNSETTLED
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.production.labelling import Z_95, ProductionLabels
from shortcut_probe.production.ridge import TextEvidence
from shortcut_probe.stats import Estimate

BROKEN_Z = 4.5  # the z score that a broken link needs. It is high because many cues are tested.
MIN_LINK_LEFT = 0.5  # a link holds if surely over this share of it is left, and may be broken under it
CONFLICT_Z = 2.0  # the z score from which the user's labels contradict the text
# What one side of a cue needs.
MIN_LABELLED_ROWS = 8
MIN_PRODUCTION_ROWS = 20
MIN_USER_LABELS = 3  # for the user's labels to be used there
VANISHED = 20  # a cue is gone from production if it is over this many times rarer there
LOG_ODDS_SHIFTS = np.linspace(-5, 5, 401)[:, None]  # the changes in the label's overall share that are tried


@dataclass(frozen=True)
class LinkTest:
    """How much of a cue's link to its label is left in production."""

    z: float  # the evidence against an unchanged link. It is positive if the link has weakened.
    left: float  # 1 if the link is as it was, and 0 if it is gone
    error: float  # the standard error of `left`
    rows: int  # of production

    @property
    def state(self) -> str:
        """Return BROKEN, HOLDS or UNSETTLED."""
        if self.z > BROKEN_Z and self.left < MIN_LINK_LEFT:
            return BROKEN
        return HOLDS if self.left - Z_95 * self.error > MIN_LINK_LEFT else UNSETTLED

    @property
    def percent_left(self) -> Estimate:
        """Return `left` in percent, with its 95% interval."""
        margin = Z_95 * self.error
        return Estimate(100 * self.left, 100 * (self.left - margin), 100 * (self.left + margin), self.rows)


@dataclass(frozen=True)
class LabelShare:
    """The label's share of the rows on one side of a cue, from 0 to 1."""

    before: float  # in the labelled rows
    now: float  # in production. It is an estimate that is not clipped, so it may lie outside 0 to 1.
    variance: float  # of the difference between the two
    rows: int  # of production


@dataclass(frozen=True)
class LinkTester:
    """Tests links on one production file. Its masks cover the labelled rows, and then production's."""

    evidence: TextEvidence
    user_labels: ProductionLabels

    def test(self, target: Target, held_fixed: np.ndarray | None = None) -> LinkTest | None:
        """Test a cue's link, or return None if the rows are too few.

        `held_fixed` is another cue's mask. The link is then tested on each side of that cue, and the two
        results are pooled: the z scores by Stouffer's method, and the shares by inverse variance.
        """
        has_cue = self.evidence.detect(target.cue)
        has_label = np.isin(self.evidence.labels, target.sides)
        user_gave_label = np.isin(self.user_labels.labels, target.sides)
        strata = np.zeros(len(has_cue), dtype=int) if held_fixed is None else held_fixed.astype(int)
        scores = self.evidence.scores(has_label[:, None], 2 * strata + has_cue)[:, 0]
        labelled_cues, production_cues = np.split(has_cue, [len(has_label)])
        is_gone = held_fixed is None and production_cues.mean() < labelled_cues.mean() / VANISHED

        attempts = []
        for stratum in np.unique(strata):
            without_cue, with_cue = (
                self._label_share(scores, (strata == stratum) & side, has_label, user_gave_label)
                for side in (~has_cue, has_cue)
            )
            if without_cue and with_cue:
                attempts.append(_compare_sides(without_cue, with_cue))
            elif without_cue and is_gone:
                attempts.append(_test_vanished_cue(without_cue, float(has_label.mean())))
        tests = [test for test in attempts if test]
        if not tests:
            return None
        precisions = np.array([test.error**-2 for test in tests])
        return LinkTest(
            z=sum(test.z for test in tests) / len(tests) ** 0.5,
            left=float(np.average([test.left for test in tests], weights=precisions)),
            error=float(precisions.sum() ** -0.5),
            rows=sum(test.rows for test in tests),
        )

    def _label_share(
        self, scores: np.ndarray, side: np.ndarray, has_label: np.ndarray, user_gave_label: np.ndarray
    ) -> LabelShare | None:
        """Estimate the label's share in the rows that `side` marks, or return None if they are too few.

        The estimate comes from the text's `scores`, or from the user's labels where those contradict the
        text or are more precise. The two are never averaged, since the text's estimate may be biased.
        `has_label` covers only the labelled rows, and `user_gave_label` only production's.
        """
        labelled_scores, production_scores = np.split(scores, [len(has_label)])
        labelled_side, production_side = np.split(side, [len(has_label)])
        labelled_rows = int(labelled_side.sum())
        production_rows = int(production_side.sum())
        if labelled_rows < MIN_LABELLED_ROWS or production_rows < MIN_PRODUCTION_ROWS:
            return None
        before = float((np.sum(has_label & labelled_side) + 0.5) / (labelled_rows + 1))  # never 0 or 1

        now = before
        variance = np.inf
        if self.evidence.is_same_kind:
            repeats = self.user_labels.repeats[production_side]
            from_text = _share_from_scores(
                labelled_scores, has_label, labelled_side, production_scores[production_side], repeats
            )
            now, variance = from_text or (before, 1.0)
        if np.sum(production_side & self.user_labels.is_labelled) >= MIN_USER_LABELS:
            observed, observed_variance = self.user_labels.mean(user_gave_label, production_side)
            contradicts = abs(now - observed) > CONFLICT_Z * np.sqrt(variance + observed_variance)
            if observed_variance < variance or contradicts:
                now = observed
                variance = observed_variance
        if variance == np.inf:
            return None
        return LabelShare(before, now, variance + before * (1 - before) / labelled_rows, production_rows)


def _share_from_scores(
    labelled_scores: np.ndarray,
    has_label: np.ndarray,
    labelled_side: np.ndarray,
    production_scores: np.ndarray,
    repeats: np.ndarray,
) -> tuple[float, float] | None:
    """Return the label's share among production's scores with its variance, or None if scores say nothing.

    Production's mean score lies between the mean of the label's rows and that of the others, in proportion to
    the label's share (the probabilistic adjusted count). `labelled_side` marks the labelled rows that are on
    the same side of the cue, and `repeats` weights production's texts.
    """

    def scores_on_side(is_class: np.ndarray) -> np.ndarray:
        """If the side has hardly any rows of the class, all rows of that class stand in."""
        on_side = is_class & labelled_side
        return labelled_scores[on_side if on_side.sum() >= MIN_LABELLED_ROWS else is_class]

    positives = scores_on_side(has_label)
    negatives = scores_on_side(~has_label)
    if not (len(positives) and len(negatives)) or positives.mean() <= negatives.mean():
        return None

    # Linear discriminant analysis, with equal priors, turns the scores into probabilities.
    pooled_variance = np.r_[positives - positives.mean(), negatives - negatives.mean()].var()
    slope = (positives.mean() - negatives.mean()) / (pooled_variance + 1e-9)
    middle = (positives.mean() + negatives.mean()) / 2
    positives, negatives, production = (
        expit(slope * (scores - middle)) for scores in (positives, negatives, production_scores)
    )
    separation = positives.mean() - negatives.mean()
    if separation <= 0:
        return None

    estimate = (np.average(production, weights=repeats) - negatives.mean()) / separation
    share = np.clip(estimate, 0, 1)
    effective_rows = repeats.sum() ** 2 / (repeats @ repeats)  # Kish's effective sample size
    variance = production.var() / effective_rows
    from_positives = share**2 * positives.var() / len(positives)
    variance += from_positives + (1 - share) ** 2 * negatives.var() / len(negatives)
    return float(estimate), float(variance / separation**2 + effective_rows**-2.0)


def _compare_sides(without_cue: LabelShare, with_cue: LabelShare) -> LinkTest | None:
    """Test the label's shares on the two sides against what an unchanged odds ratio would give.

    Return None if the cue did not point at the label in these rows to begin with.
    """
    before, now, variance, rows = np.array([astuple(without_cue), astuple(with_cue)]).T
    # [shifts, sides]: the shares that each change in the label's overall share alone would give.
    unbroken = expit(logit(before) + LOG_ODDS_SHIFTS)
    same_total = np.abs((unbroken - now.clip(0, 1)) @ rows).argmin()
    expected_difference = np.diff(unbroken[same_total])[0]
    if expected_difference <= 0:
        return None
    left = np.diff(now)[0] / expected_difference
    chi_square = np.sum((unbroken - now) ** 2 / variance, 1).min()  # of the shift that fits best
    z = np.sqrt(chi_square) * np.sign(1 - left)
    error = np.sqrt(variance.sum()) / expected_difference
    return LinkTest(float(z), float(left), float(error), int(rows.sum()))


def _test_vanished_cue(without_cue: LabelShare, overall_share: float) -> LinkTest | None:
    """Test a cue that production hardly has. `overall_share` is the label's share of the labelled rows.

    The link has broken if the label has stayed, and now shows in rows without the cue. If the label has gone
    with the cue, nothing is shown, and the result is None.
    """
    gain_if_broken = overall_share - without_cue.before
    if gain_if_broken <= 0:
        return None
    gain = without_cue.now - without_cue.before
    error = without_cue.variance**0.5
    test = LinkTest(gain / error, 1 - gain / gain_if_broken, error / gain_if_broken, without_cue.rows)
    return test if test.state == BROKEN else None
